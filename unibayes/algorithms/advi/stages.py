"""Automatic differentiation variational inference (Kucukelbir et al. 2017).

With h the log joint in unconstrained coordinates, Jacobian included, it seeks the normal q that
maximises

    ELBO = E_q[h] + entropy(q) = log evidence - KL(q ‖ posterior).

The expectation is an average over fixed draws, as in the sample average approximation of Burroni,
Domke and Sheldon (2023). Each stage takes four times as many fresh draws as the last. What it gains
on them is what the last q had lost to its own, so the run ends when that gain is small.
"""

import math
from functools import partial

import numpy as np

from unibayes.algorithms.advi.elbo_optimizer import MOST_MEASURED, Density, ElboAscent, inverse_of
from unibayes.algorithms.advi.family import Normal, balanced_noise
from unibayes.algorithms.advi.importance_check import chunk_sizes, judge, watched
from unibayes.algorithms.advi.multistart import MULTISTART_DRAWS, multistart, other_modes
from unibayes.density import Unconstrained, unused_name
from unibayes.engine import ONE_BLAS_THREAD, Context, Draws, refuse_without_gradients
from unibayes.engine.compiler import Compile, LogDensity
from unibayes.engine.requests import ADVI
from unibayes.errors import InferenceError
from unibayes.language import Model
from unibayes.results import Problem

_FIRST_DRAWS = 32
_MOST_DRAWS = 2**17
_MOST_ELEMENTS = 2**25
_GAIN_PER_COORDINATE = 2e-3
_GAIN_PER_CORRELATION = 1e-4
_RUNAWAY_GAIN_PER_COORDINATE = 0.5
_MOST_SD = 1e100


def why_no_advi(model: Model, request: ADVI) -> str | None:
    if reason := refuse_without_gradients(model):
        return reason
    if request.full_rank and (size := Unconstrained(model).size) > MOST_MEASURED:
        return (
            f"full rank takes at most {MOST_MEASURED} coordinates, and it has {size:,}. Use "
            "mean-field, or NUTS"
        )
    return None


def run_advi(model: Model, request: ADVI, context: Context, compile: Compile) -> Draws:
    context.require_no_executor("ADVI")
    space, compiled = Unconstrained(model), compile(model)
    density = partial(_values_and_grads, compiled, context)
    for_ascents, for_draws, for_check = context.generators(3, stream=1)
    counts = _draw_counts(space.size, request.full_rank)
    steps = 1 + request.restarts + len(counts)
    with np.errstate(all="ignore"), ONE_BLAS_THREAD, context.progress.task(model.name, steps):
        ascents = multistart(model, space, compiled, density, request.restarts, context)
        stages, sizes = ascents[:1], [MULTISTART_DRAWS]
        for count in counts:
            stages.append(_refined(stages[-1], density, for_ascents, count, request.full_rank))
            sizes.append(count)
            context.progress.advance(1)
            if _has_converged(stages, count) or _is_hopeless(stages):
                break
        context.progress.advance(steps + 1 - len(ascents) - len(stages))

        q, converged = stages[-1].q, _has_converged(stages, sizes[-1])
        modes = list(other_modes(ascents, space.labels))
        if stages[-1].elbo == -np.inf or not q.sd.max() < _MOST_SD:
            raise InferenceError(
                f"ADVI found no normal distribution with a finite ELBO for {model.name!r}. Check "
                "that its posterior is proper, or use NUTS."
            )
        measures, doubts = _check(stages[-1], density, for_check, space.labels)
        x = q.points(for_draws.standard_normal((request.draws, space.size)))
        lp = density(x)[0] - space.evaluate([space.log_jacobian], x)[0]
    problems = [] if converged else [_why_not_converged(stages, sizes[-1], space.labels)]
    iteration = (unused_name(model, "iteration"),)
    return Draws(
        space.constrain(x[None]),
        stats={"lp": lp[None]},
        attrs={"converged": converged, **measures},
        notes=compiled.notes,
        problems=[*problems, *modes, *doubts],
        groups={
            "optimization": {
                "objective": (iteration, np.concatenate([stage.trace for stage in stages])),
                "draws": (iteration, np.repeat(sizes, [len(stage.trace) for stage in stages])),
            },
            "approximation": _group(q, space.labels, unused_name(model, "coordinate")),
        },
    )


def _values_and_grads(
    density: LogDensity, context: Context, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    if not density.is_worth_threads(len(rows)):
        return density.value_and_grad(rows)
    parts = context.map(density.value_and_grad, np.array_split(rows, context.cores))
    values, gradients = zip(*parts, strict=True)
    return np.concatenate(values), np.concatenate(gradients)


def _draw_counts(size: int, full_rank: bool) -> list[int]:
    """Those of each stage. With fewer draws than coordinates, full rank would have no maximum."""
    counts = [max(_FIRST_DRAWS, 4 * size * full_rank)]
    while len(counts) < 2 or 4 * counts[-1] <= min(_MOST_DRAWS, _MOST_ELEMENTS // size):
        counts.append(4 * counts[-1])
    return counts


def _refined(
    last: ElboAscent, density: Density, rng: np.random.Generator, count: int, full_rank: bool
) -> ElboAscent:
    q, size = last.q, len(last.q.mean)
    if full_rank and not q.is_full_rank:
        q = Normal(q.mean, np.diag(q.root))
    tolerance = min(_tolerance(q, count) / 20, 1e-3 if len(last.units.elements) == size else 1e-4)
    return ElboAscent(density, balanced_noise(rng, count, size), q, last.units, tolerance)


def _tolerance(q: Normal, count: int) -> float:
    """The gain that counts as small. Few numbers can agree by luck, so they must agree better."""
    size = len(q.mean)
    correlations = math.comb(size, 2) * q.is_full_rank
    allowed = _GAIN_PER_COORDINATE * size + _GAIN_PER_CORRELATION * correlations
    return allowed * min(1, count * size / 4096)


def _gain(stage: ElboAscent) -> float:
    return math.inf if stage.had_no_density else stage.elbo - stage.trace[0]


def _has_converged(stages: list[ElboAscent], count: int) -> bool:
    last = stages[-1]
    return len(stages) > 2 and last.is_settled and _gain(last) < _tolerance(last.q, count)


def _is_hopeless(stages: list[ElboAscent]) -> bool:
    """More draws cannot help an optimisation that has no end, or a q that keeps meeting a wall."""
    is_endless = not any(stage.is_settled for stage in stages[-2:])
    # What is lost to the draws falls as their number grows, unless q is running away.
    gains = [_gain(stage) / len(stage.q.mean) for stage in stages[1:]]
    runs_away = len(gains) > 3 and min(gains[-3:]) > _RUNAWAY_GAIN_PER_COORDINATE
    return is_endless or runs_away or sum(stage.had_no_density for stage in stages) > 2


def _why_not_converged(stages: list[ElboAscent], count: int, labels: list[str]) -> Problem:
    before, q = stages[-2].q, stages[-1].q
    with np.errstate(all="ignore"):
        moves = np.abs(q.mean - before.mean) / q.sd + np.abs(np.log(q.sd / before.sd))
    if stages[-1].had_no_density:
        how = "q keeps reaching values at which the model has no density"
        remedy = "Give the latent a prior whose support has that bound, or use NUTS"
    else:
        how = (
            f"its last stage, of {count:,} draws, still raised the ELBO by {_gain(stages[-1]):.3g}"
        )
        remedy = "Check that the posterior is proper, or use NUTS"
    return Problem(labels[np.nan_to_num(moves).argmax()], f"ADVI has not converged: {how}", remedy)


def _check(
    fitted: ElboAscent, density: Density, rng: np.random.Generator, labels: list[str]
) -> tuple[dict[str, float], list[Problem]]:
    """The ELBO and the importance weights, from independent draws that q was not fitted to."""
    q, (elements, axes) = fitted.q, fitted.units
    # Two quadratics of known mean explain most of the spread of log p - log q.
    whiten = np.nan_to_num(inverse_of(axes))
    whitened_root = whiten @ q.root if q.is_full_rank else whiten * q.root[elements]
    chunks, columns, kept = [], [], watched(labels)
    for count in chunk_sizes(len(q.mean)):
        noise = rng.standard_normal((count, len(q.mean)))
        points = q.points(noise)
        log_weights = density(points)[0] - q.log_density(noise)
        bend = (
            np.square(noise[:, elements] @ whitened_root.T).sum(1) - np.square(whitened_root).sum()
        )
        chunks.append(np.column_stack([log_weights, bend, (np.square(noise) - 1).sum(1)]))
        columns.append(points[:, kept])
    table = np.vstack(chunks)
    elbo, se = _controlled_mean(table[:, 0], table[:, 1:])
    could_help = not q.is_full_rank and 1 < len(q.mean) <= MOST_MEASURED
    remedy = "Try `full_rank=True`, or use NUTS" if could_help else "Use NUTS"
    measures, problems = judge(table[:, 0], elbo, np.vstack(columns), labels, remedy)
    return {"elbo": elbo, "elbo_se": se, **measures}, problems


def _controlled_mean(values: np.ndarray, controls: np.ndarray) -> tuple[float, float]:
    """A mean and its standard error, by regression on columns whose expectation is zero."""
    if not np.isfinite(values).all():
        return -math.inf, math.nan
    centred = controls - controls.mean(0)
    with np.errstate(all="ignore"):
        slopes = np.linalg.lstsq(np.nan_to_num(centred), values - values.mean(), rcond=1e-9)[0]
    rest = values - controls @ slopes
    return float(rest.mean()), float(rest.std(ddof=3) / math.sqrt(len(rest)))


def _group(q: Normal, labels: list[str], dim: str) -> dict[str, tuple[tuple[str, ...], np.ndarray]]:
    group: dict[str, tuple[tuple[str, ...], np.ndarray]] = {
        "latent": ((dim,), np.array(labels, dtype=object)),
        "mean": ((dim,), q.mean),
        "sd": ((dim,), q.sd),
    }
    if q.is_full_rank:
        group["covariance"] = (dim, f"{dim}_2"), q.root @ q.root.T
    return group
