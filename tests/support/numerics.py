"""Independent yardsticks: finite differences, and Monte Carlo errors from ArviZ."""

import subprocess
import sys

import arviz as az
import numpy as np
import xarray as xr

import unibayes as ub

# A right sampler fails one such comparison in about 150,000.
MOST_STANDARD_ERRORS = 4.5


def finite_difference(f, x, step=1e-5):
    """The derivative of `f` in each element of `x`, on leading axes."""
    x = np.asarray(x, dtype=float)
    slopes = []
    for element in np.ndindex(x.shape):
        h = np.zeros(x.shape)
        h[element] = step * max(1, abs(x[element]))
        slopes.append((8 * (f(x + h) - f(x - h)) - f(x + 2 * h) + f(x - 2 * h)) / (12 * h[element]))
    return np.reshape(slopes, x.shape + np.shape(slopes)[1:])


def standard_errors_from(draws, expected):
    """How far the mean of (chain, draw, ...) draws is from a value, at most."""
    # ArviZ 0.23 loses a small variance beside a large mean.
    draws = np.asarray(draws, dtype=float) - expected
    dims = ("chain", "draw", *(f"axis{i}" for i in range(draws.ndim - 2)))
    se = az.mcse(xr.Dataset({"x": (dims, draws)}))["x"].values
    return np.max(np.abs(draws.mean((0, 1))) / np.maximum(se, 1e-12))


def assert_moments(draws, mean, sd=None):
    draws = np.asarray(draws, dtype=float)
    assert standard_errors_from(draws, mean) < MOST_STANDARD_ERRORS
    if sd is not None:
        assert standard_errors_from((draws - mean) ** 2, np.square(sd)) < MOST_STANDARD_ERRORS


def build(function, *args):
    return ub.model(function)(*args)


def slope_on(backend, model, point):
    """The gradient that a back end's sampler would see, for latents on the whole real line."""
    point = {name: np.asarray(value, dtype=float) for name, value in point.items()}
    if backend == "native":
        from unibayes_native.target import Target

        target = Target(model)
        return target.value_and_grad(target.unconstrain(point))[1]
    exported = ub.export(model, backend)
    if backend == "pymc":
        with np.errstate(all="ignore"):
            return exported.compile_dlogp()(point)
    import jax
    from numpyro.infer.util import log_density

    with jax.enable_x64(True):
        slopes = jax.jit(jax.grad(lambda p: log_density(exported, (), {}, p)[0]))(point)
        return np.concatenate([np.ravel(slopes[name]) for name in point])


def run_script(tmp_path, text, **env):
    """Run a program as a user would, and give what it printed."""
    import os

    script = tmp_path / "script.py"
    script.write_text(text)
    done = subprocess.run(
        [sys.executable, script],
        capture_output=True,
        text=True,
        timeout=300,
        cwd=tmp_path,
        env=os.environ | env,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
