"""All that a plugin needs, beside the names of `unibayes` itself. See docs/plugins.md."""

from unibayes import dist, graph, importing, math
from unibayes.algorithms.abc.diagnosis import faults_of_tolerance
from unibayes.algorithms.abc.sampler import Approximation, why_no_abc
from unibayes.algorithms.density_methods import density_methods
from unibayes.algorithms.weighting.priors import why_prior_cannot_start
from unibayes.algorithms.weighting.smc_runs import draws_of_runs
from unibayes.cache import per_model
from unibayes.density import (
    Coordinates,
    Lowering,
    Starts,
    Unconstrained,
    log_orderings,
    shared_code_note,
    term_of,
    unused_name,
)
from unibayes.density.enumeration import finite_range
from unibayes.dist import supports
from unibayes.engine import (
    API_VERSION,
    Backend,
    Context,
    Draws,
    Method,
    MethodTable,
    Request,
    Unavailable,
    hookimpl,
    is_installed,
    refuse_fixed_totals,
    refuse_without_gradients,
)
from unibayes.engine.compiler import LogDensity, compiled_density
from unibayes.engine.requests import ABC, NUTS, SMC, Gibbs, Metropolis
from unibayes.errors import DataError, InferenceError, ModelError, UnsupportedError
from unibayes.graph import Expr
from unibayes.language import Deterministic, Factor, Latent, Model, Outcome
from unibayes.language.importers import Importer
from unibayes.passes.reparameterize import reparameterize
from unibayes.results import Problem, version

__all__ = [
    "ABC",
    "API_VERSION",
    "NUTS",
    "SMC",
    "Approximation",
    "Backend",
    "Context",
    "Coordinates",
    "DataError",
    "Deterministic",
    "Draws",
    "Expr",
    "Factor",
    "Gibbs",
    "Importer",
    "InferenceError",
    "Latent",
    "LogDensity",
    "Lowering",
    "Method",
    "MethodTable",
    "Metropolis",
    "Model",
    "ModelError",
    "Outcome",
    "Problem",
    "Request",
    "Starts",
    "Unavailable",
    "Unconstrained",
    "UnsupportedError",
    "compiled_density",
    "density_methods",
    "dist",
    "draws_of_runs",
    "faults_of_tolerance",
    "finite_range",
    "graph",
    "hookimpl",
    "importing",
    "is_installed",
    "log_orderings",
    "math",
    "per_model",
    "refuse_fixed_totals",
    "refuse_without_gradients",
    "reparameterize",
    "shared_code_note",
    "supports",
    "term_of",
    "unused_name",
    "version",
    "why_no_abc",
    "why_prior_cannot_start",
]
