"""PyMC models run by unibayes and by nutpie: `python benchmarks/imported_models.py`.

Both sample the same `pm.Model`, with 4 chains of 1,000 warm-up and 1,000 kept draws. Of the centred
and non-centred forms, and of nutpie's two settings, the pair is used that suits nutpie best at the
first seed. Compiling is left out: unibayes is timed after a first run. ESS is the smallest bulk ESS
of any free variable, and a rate is the geometric mean over the seeds.
"""

import argparse
import logging
import time
import warnings

import arviz as az
import numpy as np
import nutpie
import pymc as pm
from scipy.interpolate import BSpline
from scipy.stats import gmean

import unibayes as ub

RUN = {"draws": 1000, "tune": 1000, "chains": 4}


def effects(name, count, is_centred):
    scale = pm.HalfNormal(f"{name}_scale", 1)
    if is_centred:
        return pm.Normal(name, 0, scale, shape=count)
    return scale * pm.Normal(name, 0, 1, shape=count)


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
    y, start = np.digitize(liking, [-2.5, -1.2, -0.4, 0.3, 1.4, 2.8]), np.linspace(-2.5, 2.5, 6)
    cuts = pm.Normal("cuts", start, 2, transform=pm.distributions.transforms.ordered, initval=start)
    eta = x @ pm.Normal("b", 0, 1, shape=3) + effects("rater", 50, is_centred)[rater]
    pm.OrderedLogistic("y", eta=eta, cutpoints=cuts, compute_p=False, observed=y)


def spline(rng, is_centred):
    day = np.linspace(0, 1, 365)
    y = rng.poisson(np.exp(1.5 + np.sin(7 * day) + day))
    knots = np.concatenate([[0] * 3, np.linspace(0, 1, 20), [1] * 3])
    basis = BSpline.design_matrix(day, knots, 3).toarray()
    weights = pm.math.concatenate([[0], effects("steps", 21, is_centred).cumsum()])
    pm.Poisson("y", pm.math.exp(pm.Normal("a", 0, 3) + basis @ weights), observed=y)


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


MODELS = (correlated_slopes, crossed, ordinal, spline, overdispersed_counts, robust_slopes)


def rate(model, sample, *arguments, **options):
    """Effective draws a second."""
    start = time.perf_counter()
    posterior = sample(*arguments, **options, **RUN).posterior
    seconds = time.perf_counter() - start
    draws = {x.name: np.asarray(posterior[x.name]) for x in model.free_RVs}
    table = az.ess(az.convert_to_dataset(draws))
    return min(float(table[name].min()) for name in draws) / seconds


def by_nutpie(model, compiled, adaptation, seed):
    options = {"adaptation": adaptation, "seed": seed, "progress_bar": False}
    return rate(model, nutpie.sample, compiled, **options)


def race(declare, seeds):
    """Our rates and nutpie's, and the form and setting that suited it."""
    trials = []
    for is_centred in (True, False):
        with pm.Model() as model:
            declare(np.random.default_rng(0), is_centred)
        compiled = nutpie.compile_pymc_model(model)
        for kind in ("diag", "low_rank"):
            label = f"{'centred' if is_centred else 'non-centred'}, {kind}"
            trials.append(
                (by_nutpie(model, compiled, kind, seeds[0]), label, model, compiled, kind)
            )
    best, label, model, *setting = max(trials, key=lambda trial: trial[0])
    theirs = [best, *(by_nutpie(model, *setting, seed) for seed in seeds[1:])]
    imported, options = ub.from_pymc(model), {"progress": False, "log_likelihood": False}
    ub.infer(imported, seed=0, **options)
    return [rate(model, ub.infer, imported, seed=seed, **options) for seed in seeds], theirs, label


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    seeds, ratios = parser.parse_args().seeds, []
    warnings.simplefilter("ignore", FutureWarning)
    logging.getLogger("pymc").setLevel(logging.ERROR)
    print(
        "| Model | nutpie's best | unibayes | nutpie | Ratio | Least |\n|---|---|--:|--:|--:|--:|"
    )
    for declare in MODELS:
        ours, theirs, label = race(declare, seeds)
        ratios.append(each := np.divide(ours, theirs))
        rates = f"{gmean(ours):,.0f} | {gmean(theirs):,.0f} | {gmean(each):.1f} | {each.min():.1f}"
        print(f"| {declare.__name__} | {label} | {rates} |", flush=True)
    print(f"Geometric mean: {gmean(ratios, axis=None):.1f}")


if __name__ == "__main__":
    main()
