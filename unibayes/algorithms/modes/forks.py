"""The components of a density, as its graph shows them, and where each would put the mode.

A mixture, a `logaddexp`, a sum over a discrete latent and the log of a sum of exponentials are all
forks: terms that follow whichever of their branches is highest. With a fork pinned to one branch,
an ascent feels that branch from any distance, however narrow it is. A user's `where` is a fork too.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from unibayes import dist, graph
from unibayes import math as m
from unibayes.cache import per_model
from unibayes.density import Unconstrained
from unibayes.density.terms import add_up
from unibayes.engine.compiler import LogDensity, native_compiler
from unibayes.errors import UnsupportedError
from unibayes.graph import Expr
from unibayes.language import Model

_FREE = -1.0
_FEW_ROWS = 32  # With more rows than this and than unknowns, no one row makes a mode.
_MOST_FORKS, _MOST_COMBINATIONS = 64, 16
_LINEAR = {"add", "broadcast", "concatenate", "reshape", "slice", "sum", "take", "transpose"}
_PRODUCTS = {"multiply", "times"}


@dataclass(frozen=True, eq=False)
class _Fork:
    node: Expr
    branches: Expr
    """What the node is where each is the highest, on a last axis."""
    within: tuple[tuple[Expr, int], ...]
    """The forks above it, and the branch of each that leads here."""


@dataclass(frozen=True, eq=False)
class _Pinned(LogDensity):
    density: LogDensity
    change: Callable[[np.ndarray], np.ndarray]
    """From coordinates and a pinning to the change in log density, and its gradient."""
    size: int
    pinning: np.ndarray | None
    """With none, each row ends in its own, along which the density has no slope."""

    def value_and_grad(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, own = np.hsplit(x, [self.size])
        pins = own if self.pinning is None else np.tile(self.pinning, (len(x), 1))
        (values, slopes), change = self.density.value_and_grad(x), self.change(np.hstack([x, pins]))
        return values + change[:, 0], np.hstack([slopes + change[:, 1:], np.zeros_like(own)])

    def hessian(self, x: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class Forks:
    """A pinning is a row with the branch that each element of each fork must take, or -1."""

    def __init__(self, space: Unconstrained, terms: list[Expr], forks: list[_Fork]) -> None:
        self._forks, self._size = forks, space.size
        used = set(graph.variables(terms))
        self.latents = {x.latent.name for x in space.blocks if x.free in used}
        pins = {x.node: graph.variable("pin", x.node.shape) for x in forks}
        edges = np.cumsum([0, *(x.size for x in pins.values())])
        self._elements = {x: np.arange(*edges[i : i + 2]) for i, x in enumerate(pins)}
        self._width = int(edges[-1])
        change = add_up(_pinned(terms, forks, pins)) - add_up(terms)
        outputs = [change, *graph.gradient(change, space.inputs)]
        self._change = native_compiler().program([*space.inputs, *pins.values()], outputs)

    @property
    def is_listed(self) -> bool:
        """Whether `combinations` has every component of the density."""
        counts = [x.branches.shape[-1] if x.node.size == 1 else math.inf for x in self._forks]
        return math.prod(counts) <= _MOST_COMBINATIONS

    def combinations(self) -> np.ndarray:
        """The pinnings of all the forks of one element at once, or of as many as can be listed."""
        rows = np.full((1, self._width), _FREE)
        for fork in self._forks:
            if fork.node.size == 1 and len(rows) * fork.branches.shape[-1] <= _MOST_COMBINATIONS:
                rows = np.repeat(rows, count := fork.branches.shape[-1], 0)
                rows[:, self._elements[fork.node][0]] = np.arange(len(rows)) % count
        return rows[: len(rows) * (len(rows) > 1)]

    def whole(self) -> np.ndarray:
        """The pinnings that send all the elements of one fork down one branch."""
        ways = [(x, slice(None), k) for x in self._forks for k in range(x.branches.shape[-1])]
        return self._pinnings(ways)

    def single(self, most: int, rng: np.random.Generator) -> np.ndarray:
        """Those that pin one element of a fork that has several; or so many, picked by chance."""
        shapes = {x: (x.node.size, x.branches.shape[-1]) for x in self._forks if x.node.size > 1}
        ways = [(x, i, k) for x, shape in shapes.items() for i, k in np.ndindex(shape)]
        return self._pinnings([ways[i] for i in rng.permutation(len(ways))[:most]])

    def pinned(self, density: LogDensity, pinning: np.ndarray | None = None) -> LogDensity:
        return _Pinned(density, self._change, self._size, pinning)

    def _pinnings(self, ways: list) -> np.ndarray:
        rows = np.full((len(ways), self._width), _FREE)
        for row, (fork, element, branch) in zip(rows, ways, strict=True):
            for node, k in (*fork.within, (fork.node, branch)):
                own = self._elements[node]
                row[own[element] if node.size == fork.node.size else own] = k
        return rows


@per_model
def forks_of(space: Unconstrained) -> Forks | None:
    """None for most models, which then compile nothing more."""
    terms, forks = [], dict[Expr, _Fork]()
    has_pieces = _has_pieces(space.model)
    for term in [] if space.fixed else _parts(space.log_prior + space.log_likelihood):
        found = list(_forks(term, max(_FEW_ROWS, space.size), has_pieces))
        # The fork that ends a forward algorithm is only over the last state.
        if found and all(node.op != "scan" for node in graph.topological([term])):
            terms.append(term)
            forks |= {x.node: x for x in found}
        if len(forks) >= _MOST_FORKS:
            break
    with contextlib.suppress(UnsupportedError):
        return Forks(space, terms, list(forks.values())) if forks else None
    return None


def _has_pieces(model: Model) -> bool:
    """Whether a user may have written a density in pieces. The families' own make no modes."""
    laws = [x.prior for x in model.latents] + [x.distribution for x in model.observed]
    written = graph.topological([x.value for x in model.factors if x.joins is None])
    return any(isinstance(x, dist.Custom) for x in laws) or any(map(_is_in_pieces, written))


def _is_in_pieces(node: Expr) -> bool:
    """A `where` that only rules something out, or whose pieces are both level, leads nowhere."""
    if node.op != "where" or node.args[0].is_known:
        return False
    known = [x for x in map(graph.numbers_of, node.args[1:]) if x is not None]
    return len(known) < 2 and all(np.isfinite(x).all() for x in known)


def _parts(total: Expr) -> Iterator[Expr]:
    pending = [total]
    while pending:
        if (node := pending.pop()).op == "add":
            pending += node.args
        else:
            yield node


def _forks(term: Expr, most_elements: int, has_pieces: bool) -> Iterator[_Fork]:
    """Those that add to a term. One that is taken away, as a softmax's total is, makes no mode."""
    pending: list[tuple[Expr, int, tuple]] = [(term, 1, ())]
    seen = set()
    while pending:
        node, sign, within = pending.pop()
        if node.is_known or (node, sign) in seen:
            continue
        seen.add((node, sign))
        is_piece = has_pieces and node.size <= most_elements and _is_in_pieces(node)
        if not (branches := list(node.args[1:]) if is_piece else _branches(node, sign)):
            pending += [(x, sign * factor, within) for x, factor in _linear_operands(node)]
        elif 0 < node.size <= most_elements:
            if len(branches) == 1:  # They lie along its last axis.
                yield _Fork(node, branches[0], within)
            else:
                yield _Fork(node, m.stack(branches, -1), within)
                pending += [(x, sign, (*within, (node, k))) for k, x in enumerate(branches)]


def _branches(node: Expr, sign: int) -> list[Expr]:
    match node.op, sign:
        case "logaddexp", 1:
            return list(node.args)
        case ("maximum", 1) | ("minimum", -1) if not any(x.is_known for x in node.args):
            return list(node.args)
        case "softplus", 1:
            return [graph.zeros_like(node), *node.args]
        case "log", 1:
            return _logs_of_addends(node)
    return []


def _logs_of_addends(log: Expr) -> list[Expr]:
    (total,) = log.args
    while total.op == "reshape":
        (total,) = total.args
    if total.op == "sum" and _is_exponential(addends := total.args[0]) and log.size:
        kept = [axis for axis in range(addends.ndim) if axis not in total.detail]
        return [graph.transpose(_log(addends), (*kept, *total.detail)).reshape(*log.shape, -1)]
    parts = [x for x in _parts(total) if not x.is_known or np.any(graph.numbers_of(x))]
    is_fork = len(parts) > 1 and any(map(_is_exponential, parts))
    return [_log(x).reshape(log.shape) for x in parts] if is_fork else []


def _is_exponential(x: Expr) -> bool:
    """Whether it is a multiple of an `exp`, other than the one that makes a latent positive."""
    factors = [x]
    for _ in range(2):
        factors = [y for x in factors for y in (x.args if x.op in {*_PRODUCTS, "divide"} else [x])]
    return any(x.op == "exp" and not x.is_known and x.args[0].op != "variable" for x in factors)


def _log(x: Expr) -> Expr:
    """Without the `exp`, which would underflow far from its component."""
    if not _is_exponential(x):
        return m.log(x)
    if x.op == "exp":
        return x.args[0]
    first, second = map(_log, x.args)
    return first - second if x.op == "divide" else first + second


def _linear_operands(node: Expr) -> list[tuple[Expr, int]]:
    """Each operand with which the node rises or falls in step, and which of the two it does."""
    if node.op in _LINEAR:
        return [(x, 1) for x in node.args]
    match node.op, node.args:
        case "where", (_, a, b):
            return [(a, 1), (b, 1)]
        case "subtract", (a, b):
            return [(a, 1), (b, -1)]
        case "negative", (a,):
            return [(a, -1)]
        case ("multiply" | "times", (k, a)) | ("multiply" | "times" | "divide", (a, k)) if (
            k.is_known
        ):
            return [(a, -1 if np.any(graph.evaluate([k])[0] < 0) else 1)]
    return []


def _pinned(terms: list[Expr], forks: list[_Fork], pins: dict[Expr, Expr]) -> list[Expr]:
    """Inner forks come first, so that the branches of an outer one hold their pinned forms."""
    new: dict[Expr, Expr] = {}
    branches = {x.node: x.branches for x in forks}
    for node in graph.topological(terms):
        if node in branches:
            free, options = graph.substitute([node, branches[node]], new)
            is_taken = pins[node][..., None] == np.arange(options.shape[-1])
            new[node] = m.where(pins[node] < 0, free, m.where(is_taken, options, 0.0).sum(-1))
    return graph.substitute(terms, new)
