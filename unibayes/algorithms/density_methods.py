"""The methods that need only a compiled density, so that any back end with one can list them."""

from functools import partial

from unibayes.algorithms.advi.stages import run_advi, why_no_advi
from unibayes.algorithms.likelihood.mle import maximize_likelihood
from unibayes.algorithms.optimize.laplace import approximate
from unibayes.algorithms.optimize.point_estimates import maximize_posterior
from unibayes.engine import Method, refuse_nothing
from unibayes.engine.compiler import Compile
from unibayes.engine.requests import ADVI, MAP, MLE, Laplace


def density_methods(compile: Compile) -> tuple[Method, ...]:
    """MAP, MLE, Laplace and ADVI, on the densities that `compile(model, jacobian=)` gives."""
    return (
        Method(MAP, partial(maximize_posterior, compile=compile)),
        Method(MLE, partial(maximize_likelihood, compile=compile), refuse_nothing),
        Method(Laplace, partial(approximate, compile=compile)),
        Method(ADVI, partial(run_advi, compile=compile), why_no_advi),
    )
