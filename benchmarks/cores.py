"""One chain on a million rows, with one core and with two: `python benchmarks/cores.py`.

Each fit has 300 warm-up and 300 kept draws. The time is that of the whole call once the model is
compiled, summed over three seeds. The last row only reads the regression's predictors a thousand
times, and so shows how much a second core adds to the memory's bandwidth.
"""

import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.special import expit
from threadpoolctl import threadpool_limits

import unibayes as ub
from unibayes import dist

ROWS, PREDICTORS, GROUPS = 1_000_000, 5, 100
RUN = {"chains": 1, "tune": 300, "draws": 300, "log_likelihood": False, "progress": False}
X = np.random.default_rng(1).normal(size=(ROWS, PREDICTORS))


def logistic_regression(rng):
    y = rng.binomial(1, expit(X @ rng.normal(size=PREDICTORS)))
    slopes = ub.latent("slopes", dist.Normal(0, 2.5), shape=PREDICTORS)
    ub.observe("y", dist.Bernoulli(logits=X @ slopes), y)


def logistic_intercepts(rng):
    group, x = rng.integers(GROUPS, size=ROWS), X[:, 0]
    y = rng.binomial(1, expit(rng.normal(size=GROUPS)[group] + x))
    a = ub.latent("a", dist.Normal(0, ub.latent("tau", dist.HalfNormal(1))), shape=GROUPS)
    ub.observe("y", dist.Bernoulli(logits=a[group] + ub.latent("b", dist.Normal(0, 2.5)) * x), y)


def robust_line(rng):
    x, line = X[:, 0], ub.latent("line", dist.Normal(0, 5), shape=2)
    df, noise = ub.latent("df", dist.Gamma(2, rate=0.1)), ub.latent("noise", dist.HalfNormal(2))
    ub.observe("y", dist.StudentT(df, line[0] + line[1] * x, noise), x + rng.standard_t(4, ROWS))


def fitting(model, cores, seed):
    began = time.perf_counter()
    ub.infer(model, cores=cores, seed=seed, **RUN)
    return time.perf_counter() - began


def reading(cores):
    began = time.perf_counter()
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(cores) as pool:
        pool.map(lambda x: [x.dot(x) for _ in range(1000)], np.split(X.ravel(), cores))
    return time.perf_counter() - began


def show(name, one, two):
    print(f"| {name} | {one:.1f} | {two:.1f} | {one / two:.2f} |", flush=True)


def main():
    warnings.simplefilter("ignore")
    print("| Model | One core, s | Two cores, s | Ratio |\n|---|--:|--:|--:|")
    for declare in (robust_line, logistic_intercepts, logistic_regression):
        model = ub.model(declare)(np.random.default_rng(0))
        fitting(model, cores=2, seed=0)
        seconds = [[fitting(model, cores, seed) for cores in (1, 2)] for seed in (1, 2, 3)]
        show(declare.__name__, *np.sum(seconds, 0))
    show("reading alone", reading(1), reading(2))


if __name__ == "__main__":
    main()
