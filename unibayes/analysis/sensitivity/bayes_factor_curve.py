"""How a Bayes factor moves with the width of a prior."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from unibayes.analysis.evidence.bayes_factor import BayesFactor, Evidence, bayes_factor, evidence_of
from unibayes.analysis.evidence.comparability import Basis, common_name, require_comparable
from unibayes.analysis.evidence.methods import Job
from unibayes.analysis.sensitivity.widening import widened
from unibayes.engine import REGISTRY, Context, Workers, resolve_seed
from unibayes.errors import ModelError, suggest
from unibayes.language import Model, require_model
from unibayes.passes.marginalize import whole_model
from unibayes.passes.random_effects import random_effects
from unibayes.results import Verdict

_WIDTHS = 2.0 ** np.arange(-4, 5)
_MOST_WIDTHS = 200


@dataclass(frozen=True, repr=False, eq=False)
class BayesFactorCurve(Verdict):
    """The Bayes factor of one model over another, at each of several widths of a prior."""

    table: Any
    """A data frame with a row for each width: `bayes_factor`, its `log_value`, the `se` of that,
    and whether it is `reliable`."""
    of: tuple[str, ...]
    """The latents whose priors were widened, or none if a function made the models."""
    names: tuple[str, str]
    notes: tuple[str, ...]

    @property
    def reliable(self) -> bool:
        return bool(self.table["reliable"].all())

    @property
    def axis(self) -> str:
        """What the widths are."""
        latents = ", ".join(self.of)
        return f"relative width of the prior of {latents}" if self.of else "width"

    def __str__(self) -> str:
        lines = [f"Bayes factor of {' over '.join(self.names)}, by the {self.axis}"]
        lines += [
            f"  {row.Index:>10.4g}  {row.bayes_factor:<10.3g}" + "NOT reliable" * (not row.reliable)
            for row in self.table.itertuples()
        ]
        return "\n".join([*map(str.rstrip, lines), *(f"  - {note}" for note in self.notes)])


def bayes_factor_curve(
    model: Model | Callable[[float], Model],
    against: Model,
    *,
    of: str | Iterable[str] | None = None,
    widths: Sequence[float] | None = None,
    backend: str = "native",
    seed: int | np.random.Generator | None = None,
    executor: Workers | None = None,
) -> BayesFactorCurve:
    """The Bayes factor of `model` over `against` as a prior is widened. `ub.plots` draws it.

    Args:
        model: a model, or a function that gives one for each of `widths`.
        against: a model of the same data.
        of: the latents whose priors are widened, in each model that has them. By default, the
            parameters that only one of the two has.
        widths: multiples of each prior's own width; by default from 1/16 to 16.
        backend: where the fits are made.
        seed: one seed gives the same curve, wherever the work is done.
        executor: a `concurrent.futures.Executor` or a Dask `Client`; each evidence is one task.

    >>> @ub.model
    ... def level(y):
    ...     ub.observe("y", dist.Normal(ub.latent("mu", dist.Normal(0, 1)), 1), y)
    >>> model = level([1.2, 0.7, 1.9, 1.1])
    >>> ub.bayes_factor_curve(model, ub.fix(model, mu=0), widths=[1, 10, 100])
    Bayes factor of level over level without mu, by the relative width of the prior of mu
               1  4.93
              10  0.997
             100  0.101
    """
    import pandas as pd

    REGISTRY.get(backend)
    context, against = Context(resolve_seed(seed), executor=executor), require_model(against)
    grid, names = _as_widths(widths), tuple[str, ...]()
    if callable(model):
        if of is not None:
            raise ModelError("`of` needs a model. A function makes each width's model itself.")
        pairs = [(require_model(model(width)), against) for width in grid]
    else:
        names = _tested(both := (require_model(model), against), of)
        pairs = [(_at(both[0], names, x), _at(against, names, x)) for x in grid]
    for a, b in pairs:
        require_comparable(Basis.of(a), Basis.of(b))

    models = list(dict.fromkeys(x for pair in pairs for x in pair))
    seeds = map(resolve_seed, context.generators(len(models)))
    jobs = [Job(x, None, backend, next(seeds)) for x in models]
    found = dict(zip(models, context.map(_evidence, jobs), strict=True))
    factors = [bayes_factor(found[a], found[b]) for a, b in pairs]
    columns = {"bayes_factor": [x.value for x in factors]}
    columns |= {key: [getattr(x, key) for x in factors] for key in ("log_value", "se", "reliable")}
    table = pd.DataFrame(columns, pd.Index(grid, name="width"))
    return BayesFactorCurve(table, names, factors[0]._names, _notes(factors))


def _as_widths(widths: Any) -> list[float]:
    try:
        grid = np.unique(np.asarray(_WIDTHS if widths is None else widths, dtype=float))
    except (TypeError, ValueError):
        grid = np.zeros(0)
    if not 0 < len(grid) <= _MOST_WIDTHS or not 0 < grid[0] <= grid[-1] < math.inf:
        raise ModelError(f"`widths` must be from 1 to {_MOST_WIDTHS} positive numbers.")
    return list(map(float, grid))


def _tested(models: tuple[Model, Model], of: str | Iterable[str] | None) -> tuple[str, ...]:
    a, b = ([latent.name for latent in x.latents] for x in models)
    if of is not None:
        names = (of,) if isinstance(of, str) else tuple(of)
        if unknown := [name for name in names if name not in a + b]:
            raise ModelError(
                f"Neither model has a latent {unknown[0]!r}. {suggest(unknown[0], a + b)}"
            )
    else:
        effects = {name for x in models for name in random_effects(x, None)}
        held = [{common_name(x.name) for x in whole_model(model).latents} for model in models]
        names = tuple(x for x in a + b if x not in effects and common_name(x) in held[0] ^ held[1])
    if not names:
        raise ModelError(f"Name the latents whose priors to widen, as `of={(a + b)[:1]}`.")
    return names


def _at(model: Model, names: tuple[str, ...], width: float) -> Model:
    """The model itself if it has none of them, so that its evidence is found only once."""
    has_any = any(latent.name in names for latent in model.latents)
    return widened(model, names, width) if has_any else model


def _evidence(job: Job) -> Evidence:
    return evidence_of(job, "auto")


def _notes(factors: list[BayesFactor]) -> tuple[str, ...]:
    doubts = [x.notes[0] for x in factors if not x.reliable][:1]
    return tuple(
        dict.fromkeys([*doubts, *(note for x in factors if x.reliable for note in x.notes)])
    )
