"""The examples in the README, the docs and the docstrings run."""

import doctest
import glob
import importlib
import inspect
import pkgutil
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest

import fastfusion as ff
from fastfusion.cli import main

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Python blocks run unless they say otherwise, and shell blocks only if they say so.
BLOCK = re.compile(r"(?:(?<!<!-- not run -->\n)```python|(<!-- run -->)\n```sh)\n(.*?)```", re.DOTALL)
EXTRAS = ("dask", "matplotlib", "onnxruntime", "pandas", "polars", "pyarrow", "sklearn", "spox", "torch", "jax")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    for extra in EXTRAS:
        pytest.importorskip(extra)
    yield
    importlib.import_module("matplotlib.pyplot").close("all")


def blocks_of(page):
    text = page.read_text("utf-8")
    # Blank lines before each block give a traceback the page's own line numbers.
    return [(bool(block[1]), "\n" * text.count("\n", 0, block.start(2)) + block[2]) for block in BLOCK.finditer(text)]


def run_commands(block):
    for program, *words in filter(None, (shlex.split(line, comments=True) for line in block.splitlines())):
        assert program == "fastfusion"
        assert main([name for word in words for name in sorted(glob.glob(word)) or [word]]) == 0


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(blocks_of, PAGES)), ids=lambda page: page.name)
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_page_runs_from_top_to_bottom(page):
    names = {"__name__": "__main__"}
    for is_shell, block in blocks_of(page):
        if is_shell:
            run_commands(block)
        else:
            exec(compile(block, page, "exec"), names)
    assert "ff" in names


@pytest.mark.slow
def test_the_deep_ensemble_s_figures_can_be_made_again(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["figures", "--plot", "picture.png"])
    runpy.run_path(str(ROOT / "docs" / "examples" / "deep_ensemble_figures.py"), run_name="__main__")
    alone, fused, calibrated = map(float, re.findall(r"([\d.]+) \|$", capsys.readouterr().out, re.MULTILINE))
    assert alone > fused > calibrated  # in log loss
    assert Path("picture.png").exists()


@pytest.mark.slow
def test_the_docstrings_give_what_they_show():
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    tests = {}
    for found in pkgutil.walk_packages(ff.__path__, "fastfusion."):
        module = importlib.import_module(found.name)
        # Public names claim their public module, so a search of the module that defines them would pass them over.
        ours = [
            thing for thing in vars(module).values() if str(getattr(thing, "__module__", "")).startswith("fastfusion")
        ]
        for thing in filter(lambda thing: inspect.isclass(thing) or inspect.isfunction(thing), ours):
            finder, names = doctest.DocTestFinder(), {**vars(module), "ff": ff, "np": np}
            tests |= {test.docstring: test for test in finder.find(thing, module=False, globs=names)}
    for test in tests.values():
        runner.run(test)
    assert runner.tries > 100
    assert not runner.failures


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)


def test_the_readme_lists_every_page():
    assert not [page for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text("utf-8")]
