"""Effects: a standard latent z that the model uses only as x = loc + scale z, or loc + L z."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.graph import Expr, Value
from unibayes.language import Latent


class Quadratic(NamedTuple):
    """A stand-in for the log density that an effect gets from the rest of the model."""

    centre: np.ndarray
    slope: np.ndarray
    """At the centre."""
    information: np.ndarray
    """Minus the second derivative: of each element, or a matrix for each block."""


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

    def whiten(self, w: Expr, quadratic: Quadratic, gain: Value) -> Change:
        """`gain` multiplies the quadratic."""
        centre, slope, information = quadratic
        precision = 1 + information * (gain * self.scale**2)
        shift = gain * self.scale * (slope - information * (self.loc - centre)) / precision
        root = m.sqrt(precision)
        z = shift + w / root
        inverse = (self.latent.value - shift) * root
        return Change(z, inverse, self.latent.prior._log_density(z).sum(), -m.log(root).sum())


@dataclass(frozen=True, eq=False)
class Blocks(Effect):
    """x = loc + scale (L z) for each row z, as for correlated slopes or a Gaussian process.

    With P = 1 + L' I L = C C', the coordinates give z = C'⁻¹ (C⁻¹ L' (slope at loc) + w).
    """

    factor: Expr
    rows: Layout
    """From the shape of the latent to rows."""

    def whiten(self, w: Expr, quadratic: Quadratic, gain: Value) -> Change:
        centre, slope, information = map(graph.constant, quadratic)
        factor = self.scale[..., None] * self.factor
        root = m.cholesky(np.eye(len(self.factor)) + gain * (factor.mT @ (information @ factor)))
        at_loc = slope[..., None] - information @ (self.loc - centre)[..., None]
        pull = m.solve_triangular(root, gain * (factor.mT @ at_loc))
        z = m.solve_triangular(root.mT, pull + self.rows.apply(w)[..., None], lower=False)
        inverse = root.mT @ self.rows.apply(self.latent.value)[..., None] - pull
        z, inverse = (self.rows.undo(x.reshape(self.loc.shape)) for x in (z, inverse))
        return Change(
            z, inverse, self.latent.prior._log_density(z).sum(), -m.log(m.diag(root)).sum()
        )
