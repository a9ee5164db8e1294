"""Sensitivity to the prior and to the likelihood, by power-scaling (Kallioinen and others 2024).

Weights p^(α - 1) turn the draws into those of a posterior in which the prior, or the likelihood, p
is raised to the power α. An element's sensitivity is the cumulative Jensen-Shannon distance by
which that moves its distribution (Nguyen and Vreeken 2015), for each unit of log2 α.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from unibayes import results
from unibayes.errors import ModelError, UnsupportedError, suggest
from unibayes.results import Elements, Fit, Verdict
from unibayes.results.log_prior import EFFECT

THRESHOLD = 0.05
_POWERS = (0.99, 1.01)
_FEWEST_DRAWS = 100
_ELEMENTS_PER_BLOCK = 2**20
_MOST_NAMED = 5
_CONFLICT, _WEAK_DATA = "the prior and the data conflict", "the prior outweighs the data"


@dataclass(frozen=True, repr=False, eq=False)
class PriorSensitivity(Verdict):
    """How far each element of a posterior moves with its priors, and with its likelihood."""

    table: Any
    """A data frame with a row for each element: `prior`, `likelihood` and a `finding`."""
    priors: tuple[str, ...]
    """Those that were scaled."""

    @property
    def ok(self) -> bool:
        """Whether no element is sensitive to the priors."""
        return not (self.table["finding"] != "").any()

    def __str__(self) -> str:
        priors = _listed([repr(name) for name in self.priors])
        if self.ok:
            return f"Nothing is sensitive to the prior of {priors}."
        worst = self.table.sort_values("prior", ascending=False)["finding"]
        lines = [
            f"  - {_listed(list(worst.index[worst == finding]))}: {finding}."
            for finding in (_CONFLICT, _WEAK_DATA)
            if (worst == finding).any()
        ]
        count = f"{(worst != '').sum()} of {len(worst)}"
        return "\n".join([f"Sensitive to the prior of {priors}: {count} values.", *lines])


def prior_sensitivity(fit: Fit, priors: str | Iterable[str] | None = None) -> PriorSensitivity:
    """How much each element of a posterior owes to the priors. It needs no new fit.

    It matters from 0.05, at which doubling the log prior would shift a normal by a quarter sd.

    Args:
        fit: a result with posterior draws and the group `log_prior`.
        priors: the latents, or factors, whose terms are scaled. By default, all but the levels of
            a hierarchy, which are part of the model of the data.

    >>> @ub.model
    ... def level(y):
    ...     ub.observe("y", dist.Normal(ub.latent("mu", dist.Normal(0, 1)), 1), y)
    >>> ub.prior_sensitivity(ub.infer(level([5.1, 4.6, 5.3]), seed=1))
    Sensitive to the prior of 'mu': 1 of 1 values.
      - mu: the prior and the data conflict.
    """
    return sensitivity_of(fit, results.elements(fit), priors)


def sensitivity_of(
    fit: Fit, elements: Elements, priors: str | Iterable[str] | None = None
) -> PriorSensitivity:
    import pandas as pd

    terms, effects = _prior_terms(fit)
    names = [priors] if isinstance(priors, str) else None if priors is None else list(priors)
    if names is None:
        names = [name for name in terms if name not in effects] or list(terms)
    if unknown := [name for name in names if name not in terms]:
        raise ModelError(f"This fit has no prior of {unknown[0]!r}. {suggest(unknown[0], terms)}")
    if not names:
        raise ModelError(f"`priors` must name some of {list(terms)}.")
    elements = elements.select(np.isfinite(elements.draws).all((1, 2))).varying()
    with np.errstate(invalid="ignore"):
        log_likelihood = results.statistics(fit)["lp"].ravel() - sum(terms.values())
    log_prior = np.sum([terms[name] for name in dict.fromkeys(names)], 0)
    # A draw that was rounded onto the edge of its support has no density to scale.
    is_usable = np.isfinite(log_prior + log_likelihood)
    draws = elements.draws.reshape(len(elements.labels), len(is_usable))
    step, found = max(1, _ELEMENTS_PER_BLOCK // len(is_usable)), np.zeros((2, len(draws)))
    for block in (slice(start, start + step) for start in range(0, len(draws), step)):
        logs = (log_prior[is_usable], log_likelihood[is_usable])
        found[:, block] = _sensitivities(draws[block, is_usable], logs)
    prior, likelihood = found
    finding = np.where(likelihood >= THRESHOLD, _CONFLICT, _WEAK_DATA)
    columns = {"prior": prior, "likelihood": likelihood}
    columns["finding"] = np.where(prior >= THRESHOLD, finding, "")
    return PriorSensitivity(pd.DataFrame(columns, elements.labels), tuple(names))


def _prior_terms(fit: Fit) -> tuple[dict[str, np.ndarray], set[str]]:
    """Each term of the log prior at each draw, and the names of those that are of effects."""
    sizes = results.group(fit, "posterior").sizes
    if (count := sizes.get("chain", 1) * sizes.get("draw", 1)) < _FEWEST_DRAWS:
        raise UnsupportedError(
            f"Power-scaling needs at least {_FEWEST_DRAWS} posterior draws, not {count}. Use NUTS."
        )
    if "lp" not in results.statistics(fit) or "format_version" not in results.attributes(fit):
        raise UnsupportedError(
            "Power-scaling needs a fit by ub.infer of a model with a likelihood."
        )
    if not results.has_group(fit, "log_prior"):
        raise UnsupportedError(
            "This fit has no group 'log_prior'. Add it with ub.log_likelihood(model, fit)."
        )
    group = results.group(fit, "log_prior").transpose("chain", "draw", ...)
    terms = {name: x.values.reshape(count, -1).sum(1) for name, x in group.items()}
    return terms, {name for name, x in group.items() if x.attrs.get("role") == EFFECT}


def _sensitivities(draws: np.ndarray, log_densities: Iterable[np.ndarray]) -> list[np.ndarray]:
    """For each density, the sensitivity of each row of draws."""
    order = np.argsort(draws)
    widths = np.diff(np.take_along_axis(draws, order, 1))
    plain = np.arange(1, draws.shape[1]) / draws.shape[1]

    def slope(log_density: np.ndarray, power: float) -> np.ndarray:
        tilted = special.softmax((power - 1) * log_density)[order].cumsum(1)[:, :-1].clip(0, 1)
        # The distance of two survival functions differs from that of the distribution functions.
        both = _distance(plain, tilted, widths), _distance(1 - plain, 1 - tilted, widths)
        return np.maximum(*both) / abs(math.log2(power))

    return [np.mean([slope(x, power) for power in _POWERS], 0) for x in log_densities]


def _distance(p: np.ndarray, q: np.ndarray, widths: np.ndarray) -> np.ndarray:
    divergence = special.rel_entr(p, (p + q) / 2) + special.rel_entr(q, (p + q) / 2)
    bound = np.maximum(np.vecdot(p + q, widths), np.finfo(float).tiny) * math.log(2)
    return np.sqrt(np.vecdot(divergence, widths).clip(0) / bound)


def _listed(names: list[str]) -> str:
    rest = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {rest} more" * (rest > 0)
