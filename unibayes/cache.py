"""Keep what a back end built for a model, so that a second run starts at once."""

import functools
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# An entry holds its model, so the bound is also a bound on the data that stays alive.
_MODELS_KEPT = 8


def per_model(build: Callable[..., T]) -> Callable[..., T]:
    """Remember `build(model, *hashable)` for the last few models."""
    return functools.lru_cache(maxsize=_MODELS_KEPT)(build)
