"""A model of the same evidence, with its hidden series and discrete latents integrated out."""

import dataclasses

import numpy as np

from unibayes import dist, graph
from unibayes.density import term_of, unused_name
from unibayes.dist.supports import Integers
from unibayes.errors import UnsupportedError
from unibayes.language import Factor, Latent, Model, Site
from unibayes.passes.conjugacy.elements import at, filled, used_by
from unibayes.passes.marginalize import marginalize, without_series

_MOST_COMPONENTS = 32


def summed(model: Model) -> Model:
    model = without_series(model).model
    if not (discrete := [latent for latent in model.latents if latent.is_discrete]):
        return model
    names = [latent.name for latent in discrete]
    try:
        return marginalize(model, names)
    except UnsupportedError:
        sites = [new for site in model.sites for new in _freed(model, site, discrete)]
        return marginalize(model.with_sites(sites), names)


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
