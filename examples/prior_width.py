"""A Bayes factor moves with the width of a prior, long after the posterior has stopped moving.

The data are simulated. Run it as `python examples/prior_width.py [file for the plot]`.
"""

import sys

import numpy as np

import unibayes as ub
from unibayes import dist


@ub.model
def shifted(y):
    shift = ub.latent("shift", dist.Normal(0, 1))
    noise = ub.latent("noise", dist.HalfNormal(2))
    ub.observe("y", dist.Normal(shift, noise), y)


def main(plot: str | None = None) -> dict[float, float]:
    model = shifted(np.random.default_rng(1).normal(0.5, 1, 40))
    print(ub.prior_sensitivity(ub.infer(model, seed=1), "shift"), end="\n\n")

    widths = [0.01, 0.1, 0.5, 1, 10, 100, 1000, 10_000]
    curve = ub.bayes_factor_curve(model, ub.fix(model, shift=0), widths=widths, seed=1)
    print(curve)
    print("Once the prior is wide, ten times the width costs ten times the Bayes factor.")
    if plot:
        ub.plots(curve)["prior_width"].savefig(plot)
    return curve.table["bayes_factor"].to_dict()


if __name__ == "__main__":
    main(*sys.argv[1:2])
