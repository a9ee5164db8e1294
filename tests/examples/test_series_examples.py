import runpy

import pytest

from support.shared import ROOT

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("error::unibayes.DiagnosisWarning")]


def conclusion(name, *args):
    return runpy.run_path(str(ROOT / "examples" / name))["main"](*args)


def test_a_seasonal_forecast_widens_and_is_plotted(tmp_path):
    table = conclusion("forecast.py", tmp_path / "forecast.png")
    widths = (table.upper - table.lower).to_numpy()
    assert widths[-1] > 1.3 * widths[0]
    assert table.demand.between(table.lower, table.upper).sum() >= 9
    assert (tmp_path / "forecast.png").exists()


def test_the_regimes_are_found():
    assert conclusion("regimes.py") > 0.9


def test_repeated_doses_give_back_the_rates():
    table = conclusion("dosing.py")
    assert (abs(table["mean"] - table["truth"]) < 3 * table["sd"]).all()
