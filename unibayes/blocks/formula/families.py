"""The families of a formula, in one table: each one's link, other parameters and distribution."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from unibayes import dist
from unibayes import math as m
from unibayes.blocks.declaring import sd_prior
from unibayes.dist import Distribution
from unibayes.graph import Value


class Parameter(NamedTuple):
    """A parameter beside the mean."""

    prior: Callable[[float], Distribution]
    """Its default prior when it is constant, given the outcome's spread."""
    inverse_link: Callable[[Value], Value]
    """For when it has a formula."""
    usual: Callable[[float], float]
    """Where that formula's intercept is thought to lie, given the outcome's spread."""


def _positive(log_median: float, log_sd: float) -> Parameter:
    return Parameter(lambda _: dist.LogNormal(log_median, log_sd), m.exp, lambda _: log_median)


_SCALE = Parameter(sd_prior, m.exp, m.log)
# Above 1, so that the mean exists (Juárez and Steel 2010).
_DF = Parameter(
    lambda _: dist.Truncated(dist.Gamma(2, rate=0.1), lower=1), lambda x: 1 + m.exp(x), lambda _: 2
)
_P_ZERO = Parameter(lambda _: dist.Beta(1, 1), m.sigmoid, lambda _: 0)
_CONCENTRATION = _positive(1, 2.5)


@dataclass(frozen=True)
class Family:
    kind: str
    """What its outcomes are, which settles their link and how default priors are scaled."""
    distribution: Callable[..., Distribution]
    """From the linear predictor, and the other parameters by name."""
    parameters: Mapping[str, Parameter] = field(default_factory=dict)


def _gamma(eta: Value, shape: Value) -> Distribution:
    return dist.Gamma(shape, rate=shape * m.exp(-eta))


def _beta(eta: Value, precision: Value) -> Distribution:
    return dist.Beta(precision * m.sigmoid(eta), precision * m.sigmoid(-eta))


def _negative_binomial(eta: Value, dispersion: Value) -> Distribution:
    return dist.NegativeBinomial(mean=m.exp(eta), dispersion=dispersion)


def _weibull(eta: Value, shape: Value) -> Distribution:
    return dist.Weibull(shape, scale=m.exp(eta))


def _with_zeros(wrapper: Callable[..., Distribution], family: Family) -> Family:
    def distribution(eta: Value, p_zero: Value, **others: Value) -> Distribution:
        return wrapper(family.distribution(eta, **others), p_zero=p_zero)

    return Family(family.kind, distribution, {**family.parameters, "p_zero": _P_ZERO})


FAMILIES = {
    "normal": Family("real", dist.Normal, {"scale": _SCALE}),
    "student_t": Family(
        "real", lambda eta, scale, df: dist.StudentT(df, eta, scale), {"scale": _SCALE, "df": _DF}
    ),
    "lognormal": Family("positive", dist.LogNormal, {"scale": _SCALE}),
    "gamma": Family("positive", _gamma, {"shape": _CONCENTRATION}),
    "weibull": Family("positive", _weibull, {"shape": _positive(0, 1.5)}),
    "beta": Family("share", _beta, {"precision": _positive(2, 2.5)}),
    "bernoulli": Family("binary", lambda eta: dist.Bernoulli(logits=eta)),
    "binomial": Family("successes", lambda eta, trials: dist.Binomial(trials, logits=eta)),
    "poisson": Family("count", lambda eta: dist.Poisson(log_rate=eta)),
    "negative_binomial": Family("count", _negative_binomial, {"dispersion": _CONCENTRATION}),
    "ordinal": Family("ordinal", dist.OrderedLogistic),
    "categorical": Family("categorical", lambda eta: dist.Categorical(logits=eta)),
}
FAMILIES |= {
    f"zero_inflated_{name}": _with_zeros(dist.ZeroInflated, FAMILIES[name])
    for name in ("poisson", "negative_binomial")
} | {
    f"hurdle_{name}": _with_zeros(dist.Hurdle, FAMILIES[name])
    for name in ("poisson", "negative_binomial", "gamma", "lognormal")
}
