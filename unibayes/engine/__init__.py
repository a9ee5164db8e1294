"""Requests, the back-end protocol, and the registry of plugins."""

from unibayes.engine.blas_threads import ONE_BLAS_THREAD
from unibayes.engine.checkpoints import Checkpoint, Snapshot, describe_run
from unibayes.engine.context import Context, resolve_seed
from unibayes.engine.executors import Workers
from unibayes.engine.progress import Progress
from unibayes.engine.protocol import (
    API_VERSION,
    Backend,
    Draws,
    Method,
    MethodTable,
    Unavailable,
    deferred,
    hookimpl,
    is_installed,
)
from unibayes.engine.refusals import (
    refuse_fixed_totals,
    refuse_nothing,
    refuse_without_gradients,
)
from unibayes.engine.registry import REGISTRY, backends, version_of
from unibayes.engine.requests import NUTS, Gibbs, Metropolis, Request, as_count
from unibayes.limits import available_cores

__all__ = [
    "API_VERSION",
    "NUTS",
    "ONE_BLAS_THREAD",
    "REGISTRY",
    "Backend",
    "Checkpoint",
    "Context",
    "Draws",
    "Gibbs",
    "Method",
    "MethodTable",
    "Metropolis",
    "Progress",
    "Request",
    "Snapshot",
    "Unavailable",
    "Workers",
    "as_count",
    "available_cores",
    "backends",
    "deferred",
    "describe_run",
    "hookimpl",
    "is_installed",
    "refuse_fixed_totals",
    "refuse_nothing",
    "refuse_without_gradients",
    "resolve_seed",
    "version_of",
]
