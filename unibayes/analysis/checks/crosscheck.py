"""Fit one model on several back ends, and see whether they agree."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from unibayes import results
from unibayes.analysis.checks.agreement import FALSE_ALARMS, MOST_DIVERGING, Word, compare_fits
from unibayes.engine import REGISTRY, Request, resolve_seed
from unibayes.errors import ModelError
from unibayes.inference.infer import infer_quietly
from unibayes.inference.method_choice import Method, as_request, require_support
from unibayes.inference.queries import log_density
from unibayes.language import Model, require_model
from unibayes.results import Fit, Verdict

MOST_DENSITY_GAP = 1e-6
_POINTS = 4
_CAREFUL = 0.95
_RUN_OPTIONS = ("init", "progress", "log_likelihood", "cores")


@dataclass(frozen=True, repr=False, eq=False)
class CrossCheck(Verdict):
    verdict: Word
    table: Any
    """The tables of `agreement`, with a column `against`; `a` is the back end under test."""
    density_gap: float
    """The largest gap between log densities at shared points, relative once they exceed 1."""
    fits: dict[str, Fit]
    """By back end."""
    notes: list[str]

    def __str__(self) -> str:
        first, *others = self.fits
        title = f"Cross-check of {first} against {', '.join(others)}: {self.verdict}"
        return "\n".join([title, *(f"  - {note}" for note in self.notes)])


def crosscheck(
    model: Model,
    method: Method = None,
    *,
    backend: str = "native",
    against: str | Sequence[str] = "pymc",
    seed: int | np.random.Generator | None = None,
    **options: Any,
) -> CrossCheck:
    """Run `method` on `backend`, and each back end in `against` by its default method.

    It compares their log densities at shared points, and then their draws as `agreement` does.
    Each option goes to every run whose method has it. Unless `target_accept` was chosen, a run
    with too many divergences to judge is made once more, with smaller steps.

    >>> @ub.model
    ... def coin():
    ...     ub.observe("heads", dist.Binomial(20, ub.latent("p", dist.Beta(1, 1))), 7)
    >>> ub.crosscheck(coin(), against="numpyro", seed=1).verdict
    'agree'
    """
    import pandas as pd

    names = [backend, *([against] if isinstance(against, str) else against)]
    if len(names) < 2 or len(set(names)) < len(names):
        raise ModelError(
            f"A cross-check needs different back ends, not {names}. "
            "ub.agreement compares any two fits."
        )
    seed = resolve_seed(seed)
    fits, notes = _fit_all(model := require_model(model), method, names, seed, options)
    points = _shared_points(model, fits, np.random.default_rng(seed))
    densities = {
        name: np.array([log_density(model, p, backend=name) for p in points]) for name in names
    }

    verdicts, tables, gaps = set(), [], []
    for name in names[1:]:
        pair = compare_fits(
            {backend: fits[backend], name: fits[name]}, FALSE_ALARMS / len(names[1:])
        )
        gaps.append(_relative_gap(densities[backend], densities[name]))
        densities_differ = gaps[-1] > MOST_DENSITY_GAP
        relation = "differ by" if densities_differ else "match to"
        verdicts.add("disagree" if densities_differ else pair.verdict)
        tables.append(pair.table.assign(against=name))
        notes.append(f"{name}: log densities {relation} {gaps[-1]:.1e}")
        notes += [
            f"{name}: {note}"
            for note in (*pair.notes, *results.json_attribute(fits[name], "notes", []))
        ]
    notes += [f"{backend}: {note}" for note in results.json_attribute(fits[backend], "notes", [])]
    verdict: Word = (
        "disagree"
        if "disagree" in verdicts
        else "agree"
        if verdicts == {"agree"}
        else "inconclusive"
    )
    return CrossCheck(verdict, pd.concat(tables, ignore_index=True), max(gaps), fits, notes)


def _fit_all(
    model: Model, method: Method, names: list[str], seed: int, options: dict[str, Any]
) -> tuple[dict[str, Fit], list[str]]:
    shared = {key: options.pop(key) for key in _RUN_OPTIONS if key in options}
    executor = options.pop("executor", None)
    first = as_request(model, method, REGISTRY.get(names[0]), options)
    requests = {names[0]: first}
    for name in names[1:]:
        default = as_request(model, None, REGISTRY.get(name), {})
        # The same method gets the same settings; another, those options that it also has.
        settings = first.settings if type(default) is type(first) else options
        kept = {key: value for key, value in settings.items() if key in default.settings}
        requests[name] = as_request(model, default, REGISTRY.get(name), kept)
    for name, request in requests.items():  # Any refusal comes before the first long run.
        require_support(model, request, REGISTRY.get(name))
    may_retry = not isinstance(method, Request) and "target_accept" not in options
    fits, notes = {}, []
    for i, (name, request) in enumerate(requests.items()):
        # Other seeds, so that two back ends that share a sampler do not share their errors.
        arguments = {
            "backend": name,
            "seed": seed + i,
            "executor": None if i else executor,
            **shared,
        }
        fits[name] = infer_quietly(model, request, **arguments)
        diverging = results.statistics(fits[name]).get("diverging", np.zeros(1)).mean()
        has_retried = "target_accept_used" in results.attributes(fits[name])
        can_retry = may_retry and not has_retried and "target_accept" in request.settings
        if can_retry and diverging > MOST_DIVERGING:
            fits[name] = infer_quietly(model, request, target_accept=_CAREFUL, **arguments)
            notes.append(
                f"{name}: {diverging:.1%} diverged, so it ran again at target_accept={_CAREFUL}"
            )
    return fits, notes


def _shared_points(
    model: Model, fits: dict[str, Fit], rng: np.random.Generator
) -> list[dict[str, np.ndarray]]:
    """Some draws from each fit."""
    points = []
    for fit in fits.values():
        settings, _ = results.as_settings(model, results.latent_draws(model, fit))
        for row in rng.integers(settings.count, size=_POINTS):
            points.append({name: value[row] for name, value in settings.values.items()})
    return points


def _relative_gap(a: np.ndarray, b: np.ndarray) -> float:
    with np.errstate(invalid="ignore"):
        gaps = np.where(a == b, 0, np.abs(a - b) / np.maximum(1, np.minimum(np.abs(a), np.abs(b))))
    return float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max())
