"""Default fits of ten models that the defaults were not tuned on: `python benchmarks/defaults.py`.

The data are simulated. Each line has the CPU time, the least bulk ESS, the gradients for a draw
and the diagnosis. Two models have a known answer, which is printed beside the fit's.

`one_factor` failed at first, and the weighing of modes has since been mended for its kind.
"""

import sys
import time
import warnings

import numpy as np
from scipy import special, stats

import unibayes as ub
from unibayes import dist
from unibayes import math as m

ANCHORS, RANGES = np.array([[0.0, 0], [4, 0], [8, 0.05]]), np.array([4.2, 3.2, 5.8])


def varying(name, count, scale=1.0, loc=0.0):
    sd = ub.latent(f"sd_{name}", dist.HalfNormal(scale))
    return ub.latent(name, dist.Normal(loc, sd), shape=count)


def normal(name, loc=0.0, scale=2.0, shape=()):
    return ub.latent(name, dist.Normal(loc, scale), shape=shape)


def robust_meta_analysis(rng):
    se = rng.uniform(0.03, 0.8, 25)
    prior = dist.StudentT(3, normal("mu"), ub.latent("tau", dist.HalfCauchy(1)))
    y = rng.normal(0.3 + 0.1 * rng.standard_t(3, 25), se)
    ub.observe("y", dist.Normal(ub.latent("theta", prior, shape=25), se), y)


def three_correlated_slopes(rng):
    group, x = rng.integers(20, size=300), np.c_[np.ones(300), rng.normal(size=(300, 2))]
    true = [1, 0.3, 0] + rng.normal(size=(20, 3)) * [0.6, 0.2, 0.02]
    sd = ub.latent("sd", dist.HalfNormal(1), shape=3)
    chol = sd[:, None] * ub.latent("L", dist.LKJCholesky(3, 2))
    u = ub.latent("u", dist.MvNormal(normal("b", shape=3), chol=chol), shape=(20, 3))
    y = rng.poisson(np.exp((true[group] * x).sum(1)))
    ub.observe("y", dist.Poisson(log_rate=(u[group] * x).sum(1)), y)


def ordinal_raters(rng):
    rater, wine = np.divmod(np.arange(9 * 16), 16)
    score = rng.normal(0, 0.5, 9)[rater] + rng.normal(0, 1.5, 16)[wine] + rng.logistic(size=144)
    cuts = ub.latent("cuts", dist.Normal(0, 3), shape=3, ordered=True)
    law = dist.OrderedLogistic(varying("rater", 9)[rater] + varying("wine", 16, 2)[wine], cuts)
    ub.observe("y", law, np.digitize(score, [-1.5, 0, 1.5]))


def frailty(rng):
    patient = np.repeat(np.arange(38), 2)
    y = rng.weibull(1.2, 76) * np.exp(4 + rng.normal(0, 0.5, 38)[patient])
    scale = m.exp(varying("u", 38, loc=normal("a", 4)))[patient]
    ub.observe("y", dist.Weibull(ub.latent("k", dist.LogNormal(0, 0.5)), scale=scale), y)


def growth_curves(rng):
    tree, age = np.repeat(np.arange(6), 7), np.tile(np.linspace(100, 1600, 7), 6)
    y = rng.normal(rng.normal(190, 35, 6)[tree] * special.expit((age - 720) / 350), 8)
    top, middle = (
        varying("top", 6, 50, normal("a", 200, 100)),
        varying("middle", 6, 200, normal("b", 700, 400)),
    )
    pace = ub.latent("pace", dist.LogNormal(6, 1))
    mean = top[tree] / (1 + m.exp((middle[tree] - age) / pace))
    ub.observe("y", dist.Normal(mean, ub.latent("sigma", dist.HalfNormal(20))), y)


def one_factor(rng):
    """The sign of the loadings is free, so each is positive half of the time."""
    y = np.outer(rng.normal(size=60), [1, 0.8, -0.7, 0.9, 0.6]) + rng.normal(0, 0.6, (60, 5))
    mean = normal("factor", 0, 1, (60, 1)) * normal("x", 0, 1, 5)
    ub.observe("y", dist.Normal(mean, ub.latent("sigma", dist.LogNormal(-0.5, 0.5), shape=5)), y)


def errors_in_variables(rng):
    true = rng.normal(2, 1, 50)
    x = varying("x", 50, 2, normal("mu"))
    ub.observe("seen", dist.Normal(x, 0.5), rng.normal(true, 0.5))
    noise = ub.latent("sigma", dist.HalfNormal(1))
    ub.observe("y", dist.Normal(normal("a") + normal("b") * x, noise), rng.normal(1 + true, 0.6))


def occupancy(rng):
    region = np.arange(120) % 12
    is_there = rng.random(120) < special.expit(0.4 + rng.normal(0, 0.5, 12)[region])
    z = ub.latent("z", dist.Bernoulli(logits=varying("u", 12, loc=normal("a"))[region]))
    detection = ub.latent("p", dist.Beta(1, 1))
    ub.observe("y", dist.Binomial(4, z * detection), rng.binomial(4, 0.45 * is_there))


def paired_comparisons(rng):
    home, away = np.array([rng.choice(20, 2, replace=False) for _ in range(250)]).T
    true, skill = rng.normal(0, 0.5, 20), varying("skill", 20)
    wins = rng.random(250) < special.expit(0.3 + true[home] - true[away])
    ub.observe("y", dist.Bernoulli(logits=normal("edge") + skill[home] - skill[away]), wins)


def ranges_to_anchors(_):
    """The anchors are nearly in a line, so the place has a mirror image."""
    place = m.stack([normal("along", 0, 10), normal("x", 0, 10)])
    ub.observe("y", dist.Normal(m.sqrt(((place - ANCHORS) ** 2).sum(-1)), 0.05), RANGES)


def share_above_the_anchors():
    grid = np.stack(np.meshgrid(np.linspace(2, 4, 300), np.linspace(-4, 4, 1200)), -1)
    distances = np.linalg.norm(grid[..., None, :] - ANCHORS, axis=-1)
    density = stats.norm.pdf(RANGES, distances, 0.05).prod(-1) * stats.norm.pdf(grid, 0, 10).prod(
        -1
    )
    return np.average(grid[..., 1] > 0, weights=density)


MODELS = (
    robust_meta_analysis,
    three_correlated_slopes,
    ordinal_raters,
    frailty,
    growth_curves,
    one_factor,
    errors_in_variables,
    occupancy,
    paired_comparisons,
    ranges_to_anchors,
)


def main():
    warnings.simplefilter("ignore", ub.DiagnosisWarning)
    known = {one_factor: 0.5, ranges_to_anchors: share_above_the_anchors()}
    for function in MODELS:
        if sys.argv[1:] and function.__name__ not in sys.argv:
            continue
        model = ub.model(lambda function=function: function(np.random.default_rng(0)))()
        start = time.process_time()
        fit = ub.infer(model, seed=1, progress=False)
        seconds, diagnosis = time.process_time() - start, ub.diagnose(fit)
        verdict = "clean" if diagnosis.ok else f"warns: {diagnosis.problems[0].cause}"
        if function in known:
            share = (fit.posterior["x"].values > 0).mean((0, 1)).flat[0]
            verdict += f"; P(x > 0) is {share:.3f} for {known[function]:.3f}"
        print(
            f"{function.__name__:24}{seconds:6.1f} s  ESS {diagnosis.worst.ess_bulk:5.0f}"
            f"{float(fit.sample_stats['n_steps'].mean()):5.0f} steps  {verdict}",
            flush=True,
        )


if __name__ == "__main__":
    main()
