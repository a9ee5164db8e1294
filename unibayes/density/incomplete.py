"""Split an outcome with missing values or censoring into parts that each have a plain density.

Which rows are missing or censored is known when the model is defined, so each part gathers its
own rows of the parameters. Nothing is masked, and no row pays for another's formula.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from unibayes import graph
from unibayes.dist import Distribution
from unibayes.dist.base import Rule
from unibayes.dist.missing import patterns
from unibayes.graph import Expr, Value, as_expr
from unibayes.language import Outcome


@dataclass(frozen=True, eq=False)
class Part:
    """Members of an outcome's batch that were observed in the same way."""

    rows: np.ndarray
    """Their positions in the flattened batch."""
    distribution: Distribution
    value: np.ndarray
    upper: np.ndarray | None = None
    """Where each interval ends, if these members are censored."""
    rules: tuple[Rule, ...] = ()
    """What the whole distribution requires, if this one is its marginal."""
    is_split: bool = True
    """False if the distribution could not be split, so that it and the values are still whole."""
    weights: np.ndarray | None = None
    """How many times each row was observed, unless each was observed once."""

    @property
    def is_plain(self) -> bool:
        """Whether its density is just the distribution's at `value`."""
        return self.upper is None and self.is_split and self.weights is None

    def density(self) -> tuple[Expr, list[Rule]]:
        """A log density or log probability for each row, and the rules under which it is right."""
        d, value = self.distribution, graph.constant(self.value)
        with np.errstate(all="ignore"):
            rules = [*self.rules, *d._open_rules()]
            if self.upper is None:
                formula = d._log_density(value)
                rules.append(Rule(f"its value must be among {d.support}", d._contains(value)))
            else:
                formula = d._log_mass(self.value, self.upper)
        own = value.shape[: value.ndim - len(d.event_shape)]

        def by_row(x: Value) -> Expr:
            flat = graph.broadcast(as_expr(x), own).ravel()
            return flat if self.is_split else graph.take(flat, graph.constant(self.rows))

        live = [rule for rule in rules if isinstance(rule.holds, Expr) and not rule.holds.is_known]
        weighted = by_row(formula) if self.weights is None else by_row(formula) * self.weights
        return weighted, [Rule(t, by_row(holds) if holds.ndim else holds) for t, holds in live]


def parts_of(outcome: Outcome) -> list[Part]:
    """The parts of an outcome that is not complete. No part has a missing row or a weight of 0."""
    assert outcome.value is not None
    d, batch = outcome.distribution, outcome.batch_shape
    values = outcome.value.reshape(-1, *d.event_shape)
    parts = []
    for rows, elements, is_censored in _groups(outcome, values):
        if outcome.weights is not None and not len(rows := rows[outcome.weights.flat[rows] > 0]):
            continue
        members, upper = d._members(batch, rows), outcome.upper if is_censored else None
        if members is None:
            parts.append(Part(rows, d, outcome.value, upper, is_split=False))
        elif elements is not None:
            rules = tuple(members._open_rules())
            parts.append(
                Part(rows, members._marginal(elements), values[rows][:, elements], rules=rules)
            )
        elif upper is not None:
            parts.append(Part(rows, members, values[rows], upper.ravel()[rows]))
        else:
            # A series keeps its axes, since its members depend on one another.
            lead = members.batch_shape if len(members.batch_shape) > 1 else rows.shape
            value = members._as_draws(values[rows]).reshape(*lead, *d.event_shape)
            parts.append(Part(rows, members, value))
    if outcome.weights is None:
        return parts
    return [replace(part, weights=outcome.weights.flat[part.rows]) for part in parts]


def _groups(
    outcome: Outcome, values: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray | None, bool]]:
    """Rows, the elements of each that were seen unless all were, and whether they are censored."""
    if outcome.upper is None:
        for is_seen, rows in patterns(~np.isnan(values).reshape(len(values), -1)):
            if is_seen.any():
                yield rows, None if is_seen.all() else np.flatnonzero(is_seen), False
        return
    upper = outcome.upper.ravel()
    kinds = np.stack([values == upper, values < upper, np.isinf(values), np.isinf(upper)], 1)
    for (is_exact, is_censored, *_), rows in patterns(kinds):
        if is_exact or is_censored:
            yield rows, None, bool(is_censored)


def joined(parts: list[Part]) -> tuple[Expr, list[Rule], np.ndarray]:
    """The parts' densities in the order of the rows, their rules, and the rows' positions."""
    if not parts:
        return graph.constant(np.zeros(0)), [], np.zeros(0, dtype=np.int64)
    rows = np.concatenate([part.rows for part in parts])
    order = np.argsort(rows)

    def in_order(pieces: list[Expr]) -> Expr:
        whole = graph.concatenate(pieces, 0)
        return whole if len(parts) == 1 else graph.take(whole, graph.constant(order))

    formulas, rules, start = [], [], 0
    for part in parts:
        formula, own = part.density()
        formulas.append(formula)
        before, after = (as_expr(np.ones(n)) for n in (start, len(rows) - start - len(formula)))
        rules += [
            Rule(t, in_order([before, holds, after]) if holds.ndim else holds) for t, holds in own
        ]
        start += len(formula)
    return in_order(formulas), rules, rows[order]
