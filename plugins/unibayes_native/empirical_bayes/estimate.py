"""Empirical Bayes, or type-II maximum likelihood (Berger 1985, section 3.5.4).

    φ̂ = argmax ∫ p(y | u, φ) p(u | φ) du,    and then    u ~ p(u | y, φ̂).

The integral is taken as it is for maximum likelihood. Where it is not exact, u is drawn by a
sampler, whose draws also check the approximation and correct it.
"""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from unibayes.algorithms.likelihood.laplace import LaplaceMarginal
from unibayes.algorithms.likelihood.marginal import integrate_effects
from unibayes.algorithms.likelihood.mixed_model import Maximum
from unibayes.algorithms.optimize.multistart import Search, search
from unibayes.algorithms.optimize.point_estimates import standard_errors
from unibayes.engine import NUTS, REGISTRY, Context, Draws
from unibayes.engine.requests import EmpiricalBayes
from unibayes.engine.requests.optimization import RESTARTS
from unibayes.errors import InferenceError, ModelError, UnsupportedError
from unibayes.inference.chains import run_chains
from unibayes.language import Latent, Model
from unibayes.numerics.convergence import convergence
from unibayes.passes.conjugacy.elements import used_by
from unibayes.passes.fix import hold_fixed
from unibayes.passes.likelihood import without_priors
from unibayes.passes.marginalize import eliminate
from unibayes.passes.random_effects import random_effects
from unibayes.passes.rewrite import Rewrite, Values
from unibayes.results import Problem
from unibayes.results.diagnosis import LEAST_ESS, MOST_R_HAT
from unibayes_native.empirical_bayes.boundary import Wall
from unibayes_native.empirical_bayes.correction import Gap, corrected
from unibayes_native.target import target_of

_CHAINS = 4
_LEAST_DRAWS = 1000
_SHIFT_SOUGHT, _MOST_SHIFT = 0.1, 0.5  # In standard errors of the estimate.
_MOST_CORRECTIONS = 8


def run(model: Model, request: EmpiricalBayes, context: Context) -> Draws:
    context.require_no_executor("Empirical Bayes")
    chosen = _maximized(model, request.maximize)
    others = [x for x in model.latents if x.name not in chosen]
    names, count = [x.name for x in others], request.draws
    integral = integrate_effects(_objective_model(model, others, request.use_prior), names)
    exact, rest = integral.exact, integral.rest
    wall = Wall(exact.steps, [exact.model.latent(name) for name in chosen])
    integration, starting = dict.fromkeys(names, "exact"), _starting(model, context, chosen)
    if integral.mixed:
        best = integral.mixed.maximize(None, request.nodes, starting)
        if best.missed:  # The draws that would correct it may keep to one mode too.
            best.require_accurate()
        found, problems = best.search, best.problems
        integration |= dict.fromkeys(rest, best.integration)
    else:
        marginal, best, problems = wall.around(exact.model), None, []
        found = search(marginal, target_of(marginal, jacobian=False), RESTARTS, starting)
    problems = _mode_problems(found, wall, request.use_prior) + problems
    attrs = found.attrs | {"maximized": chosen, "integration": integration}

    def given(found: Search) -> tuple[Rewrite, Rewrite]:
        fixed = hold_fixed(model, found.values)
        return fixed, eliminate(fixed.model, [name for name in names if name not in rest])

    def sampled(found: Search) -> tuple[Values, list[Problem]]:
        return _sampled(given(found)[1].model, count, _starting(model, context, rest))

    (rng,), values, trace = context.generators(1, stream=2), Values(), found.trace_group(model)
    if best and best.integration == "exact":
        values = _normal_draws(best, count, rng)
    elif best:
        found, drawn, doubts, checks = _checked(best, sampled, request.nodes is None)
        kept = np.linspace(0, len(drawn[rest[0]]) - 1, count).astype(int)
        values = {name: value[kept] for name, value in drawn.items()}
        attrs |= {"nodes": best.objective.nodes, **checks}
        problems += doubts
    fixed, summed = given(found)
    values = fixed.restore(summed.restore(values, count, rng), count, rng)

    note = f"{rest} were integrated out by Laplace's method, not exactly"
    if attrs.get("corrections"):
        note += "; draws then moved the estimate to the exact maximum"
    return Draws(
        {name: value[None] for name, value in values.items()},
        attrs=attrs,
        notes=[note] * ("laplace" in integration.values()),
        problems=problems,
        groups={"optimization": trace, "standard_errors": standard_errors(found, model)},
    )


def _starting(model: Model, context: Context, names: Collection[str]) -> Context:
    init = {model.latent(name).name: value for name, value in (context.init or {}).items()}
    return dataclasses.replace(context, init={x: init[x] for x in init if x in names})


def _maximized(model: Model, names: Sequence[str] | None) -> list[str]:
    if names is None:
        random = random_effects(model, None)
        names = [x.name for x in model.latents if x.name not in random]
        if not random or not names:
            raise ModelError(f"Name the latents of {model.name!r} to maximise, with `maximize=`.")
    chosen = {model.latent(name) for name in names}
    others = [x for x in model.latents if x not in chosen]
    for latent in chosen:
        if latent.is_discrete:
            raise UnsupportedError(
                f"{latent.name!r} is discrete, so it cannot be maximised. Leave it out of "
                "`maximize`, or set each of its values with ub.fix and compare the models."
            )
        if parents := used_by(latent.expressions(), others):
            raise UnsupportedError(
                f"The prior of {latent.name!r} depends on {parents[0].name!r}, which would be "
                "integrated out. Maximise both, or neither."
            )
    return [x.name for x in model.latents if x in chosen]


def _objective_model(model: Model, others: list[Latent], use_prior: bool) -> Model:
    """A model whose log joint has the priors that count."""
    for factor in model.factors:
        if not factor.likelihood and not use_prior and (held := used_by([factor.value], others)):
            raise UnsupportedError(
                f"The prior factor {factor.name!r} leaves the prior of {held[0].name!r} with an "
                "unknown constant, so there is no marginal likelihood. Use `use_prior=True`."
            )
    return model if use_prior else without_priors(model, [x.name for x in others])


def _mode_problems(found: Search, wall: Wall, use_prior: bool) -> list[Problem]:
    surface = "marginal posterior" if use_prior else "marginal likelihood"
    if found.faults and (pooled := wall.reached(found.values)):
        cause = (
            f"the mode of the {surface} is on a boundary, where the prior of {pooled} closes in on "
            "a point: the data vary no more than chance allows, and the draws are too certain"
        )
        return [Problem(pooled[-1], cause, "Pool the groups, or use NUTS on the whole model")]
    if any(fault.kind == "boundary" for fault in found.faults):  # Rounding makes corners there.
        found = dataclasses.replace(found, faults=[x for x in found.faults if x.kind != "corner"])
    return found.problems(surface)


def _normal_draws(best: Maximum, count: int, rng: np.random.Generator) -> Values:
    assert isinstance(best.objective, LaplaceMarginal)
    mode = best.objective.mode(best.search.best.x)
    assert mode is not None
    joint, points = best.objective.joint, np.tile(mode.x, (count, 1))
    noise = rng.standard_normal((joint.pattern.size, count))
    points[:, joint.outer :] += mode.factor.colour(noise).T
    return {name: value for name, value in joint.values(points).items() if name in joint.names}


def _sampled(model: Model, count: int, context: Context) -> tuple[Values, list[Problem]]:
    """Draws of every latent by the default fit, with the chains end to end."""
    request = NUTS(draws=max(count, _LEAST_DRAWS), chains=_CHAINS)
    chains = run_chains(REGISTRY.get("native"), model, request, context)
    if chains.interrupted:
        raise KeyboardInterrupt
    names = [latent.name for latent in model.latents]
    drawn = {name: np.concatenate(chains.values[name]) for name in names}
    return drawn, [*(Problem(*x) for x in chains.problems), *_sampling_problems(chains, names)]


def _sampling_problems(chains: Draws, names: list[str]) -> Iterator[Problem]:
    remedy = "Set the maximised values with ub.fix, and run NUTS on that model for longer"
    if diverged := int(chains.stats["diverging"].sum()):
        yield Problem(names[0], f"{diverged} transitions diverged while it was drawn", remedy)
    for name in names:
        draws = chains.values[name]
        elements = np.moveaxis(draws.reshape(*draws.shape[:2], -1), -1, 0)
        numbers = convergence(elements[np.ptp(elements, axis=(1, 2)) > 0])
        if (numbers.r_hat > MOST_R_HAT).any() or (numbers.ess_bulk < LEAST_ESS).any():
            yield Problem(name, "the chains that drew it did not mix", remedy)


def _checked(
    best: Maximum, sampled: Callable[[Search], tuple[Values, list[Problem]]], may_correct: bool
) -> tuple[Search, Values, list[Problem], dict[str, float]]:
    """The estimate, draws of the effects given it, their problems, and what was measured."""
    drawn, doubts = sampled(best.search)
    if best.search.faults:
        return best.search, drawn, doubts, {}
    gap, corrections = Gap.of(best, drawn), 0
    is_settled = may_correct and best.integration == "quadrature" and not best.problems
    while may_correct and not is_settled and gap.sure_shifts.max() > _SHIFT_SOUGHT:
        better = corrected(best, gap)
        if better.search.faults or corrections == _MOST_CORRECTIONS:
            if gap.sure_shifts.max() < _MOST_SHIFT:
                break
            name, cause, remedy, _ = _poor_approximation(best, gap)
            raise InferenceError(f"For {name!r}, {cause}, and draws do not lead there. {remedy}.")
        best, corrections = better, corrections + 1
        drawn, doubts = sampled(best.search)
        gap = Gap.of(best, drawn)
    if not is_settled and gap.sure_shifts.max() > _MOST_SHIFT:
        doubts.append(_poor_approximation(best, gap))
    checks = {
        "objective": float(best.objective.value(best.search.best.x[None])[0]),
        "laplace_error": float(gap.shifts.max()),
        "corrections": corrections,
    }
    return best.search, drawn, doubts, checks


def _poor_approximation(best: Maximum, gap: Gap) -> Problem:
    method = "Laplace's method" if best.integration == "laplace" else "quadrature"
    worst = gap.sure_shifts.argmax()
    cause = (
        f"{method} is poor here: the exact marginal likelihood's maximum is about "
        f"{gap.shifts[worst]:.1f} standard errors away"
    )
    return Problem(best.search.space.labels[worst], cause, "Use NUTS on the whole model")
