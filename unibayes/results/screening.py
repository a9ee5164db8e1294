"""Choose the elements that are worth ranking, since ranking all can take longer than sampling."""

import itertools
from collections.abc import Container, Mapping

import numpy as np

from unibayes import results
from unibayes.numerics.convergence import FEWEST_DRAWS, by_element, convergence
from unibayes.numerics.suspicion import suspicion
from unibayes.results import Fit
from unibayes.results.writing import SAMPLE_DIMS, Arrays

MOST_R_HAT = 1.01
LEAST_ESS = 400
_MOST_JUDGED = 120

Positions = dict[str, np.ndarray]
"""Some elements of each variable, by their flat positions."""


class Judged(dict[str, np.ndarray]):
    """Draws by name, with the verdict on them, so that their diagnosis need not judge them again.

    `r_hat` and `ess` are the worst, if they pass their limits. The `doubtful` elements are those
    that pass one, or on which R-hat and ESS have nothing to say.
    """

    def __init__(self, values: Arrays) -> None:
        super().__init__(values)
        chosen = _suspects(values)
        draws = np.concatenate([by_element(values[x])[at] for x, at in chosen.items()], dtype=float)
        r_hat, bulk, tail = convergence(draws)
        ess = np.fmin(bulk, tail)
        self.r_hat = np.fmax.reduce(r_hat, initial=1)
        self.ess = np.fmin.reduce(ess, initial=np.inf)
        is_good = (r_hat <= MOST_R_HAT) & (ess >= LEAST_ESS) & (draws.min(2) < draws.max(2)).all(1)
        verdicts = _by_variable(is_good, {name: len(at) for name, at in chosen.items()})
        self.doubtful = {name: at[~verdicts[name]] for name, at in chosen.items()}


def suspects(fit: Fit, draws: Arrays) -> Positions:
    """The elements that could have a problem, in a fit that was just made of these draws."""
    known = draws.doubtful if isinstance(draws, Judged) else {}
    values, large = _values_and_large(fit)
    return known | _suspects({name: x for name, x in values.items() if name not in known}, large)


def suspects_of_large(fit: Fit) -> Positions:
    """For each variable that is too large to judge whole, the elements that look worst."""
    values, large = _values_and_large(fit)
    return _suspects({name: values[name] for name in large}, large, least=0)


def _values_and_large(fit: Fit) -> tuple[Arrays, list[str]]:
    """A deterministic for each row of the data can hold far more numbers than the latents."""
    posterior = results.group(fit, "posterior")
    if posterior.sizes.get("draw", 1) < FEWEST_DRAWS:
        return {}, []
    recovered = results.json_attribute(fit, "recovered", [])  # They follow the rest as exactly.
    values, large = {}, []
    for name, x in posterior.data_vars.variables.items():
        is_in_order = x.dims[:2] == SAMPLE_DIMS
        dims = [*SAMPLE_DIMS, *(dim for dim in x.dims if dim not in SAMPLE_DIMS)]
        values[name] = (x if is_in_order else x.set_dims(dims)).values
        follows = x.attrs.get("role") == "deterministic" or name in recovered
        if follows and values[name][0, 0].size > _MOST_JUDGED:
            large.append(name)
    return values, large


def _suspects(values: Arrays, large: Container[str] = (), least: float = 1) -> Positions:
    parts = {name: by_element(x) for name, x in values.items()}
    scores = suspicion(parts.values(), MOST_R_HAT, LEAST_ESS)
    found = {}
    for name, score in _by_variable(scores, {name: len(x) for name, x in parts.items()}).items():
        if name in large:
            score[np.argsort(score, kind="stable")[:-_MOST_JUDGED]] = -np.inf
        found[name] = np.flatnonzero(score >= least)
    return found


def _by_variable(joined: np.ndarray, sizes: Mapping[str, int]) -> dict[str, np.ndarray]:
    ends = itertools.accumulate(sizes.values())
    return {name: joined[end - sizes[name] : end] for name, end in zip(sizes, ends, strict=True)}
