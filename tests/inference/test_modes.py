import json

import numpy as np
import pytest
from scipy import stats

import unibayes as ub
from support.evidences import narrow_and_wide, squares
from support.models import readings
from support.numerics import assert_moments, build
from unibayes import dist
from unibayes import math as m


@ub.model
def three_peaks():
    ub.latent("x", dist.Mixture([0.2, 0.5, 0.3], dist.Normal([-30, 0, 40], [0.05, 3, 0.5])))


@pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")
@pytest.mark.parametrize("method", ["nuts", "metropolis", "gibbs"])
def test_chains_start_in_the_mode_with_the_mass(method):
    assert ub.infer(readings(), method, seed=1).posterior["mu"].min() > 19
    assert ub.infer(readings(), method, seed=1, init={"mu": 0}).posterior["mu"][:, 0].max() < 5


def test_modes_get_their_due_shares_whatever_their_widths():
    fit = ub.infer(three_peaks(), seed=1)
    x = fit.posterior["x"].values
    assert x.shape == (4, 1000)
    assert_moments(np.stack([x < -20, x > 20], -1), [0.2, 0.3])
    assert x[x < -20].std() == pytest.approx(0.05, rel=0.15)
    assert "3 modes" in fit.posterior.attrs["notes"]


def test_shares_follow_the_mass_of_a_mode_that_is_far_from_normal():
    def model():
        x = ub.latent("x", dist.Normal(0, 30))
        parts = ub.math.stack(
            [dist.Laplace(-20, 1).log_prob(x), dist.StudentT(3, 20, 0.2).log_prob(x)]
        )
        ub.factor("two", ub.math.logsumexp(parts))

    assert_moments(ub.infer(build(model), seed=1).posterior["x"] > 0, 0.5)


@pytest.mark.long
def test_chains_that_leave_the_spikes_of_a_factor_model_are_weighed_where_they_went():
    rng = np.random.default_rng(0)
    y = np.outer(rng.normal(size=60), [1, 0.8, -0.7, 0.9, 0.6]) + rng.normal(0, 0.6, (60, 5))

    def model():
        factor = ub.latent("factor", dist.Normal(0, 1), shape=(60, 1))
        mean = factor * ub.latent("loading", dist.Normal(0, 1), shape=5)
        ub.observe("y", dist.Normal(mean, ub.latent("sd", dist.LogNormal(-0.5, 0.5), shape=5)), y)

    fit = ub.infer(build(model), seed=2)
    assert (fit.posterior["loading"][..., 0] > 0).mean() == pytest.approx(0.5, abs=0.06)


@pytest.mark.long
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_effects_have_a_second_mode_where_the_pilot_never_went(seed):
    y = (3 + 0.3 * np.random.default_rng(0).normal(size=12)) ** 2

    def model():
        mu, tau = ub.latent("mu", dist.Normal(1, 3)), ub.latent("tau", dist.HalfNormal(0.5))
        ub.observe(
            "y", dist.Normal(ub.latent("theta", dist.Normal(mu, tau), shape=12) ** 2, 0.5), y
        )

    mu = ub.infer(build(model), seed=seed).posterior["mu"]
    odds = np.exp(2 * float(abs(mu).mean()) / 9)  # Only the prior tells the signs apart.
    assert_moments(mu > 0, odds / (1 + odds))


@pytest.mark.parametrize("seed", [2, 7])
def test_modes_that_are_easy_to_find_do_not_end_the_search(seed):
    t = np.arange(12.0)

    def model():
        rate = ub.latent("rate", dist.Exponential(rate=0.2))
        ub.observe("y", dist.Normal(ub.math.sin(rate * t), 0.3), np.sin(1.1 * t))

    rate = ub.infer(build(model), seed=seed).posterior["rate"]
    assert_moments(rate > 10, np.exp(-0.2 * 4 * np.pi))  # It has an alias every 2π.


def is_narrow(fit):
    return fit.posterior["x"].values.std(-1) < 0.2


@pytest.mark.parametrize("place", [0, 2])
def test_a_narrow_mode_in_many_dimensions_has_its_share_even_inside_a_wide_one(place):
    assert_moments(is_narrow(ub.infer(narrow_and_wide(place=place), seed=1)), 0.31)


@pytest.mark.parametrize("place", [0, 2])
def test_an_indicator_that_chooses_a_prior_has_its_probability(place):
    def model():
        z = ub.latent("z", dist.Bernoulli(0.31))
        ub.latent("x", dist.Normal(place * z, m.where(z, 0.05, 1)), shape=20)

    fit = ub.infer(build(model), seed=1)
    assert_moments(fit.posterior["z"], 0.31)
    np.testing.assert_array_equal(is_narrow(fit), fit.posterior["z"])


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")
def test_modes_are_weighed_beside_over_a_thousand_correlated_unknowns():
    def model():
        ub.observe("y", dist.Normal(abs(ub.latent("x", dist.Normal(1, 4))), 0.2), 5.0)
        u = ub.latent("u", dist.Normal(0, 1), shape=1001)
        ub.observe("v", dist.Normal(u[1:] - u[:-1], 1), np.zeros(1000))

    fit = ub.infer(build(model), ub.NUTS(chains=2, tune=300, draws=300), seed=1)
    assert json.loads(fit.posterior.attrs["modes"])[0] == pytest.approx(0.651, abs=0.02)
    assert_moments(fit.posterior["x"] > 0, 0.651)


def test_hundreds_of_mirror_images_are_all_drawn_from_and_resume(tmp_path):
    model, _ = squares(8)
    fit = ub.infer(model, seed=1, checkpoint=tmp_path / "run")
    signs = np.sign(fit.posterior["x"].values)
    assert_moments(np.concatenate([signs, signs[..., 1:] * signs[..., :-1]], -1), 0)
    again = ub.infer(model, seed=1, checkpoint=tmp_path / "run")
    np.testing.assert_array_equal(again.posterior["x"], fit.posterior["x"])


def test_mirror_images_that_a_hole_makes_unequal_get_their_own_shares():
    def model():
        x = ub.latent("x", dist.Normal(0, 3))
        ub.observe("y", dist.Normal(abs(x), 0.1), 3.0)
        ub.factor("gap", m.where(abs(x - 3.1) < 0.04, -50.0, 0.0))

    kept = 1 - np.diff(stats.norm.cdf([3.06, 3.14], 3, 0.1)).item()
    assert_moments(ub.infer(build(model), seed=1).posterior["x"] > 0, kept / (1 + kept))


def test_lp_follows_a_scale_to_its_reciprocal():
    def model():
        ub.observe("y", dist.Normal(m.log(ub.latent("s", dist.LogNormal(0, 2))) ** 2, 0.3), 4.0)

    fit = ub.infer(build(model), seed=1)
    s = fit.posterior["s"].values
    assert_moments(s > 1, 0.5)
    exact = stats.lognorm.logpdf(s, 2) + stats.norm.logpdf(4, np.log(s) ** 2, 0.3)
    np.testing.assert_allclose(fit.sample_stats["lp"], exact, atol=1e-9)


def normal(x, loc, scale):
    return dist.Normal(loc, scale).log_prob(x).sum()


@pytest.mark.parametrize("scale", [0.1, 0.4])
def test_thousands_of_slight_images_count_together_against_a_mode_in_their_middle(scale):
    def model():
        x = ub.latent("x", dist.Normal(0, 300), shape=12)
        ub.factor("f", m.logaddexp(normal(x, 0, 0.4), normal(abs(x), 3, scale) - 12 * np.log(2)))

    fit = ub.infer(built := build(model), seed=1)
    assert_moments(abs(fit.posterior["x"]).mean("x_dim_0") > 1.5, 0.5)
    found, exact = ub.evidence(built, fit, seed=1), np.log(2) + 12 * stats.norm.logpdf(0, 0, 300)
    assert found.log_evidence == pytest.approx(exact, abs=4 * found.se)


def test_a_mode_that_a_fold_would_cut_in_two_keeps_its_share():
    def model():
        x, places = ub.latent("x", dist.Flat(), shape=2), np.array([[6, -2], [0.05, 5]])
        parts = [normal(x, place, 0.3) for place in (*places, *-places)]
        ub.factor("f", m.logsumexp(m.stack(parts)))

    assert_moments(abs(ub.infer(build(model), seed=1).posterior["x"][..., 0]) > 3, 0.5)


@pytest.mark.parametrize("place", [0, 0.5, 7])
@pytest.mark.parametrize("is_in_pieces", [False, True])
def test_a_spike_on_a_slope_or_in_a_piece_has_its_share(place, is_in_pieces):
    def model():
        x = ub.latent("x", dist.Flat())
        parts = normal(x, place, 2e-4), normal(x, 0, 1)
        is_near = abs(x - place) < 1e-3
        ub.factor("f", m.where(is_near, *parts) if is_in_pieces else m.logaddexp(*parts))

    assert_moments(abs(ub.infer(build(model), seed=1).posterior["x"] - place) < 1e-3, 0.5)


def test_a_prior_and_a_reading_that_conflict_have_a_mode_each():
    def model():
        ub.observe("y", dist.StudentT(7, ub.latent("x", dist.StudentT(7, 0, 1)), 1), 300.0)

    assert_moments(ub.infer(build(model), seed=1).posterior["x"] > 150, 0.5)


def test_relabellings_are_not_mixed():
    y = stats.norm.rvs(np.repeat([-3, 4], [30, 60]), random_state=1)

    def mixture():
        parts = dist.Normal(ub.latent("mu", dist.Normal(0, 5), shape=2), 1)
        ub.observe("y", dist.Mixture(ub.latent("w", dist.Dirichlet(np.ones(2))), parts), y)

    assert ub.infer(build(mixture), seed=1).posterior["mu"].std(("chain", "draw")).max() < 0.3


def test_overlapping_components_are_put_in_order_and_other_exchangeable_latents_are_not():
    y = stats.norm.rvs(np.repeat([-0.7, 0.7], 20), random_state=1)

    def mixture():
        ub.latent("spare", dist.Normal(0, 1), shape=2)
        parts = dist.Normal(ub.latent("mu", dist.Normal(0, 2), shape=2), 1)
        ub.observe("y", dist.Mixture([0.5, 0.5], parts), y)

    grid = np.linspace(-4, 4, 200)
    each = stats.norm.pdf(y, grid[:, None])
    weights = (each[:, None] + each).prod(-1) * np.outer(*[stats.norm.pdf(grid, 0, 2)] * 2)
    means = [np.average(f.outer(grid, grid), weights=weights) for f in (np.minimum, np.maximum)]
    posterior = ub.infer(build(mixture), seed=1).posterior
    assert_moments(posterior["mu"], means)
    assert_moments(posterior["spare"], [0, 0])


def test_several_modes_give_the_same_draws_on_any_cores_and_from_a_checkpoint(tmp_path):
    expected = ub.infer(three_peaks(), seed=1, cores=1).posterior["x"]
    for _ in range(2):
        fit = ub.infer(three_peaks(), seed=1, cores=3, checkpoint=tmp_path / "run")
        np.testing.assert_array_equal(fit.posterior["x"], expected)


@pytest.mark.long
@pytest.mark.parametrize("backend", ["pymc", "numpyro"])
def test_other_back_ends_start_where_the_search_says(backend):
    pytest.importorskip(backend)
    fit = ub.infer(readings(), backend=backend, seed=1, chains=2)
    assert fit.posterior["mu"].min() > 19
