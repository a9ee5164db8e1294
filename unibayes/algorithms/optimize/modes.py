"""All the modes of a density that matter, each with its Laplace approximation."""

from dataclasses import dataclass

import numpy as np

from unibayes.algorithms.optimize.ascent import Ascent
from unibayes.algorithms.optimize.surface import Surface
from unibayes.density import Unconstrained
from unibayes.engine.compiler import LogDensity
from unibayes.numerics.weights import normalized

_FEWEST_ASCENTS = 16
_FAILURES_TO_GIVE_UP = 3
_FINDS_TO_CONFIRM = 3
_LEAST_SHARE = 1e-3
_SAME_PLACE = 0.1  # In standard deviations.


@dataclass
class Mode:
    loc: np.ndarray
    root: np.ndarray
    """R such that R R' is the covariance."""
    log_mass: float
    """Up to a constant."""
    finds: int = 1


def find_modes(
    objective: LogDensity, space: Unconstrained, starts: np.ndarray
) -> tuple[list[Mode], bool]:
    """The smooth modes that optimisations from `starts` reach, and whether others seem to be left.

    While some mode has been found only once or twice, others like it have probably not been found
    at all (Good 1953), so the optimisations go on.
    """
    surface, modes = Surface.of(objective, space), list[Mode]()
    for count, start in enumerate(starts, 1):
        _record(Ascent(surface, start), modes)
        if not modes and count >= _FAILURES_TO_GIVE_UP:
            break
        if count >= _FEWEST_ASCENTS and all(p.finds >= _FINDS_TO_CONFIRM for p in _weighty(modes)):
            break
    modes = _weighty(modes)
    return modes, any(mode.finds == 1 for mode in modes) and len(modes) > 1


def _record(ascent: Ascent, modes: list[Mode]) -> None:
    shape = ascent.curvature
    if shape is None or not ascent.is_stationary or not shape.is_firm.all():
        return
    for mode in modes:
        if np.linalg.norm(np.linalg.solve(mode.root, ascent.x - mode.loc)) < _SAME_PLACE:
            mode.finds += 1
            return
    modes.append(Mode(ascent.x, shape.root, ascent.log_density - shape.log_determinant / 2))


def _weighty(modes: list[Mode]) -> list[Mode]:
    if not modes:
        return []
    shares = normalized(np.array([mode.log_mass for mode in modes]))
    return [mode for mode, share in zip(modes, shares, strict=True) if share > _LEAST_SHARE]
