"""From a model to one whose log joint is its likelihood, with random effects integrated out."""

import dataclasses
from collections.abc import Collection, Iterable, Sequence

from unibayes import graph
from unibayes.cache import per_model
from unibayes.density import terms
from unibayes.dist import Distribution
from unibayes.dist.supports import Support
from unibayes.errors import UnsupportedError
from unibayes.graph import Expr, Shape, Value
from unibayes.language import Factor, Latent, Model, Site
from unibayes.passes.marginalize import marginalize


class Ignored(Distribution):
    """Log density 0 on the support of `prior`, which also still says where to start."""

    prior: Distribution = dataclasses.field()

    @property
    def _is_normalized(self) -> bool:
        return False

    def _support(self) -> Support:
        return self.prior.support

    def _batch_shape(self) -> Shape:
        return self.prior.batch_shape

    def _event_shape(self) -> Shape:
        return self.prior.event_shape

    def _contains(self, x: Value) -> Value:
        return self.prior._contains(x)

    def _is_uniform_along_last_axis(self, skip: int = 0) -> bool:
        return self.prior._is_uniform_along_last_axis(skip)

    def _log_density(self, x: Value) -> Value:
        return 0.0

    def _typical(self) -> Value:
        return self.prior._typical()


def random_effects(model: Model, named: Sequence[str] | None) -> tuple[str, ...]:
    """The latents that are integrated out: the discrete ones, and those `named`.

    By default those are the latents whose prior depends on one that no outcome uses directly.
    """
    if named is None:
        used = _unknowns(term.total() for term in terms(model) if term.is_likelihood)
        indirect = {latent.value for latent in model.latents} - used
        named = [x.name for x in model.latents if _unknowns(x.expressions()) & indirect]
    chosen = {model.latent(name).name for name in named}
    return tuple(x.name for x in model.latents if x.name in chosen or x.is_discrete)


@per_model
def likelihood_model(model: Model, random: tuple[str, ...]) -> Model:
    """The model without `random`, prior densities and prior factors."""
    effects = {model.latent(name).value for name in random}
    sites: list[Site] = []
    for site in model.sites:
        if isinstance(site, Factor) and not site.likelihood:
            if _unknowns([site.value]) & effects:
                raise _cannot(random, f"the prior factor {site.name!r} changes their distribution.")
        elif isinstance(site, Latent) and site.name not in random:
            prior = site.prior if isinstance(site.prior, Ignored) else Ignored(site.prior)
            sites.append(dataclasses.replace(site, prior=prior, noncentered=False))
        else:
            sites.append(site)
    flattened = model.with_sites(sites)
    if not random:
        return flattened
    try:
        return marginalize(flattened, list(random))
    except UnsupportedError as error:
        raise _cannot(random, str(error)) from None


def without_priors(model: Model, kept: Collection[str]) -> Model:
    """The model without its prior factors, and without the priors of latents not in `kept`."""
    sites = likelihood_model(model, ()).sites
    return dataclasses.replace(
        model, sites=tuple(model.latent(x.name) if x.name in kept else x for x in sites)
    )


def _unknowns(expressions: Iterable[Expr]) -> set[Expr]:
    return set(graph.variables(expressions))


def _cannot(random: tuple[str, ...], reason: str) -> UnsupportedError:
    return UnsupportedError(
        f"The likelihood needs the random effects {list(random)} integrated out, and they cannot "
        f"be: {reason} Choose them with `random=`, or use ub.evidence, which needs no likelihood "
        "in closed form."
    )
