"""EM on a mixture of normals with free covariances, beside scikit-learn's GaussianMixture.

Run it as `python benchmarks/em.py [rows]`. Each library makes three runs, from its own starts, and
stops by the same tolerance. Each fit is timed in a fresh process, after the imports. The time of
unibayes covers declaring the model, compiling it, and writing and diagnosing the result.
"""

import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import unibayes as ub
from unibayes import dist

RUNS = 3
REPEATS = 3
# Columns, components, the standard deviation of their means, and the tolerance for each row.
# scikit-learn's default is 1e-3; it needs 1e-8 to come near the mode.
CASES = ((1, 2, 1.5, 1e-3), (1, 2, 1.5, 1e-8), (2, 3, 2.0, 1e-3), (10, 5, 1.0, 1e-3))


@ub.model
def clusters(y, count):
    width = y.shape[1]
    weights = ub.latent("weights", dist.Dirichlet(np.ones(count)))
    means = ub.latent("means", dist.Normal(0, 10), shape=(count, width))
    prior = dist.InverseWishart(width + 2, scale=np.eye(width))
    covs = ub.latent("covs", prior, shape=(count, width, width))
    ub.observe("y", dist.Mixture(weights, dist.MvNormal(means, covs)), y)


def simulate(rows, width, count, spread):
    rng = np.random.default_rng(1)
    means = spread * rng.normal(size=(count, width))
    roots = np.eye(width) + rng.normal(size=(count, width, width)) / (3 * width**0.5)
    labels = rng.choice(count, rows, p=rng.dirichlet(np.full(count, 10)))
    return means[labels] + np.einsum("nij,nj->ni", roots[labels], rng.normal(size=(rows, width)))


def ours(y, count, tol, seed):
    import llvmlite.binding  # noqa: F401
    import scipy.optimize  # noqa: F401
    import xarray  # noqa: F401

    started = time.perf_counter()
    request = ub.EM(restarts=RUNS - 1, tol=tol * len(y))
    fit = ub.infer(clusters(y, count), request, seed=seed, log_likelihood=False)
    return time.perf_counter() - started, fit.posterior.attrs["objective"]


def theirs(y, count, tol, seed):
    from sklearn.mixture import GaussianMixture

    started = time.perf_counter()
    fit = GaussianMixture(count, n_init=RUNS, tol=tol, max_iter=1000, random_state=seed).fit(y)
    return time.perf_counter() - started, fit.score(y) * len(y)


def medians(function, *arguments):
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        fits = [pool.submit(function, *arguments, seed).result() for seed in range(REPEATS)]
    return np.median(fits, 0)


def main(rows):
    print("columns components tolerance  unibayes  scikit-learn  ratio  log likelihood gained")
    for width, count, spread, tol in CASES:
        y = simulate(rows, width, count, spread)
        (a, log_density), (b, other) = (medians(f, y, count, tol) for f in (ours, theirs))
        times = f"{a:7.2f} s {b:11.2f} s {b / a:6.1f}"
        print(f"{width:7} {count:10} {tol:9.0e} {times} {log_density - other:22.3f}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
