"""The methods that need only a compiled density, so that any back end with one can list them."""

from functools import partial

from unibayes.engine import Method, deferred, refuse_nothing
from unibayes.engine.compiler import Compile
from unibayes.engine.requests import ADVI, MAP, MLE, Laplace

_run_map = deferred("unibayes.algorithms.optimize.point_estimates", "maximize_posterior")
_run_mle = deferred("unibayes.algorithms.likelihood.mle", "maximize_likelihood")
_run_laplace = deferred("unibayes.algorithms.optimize.laplace", "approximate")
_run_advi = deferred("unibayes.algorithms.advi.stages", "run_advi")
_why_no_advi = deferred("unibayes.algorithms.advi.stages", "why_no_advi")


def density_methods(compile: Compile) -> tuple[Method, ...]:
    """MAP, MLE, Laplace and ADVI, on the densities that `compile(model, jacobian=)` gives."""
    return (
        Method(MAP, partial(_run_map, compile=compile)),
        Method(MLE, partial(_run_mle, compile=compile), refuse_nothing),
        Method(Laplace, partial(_run_laplace, compile=compile)),
        Method(ADVI, partial(_run_advi, compile=compile), _why_no_advi),
    )
