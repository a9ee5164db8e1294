"""Whether two modes are one mixture with its components in another order."""

import numpy as np

from unibayes import graph
from unibayes.algorithms.modes.mass import Mode
from unibayes.density import Unconstrained
from unibayes.dist import Custom, Mixture
from unibayes.language import Model

_SAME_LOG_DENSITY = 0.01
_SAME_PLACE = 0.25  # In standard deviations.


def may_have_labels(model: Model) -> bool:
    """Whether the model has a mixture, or a likelihood that is written by hand and may be one."""
    laws = [x.distribution for x in model.observed]
    laws += [x.prior for x in model.latents if graph.variables(x.expressions())]
    is_by_hand = any(factor.likelihood for factor in model.factors)
    return is_by_hand or any(isinstance(law, Mixture | Custom) for law in laws)


def is_relabelling(space: Unconstrained, a: Mode, b: Mode) -> bool:
    """The density is the same at both, and the elements that differ have only traded places.

    The weight of one of two components, or its log odds, is mirrored instead.
    """
    if abs(a.log_density - b.log_density) > _SAME_LOG_DENSITY:
        return False
    (here, width), (there, _) = _elements(space, a), _elements(space, b)
    slack = _SAME_PLACE * width
    moved = np.flatnonzero(np.abs(here - there) > slack)
    here, there, slack = here[moved], there[moved], slack[moved]
    ordered = np.sort(there)
    is_traded = ordered.searchsorted(here - slack) < ordered.searchsorted(here + slack, "right")
    is_mirrored = (np.abs(here + there - 1) <= slack) | (np.abs(here + there) <= slack)
    return bool(is_traded.sum() >= 2 and (is_traded | is_mirrored).all())


def _elements(space: Unconstrained, mode: Mode) -> tuple[np.ndarray, np.ndarray]:
    """Every element of the latents at a mode, and its standard deviation there."""
    size = len(mode.loc)
    z = np.eye(size) if mode.root.ndim == 2 else np.ones((1, size))
    points = np.vstack([mode.loc, mode.at(0.1 * z)])
    values = np.hstack([x.reshape(len(points), -1) for x in space.constrain(points).values()])
    return values[0], np.linalg.norm(values[1:] - values[0], axis=0) / 0.1
