"""From a formula to draws, beside Bambi with nutpie: `python benchmarks/formulas.py FOLDER`.

FOLDER holds sleepstudy.csv and cbpp.csv (from R's lme4) and mcycle.csv (from MASS), with column
names in lower case. Each fit is the first of a fresh process, on 4 chains, with each library's
default priors. The clock starts at the formula, once imports are done. Each fit is run twice: with
the libraries' caches of machine code empty, and then with what that run left. Bambi takes 1,000
warm-up and 1,000 kept draws. unibayes takes 1,000 warm-up draws, and runs on until every latent has
the smallest bulk ESS that Bambi reached.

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
# Both libraries import some of these only when they first need them.
SHARED_IMPORTS = ("arviz", "pandas", "scipy.sparse.linalg", "scipy.stats", "xarray")
OWN_IMPORTS = {
    "unibayes": ("formulaic", "unibayes.blocks.formula.regression", "unibayes_native.mcmc.nuts"),
    "bambi": ("bambi", "numba", "nutpie"),
}


def clock() -> float:
    return sum(os.times()[:4]) if "--cpu" in sys.argv else time.perf_counter()


def by_unibayes(name, table, ess):
    import unibayes as ub

    return ub.infer(ub.formula(*CASES[name][0])(table), target_ess=ess, draws=300, seed=1)


def by_bambi(name, table, _):
    import bambi

    text, family = CASES[name][1]
    model = bambi.Model(text, table, family)
    if name == "mcycle":  # nutpie splits the name of a dimension at a comma.
        model.set_alias({"bs(times, df=10)": "smooth"})
    return model.fit(chains=4, inference_method="nutpie", random_seed=1, progressbar=False)


def measure(library, path, ess):
    modules = [importlib.import_module(x) for x in (*SHARED_IMPORTS, *OWN_IMPORTS[library])]
    az, pd = modules[:2]
    table, began = pd.read_csv(path), clock()
    fit = {"unibayes": by_unibayes, "bambi": by_bambi}[library](path.stem, table, ess)
    seconds = clock() - began
    # A Cholesky factor's fixed elements have no ESS.
    sizes = az.ess(fit, var_names=[x for x in fit.posterior.data_vars if "_chol" not in x])
    print(json.dumps([seconds, min(float(x.min()) for x in sizes.data_vars.values())]))


def in_a_fresh_process(library, path, caches, ess=0):
    command = [
        sys.executable,
        __file__,
        "--one",
        library,
        str(path),
        str(round(ess)),
        *sys.argv[2:],
    ]
    folders = {"XDG_CACHE_HOME": caches, "NUMBA_CACHE_DIR": caches}
    env = os.environ | folders | {"PYTENSOR_FLAGS": f"base_compiledir={caches}"}
    output = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(output.stdout.splitlines()[-1])


def main():
    print("| Table | Caches | unibayes, s | ESS | Bambi, s | ESS | Ratio |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for name in CASES:
        path = Path(sys.argv[1]) / f"{name}.csv"
        with tempfile.TemporaryDirectory() as caches:
            for state in ("empty", "full"):
                theirs, their_ess = in_a_fresh_process("bambi", path, caches)
                ours, our_ess = in_a_fresh_process("unibayes", path, caches, their_ess)
                figures = f"{ours:.2f} | {our_ess:,.0f} | {theirs:.1f} | {their_ess:,.0f}"
                print(f"| {name} | {state} | {figures} | {theirs / ours:.0f} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        measure(sys.argv[2], Path(sys.argv[3]), int(sys.argv[4]))
    else:
        main() if sys.argv[1:] else sys.exit(__doc__)
