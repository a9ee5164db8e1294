"""What a back end is."""

import importlib.util
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from unibayes.discovery import API_VERSION, Unavailable, hookimpl
from unibayes.engine.context import Context
from unibayes.engine.refusals import refuse_without_gradients
from unibayes.engine.requests import Request
from unibayes.language import Model
from unibayes.results import Problem

__all__ = [
    "API_VERSION",
    "Backend",
    "Draws",
    "Method",
    "MethodTable",
    "Unavailable",
    "deferred",
    "hookimpl",
    "is_installed",
]


@dataclass(frozen=True)
class Draws:
    """What a back end gives back: plain arrays with (chain, draw) axes in front."""

    values: Mapping[str, np.ndarray]
    """Each latent, in its own support."""
    stats: Mapping[str, np.ndarray] = field(default_factory=dict)
    """By ArviZ's names. `lp` is the log joint with no Jacobian; the core adds it if absent."""
    attrs: Mapping[str, Any] = field(default_factory=dict)
    """More to record in `posterior.attrs`."""
    notes: Sequence[str] = ()
    """What a reader of a cross-check should know, such as terms that share the core's code."""
    interrupted: bool = False
    problems: Sequence[Problem | tuple[str, str, str]] = ()
    """(variable, cause, remedy) for each fault that the method found; `diagnose` repeats them."""
    groups: Mapping[str, Mapping[str, tuple[tuple[str, ...], np.ndarray]]] = field(
        default_factory=dict
    )
    """More groups for the result, such as a trace: each maps names to (dims, values)."""


class Backend(Protocol):
    """A back end. It may also have `version`, `export(model)`, `compile(model)`; `resumable`:
    those of its requests for which it uses `context.checkpoint`; and `splits_steps`, if a higher
    `target_accept` would not mend a divergence of its NUTS."""

    @property
    def name(self) -> str: ...

    @property
    def api_version(self) -> int: ...

    @property
    def requests(self) -> Sequence[type[Request]]:
        """The methods that it runs. It may bring its own."""

    def refuses(self, model: Model, request: Any) -> str | None:
        """Why it cannot run this request on this model, or None if it can."""

    def run(self, model: Model, request: Any, context: Context) -> Draws: ...

    def log_density(self, model: Model, point: Mapping[str, np.ndarray]) -> float:
        """The log joint at a value of every latent, with no Jacobian."""


def is_installed(library: str) -> bool:
    """Whether a library could be imported, without importing it."""
    if library in sys.modules:  # ArviZ puts lazy modules there, which `find_spec` would wake.
        return sys.modules[library] is not None
    return importlib.util.find_spec(library) is not None


def deferred(module: str, name: str) -> Callable[..., Any]:
    """A function whose module is imported at the first call. A fit pays only for its own method."""
    return lambda *args, **options: getattr(importlib.import_module(module), name)(*args, **options)


@dataclass(frozen=True)
class Method:
    """One method of a back end."""

    request: type[Request]
    module: str | Callable[[Model, Any, Context], Draws]
    """A module that has `run(model, request, context)`, to be imported only when it is run; or
    such a function itself."""
    refuses: Callable[[Model, Any], str | None] = lambda model, request: refuse_without_gradients(
        model
    )


class MethodTable:
    """A base for a back end of several methods, which gives it `requests`, `refuses` and `run`."""

    api_version = API_VERSION
    methods: Sequence[Method] = ()

    @property
    def requests(self) -> tuple[type[Request], ...]:
        return tuple(method.request for method in self.methods)

    def refuses(self, model: Model, request: Request) -> str | None:
        return self._method(request).refuses(model, request)

    def run(self, model: Model, request: Request, context: Context) -> Draws:
        module = self._method(request).module
        run = importlib.import_module(module).run if isinstance(module, str) else module
        return run(model, request, context)

    def _method(self, request: Request) -> Method:
        return self.methods[self.requests.index(type(request))]
