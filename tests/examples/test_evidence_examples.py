import runpy

import pytest

from support.shared import ROOT


def run(name):
    return runpy.run_path(str(ROOT / "examples" / name))["main"]()


def test_ten_times_the_width_costs_ten_times_the_bayes_factor():
    factors = run("prior_width.py")
    assert factors[1000] / factors[10_000] == pytest.approx(10, rel=0.02)
    assert factors[1] > 1 > factors[100]


@pytest.mark.long
def test_the_mean_log_bayes_factor_is_the_divergence(capsys):
    logs = run("expected_bayes_factor.py")
    assert abs(logs.mean() - 0.153426) < 4 * logs.std() / len(logs) ** 0.5
    assert "0.153426" in capsys.readouterr().out
