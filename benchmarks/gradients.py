"""One value and gradient beside PyMC's and JAX's, and how its cost grows with the model.

Run it as `python benchmarks/gradients.py`, or with `--growth` for the second table alone. Ours and
JAX's are timed inside compiled loops, so neither pays for a call from Python. PyMC's is the
function that its own NUTS calls.
"""

import argparse
import time
import timeit

import numpy as np
import scipy.linalg  # noqa: F401 (its BLAS must be loaded before it can be limited)
from speed_models import CASES
from threadpoolctl import threadpool_limits

import unibayes as ub
from unibayes import dist
from unibayes_native.target import Target

RNG = np.random.default_rng(0)


def best_seconds(call):
    return min(timeit.repeat(call, timer=time.process_time, number=1, repeat=7))


def ours(model):
    """Seconds to compile, seconds a call, and bytes of scratch space."""
    began, target = time.perf_counter(), Target(model)
    program = target.gradient_program
    compiling = time.perf_counter() - began
    calls = int(np.clip(1e6 / program.work, 1, 500))
    points = target.pack(RNG.normal(0, 0.3, (calls, target.size)))
    return compiling, best_seconds(lambda: program(points)) / calls, program.new_table().nbytes


def of_pymc(declare, calls):
    import pymc as pm

    began = time.perf_counter()
    with pm.Model() as model:
        declare(pm)
    function = model.logp_dlogp_function(ravel_inputs=True)._pytensor_function
    function.trust_input = True
    points = RNG.normal(0, 0.3, (calls, sum(x.size for x in model.initial_point().values())))
    function(points[0])
    compiling = time.perf_counter() - began
    return compiling, best_seconds(lambda: [function(x) for x in points]) / calls


def of_jax(declare, calls):
    import jax
    import numpyro
    from numpyro.infer.util import initialize_model

    numpyro.enable_x64()
    began = time.perf_counter()
    start, potential, *_ = initialize_model(
        jax.random.key(0), lambda: declare(numpyro.sample, numpyro.distributions)
    )
    points = {name: RNG.normal(0, 0.3, (calls, *x.shape)) for name, x in start.z.items()}
    function = jax.jit(lambda points: jax.lax.map(jax.value_and_grad(potential), points))
    jax.block_until_ready(function(points))
    compiling = time.perf_counter() - began
    return compiling, best_seconds(lambda: jax.block_until_ready(function(points))) / calls


@ub.model
def varying_intercepts(rows, unknowns):
    group, x = RNG.integers(unknowns, size=rows), RNG.normal(size=rows)
    a = ub.latent("a", dist.Normal(0, ub.latent("tau", dist.HalfNormal(1))), shape=unknowns)
    mean = a[group] + ub.latent("b", dist.Normal(0, 1)) * x
    ub.observe("y", dist.Normal(mean, ub.latent("s", dist.HalfNormal(1))), RNG.normal(size=rows))


@ub.model
def logistic_intercepts(rows, unknowns):
    group, x = RNG.integers(unknowns, size=rows), RNG.normal(size=rows)
    a = ub.latent("a", dist.Normal(0, ub.latent("tau", dist.HalfNormal(1))), shape=unknowns)
    eta = a[group] + ub.latent("b", dist.Normal(0, 1)) * x
    ub.observe("y", dist.Bernoulli(logits=eta), RNG.random(rows) < 0.5)


@ub.model
def logistic_regression(rows, unknowns):
    eta = RNG.normal(size=(rows, unknowns)) @ ub.latent("b", dist.Normal(0, 1), shape=unknowns)
    ub.observe("y", dist.Bernoulli(logits=eta), RNG.random(rows) < 0.5)


@ub.model
def normal_regression(rows, unknowns):
    mean = RNG.normal(size=(rows, unknowns)) @ ub.latent("b", dist.Normal(0, 1), shape=unknowns)
    ub.observe("y", dist.Normal(mean, ub.latent("s", dist.HalfNormal(1))), RNG.normal(size=rows))


def beside_peers():
    print("| Model | Native, µs | PyMC, µs | JAX, µs | Compiling, s: native | PyMC | JAX |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, case in ((name, make()) for name, make in CASES.items()):
        times = ours(ub.model(case.ours)()), of_pymc(case.pymc, 500), of_jax(case.numpyro, 500)
        elements = [*(f"{t[1] * 1e6:.1f}" for t in times), *(f"{t[0]:.2f}" for t in times)]
        print(f"| {name} | {' | '.join(elements)} |", flush=True)
    print()


def plain_read(numbers):
    """Seconds for BLAS to read so many once, as often as a sampler would."""
    x = np.ones(numbers)
    return best_seconds(lambda: [x @ x for _ in range(5)]) / 5


def growth():
    print("| Model | Rows | Unknowns | Gradient, µs | Reading X, µs | Scratch space, kB |")
    print("|---|--:|--:|--:|--:|--:|")
    for model, few in (
        (varying_intercepts, 500),
        (logistic_intercepts, 500),
        (logistic_regression, 10),
        (normal_regression, 10),
    ):
        for rows, unknowns in ((10**4, few), (10**5, few), (10**6, few), (10**5, 10 * few)):
            _, seconds, scratch = ours(model(rows, unknowns))
            reads_x = model is logistic_regression
            read = f"{plain_read(rows * unknowns) * 1e6:,.0f}" if reads_x else ""
            elements = f"{rows:,} | {unknowns:,} | {seconds * 1e6:,.1f} | {read}"
            name = model.__name__.replace("_", " ")
            print(f"| {name} | {elements} | {scratch / 1e3:,.0f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--growth", action="store_true")
    with threadpool_limits(1, "blas"):  # As in a sampler, whose chains fill the cores.
        if not parser.parse_args().growth:
            beside_peers()
        growth()
