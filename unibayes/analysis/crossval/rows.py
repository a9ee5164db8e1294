"""The observations that cross-validation scores, numbered in one sequence."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from unibayes import dist, graph
from unibayes.density import Term, require_likelihood, term_of
from unibayes.errors import ModelError, UnsupportedError, suggest
from unibayes.graph import Expr, Shape
from unibayes.graph.axes import row_operands
from unibayes.language import Factor, Model, Outcome
from unibayes.language.importers import require_known_roles
from unibayes.passes.hold_out import hold_out, left_out_term
from unibayes.passes.marginalize import whole_model


@dataclass(frozen=True, eq=False)
class Source:
    """The rows of one outcome or likelihood factor."""

    site: Outcome | Factor
    shape: Shape
    """Of all its rows, the missing ones too."""
    positions: np.ndarray
    """Where the observed ones lie in that shape, flattened."""
    copies: np.ndarray
    is_joint: bool = False
    """Whether the rows are the elements of one normal or Student t vector."""
    given_the_rest: Term | None = None
    """For a series whose rows are left out singly: each given the later ones too."""

    @classmethod
    def of(cls, site: Outcome | Factor) -> "Source":
        if isinstance(site, Outcome) and _is_joint(site):
            seen = np.flatnonzero(~np.isnan(np.asarray(site.value)))
            return cls(site, site.shape, seen, np.ones(len(seen)), is_joint=True)
        term = term_of(site)
        shape = site.batch_shape if isinstance(site, Outcome) else site.shape
        positions = np.arange(math.prod(shape)) if term.rows is None else term.rows
        copies = np.ones(len(positions)) if term.weights is None else term.weights.ravel()
        return cls(site, shape, positions, copies.astype(float))

    @property
    def is_series(self) -> bool:
        return isinstance(self.site, Outcome) and isinstance(self.site.distribution, dist.Markov)

    def terms(self, chosen: np.ndarray) -> Expr:
        """The log likelihood of one copy of each of the `chosen` observed rows."""
        whole = (self.given_the_rest or term_of(self.site)).per_observation()
        if not whole.ndim:
            return whole.ravel()
        width = whole.size // len(whole)
        rows, places = np.unique(chosen // width, return_inverse=True)
        return _taken(_rows_of(whole, rows).ravel(), places * width + chosen % width)


class Rows:
    """The observed rows of one outcome, or of every outcome and likelihood factor.

    If `order` names the same sites, they come in that order, so that models' rows pair up. If
    they are to be left out `singly`, a step of a series is scored given the later ones too.
    """

    def __init__(
        self,
        model: Model,
        outcome: str | None = None,
        order: Sequence[str] = (),
        singly: bool = False,
    ) -> None:
        self._are_left_out_singly = singly
        self.given, model = model, whole_model(model)
        require_likelihood(model, "Cross-validation")
        require_known_roles(model, "Cross-validation")
        sites: list[Outcome | Factor] = [*model.observed]
        sites += [factor for factor in model.factors if factor.likelihood]
        names = [site.name for site in sites]
        if set(names) == set(order):
            sites.sort(key=lambda site: order.index(site.name))
        if not sites:
            raise ModelError(f"{model.name!r} has no observed outcome to cross-validate.")
        if outcome is not None and outcome not in names:
            raise ModelError(
                f"{model.name!r} has no observed outcome {outcome!r}. {suggest(outcome, names)}"
            )
        for site in model.observed:
            if not site.distribution._is_normalized:
                raise UnsupportedError(f"The density of {site.name!r} is not normalised.")
        self.model, self.outcome, self.order = model, outcome, order
        self.sources = [Source.of(site) for site in sites if outcome in (None, site.name)]
        self.sources = [_given_the_rest(x) if singly and x.is_series else x for x in self.sources]
        self.unscored = [site for site in sites if outcome not in (None, site.name)]
        self.copies = np.concatenate([source.copies for source in self.sources])

    def __len__(self) -> int:
        return len(self.copies)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.given, self.outcome, self.order, self._are_left_out_singly)

    def split(self, values: np.ndarray) -> Iterator[tuple[Source, np.ndarray]]:
        """Each source, with its share of an array that has a value for every row."""
        ends = np.cumsum([len(source.positions) for source in self.sources])
        return zip(self.sources, np.split(values, ends[:-1]), strict=True)

    def without(self, removed: np.ndarray) -> Model:
        """The model with so many copies of each row held out."""
        by_site = {}
        for source, amounts in self.split(removed):
            by_site[source.site.name] = whole = np.zeros(source.shape)
            whole.flat[source.positions] = amounts
        return hold_out(self.model, by_site).model

    @cached_property
    def labels(self) -> np.ndarray:
        """A vector's own labels; and otherwise text such as "y[2, north]"."""
        named = []
        for source in self.sources:
            places = np.unravel_index(source.positions, source.shape) if source.shape else ()
            axes = [
                self.model.coords[dim][at] if dim in self.model.coords else at
                for dim, at in zip(source.site.dims, places, strict=False)
            ]
            if len(self.sources) == len(axes) == 1:
                return axes[0]
            name = source.site.name
            named += [f"{name}[{', '.join(map(str, x))}]" for x in zip(*axes, strict=True)]
            named += [name] * (not axes)
        return np.array(named)


def _given_the_rest(source: Source) -> Source:
    assert isinstance(source.site, Outcome)
    if (term := left_out_term(source.site)) is None:
        raise UnsupportedError(
            f"Later steps of {source.site.name!r} would still see a row that is left out, so "
            "score forecasts with `ahead=1`. A row can be integrated out only if the steps give "
            "numbers that are linear and normal, or have few values and a short memory."
        )
    return replace(source, given_the_rest=term)


def _is_joint(outcome: Outcome) -> bool:
    is_one_vector = math.prod(outcome.batch_shape) == 1 and outcome.weights is None
    return is_one_vector and type(outcome.distribution) in (dist.MvNormal, dist.MvStudentT)


def _taken(x: Expr, rows: np.ndarray) -> Expr:
    return x if np.array_equal(rows, np.arange(len(x))) else graph.take(x, graph.constant(rows))


def _separable(node: Expr) -> list[int]:
    """The operands to take rows of instead. A slice or a padding holds its own count of rows."""
    return [] if node.op in ("slice", "pad") else row_operands(node)


def _rows_of(x: Expr, rows: np.ndarray) -> Expr:
    """x[rows], with the index pushed towards the data, so that other rows are not computed."""
    if len(rows) == len(x):
        return x
    order, wanted, cut = graph.topological([x]), {x}, dict[Expr, Expr]()
    for node in reversed(order):
        if node in wanted:
            wanted.update(node.args[i] for i in _separable(node))
    for node in filter(wanted.__contains__, order):
        if positions := _separable(node):
            args = tuple(cut[arg] if i in positions else arg for i, arg in enumerate(node.args))
            cut[node] = Expr(node.op, args, (len(rows), *node.shape[1:]), node.detail)
        else:
            cut[node] = _taken(node, rows)
    return cut[x]
