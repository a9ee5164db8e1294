"""Match the user's method and options to a request that a back end will run."""

import dataclasses
from typing import Any

from unibayes.density import why_no_likelihood
from unibayes.engine import NUTS, REGISTRY, Backend, Gibbs, Request
from unibayes.errors import ModelError, UnsupportedError, suggest
from unibayes.language import Model

Method = Request | type[Request] | str | None


def as_request(model: Model, method: Method, backend: Backend, options: dict[str, Any]) -> Request:
    if isinstance(method, Request):
        return dataclasses.replace(method, **options)
    if method is None:
        default = Gibbs if any(latent.is_discrete for latent in model.latents) else NUTS
        method = default if default in backend.requests else backend.requests[0]
    if isinstance(method, str):
        method = _by_name(method, backend)
    if not (isinstance(method, type) and issubclass(method, Request)):
        raise ModelError(f"A method is a request such as ub.NUTS(), or its name, not {method!r}.")
    return method(**options)


def _by_name(name: str, backend: Backend) -> type[Request]:
    known = {request.name: request for request in backend.requests}
    if name.lower() not in known:
        known = {r.name: r for other in REGISTRY.installed().values() for r in other.requests}
    if name.lower() not in known:
        raise UnsupportedError(f"There is no method {name!r}. {suggest(name, known)}")
    return known[name.lower()]


def require_support(model: Model, request: Request, backend: Backend) -> None:
    """Raise if the back end refuses, naming those that would not."""
    if request.needs_likelihood and (reason := why_no_likelihood(model)):
        raise UnsupportedError(f"{request.name} needs a likelihood, and {reason}.")
    weighted = [x.name for x in model.observed if x.weights is not None]
    if weighted and not request.takes_weights:
        raise UnsupportedError(
            f"{request.name} takes no weights, and {weighted[0]!r} has some. Repeat its rows "
            "instead, or use NUTS, MLE or ADVI."
        )
    reason = _refusal(model, request, backend)
    if reason is None:
        return
    able = [n for n, other in REGISTRY.installed().items() if not _refusal(model, request, other)]
    advice = f"These back ends can: {', '.join(able)}." if able else "No installed back end can."
    raise UnsupportedError(
        f"The back end {backend.name!r} cannot run {request.name} on {model.name!r}: "
        f"{reason}. {advice}"
    )


def _refusal(model: Model, request: Request, backend: Backend) -> str | None:
    if type(request) not in backend.requests:
        return f"its methods are {', '.join(kind.name for kind in backend.requests)}"
    return backend.refuses(model, request)
