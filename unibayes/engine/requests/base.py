"""Requests: a method and its options. An option has one name and one default on every back end."""

import dataclasses
import numbers
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from unibayes.errors import ModelError, suggest


class OptionError(ModelError, TypeError):
    """An option that a method does not have."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """The base of all requests. A subclass is a frozen dataclass with a `name`."""

    name: ClassVar[str]
    kind: ClassVar[str] = "mcmc"
    """What its draws are, which decides how they are diagnosed and what they may be used for:
    "mcmc", "independent" (exact), "weighted" (resampled), "approximate" or "point"."""
    needs_likelihood: ClassVar[bool] = True
    """False for a method that can fit a simulator, or a density that is not normalised."""
    takes_weights: ClassVar[bool] = True
    """False for a method that reads an outcome's values itself, and not just its log density."""

    def __new__(cls, *args: Any, **options: Any) -> Self:
        known = [field.name for field in dataclasses.fields(cls)]
        for option in options:
            if option not in known:
                raise OptionError(
                    f"{cls.__name__} has no option {option!r}. {suggest(option, known)}"
                )
        return super().__new__(cls)

    @property
    def settings(self) -> dict[str, Any]:
        """Every option, by name."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def require_count(self, option: str, least: int, most: int | None = None) -> None:
        """Refuse an option that is not a whole number in range."""
        object.__setattr__(self, option, as_count(option, getattr(self, option), least, most))

    def require_fraction(self, option: str) -> None:
        """Refuse an option that is not strictly between 0 and 1."""
        value = getattr(self, option)
        if not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
            raise ModelError(f"`{option}` must be strictly between 0 and 1, not {value!r}.")
        object.__setattr__(self, option, float(value))


def as_count(option: str, value: Any, least: int, most: int | None = None) -> int:
    is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not is_whole or value < least or (most is not None and value > most):
        span = f"from {least}" + (f" to {most}" if most is not None else "")
        raise ModelError(f"`{option}` must be a whole number {span}, not {value!r}.")
    return int(value)
