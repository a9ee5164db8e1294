"""Build a NumPyro model function from one of our models."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as nd
from numpyro.distributions import constraints
from numpyro.infer.util import log_density

from unibayes.extend import (
    Coordinates,
    Deterministic,
    Expr,
    Factor,
    Latent,
    Lowering,
    Model,
    Outcome,
    dist,
    graph,
    log_orderings,
    per_model,
    reparameterize,
    shared_code_note,
    supports,
    term_of,
    unused_name,
)
from unibayes_numpyro.families import translate
from unibayes_numpyro.operations import RULES


class Translation:
    """A NumPyro model function of no arguments. If `plain`, it is for the log joint only."""

    def __init__(self, model: Model, *, plain: bool = False) -> None:
        self.__name__ = model.name
        self._plain = plain
        rewrite = reparameterize(model)
        self._model, self._inverses = (model, {}) if plain else (rewrite.model, rewrite.inverses)
        self.notes: dict[str, str] = {}
        self.starts: dict[str, Expr] = {}
        """Each sample site as an expression in our latents. Both are filled by a call."""

    def __call__(self) -> None:
        lower = Lowering(RULES, () if self._plain else self._model.latents)
        for site in self._model.sites:
            match site:
                case Latent():
                    self._latent(site, lower)
                case Outcome() if site.value is not None:
                    self._outcome(site, lower)
                case Factor():
                    numpyro.factor(site.name, lower(site.value))
                case Deterministic() if not self._plain:
                    numpyro.deterministic(site.name, lower(site.value))

    def _latent(self, site: Latent, lower: Lowering) -> None:
        prior = translate(site.prior, lower)
        if prior is None and not isinstance(site.prior, dist.Flat):
            self.notes[site.name] = shared_code_note(site, site.prior)
        if prior is not None and not site.ordered:
            x = numpyro.sample(site.name, prior.expand(site.batch_shape).to_event())
            lower.bind(site.value, x.astype(float))
            if not self._plain:
                self.starts[site.name] = self._inverses[site.name]
        else:
            lower.bind(site.value, x := self._without_a_prior(site, lower))
            orderings = log_orderings(site) * math.prod(site.shape[:-1])
            density = (
                lower(term_of(site).formula)
                if prior is None
                else prior.log_prob(x).sum() + orderings
            )
            self._factor(site, "prior", density)
        self._factor(site, "support", lower.penalty(term_of(site, check_support=self._plain)))

    def _without_a_prior(self, site: Latent, lower: Lowering) -> Any:
        """The latent under a flat density, through NumPyro's transform if it has one."""
        constraint = constraints.real if self._plain else _constraint(site)
        if constraint is not None:
            if not self._plain:
                self.starts[site.name] = self._inverses[site.name]
            return numpyro.sample(site.name, _flat(constraint, site.shape))
        coordinates, name = Coordinates.of(site), unused_name(self._model, f"{site.name}_free")
        lower.bind(
            coordinates.free, numpyro.sample(name, _flat(constraints.real, coordinates.free.shape))
        )
        latents = {x.value: self._inverses[x.name] for x in self._model.latents}
        (self.starts[name],) = graph.substitute([coordinates.inverse], latents)
        self._factor(site, "jacobian", lower(coordinates.log_jacobian))
        return numpyro.deterministic(site.name, lower(coordinates.value))

    def _outcome(self, site: Outcome, lower: Lowering) -> None:
        if not site.is_complete:
            self._outcome_in_parts(site, lower)
        elif (distribution := translate(site.distribution, lower)) is None:
            self.notes[site.name] = shared_code_note(site, site.distribution)
            numpyro.factor(site.name, lower(term_of(site).formula))
        else:
            numpyro.sample(
                site.name, distribution.expand(site.batch_shape), obs=jnp.asarray(site.value)
            )
        self._factor(site, "support", lower.penalty(term_of(site)))

    def _outcome_in_parts(self, site: Outcome, lower: Lowering) -> None:
        """Missing values are dropped, not masked. NumPyro's CDFs fail in the tails: we use ours."""
        parts = lower.parts(site)
        families = [translate(p.distribution, lower) if p.is_plain else None for p in parts]
        if any(family is None for family in families):
            self.notes[site.name] = shared_code_note(site, site.distribution)
        if len(parts) == 1 and (family := families[0]) is not None:
            numpyro.sample(
                site.name, family.expand(parts[0].rows.shape), obs=jnp.asarray(parts[0].value)
            )
            return
        densities = [
            lower(part.density()[0]) if family is None else family.log_prob(jnp.asarray(part.value))
            for part, family in zip(parts, families, strict=True)
        ]
        numpyro.factor(site.name, sum((density.sum() for density in densities), jnp.zeros(())))

    def _factor(self, site: Latent | Outcome, role: str, value: Any) -> None:
        if value is not None:
            numpyro.factor(unused_name(self._model, f"{site.name}_{role}"), value)


def _flat(constraint: Any, shape: graph.Shape) -> Any:
    return nd.ImproperUniform(constraint, (), shape, validate_args=False)


def _constraint(site: Latent) -> Any | None:
    support = site.prior.support
    if not isinstance(support, supports.Interval) or not supports.is_absent(support.upper):
        return None
    if supports.is_absent(support.lower):
        return constraints.ordered_vector if site.ordered else constraints.real
    if supports.same_value(support.lower, 0):
        return constraints.positive_ordered_vector if site.ordered else constraints.positive
    return None


@per_model
def compile_log_joint(model: Model) -> Callable[[Mapping[str, np.ndarray]], float]:
    translation = Translation(model, plain=True)
    function = jax.jit(lambda point: log_density(translation, (), {}, point)[0])
    discrete = {latent.name for latent in model.latents if latent.is_discrete}

    def log_joint(point: Mapping[str, np.ndarray]) -> float:
        if any((point[name] != np.round(point[name])).any() for name in discrete):
            return -np.inf
        with jax.enable_x64(True):
            return float(
                function({k: v.astype(int) if k in discrete else v for k, v in point.items()})
            )

    return log_joint
