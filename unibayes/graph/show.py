"""Print an expression as a formula."""

from collections.abc import Mapping

import numpy as np

from unibayes.graph.elementwise import ELEMENTWISE
from unibayes.graph.expr import Expr, Shape

# The sign, and how tightly it binds.
_INFIX: dict[str, tuple[str, float]] = {
    "logical_or": ("|", 0.5),
    "logical_and": ("&", 1),
    "less": ("<", 0),
    "less_equal": ("<=", 0),
    "equal": ("==", 0),
    "not_equal": ("!=", 0),
    "add": ("+", 2),
    "subtract": ("-", 2),
    "multiply": ("*", 3),
    "times": ("*", 3),
    "divide": ("/", 3),
    "matmul": ("@", 3),
    "power": ("**", 5),
}
_UNARY, _ATOM = 4, 6
_MOST_NODES = 80


def show(x: Expr, names: Mapping[Expr, str] | None = None) -> str:
    """`x` as text, with `names` standing for the nodes they name and "..." for what is too much."""
    return _Printer(names or {}).text(x, 0, broadcasts=True)


def show_array(array: np.ndarray) -> str:
    if array.ndim == 0:
        return f"{float(array):.6g}"
    if array.ndim == 1 and array.size <= 6:
        return "[" + ", ".join(map(show_array, array)) + "]"
    return f"<{' x '.join(map(str, array.shape))} values>"


class _Printer:
    def __init__(self, names: Mapping[Expr, str]) -> None:
        self.names = names
        self.budget = _MOST_NODES

    def text(self, x: Expr, context: float, *, broadcasts: bool = False) -> str:
        """`broadcasts` says that what takes `x` would broadcast it anyway."""
        while x not in self.names and (x.op == "detach" or (broadcasts and x.op == "broadcast")):
            x = x.args[0]
        self.budget -= 1
        text, binding = self._formula(x) if self.budget > 0 else ("...", _ATOM)
        return f"({text})" if binding < context else text

    def _formula(self, x: Expr) -> tuple[str, float]:
        if x in self.names:
            return self.names[x], _ATOM
        if x.op == "reshape" and (operands := self._vector_product(x)):
            return self._infix("matmul", *operands)
        if x.op == "reshape" and x.args[0].op == "broadcast" and x.args[0].args[0].shape == x.shape:
            return self._formula(x.args[0].args[0])
        if x.op in _INFIX:
            return self._infix(x.op, *x.args)
        if x.op in ("negative", "logical_not"):
            return "-~"[x.op != "negative"] + self.text(x.args[0], _UNARY), _UNARY
        text = self._atom(x)
        return text, _UNARY if text.startswith("-") else _ATOM

    def _infix(self, op: str, a: Expr, b: Expr) -> tuple[str, float]:
        sign, binding = _INFIX[op]
        broadcasts = op != "matmul" and not (a.op == b.op == "broadcast" and _is_spread(a, b))
        left = self.text(a, binding + 0.1 * (op == "power" or not binding), broadcasts=broadcasts)
        return f"{left} {sign} {self.text(b, binding + 0.1, broadcasts=op != 'matmul')}", binding

    def _vector_product(self, x: Expr) -> list[Expr]:
        """The operands as they were written, if `x` is a matrix product with a vector."""
        (product,) = x.args
        if product.op != "matmul" or product.ndim != 2 or product in self.names:
            return []
        operands, shape = list(product.args), list(product.shape)
        for i in (1, 0):
            if shape[i] == 1 and operands[i].op == "reshape" and operands[i].args[0].ndim == 1:
                operands[i] = operands[i].args[0]
                del shape[i]
        return operands if tuple(shape) == x.shape else []

    def _atom(self, x: Expr) -> str:
        match x.op:
            case "variable":
                return x.detail
            case "constant":
                return x.detail.name or show_array(x.detail.array)
            case "take":
                return f"{self.text(x.args[0], _ATOM)}[{self.text(x.args[1], 0)}]"
            case "slice":
                return self._subscript(x, x.shape) or "..."
            case "reshape":
                sizes = ", ".join(map(str, x.shape)) or "()"
                subscript = self._subscript(x.args[0], x.shape)
                return subscript or f"{self.text(x.args[0], _ATOM)}.reshape({sizes})"
            case "broadcast":
                return f"broadcast_to({self.text(x.args[0], 0)}, {x.shape})"
            case "transpose":
                is_reversal = x.detail == tuple(range(x.ndim))[::-1]
                return self.text(x.args[0], _ATOM) + (
                    ".T" if is_reversal else f".transpose{x.detail}"
                )
            case "odeint":
                return f"odeint(..., {self.text(x.args[0], 0)}, ...)"
            case "item":
                return self.text(x.args[0], 0)
        shown = [self.text(arg, 0, broadcasts=x.op in ELEMENTWISE) for arg in x.args[:8]]
        operands = ", ".join(shown + ["..."] * (len(x.args) > 8))
        operands = f"[{operands}]" if x.op == "concatenate" else operands
        if x.op in ("sum", "max") and x.ndim:
            operands += f", axis={x.detail[0] if len(x.detail) == 1 else x.detail}"
        elif x.op in ("cumsum", "concatenate") and x.ndim > 1:
            operands += f", axis={x.detail}"
        return f"{x.op}({operands})"

    def _subscript(self, x: Expr, shape: Shape) -> str | None:
        """`x` in this shape, if that only adds or drops axes of size 1."""
        if [n for n in x.shape if n != 1] != [n for n in shape if n != 1]:
            return None
        is_slice = x.op == "slice" and (x not in self.names)
        whole = x.args[0] if is_slice else x
        ranges = x.detail if is_slice else [range(size) for size in x.shape]
        key, sizes = [], list(shape)
        for positions, size in zip(ranges, whole.shape, strict=True):
            while len(positions) != 1 and sizes[0] == 1:
                key.append("None")
                del sizes[0]
            if sizes[:1] == [len(positions)]:
                key.append(_show_range(positions, size))
                del sizes[0]
            else:
                key.append(str(positions.start))
        return f"{self.text(whole, _ATOM)}[{', '.join(key + ['None'] * len(sizes))}]"


def _is_spread(a: Expr, b: Expr) -> bool:
    """Whether two broadcasts go beyond the shape that their operands would give together."""
    return np.broadcast_shapes(a.args[0].shape, b.args[0].shape) != a.shape


def _show_range(positions: range, size: int) -> str:
    stop = "" if positions.stop in (size, -1) else positions.stop
    start = "" if positions.start == (0 if positions.step > 0 else size - 1) else positions.start
    return f"{start}:{stop}" + (f":{positions.step}" if positions.step != 1 else "")
