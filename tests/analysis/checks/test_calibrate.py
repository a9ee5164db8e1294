import runpy
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import stats

import unibayes as ub
from support import fakes
from support.models import counts, standard
from support.numerics import build
from support.shared import ROOT
from unibayes import dist, extend
from unibayes.analysis.checks.ecdf_band import chance_of_leaving, simultaneous_band
from unibayes.analysis.checks.sbc import fractional_ranks
from unibayes.analysis.checks.simulated_data import draw_truths, with_simulated_data

SHORT = {"chains": 1, "tune": 200, "draws": 200}


@ub.model
def groups(y=None):
    ub.dim("group", list("abc"))
    mu = ub.latent("mu", dist.Normal(0, 1))
    tau = ub.latent("tau", dist.LogNormal(0, 0.8))
    theta = ub.latent("theta", dist.Normal(mu, tau), dims="group", noncentered=True)
    ub.observe("y", dist.Normal(theta, 2), y, dims="group")


@ub.model
def lifetimes():
    rate = ub.latent("rate", dist.Gamma(8, rate=8))
    upper = [np.inf] * 10 + [np.nan, 1]
    ub.observe("hours", dist.Exponential(rate=rate), [0.5] * 10 + [np.nan, 1], upper=upper)


# The band


@pytest.mark.parametrize(("count", "false_alarms"), [(20, 0.05), (200, 0.01), (1000, 0.05)])
def test_uniform_values_leave_the_band_as_often_as_stated(count, false_alarms):
    band, trials = simultaneous_band(count, false_alarms), 40_000
    elements = np.random.default_rng(1).multinomial(count, np.full(100, 0.01), trials)
    below = elements.cumsum(1)[:, :-1]
    left = ((below < band.lower) | (below > band.upper)).any(1).mean()
    exact = chance_of_leaving(band, count)
    assert 0.85 * false_alarms < exact <= false_alarms
    assert abs(left - exact) < 4 * np.sqrt(exact / trials)


# Ranks


@pytest.mark.parametrize("change", [lambda z: z, np.round, lambda z: 1.0 * (z > 2)])
def test_ranks_among_slow_chains_with_ties_are_uniform(change):
    rng = np.random.default_rng(1)
    chains = fakes.autoregression(rng, 0.9, (4000, 300)).reshape(2000, 2, 300)
    ranks, sizes = fractional_ranks(change(rng.normal(size=2000)), change(chains), rng)
    assert stats.kstest(ranks, "uniform").pvalue > 0.001
    assert np.median(sizes) < 200


# Methods


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("nuts", SHORT),
        ("metropolis", {"chains": 1, "draws": 4000}),
        ("gibbs", {"chains": 1, "tune": 100, "draws": 600}),
        ("smc", {"chains": 1, "draws": 200}),
    ],
)
def test_native_samplers_pass_on_a_hierarchy(method, options):
    result = ub.calibrate(groups(), method, replicates=30, seed=1, **options)
    assert result.ok, result
    assert list(result.ranks) == ["mu", "tau", *(f"theta[{g}]" for g in "abc"), "log_likelihood"]


def test_exact_passes_and_its_intervals_cover():
    result = ub.calibrate(counts(), "exact", replicates=100, seed=1, draws=50)
    assert result.ok
    assert str(result).startswith("Calibration of exact on native, for 'counts': passed")
    for level, held in result.coverage.loc["lam"].items():
        assert abs(held - level) < 4 * np.sqrt(level * (1 - level) / 100)
    assert [ax.get_title() for ax in result.plot("lam").axes] == ["lam"]
    with pytest.raises(ub.ModelError, match="Did you mean 'lam'"):
        result.plot("lamb")


@pytest.mark.long
@pytest.mark.parametrize(
    ("spoiled", "model", "faults"),
    [
        (fakes.NoJacobian, groups(), "tau: the draws are too low"),
        (fakes.Overconfident, counts(), "lam: the draws are too narrow"),
        (fakes.IgnoresCensoring, lifetimes(), "rate: the draws are too high"),
    ],
)
def test_a_wrong_sampler_fails(spoiled, model, faults, register):
    register(spoiled())
    result = ub.calibrate(model, backend="twin", replicates=60, seed=1, **SHORT)
    assert (result.ok, result.verdict) == (False, "failed")
    assert faults in str(result)


def test_only_the_log_likelihood_shows_a_sampler_that_ignores_the_data(register):
    register(fakes.IgnoresData())
    result = ub.calibrate(counts([0] * 20), "exact", backend="twin", replicates=40, seed=1)
    assert result.table.uniform.to_dict() == {"lam": True, "log_likelihood": False}


def test_mean_field_advi_fails_on_a_correlated_posterior():
    example = runpy.run_path(str(ROOT / "examples" / "calibration.py"))
    mean_field, full_rank = example["main"](replicates=25)
    assert (mean_field.verdict, full_rank.verdict) == ("failed", "passed")
    assert "slope: the draws are too narrow" in str(mean_field)
    assert "of the fits reported a fault. The first: the approximation" in str(mean_field)


def test_resampled_draws_are_thinned_to_what_their_weights_are_worth():
    options = {"proposal": {"lam": dist.Exponential(rate=0.002)}, "draws": 500}
    result = ub.calibrate(counts([0] * 20), "importance", replicates=5, seed=1, **options)
    assert result.table.draws.max() < 150


def test_too_little_is_inconclusive():
    few_draws = ub.calibrate(counts(), "exact", replicates=20, seed=1, chains=1, draws=8)
    few_fits = ub.calibrate(counts(), "exact", replicates=3, seed=1)
    assert (few_draws.verdict, few_fits.verdict) == ("inconclusive", "inconclusive")
    assert not few_draws.ok
    assert "Raise `draws`" in str(few_draws)


# Models


def test_gaps_and_censoring_are_kept():
    model, rng = lifetimes(), np.random.default_rng(1)
    (hours,) = with_simulated_data(draw_truths(model, 1, rng), rng).outcomes
    is_hidden = np.isinf(hours.upper)
    assert 0 < is_hidden.sum() < 10
    assert (hours.value[is_hidden] == 0.5).all()
    assert (hours.value[:10][~is_hidden[:10]] < 0.5).all()
    assert np.flatnonzero(np.isnan(hours.value)).tolist() == [10]
    assert ub.calibrate(model, replicates=30, seed=1, **SHORT).ok


def test_discrete_latents_matrices_and_constant_elements():
    def model():
        factor = ub.latent("factor", dist.LKJCholesky(2, 2))
        ub.deterministic("corr", factor @ factor.T)
        on = ub.latent("on", dist.Bernoulli(0.3))
        ub.observe("y", dist.MvNormal(on * np.ones(2), chol=factor), [[0, 1], [np.nan, 0]])
        ub.observe("next", dist.Normal(on, 1), None)

    result = ub.calibrate(build(model), replicates=20, seed=1, chains=1, tune=200, draws=500)
    assert result.ok, result
    assert {"on", "corr[0, 1]", "factor[1, 0]"} <= set(result.ranks)
    assert not {"corr[1, 1]", "factor[0, 0]", "factor[0, 1]"} & set(result.ranks)


def observed(prior, factor=None, likelihood=False):
    x = ub.latent("x", prior)
    if factor:
        ub.factor(factor, -(x**2), likelihood=likelihood)
    ub.observe("y", dist.Normal(x, 1), 0.0)


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (build(observed, dist.Flat()), {}, "'x' cannot be drawn: Flat is improper"),
        (build(observed, dist.Normal(0, 1), "ridge"), {}, "the factor 'ridge' prevents"),
        (build(observed, dist.Normal(0, 1), "own", True), {}, "from the factor 'own'"),
        (standard(), {}, "has no outcome"),
        (counts(), {"method": "map"}, "gives a point"),
        (groups(), {"method": "exact"}, "cannot run exact"),
        (counts(), {"drawz": 5}, "Did you mean 'draws'"),
        (counts(), {"replicates": 1}, "whole number from 2"),
    ],
)
def test_refusals(model, arguments, message):
    with pytest.raises(ub.UnibayesError, match=message):
        ub.calibrate(model, **arguments)


# Running


@dataclass
class Fussy(fakes.Twin):
    most: int

    def misread(self, model):
        if model.outcomes[0].value.sum() > self.most:
            raise ub.InferenceError("It is too much.")
        return model


def test_fits_that_fail_are_counted(register):
    register(Fussy(most=2))
    result = ub.calibrate(counts(), "exact", backend="twin", replicates=40, seed=1, draws=50)
    assert result.verdict == "inconclusive"
    assert f"{40 - len(result.ranks)} more could not be fitted. The first: It is" in str(result)


def test_if_every_fit_fails_the_error_is_raised(register):
    register(Fussy(most=-1))
    with pytest.raises(ub.InferenceError, match="too much"):
        ub.calibrate(counts(), backend="twin", replicates=3)


def test_an_interrupted_fit_stops_it(register):
    class Interrupted(fakes.Twin):
        def run(self, model, request, context):
            return extend.Draws({"lam": np.ones((1, 5))}, interrupted=True)

    register(Interrupted())
    with pytest.raises(KeyboardInterrupt):
        ub.calibrate(counts(), backend="twin")


def test_an_executor_gives_the_local_ranks_with_or_without_a_bar():
    here = ub.calibrate(groups(), replicates=6, seed=1, **SHORT)
    with ThreadPoolExecutor(2) as pool:
        there = ub.calibrate(groups(), replicates=5, seed=1, executor=pool, progress=True, **SHORT)
    assert there.ranks.equals(here.ranks[:5])


def test_dask_gives_the_local_ranks():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with (
        distributed.LocalCluster(n_workers=2, processes=False, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        there = ub.calibrate(groups(), replicates=4, seed=1, executor=client, **SHORT)
    assert there.ranks.equals(ub.calibrate(groups(), replicates=4, seed=1, **SHORT).ranks)


def test_native_compiles_once_for_all_replicates():
    from unibayes_native.compiler import jit

    ub.calibrate(groups(), replicates=2, seed=1, **SHORT)
    before = jit._from_text.cache_info()
    ub.calibrate(groups(), replicates=5, seed=2, **SHORT)
    after = jit._from_text.cache_info()
    assert (after.misses, after.hits > before.hits) == (before.misses, True)
