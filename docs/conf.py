"""Sphinx settings. The source is the repository's root, so links work there and on the site."""

import doctest
import gc
import io
import re
from contextlib import redirect_stdout
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

import fastlr
import fastlr.plot

project, version = "fastlr", fastlr.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "numpydoc"]
root_doc, include_patterns = "README", ["README.md", "CHANGELOG.md", "docs/*.md"]
exclude_patterns = [".*", "build"]
myst_heading_anchors = 3
autodoc_typehints, autodoc_member_order = "none", "groupwise"
autodoc_default_options = {"members": True, "imported-members": True, "inherited-members": True}
default_role = "literal"
numpydoc_show_class_members = numpydoc_class_members_toctree = False
html_theme, html_title, html_show_copyright = "pydata_sphinx_theme", "fastlr", False
html_show_sourcelink, html_sidebars = False, {"**": []}

FIGURES = Path("build/figures")
BLOCK = re.compile(r"```python\n(.*?)```\n", re.DOTALL)


def draw(code, names, stem):
    """Run an example, and save the figures that it makes. Returns their paths from the root."""

    def figures():
        return [each for each in gc.get_objects() if type(each) is Figure]

    before = figures()
    with redirect_stdout(io.StringIO()):
        exec(doctest.script_from_examples(code) if ">>>" in code else code, names)
    paths = []
    for figure in (each for each in figures() if each not in before):
        paths.append(FIGURES / f"{stem}-{len(paths)}.svg")
        figure.savefig(paths[-1])
    plt.close("all")
    return [f"/{path.as_posix()}" for path in paths]


def complete_page(app, page, source):
    """The front page's table of the manual is the site's contents, and examples get their plots."""
    text, names = source[0], {}

    def with_figures(block):
        paths = draw(block[1], names, f"{Path(page).name}-{block.start()}")
        return block[0] + "".join(f"\n![The plot that this draws]({path})\n" for path in paths)

    if page == root_doc:
        pages = re.findall(r"^\| \[(.*?)\]\((.*?)\.md\)", text, re.MULTILINE)
        entries = "".join(f"{title} <{path}>\n" for title, path in pages)
        text += f"\n```{{toctree}}\n:hidden:\n{entries}CHANGELOG\n```\n"
    elif any(re.search(r"\bplot\.", code) for code in BLOCK.findall(text)):
        text = BLOCK.sub(with_figures, text)
    source[0] = text


def complete_docstring(app, kind, name, value, options, lines):
    if name.startswith("fastlr.plot."):
        names = {**vars(fastlr.plot), "fastlr": fastlr, "np": np}
        for path in draw(value.__doc__, names, name):
            lines += ["", f".. image:: {path}", "   :width: 480", ""]


def skip_foreign(app, kind, name, value, skip, options):
    """What a class inherits from scikit-learn or Python is in their manuals."""
    module = getattr(getattr(value, "fget", value), "__module__", None) or ""
    return skip or not module.startswith("fastlr")


def setup(app):
    FIGURES.mkdir(parents=True, exist_ok=True)
    app.connect("source-read", complete_page)
    app.connect("autodoc-process-docstring", complete_docstring, priority=900)  # after numpydoc
    app.connect("autodoc-skip-member", skip_foreign)
