"""The instructions for each elementwise operation, on scalars and vectors alike."""

import operator
from collections.abc import Callable
from functools import partial

from unibayes_native.compiler.codegen import normal_tails, special
from unibayes_native.compiler.codegen.foreign import libm, scipy_special
from unibayes_native.compiler.codegen.ir import BOOL, REAL, Value


def as_real(x: Value) -> Value:
    return x.choose(1.0, 0.0) if x.kind == BOOL else x


def as_mask(x: Value) -> Value:
    return x.differs(0) if x.kind == REAL else x


def compute(op: str, args: list[Value]) -> Value:
    """One operation. Truth values stay masks until arithmetic needs them as numbers."""
    if op == "where":
        return as_mask(args[0]).choose(as_real(args[1]), as_real(args[2]))
    if op in _ON_MASKS:
        return _ON_MASKS[op](*map(as_mask, args))
    if op == "times" and BOOL in (args[0].kind, args[1].kind):
        mask, other = args if args[0].kind == BOOL else args[::-1]
        return mask.choose(as_real(other), 0.0)
    return _ON_REALS[op](*map(as_real, args))


_ON_MASKS: dict[str, Callable[..., Value]] = {
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_not": operator.invert,
}

_ON_REALS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "times": lambda a, b: (a.differs(0) & b.differs(0)).choose(a * b, 0.0),
    "divide": operator.truediv,
    "quotient": operator.truediv,
    "negative": operator.neg,
    "abs": abs,
    "square": lambda x: x * x,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "floor": lambda x: x.intrinsic("floor"),
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": Value.equals,
    "not_equal": Value.differs,
    "exp": special.exp,
    "decay": special.decay,
    "expm1": special.expm1,
    "log": special.log,
    "log1p": special.log1p,
    "tanh": special.tanh,
    "lgamma": special.lgamma,
    "digamma": special.digamma,
    "erf": normal_tails.erf,
    "erfc": normal_tails.erfc,
    "log_ndtr": normal_tails.log_ndtr,
    "zeta": special.zeta,
    "power": partial(libm, "pow"),
    "sin": partial(libm, "sin"),
    "cos": partial(libm, "cos"),
    "arctan": partial(libm, "atan"),
    **{name: partial(scipy_special, name) for name in ("gammainc", "gammaincc", "betainc")},
}
