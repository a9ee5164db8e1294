"""The table of estimates, with only the columns that mean something for a kind of fit."""

from typing import Any

import numpy as np

from unibayes import results
from unibayes.numerics.convergence import FEWEST_DRAWS, convergence
from unibayes.results import Elements, Fit
from unibayes.results.arviz_api import from_groups


def has_chains(fit: Fit) -> bool:
    """Whether the order of the draws says anything. A fit from another library is taken as MCMC."""
    return results.attributes(fit).get("kind", "mcmc") == "mcmc"


def standard_errors(fit: Fit, elements: Elements) -> np.ndarray:
    """What a point estimate recorded for each of `elements`, and NaN for the rest."""
    if not results.has_group(fit, "standard_errors"):
        return np.full(len(elements.labels), np.nan)
    errors = results.elements(from_groups({"posterior": results.group(fit, "standard_errors")}))
    by_label = dict(zip(errors.labels, errors.draws.ravel(), strict=True))
    return np.array([by_label.get(label, np.nan) for label in elements.labels])


def by_interest(elements: Elements, score: np.ndarray) -> list[int]:
    """The lowest-scoring element of each variable, then the second lowest of each, and so on."""
    seen: dict[str, int] = {}
    turns = {}
    for i in np.argsort(score, kind="stable"):
        turns[int(i)] = seen[elements.variables[i]] = seen.get(elements.variables[i], 0) + 1
    return sorted(turns, key=turns.__getitem__)


def worst_first(fit: Fit, elements: Elements) -> list[int]:
    """The elements by interest: those that mixed worst, or else the first of each variable."""
    if not has_chains(fit):
        return by_interest(elements, np.zeros(len(elements.labels)))
    return by_interest(elements, np.nan_to_num(convergence(elements.draws).ess_bulk))


def summary(fit: Fit, most: int) -> tuple[Any, int]:
    """A data frame of at most `most` scalars, and how many the fit has."""
    import pandas as pd

    everything = results.elements(fit)
    elements = everything.select(sorted(worst_first(fit, everything)[:most]))
    chains, count = elements.draws.shape[1:]
    draws = elements.draws.reshape(len(elements.labels), chains * count)
    if chains * count == 1:
        columns = {"estimate": draws[:, 0]}
        if results.has_group(fit, "standard_errors"):
            columns["se"] = standard_errors(fit, elements)
        return pd.DataFrame(columns, elements.labels), len(everything.labels)
    with np.errstate(invalid="ignore"):
        columns = {"mean": draws.mean(1), "sd": draws.std(1, ddof=1)}
        columns |= {f"{p:.0%}": np.quantile(draws, p, axis=1) for p in (0.05, 0.5, 0.95)}
    if has_chains(fit) and count >= FEWEST_DRAWS:
        columns |= convergence(elements.draws)._asdict()
    return pd.DataFrame(columns, elements.labels), len(everything.labels)
