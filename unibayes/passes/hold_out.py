"""A model that has not seen some of its observations."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from unibayes import graph
from unibayes.density import term_of
from unibayes.dist import Distribution
from unibayes.errors import UnsupportedError
from unibayes.language import Factor, Model, Outcome, Site
from unibayes.passes.rewrite import Rewrite


def hold_out(model: Model, removed: Mapping[str, np.ndarray]) -> Rewrite:
    """Take observations from the named outcomes and likelihood factors. The latents stay.

    Each array says how many copies of each row go. For an outcome that is one joint vector, it
    says instead which elements go.
    """
    sites: list[Site] = []
    for site in model.sites:
        if not isinstance(site, Outcome | Factor) or not np.any(removed.get(site.name, 0)):
            sites.append(site)
        elif isinstance(site, Outcome) and has_independent_rows(site.distribution):
            sites.append(_as_missing(site, removed[site.name]))
        else:
            sites += _remaining_terms(site, removed[site.name])
    return Rewrite(model, model.with_sites(sites))


def has_independent_rows(distribution: Distribution) -> bool:
    """Whether no row's term uses the value of another, as a step of a series does."""
    try:
        distribution._require_independent("held out")
    except UnsupportedError:
        return False
    return True


def _as_missing(outcome: Outcome, removed: np.ndarray) -> Outcome:
    assert outcome.value is not None
    left = (1 if outcome.weights is None else outcome.weights) - removed
    is_gone = (left <= 0).reshape(left.shape + (1,) * (outcome.value.ndim - left.ndim))
    if is_gone.all():
        return dataclasses.replace(outcome, value=None, upper=None, weights=None)
    return dataclasses.replace(
        outcome,
        value=np.where(is_gone, np.nan, outcome.value),
        upper=None if outcome.upper is None else np.where(is_gone, np.nan, outcome.upper),
        weights=None if outcome.weights is None else np.where(left > 0, left, 1.0),
    )


def _remaining_terms(site: Outcome | Factor, removed: np.ndarray) -> list[Factor]:
    """A value that other terms use cannot go missing, so only its own term goes."""
    term = term_of(site)
    is_kept = removed.ravel() == 0
    kept = np.flatnonzero(is_kept if term.rows is None else is_kept[term.rows])
    if not len(kept):
        return []
    value = graph.take(term.pointwise().ravel(), graph.constant(kept))
    return [Factor(site.name, (f"{site.name}_dim_kept",), value, likelihood=True)]
