import pickle

import numpy as np
import pytest
from scipy import special, stats

import unibayes as ub
from support import evidences
from unibayes import dist, results
from unibayes.analysis.evidence.bridge import bridge
from unibayes.results.arviz_api import from_groups

pytestmark = pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")


def one_latent(prior, likelihood, y):
    @ub.model
    def small():
        ub.observe("y", likelihood(ub.latent("x", prior)), y)

    return small()


def unit_normal(x):
    return dist.Normal(x, 1)


def assert_near(found, truth):
    assert found.reliable, found
    assert abs(found.log_evidence - truth) < 1e-5 + 4 * found.se < 0.5


BINOMIAL = one_latent(dist.Beta(1, 1), lambda p: dist.Binomial(20, p), 7), -3.044522
HALF_NORMAL = one_latent(dist.HalfNormal(1), unit_normal, 1.0), -1.096473
UNIFORM = one_latent(dist.Uniform(0, 2), unit_normal, 3.0), -2.542714
CONFLICT = one_latent(dist.Normal(0, 1), lambda x: dist.Normal(x, 0.5), 6.0), -15.430510
GAP = one_latent(dist.Normal(0, 1), unit_normal, [1, np.nan, 3]), -4.720517


@pytest.mark.parametrize("method", ["auto", "bridge", "importance", "smc"])
@pytest.mark.parametrize(("model", "truth"), [BINOMIAL, HALF_NORMAL, UNIFORM, CONFLICT, GAP])
def test_every_constant_is_kept(model, truth, method):
    found = ub.evidence(model, method=method, seed=1)
    assert_near(found, truth)
    assert method in ("auto", found.method)
    assert not found.up_to_constant


def test_auto_is_exact_where_it_can_be():
    assert (ub.evidence(BINOMIAL[0]).method, ub.evidence(BINOMIAL[0]).se) == ("exact", 0)
    assert ub.evidence(one_latent(dist.Cauchy(0, 1), unit_normal, 1.0), seed=1).method == "bridge"
    with pytest.raises(ub.UnsupportedError, match="not conjugate"):
        ub.evidence(evidences.heavy_tailed()[0], method="exact")


def test_approximations_have_no_error_bar():
    counts = one_latent(dist.Gamma(1, rate=1), dist.Poisson, [1, 2])
    laplace = ub.evidence(counts, method="laplace", seed=1)
    assert laplace.log_evidence == pytest.approx(-3.316628, abs=1e-5)
    schwarz = ub.evidence(one_latent(dist.Normal(0, 1), unit_normal, [1, 2, 6]), method="bic")
    assert schwarz.log_evidence == pytest.approx(-20.612243 / 2, abs=1e-5)
    assert np.isnan([laplace.se, schwarz.se]).all()
    assert not schwarz.reliable
    heavy = one_latent(dist.Cauchy(0, 1), lambda x: dist.Normal(x, 100), 0.0)
    assert not ub.evidence(heavy, method="laplace", seed=1).reliable


@ub.model
def rising(prior, shape=None):
    ub.latent("x", prior, shape=shape, ordered=True)


@pytest.mark.parametrize(
    "model",
    [
        rising(dist.Normal(0, 1), 3),
        rising(dist.Normal([0, 1], 1)),
        rising(dist.StudentT(4, [2, 0, -1], [1, 0.3, 2])),
        rising(dist.Gamma([1, 2, 3], rate=1)),
        rising(dist.MvNormal([0, 1, 1], np.eye(3) + 0.5)),
    ],
)
def test_an_ordered_prior_integrates_to_one(model):
    found = ub.evidence(model, seed=1)
    assert_near(found, 0)
    assert not found.up_to_constant


def test_an_ordered_prior_of_unknown_normaliser_has_no_evidence():
    @ub.model
    def spaced():
        gap = ub.latent("gap", dist.Normal(0, 1))
        ub.latent("x", dist.Normal(gap * np.arange(3), 1), ordered=True)

    with pytest.raises(ub.UnsupportedError, match=r"'x' has no known normaliser.*'gap'"):
        ub.evidence(spaced(), seed=1)


def test_a_model_whose_latents_are_all_discrete_is_exact():
    found = ub.evidence(one_latent(dist.Bernoulli(0.3), unit_normal, 2.0))
    truth = np.log(0.7 * stats.norm.pdf(2) + 0.3 * stats.norm.pdf(1))
    assert (found.method, found.log_evidence) == ("exact", pytest.approx(truth))
    with pytest.raises(ub.UnsupportedError, match="'x'"):
        ub.evidence(one_latent(dist.Poisson(3), unit_normal, 2.0))


@pytest.mark.long
@pytest.mark.parametrize(
    "target", [evidences.skewed, evidences.heavy_tailed, evidences.hierarchical]
)
def test_error_bars_are_calibrated(target):
    model, truth = target()
    runs = [
        ub.evidence(model, ub.infer(model, seed=seed, log_likelihood=False), "bridge", seed=seed)
        for seed in range(20)
    ]
    scores = np.array([(run.log_evidence - truth) / run.se for run in runs if run.reliable])
    assert len(scores) >= 16
    # The errors are neither too narrow nor too wide, at a false-failure rate of 0.2%.
    assert 0.001 < stats.chi2(len(scores)).cdf(scores @ scores) < 0.999


def test_a_hundred_dimensions():
    model, truth = evidences.wide()
    assert_near(ub.evidence(model, method="bridge", seed=1), truth)


def test_gradients_make_a_correlated_normal_exact():
    rng = np.random.default_rng(1)
    factor = np.eye(60) + np.tril(rng.normal(size=(60, 60)), -1) / 4
    precision = np.linalg.inv(factor @ factor.T)
    found = bridge(
        lambda x: -0.5 * np.vecdot(x @ precision, x),
        lambda x: -x @ precision,
        rng.normal(size=(2, 200, 60)) @ factor.T,
        rng,
    )
    assert found.log_evidence == pytest.approx(30 * np.log(2 * np.pi), abs=1e-5)


def test_the_error_holds_where_the_posterior_is_nearly_normal():
    def score(seed):
        rng = np.random.default_rng(seed)
        draws = np.log(rng.gamma(20, size=(2, 500, 1)))
        found = bridge(lambda x: (20 * x - np.exp(x)).sum(1), lambda x: 20 - np.exp(x), draws, rng)
        return (found.log_evidence - special.gammaln(20)) / found.se

    scores = np.array([score(seed) for seed in range(200)])
    assert 0.7 < np.sqrt(np.mean(scores**2)) < 1.15


def test_a_bridge_with_no_overlap_is_not_reliable():
    rng = np.random.default_rng(1)
    found = bridge(
        lambda x: -np.log1p(x**2).sum(1),
        lambda x: -2 * x / (1 + x**2),
        rng.standard_cauchy((4, 500, 80)),
        rng,
    )
    assert "method='smc'" in found.faults[0]


def test_a_poor_fit_taints_its_evidence_and_any_bayes_factor():
    model, truth = evidences.hierarchical(noncentered=False)
    fit = ub.infer(model, seed=1, tune=20, draws=20)
    poor, good = (ub.evidence(model, fit, method, seed=1) for method in ("bridge", "auto"))
    assert_near(good, truth)
    assert "a new fit was made" in str(good) or "second estimate" in str(good)
    assert not poor.reliable
    assert "Raise" in poor.notes[0]
    assert "NOT reliable" in str(ub.bayes_factor(good, poor))


def test_an_improper_posterior_has_no_reliable_evidence():
    model = one_latent(dist.Flat(), lambda x: dist.Bernoulli(logits=x), [1, 1, 1])
    found = ub.evidence(model, ub.infer(model, seed=1, tune=200, draws=200, max_depth=6), seed=1)
    assert not found.reliable
    assert "finite integral" in str(found)


@pytest.mark.parametrize(
    ("scale", "is_finite"),
    [(lambda x: ub.math.sqrt(1 + ub.math.exp(2 * x)), False), (ub.math.exp, True)],
)
def test_a_likelihood_that_levels_off_far_below_its_peak_is_infinite(scale, is_finite):
    y = np.random.default_rng(0).normal(0, 3, 20)
    found = ub.evidence(one_latent(dist.Flat(), lambda x: dist.Normal(0, scale(x)), y), seed=1)
    assert found.reliable == np.isfinite(found.log_evidence) == is_finite


def test_a_fit_of_something_else_is_refused():
    fit = ub.infer(HALF_NORMAL[0], seed=1)
    with pytest.raises(ub.ModelError, match="other values of 'y'"):
        ub.evidence(one_latent(dist.HalfNormal(1), unit_normal, 1.5), fit)
    with pytest.raises(ub.ModelError, match="other priors"):
        ub.evidence(one_latent(dist.HalfNormal(2), unit_normal, 1.0), fit)
    with pytest.raises(ub.UnsupportedError, match="Did you mean 'bridge'"):
        ub.evidence(HALF_NORMAL[0], fit, "brige")
    with pytest.raises(ub.InferenceError, match="at least 20 draws"):
        ub.evidence(HALF_NORMAL[0], ub.infer(HALF_NORMAL[0], seed=1, draws=5), "bridge")


@pytest.mark.parametrize("method", ["laplace", "map"])
def test_approximate_draws_are_not_bridged(method):
    model, truth = HALF_NORMAL
    fit = ub.infer(model, method, seed=1)
    with pytest.raises(ub.UnsupportedError, match="approximate"):
        ub.evidence(model, fit, "bridge")
    assert_near(ub.evidence(model, fit, seed=1), truth)


def test_a_weighted_fit_gives_its_own_evidence():
    fit = ub.infer(UNIFORM[0], "smc", seed=1)
    found = ub.evidence(UNIFORM[0], fit)
    assert (found.method, found.log_evidence) == ("smc", results.attributes(fit)["log_evidence"])


def test_a_seed_gives_one_answer_from_a_fresh_or_a_reloaded_fit(tmp_path):
    import arviz as az

    model = HALF_NORMAL[0]
    fit = ub.infer(model, seed=1)
    fit.to_netcdf(tmp_path / "fit.nc")
    fresh = pickle.loads(pickle.dumps(ub.evidence(model, fit, seed=2)))
    reloaded = ub.evidence(model, az.from_netcdf(tmp_path / "fit.nc"), seed=2)
    assert ub.bayes_factor(fresh, reloaded).value == 1
    assert ub.evidence(model, fit, seed=3).log_evidence != fresh.log_evidence


@pytest.mark.parametrize(
    ("loc", "scale", "is_right"), [(0, 1, True), (0.3, 1, False), (0, 1.3, False)]
)
def test_draws_from_another_library_must_follow_the_posterior(loc, scale, is_right):
    import xarray as xr

    z = np.random.default_rng(1).normal(loc, scale, (4, 1000))
    posterior = xr.Dataset({"x": (("chain", "draw"), 0.5 + z * 0.5**0.5)})
    fit = from_groups({"posterior": posterior, "observed_data": xr.Dataset({"y": 1.0})})
    found = ub.evidence(one_latent(dist.Normal(0, 1), unit_normal, 1.0), fit, "bridge", seed=1)
    assert found.reliable == is_right
