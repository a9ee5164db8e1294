"""Score forecasts of a hidden series by its filter, where weights on drawn states would fail."""

import math

import numpy as np

from unibayes.analysis.crossval.rows import Rows
from unibayes.analysis.crossval.units import Units
from unibayes.passes.series.one_step_ahead import one_step_ahead


def with_series_filtered(rows: Rows, steps: Units) -> Rows:
    """The same rows, of a model without the latent series that can be filtered."""
    times = {}
    for source, codes in rows.split(steps.codes):
        if not source.is_joint and (source.copies == 1).all():
            times[source.site.name] = np.zeros(math.prod(source.shape), dtype=np.int64)
            times[source.site.name][source.positions] = codes
    model = one_step_ahead(rows.model, times)
    return rows if model is rows.model else Rows(model, rows.outcome)
