"""The gate of every call that takes a model, and the hook by which a plugin widens it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from unibayes.discovery import Offers, Unavailable, hookspec
from unibayes.errors import ModelError, UnsupportedError
from unibayes.language.model import Factor, Model


class Importer(Protocol):
    """Turns the models of another library into ours."""

    @property
    def name(self) -> str: ...

    @property
    def api_version(self) -> int: ...

    def accepts(self, source: object) -> bool:
        """Whether this is a model of its library. It is asked of any object, so imports nothing."""

    def convert(self, source: Any, *, to_predict: bool = False) -> Model:
        """The model as it stands now. If `to_predict`, its outcomes' values may be stale."""


class Importers(Offers[Importer]):
    noun, hook = "importer", "unibayes_importers"

    @hookspec
    def unibayes_importers(self) -> Sequence[Importer | Unavailable]:
        """The importers of a plugin."""
        raise NotImplementedError

    def _require_protocol(self, offer: Importer) -> None:
        super()._require_protocol(offer)
        for method in ("accepts", "convert"):
            if not callable(getattr(offer, method, None)):
                raise UnsupportedError(f"its importer {offer.name!r} has no `{method}`")


IMPORTERS = Importers()


def require_model(model: object, *, to_predict: bool = False) -> Model:
    """`model` if it is ours, else what an importer makes of it. Use the result from then on."""
    if isinstance(model, Model):
        return model
    for importer in IMPORTERS.installed().values():
        if importer.accepts(model):
            return importer.convert(model, to_predict=to_predict)
    advice = ": call it with its data first, or give a NumPyro function to ub.from_numpyro"
    raise ModelError(
        f"A Model is needed, not {type(model).__name__!r}{advice if callable(model) else ''}."
    )


@dataclass(frozen=True, eq=False)
class Potential(Factor):
    """An imported factor. It counts as prior, but its source does not say that it is."""


def require_known_roles(model: Model, purpose: str) -> None:
    """Refuse a use that tells the likelihood from the prior, while a term may be either."""
    potentials = [site for site in model.factors if isinstance(site, Potential)]
    if names := [site.name for site in potentials if not site.value.is_known]:
        raise UnsupportedError(
            f"{purpose} must know whether the imported term {names[0]!r} is part of the likelihood "
            f"or of the prior. Pass ub.as_likelihood(model, {names}), naming only those that are "
            "likelihood."
        )
