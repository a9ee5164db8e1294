"""The minimum-MMD estimator (Briol et al. 2019; Chérief-Abdellatif and Alquier 2022).

It is the θ that minimises |μ(θ) - μ(data)|², where μ is the mean of the kernel's feature map over
the rows. The kernel is bounded, so a row has bounded influence however far out it lies.

For the same reason the objective is flat far from the data. So each search first matches the
central quantiles, which pull from any distance, and then the kernel means. The best search is
finished on a fitted surface, which also gives the standard errors.
"""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from unibayes import graph
from unibayes.algorithms.abc import exchangeability as order
from unibayes.algorithms.abc.embeddings import KernelMean, Rows, Slices
from unibayes.algorithms.abc.simulations import (
    Batches,
    Experiment,
    Measure,
    Observed,
    only_latents,
    why_not_simulated,
)
from unibayes.density import Starts, Unconstrained, unused_name
from unibayes.dist.supports import REAL
from unibayes.engine import ONE_BLAS_THREAD, Context, Draws
from unibayes.engine.requests import MMD
from unibayes.errors import DataError, InferenceError
from unibayes.language import Model
from unibayes.results import Problem
from unibayes_native.mmd.cma_es import evolve
from unibayes_native.mmd.response_surface import Minimum, settle

_MOST_COORDINATES = 20
_FEWEST_ROWS = 5
_SEARCHES = 3
_APPROACHES = 5
_CANDIDATES_PER_SEARCH = 20
_REPEATS = 30
_QUANTILES = np.linspace(0.15, 0.85, 15)
_FARTHEST_ON_A_LOG_SCALE = 30.0
_DIFFERENCE = 1e-3


def why_no_mmd(model: Model, request: MMD) -> str | None:
    """Why the estimator cannot fit a model, or None if it can."""
    if reason := why_not_simulated(model):
        return reason
    if factors := [factor.name for factor in model.factors if factor.likelihood]:
        return f"the likelihood factor {factors[0]!r} cannot be simulated. Use ABC"
    if discrete := [latent.name for latent in model.latents if latent.is_discrete]:
        return f"the latent {discrete[0]!r} is discrete. Use ABC, or set it with ub.fix"
    used = set(graph.variables([x for y in model.observed for x in y.expressions()]))
    if unused := [x.name for x in model.latents if x.value not in used and x.value.size]:
        return (
            f"it ignores priors, and no outcome uses {unused[0]!r} directly. Draw random effects "
            "inside a dist.Simulator, or use ABC"
        )
    if (size := Unconstrained(only_latents(model)).size) > _MOST_COORDINATES:
        return f"it estimates at most {_MOST_COORDINATES} numbers, and the latents hold {size}"
    return None


def run(model: Model, request: MMD, context: Context) -> Draws:
    """The estimate as one draw, with its standard errors."""
    data = [Observed(outcome) for outcome in model.observed]
    with ONE_BLAS_THREAD, np.errstate(all="ignore"):
        kernels = [_kernel_mean(x, request.bandwidth) for x in data]
        search = _Search(model, data, kernels, context)
        found = search.run()
        errors = search.standard_errors(found)
        problems = [*_faults(found, search.space.labels), *search.faults_of_order(found)]
    ignored = "".join(f", and so is the factor {factor.name!r}" for factor in model.factors)
    bandwidths = [kernel.bandwidth for kernel in kernels]
    return Draws(
        {name: value[None, None] for name, value in search.values(found.x).items()},
        attrs={
            "converged": not problems,
            "objective": found.value,
            "bandwidth": bandwidths if len(bandwidths) > 1 else bandwidths[0],
            "simulations": search.batches.spent,
        },
        notes=[f"the prior is ignored, apart from its support{ignored}"],
        problems=problems,
        groups={
            "optimization": {
                "objective": ((unused_name(model, "iteration"),), np.array(found.trace))
            },
            "standard_errors": {
                x.name: (x.dims, errors[x.name]) for x in (*model.latents, *model.deterministics)
            },
        },
    )


def _kernel_mean(observed: Observed, bandwidth: float | None) -> KernelMean:
    observed.require_whole_rows("MMD", "Leave those rows out, or use ABC with a `summary`")
    if len(observed.values) < _FEWEST_ROWS:
        raise DataError(
            f"MMD compares samples, and {observed.outcome.name!r} has {len(observed.values)} "
            f"row(s), not {_FEWEST_ROWS} or more. Use ABC."
        )
    rows = Rows.like(observed.values, observed.predictors)
    return KernelMean.around(observed.values, rows, bandwidth)


class _Search:
    """The search for one model's estimate, in unconstrained coordinates."""

    def __init__(
        self, model: Model, data: list[Observed], kernels: list[KernelMean], context: Context
    ) -> None:
        self._model, self._data, self._kernels, self._context = model, data, kernels, context
        self.space, self.batches = Unconstrained(only_latents(model)), Batches(context)
        (self._rng,) = context.generators(1)
        is_real = [_is_unbounded(model, name) for name in self.space.labels]
        self._widest = np.where(is_real, np.inf, 1.0)
        self._farthest = np.where(is_real, np.inf, _FARTHEST_ON_A_LOG_SCALE)
        self._kernel_gaps = self._gaps(list(kernels))
        self._quantile_gaps = self._gaps([functools.partial(_quantiles, k) for k in kernels])

    def values(self, x: np.ndarray) -> dict[str, np.ndarray]:
        return self.space.constrain(np.clip(x, -self._farthest, self._farthest))

    def _recorded(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """The latents and the deterministics."""
        sites = self._model.deterministics
        outputs = self.space.in_coordinates([site.value for site in sites])
        values = self.space.evaluate(outputs, np.clip(x, -self._farthest, self._farthest))
        return self.values(x) | {site.name: v for site, v in zip(sites, values, strict=True)}

    def _gaps(self, measures: list[Measure]) -> Callable[[np.ndarray], np.ndarray]:
        """A function that simulates at points, and gives how each differs from the data."""
        parts = list(zip(self._data, measures, strict=True))
        target = np.hstack([measure(x.values[None]) for x, measure in parts])
        experiment = Experiment(self._model, parts, target.shape[1])
        return lambda x: self.batches.run(experiment, self.values(x)) - target

    def _quantile_loss(self, x: np.ndarray) -> np.ndarray:
        return np.linalg.norm(self._quantile_gaps(x), axis=1)

    def _kernel_loss(self, x: np.ndarray) -> np.ndarray:
        return np.linalg.norm(self._kernel_gaps(x), axis=1)

    def run(self) -> Minimum:
        ends = []
        with self._context.progress.task(f"{self._model.name}: mmd", _SEARCHES + 1):
            for start in self._starts():
                mean, root = self._approach(start)
                ends.append(evolve(self._kernel_loss, mean, 3 * root, self._widest, self._rng))
                self._context.progress.advance(1)
            repeated = np.repeat([mean for mean, _ in ends], _REPEATS, 0)
            gaps = self._kernel_gaps(repeated).reshape(len(ends), _REPEATS, -1).mean(1)
            best = np.nan_to_num(np.linalg.norm(gaps, axis=1), nan=np.inf).argmin()
            mean, root = ends[int(best)]
            found = settle(self._kernel_gaps, mean, root, self._widest, self._rng)
            self._context.progress.advance(1)
        if found is None:
            raise InferenceError(
                f"MMD failed on {self._model.name!r}: its outcomes have invalid parameters "
                "wherever the search went. Bound the latents by their priors, or give `init=`."
            )
        return found

    def _approach(self, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Match the quantiles to within a bandwidth, from where the kernel means can take over.

        After a long way the cloud is so wide that it seems to make no progress, and stops short.
        """
        root = np.eye(self.space.size) / 2
        for _ in range(_APPROACHES):
            mean, root = evolve(self._quantile_loss, mean, root, self._widest, self._rng)
            if np.abs(self._quantile_gaps(mean[None])).mean() < 1:
                break
        return mean, root

    def _starts(self) -> list[np.ndarray]:
        """For each search, the best of some points near the centre of the priors."""
        rngs = self._rng.spawn(_SEARCHES * _CANDIDATES_PER_SEARCH)
        points = Starts(only_latents(self._model)).draw(rngs, self._context.init)
        x = self.space.unconstrain(points)
        losses = np.nan_to_num(self._quantile_loss(x), nan=np.inf)
        groups = zip(np.split(x, _SEARCHES), np.split(losses, _SEARCHES), strict=True)
        return [some[loss.argmin()] for some, loss in groups]

    def faults_of_order(self, found: Minimum) -> Iterator[Problem]:
        values = self.values(np.tile(found.x, (order.SETTINGS, 1)))
        for observed in (x for x in self._data if not x.predictors.size):
            if order.order_in(self._model, observed, values, self.batches).by_position:
                cause = "its rows differ by their position, which the MMD does not see"
                remedy = "Give its distribution an array that tells them apart, or use ABC"
                yield Problem(observed.outcome.name, cause, remedy)

    def standard_errors(self, found: Minimum) -> dict[str, np.ndarray]:
        """The larger of two sandwiches, by the delta method.

        One takes the gaps' variance from the simulations, and holds for rows that depend on each
        other. The other takes it from the rows, and holds for a model that is wrong.
        """
        roots, edge = [], 0
        for observed, kernel in zip(self._data, self._kernels, strict=True):
            influence = found.influence[:, edge : (edge := edge + len(kernel.landmarks))]
            if not kernel.rows.predictors.size:  # With predictors, rows differ by design.
                moves = kernel.of_each_row(observed.values) @ influence.T
                roots.append((moves - moves.mean(0)).T / len(moves))
        by_rows = np.hstack([np.zeros((self.space.size, 0)), *roots])
        steps = _DIFFERENCE * np.diag(np.linalg.norm(found.root, axis=1) + 1e-9)
        above, below = self._recorded(found.x + steps), self._recorded(found.x - steps)
        errors = {}
        for name in above:
            change = (above[name] - below[name]).reshape(len(steps), -1).T / (2 * np.diag(steps))
            error = np.maximum(*(np.linalg.norm(change @ r, axis=1) for r in (found.root, by_rows)))
            is_loose = (change[:, found.loose] != 0).any(1)
            if name in self.space.slices:
                is_loose |= found.loose[self.space.slices[name]].all()
            error[is_loose | (not found.is_settled and not found.loose.any())] = np.nan
            errors[name] = error.reshape(above[name].shape[1:])
        return errors


def _is_unbounded(model: Model, name: str) -> bool:
    latent = model.latent(name)
    support = getattr(latent.prior.support, "element", latent.prior.support)
    return support == REAL and not latent.ordered


def _quantiles(kernel: KernelMean, samples: np.ndarray) -> np.ndarray:
    ranks = (_QUANTILES * samples.shape[1]).astype(int)
    return Slices.of(kernel.rows)(samples)[..., ranks].reshape(len(samples), -1) / kernel.bandwidth


def _faults(found: Minimum, labels: list[str]) -> Iterator[Problem]:
    for name in dict.fromkeys(np.array(labels)[found.loose].tolist()):
        cause = "the MMD does not determine it: it is flat, or least at the edge of the support"
        yield Problem(
            name, cause, "Set it with ub.fix, change `bandwidth`, or give `init=` near the answer"
        )
    if not found.is_settled and not found.loose.any():
        yield Problem(
            labels[0], "the search for the least MMD did not settle", "Give `init=` nearer to it"
        )
