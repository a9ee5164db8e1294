"""Filters and smoothers on random short models, against dense algebra and enumeration in NumPy."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import unibayes as ub
from support.numerics import build
from unibayes import dist
from unibayes import math as m
from unibayes.density import Settings, log_joint
from unibayes.passes.marginalize import eliminate

SCALE, DRAWS, NOISES = 0.7, 1000, 160


def with_gaps(rng, y):
    """Values missing at the start, in the middle, at the end, anywhere or nowhere."""
    y, third = y.astype(float), len(y) // 3
    places = [slice(third), slice(third, 2 * third), slice(len(y) - third, None), slice(0)]
    y[[*places, rng.random(y.shape) < 0.4][rng.integers(5)]] = np.nan
    if np.isnan(y).all():
        y.flat[0] = 1
    return y


class Gaussian:
    """Declares a model, and keeps each array's loadings on a constant and on standard noise."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.shape = (int(rng.choice([1, 2, 4, 5, 6])), *[(), (2,)][rng.integers(2)])
        self.unused, self.latents, self.outcomes = iter(np.eye(NOISES)[1:]), {}, []

    def __call__(self):
        rng, self.s = self.rng, ub.latent("s", dist.HalfNormal(1))
        kinds = [self.walk, self.autoregression, self.trend, self.vector, self.lags, self.low_rank]
        parts = [(np.zeros(self.shape), self.known(np.zeros(self.shape)))]
        for i in range(rng.integers(1, 4)):
            parts.append(kinds[rng.integers(6)](f"x{i}", *parts[rng.integers(len(parts))]))
        for name in ["y", "z"][: rng.integers(1, 3)]:
            self.outcome(name, parts[1:])

    def known(self, x):
        return np.multiply.outer(x, np.eye(NOISES)[0])

    def noise(self, scale):
        ones = [next(self.unused) for _ in range(np.size(scale))]
        return np.reshape(ones, (*np.shape(scale), NOISES)) * np.expand_dims(scale, -1)

    def sparse(self, *shape):
        return self.rng.normal(0, 0.7, shape) * (self.rng.random(shape) < 0.7)

    def scales(self):
        """The same everywhere, by group or by step: for the model, and in full."""
        x = self.rng.uniform(0.5, 2, self.shape[self.rng.integers(3) :])
        return self.s * x, np.broadcast_to(SCALE * x, self.shape)

    def latent(self, name, law, loadings):
        self.latents[name] = loadings = np.array(loadings)
        return ub.latent(name, law, shape=loadings.shape[:-1]), loadings

    def walk(self, name, driver, push):
        scale, scales = self.scales()
        first = self.known(1.0) + self.noise(np.full(self.shape[1:], 2.0))
        steps = [first, *(push + self.noise(scales))[1:]]
        law = dist.RandomWalk(scale, drift=driver, init=dist.Normal(1, 2))
        return self.latent(name, law, np.cumsum(steps, 0))

    def autoregression(self, name, driver, push):
        (scale, scales), weights = self.scales(), self.sparse(*self.shape, 2)
        x = self.noise(np.where(np.indices(self.shape)[0] < 2, 2, scales))
        for t in range(2, len(x)):
            lags = (weights[t, ..., k, None] * (x - push)[t - 1 - k] for k in range(2))
            x[t] += push[t] + sum(lags)
        return self.latent(name, dist.AR(weights, scale, loc=driver, init=dist.Normal(0, 2)), x)

    def trend(self, name, *_):
        (scale, scales), is_first = self.scales(), np.indices(self.shape)[0] == 0
        slope = self.noise(np.where(is_first, 1, 0.3)).cumsum(0)
        level = (self.noise(np.where(is_first, 2, scales)) + slope).cumsum(0) - slope
        law = dist.LocalTrend(scale, 0.3, init=dist.Normal(0, 2), init_slope=dist.Normal(0, 1))
        return self.latent(name, law, level)

    def vector(self, name, *_):
        moves, inputs = self.sparse(self.shape[0], 3, 3), self.sparse(self.shape[0], 3)
        root, mix = np.tril(self.sparse(3, 3), -1) + np.eye(3), self.sparse(*self.shape[1:], 3)

        def step(last, row):
            return dist.MvNormal(row[0] @ last + row[1], self.s * (root @ root.T)), lambda y: y

        x = [self.known(np.ones(3))]
        for move, push in zip(moves, self.known(inputs), strict=True):
            x.append(move @ x[-1] + push + root @ self.noise(np.full(3, SCALE**0.5)))
        value, x = self.latent(name, dist.Markov(step, np.ones(3), (moves, inputs)), x[1:])
        return value @ mix.T, mix @ x

    def lags(self, name, driver, push):
        """A carry of three numbers, which one noise moves."""
        move, mix, enters = self.sparse(3, 3), self.sparse(3), self.sparse(3, 1)

        def step(carry, row):
            law = dist.Normal(carry @ mix + row, self.s)
            return law, lambda y: carry @ move.T + y[..., None] * enters[:, 0]

        init = np.ones((*self.shape[1:], 3))
        carry, x = self.known(init), push + self.noise(np.full(self.shape, SCALE))
        for now in x:
            now += mix @ carry
            carry = move @ carry + now[..., None, :] * enters
        return self.latent(name, dist.Markov(step, init, driver), x)

    def low_rank(self, name, *_):
        """A scan over a walk, whose own state has no noise."""
        walk, pushes = self.latent(
            name, dist.RandomWalk(1), self.noise(np.ones(self.shape)).cumsum(0)
        )
        weights, x = self.sparse(*self.shape), [self.known(np.ones(self.shape[1:]))]
        for weight, push in zip(weights, pushes, strict=True):
            x.append(np.expand_dims(weight, -1) * x[-1] + push)
        first = np.ones(self.shape[1:])
        _, value = m.scan(lambda c, row: (row[0] * c + row[1], c), first, (weights, walk))
        return value, np.array(x[:-1])

    def outcome(self, name, parts):
        rng, length, mean, loadings = self.rng, self.shape[0], 0, 0
        is_series, steps = rng.random() < 0.3, np.arange(length)
        for value, x in [*parts, parts[0]]:
            rows = [steps, rng.integers(length, size=length)][rng.random() < 0.3]
            rows = np.minimum(rows, steps) if is_series else rows  # A series may not look ahead.
            weights = self.sparse(*self.shape)
            mean, loadings = mean + weights * value[rows], loadings + weights[..., None] * x[rows]
        mean, (scale, scales) = ub.deterministic(f"{name}_mean", mean), self.scales()
        y = with_gaps(rng, rng.normal(size=self.shape))
        if is_series:
            errors, law = (
                self.noise(scales),
                dist.AR([0.5], scale, loc=mean, init=dist.Normal(0, 2)),
            )
            errors[0] = self.noise(np.full(self.shape[1:], 2.0)) - loadings[0]
            for t in range(1, length):
                errors[t] += 0.5 * errors[t - 1]
        else:
            errors, law = self.noise(scales), dist.Normal(mean, scale)
        ub.observe(name, law, y)
        self.outcomes.append((y[~np.isnan(y)], (loadings + errors)[~np.isnan(y)]))


@pytest.mark.parametrize("seed", range(20))
def test_gaussian_states(seed):
    case = Gaussian(seed)
    model = build(lambda: case())
    y, seen = map(np.concatenate, zip(*case.outcomes, strict=True))
    hidden = np.concatenate([x.reshape(-1, NOISES) for x in case.latents.values()])
    cov = seen[:, 1:] @ seen[:, 1:].T
    gain = np.linalg.solve(cov, seen[:, 1:] @ hidden[:, 1:].T).T
    mean, spread = hidden[:, 0] + gain @ (y - seen[:, 0]), hidden[:, 1:] - gain @ seen[:, 1:]

    marginal = eliminate(model, case.latents)
    exact = stats.multivariate_normal.logpdf(y, seen[:, 0], cov) + stats.halfnorm.logpdf(SCALE)
    at = Settings(marginal.model, {"s": np.array([SCALE])}, 1)
    assert at.evaluate(log_joint(marginal.model))[0] == pytest.approx(exact, rel=1e-9)
    modes = marginal.steps[0].mode(at)
    np.testing.assert_allclose(
        np.concatenate([modes[x] for x in case.latents], None), mean, atol=1e-7
    )
    draws = marginal.restore({"s": np.full(DRAWS, SCALE)}, DRAWS, case.rng)
    draws = np.hstack([draws[name].reshape(DRAWS, -1) for name in case.latents])
    whitened = np.linalg.solve(np.linalg.cholesky(spread @ spread.T), (draws - mean).T)
    # Each mean and covariance has a standard error of at most sqrt(2 / DRAWS).
    moments = np.c_[whitened.mean(1), whitened @ whitened.T / DRAWS - np.eye(len(mean))]
    assert abs(moments).max() < 5 * np.sqrt(2 / DRAWS)


def chances(rng, *shape):
    """Rows of probabilities, some of which may be 0."""
    p = rng.uniform(0.2, 1, shape) * (rng.random(shape) < rng.choice([0.6, 1]))
    p[..., 0] += p.sum(-1) == 0
    return p / p.sum(-1, keepdims=True)


@pytest.mark.parametrize("seed", range(21))
def test_hidden_chains(seed):
    rng = np.random.default_rng(seed)
    count, *shape = [(3, 1), (3, 2), (3, 6), (2, 7), (2, 4, 2), (3, 3, 2), (2, 1, 2)][seed % 7]
    shape, length = tuple(shape), shape[0]
    first = chances(rng, *shape[1:], count)
    transition = chances(rng, *shape[rng.integers(3) :], count, count)
    moves = np.broadcast_to(transition, (*shape, count, count))
    means, is_named = rng.normal(size=count), rng.random() < 0.6
    rows = [np.arange(length), np.maximum(np.arange(length) - 1, 0)][rng.integers(2)]
    y, counts = with_gaps(rng, rng.normal(size=shape)), with_gaps(rng, rng.poisson(2, shape))

    def step(p, move):
        law = dist.Categorical(p)
        return law, lambda z: ((z[..., None] == np.arange(count))[..., None] * move).sum(-2)

    def model():
        s, by_hand = ub.latent("s", dist.HalfNormal(1)), (step, first, np.roll(moves, -1, 0))
        law = dist.MarkovChain(transition, init=first) if is_named else dist.Markov(*by_hand)
        z = ub.latent("z", law, shape=shape)
        ub.observe("y", dist.Normal(ub.deterministic("mean", (s * means)[z] + z[rows]), 1), y)
        ub.observe("counts", dist.Poisson(1 + z), counts)

    paths = np.reshape(list(itertools.product(range(count), repeat=y.size)), (-1, *shape))
    where = np.indices(shape)
    p = np.where(
        where[0] == 0,
        first[(*where[1:], paths)],
        moves[(*where, np.roll(paths, 1, 1), paths)],
    )
    terms = [
        stats.norm.logpdf(y, SCALE * means[paths] + paths[:, rows]),
        stats.poisson.logpmf(counts, 1 + paths),
        special.xlogy(1, p),
    ]
    joints = np.nansum(terms, 0).reshape(len(paths), -1).sum(1) + stats.halfnorm.logpdf(SCALE)

    marginal = eliminate(build(model), "z")
    at = Settings(marginal.model, {"s": np.array([SCALE])}, 1)
    assert at.evaluate(log_joint(marginal.model))[0] == pytest.approx(special.logsumexp(joints))
    powers = count ** np.arange(y.size)[::-1]
    assert joints[marginal.steps[0].mode(at)["z"].ravel() @ powers] == pytest.approx(joints.max())
    draws = marginal.restore({"s": np.full(DRAWS, SCALE)}, DRAWS, rng)["z"].reshape(DRAWS, -1)
    seen = np.bincount(draws @ powers, minlength=len(paths))
    tails = stats.binom(DRAWS, special.softmax(joints))
    assert min(tails.cdf(seen).min(), tails.sf(seen - 1).min()) > 1e-6
