"""From a formula to draws, beside Bambi with nutpie: `python benchmarks/formulas.py FOLDER`.

FOLDER holds sleepstudy.csv and cbpp.csv (from R's lme4) and mcycle.csv (from MASS), with column
names in lower case. Each fit is the first of a fresh process, on 4 chains, with each library's
default priors. The clock starts at the formula, once imports are done. Each fit is run twice: with
the libraries' caches of machine code empty, and then with what that run left.

Plain seconds are those of each library's default fit, with 1,000 warm-up and 1,000 kept draws. ESS
is the smallest bulk ESS of any variable. For the same ESS, Bambi is run again with as many draws as
its first run says that it needs to reach the ESS of unibayes. So it is charged for more draws, but
not for compiling or warming up again, as it would be if its seconds were only scaled.

Bambi has no penalised spline, so it fits ten B-splines, which is less work. `--cpu` counts
processor time, for a busy machine.
"""

import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CASES = {
    "sleepstudy": (
        ("reaction ~ days + (days | subject)", "normal"),
        ("reaction ~ days + (days | subject)", "gaussian"),
    ),
    "cbpp": (
        ("incidence | trials(size) ~ C(period) + (1 | herd)", "binomial"),
        ("p(incidence, size) ~ C(period) + (1 | herd)", "binomial"),
    ),
    "mcycle": (("accel ~ s(times)", "normal"), ("accel ~ bs(times, df=10)", "gaussian")),
}
DRAWS = 1000
# Both libraries import some of these only when they first need them.
SHARED_IMPORTS = ("arviz", "pandas", "scipy.sparse.linalg", "scipy.stats", "xarray")
OWN_IMPORTS = {
    "unibayes": ("formulaic", "unibayes.blocks.formula.regression", "unibayes_native.mcmc.nuts"),
    "bambi": ("bambi", "numba", "nutpie"),
}


def clock() -> float:
    return sum(os.times()[:4]) if "--cpu" in sys.argv else time.perf_counter()


def by_unibayes(name, table, draws):
    import unibayes as ub

    return ub.infer(ub.formula(*CASES[name][0])(table), draws=draws, seed=1)


def by_bambi(name, table, draws):
    import bambi

    text, family = CASES[name][1]
    model = bambi.Model(text, table, family)
    if name == "mcycle":  # nutpie splits the name of a dimension at a comma.
        model.set_alias({"bs(times, df=10)": "smooth"})
    return model.fit(
        draws=draws, chains=4, inference_method="nutpie", random_seed=1, progressbar=False
    )


def measure(library, path, draws):
    modules = [importlib.import_module(x) for x in (*SHARED_IMPORTS, *OWN_IMPORTS[library])]
    az, pd = modules[:2]
    table, began = pd.read_csv(path), clock()
    fit = {"unibayes": by_unibayes, "bambi": by_bambi}[library](path.stem, table, draws)
    seconds = clock() - began
    # A Cholesky factor's fixed elements have no ESS.
    sizes = az.ess(fit, var_names=[x for x in fit.posterior.data_vars if "_chol" not in x])
    print(json.dumps([seconds, min(float(x.min()) for x in sizes.data_vars.values())]))


def in_a_fresh_process(library, path, caches, draws=DRAWS):
    command = [sys.executable, __file__, "--one", library, str(path), str(draws), *sys.argv[2:]]
    folders = {"XDG_CACHE_HOME": caches, "NUMBA_CACHE_DIR": caches}
    env = os.environ | folders | {"PYTENSOR_FLAGS": f"base_compiledir={caches}"}
    output = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(output.stdout.splitlines()[-1])


def row(path, caches, other_caches):
    """Bambi's second run has caches of its own, so that they are in the state of the first's."""
    ours, our_ess = in_a_fresh_process("unibayes", path, caches)
    theirs, their_ess = in_a_fresh_process("bambi", path, caches)
    draws = round(DRAWS * our_ess / their_ess)
    matched, matched_ess = in_a_fresh_process("bambi", path, other_caches, draws)
    cells = [f"{ours:.2f} | {our_ess:,.0f}"]
    for seconds, ess in ((theirs, their_ess), (matched, matched_ess)):
        cells.append(f"{seconds:.1f} | {ess:,.0f} | {seconds / ours:.1f}")
    return " | ".join(cells)


def main():
    print(
        "| Table | Caches | unibayes, s | ESS | Bambi, s | ESS | Ratio "
        "| Bambi for the same ESS, s | ESS | Ratio |"
    )
    print("|---|---|" + "--:|" * 8)
    for name in CASES:
        path = Path(sys.argv[1]) / f"{name}.csv"
        with tempfile.TemporaryDirectory() as caches, tempfile.TemporaryDirectory() as others:
            for state in ("empty", "full"):
                print(f"| {name} | {state} | {row(path, caches, others)} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        measure(sys.argv[2], Path(sys.argv[3]), int(sys.argv[4]))
    else:
        main() if sys.argv[1:] else sys.exit(__doc__)
