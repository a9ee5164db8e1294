"""Keep BLAS to one thread while a method runs."""

import functools
import threading
from collections.abc import Mapping
from typing import Any

from unibayes.engine.forks import lock_across_forks, on_fork

Counts = dict[Any, int]
"""A number of threads for each of threadpoolctl's libraries."""


class _Holder(threading.local):
    depth = 0
    before: Counts


class _OneBlasThread:
    """Chains already fill the cores, and BLAS rounds differently on other numbers of threads.

    NumPy and SciPy also bring a BLAS each, whose idle threads starve each other between calls.
    Some builds have a limit for each thread, so every thread that computes must enter this. Others
    have one for the process, which is lifted when the last thread leaves.
    """

    def __init__(self) -> None:
        self._lock, self._thread, self._threads = lock_across_forks(), _Holder(), 0
        self._shared_before: Counts = {}
        self._is_shared: dict[Any, bool] = {}
        on_fork(self._forget_other_threads)

    @property
    def is_held(self) -> bool:
        """Whether this thread is inside."""
        return self._thread.depth > 0

    def __enter__(self) -> None:
        if not self.is_held:
            with self._lock:
                counts = {x: x.num_threads or 1 for x in self._controller.lib_controllers}
                counts = {x: count for x, count in counts.items() if count > 1}
                self._set(dict.fromkeys(counts, 1))
                self._shared_before |= {x: n for x, n in counts.items() if self._reaches_all(x)}
                self._thread.before = {x: n for x, n in counts.items() if not self._reaches_all(x)}
                self._threads += 1
        self._thread.depth += 1

    def __exit__(self, *error: object) -> None:
        self._thread.depth -= 1
        if not self.is_held:
            with self._lock:
                self._threads -= 1
                self._set(self._thread.before)
                if not self._threads:
                    self._set(self._shared_before)
                    self._shared_before = {}

    @functools.cached_property
    def _controller(self) -> Any:
        import scipy.linalg  # noqa: F401 (its BLAS must be loaded before it can be found)
        import threadpoolctl

        return threadpoolctl.ThreadpoolController().select(user_api="blas")

    def _set(self, counts: Mapping[Any, int]) -> None:
        # Since threadpoolctl 3.8 the thread that sets a shared limit shuts the others out, until
        # it leaves a `with` block. This one has no library, so it restores nothing.
        if counts:
            with self._controller.select(user_api=[]).limit():
                for library, count in counts.items():
                    library.set_num_threads(count)

    def _reaches_all(self, library: Any) -> bool:
        """Whether another thread sees the limit that this one has just set."""
        if library not in self._is_shared:
            seen: list[int] = []
            other = threading.Thread(target=lambda: seen.append(library.num_threads))
            other.start()
            other.join()
            self._is_shared[library] = seen == [1]
        return self._is_shared[library]

    def _forget_other_threads(self) -> None:
        self._threads = int(self.is_held)


ONE_BLAS_THREAD = _OneBlasThread()
