"""Run this file to store a result and checkpoints in today's formats. It replaces none."""

from pathlib import Path

import arviz as az
import numpy as np

import unibayes as ub
from unibayes import dist
from unibayes.engine import checkpoints
from unibayes.results import writing

FOLDER = Path(__file__).parent / "files"
METHODS = ("nuts", "metropolis", "gibbs")
RUN = {"seed": 1, "chains": 2, "tune": 200, "draws": 100}
SCORES = [1.9, 0.4, -2.2, -1.0]


@ub.model
def wards():
    """The rates are Gamma(2 + falls, 1 + weeks) given the data."""
    ub.dim("ward", ["north", "östra", "南"])
    rate = ub.latent("rate", dist.Gamma(2, rate=1), dims="ward")
    ub.deterministic("total", rate.sum())
    weeks = ub.data("weeks", [2, 1, 4], dims="ward")
    ub.observe("falls", dist.Poisson(rate * weeks), [3, 0, 7], dims="ward")


@ub.model
def classes():
    """A hierarchy, whose coordinates a checkpoint keeps from format 2 on."""
    tau = ub.latent("tau", dist.LogNormal(0, 0.4))
    school = ub.latent("school", dist.Normal(0, tau), shape=2)
    room = ub.latent("room", dist.Normal(0, tau), shape=4)
    ub.observe("score", dist.Normal(school[[0, 0, 1, 1]] + room, 0.5), SCORES)


if __name__ == "__main__":
    path = FOLDER / f"result-{writing.FORMAT_VERSION}-arviz{az.__version__[0]}.nc"
    if not path.exists():
        ub.infer(wards(), **RUN).to_netcdf(path)
    for method in METHODS:
        path = FOLDER / f"checkpoint-{checkpoints.FORMAT_VERSION}-{method}.run"
        if not path.exists():
            fit = ub.infer(wards(), method, checkpoint=path, **RUN)
            np.save(path.with_suffix(".npy"), fit.posterior["rate"].values)
    path = FOLDER / f"hierarchy-{checkpoints.FORMAT_VERSION}.run"
    if not path.exists():
        fit = ub.infer(classes(), checkpoint=path, **RUN)
        np.save(path.with_suffix(".npy"), fit.posterior["room"].values)
