"""What an inner loop may call: other inner functions, a compiled model and a generator."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])

INNER: list[Callable[..., Any]] = []
DRAWS = {
    "random": "random_standard_uniform",
    "standard_normal": "random_standard_normal",
    "standard_gamma": "random_standard_gamma",
}
"""The methods of a generator that the loops may call, and their names in NumPy's C interface."""


def inner(function: F) -> F:
    """Mark a function that only compiled functions call."""
    INNER.append(function)
    return function


def run_program(address: int, table: np.ndarray | int, x: np.ndarray, out: np.ndarray) -> None:
    """Call a `Program` by its address, on three arrays. The table may be an address too."""
    raise NotImplementedError("Only compiled code can call this.")
