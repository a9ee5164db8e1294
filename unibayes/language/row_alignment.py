"""Refuse pandas columns that would be paired by position although their indexes disagree."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from unibayes import graph
from unibayes.dist import Distribution
from unibayes.errors import DataError
from unibayes.graph import Expr
from unibayes.graph.axes import Action, flow
from unibayes.graph.row_index import Rows, has_indexed_data, rows_of
from unibayes.language.checks import is_labelled, require_order_of
from unibayes.language.model import Latent, Outcome, Site


def check_pairing(site: Site, values: Iterable[Any]) -> None:
    """Columns of one length that meet in a site must have one index."""
    if not has_indexed_data():
        return
    first_of_length: dict[int, Rows] = {}
    for rows in _indexes(_row_by_row([*_roots(site), *values])):
        first = first_of_length.setdefault(len(rows.labels), rows)
        if not first.labels.equals(rows.labels):
            pairs = enumerate(zip(first.labels, rows.labels, strict=True))
            if clash := next(((i, a, b) for i, (a, b) in pairs if repr(a) != repr(b)), None):
                names = (repr(x.name) if x.name else "a column" for x in (first, rows))
                raise DataError(
                    "{!r} pairs {} with {}, but their pandas indexes disagree: row {} is labelled "
                    "{!r} in one and {!r} in the other. Align them, as `.loc` does, or pass "
                    "`.to_numpy()` to pair the rows by position.".format(site.name, *names, *clash)
                )


def check_labels(site: Site, sites: Mapping[str, Site], labels: Mapping[str, np.ndarray]) -> None:
    """A column that is indexed by a dimension's labels, and runs along it, must have its order.

    It runs along the dimensions of the site, of the latents beside it, and of codes that pick
    from it, as a predictor for each county does in `(a + b * uranium)[county]`.
    """
    if not (labels and has_indexed_data()):
        return
    places = [(_roots(site), list(site.dims))]
    for node in graph.topological(site.expressions()):
        if node.op == "take":
            source, codes = node.args
            places.append(([source], [codes.detail.name] if codes.op == "constant" else []))
    for roots, dims in places:
        items = list(_row_by_row(roots))
        for item in items:
            if isinstance(item, Expr) and item.op == "variable" and item.detail in sites:
                dims += sites[item.detail].dims
        for rows in _indexes(items):
            for dim in labels.keys() & dims if is_labelled(rows.labels) else ():
                column = repr(rows.name) if rows.name else "A column"
                require_order_of(f"{column}, used by {site.name!r},", rows.labels, dim, labels[dim])


def _roots(site: Site) -> list[Any]:
    if isinstance(site, Latent | Outcome):
        return [site.prior if isinstance(site, Latent) else site.distribution]
    return site.expressions()


def _indexes(items: Iterable[Any]) -> Iterator[Rows]:
    return (rows for item in items if not isinstance(item, Expr) for rows in rows_of(item))


def _row_by_row(roots: list[Any]) -> Iterator[Any]:
    """The nodes and the data whose rows are still rows in `roots`."""
    stack, seen = list(roots), set()
    while stack:
        item = stack.pop()
        if id(item) in seen:
            continue
        seen.add(id(item))
        yield item
        if isinstance(item, Distribution):
            stack += item.parameters.values()
        elif isinstance(item, tuple):
            stack += item
        elif isinstance(item, Expr):
            stack += [item.detail.array] if item.op == "constant" else _rowwise(item)


def _rowwise(node: Expr) -> list[Expr]:
    """The operands whose rows are still told apart in the node, or may be."""
    return [
        arg
        for i, arg in enumerate(node.args)
        if not arg.ndim or flow(node, i, 0).action not in (Action.INDEXES, Action.MIXES)
    ]
