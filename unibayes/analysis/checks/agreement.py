"""Whether two fits are draws from one distribution, as far as their Monte Carlo errors can tell."""

import heapq
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import special

from unibayes import results
from unibayes.errors import ModelError
from unibayes.numerics.convergence import FEWEST_DRAWS, ess, normal_scores, split
from unibayes.results import Elements, Fit, Verdict
from unibayes.results.diagnosis import diagnose

Word = Literal["agree", "disagree", "inconclusive"]

FALSE_ALARMS = 0.003
"""The chance that two right samplers are said to disagree, over all the comparisons."""
RESOLUTION = 0.25
"""To agree, each gap in means plus two standard errors is under this many standard deviations."""

# Looser than `diagnose`, which asks for errors that are small and not only trustworthy.
_MOST_R_HAT, _LEAST_ESS, MOST_DIVERGING = 1.03, 150, 0.005
_FATAL = {"nan", "frozen", "short", "bfmi", "interrupted", "method"}
# Past an exponential's kurtosis, a mean or a variance is too slow to be normal, so ranks stand in.
_HEAVY_KURTOSIS = 9.0
_TAILS = (0.05, 0.95)
_MOST_PAIRED, _PAIRS_TESTED = 1000, 20
_MOST_FOLDED, _FEWEST_VALUES_FOLDED = 100, 20
_MOST_IN_PRODUCTS = {3: 50, 4: 16, 5: 10}  # By the number of scalars that are multiplied.
_PRODUCTS_TESTED = 5
_ROUNDING = 1e-6
_COLUMNS = ["variable", "statistic", "a", "b", "z", "se", "differs"]


@dataclass(frozen=True, repr=False, eq=False)
class Agreement(Verdict):
    """`table` has a row for each statistic of each scalar, and for the sets that differ most.

    Its columns are the values in fits `a` and `b`, their gap in standard errors (`z`), that
    standard error in posterior standard deviations (`se`; for a quantile, in probability), and
    whether the gap `differs` from zero.
    """

    verdict: Word
    table: Any
    notes: list[str]

    def __str__(self) -> str:
        return "\n".join([self.verdict, *(f"  - {note}" for note in self.notes)])


def agreement(fit_a: Fit, fit_b: Fit) -> Agreement:
    """Compare the means, standard deviations, tail quantiles and dependence of two fits.

    The verdict is "agree", "disagree" or "inconclusive". Runs that did not converge, or that are
    too short to show a difference, never agree.

    >>> @ub.model
    ... def pair(r):
    ...     ub.latent("x", dist.MvNormal([0, 0], [[1, r], [r, 1]]))
    >>> ub.agreement(ub.infer(pair(0.5), seed=1), ub.infer(pair(-0.5), seed=2)).verdict
    'disagree'
    """
    return compare_fits({"the first fit": fit_a, "the second fit": fit_b})


def compare_fits(fits: dict[str, Fit], false_alarms: float = FALSE_ALARMS) -> Agreement:
    import pandas as pd

    a, b = _shared_elements(*map(results.elements, fits.values()))
    doubts = [
        f"{name} did not converge: {why}" for name, fit in fits.items() if (why := _doubt(fit))
    ]
    if min(a.draws.shape[-1], b.draws.shape[-1]) < FEWEST_DRAWS:
        return Agreement("inconclusive", pd.DataFrame(columns=_COLUMNS), doubts)
    with np.errstate(all="ignore"):
        rows = [
            row
            for i, label in enumerate(a.labels)
            for row in _compare_element(label, a.draws[i], b.draws[i])
        ]
        rows += _compare_dependence(a, b)
    table = pd.DataFrame(rows, columns=[*_COLUMNS[:-1], "freedom"])
    chance = 2 * special.stdtr(table.pop("freedom").to_numpy(float), -table.z.abs().to_numpy(float))
    # The sets were chosen for their gaps, so they are judged as the worst of all that there are.
    size = len(a.labels)
    sets = {
        "correlation": math.comb(min(size, _MOST_PAIRED) + min(size, _MOST_FOLDED), 2),
        "product moment": sum(math.comb(min(size, n), k) for k, n in _MOST_IN_PRODUCTS.items()),
    }
    counts = table.statistic.map(sets).astype(float)
    families = 1 + table.statistic[counts.notna()].nunique()
    table["differs"] = chance < false_alarms / families / counts.fillna(counts.isna().sum())
    if doubts or table.empty:
        return Agreement("inconclusive", table, doubts or ["nothing varies in either fit"])
    if table.differs.any():
        worst = table.loc[table.z.abs().where(table.differs).idxmax()]
        count = f"{table.differs.sum()} of {len(table)} comparisons differ"
        gap = f"{worst.a:.4g} against {worst.b:.4g} ({abs(worst.z):.1f} standard errors)"
        return Agreement(
            "disagree", table, [f"{count}; the {worst.statistic} of {worst.variable} is {gap}"]
        )
    means = table[table.statistic.str.startswith("mean")]
    reach = ((means.z.abs() + 2) * means.se).fillna(np.inf)
    if reach.max() > RESOLUTION:
        label = means.variable[reach.idxmax()]
        note = f"too few draws: a shift of {reach.max():.2f} sd in {label} is not ruled out"
        return Agreement("inconclusive", table, [f"{note}. Raise `draws`"])
    note = f"{len(table)} comparisons, the largest at {table.z.abs().max():.1f} standard errors"
    return Agreement("agree", table, [f"{note}; means match to {reach.max():.2f} sd"])


def _shared_elements(a: Elements, b: Elements) -> tuple[Elements, Elements]:
    in_b = {label: i for i, label in enumerate(b.labels)}
    shared = set(a.variables) & set(b.variables)
    if not shared:
        raise ModelError("These fits have no variable in common.")
    mine, theirs = (
        {x for x, v in zip(c.labels, c.variables, strict=True) if v in shared} for c in (a, b)
    )
    if mine != theirs:
        raise ModelError(f"Only one of these fits has {min(mine ^ theirs)}: their labels differ.")
    varying = {*a.varying().labels, *b.varying().labels}
    rows = [
        (i, in_b[label])
        for i, label in enumerate(a.labels)
        if label in mine
        and (label in varying or not np.isclose(a.draws[i, 0, 0], b.draws[in_b[label], 0, 0]))
    ]
    return a.select([i for i, _ in rows]), b.select([j for _, j in rows])


def _doubt(fit: Fit) -> str | None:
    """Why a fit's Monte Carlo errors cannot be believed."""
    diagnosis = diagnose(fit)
    r_hat, *sizes = diagnosis.worst
    diverging = results.statistics(fit).get("diverging", np.zeros(1))
    for problem in diagnosis.problems:
        if (
            problem.kind in _FATAL
            or (problem.kind == "divergences" and diverging.mean() > MOST_DIVERGING)
            or (problem.kind == "r_hat" and r_hat > _MOST_R_HAT)
            or (problem.kind == "ess" and min(sizes) < _LEAST_ESS)
        ):
            return f"{problem.cause}. {problem.remedy}"
    return None


def _compare_element(label: str, a: np.ndarray, b: np.ndarray) -> Iterator[tuple[Any, ...]]:
    pooled = np.append(a, b)
    standard = (pooled - pooled.mean()) / pooled.std()
    is_heavy = not np.mean(standard**4) <= _HEAVY_KURTOSIS
    if is_heavy:
        standard = normal_scores(pooled[None])[0][0]
        standard /= standard.std()
    u, v = standard[: a.size].reshape(a.shape), standard[a.size :].reshape(b.shape)
    x, y, suffix = (u, v, " of normal scores") if is_heavy else (a, b, "")
    yield label, "mean" + suffix, x.mean(), y.mean(), *_gap(u, v)
    z, se, freedom = _gap((u - u.mean()) ** 2, (v - v.mean()) ** 2)
    if len(np.unique(pooled)) > 2:  # With two values, the mean has said it all.
        yield label, "sd" + suffix, x.std(), y.std(), z, se / 2, freedom
    for p, cut in zip(_TAILS, np.quantile(pooled, _TAILS, method="lower"), strict=True):
        if 0.01 < np.mean(pooled <= cut) < 0.99:
            yield (
                label,
                f"{p:.0%} quantile",
                np.quantile(a, p),
                np.quantile(b, p),
                *_gap(b <= cut, a <= cut),
            )


def _compare_dependence(a: Elements, b: Elements) -> list[tuple[Any, ...]]:
    if len(a.labels) < 2:
        return []
    # Latents come first, since a deterministic follows from them.
    chosen = np.argsort(a.may_be_constant, kind="stable")[:_MOST_PAIRED]
    labels = [a.labels[row] for row in chosen]
    u, v = (_standard_scores(x.draws[chosen]) for x in (a, b))
    folded = [
        i
        for i, row in enumerate(chosen[:_MOST_FOLDED])
        if min(len(np.unique(x.draws[row])) for x in (a, b)) >= _FEWEST_VALUES_FOLDED
    ]
    return [*_compare_pairs(labels, u, v, folded), *_compare_products(labels, u, v)]


def _compare_pairs(
    labels: list[str], u: np.ndarray, v: np.ndarray, folded: list[int]
) -> Iterator[tuple[Any, ...]]:
    """The correlations of normal scores, for the pairs in which Fisher's z differs most.

    Distances from the median are paired too, since a funnel or a curve may have no correlation.
    """
    u, v = (np.concatenate([x, _standardized(np.abs(x[folded]))]) for x in (u, v))
    labels = [*labels, *(f"|{labels[i]} - median|" for i in folded)]
    r, s = (np.tensordot(x, x, ((1, 2), (1, 2))) / x[0].size for x in (u, v))
    gaps = np.nan_to_num(np.abs(np.arctanh(0.999 * r) - np.arctanh(0.999 * s)))
    gaps[folded, range(len(labels) - len(folded), len(labels))] = 0
    first, second = np.triu_indices(len(labels), 1)
    for pair in np.argsort(-gaps[first, second])[:_PAIRS_TESTED]:
        i, j = first[pair], second[pair]
        if gaps[i, j] > _ROUNDING:
            # Each draw's influence on the correlation, whose spread gives the error.
            x, y = (
                c + w[i] * w[j] - c * (w[i] ** 2 + w[j] ** 2) / 2
                for w, c in ((u, r[i, j]), (v, s[i, j]))
            )
            yield f"{labels[i]} and {labels[j]}", "correlation", r[i, j], s[i, j], *_gap(x, y)


def _compare_products(labels: list[str], u: np.ndarray, v: np.ndarray) -> Iterator[tuple[Any, ...]]:
    """Means of products of three or more, for dependence that shows in no pair.

    The scores are squashed to ranks, since a product of normal ones has long tails.
    """
    first = max(_MOST_IN_PRODUCTS.values())
    u, v = (np.nan_to_num(special.erf(x[:first] / math.sqrt(2))) for x in (u, v))
    usable = np.flatnonzero(u.any((1, 2)) & v.any((1, 2)))
    for order, most in _MOST_IN_PRODUCTS.items():
        rows, gaps = usable[:most], list[tuple[float, tuple[int, ...]]]()
        for lead in itertools.combinations(rows[:-2], order - 2):
            rest = rows[rows > lead[-1]]
            r, s = (
                np.tensordot(w[rest] * w[list(lead)].prod(0), w[rest], ((1, 2), (1, 2))) / w[0].size
                for w in (u, v)
            )
            i, j = np.triu_indices(len(rest), 1)
            top = np.abs(r - s)[i, j].argmax()
            gaps.append((abs(r - s)[i[top], j[top]], (*lead, rest[i[top]], rest[j[top]])))
        for gap, members in heapq.nlargest(_PRODUCTS_TESTED, gaps):
            if gap > _ROUNDING:
                x, y = (w[list(members)].prod(0) for w in (u, v))
                *names, last = (labels[i] for i in members)
                label = f"{', '.join(names)} and {last}"
                yield label, "product moment", x.mean(), y.mean(), *_gap(x, y)


def _standard_scores(draws: np.ndarray) -> np.ndarray:
    """NaN for an element that is mostly one value: a few draws would decide its correlations."""
    scores, ordered = normal_scores(draws)
    low, high = np.quantile(ordered, _TAILS, axis=1, method="lower")
    return np.where((low < high)[:, None, None], _standardized(scores), np.nan)


def _standardized(x: np.ndarray) -> np.ndarray:
    return (x - x.mean((1, 2), keepdims=True)) / x.std((1, 2), keepdims=True)


def _gap(a: np.ndarray, b: np.ndarray) -> tuple[float, float, float]:
    """The gap in means in standard errors, that error, and the degrees of freedom it rests on."""
    sizes = np.array([ess(split(x[None]))[0] for x in (a, b)])
    sizes = np.where(np.isnan(sizes), [a.size, b.size], sizes)  # One that never varies.
    # One variance for both, since a fit that missed a tail would also underrate its own.
    se = np.sqrt((a.var() * a.size + b.var() * b.size) / (a.size + b.size) * (1 / sizes).sum())
    # An ESS is itself estimated, from far fewer stretches of the chain than it counts.
    return (a.mean() - b.mean()) / se, se, max(sizes.min() / 15, 3)
