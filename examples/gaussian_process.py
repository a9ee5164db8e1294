"""A Gaussian process with a trend and a season, on simulated monthly data: a fit and a forecast.

The function is integrated out, so the sampler sees only the kernel's parameters.
Run it as `python examples/gaussian_process.py [folder for the plot]`.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib import pyplot as plt

import unibayes as ub
from unibayes import dist, gaussian, kernels

PRIORS = {
    "length": dist.LogNormal(1, 0.5),
    "trend": dist.HalfNormal(3),
    "season": dist.HalfNormal(2),
    "noise": dist.HalfNormal(0.5),
}


def kernel(length, trend, season, noise):
    return (
        kernels.Matern(length, amplitude=trend)
        + kernels.Periodic(1, period=1, amplitude=season)
        + kernels.White(amplitude=noise)
    )


@ub.model
def seasonal(t, y):
    parameters = {name: ub.latent(name, prior) for name, prior in PRIORS.items()}
    ub.observe("y", dist.MvNormal(0, kernel(**parameters)(t)), y)


def main(folder: Path) -> None:
    rng, t, n = np.random.default_rng(1), np.arange(72) / 12, 48
    truth = {"length": 3, "trend": 2, "season": 1, "noise": 0.2}
    y = dist.MvNormal(0, kernel(**truth)(t)).sample(seed=rng)

    model = seasonal(t[:n], y[:n])
    print(f"Log evidence at the true parameters: {ub.log_density(ub.fix(model, **truth), {}):.3f}")
    fit = ub.infer(model, seed=1)
    print(ub.diagnose(fit))
    print(ub.evidence(model, fit, seed=1))

    # For each of some draws of the parameters, the future given the past is normal.
    draws = {name: fit.posterior[name].values.ravel()[::20] for name in PRIORS}
    futures = []
    for values in zip(*draws.values(), strict=True):
        whole = dist.MvNormal(0, kernel(*values)(t))
        futures.append(gaussian.condition(whole, slice(n), y[:n]).sample(20, seed=rng))
    low, middle, high = np.quantile(np.concatenate(futures), [0.05, 0.5, 0.95], axis=0)

    figure, ax = plt.subplots(figsize=(8, 3.5), layout="constrained")
    ax.plot(t[:n], y[:n], "k.", label="fitted")
    ax.plot(t[n:], y[n:], "C3.", label="held out")
    ax.plot(t[n:], middle, label="forecast")
    ax.fill_between(t[n:], low, high, alpha=0.2, label="90% interval")
    ax.set(xlabel="year", ylabel="y")
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / "gaussian_process.png", dpi=100)
    print(f"Wrote {folder / 'gaussian_process.png'}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "output"))
