"""The average score of a procedure over the data sets that true values of the latents give.

Where the latents are all set and few data sets are possible, the average is the exact sum of
p(y | theta) score(theta, procedure(y)). Otherwise it is a mean over simulated data.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from unibayes import graph
from unibayes.analysis.checks.simulated_data import draw_truths, require_data_to_simulate
from unibayes.density import draw_outcomes
from unibayes.dist.supports import Integers
from unibayes.engine import as_count, resolve_seed
from unibayes.errors import InferenceError, ModelError, suggest
from unibayes.graph.arrays import as_array
from unibayes.graph.numbers import numbers_of
from unibayes.language import Model, require_model
from unibayes.passes.fix import fix
from unibayes.results import Verdict

_ELEMENTS_PER_BATCH = 2**20

Point = dict[str, np.ndarray]
DataSet = tuple[np.ndarray, ...]
Score = Callable[[Any, Any], tuple[float, ...]]


@dataclass(frozen=True, repr=False, eq=False)
class Performance(Verdict):
    """How a procedure does on repeated data, at each of some true values or over the prior."""

    name: str
    """The variable that the procedure is about."""
    value: Any
    """The average: an array if `at` lists several true values, else a number."""
    se: Any
    """Its Monte Carlo error, which is 0 where every possible data set was summed over."""
    table: Any
    """A data frame with a row for each true value."""
    _quantity: str
    _points: list[Point]
    _drawn: tuple[str, ...]

    def plot(self, ax: Any = None, label: str | None = None) -> Any:
        """Draw it against the true value, within two errors, and return the Matplotlib figure.

        Pass `ax` to draw several procedures over each other.
        """
        from matplotlib.figure import Figure

        ax = ax or Figure(figsize=(7, 4), layout="constrained").subplots()
        varied = [name for name in self._points[0] if self.table[name].dtype.kind == "f"]
        varied = [name for name in varied if self.table[name].nunique() > 1] or varied
        x = self.table[varied[0]].to_numpy() if len(varied) == 1 else np.arange(len(self.table))
        order = np.argsort(x)
        x, y, se = x[order], np.atleast_1d(self.value)[order], np.atleast_1d(self.se)[order]
        if len(x) == 1:
            ax.errorbar(x, y, 2 * se, fmt="o", label=label)
        else:
            (line,) = ax.plot(x, y, label=label)
            ax.fill_between(x, y - 2 * se, y + 2 * se, color=line.get_color(), alpha=0.25, lw=0)
        ax.set_xlabel(f"true {varied[0]}" if len(varied) == 1 else "row of the table")
        ax.set_ylabel(f"{self._quantity} for {self.name}")
        if label is not None:
            ax.legend()
        return ax.figure

    def _describe(self, row: int, extreme: str) -> str:
        value, se = np.atleast_1d(self.value)[row], np.atleast_1d(self.se)[row]
        text = f"{value:.4g} ± {se:.2g}" if self._drawn or se else f"{value:.6g}"
        if not self._points[row]:
            return f"{text}, averaged over the prior"
        where = ", ".join(f"{k} = {np.round(v, 6).tolist()}" for k, v in self._points[row].items())
        text += f" at {where}"
        if len(self._points) > 1:
            text += f", the {extreme} of {len(self._points)} true values"
        return text + f", averaged over the prior of {', '.join(self._drawn)}" * bool(self._drawn)


def replicate(
    model: Model,
    procedure: Callable[..., Any],
    score: Score,
    columns: tuple[str, ...],
    *,
    at: Mapping[str, Any] | None,
    name: str | None,
    replicates: int,
    seed: int | np.random.Generator | None,
    is_chance: bool = False,
) -> dict[str, Any]:
    """The fields of a `Performance`. `score(truth, answer)` gives a number for each column.

    A simulated chance keeps an error of 1 / replicates, even if its event never happened.
    """
    import pandas as pd

    require_data_to_simulate(model := require_model(model))
    if not callable(procedure):
        raise ModelError(f"A function of the outcomes is needed, not {procedure!r}.")
    count, seed = as_count("replicates", replicates, 2), resolve_seed(seed)
    points, is_listed = _points(model, at)
    name = _subject(model, name, points[0])
    answer = _remembering(procedure)
    averages = [_average(fix(model, **point), name, answer, score, count, seed) for point in points]
    means = np.array([mean for mean, _ in averages]).T
    errors = np.array(
        [0 if se is None else max(se, is_chance / count) for _, se in averages], float
    )
    table = pd.DataFrame([{key: value.tolist() for key, value in p.items()} for p in points])
    scores = pd.DataFrame({columns[0]: means[0], "se": errors})
    scores[list(columns[1:])] = means[1:].T
    table = table.join(scores.rename(columns=lambda c: c + "_" * (c in points[0])))
    return {
        "name": name,
        "value": means[0] if is_listed else float(means[0, 0]),
        "se": errors if is_listed else float(errors[0]),
        "table": table,
        "_quantity": columns[0],
        "_points": points,
        "_drawn": tuple(x.name for x in model.latents if x.name not in points[0]),
    }


def _points(model: Model, at: Mapping[str, Any] | None) -> tuple[list[Point], bool]:
    """The true values one by one, and whether they were given as a list."""
    if at is not None and not isinstance(at, Mapping):
        raise ModelError("`at` must map names of latents to true values, as in {'p': [0.1, 0.5]}.")
    given = {name: as_array(value, name).astype(float) for name, value in (at or {}).items()}
    listed = {name: v for name, v in given.items() if v.ndim > len(model.latent(name).shape)}
    lengths = {len(values) for values in listed.values()}
    if len(lengths) > 1 or lengths == {0}:
        raise ModelError(
            f"The lists in `at` are paired, so they need one length above 0, not {sorted(lengths)}."
        )
    rows = range(max(lengths, default=1))
    return [given | {k: values[i] for k, values in listed.items()} for i in rows], bool(listed)


def _subject(model: Model, name: str | None, point: Point) -> str:
    names = [site.name for site in (*model.latents, *model.deterministics)]
    candidates = list(point) or [latent.name for latent in model.latents]
    if name is None and len(candidates) != 1:
        raise ModelError(f"Say with `name=` which of {names} the procedure is about.")
    if name is not None and name not in names:
        raise ModelError(f"{model.name!r} has no unknown {name!r}. {suggest(name, names)}")
    return name or candidates[0]


def _remembering(procedure: Callable[..., Any]) -> Callable[[DataSet], Any]:
    """Run a procedure once for each distinct set of a few counts: it may be a whole fit."""
    answers: dict[bytes, Any] = {}

    def answer(data: DataSet) -> Any:
        if any(values.dtype.kind != "i" or values.size > 8 for values in data):
            return procedure(*data)
        key = b"".join(values.tobytes() for values in data)
        if key not in answers:
            answers[key] = procedure(*data)
        return answers[key]

    return answer


def _average(
    model: Model, name: str, answer: Callable[[DataSet], Any], score: Score, count: int, seed: int
) -> tuple[np.ndarray, float | None]:
    """The mean scores, and the error of the first, which is None for an exact sum."""
    subject = next(site for site in model.sites if site.name == name).value  # type: ignore[attr-defined]

    def scored(truth: np.ndarray, data: DataSet) -> tuple[float, ...]:
        scores = score(truth[()], given := answer(data))
        if np.isnan(scores).any():
            shown = ", ".join(np.array2string(np.asarray(y), threshold=8) for y in data)
            raise InferenceError(f"For the data {shown}, the answer {given} has a score of NaN.")
        return scores

    if (possible := _every_data_set(model, count)) is not None:
        (truth,) = graph.evaluate([subject])
        total = sum(chance * np.array(scored(truth, data)) for data, chance in possible if chance)
        return np.asarray(total), None
    scores = np.array([scored(*pair) for pair in _simulate(model, subject, count, seed)])
    with np.errstate(invalid="ignore"):
        return scores.mean(0), scores[:, 0].std(ddof=1) / math.sqrt(count)


def _simulate(
    model: Model, subject: graph.Expr, count: int, seed: int
) -> Iterator[tuple[np.ndarray, DataSet]]:
    rng = np.random.default_rng(seed)  # The same for every true value, which steadies a curve.
    widest = max(x.size for x in [subject, *model._expressions()])
    step = max(
        1, _ELEMENTS_PER_BATCH // max(widest, *(math.prod(y.shape) for y in model.outcomes), 1)
    )
    for start in range(0, count, step):
        size = min(step, count - start)
        settings = draw_truths(model, size, rng)
        data = zip(*draw_outcomes(settings, rng).values(), strict=True)
        yield from zip(settings.evaluate(subject), data, strict=True)


def _every_data_set(model: Model, most: int) -> list[tuple[DataSet, float]] | None:
    """Each possible data set and its probability, if the latents are set and they are few."""
    if model.latents:
        return None
    ranges: list[list[range]] = []
    total = 1
    for outcome in model.outcomes:
        support = outcome.distribution.support
        if not isinstance(support, Integers) or outcome.distribution.event_shape:
            return None
        bounds = [np.asarray(numbers_of(b), dtype=float) for b in (support.lower, support.upper)]
        lower, upper = (np.broadcast_to(bound, outcome.shape).ravel() for bound in bounds)
        with np.errstate(over="ignore"):
            total *= np.prod(upper - lower + 1)
        if not total <= most:
            return None
        ranges.append([range(int(a), int(b) + 1) for a, b in zip(lower, upper, strict=True)])
    each = []
    for outcome, elements in zip(model.outcomes, ranges, strict=True):
        values = np.array(list(itertools.product(*elements))).reshape(-1, *outcome.shape)
        y = graph.variable(outcome.name, outcome.shape)
        log_mass = graph.as_expr(outcome.distribution.log_prob(y)).sum()
        (log_masses,) = graph.evaluate_many([log_mass], {y: values}, len(values))
        each.append(list(zip(values, np.exp(log_masses), strict=True)))
    return [
        (tuple(y for y, _ in choice), math.prod(chance for _, chance in choice))
        for choice in itertools.product(*each)
    ]
