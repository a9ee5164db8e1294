"""The outcomes that the estimators fit, and why they cannot fit others."""

import numpy as np

from unibayes import graph
from unibayes.algorithms.unnormalized_sample import Sample, as_unnormalized
from unibayes.density import Starts, why_no_likelihood
from unibayes.dist.unnormalized import Unnormalized
from unibayes.engine import Request
from unibayes.errors import DataError, ModelError, UnsupportedError
from unibayes.graph import Expr
from unibayes.language import Model, Outcome


def samples_of(model: Model) -> list[Sample]:
    return [Sample.of(outcome) for outcome in model.observed]


def any_point(model: Model) -> dict[Expr, np.ndarray]:
    """Values of the latents that have nothing special about them."""
    start = Starts(model.with_sites(model.latents)).draw([np.random.default_rng(0)])
    return {x.value: start[x.name][0] for x in model.latents}


def require_density_on_bounds(model: Model, sample: Sample) -> None:
    """Refuse a row that lies on a bound at which log f is infinite, as it is at a gamma's zero."""
    is_on_bound = ~sample.form.space.is_inside(sample.x) & sample.is_seen
    if is_on_bound.any():
        (log_f,) = graph.evaluate([sample.log_f(sample.x)], any_point(model))
        is_bad = is_on_bound & ~np.isfinite(log_f)
        if is_bad.any():
            raise DataError(
                f"The outcome {sample.name!r} is on a bound in row {is_bad.argmax()}, where its "
                "log density is not finite. Leave that row out, or use ScoreMatching."
            )


def why_not_fitted(model: Model, request: Request) -> str | None:
    """Why none of the estimators can fit a model, or None if they can."""
    outcomes = model.observed
    if not outcomes:
        return "it observes no outcome"
    for outcome in outcomes:
        if why := _why_not_sample(outcome):
            return f"the outcome {outcome.name!r} {why}"
    if factors := [factor.name for factor in model.factors if factor.likelihood]:
        return (
            f"the likelihood factor {factors[0]!r} is no density of an outcome. Write it as a "
            "dist.Unnormalized"
        )
    if discrete := [latent.name for latent in model.latents if latent.is_discrete]:
        return (
            f"the latent {discrete[0]!r} is discrete. Sum it out inside the log density, or set "
            "it with ub.fix"
        )
    used = set(graph.variables([x for outcome in outcomes for x in outcome.expressions()]))
    if unused := [x.name for x in model.latents if x.value not in used and x.value.size]:
        other = "" if why_no_likelihood(model) else ", or use NUTS"
        return (
            f"it ignores priors, and no outcome uses {unused[0]!r} directly. Set it with "
            f"ub.fix{other}"
        )
    shaping = set(graph.variables([x for outcome in outcomes for x in _shaping_terms(outcome)]))
    if idle := [x.name for x in model.latents if x.value not in shaping and x.value.size]:
        return (
            f"{idle[0]!r} only adds a constant to the log density, which cancels against log Z. "
            "Leave it out; NCE and ub.log_partition give log Z themselves"
        )
    return None


def why_no_score_matching(model: Model, request: Request) -> str | None:
    if discrete := [x.name for x in model.observed if x.distribution.support.is_discrete]:
        return (
            f"the outcome {discrete[0]!r} is discrete, so its log density has no slope. Use NCE "
            "or ContrastiveDivergence"
        )
    return why_not_fitted(model, request)


def _shaping_terms(outcome: Outcome) -> list[Expr]:
    """The terms of the sum that is log f, without those that are the same for every value."""
    form = as_unnormalized(outcome)._form
    order = graph.topological([form.log_f])
    varying, terms = graph.depends_on(order, [form.x]), {form.log_f}
    for node in reversed(order):
        if node in terms and node.op in ("add", "subtract", "negative"):
            terms.remove(node)
            terms.update(node.args)
    return list(terms & varying)


def _why_not_sample(outcome: Outcome) -> str | None:
    d = outcome.distribution
    if isinstance(d, Unnormalized):
        return None
    if d._no_likelihood:
        return d._no_likelihood
    if outcome.upper is not None:
        return "is censored. Use MLE or NUTS"
    try:
        as_unnormalized(outcome)
    except (ModelError, UnsupportedError):
        return (
            f"is a {type(d).__name__}, whose values are not independent rows of real numbers "
            "between known bounds, or from a short list. Use MLE or NUTS"
        )
    return None
