"""Pair axes by their names and labels, where NumPy's rules would pair them by position.

Each node's axes carry the marks of the latents and the labelled data that it is computed from.
Where two marked axes meet, one is put in the other's order, or the model is refused.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from unibayes import graph
from unibayes.dist import Distribution, Markov, Mixture
from unibayes.errors import DataError, ModelError
from unibayes.graph import Expr
from unibayes.graph.axes import Action, flow
from unibayes.graph.row_index import axes_of
from unibayes.graph.traverse import with_args
from unibayes.language.labels import as_labels, storable
from unibayes.language.model import Data, Deterministic, Latent, Outcome, Site, default_dim
from unibayes.language.same_labels import UNSEEN, as_text, find, is_counting

S = TypeVar("S", bound=Site)


class Mark(NamedTuple):
    """What is known of one axis."""

    source: str
    """The variable that it comes from, for messages."""
    dim: str | None = None
    labels: np.ndarray | None = None
    is_columns: bool = False
    vacancy: str | None = None
    """For a latent's axis with no labels, its dimension, which takes those of columns it meets."""
    is_loose: bool = False
    """Whether other labels may lie along it on purpose."""


Marks = list[tuple[Mark, ...]]
"""For each axis."""


class Pairing:
    """The marks on one model's nodes."""

    def __init__(self, coords: Mapping[str, np.ndarray], coded: Mapping[str, Any]) -> None:
        self._coords, self._coded = coords, coded
        self._paired: dict[Expr, Expr] = {}
        self._marks: dict[Expr, Marks] = {}
        self._site = ""
        self.implied: dict[str, np.ndarray] = {}
        """The columns that each unlabelled axis of a latent has met."""

    def paired(self, site: S, values: Any = None) -> S:
        """The site with its operands in one order. `values` are an outcome's, as they came in."""
        self._site, own = site.name, self._of_site(site)
        if isinstance(site, Data):
            self._paired[site.value] = site.value
            self._marks[site.value] = _joined(own, _of_data(site.value.detail.array, site.name))
            return site
        roots = site.expressions()
        for node in graph.topological(roots, stop=self._paired):
            new = self._paired[node] = self._rebuilt(node)
            self._paired[new] = new
        if any(self._paired[x] is not x for x in roots):
            site = site.changed(self._paired.__getitem__)
        if isinstance(site, Deterministic):
            loose = [tuple(x._replace(is_loose=True) for x in some if x.dim) for some in own]
            value = self._meet(loose, site.value, range(len(own)))
            self._marks[value] = [a or b for a, b in zip(self._of(value), own, strict=True)]
            self._paired[value] = value
            return dataclasses.replace(site, value=value)
        if not isinstance(site, Latent | Outcome):
            return site
        if isinstance(site, Latent):
            self._paired[site.value], self._marks[site.value] = site.value, own
        target = _joined(own, _of_data(values, site.name))

        def meet(value: Any, offset: int, rank: int) -> Any:
            return self._meet(target, value, [*range(offset, offset + rank)])

        key = "prior" if isinstance(site, Latent) else "distribution"
        law = map_aligned(meet, getattr(site, key), len(site.shape))
        return site if law is getattr(site, key) else dataclasses.replace(site, **{key: law})

    def _of_site(self, site: Site) -> Marks:
        marks: Marks = []
        for axis, dim in enumerate(site.dims):
            labels = self._coords[dim]
            if dim == default_dim(site.name, axis):
                marks.append((Mark(site.name, vacancy=dim),) if isinstance(site, Latent) else ())
                continue
            while dim.endswith("_bis") and dim[:-4] in site.dims:
                dim = dim[:-4]
            marks.append((Mark(site.name, dim, None if is_counting(labels) else labels),))
        return marks

    def _of(self, value: Any) -> Marks:
        if not isinstance(value, Expr):
            return _of_data(value, "an array") or [()] * np.ndim(value)
        return self._marks.get(value) or [()] * value.ndim

    def _rebuilt(self, node: Expr) -> Expr:
        if node.op == "constant":
            if marks := _of_data(node.detail.array, node.detail.name or "an array"):
                self._marks[node] = marks
            return node
        args = [self._paired[arg] for arg in node.args]
        marked = [i for i, arg in enumerate(args) if arg in self._marks]
        if not marked:
            return with_args(node, args)
        if node.op == "take" and (dim := self._dim_of_codes(args[1])):
            coded = Mark(dim, None, self._coords[dim], is_loose=True)
            args[0] = self._meet([(coded,)], args[0], [0])
        # The last place is for the axis that a matrix product sums over.
        marks = [()] * (node.ndim + 1)
        for i in sorted(marked, key=lambda i: args[i].is_known):  # Data take a latent's order.
            places = [_place(node, i, axis) for axis in range(args[i].ndim)]
            args[i] = self._meet(marks, args[i], places)
        if node.op == "transpose":  # Whoever transposes means the axes to swap roles.
            marks = [tuple(x._replace(dim=None) for x in some) for some in marks]
        new = with_args(node, args)
        if any(marks[:-1]):
            self._marks[new] = marks[:-1]
        return new

    def _dim_of_codes(self, index: Expr) -> str | None:
        name: str = index.detail.name if index.op == "constant" else ""
        return name if name in self._coded and not is_counting(self._coords[name]) else None

    def _meet(self, target: Marks, value: Any, places: Sequence[int | None]) -> Any:
        """`value` in the order of `target`, which gains its marks. Its axes lie at `places`."""
        marks = list(self._of(value))
        met = [(a, at) for a, at in enumerate(places) if at is not None and value.shape[a] > 1]
        self._require_own_places({at: marks[axis] for axis, at in met}, target)
        for axis, at in met:
            orders = (self._order(a, b) for a in target[at] for b in marks[axis])
            if (order := next((x for x in orders if x is not None), None)) is not None:
                value, marks[axis] = value[(*[slice(None)] * axis, order)], target[at]
                if isinstance(value, Expr):
                    self._paired[value], self._marks[value] = value, marks
            kinds = {_kind(x) for x in target[at]}
            target[at] += tuple(x for x in marks[axis] if _kind(x) not in kinds)
        return value

    def _require_own_places(self, marks: Mapping[int, tuple[Mark, ...]], target: Marks) -> None:
        for at, some in marks.items():
            there = [x.dim for x in target[at] if x.dim]
            for mark in some if there else ():
                homes = [i for i, x in enumerate(target) if mark.dim in {y.dim for y in x if y.dim}]
                is_home = [mark.dim in {x.dim for x in marks.get(i, ())} for i in homes]
                if homes and not any(is_home):
                    raise ModelError(
                        f"In {self._site!r}, the dimension {mark.dim!r} of {mark.source!r} would "
                        f"run along {there[0]!r}, since arrays broadcast from their last axis. Put "
                        f"it in its place, as `{mark.source}[:, None]` or `.T` does."
                    )

    def _order(self, first: Mark, second: Mark) -> np.ndarray | None:
        """The positions that put the second axis in the first one's order; None if it has it."""
        for empty, full in ((first, second), (second, first)):
            if empty.vacancy and full.is_columns and full.labels is not None:
                self.implied.setdefault(empty.vacancy, full.labels)
        ours, theirs = (self.implied.get(x.vacancy or "", x.labels) for x in (first, second))
        if ours is None or theirs is None or ours is theirs or len(ours) != len(theirs):
            return None
        order = find(ours, theirs)
        is_found, is_in_place = order != UNSEEN, order == np.arange(len(order))
        if is_found.all():
            return None if is_in_place.all() else order
        if first.is_loose or second.is_loose:
            return None
        if first.vacancy or second.vacancy:
            is_refused = (is_found & ~is_in_place).any()
        else:
            is_refused = is_found.any() or (first.dim and second.dim)
        if is_refused:
            raise DataError(
                f"{self._site!r} pairs {_described(first, ours)} with "
                f"{_described(second, theirs)}, which lacks {as_text(ours[~is_found])[0]!r}. Give "
                "them the same labels, or pair them by position: pass a bare array, or leave out "
                "`dims`."
            )
        return None


def map_aligned(change: Callable[[Any, int, int], Any], law: Distribution, ndim: int) -> Any:
    """A distribution with `change(value, offset, rank)` in place of each parameter.

    A parameter's first `rank` axes are those of a value with `ndim` axes, from `offset` on.
    """
    if isinstance(law, Markov):
        return law
    changes, constraints, event = {}, law._constraints(), len(law.event_shape)
    for key, value in law.parameters.items():
        if key in constraints and np.ndim(value):
            own = constraints[key].event_rank
            rank = value.ndim - own + (own if own == event else 0)
            changed = change(value, ndim - event - (value.ndim - own), rank)
        elif isinstance(value, Distribution) and not isinstance(law, Mixture):
            changed = map_aligned(change, value, ndim - event + len(value.event_shape))
        else:
            continue
        if changed is not value:
            changes[key] = changed
    return law._with(changes) if changes else law


def _place(node: Expr, operand: int, axis: int) -> int | None:
    action, place = flow(node, operand, axis)
    if node.op == "matmul" and action is Action.MIXES:
        return node.ndim
    return place if action in (Action.KEEPS, Action.RECURS) else None


def _kind(mark: Mark) -> tuple[Any, ...]:
    """Marks that met have one order, so one of each kind is enough."""
    return mark.dim, mark.labels is None, mark.is_columns, mark.vacancy is None


def _joined(first: Marks, second: Marks) -> Marks:
    return [a + b for a, b in zip(first, second, strict=True)] if second else list(first)


def _of_data(array: Any, name: str) -> Marks:
    def marks(axis: int, dim: str | None, index: Any) -> Iterator[Mark]:
        labels = None
        if index is not None and index.is_unique and None not in index:
            labels = storable(as_labels(index, name), name)
        labels = None if labels is None or is_counting(labels) else labels
        if dim or labels is not None:
            yield Mark(name, dim, labels, is_columns=axis > 0)

    return [tuple(marks(axis, *named)) for axis, named in enumerate(axes_of(array))]


def _described(mark: Mark, labels: np.ndarray) -> str:
    shown = ", ".join(as_text(labels[:4])) + ", ..." * (len(labels) > 4)
    what = f"the dimension {mark.dim!r}" if mark.dim else "the labels"
    return f"{what} of {mark.source!r} ({shown})"
