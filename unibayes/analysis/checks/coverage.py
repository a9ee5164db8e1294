"""Coverage: P(lower(y) <= theta <= upper(y) | theta), for any procedure that gives an interval."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from unibayes.analysis.checks.repeated_sampling import Performance, replicate
from unibayes.errors import ModelError
from unibayes.language import Model


class Coverage(Performance):
    """How often an interval holds each true value. The table also has its mean `width`."""

    @property
    def minimum(self) -> float:
        """The least coverage among the true values: the confidence level that is kept at all."""
        if not self._points[0]:
            raise ModelError("An average over the prior has no minimum. Give true values in `at=`.")
        return float(np.min(self.value))

    def __str__(self) -> str:
        return f"Coverage of {self.name}: {self._describe(int(np.argmin(self.value)), 'least')}"


def coverage(
    model: Model,
    procedure: Callable[..., Any],
    *,
    at: Mapping[str, Any] | None = None,
    name: str | None = None,
    replicates: int = 10_000,
    seed: int | np.random.Generator | None = None,
) -> Coverage:
    """How often a procedure's interval holds the true value, over the data that the model gives.

    Args:
        model: it gives the design and the prior; the values of its outcomes are not used.
        procedure: a function of one data set, with an argument for each outcome in turn. It
            gives the tuple `(lower, upper)`, or an array with the bounds on a last axis as
            `ub.interval` does. Both bounds are included, and several elements are averaged.
        at: true values by name, as `{"p": [0.1, 0.5]}`. Latents that it leaves out are drawn from
            their prior.
        name: the latent or deterministic that the interval is for, if there is a choice.
        replicates: how many data sets to simulate at each true value. If no more than this many
            are possible, they are summed over exactly.
        seed: one seed gives every procedure the same data sets.

    >>> @ub.model
    ... def trial():
    ...     ub.observe("cured", dist.Binomial(16, ub.latent("p", dist.Beta(1, 1))), None)
    >>> found = ub.coverage(trial(), lambda k: (k / 16 - 0.2, k / 16 + 0.2), at={"p": 0.5})
    >>> print(f"{found.value:.3f}")
    0.923
    """
    options: dict[str, Any] = {"at": at, "name": name, "replicates": replicates, "seed": seed}
    columns = ("coverage", "width")
    return Coverage(**replicate(model, procedure, _score, columns, is_chance=True, **options))


def _score(truth: Any, interval: Any) -> tuple[float, float]:
    bounds = np.asarray(interval, dtype=float)
    if isinstance(interval, tuple):
        bounds = np.moveaxis(bounds, 0, -1)
    if bounds.shape != (*np.shape(truth), 2):
        raise ModelError(
            f"The procedure must give a lower and an upper bound for a true value of shape "
            f"{np.shape(truth)}, but gave the shape {bounds.shape}."
        )
    lower, upper = bounds[..., 0], bounds[..., 1]
    if (lower > upper).any():
        raise ModelError(f"The procedure gave a lower bound above its upper bound: {interval}.")
    return float(np.mean((lower <= truth) & (truth <= upper))), float(np.mean(upper - lower))
