"""The joint density of each row of a mixture and each of its components."""

import numpy as np

from unibayes import dist, graph
from unibayes.density import Part, parts_of
from unibayes.graph import Expr, as_expr
from unibayes.language import Outcome


def parts(outcome: Outcome) -> list[Part]:
    """As `parts_of`, for any observed outcome."""
    assert outcome.value is not None
    if not outcome.is_complete:
        return parts_of(outcome)
    return [Part(np.arange(np.prod(outcome.batch_shape)), outcome.distribution, outcome.value)]


def mixture_table(outcome: Outcome) -> tuple[Expr, np.ndarray]:
    """log p(row, component) for the observed rows of a mixture, and their flat positions."""
    every = parts(outcome)
    with np.errstate(all="ignore"):
        tables = [_table_of(part) for part in every]
    return graph.concatenate(tables, 0), np.concatenate([part.rows for part in every])


def _table_of(part: Part) -> Expr:
    law, lower, upper = part.distribution, part.value, part.upper
    assert isinstance(law, dist.Mixture)
    if upper is None:
        table = law._log_joint(graph.constant(lower))
    else:
        table = law._by_component(lambda d, x: d._log_mass(x, upper.reshape(x.shape)), lower)
    batch, count = lower.shape[: lower.ndim - len(law.event_shape)], law.weights.shape[-1]
    table = graph.broadcast(as_expr(table), (*batch, count)).reshape(-1, count)
    return table if part.is_split else table[part.rows]
