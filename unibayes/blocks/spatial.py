"""Fields on a map: ICAR (Besag, York and Mollié 1991) and BYM2 (Riebler and others 2016).

Each connected part of the map sums to exactly 0, and an area with no neighbour is independent.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from unibayes import math as m
from unibayes.blocks.declaring import declare, labels_of, sd_prior
from unibayes.blocks.proper_icar import Borders, ProperIcar
from unibayes.dist import Beta, Distribution, Normal
from unibayes.errors import DataError
from unibayes.graph import Expr
from unibayes.graph.arrays import locate
from unibayes.language import deterministic, index, latent
from unibayes.language.labels import as_labels


def icar(
    name: str, area: Any, neighbours: Any, *, scale: float = 1.0, sd: Distribution | None = None
) -> Expr:
    """The value in each row's area of a field in which neighbours are alike.

    It declares the dimension `name`, and `<name>_effect` and `<name>_sd`.

    Args:
        name: what the areas are called.
        area: a label for each row.
        neighbours: pairs of labels, or a dict of each label's neighbours. It lists every area to
            be fitted or predicted; in a dict, an island has an empty list.
        scale: the rough size of the field.
        sd: the prior of its standard deviation.

    >>> @ub.model
    ... def disease(county, cases):
    ...     risk = ub.blocks.icar("county", county, [("a", "b"), ("b", "c")])
    ...     ub.observe("cases", dist.Poisson(log_rate=2 + risk), cases)
    >>> disease(["a", "c"], [4, 11]).coords["county"].tolist()
    ['a', 'b', 'c']
    """
    codes, borders = _map_of(name, area, neighbours)
    field = _structured(name, borders, declare(f"{name}_sd", sd, sd_prior(scale)))
    return deterministic(f"{name}_effect", field, dims=name)[codes]


def bym2(
    name: str,
    area: Any,
    neighbours: Any,
    *,
    scale: float = 1.0,
    sd: Distribution | None = None,
    share: Distribution | None = None,
) -> Expr:
    """As `icar`, plus an independent effect for each area.

    `<name>_sd` is the standard deviation of the sum, and `<name>_share` the spatial share of its
    variance. `share` is the prior of that, by default uniform.

    >>> @ub.model
    ... def disease(county, cases):
    ...     risk = ub.blocks.bym2("county", county, {"a": ["b"], "b": ["c"], "island": []})
    ...     ub.observe("cases", dist.Poisson(log_rate=2 + risk), cases)
    >>> [x.name for x in disease(["a", "island"], [4, 11]).latents]
    ['county_sd', 'county_share', 'county_spatial', 'county_own']
    """
    codes, borders = _map_of(name, area, neighbours)
    total = declare(f"{name}_sd", sd, sd_prior(scale))
    spatial = declare(f"{name}_share", share, Beta(1, 1))
    field = _structured(name, borders, total * m.sqrt(spatial))
    prior = Normal(0, total * m.sqrt(1 - spatial))
    own = latent(f"{name}_own", prior, dims=name)
    return deterministic(f"{name}_effect", field + own, dims=name)[codes]


def _map_of(name: str, area: Any, neighbours: Any) -> tuple[np.ndarray, Borders]:
    if isinstance(neighbours, Mapping):
        pairs = [(a, b) for a, some in neighbours.items() for b in (a, *some)]
    else:
        rows = neighbours.to_numpy() if hasattr(neighbours, "columns") else neighbours
        pairs = [
            tuple(row) if np.iterable(row) and not isinstance(row, str) else () for row in rows
        ]
    if not pairs or any(len(pair) != 2 for pair in pairs):
        raise DataError(
            f"The neighbours of {name!r} must be pairs of labels, or a dict of each label's "
            "neighbours. For an adjacency matrix, pass np.argwhere(matrix)."
        )
    ends = index(name, [label for pair in pairs for label in pair]).reshape(-1, 2)
    listed, labels = {label for pair in pairs for label in pair}, as_labels(area, name)
    if (is_absent := np.array([label not in listed for label in labels])).any():
        element, where = locate(is_absent)
        raise DataError(
            f"The area {labels[element]!r}{where} is not among the neighbours of {name!r}. Fit a "
            "map that lists it; an area needs no rows of its own."
        )
    ends = np.unique(np.sort(ends[ends[:, 0] != ends[:, 1]]), axis=0)
    return index(name, area), Borders(len(labels_of(name)), ends)


def _structured(name: str, borders: Borders, sd: Expr) -> Expr:
    raw = latent(f"{name}_spatial", ProperIcar(sd, borders), dims=name, noncentered=True)
    levels = borders.sums(raw) * np.where(borders.sizes > 1, 1 / borders.sizes, 0)
    return raw - levels[borders.parts]
