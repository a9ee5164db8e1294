"""Refuse a prediction for a row that would depend on the other new rows.

A statistic such as `x.mean()` is taken in NumPy, out of the graph's sight. So the function is
called again with changed copies of a row added after the rows, and then before them. What it gives
for the original rows must stay the same. Calls that the function refuses show nothing.
"""

import dataclasses
from collections.abc import Iterator
from itertools import chain

import numpy as np

from unibayes.analysis.prediction.new_rows import NewRows
from unibayes.analysis.prediction.recall import predicted_sites
from unibayes.analysis.prediction.table_trials import TableTrials, Trial, grown_axes, grown_outcomes
from unibayes.analysis.prediction.trials import Baseline, Outputs
from unibayes.dist import Markov
from unibayes.errors import ModelError
from unibayes.language import Latent, Model, Outcome
from unibayes.language.changed_copies import Copies, count_copies, tables_of
from unibayes.language.columns import columns_of, length_of, map_arrays, values_of, with_rows
from unibayes.language.model import Pooled, default_dim
from unibayes.language.same_labels import is_counting
from unibayes.results.inputs import distinct_checksum, ode_starts

_MOST_ROWS_BY_CHANCE = 50
"""A table of fewer rows may be as long as a vector of knots or weights."""


def require_independent(rows: NewRows, *, with_values: bool = False) -> None:
    """`with_values` says that the outcomes' values are scored, so they must not change either."""
    _require_fitted_starts(rows)
    if rows.model.call is None:
        _require_no_statistic_in_graph(rows)
    elif rows.changed and (rows.known.keys() & rows.changed or not rows.history.is_unchanged):
        for table in tables_of(rows.columns):
            lengths = {path: rows.known[path].length for path in table if path in rows.known}
            # Columns whose lengths differed in the fit now have one length by chance.
            for length in sorted(set(lengths.values())) or [0]:
                part = [path for path in table if lengths.get(path, length) == length]
                if rows.changed.intersection(part):
                    _require_rows_apart(TableTrials(rows, part, table, with_values))
        _note_imputed(rows)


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
        if is_new and (isinstance(site, Pooled) or rows.use.data_pooled_over_rows(site.value)):
            raise ModelError(
                f"The model takes a statistic of {site.name!r}, such as its mean, which would be "
                "taken again of the new rows. Compute it once from the fitted data, and put that "
                "number in the model."
            )


def _require_rows_apart(table: TableTrials) -> None:
    rows = table.rows
    if table.is_looked_up:
        _require_entries_apart(table)
        return
    near: list[Trial] = []
    for is_above in (True, False):
        at_start = not (is_above or _is_series(table))
        paths = [path for path in table.paths if not rows.is_forecast(path)]
        # A statistic of columns that are the fitted ones is the fitted statistic.
        suspects = [path for path in paths if path in rows.changed]
        if at_start and table.baseline().ode_tolerance:
            # A differential equation may start from its first row, if that is as in the fit.
            paths = suspects = [path for path in paths if not rows.begins_as_fitted(path)]
        for copies, model in table.changing(paths, is_above=is_above, at_start=at_start):
            _judge(table, copies, model, None if suspects == table.paths else suspects)
            near.append((copies, model))
    is_plain = near and not (_is_series(table) or table.baseline().ode_tolerance)
    if is_plain and (far := table.far(near[0][0])):
        _judge(table, *far, list(chain(*far[0].changed)))
    is_counted = is_plain and any(_counts_labels(rows.model, model) for _, model in near)
    labels = rows.changed & ({*table.paths} if is_counted else table.unchangeable)
    if not labels or _is_random(rows, table.baseline()):
        return
    for path in sorted(labels):
        if is_plain and not rows.model.implied_labels:
            _require_any_order(table, near[0][0], path)
        _require_labels_apart(table, path)


def _require_entries_apart(table: TableTrials) -> None:
    """In a table that rows look values up in, entries under other keys must change nothing."""
    rows = table.rows
    keys = [x for x in table.paths if x in rows.known and rows.known[x].distinct is not None]
    trial = table.far(Copies(table.paths, distinct=keys))
    is_alike = trial and not grown_outcomes(rows.model, trial[1])
    changed = table.baseline().changed_in(trial[1]) if trial and is_alike else []
    if changed and not _is_random(rows, table.baseline()):
        raise _refusal(changed[0], table.paths[0].partition("['")[0], rows.model, False)


def _counts_labels(model: Model, longer: Model) -> bool:
    """Whether a made-up label gave a latent another element, which has no label to match it by."""
    per_row = grown_axes(model, longer)
    return any(
        len(longer.coords.get(dim, ())) > len(model.coords[dim]) and is_counting(model.coords[dim])
        for latent in model.latents
        for axis, dim in enumerate(latent.dims)
        if (latent.name, axis) not in per_row and dim not in {*model.levels, *model.implied_labels}
    )


def _require_any_order(table: TableTrials, copies: Copies, path: str) -> None:
    """Refuse codes that follow the order in which labels appear, as those of `pd.factorize` do."""
    rows, baseline, labels = table.rows, table.baseline(), values_of(table.rows.columns[path])
    if path not in copies.table or distinct_checksum(labels) is None:
        return
    # Repeats make the first label the commonest, so that a change of its code shows in any order.
    order = np.r_[0 : table.size, np.zeros(table.size, int)]
    turned = order[np.argsort(labels[order] == labels[0], kind="stable")]
    first, last = (rows.trial(with_rows(rows.arguments, copies.table, x)) for x in (order, turned))
    if first is None or last is None or rows.growing:
        return
    others = baseline.outputs_of(last)
    for site, arrays in baseline.outputs_of(first).items():
        for a, b in zip(arrays, others[site], strict=False):
            is_by_row = a.shape == b.shape and a.shape[1:2] == order.shape
            if is_by_row and not np.allclose(
                np.sort(a, 1), np.sort(b, 1), 0, baseline.tolerance(a), True
            ):
                raise _refusal(site, path, rows.model, False)


def _judge(table: TableTrials, copies: Copies, longer: Model, suspects: list[str] | None) -> None:
    """Refuse the model if a trial changed its rows, and nothing harmless explains that."""
    model, baseline, at_end = table.rows.model, table.baseline(longer), copies.at_start
    changed = baseline.changed_in(longer, at_end=at_end)
    if grown_outcomes(model, longer) or not changed:
        table.rows.growing |= grown_axes(model, longer)
    if not changed:
        return
    plain = dataclasses.replace(copies, changed=())
    unchanged = table.call(plain)
    if grown := grown_outcomes(model, unchanged or longer):
        # An outcome of all the rows together, such as their total, must change.
        changed = [x for x in changed if x in grown | {y.name for y in model.latents}]
    elif not (copies.distinct and grown_axes(model, longer)):
        return
    for other in filter(None, _other_readings(table, copies)):
        if copies.distinct or grown_outcomes(model, other):
            changed = [x for x in changed if x in baseline.changed_in(other, at_end=at_end)]
    if not changed or _is_random(table.rows, baseline) or _only_sorts(table, baseline, copies):
        return
    paths = suspects or table.paths
    column = _blamed(table, baseline, plain, unchanged, paths) if unchanged else None
    if column or suspects is None or unchanged is None or copies.distinct:
        raise _refusal(changed[0], column, model, at_end)


def _other_readings(table: TableTrials, copies: Copies) -> Iterator[Model | None]:
    """The same trial, under other guesses at what the arguments are."""
    rows = table.rows
    if rows.model.levels:  # A made-up label needs a place in arrays that follow the levels.
        yield table.call(copies, holds_levels=False)
    is_short = 1 < table.size < _MOST_ROWS_BY_CHANCE and len(copies.table) > 1
    for path in copies.table if is_short else ():
        if path not in rows.known and not path.endswith("']"):  # It may be no column at all.
            yield table.call(
                dataclasses.replace(copies, table=[x for x in copies.table if x != path])
            )

    def moved_on(value: object, path: str) -> object:
        is_other = path in rows.columns and path not in copies.table
        if not is_other or (values := values_of(value)).dtype.kind != "i":
            return value
        are_row_numbers = ((values >= 0) & (values < table.size)).all()
        return values + count_copies(table.size) if are_row_numbers else value

    if copies.at_start and len(rows.columns) > len(copies.table):
        yield table.call(copies, arguments=map_arrays(moved_on, rows.arguments))


def _is_random(rows: NewRows, baseline: Baseline) -> bool:
    """A function that adds noise to its data changes them with no rows added."""
    again = rows.trial(rows.arguments)
    return again is None or bool(baseline.changed_in(again))


def _only_sorts(table: TableTrials, baseline: Baseline, copies: Copies) -> bool:
    """Whether the function moves the rows, and gives each the value that it had elsewhere."""
    paths = [*chain(*copies.changed), *copies.distinct]
    distinct = dataclasses.replace(copies, changed=(), distinct=paths, is_above=True, is_far=False)
    models = [table.call(dataclasses.replace(distinct, is_above=x)) for x in (True, False)]
    if None in models:
        return False
    longer = distinct.added_to(table.rows.arguments)
    order = np.arange(length_of(columns_of(longer)[copies.table[0]]))[::-1]
    if not (turned := table.rows.trial(with_rows(longer, copies.table, order))):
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
    table: TableTrials, baseline: Baseline, plain: Copies, unchanged: Model, paths: list[str]
) -> str | None:
    """A column whose made-up values change the original rows."""
    at_end = plain.at_start
    before = baseline.outputs_of(unchanged, at_end=at_end)

    def matters(some: list[str]) -> bool:
        after = (baseline.outputs_of(x, at_end=at_end) for _, x in table.of(plain, some))
        return any(baseline.differing(before, x, at_end) for x in after)

    if not matters(paths):
        return None
    while len(paths) > 1:
        first, second = paths[: len(paths) // 2], paths[len(paths) // 2 :]
        paths = second if matters(second) else first
    return paths[0]


def _require_labels_apart(table: TableTrials, path: str) -> None:
    """Where one more label is refused, as by a fixed number of dummies, rename one instead."""
    rows, baseline = table.rows, table.baseline()
    values, own = values_of(rows.columns[path]), distinct_checksum(rows.columns[path])
    if own is None or (path in rows.known and rows.known[path].distinct == own):
        return
    is_kept = values != min(values.tolist())
    renamed = {
        path: np.where(is_kept, values, values.max() + 1 if values.dtype.kind == "i" else "~")
    }
    try:
        other = rows.trial(with_rows(rows.arguments, [path], np.arange(table.size), renamed))
    except Exception:  # An enum takes no other label.
        return
    for site, arrays in baseline.outputs_of(other).items() if other else ():
        for old, new in zip(baseline.outputs[site], arrays, strict=False):
            is_by_row = old.shape == new.shape and old.shape[1:2] == (table.size,)
            if is_by_row and not np.allclose(
                old[:, is_kept], new[:, is_kept], 0, baseline.tolerance(old), True
            ):
                raise _refusal(site, path, rows.model, False)


def _note_imputed(rows: NewRows) -> None:
    """Find the latents that have an element for each of a list of the rows with missing values."""
    if len(tables_of(rows.columns)) < 2:
        return
    arrays = {path: values_of(x) for path, x in rows.columns.items()}
    gaps = [np.flatnonzero(np.isnan(x)) for x in arrays.values() if x.dtype.kind == "f"]
    for path, values in arrays.items():
        if (
            values.dtype.kind == "i"
            and values.size
            and any(np.array_equal(values, x) for x in gaps)
        ):
            longer = rows.trial(Copies([path]).added_to(rows.arguments))
            rows.growing |= grown_axes(rows.model, longer or rows.model)


def _is_series(table: TableTrials) -> bool:
    """Whether rows may depend on earlier ones, because those are the fitted or stand alone."""
    rows, model = table.rows, table.rows.model
    latents = {x.name: x for x in model.latents}
    for name, axis in rows.growing:
        latent, dim = latents[name], latents[name].dims[axis]
        is_labelled = dim != default_dim(name, axis) and not is_counting(model.coords[dim])
        is_tied = _is_joint(latent) or rows.use.of(latent, axis).is_pooled
        if is_tied and (is_labelled or name in rows.resample):
            return True
    return (
        any(x.name in rows.resample or _is_joint(x, table.size) for x in model.outcomes)
        or rows.extend_fitted(table.size)
        or rows.outcomes_extend_fitted
    )


def _is_joint(site: Latent | Outcome, rows: int | None = None) -> bool:
    law = site.prior if isinstance(site, Latent) else site.distribution
    if isinstance(law, Markov):
        return True
    return bool(law.event_shape) and (rows is None or site.batch_shape[:1] != (rows,))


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
