"""Frequentist risk, R(theta) = E[loss(theta, estimator(y)) | theta], and the Bayes risk."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from unibayes.analysis.checks.repeated_sampling import Performance, replicate
from unibayes.analysis.decision.losses import Loss, as_loss
from unibayes.errors import ModelError
from unibayes.language import Model


class Risk(Performance):
    """An estimator's expected loss at each true value, or its Bayes risk."""

    @property
    def maximum(self) -> float:
        """The greatest risk among the true values: a minimax estimator makes this least."""
        if not self._points[0]:
            raise ModelError("A Bayes risk has no maximum. Give true values in `at=`.")
        return float(np.max(self.value))

    def __str__(self) -> str:
        title = "Risk" if self._points[0] else "Bayes risk"
        return f"{title} for {self.name}: {self._describe(int(np.argmax(self.value)), 'greatest')}"


def risk(
    model: Model,
    estimator: Callable[..., Any],
    *,
    loss: str | Loss,
    at: Mapping[str, Any] | None = None,
    name: str | None = None,
    replicates: int = 10_000,
    seed: int | np.random.Generator | None = None,
) -> Risk:
    """The expected loss of an estimator, over the data that the model gives.

    Args:
        model: it gives the design and the prior; the values of its outcomes are not used.
        estimator: a function of one data set, with an argument for each outcome in turn.
        loss: "squared", "absolute", "zero_one", or `loss(theta, estimate)`. Losses of several
            elements are summed.
        at: true values by name, as `{"p": [0.1, 0.5]}`. Latents that it leaves out are drawn from
            their prior, so `None` gives the Bayes risk.
        name: the latent or deterministic that is estimated, if there is a choice.
        replicates: how many data sets to simulate at each true value. If no more than this many
            are possible, they are summed over exactly.
        seed: one seed gives every estimator the same data sets.

    >>> @ub.model
    ... def trial():
    ...     ub.observe("cured", dist.Binomial(16, ub.latent("p", dist.Beta(1, 1))), None)
    >>> print(f"{ub.risk(trial(), lambda k: k / 16, loss='squared', at={'p': 0.5}).value:.6f}")
    0.015625
    """
    function = as_loss(loss)

    def score(truth: Any, estimate: Any) -> tuple[float]:
        if not callable(loss) and np.shape(estimate) != np.shape(truth):
            raise ModelError(
                f"The estimator gave the shape {np.shape(estimate)} for a true value of shape "
                f"{np.shape(truth)}."
            )
        return (float(np.sum(function(truth, estimate))),)

    options: dict[str, Any] = {"at": at, "name": name, "replicates": replicates, "seed": seed}
    is_chance = loss == "zero_one"
    return Risk(**replicate(model, estimator, score, ("risk",), is_chance=is_chance, **options))
