"""What the named series share. Each writes its own step, once it knows the shape of its values."""

from collections.abc import Mapping
from typing import Self

import numpy as np

from unibayes import graph
from unibayes.dist.base import Distribution, Points, Seed
from unibayes.dist.markov import Markov, Step, has_gaps
from unibayes.errors import ModelError, UnsupportedError
from unibayes.graph import Expr, Shape, Value, as_expr


class NamedSeries(Markov):
    """Parameters broadcast against the values, so they may differ by group, and by step."""

    def _recursion(self) -> tuple[Step, Value, Value]:
        """The step, init and xs of the `Markov` that it is."""
        raise NotImplementedError

    def _terms(self, x: Expr, is_seen: np.ndarray) -> Expr:
        """The log density of each value, given the earlier ones that were seen."""
        raise NotImplementedError

    def _left_out(self, x: Expr, is_seen: np.ndarray) -> Expr:
        """The log density of each value that was seen, given all the others that were."""
        raise NotImplementedError

    def _fill(
        self, rng: np.random.Generator, points: Points, x: np.ndarray, is_seen: np.ndarray
    ) -> np.ndarray:
        """Each value that was seen drawn given its past, and the others given all that were."""
        raise NotImplementedError

    # Shapes

    def _batch_shape(self) -> Shape:
        if self._length is not None:
            return super()._batch_shape()
        inner = [x.batch_shape for x in self.parameters.values() if isinstance(x, Distribution)]
        return graph.common_shape(Distribution._batch_shape(self), *inner)

    def _event_shape(self) -> Shape:
        return ()

    def _bind(self, shape: Shape | None) -> Self:
        name = type(self).__name__
        if self._length is not None and shape in (None, self.batch_shape):
            return self
        if not shape or not shape[0]:
            raise ModelError(f"This {name} has no length: give it values, dims or a shape.")
        if not graph.fits(self.batch_shape, shape):
            raise ModelError(
                f"This {name} has parameters of the shape {self.batch_shape}, which does not "
                f"broadcast to {shape}. Time is the first axis, and groups come after it."
            )
        shaped = self._with({})
        shaped.__dict__["batch_shape"] = shape
        traced = Markov(*shaped._recursion())._bind(shape)
        return self._with(traced.parameters)

    def _by_step(self, value: Value, event: Shape = ()) -> Expr:
        """A parameter, for every step of every group."""
        return graph.broadcast(as_expr(value), self.batch_shape + event)

    def _by_group(self, key: str, rank: int) -> Expr:
        """A parameter that cannot change with time, for every group."""
        value = as_expr(getattr(self, key))
        whole = self.batch_shape[1:] + value.shape[value.ndim - rank :]
        if not graph.fits(value.shape, whole):
            raise ModelError(
                f"{type(self).__name__}'s {key} may differ by group but not by step, so its shape "
                f"must broadcast to {whole}, and {value.shape} does not. Use dist.Markov."
            )
        return graph.broadcast(value, whole)

    @property
    def _is_normalized(self) -> bool:
        return True

    @property
    def _has_atom(self) -> bool:
        return False

    # Densities and missing values

    def log_prob(self, x: Value) -> Value:
        """The log density of each step of the series `x`, given the steps before it."""
        value = Distribution.log_prob(self._bind(as_expr(x).shape), as_expr(x))
        is_numeric = value.is_known and not graph.is_symbolic(x)
        return graph.evaluate([value])[0] if is_numeric else value

    def _contains(self, x: Value) -> Value:
        return self.support.contains(x)

    def _log_density(self, x: Value) -> Expr:
        series = as_expr(x)
        known = graph.known_value(series)
        if known is None or not np.isnan(known).any():
            return self._terms(series, np.ones(series.shape, dtype=bool))
        return self._terms(as_expr(np.nan_to_num(known)), ~np.isnan(known))

    def _check_missing(self, is_missing: np.ndarray) -> None:
        pass

    def _members(self, batch: Shape, rows: np.ndarray, rank: int = 0) -> None:  # type: ignore[override]
        return None

    # Sampling

    def sample(self, shape: int | Shape = (), *, seed: Seed = None) -> np.ndarray:
        """Independent series. The last size in `shape` is their length."""
        if self._length is not None:
            return super().sample(shape, seed=seed)
        lead = graph.as_shape(shape)
        if not lead:
            raise UnsupportedError(f"A sample of {type(self).__name__} needs a length.")
        return self._bind((lead[-1], *self.batch_shape)).sample(lead[:-1], seed=seed)

    def _simulate_given(
        self, rng: np.random.Generator, batch: Shape, points: Points, observed: np.ndarray
    ) -> np.ndarray:
        is_seen = ~np.isnan(observed)
        if has_gaps(is_seen):
            return self._fill(rng, points, np.nan_to_num(observed), is_seen)
        return super()._simulate_given(rng, batch, points, observed)

    def _describe(self, names: Mapping[Expr, str]) -> str:
        untraced = self._with({key: None for key in self.parameters if key.startswith("_")})
        return Distribution._describe(untraced, names)


def starting_with(first: Expr, by_step: Expr) -> Expr:
    """An array along time, with other first rows."""
    first = first[: len(by_step)]
    first = graph.broadcast(first, (len(first), *by_step.shape[1:]))
    return graph.concatenate([first, by_step[len(first) :]], 0)
