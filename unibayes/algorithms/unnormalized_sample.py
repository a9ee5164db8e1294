"""An outcome as rows of values, with log f for any others in their place."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unibayes.dist import Distribution
from unibayes.dist.energies.energy import Form
from unibayes.dist.energies.references import StudentReference
from unibayes.dist.supports import Interval, Vectors
from unibayes.dist.unnormalized import Unnormalized
from unibayes.errors import DataError, UnsupportedError
from unibayes.graph import Expr, Value, as_expr, numbers_of
from unibayes.language import Outcome

_MOST_VALUES = 1000


@dataclass(frozen=True, eq=False)
class Sample:
    name: str
    form: Form
    x: np.ndarray
    """Of shape (replicate, member, element). A missing row holds a copy of an observed one."""
    is_seen: np.ndarray

    @classmethod
    def of(cls, outcome: Outcome) -> "Sample":
        assert outcome.value is not None
        form = as_unnormalized(outcome)._form
        x = outcome.value.reshape(-1, form.members, form.space.elements).astype(float)
        is_seen = ~np.isnan(x).all(-1)
        if np.isnan(x[is_seen]).any():
            raise DataError(f"Each row of {outcome.name!r} must be whole, or wholly missing.")
        return cls(outcome.name, form, np.where(is_seen[..., None], x, x[is_seen][0]), is_seen)

    @cached_property
    def rows(self) -> np.ndarray:
        """The observed values, of shape (row, element)."""
        return self.x[self.is_seen]

    def log_f(self, x: np.ndarray) -> Expr:
        """At values of shape (..., member, element)."""
        (log_f,) = self.form.at(as_expr(x.reshape(-1, *self.x.shape[1:])))
        return log_f.reshape(x.shape[:-1])

    def by_row(self, terms: Value) -> Value:
        """Of terms of shape (replicate, member), those of the observed rows."""
        flat = terms.ravel()
        return flat if self.is_seen.all() else flat[np.flatnonzero(self.is_seen)]

    def students(self, cauchy_share: float) -> StudentReference:
        """A distribution like that of the states of all the rows together, for each member."""
        states = self.form.space.states_of(self.rows)[:, None]
        return StudentReference.fitted(states, cauchy_share).repeated(self.form.members)


def as_unnormalized(outcome: Outcome) -> Unnormalized:
    """An ordinary distribution serves too, with its constant ignored."""
    d = outcome.distribution
    if isinstance(d, Unnormalized):
        return d
    d._require_independent("fitted row by row")
    lower, upper = _bounds(d)
    if not d.support.is_discrete:
        elements = {"lower": lower, "upper": upper}
    elif upper - lower < _MOST_VALUES:
        elements = {"values": np.arange(lower, upper + 1)}  # type: ignore[dict-item]
    else:
        raise UnsupportedError("It has too many values.")
    return Unnormalized(d._log_density, event_shape=d.event_shape, **elements)._bind(outcome.shape)  # type: ignore[arg-type]


def _bounds(d: Distribution) -> tuple[float, float]:
    support = d.support.element if isinstance(d.support, Vectors) else d.support
    if isinstance(support, Interval) and not d._has_atom:
        lower, upper = numbers_of(support.lower), numbers_of(support.upper)
        if (
            lower is not None
            and upper is not None
            and len(np.unique([*lower.flat, *upper.flat])) == 2
        ):
            return float(lower.max()), float(upper.max())
    raise UnsupportedError("Its support is not one known interval.")
