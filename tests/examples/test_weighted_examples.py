import runpy

import numpy as np
import pytest
from scipy import stats

from support.shared import ROOT

pytestmark = pytest.mark.filterwarnings("error::unibayes.DiagnosisWarning")


def example(name):
    return runpy.run_path(str(ROOT / "examples" / name))


def test_the_linkage_agrees_with_a_grid():
    theta = np.linspace(0, 1, 1001)
    mean = np.average(theta, weights=(2 + theta) ** 125 * (1 - theta) ** 38 * theta**34)
    assert example("rejection.py")["main"]() == pytest.approx(mean, abs=0.004)


def test_both_methods_favour_the_true_side_alike():
    shares = example("two_modes.py")["main"]()
    assert 0.55 < shares["importance"] < 0.95
    assert shares["smc"] == pytest.approx(shares["importance"], abs=0.06)


def test_the_rare_event():
    assert example("integration.py")["main"]().value == pytest.approx(stats.norm.sf(4), rel=0.03)
