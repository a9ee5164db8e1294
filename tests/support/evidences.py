"""Models whose evidence is known in closed form or by quadrature. Each gives (model, log Z)."""

import itertools

import numpy as np
from scipy import integrate, special, stats

import unibayes as ub
from unibayes import dist


def skewed():
    """Five gamma rates with small counts, whose logs have long left tails."""
    y = np.array([0, 1, 0, 2, 0])

    @ub.model
    def skewed():
        ub.observe("y", dist.Poisson(ub.latent("rate", dist.Gamma(0.7, rate=1), shape=5)), y)

    return skewed(), stats.nbinom(0.7, 0.5).logpmf(y).sum()


def heavy_tailed():
    """A Cauchy prior and Cauchy noise, whose sum is Cauchy too."""
    y = np.array([0.5, -1.0, 2.0, 0.0, 1.5])

    @ub.model
    def heavy_tailed():
        ub.observe("y", dist.Cauchy(ub.latent("x", dist.Cauchy(0, 1), shape=5), 1), y)

    return heavy_tailed(), stats.cauchy(0, 2).logpdf(y).sum()


def hierarchical(noncentered=True):
    """The eight schools of Rubin (1981); all but tau are normal, and integrate exactly."""
    y, se = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18])

    @ub.model
    def hierarchical():
        mu, tau = ub.latent("mu", dist.Normal(0, 5)), ub.latent("tau", dist.HalfNormal(5))
        theta = ub.latent("theta", dist.Normal(mu, tau), shape=8, noncentered=noncentered)
        ub.observe("y", dist.Normal(theta, se), y)

    def joint(tau):
        marginal = stats.multivariate_normal(cov=25 + np.diag(tau**2 + se**2))
        return marginal.pdf(y) * stats.halfnorm(scale=5).pdf(tau)

    return hierarchical(), np.log(integrate.quad(joint, 0, 60, epsabs=0, epsrel=1e-9)[0])


def wide(size=100):
    """A rate for each of many counts, under one unknown scale: skewed and correlated."""
    y = np.random.default_rng(size).negative_binomial(5, 0.2, size)

    @ub.model
    def wide():
        b = ub.latent("b", dist.LogNormal(0, 1))
        ub.observe(
            "y", dist.Poisson(ub.latent("rate", dist.Gamma(5, rate=b), shape=size - 1)), y[1:]
        )

    log_b, step = np.linspace(-3, 1, 2001, retstep=True)
    terms = stats.nbinom(5, special.expit(log_b)[:, None]).logpmf(y[1:]).sum(1)
    return wide(), special.logsumexp(terms + stats.norm.logpdf(log_b)) + np.log(step)


def two_clusters():
    """Four readings near 0 and five near 20, under a Student t: two modes of unequal mass."""
    y = np.array([0, 0.1, -0.1, 0.05, 20, 20.6, 19.3, 21.5, 18.2])

    @ub.model
    def two_clusters():
        ub.observe("y", dist.StudentT(2, ub.latent("mu", dist.Normal(0, 20)), 0.2), y)

    mu, step = np.linspace(-10, 30, 40001, retstep=True)
    terms = stats.norm(0, 20).logpdf(mu) + stats.t.logpdf(y[:, None], 2, mu, 0.2).sum(0)
    return two_clusters(), special.logsumexp(terms) + np.log(step)


def narrow_and_wide(join=ub.math.logaddexp, place=2):
    """Only the model: two normals in 20 dimensions, of which the narrow one holds 31%."""

    @ub.model
    def narrow_and_wide():
        x = ub.latent("x", dist.Flat(), shape=20)
        narrow, wide = (dist.Normal(*part).log_prob(x).sum() for part in ((place, 0.05), (0, 1)))
        ub.factor("two", join(np.log(0.31) + narrow, np.log(0.69) + wide))

    return narrow_and_wide()


def squares(size):
    """The data cannot tell the sign of any element."""
    y = np.linspace(4, 12, size)

    @ub.model
    def squares():
        ub.observe("y", dist.Normal(ub.latent("x", dist.Normal(0, 3), shape=size) ** 2, 0.5), y)

    x, step = np.linspace(-6, 6, 4001, retstep=True)
    terms = stats.norm(x**2, 0.5).logpdf(y[:, None]) + stats.norm(0, 3).logpdf(x)
    return squares(), (special.logsumexp(terms, 1) + np.log(step)).sum()


def period():
    """A sine of unknown period, whose one weighty mode holds a 500th of the prior."""
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 50, 40))
    y = np.sin(2 * np.pi * x / 3.1) + rng.normal(size=40) / 2

    @ub.model
    def period():
        angle = 2 * np.pi * x / ub.latent("period", dist.Uniform(1, 100))
        ub.observe("y", dist.Normal(ub.math.sin(angle), 0.5), y)

    grid, step = np.linspace(2.5, 4, 10001, retstep=True)
    terms = stats.norm(np.sin(2 * np.pi * x[:, None] / grid), 0.5).logpdf(y[:, None]).sum(0)
    return period(), special.logsumexp(terms) + np.log(step / 99)


def spike_and_slab(size=4, spike=0.001, written="mixture", first=0.6):
    """Effects that are each nearly 0 or standard normal, seen with noise."""
    y = np.array([first, -0.1, 1.5, 0.3, -0.7, 0.0, 0.45, 2.0])[:size]
    parts = [dist.Normal(0, spike), dist.Normal(0, 1)]

    @ub.model
    def spike_and_slab():
        if written == "indicator":
            z = ub.latent("z", dist.Bernoulli(0.5), shape=size)
            prior = dist.Normal(0, ub.math.where(z, 1, spike))
        elif written == "mixture":
            prior = dist.Mixture([0.5, 0.5], parts)
        else:
            prior = dist.Normal(0, 1)
        effect = ub.latent("effect", prior, shape=size)
        if written == "factor":
            tilt = ub.math.logaddexp(parts[0].log_prob(effect) - parts[1].log_prob(effect), 0)
            ub.factor("tilt", tilt - np.log(2), likelihood=True)
        ub.observe("y", dist.Normal(effect, 0.25), y)

    each = stats.norm(0, np.hypot([[spike], [1]], 0.25)).pdf(y).mean(0)
    return spike_and_slab(), np.log(each).sum()


def uneven_groups():
    """Twenty centred effects, some with one row and some with fifty."""
    rng = np.random.default_rng(2)
    counts = np.tile([1, 1, 2, 5, 50], 4)
    se = counts**-0.5
    y = rng.normal(0, np.hypot(0.3, se))

    @ub.model
    def uneven_groups():
        mu, tau = ub.latent("mu", dist.Normal(0, 1)), ub.latent("tau", dist.HalfNormal(1))
        ub.observe("y", dist.Normal(ub.latent("u", dist.Normal(mu, tau), shape=20), se), y)

    def joint(tau):
        marginal = stats.multivariate_normal(cov=1 + np.diag(tau**2 + se**2))
        return marginal.pdf(y) * stats.halfnorm.pdf(tau)

    return uneven_groups(), np.log(integrate.quad(joint, 0, 8, epsabs=0, epsrel=1e-9)[0])


def variable_selection(size=6, written="mixture"):
    """A regression on correlated predictors, whose slopes are nearly 0 or standard normal."""
    rng = np.random.default_rng(3)
    x = 2 + rng.normal(size=(40, size)) + rng.normal(size=(40, 1))
    y = 1 + x[:, :2] @ [0.8, 0.3] + rng.normal(size=40)

    @ub.model
    def variable_selection():
        if written == "indicator":
            z = ub.latent("z", dist.Bernoulli(0.5), shape=size)
            prior = dist.Normal(0, ub.math.where(z, 1, 0.001))
        else:
            prior = dist.Mixture([0.5, 0.5], dist.Normal(0, [0.001, 1]))
        slopes, level = ub.latent("slopes", prior, shape=size), ub.latent("a", dist.Normal(0, 5))
        ub.observe("y", dist.Normal(level + x @ slopes, 1), y)

    each = [
        stats.multivariate_normal(cov=np.eye(40) + 25 + x * np.square(scales) @ x.T).logpdf(y)
        for scales in itertools.product([0.001, 1], repeat=size)
    ]
    return variable_selection(), special.logsumexp(each) - size * np.log(2)
