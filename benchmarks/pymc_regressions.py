"""Multilevel regressions in PyMC, on simulated data, each in a centred and a non-centred form."""

import numpy as np
import pymc as pm
from scipy.interpolate import BSpline
from scipy.special import expit


def effects(name, count, is_centred):
    scale = pm.HalfNormal(f"{name}_scale", 1)
    if is_centred:
        return pm.Normal(name, 0, scale, shape=count)
    return scale * pm.Normal(name, 0, 1, shape=count)


def correlated_pairs(count, eta, scales, is_centred):
    factor, _, _ = pm.LKJCholeskyCov("factor", n=2, eta=eta, sd_dist=scales)
    if is_centred:
        return pm.MvNormal("pairs", np.zeros(2), chol=factor, shape=(count, 2))
    return pm.Normal("z", shape=(count, 2)) @ factor.T


def cutpoints(count, reach, scale):
    start, ordered = np.linspace(-reach, reach, count), pm.distributions.transforms.ordered
    return pm.Normal("cuts", start, scale, transform=ordered, initval=start)


def basis(x, knots):
    return BSpline.design_matrix(x, np.pad(np.linspace(0, 1, knots), 3, "edge"), 3).toarray()


def correlated_slopes(rng, is_centred):
    child, age = np.repeat(np.arange(45), 12), np.tile(np.linspace(-1, 1, 12), 45)
    x = age[:, None] ** np.arange(3)
    u = rng.multivariate_normal([3, 1, -0.4], [[1, 0.3, 0], [0.3, 0.4, 0.1], [0, 0.1, 0.1]], 45)
    y = rng.normal((x * u[child]).sum(1), 0.6)
    factor, _, _ = pm.LKJCholeskyCov("factor", n=3, eta=2, sd_dist=pm.Exponential.dist(1))
    mean = pm.Normal("mean", 0, 5, shape=3)
    if is_centred:
        b = pm.MvNormal("b", mean, chol=factor, shape=(45, 3))
    else:
        b = mean + pm.Normal("z", shape=(45, 3)) @ factor.T
    pm.Normal("y", (x * b[child]).sum(1), pm.Exponential("noise", 1), observed=y)


def crossed(rng, is_centred):
    reader, word = np.divmod(np.arange(2400), 40)
    is_primed = rng.random(2400) < 0.5
    eta = 0.8 + 0.5 * is_primed + rng.normal(0, 0.7, 60)[reader] + rng.normal(0, 0.4, 40)[word]
    y = rng.logistic(eta) > 0
    eta = effects("reader", 60, is_centred)[reader] + effects("word", 40, is_centred)[word]
    eta += pm.Normal("a", 0, 1.5) + pm.Normal("b", 0, 1) * is_primed
    pm.Bernoulli("y", logit_p=eta, observed=y)


def ordinal(rng, is_centred):
    rater, x = rng.integers(50, size=1200), rng.normal(size=(1200, 3))
    liking = rng.logistic(x @ [0.8, 0, -0.3] + rng.normal(0, 0.8, 50)[rater])
    y, cuts = np.digitize(liking, [-2.5, -1.2, -0.4, 0.3, 1.4, 2.8]), cutpoints(6, 2.5, 2)
    eta = x @ pm.Normal("b", 0, 1, shape=3) + effects("rater", 50, is_centred)[rater]
    pm.OrderedLogistic("y", eta=eta, cutpoints=cuts, compute_p=False, observed=y)


def spline(rng, is_centred):
    day = np.linspace(0, 1, 365)
    y = rng.poisson(np.exp(1.5 + np.sin(7 * day) + day))
    weights = pm.math.concatenate([[0], effects("steps", 21, is_centred).cumsum()])
    pm.Poisson("y", pm.math.exp(pm.Normal("a", 0, 3) + basis(day, 20) @ weights), observed=y)


def overdispersed_counts(rng, is_centred):
    site, x, hours = rng.integers(35, size=700), rng.normal(size=(700, 2)), rng.uniform(1, 5, 700)
    mean = hours * np.exp(0.5 + x @ [0.4, -0.2] + rng.normal(0, 0.5, 35)[site])
    y = rng.negative_binomial(3, 3 / (3 + mean))
    eta = pm.Normal("a", 0, 2) + x @ pm.Normal("b", 0, 1, shape=2)
    rate = pm.math.exp(eta + effects("site", 35, is_centred)[site])
    pm.NegativeBinomial("y", mu=hours * rate, alpha=pm.Gamma("alpha", 2, 0.5), observed=y)


def robust_slopes(rng, is_centred):
    firm, x = rng.integers(40, size=800), rng.normal(size=800)
    y = rng.normal(1, 0.8, 40)[firm] + rng.normal(0.5, 0.2, 40)[firm] * x + rng.standard_t(4, 800)
    a = pm.Normal("a", 0, 3) + effects("level", 40, is_centred)
    b = pm.Normal("b", 0, 3) + effects("slope", 40, is_centred)
    df, noise = pm.Gamma("df", 2, 0.1), pm.HalfNormal("noise", 2)
    pm.StudentT("y", nu=df, mu=a[firm] + b[firm] * x, sigma=noise, observed=y)


def correlated_counts(rng, is_centred):
    patient, visit = np.repeat(np.arange(59), 4), np.tile([-0.3, -0.1, 0.1, 0.3], 59)
    u, dose = rng.multivariate_normal([0, 0], [[0.25, 0.05], [0.05, 0.5]], 59)[patient], patient % 2
    y = rng.poisson(np.exp(1.7 - 0.3 * dose + u[:, 0] + (u[:, 1] - 0.3) * visit))
    u = correlated_pairs(59, 1, pm.HalfNormal.dist(1), is_centred)
    b = pm.Normal("b", 0, 2.5, shape=3)
    eta = b[0] + b[1] * dose + u[patient, 0] + (b[2] + u[patient, 1]) * visit
    pm.Poisson("y", pm.math.exp(eta), observed=y)


def crossed_times(rng, is_centred):
    reader, word = np.divmod(np.arange(37 * 15), 15)
    x = (reader + word) % 2 - 0.5
    eta = 6 + 0.05 * x + rng.normal(0, 0.25, 37)[reader] + rng.normal(0, 0.18, 15)[word]
    y = rng.lognormal(eta, 0.5)
    eta = pm.Normal("a", 6, 1.5) + pm.Normal("b", 0, 1) * x
    eta += effects("reader", 37, is_centred)[reader] + effects("word", 15, is_centred)[word]
    pm.LogNormal("y", eta, pm.HalfNormal("noise", 1), observed=y)


def ordered_probit(rng, is_centred):
    rater, x = rng.integers(25, size=600), rng.normal(size=(600, 2))
    y = np.digitize(rng.normal(x @ [0.5, -0.3] + rng.normal(0, 0.5, 25)[rater]), [-1, 0, 0.9])
    eta = x @ pm.Normal("b", 0, 1, shape=2) + effects("rater", 25, is_centred)[rater]
    pm.OrderedProbit("y", eta=eta, cutpoints=cutpoints(3, 1, 1.5), compute_p=False, observed=y)


def binary_spline(rng, is_centred):
    x = np.sort(rng.random(900))
    y = rng.logistic(1.5 * np.cos(6 * x)) > 0
    eta = pm.Normal("a", 0, 2) + basis(x, 12) @ effects("weights", 14, is_centred)
    pm.Bernoulli("y", logit_p=eta, observed=y)


def proportions(rng, is_centred):
    site, x = rng.integers(20, size=400), rng.normal(size=400)
    mean = expit(0.3 * x + rng.normal(0, 0.4, 20)[site])
    y = rng.beta(15 * mean, 15 * (1 - mean))
    eta = pm.Normal("a", 0, 2) + pm.Normal("b", 0, 1) * x + effects("site", 20, is_centred)[site]
    mean, precision = pm.math.sigmoid(eta), pm.Gamma("precision", 2, 0.1)
    pm.Beta("y", mean * precision, (1 - mean) * precision, observed=y)


def inflated_counts(rng, is_centred):
    site, x = rng.integers(23, size=644), rng.normal(size=644)
    y = rng.poisson(np.exp(0.8 + 0.4 * x + rng.normal(0, 0.6, 23)[site])) * (rng.random(644) < 0.7)
    eta = pm.Normal("a", 0, 2) + pm.Normal("b", 0, 1) * x + effects("site", 23, is_centred)[site]
    pm.ZeroInflatedPoisson("y", psi=pm.Beta("psi", 2, 2), mu=pm.math.exp(eta), observed=y)


def correlated_binary(rng, is_centred):
    district, urban = rng.integers(60, size=1934), 1.0 * (rng.random(1934) < 0.3)
    age = rng.normal(size=1934)
    u = rng.multivariate_normal([0, 0], [[0.38, -0.35], [-0.35, 0.6]], 60)[district]
    y = rng.logistic(-0.7 + 0.7 * urban + 0.1 * age + u[:, 0] + u[:, 1] * urban) > 0
    u = correlated_pairs(60, 2, pm.Exponential.dist(1), is_centred)
    b = pm.Normal("b", 0, 1.5, shape=3)
    eta = b[0] + u[district, 0] + (b[1] + u[district, 1]) * urban + b[2] * age
    pm.Bernoulli("y", logit_p=eta, observed=y)


def crossed_goals(rng, is_centred):
    host, guest = np.nonzero(1 - np.eye(20))
    team, rival, home = np.append(host, guest), np.append(guest, host), np.repeat([1.0, 0.0], 380)
    eta = 0.1 + 0.25 * home + rng.normal(0, 0.3, 20)[team] - rng.normal(0, 0.2, 20)[rival]
    y = rng.poisson(np.exp(eta))
    eta = pm.Normal("a", 0, 1) + pm.Normal("b", 0, 1) * home
    eta += effects("attack", 20, is_centred)[team] - effects("defence", 20, is_centred)[rival]
    pm.Poisson("y", pm.math.exp(eta), observed=y)


def ordinal_items(rng, is_centred):
    person, item = np.divmod(np.arange(800), 10)
    x = rng.normal(size=80)[person]
    eta = 0.5 * x + rng.normal(0, 1.2, 80)[person] + rng.normal(0, 0.5, 10)[item]
    y = np.digitize(rng.logistic(eta), [-2, -0.6, 0.7, 2.1])
    eta = pm.Normal("b", 0, 1) * x + effects("person", 80, is_centred)[person]
    eta += effects("item", 10, is_centred)[item]
    pm.OrderedLogistic("y", eta=eta, cutpoints=cutpoints(4, 2, 1.5), compute_p=False, observed=y)


def normal_spline(rng, is_centred):
    x = np.sort(rng.random(827))
    y = rng.normal(0.3 * np.sin(14 * x) - x**6, 0.9)
    mean = pm.Normal("a", 0, 2) + basis(x, 15) @ effects("weights", 17, is_centred)
    pm.Normal("y", mean, pm.Exponential("noise", 1), observed=y)


def censored_times(rng, is_centred):
    clinic, x = rng.integers(18, size=500), rng.normal(size=(500, 3))
    y = rng.weibull(1.4, 500) * np.exp(x @ [0.3, -0.2, 0] + rng.normal(0, 0.4, 18)[clinic])
    eta = pm.Normal("a", 0, 2) + x @ pm.Normal("b", 0, 1, shape=3)
    eta += effects("clinic", 18, is_centred)[clinic]
    times = pm.Weibull.dist(pm.Gamma("shape", 2, 1), pm.math.exp(eta))
    pm.Censored("y", times, lower=None, upper=1.5, observed=y.clip(0, 1.5))


def gamma_costs(rng, is_centred):
    clinic, x = rng.integers(30, size=900), rng.normal(size=(900, 4))
    y = rng.gamma(2, np.exp(1 + x @ [0.3, 0.1, 0, -0.2] + rng.normal(0, 0.3, 30)[clinic]) / 2)
    eta = pm.Normal("a", 0, 2) + x @ pm.Normal("b", 0, 1, shape=4)
    eta += effects("clinic", 30, is_centred)[clinic]
    shape = pm.Exponential("shape", 0.5)
    pm.Gamma("y", shape, shape / pm.math.exp(eta), observed=y)


MODELS = (
    correlated_slopes,
    crossed,
    ordinal,
    spline,
    overdispersed_counts,
    robust_slopes,
    correlated_counts,
    crossed_times,
    ordered_probit,
    binary_spline,
    proportions,
    inflated_counts,
    correlated_binary,
    crossed_goals,
    ordinal_items,
    normal_spline,
    censored_times,
    gamma_costs,
)
