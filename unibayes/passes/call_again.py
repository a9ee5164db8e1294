"""The model that a function gives when it is called again with what a fit knew."""

import numpy as np

from unibayes.errors import ModelError
from unibayes.language.columns import Arguments
from unibayes.language.fitted import Fitted
from unibayes.language.frozen_values import fitted_value, statistics_of
from unibayes.language.model import Model, Unfinished
from unibayes.language.recorder import Recorder
from unibayes.language.same_labels import find
from unibayes.passes.fix import hold_fixed


def call_again(model: Model, fitted: Fitted, arguments: Arguments | None = None) -> Model:
    """The model with a fit's levels and statistics, and perhaps from other arguments.

    Latents that were fixed stay fixed.
    """
    if (call := model.call) is None:
        if name := stale_statistic(model, fitted):
            raise ModelError(
                f"The frozen statistic {name!r} cannot take its fitted value, because this model "
                "no longer has its function. Call the model function with these data again."
            )
        return model
    arguments = call.copied(call.inputs if arguments is None else arguments)
    new = call.imported(arguments) if call.importer else Recorder(fitted).record(call, arguments)
    latents, values = {x.name: x for x in new.latents}, {}
    for site in () if isinstance(model, Unfinished) else model.data:
        if site.name in latents:
            value = site.value.detail.array
            for axis, dim in enumerate(site.dims):
                # A fitted label that these rows lack takes any value, since no row reads it.
                places = find(new.coords[dim], model.coords[dim])
                value = value.take(np.maximum(places, 0), axis)
            values[site.name] = value
    return (hold_fixed(new, values).model if values else new).with_call(call)


def stale_statistic(model: Model, fitted: Fitted) -> str | None:
    """The first frozen statistic whose value is not the fit's."""
    for name, own in statistics_of(model.sites, model.coords).items():
        if not np.array_equal(fitted_value(name, own, fitted).values, own.values, equal_nan=True):
            return name
    return None
