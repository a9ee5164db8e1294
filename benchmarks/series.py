"""`python benchmarks/series.py [scaling] [unibayes] [numpyro] [dynamax] [pymc-extras]`.

"scaling" gives the cost of a gradient and of compiling as a series grows. The others race on a
local linear trend of 1,000 steps and a three-state hidden chain of 5,000. Every side has the same
priors, integrates the states out, draws none of them back, and runs one chain. ESS is the least
bulk ESS of any parameter, and times are CPU seconds. Each side is timed twice:

- "first" runs from the data to the draws, so it holds building the model and compiling it.
- "again" is warm-up and sampling with the model compiled. Ours is a second `infer`, with another
  seed, so it also holds the search for modes and the diagnosis, which no peer makes.

The default, "unibayes numpyro", is us and the fastest peer, and takes about a minute. The other two
take over ten. A peer that is not installed is skipped. DRAWS and SEED in the environment set the
run's length and seed, and an empty XDG_CACHE_HOME keeps our earlier machine code out of "first".
"""

import os
import sys
import time
import warnings

import arviz as az
import numpy as np
import xarray as xr

import unibayes as ub
from unibayes import dist

DRAWS, SEED = int(os.environ.get("DRAWS", 1000)), int(os.environ.get("SEED", 1))
MEANS = np.array([-2.0, 0.0, 2.0])
MOVE = np.array([[1.0, 1.0], [0.0, 1.0]])


def trend_data(steps=1000):
    shocks = np.random.default_rng(1).normal(size=(3, steps))
    return np.cumsum(0.05 * shocks[0].cumsum() + 0.5 * shocks[1]) + shocks[2]


def chain_data(steps=5000):
    z = dist.MarkovChain(0.85 * np.eye(3) + 0.05).sample(steps, seed=1)
    return np.random.default_rng(2).normal(MEANS[z], 0.8)


def trend(y):
    scales, start = ub.latent("scales", dist.HalfNormal(1), shape=3), dist.Normal(0, 10)
    level = dist.LocalTrend(scales[0], scales[1], init=start, init_slope=start)
    ub.observe("y", dist.Normal(ub.latent("states", level, shape=len(y)), scales[2]), y)


def chain(y):
    transition = ub.latent("transition", dist.Dirichlet(np.ones((3, 3))))
    means, noise = (
        ub.latent("means", dist.Normal(MEANS, 0.5)),
        ub.latent("noise", dist.HalfNormal(1)),
    )
    z = ub.latent("states", dist.MarkovChain(transition), shape=len(y))
    ub.observe("y", dist.Normal(means[z], noise), y)


CASES = {"trend": (trend, trend_data), "chain": (chain, chain_data)}


def timed(function, *args, **options):
    started = time.process_time()
    return function(*args, **options), time.process_time() - started


def scaling():
    from unibayes_native.target import Target

    for (name, (model, data)), steps in (
        (x, n) for x in CASES.items() for n in (10**3, 10**4, 10**5)
    ):
        whole = ub.model(model)(np.resize(data(), steps))
        marginal, analysis = timed(ub.marginalize, whole, "states")
        target, compiling = timed(Target, marginal)
        points = np.full((10**6 // steps, target.size), 0.1)
        compiling += timed(target.value_and_grad, points[0])[1]
        seconds = timed(target.value_and_grad, points)[1] / len(points)
        print(
            f"{name} {steps:>7,} steps: gradient {1e3 * seconds:7.3f} ms, "
            f"scratch {scratch_bytes(target) / 1e6:6.2f} MB, marginalize {analysis:.2f} s, "
            f"compile {compiling:.2f} s"
        )


def scratch_bytes(target):
    import tracemalloc

    tracemalloc.start()
    target.value_and_grad(np.full(target.size, 0.1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def by_unibayes(case, y):
    def fit(model, seed):
        options = {"chains": 1, "tune": DRAWS, "draws": DRAWS, "log_likelihood": False}
        posterior = ub.infer(model, seed=seed, **options).posterior
        return {name: x.values for name, x in posterior.data_vars.items()}

    model, building = timed(lambda: ub.marginalize(ub.model(CASES[case][0])(y), "states"))
    draws, seconds = timed(fit, model, SEED)
    return (draws, building + seconds), timed(fit, model, SEED + 1)


def in_jax(case, trend_likelihood, chain_likelihood):
    """NumPyro's NUTS on a marginal likelihood, compiled as one program."""
    import jax
    import numpyro
    from numpyro import distributions as nd
    from numpyro.infer import MCMC, NUTS

    def model():
        if case == "trend":
            scales = numpyro.sample("scales", nd.HalfNormal(np.ones(3)))
            numpyro.factor("y", trend_likelihood(scales))
        else:
            transition = numpyro.sample("transition", nd.Dirichlet(np.ones((3, 3))))
            means = numpyro.sample("means", nd.Normal(MEANS, 0.5))
            noise = numpyro.sample("noise", nd.HalfNormal(1))
            numpyro.factor("y", chain_likelihood(transition, nd.Normal(means, noise)))

    def run(key):
        mcmc = MCMC(NUTS(model), num_warmup=DRAWS, num_samples=DRAWS, progress_bar=False)
        mcmc.run(key)
        return mcmc.get_samples(group_by_chain=True)

    key = jax.random.key(SEED)
    compiled, compiling = timed(lambda: jax.jit(run).lower(key).compile())
    draws, seconds = timed(lambda: jax.tree.map(np.asarray, compiled(key)))
    return (draws, compiling + seconds), (draws, seconds)


def by_numpyro(case, y):
    """NumPyro has neither model with its states integrated out in a scan, so both are by hand."""
    import jax
    import jax.numpy as jnp

    def kalman(scales):
        def step(carry, value):
            state, cov = carry
            variance, error = cov[0, 0] + scales[2] ** 2, value - state[0]
            gain = cov[0] / variance
            cov = MOVE @ (cov - jnp.outer(gain, cov[0])) @ MOVE.T + jnp.diag(scales[:2] ** 2)
            return (MOVE @ (state + gain * error), cov), error**2 / variance + jnp.log(variance)

        return -0.5 * jax.lax.scan(step, (jnp.zeros(2), 100 * jnp.eye(2)), y)[1].sum()

    def forward(transition, emission):
        def step(chances, likelihoods):
            joint = chances * likelihoods
            return joint @ transition / joint.sum(), joint.sum()

        likelihoods = jnp.exp(emission.log_prob(y[:, None]))
        return jnp.log(jax.lax.scan(step, jnp.ones(3) / 3, likelihoods)[1]).sum()

    return in_jax(case, kalman, forward)


def by_dynamax(case, y):
    import jax.numpy as jnp
    from dynamax.hidden_markov_model.inference import hmm_filter
    from dynamax.linear_gaussian_ssm.inference import lgssm_filter, make_lgssm_params

    def kalman(scales):
        dynamics = jnp.asarray(MOVE), jnp.diag(scales[:2] ** 2)
        emission = jnp.eye(1, 2), scales[2:, None] ** 2
        params = make_lgssm_params(jnp.zeros(2), 100 * jnp.eye(2), *dynamics, *emission)
        return lgssm_filter(params, jnp.asarray(y[:, None])).marginal_loglik

    def forward(transition, emission):
        return hmm_filter(
            jnp.ones(3) / 3, transition, emission.log_prob(y[:, None])
        ).marginal_loglik

    return in_jax(case, kalman, forward)


def by_pymc_extras(case, y):
    import nutpie
    import pymc as pm
    import pymc_extras
    from pymc_extras.statespace import structural

    with pm.Model() as model:
        if case == "trend":
            parts = structural.LevelTrend(name="trend") + structural.MeasurementError("noise")
            space, scales = parts.build(verbose=False), pm.HalfNormal("scales", 1, shape=3)
            model.add_coords(space.coords)
            given = {"P0": 100 * np.eye(2), "initial_trend": np.zeros(2)}
            for name, value in (
                given | {"sigma_trend": scales[:2], "sigma_noise": scales[2]}
            ).items():
                pm.Deterministic(name, pm.pytensorf.pt.as_tensor(value))
            space.build_statespace_graph(y[:, None])
        else:
            transition = pm.Dirichlet("transition", np.ones((3, 3)))
            means, noise = pm.Normal("means", MEANS, 0.5), pm.HalfNormal("noise", 1)
            first = pm.Categorical.dist(np.ones(3) / 3)
            z = pymc_extras.DiscreteMarkovChain("z", P=transition, init_dist=first, shape=len(y))
            pm.Normal("y", means[z], noise, observed=y)
    model = model if case == "trend" else pymc_extras.marginalize(model, ["z"])
    options = {"chains": 1, "tune": DRAWS, "draws": DRAWS, "seed": SEED, "progress_bar": False}
    compiled, compiling = timed(nutpie.compile_pymc_model, model)
    fit, seconds = timed(nutpie.sample, compiled, **options)
    draws = {x.name: fit.posterior[x.name].values for x in model.free_RVs}
    return (draws, compiling + seconds), (draws, seconds)


def race(name):
    """Effective draws a second, for each case and each way of timing it."""
    run, rates = globals()[f"by_{name.replace('-', '_')}"], {}
    for case, (_, data) in CASES.items():
        try:
            runs = run(case, data())
        except ImportError as error:
            print(f"{name} is skipped: {error}")
            break
        for when, (draws, seconds) in zip(("first", "again"), runs, strict=True):
            flat = np.concatenate([x.reshape(1, DRAWS, -1) for x in draws.values()], -1)
            ess = float(az.ess(xr.Dataset({"x": (("chain", "draw", "i"), flat)}))["x"].min())
            rates[case, when], means = ess / seconds, np.sort(flat.mean((0, 1)))[-3:].round(2)
            cost = f"{seconds:6.2f} s, ESS {ess:4.0f}, {ess / seconds:7.1f}/s"
            print(f"{case} {name:<12} {when} {cost}", means)
    return rates


def print_ratios(ours, peers):
    for case in CASES:
        first, again = (max(x[case, when] for x in peers) for when in ("first", "again"))
        print(
            f"{case}, times the fastest peer: first {ours[case, 'first'] / first:.1f}, again "
            f"{ours[case, 'again'] / again:.1f}, and with only our compiling counted "
            f"{ours[case, 'first'] / again:.1f}"
        )


if __name__ == "__main__":
    os.environ["JAX_ENABLE_X64"] = "1"
    warnings.simplefilter("ignore")
    names = sys.argv[1:] or ["unibayes", "numpyro"]
    if "scaling" in names:
        scaling()
    rates = {name: race(name) for name in names if name != "scaling"}
    if (ours := rates.pop("unibayes", None)) and (peers := list(filter(None, rates.values()))):
        print_ratios(ours, peers)
