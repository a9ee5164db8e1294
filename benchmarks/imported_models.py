"""PyMC models run by unibayes and by nutpie: `python benchmarks/imported_models.py`.

Both sample the same `pm.Model`, written in the form that suits nutpie, with 4 chains of 1,000
warm-up and 1,000 kept draws. Compiling is left out: unibayes is timed on its second run. ESS is the
smallest bulk ESS of any free variable.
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

import unibayes as ub

RUN = {"draws": 1000, "tune": 1000, "chains": 4}


def effects(name, count, is_centred=False):
    scale = pm.HalfNormal(f"{name}_scale", 1)
    if is_centred:
        return pm.Normal(name, 0, scale, shape=count)
    return scale * pm.Normal(name, 0, 1, shape=count)


def correlated_slopes(rng):
    group, x = rng.integers(60, size=600), rng.normal(size=600)
    u = rng.multivariate_normal([0, 0], [[1, 0.25], [0.25, 0.25]], 60)[group]
    y = rng.normal(1 + u[:, 0] + (0.5 + u[:, 1]) * x)
    factor, _, _ = pm.LKJCholeskyCov("factor", n=2, eta=2, sd_dist=pm.HalfNormal.dist(1))
    b = (pm.Normal("b", 0, 5, shape=2) + pm.Normal("z", shape=(60, 2)) @ factor.T)[group]
    pm.Normal("y", b[:, 0] + b[:, 1] * x, pm.HalfNormal("noise", 2), observed=y)


def crossed(rng):
    person, item = rng.integers(80, size=2000), rng.integers(25, size=2000)
    y = rng.logistic(rng.normal(size=80)[person] + rng.normal(size=25)[item]) > 0
    eta = effects("person", 80, True)[person] + effects("item", 25, True)[item]
    pm.Bernoulli("y", logit_p=pm.Normal("a", 0, 2) + eta, observed=y)


def ordinal(rng):
    group, x = rng.integers(30, size=900), rng.normal(size=(900, 2))
    y = np.digitize(rng.logistic(x @ [1, -0.5] + rng.normal(0, 0.4, 30)[group]), [-1.5, 0, 1, 2])
    start = np.linspace(-2, 2, 4)
    cuts = pm.Normal("cuts", start, 2, transform=pm.distributions.transforms.ordered, initval=start)
    eta = x @ pm.Normal("b", 0, 2, shape=2) + effects("group", 30)[group]
    pm.OrderedLogistic("y", eta=eta, cutpoints=cuts, compute_p=False, observed=y)


def spline(rng):
    x = rng.random(500)
    knots = np.concatenate([[0] * 3, np.linspace(0, 1, 15), [1] * 3])
    basis = BSpline.design_matrix(x, knots, 3).toarray()
    mean = pm.Normal("a", 0, 2) + basis @ effects("w", 17, True)
    pm.Normal("y", mean, pm.HalfNormal("noise", 1), observed=rng.normal(np.sin(9 * x), 0.5))


def nested_counts(rng):
    ward, x = rng.integers(80, size=640), rng.normal(size=640)
    rate = np.exp(1 + 0.3 * x + rng.normal(0, 0.3, 80)[ward] + rng.normal(0, 0.4, 10)[ward // 8])
    eta = effects("ward", 80)[ward] + effects("hospital", 10, True)[ward // 8]
    eta += pm.Normal("a", 0, 2) + pm.Normal("b", 0, 1) * x
    pm.Poisson("y", pm.math.exp(eta), observed=rng.poisson(rate))


def survival(rng):
    x = rng.normal(size=(800, 3))
    times = np.minimum(np.exp(x @ [0.5, -0.3, 0]) * rng.weibull(1.5, 800), 2)
    scale = pm.math.exp(pm.Normal("a", 0, 2) + x @ pm.Normal("b", 0, 1, shape=3))
    lifetime = pm.Weibull.dist(pm.Gamma("shape", 2, 1), scale)
    pm.Censored("y", lifetime, lower=None, upper=2, observed=times)


def rate(model, sample):
    """Effective draws a second."""
    start = time.perf_counter()
    posterior = sample().posterior
    seconds = time.perf_counter() - start
    draws = {x.name: np.asarray(posterior[x.name]) for x in model.free_RVs}
    table = az.ess(az.convert_to_dataset(draws))
    return min(float(table[name].min()) for name in draws) / seconds


def race(declare, seed):
    with pm.Model() as model:
        declare(np.random.default_rng(0))
    imported, options = ub.from_pymc(model), {"progress": False, "log_likelihood": False, **RUN}
    ub.infer(imported, seed=seed + 1, **options)
    ours = rate(model, lambda: ub.infer(imported, seed=seed, **options))
    compiled, options = nutpie.compile_pymc_model(model), {"progress_bar": False, **RUN}
    theirs = [
        rate(
            model, lambda kind=kind: nutpie.sample(compiled, seed=seed, adaptation=kind, **options)
        )
        for kind in ("diag", "low_rank")
    ]
    return ours, max(theirs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    seed, ratios = parser.parse_args().seed, []
    warnings.simplefilter("ignore", FutureWarning)
    logging.getLogger("pymc").setLevel(logging.ERROR)
    print("| Model | unibayes | nutpie | Ratio |\n|---|--:|--:|--:|")
    for declare in (correlated_slopes, crossed, ordinal, spline, nested_counts, survival):
        ours, theirs = race(declare, seed)
        ratios.append(ours / theirs)
        print(
            f"| {declare.__name__} | {ours:,.0f} | {theirs:,.0f} | {ratios[-1]:.1f} |", flush=True
        )
    print(f"Geometric mean: {np.exp(np.log(ratios).mean()):.1f}")


if __name__ == "__main__":
    main()
