"""The mean of several programs, run on whatever cores the chains leave idle."""

import contextlib
import ctypes
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from unibayes.engine import ONE_BLAS_THREAD
from unibayes_native.compiler.program import Program

_RUN = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)
_LENT = threading.local()


@contextlib.contextmanager
def idle_cores(count: int) -> Iterator[None]:
    """Let the sharded programs that this thread calls use so many more."""
    with ThreadPoolExecutor(max(count, 1)) as pool:
        _LENT.pool, _LENT.count = pool, count
        try:
            yield
        finally:
            _LENT.count = 0


class Sharded:
    """It is called as a `Program` is. The shards are added in order, whoever ran each."""

    def __init__(self, shards: Sequence[Program]) -> None:
        self._shards, self._runs = shards, [_RUN(shard.address) for shard in shards]
        self.input_size, self.output_size = shards[0].input_size, shards[0].output_size
        self.work = sum(shard.work for shard in shards)
        self._scratch = threading.local()
        self._callback = _RUN(self._run)
        self.address: int = ctypes.cast(self._callback, ctypes.c_void_p).value or 0

    def new_table(self) -> np.ndarray:
        """It needs none: scratch space belongs to the calling thread."""
        return np.zeros(1, dtype=np.int64)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return np.mean([shard(x) for shard in self._shards], 0)

    def _run(self, table: int, x: int, out: int) -> None:
        ctypes.c_double.from_address(out).value = np.nan  # An error cannot leave a callback.
        if not hasattr(self._scratch, "tables"):
            self._scratch.tables = [shard.new_table() for shard in self._shards]
        tables, results = self._scratch.tables, np.empty((len(self._shards), self.output_size))
        waiting = iter(range(len(tables)))

        def take_shards() -> None:
            with ONE_BLAS_THREAD:
                for k in waiting:
                    self._runs[k](tables[k].ctypes.data, x, results[k].ctypes.data)

        helpers = min(getattr(_LENT, "count", 0), len(tables) - 1)
        futures = [_LENT.pool.submit(take_shards) for _ in range(helpers)]
        take_shards()
        for future in futures:
            future.result()
        with np.errstate(all="ignore"):
            mean = results.mean(0)
        ctypes.memmove(out, mean.ctypes.data, mean.nbytes)
