"""A model that has not seen some of its observations."""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np

from unibayes import graph
from unibayes.density import Term, term_of, terms
from unibayes.dist import Distribution, Markov
from unibayes.dist.series.own_steps import for_values, with_filter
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
        elif (isinstance(site, Outcome) and has_independent_rows(site.distribution)) or (
            isinstance(site, Outcome) and _gets_a_gap(site, removed[site.name])
        ):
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


def left_out_term(outcome: Outcome) -> Term | None:
    """The term of a series, with each row given all the others; None if that cannot be found."""
    law, term = outcome.distribution, term_of(outcome)
    assert isinstance(law, Markov)
    assert outcome.value is not None
    if law._slots.value not in set(graph.variables(law._updates)):
        return term
    if law.event_shape or (series := with_filter(law)) is None:
        return None
    values = graph.constant(np.nan_to_num(outcome.value))
    formula = series._left_out(values, ~np.isnan(outcome.value))
    formula = formula if term.rows is None else formula.ravel()[term.rows]
    return dataclasses.replace(term, formula=formula)


def for_leaving_out(model: Model) -> list[Term]:
    """The likelihood in terms of which any one can be left out, without the others seeing it.

    A series with no filter has one term, or one for each member of a panel.
    """
    series = {x.name: x for x in model.observed if isinstance(x.distribution, Markov)}
    return [
        (left_out_term(x) or _by_series(x, term)) if (x := series.get(term.name)) else term
        for term in terms(model)
        if term.is_likelihood
    ]


def _by_series(outcome: Outcome, term: Term) -> Term:
    assert isinstance(outcome.distribution, Markov)
    each = () if outcome.distribution._owners() is None else outcome.batch_shape[1:]
    size = math.prod(each)
    members = (np.arange(term.formula.size) if term.rows is None else term.rows) % size
    totals = graph.scatter(term.pointwise().ravel(), graph.constant(members), size)
    return Term(term.name, outcome.dims[1 : 1 + len(each)], True, totals.reshape(each))


def _gets_a_gap(outcome: Outcome, removed: np.ndarray) -> bool:
    """Whether a series keeps some value after one that goes, and a filter can bridge that."""
    if not isinstance(law := outcome.distribution, Markov) or outcome.value is None:
        return False
    is_kept = ~np.isnan(outcome.value).reshape(*removed.shape, -1).all(-1) & (removed == 0)
    is_gap = np.logical_or.accumulate(removed > 0) & is_kept
    return bool(is_gap.any()) and with_filter(law) is not None


def _as_missing(outcome: Outcome, removed: np.ndarray) -> Outcome:
    assert outcome.value is not None
    left = (1 if outcome.weights is None else outcome.weights) - removed
    is_gone = (left <= 0).reshape(left.shape + (1,) * (outcome.value.ndim - left.ndim))
    if is_gone.all():
        return dataclasses.replace(outcome, value=None, upper=None, weights=None)
    return dataclasses.replace(
        outcome,
        value=(value := np.where(is_gone, np.nan, outcome.value)),
        distribution=for_values(outcome.distribution, value),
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
