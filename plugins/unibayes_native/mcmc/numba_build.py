"""Compile an inner loop with Numba, to machine code that needs nothing of Numba's to run."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import (
    intrinsic,
    models,
    overload,
    overload_method,
    register_jitable,
    register_model,
)

from unibayes_native.compiler import jit
from unibayes_native.mcmc.intrinsics import DRAWS, INNER, run_program

# With no runtime, nothing can allocate and no reference is counted. Only sums are reordered.
_OPTIONS = {
    "_nrt": False,
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
_WITHOUT_NUMBA = {*DRAWS.values(), "exp", "log", "log1p", "floor", "sqrt"}
_WORDS = types.CPointer(types.int64)


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
    """NUMBA_DISABLE_JIT is for debugging other code. These loops cannot run as Python."""
    numba.config.reload_config()
    was_disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, False
    try:
        yield
    finally:
        numba.config.DISABLE_JIT = was_disabled


@_compiling()
def build(function: Callable[..., int], arguments: tuple) -> tuple[bytes, bool]:
    """Object code for such arguments, and whether another process could load it."""
    for callee in (*INNER, function):
        _register(callee)
    rebuild = _rebuilder(_type_of(arguments))
    run = numba.njit(types.int64(_WORDS), **_OPTIONS)(lambda words: function(*rebuild(words)))
    (signature, compiled), *_ = run.overloads.items()
    code, needs = jit.object_code(run.inspect_llvm(signature), compiled.fndesc.mangled_name)
    return code, needs <= _WITHOUT_NUMBA


@functools.cache
def _register(function: Callable[..., Any]) -> None:
    register_jitable(forceinline=True, **_OPTIONS)(function)


class _Generator(types.Opaque):
    """A pointer to a NumPy bit generator."""


_GENERATOR = _Generator("unibayes_generator")
register_model(_Generator)(models.OpaqueModel)
_uniform = types.ExternalFunction(DRAWS["random"], types.float64(_GENERATOR))
_normal = types.ExternalFunction(DRAWS["standard_normal"], types.float64(_GENERATOR))
_gamma = types.ExternalFunction(DRAWS["standard_gamma"], types.float64(_GENERATOR, types.float64))
_method = functools.partial(overload_method, _Generator, jit_options=_OPTIONS)
_method("random")(lambda rng: lambda rng: _uniform(rng))
_method("standard_normal")(lambda rng: lambda rng: _normal(rng))
_method("standard_gamma")(lambda rng, shape: lambda rng, shape: _gamma(rng, shape))


def _type_of(x: Any) -> Any:
    if isinstance(x, tuple):
        return types.BaseTuple.from_types([_type_of(part) for part in x], type(x))
    if isinstance(x, np.ndarray):
        return types.Array(numba.from_dtype(x.dtype), x.ndim, "C")
    return _GENERATOR if isinstance(x, np.random.Generator) else types.int64


def _rebuilder(whole: Any) -> Any:
    """An intrinsic from the words that `jitted` packs to a value of this type."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = ir.IntType(64)
        words = (builder.load(builder.gep(args[0], [word(i)])) for i in itertools.count())

        def value(kind: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                return context.make_tuple(builder, kind, [value(part) for part in kind])
            if kind == _GENERATOR:
                return builder.inttoptr(next(words), context.get_value_type(kind))
            if not isinstance(kind, types.Array):
                return next(words)
            array = context.make_array(kind)(context, builder)
            data = builder.inttoptr(next(words), array.data.type)
            shape, size = list(itertools.islice(words, kind.ndim)), word(kind.dtype.bitwidth // 8)
            strides = list(itertools.accumulate(shape[:0:-1], builder.mul, initial=size))[::-1]
            context.populate_array(
                array, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None
            )
            return array._getvalue()

        return value(whole)

    return intrinsic(lambda typing_context, words: (whole(words), generate))


@intrinsic
def _call(typing_context: Any, address: Any, table: Any, x: Any, out: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pairs = zip(signature.args[1:], args[1:], strict=True)
        pointers = [
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Array)
            else builder.inttoptr(value, ir.IntType(8).as_pointer())
            for kind, value in pairs
        ]
        prototype = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
        builder.call(builder.inttoptr(args[0], prototype.as_pointer()), pointers)

    return numba.void(address, table, x, out), generate


overload(run_program, jit_options=_OPTIONS | {"forceinline": True})(
    lambda address, table, x, out: lambda address, table, x, out: _call(address, table, x, out)
)
