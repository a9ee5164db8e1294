"""What a back end is given for one run: seeds, workers, progress and cancellation."""

import functools
import secrets
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from unibayes.engine.blas_threads import ONE_BLAS_THREAD
from unibayes.engine.checkpoints import Checkpoint
from unibayes.engine.executors import Workers, map_on, map_on_threads, require_workers
from unibayes.engine.progress import Progress
from unibayes.engine.requests import as_count
from unibayes.errors import UnsupportedError

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Context:
    seed: int
    cores: int = 1
    init: Mapping[str, Any] | None = None
    executor: Workers | None = None
    checkpoint: Checkpoint | None = None
    progress: Progress = field(default_factory=Progress)
    cancelled: threading.Event = field(default_factory=threading.Event)
    """Set when the user interrupts. Work in other threads should then return what it has."""
    starts: Mapping[str, np.ndarray] | None = None
    """Where each Markov chain should start: every latent, with the chains along a first axis. If
    it is None, they start as `Starts` draws them from `init`."""
    paused: list[Any] | None = None
    """If the same chains may be asked for again with more draws: where a back end can leave them,
    so that it need not begin afresh."""

    def __post_init__(self) -> None:
        if self.executor is not None:
            require_workers(self.executor)

    def seeds(self, count: int, stream: int = 0) -> list[np.random.SeedSequence]:
        """Independent seeds for tasks. Task i of a stream gets the same one, wherever it runs."""
        return [np.random.SeedSequence(self.seed, spawn_key=(stream, i)) for i in range(count)]

    def generators(self, count: int, stream: int = 0) -> list[np.random.Generator]:
        return [np.random.default_rng(seed) for seed in self.seeds(count, stream)]

    def require_no_executor(self, subject: str) -> None:
        """For a method that cannot send its work elsewhere."""
        if self.executor is not None:
            raise UnsupportedError(f"{subject} takes no executor; native MCMC does. Leave it out.")

    def map(self, function: Callable[[T], R], tasks: Iterable[T]) -> list[R]:
        """Run independent tasks on the user's executor, or on `cores` threads, keeping order."""
        if ONE_BLAS_THREAD.is_held:
            function = functools.partial(_on_one_blas_thread, function)
        if self.executor is not None:
            return map_on(self.executor, function, tasks, self.cancelled)
        if self.cores == 1:
            return [function(task) for task in tasks]
        return map_on_threads(self.cores, function, tasks, self.cancelled)


def _on_one_blas_thread(function: Callable[[T], R], task: T) -> R:
    with ONE_BLAS_THREAD:
        return function(task)


def resolve_seed(seed: int | np.random.Generator | None) -> int:
    """A seed that can be recorded: the user's, or a fresh one."""
    if isinstance(seed, np.random.Generator):
        return int(seed.integers(2**63))
    return secrets.randbits(63) if seed is None else as_count("seed", seed, 0)
