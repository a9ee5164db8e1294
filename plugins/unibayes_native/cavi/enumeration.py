"""A model's terms with every finite choice written out.

A term that holds a discrete latent, or is a mixture, becomes a piece for each option, weighted by
the chance of that option. The weighted sum of the pieces is the term's expectation over the
choices, and no piece holds one, so the conjugate pairs apply to each as it stands.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from unibayes import dist, graph
from unibayes.dist import Distribution
from unibayes.graph import Expr, Shape, as_expr
from unibayes.graph.spans import spans_of
from unibayes.language import Latent, Model, Outcome
from unibayes.passes.conjugacy.discrete import Discrete
from unibayes.passes.conjugacy.elements import (
    Mismatch,
    at,
    blame,
    filled,
    fixed,
    law_of,
    observed,
    used_by,
)

MOST_PIECES = 1024


@dataclass(eq=False)
class Choice:
    """Independent choices among options: a discrete latent's elements, or a mixture's labels."""

    site: Latent | Outcome
    chances: Expr
    """The node for their probabilities, of shape (options, elements)."""
    options: np.ndarray | None
    """A discrete latent's values in each option; None for a mixture."""
    is_there: np.ndarray | None = None
    """Which elements exist, if a mixture's outcome has missing values."""
    rows: np.ndarray | None = None
    """Observed values that go with each element, from which to guess its option."""


class Piece(NamedTuple):
    origin: Latent | Outcome
    law: Any
    value: Expr
    weight: Expr | None
    """For each member of the batch; None stands for one."""

    @property
    def batch_shape(self) -> Shape:
        return self.value.shape[: self.value.ndim - len(self.law.event_shape)]

    @property
    def site(self) -> Latent:
        """The piece in the form that the other analyses take."""
        return Latent(self.origin.name, (), self.law, self.value)

    def weighted(self, x: Expr) -> Expr:
        """`x`, whose first axes are the batch's, times the weight."""
        if self.weight is None:
            return x
        ones = (1,) * (x.ndim - len(self.batch_shape))
        return graph.times(
            x, filled(self.weight, self.batch_shape).reshape(self.batch_shape + ones)
        )


def pieces_of(model: Model) -> tuple[list[Piece], list[Choice]]:
    """The pieces of every prior and outcome, and the choices whose chances weight them."""
    if factors := [factor for factor in model.factors if not factor.value.is_known]:
        raise blame(factors[0], "a factor has no conjugate form")
    discrete = {x: _choice_of(model, x) for x in model.latents if x.is_discrete}
    pieces, mixtures = list[Piece](), []
    sites: list[Latent | Outcome] = [x for x in model.outcomes if x.value is not None]
    for site in [*model.latents, *sites]:
        try:
            value, is_there = observed(site)
            parts = [
                Piece(site, law_of(site), value, None if is_there is None else fixed(is_there))
            ]
            if type(law_of(site)) is dist.Mixture:
                mixtures.append(_labels_of(site, is_there))
                parts = list(_components(parts[0], mixtures[-1]))
            pieces += [piece for part in parts for piece in _options(part, discrete)]
        except Mismatch as reason:
            raise blame(site, reason) from None
    return pieces, [*discrete.values(), *mixtures]


def _choice_of(model: Model, latent: Latent) -> Choice:
    conditional = Discrete(model, latent)
    return Choice(latent, graph.variable("chances", conditional.table.shape), conditional._options)


def _labels_of(site: Latent | Outcome, is_there: np.ndarray | None) -> Choice:
    mixture: Any = law_of(site)
    shape = mixture.weights.shape[-1], math.prod(site.batch_shape)
    choice = Choice(site, graph.variable("chances", shape), None, is_there)
    _note_rows(choice, site, np.arange(shape[1]))
    return choice


def _components(whole: Piece, labels: Choice) -> Iterator[Piece]:
    """A mixture's components, and the term of its labels."""
    (site, mixture, y, _), batch = whole, whole.batch_shape
    count, event = len(labels.chances), mixture.event_shape
    chances = whole.weighted(labels.chances.T.reshape(*batch, count))
    if mixture._is_list:
        for k, component in enumerate(mixture.components):
            yield Piece(site, component, y, chances[..., k])
    else:
        each = filled(y.reshape(*batch, 1, *event), (*batch, count, *event))
        yield Piece(site, mixture.components, each, chances)
    weights, codes = as_expr(mixture.weights), np.arange(float(count))
    if weights.ndim == 1:
        chances = chances.reshape(-1, count).sum(0)
    law: Distribution = dist.Categorical([1.0])._with({"p": weights[..., None, :]})
    if count == 2 and weights.op == "concatenate" and not weights.is_known:
        # [p, 1 - p], in either order, is the term that a Beta prior is conjugate to.
        k = min((0, 1), key=lambda i: len(graph.topological([weights.args[i]])))
        law, codes = dist.Bernoulli(0.5)._with({"p": weights.args[k]}), 1.0 * (codes == k)
    elif weights.ndim == 1:
        law = law._with({"p": weights})
    yield Piece(site, law, filled(codes, chances.shape), chances)


def _options(whole: Piece, choices: dict[Latent, Choice]) -> Iterator[Piece]:
    """A piece for each combination of the options of the discrete latents that `whole` holds."""
    latents = used_by([whole.value, *whole.law._expressions()], list(choices))
    if not latents:
        yield whole
        return
    if (count := math.prod(len(choices[x].chances) for x in latents)) > MOST_PIECES:
        raise Mismatch(f"its discrete latents have {count:,} combinations, over {MOST_PIECES:,}")
    density = filled(whole.law.log_prob(whole.value), whole.batch_shape)
    options = []
    for latent in latents:
        choice = choices[latent]
        assert choice.options is not None
        owners = spans_of([density], latent.value)[0][1].clip(0, choice.chances.shape[1] - 1)
        _note_rows(choice, whole.origin, owners.astype(int).ravel())
        is_own = np.array_equal(owners.ravel(), np.arange(choice.chances.shape[1]))
        options.append(
            [
                (
                    filled(fixed(option), latent.shape),
                    row.reshape(owners.shape) if is_own else graph.take(row, fixed(owners)),
                )
                for option, row in zip(choice.options, choice.chances, strict=True)
            ]
        )
    for combination in itertools.product(*options):
        values = {x.value: value for x, (value, _) in zip(latents, combination, strict=True)}
        weight = whole.weight
        for _, chance in combination:
            weight = chance if weight is None else weight * chance
        value = graph.substitute([whole.value], values)[0]
        yield Piece(whole.origin, at(whole.law, values), value, weight)


def _note_rows(choice: Choice, site: Latent | Outcome, owners: np.ndarray) -> None:
    """Add the mean of an outcome's values for each element, to which `owners` assigns them."""
    if isinstance(site, Latent) or site.value is None or len(owners) != math.prod(site.batch_shape):
        return
    values, elements = site.value.reshape(len(owners), -1), choice.chances.shape[1]
    totals, counts = np.zeros((2, elements, values.shape[1]))
    np.add.at(totals, owners, np.nan_to_num(values))
    np.add.at(counts, owners, ~np.isnan(values))
    rows = totals / np.where(counts > 0, counts, np.nan)
    choice.rows = rows if choice.rows is None else np.hstack([choice.rows, rows])
