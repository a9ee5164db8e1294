"""Declare each site of a NumPyro model, and check the result against NumPyro's own log density."""

import functools
import inspect
from collections.abc import Collection
from typing import Any

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun

from unibayes.extend import (
    Expr,
    Model,
    ModelError,
    UnsupportedError,
    dist,
    graph,
    importing,
    supports,
)
from unibayes_numpyro.from_numpyro import tracing
from unibayes_numpyro.from_numpyro.families import cook
from unibayes_numpyro.from_numpyro.reader import Reader, equations, function_of
from unibayes_numpyro.from_numpyro.sampler import Sampler
from unibayes_numpyro.from_numpyro.tracing import Site, Trace

arrays = importing.arrays
Value = Any

_RANDOM = UnsupportedError(
    "it uses random numbers that are no sample site, as a scan does past the end of the data that "
    "it is conditioned on. Leave the forecast to ub.predict"
)
# The check runs three times, so it is not worth optimising.
_QUICKLY = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}


def import_model(call: functools.partial[object]) -> Model:
    name = getattr(call.func, "__name__", "numpyro_model")
    integers = (np.int64, np.int32) if jax.config.jax_enable_x64 else (np.int32, np.int64)
    with jax.enable_x64(True):
        model = functools.partial(call.func, *_in_float64(call.args), **_in_float64(call.keywords))
        try:
            trace = _trace(model, *integers)
        except jax.errors.JAXTypeError as error:
            raise UnsupportedError(
                f"{name!r} cannot be imported: JAX cannot trace it, as its own NUTS must too. "
                f"{str(error).splitlines()[0]}"
            ) from error
        source, may_predict = _Source(trace), _has_empty_argument(call)
        return importing.until_verified(
            lambda verbatim: _Import(name, trace, verbatim).finish(source, may_predict)
        )


def _trace(model: Any, usual: type, other: type) -> Trace:
    """A scan that carries a discrete latent needs it to have the width of its first carry."""
    try:
        return tracing.trace(model, usual)
    except TypeError as error:
        if "carry" not in str(error):
            raise
        return tracing.trace(model, other)


def _in_float64(x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)(map(_in_float64, x))
    if type(x) is dict:
        return {key: _in_float64(value) for key, value in x.items()}
    if isinstance(x, jax.Array | np.ndarray) and x.dtype == np.float32:
        return (
            x.astype(float) if isinstance(x, np.ndarray) else jax.device_put(np.asarray(x, float))
        )
    return x


def _has_empty_argument(call: functools.partial[object]) -> bool:
    bound = inspect.signature(call.func).bind(*call.args, **call.keywords)
    bound.apply_defaults()
    return any(x is None for x in jax.tree.leaves(dict(bound.arguments), lambda x: x is None))


class _Source:
    """NumPyro's terms and deterministics, computed by JAX at values of the latents."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        outputs = getattr(trace.jaxpr, "jaxpr", trace.jaxpr).outvars
        places = {id(atom): i for i, atom in enumerate(outputs)}

        def run(*values: jax.Array) -> tuple[dict[str, Any], dict[str, Any]]:
            results = jaxpr_as_fun(trace.jaxpr)(tracing.KEY, *values)
            terms, recorded = {}, {}
            for site in trace.sites:
                if site.kind == "deterministic":
                    recorded[site.name] = results[places[id(site.arrays.value)]]
                else:
                    terms[site.name] = results[places[id(site.arrays.terms)]]
            return terms, recorded

        self._function = jax.jit(run, compiler_options=_QUICKLY)

    def __call__(self, values: list[np.ndarray]) -> tuple[dict[str, Any], dict[str, Any]]:
        pairs = zip(values, self._trace.latents.values(), strict=True)
        return self._function(*(x.astype(like.dtype) for x, like in pairs))

    @property
    def tolerance(self) -> float:
        """Looser where JAX solves an ODE to its own tolerance, or the model holds float32."""
        found = list(equations(self._trace.jaxpr))
        bodies = [x.params["call_jaxpr"] for x in found if x.primitive.name == "custom_vjp_call"]
        if "odeint" in map(function_of, bodies):
            return 1e-2
        dtypes = {getattr(y.aval, "dtype", None) for x in found for y in x.outvars}
        return 1e-3 if np.dtype(np.float32) in dtypes else 1e-6


class _Import:
    def __init__(self, name: str, trace: Trace, verbatim: Collection[str]) -> None:
        self._trace, self._verbatim, self._draft = trace, verbatim, importing.Draft(name)
        self._up_to_constant: set[str] = set()
        self._latents = {}
        for site in trace.sites:
            if site.kind == "latent":
                is_free = site.arrays.log_jacobian is not None
                label = arrays.Nonnegative(site.name) if site.is_nonnegative else site.name
                shape = trace.latents[site.name].shape
                self._latents[site.name] = graph.variable(
                    f"{label}_free" if is_free else label, shape
                )
        self._inputs = [self._latents[name] for name in trace.latents]
        self._read = Reader(trace.jaxpr, [_RANDOM, *self._inputs])

    def finish(self, source: _Source, may_predict: bool) -> Model:
        draft, sites = self._draft, self._trace.sites
        laws = {}
        for site in sites:
            for plate, size in site.plates.items():
                draft.dim(plate, size)
            with importing.naming_failures(site.name):
                if site.kind == "latent" and site.arrays.log_jacobian is None:
                    laws[site.name] = self._prior(site)
        is_unobserved = may_predict and not any(site.kind == "observed" for site in sites)
        to_predict = self._leaves(laws) if is_unobserved else ()
        for site in sites:
            with importing.naming_failures(site.name):
                self._declare(site, laws.get(site.name), site.name in to_predict)
        inputs = [np.ones(x.shape) if x.detail in to_predict else x for x in self._inputs]
        return draft.finish(source, inputs, source.tolerance)

    def _declare(self, site: Site, law: dist.Distribution | None, is_to_predict: bool) -> None:
        draft, name = self._draft, site.name
        if law is not None and is_to_predict:
            draft.observe(name, law, None, self._latents[name].shape, site.dims)
        elif law is not None:
            draft.latent(name, self._latents[name], law, site.dims, ordered=site.is_ordered)
            draft.claim(name, [name], up_to_constant=name in self._up_to_constant)
        elif site.kind == "latent":
            self._declare_in_coordinates(site)
        elif site.kind == "observed":
            self._declare_outcome(site)
        elif site.kind == "factor":
            draft.factor(name, self._read(site.arrays.terms))
        else:
            draft.deterministic(name, self._read(site.arrays.value), site.dims)

    def _leaves(self, laws: dict[str, dist.Distribution]) -> list[str]:
        """The unobserved sites that depend on others, and on which nothing depends."""
        uses = [x for law in laws.values() for x in law._expressions()]
        for site in self._trace.sites:
            if site.name not in laws:
                atom = site.arrays.value if site.kind == "deterministic" else site.arrays.terms
                uses += [x for x in [self._read.attempt(atom)] if isinstance(x, Expr)]
        used = set(graph.variables(uses))
        return [
            name
            for name, law in laws.items()
            if self._latents[name] not in used and law._expressions()
        ]

    def _family(self, site: Site) -> dist.Distribution | None:
        if site.name in self._verbatim or site.arrays.family is None:
            return None
        try:
            return cook(site.arrays.family, self._read)
        except (ModelError, UnsupportedError):  # Ours is stricter, or lacks a CDF.
            return None

    def _prior(self, site: Site) -> dist.Distribution:
        value, support = self._latents[site.name], cook(site.arrays.support, self._read)
        if site.is_flat and type(support) is supports.Interval:
            return dist.Flat(lower=support.lower, upper=support.upper)
        family = self._family(site) if site.is_normalized else self._masked_choice(site)
        if family is not None and value in set(graph.variables(family._expressions())):
            family = importing.as_markov(family, value)
        terms = None if family else self._read(site.arrays.terms)
        return family or self._translated(site, value, terms, support, site.is_normalized)

    def _masked_choice(self, site: Site) -> dist.Distribution | None:
        """A masked choice is flat, and so uniform but for a constant. It can then be summed out."""
        if site.arrays.mask is None or site.arrays.scale is not None:
            return None
        family, mask = self._family(site), self._read(site.arrays.mask)
        if isinstance(mask, Expr) or not isinstance(family, dist.Bernoulli | dist.Categorical):
            return None
        ((key, value),) = family.parameters.items()
        is_binary = isinstance(family, dist.Bernoulli)
        even = 0.0 if key != "p" else 0.5 if is_binary else 1 / value.shape[-1]
        mask = mask if is_binary else mask[..., None]
        self._up_to_constant.add(site.name)
        return type(family)(**{key: arrays.settled(importing.apply("where", mask, value, even))})

    def _declare_in_coordinates(self, site: Site) -> None:
        """A flat latent in NumPyro's own coordinates, and a factor for the density there."""
        draft, free, density = self._draft, self._latents[site.name], f"{site.name}_prior"
        log_jacobian = self._read(site.arrays.log_jacobian)
        draft.latent(free.detail, free, dist.Flat())
        draft.factor(density, self._read(site.arrays.terms).sum() + log_jacobian, likelihood=False)
        draft.claim(site.name, [free.detail, density], -log_jacobian)
        draft.deterministic(site.name, self._read(site.arrays.value), site.dims, check=False)

    def _declare_outcome(self, site: Site) -> None:
        read, value = self._read, self._read(site.arrays.value)
        if isinstance(value, Expr):  # Such as a residual, or data with imputed elements.
            return self._draft.factor(site.name, read(site.arrays.terms), likelihood=True)
        atoms = (site.arrays.mask, site.arrays.scale, site.arrays.censored)
        mask, scale, censored = (None if x is None else read(x) for x in atoms)
        family = None if graph.is_symbolic(mask, scale, censored) else self._family(site)
        if family is None:
            return self._declare_translated_outcome(site, value)
        options, batch = {}, value.shape[: value.ndim - len(family.event_shape)]
        if mask is not None:
            value = np.where(mask, value, np.nan)
        if scale is not None:
            options["weights"] = np.broadcast_to(scale, batch)
        if censored is not None and site.law.startswith("Right"):
            value = value + (censored & family.support.is_discrete)
            options["upper"] = np.where(censored & ~np.isnan(value), np.inf, value)
        elif censored is not None:
            options["upper"], value = value, np.where(censored, -np.inf, value)
        return self._draft.observe(site.name, family, value, value.shape, site.dims, **options)

    def _declare_translated_outcome(self, site: Site, value: np.ndarray) -> None:
        x = graph.variable("x", value.shape)
        at_x = self._read.given(site.arrays.value, x)
        support = site.arrays.support and cook(site.arrays.support, self._read)
        support = supports.INTEGER if support and support.is_discrete else supports.REAL
        family = self._translated(site, x, at_x(site.arrays.terms), support, not site.is_flat)
        self._draft.observe(site.name, family, value, value.shape, site.dims)

    def _translated(
        self, site: Site, value: Expr, terms: Value, support: supports.Support, is_normalized: bool
    ) -> dist.Distribution:
        inputs = [self._read.attempt(x) for x in site.arrays.parameters]
        can_draw = site.rebuild is not None and not any(isinstance(x, Exception) for x in inputs)
        if can_draw and value in set(graph.variables(x for x in inputs if isinstance(x, Expr))):
            can_draw = False  # It is a series, whose parameters hold its own past.
        dtypes = [x.aval.dtype for x in site.arrays.parameters]
        return importing.Translated(
            site.law,
            value,
            terms,
            support,
            normalized=is_normalized,
            sampler=Sampler(site.rebuild, dtypes, value.shape) if can_draw else None,
            inputs=inputs if can_draw else (),
            increasing=site.is_ordered,
        )
