"""Sum out discrete latents, even those that choose the prior of another."""

import dataclasses

import numpy as np

from unibayes import dist, graph
from unibayes.density import term_of, unused_name
from unibayes.dist.supports import Integers
from unibayes.errors import UnsupportedError
from unibayes.language import Factor, Latent, Model, Site
from unibayes.passes.conjugacy.elements import at, filled, used_by
from unibayes.passes.marginalize import Marginal, eliminate

_MOST_COMPONENTS = 32


def without_discrete(model: Model, indicators: list[Latent]) -> Marginal:
    """Every discrete latent is summed out. Only the `indicators` may be in others' priors."""
    names = [latent.name for latent in model.latents if latent.is_discrete]
    try:
        return eliminate(model, names)
    except UnsupportedError:
        sites = [new for site in model.sites for new in _freed(model, site, indicators)]
        return eliminate(model.with_sites(sites), names)


def _freed(model: Model, site: Site, discrete: list[Latent]) -> list[Site]:
    """A prior p(x | z) as an even mixture q(x) over the values of z, and the factor p / q.

    An indicator of a spike or a slab is then in no prior, and can be summed out.
    """
    if not isinstance(site, Latent) or site.is_discrete or site.ordered:
        return [site]
    parents = used_by(site.expressions(), discrete)
    if len(parents) != 1 or not isinstance(support := parents[0].prior.support, Integers):
        return [site]
    lower, upper = graph.numbers_of(support.lower), graph.numbers_of(support.upper)
    if lower is None or upper is None or not upper.max() - lower.min() < _MOST_COMPONENTS:
        return [site]
    z, values = parents[0].value, np.arange(lower.min(), upper.max() + 1.0)
    components = [at(site.prior, {z: filled(value, z.shape)}) for value in values]
    prior = dist.Mixture(np.full(len(values), 1 / len(values)), components)
    free = dataclasses.replace(site, prior=prior, noncentered=False)
    own, mixed = term_of(site), term_of(free)
    name = unused_name(model, f"{site.name}_given_{parents[0].name}")
    return [free, Factor(name, own.dims, own.pointwise() - mixed.pointwise(), likelihood=True)]
