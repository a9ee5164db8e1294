"""A Bambi model is its PyMC model, reported as Bambi reports it."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from unibayes.extend import Model
from unibayes_pymc.from_pymc.model import Reporting, import_model


def import_bambi(model: Any, to_predict: bool) -> Model:
    """Bambi samples with centred predictors, and then moves each intercept back."""
    if not model.built:
        model.build()
    pm_model, shifts = model.backend.model, {}
    for component in model.backend.distributional_components.values():
        spec = component.component
        if not (model.center_predictors and spec.intercept_term and spec.common_terms):
            continue
        intercept = pm_model[_name(spec.intercept_term)]
        slopes = [pm_model[_name(term)] for term in spec.common_terms.values()]
        rows = pt.concatenate([x if x.ndim > intercept.ndim else x[None] for x in slopes])
        means = np.asarray(component.design_matrix_without_intercept).mean(0)
        shifts[intercept.name] = -pt.dot(means, rows)
    # As in Bambi's own results, since they have a value for every row.
    parameters = [getattr(x, "alias", None) or name for name, x in model.components.items()]
    return import_model(pm_model, to_predict, Reporting(parameters, shifts))


def _name(term: Any) -> str:
    return term.alias or term.name
