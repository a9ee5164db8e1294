"""The ways to a model's evidence, and the choice among them."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from unibayes import graph, results
from unibayes.analysis.evidence.bic import bic
from unibayes.analysis.evidence.elbo import VARIATIONAL, lower_bound, suits_full_rank
from unibayes.analysis.evidence.estimate import Estimate
from unibayes.analysis.evidence.from_draws import bridge_evidence, follows_posterior, own_faults
from unibayes.analysis.evidence.label_switching import Symmetry
from unibayes.density import log_joint
from unibayes.errors import InferenceError, ModelError, UnsupportedError
from unibayes.inference.infer import infer_quietly
from unibayes.language import Model
from unibayes.passes.conjugacy.posterior import conjugate
from unibayes.passes.marginalize import marginalize
from unibayes.results import Fit

_CAREFUL: dict[str, Any] = {"tune": 2000, "draws": 4000, "target_accept": 0.95}
# A stream of its own: the fit may have been made from the same seed.
_BRIDGE_STREAM = 1996


@dataclass(eq=False)
class Job:
    """One model, and the fit that its estimates share."""

    model: Model
    fit: Fit | None
    backend: str
    seed: int

    def __post_init__(self) -> None:
        if self.fit is not None:
            require_fit(self.model, self.fit)

    @cached_property
    def smooth(self) -> Model:
        """The model with its discrete latents summed out."""
        names = [latent.name for latent in self.model.latents if latent.is_discrete]
        return marginalize(self.model, names) if names else self.model

    @property
    def has_unknowns(self) -> bool:
        return any(latent.value.size for latent in self.smooth.latents)

    @property
    def given_method(self) -> str | None:
        return None if self.fit is None else results.attributes(self.fit).get("method")

    def infer(self, method: str, *, backend: str | None = None, **options: Any) -> Fit:
        where = backend or self.backend
        return infer_quietly(
            self.smooth, method, backend=where, seed=self.seed, log_likelihood=False, **options
        )

    def fit_by(self, method: str, *, backend: str | None = None) -> Fit:
        """The given fit if this method made it, and else a new one."""
        return self.fit if self.given_method == method else self.infer(method, backend=backend)


def require_fit(model: Model, fit: Fit) -> None:
    """Refuse a fit that is neither the model's, nor that of its sum over the discrete latents."""
    posterior = results.group(fit, "posterior")
    summed = [x.name for x in model.latents if x.is_discrete and x.name not in posterior]
    results.require_fit_of(marginalize(model, summed) if summed else model, fit)


def estimate(job: Job, method: str) -> Estimate:
    if not job.has_unknowns and method != "bic":
        return _exact(job)
    return METHODS[method](job)


def _auto(job: Job) -> Estimate:
    with suppress(UnsupportedError):
        return _exact(job)
    if job.fit is not None and follows_posterior(job.fit):
        return _bridge(job)
    if job.given_method in ("smc", "importance"):
        return METHODS[job.given_method](job)
    unused = [f"A fit by {job.given_method!r} cannot be bridged, so one was made by NUTS."]
    remarks, job.fit = unused * (job.fit is not None), None
    found = _bridge(job)
    if found.faults:
        with suppress(UnsupportedError, InferenceError):
            if not (tempered := _weighted(job.infer("smc", backend="native"), "smc")).faults:
                found = tempered.adding(remarks=["Bridge sampling was not reliable here."])
    return found.adding(remarks=remarks)


def _exact(job: Job) -> Estimate:
    if not job.has_unknowns:
        empty = {latent.value: np.zeros(latent.shape) for latent in job.smooth.latents}
        return Estimate(float(graph.evaluate([log_joint(job.smooth)], empty)[0]), 0.0, "exact")
    return Estimate(conjugate(job.smooth).log_evidence, 0.0, "exact")


def _bridge(job: Job) -> Estimate:
    rng = np.random.default_rng(np.random.SeedSequence(job.seed, spawn_key=(_BRIDGE_STREAM,)))
    if job.fit is not None:
        return bridge_evidence(job.smooth, job.fit, rng)
    job.fit = job.infer("nuts")
    if not (found := bridge_evidence(job.smooth, job.fit, rng)).faults:
        return found
    job.fit = job.infer("nuts", **_CAREFUL)
    return bridge_evidence(job.smooth, job.fit, rng)


def _smc(job: Job) -> Estimate:
    # Tempering from the prior counts every labelling of a mixture, whichever ones a run ends in.
    return _weighted(job.fit_by("smc"), "smc")


def _importance(job: Job) -> Estimate:
    fit = job.fit_by("importance", backend="native")
    return _weighted(fit, "importance").adding(faults=_uncovered_labellings(job.smooth, fit))


def _laplace(job: Job) -> Estimate:
    fit = job.fit_by("laplace")
    attrs = results.attributes(fit)
    remark = (
        "It is an approximation, with no standard error. Importance weights would move it by "
        f"{attrs['log_evidence_gap']:+.2g}."
    )
    faults = (*own_faults(fit), *_uncovered_labellings(job.smooth, fit))
    return Estimate(float(attrs["log_evidence"]), math.nan, "laplace", faults, (remark,))


def _bic(job: Job) -> Estimate:
    found = bic(job.model, backend=job.backend, seed=job.seed)
    fault = "-BIC/2 ignores the prior, and its error does not shrink with more data. Use 'auto'."
    return Estimate(-found.value / 2, math.nan, "bic", (fault,), found.notes)


def _elbo(job: Job) -> Estimate:
    if job.given_method in VARIATIONAL:
        return lower_bound(job.fit)
    return lower_bound(job.infer("advi", full_rank=suits_full_rank(job.smooth)))


def _weighted(fit: Fit, method: str) -> Estimate:
    attrs = results.attributes(fit)
    if "log_evidence" not in attrs:
        raise ModelError(f"This fit by {method!r} holds no evidence. Pass a fit by MCMC, or none.")
    value, se = float(attrs["log_evidence"]), float(attrs["log_evidence_se"])
    return Estimate(value, se, method, tuple(own_faults(fit)))


def _uncovered_labellings(model: Model, fit: Fit) -> list[str]:
    return list(Symmetry(model, results.latent_draws(model, fit), fold=False).faults())


METHODS: dict[str, Callable[[Job], Estimate]] = {
    "auto": _auto,
    "exact": _exact,
    "bridge": _bridge,
    "smc": _smc,
    "importance": _importance,
    "laplace": _laplace,
    "bic": _bic,
    "elbo": _elbo,
}
