"""The prior of each state of a latent series, given all the other states.

A state changes only its own term and those of the next few steps. So every few states are changed
at once, and each is credited with the change in the terms up to the next. A discrete state is tried
at each of its values, and a normal one at three points, which fix a parabola.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from unibayes import dist, graph
from unibayes import math as m
from unibayes.density import Settings, or_minus_infinity, term_of
from unibayes.engine.compiler import native_compiler
from unibayes.graph import Expr
from unibayes.language import Latent

_STRIDES, _LONGEST_STRIDE = (2, 3, 5, 14, 26, 54), 127
_TRIAL_DRAWS = 3
_TOLERANCE = 1e-5


class Conditional(NamedTuple):
    log_density: Expr
    """Of each state, in the latent and in nodes that stand for what the other states imply."""
    inputs: dict[Expr, np.ndarray]
    """Those nodes' values at each draw."""
    centre: np.ndarray | None = None


def is_series(latent: Latent) -> bool:
    prior = latent.prior
    is_by_step = isinstance(prior, dist.Markov) and term_of(latent).formula.shape == latent.shape
    return is_by_step and prior._is_normalized


@np.errstate(all="ignore")
def conditional(latent: Latent, values: np.ndarray, settings: Settings) -> Conditional | None:
    """None if the series has a long memory, or is neither normal nor among the `values`."""
    changes, x = _Changes(latent, settings), settings.values[latent.name].astype(float)
    if latent.is_discrete:
        options = [np.broadcast_to(value, x.shape) for value in values]
    else:
        reach = np.abs(x - np.median(x, 0)).mean(0)
        options = [x - reach, x + reach]
    if (stride := changes.stride_for(options)) is None:
        return None
    found = [changes.at(option, stride) for option in options]

    if latent.is_discrete:
        nodes = [graph.variable("log_chance", latent.shape) for _ in values]
        log_density = nodes[0]
        for value, node in zip(values[1:], nodes[1:], strict=True):
            log_density = m.where(latent.value == value, node, log_density)
        log_chances = found - np.logaddexp.reduce(found)
        return Conditional(log_density, dict(zip(nodes, log_chances, strict=True)))

    slope, precision = (found[1] - found[0]) / (2 * reach), -(found[0] + found[1]) / reach**2
    parabola = 3 * reach * (slope - 1.5 * reach * precision)
    far = changes.at((x + 3 * reach)[:_TRIAL_DRAWS], stride)
    if not (_agree(far, parabola[:_TRIAL_DRAWS]) and (precision > 0).all()):
        return None
    loc, scale = (graph.variable(name, latent.shape) for name in ("loc", "scale"))
    centre = x + slope / precision
    log_density = -(((latent.value - loc) / scale) ** 2 + math.log(2 * math.pi)) / 2 - m.log(scale)
    return Conditional(log_density, {loc: centre, scale: precision**-0.5}, centre)


class _Changes:
    """How the log prior changes when one state alone takes a new value."""

    def __init__(self, latent: Latent, settings: Settings) -> None:
        terms = or_minus_infinity(term_of(latent).pointwise())
        used = set(graph.variables([terms])) - {latent.value}
        parents = [x for x in settings.model.latents if x.value in used]
        self._program: Callable[[np.ndarray], np.ndarray] = native_compiler().program(
            [latent.value, *(x.value for x in parents)], [terms]
        )
        self._x = settings.values[latent.name].astype(float)
        columns = [settings.values[x.name].reshape(settings.count, -1) for x in parents]
        self._parents = np.hstack([np.zeros((settings.count, 0)), *columns])

    def at(self, new: np.ndarray, stride: int) -> np.ndarray:
        """For as many of the first draws as `new` has."""
        x, found = self._x[: len(new)], np.empty(new.shape)
        before, length = self._terms(x), x.shape[1]
        for first in range(min(stride, length)):
            changed = x.copy()
            changed[:, first::stride] = new[:, first::stride]
            starts = np.arange(first, length, stride)
            found[:, starts] = np.add.reduceat(self._terms(changed) - before, starts, 1)
        return found

    def stride_for(self, options: list[np.ndarray]) -> int | None:
        """The least that sets states far enough apart."""

        def trial(stride: int) -> np.ndarray:
            return np.array([self.at(option[:_TRIAL_DRAWS], stride) for option in options])

        right = trial(_LONGEST_STRIDE)
        return next((stride for stride in _STRIDES if _agree(trial(stride), right)), None)

    def _terms(self, x: np.ndarray) -> np.ndarray:
        inputs = np.hstack([x.reshape(len(x), -1), self._parents[: len(x)]])
        return self._program(inputs).reshape(x.shape)


def _agree(a: np.ndarray, b: np.ndarray) -> bool:
    return np.allclose(a, b, rtol=_TOLERANCE, atol=_TOLERANCE)
