"""Run L-BFGS on any density. A native one is called by address, with no Python between rounds."""

import threading
from functools import partial

import numpy as np

from unibayes.engine import ONE_BLAS_THREAD
from unibayes.engine.compiler import Ascents, Ends, LogDensity, values_and_grads
from unibayes.engine.executors import map_on_threads
from unibayes_native.ascent.lbfgs import Climbers, climb
from unibayes_native.compiler import Program
from unibayes_native.target import Target

_NANOSECONDS_IN_A_SLICE = 5e7  # Between slices, Python hears Ctrl-C.
_NO_TABLE = np.zeros(0, dtype=np.int64)


class Lbfgs(Ascents):
    """Each depends on no other, so they end in the same places on any number of cores."""

    def __init__(
        self, density: LogDensity, starts: np.ndarray, tolerance: float, cores: int
    ) -> None:
        self._density, self._cores, self._program, packed = density, cores, None, starts
        if isinstance(density, Target) and isinstance(density.gradient_program, Program):
            self._program, packed = density.gradient_program, density.pack(starts)
        self._climbers = Climbers.at(packed, *values_and_grads(density, starts), tolerance)

    @property
    def ends(self) -> Ends:
        c = self._climbers
        return Ends(c.x, c.value, c.diagonal, c.length > 0)

    def advance(self, rounds: int) -> None:
        moving, cancelled = np.flatnonzero(self._climbers.length), threading.Event()
        run = partial(self._advance, rounds, cancelled)
        threads = min(self._cores, len(moving))
        if threads > 1 and self._density.is_worth_threads(rounds * len(moving)):
            parts = [slice(x[0], x[-1] + 1) for x in np.array_split(moving, threads)]
            map_on_threads(threads, run, parts, cancelled)
        elif threads:
            run(slice(None))

    def _advance(self, rounds: int, cancelled: threading.Event, rows: slice) -> None:
        c, program = Climbers(*(x[rows] for x in self._climbers)), self._program
        address, table, at_once = 0, _NO_TABLE, 1
        if program:
            address, table = program.address, program.new_table()
            at_once += int(_NANOSECONDS_IN_A_SLICE / (len(c.x) * program.work + 1))
        with ONE_BLAS_THREAD, np.errstate(all="ignore"):
            for done in range(0, rounds, at_once):
                if not program:
                    k = np.flatnonzero(c.length)
                    c.out[k, 0], c.out[k, 1:] = values_and_grads(self._density, c.trial[k])
                if not climb(address, table, c, min(at_once, rounds - done)) or cancelled.is_set():
                    break
