"""Reference posteriors and data that are kept beside the repository, not in it."""

import importlib.util
from pathlib import Path

import pytest

import unibayes as ub

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"


def _find(relative):
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"the reference material {relative} is not beside this checkout")
    return path


def suite_module(name):
    spec = importlib.util.spec_from_file_location(name, _find(f"suite/{name}.py"))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def suite_case(name):
    """A model of the suite, and its reference moments."""
    data, reference = suite_module("cases").load(name)
    return ub.model(getattr(suite_module("unibayes_models"), name))(data), reference


def reference_table(name):
    import pandas as pd

    is_packed = (SHARED / f"reference/{name}.csv.gz").exists()
    return pd.read_csv(_find(f"reference/{name}.csv{'.gz' * is_packed}"))
