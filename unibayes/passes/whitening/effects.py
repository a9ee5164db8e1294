"""Effects: a standard latent z that the model uses only as x = loc + scale z, or loc + L z."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.graph import Expr, Value
from unibayes.language import Latent
from unibayes.passes.whitening import small
from unibayes.passes.whitening.links import Link

MOST_ROTATED = 300
_TINY = 1e-30


class Quadratic(NamedTuple):
    """A stand-in for the log density that an effect gets from the rest of the model."""

    centre: np.ndarray
    slope: np.ndarray
    """At the centre."""
    information: np.ndarray
    """Minus the second derivative: of each element, each block, or every pair of elements."""
    links: Mapping[str, Link]
    """How the slope changes with other latents, by their names."""

    def digest(self) -> bytes:
        arrays = [*self[:3], *(x for link in self.links.values() for x in link)]
        labels = repr([*self.links, *(x.shape for x in arrays)]).encode()
        return hashlib.sha256(b"".join([labels, *(x.tobytes() for x in arrays)])).digest()


class Change(NamedTuple):
    """A latent in whitened coordinates."""

    value: Expr
    """The latent, from the coordinates."""
    inverse: Expr
    """The coordinates, from the latent."""
    log_prior: Expr
    """Of the latent, at `value`."""
    log_jacobian: Expr


@dataclass(frozen=True, eq=False)
class Layout:
    """A run of reshapes and transposes, which can be repeated on another array or undone."""

    views: Sequence[Expr] = ()

    def apply(self, x: Expr) -> Expr:
        for view in self.views:
            x = graph.with_args(view, [x])
        return x

    def undo(self, x: Expr) -> Expr:
        for view in reversed(self.views):
            is_reshape = view.op == "reshape"
            x = (
                x.reshape(view.args[0].shape)
                if is_reshape
                else graph.transpose(x, tuple(np.argsort(view.detail)))
            )
        return x


@dataclass(frozen=True, eq=False)
class Effect:
    """x = loc + scale z, element by element."""

    latent: Latent
    node: Expr
    """x, as the model holds it."""
    layout: Layout
    """From the shape of `loc` to that of `node`."""
    loc: Expr
    scale: Expr

    @property
    def law(self) -> list[Expr]:
        """All that x depends on besides z."""
        return [self.loc, self.scale]

    def as_rows(self, z: Expr) -> Expr:
        """From the shape of the latent to that of `loc`."""
        return z

    def from_rows(self, z: Expr) -> Expr:
        return z

    def divides_into(self, count: int) -> bool:
        """Whether the prior is independent between so many equal runs of the elements."""
        return self.loc.size % count == 0

    def root(self, count: int, gain: Value) -> small.Matrix:
        """The slope of x in z within each of those runs, times a scalar."""
        scales = [gain * x for x in small.columns(self.scale, count)]
        return [[x if i == j else 0 for j in range(len(scales))] for i, x in enumerate(scales)]

    @cached_property
    def has_one_scale(self) -> bool:
        uniform: set[Expr] = set()
        for node in graph.topological([self.scale]):
            keeps = node.op in graph.ELEMENTWISE or node.op in ("broadcast", "reshape", "transpose")
            if node.size == 1 or (keeps and uniform.issuperset(node.args)):
                uniform.add(node)
        return self.scale in uniform

    def whiten(self, w: Expr, quadratic: Quadratic, slope: Expr, gain: Expr) -> Change:
        """`slope` is the quadratic's with its links, and `gain` multiplies the whole."""
        centre, information = quadratic.centre, quadratic.information
        if information.ndim > self.scale.ndim:
            return self._whiten_together(w, quadratic, slope, gain)
        precision = 1 + information * (gain * self.scale**2)
        root = m.sqrt(precision)
        pull = gain * self.scale * (slope - information * (self.loc - centre)) / root
        z, inverse = (pull + w) / root, self.latent.value * root - pull
        return Change(z, inverse, self.latent.prior._log_density(z).sum(), -m.log(root).sum())

    def _whiten_together(self, w: Expr, quadratic: Quadratic, slope: Expr, gain: Expr) -> Change:
        """For elements that the data tie to one another, as they do the weights of a basis."""
        size, z = w.size, self.latent.value
        information, scale = quadratic.information.reshape(size, size), self.scale.reshape(size)
        at_loc = slope.reshape(size) - information @ (self.loc - quadratic.centre).reshape(size)
        if self.has_one_scale:
            parts = _by_rotation(information, gain * scale[0] ** 2, gain * scale[0] * at_loc, w, z)
        else:
            scale = m.where(abs(scale) > _TINY, scale, 0)  # Subnormal products are very slow.
            precision = np.eye(size) + (gain * scale)[:, None] * information * scale
            columns = (x.reshape(size, 1) for x in (gain * scale * at_loc, w, z))
            parts = _by_cholesky(precision, *columns)
        return self._change(*parts, lambda x: x.reshape(z.shape))

    def _change(self, z: Expr, w: Expr, log_jacobian: Expr, undo: Callable[[Expr], Expr]) -> Change:
        return Change(undo(z), undo(w), self.latent.prior._log_density(undo(z)).sum(), log_jacobian)


@dataclass(frozen=True, eq=False)
class Blocks(Effect):
    """x = loc + scale (L z) for each row z, as for correlated slopes or a Gaussian process."""

    factor: Expr
    rows: Layout
    """From the shape of the latent to rows."""

    @property
    def law(self) -> list[Expr]:
        return [self.loc, self.scale, self.factor]

    def as_rows(self, z: Expr) -> Expr:
        return self.rows.apply(z)

    def from_rows(self, z: Expr) -> Expr:
        return self.rows.undo(z.reshape(self.loc.shape))

    def divides_into(self, count: int) -> bool:
        return count == len(self.loc)

    def root(self, count: int, gain: Value) -> small.Matrix:
        return small.product(super().root(count, gain), [list(row) for row in self.factor])

    def whiten(self, w: Expr, quadratic: Quadratic, slope: Expr, gain: Expr) -> Change:
        if len(self.factor) <= small.WIDEST:
            return self._whiten_by_entries(w, quadratic, slope, gain)
        centre, information = map(graph.constant, (quadratic.centre, quadratic.information))
        factor = self.scale[..., None] * self.factor
        precision = gain * (factor.mT @ (information @ factor)) + np.eye(len(self.factor))
        at_loc = slope[..., None] - information @ (self.loc - centre)[..., None]
        columns = (self.as_rows(x)[..., None] for x in (w, self.latent.value))
        parts = _by_cholesky(precision, gain * (factor.mT @ at_loc), *columns)
        return self._change(*parts, self.from_rows)

    def _whiten_by_entries(self, w: Expr, quadratic: Quadratic, slope: Expr, gain: Expr) -> Change:
        count, z = len(self.loc), self.latent.value
        information = [list(map(graph.constant, x)) for x in quadratic.information.T.swapaxes(0, 1)]
        gaps = [
            centre - loc
            for centre, loc in zip(quadratic.centre.T, small.columns(self.loc, count), strict=True)
        ]
        slopes = zip(small.columns(slope, count), information, strict=True)
        at_loc = [x + small.dot(row, gaps) for x, row in slopes]
        left = small.transposed(self.root(count, gain))
        given = small.Gaussian.tilted(
            small.product(left, small.product(information, self.root(count, 1.0))),
            [small.dot(row, at_loc) for row in left],
        )
        parts = given.whiten(*(small.columns(self.as_rows(x), count) for x in (w, z)))
        value, inverse = (small.from_columns(x, self.loc.shape) for x in parts)
        return self._change(value, inverse, given.log_jacobian(count), self.from_rows)


def _by_cholesky(precision: Expr, slope: Expr, w: Expr, z: Expr) -> tuple[Expr, Expr, Expr]:
    """z from w, w from z, and the log Jacobian. With P = C C', z = C'⁻¹ (C⁻¹ slope + w)."""
    root = m.cholesky(precision)
    pull = m.solve_triangular(root, slope)
    value = m.solve_triangular(root.mT, pull + w, lower=False)
    return value, root.mT @ z - pull, -m.log(m.diag(root)).sum()


def _by_rotation(
    information: np.ndarray, weight: Expr, slope: Expr, w: Expr, z: Expr
) -> tuple[Expr, Expr, Expr]:
    """The same for P = 1 + weight I, whose axes are fixed, by its symmetric root."""
    values, axes = np.linalg.eigh(information)
    root = m.sqrt(1 + weight * np.maximum(values, 0))
    pull = axes.T @ slope / root
    value = axes @ ((pull + axes.T @ w.reshape(-1)) / root)
    return value, axes @ (axes.T @ z.reshape(-1) * root - pull), -m.log(root).sum()
