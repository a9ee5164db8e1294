"""Counts with a smooth, an offset and sites: one formula, its effects, and three kinds of site.

The survey is simulated. Run it as `python examples/ticks.py [file for the plot]`.
"""

import sys

import numpy as np
import pandas as pd

import unibayes as ub

GRAZING = -0.7
"""The true effect of grazing on the log of the rate."""


def simulate(rng: np.random.Generator, sites: int = 25, walks: int = 400) -> pd.DataFrame:
    site, height = rng.integers(sites, size=walks), rng.uniform(100, 900, walks)
    hours, is_grazed = rng.uniform(0.5, 2, walks), rng.random(walks) < 0.5
    log_rate = (
        2 - ((height - 400) / 300) ** 2 + GRAZING * is_grazed + rng.normal(0, 0.6, sites)[site]
    )
    ticks = rng.poisson(hours * np.exp(log_rate) * rng.gamma(5, 1 / 5, walks))
    land = pd.Categorical(np.where(is_grazed, "grazed", "wild"), ["wild", "grazed"])
    return pd.DataFrame(
        {"site": site, "height": height, "land": land, "hours": hours, "ticks": ticks}
    )


def main(plot: str | None = None) -> tuple[pd.DataFrame, dict[str, float]]:
    survey = simulate(np.random.default_rng(1))
    f = ub.formula(
        "ticks ~ land + s(height) + offset(log(hours)) + (1 | site)", "negative_binomial"
    )
    fit = ub.infer(f(survey), seed=1)
    summary = ub.summary(fit, ["land", "site_sd", "dispersion"])
    print(summary.round(2), end="\n\n")

    print(ub.effects(f, fit, survey.assign(hours=1), "land"), end="\n\n")
    if plot:
        ub.plots(ub.effects(f, fit, survey, "height", by="land"))["effects"].savefig(plot)

    walk = pd.DataFrame({"site": [3], "height": 400, "land": "wild", "hours": 1})
    sites = {"given": "at site 3", "typical": "at the typical site", "average": "over all sites"}
    means = {}
    for groups, where in sites.items():
        prediction = ub.predict(f(walk, groups=groups), fit, kind="mean")
        means[groups] = ub.estimate(prediction, "ticks").item()
        print(f"An hour on wild land at 400 m finds {means[groups]:.1f} ticks {where}.")
    return summary, means


if __name__ == "__main__":
    main(*sys.argv[1:2])
