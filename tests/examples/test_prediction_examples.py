import runpy

import pytest

from support.shared import ROOT

pytestmark = pytest.mark.filterwarnings("error::unibayes.DiagnosisWarning")


def conclusion(name):
    return runpy.run_path(str(ROOT / "examples" / name))["main"]()


def test_a_new_school_is_the_least_certain():
    table = conclusion("new_group.py")
    assert (table.upper - table.lower).idxmax() == 2
    assert table.expected[2] == pytest.approx(60 + 2 * (10 - 6), abs=4)


def test_the_better_page_is_launched():
    decision = conclusion("ab_decision.py")
    assert (decision.action, decision.clear) == ("launch", True)


def test_censoring_is_what_finds_the_drugs_effect():
    (low, high), naive = conclusion("survival.py")
    assert naive < low < 1.6 < high
