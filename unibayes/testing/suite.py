"""What every back end must do. Each public method of `Suite` is one check."""

import functools
import random
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import SkipTest

import numpy as np

from unibayes import results
from unibayes.density import Settings, draw_prior, log_joint
from unibayes.engine import API_VERSION, REGISTRY, Context, Request
from unibayes.errors import UnibayesError, UnsupportedError
from unibayes.inference.infer import infer_quietly
from unibayes.inference.method_choice import Method, as_request
from unibayes.inference.queries import log_density
from unibayes.numerics.convergence import ess, split
from unibayes.results import Fit
from unibayes.testing import cases
from unibayes.testing.cases import Case

MOST_STANDARD_ERRORS = 5.0
LEAST_ESS = 100
RUNS, MOST_SCATTER = 12, 1.5
MOST_APPROXIMATE_ERROR = 0.2

_EXACT_KINDS = ("mcmc", "independent", "weighted")
_KINDS = (*_EXACT_KINDS, "approximate", "point")

Build = Callable[[], Case]


@dataclass(frozen=True)
class Check:
    """One check. A call raises AssertionError if it fails, and unittest.SkipTest if the method
    refuses its model or is not of a kind that it applies to.
    """

    name: str
    _run: Callable[[], None]

    def __call__(self) -> None:
        self._run()

    def __str__(self) -> str:
        return self.name


def checks(backend: str, method: Method = None, **options: Any) -> list[Check]:
    """The checks of one method of a back end, by default of the one that `infer` would choose.

    `options` go to the method. Nothing is loaded or run until a check is called, and the checks
    of one list share their fits.
    """
    suite = Suite(backend, method, options)
    return [Check(name, getattr(suite, name)) for name in vars(Suite) if not name.startswith("_")]


class Suite:
    def __init__(self, backend: str, method: Method, options: dict[str, Any]) -> None:
        self._backend, self._method, self._options = backend, method, options
        self._case = functools.cache(lambda build: build())
        self._fit = functools.cache(self._fresh_fit)

    def protocol(self) -> None:
        """It has every member, its requests are well formed, and it accepts some model."""
        backend = REGISTRY.get(self._backend)
        _require(backend.api_version == API_VERSION, f"api_version must be {API_VERSION}")
        for member in ("refuses", "run", "log_density"):
            _require(callable(getattr(backend, member, None)), f"it has no method `{member}`")
        for request in backend.requests:
            _require(issubclass(request, Request), f"{request} does not derive from Request")
            _require(request.name == request.name.lower(), f"{request.name!r} is not lower case")
            _require(request.kind in _KINDS, f"the kind of {request.name!r} is not in {_KINDS}")
        _require(type(self._request) in backend.requests, f"it lacks {self._request.name!r}")
        refusal = backend.refuses(self._case(self._simplest).model, self._request)
        _require(refusal is None, f"it refuses the simplest model, so nothing is shown: {refusal}")

    def log_density(self) -> None:
        """Its log density has every constant and no Jacobian, and is -inf outside the support."""
        model = self._case(cases.supports).model
        points = Settings(model, draw_prior(model, 3, np.random.default_rng(1)), 3)
        for i, expected in enumerate(points.evaluate(log_joint(model))):
            point = {name: value[i] for name, value in points.values.items()}
            found = log_density(model, point, backend=self._backend)
            _require(np.isclose(found, expected, 1e-6, 1e-6), f"it is {found}, not {expected}")
        found = log_density(model, point | {"below": 1.0}, backend=self._backend)
        _require(found == -np.inf, f"it is {found} outside the support, not -inf")

    def layout(self) -> None:
        """It gives the chains and draws asked for, and `lp` is the log joint with no Jacobian."""
        model, fit = self._case(self._simplest).model, self._fit(self._simplest)
        points, lead = results.as_settings(model, results.latent_draws(model, fit))
        for option, size in zip(("chains", "draws"), lead, strict=True):
            asked = 1 if self._request.kind == "point" else self._request.settings.get(option, size)
            _require(size == asked, f"it gave {size} {option}, not {asked}")
        lp, expected = results.statistics(fit)["lp"].ravel(), points.evaluate(log_joint(model))
        _require(np.allclose(lp, expected, 1e-6, 1e-6), "`lp` is not the log joint of the draws")

    def saving(self) -> None:
        """Its result survives netCDF."""
        import arviz as az

        fit = self._fit(self._simplest)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            fit.to_netcdf(path := str(Path(folder, "fit.nc")))
            loaded = az.from_netcdf(path)
            for name in ("posterior", "sample_stats"):
                is_same = results.group(loaded, name).identical(results.group(fit, name))
                _require(is_same, f"the group {name!r} changed when it was saved and loaded")

    def seeds(self) -> None:
        """The seed alone decides the draws, chains differ, and global generators are untouched."""
        first = _draws(self._fit(self._simplest))
        before = _global_state()
        again = _draws(self._fresh_fit(self._simplest, cores=2))
        _require(_global_state() == before, "it used or seeded a global generator")
        _require(np.array_equal(first, again), "one seed gave other draws on two cores than on one")
        if self._request.kind != "point":
            other = _draws(self._fit(self._simplest, seed=2))
            _require(not np.array_equal(first, other), "two seeds gave the same draws")
            _require(np.unique(first, axis=1).shape == first.shape, "two chains are the same")

    def executor(self) -> None:
        """An executor changes no draw, or is refused."""
        with ThreadPoolExecutor(2) as pool:
            try:
                there = _draws(self._fresh_fit(self._simplest, executor=pool))
            except UnsupportedError as error:
                raise SkipTest(str(error)) from None
        _require(np.array_equal(there, _draws(self._fit(self._simplest))), "the draws changed")

    def init(self) -> None:
        """A Markov chain reads `init`, and so refuses one outside the support."""
        self._only_for("mcmc")
        # Not through `infer`, which would refuse it before the back end had its turn.
        model, context = self._case(cases.conjugate).model, Context(1, init={"rate": -1.0})
        try:
            REGISTRY.get(self._backend).run(model, self._request, context)
        except UnibayesError as error:
            _require("rate" in str(error), f"its error does not name 'rate': {error}")
        else:
            raise AssertionError("it gave draws from a start outside the support")

    def impossible_data(self) -> None:
        """Data that cannot occur give an error of ours, and not draws."""
        self._require_error(cases.impossible, "")

    def simple_posterior(self) -> None:
        """It finds a conjugate posterior; or, if it only approximates, a normal one."""
        if self._request.kind in _EXACT_KINDS:
            self._require_posterior(cases.conjugate)
            return
        ((mean, variance),) = self._case(cases.normal).posterior.values()
        scores = (_draws(self._fit(cases.normal)) - mean[:, None, None]) / np.sqrt(variance)
        error = np.abs(scores.mean((1, 2))).max()
        _require(error < MOST_APPROXIMATE_ERROR, f"a normal's centre is off by {error:.2f} sd")
        if self._request.kind != "point":
            error = np.abs(scores.std((1, 2)) - 1).max()
            _require(error < MOST_APPROXIMATE_ERROR, f"a normal's sd is off by {error:.0%}")

    def constrained_posterior(self) -> None:
        """It has the Jacobian of every kind of support."""
        self._require_posterior(cases.supports)

    def incomplete_data(self) -> None:
        """It honours missing values, censoring and prior factors."""
        self._require_posterior(cases.incomplete)

    def discrete_latent(self) -> None:
        """It samples a discrete latent rightly, or refuses it."""
        self._require_posterior(cases.discrete)

    def error_bars(self) -> None:
        """Over several seeds, means scatter no more than their effective sample sizes say."""
        self._only_for(*_EXACT_KINDS)
        errors = [
            _errors(_draws(self._fit(cases.conjugate, seed=seed), name), moments.mean)[0]
            for seed in range(2, 2 + RUNS)
            for name, moments in self._case(cases.conjugate).posterior.items()
        ]
        scatter = np.sqrt(np.mean(np.concatenate(errors) ** 2))
        _require(scatter < MOST_SCATTER, f"means are off by {scatter:.1f} times their stated error")

    @functools.cached_property
    def _request(self) -> Request:
        model, backend = self._case(cases.conjugate).model, REGISTRY.get(self._backend)
        return as_request(model, self._method, backend, self._options)

    @property
    def _simplest(self) -> Build:
        return cases.conjugate if self._request.kind in _EXACT_KINDS else cases.normal

    def _fresh_fit(self, build: Build, seed: int = 1, cores: int = 1, **more: Any) -> Fit:
        model = self._case(build).model
        if refusal := REGISTRY.get(self._backend).refuses(model, self._request):
            raise SkipTest(f"{self._request.name} refuses {model.name!r}: {refusal}")
        more |= {"seed": seed, "cores": cores, "progress": False, "log_likelihood": False}
        return infer_quietly(model, self._request, backend=self._backend, **more)

    def _only_for(self, *kinds: str) -> None:
        if self._request.kind not in kinds:
            raise SkipTest(f"{self._request.name} is of the kind {self._request.kind!r}")

    def _require_error(self, build: Build, naming: str) -> None:
        try:
            self._fresh_fit(build)
        except UnibayesError as error:
            _require(naming in str(error), f"its error does not name {naming!r}: {error}")
        else:
            raise AssertionError("it gave draws, and should have raised an error")

    def _require_posterior(self, build: Build) -> None:
        self._only_for(*_EXACT_KINDS)
        for name, (mean, variance) in self._case(build).posterior.items():
            draws = _draws(self._fit(build), name)
            statistics = {"mean": (draws, mean)}
            if variance is not None:
                statistics["variance"] = (draws - np.reshape(mean, (-1, 1, 1))) ** 2, variance
            for statistic, (values, expected) in statistics.items():
                errors, sizes = _errors(values, expected)
                subject = f"the {statistic} of {name!r}"
                worst, least = np.abs(errors).max(), sizes.min()
                _require(least >= LEAST_ESS, f"{subject} has an ESS of {least:.0f}; raise `draws`")
                _require(worst < MOST_STANDARD_ERRORS, f"{subject} is {worst:.1f} errors off")


def _require(holds: Any, message: str) -> None:
    if not holds:  # An `assert` would vanish under `python -O`.
        raise AssertionError(message)


def _draws(fit: Fit, name: str | None = None) -> np.ndarray:
    """The scalars of one variable or of all, as (element, chain, draw)."""
    elements = results.elements(fit)
    return elements.draws[[name in (None, variable) for variable in elements.variables]]


def _errors(draws: np.ndarray, expected: Any) -> tuple[np.ndarray, np.ndarray]:
    """How far each element's mean is from what is expected, in Monte Carlo errors; and its ESS."""
    with np.errstate(all="ignore"):
        sizes = ess(split(draws))
        return (draws.mean((1, 2)) - np.ravel(expected)) / draws.std((1, 2)) * np.sqrt(sizes), sizes


def _global_state() -> tuple[Any, ...]:
    _, key, *rest = np.random.get_state()  # noqa: NPY002
    return random.getstate(), np.asarray(key).tobytes(), *rest
