"""Seconds until mean-field ADVI reaches a given ELBO, beside PyMC's ADVI and NumPyro's SVI.

Run it as `python benchmarks/variational.py [case ...]`, twice: the first time fills PyMC's disk
cache. The goal is 1 below the ELBO that unibayes ends at. Each element is a fresh process, timed
after its imports, from declaring the model, so it includes compiling.

unibayes is timed to the end of `infer`, with its restarts, its check and its result. The others get
the best of three step sizes for Adam, and are stopped as soon as their q reaches the goal. That is
tested every 50 steps, off the clock, with one estimator for both. A time of inf means that no
step size got there in 4 seconds of stepping.
"""

import functools
import multiprocessing
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from speed_models import CASES

import unibayes as ub
from unibayes.algorithms.advi.family import Normal, balanced_noise
from unibayes_native.target import Target

SHORTFALL = 1.0
RATES = (0.01, 0.03, 0.003)
BLOCK = 50
MOST_SECONDS = 4.0


def ours(case):
    import scipy.optimize  # noqa: F401
    import xarray  # noqa: F401

    started = time.perf_counter()
    fit = ub.infer(ub.model(case.ours)(), "advi", seed=1, log_likelihood=False, progress=False)
    return time.perf_counter() - started, fit.posterior.attrs["elbo"]


def pymc(case):
    """After the imports, each rival yields a function from a step size to a run of q's."""
    import pymc as pm
    import pytensor

    yield
    with pm.Model() as model:
        case.pymc(pm)
        advi, shared_rate = pm.ADVI(random_seed=1), pytensor.shared(RATES[0])
        adam = pm.adam(learning_rate=shared_rate)
        step = advi.objective.step_function(obj_optimizer=adam, score=True)  # As `pm.fit` does.
    start = {x: x.get_value() for x in step.get_shared()}
    places = {x.name: advi.approx.ordering[model.rvs_to_values[x].name][1] for x in model.free_RVs}

    def run(rate):
        for x, value in start.items():
            x.set_value(value)
        shared_rate.set_value(rate)
        while True:
            for _ in range(BLOCK):
                step()
            mean, rho = (x.get_value() for x in advi.approx.params)
            yield {name: (mean[at], np.logaddexp(0, rho[at])) for name, at in places.items()}

    yield run


def numpyro(case):
    import jax
    from numpyro import distributions, sample
    from numpyro.infer import SVI, Trace_ELBO, autoguide
    from numpyro.optim import Adam

    jax.config.update("jax_enable_x64", True)
    jax.numpy.zeros(1).block_until_ready()
    yield
    function = functools.partial(case.numpyro, sample, distributions)
    guide = autoguide.AutoNormal(function)
    svi = SVI(function, guide, Adam(RATES[0]), Trace_ELBO())
    start = svi.init(jax.random.key(1))

    @jax.jit
    def advance(state, rate):
        stepper = SVI(function, guide, Adam(rate), Trace_ELBO())
        stepper.constrain_fn = svi.constrain_fn
        state, _ = jax.lax.scan(lambda now, _: stepper.update(now), state, length=BLOCK)
        return state, svi.get_params(state)

    def run(rate):
        state = start
        while True:
            state, q = jax.block_until_ready(advance(state, rate))
            names = [key.removesuffix("_auto_loc") for key in q if key.endswith("_auto_loc")]
            yield {name: (q[f"{name}_auto_loc"], q[f"{name}_auto_scale"]) for name in names}

    yield run


def theirs(case, rival, goal):
    """The time to set up and take a first block, and then that of the quickest run to the goal."""
    phases = rival(case)
    next(phases)
    started = time.perf_counter()
    run = next(phases)
    next(run(RATES[0]))
    setting_up = time.perf_counter() - started

    target = Target(ub.model(case.ours)())
    noise = balanced_noise(np.random.default_rng(0), 256, target.size)

    def elbo(parts):
        q = Normal(*np.hstack([np.reshape(parts[name], (2, -1)) for name in target.space.slices]))
        return np.add(*target.batch(q.points(noise))).mean() + q.entropy

    quickest = np.inf
    for rate in RATES:
        blocks, spent = run(rate), 0.0
        while True:
            started = time.perf_counter()
            parts = next(blocks)
            if (spent := spent + time.perf_counter() - started) > min(quickest, MOST_SECONDS):
                break
            if elbo(parts) >= goal:
                quickest = spent
                break
    return setting_up + quickest


def _quietly(function, name, *arguments):
    warnings.simplefilter("ignore")
    return function(CASES[name](), *arguments)


def fresh(*call):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_quietly, *call).result()


def main(names):
    print("| Model | Goal | unibayes, s | PyMC, s | NumPyro, s | Times sooner |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in names:
        seconds, elbo = np.median([fresh(ours, name) for _ in range(3)], 0)
        others = [fresh(theirs, name, rival, elbo - SHORTFALL) for rival in (pymc, numpyro)]
        times = " | ".join(f"{x:.2f}" for x in (seconds, *others))
        print(
            f"| {name} | {elbo - SHORTFALL:.1f} | {times} | {min(others) / seconds:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:] or CASES)
