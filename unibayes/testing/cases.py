"""Models whose posteriors are known in closed form."""

from typing import Any, NamedTuple

import numpy as np

import unibayes as ub
from unibayes import dist


class Moments(NamedTuple):
    mean: Any
    variance: Any = None
    """None where the draws' own would settle too slowly to be tested."""


class Case(NamedTuple):
    model: ub.Model
    posterior: dict[str, Moments]


def conjugate() -> Case:
    """Six independent scalars, with labels, which nearly any method can fit."""
    y = np.array([-2.0, -1.0, 0.5, 2.0, 4.0])

    @ub.model
    def conjugate() -> None:
        ub.dim("site", list("abcde"))
        level = ub.latent("level", dist.Normal(1, 2), dims="site")
        ub.observe("y", dist.Normal(level, 1), y, dims="site")
        ub.observe("count", dist.Poisson(ub.latent("rate", dist.Gamma(2, rate=2))), [1, 2])

    posterior = {"level": Moments((1 + 4 * y) / 5, 4 / 5), "rate": Moments(5 / 4, 5 / 16)}
    return Case(conjugate(), posterior)


def supports() -> Case:
    """Independent parts, one for each kind of support, so that one run checks every Jacobian."""
    scale = np.array([[2.0, 0.6], [0.6, 1.0]])

    @ub.model
    def supports() -> None:
        ub.observe("count", dist.Poisson(ub.latent("rate", dist.Gamma(2, rate=2))), [1, 2])
        p = ub.latent("p", dist.Dirichlet(np.ones(3)))
        ub.observe("tally", dist.Multinomial(6, p), [1, 2, 3])
        ub.latent("wide", dist.Normal(3, 5), noncentered=True)
        ub.latent("sorted", dist.Uniform(0, 1), shape=3, ordered=True)
        ub.latent("pair", dist.Normal(0, 1), shape=2, ordered=True)
        ub.latent("inner", dist.Uniform(0, ub.latent("outer", dist.Beta(2, 2))))
        ub.latent("below", dist.Truncated(dist.Logistic(0, 1), upper=0))
        factor = ub.latent("factor", dist.LKJCholesky(2, 2))
        ub.deterministic("correlation", (factor @ factor.T)[0, 1])
        ub.latent("cov", dist.Wishart(5, scale=scale))

    shares, quartiles = np.array([2, 3, 4]) / 9, np.array([1, 2, 3]) / 4
    posterior = {
        "rate": Moments(5 / 4, 5 / 16),
        "p": Moments(shares, shares * (1 - shares) / 10),
        "wide": Moments(3, 25),
        "sorted": Moments(quartiles, quartiles * (1 - quartiles) / 5),
        "pair": Moments(np.array([-1, 1]) / np.sqrt(np.pi), 1 - 1 / np.pi),
        "inner": Moments(1 / 4, 1 / 10 - 1 / 16),
        "below": Moments(-2 * np.log(2)),
        "correlation": Moments(0, 1 / 5),
        "cov": Moments(5 * scale),
    }
    return Case(supports(), posterior)


def incomplete() -> Case:
    """A missing value, a censored row and a prior factor: misreading any changes the posterior."""

    @ub.model
    def incomplete() -> None:
        rate = ub.latent("rate", dist.Gamma(3, rate=1))
        ub.factor("tilt", -2 * rate)
        hours, upper = [1, np.nan, 2, 4], [1, np.nan, 2, np.inf]
        ub.observe("hours", dist.Exponential(rate=rate), hours, upper=upper)

    return Case(incomplete(), {"rate": Moments(5 / 10, 5 / 100)})


def discrete() -> Case:
    """A switch between two means of a continuous latent."""

    @ub.model
    def discrete() -> None:
        x = ub.latent("x", dist.Normal(ub.latent("on", dist.Bernoulli(0.3)), 1))
        ub.observe("y", dist.Normal(x, 1), 2.0)

    on = 1 / (1 + 0.7 / 0.3 * np.exp(-3 / 4))  # y ~ N(on, √2), so the likelihood ratio is e^(3/4).
    posterior = {"on": Moments(on), "x": Moments(1 + on / 2, 1 / 2 + on * (1 - on) / 4)}
    return Case(discrete(), posterior)


def normal() -> Case:
    """A normal posterior under a wide prior, where approximations and modes are exact too."""
    y = np.array([[1.0, -3.0], [2.0, -5.0], [4.0, -4.0], [5.0, -8.0]])

    @ub.model
    def normal() -> None:
        ub.observe("y", dist.Normal(ub.latent("mu", dist.Normal(0, 100), shape=2), 1), y)

    precision = len(y) + 1 / 100**2
    return Case(normal(), {"mu": Moments(y.sum(0) / precision, 1 / precision)})


def impossible() -> Case:
    """No value of the latent could have given the data."""

    @ub.model
    def impossible() -> None:
        ub.observe("weight", dist.Uniform(0, ub.latent("top", dist.Uniform(0, 1))), [0.001, 5])

    return Case(impossible(), {})
