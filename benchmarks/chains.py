"""Native Metropolis and Gibbs beside PyMC's own steps: `python benchmarks/chains.py`.

Both run 4 chains of 1,000 warm-up and 2,000 kept draws, on every core. The time is that of a
second run, and ESS is the smallest bulk ESS of any continuous latent.
"""

import os
import time
import warnings

import arviz as az
import numpy as np
import pymc as pm

import unibayes as ub
from unibayes import dist

RUN = {"draws": 2000, "tune": 1000, "chains": 4}
RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 3))
ANSWERS = RNG.logistic(X @ [1, -0.5, 0.2]) > 0
DAYS = np.arange(100)
COUNTS = RNG.poisson(np.where(DAYS <= 40, 3, 1))
HOURS = RNG.uniform(1, 30, 20)
FAILURES = RNG.poisson(RNG.gamma(2, 0.3, 20) * HOURS)


def logistic():
    b = ub.latent("b", dist.Normal(0, 2), shape=3)
    ub.observe("y", dist.Bernoulli(logits=X @ b), ANSWERS)


def change_point():
    last = ub.latent("last", dist.DiscreteUniform(0, 99))
    before, after = (ub.latent(x, dist.Gamma(2, rate=1)) for x in ("before", "after"))
    ub.observe("y", dist.Poisson(ub.math.where(last >= DAYS, before, after)), COUNTS)


def failure_rates():
    a, b = ub.latent("a", dist.Exponential(rate=1)), ub.latent("b", dist.Gamma(1, rate=1))
    rates = ub.latent("rates", dist.Gamma(a, rate=b), shape=20)
    ub.observe("y", dist.Poisson(rates * HOURS), FAILURES)


def by_pymc(model, method):
    exported = ub.export(model, "pymc")
    step = pm.Metropolis(model=exported) if method == "metropolis" else None
    options = {"cores": os.cpu_count(), "quiet": True, "compute_convergence_checks": False, **RUN}
    return lambda seed: pm.sample(
        step=step, nuts_sampler="pymc", model=exported, random_seed=seed, **options
    )


def natively(model, method):
    return lambda seed: ub.infer(model, method, seed=seed, log_likelihood=False, **RUN)


def draws_a_second(run, model):
    run(1)
    began = time.perf_counter()
    fit = run(2)
    seconds = time.perf_counter() - began
    names = [x.name for x in model.latents if not x.prior.support.is_discrete]
    return min(float(az.ess(fit, var_names=[x])[x].min()) for x in names) / seconds


def main():
    warnings.simplefilter("ignore")
    print("| Model | Method | Native, ESS a second | PyMC | Ratio |\n|---|---|--:|--:|--:|")
    for declare, method in (
        (logistic, "metropolis"),
        (change_point, "metropolis"),
        (change_point, "gibbs"),
        (failure_rates, "gibbs"),
    ):
        model = ub.model(declare)()
        ours, theirs = (draws_a_second(by(model, method), model) for by in (natively, by_pymc))
        elements = f"{ours:,.0f} | {theirs:,.0f} | {ours / theirs:.0f}"
        print(f"| {model.name.replace('_', ' ')} | {method} | {elements} |", flush=True)


if __name__ == "__main__":
    main()
