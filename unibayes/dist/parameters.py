"""How a family declares its parameters, and the shapes and checks that follow from them."""

import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

import numpy as np

from unibayes import graph
from unibayes.dist.supports import Support, is_absent, same_value
from unibayes.errors import ModelError, UnsupportedError
from unibayes.graph import Expr, Shape, Value, as_expr
from unibayes.graph.arrays import locate, name_of, require_finite
from unibayes.graph.numbers import as_value, numbers_of, spread
from unibayes.graph.row_index import inherit_rows
from unibayes.limits import MOST_NESTED


def parameter(within: Support, *, kw_only: bool = False, default: Any = dataclasses.MISSING) -> Any:
    """Declare a parameter and the set that it must lie in."""
    return dataclasses.field(kw_only=kw_only, default=default, metadata={"within": within})


class Rule(NamedTuple):
    """A requirement on parameters, and whether it holds for each member of the batch."""

    text: str
    holds: Value


def _with_advice(init: Callable[..., None]) -> Callable[..., None]:
    """A family's constructor, which shows how to write a call that does not fit it."""

    @functools.wraps(init)
    def construct(self: Any, *args: Any, **options: Any) -> None:
        try:
            init(self, *args, **options)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:  # It came from further in.
                raise
            _, *parameters = inspect.signature(init).parameters.values()
            shown = ", ".join(x.name + "=..." * (x.kind is x.KEYWORD_ONLY) for x in parameters)
            choice = f", with just one of {' and '.join(self._one_of)}" * bool(self._one_of)
            problem = str(error).partition("() ")[2]
            if "positional argument" in problem and "given" in problem:
                problem = "has no further parameter by position, since libraries disagree on it"
            name = type(self).__name__
            raise _CallError(f"{name} {problem}. Write {name}({shown}){choice}.") from None

    return construct


class _CallError(ModelError, TypeError):
    """A family was called with arguments that it does not take."""


@dataclass_transform(frozen_default=True, field_specifiers=(parameter, dataclasses.field))
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Parameterized:
    """An immutable value whose fields are parameters: numbers, expressions or other such values."""

    _one_of: ClassVar[tuple[str, ...]] = ()
    """Alternative parameters, of which exactly one is given."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(
            cls, frozen=True, eq=False, repr=False, init="__init__" not in vars(cls)
        )  # type: ignore[call-overload]
        cls.__init__ = _with_advice(cls.__init__)  # type: ignore[method-assign]

    def __post_init__(self) -> None:
        name = type(self).__name__
        if self._one_of and sum(getattr(self, key) is not None for key in self._one_of) != 1:
            raise ModelError(f"{name} takes exactly one of {', '.join(self._one_of)}.")
        for key, within in self._constraints().items():
            given = getattr(self, key)
            value = as_value(given, name_of(given) or f"{name}'s {key}")
            if value.ndim < within.event_rank:
                raise ModelError(
                    f"{name}'s {key} must be among {within}, not of shape {value.shape}."
                )
            if isinstance(value, np.ndarray):
                source = f" ({name_of(given)!r})" if name_of(given) else ""
                require_finite(value, f"{name}'s {key}{source}", infinite_ok=within.has_infinity)
                value.flags.writeable = False
                value = value[()]
                inherit_rows(value, given, name_of(given))
            object.__setattr__(self, key, value)
        if self._depth > MOST_NESTED:
            raise ModelError(
                f"Distributions can be nested at most {MOST_NESTED} deep. Truncate once, and give "
                "one Mixture all its components."
            )
        self.batch_shape, self.event_shape  # noqa: B018 (computing them checks the shapes)
        self._check()

    # Shapes and parameters

    @cached_property
    def support(self) -> Support:
        """The set of values that can occur."""
        return self._support()

    @cached_property
    def batch_shape(self) -> Shape:
        """The shape of the batch of distributions."""
        return self._batch_shape()

    @cached_property
    def event_shape(self) -> Shape:
        """The shape of one value."""
        return self._event_shape()

    @property
    def parameters(self) -> dict[str, Any]:
        """The parameters that were given, by name."""
        given = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {key: value for key, value in given.items() if value is not None}

    @cached_property
    def _depth(self) -> int:
        """How many levels of distributions lie inside this one."""
        values = [x if isinstance(x, list | tuple) else [x] for x in self.parameters.values()]
        inner = [x for some in values for x in some if isinstance(x, Parameterized)]
        return max((x._depth + 1 for x in inner), default=0)

    def _support(self) -> Support:
        raise NotImplementedError

    def _batch_shape(self) -> Shape:
        shapes = [
            (value := getattr(self, key)).shape[: value.ndim - within.event_rank]
            for key, within in self._constraints().items()
        ]
        return graph.common_shape(*shapes)

    def _event_shape(self) -> Shape:
        return ()

    def _constraints(self) -> dict[str, Support]:
        return {
            field.name: field.metadata["within"]
            for field in dataclasses.fields(self)
            if field.metadata
            and (getattr(self, field.name) is not None or field.default is not None)
        }

    def _relations(self) -> list[Rule]:
        """Requirements that tie parameters together."""
        return []

    def _rules(self) -> list[Rule]:
        """Everything that must hold of the parameters."""
        name = type(self).__name__
        with np.errstate(all="ignore"):
            return [
                Rule(f"{name}'s {key} must be among {within}", within.contains(getattr(self, key)))
                for key, within in self._constraints().items()
            ] + self._relations()

    def _open_rules(self) -> list[Rule]:
        """The rules that depend on unknowns; the rest were checked at construction."""
        return [r for r in self._rules() if isinstance(r.holds, Expr) and not r.holds.is_known]

    def _check(self) -> None:
        for text, holds in self._rules():
            known = numbers_of(holds)
            if known is not None and not known.all():
                raise ModelError(f"{text}, which fails{locate(known == 0)[1]} for {self!r}.")

    def _expressions(self) -> list[Expr]:
        """The expressions among the parameters, those of inner distributions too."""
        found: list[Expr] = []
        self._map(lambda x: found.append(x) or x)  # type: ignore[func-returns-value]
        return found

    def _map(self, change: Callable[[Expr], Value]) -> Self:
        """A copy with each expression changed, and nothing checked."""

        def changed(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(changed, value))
            if isinstance(value, Parameterized):
                return value._map(change)
            return change(value) if isinstance(value, Expr) else value

        return self._with({key: changed(value) for key, value in self.parameters.items()})

    def _with(self, changes: Mapping[str, Any]) -> Self:
        other = copy.copy(self)
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        other.__dict__.clear()
        other.__dict__.update(fields | dict(changes))
        return other

    def _is_uniform_along_last_axis(self, skip: int = 0) -> bool:
        """Whether the batch repeats one distribution along its last axis but `skip`."""
        for key, within in self._constraints().items():
            value = getattr(self, key)
            axis = value.ndim - within.event_rank - skip - 1
            if axis >= 0 and value.shape[axis] > 1:
                known = numbers_of(value)
                if known is None or (known != known.take([0], axis)).any():
                    return False
        return True

    # Helpers

    def _argument(self, x: Value) -> Value:
        x = as_value(x)
        rank = len(self.event_shape)
        if x.shape[x.ndim - rank :] != self.event_shape:
            raise ModelError(f"{self!r} takes values of shape {self.event_shape}, not {x.shape}.")
        graph.common_shape(x.shape[: x.ndim - rank], self.batch_shape)
        return as_expr(x) if self._expressions() else x

    def _result(self, value: Value, x: Value) -> Value:
        shape = graph.common_shape(
            np.shape(value), self.batch_shape, x.shape[: x.ndim - len(self.event_shape)]
        )
        return spread(as_expr(value) if isinstance(x, Expr) else value, shape)

    def _numbers(self, x: Expr) -> np.ndarray:
        values = graph.known_value(x)
        if values is None:
            raise UnsupportedError(
                f"{self!r} depends on unknowns; ub.sample_prior samples a model."
            )
        return values.astype(float)

    def _require_numbers(self, purpose: str, *values: Value) -> None:
        if self._expressions() or graph.is_symbolic(*values):
            raise UnsupportedError(f"{type(self).__name__} gives {purpose} only for numbers.")

    def _lacks(self, what: str) -> UnsupportedError:
        return UnsupportedError(f"{type(self).__name__} has no {what}.")

    def _describe(self, names: Mapping[Expr, str]) -> str:
        def text(value: Any) -> str:
            if isinstance(value, tuple):
                return f"[{', '.join(map(text, value))}]"
            if isinstance(value, Parameterized):
                return value._describe(names)
            return graph.show(as_expr(value), names)

        shown = [
            f"{field.name}=" * bool(field.kw_only) + text(value)
            for field in dataclasses.fields(self)
            if (value := getattr(self, field.name)) is not None
            and not (field.kw_only and field.name in ("lower", "upper") and is_absent(value))
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

    def __repr__(self) -> str:
        return self._describe({})

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Parameterized) or type(other) is not type(self):
            return NotImplemented
        mine, theirs = self.parameters, other.parameters
        return mine.keys() == theirs.keys() and all(
            value == theirs[key]
            if isinstance(value, Parameterized | tuple)
            else same_value(value, theirs[key])
            for key, value in mine.items()
        )

    def __hash__(self) -> int:
        return hash((type(self), self.batch_shape))
