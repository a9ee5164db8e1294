"""Rows from one normal or from a mixture of normals, with hidden labels and hidden elements.

The E step leaves only each component's count n, mean ȳ and scatter S, so the M step never sees the
rows (Ghahramani and Jordan 1994, "Supervised learning from incomplete data via an EM approach"):

    Q = Σₖ nₖ (log wₖ + log N(ȳₖ; μₖ, Σₖ)) - tr(Σₖ⁻¹ Sₖ) / 2.

Order a row's elements with the seen ones first, and write it as μ + L z, where L Lᵀ = Σ. The seen
elements fix the first of z, and the rest of z stay standard normal.
"""

import math
from typing import Any

import numpy as np

from unibayes import dist, graph
from unibayes import math as m
from unibayes.density.terms import add_up
from unibayes.dist.missing import patterns
from unibayes.graph import Expr, as_expr
from unibayes.language import Outcome
from unibayes.passes.conjugacy.elements import filled as spread
from unibayes.passes.conjugacy.linear_gaussian import is_normal
from unibayes.passes.conjugacy.pairs import inverse
from unibayes_native.em.hidden import Arrays, penalties
from unibayes_native.em.initial_labels import filled, guess_chances
from unibayes_native.em.whitened_sums import whitened_sums

_ROWS_FOR_A_GUESS = 10_000


class NormalRows:
    def __init__(self, outcome: Outcome) -> None:
        assert outcome.value is not None
        law: Any = outcome.distribution
        weights = as_expr(law.weights if isinstance(law, dist.Mixture) else 1.0).ravel()
        count, width = len(weights), math.prod(law.event_shape)
        means, covs = zip(*map(_moments_of, _components(law)), strict=True)
        loc, cov = graph.concatenate(means, 0), graph.concatenate(covs, 0)
        checks = add_up([term.sum() for term in penalties(law)])
        self.needs = [m.log(weights), loc, cov, checks]
        shapes = [(count,), (count, width), (count, width, width)]
        self.slots = n, mean, scatter = [graph.variable("moment", shape) for shape in shapes]
        at_mean = m.log(weights) + dist.MvNormal(loc, cov)._log_density(mean)
        self.q = graph.times(n, at_mean).sum() - (inverse(cov) * scatter).sum() / 2 + checks

        values = outcome.value.reshape(-1, width)
        self._values = values = values[~np.isnan(values).all(1)] if outcome.has_missing else values
        groups = (
            patterns(~np.isnan(values))
            if outcome.has_missing
            else [(np.ones(width, dtype=bool), np.arange(len(values)))]
        )
        self._patterns = [
            (np.argsort(~is_seen, kind="stable"), np.ascontiguousarray(values[rows][:, is_seen].T))
            for is_seen, rows in groups
        ]

    @staticmethod
    def suits(outcome: Outcome) -> bool:
        """Whether something is hidden in rows that all have the same normal components."""
        law = outcome.distribution
        is_hiding = isinstance(law, dist.Mixture) or (outcome.has_missing and bool(law.event_shape))
        is_alike = math.prod(law.batch_shape) == 1 and outcome.upper is None
        return is_hiding and is_alike and all(map(is_normal, _components(law)))

    def expect(self, needs: Arrays) -> tuple[float, Arrays]:
        log_weights, loc, cov, checks = needs
        total, n, first, second = float(checks), *(np.zeros(x.shape) for x in self.slots)
        for order, seen in self._patterns:
            try:
                factor = np.linalg.cholesky(cov[:, order[:, None], order])
            except np.linalg.LinAlgError:
                return -np.inf, []
            share, count, z, zz = whitened_sums(log_weights, loc[:, order], factor, seen)
            factor = factor[:, np.argsort(order)]
            total, n = total + share.item(), n + count
            first += (factor @ z[..., None])[..., 0]
            second += factor @ zz @ factor.swapaxes(1, 2)
        shift = first / np.maximum(n, 1e-300)[:, None]
        return total, [n, loc + shift, second - first[:, :, None] * shift[:, None]]

    def guess(self, needs: Arrays, rng: np.random.Generator, turn: int) -> Arrays:
        some = self._values
        if len(some) > _ROWS_FOR_A_GUESS:
            some = rng.choice(some, _ROWS_FOR_A_GUESS, replace=False)
        chances = guess_chances(some, (len(needs[0]), len(some)), rng, turn)
        chances *= len(self._values) / len(some)
        rows, n = np.ascontiguousarray(filled(some).T), chances.sum(1)
        means, scatters = chances @ rows.T / n[:, None], []
        for weights, mean in zip(chances, means, strict=True):
            gaps = rows - mean[:, None]
            scatters.append(gaps * weights @ gaps.T)
        return [n, means, np.array(scatters)]


def _components(law: Any) -> tuple[Any, ...]:
    return law._parts() if isinstance(law, dist.Mixture) else (law,)


def _moments_of(law: Any) -> tuple[Expr, Expr]:
    """A mean vector and a covariance matrix for each member of a batch of normals."""
    width, event = math.prod(law.event_shape), law.event_shape
    if not event:
        cov = as_expr(law.scale) ** 2
    else:
        cov = law._marginal(np.arange(width)).cov if law.cov is None else law.cov
    return (
        spread(law.loc, law.batch_shape + event).reshape(-1, width),
        spread(cov, law.batch_shape + 2 * event).reshape(-1, width, width),
    )
