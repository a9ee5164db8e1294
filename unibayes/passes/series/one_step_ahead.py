"""A model without its latent series, in which each row's term is a forecast from the earlier rows.

Leaving out the future is then only leaving out terms, and one fit can be reweighted far ahead.
"""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from unibayes import dist, graph
from unibayes.dist.supports import BOUND, REAL, Support
from unibayes.errors import UnsupportedError
from unibayes.graph import Value
from unibayes.language import Model, Outcome, Site
from unibayes.passes.series.filtered import Forecasts
from unibayes.passes.series.gaussian_states import GaussianStates
from unibayes.passes.series.hidden_chain import HiddenChain
from unibayes.passes.series.innovations import is_gaussian
from unibayes.passes.series.state_layout import gathered, placed


class Forecast(dist.Distribution):
    """The log density that a filter gave a row. The value says only whether the row counts."""

    log_density: Value = dist.parameter(BOUND)

    def _support(self) -> Support:
        return REAL

    def _log_density(self, x: Value) -> Value:
        return self.log_density


def one_step_ahead(model: Model, times: Mapping[str, np.ndarray]) -> Model:
    """`times` has the time of each member of each outcome's flattened batch.

    A series stays in the model if it cannot be filtered, or not in the order of those times.
    """
    series = [x for x in model.latents if isinstance(x.prior, dist.Markov)]
    if normal := [x.name for x in series if is_gaussian(x.prior)]:
        with suppress(UnsupportedError):
            model = _filtered(model, GaussianStates(model, list(map(model.latent, normal))), times)
    for latent in (x for x in series if x.is_discrete):
        with suppress(UnsupportedError):
            model = _filtered(model, HiddenChain(model, latent), times)
    return model


def _filtered(
    model: Model, step: GaussianStates | HiddenChain, times: Mapping[str, np.ndarray]
) -> Model:
    forecasts = step.forecasts()
    if forecasts is None or not _is_in_order(forecasts, times):
        return model
    gone = graph.depends_on(
        graph.topological(model._expressions()), (x.value for x in step.latents)
    )
    sites: list[Site] = []
    for site in model.sites:
        if isinstance(site, Outcome) and site.name in forecasts.holds:
            sites.append(_as_forecasts(site, forecasts))
        elif site not in step.sites and gone.isdisjoint(site.expressions()):
            sites.append(site)
    return model.with_sites(sites)


def _is_in_order(forecasts: Forecasts, times: Mapping[str, np.ndarray]) -> bool:
    """Whether each term holds one time, and is conditioned on none that is later."""
    if not forecasts.holds or not forecasts.holds.keys() <= times.keys():
        return False
    terms, when = np.hstack([[x, times[name][rows]] for name, (x, rows) in forecasts.holds.items()])
    order = np.lexsort((forecasts.steps[terms], forecasts.groups[terms]))
    terms, gaps = terms[order], np.diff(when[order])
    is_early = (gaps < 0) & (np.diff(forecasts.groups[terms]) == 0)
    return not (is_early | ((gaps != 0) & (np.diff(terms) == 0))).any()


def _as_forecasts(outcome: Outcome, forecasts: Forecasts) -> Outcome:
    """Rows that share a term have equal parts of it, since only their sum is ever used."""
    (terms, rows), shape = forecasts.holds[outcome.name], outcome.batch_shape
    sharers = np.bincount(np.concatenate([x for x, _ in forecasts.holds.values()]))
    law = Forecast(placed(gathered(forecasts.terms, terms) / sharers[terms], rows, shape))
    value = np.full(shape, np.nan)
    value.flat[rows] = 0
    return Outcome(outcome.name, outcome.dims[: len(shape)], law, value, shape)
