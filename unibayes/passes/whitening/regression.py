"""Recognise effects that reach the density only as terms of a normal outcome's mean."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unibayes import graph
from unibayes.dist import LogNormal, Normal
from unibayes.graph import Expr, as_expr
from unibayes.language import Model, Outcome
from unibayes.passes.conjugacy.affine import linear_part
from unibayes.passes.conjugacy.elements import MOVES, Mismatch, children, observed
from unibayes.passes.whitening.effects import Effect
from unibayes.passes.whitening.small import before_broadcasting

MOST_NUMBERS = 2**24


class Design(NamedTuple):
    """Row i is the sum over k of coef[i, k] * element[index[i, k]]."""

    coef: np.ndarray
    index: np.ndarray  # type: ignore[assignment]

    def dense(self, width: int) -> np.ndarray:
        count = len(self.coef)
        if count * width > MOST_NUMBERS:
            raise Mismatch("its design is too large to hold")
        places = np.arange(count)[:, None] * width + self.index
        return np.bincount(places.ravel(), self.coef.ravel(), count * width).reshape(count, width)


class Term(NamedTuple):
    """A design times a vector."""

    design: Design
    unknowns: Expr

    def trimmed(self) -> "Term":
        """Without the unknowns that no row reads, since those need not be finite."""
        (coef, index), is_read = self.design, np.zeros(self.unknowns.size, dtype=bool)
        is_read[index[coef != 0]] = True
        if is_read.all():
            return self
        if not is_read.any():
            return Term.sum([], len(coef))
        places = np.maximum(is_read.cumsum() - 1, 0)
        return Term(Design(coef, places[index]), self.unknowns[np.flatnonzero(is_read)])

    @classmethod
    def sum(cls, terms: Sequence["Term"], rows: int) -> "Term":
        coef, index = [np.zeros((rows, 0))], [np.zeros((rows, 0), dtype=int)]
        unknowns = [graph.constant(np.zeros(0))]
        for term in terms:
            coef.append(term.design.coef)
            index.append(term.design.index + sum(x.size for x in unknowns))
            unknowns.append(term.unknowns)
        return cls(Design(np.hstack(coef), np.hstack(index)), graph.concatenate(unknowns, 0))


class Regression(NamedTuple):
    """y ~ Normal(Σ others + Σ Z effect, noise), in rows that are divided by any known scale."""

    outcome: Outcome
    y: np.ndarray
    others: list[Term]
    z: list[Design]
    """For each effect, in the elements of its `loc`."""
    noise: Expr
    log_constant: float
    """What the log likelihood has besides the squares and the noise."""


def regression_of(model: Model, effects: Sequence[Effect]) -> Regression:
    """Raises `Mismatch` if the effects have any other use."""
    users = children(model, [effect.latent for effect in effects])
    if len(users) != 1 or not isinstance(outcome := users[0], Outcome):
        raise Mismatch("they reach other terms than one outcome")
    if type(law := outcome.distribution) not in (Normal, LogNormal):
        raise Mismatch("the outcome is not normal")
    data, is_there = observed(outcome)
    rows = slice(None) if is_there is None else is_there.ravel()
    loc, scale = (as_expr(law.parameters[name]) for name in ("loc", "scale"))
    noise, known_scale = _split(before_broadcasting(scale))

    slots = [graph.variable("effect", effect.loc.shape) for effect in effects]
    marked = {x.node: x.layout.apply(slot) for x, slot in zip(effects, slots, strict=True)}
    (mean,) = graph.substitute([graph.broadcast(loc, data.shape)], marked)
    others = [x for x in _linear_in(mean) if x not in set(slots)]
    rest = [noise, *others, *(x for effect in effects for x in effect.law)]
    if not {*slots, *(x.latent.value for x in effects)}.isdisjoint(graph.variables(rest)):
        raise Mismatch("the outcome is not linear in them")

    stand_ins = {x: graph.variable("other", x.shape) for x in others}
    (mean,) = graph.substitute([mean], stand_ins)
    _require_few_entries(mean)
    at_zero = {x: np.zeros(x.shape) for x in (*slots, *stand_ins.values())}
    known = [data, mean, graph.broadcast(known_scale, data.shape)]
    y, offset, scales = (x.ravel()[rows] for x in graph.evaluate(known, at_zero))
    log_constant = -np.log(scales * math.sqrt(2 * math.pi)).sum()
    if isinstance(law, LogNormal):
        y = np.log(y)
        log_constant -= y.sum()

    def design(unknown: Expr) -> Design:
        found = linear_part(mean, {unknown: 0})
        coef = graph.evaluate([found.coef])[0][rows] / scales[:, None]
        return Design(coef, np.maximum(found.full_index[rows], 0))

    terms = [Term(design(stand_ins[x]), x.ravel()).trimmed() for x in others if x.size]
    y, z = (y - offset) / scales, list(map(design, slots))
    numbers = [log_constant, y, *(x.coef for x in z), *(x.design.coef for x in terms)]
    if not (len(y) and all(np.isfinite(part).all() for part in numbers)):
        raise Mismatch("its data are not finite")
    return Regression(outcome, y, terms, z, noise, log_constant)


def _split(scale: Expr) -> tuple[Expr, Expr]:
    """A scale as one unknown times known numbers."""
    if scale.is_known or scale.size == 1:
        return (as_expr(1.0), scale) if scale.is_known else (scale.reshape(()), as_expr(1.0))
    if scale.op in ("multiply", "divide") and any(x.is_known for x in scale.args):
        left, right = (_split(before_broadcasting(x)) for x in scale.args)
        return graph.apply(scale.op, left[0], right[0]), graph.apply(scale.op, left[1], right[1])
    raise Mismatch("the noise has more than one unknown scale")


def _linear_in(x: Expr) -> list[Expr]:
    """The deepest nodes in which `x` is affine with known coefficients."""
    reached, found = {x}, []
    for node in reversed(graph.topological([x])):
        if node in reached and not node.is_known:
            if _is_linear(node):
                reached.update(node.args)
            else:
                found.append(node)
    return found


def _is_linear(node: Expr) -> bool:
    match node.op:
        case "multiply" | "matmul":
            return any(arg.is_known for arg in node.args)
        case "divide" | "take":
            return node.args[1].is_known
    return node.op in MOVES or node.op in ("add", "subtract", "negative", "sum", "cumsum")


def _require_few_entries(x: Expr) -> None:
    """A linear graph may be far smaller than its matrix, as a product on both sides is."""
    widths: dict[Expr, int] = defaultdict(int)
    for node in (node for node in graph.topological([x]) if not node.is_known):
        width = sum(widths[arg] for arg in node.args) or 1
        if node.op == "sum":
            width *= node.args[0].size // max(node.size, 1)
        elif node.op in ("matmul", "cumsum"):
            width *= node.args[0].shape[-1 if node.op == "matmul" else node.detail]
        if node.size * width > MOST_NUMBERS:
            raise Mismatch("its design is too large to hold")
        widths[node] = width
