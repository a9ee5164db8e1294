"""What the analyses share: numbered elements, the operations that only move them, and refusals."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from unibayes import graph
from unibayes.dist import Distribution, Flat
from unibayes.errors import UnsupportedError
from unibayes.graph import Expr, Value
from unibayes.graph.evaluate import RULES
from unibayes.graph.expr import Data
from unibayes.language import Factor, Latent, Model, Outcome

NONE = -1
"""In an array of element numbers: no element."""
MOVES = frozenset(["broadcast", "reshape", "transpose", "slice", "pad", "concatenate", "take"])
Termed = Latent | Outcome | Factor


class Mismatch(Exception):
    """Why a pattern does not hold. `blame` adds the term in which it was sought."""


@dataclass(frozen=True, eq=False)
class StandIn(Latent):
    """A site's term, or a part of it, as a plainer distribution at a value."""

    origin: Latent | Outcome = field(kw_only=True)


def is_flat(site: Termed) -> bool:
    """Whether a site stands in for a latent with a flat prior."""
    return isinstance(site, StandIn) and type(law_of(site.origin)) is Flat


def blame(site: Termed, reason: Any) -> UnsupportedError:
    if isinstance(site, StandIn):
        site = site.origin
    if isinstance(site, Factor):
        return UnsupportedError(f"the factor {site.name!r} is in the way: {reason}")
    return UnsupportedError(f"the term {site.name!r} ~ {law_of(site)!r} is in the way: {reason}")


def law_of(site: Latent | Outcome) -> Distribution:
    return site.prior if isinstance(site, Latent) else site.distribution


def used_by(outputs: Iterable[Value], latents: Sequence[Latent]) -> list[Latent]:
    """Those of `latents` that the outputs depend on."""
    found = set(graph.variables(x for x in outputs if isinstance(x, Expr)))
    return [latent for latent in latents if latent.value in found]


def children(model: Model, latents: Sequence[Latent]) -> list[Termed]:
    """The sites that add a term whose parameters depend on any of `latents`."""
    reached = graph.depends_on(graph.topological(model._expressions()), (x.value for x in latents))
    return [
        site
        for site in model.sites
        if isinstance(site, Latent | Factor)
        or (isinstance(site, Outcome) and site.value is not None)
        if not reached.isdisjoint(site.expressions())
    ]


def observed(site: Latent | Outcome) -> tuple[Expr, np.ndarray | None]:
    """A site's value with 0 in its missing values, and which elements are there if some are not."""
    if isinstance(site, Latent):
        if site.ordered:
            raise Mismatch("it is ordered")
        return site.value, None
    assert site.value is not None
    if site.upper is not None:
        raise Mismatch("it is censored")
    if site.weights is not None:
        raise Mismatch("it has weights")
    missing = np.isnan(site.value)
    if not missing.any():
        return fixed(site.value), None
    by_event = missing.reshape(*site.batch_shape, -1)
    if (by_event.any(-1) != by_event.all(-1)).any():
        raise Mismatch("some of its joint values are partly missing")
    return fixed(np.where(missing, 0, site.value)), ~by_event.any(-1)


def first_elements(latents: Sequence[Latent], sizes: Iterable[int]) -> dict[Latent, int]:
    """Where each latent's numbers begin, when all are numbered in one sequence."""
    return dict(zip(latents, np.cumsum([0, *sizes]).tolist(), strict=False))


def sources(node: Expr) -> np.ndarray:
    """For a move, where each element comes from among those of its operands laid end to end."""
    operands, start = [], 1
    for arg in node.args[:1] if node.op == "take" else node.args:
        operands.append(np.arange(start, start + arg.size).reshape(1, *arg.shape))
        start += arg.size
    if node.op == "take":
        operands.append(graph.evaluate([node.args[1]])[0][None])
    return RULES[node.op](node, *operands).ravel().astype(np.int64) - 1


def fixed(array: Any) -> Expr:
    """A constant that shares its memory with an array that nobody will change."""
    view = np.asarray(array, order="C").view()
    view.flags.writeable = False
    return Expr("constant", (), view.shape, Data(view, None))


def folded(*outputs: Expr) -> list[Expr]:
    """`outputs` with all that is known computed now, and not again at every draw."""
    live = [node for node in graph.topological(outputs) if not node.is_known]
    edge = [x for x in (*outputs, *(arg for node in live for arg in node.args)) if x.is_known]
    edge = [x.args[0] if x.op == "broadcast" else x for x in edge]
    edge = [x for x in dict.fromkeys(edge) if x.op != "constant"]
    values = map(fixed, graph.evaluate(edge))
    return graph.substitute(outputs, dict(zip(edge, values, strict=True)))


def filled(value: Value, shape: graph.Shape) -> Expr:
    return graph.broadcast(graph.as_expr(value), shape)


def at(law: Distribution, values: dict[Expr, Expr]) -> Distribution:
    """A distribution with some latents replaced."""
    return law._map(lambda x: graph.substitute([x], values)[0])
