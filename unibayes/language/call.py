"""The call that gave a model, kept so that a prediction can make it again."""

import functools
import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import cloudpickle

from unibayes.language.arguments import adopt
from unibayes.language.captured import with_captured
from unibayes.language.columns import Arguments, columns_of


@dataclass(frozen=True, eq=False)
class Call:
    """A model function, and a copy of the arguments that it was given or the data that it read."""

    function: Callable[..., object]
    arguments: Arguments
    importer: Callable[..., Any] | None = None
    """For another library's function, what makes a model of it with its arguments bound."""

    @property
    def name(self) -> str:
        return getattr(getattr(self.function, "func", self.function), "__name__", "model")

    def run(self, arguments: Arguments) -> None:
        """Call the function, which may change `arguments` in place."""
        signature = inspect.signature(self.function)
        if arguments and not signature.parameters:
            with_captured(self.function, arguments)()
            return
        adopted = {name: adopt(value, name) for name, value in arguments.items()}
        bound = inspect.BoundArguments(signature, adopted)  # type: ignore[arg-type]
        self.function(*bound.args, **bound.kwargs)

    def imported(self, arguments: Arguments) -> Any:
        assert self.importer is not None
        bound = inspect.BoundArguments(inspect.signature(self.function), dict(arguments))  # type: ignore[arg-type]
        return self.importer(functools.partial(self.function, *bound.args, **bound.kwargs))

    def named_values(self) -> dict[str, list[Any]]:
        """The arguments and their columns, under each name that a printed model may give them."""
        found: dict[str, list[Any]] = {}
        for path, value in {**self.arguments, **columns_of(self.arguments)}.items():
            key = path.removesuffix("']").rpartition("['")[2]
            for name in {key, str(getattr(value, "name", key))}:
                found.setdefault(name, []).append(value)
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        # A model can always be pickled, and be fitted where its function could not be loaded.
        with suppress(Exception):
            return _loaded, (cloudpickle.dumps((self.function, self.arguments, self.importer)),)
        return _loaded, (b"",)


def _loaded(state: bytes) -> Call | None:
    with suppress(Exception):
        return Call(*cloudpickle.loads(state))
    return None
