import json

import arviz as az
import numpy as np
import pytest
from scipy import special, stats

import unibayes as ub
from support import conjugates
from support.conjugates import GROUP, PAIRS, REAL, ROWS, X
from support.numerics import MOST_STANDARD_ERRORS, assert_moments, build
from support.shared import reference_table
from unibayes import dist
from unibayes import math as m
from unibayes.density import Settings, log_joint

pytestmark = pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")

WITH_GAP = np.where(np.arange(ROWS) == 4, np.nan, REAL)
_rng = np.random.default_rng(0)
BLOBS = np.r_[_rng.normal(-3, 1, 40), _rng.normal(2, 1, 60)]


def cavi(model, **options):
    return ub.infer(model, "cavi", seed=1, log_likelihood=False, **options)


def normal(name, **options):
    return ub.latent(name, dist.Normal(0, 3), **options)


def precision(name, **options):
    return ub.latent(name, dist.Gamma(3, rate=2), **options)


def assert_never_decreases(fit):
    trace = fit.optimization["objective"].values
    assert np.diff(trace).min() > -1e-12 * abs(trace[-1])
    assert trace[-1] == fit.posterior.attrs["elbo"]
    assert fit.posterior.attrs["converged"]


@pytest.mark.parametrize(
    "function",
    [
        conjugates.binomial_by_group,
        conjugates.categorical,
        conjugates.poisson_switch,
        conjugates.exponential_by_mean,
        conjugates.wishart,
        conjugates.inverse_wishart,
        conjugates.vector_means,
    ],
)
def test_where_the_posterior_factorises_the_elbo_is_the_evidence(function):
    model = build(function, np.arange(ROWS))
    fit = cavi(model, restarts=0)
    assert fit.posterior.attrs["elbo"] == pytest.approx(ub.conjugate(model).log_evidence, abs=1e-9)
    assert fit.posterior.attrs["ess_share"] == pytest.approx(1)


def test_two_correlated_normals():
    def pair():
        ub.latent("b", dist.Normal(0.9 * ub.latent("a", dist.Normal(0, 1)), 0.19**0.5))

    fit = cavi(build(pair))
    assert fit.posterior.attrs["elbo"] == pytest.approx(-0.830366, abs=1e-6)
    for name in "ab":
        assert fit.approximation[f"{name}_scale"].item() == pytest.approx(0.435890, abs=1e-6)
    assert "too narrow" in str(ub.diagnose(fit))


def test_normal_gamma_has_the_fixed_point_of_its_textbook_updates():
    def normal_gamma():
        t = precision("t")
        ub.observe(
            "y", dist.Normal(ub.latent("mu", dist.Normal(1, (2 * t) ** -0.5)), t**-0.5), REAL
        )

    fit, mean = cavi(build(normal_gamma), tol=1e-14), (2 + REAL.sum()) / (2 + ROWS)
    shape = 3 + (ROWS + 1) / 2
    rate = (2 + np.square(REAL - mean).sum() / 2 + (mean - 1) ** 2) / (1 - 1 / (2 * shape))
    expected = {"mu_loc": mean, "mu_scale": ((2 + ROWS) * shape / rate) ** -0.5}
    for key, value in (expected | {"t_shape": shape, "t_rate": rate}).items():
        assert fit.approximation[key].item() == pytest.approx(value, rel=1e-6)
    assert_moments(fit.posterior["t"], shape / rate, shape**0.5 / rate)
    assert ub.diagnose(fit).ok


def regression():
    b = ub.latent("b", dist.Normal(0, precision("relevance", shape=3) ** -0.5))
    v = ub.latent("v", dist.InverseGamma(3, scale=2))
    ub.observe("y", dist.Normal(normal("a") + X @ b, m.sqrt(v)), WITH_GAP)


def hierarchy():
    a = ub.latent("a", dist.Normal(normal("mu"), precision("u") ** -0.5), shape=3)
    ub.observe("y", dist.Normal(a[GROUP], precision("t") ** -0.5), REAL)


def gamma_poisson():
    rate = ub.latent("rate", dist.Gamma(2, rate=precision("b")), shape=3)
    ub.observe("y", dist.Poisson(rate[GROUP]), conjugates.COUNTS)


def factorisation():
    mean = normal("u", shape=(ROWS, 1)) * normal("v", shape=2)
    ub.observe("y", dist.Normal(mean, precision("t") ** -0.5), PAIRS)


def selection():
    is_in = ub.latent("is_in", dist.Bernoulli(ub.latent("p", dist.Beta(2, 2))), shape=3)
    ub.observe("y", dist.Normal(X @ (normal("b", shape=3) * is_in), 2), REAL)


def labelled_mixture():
    z = ub.latent("z", dist.Categorical(ub.latent("w", dist.Dirichlet([2, 3]))), shape=ROWS)
    t = ub.latent("t", dist.Wishart(4, scale=np.eye(2)), shape=(2, 2, 2))
    mu = ub.latent("mu", dist.MvNormal(0, precision=0.5 * t))
    ub.observe("y", dist.MvNormal(mu[z], precision=t[z]), PAIRS)


def entropy(q, latent, family):
    """Of one stored factor, by SciPy."""

    def get(key):
        return q[f"{latent.name}_{key}"].values

    match family:
        case "Normal" if f"{latent.name}_covariance" in q:
            return stats.multivariate_normal(cov=get("covariance")).entropy()
        case "Normal":
            return stats.norm(0, get("scale")).entropy().sum()
        case "Gamma":
            return stats.gamma(get("shape"), scale=1 / get("rate")).entropy().sum()
        case "InverseGamma":
            return stats.invgamma(get("shape"), scale=get("scale")).entropy().sum()
        case "Beta":
            return stats.beta(get("a"), get("b")).entropy().sum()
        case "Dirichlet":
            return stats.dirichlet(get("concentration")).entropy()
        case "Wishart":
            return sum(
                stats.wishart(*x).entropy() for x in zip(get("df"), get("scale"), strict=True)
            )
    return None


@pytest.mark.parametrize(
    "function", [regression, hierarchy, gamma_poisson, factorisation, labelled_mixture]
)
def test_the_elbo_keeps_its_constants_and_never_decreases(function):
    model = build(function)
    fit, total = cavi(model, restarts=0, draws=10_000), 0.0
    assert_never_decreases(fit)
    for latent in model.latents:
        q = fit.approximation
        if latent.is_discrete:
            total += special.entr(q[f"{latent.name}_p"].values).sum()
        else:
            total += entropy(q, latent, json.loads(fit.posterior.attrs["factors"])[latent.name])
    values = {x.name: fit.posterior[x.name].values[0] for x in model.latents}
    lp = Settings(model, values, 10_000).evaluate(log_joint(model))
    error = lp.mean() + total - fit.posterior.attrs["elbo"]
    assert abs(error) < MOST_STANDARD_ERRORS * stats.sem(lp)
    assert fit.sample_stats["lp"].values[0] == pytest.approx(lp)


def test_elements_that_a_term_ties_share_a_factor():
    model = build(selection)
    fit = cavi(model)
    assert_never_decreases(fit)
    times_in = fit.posterior["is_in"].values.sum((0, 1))
    for times, chance in zip(times_in, fit.approximation["is_in_p"].values[:, 1], strict=True):
        assert stats.binomtest(int(times), 1000, chance).pvalue > 1e-5
    assert fit.posterior.attrs["elbo"] < ub.evidence(model, method="smc", seed=1).log_evidence


def test_a_hierarchy_is_at_the_fixed_point_of_its_updates():
    q = cavi(build(hierarchy), tol=1e-14).approximation
    q = {name: q[name].values for name in q.data_vars}
    t, u = q["t_shape"] / q["t_rate"], q["u_shape"] / q["u_rate"]
    each = u + t * np.bincount(GROUP)
    assert q["a_scale"] == pytest.approx(each**-0.5, rel=1e-5)
    assert q["a_loc"] == pytest.approx(
        (u * q["mu_loc"] + t * np.bincount(GROUP, REAL)) / each, 1e-5
    )
    squares = (q["a_loc"] - q["mu_loc"]) ** 2 + q["a_scale"] ** 2 + q["mu_scale"] ** 2
    assert q["u_rate"] == pytest.approx(2 + squares.sum() / 2, rel=1e-5)


@ub.model
def blobs(spelling="batch", y=BLOBS):
    mu = normal("mu", shape=2)
    if spelling == "list":
        p = ub.latent("p", dist.Beta(1, 1))
        law = dist.Mixture([1 - p, p], [dist.Normal(mu[0], 1), dist.Normal(mu[1], 1)])
    elif spelling == "batch":
        law = dist.Mixture(ub.latent("w", dist.Dirichlet([1, 1])), dist.Normal(mu, 1))
    else:
        z = ub.latent("z", dist.Categorical(ub.latent("w", dist.Dirichlet([1, 1]))), shape=len(y))
        law = dist.Normal(mu[z], 1)
    ub.observe("y", law, y)


@pytest.mark.parametrize("spelling", ["batch", "list", "labels"])
def test_a_mixture_agrees_with_updates_written_by_hand(spelling):
    chances = np.stack([BLOBS < 0, BLOBS >= 0], 1)
    for _ in range(100):
        alpha, variance = 1 + chances.sum(0), 1 / (1 / 9 + chances.sum(0))
        mean, log_w = variance * (BLOBS @ chances), special.digamma(alpha) - special.digamma(102)
        scores = log_w + stats.norm.logpdf(BLOBS[:, None], mean) - variance / 2
        chances = special.softmax(scores, 1)
    kl_of_means = ((variance + mean**2) / 9 - 1 - np.log(variance / 9)).sum() / 2
    elbo = special.logsumexp(scores, 1).sum() - kl_of_means + stats.dirichlet(alpha).entropy()

    fit = cavi(blobs(spelling), init={"mu": [-1, 1]}, restarts=0)
    assert_never_decreases(fit)
    assert fit.posterior.attrs["elbo"] == pytest.approx(elbo, abs=1e-6)
    assert fit.approximation["mu_loc"].values == pytest.approx(mean, abs=1e-4)
    stored = fit.approximation["z_p" if spelling == "labels" else "y_component_p"].values
    assert stored == pytest.approx(chances, abs=1e-3)


def test_missing_rows_of_a_mixture_change_nothing():
    whole, with_gaps = cavi(blobs()), cavi(blobs(y=np.r_[np.nan, BLOBS, np.nan]))
    assert with_gaps.posterior.attrs["elbo"] == pytest.approx(whole.posterior.attrs["elbo"])
    assert np.isnan(with_gaps.approximation["y_component_p"].values[0]).all()


def test_the_galaxies_are_bounded_by_their_published_evidence():
    def galaxies(y):
        mu = ub.latent("mu", dist.Normal(20, 10), shape=3)
        v = ub.latent("v", dist.InverseGamma(3, scale=20))
        w = ub.latent("w", dist.Dirichlet(np.ones(3)))
        ub.observe("y", dist.Mixture(w, dist.Normal(mu, m.sqrt(v))), y)

    fit = cavi(build(galaxies, reference_table("galaxies")["velocity"] / 1000))
    assert 0 < -226.791 - np.log(6) - fit.posterior.attrs["elbo"] < 0.5


def test_a_mode_found_once_is_reported():
    def uneven():
        mu = ub.latent("mu", dist.Normal([-3, 2], 1))
        ub.observe("y", dist.Mixture([0.4, 0.6], dist.Normal(mu, 1)), BLOBS)

    fits = [ub.infer(build(uneven), "cavi", restarts=1, seed=seed) for seed in range(6)]
    differ = [np.ptp(fit.optimization["final_objective"].values) > 1 for fit in fits]
    assert ["only one of 2 starts" in str(ub.diagnose(fit)) for fit in fits] == differ
    assert set(differ) == {True, False}


def test_running_out_of_sweeps_is_reported():
    fit = cavi(build(hierarchy), max_iter=2)
    assert not fit.posterior.attrs["converged"]
    assert "has not converged in 2 sweeps" in str(ub.diagnose(fit))


def test_a_fit_is_reproducible_and_survives_a_file(tmp_path):
    model = blobs("labels")
    cavi(model, cores=1).to_netcdf(tmp_path / "fit.nc")
    loaded, again = az.from_netcdf(tmp_path / "fit.nc"), cavi(model, cores=2)
    assert np.array_equal(loaded.posterior["z"], again.posterior["z"])
    assert ub.evidence(model, loaded, "elbo").log_evidence == again.posterior.attrs["elbo"]


@pytest.mark.parametrize(
    ("law", "options", "reason"),
    [
        (lambda: dist.Normal(0, ub.latent("s", dist.HalfNormal(1))), {}, "'s' .* not a conjugate"),
        (lambda: dist.Normal(normal("a") ** 2, 1), {}, "not affine"),
        (lambda: dist.Normal(0, m.exp(normal("a"))), {}, "in its spread"),
        (lambda: dist.Laplace(normal("a"), 1), {}, "only to the mean of a normal"),
        (lambda: dist.Normal(normal("a", shape=ROWS, ordered=True), 1), {}, "ordered"),
        (lambda: dist.Normal(normal("a"), 1), {"upper": REAL + 1}, "censored"),
    ],
)
def test_a_term_that_is_not_conjugate_is_named(law, options, reason):
    with pytest.raises(ub.UnsupportedError, match=f"{reason}.*ADVI and Gibbs"):
        cavi(build(lambda: ub.observe("y", law(), REAL, **options)))


@pytest.mark.parametrize("options", [{"tol": -1}, {"tol": "0"}, {"max_iter": 0}, {"restarts": 0.5}])
def test_bad_options_are_refused(options):
    with pytest.raises(ub.ModelError, match=next(iter(options))):
        ub.CAVI(**options)


def test_wrong_chances_of_a_few_labels_are_noticed():
    design, y = np.array([[1, 0, 1], [1, 1, 0], [0, 2, 1], [1, 1, 1.0]]), [1, 2, 2, 3]

    def model():
        size = ub.latent("size", dist.Normal(0, 1), shape=3)
        is_in = ub.latent("is_in", dist.Bernoulli(0.5), shape=3)
        ub.observe("y", dist.Normal(design @ (size * is_in), 0.5), y)

    subsets = np.array(list(np.ndindex(2, 2, 2)))
    covariances = [(design * x) @ design.T + np.eye(4) / 4 for x in subsets]
    exact = special.softmax([stats.multivariate_normal(cov=x).logpdf(y) for x in covariances])
    fit = cavi(build(model))
    assert (exact @ subsets)[2] - fit.approximation["is_in_p"][2, 1] > 0.3
    assert not ub.diagnose(fit).ok


def test_an_empty_discrete_latent():
    def model():
        ub.latent("z", dist.Bernoulli(0.5), shape=0)
        ub.observe("y", dist.Normal(normal("mu"), 4), 1.0)

    assert cavi(build(model)).posterior.attrs["elbo"] == pytest.approx(stats.norm(0, 5).logpdf(1))
