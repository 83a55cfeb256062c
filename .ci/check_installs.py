"""Install what is in dist/ as users would, outside the checkout, and run the README's example."""

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

# Processor models of qemu, with the instruction set that fastlr must choose on each.
EMULATED = {"Haswell": "avx2", "SandyBridge": "baseline"} if platform.machine() == "x86_64" else {}


def output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def version(text):
    return tuple(map(int, re.findall(r"\d+", text)))


def supported_pythons():
    """Those on the path and those that pyenv keeps, oldest first."""
    folders = [Path(folder) for folder in os.get_exec_path()]
    if shutil.which("pyenv"):
        folders += Path(output("pyenv", "root")).glob("versions/*/bin")
    found = {sys.version_info[:2]: sys.executable}
    for python in (path for folder in folders for path in folder.glob("python3.*")):
        if re.fullmatch(r"python3\.\d+", python.name) and output(python, "-m", "ensurepip", "-h"):
            found.setdefault(version(python.name), python)
    return [found[key] for key in sorted(found) if key >= version(PROJECT["requires-python"])]


def readme_example():
    """A program that runs the first example, and then shows what it ran on."""
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    if example.startswith(">>>"):
        example = "\n".join(re.findall(r"^(?:>>>|\.\.\.) (.*)", example, re.MULTILINE))
    return f"{example}\nimport fastlr\nfastlr.show_config()"


def try_install(title, python, requirements, emulated=()):
    with tempfile.TemporaryDirectory() as folder:

        def run(*command):
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            if done.returncode:
                sys.exit(f"{title}: failed\n{done.stdout}{done.stderr}")
            return done.stdout

        run(python, "-m", "venv", "venv")
        python = Path(folder, "venv/bin/python")
        run(python, "-m", "pip", "install", *requirements)
        printed = run(python, "-W", "error", "-c", readme_example())
        print(f"{title}: {printed.splitlines()[-3]}", flush=True)
        for model in emulated:
            # A core type in the environment would make NumPy use what the model lacks.
            emulator = "qemu-x86_64", "-cpu", model, "-U", "OPENBLAS_CORETYPE"
            printed = run(*emulator, python, "-c", readme_example())
            if f"instruction set: {emulated[model]} " not in printed:
                sys.exit(f"{title}: expected {emulated[model]} on {model}\n{printed}")
            print(f"{title}, on {model}: {printed.splitlines()[-2]}", flush=True)


def main():
    (wheel,), (sdist,) = ROOT.glob("dist/*.whl"), ROOT.glob("dist/*.tar.gz")
    with zipfile.ZipFile(wheel) as archive:
        binaries = [name for name in archive.namelist() if re.search(r"\.so\b", name)]
    if binaries != ["fastlr/_fastlr.abi3.so"]:
        sys.exit(f"The wheel must hold the extension and no other library, not {binaries}.")

    pythons = supported_pythons()
    floors = [requirement.replace(">=", "==") for requirement in PROJECT["dependencies"]]
    try_install("wheel, oldest dependencies", pythons[0], [wheel, *floors])
    try_install("wheel, newest Python", pythons[-1], [wheel], EMULATED)
    try_install("sdist", pythons[-1], [sdist])
    try_install("git URL", pythons[0], [f"git+{ROOT.as_uri()}"])


if __name__ == "__main__":
    main()
