"""Small models whose posteriors are known."""

import numpy as np

import unibayes as ub
from unibayes import dist

EFFECTS = np.array([28, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15, 10, 16, 11, 9, 11, 10, 18])


@ub.model
def schools(noncentered=True):
    """The eight schools of Rubin (1981)."""
    ub.dim("school", list("ABCDEFGH"))
    mu = ub.latent("mu", dist.Normal(0, 5))
    tau = ub.latent("tau", dist.HalfNormal(5))
    theta = ub.latent("theta", dist.Normal(mu, tau), dims="school", noncentered=noncentered)
    ub.deterministic("spread", theta.max() - theta.min())
    ub.observe(
        "y", dist.Normal(theta, ub.data("se", ERRORS, dims="school")), EFFECTS, dims="school"
    )


@ub.model
def counts(y=(1, 2), rate=2.0):
    """The posterior of `lam` is Gamma(2 + sum y, rate + len y)."""
    ub.observe("y", dist.Poisson(ub.latent("lam", dist.Gamma(2, rate=rate))), y)


@ub.model
def standard(size=3):
    ub.latent("x", dist.Normal(0, 1), shape=size)


@ub.model
def readings():
    """Four near 0 and six near 20: all but 2e-11 of the posterior is at 20."""
    y = [0, 0.1, -0.1, 0.05, 20, 20.1, 19.9, 20.05, 19.95, 20.02]
    ub.observe("y", dist.StudentT(2, ub.latent("mu", dist.Normal(0, 20)), 0.2), y)
