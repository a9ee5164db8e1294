"""Maximum likelihood for mixed models, beside lme4, and how its time grows with the groups.

Run it as `python benchmarks/mixed.py [names]`. It needs `Rscript` with lme4 on the path (`r-lme4`
on conda-forge), which also supplies the data. Each fit is made in a fresh process, and timed in
processor seconds after the imports and the reading of the data. The time of unibayes covers the
formula, compiling, standard errors and the diagnosis. The name `groups` needs no R.
"""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

import unibayes as ub

# The formula, our family and R's. R's factors reach us as text.
CASES = {
    "grouseticks": (
        "TICKS ~ YEAR + HEIGHT + (1 | BROOD) + (1 | INDEX) + (1 | LOCATION)",
        "poisson",
        "poisson",
    ),
    "VerbAgg": (
        "r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)",
        "bernoulli",
        "binomial",
    ),
    "InstEval": ("y ~ service + (1 | s) + (1 | d) + (1 | dept)", "normal", None),
}
GROUPS = (1_000, 10_000, 100_000)
ROWS_IN_A_GROUP = 5
IN_R = """
suppressMessages(library(lme4))
data <- {name}
seconds <- sum(system.time(fit <- suppressWarnings({call}))[1:2])
cat(seconds, format(logLik(fit)[1], digits = 12))
data[] <- lapply(data, function(x) if (is.factor(x)) paste0("level ", x) else x)
write.csv(data, commandArgs(TRUE), row.names = FALSE)
"""


def ours(formula, family, table):
    import llvmlite.binding  # noqa: F401
    import scipy.optimize  # noqa: F401
    import xarray  # noqa: F401

    started = time.process_time()
    found = ub.bic(ub.formula(formula, family)(table), seed=1)
    seconds, peak = (
        time.process_time() - started,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    )
    return seconds, found.log_likelihood, peak / (1e6 if sys.platform == "darwin" else 1e3)


def fresh(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def theirs(name, formula, family):
    call = f"glmer({formula}, data, {family})" if family else f"lmer({formula}, data, REML = FALSE)"
    with tempfile.TemporaryDirectory() as folder:
        script, path = Path(folder, "fit.R"), Path(folder, "data.csv")
        script.write_text(IN_R.format(name=name, call=call))
        seconds, value = map(float, subprocess.check_output(["Rscript", script, path]).split())
        return seconds, value, pd.read_csv(path)


def beside_lme4(names):
    print("data         unibayes      lme4  ratio    memory  log likelihood gained")
    for name in names:
        formula, family, in_r = CASES[name]
        b, other, table = theirs(name, formula, in_r)
        a, value, megabytes = fresh(ours, formula, family, table)
        times = f"{a:6.2f} s {b:7.2f} s {b / a:6.1f}"
        print(f"{name:12} {times} {megabytes:6.0f} MB {value - other:22.4f}", flush=True)


def by_groups():
    print("  groups  unibayes    memory")
    for count in GROUPS:
        rng, group = np.random.default_rng(1), np.repeat(np.arange(count), ROWS_IN_A_GROUP)
        x = rng.normal(size=len(group))
        y = x + rng.normal(size=count)[group] > rng.logistic(size=len(group))
        table = pd.DataFrame({"y": y, "x": x, "group": group})
        seconds, _, megabytes = fresh(ours, "y ~ x + (1 | group)", "bernoulli", table)
        print(f"{count:8} {seconds:7.2f} s {megabytes:6.0f} MB", flush=True)


if __name__ == "__main__":
    # Idle threads of BLAS spin, which would count as work.
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    chosen = sys.argv[1:] or [*CASES, "groups"]
    if examples := [name for name in chosen if name != "groups"]:
        beside_lme4(examples)
    if "groups" in chosen:
        by_groups()
