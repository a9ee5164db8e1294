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
        """Whether it may leave an axis. `check_loops` judges a loop's rows, and a chain's state."""
        others = [str(x.detail) for x in graph.variables([index]) if x not in self.priors]
        if others:
            is_state = index.op == "variable" and others[0].startswith("<")
            return not is_state and any(x.lstrip("<").startswith("carry") for x in others)
        return not _lies_within(self._range_of(index, {}), size)

    def check_loops(self, site: Site, nodes: Sequence[Expr]) -> None:
        """Refuse a step that indexes by a row of latents whose values reach past the axis."""
        if isinstance(law := _law_of(site), Markov):
            self._check_states(site.name, law)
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

    def _check_states(self, name: str, law: Markov) -> None:
        """Refuse a carry that indexes, and is a last value or a count that passes the axis."""
        inside, slots = graph.topological(law._expressions()), law._slots
        if any(node.op == "where" for node in inside):
            return
        for table, index in (node.args for node in inside if node.op == "take"):
            if index not in set(slots.carries):
                continue
            at = next(i for i, x in enumerate(slots.carries) if x is index)
            update, bounds = law._updates[at], self._range_of(law._init[at], {})
            sources = set(graph.variables([update]))
            is_followed = sources <= {slots.value} or sources == {index}
            for _ in range(law._length or 0 if is_followed else 1):
                if bounds is None or not np.isfinite(bounds).all():
                    break
                if not _lies_within(bounds, len(table)):
                    raise ModelError(
                        f"A step in {name!r} indexes {len(table)} elements by its carry, which may "
                        f"be from {bounds.low:g} to {bounds.high:g}. Give the array an element for "
                        "each value, counting from 0."
                    )
                given = {index: bounds, slots.value: _support_of(law._next)}
                if bounds == (bounds := self._range_of(update, given)):
                    break

    def _range_of(self, x: Expr, given: Mapping[Expr, Range | None]) -> Range | None:
        known = {}
        for node in graph.topological([x]):
            if node in self.priors:
                known[node] = _support_of(self.priors[node])
            elif node.op == "constant" and node.size and np.isfinite(node.detail.array).all():
                known[node] = _range(node.detail.array, node.detail.array)
            elif bounds := given.get(node):
                known[node] = bounds
        return graph.Ranges(known)[x]


def _steps(site: Site, nodes: Sequence[Expr]) -> Iterator[tuple[list[Expr], dict[Expr, Expr]]]:
    """The body of each loop, and the array that each of its rows comes from."""
    for loop, args in ((node.detail, node.args) for node in nodes if node.op == "scan"):
        yield [*loop.updates, *loop.outputs], dict(zip(loop.rows, loop.split(args)[1], strict=True))
    if isinstance(law := _law_of(site), Markov):
        yield law._expressions(), dict(zip(law._slots.rows, law._xs, strict=True))


def _law_of(site: Site) -> Distribution | None:
    if isinstance(site, Latent):
        return site.prior
    return site.distribution if isinstance(site, Outcome) else None


def _support_of(law: Distribution) -> Range:
    support = known_support(law)
    return _range(support.lower, support.upper) if isinstance(support, Interval) else Range()


def _lies_within(bounds: Range | None, size: int) -> bool:
    return bounds is not None and bounds.low >= 0 and bounds.high < size


def _range(lower: Any, upper: Any) -> Range:
    low, high = np.min(lower * 1.0, initial=np.inf), np.max(upper * 1.0, initial=-np.inf)
    return Range(float(low), float(high))
