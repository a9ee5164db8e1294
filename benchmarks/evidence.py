"""Whether the error bars of ub.evidence hold, over many seeds on targets of known evidence.

Run it as `python benchmarks/evidence.py [--seeds 100] [--methods ...] [--targets ...]`. Coverage
is the share of the reliable runs that lie within two standard errors of the truth, and `worst z` is
their largest error in standard errors.
"""

import argparse
import sys
import time
import warnings
from pathlib import Path

import numpy as np

import unibayes as ub

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import evidences

ONE_FIT = {"bridge": "nuts", "importance": "importance", "smc": "smc"}
METHODS = [*ONE_FIT, "auto"]
TARGETS = {
    "skewed": (evidences.skewed, ONE_FIT),
    "heavy_tailed": (evidences.heavy_tailed, ONE_FIT),
    "hierarchical": (evidences.hierarchical, ONE_FIT),
    "100d": (evidences.wide, ["bridge", "importance"]),
    "1000d": (lambda: evidences.wide(1000), ["bridge"]),
    "two_clusters": (evidences.two_clusters, ["auto"]),
    "period": (evidences.period, ["auto"]),
    "spike_and_slab": (evidences.spike_and_slab, ["auto"]),
    "variable_selection": (evidences.variable_selection, ["auto"]),
    "uneven_groups": (evidences.uneven_groups, ["auto"]),
}


def run(model, truth, method, seed):
    started = time.process_time()
    fit = ub.infer(model, ONE_FIT[method], seed=seed) if method in ONE_FIT else None
    fitted = time.process_time()
    found = ub.evidence(model, fit, method, seed=seed)
    seconds = fitted - started, time.process_time() - fitted
    return abs(found.log_evidence - truth), found.se, found.reliable, *seconds


def summary(runs):
    error, se, reliable, fit_seconds, evidence_seconds = np.transpose(runs)
    z = (error / se)[reliable == 1]
    return {
        "reliable": reliable.mean(),
        "coverage": (z <= 2).mean() if len(z) else np.nan,
        "worst z": z.max(initial=0),
        "median error": np.median(error),
        "median se": np.median(se),
        "fit CPU s": np.median(fit_seconds),
        "evidence CPU s": np.median(evidence_seconds),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=list(TARGETS))
    options = parser.parse_args()
    warnings.simplefilter("ignore", ub.DiagnosisWarning)
    for target in options.targets:
        build, methods = TARGETS[target]
        model, truth = build()
        for method in (method for method in options.methods if method in methods):
            runs = [run(model, truth, method, seed) for seed in range(options.seeds)]
            figures = ", ".join(f"{key} {value:.3g}" for key, value in summary(runs).items())
            print(f"{target} by {method}: {figures}", flush=True)


if __name__ == "__main__":
    main()
