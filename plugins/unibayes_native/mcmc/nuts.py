"""A chain of NUTS, and the schedule of its warm-up."""

import numpy as np

from unibayes.engine import Context, Draws
from unibayes.engine.requests import NUTS
from unibayes.language import Model
from unibayes_native.mcmc.chain import Chain
from unibayes_native.mcmc.driver import sample
from unibayes_native.mcmc.leapfrog import Workspace
from unibayes_native.mcmc.metric import Metric, first_metric, fit_metric, full_fit_cost, step_cost
from unibayes_native.mcmc.step_size import new_step, restart_average
from unibayes_native.mcmc.tree import STATISTICS, transitions
from unibayes_native.mcmc.windows import metric_updates
from unibayes_native.target import Target

_GROWTH = 2.0
_WINDOWS = (100, 2000)
_ELEMENTS_IN_A_WINDOW = 2**24
_SHARE_FOR_FITTING = 0.015
_FEW_STEPS = 3.5  # A better metric is unlikely to save these.
_FEW_COORDINATES, _MOST_SLOWNESS = 16, 16
_STEPS = STATISTICS.index("n_steps")
# Until the metric is any good, deep trees buy little: (share of the warm-up, greatest depth).
_EARLY_DEPTHS = ((0.1, 5), (0.2, 7))
_TYPES = {
    "tree_depth": np.int64,
    "n_steps": np.int64,
    "diverging": bool,
    "reached_max_treedepth": bool,
}


def run(model: Model, request: NUTS, context: Context) -> Draws:
    return sample(NutsChain, model, request, context)


class NutsChain(Chain):
    def __init__(
        self, target: Target, request: NUTS, start: np.ndarray, rng: np.random.Generator
    ) -> None:
        super().__init__(request.tune, request.draws, rng)
        self._program, self._max_depth = target.gradient_program, request.max_depth
        out = self._program(start)
        self._workspace = Workspace.at(start, out, self._program.new_table(), request.max_depth)
        self._metric = first_metric(out[1:])
        self._step = new_step(request.target_accept, max(target.size, 1), request.tune)
        self._updates = metric_updates(request.tune, _GROWTH) if target.size else []
        self._window = [np.empty((0, 2 * target.size + 1))]
        """Runs of the points since the last update: the position, log density and gradient."""
        self._longest_window = int(
            np.clip(_ELEMENTS_IN_A_WINDOW / (2 * target.size + 1), *_WINDOWS)
        )
        self._stats = np.zeros((self.total, len(STATISTICS)))
        self._positions = np.empty((request.draws, len(start) - 1))

    @property
    def positions(self) -> np.ndarray:
        return self._positions[: max(self.done - self.tune, 0)]

    @property
    def stats(self) -> dict[str, np.ndarray]:
        columns = zip(STATISTICS, self._stats[self.tune : self.done].T, strict=True)
        return {name: column.astype(_TYPES.get(name, float)) for name, column in columns}

    def advance(self, nanoseconds: float) -> None:
        budget = max(int(nanoseconds / self._step_cost()), 1)
        while budget > 0 and self.done < self.total:
            before = self.done
            self._advance_within_window(budget)
            budget -= int(self._stats[before : self.done, _STEPS].sum())

    def visited(self) -> tuple[np.ndarray, np.ndarray]:
        if not 0 < self.done <= self.tune:
            return super().visited()
        size, point = len(self._metric.scale), self._workspace.points[0]
        fixed = self._workspace.x[size : self._positions.shape[1]]
        return np.append(point[:size], fixed)[None], point[size : size + 1]

    def _advance_within_window(self, budget: int) -> None:
        tune, done = self.tune, self.done
        end = next(end for end in (*self._updates, tune, self.total) if end > done)
        is_recorded = end in self._updates
        if is_recorded and end - done > self._longest_window:
            end, is_recorded = end - self._longest_window, False
        if done >= tune:
            points = self._positions[done - tune :]
        else:
            points = np.empty((end - done, self._window[0].shape[1] * is_recorded))
        self.done += self._transitions(
            self._program.address,
            self._workspace,
            self._metric,
            self._step,
            self._rng,
            self._depth_until(end),
            done < tune,
            budget,
            points,
            self._stats[done:end],
        )
        if is_recorded:
            self._window.append(points if self.done == end else points[: self.done - done].copy())
            if self.done == end:
                self._refit_metric()

    def _depth_until(self, end: int) -> int:
        caps = (depth for share, depth in _EARLY_DEPTHS if end <= share * self.tune)
        return min(next(caps, self._max_depth), self._max_depth)

    def _rows(self, since: int, done: int) -> dict[str, np.ndarray]:
        kept = slice(max(since - self.tune, 0), max(done - self.tune, 0))
        return {"stats": self._stats[since:done], "positions": self._positions[kept]}

    def _state(self) -> dict[str, np.ndarray]:
        point = {"x": self._workspace.x, "point": self._workspace.points[0]}
        tuning = {"step": self._step, "history": np.concatenate(self._window)}
        return point | tuning | self._metric._asdict()

    def _set_state(self, state: dict[str, np.ndarray]) -> None:
        self._window = [state["history"]]
        self._metric = Metric(*(state[name] for name in Metric._fields))
        super()._set_state(state)

    def _transitions(self, *arguments: object) -> int:
        return transitions(*arguments)

    def _refit_metric(self) -> None:
        points = np.concatenate(self._window)
        self._window = [points[:0].copy()]
        size = len(self._metric.scale)
        steps = float(self._stats[self.done // 2 : self.done, _STEPS].mean())
        steps *= _slowness(points[:, :size])
        # Not by `draws`, so that a longer run begins as a shorter one does.
        budget = _SHARE_FOR_FITTING * steps * self._step_cost() * (2 * self.tune - self.done)
        saving = (steps - _FEW_STEPS) * self._step_cost() * self.done  # By the next update.
        cost = full_fit_cost(len(points), size)
        is_last = self.done == self._updates[-1]
        if not is_last and saving < 2 * cost:
            if len(self._metric.stretch) or len(self._metric.bent):
                return
            budget = 0
        has_moved = np.append(True, points[1:, 0] != points[:-1, 0])
        work, program = self._program.work, self._evaluate if is_last else None
        self._metric = fit_metric(points[has_moved], self._metric, work, budget, program)
        restart_average(self._step)

    def _evaluate(self, positions: np.ndarray) -> np.ndarray:
        x = np.tile(self._workspace.x[: self._program.input_size], (len(positions), 1))
        x[:, : positions.shape[1]] = positions
        return self._program(x)

    def _step_cost(self) -> float:
        return float(
            step_cost(self._program.work, len(self._metric.scale), len(self._metric.stretch))
        )


@np.errstate(all="ignore")
def _slowness(x: np.ndarray) -> float:
    """How many draws the slowest coordinate takes to forget: 1 / (1 - its autocorrelation).

    Among many coordinates, trajectories turn before they cross the few directions that are too
    wide. So those cost draws, and not steps.
    """
    if x.shape[1] <= _FEW_COORDINATES:
        return 1.0
    jumps = np.diff(x, axis=0)
    times = 2 * len(jumps) * x.var(0) / np.einsum("ij,ij->j", jumps, jumps)
    return min(np.fmax.reduce(times, initial=1.0), _MOST_SLOWNESS)
