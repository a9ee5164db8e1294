"""The three ways to leave data out: a unit at a time, a fold at a time, and all the future."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from unibayes.analysis.crossval.likelihood import UnitLikelihood
from unibayes.analysis.crossval.posterior import sample, unknown_bounds
from unibayes.analysis.crossval.refits import MOST_REFITS, Fitting, Refits
from unibayes.analysis.crossval.rows import Rows
from unibayes.analysis.crossval.scores import Scores, average, leverages
from unibayes.analysis.crossval.units import Units
from unibayes.analysis.crossval.unseen import hides_mass
from unibayes.density import Settings
from unibayes.passes.marginalize import integrated
from unibayes.results import Fit

_MOST_STEPS_AT_ONCE = 500
# Of a term whose weights passed on their merits. Past a leverage of 0.5 they have no variance, and
# the luck that hides their tail also makes the leverage seem less.
_MOST_LEVERAGE, _MOST_VARIANCE = 0.4, 1.2
_FEWEST_SUSPECTS = 10
_SUSPECTS_BIAS = 2.0  # In Monte Carlo errors, as measured on normal models.
_NEAR_BOUND = 0.25  # In standard deviations of the bound.


def leave_one_out(refits: Refits, fit: Fit | None) -> Scores:
    """Reweight one fit for each unit, and refit for those whose weights fail."""
    rows, units = refits.rows, refits.units
    scores, risk = Scores.failed(len(units)), np.zeros(len(units))
    settings, fault = sample(
        rows.model, refits.backend, refits.context.seed, fit, integrated(rows.given)
    )
    if fault:
        refits.faults.append(f"The fit failed: {fault}. See ub.diagnose.")
        return scores
    likelihood = UnitLikelihood(rows, units)
    for block in likelihood.blocks(settings, np.arange(len(units))):
        found = average(block.log_likelihood, -block.log_likelihood, "psis")
        found.method[block.is_integrated] = "integrated"
        # A row that pins its own latent has weights whose tail no draw has seen.
        found.is_sound[block.has_own & ~block.is_integrated] = False
        scores[block.units], risk[block.units] = found, _risk(block.log_likelihood)
    scores.is_sound[units.codes[_holds_a_bound(rows, settings)]] = False
    rng = np.random.default_rng(refits.context.seed)
    scores.is_sound[hides_mass(likelihood, settings, scores.elpd, rng)] = False
    scores.is_sound[_lucky(scores.is_sound, risk)] = False
    scores.allow_for_bias(np.where(scores.is_sound & (risk > 1), _SUSPECTS_BIAS * scores.mcse, 0))

    poor = np.flatnonzero(~scores.is_sound)
    if len(poor) and refits.has_room(len(poor)):
        k, removals = scores.pareto_k.copy(), [units.only(unit) for unit in poor.tolist()]
        for unit, found in zip(poor, refits.score(removals, list(poor[:, None])), strict=True):
            scores[unit : unit + 1] = found
        poor = np.flatnonzero(~scores.is_sound)
        scores[poor] = refits.by_evidence([(units.only(unit),) * 2 for unit in poor.tolist()])
        scores.pareto_k[:] = k
    return scores


def leave_folds_out(refits: Refits, dealt: np.ndarray) -> Scores:
    """A score for each nonzero of `dealt`, which counts the copies of each unit in each fold."""
    units, (folds, members) = refits.units, np.nonzero(dealt)
    scores, removals = Scores.failed(len(folds)), [units.holding(counts) for counts in dealt]
    for fold, found in enumerate(refits.score(removals, list(map(np.flatnonzero, dealt)))):
        scores[folds == fold] = found
    poor = np.flatnonzero(~scores.is_sound)
    if refits.has_room(len(poor)):
        scores[poor] = refits.by_evidence(
            [(removals[folds[i]], units.only(members[i])) for i in poor]
        )
    return scores


def leave_future_out(refits: Refits, start: int, ahead: int) -> Scores:
    """log p(steps t to t + ahead - 1 | the steps before t), for each t from `start`.

    A fit to the past is weighted by the likelihood of each further step, and is made afresh when
    those weights fail (Bürkner, Gabry and Vehtari 2020).
    """
    units, end = refits.units, len(refits.units) - ahead + 1

    def between(first: int, last: int) -> np.ndarray:
        return np.where((first <= units.codes) & (units.codes < last), units.amounts, 0.0)

    scores, t = Scores.failed(end - start), start
    with refits.context.progress.task("Forecasting", end - start):
        while t < end:
            origins = range(t, min(t + _MOST_STEPS_AT_ONCE, end))
            (found,) = refits.run(_forward, [between(t, len(units))], [units], [origins], [ahead])
            if isinstance(found, str):
                refits.faults.append(f"The fit before step {t} failed: {found}. Raise `start`.")
                return scores
            scores[t - start : t - start + len(found.elpd)] = found
            refits.context.progress.advance(len(found.elpd) - 1)
            t += len(found.elpd)
    poor = np.flatnonzero(~scores.is_sound)
    if refits.has_room(len(poor)):
        scores[poor] = refits.by_evidence(
            [(between(t, len(units)), between(t, t + ahead)) for t in (start + poor).tolist()]
        )
    return scores


def _forward(task: tuple[Fitting, Units, range, int]) -> Scores | str:
    """The scores of the first origins, as far as one fit reaches; or what is wrong with the fit."""
    fitting, units, origins, ahead = task
    settings, fault = fitting.sample()
    if fault:
        return fault
    steps = np.arange(origins.start, origins.stop + ahead - 1)
    terms = np.empty((len(steps), settings.count))
    for block in UnitLikelihood(fitting.rows, units).blocks(settings, steps):
        terms[block.units - origins.start] = block.log_likelihood
    log_weights = np.pad(terms[: len(origins) - 1].cumsum(0), [(1, 0), (0, 0)])
    scores = average(sliding_window_view(terms, ahead, 0).sum(-1), log_weights, "psis")
    scores.method[0] = "refit"
    with np.errstate(invalid="ignore"):
        is_fresh = (special.softmax(log_weights, 1) ** 2).sum(1) < 2 / settings.count
    # Where the weights are still nearly equal, another fit would do no better.
    is_spent = ~(scores.is_sound | is_fresh)
    return scores[: is_spent.argmax()] if is_spent.any() else scores


@np.errstate(invalid="ignore")
def _risk(log_p: np.ndarray) -> np.ndarray:
    """Above 1 where the moments of a term say that its weights have a long tail."""
    return np.fmax(leverages(log_p) / _MOST_LEVERAGE, log_p.var(1) / _MOST_VARIANCE)


def _lucky(is_sound: np.ndarray, risk: np.ndarray) -> np.ndarray:
    """The units that seem to have passed only because no draw fell in their weights' tail.

    Those terms are all too high, so their errors add up. They are seldom more than those that fail.
    """
    failures = int(np.sum(~is_sound))
    room = np.clip(MOST_REFITS - failures, 0, max(failures, _FEWEST_SUSPECTS))
    suspects = np.flatnonzero(is_sound & (risk > 1))
    return suspects[np.argsort(-risk[suspects])[:room]]


def _holds_a_bound(rows: Rows, settings: Settings) -> np.ndarray:
    """The rows that an unknown bound of their support comes up against, as in Uniform(0, θ).

    Without such a row the posterior reaches where no draw is, and no weight can show it.
    """
    holds = np.zeros(len(rows), dtype=bool)
    for source, at in rows.split(np.arange(len(rows))):
        for bound in unknown_bounds(site := source.site):
            drawn = settings.evaluate(bound)
            gap = np.minimum(*(np.abs(site.value - end) for end in (drawn.min(0), drawn.max(0))))
            holds[at] |= (gap <= _NEAR_BOUND * drawn.std(0)).ravel()[source.positions]
    return holds
