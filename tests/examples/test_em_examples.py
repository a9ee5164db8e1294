import runpy

import numpy as np
import pytest

from support.shared import ROOT

pytestmark = pytest.mark.filterwarnings("error::unibayes.DiagnosisWarning")


def example(name):
    return runpy.run_path(str(ROOT / "examples" / name))


def test_the_flowers_are_recovered():
    script = example("mixture_em.py")
    fit = script["main"]()
    for name in ("means", "shares"):
        gaps = fit.posterior[name].values[0, 0] - script[name.upper()]
        assert np.abs(gaps / fit.standard_errors[name].values).max() < 3.5


def test_shrinking_predicts_the_rest_of_the_season_better():
    misses = example("empirical_bayes.py")["main"]()
    assert misses["empirical Bayes"] < 0.7 * misses["raw averages"]
