"""The kinds of hidden variable. Each has its E step, and its share of Q."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.density import term_of
from unibayes.density.terms import add_up
from unibayes.dist import Distribution
from unibayes.graph import Expr
from unibayes.language import Outcome
from unibayes.passes.conjugacy.continuous import Continuous
from unibayes.passes.conjugacy.discrete import Discrete
from unibayes.passes.conjugacy.elements import fixed
from unibayes.passes.conjugacy.mixtures import mixture_table
from unibayes_native.em.initial_labels import guess_chances, softened

Arrays = Sequence[np.ndarray]


class Hidden(Protocol):
    needs: list[Expr]
    """What the E step reads, in the parameters."""
    slots: list[Expr]
    """Variables that stand for what it writes."""
    q: Expr
    """The expected log density of its terms, in the parameters and the slots."""

    def expect(self, needs: Arrays) -> tuple[float, Arrays]:
        """The log density of its terms with it integrated out, and the values of the slots."""

    def guess(self, needs: Arrays, rng: np.random.Generator, turn: int) -> Arrays:
        """Values of the slots to start from."""


class Choices:
    """Independent choices among a few options: Q = Σ P(option) log p(option, its terms)."""

    def __init__(
        self,
        table: Expr,
        values: np.ndarray | None,
        rest: Sequence[Expr],
        first: np.ndarray | None = None,
    ) -> None:
        """`table` has options by choices, `values` a row of data for each, and `first` a guess."""
        self._values, self._first, others = values, first, add_up([term.sum() for term in rest])
        self.needs, self.slots = [table, others], [graph.variable("chances", table.shape)]
        self.q = graph.times(self.slots[0], table).sum() + others

    @classmethod
    def of_latent(cls, step: Discrete, init: np.ndarray | None) -> "Choices":
        options, count = step.table.shape
        first = None
        if init is not None:
            first = (step._options == init).reshape(options, count, -1).all(-1)
        columns = [
            site.value.reshape(count, -1)
            for site in step.sites
            if isinstance(site, Outcome) and site.value is not None
            if count > 1 and count in np.cumprod(site.shape)
        ]
        return cls(step.table, np.hstack(columns) if columns else None, step._rest, first)

    @classmethod
    def of_mixture(cls, outcome: Outcome) -> "Choices":
        assert outcome.value is not None
        table, rows = mixture_table(outcome)
        values = outcome.value.reshape(-1, int(np.prod(outcome.distribution.event_shape)))
        return cls(table.T, values[rows], penalties(outcome.distribution))

    def expect(self, needs: Arrays) -> tuple[float, Arrays]:
        total, chances = normalized(needs[0])
        return total + float(needs[1]), [chances]

    def guess(self, needs: Arrays, rng: np.random.Generator, turn: int) -> Arrays:
        if turn or self._first is None:
            chances = guess_chances(self._values, needs[0].shape, rng, turn)
        else:
            chances = softened(self._first)
        return [chances * np.isfinite(needs[0])]


class Gaussians:
    """Normal latents x, of which every term is a quadratic f.

    If x has mean m and covariance Σ cⱼcⱼᵀ over J columns, E f is exactly the mean of f at the 2 J
    points m ± √J cⱼ. No term holds two groups, so all the groups share those columns.
    """

    def __init__(self, step: Continuous) -> None:
        assert step.normals is not None
        normals, layout = step.normals, step.normals.arrow.layout
        widest, is_hub = self.widest(step), np.arange(normals.size) >= layout.locals
        count = widest + layout.hubs
        noise = (layout.slot[layout.order] + widest * is_hub)[:, None] == np.arange(count)
        columns = normals.arrow.colour(fixed(np.sqrt(count) * noise))
        self.needs = [step.log_integral(), normals.mean, columns]
        self.slots = [graph.variable("points", (2 * count, normals.size))]
        total = add_up([term_of(site).total() for site in step.sites])
        _, (log_densities,) = graph.scan(
            lambda _, row: ([], graph.substitute([total], normals.split(row[0]))),
            [],
            self.slots,
            2 * count,
        )
        self.q = log_densities.mean()

    @staticmethod
    def widest(step: Continuous) -> int:
        """The most elements in one group."""
        assert step.normals is not None
        return max((elements for _, elements in step.normals.arrow.layout.batches), default=0)

    def expect(self, needs: Arrays) -> tuple[float, Arrays]:
        total, mean, columns = needs
        return float(total), [mean + np.vstack([columns.T, -columns.T])]

    def guess(self, needs: Arrays, rng: np.random.Generator, turn: int) -> Arrays:
        return self.expect(needs)[1]


def normalized(table: np.ndarray) -> tuple[float, np.ndarray]:
    """The sum of each column's logsumexp, and each column's softmax."""
    top = table.max(0)
    chances = np.exp(table - top)
    totals = chances.sum(0)
    return float(top.sum() + np.log(totals).sum()), chances / totals


def penalties(law: Distribution) -> list[Expr]:
    """Terms that are -inf where the parameters are not valid, and else 0."""
    return [m.where(rule.holds, 0.0, -np.inf) for rule in law._open_rules()]
