"""Gaps in a `Markov` that the user wrote, and rows left out of one, against brute force."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import unibayes as ub
from support.numerics import build
from unibayes import dist, graph
from unibayes import math as m
from unibayes.density import Settings
from unibayes.passes.hold_out import for_leaving_out

X = np.linspace(-1, 1, 7)
MIX, COV = np.array([[0.5, 0.3], [-0.2, 0.6]]), np.array([[1, 0.4], [0.4, 2]])


def arma(a):
    def step(carry, x):
        mean = a * carry[0] + 0.4 * carry[1] + x
        return dist.Normal(mean, m.exp(a * x)), lambda y: (y, y - mean)

    return dist.Markov(step, (0.5, 0.0), X)


def panel(a):
    def step(lags, _):
        return dist.Normal(a * lags[0] - 0.3 * lags[1], [1, 2]), lambda y: m.stack([y, lags[0]])

    return dist.Markov(step, np.array([[1.0, 2], [3, 4]]))


def last(law, first):
    return lambda a: dist.Markov(lambda y, _: (law(a, y), lambda y: y), first)


def two_lags(a):
    def step(lags, x):
        logits = a * lags[0] - lags[1] + x
        return dist.Binomial(2, logits=logits), lambda y: (y, lags[0])

    return dist.Markov(step, (1.0, 0.0), X)


NORMAL = {
    "arma": (arma, (7,)),
    "panel": (panel, (5, 2)),
    "coupled": (last(lambda a, y: dist.Normal(a * MIX @ y, 1), np.ones(2)), (5, 2)),
    "vectors": (last(lambda a, y: dist.MvNormal(a * MIX @ y, COV), np.ones(2)), (5, 2)),
    "named": (lambda a: dist.AR(m.stack([a, -0.2]), 1.5, loc=1), (7,)),
    "named, hidden state": (lambda a: dist.ARMA(a, 0.4, 1.5), (5, 2)),
}
DISCRETE = {
    "two lags": (two_lags, (7,), 3),
    "panel": (last(lambda a, y: dist.Bernoulli(logits=3 * a * y - 1), np.zeros(2)), (5, 2), 2),
    "named": (lambda a: dist.MarkovChain(m.stack([m.stack([a, 1 - a]), [0.1, 0.9]])), (7,), 2),
}


def observed(law, y):
    return build(lambda: ub.observe("y", law(ub.latent("a", dist.Uniform(0, 1))), y))


def with_gaps(y):
    y = np.array(y, float)
    y.flat[[0, 3, 4, -1]] = np.nan
    return y


def log_joint(law, ys):
    y = graph.variable("y", ys.shape[1:])
    return graph.evaluate_many([law(graph.constant(0.6)).log_prob(y).sum()], {y: ys}, len(ys))[0]


def left_out(model):
    return graph.evaluate([for_leaving_out(model)[0].pointwise()], {model.latents[0].value: 0.6})[0]


def filled(model, count=2000):
    (outcome,), settings = model.outcomes, Settings(model, {"a": np.full(count, 0.6)}, count)
    rng, law = np.random.default_rng(1), outcome.distribution
    return law._simulate_given(rng, outcome.batch_shape, settings, outcome.value).reshape(count, -1)


@pytest.mark.parametrize("name", NORMAL)
def test_linear_normal_steps(name):
    law, shape = NORMAL[name]
    size = np.prod(shape)
    units = np.vstack([np.zeros(size), np.eye(size)])
    values = log_joint(law, (units[:, None] + units).reshape(-1, *shape)).reshape(size + 1, -1)
    precision = values[:1, 1:] + values[1:, :1] - values[1:, 1:] - values[0, 0]
    cov = np.linalg.inv(precision)
    mean = cov @ (values[0, 1:] - values[0, 0] + np.diag(precision) / 2)

    def log_marginal(y, at):
        return stats.multivariate_normal(mean[at], cov[np.ix_(at, at)]).logpdf(y.flat[at])

    whole = np.random.default_rng(1).normal(size=shape)
    for y in (whole, with_gaps(whole)):
        model, seen = observed(law, y), np.flatnonzero(~np.isnan(y))
        total = log_marginal(y, seen)
        assert ub.log_density(model, {"a": 0.6}) == pytest.approx(total)
        each = [total - log_marginal(y, seen[seen != i]) for i in seen]
        np.testing.assert_allclose(left_out(model).ravel(), total if name == "vectors" else each)

    gaps = np.flatnonzero(np.isnan(y))
    gain = np.linalg.solve(cov[np.ix_(seen, seen)], cov[np.ix_(seen, gaps)]).T
    spread = np.sqrt(np.diag(cov[np.ix_(gaps, gaps)] - gain @ cov[np.ix_(seen, gaps)]))
    z = (filled(model)[:, gaps] - mean[gaps] - gain @ (y.flat[seen] - mean[seen])) / spread
    assert (abs(z.mean(0)) < 4 / np.sqrt(len(z))).all()
    assert (abs(z.std(0) - 1) < 4 / np.sqrt(2 * len(z))).all()


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete_steps(name):
    law, shape, count = DISCRETE[name]
    paths = np.array(list(itertools.product(range(count), repeat=np.prod(shape))), float)
    joint = log_joint(law, paths.reshape(-1, *shape))
    y = with_gaps(np.random.default_rng(1).integers(count, size=shape))
    model, seen = observed(law, y), np.flatnonzero(~np.isnan(y))

    def fits(at):
        return (paths[:, at] == y.flat[at]).all(1)

    total = special.logsumexp(joint[fits(seen)])
    assert ub.log_density(model, {"a": 0.6}) == pytest.approx(total)
    each = [total - special.logsumexp(joint[fits(seen[seen != i])]) for i in seen]
    np.testing.assert_allclose(left_out(model), each)
    gaps = np.isnan(y).ravel()
    draws, mean = filled(model)[:, gaps], np.exp(joint - total)[fits(seen)] @ paths[fits(seen)]
    assert (abs(draws.mean(0) - mean[gaps]) < 4 * draws.std(0) / np.sqrt(len(draws))).all()


def test_steps_that_no_filter_fits():
    arch = last(lambda a, y: dist.Normal(0, m.sqrt(1 + a * y * y)), np.zeros(2))
    y = np.random.default_rng(1).normal(size=(5, 2))
    with pytest.raises(ub.UnsupportedError, match=r"'y' has missing.*ub\.latent with a Flat"):
        observed(arch, with_gaps(y))
    for options in ({}, {"folds": 2}, {"by": [0, 0, 0, 1, 1]}):
        with pytest.raises(ub.UnsupportedError, match=r"would still see.*ahead"):
            ub.cross_validate(observed(arch, y), **options)

    terms = arch(0.6).log_prob(y)
    y[3:, 0], terms[3:, 0] = np.nan, 0  # One series of a panel may end before another.
    np.testing.assert_allclose(left_out(observed(arch, y)), terms.sum(0))


def test_a_hidden_series_beneath_one_with_gaps():
    y, seen = with_gaps(np.sin(np.arange(8))), [1, 2, 5, 6]

    def model():
        x = ub.latent("x", dist.RandomWalk(0.4), shape=8)
        steps = dist.Markov(lambda y, x: (dist.Normal(x + y / 2, 1), lambda y: y), 0.0, x)
        ub.observe("y", steps, y)

    lags = np.linalg.inv(np.eye(8) - np.eye(8, k=-1) / 2)[seen]
    cov = lags @ (0.16 * np.tri(8) @ np.tri(8).T + np.eye(8)) @ lags.T
    found = ub.log_density(ub.marginalize(build(model), "x"), {})
    assert found == pytest.approx(stats.multivariate_normal(cov=cov).logpdf(y[seen]))


def test_an_invalid_scale_has_no_density():
    model = observed(last(lambda a, y: dist.Normal(y, a - 0.5), 0.0), [1, None, 2])
    assert ub.log_density(model, {"a": 0.3}) == -np.inf


@pytest.mark.long
def test_leaving_out_a_step_hides_it_from_the_next():
    y = np.array([0.3, 1.1, np.nan, 0.2, 6.0, 0.4, -0.5, 0.1])
    steps, seen = np.arange(1, 9), np.flatnonzero(~np.isnan(y))

    @ub.model
    def walk(y):
        drift = ub.latent("drift", dist.Normal(0, 3))
        ub.observe("y", dist.Markov(lambda x, _: (dist.Normal(x + drift, 1), lambda y: y), 0.0), y)

    cov = np.minimum.outer(steps, steps) + 9 * np.outer(steps, steps)

    def log_marginal(at):
        return stats.multivariate_normal(cov=cov[np.ix_(at, at)]).logpdf(y[at])

    exact = [log_marginal(seen) - log_marginal(seen[seen != i]) for i in seen]
    fit = ub.infer(walk(y), seed=1)
    table = ub.cross_validate(walk(y), fit, seed=1).table
    assert (abs(table["elpd"] - exact) < 4.5 * table["mcse"] + 1e-6).all()
    assert ub.evidence(walk(y), seed=1).log_evidence == pytest.approx(log_marginal(seen), abs=0.02)
    stored = fit.log_likelihood["y"].values.reshape(-1, len(seen))
    np.testing.assert_allclose(-np.log(np.exp(-stored).mean(0))[:-1], exact[:-1], atol=0.02)
    ahead = ub.predict(walk(np.append(y, np.nan)), fit, seed=1)
    assert ahead.posterior_predictive["y"].values[..., 2].mean() == pytest.approx(0.65, abs=0.05)
