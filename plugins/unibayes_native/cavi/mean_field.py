"""The ELBO of a conditionally conjugate model under a mean-field q, and a sweep that raises it."""

from contextlib import suppress

import numpy as np

from unibayes import dist, graph
from unibayes import math as m
from unibayes.cache import per_model
from unibayes.density.terms import add_up
from unibayes.dist import supports
from unibayes.dist.special import square, xlogy
from unibayes.errors import UnsupportedError
from unibayes.graph import Expr
from unibayes.language import Latent, Model
from unibayes.passes.conjugacy.affine import linear_part
from unibayes.passes.conjugacy.block_precision import Layout
from unibayes.passes.conjugacy.elements import Mismatch, filled, first_elements, folded, used_by
from unibayes.passes.conjugacy.linear_gaussian import is_normal
from unibayes_native.cavi.enumeration import Choice, Piece, pieces_of
from unibayes_native.cavi.factors import (
    ConjugateFactor,
    NormalFactor,
    blaming,
    least_squares,
    residual_of,
    spreads,
)

_MOST_OPERATIONS_FOR_JOINT_MEANS = 1e9


class MeanField:
    """A factor for each latent, and for the labels of each mixture.

    Everything is an expression in `nodes`, which describe q. An UnsupportedError names the first
    term that is not conjugate.
    """

    def __init__(self, model: Model) -> None:
        pieces, self.choices = pieces_of(model)
        continuous = [x for x in model.latents if not x.is_discrete and x.value.size]
        normal = [x for x in continuous if _is_normal(x, pieces)]
        self.normals = [NormalFactor(x, pieces) for x in normal]
        for factor in self.normals:
            factor.lay_out(self.normals)
        self.conjugates = [
            ConjugateFactor(x, pieces, self.normals) for x in continuous if x not in normal
        ]
        energy = add_up(
            [piece.weighted(self._expected_log_density(piece)).sum() for piece in pieces]
            + [factor.correction for factor in self.conjugates]
            + [factor.value.sum() for factor in model.factors]
        )
        self.elbo = energy + add_up(
            [factor.entropy for factor in self.normals]
            + [factor.entropy for factor in self.conjugates]
            + [_entropy(choice) for choice in self.choices]
        )
        # The ELBO is linear in each choice's chances, so its slope is E[log p] for each option.
        self._choice_steps = [
            {x.chances: m.softmax(graph.gradient(energy, [x.chances])[0], 0)} for x in self.choices
        ]
        self._steps = [
            *(factor.update(self.normals) for factor in reversed(self.normals)),
            self._joint_means(),
            *(factor.update() for factor in reversed(self.conjugates)),
            *self._choice_steps,
        ]
        self.nodes = list(dict.fromkeys(node for step in self._steps for node in step))

    def sweep(self) -> list[Expr]:
        """The ELBO once every factor has been updated in turn, and then the new `nodes`."""
        return _after(self._steps, [self.elbo, *self.nodes])

    def chances(self) -> list[Expr]:
        """Those of each choice, once the choices alone have been updated."""
        return _after(self._choice_steps, [choice.chances for choice in self.choices])

    def _expected_log_density(self, piece: Piece) -> Expr:
        """Over the normal latents; the other factors bring their own corrections."""
        law, y = piece.law, piece.value
        if not is_normal(law):
            return filled(law.log_prob(y), piece.batch_shape)
        with blaming(piece):
            parts = spreads(law._z(y), self.normals)
        variance = add_up([square(x).sum((0, -1) if law.event_shape else 0) for x in parts])
        return filled(law._log_density(y) - variance / 2, piece.batch_shape)

    def _joint_means(self) -> dict[Expr, Expr]:
        """The best means of all the normal factors at once, if the model is linear in them all.

        One at a time, the means of correlated latents would creep along their ridge.
        """
        latents = [factor.latent for factor in self.normals]
        if len(latents) < 2:
            return {}
        pieces = {id(piece): piece for factor in self.normals for piece in factor.pieces}
        residuals = [(piece, residual_of(piece)) for piece in pieces.values()]
        sizes = [x.value.size for x in latents]
        starts = {x.value: start for x, start in first_elements(latents, sizes).items()}
        with suppress(Mismatch, UnsupportedError):
            layout = Layout(sizes, [linear_part(x, starts).index for _, x in residuals])
            widest = max((width for _, width in layout.batches), default=0)
            if sum(sizes) * (layout.hubs + widest) ** 2 < _MOST_OPERATIONS_FOR_JOINT_MEANS:
                best = least_squares(latents, residuals)
                return best.split(best.mean)
        return {}


def _is_normal(latent: Latent, pieces: list[Piece]) -> bool:
    """A flat prior on the whole line counts, as a normal of infinite width."""
    if type(latent.prior) is dist.Flat:
        return latent.prior.support == supports.REAL
    return any(is_normal(piece.law) for piece in pieces if used_by([piece.value], [latent]))


def _entropy(choice: Choice) -> Expr:
    each = -xlogy(choice.chances, choice.chances).sum(0)
    return (each if choice.is_there is None else each * np.ravel(choice.is_there)).sum()


def _after(steps: list[dict[Expr, Expr]], outputs: list[Expr]) -> list[Expr]:
    now: dict[Expr, Expr] = {}
    for step in steps:
        now |= dict(zip(step, graph.substitute(list(step.values()), now), strict=True))
    return folded(*graph.substitute(outputs, now))


mean_field_of = per_model(MeanField)
