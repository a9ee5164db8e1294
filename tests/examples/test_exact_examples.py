import runpy

import numpy as np
import pytest

from support.shared import ROOT


def run(name):
    return runpy.run_path(str(ROOT / "examples" / name))["main"]()


def test_the_conjugate_models():
    evidence, coverage = run("conjugate_models.py")
    assert np.argmax(evidence) == 2
    assert coverage == pytest.approx(0.9, abs=4.5 * np.sqrt(0.9 * 0.1 / 200))


def test_an_urn_is_a_beta_mixture_of_coins_in_any_order():
    table = run("polya_urn.py")
    assert sum(urn for urn, _ in table.values()) == pytest.approx(1)
    for draws, (urn, coin) in table.items():
        assert coin == pytest.approx(urn)
        assert coin == pytest.approx(table[tuple(sorted(draws))][1])
