"""The log joint density, as a sum of named terms."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.density.incomplete import joined, parts_of
from unibayes.dist import Distribution
from unibayes.dist.base import Rule
from unibayes.dist.supports import Increasing, all_of
from unibayes.errors import ModelError, UnsupportedError, suggest
from unibayes.graph import Expr, Shape, Value, as_expr
from unibayes.graph.arrays import as_array, locate
from unibayes.language import Factor, Latent, Model, Outcome, Site


@dataclass(frozen=True, eq=False)
class Term:
    """One site's share of the log joint."""

    name: str
    dims: tuple[str, ...]
    is_likelihood: bool
    formula: Expr
    """A log density for each member of the batch, which is right wherever `rules` hold."""
    rules: tuple[Rule, ...] = ()
    rows: np.ndarray | None = None
    """If some members are missing, `formula` is a vector of those at these flat positions."""
    weights: np.ndarray | None = None
    """How many observations each element of `formula` is the sum of, unless it is one."""

    @property
    def count(self) -> int:
        """How many observations it holds."""
        return self.formula.size if self.weights is None else round(self.weights.sum())

    def per_observation(self) -> Expr:
        """`pointwise` for just one of each row's copies."""
        return self.pointwise() if self.weights is None else self.pointwise() / self.weights

    def pointwise(self) -> Expr:
        """The log density of each member of the batch, and -inf where a rule fails."""
        holds = all_of([rule.holds for rule in self.rules])
        return self.formula if holds is True else m.where(holds, self.formula, -math.inf)

    def total(self) -> Expr:
        """The sum of `pointwise`, or NaN. Checking the rules apart keeps them out of gradients."""
        penalties = (m.where(rule.holds, 0.0, -math.inf).sum() for rule in self.rules)
        return sum(penalties, self.formula.sum())


def density_term(
    site: Latent | Outcome, distribution: Distribution, x: Expr, *, check_support: bool = True
) -> Term:
    """The term of `x` under a distribution, for a site."""
    batch: Shape = x.shape[: x.ndim - len(distribution.event_shape)]
    with np.errstate(all="ignore"):
        formula = graph.broadcast(as_expr(distribution._log_density(x)), batch)
        rules = distribution._open_rules()
        if check_support:
            text = f"its value must be among {distribution.support}"
            rules.append(Rule(text, distribution._contains(x)))
    is_outcome = isinstance(site, Outcome)
    if isinstance(site, Latent) and site.ordered:
        formula = formula + log_orderings(site) / site.shape[-1]
        if check_support:
            increases = Increasing().contains(x)
            rules.append(
                Rule(
                    "it must increase", increases[..., None] if len(batch) == x.ndim else increases
                )
            )
    # An outcome was checked against what is known of its support when it was declared.
    live = tuple(rule for rule in rules if isinstance(rule.holds, Expr) and not rule.holds.is_known)
    return Term(site.name, site.dims[: len(batch)], is_outcome, formula, live)


def log_orderings(latent: Latent) -> float:
    """log K! for each ordered vector of a proper iid prior: what restricting it took away."""
    is_proper_iid = latent.ordered and latent.is_iid and latent.prior._is_normalized
    return math.lgamma(latent.shape[-1] + 1) if is_proper_iid else 0.0


def term_of(site: Latent | Outcome | Factor, *, check_support: bool = True) -> Term:
    """A site's term, in the model's latents. A transform may make a support's check needless."""
    if isinstance(site, Factor):
        return Term(site.name, site.dims, site.likelihood, site.value)
    if isinstance(site, Latent):
        return density_term(site, site.prior, site.value, check_support=check_support)
    if why := site.distribution._no_likelihood:
        raise UnsupportedError(f"This needs a likelihood, and the outcome {site.name!r} {why}.")
    if site.is_complete:
        return density_term(site, site.distribution, graph.constant(site.value, site.name))
    formula, rules, rows = joined(parts_of(site))
    batch = site.batch_shape
    if len(rows) < math.prod(batch):
        dims: tuple[str, ...] = (f"{site.name}_dim_observed",)
        weights = None if site.weights is None else site.weights.flat[rows]
        return Term(site.name, dims, True, formula, tuple(rules), rows, weights)
    rules = [Rule(text, holds.reshape(batch) if holds.ndim else holds) for text, holds in rules]
    dims = site.dims[: len(batch)]
    return Term(site.name, dims, True, formula.reshape(batch), tuple(rules), None, site.weights)


def terms(model: Model) -> list[Term]:
    """Every term of the log joint, in the order of declaration."""
    return [
        term_of(site)
        for site in model.sites
        if isinstance(site, Latent | Factor)
        or (isinstance(site, Outcome) and site.value is not None)
    ]


def count_observations(sites: Iterable[Site]) -> int:
    """How many observed terms these sites hold, or held before any marginalising."""
    count = 0
    for site in sites:
        if isinstance(site, Factor) and site.likelihood:
            count += site.value.size if site.joins is None else site.joins
        elif isinstance(site, Outcome) and site.value is not None:
            count += term_of(site).count
    return count


def why_no_likelihood(model: Model) -> str | None:
    """Which observed outcome has no tractable density, and what fits it; None if all have one."""
    for outcome in model.outcomes:
        if outcome.value is not None and (why := outcome.distribution._no_likelihood):
            return f"the outcome {outcome.name!r} {why}"
    return None


def require_likelihood(model: Model, call: str) -> None:
    """Refuse a call that needs a likelihood, naming the methods that do not."""
    if reason := why_no_likelihood(model):
        raise UnsupportedError(f"{call} needs a likelihood, and {reason}.")


def add_up(parts: list[Value]) -> Expr:
    return as_expr(sum(parts[1:], parts[0]) if parts else 0.0)


def or_minus_infinity(x: Expr) -> Expr:
    """NaN means that there is no density, as after a failed Cholesky factorisation."""
    return m.where(x == x, x, -math.inf)


def log_joint(model: Model) -> Expr:
    """The log joint density in the model's latents, with no Jacobian."""
    return or_minus_infinity(add_up([term.total() for term in terms(model)]))


def as_point(model: Model, values: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """A value for every latent, as float arrays of the right shapes. Deterministics are ignored."""
    names = {site.name for site in (*model.latents, *model.deterministics)}
    if unknown := [name for name in values if name not in names]:
        raise ModelError(
            f"{model.name!r} has no latent {unknown[0]!r}. {suggest(unknown[0], names)}"
        )
    point = {}
    for latent in model.latents:
        if latent.name not in values:
            raise ModelError(f"The point has no value for the latent {latent.name!r}.")
        value = as_array(values[latent.name], latent.name).astype(float)
        if not graph.fits(value.shape, latent.shape):
            raise ModelError(f"{latent.name!r} has the shape {latent.shape}, not {value.shape}.")
        point[latent.name] = np.array(np.broadcast_to(value, latent.shape))
    return point


def explain(model: Model, point: Mapping[str, np.ndarray]) -> str | None:
    """Which term is not finite at a point, and why; None if all are."""
    given = {latent.value: point[latent.name] for latent in model.latents}
    for term in terms(model):
        formula, *holds = graph.evaluate(
            [term.formula, *(rule.holds for rule in term.rules)], given
        )
        for rule, value in zip(term.rules, holds, strict=True):
            if not value.all():
                return (
                    f"the term {term.name!r} is -inf{_where(model, term, value == 0)}: {rule.text}"
                )
        if not np.isfinite(formula).all():
            bad = ~np.isfinite(formula)
            return f"the term {term.name!r} is {formula[bad][0]}{_where(model, term, bad)}"
    return None


def _where(model: Model, term: Term, bad: np.ndarray) -> str:
    """The first bad row of a term, counted as in the data, missing values and all."""
    if term.rows is None or not bad.ndim:
        return locate(bad)[1]
    whole = np.zeros(next(x.batch_shape for x in model.outcomes if x.name == term.name), dtype=bool)
    whole.flat[term.rows] = bad
    return locate(whole)[1]
