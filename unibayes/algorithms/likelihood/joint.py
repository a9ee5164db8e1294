"""The log joint density h(θ, u) of data and random effects, compiled with a sparse Hessian in u."""

import dataclasses
from collections.abc import Collection, Sequence

import numpy as np

from unibayes import graph
from unibayes.algorithms.likelihood.sparse_jacobian import sparse_jacobians, with_sparse_products
from unibayes.density import Starts, Unconstrained
from unibayes.density.terms import add_up
from unibayes.engine.compiler import native_compiler
from unibayes.errors import UnsupportedError
from unibayes.graph import Expr
from unibayes.language import Latent, Model
from unibayes.numerics.sparse_cholesky import Pattern
from unibayes.passes.likelihood import can_standardize


class Joint:
    """A point is the coordinates θ of the parameters, and then the coordinates u of the effects.

    The effects are non-centred, so no covariance is inverted, and a singular one is an ordinary
    point (Bates, Mächler, Bolker and Walker 2015). h has the Jacobian of u, which is integrated,
    and not that of θ, which is maximised.
    """

    def __init__(self, model: Model, effects: Collection[str]) -> None:
        self.model = model = model.with_sites(
            dataclasses.replace(x, noncentered=x.name in effects and can_standardize(x))
            if isinstance(x, Latent)
            else x
            for x in model.sites
        )
        self._space = space = Unconstrained(model)
        outer = [x for x in space.blocks if x.latent.name not in effects]
        # With the smaller latents first, each block of the Hessian is found from its narrow side.
        inner = sorted((x for x in space.blocks if x not in outer), key=lambda x: x.free.size)
        self.parameters = model.with_sites(x.latent for x in outer)
        """A model of the parameters alone, for their coordinates and their starts."""
        self.names = [x.name for x in model.latents if x.name in effects]
        self.effects = [x.free for x in inner]
        self.inputs = [*(x.free for x in outer), *self.effects]
        self.outer = sum(x.free.size for x in outer)
        positions = np.arange(space.size)
        self._order = np.concatenate(
            [positions[space.slices[x.latent.name]] for x in outer + inner]
        )

        (jacobian,) = space.in_coordinates([add_up([x.log_jacobian for x in outer])])
        h = space.log_prior - jacobian + space.log_likelihood
        self.log_density = h = with_sparse_products(h, self.effects)
        slopes = graph.gradient(h, self.inputs)
        self.rows, self.columns, entries = _lower_triangle(slopes[len(outer) :], self.effects)
        self.is_diagonal = self.rows == self.columns
        kind = np.repeat(np.arange(len(inner)), [x.size for x in self.effects])
        self.pattern = Pattern(self.rows, self.columns, kind)
        self.is_quadratic = set(graph.variables([entries])).isdisjoint(self.effects)
        """Whether the Hessian is free of u. A corner, as of `abs`, does not show in it."""
        live = graph.depends_on(graph.topological([h]), self.effects)
        switches = [
            node.args[:1] if node.op == "where" else node.args
            for node in live
            if _chooses(node, live)
        ]
        self.may_have_corners = bool(switches)
        deciding = graph.variables(x for switch in switches for x in switch)
        self.has_fixed_corners = bool(switches) and set(deciding) <= set(self.effects)
        """Whether it has corners, and no parameter moves one."""

        program = native_compiler().program
        self._expansion = program(self.inputs, [h, *slopes, entries])
        directions = [graph.variable("direction", x.shape) for x in self.inputs]
        products = graph.pullback(list(zip(slopes, directions, strict=True)), self.inputs)
        self._products = program([*self.inputs, *directions], products)
        weights = graph.variable("weights", entries.shape)
        self._third = program(
            [*self.inputs, weights], graph.pullback([(entries, weights)], self.inputs)
        )

    def expand(self, x: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """h, its gradient, and the entries of minus its Hessian in u; -inf if any is not finite."""
        out = self._expansion(x)
        is_finite = np.isfinite(out).all() and np.isfinite(x).all()
        return out[0] if is_finite else -np.inf, out[1 : 1 + len(x)], out[1 + len(x) :]

    def hessian_times(self, x: np.ndarray, direction: np.ndarray) -> np.ndarray:
        return self._products(np.concatenate([x, direction]))

    def slope_of_entries(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The gradient of a weighted sum of the entries that `expand` gives."""
        return self._third(np.concatenate([x, weights]))

    def values(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """Every latent at a point, or at each row."""
        return self._space.constrain(x[..., np.argsort(self._order)])

    def points(self, values: dict[str, np.ndarray]) -> np.ndarray:
        """The points for values of every latent, which may have a leading axis."""
        return self._space.unconstrain(values)[..., self._order]

    def typical(self, theta: np.ndarray) -> np.ndarray:
        """The point with these parameters, and the effects at the centre of their priors."""
        if all(self.model.latent(name).noncentered for name in self.names):
            return np.concatenate([theta, np.zeros(self.pattern.size)])
        given = Unconstrained(self.parameters).constrain(theta)
        centre = Starts(self.model, self._space.blocks)._propose(
            [np.random.default_rng(0)], 0, given
        )
        return np.concatenate([theta, self.points(centre)[0, self.outer :]])

    def no_smooth_mode(self) -> UnsupportedError:
        return UnsupportedError(
            f"{self.names} cannot be integrated out exactly, nor by Laplace's method, which finds "
            "no smooth mode in them. Look for `abs`, a Laplace density or a flat direction, choose "
            "other effects with `random=`, or use NUTS on the whole model."
        )


def _chooses(node: Expr, live: Collection[Expr]) -> bool:
    """Whether the node's formula changes with the value of what is `live`."""
    if node.op == "where":
        condition, *branches = node.args
        known = graph.evaluate([x for x in branches if x.is_known])
        return condition in live and all(np.isfinite(x).any() for x in known)
    return node.op in ("abs", "maximum", "minimum")


def _lower_triangle(
    slopes: Sequence[Expr], effects: Sequence[Expr]
) -> tuple[np.ndarray, np.ndarray, Expr]:
    """The rows, columns and values of minus the Hessian, from the gradient in each effect."""
    starts, rows, columns, values = np.cumsum([0, *(x.size for x in effects)]), [], [], []
    for j, effect in enumerate(effects):
        for i, block in enumerate(sparse_jacobians(slopes[j:], effect), j):
            if i == j:
                block = block.chosen(np.flatnonzero(block.rows >= block.columns))
            rows.append(block.rows + starts[i])
            columns.append(block.columns + starts[j])
            values.append(-block.values)
    return np.concatenate(rows), np.concatenate(columns), graph.concatenate(values, 0)
