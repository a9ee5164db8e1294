"""The evidence, or marginal likelihood, of a model, and the Bayes factor between two."""

import math
from dataclasses import dataclass, field

import numpy as np

from unibayes.analysis.evidence.comparability import Basis, common_name, require_comparable
from unibayes.analysis.evidence.methods import METHODS, Job, estimate
from unibayes.engine import REGISTRY, resolve_seed
from unibayes.errors import ModelError, UnsupportedError, suggest
from unibayes.language import Model, require_model
from unibayes.language.importers import require_known_roles
from unibayes.results import Fit, Verdict


@dataclass(frozen=True, repr=False, eq=False)
class Evidence(Verdict):
    """A model's log marginal likelihood."""

    log_evidence: float
    se: float
    """The Monte Carlo error of `log_evidence`: 0 if it is exact, and NaN for an approximation."""
    method: str
    reliable: bool
    """Whether the method's diagnostics passed. If not, `notes` say why and what to do."""
    notes: tuple[str, ...]
    _basis: Basis = field(kw_only=True)

    @property
    def up_to_constant(self) -> bool:
        """Whether an improper prior or another unnormalised term leaves a constant unknown."""
        return bool(self._basis.unnormalized)

    def __str__(self) -> str:
        value = _with_error(self.log_evidence, self.se)
        title = f"Log evidence of {self._basis.name}: {value} ({self.method}, {_trust(self)})"
        return "\n".join([title, *(f"  - {note}" for note in self.notes)])


@dataclass(frozen=True, repr=False, eq=False)
class BayesFactor(Verdict):
    """The evidence of one model over that of another."""

    log_value: float
    se: float
    """The Monte Carlo error of `log_value`."""
    reliable: bool
    notes: tuple[str, ...]
    _names: tuple[str, str] = field(kw_only=True)

    @property
    def value(self) -> float:
        with np.errstate(over="ignore"):
            return float(np.exp(self.log_value))

    def __str__(self) -> str:
        title = (
            f"Bayes factor of {' over '.join(self._names)}: {self.value:.4g} "
            f"(log {_with_error(self.log_value, self.se)}, {_trust(self)})"
        )
        return "\n".join([title, *(f"  - {note}" for note in self.notes)])


def evidence(
    model: Model,
    fit: Fit | None = None,
    method: str = "auto",
    *,
    backend: str = "native",
    seed: int | np.random.Generator | None = None,
) -> Evidence:
    """The log marginal likelihood of a model, with its standard error and a verdict.

    Args:
        model: what a call of a model function gave. Finite discrete latents are summed out.
        fit: a fit of this model by any back end. A method that needs one makes its own if not.
        method: "exact", "bridge", "smc", "importance", "laplace", "bic", or "elbo" for a lower
            bound. "auto" is exact where there is a closed form, and otherwise bridge sampling. If
            that is in doubt, or there are several modes, it makes independent estimates.
        backend: where a fit is made.
        seed: for that fit, and for the method's own draws.

    >>> @ub.model
    ... def coin(heads):
    ...     ub.observe("heads", dist.Binomial(20, ub.latent("p", dist.Beta(1, 1))), heads)
    >>> ub.evidence(coin(7))
    Log evidence of coin: -3.044522 (exact, reliable)
    """
    if not isinstance(method, str) or method not in METHODS:
        raise UnsupportedError(
            f"There is no evidence method {method!r}. {suggest(method, METHODS)}"
        )
    REGISTRY.get(backend)
    model = require_model(model)
    if model.is_imported:
        _require_normalized(model)
    return evidence_of(Job(model, fit, backend, resolve_seed(seed)), method)


def _require_normalized(model: Model) -> None:
    """Other libraries need no constants, so their users may not know that one is missing."""
    require_known_roles(model, "The evidence")
    if names := Basis.of(model).unnormalized:
        raise UnsupportedError(
            f"{model.name!r} has no evidence, since {names[0]!r} is improper or has an unknown "
            "normalising constant. Give it a proper prior of a named family, truncated if need be. "
            "Or use ub.compare, on models that share the term, so that its constant cancels."
        )


def evidence_of(job: Job, method: str) -> Evidence:
    require_known_roles(job.model, "The evidence")
    found, basis = estimate(job, method), Basis.of(job.model)
    if not found.log_evidence < math.inf and not found.faults:
        found = found.adding(faults=["The density has no finite integral. Use proper priors."])
    elif found.faults and basis.unnormalized and found.log_evidence < math.inf:
        found = found.adding(remarks=["Check too that the posterior has a finite integral."])
    notes = (*found.faults, *found.remarks, *[basis.caveat()] * bool(basis.unnormalized))
    return Evidence(
        found.log_evidence, found.se, found.method, not found.faults, notes, _basis=basis
    )


def bayes_factor(evidence_a: Evidence, evidence_b: Evidence) -> BayesFactor:
    """How many times more probable the data are under the first model than under the second.

    It refuses models of different data, and unknown constants that do not cancel.

    >>> @ub.model
    ... def coin(heads):
    ...     ub.observe("heads", dist.Binomial(20, ub.latent("p", dist.Beta(1, 1))), heads)
    >>> round(ub.bayes_factor(ub.evidence(coin(3)), ub.evidence(ub.fix(coin(3), p=0.5))).value, 1)
    43.8
    """
    for given in (evidence_a, evidence_b):
        if not isinstance(given, Evidence):
            raise ModelError(f"A result of ub.evidence is needed, not {type(given).__name__!r}.")
    a, b = evidence_a._basis, evidence_b._basis
    notes = require_comparable(a, b)
    log_value = evidence_a.log_evidence - evidence_b.log_evidence
    if math.isnan(log_value):
        raise ModelError(
            f"The evidences of {a.name!r} and {b.name!r} have no ratio: their logs are "
            f"{evidence_a.log_evidence} and {evidence_b.log_evidence}."
        )
    doubts = [
        f"The evidence of {x._basis.name!r} is not reliable. {x.notes[0]}"
        for x in (evidence_a, evidence_b)
        if not x.reliable
    ]
    se = math.hypot(evidence_a.se, evidence_b.se)
    return BayesFactor(log_value, se, not doubts, (*doubts, *notes), _names=_told_apart(a, b))


def _told_apart(a: Basis, b: Basis) -> tuple[str, str]:
    """Two models of one function are known by the latents that each lacks."""
    if a.name != b.name:
        return a.name, b.name

    def name(own: Basis, other: Basis) -> str:
        held = set(map(common_name, own.latents))
        lacking = [x for x in other.latents if common_name(x) not in held]
        return own.name + f" without {', '.join(lacking[:2])}" * bool(lacking)

    return name(a, b), name(b, a)


def _with_error(value: float, se: float) -> str:
    if not 0 < se < math.inf:
        return f"{value:.{6 if se == 0 else 2}f}"
    digits = min(max(1 - math.floor(math.log10(se)), 1), 6)
    return f"{value:.{digits}f} ± {se:.{digits}f}"


def _trust(result: Evidence | BayesFactor) -> str:
    return "reliable" if result.reliable else "NOT reliable"
