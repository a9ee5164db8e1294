"""Trace a NumPyro model into one jaxpr, from its latents to all that an import may ask of it."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as nd
from jax.ad_checkpoint import checkpoint_name
from numpyro import handlers
from numpyro.distributions.transforms import biject_to

from unibayes.extend import UnsupportedError, graph
from unibayes_numpyro.from_numpyro import families

Message = dict[str, Any]


class Arrays(NamedTuple):
    """What JAX computes for a site. After the trace, each array is a variable of the jaxpr."""

    value: Any = None
    terms: Any = None
    family: Any = None
    support: Any = None
    mask: Any = None
    scale: Any = None
    censored: Any = None
    log_jacobian: Any = None
    parameters: Any = None


@dataclass(frozen=True)
class Site:
    name: str
    kind: str
    """"latent", "observed", "factor" or "deterministic"."""
    dims: tuple[str | None, ...]
    plates: Mapping[str, int]
    law: str = ""
    """The name of the distribution's class."""
    is_ordered: bool = False
    is_nonnegative: bool = False
    is_flat: bool = False
    is_normalized: bool = True
    rebuild: Any = None
    """The distribution, with a number in place of each array among its `parameters`."""
    arrays: Arrays = dataclasses.field(default_factory=Arrays)


@dataclass(frozen=True)
class Trace:
    jaxpr: Any
    """Its inputs are a random key, and then `latents` in their order."""
    latents: Mapping[str, jax.ShapeDtypeStruct]
    sites: list[Site]


def trace(model: Callable[[], object], integer: type) -> Trace:
    """The first pass finds the latents, and the second takes them as inputs."""
    latents, in_coordinates = _find_latents(model, integer)
    sites: list[Site] = []

    def run(key: jax.Array, *values: jax.Array) -> list[Arrays]:
        given, log_jacobians = dict(zip(latents, values, strict=True)), {}

        def value_of(site: Message) -> Any:
            name, value = site["name"], given[site["name"]]
            if name not in in_coordinates:
                return value
            onto = biject_to(site["fn"].support)
            log_jacobians[name] = jnp.sum(onto.log_abs_det_jacobian(value, x := onto(value)))
            return x

        messages = _messages(model, key, value_of)
        sites.extend(_site(message, messages) for message in messages.values())
        return [x.arrays._replace(log_jacobian=log_jacobians.get(x.name)) for x in sites]

    jaxpr, shapes = jax.make_jaxpr(run, return_shape=True)(KEY, *latents.values())
    outputs = jax.tree.unflatten(jax.tree.structure(shapes), getattr(jaxpr, "jaxpr", jaxpr).outvars)
    pairs = zip(sites, outputs, strict=True)
    return Trace(jaxpr, latents, [dataclasses.replace(site, arrays=x) for site, x in pairs])


KEY = np.zeros(2, np.uint32)


def _messages(
    model: Callable[[], object], key: jax.Array, value_of: Callable[[Message], Any]
) -> dict[str, Message]:
    subsampled = []

    def substitute(site: Message) -> Any:
        if site["type"] == "plate":  # Every row is taken, and not a subsample.
            size, batch = site["args"]
            if batch not in (None, size):
                subsampled.append((site["name"], size))
            site["args"] = (size, None)
            return jnp.arange(size)
        return value_of(site) if site["type"] == "sample" and not site["is_observed"] else None

    with handlers.trace() as messages, handlers.substitute(substitute_fn=substitute):
        try:
            handlers.seed(model, key)()
        except (TypeError, ValueError) as error:
            if not subsampled or "broadcast" not in str(error):
                raise
            name, size = subsampled[-1]
            raise UnsupportedError(
                f"{name!r} cannot be imported: the plate has {size} rows, but its data seem to be "
                f"one batch of them. Give it all its data, and no `subsample_size`. ({error})"
            ) from error
    return {name: x for name, x in messages.items() if x["type"] in ("sample", "deterministic")}


def _find_latents(
    model: Callable[[], object], integer: type
) -> tuple[dict[str, jax.ShapeDtypeStruct], set[str]]:
    latents, in_coordinates = {}, set()

    def zeros(site: Message) -> jax.Array:
        shape = site["fn"].shape(site["kwargs"].get("sample_shape", ()))
        return jnp.zeros(shape, integer if site["fn"].support.is_discrete else float)

    def run(key: jax.Array) -> None:
        for name, site in _messages(model, key, zeros).items():
            if site["type"] == "sample" and not site["is_observed"]:
                shape, support = site["value"].shape, site["fn"].support
                if families.support_of(support) is None:
                    in_coordinates.add(name)
                    shape = biject_to(support).inverse_shape(shape)
                latents[name] = jax.ShapeDtypeStruct(shape, site["value"].dtype)

    jax.eval_shape(run, KEY)
    return latents, in_coordinates


def _site(message: Message, messages: Mapping[str, Message]) -> Site:
    name, frames = message["name"], message.get("cond_indep_stack", ())
    value = message["value"]
    value = jnp.asarray(value if isinstance(value, jax.Array | list | tuple) else np.asarray(value))
    event_rank = message["fn"].event_dim if message["type"] == "sample" else 0
    axes = {frame.dim - event_rank: frame.name for frame in frames}
    plates = {frame.name: frame.size for frame in frames}
    site = functools.partial(Site, name, plates=plates)
    if message["type"] == "deterministic":
        dims = tuple(map(axes.get, range(-value.ndim, 0)))
        return site("deterministic", dims, arrays=Arrays(value))

    d, scale = message["fn"], message["scale"]
    base, mask = families.unwrapped(d)
    if name.endswith("_unobserved") and name.replace("_unobserved", "_observed") in messages:
        # `obs_mask` leaves the elements that nothing uses flat, and so the posterior improper.
        d, mask = base.expand(value.shape[: value.ndim - base.event_dim]), True
    if message["is_observed"]:
        value = jnp.broadcast_to(value, d.shape()) if graph.fits(value.shape, d.shape()) else value
        value = checkpoint_name(value, name)  # A variable of its own, for a density to be made in.
    is_censored = type(base).__name__ in ("LeftCensoredDistribution", "RightCensoredDistribution")
    family = families.recipe_of(base.base_dist if is_censored and message["is_observed"] else base)
    rebuild, parameters = _taken_apart(base)
    terms = d.log_prob(value) if scale is None else scale * d.log_prob(value)
    if isinstance(base, nd.Unit):
        return site("factor", (), arrays=Arrays(terms=terms))
    is_flat = mask is False or isinstance(base, nd.ImproperUniform)
    if scale is not None:
        scale = jnp.reshape(scale, jnp.shape(scale) + (1,) * (d.event_dim - base.event_dim))
    arrays = Arrays(
        value,
        terms,
        family,
        families.support_of(d.support),
        None if mask is True else mask,
        scale,
        base.censored if is_censored else None,
        parameters=parameters,
    )
    return site(
        "observed" if message["is_observed"] else "latent",
        tuple(map(axes.get, range(-value.ndim, 0))),
        law=type(base).__name__,
        is_ordered="OrderedVector" in type(families.elements_of(d.support)).__name__,
        is_nonnegative=families.is_nonnegative(d.support),
        is_flat=is_flat,
        is_normalized=scale is None and _is_normalized(d),
        rebuild=rebuild,
        arrays=arrays,
    )


def _is_normalized(d: Any) -> bool:
    """Whether it and all its parts are proper families of NumPyro's own, on their own supports."""
    base, mask = families.unwrapped(d)
    if mask is not True or isinstance(base, nd.ImproperUniform) or "support" in vars(d):
        return False
    if base is not d:
        return _is_normalized(base)
    held = [x for v in vars(d).values() for x in (v if isinstance(v, list | tuple) else [v])]
    parts = [x for x in held if isinstance(x, nd.Distribution)]
    return type(d).__module__.startswith("numpyro.") and all(map(_is_normalized, parts))


def _taken_apart(d: Any) -> tuple[Any, list[Any]]:
    """A copy that can outlive the trace, and the arrays that it lacks."""
    try:
        leaves, layout = jax.tree.flatten(d)
    except AttributeError:  # A user's class need not keep the arguments that it declares.
        return None, []
    if not all(isinstance(x, jax.Array | np.ndarray | np.generic | int | float) for x in leaves):
        return None, []
    return jax.tree.unflatten(layout, range(len(leaves))), leaves
