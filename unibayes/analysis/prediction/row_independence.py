"""Refuse a prediction for a row that would depend on the other new rows.

A statistic such as `x.mean()` is taken in NumPy, out of the graph's sight. So the function is
called again with changed copies of a row added after the rows, and then before them. What it gives
for the original rows must stay the same. Calls that the function refuses show nothing.
"""

import dataclasses
import numbers
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from unibayes import results
from unibayes.analysis.prediction.new_rows import NewRows
from unibayes.analysis.prediction.recall import predicted_sites
from unibayes.analysis.prediction.trials import Baseline, Outputs
from unibayes.dist import Markov
from unibayes.errors import ModelError
from unibayes.language import Latent, Model, Outcome
from unibayes.language.changed_copies import Copies, tables_of
from unibayes.language.columns import columns_of, length_of, values_of, with_rows
from unibayes.language.model import default_dim
from unibayes.language.same_labels import UNSEEN, begins_with, find, is_counting
from unibayes.results.inputs import ode_starts

_MOST_TRIALS = 24
_MOST_MADE_UP_LEVELS = 2
Axes = set[tuple[str, int]]


def require_independent(rows: NewRows, *, with_values: bool = False) -> None:
    """`with_values` says that the outcomes' values are scored, so they must not change either."""
    _require_fitted_starts(rows)
    if rows.model.call is None:
        _require_no_statistic_in_graph(rows)
    elif rows.changed and (rows.recalled.inputs.is_recorded or not rows.history.is_unchanged):
        for table in tables_of(rows.columns):
            lengths = {path: rows.known[path].length for path in table if path in rows.known}
            # Columns whose lengths differed in the fit now have one length by chance.
            for length in sorted(set(lengths.values())) or [0]:
                part = [path for path in table if lengths.get(path, length) == length]
                if rows.changed.intersection(part):
                    _Table(rows, part, table, with_values).require_independent()


def _require_fitted_starts(rows: NewRows) -> None:
    inputs, outcomes = rows.recalled.inputs, [x.name for x in rows.model.outcomes]
    starts = [x for x in ode_starts(rows.model) if x not in inputs.starts]
    if not starts or set(outcomes) & set(rows.resample):
        return
    if not inputs.is_recorded and (rows.history.is_unchanged or rows.extend_fitted()):
        return
    fitted = f"began at {inputs.starts[0]:g}" if inputs.starts else "does not record its own"
    raise ModelError(
        f"The differential equation would start again at the first new time, {starts[0]:g}, but "
        f"the fit {fitted}. Give odeint its `start`, or begin the new times there. If these rows "
        f"are a series of their own, pass resample={outcomes[:1]}."
    )


def _require_no_statistic_in_graph(rows: NewRows) -> None:
    """With no function to call, as for an imported model, only its graph can tell."""
    stored, sizes = rows.recalled.fitted.statistics, {x.shape[:1] for x in rows.model.outcomes}
    for site in rows.model.data:
        if site.name not in stored or not site.shape or site.shape[:1] not in sizes:
            continue
        is_new = not np.array_equal(stored[site.name].values, site.value.detail.array, True)
        if is_new and rows.use.data_pooled_over_rows(site.value):
            raise ModelError(
                f"The model takes a statistic of {site.name!r}, such as its mean, which would be "
                "taken again of the new rows. Compute it once from the fitted data, and put that "
                "number in the model."
            )


class _Table:
    """The trials of some columns of one length."""

    def __init__(self, rows: NewRows, part: list[str], whole: list[str], with_values: bool) -> None:
        self.rows, self.model, self.with_values = rows, rows.model, with_values
        self.paths, self.size = part, length_of(rows.columns[part[0]])
        dims = {path: dim for path in whole if (dim := self._dim_labelled_by(path))}
        self.identifiers = list(dims)
        self.holds_levels = not any(dims.get(path) in self.model.levels for path in part)
        integers = {k: x for k, x in rows.arguments.items() if isinstance(x, numbers.Integral)}
        counts = [name for name, value in integers.items() if value == self.size]
        changed = [path for path in part if path in rows.changed]
        readings = [(part, []), (whole, []), (changed, []), (whole, counts)]
        self.readings = [x for i, x in enumerate(readings) if x not in readings[:i]]
        """Which columns, and which counts of them, may have to grow together."""
        self.trials = 0
        self._baselines: dict[frozenset[str], Baseline] = {}

    def _dim_labelled_by(self, path: str) -> str | None:
        """The declared dimension whose labels a column holds, so that it can repeat none."""
        for dim, labels in self.model.coords.items():
            levels = self.model.levels.get(dim)
            if len(labels) != self.size or not (levels.is_declared if levels else True):
                continue
            if levels or not is_counting(labels):
                values = values_of(self.rows.columns[path])
                if values.ndim == 1 and begins_with(values, labels):
                    return dim
        return None

    def require_independent(self) -> None:
        self._check(is_above=True, at_start=False)
        self._check(is_above=False, at_start=not self._is_series())

    def _check(self, *, is_above: bool, at_start: bool) -> None:
        self.trials = 0
        paths = [x for x in self.paths if not self.rows.is_forecast(x)]
        suspects = [x for x in paths if x in self.rows.changed]
        if at_start and self._baseline(self.model).ode_tolerance:
            # A differential equation may start from its first row, if that is as in the fit.
            paths = suspects = [x for x in paths if not self.rows.begins_as_fitted(x)]
        for table, counts in self.readings:
            distinct = [x for x in self.identifiers if x in table]
            plain = Copies(table, (), is_above, at_start, distinct=distinct, counts=counts)
            trials = list(self._trials(plain, self._sets(paths)))
            for copies, model in trials:
                self._judge(copies, model, None if suspects == self.paths else suspects)
            if trials:
                return

    def _sets(self, paths: Sequence[str]) -> list[list[str]]:
        """Columns that describe a group, and not a row, must change together."""
        known = self.rows.known
        grouped = [x for x in paths if x in known and known[x].groups]
        return [grouped] * bool(grouped) + [[x] for x in paths if x not in grouped]

    def _trials(self, plain: Copies, sets: list[list[str]]) -> Iterator[tuple[Copies, Model]]:
        """Calls that change all of these columns between them, as far as the function allows."""
        for is_scattered in (True, False)[: 1 + (len(sets) == 1)]:
            copies = dataclasses.replace(plain, changed=sets, is_scattered=is_scattered)
            if model := self._call(copies):
                yield copies, model
                return
        if not sets or not (model := self._call(plain)):
            return
        if len(sets) == 1:
            yield plain, model
        elif self.trials < _MOST_TRIALS:
            yield from self._trials(plain, sets[: len(sets) // 2])
            yield from self._trials(plain, sets[len(sets) // 2 :])

    def _call(self, copies: Copies, *, holds_levels: bool = True) -> Model | None:
        self.trials += 1
        try:
            arguments = copies.added_to(self.rows.arguments)
        except Exception:  # A container may refuse a made-up value, as an enum does.
            return None
        return self.rows.recalled.trial(arguments, holds_levels=holds_levels and self.holds_levels)

    def _judge(self, copies: Copies, model: Model, suspects: list[str] | None) -> None:
        """Refuse the model if a trial changed its rows, and nothing harmless explains that."""
        baseline, at_end = self._baseline(model), copies.at_start
        changed = baseline.changed_in(model, at_end=at_end)
        if _grown_outcomes(self.model, model) or not changed:
            self.rows.growing |= _grown_axes(self.model, model)
        if not changed:
            return
        plain = dataclasses.replace(copies, changed=())
        unchanged = self._call(plain)
        if grown := _grown_outcomes(self.model, unchanged or model):
            # An outcome of all the rows together, such as their total, must change.
            changed = [
                x for x in changed if x in grown or x in {y.name for y in self.model.latents}
            ]
        elif not (copies.distinct and _grown_axes(self.model, model)):
            return
        for other in self._other_readings(copies):
            changed = [x for x in changed if x in baseline.changed_in(other, at_end=at_end)]
        if not changed or not self._is_repeatable(baseline) or self._only_sorts(baseline, copies):
            return
        blamed = self._blamed(baseline, plain, unchanged, suspects or self.paths)
        if blamed or suspects is None or unchanged is None or copies.distinct:
            raise _refusal(changed[0], blamed, self.model, at_end)

    def _other_readings(self, copies: Copies) -> Iterator[Model]:
        """The same trial with made-up labels as new levels, or less a vector that is no column."""
        others = [self._call(copies, holds_levels=False)] if self.model.levels else []
        for path in copies.table if 1 < self.size < 50 and len(copies.table) > 1 else ():
            if path not in self.rows.known and not path.endswith("']"):
                table = [x for x in copies.table if x != path]
                others.append(self._call(dataclasses.replace(copies, table=table)))
        return (
            x
            for x in others
            if x is not None and (copies.distinct or _grown_outcomes(self.model, x))
        )

    def _is_repeatable(self, baseline: Baseline) -> bool:
        """A function that adds random noise to its data changes them with no rows added."""
        again = self.rows.recalled.trial(self.rows.arguments)
        return again is not None and not baseline.changed_in(again)

    def _only_sorts(self, baseline: Baseline, copies: Copies) -> bool:
        """Whether the function moves the rows, and gives each the value that it had elsewhere."""
        distinct = dataclasses.replace(copies, changed=(), distinct=[*chain(*copies.changed)])
        models = [self._call(dataclasses.replace(distinct, is_above=x)) for x in (True, False)]
        if None in models:
            return False
        longer = dataclasses.replace(distinct, is_above=True).added_to(self.rows.arguments)
        rows = np.arange(length_of(columns_of(longer)[copies.table[0]]))[::-1]
        if not (turned := self.rows.recalled.trial(with_rows(longer, copies.table, rows))):
            return False
        above, below, backwards = (_flat(baseline.outputs_of(x)) for x in (*models, turned) if x)

        def are_close(a: list[np.ndarray], b: list[np.ndarray]) -> bool:
            return [x.shape for x in a] == [x.shape for x in b] and all(
                np.allclose(x, y, 0, baseline.tolerance(x), True) for x, y in zip(a, b, strict=True)
            )

        stays = are_close(above, [x[:, ::-1] if x.ndim > 1 else x for x in backwards])
        if stays or are_close(above, below):  # The second is so of a row's number.
            return False
        ordered = [[np.sort(x.reshape(len(x), -1)) for x in some] for some in (above, backwards)]
        return are_close(*ordered) and all(
            _is_among(own[-1].ravel(), every[-1], baseline.tolerance(every))
            for own, every in zip(_flat(baseline.outputs), ordered[0], strict=False)
        )

    def _blamed(
        self, baseline: Baseline, plain: Copies, unchanged: Model | None, paths: list[str]
    ) -> str | None:
        """A column whose made-up values change the original rows."""
        if unchanged is None:
            return None
        before = baseline.outputs_of(unchanged, at_end=plain.at_start)

        def matters(some: list[str]) -> bool:
            self.trials = 0
            after = (
                baseline.outputs_of(x, at_end=plain.at_start)
                for _, x in self._trials(plain, self._sets(some))
            )
            return any(baseline.differing(before, x, plain.at_start) for x in after)

        if not matters(paths):
            return None
        while len(paths) > 1:
            first, second = paths[: len(paths) // 2], paths[len(paths) // 2 :]
            paths = second if matters(second) else first
        return paths[0]

    def _baseline(self, longer: Model) -> Baseline:
        """Of what is predicted, and of the priors of the latents that will be drawn."""
        growing = {name for name, _ in _grown_axes(self.model, longer)}
        drawn = frozenset(growing | self._with_new_labels | {*self.rows.resample})
        if drawn not in self._baselines:
            sites = [
                *predicted_sites(self.model),
                *(x for x in self.model.latents if x.name in drawn),
            ]
            fit = self.rows.recalled.fit
            self._baselines[drawn] = Baseline(self.model, fit, sites, values=self.with_values)
        return self._baselines[drawn]

    @cached_property
    def _with_new_labels(self) -> set[str]:
        stored, coords = (
            results.group(self.rows.recalled.fit, "posterior").variables,
            self.model.coords,
        )
        dims = {dim for x in self.model.latents for dim in x.dims if dim in stored}
        new = {dim for dim in dims if (find(coords[dim], stored[dim].values) == UNSEEN).any()}
        return {x.name for x in self.model.latents if new.intersection(x.dims)}

    def _is_series(self) -> bool:
        """Whether rows may depend on earlier ones, because those are the fitted or stand alone."""
        rows, latents = self.rows, {x.name: x for x in self.model.latents}
        for name, axis in rows.growing:
            latent, labels = latents[name], self.model.coords[latents[name].dims[axis]]
            is_labelled = latent.dims[axis] != default_dim(name, axis) and not is_counting(labels)
            is_tied = _is_joint(latent) or rows.use.of(latent, axis).is_pooled
            if is_tied and (is_labelled or name in rows.resample):
                return True
        return (
            any(x.name in rows.resample or _is_joint(x, self.size) for x in self.model.outcomes)
            or rows.extend_fitted(self.size)
            or rows.outcomes_extend_fitted
        )


def _is_joint(site: Latent | Outcome, rows: int | None = None) -> bool:
    law = site.prior if isinstance(site, Latent) else site.distribution
    if isinstance(law, Markov):
        return True
    return bool(law.event_shape) and (rows is None or site.batch_shape[:1] != (rows,))


def _grown_outcomes(model: Model, longer: Model) -> set[str]:
    sizes = {x.name: np.prod(x.shape) for x in predicted_sites(model)}  # type: ignore[attr-defined]
    return {x.name for x in predicted_sites(longer) if np.prod(x.shape) > sizes.get(x.name, np.inf)}  # type: ignore[attr-defined]


def _grown_axes(model: Model, longer: Model) -> Axes:
    shapes = {x.name: x.shape for x in model.latents}
    return {
        (latent.name, axis)
        for latent in longer.latents
        for axis, (old, new) in enumerate(
            zip(shapes.get(latent.name, ()), latent.shape, strict=False)
        )
        if new > old + _MOST_MADE_UP_LEVELS
    }


def _flat(outputs: Outputs) -> list[np.ndarray]:
    return list(chain(*outputs.values()))


def _is_among(values: np.ndarray, ordered: np.ndarray, tolerance: float) -> bool:
    after = np.searchsorted(ordered, values)
    neighbours = ordered.take([after - 1, after], mode="clip")
    return bool(np.isclose(neighbours, values, 0, tolerance, equal_nan=True).any(0).all())


def _refusal(site: str, column: str | None, model: Model, at_start: bool) -> ModelError:
    name = site if site in {x.name for x in model.outcomes} else predicted_sites(model)[-1].name
    series = (
        f" If rows depend on earlier ones, the fitted rows were left out: pass them first, or "
        f"resample=[{name!r}] for a series of its own."
    )
    return ModelError(
        f"What {site!r} is in one row depends on the other new rows"
        + (f", through {column}" if column else "")
        + ". Wrap each statistic of the data in ub.frozen, as in `x - ub.frozen('centre', "
        "x.mean())`, and fit again; code labels with ub.index; or compute the column before "
        "calling the model." + series * at_start
    )
