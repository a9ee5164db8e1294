import runpy

import numpy as np
import pytest

from support.shared import ROOT

pytestmark = pytest.mark.filterwarnings("error::unibayes.DiagnosisWarning")


@pytest.mark.long
def test_the_ticks_show_the_effect_of_grazing_and_of_averaging(tmp_path):
    script = runpy.run_path(str(ROOT / "examples" / "ticks.py"))
    summary, means = script["main"](tmp_path / "ticks.png")
    grazed, spread = summary.loc["land[grazed]"], summary.loc["site_sd", "mean"]
    assert abs(grazed["mean"] - script["GRAZING"]) < 3 * grazed["sd"]
    assert means["average"] / means["typical"] == pytest.approx(np.exp(spread**2 / 2), rel=0.03)
