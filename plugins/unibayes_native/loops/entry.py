"""Call a compiled loop from Python. Its machine code is kept in a file, for later processes."""

import ctypes
import functools
import hashlib
import inspect
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from unibayes.engine.forks import lock_across_forks
from unibayes_native.compiler import code_cache, jit
from unibayes_native.compiler.codegen import ir
from unibayes_native.loops.intrinsics import DRAWS
from unibayes_native.loops.translate import inline
from unibayes_native.loops.values import Array, Generator, as_value, tuple_like

_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)
_LOCK = lock_across_forks()
_KINDS = {np.dtype(np.float64): ir.REAL, np.dtype(np.int64): ir.INT}


def entry(function: Callable[..., int]) -> Callable[..., int]:
    """Compile a function that Python calls, without the GIL.

    It takes integers, C-ordered arrays, generators and named tuples of those, and gives an integer.
    """
    loaded: dict[tuple[str, ...], tuple[Any, jit.ObjectCode]] = {}

    @functools.wraps(function)
    def call(*arguments: Any) -> int:
        found, words = list[str](), list[int]()
        _flatten(arguments, found, words)
        kinds = tuple(found)
        with _LOCK:
            if kinds not in loaded:
                code = _code(function, arguments, kinds)
                loaded[kinds] = _PROTOTYPE(code.address), code
        packed = np.array(words, np.int64)
        return loaded[kinds][0](packed.ctypes.data)

    return call


def _flatten(arguments: tuple, kinds: list[str], words: list[int]) -> None:
    """Add the kind of each argument, and the words from which compiled code rebuilds it."""
    for x in arguments:
        if isinstance(x, np.ndarray):
            if not x.flags.c_contiguous:
                raise ValueError("A compiled loop takes only C-ordered arrays.")
            kinds.append(x.dtype.char * (x.ndim + 1))
            words += (x.ctypes.data, *x.shape)
        elif isinstance(x, tuple):
            _flatten(x, kinds, words)
        elif isinstance(x, np.random.Generator):
            kinds.append("generator")
            words.append(x.bit_generator.ctypes.bit_generator.value or 0)
        else:
            kinds.append("integer")
            words.append(x.__index__())


def _rebuilt(x: Any, words: Iterator[ir.Value]) -> Any:
    if isinstance(x, tuple):
        return tuple_like(x, [_rebuilt(member, words) for member in x])
    if isinstance(x, np.ndarray):
        data = next(words).cast("inttoptr", ir.POINTER)
        return Array(data, tuple(itertools.islice(words, x.ndim)), _KINDS[x.dtype])
    if isinstance(x, np.random.Generator):
        return Generator(next(words).cast("inttoptr", ir.POINTER))
    return next(words)


def _module(function: Callable[..., int], arguments: tuple) -> ir.Module:
    code = ir.Function(ir.Module(), "run", ir.INT, (ir.POINTER, 1))
    words = (code.parameters[0].at(i, ir.INT).load(ir.INT) for i in itertools.count())
    result = inline(code, function, _rebuilt(arguments, words))
    code.line(f"ret {as_value(code, result, ir.INT)}")
    return code.module


def _code(function: Callable[..., int], arguments: tuple, kinds: tuple[str, ...]) -> jit.ObjectCode:
    library = ctypes.CDLL(np.random._generator.__file__)  # type: ignore[attr-defined]
    jit.add_symbols(
        {x: ctypes.cast(library[x], ctypes.c_void_p).value or 0 for x in DRAWS.values()}
    )
    folders = (Path(x).parent for x in (inspect.getfile(function), ir.__file__, __file__))
    key = repr((kinds, jit.host())).encode() + b"".join(map(_sources, folders))
    name = f"{function.__name__}-{hashlib.sha256(key).hexdigest()[:24]}.o"
    if (code := code_cache.load(name)) is None:
        code = jit.object_code(_module(function, arguments))
        code_cache.store(name, code)
    return jit.ObjectCode(code)


@functools.cache
def _sources(folder: Path) -> bytes:
    return b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))
