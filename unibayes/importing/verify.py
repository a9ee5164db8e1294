"""Compare an imported model with its source, term by term, at a few random points."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from unibayes import graph
from unibayes.density import Starts, log_orderings, term_of
from unibayes.errors import InferenceError, UnsupportedError
from unibayes.graph import Expr, Value
from unibayes.graph.arrays import locate
from unibayes.language import Factor, Latent, Model, Outcome

POINTS = 3
Arrays = Mapping[str, np.ndarray]
Source = Callable[[list[np.ndarray]], tuple[Arrays, Arrays]]
"""From values of its inputs: each variable's log density, and each deterministic's value."""

# Below this log density, a source that forms the density itself has underflowed.
_UNDERFLOW = -700.0
# A probability that was got by subtracting from 1 is good to about this much.
_CANCELLATION = 1e-13
_NEAR_THE_CENTRE = 0.01
# Below this log probability, taking it from 1 minus another costs more than the tolerance.
_FAR_IN_A_TAIL = -20.0


class Mismatch(UnsupportedError):
    """The import of one variable differs from its source."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


@dataclass(frozen=True)
class Claim:
    """That a variable's log density in the source is the sum of `offset` and these sites' terms."""

    sites: tuple[str, ...]
    offset: Value = 0.0
    up_to_constant: bool = False


def verify(
    model: Model,
    source: Source,
    inputs: Sequence[Expr],
    claims: Mapping[str, Claim],
    recorded: Mapping[str, Expr],
    tolerance: float,
) -> None:
    """Raise `Mismatch` unless every claim and every recorded value holds at every point."""
    sites = {x.name: x for x in model.sites if isinstance(x, Latent | Outcome | Factor)}
    densities = {
        name: _density([sites[x] for x in c.sites], c.offset) for name, c in claims.items()
    }
    outputs = [*inputs, *(x for x, _ in densities.values()), *recorded.values()]
    constants: dict[str, np.ndarray] = {}

    def compare(point: Arrays, *, roughly: bool = False) -> None:
        values = iter(graph.evaluate(outputs, {x.value: point[x.name] for x in model.latents}))
        their_terms, their_values = source([next(values) for _ in inputs])
        for name, (_, rows) in densities.items():
            ours, theirs = _alike(next(values), np.asarray(their_terms[name], dtype=float), rows)
            if claims[name].up_to_constant:
                ours, theirs = ours.sum(), theirs.sum()
                if np.isfinite([ours, theirs]).all():
                    ours = ours + constants.setdefault(name, theirs - ours)
            has_mass = any(map(_has_mass, map(sites.get, claims[name].sites)))
            is_right = _agree(ours, theirs, tolerance, roughly) | _has_lost_digits(
                ours, theirs, has_mass
            )
            _require(is_right, name, "log density", ours, theirs)
        for name in recorded:
            ours, theirs = next(values), np.asarray(their_values[name], dtype=float)
            _require(
                _agree(ours, theirs, tolerance, roughly) | ~np.isfinite(theirs),
                name,
                "value",
                ours,
                theirs,
            )

    points = _each(_points(model))
    try:
        for point in points:
            compare(point)
    except Mismatch:
        # The source's formulas are evaluated as they are written, and ours in stable forms. With
        # large predictors those part in the tails, which are then compared only roughly.
        constants.clear()
        rngs = np.random.default_rng(0).spawn(POINTS)
        for point in _each(Starts(model)._propose(rngs, _NEAR_THE_CENTRE, {})):
            compare(point)
        for point in points:
            compare(point, roughly=True)


def _each(points: Arrays) -> list[Arrays]:
    return [{name: x[i] for name, x in points.items()} for i in range(POINTS if points else 1)]


def _points(model: Model) -> Arrays:
    """Points at which the model has a density, if any can be found."""
    rngs = np.random.default_rng(0).spawn(POINTS)
    free = model.with_sites(
        dataclasses.replace(x, init=None) if isinstance(x, Latent) else x for x in model.sites
    )
    for candidate in (free, model)[: 1 + any(x.init is not None for x in model.latents)]:
        with contextlib.suppress(InferenceError):
            return Starts(candidate).draw(rngs) if model.latents else {}
    return Starts(free).draw(rngs, is_usable=lambda p: np.ones(len(next(iter(p.values()))), bool))


def _density(
    sites: Sequence[Latent | Outcome | Factor], offset: Value
) -> tuple[Expr, np.ndarray | None]:
    """The sites' terms, without what normalises an ordered prior; and the rows that they are of."""
    terms = [term_of(site) for site in sites]
    parts = [
        term.pointwise()
        - (log_orderings(x) / x.shape[-1] if isinstance(x, Latent) and x.ordered else 0)
        for x, term in zip(sites, terms, strict=True)
    ]
    if len(parts) == 1 and not graph.is_symbolic(offset):
        return parts[0] + offset, terms[0].rows
    return sum((part.sum() for part in parts), graph.as_expr(offset).sum()), None


def _alike(
    ours: np.ndarray, theirs: np.ndarray, rows: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Both at the finest grain that they share."""
    if rows is not None:  # The source's other rows are masked, and so hold zeros.
        is_rowwise = theirs.size > rows.max(initial=0) and not np.delete(theirs, rows).any()
        return (ours, theirs.ravel()[rows]) if is_rowwise else (ours.sum(), theirs.sum())
    rank = 0
    while ours.shape[: rank + 1] == theirs.shape[: rank + 1] and rank < ours.ndim:
        rank += 1
    return ours.sum(tuple(range(rank, ours.ndim))), theirs.sum(tuple(range(rank, theirs.ndim)))


def _agree(ours: np.ndarray, theirs: np.ndarray, tolerance: float, roughly: bool) -> np.ndarray:
    is_close = np.isclose(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=True)
    is_near = np.isclose(ours, theirs, rtol=0.03) | (theirs == -np.inf)
    return is_close | (roughly & (ours < _FAR_IN_A_TAIL) & is_near)


def _has_mass(site: object) -> bool:
    if isinstance(site, Outcome):
        return site.distribution.support.is_discrete or site.upper is not None
    return isinstance(site, Latent) and site.is_discrete


def _has_lost_digits(ours: np.ndarray, theirs: np.ndarray, has_mass: bool) -> np.ndarray:
    """Where the source's formula, as it is written, cannot have given the right number."""
    ours = np.where(np.isnan(ours), -np.inf, ours)
    has_underflowed = (ours < _UNDERFLOW) & ((theirs == -np.inf) | (abs(theirs + 725) < 25))
    with np.errstate(all="ignore"):
        has_cancelled = has_mass & (abs(np.exp(ours) - np.exp(theirs)) < _CANCELLATION)
    return has_underflowed | has_cancelled | np.isnan(theirs) | (theirs == np.inf)


def _require(is_right: np.ndarray, name: str, what: str, ours: Value, theirs: Value) -> None:
    if not np.all(is_right):
        element, where = locate(~is_right)
        ours, theirs = np.broadcast_arrays(ours, theirs)
        raise Mismatch(
            f"{name!r} cannot be imported: at a test point its {what}{where} is "
            f"{ours[element]:.10g} here, but {theirs[element]:.10g} in the source. Write this "
            "variable with simpler operations, or write the model with @ub.model.",
            name,
        )
