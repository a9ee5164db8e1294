"""What the supports of a model's latents say of an index that is computed from them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from unibayes import graph
from unibayes.dist import Distribution, Markov
from unibayes.dist.supports import Interval
from unibayes.errors import ModelError
from unibayes.graph import Expr, Range
from unibayes.language.checks import known_support
from unibayes.language.model import Latent, Outcome, Site


class IndexBounds:
    def __init__(self) -> None:
        self.priors: dict[Expr, Distribution] = {}

    def may_stray(self, index: Expr, size: int) -> bool:
        """Whether it may leave an axis. One that uses a loop's own variables is judged later."""
        is_ours = all(x in self.priors for x in graph.variables([index]))
        return is_ours and not _lies_within(self._range_of(index, {}), size)

    def check_loops(self, site: Site, nodes: Sequence[Expr]) -> None:
        """Refuse a step that indexes by a row of latents whose values reach past the axis."""
        for body, rows in _steps(site, nodes):
            inside = graph.topological(body)
            if any(node.op == "where" for node in inside):  # It may set those values aside.
                continue
            for table, index in (node.args for node in inside if node.op == "take"):
                sources = [rows.get(x) for x in graph.variables([index])]
                if len(sources) != 1 or (source := sources[0]) is None or source.is_known:
                    continue
                given = {x: self._range_of(source, {}) for x in graph.variables([index])}
                bounds = self._range_of(index, given)
                if bounds and bounds != Range() and not _lies_within(bounds, len(table)):
                    raise ModelError(
                        f"A step in {site.name!r} indexes {len(table)} elements by `{source}`, "
                        f"which may be from {bounds.low:g} to {bounds.high:g}. Give it a prior "
                        f"from 0 to {len(table) - 1}, or index before the loop."
                    )

    def _range_of(self, x: Expr, given: Mapping[Expr, Range | None]) -> Range | None:
        known = {}
        for node in graph.topological([x]):
            if node in self.priors:
                support = known_support(self.priors[node])
                is_bounded = isinstance(support, Interval)
                known[node] = _range(support.lower, support.upper) if is_bounded else Range()  # type: ignore[attr-defined]
            elif node.op == "constant" and node.size and np.isfinite(node.detail.array).all():
                known[node] = _range(node.detail.array, node.detail.array)
            elif bounds := given.get(node):
                known[node] = bounds
        return graph.Ranges(known)[x]


def _steps(site: Site, nodes: Sequence[Expr]) -> Iterator[tuple[list[Expr], dict[Expr, Expr]]]:
    """The body of each loop, and the array that each of its rows comes from."""
    for loop, args in ((node.detail, node.args) for node in nodes if node.op == "scan"):
        yield [*loop.updates, *loop.outputs], dict(zip(loop.rows, loop.split(args)[1], strict=True))
    law = site.prior if isinstance(site, Latent) else None
    if isinstance(law := site.distribution if isinstance(site, Outcome) else law, Markov):
        yield law._expressions(), dict(zip(law._slots.rows, law._xs, strict=True))


def _lies_within(bounds: Range | None, size: int) -> bool:
    return bounds is not None and bounds.low >= 0 and bounds.high < size


def _range(lower: Any, upper: Any) -> Range:
    low, high = np.min(lower * 1.0, initial=np.inf), np.max(upper * 1.0, initial=-np.inf)
    return Range(float(low), float(high))
