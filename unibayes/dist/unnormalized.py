"""A distribution whose density f(x; θ) / Z(θ) is known only up to Z."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from unibayes import graph
from unibayes.dist.base import Distribution, Points, Seed
from unibayes.dist.custom import Argument, Placeholder, Portable
from unibayes.dist.energies.tempering import draw, particles_for
from unibayes.dist.energies.energy import Compiler, Energy, Form, Space, interpreted
from unibayes.dist.special import INF
from unibayes.dist.supports import Integers, Interval, Support, all_of, everywhere
from unibayes.errors import ModelError, UnsupportedError
from unibayes.graph import Expr, Shape, Value, as_expr
from unibayes.graph.numbers import as_value, numbers_of
from unibayes.graph.vectorize import vectorize

__all__ = ['Unnormalized']

_ELEMENTS_PER_CHUNK = 2**18
_TRIALS = 8


@dataclass(frozen=True, eq=False, repr=False)
class Among(Support):
    """The numbers in a list."""

    values: np.ndarray
    is_discrete = True

    def contains(self, x: Value) -> Value:
        return (x[..., None] == self.values).sum(-1) > 0

    def __repr__(self) -> str:
        return f"the values {', '.join(f'{value:g}' for value in self.values)}"


class Unnormalized(Distribution):
    """An outcome of density exp(log_density(x)) / Z, where Z is unknown and depends on latents.

    The function is written with `ub.math` for one value, of shape `event_shape`, and may use any
    of the model's expressions. If those differ from row to row, it is given all the rows, and
    gives a term for each. An element lies between `lower` and `upper`, or is one of the finite list
    `values`. Fit the model by `ub.ScoreMatching`, `ub.NCE` or `ub.ContrastiveDivergence`.

    >>> pair = Unnormalized(lambda s: 9.0 * s[0] * s[1], event_shape=2, values=[-1, 1])
    >>> pair.sample(3, seed=1).prod(1).tolist()
    [1, 1, 1]
    """

    _function: Portable | None = dataclasses.field()
    _argument_node: Placeholder | None = dataclasses.field()
    _body: Expr | None = dataclasses.field()
    _event: Shape = dataclasses.field()
    _compiler: Compiler = dataclasses.field()
    lower: np.ndarray = dataclasses.field()
    upper: np.ndarray = dataclasses.field()
    values: np.ndarray | None = dataclasses.field()

    def __init__(
        self,
        log_density: Callable[[Value], Value],
        *,
        lower: Value = None,
        upper: Value = None,
        event_shape: int | Shape = (),
        values: Iterable[float] | None = None,
    ) -> None:
        if not callable(log_density):
            raise ModelError(f"Unnormalized takes a function of the value, not {log_density!r}.")
        if values is not None and (lower is not None or upper is not None):
            raise ModelError("Unnormalized takes `values` or bounds, and not both.")
        event = graph.as_shape(event_shape)
        if min(event, default=1) < 1:
            raise ModelError(f"Unnormalized cannot have the event shape {event}.")
        self.__dict__.update(
            _function=Portable(log_density),
            _argument_node=None,
            _body=None,
            _event=event,
            _compiler=interpreted,
            lower=_as_bound("lower", -INF if lower is None else lower, event),
            upper=_as_bound("upper", INF if upper is None else upper, event),
            values=None if values is None else _as_values(values),
        )
        if not np.all(self.lower < self.upper):
            raise ModelError("Unnormalized's lower must be below its upper.")

    _no_likelihood: ClassVar[str] = (
        "is Unnormalized, so its likelihood lacks a factor that depends on the latents. Use "
        "ScoreMatching (continuous values only), NCE or ContrastiveDivergence"
    )

    @property
    def _is_normalized(self) -> bool:
        return False

    def _support(self) -> Support:
        if self.values is None:
            return Interval(self.lower, self.upper)
        if np.array_equal(self.values, round(self.values[0]) + np.arange(len(self.values))):
            return Integers(self.values[0], self.values[-1])
        return Among(self.values)

    def _batch_shape(self) -> Shape:
        return () if self._body is None else self._body.shape

    def _event_shape(self) -> Shape:
        return self._event

    def _require_independent(self, use: str) -> None:
        raise UnsupportedError(
            f"An Unnormalized cannot be {use}, since its constant is unknown. State its bounds, "
            "or write the whole density in one function."
        )

    # Tracing

    def _bind(self, shape: Shape | None) -> "Unnormalized":
        if self._body is not None:
            return self
        failure = None
        for x, body in self._traces(shape):
            if isinstance(body, Exception):
                failure = body
            elif body.shape + self._event == x.shape:
                if body.size > 1:
                    self._require_separate_rows(x, body)
                return self._with(
                    {"_function": None, "_argument_node": Placeholder(x), "_body": body}
                )
            else:
                failure = ModelError(f"It gave the shape {body.shape} for the shape {x.shape}.")
        raise ModelError(
            f"Unnormalized's log_density must give one number for a value of shape {self._event}, "
            f"or one for each row of them; check `event_shape`. {failure}"
        ) from failure

    def _traces(self, shape: Shape | None) -> Iterator[tuple[Expr, Expr | Exception]]:
        """The function's result for ever more rows, since members that are alike share one Z."""

        def traced(batch: Shape) -> tuple[Expr, Expr | Exception]:
            x = graph.variable(Argument("x"), batch + self._event)
            try:
                assert self._function is not None
                return x, as_expr(self._function(x))
            except (ValueError, IndexError, TypeError) as error:
                return x, error

        yield (one := traced(()))
        if shape is not None:
            batch = shape[: len(shape) - len(self._event)]
        else:
            batch = one[1].shape if isinstance(one[1], Expr) else ()
        x, body = traced((1,) * max(len(batch), 1))
        if isinstance(body, Expr) and body.shape + self._event == x.shape:  # As in `x[:, 0]`.
            single = graph.variable(Argument("x"), self._event)
            yield single, graph.substitute([body], {x: single.reshape(x.shape)})[0].reshape(())
        yield from (traced(batch[start:]) for start in reversed(range(len(batch))))
        if not batch:
            yield one

    def _require_separate_rows(self, x: Expr, body: Expr) -> None:
        """Refuse a term that changes when the values of other rows do."""
        rng, space = np.random.default_rng(0), self._space
        shape = (2, _TRIALS, body.size, space.elements)
        old, new = (
            space.values_of(rng.standard_normal(shape))
            if space.values is None
            else rng.choice(space.values, shape)
        )
        is_kept = rng.random((_TRIALS, body.size)) < 0.5
        mixed = np.asarray(np.where(is_kept[..., None], old, new))
        unknowns = {node: _plausible(node.shape, rng) for node in graph.variables([body])}
        before, after = (
            graph.evaluate_many([body], unknowns | {x: rows.reshape(-1, *x.shape)}, _TRIALS)[0]
            for rows in (old, mixed)
        )
        if not np.isclose(before, after, equal_nan=True).reshape(is_kept.shape)[is_kept].all():
            raise ModelError(
                "The term of one row of this Unnormalized uses the values of other rows. Make "
                "them one value, with `event_shape`."
            )

    @property
    def _space(self) -> Space:
        lower, upper = (np.broadcast_to(b, self._event).ravel() for b in (self.lower, self.upper))
        return Space(lower, upper, self.values)

    @property
    def _form(self) -> Form:
        assert self._argument_node is not None
        assert self._body is not None
        return Form(self._argument_node.node, self._body, self._space)

    # Densities

    def log_prob(self, x: Value) -> Value:
        """log f(x), which lacks the constant -log Z; -inf outside the support."""
        value = Distribution.log_prob(self._bind(as_expr(x).shape), x)
        is_numeric = isinstance(value, Expr) and value.is_known and not graph.is_symbolic(x)
        return graph.evaluate([value])[0][()] if is_numeric else value

    def _contains(self, x: Value) -> Value:
        return everywhere(all_of([self.support.contains(x)]), len(self._event))

    def _log_density(self, x: Value) -> Value:
        form, x = self._form, as_expr(x)
        x = graph.broadcast(x, graph.common_shape(x.shape, form.x.shape))
        (log_f,) = form.at(x.reshape(x.size // form.x.size, form.members, form.space.elements))
        return log_f.reshape(x.shape[: x.ndim - len(self._event)])

    # Sampling

    def sample(self, shape: int | Shape = (), *, seed: Seed = None) -> np.ndarray:
        """Draws: exact if the states can be listed, and else by tempered Markov chains."""
        bound, lead = self._bind(None), graph.as_shape(shape)
        for x in graph.variables(bound._expressions()):
            if x is not bound._form.x:
                self._numbers(x)
        draws = draw(Energy(bound._form), math.prod(lead), np.random.default_rng(seed))
        return self._as_draws(draws.reshape(lead + bound._form.x.shape))[()]

    def _simulate(self, rng: np.random.Generator, batch: Shape, points: Points) -> np.ndarray:
        form = self._form
        count = math.prod(batch) // max(form.members, 1)
        if not count * points.count:
            return np.zeros((points.count, *batch, *self._event))
        unknowns = {x: points.evaluate(x) for x in graph.variables([form.log_f]) if x is not form.x}
        step = max(1, _ELEMENTS_PER_CHUNK // (particles_for(count, form.space) * form.x.size))
        chunks = []
        for start in range(0, points.count, step):
            # The densities at several settings make one larger batch.
            size = min(step, points.count - start)
            x = graph.variable("x", (size, *form.x.shape))
            stacks = {node: as_expr(v[start : start + size]) for node, v in unknowns.items()}
            (log_f,) = vectorize([form.log_f], stacks | {form.x: x}, size)
            draws = draw(Energy(Form(x, log_f, form.space), self._compiler), count, rng)
            chunks.append(draws.reshape(count, size, -1).swapaxes(0, 1))
        return np.concatenate(chunks).reshape(points.count, *batch, *self._event)

    def _as_draws(self, values: np.ndarray) -> np.ndarray:
        values = np.asarray(values)
        is_whole = self.values is not None and not (self.values % 1).any()
        return super()._as_draws(values) if is_whole else values.astype(float)

    def _describe(self, names: Mapping[Expr, str]) -> str:
        return f"Unnormalized({'...' if self._body is None else graph.show(self._body, names)})"

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)


def _as_bound(name: str, given: Value, event: Shape) -> np.ndarray:
    bound = numbers_of(as_value(given, f"Unnormalized's {name}"))
    if bound is None:
        raise ModelError(
            f"Unnormalized's {name} must be data. None of its methods can fit a bound."
        )
    if np.isnan(bound).any() or not graph.fits(bound.shape, event):
        raise ModelError(
            f"Unnormalized's {name} must be a number, or one for each element of a value of shape "
            f"{event}, not {given!r}."
        )
    return np.array(bound, dtype=float)[()]


def _as_values(given: Any) -> np.ndarray:
    try:
        values = np.array(list(given), dtype=float)
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.ndim != 1 or not np.isfinite(values).all() or len(np.unique(values)) < 2:
        raise ModelError(
            f"Unnormalized's values must be a list of two or more numbers, not {given!r}."
        )
    return np.unique(values)


def _plausible(shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """Trial values that suit most supports: between 0 and 1, or positive definite if square."""
    values = rng.uniform(0.2, 0.8, (_TRIALS, *shape))
    if len(shape) > 1 and shape[-1] == shape[-2]:
        return np.eye(shape[-1]) + values @ values.swapaxes(-1, -2)
    return values
