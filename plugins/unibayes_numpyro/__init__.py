"""The NumPyro back end: a real NumPyro model, sampled by NumPyro's own NUTS."""

import functools
from collections.abc import Callable, Mapping

import numpy as np

from unibayes.extend import (
    API_VERSION,
    NUTS,
    Gibbs,
    LogDensity,
    Method,
    MethodTable,
    Model,
    Unavailable,
    density_methods,
    finite_range,
    hookimpl,
    is_installed,
    version,
)

__all__ = ["unibayes_backends", "unibayes_importers"]

_REMEDY = "Install the extra unibayes[numpyro]: in a clone, pip install '.[numpyro]'."


def _refuse_gibbs(model: Model, request: Gibbs) -> str | None:
    if endless := [x.name for x in model.latents if x.is_discrete and not finite_range(x)]:
        return f"it needs a short, known range of values for {endless[0]!r}"
    if all(latent.is_discrete for latent in model.latents):
        return "its Gibbs sampler needs a continuous latent too"
    return None


def _compile(model: Model, *, jacobian: bool = True) -> LogDensity:
    from unibayes_numpyro.density import density_of

    return density_of(model, jacobian)


class NumPyro(MethodTable):
    """JAX is imported only when something is run, and computes in float64 only for us."""

    name = "numpyro"
    methods = (
        Method(NUTS, "unibayes_numpyro.mcmc"),
        Method(Gibbs, "unibayes_numpyro.mcmc", _refuse_gibbs),
        *density_methods(_compile),
    )
    compile = staticmethod(_compile)

    @property
    def version(self) -> str:
        return version("numpyro")

    def log_density(self, model: Model, point: Mapping[str, np.ndarray]) -> float:
        from unibayes_numpyro.to_numpyro import compile_log_joint

        return compile_log_joint(model)(point)

    def export(self, model: Model) -> Callable[[], None]:
        from unibayes_numpyro.to_numpyro import Translation

        return Translation(model)


class FromNumPyro:
    """Imports a model function with its arguments, which only `ub.from_numpyro` can tell from any
    other function."""

    name, api_version = "numpyro", API_VERSION

    def accepts(self, source: object) -> bool:
        return False

    def convert(self, source: functools.partial[object], *, to_predict: bool = False) -> Model:
        from unibayes_numpyro.from_numpyro.model import import_model

        return import_model(source)


@hookimpl
def unibayes_backends() -> list[NumPyro | Unavailable]:
    return [NumPyro() if is_installed("numpyro") else Unavailable("numpyro", _REMEDY)]


@hookimpl
def unibayes_importers() -> list[FromNumPyro | Unavailable]:
    return [FromNumPyro() if is_installed("numpyro") else Unavailable("numpyro", _REMEDY)]
