"""A model with some of its latents integrated out."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Self

import numpy as np

from unibayes import dist, graph
from unibayes.cache import per_model
from unibayes.density import term_of
from unibayes.density.terms import count_observations
from unibayes.errors import UnsupportedError
from unibayes.graph import Expr
from unibayes.graph.spans import spans_of
from unibayes.language import Factor, Latent, Model, Outcome, Site, require_model
from unibayes.language.model import Change
from unibayes.passes.conjugacy.continuous import Continuous
from unibayes.passes.conjugacy.discrete import Discrete
from unibayes.passes.conjugacy.elements import blame, children, used_by
from unibayes.passes.fix import hold_fixed
from unibayes.passes.rewrite import Rewrite, Values
from unibayes.passes.series.gaussian_states import GaussianStates, has_series
from unibayes.passes.series.hidden_chain import HiddenChain
from unibayes.passes.series.innovations import is_gaussian

Step = Continuous | Discrete | GaussianStates | HiddenChain
_DRAWS_OF_NO_LATENTS = 4000


@dataclasses.dataclass(frozen=True, eq=False)
class Marginal(Rewrite):
    """A model with latents integrated out. Each step is the full conditional of some of them."""

    steps: Sequence[Step] = ()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Marginalized(Model):
    """A model with latents integrated out, which keeps the model that has them and its outcomes."""

    whole: Model = dataclasses.field(kw_only=True)


@dataclasses.dataclass(frozen=True, eq=False)
class Integral(Factor):
    """What is left of some outcomes' terms when latents are integrated out."""

    left_out: Expr | None = None
    """log p(y[i] | the other rows) for each observed row of the one outcome, if that is known."""

    def changed(self, change: Change) -> Self:
        left_out = None if self.left_out is None else change(self.left_out)
        return dataclasses.replace(super().changed(change), left_out=left_out)

    def expressions(self) -> list[Expr]:
        return [self.value] if self.left_out is None else [self.value, self.left_out]


def marginalize(model: Model, names: str | Iterable[str]) -> Model:
    """A new model in which the named latents are integrated out exactly, constants included.

    They may be conjugate, linear Gaussian, or discrete with finitely many values. A series goes by
    the Kalman filter or the forward algorithm, in time that is linear in its length. The new model
    is still one of the same outcomes: it can be compared, cross-validated and used to predict.
    `ub.recover` draws the latents, and the deterministics that use them, back into its fit.

    >>> @ub.model
    ... def coin(heads):
    ...     ub.observe("heads", dist.Binomial(9, ub.latent("p", dist.Beta(1, 1))), heads)
    >>> round(float(np.exp(ub.log_density(ub.marginalize(coin(7), "p"), {}))), 6)
    0.1
    """
    return eliminate(model, names).model


def eliminate(model: Model, names: str | Iterable[str]) -> Marginal:
    """The pass behind `marginalize`."""
    original = model = require_model(model)
    chosen = {model.latent(name) for name in ([names] if isinstance(names, str) else names)}
    latents = [latent for latent in model.latents if latent in chosen]
    steps: list[Step] = []
    try:
        _require_whole(model, latents)
        # Continuous ones go first: a sum over a discrete latent would hide their conjugacy.
        if continuous := [latent for latent in latents if not latent.is_discrete]:
            _require_whole(model, continuous)
            steps, model = _without_continuous(model, continuous)
        for latent in reversed(latents):
            if latent.is_discrete:
                steps.append(_discrete_step(model, model.latent(latent.name)))
                model = _without(model, steps[-1])
    except UnsupportedError as error:
        listed = ", ".join(repr(latent.name) for latent in latents)
        raise UnsupportedError(
            f"{listed} cannot be integrated out of {model.name!r} exactly: {error}."
        ) from None
    if steps and not isinstance(model, Marginalized):
        fields = {field.name: getattr(model, field.name) for field in dataclasses.fields(Model)}
        model = Marginalized(**fields, whole=original)
    return Marginal(original, model, steps)


@per_model
def without_series(model: Model) -> Rewrite:
    """The model without its latent series, where a filter integrates them out and that pays.

    A lone normal `Markov` of the user's own stays, since samplers whiten it exactly.
    """
    series = [x for x in model.latents if isinstance(x.prior, dist.Markov)]
    normal = [x for x in series if is_gaussian(x.prior) and x.noncentered is None]
    if len(normal) == 1 and type(normal[0].prior) is dist.Markov and len(normal[0].shape) == 1:
        normal = []
    has_chain = any(latent.is_discrete for latent in series)
    for chosen in filter(None, ([x for x in model.latents if x.is_discrete] * has_chain, normal)):
        with suppress(UnsupportedError):
            marginal = eliminate(model, [latent.name for latent in chosen])
            if not isinstance(marginal.steps[0], Continuous):
                return marginal
    return Rewrite(model, model)


def _without_continuous(model: Model, latents: list[Latent]) -> tuple[list[Step], Model]:
    """By the Kalman filter where there is a series, and failing that as one conjugate system."""
    normal, refusal = [x for x in latents if is_gaussian(x.prior)], None
    if has_series(model, normal):
        try:
            _require_whole(model, normal)
            steps: list[Step] = [GaussianStates(model, normal)]
            rest = _without(model, steps[0])
            if others := [x for x in latents if x not in normal]:
                steps.append(Continuous(rest, others))
                rest = _without(rest, steps[1])
        except UnsupportedError as error:
            refusal = error
        else:
            return steps, rest
    try:
        step = Continuous(model, latents)
    except UnsupportedError as error:
        raise refusal or error from None
    return [step], _without(model, step)


def _discrete_step(model: Model, latent: Latent) -> Step:
    """A chain is tried first for a series, and last for any other latent."""
    ways: list[type[Discrete | HiddenChain]] = [Discrete, HiddenChain]
    first, second = ways[::-1] if isinstance(latent.prior, dist.Markov) else ways
    try:
        return first(model, latent)
    except UnsupportedError:
        with suppress(UnsupportedError):
            return second(model, latent)
        raise


def whole_model(model: Model) -> Model:
    """The model before anything was integrated out of it, with what has been fixed since."""
    if not isinstance(model, Marginalized):
        return model
    latents = {latent.name for latent in model.whole.latents}
    values = {x.name: x.value.detail.array for x in model.data if x.name in latents}
    return hold_fixed(model.whole, values).model if values else model.whole


def integrated(model: Model) -> list[str]:
    """The names of the latents that were integrated out."""
    kept = {latent.name for latent in model.latents}
    return [latent.name for latent in whole_model(model).latents if latent.name not in kept]


def for_leave_one_out(
    model: Model, draws: Mapping[str, np.ndarray], rng: np.random.Generator
) -> tuple[Model, Values]:
    """A model with a likelihood term for each row given the others, and its draws by chain.

    An integral joins rows. Where it cannot set them apart, its latents are drawn back.
    """
    integrals = [site for site in model.sites if isinstance(site, Integral)]
    if not integrals:
        return model, dict(draws)
    whole = whole_model(model)
    if all(site.left_out is not None for site in integrals):
        outcomes = {outcome.name: outcome for outcome in whole.outcomes}
        by_row: dict[Site, Site] = {site: _by_row(site, outcomes[site.name]) for site in integrals}
        return model.with_sites(by_row.get(site, site) for site in model.sites), dict(draws)
    lead = next((draws[x.name].shape[:2] for x in model.latents), (1, _DRAWS_OF_NO_LATENTS))
    count = lead[0] * lead[1]
    flat = {x.name: draws[x.name].reshape(count, *x.shape) for x in model.latents}
    restored = eliminate(whole, integrated(model)).restore(flat, count, rng)
    return whole, {name: x.reshape(lead + x.shape[1:]) for name, x in restored.items()}


def _by_row(integral: Integral, outcome: Outcome) -> Factor:
    assert integral.left_out is not None
    term = term_of(outcome)
    return Factor(outcome.name, term.dims, integral.left_out.reshape(term.formula.shape), True)


def _require_whole(model: Model, latents: Sequence[Latent]) -> None:
    """Refuse what would leave a prior inside the likelihood, or hide that one is improper."""
    for site in children(model, latents):
        if isinstance(site, Latent) and site not in latents:
            parent = used_by(site.expressions(), latents)[0].name
            raise blame(site, f"it would lose its prior, which depends on {parent!r}")
        if isinstance(site, Factor) and not site.likelihood:
            raise blame(site, "it changes the prior by an unknown constant")
        if isinstance(site, Outcome) and (why := site.distribution._no_likelihood):
            raise blame(site, f"it {why}")
        if isinstance(site, Outcome) and not site.distribution._is_normalized:
            raise blame(site, "it is not normalised")
    for latent in latents:
        if not latent.prior._is_normalized:
            raise blame(latent, "it is not normalised")


def _without(model: Model, step: Step) -> Model:
    gone = graph.depends_on(
        graph.topological(model._expressions()), (x.value for x in step.latents)
    )
    sites: list[Site] = [
        site
        for site in model.sites
        if site not in step.sites and gone.isdisjoint(site.expressions())
    ]
    # Latents with no outcome below them integrate to one.
    if names := [site.name for site in step.sites if not isinstance(site, Latent)]:
        value = step.log_integral()
        # A name that was just freed cannot clash with another.
        dims, joins = (f"{names[0]}_term",) * value.ndim, count_observations(step.sites)
        sites.append(Integral(names[0], dims, value, True, joins, _left_out(step, value)))
        coords = {f"{names[0]}_term": np.arange(value.size)} if value.ndim else {}
        model = dataclasses.replace(model, coords={**model.coords, **coords})
    return model.with_sites(sites)


def _left_out(step: Step, terms: Expr) -> Expr | None:
    """Where each row has a discrete label of its own, the sum over that label is the row's term."""
    match step.sites:
        case [Latent() as latent, Outcome(weights=None) as outcome] if isinstance(step, Discrete):
            ((first, last),) = spans_of([term_of(outcome).pointwise().ravel()], latent.value)
            are_own = np.array_equal(first, last) and len(np.unique(last)) == len(last)
            if are_own and terms.size == latent.value.size:
                return terms[last.astype(np.int64)]
    return None
