import dataclasses
import pickle

import numpy as np
import pytest
from scipy import special, stats

import unibayes as ub
from support import conjugates
from support.conjugates import CONJUGATE, PAIRS, REAL, ROWS, SIZE, S, X
from support.numerics import MOST_STANDARD_ERRORS, build
from support.shared import reference_table
from unibayes import dist, graph
from unibayes import math as m
from unibayes.density import Settings, draw_prior, log_joint

ALL = np.arange(ROWS)
each_model = pytest.mark.parametrize("function", CONJUGATE, ids=lambda f: f.__name__)


def assert_is(found, family, *parameters):
    assert type(found) is family
    assert list(found.parameters.values()) == pytest.approx(parameters, abs=1e-6)


def test_a_binomial():
    def coin():
        ub.observe("y", dist.Binomial(20, ub.latent("p", dist.Beta(2, 3))), 7)

    exact = ub.conjugate(build(coin))
    assert exact.posterior["p"] == dist.Beta(9, 16)
    assert exact.posterior["p"].mode == pytest.approx(0.347826, abs=1e-6)
    assert exact.log_evidence == pytest.approx(-2.537657, abs=1e-6)
    assert exact.predictive("y") == dist.BetaBinomial(20, 9, 16)
    assert "Beta(9, 16)" in str(pickle.loads(pickle.dumps(exact)))


@pytest.mark.parametrize(
    "scale", [lambda t: t**-0.5, lambda t: 1 / np.sqrt(t), lambda t: m.sqrt(1 / t)]
)
def test_a_normal_of_unknown_precision(scale):
    def normal(mean):
        t = ub.latent("t", dist.Gamma(2, rate=3))
        mu = ub.latent("mu", dist.Normal(0, scale(t))) if mean is None else mean
        ub.observe("y", dist.Normal(mu, scale(t)), [1, 2, 6])

    known, unknown = ub.conjugate(build(normal, 2)), ub.conjugate(build(normal, None))
    assert_is(known.posterior["t"], dist.Gamma, 3.5, 11.5)
    assert_is(known.predictive("y"), dist.StudentT, 7, 2, 1.812654)
    assert_is(unknown.posterior["mu"], dist.StudentT, 7, 2.25, 0.977424)
    assert_is(unknown.predictive("y"), dist.StudentT, 7, 2.25, 2.185586)
    assert unknown.log_evidence == pytest.approx(-9.128620, abs=1e-6)


@pytest.mark.parametrize(
    ("column", "expected"), [("density", -310.128286), ("adjusted_density", -301.704602)]
)
def test_radiata(column, expected):
    def pine(x, y):
        t = ub.latent("t", dist.Gamma(3, rate=180000))
        a = ub.latent("a", dist.Normal(3000, (0.06 * t) ** -0.5))
        b = ub.latent("b", dist.Normal(185, (6 * t) ** -0.5))
        ub.observe("y", dist.Normal(a + b * (x - x.mean()), t**-0.5), y)

    table = reference_table("radiata")
    exact = ub.conjugate(build(pine, table[column], table.strength))
    assert exact.log_evidence == pytest.approx(expected, abs=1e-6)


@each_model
def test_joint_over_posterior_is_the_evidence_everywhere(function):
    model = build(function, ALL)
    exact, points = ub.conjugate(model), draw_prior(model, 20, np.random.default_rng(1))
    ratios = Settings(model, points, 20).evaluate(log_joint(model)) - exact.log_probs(points)
    np.testing.assert_allclose(ratios, exact.log_evidence, rtol=1e-9)


@each_model
def test_the_order_of_rows_does_not_matter(function):
    a = ub.conjugate(build(function, ALL))
    b = ub.conjugate(build(function, np.random.default_rng(2).permutation(ROWS)))
    assert a.log_evidence == pytest.approx(b.log_evidence, rel=1e-12)
    for name, value in a.sample(3, seed=1).items():
        np.testing.assert_allclose(*(x.posterior[name].log_prob(value) for x in (a, b)), rtol=1e-9)


@each_model
def test_the_predictive_is_a_ratio_of_evidences(function):
    model = build(function, ALL)
    exact, y = ub.conjugate(model), model.outcomes[0].value
    for row in (0, 4):
        longer = ub.conjugate(build(function, np.append(ALL, row)))
        found = exact.predictive("y").log_prob(y)[row]
        assert found == pytest.approx(longer.log_evidence - exact.log_evidence, abs=1e-9)


@each_model
def test_no_rows_leave_the_prior(function):
    model = build(function, ALL[:0])
    model = dataclasses.replace(model, sites=(*model.latents, model.outcomes[0]))
    assert ub.conjugate(model).log_evidence == pytest.approx(0, abs=1e-10)


@each_model
def test_draws_follow_the_marginals(function):
    exact = ub.conjugate(build(function, ALL))
    for name, draws in exact.sample(20_000, seed=4).items():
        law = exact.posterior[name]
        for values, expected in [(draws, law.mean), ((draws - law.mean) ** 2, law.variance)]:
            se = values.std(0) / np.sqrt(len(values))
            assert (abs(values.mean(0) - expected) < MOST_STANDARD_ERRORS * se).all()


@each_model
def test_a_missing_row_is_a_row_left_out(function):
    model = build(function, ALL)
    y = model.outcomes[0]
    value = y.value.astype(float)
    value[[1, 7]] = np.nan
    sites = [dataclasses.replace(y, value=value) if site is y else site for site in model.sites]
    gapped = ub.conjugate(dataclasses.replace(model, sites=tuple(sites)))
    shorter = ub.conjugate(build(function, np.delete(ALL, [1, 7])))
    assert gapped.log_evidence == pytest.approx(shorter.log_evidence, rel=1e-10)


def test_the_normal_wishart_evidence_against_its_formula():
    n, gap = ROWS, PAIRS.mean(0) - [1, 0]
    before = np.linalg.inv(S)
    after = before + n * np.cov(PAIRS.T, bias=True) + 0.5 * n / (0.5 + n) * np.outer(gap, gap)
    expected = special.multigammaln((4 + n) / 2, 2) - special.multigammaln(2, 2) - n * np.log(np.pi)
    expected += 2 * np.linalg.slogdet(before)[1] - (4 + n) / 2 * np.linalg.slogdet(after)[1]
    exact = ub.conjugate(build(conjugates.normal_wishart, ALL))
    assert exact.log_evidence == pytest.approx(expected + np.log(0.5 / (0.5 + n)), rel=1e-12)


def _recursion(a, b, c):
    for _ in range(40):
        a = 0.5 * a + 0.4 * a[::-1] + 0.1 * c
    return a


AFFINE = {
    "design": lambda a, b, c: X @ b[0] + c,
    "design on the right": lambda a, b, c: (a[:3] + b[1]) @ X.T,
    "matrices": lambda a, b, c: (S @ b @ X[:3]).T,
    "centred": lambda a, b, c: a - a.mean() - c / 3,
    "sums": lambda a, b, c: (b * X[:2]).sum(0) + b.sum(1, keepdims=True),
    "walk": lambda a, b, c: (
        m.cumsum(a * SIZE[:6]) + m.cumsum(b, 0).ravel() - m.cumsum(b, 1).ravel()
    ),
    "joined": lambda a, b, c: m.concatenate([a[1::2], np.ones(2), m.stack([c, 2 * c + a[0]])]),
    "chosen": lambda a, b, c: m.where(REAL[:6] > 1, a, -c) + m.where(REAL[:6] > 0, 1, a[::-1]),
    "solved": lambda a, b, c: m.solve(S, b) + m.solve_triangular(np.tril(S), a[:2])[:, None],
    "diagonal": lambda a, b, c: m.diag(a[:3]) @ X[0] + m.diag(m.outer(b[0], X[1])),
    "uneven groups": lambda a, b, c: a[[0, 0, 1, 2, 3]] + b.ravel()[[0, 1, 2, 2, 5]] + c,
    "recursion": _recursion,
}


@pytest.mark.parametrize("mean", AFFINE.values(), ids=AFFINE)
def test_an_affine_mean_however_it_is_written(mean):
    def at(x):
        parts = map(graph.as_expr, (x[:6], x[6:12].reshape(2, 3), x[12]))
        return graph.evaluate([mean(*parts)])[0]

    offset = at(np.zeros(13))
    design = np.stack([(at(unit) - offset).ravel() for unit in np.eye(13)], 1)
    y = REAL[: offset.size]

    def linear():
        shapes = {"a": 6, "b": (2, 3), "c": ()}
        a, b, c = (ub.latent(k, dist.Normal(0, 2), shape=s or None) for k, s in shapes.items())
        ub.observe("y", dist.Normal(mean(a, b, c), 0.5), y.reshape(offset.shape))

    exact = ub.conjugate(build(linear))
    marginal = stats.multivariate_normal(offset.ravel(), 4 * design @ design.T + np.eye(len(y)) / 4)
    assert exact.log_evidence == pytest.approx(marginal.logpdf(y), rel=1e-10)
    cov = np.linalg.inv(np.eye(13) / 4 + 4 * design.T @ design)
    a, centre = exact.posterior["a"], 4 * cov @ design.T @ (y - offset.ravel())
    found = a.cov if isinstance(a, dist.MvNormal) else np.diag(a.variance)
    np.testing.assert_allclose(found, cov[:6, :6], atol=1e-10)
    np.testing.assert_allclose(a.mean, centre[:6], atol=1e-10)
    spread = np.diag(design @ cov @ design.T) + 0.25
    np.testing.assert_allclose(exact.predictive("y").variance.ravel(), spread, rtol=1e-9)


PRIORS = {
    "p": dist.Beta(2, 3),
    "w": dist.Dirichlet([1, 2, 3]),
    "t": dist.Gamma([2, 3], rate=3),
    "v": dist.InverseGamma(3, scale=2),
    "mu": dist.Normal([0, 1], 2),
    "cov": dist.InverseWishart(5, scale=S),
    "half": dist.HalfNormal(1),
    "wide": dist.Uniform(0, 0.9),
}
NEAR_MISSES = [
    ("p", lambda p: dist.Bernoulli(0.9 * p)),
    ("p", lambda p: dist.Bernoulli(p * p)),
    ("p", lambda p: dist.Bernoulli(logits=p)),
    ("p", lambda p: dist.Poisson(p)),
    ("p", lambda p: dist.Bernoulli(1 - 0.9 * p)),
    ("p", lambda p: dist.Bernoulli(p * (1 - p))),
    ("p", lambda p: dist.Bernoulli(0.8 * p + 0.2 * (1 - p))),
    ("p", lambda p: dist.Bernoulli(logits=m.log(p))),
    ("p", lambda p: dist.Bernoulli(logits=m.log(p * (1 - p)))),
    ("p", lambda p: dist.Bernoulli(logits=m.log(p / (2 - p)))),
    ("p", lambda p: dist.Bernoulli(logits=m.log(p) / m.log(1 - p))),
    ("p", lambda p: dist.Bernoulli(logits=m.log(0.5 * p / (1 - 0.4 * p)))),
    ("w", lambda w: dist.Categorical(logits=2 * m.log(w))),
    ("w", lambda w: dist.Categorical(logits=m.log(w) + np.arange(3))),
    ("t", lambda t: dist.Poisson(1 - t)),
    ("t", lambda t: dist.Poisson(m.log(t))),
    ("t", lambda t: dist.Poisson(log_rate=m.log(t) + t)),
    ("t", lambda t: dist.Poisson(log_rate=m.log(t).sum())),
    ("t", lambda t: dist.Poisson(log_rate=m.log(t) * np.array([1, 2]))),
    ("wide", lambda wide: dist.Bernoulli(wide)),
    ("w", lambda w: dist.Categorical(w[::-1])),
    ("w", lambda w: dist.Categorical(w[[0, 0, 1]])),
    ("w", lambda w: dist.Categorical(w * np.array([1, 2, 1]))),
    ("w", lambda w: dist.Bernoulli(w[0])),
    ("t", lambda t: dist.Poisson(t + 1)),
    ("t", lambda t: dist.Poisson(t[0] + t[1])),
    ("t", lambda t: dist.Poisson(t.sum())),
    ("t", lambda t: dist.Poisson(m.sqrt(t[0] * t[1]))),
    ("t", lambda t: dist.Poisson(m.where(t > 1, t, 2 * t))),
    ("t", lambda t: dist.Poisson(m.stack([t[0], t[1] ** 2]))),
    ("t", lambda t: dist.Poisson(t ** np.array([1, 2]))),
    ("t", lambda t: dist.Poisson(log_rate=t)),
    ("t", lambda t: dist.Truncated(dist.Poisson(t), lower=1)),
    ("t", lambda t: dist.Gamma(t, rate=t)),
    ("t", lambda t: dist.Normal(0, t)),
    ("t", lambda t: dist.Normal(0, 1 / t)),
    ("t", lambda t: dist.Normal(t, t**-0.5)),
    ("t", lambda t: dist.MvNormal(0, precision=m.diag(t) + np.eye(2))),
    ("v", lambda v: dist.Normal(0, v)),
    ("v", lambda v: dist.Normal(0, v**-0.5)),
    ("half", lambda half: dist.Normal(0, half)),
    ("mu", lambda mu: dist.Normal(mu[0] * mu[1], 1)),
    ("mu", lambda mu: dist.Normal(abs(mu), 1)),
    ("mu", lambda mu: dist.Normal(1 / mu, 1)),
    ("mu", lambda mu: dist.Normal(m.where(mu > 0, mu, 0), 1)),
    ("mu", lambda mu: dist.Normal(0, m.exp(mu))),
    ("mu", lambda mu: dist.Normal(1, mu)),
    ("mu", lambda mu: dist.StudentT(4, mu, 1)),
    ("mu v", lambda mu, v: dist.Normal(mu, m.sqrt(v))),
    ("mu cov", lambda mu, cov: dist.MvNormal(mu, cov)),
    ("t v", lambda t, v: dist.Normal(0, m.sqrt(v / t))),
    ("cov", lambda cov: dist.MvNormal(0, precision=cov)),
    ("cov", lambda cov: dist.MvNormal(0, cov * S)),
    ("cov", lambda cov: dist.MvNormal(0, cov + S)),
    ("cov", lambda cov: dist.MvNormal(0, chol=cov)),
]


@pytest.mark.parametrize(("names", "law"), NEAR_MISSES)
def test_a_near_miss_is_refused(names, law):
    def near():
        outcome = law(*(ub.latent(name, PRIORS[name]) for name in names.split()))
        ub.observe("y", outcome, np.ones(outcome.batch_shape + outcome.event_shape))

    with pytest.raises(ub.UnsupportedError, match=r"the term '(y|half|wide)'.* in the way.*NUTS"):
        ub.conjugate(build(near))


@pytest.mark.parametrize(
    "mean", [lambda x: x[::-1], lambda x: x * np.array([1, 2]), lambda x: S @ x]
)
def test_a_normal_wishart_needs_its_mean_whole(mean):
    def near():
        cov = ub.latent("cov", dist.InverseWishart(5, scale=S))
        ub.observe("y", dist.MvNormal(mean(ub.latent("mu", dist.MvNormal(0, cov))), cov), PAIRS)

    with pytest.raises(ub.UnsupportedError, match="whole latent vectors"):
        ub.conjugate(build(near))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ordered": True}, "ordered"),
        ({"factor": True}, "factor 'f'"),
        ({"upper": [1, 9]}, "censored"),
    ],
)
def test_what_changes_a_normal_term_is_refused(options, message):
    def near():
        mu = ub.latent("mu", dist.Normal(0, 1), shape=2, ordered="ordered" in options)
        ub.observe("y", dist.Normal(mu, 1), [1, 2], upper=options.get("upper"))
        if "factor" in options:
            ub.factor("f", -abs(mu))

    with pytest.raises(ub.UnsupportedError, match=message):
        ub.conjugate(build(near))


def test_a_posterior_lost_to_rounding_is_refused():
    def twins():
        a, b = (ub.latent(name, dist.Normal(0, 1e9)) for name in "ab")
        ub.observe("y", dist.Normal(a + b, 1), REAL)

    with pytest.raises(ub.UnsupportedError, match="'a', 'b' is singular"):
        ub.conjugate(build(twins))


def test_so_is_an_integral_whose_scale_is_still_unknown():
    def trend(start):
        b = ub.latent("b", dist.Normal(0, [1e9, 10]), shape=2)
        noise = ub.latent("noise", dist.HalfNormal(1))
        ub.observe("y", dist.Normal(b[0] + b[1] * (start + SIZE), noise), REAL)

    assert len(ub.marginalize(build(trend, 2000), "b").latents) == 1
    with pytest.raises(ub.UnsupportedError, match=r"'b' is singular.*Centre"):
        ub.marginalize(build(trend, 1e7), "b")


def test_data_far_from_zero_keep_their_digits():
    def shifted(by):
        t = ub.latent("t", dist.Gamma(2, rate=3))
        mu = ub.latent("mu", dist.Normal(by, t**-0.5))
        ub.observe("y", dist.Normal(mu, t**-0.5), REAL + by)

    near, far = (ub.conjugate(build(shifted, by)).log_evidence for by in (0, 1e8))
    assert far == pytest.approx(near, abs=1e-6)


def test_a_model_with_no_latent_has_its_likelihood_for_evidence():
    model = build(lambda: ub.observe("y", dist.Laplace(0, 2), REAL))
    assert ub.conjugate(model).log_evidence == pytest.approx(stats.laplace(0, 2).logpdf(REAL).sum())


def test_an_outcome_left_to_predict_adds_no_term():
    def ahead():
        mu = ub.latent("mu", dist.Normal(0, 1))
        ub.observe("y", dist.Normal(mu, 1), [1, np.nan, 3])
        ub.observe("next", dist.Normal(2 * mu, 1), None)
        ub.observe("count", dist.Poisson(log_rate=mu), None)

    exact = ub.conjugate(build(ahead))
    assert exact.log_evidence == pytest.approx(-4.720517, abs=1e-6)
    assert_is(exact.predictive("next"), dist.Normal, 8 / 3, np.sqrt(7 / 3))
    with pytest.raises(ub.UnsupportedError, match="'count'"):
        exact.predictive("count")
    with pytest.raises(ub.ModelError, match="Did you mean 'next'"):
        exact.predictive("nxt")


def test_exact_gives_an_ordinary_result():
    model = build(conjugates.regression, ALL)
    fit = ub.infer(model, "exact", draws=50, chains=2, seed=1)
    assert fit.posterior["b"].shape == (2, 50, 3)
    assert ub.diagnose(fit).ok
    point = {name: fit.posterior[name].values[1, 7] for name in ("v", "a", "b")}
    assert fit.sample_stats["lp"].values[1, 7] == pytest.approx(ub.log_density(model, point))
    again = ub.infer(model, ub.Exact(draws=50, chains=2), seed=1)
    np.testing.assert_array_equal(again.posterior["b"], fit.posterior["b"])


def test_exact_refuses_before_it_runs():
    model = build(lambda: ub.observe("y", dist.Cauchy(ub.latent("mu", dist.Normal(0, 1)), 1), 2))
    with pytest.raises(ub.UnsupportedError, match=r"'y' ~ Cauchy.*NUTS"):
        ub.infer(model, "exact")


@pytest.mark.long
def test_exact_agrees_with_pymc():
    pytest.importorskip("pymc")

    def several():
        conjugates.regression(ALL)
        ub.observe("heads", dist.Binomial(20, ub.latent("p", dist.Beta(2, 3))), 7)
        ub.observe("count", dist.Poisson(3 * ub.latent("rate", dist.Gamma(2, rate=1))), 4)

    check = ub.crosscheck(build(several), "exact", against="pymc", seed=1, cores=1)
    assert check.verdict == "agree"


def test_impossible_data_have_no_posterior():
    def unexposed():
        rate = ub.latent("rate", dist.Gamma(2, rate=1))
        ub.observe("y", dist.Poisson(rate * np.array([1, 0])), [2, 1])

    assert ub.conjugate(build(unexposed)).log_evidence == -np.inf
    with pytest.raises(ub.InferenceError, match="no posterior"):
        ub.infer(build(unexposed), "exact")
