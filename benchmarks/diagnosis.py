"""The cost of a diagnosis: of hierarchies, and with a deterministic for each of 10,000 rows."""

import time
import tracemalloc

import numpy as np

import unibayes as ub
from unibayes import dist

rng = np.random.default_rng(0)


@ub.model
def groups(count):
    mu, tau = ub.latent("mu", dist.Normal(0, 5)), ub.latent("tau", dist.HalfNormal(5))
    level = ub.latent("level", dist.Normal(mu, tau), shape=count)
    ub.observe("y", dist.Normal(level, 1), rng.normal(0, 3, count))


@ub.model
def rows(count):
    x, b = rng.normal(size=count), ub.latent("b", dist.Normal(0, 1), shape=2)
    mean = ub.deterministic("mean", b[0] + b[1] * x)
    ub.observe("y", dist.Normal(mean, ub.latent("noise", dist.HalfNormal(1))), rng.normal(x))


def main():
    print("| Model | Diagnosis, CPU ms | Its peak memory, MB |\n|---|--:|--:|")
    for name, model in {
        "8 groups": groups(8),
        "85 groups": groups(85),
        "10,000 rows": rows(10_000),
    }.items():
        fit, seconds = ub.infer(model, seed=1), []
        for _ in range(5):
            start = time.process_time()
            ub.diagnose(fit)
            seconds.append(time.process_time() - start)
        tracemalloc.start()
        ub.diagnose(fit)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        print(f"| {name} | {1e3 * np.median(seconds):.0f} | {peak / 1e6:.0f} |")


if __name__ == "__main__":
    main()
