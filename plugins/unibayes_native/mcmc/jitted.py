"""The inner loops: plain Python, which Numba compiles once for each machine.

Importing Numba and reading its own cache take a second, far longer than most fits. So the machine
code is kept in a file of ours, and a process that finds it there never imports Numba.
"""

import ctypes
import functools
import hashlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from unibayes.engine.forks import lock_across_forks
from unibayes.results import version
from unibayes_native.compiler import code_cache, jit
from unibayes_native.mcmc.intrinsics import DRAWS

# Numba's calling convention: the status is returned, and the result and any error are stored.
_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 3)
_LOCK = lock_across_forks()
_NOT_IN_THE_CODE = {"NUMBA_CACHE_DIR", "NUMBA_DISABLE_JIT", "NUMBA_NUM_THREADS"}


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
    setting = repr((kinds, jit.host(), _numba_setting())).encode()
    name = f"{function.__name__}-{hashlib.sha256(setting + _sources()).hexdigest()[:24]}.o"
    if (code := code_cache.load(name)) is None:
        from unibayes_native.mcmc.numba_build import build

        code, stands_alone = build(function, arguments)
        if stands_alone:
            code_cache.store(name, code)
    return jit.ObjectCode(code)


def _numba_setting() -> tuple:
    """Numba's version and all that configures it, found without importing it."""
    variables = {k: v for k, v in os.environ.items() if k.startswith("NUMBA_")}
    file = Path(".numba_config.yaml")
    return (
        version("numba"),
        sorted((k, v) for k, v in variables.items() if k not in _NOT_IN_THE_CODE),
        os.path.isfile(file) and file.read_bytes(),
    )


@functools.cache
def _sources() -> bytes:
    return b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
