"""The table of estimates, and which elements most deserve a look."""

import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np

from unibayes import results
from unibayes.errors import ModelError, suggest
from unibayes.numerics.convergence import FEWEST_DRAWS, Convergence, convergence, ess, split
from unibayes.results import Elements, Fit
from unibayes.results.arviz_api import from_groups

_SAMPLED = ("posterior", "posterior_predictive", "prior", "prior_predictive")


def has_chains(fit: Fit) -> bool:
    """Whether the order of the draws says anything. A fit from another library is taken as MCMC."""
    attrs = results.attributes(fit)
    return attrs.get("kind", "mcmc") == "mcmc" and attrs.get("method") != "prior"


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


def summary(fit: Fit, var_names: str | Iterable[str] | None = None, *, prob: float = 0.95) -> Any:
    """A data frame with a row for each scalar: its mean, sd, interval, MCSE, ESS and R-hat.

    Args:
        fit: a fit, a prediction or a sample of the prior. A point estimate gives `estimate`, and
            `se` if it has standard errors.
        var_names: the variables to show; by default all of the first group that has draws, but
            for the `_centred` latents of formulas and blocks.
        prob: the mass of the equal-tailed interval, whose columns are named as "2.5%".

    >>> @ub.model
    ... def coin(heads):
    ...     ub.observe("heads", dist.Binomial(20, ub.latent("p", dist.Beta(1, 1))), heads)
    >>> ub.summary(ub.infer(coin(7), seed=1))[["mean", "2.5%", "97.5%"]].round(1)
       mean  2.5%  97.5%
    p   0.4   0.2    0.6
    """
    if not isinstance(prob, numbers.Real) or not 0 < prob < 1:
        raise ModelError(f"`prob` must be strictly between 0 and 1, not {prob!r}.")
    chosen = _selected(fit, [var_names] if isinstance(var_names, str) else var_names)
    return table(chosen, results.elements(chosen), float(prob))


def table(fit: Fit, elements: Elements, prob: float) -> Any:
    """The summary of some of a fit's elements. What has no meaning for its kind is NaN."""
    import pandas as pd

    chains, count = elements.draws.shape[1:]
    draws = elements.draws.reshape(len(elements.labels), chains * count)
    if chains * count == 1:
        columns = {"estimate": draws[:, 0]}
        if results.has_group(fit, "standard_errors"):
            columns["se"] = standard_errors(fit, elements)
        return pd.DataFrame(columns, elements.labels)
    with np.errstate(all="ignore"):
        columns = {"mean": draws.mean(1), "sd": draws.std(1, ddof=1)}
        for tail in ((1 - prob) / 2, (1 + prob) / 2):
            columns[f"{100 * tail:.6g}%"] = np.quantile(draws, tail, axis=1)
        worth, checks = _effective_sizes(fit, elements.draws)
        columns["mcse_mean"] = columns["sd"] / np.sqrt(worth)
    columns |= {name: getattr(checks, name) for name in ("ess_bulk", "ess_tail", "r_hat")}
    return pd.DataFrame(columns, elements.labels)


def _effective_sizes(fit: Fit, draws: np.ndarray) -> tuple[np.ndarray, Convergence]:
    """What each element's draws are worth for its mean, and its R-hat and ESS."""
    attrs, unknown = results.attributes(fit), np.full(len(draws), np.nan)
    count = draws.shape[1] * draws.shape[2]
    if not has_chains(fit):
        # Resampling adds its own noise to that of the weights.
        worth = np.full(len(draws), 1 / (1 / count + 1 / attrs.get("ess", np.inf)))
        return worth, Convergence(unknown, worth, unknown)
    if draws.shape[2] < FEWEST_DRAWS or not len(draws):
        return unknown, convergence(draws)
    return ess(split(draws)), convergence(draws)


def _selected(fit: Fit, names: Iterable[str] | None) -> Fit:
    """A result whose posterior holds the variables asked for."""
    groups = [results.group(fit, name) for name in _SAMPLED if results.has_group(fit, name)]
    if not groups:
        raise ModelError("This result holds no draws of a posterior, a prediction or a prior.")
    draws = groups[0]
    if names is None:
        roles = {name: x.attrs.get("role") for name, x in draws.variables.items()}
        draws = draws.drop_vars([name for name, role in roles.items() if role == "auxiliary"])
    else:
        names = list(names)
        known = {name: group[name] for group in groups[::-1] for name in group.data_vars}
        if unknown := [name for name in names if name not in known]:
            raise ModelError(f"This result has no {unknown[0]!r}. {suggest(unknown[0], known)}")
        if not names:
            raise ModelError("`var_names` is empty. Name a variable, or leave it out to see all.")
        draws = draws[[]].assign({name: known[name] for name in names})
    errors = ["standard_errors"] * results.has_group(fit, "standard_errors")
    return from_groups({"posterior": draws} | {name: results.group(fit, name) for name in errors})
