"""The factors of a mean-field q: each one's best form given the others, its entropy and its draws.

A conjugate term is linear in each latent's sufficient statistics, so its expectation is its value
at one point, with two corrections. A normal latent stands at its mean, and adds its variance to
each squared residual. Any other stands where the term's linear part is right, and leaves a `gap`
between its expected logarithm and its logarithm there. The latent's own node holds that point.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from unibayes import dist, graph
from unibayes import math as m
from unibayes.dist.special import LOG_TAU, square
from unibayes.graph import Expr, as_expr
from unibayes.language import Latent
from unibayes.passes.conjugacy.affine import linear_part
from unibayes.passes.conjugacy.block_precision import Layout
from unibayes.passes.conjugacy.elements import Mismatch, blame, filled, fixed, used_by
from unibayes.passes.conjugacy.linear_gaussian import Normals, is_normal
from unibayes.passes.conjugacy.pairs import Conjugates, Link, prior_of, statistics
from unibayes_native.cavi.enumeration import Piece

State = dict[Expr, np.ndarray]
"""A value for each node that describes q."""


@contextmanager
def blaming(piece: Piece) -> Iterator[None]:
    try:
        yield
    except Mismatch as reason:
        raise blame(piece.origin, reason) from None


class NormalFactor:
    """q of one normal latent. Elements that no term ties together stay independent."""

    def __init__(self, latent: Latent, pieces: Sequence[Piece]) -> None:
        self.latent, self.size = latent, latent.value.size
        self.pieces = [
            piece
            for piece in pieces
            if used_by([piece.value, *piece.law._expressions()], [latent])
            and type(piece.law) is not dist.Flat
        ]
        for piece in self.pieces:
            with blaming(piece):
                if not is_normal(piece.law):
                    raise Mismatch("a normal prior is conjugate only to the mean of a normal")
                if used_by(
                    [x for key, x in piece.law.parameters.items() if key != "loc"], [latent]
                ):
                    raise Mismatch(f"the normal latent {latent.name!r} is in its spread")
        if not self.pieces:
            raise blame(latent, "nothing informs it, so its posterior is improper")
        self.root = graph.variable("root", (self.size, 1))
        """The roots of the covariance's blocks, laid over each other."""
        self.log_det = graph.variable("log_det")
        """Of the whole root."""
        self.entropy = self.log_det + self.size / 2 * (1 + LOG_TAU)

    def lay_out(self, others: Sequence["NormalFactor"]) -> None:
        """Find the blocks, and so the width of `root`, which the other factors' updates need."""
        indices = []
        for piece, residual in self._residuals(others):
            with blaming(piece):
                indices.append(linear_part(residual, {self.latent.value: 0}).index)
        with blaming(self.pieces[-1]):
            self._layout = Layout([self.size], indices)
        self.root = graph.variable("root", (self.size, int(self._layout.slot.max()) + 1))

    def update(self, others: Sequence["NormalFactor"]) -> dict[Expr, Expr]:
        best = least_squares([self.latent], self._residuals(others))
        layout = best.arrow.layout
        noise = layout.slot[layout.order, None] == np.arange(self.root.shape[1])
        return best.split(best.mean) | {
            self.root: best.arrow.colour(fixed(1.0 * noise)),
            self.log_det: -best.arrow.log_det_factor,
        }

    def spread(self, x: Expr) -> Expr:
        """Departures of an affine `x`, on a new first axis, whose squares sum to its variance."""
        coef, index = linear_part(x, {self.latent.value: 0})
        roots = graph.take(self.root, fixed(np.maximum(index, 0)))
        columns = coef @ roots[0] if len(index) == 1 else (coef[:, :, None] * roots).sum(1)
        return columns.T.reshape(self.root.shape[1], *x.shape)

    def draw(self, q: State, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draws, and the log of q at each."""
        layout, root = self._layout, q[self.root]
        noise = rng.standard_normal((count, self.size))
        gaps, start = np.empty(noise.shape), 0
        for blocks, width in (*layout.batches, *[(1, layout.hubs)] * bool(layout.hubs)):
            elements = layout.order[start : (start := start + blocks * width)].reshape(
                blocks, width
            )
            gaps[:, elements] = (root[elements, :width] @ noise.T[elements]).transpose(2, 0, 1)
        log_q = -(np.square(noise).sum(1) + self.size * LOG_TAU) / 2 - q[self.log_det]
        return q[self.latent.value] + gaps.reshape(count, *self.latent.shape), log_q

    def covariance(self, q: State) -> np.ndarray:
        block = self._layout.block
        return q[self.root] @ q[self.root].T * (block[:, None] == block)

    def _residuals(self, factors: Sequence["NormalFactor"]) -> list[tuple[Piece, Expr]]:
        """Those that hold this latent, with the spread that the other latents give them."""
        others, found = [factor for factor in factors if factor is not self], []
        for piece in self.pieces:
            with blaming(piece):
                residual = residual_of(piece)
                tied = [x for x in others if _multiply(residual, x.latent, self.latent)]
                parts = [residual, *spreads(residual, tied)]
            found += [(piece, part) for part in parts if used_by([part], [self.latent])]
        return found


def _multiply(x: Expr, a: Latent, b: Latent) -> bool:
    """Whether the slope of `x` in one latent depends on another."""
    return bool(used_by([x], [a]) and used_by([linear_part(x, {a.value: 0}).coef], [b]))


def residual_of(piece: Piece) -> Expr:
    """Standardised, but for a `Normal`, whose scale is kept apart."""
    law, y = piece.law, piece.value
    return y - law.loc if type(law) is dist.Normal else as_expr(law._z(y))


def spreads(z: Expr, factors: Sequence[NormalFactor]) -> list[Expr]:
    """Parts s, each with a new first axis, such that E[z zᵀ] = z zᵀ + Σ s sᵀ at the means."""
    found: list[Expr] = []
    for factor in factors:
        parts = [x for x in (z, *found) if used_by([x], [factor.latent])]
        found += [factor.spread(x).reshape(-1, *z.shape) for x in parts]
    return found


def least_squares(latents: Sequence[Latent], residuals: Sequence[tuple[Piece, Expr]]) -> Normals:
    """The normal distribution whose log density is minus half the weighted squares."""
    laws: dict[Any, Any] = {}
    for piece, x in residuals:
        if piece.weight is not None:
            x = x * m.sqrt(piece.weighted(filled(1.0, piece.value.shape)))
        scale = piece.law.scale if type(piece.law) is dist.Normal else np.float64(1)
        law = dist.Normal(0, 1)._with({"loc": x, "scale": scale})
        laws[Latent(piece.origin.name, (), piece.law, filled(0.0, x.shape))] = law
    return Normals(latents, laws)


class ConjugateFactor:
    """q of one latent whose prior is a Beta, Dirichlet, Gamma, Wishart, or an inverse of one."""

    def __init__(
        self, latent: Latent, pieces: Sequence[Piece], normals: Sequence[NormalFactor]
    ) -> None:
        own = [piece for piece in pieces if used_by([piece.value], [latent])]
        with blaming(own[0]):
            averaged = dataclasses.replace(latent, prior=_mean_prior(latent, own))
        conjugates, evidence = Conjugates([averaged]), []
        for piece in pieces:
            with blaming(piece):
                if link := conjugates.link(piece.law):
                    evidence.append((link, _expected_statistics(piece, link, normals)))
        self.latent, self._best = latent, conjugates.updated(averaged, evidence)
        self.parameters = {
            key: graph.variable(key, latent.batch_shape if key == "df" else latent.shape)
            for key in self._best.parameters
        }
        self.law: Any = self._best._with(self.parameters)
        powers = _powers(self.law)
        self.gap = graph.variable("gap", powers.shape)
        # In each logarithm, E[log p] - E[log q] has the best q's power less this one's.
        self.correction = ((filled(_powers(self._best), powers.shape) - powers) * self.gap).sum()
        self.entropy = -as_expr(self.law._log_density(latent.value)).sum()
        """Short of the part that is in `correction`."""

    def update(self) -> dict[Expr, Expr]:
        new = {x: filled(getattr(self._best, key), x.shape) for key, x in self.parameters.items()}
        point, gap = graph.substitute(_point_and_gap(self.law), new)
        return new | {self.latent.value: point, self.gap: gap}

    def draw(self, q: State, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draws, and the log of q at each."""
        law = self.law._with({key: q[x] for key, x in self.parameters.items()})
        draws = law._draw(rng, (count, *self.latent.batch_shape))
        return draws, law._log_density(draws).reshape(count, -1).sum(1)


def _mean_prior(latent: Latent, own: Sequence[Piece]) -> Any:
    """The prior whose parameters are averaged over the options; its log density is then too."""
    priors = [prior_of(piece.site) for piece in own]
    if len(own) == 1 and own[0].weight is None:
        return priors[0]
    is_linear = {type(prior) for prior in priors} == {type(priors[0])} - {dist.Wishart}
    if not is_linear or any(piece.value is not latent.value for piece in own):
        raise Mismatch("its average over the discrete choices is not a conjugate prior")

    def average(key: str) -> Expr:
        shape = latent.batch_shape if key == "df" else latent.shape
        pairs = zip(own, priors, strict=True)
        return as_expr(sum(x.weighted(filled(getattr(law, key), shape)) for x, law in pairs))

    return priors[0]._with({key: average(key) for key in priors[0].parameters})


def _expected_statistics(piece: Piece, link: Link, normals: Sequence[NormalFactor]) -> list[Expr]:
    first, last = statistics(piece.site, link)
    for part in spreads(link.unit._z(piece.value), normals) if is_normal(piece.law) else ():
        if link.is_of_matrices:
            last = last + (part[..., :, None] * part[..., None, :]).sum(0)
        else:
            last = last + square(part).sum((0, -1) if piece.law.event_shape else 0) / 2
    return [piece.weighted(first), piece.weighted(last)]


def _powers(law: Any) -> Expr:
    """The parameters that multiply the latent's logarithms."""
    match law:
        case dist.Beta():
            return as_expr(m.stack([law.a, law.b]))
        case dist.Dirichlet():
            return law.concentration
    return law.df if law.event_shape else law.shape


def _point_and_gap(law: Any) -> list[Expr]:
    """Where the latent stands, and E[log] - log there, for each logarithm in `_powers`."""
    powers = _powers(law)

    def shortfall(shape: Expr, of: Expr) -> Expr:
        return graph.apply("digamma", shape) - m.log(of)

    match law:
        case dist.Beta():
            total = law.a + law.b
            return [law.a / total, shortfall(powers, powers) - shortfall(total, total)]
        case dist.Dirichlet():
            total = powers.sum(-1, keepdims=True)
            return [powers / total, shortfall(powers, powers) - shortfall(total, total)]
        case dist.Gamma():
            return [law.shape / law.rate, shortfall(powers, powers)]
        case dist.InverseGamma():
            return [law.scale / law.shape, shortfall(powers, powers)]
    half = law.df[..., None] / 2
    gap = shortfall(half - np.arange(law._size) / 2, half).sum(-1) / 2
    return [law.scale * law._df if isinstance(law, dist.Wishart) else law.scale / law._df, gap]
