"""Outcomes that feed others, in a model whose data are replaced in place, as by `pm.set_data`.

Such a model goes on holding the fitted values of each, which belong to other rows.
"""

from collections.abc import Collection

import numpy as np

from unibayes.analysis.prediction.history import History
from unibayes.errors import ModelError
from unibayes.language import Model
from unibayes.results import Fit


def with_mediators_drawn(model: Model, fit: Fit, resample: Collection[str]) -> Model:
    """The model with a latent for each mediator that is in `resample`, or has no new values."""
    assert model.mediators is not None
    history, stale = History(model, fit), []
    fitted = {outcome.name: old for outcome, old in history.pairs}
    for outcome in model.outcomes:
        name, held = outcome.name, outcome.value
        if name not in model.mediators.names:
            continue
        is_fitted = held is not None and np.array_equal(held, fitted.get(name, ()))
        if name in resample or held is None or (is_fitted and not history.is_unchanged):
            stale.append(name)
        elif not is_fitted and np.ptp(held) == 0 and (held.size > 1 or not held.any()):
            raise ModelError(
                f"Other variables depend on {name!r}, whose new values are all {held.flat[0]:g} "
                f"and may be mere stand-ins. To draw it, pass resample=[{name!r}]. To hold it at "
                "these values, use pm.do."
            )
    if not stale:
        return model
    if model.mediators.redrawn is None:
        raise ModelError(
            f"Other variables depend on {stale[0]!r}, which must be drawn again for these rows, "
            "but the import made constants of its values. Give predict the PyMC model itself."
        )
    return model.mediators.redrawn(stale)
