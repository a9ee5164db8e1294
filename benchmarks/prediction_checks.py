"""What `ub.predict` spends on its checks: `python benchmarks/prediction_checks.py`.

It prints their share of the CPU time of 10,000 new rows at 4,000 draws, and how the time of a
prediction grows with the number of variables.
"""

import time

import numpy as np
import pandas as pd

import unibayes as ub
from unibayes import dist, results
from unibayes.analysis.prediction.matching import Matching
from unibayes.analysis.prediction.new_rows import NewRows
from unibayes.analysis.prediction.recall import recall
from unibayes.analysis.prediction.row_independence import require_independent

RNG = np.random.default_rng(1)


@ub.model
def multilevel(table, y=None):
    g = ub.index("group", table["group"])
    a = ub.latent("a", dist.Normal(0, 1), dims="group")
    x = table["x"] - ub.frozen("centre", table["x"].mean())
    mean = a[g] + ub.latent("b", dist.Normal(0, 1)) * x
    ub.observe("y", dist.Normal(mean, ub.latent("sigma", dist.HalfNormal(1))), y)


@ub.model
def wide(x, count, y=None):
    for i in range(count):
        ub.observe(f"y{i}", dist.Normal(ub.latent(f"b{i}", dist.Normal(0, 1), shape=3) * x, 1), y)


def table(rows):
    groups = [f"g{i}" for i in RNG.integers(50, size=rows)]
    return pd.DataFrame({"group": groups, "x": RNG.normal(size=rows)})


def made_up_fit(model, draws):
    values = {x.name: RNG.gamma(9, 0.1, (4, draws // 4, *x.shape)) for x in model.latents}
    posterior = results.draws_group(model, values, results.provenance(model, 0))
    return results.result(model, {"posterior": posterior})


def seconds(function, *args, rounds=3):
    times = []
    for _ in range(rounds):
        started = time.process_time()
        function(*args)
        times.append(time.process_time() - started)
    return min(times)


def checks(model, fit):
    rows = NewRows(recall(model, fit))
    require_independent(rows)
    Matching(rows, rows.model.latents)


def main():
    fit = made_up_fit(multilevel(table(2000), np.zeros(2000)), 4000)
    new = multilevel(table(10_000))
    part, whole = seconds(checks, new, fit), seconds(ub.predict, new, fit)
    print(f"10,000 rows: {whole:.2f} s, of which the checks add {part / (whole - part):.1%}")
    for count in (100, 1000):
        fit = made_up_fit(wide(np.ones(3), count, np.zeros(3)), 100)
        new = wide(np.ones((2, 3)), count)
        print(f"{2 * count} variables: {seconds(ub.predict, new, fit, rounds=1):.2f} s")


if __name__ == "__main__":
    main()
