"""Keep BLAS to one thread while a method runs."""

import functools
import threading
from typing import Any


class _OneBlasThread:
    """Chains already fill the cores, and BLAS rounds differently on other numbers of threads.

    NumPy and SciPy also bring a BLAS each, whose idle threads starve each other between calls. The
    limit holds for the whole process, so it is lifted when the last run on any thread ends.
    """

    def __init__(self) -> None:
        self._lock, self._holders = threading.Lock(), 0

    @functools.cached_property
    def _controller(self) -> Any:
        import scipy.linalg  # noqa: F401 (its BLAS must be loaded before it can be found)
        import threadpoolctl

        return threadpoolctl.ThreadpoolController()

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._limit = self._controller.limit(limits=1, user_api="blas")
            self._holders += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._limit.restore_original_limits()


ONE_BLAS_THREAD = _OneBlasThread()
