"""The call that gave a model, kept so that a prediction can make it again."""

import functools
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import cloudpickle
import numpy as np

from unibayes.errors import ModelError
from unibayes.language.arguments import adopt
from unibayes.language.captured import captured_data, is_data, with_captured
from unibayes.language.columns import Arguments, columns_of, copied, leaves_of
from unibayes.language.holders import closed, opened

_MOST_BYTES_COPIED = 2**23
_ELEMENTS_SAMPLED = 1024


@dataclass(frozen=True, eq=False)
class Call:
    """A model function, and a copy of the arguments that it was given and the data that it read."""

    function: Callable[..., object]
    given: Arguments
    importer: Callable[..., Any] | None = None
    """For another library's function, what makes a model of it with its arguments bound."""
    captured: Arguments = field(default_factory=dict)
    samples: Mapping[str, bytes] = field(default_factory=dict)
    """Of the captured arrays that are too large to copy for each model, to notice a change."""

    @classmethod
    def of(
        cls,
        function: Callable[..., object],
        given: Arguments,
        importer: Callable[..., Any] | None = None,
    ) -> Self:
        left = (x for x in inspect.signature(function).parameters.values() if x.name not in given)
        defaults = {x.name: x.default for x in left if is_data(x.default)}
        captured = captured_data(function) | defaults
        large = _large_arrays(captured)
        inputs = copied({**given, **captured}, large.values())
        given, captured = ({name: inputs[name] for name in some} for some in (given, captured))
        return cls(function, given, importer, captured, {k: _sample(x) for k, x in large.items()})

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

    def copied(self, arguments: Arguments) -> Arguments:
        """Arguments that the function may change in place."""
        return copied(arguments, _large_arrays(self.captured).values() if self.samples else ())

    def require_unchanged(self) -> None:
        for path, array in _large_arrays(self.captured).items():
            if _sample(array) != self.samples.get(path):
                raise ModelError(
                    f"The array {path!r} was changed in place after {self.name!r} had read it. "
                    "Call the model function again."
                )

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
        function = self.function
        passed: Arguments = {k: x for k, x in arguments.items() if k in signature.parameters}
        if len(passed) < len(arguments):
            function, passed = with_captured(function, arguments, passed)
        passed = {k: prepare(x, k) if k in self.given else x for k, x in passed.items()}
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
        for read in ((self.captured, self.samples), ()):
            with suppress(Exception):
                fields = self.function, self.given, self.importer, *read
                return _loaded, (cloudpickle.dumps(fields),)
        return _loaded, (b"",)


def _large_arrays(arguments: Arguments) -> dict[str, np.ndarray]:
    arrays = ((k, x) for k, x in leaves_of(arguments).items() if isinstance(x, np.ndarray))
    return {
        path: x for path, x in arrays if x.nbytes > _MOST_BYTES_COPIED and not x.dtype.hasobject
    }


def _sample(array: np.ndarray) -> bytes:
    places = np.random.default_rng(0).integers(array.size, size=_ELEMENTS_SAMPLED)
    return np.asarray(array).flat[places].tobytes()


def _loaded(state: bytes) -> Call | None:
    with suppress(Exception):
        return Call(*cloudpickle.loads(state))
    return None
