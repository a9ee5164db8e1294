"""What it costs to import a model, and to sample it beside its twin in our language.

Run `python benchmarks/importing.py`. Times are CPU seconds, with PyMC and JAX already loaded.
"""

import time
import tracemalloc
import warnings

import numpy as np
import numpyro
import pandas as pd
import pymc as pm
from speed_models import CASES, Logistic

import unibayes as ub


def timed(function, *args, **options):
    started = time.process_time()
    return function(*args, **options), time.process_time() - started


def imports_of(case):
    """A function that imports the case, for each library."""
    with pm.Model() as source:
        case.pymc(pm)
    return {
        "pymc": lambda: ub.from_pymc(source),
        "numpyro": lambda: ub.from_numpyro(case.numpyro, numpyro.sample, numpyro.distributions),
    }


def seconds_to_sample(model):
    options = {"cores": 1, "progress": False, "log_likelihood": False}
    ub.infer(model, seed=1, draws=10, **options)  # Compiles it.
    return timed(ub.infer, model, seed=2, **options)[1]


def beside_twins():
    rows = {}
    for name, kind in CASES.items():
        twin, rows[name] = seconds_to_sample(ub.model(kind().ours)()), {}
        for library, load in imports_of(kind()).items():
            model, rows[name][f"{library}: import"] = timed(load)
            rows[name][f"{library}: sampling / twin's"] = seconds_to_sample(model) / twin
    return pd.DataFrame(rows).T


def by_rows():
    rows, case, rng = {}, Logistic(), np.random.default_rng(0)
    for count in (10_000, 100_000, 1_000_000):
        case.x, case.y, rows[count] = rng.normal(size=(count, 6)), rng.random(count) < 0.5, {}
        for library, load in imports_of(case).items():
            rows[count][f"{library}: import"] = timed(load)[1]
            tracemalloc.start()
            load()
            rows[count][f"{library}: peak MB in NumPy"] = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    warnings.simplefilter("ignore", ub.DiagnosisWarning)
    for table in (by_rows, beside_twins):
        print(table().round(2).to_string(), end="\n\n", flush=True)
