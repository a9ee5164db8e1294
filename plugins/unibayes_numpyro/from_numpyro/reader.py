"""Walk a jaxpr, and give each variable that is asked for as an array or an expression."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jax.extend.core import Literal

from unibayes.extend import DataError, Expr, ModelError, UnsupportedError, importing
from unibayes_numpyro.from_numpyro import control_flow, indexing, operations

arrays = importing.arrays
Value = Any
_RULES = operations.RULES | indexing.RULES
_CALLS = (
    *("jit", "pjit", "call", "closed_call", "core_call", "remat", "remat2", "checkpoint"),
    *("custom_jvp_call", "custom_vjp_call"),
)


class Reader:
    """A value that cannot be translated is the error that says why, until something needs it.

    So a model imports if only an unused result is beyond us, such as a key that a scan passes on.
    """

    def __init__(self, jaxpr: Any, args: Sequence[Value]) -> None:
        consts, self.jaxpr = getattr(jaxpr, "consts", ()), getattr(jaxpr, "jaxpr", jaxpr)
        self.values = dict(zip(self.jaxpr.invars, args, strict=True))
        for variable, value in zip(self.jaxpr.constvars, consts, strict=True):
            self.values[variable] = _typed(value, variable)
        self._makers = {x: eqn for eqn in self.jaxpr.eqns for x in eqn.outvars}

    def __call__(self, atom: Any) -> Value:
        if isinstance(value := self.attempt(atom), Exception):
            raise value
        return value

    def attempt(self, atom: Any) -> Value:
        if isinstance(atom, Literal):
            return _typed(atom.val, atom)
        wanted = [atom]
        while wanted:
            if wanted[-1] in self.values:
                wanted.pop()
                continue
            eqn = self._makers[wanted[-1]]
            lacking = [x for x in eqn.invars if not isinstance(x, Literal) and x not in self.values]
            wanted.extend(lacking)
            if not lacking:
                results = _evaluate(eqn, [self.attempt(x) for x in eqn.invars])
                self.values.update(zip(eqn.outvars, results, strict=True))
        return self.values[atom]

    def given(self, variable: Any, value: Value) -> "Reader":
        """A reader in which one variable has another value."""
        stale = {variable}
        for eqn in self.jaxpr.eqns:
            if any(not isinstance(x, Literal) and x in stale for x in eqn.invars):
                stale.update(eqn.outvars)
        other = copy.copy(self)
        other.values = {x: y for x, y in self.values.items() if x not in stale} | {variable: value}
        return other

    def outputs(self) -> list[Value]:
        return [self.attempt(x) for x in self.jaxpr.outvars]


def _evaluate(eqn: Any, args: list[Value]) -> list[Value]:
    try:
        with np.errstate(all="ignore"):
            results = _translate(eqn, args)
            results = results if isinstance(results, list) else [results]
            return [_typed(x, output) for x, output in zip(results, eqn.outvars, strict=True)]
    except (UnsupportedError, ModelError, DataError) as error:
        return [error] * len(eqn.outvars)


def _translate(eqn: Any, args: list[Value]) -> Value:
    name, fault = eqn.primitive.name, next((x for x in args if isinstance(x, Exception)), None)
    is_known = fault is None and not any(isinstance(x, Expr) for x in args)
    if is_known and not all(_kind(x) in "bif" for x in (*eqn.invars, *eqn.outvars)):
        return _by_jax(eqn, args)
    if name in _CALLS:
        body = eqn.params.get("jaxpr") or eqn.params["call_jaxpr"]
        function = function_of(body)
        if fault is None and function in operations.FUNCTIONS:
            return operations.FUNCTIONS[function](eqn, *args)
        if fault is None and function == "odeint" and name == "custom_vjp_call":
            return control_flow.odeint(Reader, eqn, args)
        return Reader(body, args).outputs()
    if name in control_flow.RULES:
        return control_flow.RULES[name](Reader, eqn, args)
    if fault is not None:
        raise fault
    if is_known and (name not in _RULES or name in operations.BETTER_BY_JAX):
        return _by_jax(eqn, args)
    if name not in _RULES:
        raise UnsupportedError(
            f"it uses JAX's operation `{name}`, which has no translation. Write that step with "
            "other operations, or keep unknowns out of it"
        )
    try:
        return _RULES[name](eqn, *args)
    except DataError:
        if is_known:  # JAX's own functions drop elements by indices that are out of range.
            return _by_jax(eqn, args)
        raise


def _by_jax(eqn: Any, args: list[Value]) -> Value:
    """JAX compiles each operation that it runs, so we leave it only those that we lack."""
    pairs = zip(args, eqn.invars, strict=True)
    typed = [x.astype(atom.aval.dtype) if isinstance(x, np.ndarray) else x for x, atom in pairs]
    results = eqn.primitive.bind(*typed, **eqn.params)
    return list(results) if eqn.primitive.multiple_results else results


def function_of(body: Any) -> str | None:
    """The name of the function of JAX's own that a jaxpr is the trace of."""
    name, _, place = getattr(body, "jaxpr", body).debug_info.func_src_info.partition(" at ")
    return name.lstrip("_") if "/jax/" in place.replace("\\", "/") else None


def equations(jaxpr: Any) -> Iterator[Any]:
    """Every equation, those of inner jaxprs too."""
    waiting, seen = [jaxpr], set[int]()
    while waiting:
        for eqn in getattr(inner := waiting.pop(), "jaxpr", inner).eqns:
            yield eqn
            bodies = [
                *eqn.params.get("branches", ()),
                *map(eqn.params.get, ("jaxpr", "call_jaxpr")),
            ]
            waiting += [x for x in bodies if x is not None and id(x) not in seen]
            seen.update(map(id, bodies))


def _kind(atom: Any) -> str:
    return getattr(getattr(atom.aval, "dtype", None), "kind", "?")


def _typed(value: Value, atom: Any) -> Value:
    """Random keys stay as JAX holds them."""
    if isinstance(value, Exception) or _kind(atom) not in "biufc":
        return value
    return arrays.settled(value, atom.aval.dtype)
