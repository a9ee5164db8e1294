"""Terms that are conjugate once they are written another way.

| Term | Stands for it |
|---|---|
| `Markov` | its steps as one batch, with the past in their parameters |
| `LogNormal` at y | `Normal` at log y |
| `Exponential(rate)` at "y or more" | `Poisson(rate * y)` at 0 |
| A joint value that is partly missing | the marginal of the elements that are there |

A stand-in need only be proportional to its term, since integrals are taken from the terms.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from unibayes import dist
from unibayes import math as m
from unibayes.density.incomplete import parts_of
from unibayes.graph import Expr
from unibayes.language import Latent, Outcome
from unibayes.passes.conjugacy.elements import Mismatch, StandIn, fixed, law_of

_STEPS = (
    dist.Bernoulli,
    dist.Binomial,
    dist.Categorical,
    dist.Exponential,
    dist.Gamma,
    dist.LogNormal,
    dist.Multinomial,
    dist.MvNormal,
    dist.Normal,
    dist.Poisson,
)


def restated_prior(latent: Latent) -> Latent:
    """A latent that is being solved for, whose value must stay as it is."""
    law = _step_by_step(latent.prior, latent.value)
    return latent if law is latent.prior else _stand_in(latent, law, latent.value)


def restated(site: Latent | Outcome) -> list[Latent | Outcome]:
    """Sites whose terms together are proportional to this one's; most stand for themselves."""
    law = law_of(site)
    is_restated = type(law) in (dist.Markov, dist.LogNormal)
    if isinstance(site, Latent):
        return [_plain(site, law, site.value) if is_restated else site]
    if site.weights is not None:
        return [site]
    if site.is_complete:
        return [_plain(site, law, fixed(site.value)) if is_restated else site]
    if is_restated or site.upper is not None or _is_partly_missing(site):
        return list(_in_parts(site))
    return [site]


def _in_parts(outcome: Outcome) -> Iterator[Latent]:
    for part in parts_of(outcome):
        law: Any = part.distribution
        if part.is_plain:
            yield _plain(outcome, law, fixed(part.value))
        elif part.upper is None:
            raise Mismatch("it has missing values")
        elif type(law) is dist.Exponential and np.isposinf(part.upper).all():
            events = dist.Poisson(1.0)._with({"rate": law.rate * np.maximum(part.value, 0)})
            yield _stand_in(outcome, events, fixed(np.zeros(part.value.shape)))
        else:
            raise Mismatch("it is censored")


def _plain(site: Latent | Outcome, law: Any, value: Expr) -> Latent:
    law = _step_by_step(law, value)
    if type(law) is dist.LogNormal:
        law, value = law._log(), m.log(value)
    return _stand_in(site, law, value)


def _step_by_step(law: Any, series: Expr) -> Any:
    is_suitable = type(law) is dist.Markov and type(law._next) in _STEPS
    return law._given_past(series) if is_suitable else law


def _stand_in(site: Latent | Outcome, law: Any, value: Expr) -> Latent:
    is_ordered = isinstance(site, Latent) and site.ordered
    return StandIn(site.name, (), law, value, is_ordered, origin=site)


def _is_partly_missing(outcome: Outcome) -> bool:
    assert outcome.value is not None
    missing = np.isnan(outcome.value).reshape(*outcome.batch_shape, -1)
    return bool((missing.any(-1) != missing.all(-1)).any())
