"""`ub.predict` beside `pm.sample_posterior_predictive`: `python benchmarks/prediction.py --help`.

Both predict the same rows of a multilevel regression from the same draws. Each run is a fresh
process, timed from the model's definition, so compiling is included and imports are not. Memory is
the growth of the process's mode, as a multiple of the result. The first round fills PyTensor's
disk cache, so the best round is reported.
"""

import argparse
import logging
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import xarray as xr

import unibayes as ub
from unibayes import dist
from unibayes.results.arviz_api import from_groups

GROUPS, PREDICTORS, CHAINS = 50, 5, 4


def problem(rows, draws):
    rng, lead = np.random.default_rng(1), (CHAINS, draws // CHAINS)
    posterior = xr.Dataset(
        {
            "a": (("chain", "draw", "group"), rng.normal(0, 1, (*lead, GROUPS))),
            "b": (("chain", "draw", "b_dim_0"), rng.normal(1, 0.1, (*lead, PREDICTORS))),
            "sigma": (("chain", "draw"), rng.gamma(100, 0.01, lead)),
        },
        {"chain": range(lead[0]), "draw": range(lead[1]), "group": range(GROUPS)},
    )
    group, x = rng.integers(GROUPS, size=rows), rng.normal(size=(rows, PREDICTORS))
    return group, x, from_groups({"posterior": posterior})


def ours(group, x, fit):
    @ub.model
    def regression():
        ub.dim("group", range(GROUPS))
        g = ub.index("group", group)
        a = ub.latent("a", dist.Normal(0, 1), dims="group")
        b = ub.latent("b", dist.Normal(0, 1), shape=PREDICTORS)
        sigma = ub.latent("sigma", dist.HalfNormal(1))
        ub.observe("y", dist.Normal(a[g] + x @ b, sigma), None)

    return ub.predict(regression(), fit, seed=1)


def theirs(group, x, fit):
    import pymc as pm

    with pm.Model(coords={"group": range(GROUPS)}):
        a = pm.Normal("a", 0, 1, dims="group")
        b = pm.Normal("b", 0, 1, shape=PREDICTORS)
        sigma = pm.HalfNormal("sigma", 1)
        pm.Normal("y", a[group] + x @ b, sigma, observed=np.zeros(len(x)))
        return pm.sample_posterior_predictive(fit, random_seed=1, progressbar=False)


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def measure(library, rows, draws):
    import arviz  # noqa: F401

    if library == "pymc":
        import pymc  # noqa: F401

        logging.getLogger("pymc").setLevel(logging.ERROR)
    arguments = problem(rows, draws)
    before, started = peak_bytes(), time.perf_counter()
    result = {"unibayes": ours, "pymc": theirs}[library](*arguments)
    seconds, growth = time.perf_counter() - started, peak_bytes() - before
    y = result.posterior_predictive["y"].values
    return seconds, growth / y.nbytes, y.std()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--draws", type=int, default=4_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    runs = {"unibayes": [], "pymc": []}
    for _ in range(options.rounds):
        for library, done in runs.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                done.append(process.submit(measure, library, options.rows, options.draws).result())
    print("| Library | Seconds | Memory over the result's | sd of the draws |\n|---|---|---|---|")
    for library, done in runs.items():
        print("| {} | {:.2f} | {:.2f} | {:.3f} |".format(library, *min(done)))
    print(f"\nunibayes is {min(runs['pymc'])[0] / min(runs['unibayes'])[0]:.1f} times as fast.")


if __name__ == "__main__":
    main()
