"""A distribution that is known only through a function that draws from it."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar

import numpy as np

from unibayes import graph
from unibayes.dist.base import Distribution, Points
from unibayes.dist.custom import Portable
from unibayes.dist.supports import Interval, Support
from unibayes.errors import InferenceError, ModelError, UnsupportedError
from unibayes.graph import Expr, Shape, Value, as_expr

__all__ = ['Simulator']


@dataclasses.dataclass(frozen=True, eq=False)
class _Given:
    """A parameter that is no expression, which the function gets as it is."""

    value: Any


class Simulator(Distribution):
    """An outcome that is drawn by `fn(rng, *params)`, and has no density that can be computed.

    The function returns the whole outcome, with observations on its first axis, and takes all its
    random numbers from the NumPy generator `rng`. It gets expressions as NumPy floats, and any
    other parameter as it was given. Fit the model by `ub.ABC` or `ub.MMD`.

    >>> Simulator(lambda rng, rate, n: rng.poisson(rate, n), 2.0, 3).sample(5, seed=1).shape
    (5, 3)
    """

    _no_likelihood: ClassVar[str] = (
        "is a Simulator, which has none. Use ABC for a posterior, or MMD for a point estimate"
    )

    _function: Portable = dataclasses.field()
    _params: tuple[Any, ...] = dataclasses.field()
    _shape: Shape | None = dataclasses.field()

    def __init__(self, fn: Callable[..., Any], *params: Any) -> None:
        if not callable(fn):
            raise ModelError(f"Simulator takes a function fn(rng, *params) first, not {fn!r}.")
        self.__dict__.update(
            _function=Portable(fn), _params=tuple(map(_as_parameter, params)), _shape=None
        )

    @property
    def _is_normalized(self) -> bool:
        return False

    def _support(self) -> Support:
        return Interval()

    def _batch_shape(self) -> Shape:
        return self._shape or ()

    def _bind(self, shape: Shape | None) -> Distribution:
        if self._shape is not None:
            return self
        return self._with({"_shape": self._trial_shape() if shape is None else shape})

    def _trial_shape(self) -> Shape:
        """The shape of a trial run, for an outcome that has neither values nor `shape=`."""
        unknowns = list(graph.variables(self._expressions()))
        for point in _trial_points(unknowns):
            with suppress(Exception), np.errstate(all="ignore"):
                arguments = self._arguments(lambda x, at=point: graph.evaluate([x], at)[0])  # type: ignore[misc]
                return np.shape(self._function(np.random.default_rng(0), *arguments))
        raise ModelError(
            f"The shape of {self!r} is not known, since a trial run failed. Give it with `shape=`."
        )

    def _is_uniform_along_last_axis(self, skip: int = 0) -> bool:
        return False

    def _require_independent(self, use: str) -> None:
        raise UnsupportedError(f"A Simulator cannot be {use}; do that inside its function.")

    def _log_density(self, x: Value) -> Value:
        raise UnsupportedError(
            "A Simulator has no density. It can only be a whole outcome, fitted by ABC or MMD."
        )

    def _as_draws(self, values: np.ndarray) -> np.ndarray:
        values = np.asarray(values)
        return values.astype(np.int64 if values.dtype.kind in "biu" else float, copy=False)

    def sample(self, shape: int | Shape = (), *, seed: Any = None) -> np.ndarray:
        """Independent runs of the function, of shape `shape` followed by that of one run."""
        lead, rng = graph.as_shape(shape), np.random.default_rng(seed)
        arguments = self._arguments(self._numbers)
        runs = self._runs(rng, [arguments] * int(np.prod(lead)), self._shape, None)
        return self._as_draws(runs).reshape(lead + runs.shape[1:])[()]

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        raise UnsupportedError("A Simulator can only be a whole outcome, not a part of another.")

    def _simulate(self, rng: np.random.Generator, batch: Shape, points: Points) -> np.ndarray:
        columns = [
            points.evaluate(x)
            if isinstance(x, Expr) and not x.is_known
            else [as_given(x)] * points.count
            for x in self._params
        ]
        calls = list(zip(*columns, strict=True)) if columns else [()] * points.count
        return self._runs(rng, calls, batch, points)

    def _arguments(self, evaluate: Callable[[Expr], np.ndarray]) -> list[Any]:
        return [
            evaluate(x)[()] if isinstance(x, Expr) and not x.is_known else as_given(x)
            for x in self._params
        ]

    def _runs(
        self,
        rng: np.random.Generator,
        calls: Sequence[Sequence[Any]],
        shape: Shape | None,
        points: Points | None,
    ) -> np.ndarray:
        """One checked run for each list of arguments, along a first axis."""
        function = self._function.function
        runs: list[np.ndarray] = []

        def failure(i: int, what: str, remedy: str) -> InferenceError:
            at = self._describe_call(calls[i], points, i)
            return InferenceError(f"The simulator {self._name} {what} at {at}. {remedy}.")

        mend = "Mend it, or give the latents priors that exclude such values"
        for i, arguments in enumerate(calls):
            try:
                run = np.array(function(rng, *arguments))  # A copy: it may reuse its buffer.
            except Exception as error:
                raise failure(i, f"raised {error!r}", mend) from error
            if run.dtype.kind not in "biuf":
                raise failure(i, f"returned {_brief(run)}", "It must return an array of numbers")
            shape = run.shape if shape is None else shape
            if run.shape != shape:
                what = f"returned the shape {run.shape}, not {shape},"
                raise failure(i, what, "It must return the whole outcome, in one shape")
            runs.append(run)
        stacked = np.array(runs) if runs else np.zeros((0, *(shape or ())))
        if (is_nan := np.isnan(stacked)).any():
            raise failure(int(np.argwhere(is_nan)[0, 0]), "returned NaN", mend)
        return stacked

    @property
    def _name(self) -> str:
        function = self._function.function
        return getattr(function, "__name__", type(function).__name__)

    def _describe_call(self, arguments: Sequence[Any], points: Points | None, i: int) -> str:
        """The parameters that vary, and the latents behind them, with their values."""
        pairs = zip(self._params, arguments, strict=True)
        values = {x: value for x, value in pairs if isinstance(x, Expr) and not x.is_known}
        if points is None or not values:
            return f"the parameters ({', '.join(map(_brief, arguments))})"
        behind = {x: points.evaluate_at(x, i) for x in graph.variables(list(values))}
        return ", ".join(f"{graph.show(x)} = {_brief(v)}" for x, v in (behind | values).items())

    def _describe(self, names: Mapping[Expr, str]) -> str:
        shown = [
            graph.show(x, names) if isinstance(x, Expr) else _brief(x.value) for x in self._params
        ]
        return f"Simulator({', '.join([self._name, *shown])})"

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)


def _as_parameter(value: Any) -> Expr | _Given:
    if graph.is_symbolic(value):
        return as_expr(value)
    if hasattr(value, "__array__") and np.ndim(value):
        value = np.array(value)
        value.flags.writeable = False
    return _Given(Portable(value) if callable(value) else value)


def as_given(parameter: Expr | _Given) -> Any:
    if isinstance(parameter, Expr):
        return np.asarray(graph.known_value(parameter))[()]
    return parameter.value.function if isinstance(parameter.value, Portable) else parameter.value


def _trial_points(unknowns: list[Expr]) -> Iterator[dict[Expr, np.ndarray]]:
    """Values that suit most supports: halves, ones, then simplexes and identity matrices."""

    def structured(shape: Shape) -> np.ndarray:
        if len(shape) > 1 and shape[-1] == shape[-2]:
            return np.broadcast_to(np.eye(shape[-1]), shape)
        return np.full(shape, 1 / shape[-1] if shape else 1.0)

    yield {x: np.full(x.shape, 0.5) for x in unknowns}
    yield {x: np.ones(x.shape) for x in unknowns}
    yield {x: structured(x.shape) for x in unknowns}


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        text = np.array2string(np.asarray(value), precision=6, threshold=6, separator=", ")
    else:
        text = repr(value)
    return " ".join(text.split())[:120]
