"""Effective draws a second, beside other samplers: `python benchmarks/speed.py --help`.

Each element is a fresh process that runs 4 chains of 1,000 warm-up and 1,000 kept draws, twice. The
first run is timed from the model's definition, so it includes compiling. ESS is the smallest bulk
ESS of any latent. Run it twice on a quiet machine: the first time fills everyone's disk caches.
"""

import argparse
import functools
import multiprocessing
import os
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from speed_models import CASES

import unibayes as ub

RUN = {"draws": 1000, "tune": 1000, "chains": 4}

# An engine does its imports, and gives a function from a case to a function of the seed.


def through_unibayes(backend):
    if backend != "native":
        __import__(backend)

    def build(case):
        model, options = ub.model(case.ours)(), {"progress": False, "log_likelihood": False, **RUN}
        return lambda seed: ub.infer(model, backend=backend, seed=seed, **options).posterior

    return build


def with_nutpie(adaptation):
    import nutpie
    import pymc as pm

    def build(case):
        with pm.Model() as model:
            case.pymc(pm)
        compiled = nutpie.compile_pymc_model(model)
        options = {"adaptation": adaptation, "progress_bar": False, **RUN}
        return lambda seed: nutpie.sample(compiled, seed=seed, **options).posterior

    return build


def with_pymc():
    import pymc as pm

    def build(case):
        with pm.Model() as model:
            case.pymc(pm)
        options = {"nuts_sampler": "pymc", "cores": os.cpu_count(), "quiet": True, **RUN}
        return lambda seed: pm.sample(random_seed=seed, model=model, **options).posterior

    return build


def with_numpyro():
    import numpyro

    numpyro.set_host_device_count(RUN["chains"])
    numpyro.enable_x64()
    import jax

    def build(case):
        mcmc = numpyro.infer.MCMC(
            numpyro.infer.NUTS(lambda: case.numpyro(numpyro.sample, numpyro.distributions)),
            num_warmup=RUN["tune"],
            num_samples=RUN["draws"],
            num_chains=RUN["chains"],
            progress_bar=False,
        )

        def run(seed):
            mcmc.run(jax.random.key(seed))
            return jax.device_get(mcmc.get_samples(group_by_chain=True))

        return run

    return build


ENGINES = {
    "native": functools.partial(through_unibayes, "native"),
    "nutpie": functools.partial(with_nutpie, "diag"),
    "nutpie-low-rank": functools.partial(with_nutpie, "low_rank"),
    "pymc": with_pymc,
    "via-pymc": functools.partial(through_unibayes, "pymc"),
    "numpyro": with_numpyro,
    "via-numpyro": functools.partial(through_unibayes, "numpyro"),
}


def measure(name, engine, seed):
    import arviz as az

    warnings.simplefilter("ignore")
    build, case = ENGINES[engine](), CASES[name]()
    times = [time.perf_counter()]
    run, fits = build(case), []
    for repeat in range(2):
        fits.append(run(seed + repeat))
        times.append(time.perf_counter())
    names = [latent.name for latent in ub.model(case.ours)().latents]
    tables = [az.ess(az.convert_to_dataset({x: np.asarray(f[x]) for x in names})) for f in fits]
    return *np.diff(times), np.mean([min(float(t[x].min()) for x in names) for t in tables])


def plot(table, path):
    from matplotlib.figure import Figure

    figure = Figure((9, 3.4), layout="constrained")
    axes = figure.subplots(1, 2, sharex=True, sharey=True)
    titles = {"first": "First run, with compiling", "again": "Second run"}
    for ax, (run, title) in zip(axes, titles.items(), strict=True):
        for (engine, rows), marker in zip(
            table.groupby("engine", sort=False), "osD^v<>", strict=False
        ):
            ax.plot(rows.ess / rows[run], rows.model, marker, label=engine, alpha=0.85)
        ax.set(title=title, xscale="log", xlabel="Effective draws a second")
        ax.grid(axis="y", alpha=0.3)
    axes[0].invert_yaxis()
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=CASES)
    parser.add_argument("--engines", nargs="+", default=list(ENGINES), choices=ENGINES)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--plot", help="a file for the figure")
    args, rows = parser.parse_args(), []
    print("| Model | Engine | First run, s | Second run, s | ESS | ESS a second, second run |")
    print("|---|---|--:|--:|--:|--:|")
    for name in args.cases:
        for engine in args.engines:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                first, again, ess = process.submit(measure, name, engine, args.seed).result()
            rows.append(
                {"model": name, "engine": engine, "first": first, "again": again, "ess": ess}
            )
            figures = f"{first:.2f} | {again:.2f} | {ess:,.0f} | {ess / again:,.0f}"
            print(f"| {name} | {engine} | {figures} |", flush=True)
    if args.plot:
        plot(pd.DataFrame(rows), args.plot)


if __name__ == "__main__":
    main()
