import pickle

import numpy as np
import pytest
from scipy import integrate, special, stats

import unibayes as ub
from support.numerics import assert_moments, build, finite_difference, slope_on
from unibayes import dist
from unibayes import math as m
from unibayes.inference.infer import infer_quietly

SHAPE = np.array([[1.0, 0.3], [0.3, 2.0]])


def matrix(t):
    return SHAPE * t[0] + np.diag([1.0, 0]) * t[1]


def custom_normal(t):
    return dist.Custom(lambda x: dist.Normal(t[0], t[1]).log_prob(x), normalized=True)


# Each is a function of two positive numbers.
SCALARS = {
    **{
        family.__name__: lambda t, family=family: family(t[0], t[1])
        for family in (dist.Normal, dist.Cauchy, dist.Laplace, dist.Logistic, dist.Gumbel)
    },
    "LogNormal": lambda t: dist.LogNormal(t[0], t[1]),
    "Beta": lambda t: dist.Beta(t[0], t[1]),
    "StudentT": lambda t: dist.StudentT(3 * t[0], t[0] - t[1], t[1]),
    "HalfStudentT": lambda t: dist.HalfStudentT(t[0], t[1]),
    "HalfNormal": lambda t: dist.HalfNormal(t[0] * t[1]),
    "Exponential": lambda t: dist.Exponential(rate=t[0] / t[1]),
    "Gamma": lambda t: dist.Gamma(t[0], rate=t[1]),
    "InverseGamma": lambda t: dist.InverseGamma(t[0], scale=t[1]),
    "Weibull": lambda t: dist.Weibull(t[0], scale=t[1]),
    "Lomax": lambda t: dist.Lomax(t[0], scale=t[1]),
    "Pareto": lambda t: dist.Pareto(t[0] * t[1], scale=2),
    "Bernoulli": lambda t: dist.Bernoulli(probits=t[0] - t[1]),
    "Binomial": lambda t: dist.Binomial(7, t[0] / (t[0] + t[1])),
    "Binomial by logits": lambda t: dist.Binomial(7, logits=t[0] - t[1]),
    "Poisson": lambda t: dist.Poisson(t[0] * t[1]),
    "Poisson by logs": lambda t: dist.Poisson(log_rate=t[0] - t[1]),
    "NegativeBinomial": lambda t: dist.NegativeBinomial(mean=t[0] * t[1], dispersion=2),
    "NegativeBinomial in both": lambda t: dist.NegativeBinomial(mean=t[0], dispersion=t[1]),
    "BetaBinomial": lambda t: dist.BetaBinomial(6, t[0], t[1]),
    "Categorical": lambda t: dist.Categorical(logits=[0, t[0], t[1]]),
    "OrderedLogistic": lambda t: dist.OrderedLogistic(t[0], [0, t[1]]),
    "Truncated": lambda t: dist.Truncated(dist.Normal(t[0], t[1]), lower=1),
    "Mixture": lambda t: dist.Mixture([0.3, 0.7], [dist.Normal(t[0], 1), dist.Normal(-2, t[1])]),
    "Hurdle": lambda t: dist.Hurdle(dist.Gamma(2, rate=t[1]), p_zero=t[0] / 4),
}
VECTORS = {
    "MvNormal": lambda t: dist.MvNormal(t, matrix(t)),
    "by precision": lambda t: dist.MvNormal(t, precision=matrix(t)),
    "by chol": lambda t: dist.MvNormal(t, chol=m.cholesky(matrix(t))),
    "MvStudentT": lambda t: dist.MvStudentT(t[0], t / 3, scale=matrix(t)),
    "Dirichlet": lambda t: dist.Dirichlet([t[0], t[1], 2]),
    "Multinomial": lambda t: dist.Multinomial(5, m.softmax([0, t[0], t[1]])),
    "DirichletMultinomial": lambda t: dist.DirichletMultinomial(5, [t[0], t[1], 2]),
    "Wishart": lambda t: dist.Wishart(2 + t[0], scale=matrix(t)),
    "InverseWishart": lambda t: dist.InverseWishart(2 + t[0], scale=matrix(t)),
    "LKJCholesky": lambda t: dist.LKJCholesky(3, t[0] * t[1]),
    "a batch": lambda t: dist.MvNormal(t[0] * np.ones((3, 2)), matrix(t)),
}
AT, OTHER = np.array([1.7, 2.3]), np.array([2.1, 1.6])


def expect(p, f):
    """E f(x), by SciPy's quadrature or a long sum."""
    if p.support.is_discrete:
        x = np.arange(min(p.support.upper, 200) + 1.0)
        return f(x) @ np.exp(p.log_prob(x))
    if p._has_atom:
        return p.p_zero * f(np.zeros(1))[..., 0] + (1 - p.p_zero) * expect(p.d, f)
    u, weights = special.roots_legendre(200)
    u = (u + 1) / 2  # Squeezed towards the ends and the median, where integrands are rough.
    edge, weights = (1 - np.cos(np.pi * u)) / 4, weights * np.pi * np.sin(np.pi * u) / 8
    return f(p.quantile(np.r_[edge, 1 - edge])) @ np.r_[weights, weights]


def squared_scores(family, x):
    scores = finite_difference(lambda t: family(t).log_prob(x), AT, 1e-6)
    scores = scores.reshape(2, len(x), -1).sum(-1)
    return scores[:, None] * scores


@pytest.mark.parametrize("family", SCALARS.values(), ids=SCALARS)
def test_information_is_the_mean_squared_score(family):
    expected = expect(family(AT), lambda x: squared_scores(family, x))
    np.testing.assert_allclose(ub.fisher_information(family, AT), expected, rtol=2e-4, atol=1e-6)


@pytest.mark.parametrize("family", VECTORS.values(), ids=VECTORS)
def test_information_of_vectors_and_matrices(family):
    squares = squared_scores(family, family(AT).sample(20_000, seed=1))
    gap = np.abs(ub.fisher_information(family, AT) - squares.mean(-1))
    assert (gap < 4.5 * stats.sem(squares, -1)).all()


def test_information_of_a_regression_and_of_a_users_density():
    x = np.c_[np.ones(5), np.arange(5.0)]
    found = ub.fisher_information(lambda t: dist.Normal(x @ t[:2], t[2]), [1, 2, 3])
    np.testing.assert_allclose(found[:2, :2], x.T @ x / 9)
    np.testing.assert_allclose(found[2], [0, 0, 10 / 9])
    np.testing.assert_allclose(
        ub.fisher_information(custom_normal, [1, 2]), np.diag([0.25, 0.5]), atol=1e-8
    )


@pytest.mark.parametrize("df", [59.0, 61.0, 1e6])
def test_information_in_large_degrees_of_freedom_keeps_its_digits(df):
    mp = pytest.importorskip("mpmath")
    with mp.workdps(60):
        v = mp.mpf(df)
        exact = (mp.psi(1, v / 2) - mp.psi(1, (v + 1) / 2)) / 4
        exact -= (v + 5) / (2 * v * (v + 1) * (v + 3))
    found = ub.fisher_information(lambda v: dist.StudentT(v, 0, 1), df)
    assert found == pytest.approx(float(exact), rel=1e-9, abs=0)


def hidden_edge(t):
    return dist.Custom(lambda x: m.where(x > t, t - x, -np.inf), normalized=True)


@pytest.mark.parametrize(
    ("family", "message"),
    [
        (lambda t: dist.Uniform(0, t), "moves the support"),
        (lambda t: dist.Pareto(2, scale=t), "moves the support"),
        (lambda t: dist.Binomial(t, 0.5), "moves the support"),
        (
            lambda t: dist.Mixture([0.5, 0.5], [dist.Normal(0, 1), dist.Uniform(0, t)]),
            "moves the support",
        ),
        (hidden_edge, "not regular|did not converge"),
        (lambda t: dist.Custom(lambda x: -t * x * x), "not normalised"),
        (lambda t: dist.Custom(lambda x: -t * x * x, normalized=True), "did not converge"),
        (lambda t: dist.Binomial(3, t), "must be among"),
        (dist.Normal(0, 1), "A family is a function"),
    ],
)
def test_what_has_no_information_is_refused(family, message):
    with pytest.raises(ub.UnibayesError, match=message):
        ub.fisher_information(family, 2)


def jeffreys_chance():
    return dist.Jeffreys(lambda p: dist.Binomial(10, p), lower=0, upper=1)


def test_jeffreys_for_a_binomial_is_the_arcsine_law_on_any_scale():
    p, arcsine = np.array([0.01, 0.3, 0.9]), stats.beta(0.5, 0.5)
    np.testing.assert_allclose(jeffreys_chance().log_prob(p), arcsine.logpdf(p), atol=1e-7)
    for family in (lambda t: dist.Binomial(3, logits=t), lambda t: dist.Bernoulli(m.sigmoid(t))):
        found = dist.Jeffreys(family).log_prob(special.logit(p))
        np.testing.assert_allclose(found, arcsine.logpdf(p) + np.log(p * (1 - p)), atol=1e-6)
    assert jeffreys_chance().log_prob(1.5) == -np.inf
    assert stats.kstest(jeffreys_chance().sample(50_000, seed=1), arcsine.cdf).pvalue > 1e-3


@pytest.mark.parametrize("on_logits", [False, True])
def test_jeffreys_gives_one_posterior_on_either_scale(on_logits):
    def model():
        if on_logits:
            t = ub.latent("t", dist.Jeffreys(lambda t: dist.Binomial(10, logits=t)))
            p = ub.deterministic("p", m.sigmoid(t))
        else:
            p = ub.latent("p", jeffreys_chance())
        ub.observe("y", dist.Binomial(10, p), 2)

    exact = stats.beta(2.5, 8.5)
    assert_moments(infer_quietly(build(model), seed=1).posterior["p"], exact.mean(), exact.std())


def test_the_evidence_under_jeffreys_has_every_constant():
    def model():
        ub.observe("y", dist.Binomial(10, ub.latent("p", jeffreys_chance())), 2)

    result = ub.evidence(build(model), seed=1)
    assert not result.up_to_constant
    assert (
        abs(result.log_evidence - stats.betabinom(10, 0.5, 0.5).logpmf(2)) < 4.5 * result.se + 1e-6
    )


def location_scale(prior, family=dist.Normal, **options):
    return prior(lambda t: family(t[0], t[1]), lower=[-np.inf, 0], **options)


def test_jeffreys_and_reference_differ_for_location_and_scale():
    x = np.array([[0.0, 1], [5, 0.2], [-3, 40]])
    found = location_scale(dist.Jeffreys).log_prob(x)
    np.testing.assert_allclose(found, np.log(np.sqrt(2) / x[:, 1] ** 2))
    for family in (dist.Normal, dist.Gumbel):
        for order in ([0, 1], [1, 0]):
            found = location_scale(dist.Reference, family, order=order).log_prob(x)
            np.testing.assert_allclose(found, -np.log(x[:, 1]), atol=1e-12)


def test_the_reference_prior_depends_on_what_is_of_interest():
    def family(t):  # The standardised mean, whose prior is in Bernardo (1979).
        return dist.Normal(t[0] * t[1], t[1])

    x = np.array([[0.0, 1], [5, 0.2], [-3, 40]])
    first, last = (dist.Reference(family, lower=[-np.inf, 0], order=o) for o in ([0, 1], [1, 0]))
    np.testing.assert_allclose(np.exp(first.log_prob(x)), (1 + x[:, 0] ** 2 / 2) ** -0.5 / x[:, 1])
    np.testing.assert_allclose(np.exp(last.log_prob(x)), 1 / x[:, 1])
    one = dist.Reference(lambda p: dist.Binomial(10, p), lower=0, upper=1)
    assert one.log_prob(0.2) == pytest.approx(stats.beta(0.5, 0.5).logpdf(0.2))


@pytest.mark.parametrize(
    ("family", "lower", "upper"),
    [
        (lambda r: dist.Poisson(r), 0, 5),
        (lambda s: dist.Normal(0, s), 1, 100),
        (lambda t: dist.Bernoulli(probits=t), -np.inf, np.inf),
        (lambda t: dist.Bernoulli(logits=t * np.array([1.0, -3, 20])), -np.inf, np.inf),
        (lambda t: dist.Normal(t / (1 + t), 1), 0, np.inf),
        (lambda v: dist.StudentT(v, 0, 1), 1, np.inf),
    ],
)
def test_a_proper_prior_is_normalised(family, lower, upper):
    prior = dist.Jeffreys(family, lower=lower, upper=upper)
    assert prior._is_normalized
    mass, _ = integrate.quad(lambda x: np.exp(prior.log_prob(x)), lower, upper, epsabs=1e-7)
    assert mass == pytest.approx(1, abs=1e-6)


def test_independent_chances_are_normalised_together():
    prior = dist.Jeffreys(lambda p: dist.Binomial([4, 9], p), lower=0, upper=1, shape=2)
    expected = stats.beta(0.5, 0.5).logpdf([0.1, 0.6]).sum()
    assert prior.log_prob([0.1, 0.6]) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("family", "bounds"),
    [
        (lambda r: dist.Poisson(r), {"lower": 0}),
        (lambda t: dist.Poisson(log_rate=t), {}),
        (lambda t: dist.Normal(t, 1), {}),
        (lambda s: dist.Normal(0, s), {"lower": 0, "upper": 1}),
        (lambda t: dist.Normal(m.log(m.log(t)), 1), {"lower": 3}),
        (lambda t: dist.Normal(t[0], t[1]), {"lower": [-np.inf, 0]}),
    ],
)
def test_an_improper_prior_says_so(family, bounds):
    prior = dist.Jeffreys(family, **bounds)
    assert not prior._is_normalized
    with pytest.raises(ub.UnsupportedError, match="not normalised"):
        prior.sample()


def mixed():
    ub.latent("p", jeffreys_chance(), shape=3)
    a = ub.latent("a", dist.Flat())
    ub.latent(
        "t", dist.Jeffreys(lambda t: dist.Gamma(np.exp(t[0]), rate=np.exp(a * t[1])), shape=2)
    )


def mixed_density(p, a, t):
    shape = np.exp(t[0])
    information = a**2 * shape**2 * (shape * special.polygamma(1, shape) - 1)
    return stats.beta(0.5, 0.5).logpdf(p).sum() + np.log(information) / 2


def test_jeffreys_runs_on_every_back_end(quick_backend):
    point = {"p": [0.1, 0.5, 0.7], "a": 1.5, "t": [0.3, -1]}
    found = ub.log_density(build(mixed), point, backend=quick_backend)
    assert found == pytest.approx(mixed_density(**point), abs=1e-6)


def test_the_gradient_passes_through_the_information(quick_backend):
    def model():
        ub.latent(
            "t", dist.Jeffreys(lambda t: dist.Gamma(np.exp(t[0]), rate=np.exp(t[1])), shape=2)
        )

    expected = finite_difference(lambda t: mixed_density([], 1, t), AT)
    name = "t" if quick_backend == "native" else "t_free"  # The plugins' name for coordinates.
    np.testing.assert_allclose(
        slope_on(quick_backend, build(model), {name: AT}), expected, atol=1e-7
    )


def test_jeffreys_survives_pickling_and_fixing():
    model = pickle.loads(pickle.dumps(ub.fix(pickle.loads(pickle.dumps(build(mixed))), a=1.5)))
    point = {"p": [0.1, 0.5, 0.7], "t": [0.3, -1]}
    assert ub.log_density(model, point) == pytest.approx(mixed_density(a=1.5, **point), abs=1e-6)
    assert model.latent("p").prior == jeffreys_chance()
    assert not model.latent("t").prior._is_normalized
    assert "Jeffreys(θ: Binomial(10, θ), lower=0, upper=1)" in repr(model)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dist.Jeffreys(lambda p: dist.Binomial(10, p)), "Give `lower=`"),
        (lambda: dist.Jeffreys(lambda t: dist.Normal(t[0] + t[1], 1), shape=2), "singular"),
        (lambda: dist.Jeffreys(lambda t: dist.Normal(0, 1)), "singular"),
        (lambda: dist.Jeffreys(lambda a, b: dist.Normal(a, b)), "give `shape=`"),
        (lambda: dist.Jeffreys(lambda t: dist.Uniform(0, t), lower=0), "moves the support"),
        (lambda: dist.Jeffreys(custom_normal, lower=[-np.inf, 0]), "no closed form"),
        (lambda: location_scale(dist.Reference, order=[0, 0]), "each of 0 to 1"),
        (lambda: dist.Reference(SCALARS["Beta"], lower=0, shape=2), "is not a function of"),
    ],
)
def test_a_prior_that_cannot_be_derived_is_refused(call, message):
    with pytest.raises(ub.UnibayesError, match=message):
        call()


@pytest.mark.parametrize("family", SCALARS.values(), ids=SCALARS)
def test_divergences_of_scalars(family):
    p, q = family(AT), family(OTHER)
    result = ub.kl_divergence(p, q)
    assert result.reliable
    assert result.value == pytest.approx(expect(p, lambda x: p.log_prob(x) - q.log_prob(x)), 5e-4)


@pytest.mark.parametrize("family", VECTORS.values(), ids=VECTORS)
def test_divergences_of_vectors_and_matrices(family):
    p, q = family(AT), family(OTHER)
    result, x = ub.kl_divergence(p, q, draws=20_000, seed=2), p.sample(20_000, seed=1)
    ratios = p.log_prob(x) - q.log_prob(x)
    assert result.reliable
    assert np.all(
        np.abs(result.value - ratios.mean(0)) < 4.5 * np.hypot(result.se, stats.sem(ratios))
    )


def test_a_divergence_says_how_it_was_found():
    wide, narrow = dist.Normal(0, np.sqrt(2)), dist.Normal(0, 1)
    assert str(ub.kl_divergence(wide, narrow)) == "KL divergence 0.153426 (exact)"
    result = ub.kl_divergence(narrow, dist.Laplace(0, [1, 2]))
    exact = np.log([2, 4]) + np.sqrt(2 / np.pi) / [1, 2] - stats.norm.entropy()
    assert result.method == "quadrature"
    assert np.all(np.abs(result.value - exact) <= result.se)


def test_an_infinite_or_hidden_divergence_is_never_a_confident_number():
    assert ub.kl_divergence(dist.Normal(0, 1), dist.Uniform(-99, 99)).value == np.inf
    assert ub.kl_divergence(dist.Poisson(1), dist.Binomial(5, 0.2)).value == np.inf
    assert not ub.kl_divergence(dist.Cauchy(0, 1), dist.Normal(0, 1)).reliable
    distant = dist.Mixture([1 - 1e-6, 1e-6], [dist.Normal(0, 1), dist.Normal(1e5, 1e-3)])
    assert not ub.kl_divergence(distant, dist.Normal(0, 1)).reliable
    heavy, light = dist.MvStudentT(2, 0, scale=SHAPE), dist.MvNormal(0, SHAPE)
    assert not ub.kl_divergence(heavy, light, seed=1).reliable
    with pytest.raises(ub.ModelError, match="one kind"):
        ub.kl_divergence(dist.Poisson(1), dist.Normal(1, 1))


@pytest.mark.parametrize(("shift", "unit"), [(0, 1e7), (0, 1e-170), (1e9, 1), (2e15, 1e6)])
def test_jeffreys_is_blind_to_the_units_of_a_predictor(shift, unit):
    z = np.array([-2, -1, 1, 3.0])

    def prior(x):
        return dist.Jeffreys(lambda t: dist.Bernoulli(logits=t[0] + t[1] * x), shape=2)

    design = np.stack([np.ones(4), z], 1)
    weights = stats.logistic.pdf(0.3 + 0.5 * z)
    expected = np.linalg.slogdet(design.T * weights @ design)[1] / 2 + np.log(unit)
    scaled, plain = prior(shift + unit * z), prior(z)
    found = scaled.log_prob([0.3 - 0.5 * shift / unit, 0.5 / unit])
    assert found + (scaled._log_mass_found or 0) == pytest.approx(expected, abs=1e-5)
    assert plain.log_prob([0.3, 0.5]) == pytest.approx(expected - np.log(unit))


def test_information_that_no_float_can_hold():
    assert dist.Jeffreys(lambda t: dist.Normal(t, 1e200)).log_prob(3) == pytest.approx(
        -np.log(1e200)
    )
    wide = dist.Reference(lambda t: dist.Normal(1e-200 * t[0], t[1]), lower=[-np.inf, 0])
    assert np.diff(wide.log_prob([[0, 1], [5, 2]])) == pytest.approx(-np.log(2))
    rare = dist.Jeffreys(lambda t: dist.Bernoulli(np.exp(-1e9 * t)), lower=0)
    expected = -np.log(np.expm1([1, 2])) / 2
    assert np.diff(rare.log_prob([1e-9, 2e-9])) == pytest.approx(np.diff(expected))
