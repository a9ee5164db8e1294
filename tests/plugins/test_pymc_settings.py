"""PyMC under its user's settings, names and interrupts."""

import numpy as np
import pytest
from scipy import stats

import unibayes as ub
from support.numerics import build
from unibayes import dist

pm = pytest.importorskip("pymc")
pytensor = pytest.importorskip("pytensor")
pytestmark = [
    pytest.mark.parametrize("backend", ["pymc"], indirect=True),
    pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning"),
]


@ub.model
def location():
    ub.observe("y", dist.Normal(ub.latent("x", dist.Normal(0, 1)), 1), 0.1)


def test_float32_as_the_default_changes_nothing(quick_backend):
    call = {"backend": "pymc", "seed": 1, "chains": 1, "tune": 5, "draws": 5}
    with pytensor.config.change_flags(floatX="float32"):
        log_density = ub.log_density(location(), {"x": 0.3}, backend="pymc")
        fit = ub.infer(location(), **call)
        assert pytensor.config.floatX == "float32"
    assert log_density == pytest.approx(stats.norm.logpdf([0.3, 0.2]).sum(), rel=1e-12)
    np.testing.assert_array_equal(fit.posterior["x"], ub.infer(location(), **call).posterior["x"])


def test_a_name_like_pymcs_own_is_refused(quick_backend):
    model = build(lambda: [ub.latent(name, dist.HalfNormal(1)) for name in ("a", "a_log__")])
    with pytest.raises(ub.UnsupportedError, match=r"'a_log__'.*underscores"):
        ub.infer(model, backend="pymc")


@pytest.mark.parametrize(("at", "kept"), [(50, (1, 29)), (70, (1, 40)), (10, None)])
def test_ctrl_c_stops_chains_that_run_in_turn(at, kept, quick_backend, monkeypatch):
    steps, step = [], pm.NUTS.step

    def counted(self, point):
        steps.append(point)
        if len(steps) == at:
            raise KeyboardInterrupt
        return step(self, point)

    monkeypatch.setattr(pm.NUTS, "step", counted)
    call = {"backend": "pymc", "seed": 1, "chains": 3, "cores": 1, "tune": 20, "draws": 40}
    if kept is None:
        with pytest.raises(KeyboardInterrupt):
            ub.infer(location(), **call)
    else:
        posterior = ub.infer(location(), **call).posterior
        assert (posterior["x"].shape, posterior.attrs["interrupted"]) == (kept, 1)
    assert len(steps) < at + 3
