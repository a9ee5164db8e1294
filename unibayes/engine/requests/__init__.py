"""Requests: a method and its options, in a file for each family of methods."""

from unibayes.engine.requests import (
    exact,
    marginal_likelihood,
    mcmc,
    optimization,
    simulation,
    unnormalized,
    variational,
    weighting,
)
from unibayes.engine.requests.base import Request as Request
from unibayes.engine.requests.base import as_count as as_count
from unibayes.engine.requests.exact import *
from unibayes.engine.requests.marginal_likelihood import *
from unibayes.engine.requests.mcmc import *
from unibayes.engine.requests.optimization import *
from unibayes.engine.requests.simulation import *
from unibayes.engine.requests.unnormalized import *
from unibayes.engine.requests.variational import *
from unibayes.engine.requests.weighting import *

__all__: list[str] = []
__all__ += exact.__all__
__all__ += marginal_likelihood.__all__
__all__ += mcmc.__all__
__all__ += optimization.__all__
__all__ += simulation.__all__
__all__ += unnormalized.__all__
__all__ += variational.__all__
__all__ += weighting.__all__
