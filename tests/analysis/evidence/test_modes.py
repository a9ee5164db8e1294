"""Chains that agree can still miss a mode. A bridge must say so, and "auto" must mend it."""

import numpy as np
import pytest
from scipy import special, stats

import unibayes as ub
from support import evidences
from unibayes import dist

Y = np.array([8.6, 9.9, 9.1, 8.2, 9.4])


@ub.model
def squared(loc):
    """The data cannot tell the sign of x, and the prior favours one by its `loc`."""
    ub.observe("y", dist.Normal(ub.latent("x", dist.Normal(loc, 3)) ** 2, 1), Y)


def by_quadrature(loc):
    x, step = np.linspace(-6, 6, 4001, retstep=True)
    terms = stats.norm(x[:, None] ** 2).logpdf(Y).sum(1) + stats.norm(loc, 3).logpdf(x)
    return special.logsumexp(terms) + np.log(step)


def from_one_mode(model, init, method="bridge"):
    fit = ub.infer(model, seed=1, init=init)
    assert ub.diagnose(fit).ok
    return ub.evidence(model, fit, method, seed=1)


@pytest.mark.parametrize("loc", [0, -3, 3])
def test_a_weighty_mode_that_no_chain_saw_is_a_fault(loc):
    found = from_one_mode(squared(loc), {"x": 3})
    assert not found.reliable
    assert f"of 'x', which would add about {by_quadrature(loc) - found.log_evidence:.2g}" in str(
        found
    )


def test_a_slight_mode_widens_the_error():
    found = from_one_mode(squared(9), {"x": 3})
    assert found.reliable
    assert found.se == pytest.approx(by_quadrature(9) - found.log_evidence, rel=0.1)


def test_a_thousand_choices_of_signs_are_counted_by_the_bridge():
    model, exact = evidences.squares(10)
    found = ub.evidence(model, seed=1)
    assert (found.reliable, found.method) == (True, "bridge")
    assert abs(found.log_evidence - exact) < 4 * found.se < 0.05


def test_a_narrow_mode_in_twenty_dimensions_that_no_chain_saw_is_a_fault():
    found = from_one_mode(evidences.narrow_and_wide(), {"x": np.zeros(20)})
    assert not found.reliable
    assert f"would add about {-np.log(0.69):.2g}" in str(found)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")
def test_a_missed_mode_is_a_fault_beside_over_a_thousand_unknowns():
    @ub.model
    def large():
        ub.observe("y", dist.Normal(ub.latent("x", dist.Normal(1, 3)) ** 2, 1), Y)
        ub.latent("u", dist.Normal(0, 1), shape=1001)

    fit = ub.infer(model := large(), ub.NUTS(tune=300, draws=500), seed=1, init={"x": 3})
    assert "miss another mode of 'x'" in str(ub.evidence(model, fit, "bridge", seed=1))


def test_a_negligible_mode_changes_nothing():
    found = from_one_mode(squared(30), {"x": 3})
    assert (found.reliable, found.notes) == (True, ())
    assert abs(found.log_evidence - by_quadrature(30)) < 4 * found.se < 0.002


def test_the_sign_of_a_factor_is_found_among_several_coordinates():
    rng, loadings = np.random.default_rng(1), np.array([1, 2, -1.5])
    rows = rng.normal(size=(40, 1)) * loadings + rng.normal(0, 0.5, (40, 3))

    @ub.model
    def one_factor():
        w = ub.latent("w", dist.Normal(0, 2), shape=3)
        ub.observe("y", dist.MvNormal(np.zeros(3), ub.math.outer(w, w) + np.eye(3) / 4), rows)

    assert "'w', which would add about 0.69" in str(from_one_mode(one_factor(), {"w": loadings}))


def test_with_no_fit_both_modes_are_counted():
    found = ub.evidence(squared(0), seed=1)
    assert found.reliable
    assert abs(found.log_evidence - by_quadrature(0)) < 4 * found.se < 0.5


def assert_right(found, truth):
    assert found.reliable, found
    assert abs(found.log_evidence - truth) < 4 * found.se < 0.5


@pytest.mark.parametrize("loc", [0, -3])
def test_a_second_estimate_mends_a_fit_of_one_mode(loc):
    assert_right(from_one_mode(squared(loc), {"x": 3}, "auto"), by_quadrature(loc))


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")
def test_a_narrow_mode_among_many_is_found():
    model, truth = evidences.period()
    fit = ub.infer(model, seed=1, init={"period": 60})
    assert_right(ub.evidence(model, fit, seed=1), truth)
    assert not ub.evidence(model, fit, "bridge", seed=1).reliable


@pytest.mark.parametrize(
    "target",
    [
        lambda: evidences.spike_and_slab(1),
        lambda: evidences.spike_and_slab(1, written="factor"),
        lambda: evidences.spike_and_slab(1, 1e-7, written="factor", first=0.1),
        pytest.param(lambda: evidences.spike_and_slab(written="indicator"), marks=pytest.mark.long),
        pytest.param(evidences.variable_selection, marks=pytest.mark.long),
    ],
)
def test_a_spike_and_a_slab_are_both_counted(target):
    model, truth = target()
    assert_right(ub.evidence(model, seed=1), truth)


@pytest.mark.parametrize("method", ["bridge", "laplace", "importance"])
def test_other_methods_do_not_vouch_for_a_spike(method):
    found = ub.evidence(evidences.spike_and_slab(1, spike=1e-6)[0], method=method, seed=1)
    assert not found.reliable
    assert "'effect' has a spike and a slab" in str(found)


def test_a_spike_beside_an_improper_prior_is_not_vouched_for():
    @ub.model
    def level():
        shift = ub.latent("shift", dist.Mixture([0.5, 0.5], dist.Normal(0, [1e-6, 1])))
        ub.observe("y", dist.Normal(ub.latent("a", dist.Flat()) + shift * np.arange(5), 1), Y)

    assert "'shift' has a spike" in ub.evidence(level(), seed=1).notes[0]


@pytest.mark.parametrize("width", [1e-3, 1e-6])
def test_a_needle_at_a_reading_is_counted_with_its_slab(width):
    @ub.model
    def perhaps_precise():
        x = ub.latent("x", dist.Normal(0, 3))
        ub.observe("y", dist.Mixture([0.5, 0.5], dist.Normal(x, [2, width])), 1.3)

    truth = np.log(stats.norm(0, np.hypot(3, [2, width])).pdf(1.3).mean())
    assert_right(ub.evidence(perhaps_precise(), seed=2), truth)


def test_a_heavier_mode_is_found_under_a_vague_prior():
    y, x = np.array([0, 0.1, -0.1, 20, 20.1, 19.9, 20.05]), np.arange(-10, 30, 0.002)

    @ub.model
    def clusters():
        ub.observe("y", dist.StudentT(2, ub.latent("mu", dist.Normal(0, 1e5)), 0.02), y)

    terms = stats.t(2, x, 0.02).logpdf(y[:, None]).sum(0) + stats.norm(0, 1e5).logpdf(x)
    with pytest.warns(ub.DiagnosisWarning):
        fit = ub.infer(clusters(), seed=1, init={"mu": 0})
    assert_right(ub.evidence(clusters(), fit, seed=1), special.logsumexp(terms) + np.log(0.002))
