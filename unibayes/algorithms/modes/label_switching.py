"""Label switching: a mixture's posterior has K! modes, of which a chain may see only one.

Where trading labels leaves the density unchanged, the draws are folded into the region in which
one parameter increases with the label. The density there, times K!, has the same integral.

Where a trade σ changes the density q a little, nothing can be folded, and the draws must cover
both sides. With u(x) = q(σx) / (q(x) + q(σx)), the product q u is symmetric, so u s has mean zero
for any sign s that σ reverses. In draws that keep to one side, its mean is the mass they miss.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special

from unibayes.algorithms.modes.relabelling import Labelling, Layout, labellings
from unibayes.density import Settings, log_joint, term_of
from unibayes.language import Model, Outcome

_PROBES = 6
_DRAWS_IN_BALANCE = 200
_LEAST_CROSSING = 0.2
_MOST_MISSED = 0.01
_LEAST_LOG_RATIO = -8.0
_ELEMENTS_PER_BATCH = 2**20


def _are_equal(a: np.ndarray, b: np.ndarray) -> bool:
    return np.allclose(a, b, rtol=1e-11, atol=1e-8)


@dataclass(frozen=True, eq=False)
class _Fold:
    """Exchangeable labels, and the element of each that is kept in increasing order."""

    labelling: Labelling
    labels: list[int]
    keys: np.ndarray

    def apply(self, rows: np.ndarray) -> None:
        for a, b in itertools.combinations(range(len(self.labels)), 2):
            wrong = rows[:, self.keys[a]] > rows[:, self.keys[b]]
            rows[wrong] = self.labelling.swap(rows[wrong], self.labels[a], self.labels[b])


class Symmetry:
    """What trading labels does to a model's density, at draws with (chain, draw) axes in front."""

    def __init__(self, model: Model, draws: Mapping[str, np.ndarray], *, fold: bool) -> None:
        self._model, self._layout, self._log_joint = model, Layout(model), log_joint(model)
        self._lead = draws[model.latents[0].name].shape[:2]
        self._rows = self._layout.join(draws)
        self._folds: list[_Fold] = []
        ways, self._is_complete = labellings(model, self._layout)
        self._trades = self._plausible_trades(ways)
        for labelling, labels in self._exchangeable() if fold else ():
            self._fold(labelling, labels)

    @property
    def draws(self) -> dict[str, np.ndarray]:
        """The draws, folded."""
        values = self._layout.part(self._rows)
        return {name: value.reshape(self._lead + value.shape[1:]) for name, value in values.items()}

    @property
    def is_folded(self) -> bool:
        return bool(self._folds)

    def folded(self, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Other points, along one leading axis, folded as the draws were."""
        rows = self._layout.join(values)
        for fold in self._folds:
            fold.apply(rows)
        return self._layout.part(rows)

    def fold_all(self) -> None:
        """Also fold the labels that the draws permute often, which an evidence does not need."""
        for labelling, labels in self._exchangeable(if_seldom=False):
            self._fold(labelling, labels)

    def fold_switched(self, mixture: Outcome) -> None:
        """Fold those of an outcome's components that the draws do not keep apart."""
        for way, labels in self._exchangeable(if_seldom=False):
            if not self._relabels(mixture, way, *labels[:2]):
                continue
            groups = [{label} for label in labels]
            for i, j in itertools.combinations(labels, 2):
                if not self._keep_apart(way, i, j):
                    joined = set[int]().union(*(group for group in groups if group & {i, j}))
                    groups = [group for group in groups if not group & joined] + [joined]
            for group in groups:
                if len(group) > 1:
                    self._fold(way, sorted(group))

    def log_factor(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """What folding adds to the log density: log K! inside the region, and -inf outside."""
        rows = self._layout.join(values)
        total = np.zeros(len(rows))
        for fold in self._folds:
            keys = rows[:, fold.keys]
            inside = (keys[:, :-1] <= keys[:, 1:]).all(1)
            total += np.where(inside, math.lgamma(len(fold.labels) + 1), -np.inf)
        return total

    def remarks(self) -> Iterator[str]:
        for fold in self._folds:
            count, names = len(fold.labels), self._names(fold.labelling)
            yield f"All {count}! labellings of the exchangeable components ({names}) are counted."

    def faults(self) -> Iterator[str]:
        remedy = "Identify the components with `ordered=True`, or use method='smc'."
        is_ordered = any(latent.ordered for latent in self._model.latents)
        if not (self._is_complete or self._folds or is_ordered):
            yield f"The mixture has too many parts to rule out label switching. {remedy}"
        for labelling, i, j in self._trades:
            if self._misses_mass(labelling, i, j):
                yield (
                    f"Trading components of {self._names(labelling)} leads to a mode that the "
                    f"draws do not cover in its due share. {remedy}"
                )
                return

    def _plausible_trades(self, ways: list[Labelling]) -> dict[tuple[Labelling, int, int], bool]:
        """The trades that keep much of the density at a few draws, and whether they keep it all."""
        probes = self._spread(_PROBES)
        before = self._density(probes)
        trades = [(way, i, j) for way in ways for i, j in way.pairs()]
        step, found = max(1, _ELEMENTS_PER_BATCH // probes.size), {}
        for batch in (trades[start : start + step] for start in range(0, len(trades), step)):
            traded = np.vstack([way.swap(probes, i, j) for way, i, j in batch])
            for trade, after in zip(
                batch, self._density(traded).reshape(len(batch), -1), strict=True
            ):
                if (after > before + _LEAST_LOG_RATIO).any():
                    found[trade] = _are_equal(after, before)
        return found

    def _exchangeable(self, if_seldom: bool = True) -> Iterator[tuple[Labelling, list[int]]]:
        """Each set of labels that can be permuted freely, if the draws seldom permute them."""
        classes: dict[Labelling, list[set[int]]] = {}
        for (way, i, j), is_exact in self._trades.items():
            if is_exact:
                known = classes.get(way, [])
                joined = {i, j}.union(*(labels for labels in known if labels & {i, j}))
                classes[way] = [labels for labels in known if not labels & joined] + [joined]
        # The fewest elements first: a larger trade may be two independent ones made at once.
        for way in sorted(classes, key=lambda way: way.elements.size):
            for labels in map(sorted, classes[way]):
                pairs = itertools.combinations(labels, 2)
                if not if_seldom or any(self._lasting_sign(way, i, j) for i, j in pairs):
                    yield way, labels

    def _fold(self, labelling: Labelling, labels: list[int]) -> None:
        """Order the labels by the parameter that best tells them apart."""
        moved = np.concatenate([block[labels].ravel() for block in labelling.blocks])
        for fold in self._folds:
            if any(np.isin(b[fold.labels], moved).any() for b in fold.labelling.blocks):
                return
        uses = np.bincount(labelling.elements)
        columns = [c for block in labelling.blocks for c in block[labels].T if (uses[c] == 1).all()]
        # The diagonal of a matrix with labels on both axes follows the labels too.
        for first, second in itertools.combinations(labelling.blocks, 2):
            diagonal = [np.intersect1d(first[label], second[label]) for label in labels]
            columns += list(np.array(diagonal).T) if len(set(map(len, diagonal))) == 1 else []

        def separation(keys: np.ndarray) -> float:
            gaps = np.diff(np.sort(self._rows[:, keys]))
            return float((gaps.mean(0) / (gaps.std(0) + 1e-300)).mean())

        if columns:
            self._folds.append(_Fold(labelling, labels, max(columns, key=separation)))
            self._folds[-1].apply(self._rows)

    def _relabels(self, mixture: Outcome, labelling: Labelling, i: int, j: int) -> bool:
        """Whether the trade changes the components, and the density of no row.

        That leaves out latents that are only exchangeable, as groups with equal data or none are.
        """
        row = self._rows[-1:]
        pair = self._layout.part(np.vstack([row, labelling.swap(row, i, j)]))
        outputs = [term_of(mixture).formula, *mixture.expressions()]
        terms, *parameters = Settings(self._model, pair, 2).evaluate_all(outputs)
        return _are_equal(*terms) and not all(_are_equal(*x) for x in parameters)

    def _keep_apart(self, labelling: Labelling, i: int, j: int) -> bool:
        """Whether some parameter of one label is above the other's in every draw."""
        gaps = self._rows - Labelling(labelling.blocks).swap(self._rows, i, j)
        return bool((gaps > 0).all(0).any())

    def _lasting_sign(self, labelling: Labelling, i: int, j: int) -> tuple[int, int] | None:
        """Two elements that the trade exchanges, and whose order seldom changes between draws."""
        elements = np.arange(self._rows.shape[1])
        partners = Labelling(labelling.blocks).swap(elements[None], i, j)[0]
        first = elements[elements < partners]
        # The two halves of a symmetric matrix are exchanged too, but have no order.
        is_tied = np.isclose(self._rows[:, first], self._rows[:, partners[first]], 1e-12, 0)
        first = first[~is_tied.all(0)]
        is_above = self._rows[:, first] > self._rows[:, partners[first]]
        crossing = (is_above[1:] != is_above[:-1]).sum(0) / len(is_above)
        if not len(first) or crossing.min() >= _LEAST_CROSSING:
            return None
        return first[crossing.argmin()], partners[first[crossing.argmin()]]

    def _misses_mass(self, labelling: Labelling, i: int, j: int) -> bool:
        if (elements := self._lasting_sign(labelling, i, j)) is None:
            return False
        rows = self._spread(_DRAWS_IN_BALANCE)
        with np.errstate(invalid="ignore"):
            share = special.expit(self._density(labelling.swap(rows, i, j)) - self._density(rows))
        sign = np.sign(rows[:, elements[0]] - rows[:, elements[1]])
        terms = np.nan_to_num(share) * sign
        # In balance the signed terms cancel, and in one mode they cannot.
        missed = abs(terms.mean())
        return missed > max(_MOST_MISSED, 5 * math.sqrt((terms**2).mean() / len(terms)))

    def _density(self, rows: np.ndarray) -> np.ndarray:
        values = self._layout.part(rows)
        density = Settings(self._model, values, len(rows)).evaluate(self._log_joint)
        return density + self.log_factor(values)

    def _spread(self, count: int) -> np.ndarray:
        return self._rows[np.linspace(0, len(self._rows) - 1, count).astype(int)]

    def _names(self, labelling: Labelling) -> str:
        return ", ".join(map(repr, self._layout.names(labelling.elements)))
