"""Find what a model hides, and write Q, the expected log density of the complete data."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from unibayes import dist
from unibayes.density import term_of, terms, unused_name
from unibayes.density.terms import add_up
from unibayes.dist import Distribution
from unibayes.graph import Expr
from unibayes.language import Factor, Latent, Model, Outcome
from unibayes.language.verbs import as_init
from unibayes.passes.conjugacy.continuous import Continuous
from unibayes.passes.conjugacy.discrete import Discrete
from unibayes.passes.conjugacy.elements import Termed, children, fixed, used_by
from unibayes.passes.conjugacy.mixtures import parts
from unibayes.passes.likelihood import Ignored
from unibayes.passes.marginalize import eliminate
from unibayes_native.em.hidden import Choices, Gaussians, Hidden
from unibayes_native.em.normal_rows import NormalRows

_MOST_POINT_ELEMENTS = 2**22


class Completion:
    """A model's hidden variables, given the names of its `random` latents.

    Those with no E step here, such as conjugate ones, are integrated out of Q exactly.
    """

    def __init__(self, model: Model, random: Sequence[str], init: Mapping[str, Any]) -> None:
        self._init = init
        self.parameters = [x for x in model.latents if x.name not in random]
        self.hidden: list[Hidden] = []
        self.steps: dict[str, str] = {}
        """For each random latent and each outcome that hides something, what is done about it."""
        self.stand_ins: dict[Expr, Expr] = {}
        """A typical value for each hidden latent, in the parameters."""
        self._held: list[Termed] = []
        effects = [model.latent(name) for name in random]
        continuous = [x for x in effects if not x.is_discrete]
        for group in [continuous, *([x] for x in reversed(effects) if x.is_discrete)]:
            model = self._hide_latents(model, group, effects) if group else model
        for outcome in model.outcomes:
            model = self._hide_labels_and_elements(model, outcome)
        self.rest = add_up([term.total() for term in terms(model)])
        """The terms in which nothing is hidden."""
        self.terms = [
            law for site in (*self._held, *model.sites) if _has_term(site) for law in _laws(site)
        ]
        """The distributions whose weighted log densities make Q, or else their expressions."""
        self.slots = [
            Latent(unused_name(model, f"expectation_{i}"), (), dist.Flat(), slot)
            for i, slot in enumerate(slot for part in self.hidden for slot in part.slots)
        ]
        q = Factor(unused_name(model, "q"), (), add_up([x.q for x in self.hidden]), True)
        self.q = model.with_sites((*self.slots, *model.sites, q))
        """A model whose log joint is Q, and whose latents are the slots and the parameters."""

    def _hide_latents(self, model: Model, group: list[Latent], effects: list[Latent]) -> Model:
        # Integrating out rebuilds no latent, so those of the first model still serve.
        rewrite = eliminate(model, [x.name for x in group])
        marginal, step = rewrite.model, rewrite.steps[0]
        others = [x for x in effects if x in marginal.latents]
        is_shared = used_by([x for site in step.sites for x in site.expressions()], others)
        is_idle = all(site in group for site in children(model, group))
        has_e_step = isinstance(step, Discrete) or (
            isinstance(step, Continuous) and _is_gaussian(step)
        )
        if is_shared or is_idle or not has_e_step:
            self.steps |= {x.name: "integrated" for x in group}
            return marginal
        if isinstance(step, Discrete):
            (latent,), init = group, group[0].init
            if latent.name in self._init:
                init = as_init(latent, self._init[latent.name])
            self.hidden.append(Choices.of_latent(step, init))
            self.stand_ins[latent.value] = fixed(np.resize(step._options, latent.shape))
        elif isinstance(step, Continuous):
            self.hidden.append(Gaussians(step))
            self.stand_ins |= step.means
        self.steps |= {x.name: "expected" for x in group}
        self._held += step.sites
        sites = tuple(site for site in marginal.sites if site in model.sites)
        return model.with_sites(sites)

    def _hide_labels_and_elements(self, model: Model, outcome: Outcome) -> Model:
        if outcome.value is None or np.isnan(outcome.value).all():
            return model
        if NormalRows.suits(outcome):
            self.hidden.append(NormalRows(outcome))
            whole = dataclasses.replace(outcome, value=np.zeros(outcome.shape))
        elif isinstance(outcome.distribution, dist.Mixture):
            self.hidden.append(Choices.of_mixture(outcome))
            whole = outcome
        else:
            return model
        self._held += _labelled(whole)
        self.steps[outcome.name] = "expected"
        return model.with_sites(x for x in model.sites if x is not outcome)


def _is_gaussian(step: Continuous) -> bool:
    """Whether the latents are all normal, and few enough points stand for them."""
    if step.normals is None or step.posteriors:
        return False
    columns = Gaussians.widest(step) + step.normals.arrow.layout.hubs
    return columns * step.normals.size <= _MOST_POINT_ELEMENTS


def _has_term(site: Any) -> bool:
    if isinstance(site, Latent):
        return not isinstance(site.prior, Ignored)
    return isinstance(site, Factor) or (isinstance(site, Outcome) and site.value is not None)


def _labelled(outcome: Outcome) -> Iterator[Outcome]:
    """Outcomes with the distributions of a mixture's label and of its components."""
    for law in _laws(outcome):
        if isinstance(law, Expr):
            yield outcome
            continue
        split = [dist.Categorical(law.weights), *law._parts()] if type(law) is dist.Mixture else []
        for one in split or [law]:
            yield Outcome(outcome.name, (), one, np.zeros(one.event_shape), one.event_shape)


def _laws(site: Any) -> list[Distribution | Expr]:
    if isinstance(site, Latent):
        return [site.prior]
    if isinstance(site, Factor) or site.upper is not None:
        return [term_of(site).formula]
    return [part.distribution for part in parts(site)]
