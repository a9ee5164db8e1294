"""Send tasks to an executor: threads, processes, or a Dask cluster."""

import functools
import pickle
import threading
import traceback
from collections.abc import Callable, Iterable
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

from unibayes.errors import InferenceError, ModelError

T = TypeVar("T")
R = TypeVar("R")
_SECONDS_BETWEEN_LOOKS = 0.2


class Cluster(Protocol):
    """A `distributed.Client`."""

    def get_executor(self, *, pure: bool) -> Executor: ...


Workers = Executor | Cluster


def require_workers(workers: object) -> None:
    if not isinstance(workers, Executor) and not hasattr(workers, "get_executor"):
        raise ModelError(
            f"`executor` must be a concurrent.futures.Executor or a Dask Client, not {workers!r}."
        )


def map_on(
    workers: Workers, function: Callable[[T], R], tasks: Iterable[T], cancelled: threading.Event
) -> list[R]:
    """`function` of each task, in order. The first error is raised, and cancels the rest."""
    futures: list[Future[Any]] = []
    try:
        if isinstance(workers, ThreadPoolExecutor):
            futures += (workers.submit(function, task) for task in tasks)
            return [_result(future, cancelled) for future in futures]
        # Dask would take two equal tasks for one, and a process pool cannot send a lambda.
        executor = workers if isinstance(workers, Executor) else workers.get_executor(pure=False)
        sent = _pickled(function)
        futures += (executor.submit(_call, sent, _pickled(task)) for task in tasks)
        return [_returned(_result(future, cancelled)) for future in futures]
    except BrokenExecutor as error:
        raise InferenceError(f"A worker of the executor died: {error}") from error
    except CancelledError as error:
        raise InferenceError(
            "The executor dropped a task: it was shut down, or lost its scheduler."
        ) from error
    finally:
        for future in futures:
            future.cancel()


def map_on_threads(
    count: int, function: Callable[[T], R], tasks: Iterable[T], cancelled: threading.Event
) -> list[R]:
    """As `map_on`, on threads of our own. Tasks that have begun are waited for."""
    with ThreadPoolExecutor(count) as pool:
        try:
            futures = [pool.submit(function, task) for task in tasks]
            return [_result(future) for future in futures]
        except BaseException:
            cancelled.set()
            pool.shutdown(cancel_futures=True)
            raise


def _result(future: Future[R], cancelled: threading.Event | None = None) -> R:
    """It waits in turns: a wait without end hears no interrupt but a POSIX signal.

    A busy or empty cluster may never start the task, so `cancelled` can end the wait too.
    """
    while True:
        try:
            future.exception(_SECONDS_BETWEEN_LOOKS)
        except TimeoutError:
            if cancelled and cancelled.is_set():
                raise InferenceError("The run was cancelled before its tasks had ended.") from None
        else:
            return future.result()


def _pickled(work: object) -> bytes:
    import cloudpickle

    try:
        return cloudpickle.dumps(work)
    except (TypeError, pickle.PicklingError) as error:
        raise ModelError(
            f"The work cannot be sent to the executor: {error}. Let your functions open files, "
            "locks and connections when they are called, or use `cores` and no executor."
        ) from error


def _call(function: bytes, task: bytes) -> bytes:
    """An error comes back as a value, since a process pool cannot send a script's own class."""
    import cloudpickle

    outcome: tuple[Any, Exception | None]
    try:
        outcome = _received(function)(cloudpickle.loads(task)), None
    except Exception as error:
        error.add_note(f"On the worker:\n{traceback.format_exc()}")
        outcome = None, error
    return cloudpickle.dumps(outcome)


def _returned(outcome: bytes) -> Any:
    import cloudpickle

    value, error = cloudpickle.loads(outcome)
    if error is not None:
        raise error
    return value


@functools.lru_cache(maxsize=2)
def _received(function: bytes) -> Callable[[Any], Any]:
    """Kept, so that a worker sees one model in all its tasks, and compiles it once."""
    import cloudpickle

    return cloudpickle.loads(function)
