"""Every example in the README, the manual and the docstrings runs."""

import doctest
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest

import unibayes

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]
CODE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.long
@pytest.mark.parametrize(
    "page",
    sorted(page for page in PAGES if CODE.search(page.read_text("utf-8"))),
    ids=lambda page: page.name,
)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    code = "\n".join(CODE.findall(page.read_text("utf-8")))
    for library in ("pymc", "numpyro"):
        if f'"{library}"' in code:
            pytest.importorskip(library)
    monkeypatch.chdir(tmp_path)
    exec(compile(code, page.name, "exec"), {"__name__": "__main__"})


def test_links_between_pages_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def _modules():
    return [x.name for x in pkgutil.walk_packages(unibayes.__path__, "unibayes.")]


def test_every_public_function_has_an_example():
    functions = [x for name in unibayes.__all__ if inspect.isfunction(x := getattr(unibayes, name))]
    assert not [x.__name__ for x in functions if ">>>" not in x.__doc__]


@pytest.mark.long
def test_docstring_examples_hold(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = {"ub": unibayes, "dist": unibayes.dist, "np": np}
    results = [doctest.testmod(importlib.import_module(x), extraglobs=given) for x in _modules()]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0
