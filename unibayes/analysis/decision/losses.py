"""Losses by name."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from unibayes.errors import ModelError, suggest

Loss: TypeAlias = Callable[[Any, Any], Any]
"""`loss(theta, action)`: the cost of an action when theta is true."""

_NAMED: dict[str, Loss] = {
    "squared": lambda theta, action: np.square(np.subtract(theta, action, dtype=float)),
    "absolute": lambda theta, action: np.abs(np.subtract(theta, action, dtype=float)),
    "zero_one": np.not_equal,
}


def as_loss(loss: str | Loss) -> Loss:
    if callable(loss):
        return loss
    if not isinstance(loss, str) or loss not in _NAMED:
        raise ModelError(
            f"`loss` must be a name or a function loss(theta, action), not {loss!r}. "
            f"{suggest(loss, _NAMED)}"
        )
    return _NAMED[loss]
