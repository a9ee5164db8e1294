"""What can be proved about a node's values: that they are finite, and between which bounds.

Overflow and underflow are set aside: `exp(x)` counts as finite and positive for finite x.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from unibayes.graph.elementwise import ELEMENTWISE, LOGICAL
from unibayes.graph.expr import Expr
from unibayes.graph.traverse import topological

TINY = 1e-300
ALMOST_ONE = 1 - 2**-53


class Range(NamedTuple):
    """Closed bounds on finite values; an infinite bound means only that there is none."""

    low: float = -math.inf
    high: float = math.inf


class Ranges:
    """Ranges of nodes, worked out on demand. None stands for "may be NaN or infinite"."""

    def __init__(self, known: Mapping[Expr, Range]) -> None:
        self._ranges: dict[Expr, Range | None] = dict(known)

    def __getitem__(self, x: Expr) -> Range | None:
        if x not in self._ranges:
            for node in topological([x], stop=self._ranges):
                self._ranges[node] = _derive(node, [self._ranges[arg] for arg in node.args])
        return self._ranges[x]

    def is_finite(self, x: Expr) -> bool:
        return self[x] is not None

    def always_holds(self, condition: Expr) -> bool:
        """Whether the ranges prove a comparison, or a conjunction of them, true."""
        if condition.op in ("logical_and", "broadcast"):
            return all(map(self.always_holds, condition.args))
        if condition.op not in ("less", "less_equal"):
            return condition.op == "constant" and bool(condition.detail.array.all())
        a, b = (self[arg] for arg in condition.args)
        return bool(a and b and (a.high < b.low or (condition.op != "less" and a.high <= b.low)))

    def is_nonzero(self, x: Expr) -> bool:
        bounds = self[x]
        return bounds is not None and (bounds.low > 0 or bounds.high < 0)

    def is_positive(self, x: Expr) -> bool:
        bounds = self[x]
        return bounds is not None and bounds.low > 0


def _derive(node: Expr, args: list[Range | None]) -> Range | None:
    if node.op == "constant":
        return _of_data(node.detail.array)
    if node.op in LOGICAL:
        return Range(0, 1)
    rule = _RULES.get(node.op)
    if rule is None or None in args:
        return None
    return rule(*args)


def _of_data(array: np.ndarray) -> Range | None:
    if array.size == 1:
        number = float(array.item())
        return Range(number, number) if math.isfinite(number) else None
    low, high = (float(array.min()), float(array.max())) if array.size else (0.0, 0.0)
    if not (math.isfinite(low) and math.isfinite(high)):
        return None
    # Only the sign, so that new data of the same kind leads to the same rewrites.
    return Range(TINY if low > 0 else 0 if low == 0 else -math.inf)


def _product(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0.0 for x in a for y in b]
    return Range(max(min(corners), TINY if min(a.low, b.low) > 0 else -math.inf), max(corners))


def _quotient(a: Range, b: Range) -> Range | None:
    return _product(a, Range(max(1 / b.high, TINY), 1 / b.low)) if b.low > 0 else None


def _increasing(op: str, above: float = -math.inf, within: Range = Range()) -> Callable:  # noqa: B008
    def rule(x: Range) -> Range | None:
        if x.low <= above and above > -math.inf:
            return None
        with np.errstate(all="ignore"):
            ends = ELEMENTWISE[op].compute(np.array(x, dtype=float)).tolist()
        low, high = (min(max(end, within.low), within.high) for end in ends)
        return Range(min(low, 1 / TINY), high)

    return rule


def _unsigned(x: Range) -> Range:
    return Range(TINY if x.low > 0 else 0)


def _union(*parts: Range) -> Range:
    return Range(min(part.low for part in parts), max(part.high for part in parts))


def _total(x: Range, *indices: Range) -> Range:
    return Range(0) if x.low >= 0 else Range()


_POSITIVE = Range(TINY)
_RULES: dict[str, Callable[..., Range | None]] = {
    "add": lambda a, b: Range(a.low + b.low, a.high + b.high),
    "subtract": lambda a, b: Range(a.low - b.high, a.high - b.low),
    "negative": lambda x: Range(-x.high, -x.low),
    "multiply": _product,
    "times": _product,
    "divide": _quotient,
    "power": lambda a, b: (
        _POSITIVE if a.low > 0 else Range() if b.low == b.high and b.low in (1, 2, 3, 4) else None
    ),
    "square": _unsigned,
    "abs": _unsigned,
    "sqrt": lambda x: _unsigned(x) if x.low >= 0 else None,
    "exp": _increasing("exp", within=_POSITIVE),
    "decay": lambda x: Range(TINY, 1),  # exp(-|x|), of which the compiler makes the next two.
    "softplus": _increasing("softplus", within=_POSITIVE),
    "sigmoid": _increasing("sigmoid", within=Range(TINY, ALMOST_ONE)),
    "log": _increasing("log", above=0),
    "log1p": _increasing("log1p", above=-1),
    **{op: _increasing(op) for op in ("expm1", "tanh", "arctan", "erf", "floor", "log_ndtr")},
    **dict.fromkeys(("sin", "cos"), lambda x: Range(-1, 1)),
    **dict.fromkeys(("lgamma", "digamma"), lambda x: Range() if x.low > 0 else None),
    "logaddexp": lambda a, b: Range(),
    "maximum": lambda a, b: Range(max(a.low, b.low), max(a.high, b.high)),
    "minimum": lambda a, b: Range(min(a.low, b.low), min(a.high, b.high)),
    "where": lambda condition, a, b: _union(a, b),
    **dict.fromkeys(("detach", "broadcast", "reshape", "transpose", "slice", "max"), _union),
    "concatenate": _union,
    "take": lambda x, index: x,
    "pad": lambda x: _union(x, Range(0, 0)),
    "scatter": _total,
    **dict.fromkeys(("sum", "cumsum"), lambda x: _unsigned(x) if x.low >= 0 else Range()),
    "matmul": lambda a, b: _total(_product(a, b)),
}
