"""The examples in the manual and in the docstrings run."""

import doctest
import inspect
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import cutwise
from cutwise.cli import main

DOCS = Path(__file__).parents[1] / "docs"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("manual")


def run(line, monkeypatch):
    monkeypatch.setattr(sys, "argv", shlex.split(line))
    with pytest.raises(SystemExit) as leaving:
        main()
    assert leaving.value.code == 0, line


@pytest.mark.parametrize("page", ["wear.md", "life.md", "files.md", "response.md", "design.md", "live.md", "shop.md"])
def test_commands(page, folder, monkeypatch):
    monkeypatch.chdir(folder)
    lines = re.findall(r"^cutwise [a-z].*$", "".join((DOCS / page).read_text("utf-8").split("```")[1::2]), re.MULTILINE)
    assert lines
    if any("ccx" in line for line in lines) and not shutil.which("ccx"):
        pytest.skip("CalculiX is not installed")
    for line in lines:
        if "monitor" in line and "--speed" not in line:
            if "next_tool.csv" not in line:
                continue  # it needs a machine; tests/monitor has one for each kind of source
            line += " --speed 100"
        run(line, monkeypatch)


def test_python(folder, monkeypatch):
    monkeypatch.chdir(folder)
    run("cutwise demo --out demo", monkeypatch)
    run("cutwise demo forces --out demo", monkeypatch)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text("utf-8"), re.DOTALL)), names)
    assert names["result"].x == pytest.approx([1, 0], abs=1e-3)


def docstrings_of(name):
    """The docstrings of a public name, and of the public methods and properties that cutwise defines for it."""
    public = getattr(cutwise, name)
    docstrings = {name: public.__doc__}
    for base in reversed(public.__mro__) if inspect.isclass(public) else ():
        for key, member in vars(base).items() if base.__module__.startswith("cutwise.") else ():
            if not key.startswith("_") and (inspect.isroutine(member) or isinstance(member, property)):
                docstrings[f"{name}.{key}"] = member.__doc__
    return docstrings


@pytest.mark.parametrize("name", cutwise.__all__)
def test_docstring_examples(name, tmp_path, monkeypatch):
    """Each docstring runs as a user would paste it: with nothing imported, and in an empty folder."""
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    failures = []
    for label, docstring in docstrings_of(name).items():
        test = doctest.DocTestParser().get_doctest(docstring or "", {"__name__": "__main__"}, label, None, None)
        assert test.examples or label != name, f"The docstring of cutwise.{name} has no example."
        (tmp_path / label).mkdir()
        monkeypatch.chdir(tmp_path / label)
        runner.run(test, out=failures.append)
    assert not failures, "".join(failures)
