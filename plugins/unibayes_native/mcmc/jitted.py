"""The inner loops: plain Python, which Numba compiles once for each machine.

Importing Numba and reading its own cache take a second, far longer than most fits. So the machine
code is kept in a file of ours, and a process that finds it there never imports Numba.
"""

import contextlib
import ctypes
import functools
import hashlib
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from unibayes_native.compiler import jit
from unibayes_native.mcmc.intrinsics import DRAWS

# Numba's calling convention: the status is returned, and the result and any error are stored.
_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 3)
_LOCK = threading.Lock()


def entry(function: Callable[..., int]) -> Callable[..., int]:
    """Compile a function that Python calls, without the GIL.

    It takes integers, C-ordered arrays, generators and named tuples of those, and gives an integer.
    """
    loaded: dict[tuple[str, ...], tuple[Any, jit.ObjectCode]] = {}

    @functools.wraps(function)
    def call(*arguments: Any) -> int:
        kinds, words = zip(*_flattened(arguments), strict=True)
        with _LOCK:
            if kinds not in loaded:
                code = _code(function, arguments, kinds)
                loaded[kinds] = _PROTOTYPE(code.address), code
        result, error = ctypes.c_int64(), ctypes.c_void_p()
        packed = np.array([word for some in words for word in some], np.int64)
        if loaded[kinds][0](ctypes.byref(result), ctypes.byref(error), packed.ctypes.data):
            raise RuntimeError(f"The compiled loop {function.__name__} failed.")
        return result.value

    return call


def _flattened(arguments: tuple) -> Iterator[tuple[str, tuple[int, ...]]]:
    """The kind of each argument, and the words from which compiled code rebuilds it."""
    for x in arguments:
        if isinstance(x, tuple):
            yield from _flattened(x)
        elif isinstance(x, np.ndarray):
            if not x.flags.c_contiguous:
                raise ValueError("A compiled loop takes only C-ordered arrays.")
            yield f"{x.dtype.char}{x.ndim}", (x.ctypes.data, *x.shape)
        elif isinstance(x, np.random.Generator):
            yield "generator", (x.bit_generator.ctypes.bit_generator.value or 0,)
        else:
            yield "integer", (x.__index__(),)


def _code(function: Callable[..., int], arguments: tuple, kinds: tuple[str, ...]) -> jit.ObjectCode:
    library = ctypes.CDLL(np.random._generator.__file__)  # type: ignore[attr-defined]
    jit.add_symbols(
        {x: ctypes.cast(library[x], ctypes.c_void_p).value or 0 for x in DRAWS.values()}
    )
    key = _digest(repr((kinds, jit.host())).encode() + _sources()).hex()[:24]
    path = platformdirs.user_cache_path("unibayes") / f"{function.__name__}-{key}.o"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:32] == _digest(stored[32:]):
            return jit.ObjectCode(stored[32:])
    from unibayes_native.mcmc.numba_build import build

    code, stands_alone = build(function, arguments)
    if stands_alone:
        with contextlib.suppress(OSError):  # If nowhere is writable, each process compiles.
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
                file.write(_digest(code) + code)
            Path(file.name).replace(path)
    return jit.ObjectCode(code)


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


@functools.cache
def _sources() -> bytes:
    return b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
