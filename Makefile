# Each target sets up what it needs, in .venv-* and build/. docs/building.md describes them.
PYTHON ?= python3

# Folders count too, so that removing a file rebuilds the package.
SOURCES := pyproject.toml CMakeLists.txt \
    $(shell find csrc src -name __pycache__ -prune -o ! -name '*.so' -print)
C_FILES := $(shell find csrc tests -name '*.[ch]')
TOOLS := $(CURDIR)/.venv-tools/bin

.PHONY: demo test lint format clean
.DELETE_ON_ERROR:

demo: .venv-demo/installed
	@.venv-demo/bin/python examples/demo.py

test: .venv-test/installed
	.venv-test/bin/python -m pytest -q -n auto --maxprocesses 4 $(PYTEST_ARGS)

lint: .venv-tools/installed .venv-test/installed
	$(TOOLS)/ruff check
	$(TOOLS)/ruff format --check
	$(TOOLS)/mypy --python-executable .venv-test/bin/python
	@$(TOOLS)/clang-format --dry-run --Werror $(C_FILES)

format: .venv-tools/installed
	$(TOOLS)/ruff format
	@$(TOOLS)/clang-format -i $(C_FILES)

clean:
	rm -rf .venv-* build dist

# ---- Environments ----

.venv-demo/installed: REQUIREMENTS = ".[sklearn]"
.venv-test/installed: REQUIREMENTS = ".[test]"
.venv-tools/installed: REQUIREMENTS = -r .ci/tools.txt
.venv-demo/installed .venv-test/installed: $(SOURCES)
.venv-tools/installed: .ci/tools.txt

.venv-%/installed:
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	SKBUILD_BUILD_DIR=build/package $(@D)/bin/pip install -q --disable-pip-version-check $(REQUIREMENTS)
	@touch $@
