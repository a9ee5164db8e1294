"""A model with some of its latents set."""

from collections.abc import Mapping

from unibayes import graph
from unibayes.errors import DataError, ModelError
from unibayes.graph import Value
from unibayes.language.importers import require_model
from unibayes.language.model import Latent, Model, Outcome, Site
from unibayes.language.observed_values import check_outcome
from unibayes.language.verbs import as_setting
from unibayes.passes.random_effects import Fixed, random_effects
from unibayes.passes.rewrite import Formulas, Rewrite


def fix(model: Model, /, **values: Value) -> Model:
    """A new model in which the named latents are constants, and their priors are gone.

    A value may lie on the edge of its prior's support or outside it, as a null hypothesis often
    does. It is kept in `constant_data`.

    >>> @ub.model
    ... def coin(heads):
    ...     ub.observe("heads", dist.Binomial(20, ub.latent("p", dist.Beta(1, 1))), heads)
    >>> ub.fix(coin(7), p=0.5).latents
    ()
    """
    return hold_fixed(require_model(model), values).model


def hold_fixed(model: Model, values: Mapping[str, Value]) -> Rewrite:
    """The pass behind `fix`."""
    constants, by_name, effects = {}, {}, random_effects(model, None)
    for name, value in values.items():
        latent = model.latent(name)
        within = latent.prior if latent.is_discrete else None  # It may serve as an index.
        array = as_setting(f"The value of {name!r}", value, latent.shape, within)
        constants[latent.value] = by_name[name] = graph.constant(array, name)

    def checked(site: Site) -> Site:
        if isinstance(site, Latent) and site.value in constants:
            return Fixed(site.name, site.dims, constants[site.value], effects)
        try:
            if isinstance(site, Latent):
                site.prior._check()
            elif isinstance(site, Outcome):
                site.distribution._check()
                if site.value is not None:
                    check_outcome(site.name, site.distribution, site.value, site.upper)
        except (ModelError, DataError) as error:
            raise type(error)(f"These values do not suit {site.name!r}: {error}") from None
        return site

    sites = map(checked, model.substituted(constants).sites)
    fixed = model.with_sites(sites).with_call(model.call)
    return Rewrite(model, fixed, [Formulas(fixed, by_name)])
