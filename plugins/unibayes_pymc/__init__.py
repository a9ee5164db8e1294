"""The PyMC back end: a real PyMC model, sampled by PyMC's own NUTS."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from unibayes.extend import (
    ABC,
    API_VERSION,
    NUTS,
    SMC,
    Context,
    Draws,
    Gibbs,
    LogDensity,
    Method,
    MethodTable,
    Metropolis,
    Model,
    Request,
    Unavailable,
    density_methods,
    hookimpl,
    is_installed,
    refuse_fixed_totals,
    refuse_without_gradients,
    version,
    why_no_abc,
    why_prior_cannot_start,
)

__all__ = ["unibayes_backends", "unibayes_importers"]

_REMEDY = "Install the extra unibayes[pymc]: in a clone, pip install '.[pymc]'."


def _refuse_chain(model: Model, request: Metropolis | Gibbs) -> str | None:
    if getattr(request, "proposal", None):
        return "its Metropolis is a random walk, and takes no `proposal`"
    return refuse_fixed_totals(model)


def _refuse_smc(model: Model, request: SMC) -> str | None:
    return _refuse_order(model) or refuse_without_gradients(model) or why_prior_cannot_start(model)


def _refuse_abc(model: Model, request: ABC) -> str | None:
    if request.algorithm != "smc" or request.max_simulations is not None:
        return "it has only SMC-ABC, with no limit on the simulations"
    if request.epsilon == 0:
        return "its kernel needs an `epsilon` above zero"
    if discrete := [latent.name for latent in model.latents if latent.is_discrete]:
        return f"the latent {discrete[0]!r} is discrete"
    return _refuse_order(model) or why_no_abc(model, request)


def _refuse_order(model: Model) -> str | None:
    """PyMC starts from draws of its own priors, and takes no notice if they are the wrong ones."""
    if ordered := [latent.name for latent in model.latents if latent.ordered]:
        return f"its draws from the prior ignore that {ordered[0]!r} is ordered"
    return None


def _compile(model: Model, *, jacobian: bool = True) -> LogDensity:
    from unibayes_pymc.density import density_of

    return density_of(model, jacobian)


class PyMC(MethodTable):
    """PyMC is imported only when something is run."""

    name = "pymc"
    methods = (
        Method(NUTS, "unibayes_pymc.mcmc"),
        Method(Metropolis, "unibayes_pymc.mcmc", _refuse_chain),
        Method(Gibbs, "unibayes_pymc.mcmc", _refuse_chain),
        *density_methods(_compile),
        Method(SMC, "unibayes_pymc.smc", _refuse_smc),
        Method(ABC, "unibayes_pymc.abc", _refuse_abc),
    )
    compile = staticmethod(_compile)

    @property
    def version(self) -> str:
        return version("pymc")

    def run(self, model: Model, request: Request, context: Context) -> Draws:
        from unibayes_pymc.to_pymc import in_float64

        with in_float64():
            return super().run(model, request, context)

    def log_density(self, model: Model, point: Mapping[str, np.ndarray]) -> float:
        from unibayes_pymc.to_pymc import compile_log_joint

        return compile_log_joint(model)(point)

    def export(self, model: Model) -> Any:
        from unibayes_pymc.to_pymc import Translation

        return Translation(model).pm_model


class FromPyMC:
    """Imports PyMC and Bambi models."""

    name, api_version = "pymc", API_VERSION

    def accepts(self, source: object) -> bool:
        return _library_of(source) is not None

    def convert(self, source: Any, *, to_predict: bool = False) -> Model:
        from unibayes_pymc.from_pymc.bambi import import_bambi
        from unibayes_pymc.from_pymc.model import import_model

        return (import_bambi if _library_of(source) == "bambi" else import_model)(
            source, to_predict
        )


def _library_of(source: object) -> str | None:
    libraries = [
        x.__module__.partition(".")[0] for x in type(source).__mro__ if x.__name__ == "Model"
    ]
    return next((name for name in libraries if name in ("pymc", "bambi")), None)


@hookimpl
def unibayes_backends() -> list[PyMC | Unavailable]:
    return [PyMC() if is_installed("pymc") else Unavailable("pymc", _REMEDY)]


@hookimpl
def unibayes_importers() -> list[FromPyMC | Unavailable]:
    return [FromPyMC() if is_installed("pymc") else Unavailable("pymc", _REMEDY)]
