"""Fitting, comparing and forecasting series, against R and dense Gaussian algebra."""

import numpy as np
import pytest
from scipy import special, stats

import unibayes as ub
from support.numerics import assert_moments, build
from support.series import conditional
from support.shared import reference_table
from unibayes import dist, results
from unibayes.inference.infer import infer_quietly
from unibayes.results import arviz_api

NAN = np.nan
RNG = np.random.default_rng(3)
Y = np.cumsum(RNG.normal(0, 0.7, 24)) + RNG.normal(0, 0.5, 24)
GAPPED = np.where(np.isin(np.arange(24), [5, 6, 17]), NAN, Y)
SCALES = np.linspace(0.01, 3, 300)
pytestmark = pytest.mark.filterwarnings("error::unibayes.DiagnosisWarning")


@ub.model
def local_level(y):
    ub.dim("t", len(y))
    scale = ub.latent("scale", dist.Gamma(6, rate=8))
    level = ub.latent("level", dist.RandomWalk(scale, init=dist.Normal(0, 2)), dims="t")
    ub.observe("y", dist.Normal(level, 0.5), y, dims="t")


def covariance(scale, n):
    return 4 + scale**2 * np.minimum.outer(np.arange(n), np.arange(n)) + 0.25 * np.eye(n)


def log_joints(y):
    """Of the values that are there and the scale, on a grid."""
    seen = ~np.isnan(y)
    laws = (stats.multivariate_normal(cov=covariance(s, len(y))[seen][:, seen]) for s in SCALES)
    return [law.logpdf(y[seen]) for law in laws] + stats.gamma.logpdf(SCALES, 6, scale=1 / 8)


def log_evidence(y):
    return special.logsumexp(log_joints(y)) + np.log(SCALES[1] - SCALES[0])


@ub.model
def regimes(y, shift=None):
    shift = ub.latent("shift", dist.Normal(2, 0.5)) if shift is None else shift
    chain = dist.MarkovChain([[0.8, 0.2], [0, 1]], init=[1, 0])
    ub.observe("y", dist.Normal(shift * ub.latent("z", chain, shape=len(y)), 1), y)


SWITCH = np.array([0.1, -0.5, 1.2, NAN, 0.6, 2.4, 1.7, 2.2])


def switch_joints(y):
    """For each step at which the second regime may begin, with the shift integrated out."""
    seen, n = ~np.isnan(y), len(y)
    paths = np.arange(n) >= np.arange(1, n + 1)[:, None]
    priors = 0.8 ** np.arange(n) * np.where(np.arange(n) < n - 1, 0.2, 1)
    laws = (
        stats.multivariate_normal(2 * z, np.eye(len(z)) + np.outer(z, z) / 4)
        for z in paths[:, seen]
    )
    return paths, np.log(priors) + [law.logpdf(y[seen]) for law in laws]


def test_the_nile_has_the_variances_that_r_finds():
    def model(flow):
        level, noise = (ub.latent(x, dist.HalfNormal(200)) for x in ("scale", "noise"))
        walk = dist.RandomWalk(level, init=dist.Normal(0, 1e6))
        ub.observe("flow", dist.Normal(ub.latent("level", walk, shape=len(flow)), noise), flow)

    best = ub.infer(build(model, reference_table("nile").flow), "mle", seed=1).posterior
    found = [best[name].item() ** 2 for name in ("scale", "noise")]
    np.testing.assert_allclose(found, [1469.1, 15098.6], rtol=1e-4)
    assert best["level"].values.ravel()[-1] == pytest.approx(798.37, abs=0.01)


@pytest.mark.long
def test_lake_huron_has_the_estimates_and_forecasts_that_r_finds():
    def model(y):
        ar, ma = ub.latent("ar", dist.Stationary(1)), ub.latent("ma", dist.Uniform(-1, 1))
        loc, scale = ub.latent("loc", dist.Normal(580, 10)), ub.latent("scale", dist.HalfNormal(2))
        ub.observe("y", dist.ARMA(ar, ma, scale, loc=loc), y)

    lake = build(model, np.append(reference_table("lake_huron").level, [NAN] * 3))
    fit, bic = ub.infer(lake, "mle", seed=1), ub.bic(lake, seed=1)
    best = {name: fit.posterior[name].item() for name in ("ar", "ma", "loc", "scale")}
    found = [best["ar"], best["ma"], best["loc"], best["scale"] ** 2, bic.log_likelihood]
    np.testing.assert_allclose(found, [0.7449, 0.3206, 579.0555, 0.4749, -103.2453], atol=1e-4)
    assert (bic.n_params, bic.n_obs) == (4, 98)
    repeated = results.group(fit, "posterior").isel(draw=[0] * 8000)
    groups = {"posterior": repeated.assign_coords(draw=np.arange(8000))}
    many = arviz_api.from_groups(groups | {"observed_data": results.group(fit, "observed_data")})
    ahead = ub.predict(lake, many, seed=1).posterior_predictive["y"].values[..., -3:]
    assert_moments(ahead, [579.7334, 579.5604, 579.4316], [0.6892, 1.0070, 1.1460])


@pytest.mark.long
def test_gaps_and_forecasts_from_a_fit_without_the_states():
    fit = ub.infer(ub.marginalize(local_level(GAPPED), "level"), seed=1)
    y = np.append(GAPPED, [NAN] * 3)
    prediction = ub.predict(ub.marginalize(local_level(y), "level"), fit, seed=1)
    seen, weights = ~np.isnan(y), special.softmax(log_joints(y))
    given = [conditional(np.zeros(27), covariance(s, 27), seen, y[seen]) for s in SCALES]
    mean = weights @ [x for x, _ in given]
    sd = np.sqrt(weights @ [(x - mean) ** 2 + np.diag(cov) for x, cov in given])
    assert_moments(prediction.posterior_predictive["y"].values[..., ~seen], mean, sd)

    whole = ub.recover(local_level(GAPPED), fit, seed=1)
    prediction = ub.predict(local_level(y), whole, seed=1)
    assert_moments(prediction.posterior_predictive["y"].values[..., ~seen], mean, sd)


@pytest.mark.long
def test_the_evidence_and_the_score_of_forecasts():
    model = local_level(GAPPED)
    found = ub.evidence(model, seed=1)
    assert found.log_evidence == pytest.approx(log_evidence(GAPPED), abs=0.02)
    scored = ub.cross_validate(model, ahead=1, start=10, seed=1)
    assert scored.elpd == pytest.approx(log_evidence(GAPPED) - log_evidence(GAPPED[:12]), abs=0.05)
    assert scored.refits <= 2


def test_a_hidden_chain_is_summed_out_by_default():
    fit, (paths, joints) = ub.infer(regimes(SWITCH), seed=1), switch_joints(SWITCH)
    assert fit.posterior.attrs["method"] == "nuts"
    assert_moments(fit.posterior["z"].values[..., :6], special.softmax(joints) @ paths[:, :6])


def test_a_chain_with_no_other_unknown_is_drawn_exactly():
    z = ub.infer(regimes([0, 0, 20, 20], shift=20), seed=1).posterior["z"]
    assert z.shape == (4, 1000, 4)
    assert (z.values == [0, 0, 1, 1]).all()


@pytest.mark.long
def test_a_hidden_chain_has_a_likelihood_an_evidence_and_a_score():
    model, exact = regimes(SWITCH), special.logsumexp(switch_joints(SWITCH)[1])
    assert ub.evidence(model, seed=1).log_evidence == pytest.approx(exact, abs=0.02)
    past = special.logsumexp(switch_joints(SWITCH[:5])[1])
    scored = ub.cross_validate(model, ahead=1, start=4, seed=1)
    assert scored.elpd == pytest.approx(exact - past, abs=0.05)
    assert ub.infer(model, "mle", seed=1).posterior["z"].values.ravel()[[1, 5]].tolist() == [0, 1]
    bic = ub.bic(model, seed=1)
    assert (bic.n_params, bic.n_obs, bic.random) == (1, 7, ("z",))


@pytest.mark.long
def test_forecast_intervals_cover_at_their_stated_rate():
    """Each group is a series of its own, with a scale drawn from the prior."""

    def model(y):
        ub.dim("t", len(y))
        ub.dim("series", y.shape[1])
        scale = ub.latent("scale", dist.Gamma(6, rate=8), dims="series")
        trend = dist.LocalTrend(scale, 0.1, init=dist.Normal(0, 2), init_slope=dist.Normal(0, 1))
        level = ub.latent("level", trend, dims=("t", "series"))
        ub.observe("y", dist.Normal(level, 0.5), y, dims=("t", "series"))

    rng, count = np.random.default_rng(1), 300
    slope = rng.normal(size=count) + rng.normal(0, 0.1, (12, count)).cumsum(0)
    moves = slope + rng.gamma(6, 1 / 8, count) * rng.normal(size=(12, count))
    y = np.vstack([rng.normal(0, 2, count), moves]).cumsum(0) + rng.normal(0, 0.5, (13, count))
    # The run is too short for each of 300 scales to pass the diagnosis. Coverage is the judge.
    fit = infer_quietly(build(model, y[:8]), seed=1, chains=2, tune=150, draws=300)
    padded = np.where(np.arange(13)[:, None] < 8, y, NAN)
    draws = ub.predict(build(model, padded), fit, seed=1).posterior_predictive["y"].values
    for prob, step in ((0.5, 8), (0.9, 8), (0.5, 12), (0.9, 12)):
        low, high = np.quantile(draws[:, :, step], [(1 - prob) / 2, (1 + prob) / 2], (0, 1))
        inside = int(((low < y[step]) & (y[step] < high)).sum())
        assert stats.binomtest(inside, count, prob).pvalue > 0.001


def test_a_series_with_no_outcome_leaves_its_parameters_their_prior():
    marginal = ub.marginalize(local_level(np.full(5, NAN)), "level")
    assert ub.log_density(marginal, {"scale": 1}) == pytest.approx(
        stats.gamma.logpdf(1, 6, 0, 1 / 8)
    )
