"""The installed back ends."""

from collections.abc import Sequence
from dataclasses import dataclass

from unibayes.discovery import Offers, Unavailable, hookspec
from unibayes.engine.protocol import Backend
from unibayes.engine.requests import Request
from unibayes.errors import UnsupportedError


@dataclass(frozen=True)
class BackendInfo:
    """What `ub.backends()` tells of a back end."""

    methods: tuple[str, ...]
    version: str


class Registry(Offers[Backend]):
    noun, hook, shipped = "back end", "unibayes_backends", "native"

    @hookspec
    def unibayes_backends(self) -> Sequence[Backend | Unavailable]:
        """The back ends of a plugin. Import heavy libraries only when one is run."""
        raise NotImplementedError

    def _require_protocol(self, offer: Backend) -> None:
        super()._require_protocol(offer)
        for request in offer.requests:
            if not (isinstance(request, type) and issubclass(request, Request)):
                raise UnsupportedError(
                    f"its `requests` must be subclasses of Request, not {request!r}"
                )
            if not hasattr(request, "name"):
                raise UnsupportedError(f"its request {request.__name__} has no `name`")


REGISTRY = Registry()


def backends() -> dict[str, BackendInfo]:
    """The installed back ends by name, each with its `methods` and `version`.

    >>> "nuts" in ub.backends()["native"].methods
    True
    """
    return {
        name: BackendInfo(tuple(request.name for request in backend.requests), version_of(backend))
        for name, backend in REGISTRY.installed().items()
    }


def version_of(backend: Backend) -> str:
    return str(getattr(backend, "version", "unknown"))
