"""Calls of a model function in which one table has changed copies of a row added."""

import dataclasses
import numbers
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from unibayes import graph, results
from unibayes.analysis.prediction.new_rows import NewRows
from unibayes.analysis.prediction.recall import predicted_sites
from unibayes.analysis.prediction.trials import Baseline
from unibayes.graph.axes import Action, flow
from unibayes.language import Deterministic, Model, Outcome
from unibayes.language.changed_copies import Copies
from unibayes.language.columns import Arguments, is_keyed_by_text, length_of, values_of
from unibayes.language.same_labels import UNSEEN, begins_with, find, is_counting

_MOST_CALLS = 24
_MOST_MADE_UP_LEVELS = 2
Trial = tuple[Copies, Model]


class TableTrials:
    """`paths` are the table's columns, and `alike` all the columns of its length."""

    def __init__(
        self, rows: NewRows, paths: list[str], alike: list[str], with_values: bool
    ) -> None:
        self.rows, self.paths, self.size = rows, paths, length_of(rows.columns[paths[0]])
        self.unchangeable: set[str] = set()
        """Columns in which the function took no made-up value."""
        self._alike, self._with_values, self._calls = alike, with_values, 0
        self._identifiers = {path: dim for path in alike if (dim := self._dim_labelled_by(path))}
        self._holds_levels = not any(self._identifiers.get(x) in rows.model.levels for x in paths)
        self._baselines: dict[frozenset[str], Baseline] = {}

    @property
    def is_looked_up(self) -> bool:
        """Whether the fit shows that other rows only look values up in it, as by a merge."""
        known, fitted = self.rows.known, [old.shape for _, old in self.rows.history.pairs]
        lengths = {known[path].length for path in self.paths if path in known}
        if self._identifiers or not lengths or any(lengths & set(shape) for shape in fitted):
            return False
        # Its keys are in another table, which has the outcome's rows.
        keys = [known[x] for x in self.rows.columns if x in known and known[x].distinct is not None]
        is_keyed = any(known[x].distinct is not None for x in self.paths if x in known)
        is_keyed |= is_keyed_by_text(self.rows.columns[self.paths[0]])
        return is_keyed and any(x.length > max(lengths) and (x.length,) in fitted for x in keys)

    def changing(self, paths: list[str], *, is_above: bool, at_start: bool) -> list[Trial]:
        """Trials that change these columns, under the first reading of the table that builds."""
        changed = [path for path in self.paths if path in self.rows.changed]
        integers = {k: x for k, x in self.rows.arguments.items() if isinstance(x, numbers.Integral)}
        counts = [name for name, value in integers.items() if value == self.size]
        tables = [(changed, []), (self.paths, []), (self._alike, []), (self._alike, counts)]
        # A fit of an earlier release does not record the globals, which may be the fitted ones.
        if own := [x for x in changed if x in self.rows.known or x in self.rows.passed]:
            tables.insert(0, (own, []))
        # What an older fit did not record may be as long by chance.
        tables += [(known, [])] if (known := [x for x in changed if x in self.rows.known]) else []
        for table, counted in (x for i, x in enumerate(tables) if x not in tables[:i]):
            distinct = [path for path in self._identifiers if path in table]
            plain = Copies(table, (), is_above, at_start, distinct=distinct, counts=counted)
            trials = self.of(plain, paths)
            has_grown = any(grown_outcomes(self.rows.model, model) for _, model in trials)
            if has_grown or (trials and len(table) >= len(self.paths)):
                return trials
        # It may refuse equal values, as quantile bins do.
        copies = Copies(self.paths, (), is_above, at_start, distinct=paths)
        return [(copies, model)] if paths and (model := self.call(copies)) else []

    def far(self, near: Copies) -> Trial | None:
        """A trial like one that built, with far values in the new columns that take them."""
        rows, shapes = self.rows, [x.shape for x in self.rows.model.latents]
        paths = [
            path
            for path in near.table
            if path in rows.changed and path not in near.distinct and not rows.is_forecast(path)
            if not (path in rows.known and rows.known[path].groups)
        ]
        kinds = {path: values_of(rows.columns[path]).dtype.kind for path in paths}
        # Whole numbers may be codes, which have no far values.
        for some in dict.fromkeys(tuple(x for x in paths if kinds[x] in k) for k in ("ifM", "fM")):
            copies = dataclasses.replace(near, changed=[[x] for x in some], is_far=True)
            model = self.call(copies) if some or near.distinct else None
            if model and (rows.growing or [x.shape for x in model.latents] == shapes):
                return copies, model
        return None

    def of(self, plain: Copies, paths: Sequence[str]) -> list[Trial]:
        """Trials that change all these columns between them, as far as the function allows."""
        known, self._calls = self.rows.known, 0
        # Columns that describe a group, and not a row, must change together.
        grouped = [x for x in paths if x in known and known[x].groups]
        sets = [grouped] * bool(grouped) + [[x] for x in paths if x not in grouped]
        return list(self._halving(plain, sets))

    def _halving(self, plain: Copies, sets: list[list[str]]) -> Iterator[Trial]:
        for is_scattered in (True, False)[: 1 + (len(sets) == 1)]:
            copies = dataclasses.replace(plain, changed=sets, is_scattered=is_scattered)
            if model := self.call(copies):
                yield copies, model
                return
        if not sets or not (model := self.call(plain)):
            return
        if len(sets) == 1:
            self.unchangeable.update(sets[0])
            yield plain, model
        elif self._calls < _MOST_CALLS:
            yield from self._halving(plain, sets[: len(sets) // 2])
            yield from self._halving(plain, sets[len(sets) // 2 :])

    def call(
        self, copies: Copies, *, holds_levels: bool = True, arguments: Arguments | None = None
    ) -> Model | None:
        self._calls += 1
        try:
            longer = copies.added_to(self.rows.arguments if arguments is None else arguments)
        except Exception:  # A container may refuse a made-up value, as an enum does.
            return None
        return self.rows.trial(longer, holds_levels=holds_levels and self._holds_levels)

    def baseline(self, longer: Model | None = None) -> Baseline:
        """Of what is predicted, and of the priors of the latents that will be drawn."""
        model, fit = self.rows.model, self.rows.recalled.fit
        growing = {name for name, _ in grown_axes(model, longer or model)}
        drawn = frozenset(growing | self._with_new_labels | {*self.rows.resample})
        if drawn not in self._baselines:
            sites = [*_row_sites(model), *(x for x in model.latents if x.name in drawn)]
            self._baselines[drawn] = Baseline(model, fit, sites, values=self._with_values)
        return self._baselines[drawn]

    @cached_property
    def _with_new_labels(self) -> set[str]:
        model, stored = (
            self.rows.model,
            results.group(self.rows.recalled.fit, "posterior").variables,
        )
        dims = {dim for x in model.latents for dim in x.dims if dim in stored}
        new = {dim for dim in dims if (find(model.coords[dim], stored[dim].values) == UNSEEN).any()}
        return {x.name for x in model.latents if new.intersection(x.dims)}

    def _dim_labelled_by(self, path: str) -> str | None:
        """The declared dimension whose labels a column holds, so that it can repeat none."""
        for dim, labels in self.rows.model.coords.items():
            levels = self.rows.model.levels.get(dim)
            if len(labels) == self.size and (
                levels.is_declared if levels else not is_counting(labels)
            ):
                values = values_of(self.rows.columns[path])
                if values.ndim == 1 and begins_with(values, labels):
                    return dim
        return None


def _row_sites(model: Model) -> list[Outcome | Deterministic]:
    """What is predicted, with each deterministic of the rows that does not pool unknowns over them.

    One that does, such as a row's share of the total, is meant to depend on the other rows.
    """
    lengths = {x.shape[0] for x in model.outcomes if x.shape}

    def pools(site: Deterministic) -> bool:
        return any(
            flow(node, operand, arg.shape.index(site.shape[0]))[0] is not Action.KEEPS
            for node in graph.topological([site.value])
            for operand, arg in enumerate(node.args)
            if not arg.is_known and site.shape[0] in arg.shape and arg.op != "variable"
        )

    of_rows = [x for x in model.deterministics if x.shape and x.shape[0] in lengths]
    return [*predicted_sites(model), *(x for x in of_rows if not pools(x))]


def grown_outcomes(model: Model, longer: Model) -> set[str]:
    sizes = {x.name: np.prod(x.shape) for x in predicted_sites(model)}
    grown = {
        x.name for x in predicted_sites(longer) if np.prod(x.shape) > sizes.get(x.name, np.inf)
    }
    rows = {x.shape[:1] for x in longer.outcomes if x.name in grown}
    return grown | {x.name for x in longer.deterministics if x.shape[:1] in rows}


def grown_axes(model: Model, longer: Model) -> set[tuple[str, int]]:
    """Those of latents that have gained an element for each copy, and not just for a new label."""
    shapes = {x.name: x.shape for x in model.latents}
    return {
        (latent.name, axis)
        for latent in longer.latents
        for axis, (old, new) in enumerate(
            zip(shapes.get(latent.name, ()), latent.shape, strict=False)
        )
        if new > old + _MOST_MADE_UP_LEVELS
    }
