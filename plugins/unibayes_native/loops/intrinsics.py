"""What a loop may call besides other loops. Each also works as plain Python, for tests."""

import ctypes

import numpy as np

DRAWS = {
    "random": "random_standard_uniform",
    "standard_normal": "random_standard_normal",
    "standard_gamma": "random_standard_gamma",
}
"""The methods of a generator that the loops may call, and their names in NumPy's C interface."""

_PROGRAM = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)


def lanes(stop: int) -> range:
    """As `range`, for a loop that takes several turns at once, in vectors.

    The body has no branch, uses its counter only as a last index, and changes an outer variable
    only by `+=`.
    """
    return range(stop)


def run_program(address: int, table: np.ndarray | int, x: np.ndarray, out: np.ndarray) -> None:
    """Call a `Program` by its address, on three arrays. The table may be an address too."""
    pointers = (a.ctypes.data if isinstance(a, np.ndarray) else int(a) for a in (table, x, out))
    _PROGRAM(int(address))(*pointers)
