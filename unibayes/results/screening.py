"""Choose which elements of a large deterministic a diagnosis looks at.

One for each row of the data can hold far more numbers than the latents, and ranking them all would
take longer than the sampling. One pass over the draws finds those most likely to be at fault.
"""

import dataclasses

import numpy as np

from unibayes import results
from unibayes.numerics.convergence import FEWEST_DRAWS
from unibayes.results import Elements, Fit
from unibayes.results.arviz_api import from_groups

_MOST_JUDGED = 120
_NUMBERS_AT_ONCE = 2**18


def screened_elements(fit: Fit) -> tuple[Elements, bool]:
    """Every latent and small deterministic, with the suspects of the rest; and if that is all."""
    posterior = results.group(fit, "posterior")
    count = posterior.sizes.get("chain", 1) * posterior.sizes.get("draw", 1)
    recovered = results.json_attribute(fit, "recovered", [])  # They follow the rest as exactly.
    large = [
        name
        for name, x in posterior.data_vars.variables.items()
        if x.attrs.get("role") == "deterministic" or name in recovered
        if x.size > _MOST_JUDGED * count
    ]
    if not large or posterior.sizes["draw"] < FEWEST_DRAWS:
        return results.elements(fit), True
    parts = [_elements_of(posterior.drop_vars(large))]
    for name in large:
        values = posterior[name].transpose("chain", "draw", ...).values
        values = values.reshape(*values.shape[:2], -1)
        chosen = _suspects(values)
        named = _elements_of(posterior[[name]].isel(chain=[0], draw=[0])).select(chosen)
        parts.append(dataclasses.replace(named, draws=np.moveaxis(values[..., chosen], -1, 0)))
    joined = Elements(
        [label for part in parts for label in part.labels],
        [variable for part in parts for variable in part.variables],
        np.concatenate([part.draws for part in parts], dtype=float),
        np.concatenate([part.may_be_constant for part in parts]),
    )
    return joined, False


def _elements_of(posterior: object) -> Elements:
    return results.elements(from_groups({"posterior": posterior}))


@np.errstate(all="ignore")
def _suspects(values: np.ndarray) -> np.ndarray:
    """Of (chain, draw, element): those whose halves of chains differ most, in their means or in
    their variances, and those that move most slowly. Any that is not finite comes first.
    """
    half, size = values.shape[1] // 2, values.shape[2]
    step = max(_NUMBERS_AT_ONCE // size, 1)
    halves = [part for chain in values for part in (chain[:half], chain[half:])]
    sums, squares, jumps = np.zeros((3, len(halves), size))
    for i, part in enumerate(halves):
        for start in range(0, len(part), step):
            x = part[start : start + step + 1] - values[0, 0].astype(float)
            moves, x = np.diff(x, axis=0), x[:step]
            sums[i] += x.sum(0)
            squares[i] += np.einsum("ij,ij->j", x, x)
            jumps[i] += np.einsum("ij,ij->j", moves, moves)
    lengths = np.array([[len(part)] for part in halves])
    means = sums / lengths
    variances = squares / lengths - means**2
    within = variances.mean(0)
    scores = means.var(0) / within, variances.std(0) / within, -jumps.sum(0) / within
    is_broken = ~np.isfinite(sums).all(0)
    ranked = (np.where(is_broken, np.inf, np.nan_to_num(x, nan=-np.inf)) for x in scores)
    return np.unique([np.argsort(x)[-_MOST_JUDGED // len(scores) :] for x in ranked])
