"""Flat priors, as the limits of conjugate ones.

| Prior | Stands for it |
|---|---|
| `Flat()` | a normal of no precision, which the latent scale of its terms stretches |
| `Flat(lower=0)`, and a factor k log u | `Gamma(1 + k, rate=0)`; `InverseGamma(-1 - k, scale=0)` |

Only numbers can show that such a posterior is proper, so this serves whole models and no full
conditionals.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from unibayes import dist, graph
from unibayes import math as m
from unibayes.dist import supports
from unibayes.graph import Value, numbers_of
from unibayes.language import Factor, Latent, Model
from unibayes.passes.conjugacy.affine import linear_part
from unibayes.passes.conjugacy.continuous import Continuous, restated_terms
from unibayes.passes.conjugacy.elements import (
    NONE,
    Mismatch,
    StandIn,
    blame,
    children,
    filled,
    first_elements,
    is_flat,
    law_of,
)
from unibayes.passes.conjugacy.linear_gaussian import is_normal
from unibayes.passes.conjugacy.pairs import Conjugates, prior_of
from unibayes.passes.conjugacy.powers import power_of


def with_flat_priors_restated(model: Model) -> Model:
    """A model that is proportional to this one; itself, if it has no such prior."""
    for latent in _flat(model, dist.Flat(lower=0).support):
        powers = _powers_in_factors(model, latent)
        model = model.with_sites(site for site in model.sites if site not in powers)
        model = _with_prior(model, latent, _gamma_limit(model, latent, sum(powers.values(), 0.0)))
    if means := _flat(model, supports.REAL):
        for latent, scale in zip(means, _scales(model, means), strict=True):
            model = _with_prior(model, latent, dist.Normal(0, 1)._with({"scale": scale}))
    return model


def require_proper(solved: Continuous) -> None:
    for latent, law in solved.posteriors.items():
        values = (np.asarray(numbers_of(x)) for x in law.parameters.values())
        if is_flat(latent) and not all((x > 0).all() for x in values):
            raise blame(latent, "the data are too few to make its posterior proper")


def _flat(model: Model, support: supports.Support) -> list[Latent]:
    return [
        x
        for x in model.latents
        if type(x.prior) is dist.Flat and x.prior.support == support and not x.ordered
    ]


def _with_prior(model: Model, latent: Latent, law: Any) -> Model:
    stand_in = StandIn(latent.name, latent.dims, law, latent.value, False, origin=latent)
    return model.with_sites(stand_in if site is latent else site for site in model.sites)


def _powers_in_factors(model: Model, latent: Latent) -> dict[Factor, np.ndarray]:
    """For each factor such as `-log(variance)`, the power that it gives each element."""
    found = {}
    for factor in model.factors:
        if graph.variables([factor.value]) == [latent.value]:
            terms = factor.value.args[0] if factor.value.op == "sum" else factor.value
            with suppress(Mismatch):
                power = power_of(m.exp(terms), {latent: 0})
                which = graph.evaluate([power.which])[0].astype(np.int64).ravel()
                counts = np.bincount(which[which >= 0], minlength=latent.value.size)
                found[factor] = power.exponent * counts.reshape(latent.shape)
    return found


def _gamma_limit(model: Model, latent: Latent, power: Any) -> Any:
    """The inverse gamma if that suits the latent's terms, and else the gamma."""
    power, zero = np.asarray(power), np.zeros(())
    inverse = dist.InverseGamma(1, scale=1)._with({"shape": -1 - power, "scale": zero})
    conjugates = Conjugates([_with_prior(model, latent, inverse).latent(latent.name)])
    try:
        for site in restated_terms(children(model, [latent])):
            conjugates.link(law_of(site))
    except Mismatch:
        return dist.Gamma(1, rate=1)._with({"shape": 1 + power, "rate": zero})
    return inverse


def _scales(model: Model, means: Sequence[Latent]) -> list[Value]:
    """For each element, the latent scale of the normal terms that it is a part of the mean of."""
    conjugates = Conjugates([x for x in model.latents if _is_a_scale(x)])
    starts = first_elements(means, (x.value.size for x in means))
    scaled_by = np.full(sum(x.value.size for x in means) + 1, NONE)  # The last is for NONE.
    for site in restated_terms(children(model, means)):
        law: Any = law_of(site)
        with suppress(Mismatch):  # It will be met again, and blamed on its term.
            if is_normal(law) and (link := conjugates.link(law)) and link.which.is_known:
                which = graph.evaluate([link.which])[0]
                which = np.broadcast_to(which[..., None] if law.event_shape else which, site.shape)
                loc = filled(law.loc, site.shape)
                index = linear_part(loc, {x.value: start for x, start in starts.items()}).full_index
                scaled_by[index] = which.reshape(-1, 1)
    parts = (
        scaled_by[start : start + x.value.size].reshape(x.shape) for x, start in starts.items()
    )
    return [_scale_at(conjugates, which) for which in parts]


def _is_a_scale(latent: Latent) -> bool:
    with suppress(Mismatch):
        return type(prior_of(latent)) in (dist.Gamma, dist.InverseGamma)
    return False


def _scale_at(conjugates: Conjugates, which: np.ndarray) -> Value:
    scale: Value = np.ones(())
    for latent, start in conjugates.starts.items():
        is_own = (which >= start) & (which < start + math.prod(latent.shape))
        if is_own.any():
            exponent = -0.5 if type(prior_of(latent)) is dist.Gamma else 0.5
            own = latent.value.ravel()[np.where(is_own, which - start, 0)]
            scale = m.where(is_own, own**exponent, scale)
    return scale
