"""The call that gave a model, kept so that a prediction can make it again."""

import functools
import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import cloudpickle

from unibayes.language.arguments import adopt
from unibayes.language.captured import captured_data, is_data, with_captured
from unibayes.language.columns import Arguments, columns_of, copied
from unibayes.language.holders import closed, opened


@dataclass(frozen=True, eq=False)
class Call:
    """A model function, and a copy of the arguments that it was given and the data that it read."""

    function: Callable[..., object]
    given: Arguments
    importer: Callable[..., Any] | None = None
    """For another library's function, what makes a model of it with its arguments bound."""
    captured: Arguments = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        function: Callable[..., object],
        given: Arguments,
        importer: Callable[..., Any] | None = None,
    ) -> Self:
        left = (x for x in inspect.signature(function).parameters.values() if x.name not in given)
        defaults = {x.name: x.default for x in left if is_data(x.default)}
        return cls(function, copied(given), importer, copied(captured_data(function) | defaults))

    @property
    def name(self) -> str:
        return getattr(getattr(self.function, "func", self.function), "__name__", "model")

    @property
    def inputs(self) -> Arguments:
        return {**self.given, **self.captured}

    @property
    def arguments(self) -> Arguments:
        """Its inputs, with their rows in holders that can take more."""
        return opened(self.inputs)

    def run(self, arguments: Arguments) -> None:
        """Call the function, which may change `arguments` in place."""
        self._bound(arguments, adopt)()

    def imported(self, arguments: Arguments) -> Any:
        assert self.importer is not None
        return self.importer(self._bound(arguments, lambda value, _: value))

    def _bound(
        self, arguments: Arguments, prepare: Callable[[Any, str], Any]
    ) -> functools.partial[object]:
        signature, arguments = inspect.signature(self.function), closed(arguments)
        passed = {
            name: prepare(value, name) if name in self.given else value
            for name, value in arguments.items()
            if name in signature.parameters
        }
        is_all = len(passed) == len(arguments)
        function = self.function if is_all else with_captured(self.function, arguments)
        bound = inspect.BoundArguments(signature, passed)  # type: ignore[arg-type]
        return functools.partial(function, *bound.args, **bound.kwargs)

    def named_values(self) -> dict[str, list[Any]]:
        """The arguments and their columns, under each name that a printed model may give them."""
        found: dict[str, list[Any]] = {}
        for path, value in {**self.inputs, **columns_of(self.arguments)}.items():
            key = path.removesuffix("']").rpartition("['")[2]
            for name in {key, str(getattr(value, "name", key))}:
                found.setdefault(name, []).append(value)
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        # A model can always be pickled, and be fitted where its function could not be loaded.
        with suppress(Exception):
            fields = self.function, self.given, self.importer, self.captured
            return _loaded, (cloudpickle.dumps(fields),)
        return _loaded, (b"",)


def _loaded(state: bytes) -> Call | None:
    with suppress(Exception):
        return Call(*cloudpickle.loads(state))
    return None
