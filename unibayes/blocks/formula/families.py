"""The families of a formula, in one table: each one's link, other parameters and distribution."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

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
    """What its outcomes are, which settles their links and how default priors are scaled."""
    distribution: Callable[..., Distribution]
    """From the linear predictor under the usual link, and the other parameters by name."""
    parameters: Mapping[str, Parameter] = field(default_factory=dict)


def _gamma(eta: Value, shape: Value) -> Distribution:
    return dist.Gamma(shape, rate=shape * m.exp(-eta))


def _beta(eta: Value, precision: Value) -> Distribution:
    return dist.Beta(precision * m.sigmoid(eta), precision * m.sigmoid(-eta))


def _binomial(eta: Value, trials: Value = None) -> Distribution:
    return dist.Bernoulli(logits=eta) if trials is None else dist.Binomial(trials, logits=eta)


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
    "binomial": Family("successes", _binomial),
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

_LOGITS: dict[str, Callable[[Value], Value]] = {
    "probit": lambda eta: m.log_ndtr(eta) - m.log_ndtr(-eta),
    "cloglog": lambda eta: m.exp(eta) + m.log(-m.expm1(-m.exp(eta))),
}
"""The logit of the probability that each other link gives."""
LINKS: dict[str, Callable[[Value], Value]] = {
    "identity": lambda y: y,
    "log": np.log,
    "logit": m.logit,
    "probit": lambda p: dist.Normal(0, 1).quantile(np.where((p >= 0) & (p <= 1), p, 0)),
    "cloglog": lambda p: np.log(-np.log1p(-p)),
}
_LINKS_OF_KINDS = {
    "real": ("identity",),
    "positive": ("log",),
    "count": ("log",),
    "ordinal": ("logit", "probit"),
    "categorical": ("logit",),
}


def links_of(family: str) -> tuple[str, ...]:
    """The usual one first."""
    return _LINKS_OF_KINDS.get(FAMILIES[family].kind, ("logit", *_LOGITS))


@dataclass(frozen=True)
class Likelihood:
    """A family and its link, by name so that it can be pickled."""

    name: str
    link: str

    @property
    def family(self) -> Family:
        return FAMILIES[self.name]

    def __call__(self, inputs: Mapping[str, Value]) -> Distribution:
        """The outcome's law.

        `inputs` holds "eta", or for a categorical one "eta <i>" for each level but the first; each
        parameter, or "linked <name>" if it has a formula; and what the left side adds.
        """
        if self.name == "categorical":
            etas = [inputs[f"eta {i}"] for i in range(len(inputs))]
            return self.family.distribution(m.stack([np.zeros(np.shape(etas[0])), *etas], -1))
        given = dict(inputs)
        eta, lower, upper = given.pop("eta"), given.pop("lb", None), given.pop("ub", None)
        if (self.name, self.link) == ("ordinal", "probit"):
            return dist.OrderedProbit(eta, **given)
        for key, parameter in self.family.parameters.items():
            if f"linked {key}" in given:
                given[key] = parameter.inverse_link(given.pop(f"linked {key}"))
        if (se := given.pop("se", None)) is not None:
            given["scale"] = m.sqrt(se**2 + given["scale"] ** 2) if "scale" in given else se
        law = self.family.distribution(
            _LOGITS[self.link](eta) if self.link in _LOGITS else eta, **given
        )
        is_whole = lower is None and upper is None
        return law if is_whole else dist.Truncated(law, lower=lower, upper=upper)
