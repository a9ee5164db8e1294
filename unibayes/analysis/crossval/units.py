"""What is predicted as one: a row, a group of rows, or a step in time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from unibayes import graph
from unibayes.analysis.crossval.rows import Rows, Source
from unibayes.errors import DataError, ModelError, UnsupportedError, suggest
from unibayes.graph import Expr
from unibayes.graph.spans import spans_of
from unibayes.language import Latent, labels

NONE = -1
_YEAR_FIRST = re.compile(r"\d{4}[-+/:. \dQTWZ]*")  # As in 2020-07-01 and 2020Q3.


@dataclass(frozen=True, eq=False)
class Units:
    codes: np.ndarray
    """The unit of each row."""
    amounts: np.ndarray
    """How many copies of each row its unit holds."""
    copies: np.ndarray
    """How many times each unit occurs in the data."""
    labels: np.ndarray
    noun: str

    @classmethod
    def of_rows(cls, rows: Rows) -> Self:
        for source in rows.sources:
            if (source.copies % 1).any():
                raise UnsupportedError(
                    f"The weights of {source.site.name!r} are not whole numbers, so there is no "
                    "single row to leave out. Leave out groups with `by=`."
                )
        return cls(np.arange(len(rows)), np.ones(len(rows)), rows.copies, rows.labels, "row")

    @classmethod
    def of_groups(cls, rows: Rows, by: Any, argument: str = "by", noun: str = "group") -> Self:
        """From a dimension's name, or from a label for each row."""
        if isinstance(by, str):
            names = rows.model.coords.get(by)
            if names is None:
                raise ModelError(
                    f"{rows.model.name!r} has no dimension {by!r}, so give `{argument}` a label "
                    f"for each row. {suggest(by, rows.model.coords)}"
                )
            codes = np.concatenate([_along(rows, source, by) for source in rows.sources])
        else:
            codes, names = _factorized(by, argument)
            codes = _spread(rows, codes, argument)
        used, codes = np.unique(codes, return_inverse=True)
        return cls(codes, rows.copies, np.ones(len(used)), names[used], noun)

    @classmethod
    def of_steps(cls, rows: Rows, by: Any) -> Self:
        """Time runs along the outcomes' first axis, unless `by` gives each row's time."""
        if by is not None:
            steps = cls.of_groups(rows, by, noun="step")
            if not labels.has_own_order(by):
                _require_order_in_time(steps)
            return steps
        first = rows.sources[0]
        if not first.shape or any(x.shape[:1] != first.shape[:1] for x in rows.sources):
            raise ModelError(
                f"`ahead` needs outcomes with time along one first axis, but those of "
                f"{rows.model.name!r} have the shapes {[x.shape for x in rows.sources]}. "
                "Choose one with `outcome=`."
            )
        times = np.arange(first.shape[0])
        used, codes = np.unique(_spread(rows, times, "ahead"), return_inverse=True)
        names = rows.model.coords.get(first.site.dims[0], times)[used]
        return cls(codes, rows.copies, np.ones(len(used)), names, "step")

    def __len__(self) -> int:
        return len(self.labels)

    def holding(self, counts: np.ndarray) -> np.ndarray:
        """The copies of each row that so many copies of each unit hold."""
        return counts[self.codes] * self.amounts

    def only(self, unit: int) -> np.ndarray:
        """The copies of each row that one copy of a unit holds."""
        return np.where(self.codes == unit, self.amounts, 0.0)


def deal(rows: Rows, units: Units, folds: Any, rng: np.random.Generator) -> np.ndarray:
    """How many copies of each unit lie in each fold, with a row for each fold."""
    if not isinstance(folds, int | np.integer):
        return _given_folds(units, Units.of_groups(rows, folds, "folds"))
    left = units.copies.astype(np.int64)
    if not 2 <= folds <= left.sum():
        raise ModelError(
            f"`folds` must be from 2 to the number of {units.noun}s, {left.sum()}, not {folds}."
        )
    dealt = []
    for remaining in range(folds, 0, -1):
        dealt.append(rng.multivariate_hypergeometric(left, int(left.sum()) // remaining))
        left = left - dealt[-1]
    return np.array(dealt, dtype=float)


def labels_along(rows: Rows, dim: str) -> np.ndarray:
    """Each observed row's position along a dimension, to group another model's rows by."""
    return Units.of_groups(rows, dim).codes


def members_used(
    terms: Sequence[Expr], latent: Latent, axis: int | None
) -> list[np.ndarray] | None:
    """The position along a latent's axis that each term uses, or NONE; None if one uses several.

    With no axis, the positions are in the flattened latent.
    """
    members = graph.variable(
        "members", (latent.value.size if axis is None else latent.shape[axis],)
    )
    shape = latent.shape if axis is None else (-1, *[1] * (len(latent.shape) - axis - 1))
    whole = graph.broadcast(members.reshape(*shape), latent.shape)
    along = graph.substitute(terms, {latent.value: whole})
    spans = spans_of(along, members)
    if any((first < last).any() for first, last in spans):
        return None
    return [last.clip(NONE).astype(np.int64).ravel() for _, last in spans]


def _require_order_in_time(steps: Units) -> None:
    """Text is sorted by the alphabet, which puts "Apr" before "Jan", and "w10" before "w2"."""
    names = steps.labels.tolist()
    if steps.labels.dtype.kind != "U" or names != sorted(names):
        return
    is_dated = len(set(map(len, names))) == 1 and all(map(_YEAR_FIRST.fullmatch, names))
    firsts = np.unique(steps.codes, return_index=True)[1]
    if len(early := np.flatnonzero(np.diff(firsts) < 0)) and not is_dated:
        raise DataError(
            f"`by` gives the times as text, whose order is not known: {names[early[0]]!r} sorts "
            f"before {names[early[0] + 1]!r}, but comes after it in the rows. Give `by` numbers, "
            "dates or an ordered categorical."
        )


def _given_folds(units: Units, folds: Units) -> np.ndarray:
    is_in = np.zeros((len(folds), len(units)), dtype=bool)
    is_in[folds.codes, units.codes] = True
    if len(folds) < 2:
        raise DataError("`folds` gives every row the same label, but it needs at least two.")
    if (is_split := is_in.sum(0) > 1).any():
        raise DataError(f"`folds` splits the group {units.labels[is_split][0]}. Keep each whole.")
    return is_in * units.copies


def _factorized(values: Any, argument: str) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(values, np.ndarray) and values.ndim > 1:
        codes, names = _factorized(values.ravel(), argument)
        return codes.reshape(values.shape), names
    codes, distinct = labels.factorize(labels.as_labels(values, argument))
    if (declared := labels.categories_of(values)) is not None:  # Its order may be that of time.
        places = {label: i for i, label in enumerate(labels.as_labels(declared, argument))}
        order = np.argsort([places[label] for label in distinct])
        return np.argsort(order)[codes], labels.storable(distinct[order], argument)
    return np.asarray(codes), labels.storable(distinct, argument)


def _spread(rows: Rows, codes: np.ndarray, argument: str) -> np.ndarray:
    """Codes for the observed rows, from codes along the leading axes of every outcome."""
    if all(source.shape[: codes.ndim] == codes.shape for source in rows.sources):
        return np.concatenate([_at_rows(source, codes, 0) for source in rows.sources])
    if codes.shape == (len(rows),):
        return codes
    shapes = ", ".join(f"{x.site.name!r} has rows of shape {x.shape}" for x in rows.sources)
    raise DataError(
        f"`{argument}` has labels of shape {codes.shape}, but {shapes}. Give one label for each row"
        + ", or choose an outcome with `outcome=`" * (len(rows.sources) > 1)
        + "."
    )


def _at_rows(source: Source, codes: np.ndarray, axis: int) -> np.ndarray:
    column = codes.reshape(codes.shape + (1,) * (len(source.shape) - axis - codes.ndim))
    return np.broadcast_to(column, source.shape).ravel()[source.positions]


def _along(rows: Rows, source: Source, dim: str) -> np.ndarray:
    """Each row's position along a dimension: by the outcome's own axes, or by what it indexes."""
    if dim in (dims := source.site.dims[: len(source.shape)]):
        return _at_rows(source, np.arange(source.shape[dims.index(dim)]), dims.index(dim))
    terms = [] if source.is_joint else [source.terms(np.arange(len(source.positions)))]
    for latent in rows.model.latents:
        used = members_used(terms, latent, latent.dims.index(dim)) if dim in latent.dims else None
        if used and (used[0] != NONE).all():
            return used[0]
    for node in graph.topological(source.site.expressions()):
        if node.op == "constant" and node.detail.name == dim and node.shape == source.shape[:1]:
            return _at_rows(source, node.detail.array.astype(np.int64), 0)
    raise ModelError(
        f"The rows of {source.site.name!r} do not each belong to one {dim!r}. Give `by` a label "
        "for each row" + ", or choose an outcome with `outcome=`" * (len(rows.sources) > 1) + "."
    )
