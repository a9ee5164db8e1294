import numpy as np
import pytest
from scipy import special, stats

import unibayes as ub
from support.numerics import build, finite_difference, slope_on
from support.shared import reference_table
from unibayes import dist, gaussian, kernels

RNG = np.random.default_rng(0)
LOC, COV = RNG.normal(size=4), np.cov(RNG.normal(size=(4, 9)))
A, OFFSET, R = RNG.normal(size=(3, 4)), RNG.normal(size=3), np.cov(RNG.normal(size=(3, 9)))
FORMS = {"cov": lambda c: c, "precision": np.linalg.inv, "chol": np.linalg.cholesky}
each_form = pytest.mark.parametrize("form", FORMS)


def normal(form, loc=LOC, cov=COV):
    return dist.MvNormal(loc, **{form: FORMS[form](cov)})


def assert_is(result, form, loc, cov):
    np.testing.assert_allclose(result.loc, loc, atol=1e-10)
    np.testing.assert_allclose(getattr(result, form), FORMS[form](cov), atol=1e-9)
    np.testing.assert_allclose(gaussian.covariance(result), cov, atol=1e-9)
    np.testing.assert_allclose(gaussian.precision(result), np.linalg.inv(cov), atol=1e-8)


@each_form
def test_marginals_and_conditionals_match_the_textbook(form):
    a, b, values = [3, 1], [0, 2], np.array([0.5, -1])
    assert_is(gaussian.marginal(normal(form), a), form, LOC[a], COV[np.ix_(a, a)])
    gain = COV[np.ix_(b, a)] @ np.linalg.inv(COV[np.ix_(a, a)])
    left = COV[np.ix_(b, b)] - gain @ COV[np.ix_(a, b)]
    conditional = gaussian.condition(normal(form), a, values)
    assert_is(conditional, form, LOC[b] + gain @ (values - LOC[a]), left)


@each_form
@pytest.mark.parametrize("noise_form", [*FORMS, "diagonal"])
def test_a_linear_system_matches_the_textbook(form, noise_form):
    r = np.eye(3) * 0.49 if noise_form == "diagonal" else R
    noise = dist.Normal(OFFSET, 0.7) if noise_form == "diagonal" else normal(noise_form, OFFSET, r)
    x, y, mean, total = normal(form), np.array([1.0, 0, 2]), A @ LOC + OFFSET, A @ COV @ A.T + r
    both = np.block([[COV, COV @ A.T], [A @ COV, total]])
    gain = COV @ A.T @ np.linalg.inv(total)
    assert_is(gaussian.joint(x, A, noise), form, np.r_[LOC, mean], both)
    assert_is(gaussian.predictive(x, A, noise), form, mean, total)
    assert_is(
        gaussian.posterior(x, A, noise, y), form, LOC + gain @ (y - mean), COV - gain @ A @ COV
    )


def test_a_vague_prior_loses_no_digits():
    result = gaussian.posterior(dist.Normal(0, 1e12), np.ones((4, 1)), dist.Normal(0, 1), range(4))
    np.testing.assert_allclose([result.loc[0], result.cov[0, 0]], [1.5, 0.25], rtol=1e-12)


@each_form
def test_the_algebra_takes_latents(form):
    def model():
        s = ub.latent("s", dist.Flat())
        x = dist.MvNormal(LOC * s, **{form: FORMS[form](COV) * s})
        updated = gaussian.posterior(x, A, dist.Normal(0, s), OFFSET)
        ub.observe("y", gaussian.marginal(gaussian.condition(updated, 0, s), [0]), [1.0])

    x = dist.MvNormal(LOC * 2, **{form: FORMS[form](COV) * 2})
    updated = gaussian.posterior(x, A, dist.Normal(0, 2), OFFSET)
    expected = gaussian.marginal(gaussian.condition(updated, 0, 2), [0]).log_prob([1.0])
    assert ub.log_density(build(model), {"s": 2}) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: gaussian.marginal(x, [1, 1]), "twice"),
        (lambda x: gaussian.marginal(x, [4]), "do not suit 4"),
        (lambda x: gaussian.condition(x, slice(None), LOC), "none is left"),
        (lambda x: gaussian.condition(x, [0, 1], [1]), "2 value"),
        (lambda x: gaussian.condition(x, [0], [np.nan]), "missing"),
        (lambda x: gaussian.joint(x, A.T, dist.Normal(0, 1)), "shape"),
        (lambda x: gaussian.joint(x, A, dist.Cauchy(0, 1)), "Normal or an MvNormal"),
    ],
)
def test_bad_algebra_is_refused(call, message):
    with pytest.raises(ub.UnibayesError, match=message):
        call(normal("cov"))


X, SCALES = RNG.normal(size=(5, 2)), np.array([0.7, 1.9])


def matern(nu):
    def formula(a, b):
        s = np.sqrt(2 * nu) * np.linalg.norm((a - b) / SCALES)
        return 2 ** (1 - nu) / special.gamma(nu) * s**nu * special.kv(nu, s) if s else 1

    return kernels.Matern(SCALES, nu=nu), formula


@pytest.mark.parametrize(
    ("kernel", "formula"),
    [
        *map(matern, (0.5, 1.5, 2.5, 4.5)),
        (
            kernels.SquaredExponential(2, amplitude=3),
            lambda a, b: 9 * np.exp(-np.sum((a - b) ** 2) / 8),
        ),
        (
            kernels.RationalQuadratic(2, alpha=3),
            lambda a, b: (1 + np.sum((a - b) ** 2) / 24) ** -3,
        ),
        (
            kernels.Periodic(2, period=SCALES),
            lambda a, b: np.exp(-np.sum(np.sin(np.pi * (a - b) / SCALES) ** 2) / 2),
        ),
        (
            1 + np.float64(2) * kernels.Linear(offset=1) * kernels.Linear(),
            lambda a, b: 1 + 2 * ((a - 1) @ (b - 1)) * (a @ b),
        ),
    ],
)
def test_kernels_match_their_formulas(kernel, formula):
    expected = np.array([[formula(a, b) for b in X] for a in X])
    np.testing.assert_allclose(kernel(X), expected)
    np.testing.assert_allclose(kernel(X[:2], X), expected[:2])


def test_white_noise_belongs_to_rows():
    x, noise = np.array([1.0, 1.0]), kernels.White(amplitude=2)
    np.testing.assert_array_equal(noise(x), 4 * np.eye(2))
    np.testing.assert_array_equal(noise(x, x), np.zeros((2, 2)))


def test_a_gradient_is_finite_where_inputs_coincide(quick_backend):
    x, y = np.r_[X, X[:1]], np.arange(6.0)

    def model():
        scales = np.exp(ub.latent("u", dist.Flat(), shape=2))
        kernel = kernels.Matern(scales, nu=0.5) * scales[0] + kernels.White()
        ub.observe("y", dist.MvNormal(0, kernel(x)), y)

    def log_density(u):
        cov = np.exp(u[0] - np.linalg.norm((x[:, None] - x) / np.exp(u), axis=-1)) + np.eye(6)
        return stats.multivariate_normal(cov=cov).logpdf(y)

    slope = slope_on(quick_backend, build(model), {"u": SCALES})
    np.testing.assert_allclose(slope, finite_difference(log_density, SCALES), rtol=1e-6)


def test_the_evidence_of_mauna_loa():
    table = reference_table("mauna_loa")
    kernel = (
        kernels.SquaredExponential(41.8, amplitude=34.4)
        + kernels.SquaredExponential(180, amplitude=3.27) * kernels.Periodic(1.44, period=1)
        + kernels.RationalQuadratic(0.957, alpha=17.7, amplitude=0.446)
        + kernels.SquaredExponential(0.138, amplitude=0.197)
        + 0.0336 * kernels.White()
    )

    def model():
        cov = kernel(table.year + (table.month - 1) / 12)
        ub.observe("co2", dist.MvNormal(0, cov), table.co2 - table.co2.mean())

    assert ub.log_density(build(model), {}) == pytest.approx(-83.214652, abs=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kernels.Matern(1, nu=2), "nu must be one of"),
        (lambda: kernels.SquaredExponential(0), "lengthscale must be positive"),
        (lambda: kernels.White() * -1, "must be positive"),
        (lambda: kernels.SquaredExponential([1, 2, 3])(X), "3 of lengthscale for 2"),
        (lambda: kernels.Linear()([1, np.nan]), "row 1"),
        (lambda: dist.MvNormal(0, kernels.White()), "call it on its inputs"),
    ],
)
def test_bad_kernels_are_refused(call, message):
    with pytest.raises(ub.UnibayesError, match=message):
        call()


def test_a_posterior_lost_to_rounding_says_so():
    with pytest.raises(ub.ModelError, match="singular to rounding"):
        gaussian.posterior(dist.Normal(0, 1e9), np.ones((3, 2)), dist.Normal(0, 1), [1, 2, 3])
