"""From a model to one whose log joint is its likelihood, with random effects integrated out."""

import dataclasses
from collections.abc import Collection
from contextlib import suppress

from unibayes import graph
from unibayes.cache import per_model
from unibayes.density.noncentered import Noncentered
from unibayes.dist import Distribution, MvNormal
from unibayes.dist.supports import Interval, Support
from unibayes.errors import UnsupportedError
from unibayes.graph import Shape, Value
from unibayes.language import Factor, Latent, Model, Site
from unibayes.language.importers import require_known_roles
from unibayes.passes.conjugacy.elements import used_by
from unibayes.passes.marginalize import Marginal, eliminate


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


@per_model
def likelihood_model(model: Model, random: tuple[str, ...]) -> Model:
    """The model without prior densities and prior factors, and with `random` in closed form."""
    flattened = without_priors(model, random)
    try:
        return integrated_exactly(flattened, random).model
    except UnsupportedError as error:
        raise cannot_integrate(random, str(error)) from None


def without_priors(model: Model, kept: Collection[str]) -> Model:
    """The model without its prior factors, and without the priors of latents not in `kept`."""
    require_known_roles(model, "A fit by likelihood")
    effects, sites = [model.latent(name) for name in kept], list[Site]()
    for site in model.sites:
        if isinstance(site, Factor) and not site.likelihood:
            if used_by([site.value], effects):
                reason = f"the prior factor {site.name!r} changes their distribution"
                raise cannot_integrate(kept, reason)
        elif isinstance(site, Latent) and site.name not in kept:
            if parents := used_by(site.expressions(), effects):
                reason = (
                    f"the prior of {site.name!r} depends on {parents[0].name!r}, so it is one too"
                )
                raise cannot_integrate(kept, reason)
            prior = site.prior if isinstance(site.prior, Ignored) else Ignored(site.prior)
            sites.append(dataclasses.replace(site, prior=prior, noncentered=False))
        else:
            sites.append(site)
    return model.with_sites(sites)


def unused_effects(model: Model, effects: Collection[str]) -> list[Latent]:
    """Those with no data below them, such as missing outcomes. They integrate to one."""
    needed = (*model.observed, *model.factors)
    used, unused = set(graph.variables(e for x in needed for e in x.expressions())), []
    for latent in reversed(model.latents):
        if latent.name in effects and latent.value not in used and latent.prior._is_normalized:
            unused.append(latent)
        else:
            used.update(graph.variables(latent.expressions()))
    return unused[::-1]


def without_latents(model: Model, latents: Collection[Latent]) -> Model:
    """The model without them, and without the sites that use them."""
    if not latents:
        return model
    gone = graph.depends_on(graph.topological(model._expressions()), (x.value for x in latents))
    return model.with_sites(
        x for x in model.sites if x not in latents and gone.isdisjoint(x.expressions())
    )


def integrated_exactly(model: Model, effects: Collection[str]) -> Marginal:
    """`eliminate`, with multivariate normal effects made standard first where that is possible.

    A covariance is often singular at the mode, and its inverse then has no correct digit.
    """
    standard = model
    for name in effects:
        if type((latent := standard.latent(name)).prior) is MvNormal and not latent.ordered:
            form = Noncentered.of(latent, name)
            standard = standard.with_sites(
                form.standard if x is latent else x for x in standard.sites
            )
            standard = standard.substituted({latent.value: form.value})
    if standard is not model:
        with suppress(UnsupportedError):
            return eliminate(standard, effects)
    return eliminate(model, effects)


def can_standardize(latent: Latent) -> bool:
    """Whether it has a non-centred form."""
    try:
        latent.prior._standardized()
    except UnsupportedError:
        return False
    return not latent.ordered


def require_smooth_integrand(model: Model, effects: Collection[str]) -> None:
    """Refuse effects that move the edge of an outcome's support, where its density jumps."""
    latents = [model.latent(name) for name in effects]
    for outcome in model.observed:
        support = outcome.distribution.support
        bounds = [support.lower, support.upper] if isinstance(support, Interval) else []
        if culprits := used_by(bounds, latents):
            raise UnsupportedError(f"{culprits[0].name!r} moves a bound of {outcome.name!r}")


def cannot_integrate(random: Collection[str], reason: str) -> UnsupportedError:
    return UnsupportedError(
        f"The likelihood needs the random effects {list(random)} integrated out, and they cannot "
        f"be: {reason.rstrip('.')}. Choose them with `random=`, or use NUTS and ub.evidence, which "
        "need no likelihood."
    )
