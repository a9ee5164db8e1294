"""The ways to a model's evidence, and the choice among them."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from unibayes import graph, results
from unibayes.algorithms.weighting.priors import why_prior_cannot_start
from unibayes.algorithms.weighting.spikes import MOST_COORDINATES, spiked
from unibayes.analysis.evidence.across_modes import across_modes
from unibayes.analysis.evidence.bic import bic
from unibayes.analysis.evidence.elbo import VARIATIONAL, lower_bound, suits_full_rank
from unibayes.analysis.evidence.estimate import Estimate
from unibayes.analysis.evidence.from_draws import bridge_evidence, checked, follows_posterior
from unibayes.analysis.evidence.integrand import integrands
from unibayes.analysis.evidence.orderings import cut_latents, normalized
from unibayes.analysis.evidence.summing import summed
from unibayes.density import Unconstrained, log_joint
from unibayes.errors import InferenceError, ModelError, UnsupportedError
from unibayes.inference.infer import infer_quietly
from unibayes.language import Model
from unibayes.passes.conjugacy.posterior import conjugate
from unibayes.passes.learnt_shapes import without_learnt_shapes
from unibayes.results import Fit

_CAREFUL: dict[str, Any] = {"tune": 2000, "draws": 4000, "target_accept": 0.95}
_PARTICLES = (400, 2000)
_RUNS = 12  # With fewer, their spread is now and then far too small.
_HOPELESS = 1.0  # An error of SMC that more particles would not mend.
_DISAGREEMENT = 3.5  # In standard errors.
# Streams of their own: the fit may have been made from the same seed.
_BRIDGE, _CHECKS, _MODES, _ORDERINGS = range(1996, 2000)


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
        """The model without its discrete latents, or conjugate ones under a learnt shape."""
        return without_learnt_shapes(summed(self.model)).model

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

    def rng(self, stream: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(stream,)))

    def fit_by(self, method: str, *, backend: str | None = None) -> Fit:
        """The given fit if this method made it, and else a new one."""
        return self.fit if self.given_method == method else self.infer(method, backend=backend)


def require_fit(model: Model, fit: Fit) -> None:
    """Refuse a fit that is neither the model's, nor that of its sum over the discrete latents."""
    posterior = results.group(fit, "posterior")
    is_summed = any(x.is_discrete and x.name not in posterior for x in model.latents)
    results.require_fit_of(summed(model) if is_summed else model, fit)


def estimate(job: Job, method: str) -> Estimate:
    if method == "bic":
        return _bic(job)
    cut = cut_latents(job.model)
    return normalized(integral(job, method), cut, job.rng(_ORDERINGS))


def integral(job: Job, method: str) -> Estimate:
    """Of the model's joint density as it stands, in which an ordered prior may lack a constant."""
    return METHODS[method](job) if job.has_unknowns else _exact(job)


def _auto(job: Job) -> Estimate:
    with suppress(UnsupportedError):
        return _exact(job)
    if spiked(job.smooth):
        return _across_spikes(job)
    if job.given_method in ("smc", "importance"):
        found = METHODS[job.given_method](job)
    elif job.fit is None:
        found = _bridge(job)
    elif not follows_posterior(job.fit):
        found = _afresh(job, f"A fit by {job.given_method!r} cannot be bridged")
    elif _needs_better_draws(found := _bridge(job)):
        found = _afresh(job, _cause(found))
    is_in_doubt = found.faults or found.has_modes
    return _second_opinion(job, found) if is_in_doubt and found.log_evidence < math.inf else found


def _across_spikes(job: Job) -> Estimate:
    """Only tempering from the prior finds very many modes. Failing that, a bridge says so."""
    is_small = Unconstrained(job.smooth).size <= MOST_COORDINATES
    if is_small and not why_prior_cannot_start(job.smooth) and (tempered := _tempered(job)):
        if not (tempered.faults and tempered.has_modes):
            return tempered
        job.fit = job.infer("nuts")
        weighted = _across_modes(job)
        return weighted if weighted and not weighted.faults else tempered
    if job.fit is None or not follows_posterior(job.fit):
        job.fit = job.infer("nuts")
    return _bridge(job)


def _afresh(job: Job, reason: str) -> Estimate:
    job.fit = None
    return _bridge(job).adding(remarks=[f"{reason}, so a new fit was made by NUTS."])


def _needs_better_draws(found: Estimate) -> bool:
    """A longer run mends neither a missed mode nor an infinite integral."""
    return bool(found.faults) and not found.has_modes and found.log_evidence != math.inf


def _cause(found: Estimate) -> str:
    return found.faults[0].split(". ")[0] if found.faults else "There are several modes"


def _second_opinion(job: Job, first: Estimate) -> Estimate:
    """Two estimates that owe nothing to the first draws, each held against the others."""
    weighted = _across_modes(job)
    is_settled = weighted is not None and not weighted.faults
    tempered = _tempered(job, _PARTICLES[:1] if is_settled else _PARTICLES)
    sound = [x for x in (weighted, tempered, first) if x and not x.faults]
    rivals = [x for x in (weighted, tempered) if x] + [first] * (not first.faults)
    # Every method errs by missing mass, so an estimate falls if another is clearly higher.
    for found in sound:
        if not any(_exceeds(rival, found) for rival in rivals):
            remark = f"{_cause(first)}, so a second estimate was made."
            return found.adding(remarks=[remark] * (found is not first))
    remedy = "Narrow the priors, or rule out modes with bounds or `ordered=True`."
    if sound:
        best = max(rivals, key=lambda x: x.log_evidence)
        values = " and ".join(f"{x.log_evidence:.2f} by {x.method}" for x in (sound[0], best))
        return best.adding(faults=[f"Two estimates disagree: {values}. {remedy}"])
    if not first.has_modes:
        return first.adding(remarks=["A second estimate, by SMC, failed its checks too."])
    best = weighted if weighted and _exceeds(weighted, first) else first
    return replace(best, faults=(f"{_cause(first)}, and second estimates failed. {remedy}",))


def _across_modes(job: Job) -> Estimate | None:
    *_, form = integrands(job.smooth, results.latent_draws(job.smooth, job.fit))
    return None if form.symmetry.is_folded else across_modes(form, job.rng(_MODES))


def _tempered(job: Job, populations: Sequence[int] = _PARTICLES) -> Estimate | None:
    found = None
    with suppress(UnsupportedError, InferenceError):
        for particles in populations:
            fit = job.infer("smc", backend="native", draws=particles, chains=_RUNS)
            found = _weighted(job, fit, "smc")
            is_past_a_spike = found.has_modes and spiked(job.smooth)
            if not found.faults or not found.se < _HOPELESS or is_past_a_spike:
                break
    return found


def _exceeds(a: Estimate, b: Estimate) -> bool:
    return a.log_evidence - b.log_evidence > _DISAGREEMENT * math.hypot(a.se, b.se)


def _exact(job: Job) -> Estimate:
    if not job.has_unknowns:
        empty = {latent.value: np.zeros(latent.shape) for latent in job.smooth.latents}
        return Estimate(float(graph.evaluate([log_joint(job.smooth)], empty)[0]), 0.0, "exact")
    return Estimate(conjugate(job.smooth).log_evidence, 0.0, "exact")


def _bridge(job: Job) -> Estimate:
    rng = job.rng(_BRIDGE)
    if job.fit is not None:
        return bridge_evidence(job.smooth, job.fit, rng)
    job.fit = job.infer("nuts")
    found = bridge_evidence(job.smooth, job.fit, rng)
    if not _needs_better_draws(found):
        return found
    job.fit = job.infer("nuts", **_CAREFUL)
    return bridge_evidence(job.smooth, job.fit, rng)


def _smc(job: Job) -> Estimate:
    return _weighted(job, job.fit_by("smc"), "smc")


def _importance(job: Job) -> Estimate:
    return _weighted(job, job.fit_by("importance", backend="native"), "importance")


def _laplace(job: Job) -> Estimate:
    fit = job.fit_by("laplace")
    attrs = results.attributes(fit)
    remark = (
        "It is an approximation, with no standard error. Importance weights would move it by "
        f"{attrs['log_evidence_gap']:+.2g}."
    )
    found = Estimate(float(attrs["log_evidence"]), math.nan, "laplace", remarks=(remark,))
    return checked(found, job.smooth, fit, job.rng(_CHECKS))


def _bic(job: Job) -> Estimate:
    found = bic(job.model, backend=job.backend, seed=job.seed)
    fault = "-BIC/2 ignores the prior, and its error does not shrink with more data. Use 'auto'."
    return Estimate(-found.value / 2, math.nan, "bic", (fault,), found.notes)


def _elbo(job: Job) -> Estimate:
    if job.given_method in VARIATIONAL:
        return lower_bound(job.fit)
    return lower_bound(job.infer("advi", full_rank=suits_full_rank(job.smooth)))


def _weighted(job: Job, fit: Fit, method: str) -> Estimate:
    attrs = results.attributes(fit)
    if "log_evidence" not in attrs:
        raise ModelError(f"This fit by {method!r} holds no evidence. Pass a fit by MCMC, or none.")
    value, se = float(attrs["log_evidence"]), float(attrs["log_evidence_se"])
    return checked(Estimate(value, se, method), job.smooth, fit, job.rng(_CHECKS))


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
