"""A model with some of its latents integrated out."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np

from unibayes import graph
from unibayes.density.terms import count_observations
from unibayes.errors import UnsupportedError
from unibayes.language import Factor, Latent, Model, Outcome, Site, require_model
from unibayes.passes.conjugacy.continuous import Continuous
from unibayes.passes.conjugacy.discrete import Discrete
from unibayes.passes.conjugacy.elements import blame, children, used_by
from unibayes.passes.rewrite import Rewrite

Step = Continuous | Discrete


@dataclasses.dataclass(frozen=True, eq=False)
class Marginal(Rewrite):
    """A model with latents integrated out. Each step is the full conditional of some of them."""

    steps: Sequence[Step] = ()


def marginalize(model: Model, names: str | Iterable[str]) -> Model:
    """A new model in which the named latents are integrated out exactly, constants included.

    They may be conjugate, linear-Gaussian, or discrete with finitely many values. The terms that
    held them become one likelihood factor, and deterministics that used them are dropped.
    `ub.recover` draws them back into a fit of the new model.
    """
    return eliminate(model, names).model


def eliminate(model: Model, names: str | Iterable[str]) -> Marginal:
    """The pass behind `marginalize`."""
    original = model = require_model(model)
    chosen = {model.latent(name) for name in ([names] if isinstance(names, str) else names)}
    latents = [latent for latent in model.latents if latent in chosen]
    steps: list[Step] = []
    try:
        _require_whole(model, latents)
        # Continuous ones go first: a sum over a discrete latent would hide their conjugacy.
        if continuous := [latent for latent in latents if not latent.is_discrete]:
            _require_whole(model, continuous)
            steps.append(Continuous(model, continuous))
            model = _without(model, steps[-1])
        for latent in reversed(latents):
            if latent.is_discrete:
                steps.append(Discrete(model, latent))
                model = _without(model, steps[-1])
    except UnsupportedError as error:
        listed = ", ".join(repr(latent.name) for latent in latents)
        raise UnsupportedError(
            f"{listed} cannot be integrated out of {model.name!r} exactly: {error}."
        ) from None
    return Marginal(original, model, steps)


def _require_whole(model: Model, latents: Sequence[Latent]) -> None:
    """Refuse what would leave a prior inside the likelihood, or hide that one is improper."""
    for site in children(model, latents):
        if isinstance(site, Latent) and site not in latents:
            parent = used_by(site.expressions(), latents)[0].name
            raise blame(site, f"it would lose its prior, which depends on {parent!r}")
        if isinstance(site, Factor) and not site.likelihood:
            raise blame(site, "it changes the prior by an unknown constant")
        if isinstance(site, Outcome) and (why := site.distribution._no_likelihood):
            raise blame(site, f"it {why}")
        if isinstance(site, Outcome) and not site.distribution._is_normalized:
            raise blame(site, "it is not normalised")
    for latent in latents:
        if not latent.prior._is_normalized:
            raise blame(latent, "it is not normalised")


def _without(model: Model, step: Step) -> Model:
    gone = graph.depends_on(
        graph.topological(model._expressions()), (x.value for x in step.latents)
    )
    sites: list[Site] = [
        site
        for site in model.sites
        if site not in step.sites and gone.isdisjoint(site.expressions())
    ]
    # Latents with no outcome below them integrate to one.
    if names := [site.name for site in step.sites if not isinstance(site, Latent)]:
        value = step.log_integral()
        # A name that was just freed cannot clash with another.
        dims, joins = (f"{names[0]}_term",) * value.ndim, count_observations(step.sites)
        sites.append(Factor(names[0], dims, value, likelihood=True, joins=joins))
        coords = {f"{names[0]}_term": np.arange(value.size)} if value.ndim else {}
        model = dataclasses.replace(model, coords={**model.coords, **coords})
    return model.with_sites(sites)
