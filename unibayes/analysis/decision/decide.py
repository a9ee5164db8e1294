"""Choose the action of least posterior expected loss, and say whether the draws settle it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from unibayes.analysis.decision.draws import count_of, joined, sampled_groups
from unibayes.errors import InferenceError, ModelError
from unibayes.results import Fit, Verdict
from unibayes.results.arviz_api import Dataset

_CLEAR_IN_ERRORS = 3
_FEWEST_DRAWS = 8


@dataclass(frozen=True, repr=False, eq=False)
class Decision(Verdict):
    """The best action, and how far the others are behind it."""

    action: Any
    table: Any
    """A data frame by action: `expected_loss` and its Monte Carlo error `se`, then `excess` over
    the best action and its own error `excess_se`."""
    rivals: tuple[Any, ...]
    """The other actions that Monte Carlo error could make the best."""

    @property
    def clear(self) -> bool:
        """Whether every other action is more than three standard errors behind."""
        return not self.rivals

    def __str__(self) -> str:
        doubt = (
            f"Monte Carlo error could change the choice to {' or '.join(map(str, self.rivals))}; "
            "take more draws, unless so small a difference does not matter."
        )
        verdict = "The choice is clear of Monte Carlo error." if self.clear else doubt
        table = self.table.to_string(float_format="{:.4g}".format, max_rows=12)
        return f"Decision: {self.action}. {verdict}\n{table}"


def decide(fit: Fit, actions: Iterable[Any], loss: Callable[[Any, Dataset], Any]) -> Decision:
    """The action of least expected loss.

    Args:
        fit: a fit, or what `predict` or `sample_prior` gave.
        actions: the options, as objects of any kind.
        loss: `loss(action, draws)` gives the loss at each draw. `draws` is an xarray Dataset of
            every variable, with the chains joined into one first axis, `draw`.

    >>> @ub.model
    ... def coin():
    ...     ub.observe("heads", dist.Binomial(20, ub.latent("p", dist.Beta(1, 1))), 7)
    >>> fit = ub.infer(coin(), "exact", seed=1)
    >>> costs = {"heads": lambda p: 1 - p, "tails": lambda p: p}
    >>> ub.decide(fit, costs, lambda action, draws: costs[action](draws["p"])).action
    'tails'
    """
    import pandas as pd

    options = [] if isinstance(actions, str) or not isinstance(actions, Iterable) else list(actions)
    if not options:
        raise ModelError(f"`actions` must be a list of at least one action, not {actions!r}.")
    if not callable(loss):
        raise ModelError(f"`loss` must be a function loss(action, draws), not {loss!r}.")
    groups = sampled_groups(fit)
    draws = _with_chains_joined(groups)
    losses = np.stack([_losses(loss, action, draws) for action in options])
    expected = losses.mean(1)
    best = int(expected.argmin())
    # All the actions meet the same draws, so a difference has an error of its own.
    errors = _standard_errors(np.concatenate([losses, losses - losses[best]]), groups[0])
    se, excess_se = np.split(errors, 2)
    excess = expected - expected[best]
    table = pd.DataFrame(
        {"expected_loss": expected, "se": se, "excess": excess, "excess_se": excess_se},
        index=pd.Index(options, name="action", tupleize_cols=False, dtype=object),
    )
    close = np.flatnonzero(~(excess >= _CLEAR_IN_ERRORS * excess_se))
    return Decision(options[best], table, tuple(options[i] for i in close if i != best))


def _with_chains_joined(groups: list[Dataset]) -> Dataset:
    import xarray as xr

    variables = {}
    for group in reversed(groups):
        for name, variable in group.data_vars.items():
            dims = [dim for dim in variable.dims if dim not in ("chain", "draw")]
            labels = {dim: variable[dim].values for dim in dims}
            variables[name] = xr.DataArray(joined(variable).copy(), labels, ["draw", *dims])
    return xr.Dataset(variables)


def _losses(loss: Callable[[Any, Dataset], Any], action: Any, draws: Dataset) -> np.ndarray:
    count = draws.sizes["draw"]
    values = np.asarray(loss(action, draws), dtype=float)
    # One number is a fixed cost only if other draws give it too; an average would hide its error.
    if not values.ndim and values == loss(action, draws.isel(draw=slice(count // 2))):
        values = np.full(count, values)
    if not np.isfinite(values).all():
        raise InferenceError(f"The loss of the action {action!r} is NaN or infinite at some draws.")
    if values.shape != (count,):
        raise ModelError(
            f"The loss of the action {action!r} has the shape {values.shape}. It must be a fixed "
            f"cost, or one value for each of the {count} draws: sum over any other axis, and do "
            "not average over the draws."
        )
    return values


def _standard_errors(series: np.ndarray, group: Dataset) -> np.ndarray:
    """The Monte Carlo error of each row's mean; NaN if the chains are too short to tell."""
    count, kind = count_of(group), group.attrs.get("kind", "mcmc")
    varies = np.ptp(series, axis=1) > 0
    effective = np.full(len(series), float(count))
    if kind == "weighted":  # Resampling adds its own noise to that of the weights.
        effective /= 1 + count / float(group.attrs.get("ess", count))
    elif kind == "mcmc" and group.sizes["draw"] < _FEWEST_DRAWS:
        effective[:] = np.nan
    elif kind == "mcmc" and varies.any():
        import arviz as az
        import xarray as xr

        scaled = series[varies] - series[varies].mean(1, keepdims=True)
        scaled /= scaled.std(1, keepdims=True)  # ArviZ takes tiny values for a constant.
        chains = scaled.T.reshape(group.sizes["chain"], group.sizes["draw"], -1)
        losses = xr.Dataset({"loss": (("chain", "draw", "row"), chains)})
        effective[varies] = az.ess(losses, method="mean")["loss"].values
    return np.where(varies, series.std(1, ddof=1) / np.sqrt(effective), 0.0)
