"""Choose among the runs of EM, and say what is in doubt."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from unibayes.algorithms.optimize.ascent import Ascent
from unibayes.algorithms.optimize.curvature import NEGLIGIBLE, NOTICEABLE
from unibayes.algorithms.optimize.degeneracy import Fault
from unibayes.algorithms.optimize.multistart import Search
from unibayes.algorithms.optimize.point_estimates import standard_errors
from unibayes.density import unused_name
from unibayes.engine import Draws
from unibayes.engine.requests import EM
from unibayes.language import Model
from unibayes.results import Problem
from unibayes_native.em.iteration import Run
from unibayes_native.em.steps import State, Steps

# Runs that stop by `tol` on one mode may end so many times `tol` apart.
_SLACK = 100


class Ending(NamedTuple):
    run: Run
    state: State
    """Where Newton's method took it, or else where it stopped."""
    ascent: Ascent | None = None
    faults: Sequence[Fault] = ()

    @property
    def is_finite(self) -> bool:
        return not self.state.collapse and all(x.kind != "unbounded" for x in self.faults)

    @property
    def is_ordinary(self) -> bool:
        """Whether Newton's method confirmed a mode, and found no fault."""
        return self.ascent is not None and not (self.state.collapse or self.faults)

    @property
    def has_ended(self) -> bool:
        """Whether it would have gone no higher, or not high enough, with more time."""
        if self.ascent is not None:
            return self.ascent.is_stationary
        return self.run.has_settled or self.run.is_outrun


def report(model: Model, request: EM, steps: Steps, endings: list[Ending]) -> Draws:
    """The highest finite mode, as one draw of the parameters."""
    finite = [x for x in endings if x.is_finite]
    top = max(x.state.log_density for x in finite or endings)
    # The first of equals, so that rounding does not choose the order of the labels.
    best = next(x for x in finite or endings if x.state.log_density >= top - NEGLIGIBLE)
    run, state, ascent, faults = best
    surface = "likelihood" if request.objective == "mle" else "posterior"
    log_densities = np.array([x.state.log_density if x.is_finite else np.inf for x in endings])
    slack = _SLACK * (NEGLIGIBLE if ascent else max(request.tol, NEGLIGIBLE))
    found, collapsed = int((np.abs(log_densities - top) < slack).sum()), len(endings) - len(finite)
    attrs: dict[str, Any] = {
        "converged": run.has_settled and not state.collapse,
        "objective": state.log_density,
        "iterations": run.iterations,
        "times_found": found,
        "collapsed": collapsed,
        "n_params": run.space.size,
        "steps": steps.completion.steps | steps.kinds,
    }
    trace = run.trace + [state.log_density] * (state.log_density > run.trace[-1])
    groups: dict[str, dict[str, tuple[tuple[str, ...], np.ndarray]]] = {
        "optimization": {
            "objective": ((unused_name(model, "iteration"),), np.array(trace)),
            "final_objective": ((unused_name(model, "start"),), log_densities),
        }
    }
    problems, notes = [], []
    if state.collapse:
        problems.append(state.collapse.as_problem("every run"))
    elif ascent is not None:
        mode = Search(run.space, [ascent], ascent, list(faults), [])
        problems += mode.problems(surface)
        attrs |= {key: mode.attrs[key] for key in ("converged", "faults")}
        if request.objective == "mle":
            groups["standard_errors"] = standard_errors(mode, model)
    elif run.has_settled:
        notes.append("the mode was not examined for a boundary or a flat direction")
    else:
        cause = f"EM did not converge in {run.iterations} iterations"
        problems.append(
            Problem(run.space.labels[0], cause, "Raise `max_iter`, or use fewer components")
        )
    if finite and collapsed:
        share = f"{collapsed} of {len(endings)} runs"
        notes.append(f"the {surface} was unbounded in {share}; this is the highest finite mode")
        if collapsed >= found:
            lost = next(x for x in endings if not x.is_finite)
            alarm = lost.state.collapse
            name, cause, remedy, _ = (
                alarm.as_problem(share) if alarm else lost.faults[0].as_problem(surface)
            )
            problems.append(
                Problem(name, f"{cause}. This is the highest finite mode found", remedy)
            )
    if found == 1:
        problems += _lone_mode(best, finite, top - max(slack, NOTICEABLE), surface)
    values = {name: np.asarray(value)[None, None] for name, value in state.values.items()}
    return Draws(values, attrs=attrs, notes=notes, problems=problems, groups=groups)


def _lone_mode(best: Ending, finite: list[Ending], floor: float, surface: str) -> Iterator[Problem]:
    if best.has_ended and any(x.has_ended and x.state.log_density < floor for x in finite):
        cause = (
            f"the {surface} has several modes, and only one run reached this one, so there may be "
            "a higher, or this one may fit a few rows by chance"
        )
        yield Problem(
            best.run.space.labels[0], cause, "Raise `restarts`, and look for a tiny component"
        )
