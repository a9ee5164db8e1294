"""A distribution given by the user's own log density."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle
import numpy as np

from unibayes import graph
from unibayes.dist.base import Distribution, Points, parameter
from unibayes.dist.special import INF
from unibayes.dist.supports import BOUND, Interval, Support, all_of, everywhere
from unibayes.errors import ModelError, UnsupportedError
from unibayes.graph import Expr, Shape, Value, as_expr
from unibayes.graph.axes import row_operands

__all__ = ['Custom']


@dataclasses.dataclass(frozen=True)
class Portable:
    """A function that pickles by value, as a lambda or a closure otherwise would not."""

    function: Callable[..., Any]

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(self.function)

    def __setstate__(self, state: bytes) -> None:
        object.__setattr__(self, "function", cloudpickle.loads(state))


class Argument(str):
    """The name of a variable that a traced function binds, and that is therefore no latent."""


@dataclasses.dataclass(frozen=True, eq=False)
class Placeholder:
    """Holds a traced function's argument, out of reach of substitutions."""

    node: Expr




class Custom(Distribution):
    """A continuous distribution of log density `log_prob(x)`, written with `ub.math`.

    The function may use any of the model's expressions. It gives one term for each element of
    `x`, or one for each row if a row is a joint value. Say `normalized=True` only if it holds
    every constant. `sample(rng, shape)` gives draws of that shape, for prior predictions.
    """

    _function: Portable | None = dataclasses.field()
    _sampler: Portable | None = dataclasses.field()
    _argument_node: Placeholder | None = dataclasses.field()
    _body: Expr | None = dataclasses.field()
    normalized: bool = dataclasses.field()
    lower: Value = parameter(BOUND)
    upper: Value = parameter(BOUND)

    def __init__(
        self,
        log_prob: Callable[[Value], Value],
        *,
        normalized: bool = False,
        lower: Value = None,
        upper: Value = None,
        sample: Callable[[np.random.Generator, Shape], Value] | None = None,
    ) -> None:
        if not callable(log_prob):
            raise ModelError(f"Custom takes a function of the value, not {log_prob!r}.")
        self.__dict__.update(
            _function=Portable(log_prob),
            _sampler=Portable(sample) if sample else None,
            _argument_node=None,
            _body=None,
            normalized=bool(normalized),
            lower=-INF if lower is None else lower,
            upper=INF if upper is None else upper,
        )
        self.__post_init__()

    @property
    def _is_normalized(self) -> bool:
        return self.normalized

    def _is_uniform_along_last_axis(self, skip: int = 0) -> bool:
        if self._body is None or self._argument_node is None:
            return False
        # It is, if arrays enter only through elementwise operations on x and on scalars.
        return super()._is_uniform_along_last_axis(skip) and all(
            node is self._argument_node.node
            or node.op in graph.ELEMENTWISE
            or all(arg.size == 1 for arg in node.args or (node,))
            for node in graph.topological([self._body])
        )

    def _check_missing(self, is_missing: np.ndarray) -> None:
        super()._check_missing(is_missing)
        assert self._argument_node is not None
        assert self._body is not None
        order = graph.topological([self._body])
        inside = graph.depends_on(order, [self._argument_node.node])
        for node in order:
            kept = row_operands(node, len(self.batch_shape))
            if any(arg in inside and i not in kept for i, arg in enumerate(node.args)):
                raise UnsupportedError(
                    "The terms of this Custom may use one another's values, so a missing value cannot "
                    "just be dropped. Leave those rows out."
                )

    def _bind(self, shape: Shape | None) -> Distribution:
        if self._body is not None:
            return self
        x = graph.variable(Argument("x"), self.batch_shape if shape is None else shape)
        body = as_expr(self._log_density(x))
        if shape is None and body.shape != x.shape:
            return self._bind(graph.common_shape(body.shape, x.shape))
        if x not in set(graph.variables([body])) and graph.fits(body.shape, x.shape):
            body = graph.broadcast(body, x.shape)  # A flat density still counts for each element.
        if body.shape != x.shape[: body.ndim]:
            raise ModelError(
                f"Custom's log_prob gave terms of shape {body.shape} for values of shape {x.shape}."
            )
        return self._with({"_function": None, "_argument_node": Placeholder(x), "_body": body})

    def _batch_shape(self) -> Shape:
        return super()._batch_shape() if self._body is None else self._body.shape

    def _event_shape(self) -> Shape:
        if self._argument_node is None:
            return ()
        return self._argument_node.node.shape[len(self.batch_shape) :]

    def _support(self) -> Support:
        return Interval(self.lower, self.upper)

    def _contains(self, x: Value) -> Value:
        return everywhere(all_of([self.support.contains(x)]), len(self.event_shape))

    def _log_density(self, x: Value) -> Value:
        if self._function is not None:
            return self._function(x)
        assert self._argument_node is not None
        assert self._body is not None
        node = self._argument_node.node
        return graph.substitute([self._body], {node: graph.broadcast(as_expr(x), node.shape)})[0]

    def _typical(self) -> Value:
        return np.nan

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        draws = self._call_sampler(rng, batch)
        return self._numbers(draws) if isinstance(draws, Expr) else draws

    def _simulate(self, rng: np.random.Generator, batch: Shape, points: Points) -> np.ndarray:
        draws = (self._call_sampler(rng, batch) for _ in range(points.count))
        return np.stack(
            [points.evaluate_at(x, i) if isinstance(x, Expr) else x for i, x in enumerate(draws)]
        )

    def _call_sampler(self, rng: np.random.Generator, batch: Shape) -> Value:
        if self._sampler is None:
            raise UnsupportedError("This Custom distribution needs `sample=` to be sampled.")
        shape = batch + self.event_shape
        draws = self._sampler(rng, shape)
        if np.shape(draws) != shape:
            raise ModelError(f"Custom's sample gave the shape {np.shape(draws)}, not {shape}.")
        return draws if isinstance(draws, Expr) else np.asarray(draws, dtype=float)

    def _describe(self, names: Mapping[Expr, str]) -> str:
        return f"Custom({'...' if self._body is None else graph.show(self._body, names)})"
