"""Call a model function with other arguments, and see whether its predictions stay the same."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from unibayes import graph, results
from unibayes.dist.parameters import Parameterized
from unibayes.graph import Expr
from unibayes.graph.loops import closed_over
from unibayes.language import Latent, Model, Outcome, Site
from unibayes.language.columns import Arguments
from unibayes.language.fitted import Fitted
from unibayes.language.same_labels import UNSEEN, find, is_counting
from unibayes.passes.call_again import call_again
from unibayes.results import Fit
from unibayes.results.writing import SAMPLE_DIMS

_DRAWS = 4
_TOLERANCE = 1e-5
"""As a share of a parameter's range. Single precision must pass."""
Outputs = dict[str, list[np.ndarray]]
"""Each site's parameters, with an axis of draws in front."""


def attempt(model: Model, fitted: Fitted, arguments: Arguments) -> Model | None:
    """The model of made-up arguments, or None if the function does not take them."""
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return call_again(model, fitted, arguments)
    except Exception:
        return None


class Baseline:
    """What some sites of a model are at a few draws, to be compared with other calls."""

    def __init__(
        self,
        model: Model,
        fit: Fit,
        sites: Sequence[Site],
        *,
        values: bool = False,
        coded: Mapping[str, str] | None = None,
    ) -> None:
        """With `values`, the values of an outcome count as well as its distribution.

        `coded` gives the dimension whose levels an unlabelled one follows.
        """
        self._coded = coded or {}
        self.model, self._names, self._with_values = model, {x.name for x in sites}, values
        posterior = results.group(fit, "posterior").variables
        self._draws = {x.name: _some_draws(x, posterior.get(x.name)) for x in model.latents}
        nodes = graph.topological(x for site in sites for x in site.expressions())
        self.ode_tolerance = max(_ode_tolerances(nodes), default=0.0)

    @cached_property
    def outputs(self) -> Outputs:
        return self.outputs_of(self.model)

    def outputs_of(self, other: Model, *, at_end: bool = False, by_label: bool = True) -> Outputs:
        """At the same draws. `at_end` says that the baseline's rows are the other's last."""
        given = {x.value: self._carried(x, other, at_end, by_label) for x in other.latents}
        leaves = {
            site.name: list(_leaves(site, given, self._with_values))
            for site in other.sites
            if site.name in self._names
        }
        nodes = [x for some in leaves.values() for x in some if isinstance(x, Expr)]
        values = dict(zip(nodes, graph.evaluate_many(nodes, given, _DRAWS), strict=True))
        return {
            name: [values[x] if isinstance(x, Expr) else np.asarray(x, float)[None] for x in some]
            for name, some in leaves.items()
        }

    def changed_in(self, other: Model, *, at_end: bool = False) -> list[str]:
        """The sites that another call gives other values, in the rows that the baseline has."""
        changed = self.differing(self.outputs, self.outputs_of(other, at_end=at_end), at_end)
        if not changed:
            return changed
        # Labels that number the rows move when rows are added.
        again = self.outputs_of(other, at_end=at_end, by_label=False)
        return [x for x in self.differing(self.outputs, again, at_end) if x in changed]

    def differing(self, first: Outputs, second: Outputs, at_end: bool = False) -> list[str]:
        """The sites at which two calls differ, in the rows that the baseline has."""

        def differs(own: np.ndarray, a: np.ndarray, b: np.ndarray) -> bool:
            sizes = [1] * (b.ndim - own.ndim) + list(own.shape[1:])
            a = a.reshape(len(a), *[1] * (b.ndim - a.ndim), *a.shape[1:])
            if not a.ndim == b.ndim == len(sizes) + 1:
                return False
            sizes = list(map(min, sizes, a.shape[1:], b.shape[1:]))
            window = (slice(None), *(slice(-n, None) if at_end and n else slice(n) for n in sizes))
            return not np.allclose(a[window], b[window], 0, self.tolerance(b), equal_nan=True)

        return [
            name
            for name, own in self.outputs.items()
            if len(own) == len(first.get(name, ())) == len(second.get(name, ()))
            and any(map(differs, own, first[name], second[name]))
        ]

    def tolerance(self, values: np.ndarray) -> float:
        finite = values[np.isfinite(values)]
        rounding = max(1e-10, 100 * self.ode_tolerance) * np.abs(finite).max(initial=0)
        return rounding + _TOLERANCE * (np.ptp(finite) if finite.size else 0)

    def _carried(self, latent: Latent, other: Model, at_end: bool, by_label: bool) -> np.ndarray:
        draws = self._draws.get(latent.name)
        if draws is None or draws.ndim != len(latent.shape) + 1 or not draws.size:
            return np.full((_DRAWS, *latent.shape), 0.5)
        for axis, own in enumerate(latent.dims, 1):
            coded = self._coded.get(own, own)
            sizes = [len(x.coords.get(coded, ())) for x in (self.model, other)]
            dim = coded if sizes == [draws.shape[axis], latent.shape[axis - 1]] else own
            old, new = self.model.coords.get(dim, np.arange(draws.shape[axis])), other.coords[dim]
            if dim in other.levels or (by_label and not (is_counting(old) and is_counting(new))):
                places = find(new, old)
                spare = np.arange(len(new)) % len(old)
                draws = draws.take(np.where(places == UNSEEN, spare, places), axis)
            elif len(old) != len(new):
                places = np.arange(len(new)) - at_end * (len(new) - len(old))
                draws = draws.take(places % len(old), axis)
                if len(new) <= len(old) + 2:  # The coefficient of a made-up label's dummy.
                    np.moveaxis(draws, axis, 0)[places != places % len(old)] = 0
        return draws


def _some_draws(latent: Latent, variable: Any) -> np.ndarray:
    """Values of the usual size. Which element has which does not matter here."""
    noise = np.random.default_rng(0).uniform(0.1, 0.9, (_DRAWS, *latent.shape))
    if variable is None or not variable.size or variable.ndim != len(latent.shape) + 2:
        return noise
    values = variable.transpose(*SAMPLE_DIMS, ...).values
    picks = np.linspace(0, values.shape[0] * values.shape[1] - 1, _DRAWS).astype(int)
    draws = values[np.unravel_index(picks, values.shape[:2])].astype(float)
    if draws.shape == noise.shape:
        return draws
    for axis, size in enumerate(latent.shape, 1):
        draws = draws.take(np.arange(size) % draws.shape[axis], axis)
    return draws if latent.is_discrete else draws + 0.01 * noise * (np.abs(draws) + 0.01)


def _leaves(site: Site, latents: Mapping[Expr, Any], with_values: bool) -> Iterator[Any]:
    """The numbers and expressions that a site is made from, without a step's own variables."""
    stack: list[Any] = [site.value]  # type: ignore[attr-defined]
    if isinstance(site, Latent):
        stack = [site.prior]
    elif isinstance(site, Outcome):
        stack = [site.distribution, site.value if with_values else None]
    while stack:
        item = stack.pop()
        if isinstance(item, Parameterized):
            stack += item.parameters.values()
        elif isinstance(item, tuple):
            stack += item
        elif isinstance(item, np.ndarray | np.number):
            yield item
        elif isinstance(item, Expr):
            own = [x for x in graph.variables([item]) if x not in latents]
            yield from closed_over([item], own) if own else [item]


def _ode_tolerances(nodes: Sequence[Expr]) -> Iterator[float]:
    for node in nodes:
        if node.op == "odeint":
            yield node.detail.rtol
        elif node.op == "scan":
            yield from _ode_tolerances(graph.topological(node.detail.updates + node.detail.outputs))
