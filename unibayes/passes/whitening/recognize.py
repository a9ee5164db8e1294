"""Read a model's hierarchies off its graph, however they were written."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from unibayes import graph
from unibayes.density import unused_name
from unibayes.dist import LogNormal, MvNormal, Normal, ZeroSumNormal, supports
from unibayes.dist.real import LocationScale
from unibayes.dist.transforms import ZeroSumTransform
from unibayes.graph import Expr, as_expr
from unibayes.language import Deterministic, Factor, Latent, Model, Outcome
from unibayes.passes.reparameterize import Reparameterized, noncenter
from unibayes.passes.whitening.effects import Blocks, Effect, Layout, Quadratic
from unibayes.passes.whitening.series import Series, is_series

_VIEWS = ("reshape", "transpose")
_LARGEST_BLOCK = 300
_MOST_OTHERS = 16


class Level(NamedTuple):
    """An effect, and what its coordinates may depend on besides its own loc and scale."""

    effect: Effect | Series
    unit: Expr
    """The variance of the noise, if what the data say of the effect goes as its inverse; else 1."""
    others: Mapping[str, Expr]
    """Latents, or their effects, that may pull on it."""

    def slope(self, quadratic: Quadratic) -> Expr:
        slope = graph.constant(quadratic.slope)
        for name, link in quadratic.links.items():
            pull = link.pull(self.others[name]).reshape(self.effect.node.shape)
            slope += self.effect.layout.undo(pull)
        return slope


def standardize(model: Model, kept: Collection[str] = ()) -> Reparameterized:
    """The model's density alone, with every hierarchy that the user left to us non-centred.

    The `kept` latents stay as they are, here and in `whiten`.
    """
    change = _without_zero_sums(model, kept)
    model = change.model
    change = change.then(
        noncenter(model, [x for x in model.latents if x.name not in kept and _has_unknown_scale(x)])
    )
    sites = [
        _forced(site) if isinstance(site, Latent) and site.name in kept else site
        for site in change.model.sites
        if not isinstance(site, Deterministic)
        and not (isinstance(site, Outcome) and site.value is None)
    ]
    # A whitened latent may come to depend on one that was declared after its outcome.
    bare = change.model.with_sites(sorted(sites, key=lambda x: isinstance(x, Outcome | Factor)))
    return change.then(Reparameterized.identity(change.model, _scale_before_indexing(bare)))


def effect_of(model: Model, latent: Latent) -> Effect | Series | None:
    """What can be whitened of a latent, in a model that `standardize` gave."""
    if not _is_ours(latent):
        return None
    if is_series(latent):
        return Series(latent)
    return _Walk(model, latent).effect() if _is_standard(latent) else None


def level_of(model: Model, latent: Latent, done: Collection[str]) -> Level | None:
    """The effects that are `done` have had their turn, and so do not pull on this one."""
    if (effect := effect_of(model, latent)) is None:
        return None
    # A prior may read only earlier latents, and that must hold once this one is substituted.
    is_read = [latent.value in set(graph.variables(x.expressions())) for x in model.latents]
    earlier = model.latents[: is_read.index(True)] if any(is_read) else model.latents
    allowed, others = {x.value for x in earlier if x is not latent}, dict[str, Expr]()
    used = set(graph.variables(model._expressions()))
    for other in (x for x in earlier if x.value in used):
        if len(others) < _MOST_OTHERS and other.name not in done and _can_pull(other):
            node = its.node if (its := effect_of(model, other)) else other.value
            if allowed.issuperset(graph.variables([node])):
                others[other.name] = node
    noise = _noise_scale(model, latent)
    return Level(effect, graph.constant(1.0) if noise is None else noise**2, others)


def _can_pull(latent: Latent) -> bool:
    """A scale acts far from linearly, and may have a long tail."""
    support = latent.prior.support
    element = support.element if isinstance(support, supports.Vectors) else support
    return not latent.is_discrete and element == supports.REAL and latent.value.size > 0


def _noise_scale(model: Model, latent: Latent) -> Expr | None:
    """The one unknown scale of the noise, if the latent reaches the density only through it."""
    users = [x for x in model.sites if latent.value in set(graph.variables(x.expressions()))]
    if len(users) != 1 or not isinstance(outcome := users[0], Outcome):
        return None
    if not isinstance(outcome.distribution, LocationScale | LogNormal):
        return None
    scale = as_expr(outcome.distribution.parameters["scale"])
    if scale.size != 1 or scale.is_known or latent.value in set(graph.variables([scale])):
        return None
    return scale.reshape(())


def _without_zero_sums(model: Model, kept: Collection[str]) -> Reparameterized:
    """Each zero-sum normal of unknown scale as its orthonormal coordinates, which are normal."""
    change = Reparameterized.identity(model)
    for name in (x.name for x in model.latents if x.name not in kept and _is_ours(x)):
        model, old = change.model, change.model.latent(name)
        if not isinstance(old.prior, ZeroSumNormal) or as_expr(old.prior.scale).is_known:
            continue
        transform, free = (
            ZeroSumTransform(len(old.prior.event_shape)),
            unused_name(model, f"{name}_free"),
        )
        shape = transform.free_shape(old.shape)
        dims = tuple(unused_name(model, f"{free}_dim_{axis}") for axis in range(len(shape)))
        new = Latent(free, dims, Normal(0, old.prior._scale), graph.variable(free, shape))
        value, zero = transform.constrain(new.value)
        rewritten = dataclasses.replace(
            model,
            sites=tuple(new if site is old else site for site in model.sites),
            coords={**model.coords, **dict(zip(dims, map(np.arange, shape), strict=True))},
        ).substituted({old.value: value})
        inverse = {free: transform.unconstrain(old.value)}
        change = change.then(Reparameterized.of(model, rewritten, {name: value}, inverse, zero))
    return change


def _forced(latent: Latent) -> Latent:
    return dataclasses.replace(latent, noncentered=bool(latent.noncentered))


def _is_ours(latent: Latent) -> bool:
    return latent.noncentered is None and not latent.ordered and latent.value.size > 0


def _has_unknown_scale(latent: Latent) -> bool:
    match latent.prior:
        case LocationScale() | LogNormal():
            scale = latent.prior.parameters["scale"]
        case MvNormal(precision=None) if latent.prior._matrix().ndim == 2:
            scale = latent.prior._matrix()
        case _:
            return False
    return _is_ours(latent) and not as_expr(scale).is_known


def _is_standard(latent: Latent) -> bool:
    if not isinstance(latent.prior, LocationScale):
        return False
    loc, scale = (graph.numbers_of(latent.prior.parameters[x]) for x in ("loc", "scale"))
    return loc is not None and scale is not None and not np.any(loc) and bool(np.all(scale == 1))


def _scale_before_indexing(model: Model) -> Model:
    """Write tau * z[group] as (tau * z)[group]."""
    standard = {latent.value for latent in model.latents if _is_standard(latent)}
    hoisted = {}
    for node in graph.topological(model._expressions()):
        for taken, by in (node.args, node.args[::-1]) if node.op == "multiply" else ():
            is_scalar = by.op == "broadcast" and by.args[0].size == 1 and not by.is_known
            if is_scalar and taken.op == "take" and taken.args[0] in standard:
                scaled = by.args[0].reshape(()) * taken.args[0]
                hoisted[node] = graph.take(scaled, taken.args[1])
    return model.substituted(hoisted)


class _Walk:
    """Follows a standard latent through the graph, while it has one use and that is affine."""

    def __init__(self, model: Model, latent: Latent) -> None:
        self._latent, self._node = latent, latent.value
        self._latents = {x.value for x in model.latents}
        self._uses: dict[Expr, list[Expr | None]] = defaultdict(list)
        for root in model._expressions():
            self._uses[root].append(None)
        for node in graph.topological(model._expressions()):
            for arg in node.args:
                self._uses[arg].append(node)
        self._views: list[Expr] = []
        self._block: tuple[Expr, Layout] | None = None
        self._loc, self._scale = (graph.broadcast(as_expr(x), latent.shape) for x in (0.0, 1.0))
        self._is_bare = True

    def effect(self) -> Effect | None:
        while len(uses := self._uses[self._node]) == 1 and uses[0] is not None:
            if not self._follow(uses[0]):
                break
            self._node = uses[0]
        parts = self._latent, self._node, Layout(self._views), self._loc, self._scale
        if self._block:
            return Blocks(*parts, *self._block)
        return None if self._scale.is_known else Effect(*parts)

    def _follow(self, use: Expr) -> bool:
        if use.op in _VIEWS:
            self._views.append(use)
            return True
        if len(use.args) != 2:
            return False
        is_first = use.args[0] is self._node
        other = use.args[is_first]
        # Inside a step of a series, the other operand may change from step to step.
        if not self._latents.issuperset(graph.variables([other])):
            return False
        if use.op == "matmul":
            return self._follow_product(other, is_first)
        if use.op not in ("add", "subtract", "multiply") and not (use.op == "divide" and is_first):
            return False
        other, self._is_bare = Layout(self._views).undo(other), False
        self._loc = graph.apply(use.op, *((self._loc, other) if is_first else (other, self._loc)))
        if use.op in ("multiply", "divide"):
            self._scale = graph.apply(use.op, self._scale, other)
        elif use.op == "subtract" and not is_first:
            self._scale = -self._scale
        return True

    def _follow_product(self, matrix: Expr, is_first: bool) -> bool:
        is_square = matrix.ndim == 2 and len(matrix) == matrix.shape[1] <= _LARGEST_BLOCK
        if not (self._is_bare and is_square) or matrix.is_known:
            return False
        rows = (
            self._node
            if is_first
            else Expr("transpose", (self._node,), self._node.shape[::-1], (1, 0))
        )
        self._block = (
            matrix.T if is_first else matrix,
            Layout(self._views + [rows] * (not is_first)),
        )
        self._views = [] if is_first else [graph.variable("rows", rows.shape).T]
        self._loc, self._scale = (graph.broadcast(as_expr(x), rows.shape) for x in (0.0, 1.0))
        self._is_bare = False
        return True
