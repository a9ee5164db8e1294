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
from pymc_regressions import MODELS
from scipy.stats import gmean

import unibayes as ub

RUN = {"draws": 1000, "tune": 1000, "chains": 4}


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
