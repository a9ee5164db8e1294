"""Build a PyMC model from one of ours."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from unibayes.extend import (
    Coordinates,
    Deterministic,
    Expr,
    Factor,
    Latent,
    Lowering,
    Model,
    Outcome,
    UnsupportedError,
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
from unibayes_pymc.families import translate
from unibayes_pymc.operations import RULES


@contextlib.contextmanager
def in_float64(**flags: str) -> Iterator[None]:
    """Whatever `floatX` the user has set. Flags are global, so none is touched needlessly."""
    wanted = {"floatX": "float64", **flags}
    changes = {key: x for key, x in wanted.items() if getattr(pytensor.config, key) != x}
    with pytensor.config.change_flags(**changes):
        yield


class Translation:
    """`pm_model` is for sampling. If `plain`, it has no transforms and is for the log joint."""

    def __init__(self, model: Model, *, plain: bool = False) -> None:
        self._plain = plain
        if not plain:
            _require_own_names(model)
        rewrite = reparameterize(model)
        self._model, self._inverses = (model, {}) if plain else (rewrite.model, rewrite.inverses)
        self._lower = Lowering(RULES, () if plain else self._model.latents)
        self.notes: list[str] = []
        self.starts: dict[str, Expr] = {}
        """Each free PyMC variable, as an expression in our latents."""
        with pm.Model(coords=dict(model.coords), model=None) as self.pm_model:
            for site in self._model.sites:
                match site:
                    case Latent():
                        self._lower.bind(site.value, self._latent(site))
                    case Outcome() if site.value is not None:
                        self._outcome(site)
                    case Factor():
                        _add_term(site.name, self._lower(site.value))
                    case Deterministic() if not plain:
                        pm.Deterministic(site.name, self._lower(site.value), dims=site.dims)

    def _latent(self, site: Latent) -> Any:
        family = translate(site.prior, self._lower)
        if family is None or not (self._plain or _has_transform(site)):
            return self._latent_by_our_density(site)
        options: dict[str, Any] = {"shape": site.shape, "dims": site.dims}
        if self._plain:
            options["default_transform"] = None
        elif site.ordered:
            options["transform"] = pm.distributions.transforms.ordered
        if not self._plain:
            self.starts[site.name] = self._inverses[site.name]
        x = family.kind(site.name, **family.arguments, **options)
        if constant := log_orderings(site) * math.prod(site.shape[:-1]):
            self._potential(site, "orderings", self._lower(constant))
        if self._plain:  # PyMC leaves some of this to its transforms.
            self._lower.bind(site.value, pt.cast(x, "float64"))
            if (penalty := self._lower.penalty(term_of(site))) is not None:
                self._potential(site, "support", penalty)
        return pt.cast(x, "float64")

    def _latent_by_our_density(self, site: Latent) -> Any:
        if not isinstance(site.prior, dist.Flat):
            self.notes.append(shared_code_note(site, site.prior))
        if self._plain:
            self._lower.bind(site.value, x := pm.Flat(site.name, shape=site.shape))
            self._potential(site, "prior", self._lower(term_of(site).total()))
            return x
        coordinates, name = Coordinates.of(site), unused_name(self._model, f"{site.name}_free")
        self._lower.bind(coordinates.free, pm.Flat(name, shape=coordinates.free.shape))
        latents = {x.value: self._inverses[x.name] for x in self._model.latents}
        (self.starts[name],) = graph.substitute([coordinates.inverse], latents)
        self._potential(site, "prior", self._lower(coordinates.log_prior))
        return pm.Deterministic(site.name, self._lower(coordinates.value), dims=site.dims)

    def _outcome(self, site: Outcome) -> None:
        if not site.is_complete:
            self._outcome_in_parts(site)
            return
        family = translate(site.distribution, self._lower)
        if family is None:
            self.notes.append(shared_code_note(site, site.distribution))
            _add_term(site.name, self._lower(term_of(site).pointwise()))
        else:
            family.kind(
                site.name, **family.arguments, observed=np.array(site.value), dims=site.dims
            )

    def _outcome_in_parts(self, site: Outcome) -> None:
        """Missing values are dropped, not imputed. Our CDFs keep more digits than PyMC's."""
        parts = self._lower.parts(site)
        families = [translate(p.distribution, self._lower) if p.is_plain else None for p in parts]
        if any(family is None for family in families):
            self.notes.append(shared_code_note(site, site.distribution))
        if len(parts) == 1 and (family := families[0]) and not parts[0].rules:
            value = np.array(parts[0].value)
            # The outcome's own dimensions, named or not, have sizes that count missing values.
            dims = [unused_name(self._model, f"{site.name}_seen_{a}") for a in range(value.ndim)]
            self.pm_model.add_coords(dict(zip(dims, map(np.arange, value.shape), strict=True)))
            family.kind(site.name, **family.arguments, observed=value, dims=dims)
            return
        total = self._lower(0.0)
        for part, family in zip(parts, families, strict=True):
            if family is None:
                total += self._lower(part.density()[0].sum())
            else:
                total += pm.logp(family.kind.dist(**family.arguments), part.value).sum()
        penalty = self._lower.penalty(term_of(site))
        _add_term(site.name, total if penalty is None else total + penalty)

    def _potential(self, site: Latent, role: str, value: Any) -> None:
        _add_term(unused_name(self._model, f"{site.name}_{role}"), value)


def _require_own_names(model: Model) -> None:
    for site in (*model.latents, *model.deterministics, *model.outcomes, *model.factors):
        if pm.util.is_transformed_name(site.name):
            raise UnsupportedError(
                f"PyMC keeps names like {site.name!r} for its transformed variables. Give it one "
                "that does not end in two underscores."
            )


def _add_term(name: str, value: Any) -> None:
    """PyMC renames what it is given, which may be a latent itself, or another term."""
    pm.Potential(name, pt.as_tensor(value).copy())


def _has_transform(site: Latent) -> bool:
    """Whether PyMC's default transform covers the support, and increases if order matters."""
    support = site.prior.support
    if isinstance(site.prior, dist.Mixture):
        return support == supports.REAL
    if site.ordered and isinstance(support, supports.Interval):
        return supports.is_absent(support.upper) or not supports.is_absent(support.lower)
    return True


@per_model
@in_float64()
def compile_log_joint(model: Model) -> Callable[[Mapping[str, np.ndarray]], float]:
    # By default PyTensor 2 holds small constants in float32, which costs PyMC 5 eight digits.
    with in_float64(cast_policy="numpy+floatX"):
        pm_model = Translation(model, plain=True).pm_model
        logp = pm_model.logp()
    function = pm_model.compile_fn(logp, inputs=pm_model.value_vars, on_unused_input="ignore")
    types = {variable.name: variable.dtype for variable in pm_model.value_vars}

    def log_joint(point: Mapping[str, np.ndarray]) -> float:
        with np.errstate(all="ignore"):
            typed = {name: point[name].astype(dtype) for name, dtype in types.items()}
            is_exact = all(np.array_equal(typed[name], point[name]) for name in types)
            return float(function(typed)) if is_exact else -np.inf

    return log_joint
