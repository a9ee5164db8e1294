"""Conjugate pairs: what each term adds to the parameters of a latent's prior.

| Prior | Term | Added |
|---|---|---|
| Beta | Bernoulli, Binomial, of p or 1 - p | successes, failures |
| Dirichlet | Categorical, Multinomial | counts |
| Gamma of u, InverseGamma of 1 / u | Poisson(c u) | y, c |
| | Exponential, Gamma(k), of rate c u | k, c y |
| | a normal of precision ∝ u | dimensions / 2, zᵀz / 2 |
| Wishart, InverseWishart | MvNormal | 1, z zᵀ |

Here z is the standardised residual when the latent is one. The parameters are expressions in the
other latents, so each result is a full conditional.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from unibayes import dist, graph
from unibayes import math as m
from unibayes.dist import Distribution
from unibayes.dist.special import square
from unibayes.graph import Expr, Shape, Value, as_expr
from unibayes.graph.numbers import numbers_of
from unibayes.language import Latent, Outcome
from unibayes.passes.conjugacy.elements import (
    Mismatch,
    at,
    filled,
    first_elements,
    law_of,
    observed,
    used_by,
)
from unibayes.passes.conjugacy.log_odds import chance_of
from unibayes.passes.conjugacy.powers import element_of_events, power_of


def _scales(exponent: float) -> dict[type, float]:
    return {dist.Gamma: exponent, dist.InverseGamma: -exponent}


# For a parameter of a term, the families of prior that suit it and the power that each must have.
_PAIRS: dict[tuple[type, str], dict[type, float]] = {
    (dist.Bernoulli, "p"): {dist.Beta: 1},
    (dist.Binomial, "p"): {dist.Beta: 1},
    (dist.Categorical, "p"): {dist.Dirichlet: 1},
    (dist.Multinomial, "p"): {dist.Dirichlet: 1},
    (dist.Poisson, "rate"): _scales(1),
    (dist.Exponential, "rate"): _scales(1),
    (dist.Gamma, "rate"): _scales(1),
    (dist.Normal, "scale"): _scales(-0.5),
    (dist.MvNormal, "chol"): _scales(-0.5),
    (dist.MvNormal, "cov"): _scales(-1) | {dist.InverseWishart: 1},
    (dist.MvNormal, "precision"): _scales(1) | {dist.Wishart: 1},
}
_FAMILIES = {family for families in _PAIRS.values() for family in families}


def prior_of(latent: Latent) -> Any:
    """The latent's prior as a member of a conjugate family."""
    prior: Any = latent.prior
    if latent.ordered:
        raise Mismatch("it is ordered")
    if type(prior) is dist.Exponential:
        return dist.Gamma(1.0, rate=prior.rate)
    if type(prior) in (dist.Uniform, dist.Flat):
        if np.all(numbers_of(prior.lower) == 0) and np.all(numbers_of(prior.upper) == 1):
            return dist.Beta(1.0, 1.0)
    elif type(prior) in (dist.Jeffreys, dist.Reference):
        if prior._is_for_a_chance:
            return dist.Beta(0.5, 0.5)
    elif type(prior) in _FAMILIES:
        return prior
    raise Mismatch(f"{type(prior).__name__} is not a conjugate prior")


class Link(NamedTuple):
    """How a term uses the conjugate latents."""

    latents: list[Latent]
    which: Expr
    """The number of the element that each member of the batch uses; negative for none."""
    unit: Any
    """The term's distribution with those latents set to one, or to the identity matrix."""
    is_complement: Expr | None = None
    """For a chance, where the term has 1 - p in the place of p."""

    @property
    def is_of_matrices(self) -> bool:
        return len(self.latents[0].prior.event_shape) == 2

    def oriented(self, a: Value, b: Value) -> tuple[Value, Value]:
        """Something of successes and of failures, exchanged where the term has 1 - p."""
        if self.is_complement is None:
            return a, b
        return m.where(self.is_complement, b, a), m.where(self.is_complement, a, b)


class Conjugates:
    """Latents with conjugate priors, whose elements are numbered in one sequence."""

    def __init__(self, latents: Sequence[Latent]) -> None:
        self.latents = list(latents)
        self.starts = first_elements(latents, (math.prod(x.batch_shape) for x in latents))
        self.units = {
            x.value: filled(np.eye(x.shape[-1]) if len(x.prior.event_shape) == 2 else 1.0, x.shape)
            for x in latents
        }

    def link(self, law: Any) -> Link | None:
        """How a distribution uses the latents, if it does; a Mismatch unless it is conjugate."""
        if not (latents := used_by(law._expressions(), self.latents)):
            return None
        law = _in_conjugate_parameters(law)
        keys = [key for key, value in law.parameters.items() if used_by([value], latents)]
        for latent in latents:
            family = type(prior_of(latent))
            for key in keys or ["parameters"]:
                if family not in _PAIRS.get((type(law), key), ()):
                    raise Mismatch(
                        f"the {family.__name__} prior of {latent.name!r} is not conjugate to "
                        f"{type(law).__name__}'s {key}"
                    )
        (key,) = keys
        value, ranks = getattr(law, key), {len(x.prior.event_shape) for x in latents}
        if len(ranks) > 1:
            raise Mismatch(f"its {key} mixes latent numbers and latent matrices")
        is_chance = key == "p" and ranks == {0}
        count = sum(x.value.size for x in self.latents) if is_chance else None
        power = power_of(value, {x: self.starts[x] for x in latents}, count)
        for latent in latents:
            needed = _PAIRS[type(law), key][type(prior_of(latent))]
            if key == "p" and not power.is_bare:
                raise Mismatch(f"its p must be {latent.name!r} itself")
            if power.exponent != needed:
                raise Mismatch(
                    f"its {key} goes as {latent.name} ** {power.exponent:g}, where a conjugate "
                    f"one goes as {latent.name} ** {needed:g}"
                )
        which = element_of_events(power.which, law._constraints()[key].event_rank, ranks == {0})
        if count is None or not np.any(numbers_of(flips := which >= count) != 0):
            return Link(latents, which, at(law, self.units))
        return Link(latents, which - count * flips, at(law, self.units), flips)

    def added(self, latent: Latent, evidence: Sequence[tuple[Link, list[Expr]]]) -> list[Expr]:
        """The statistics of these terms, summed for each element of the latent."""
        event, start = latent.prior.event_shape, self.starts[latent]
        first, last = filled(0.0, latent.batch_shape), filled(0.0, latent.shape)
        for link, (a, b) in evidence:
            if latent in link.latents:
                first = first + _tally(a, link.which, latent, start, ())
                last = last + _tally(b, link.which, latent, start, event)
        return [first, last]

    def updated(self, latent: Latent, evidence: Sequence[tuple[Link, list[Expr]]]) -> Distribution:
        """The latent's prior, with the statistics of these terms added."""
        prior, (first, last) = prior_of(latent), self.added(latent, evidence)
        match prior:
            case dist.Beta():
                return prior._with({"a": prior.a + first, "b": prior.b + last})
            case dist.Dirichlet():
                return prior._with({"concentration": prior.concentration + last})
            case dist.Gamma():
                return prior._with({"shape": prior.shape + first, "rate": prior.rate + last})
            case dist.InverseGamma():
                return prior._with({"shape": prior.shape + first, "scale": prior.scale + last})
            case dist.InverseWishart():
                return prior._with({"df": prior.df + first, "scale": prior.scale + last})
        scale = inverse(inverse(as_expr(prior.scale)) + last)
        return prior._with({"df": prior.df + first, "scale": scale})


def _in_conjugate_parameters(law: Any) -> Any:
    """The same distribution, by the parameter that the table of pairs names."""
    if type(law) is dist.MvNormal and getattr(law.chol, "op", None) == "cholesky":
        return law._with({"cov": law.chol.args[0], "chol": None})
    if type(law) is dist.Poisson and law.rate is None:
        return law._with({"rate": m.exp(law.log_rate), "log_rate": None})
    if type(law) is dist.Categorical and law.p is None:  # It must prove to be a Dirichlet's own.
        return law._with({"p": m.exp(law.logits), "logits": None})
    if type(law) in (dist.Bernoulli, dist.Binomial) and (p := chance_of(law.logits)) is not None:
        return law._with({"p": p, "logits": None})
    return law


def statistics(site: Latent | Outcome, link: Link) -> list[Expr]:
    """What each member of a term's batch adds to the two parameters of the prior."""
    (y, is_there), law, batch = observed(site), link.unit, site.batch_shape
    values: tuple[Value, Value]
    match law_of(site):
        case dist.Bernoulli():
            values = link.oriented(y, 1 - y)
        case dist.Binomial():
            values = link.oriented(y, law.n - y)
        case dist.Categorical():
            values = 0.0, y[..., None] == np.arange(law.p.shape[-1])
        case dist.Multinomial():
            values = 0.0, y
        case dist.Poisson():
            values = y, law.rate
        case dist.Exponential():
            values = 1.0, law.rate * y
        case dist.Gamma():
            values = law.shape, law.rate * y
        case dist.Normal():
            values = 0.5, square(law._z(y)) / 2
        case _ if link.is_of_matrices:
            z = law._z(y)
            values = 1.0, z[..., :, None] * z[..., None, :]
        case _:
            values = y.shape[-1] / 2, square(law._z(y)).sum(-1) / 2
    event = link.latents[0].prior.event_shape
    parts = [filled(values[0], batch), filled(values[1], batch + event)]
    if is_there is None:
        return parts
    return [graph.times(x, is_there.reshape(batch + (1,) * (x.ndim - len(batch)))) for x in parts]


def _tally(values: Expr, which: Expr, latent: Latent, start: int, event: Shape) -> Expr:
    """The sum of `values` for each element of the latent."""
    count, rank = math.prod(latent.batch_shape), values.ndim - len(event)
    aligned = (1,) * (rank - which.ndim) + which.shape
    values = values.sum(tuple(axis for axis in range(rank) if aligned[axis] == 1))
    # The first and last rows take what belongs to no latent, or to another.
    rows = m.clip(which.ravel() - start + 1, 0, count + 1)
    totals = graph.scatter(values.reshape(which.size, *event), rows, count + 2)
    return totals[1:-1].reshape(latent.batch_shape + event)


def inverse(matrix: Expr) -> Expr:
    """The inverse of a positive definite matrix, which stays symmetric."""
    root = graph.solve_triangular(graph.cholesky(matrix), as_expr(np.eye(matrix.shape[-1])), True)
    return root.mT @ root
