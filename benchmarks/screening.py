"""Whether the screen passes any element that R-hat or ESS would flag: screening.py [elements].

A flagged element is missed if its suspicion is under 1, so the least one shows the room to spare.
"""

import sys
from pathlib import Path

import numpy as np

from unibayes.numerics.convergence import convergence
from unibayes.numerics.suspicion import suspicion
from unibayes.results.screening import LEAST_ESS, MOST_R_HAT

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.chains import KINDS

RUNS = [(4, 1000), (4, 1000), (4, 1000), (4, 501), (1, 3000), (2, 2000), (16, 250), (4, 4000)]


def main(count):
    rng = np.random.default_rng(0)
    print("| Chains | Flagged | Missed | Least suspicion of those flagged |\n|---|--:|--:|--:|")
    for kind in KINDS:
        found = []
        for run in RUNS:
            x = kind(rng, (count, *run))
            r_hat, bulk, tail = convergence(x)
            is_flagged = (r_hat > MOST_R_HAT) | (np.fmin(bulk, tail) < LEAST_ESS)
            found.append(suspicion([x[is_flagged]], MOST_R_HAT, LEAST_ESS))
        scores = np.concatenate(found)
        print(f"| {kind.__name__} | {len(scores)} | {np.sum(scores < 1)} | {scores.min():.2f} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 500)
