"""Each distribution as PyMC's own class, where it has one that is right."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from unibayes.extend import Lowering, dist, graph, supports

# PyMC's negative binomial loses a digit for each factor of ten in the dispersion.
_LARGEST_DISPERSION = 1e5


class Family(NamedTuple):
    """A PyMC class and its keyword arguments."""

    kind: Any
    arguments: dict[str, Any]


_LOCATION_SCALE = {"loc": "mu", "scale": "sigma"}
_ALPHA_BETA = {"shape": "alpha", "scale": "beta", "rate": "beta", "a": "alpha", "b": "beta"}

# The class, and its names for our parameters where they differ.
_CLASSES: dict[type, tuple[Any, dict[str, str]]] = {
    dist.Normal: (pm.Normal, _LOCATION_SCALE),
    dist.StudentT: (pm.StudentT, {"df": "nu", **_LOCATION_SCALE}),
    dist.Cauchy: (pm.Cauchy, {"loc": "alpha", "scale": "beta"}),
    dist.Laplace: (pm.Laplace, {"loc": "mu", "scale": "b"}),
    dist.Logistic: (pm.Logistic, {"loc": "mu", "scale": "s"}),
    dist.Gumbel: (pm.Gumbel, {"loc": "mu", "scale": "beta"}),
    dist.SkewNormal: (pm.SkewNormal, {"skew": "alpha", **_LOCATION_SCALE}),
    dist.HalfNormal: (pm.HalfNormal, _LOCATION_SCALE),
    dist.HalfCauchy: (pm.HalfCauchy, {"scale": "beta"}),
    dist.HalfStudentT: (pm.HalfStudentT, {"df": "nu", **_LOCATION_SCALE}),
    dist.LogNormal: (pm.LogNormal, _LOCATION_SCALE),
    dist.Exponential: (pm.Exponential, {"rate": "lam"}),
    dist.Gamma: (pm.Gamma, _ALPHA_BETA),
    dist.InverseGamma: (pm.InverseGamma, _ALPHA_BETA),
    dist.Weibull: (pm.Weibull, _ALPHA_BETA),
    dist.Pareto: (pm.Pareto, {"shape": "alpha", "scale": "m"}),
    dist.Beta: (pm.Beta, _ALPHA_BETA),
    dist.Uniform: (pm.Uniform, {}),
    dist.Bernoulli: (pm.Bernoulli, {"logits": "logit_p"}),
    dist.Binomial: (pm.Binomial, {"logits": "logit_p"}),
    dist.Poisson: (pm.Poisson, {"rate": "mu"}),
    dist.NegativeBinomial: (pm.NegativeBinomial, {"mean": "mu", "dispersion": "alpha"}),
    dist.BetaBinomial: (pm.BetaBinomial, _ALPHA_BETA),
    dist.Categorical: (pm.Categorical, {"logits": "logit_p"}),
    dist.DiscreteUniform: (pm.DiscreteUniform, {}),
    dist.MvNormal: (pm.MvNormal, {"loc": "mu", "precision": "tau"}),
    dist.MvStudentT: (pm.MvStudentT, {"df": "nu", "loc": "mu"}),
    dist.Dirichlet: (pm.Dirichlet, {"concentration": "a"}),
    dist.Multinomial: (pm.Multinomial, {}),
    dist.DirichletMultinomial: (pm.DirichletMultinomial, {"concentration": "a"}),
}


def translate(d: dist.Distribution, lower: Lowering) -> Family | None:
    """None if PyMC lacks the class or gets it wrong, in which case our own density is used."""
    if type(d) in _SPECIAL:
        return _SPECIAL[type(d)](d, lower)
    return _by_table(d, lower) if type(d) in _CLASSES else None


def _by_table(d: dist.Distribution, lower: Lowering) -> Family:
    kind, names = _CLASSES[type(d)]
    arguments = {names.get(key, key): lower(value) for key, value in d.parameters.items()}
    for key in arguments.keys() & ({"n", "lower", "upper"} if d.support.is_discrete else set()):
        arguments[key] = pt.cast(arguments[key], "int64")
    return Family(kind, arguments)


def _binomial(d: dist.Binomial, lower: Lowering) -> Family | None:
    # PyMC 5 rounds the chance to 1 once a logit passes 37.
    return None if d.logits is not None and pm.__version__.startswith("5.") else _by_table(d, lower)


def _poisson(d: dist.Poisson, lower: Lowering) -> Family:
    return Family(
        pm.Poisson, {"mu": lower(d.mean) if d.log_rate is None else pt.exp(lower(d.log_rate))}
    )


def _multinomial(d: dist.Multinomial, lower: Lowering) -> Family:
    kind, arguments = _by_table(d, lower)
    return Family(kind, arguments | {"p": _held_at_zero(d.p, lower)})


def _held_at_zero(shares: Any, lower: Lowering) -> Any:
    """At a share of exactly zero, PyMC's gradient is NaN. A latent simplex has none."""
    if graph.numbers_of(shares) is not None or shares.op == "variable":
        return lower(shares)
    return lower(graph.apply("where", shares == 0, graph.apply("detach", shares), shares))


def _negative_binomial(d: dist.NegativeBinomial, lower: Lowering) -> Family | None:
    dispersion = graph.numbers_of(d.dispersion)
    return (
        None
        if dispersion is None or dispersion.max() > _LARGEST_DISPERSION
        else _by_table(d, lower)
    )


def _flat(d: dist.Flat, lower: Lowering) -> Family | None:
    if not supports.is_absent(d.upper):
        return None
    if supports.is_absent(d.lower):
        return Family(pm.Flat, {})
    return Family(pm.HalfFlat, {}) if supports.same_value(d.lower, 0) else None


def _truncated(d: dist.Truncated, lower: Lowering) -> Family | None:
    # Only for the normal does PyMC keep its digits when the bounds are far in a tail.
    bounds = {
        key: getattr(d, key)
        for key in ("lower", "upper")
        if not supports.is_absent(getattr(d, key))
    }
    known = [value for bound in bounds.values() if (value := graph.numbers_of(bound)) is not None]
    if type(d.d) is not dist.Normal or any(np.isinf(value).any() for value in known):
        return None
    arguments = _by_table(d.d, lower).arguments | {
        key: lower(bound) for key, bound in bounds.items()
    }
    return Family(pm.TruncatedNormal, arguments)


def _mixture(d: dist.Mixture, lower: Lowering) -> Family | None:
    is_list = isinstance(d.components, tuple)
    parts = d.components if is_list else (d.components,)
    # Outside its support, one of PyMC's components gives NaN for a gradient.
    if any(type(part) not in _CLASSES or part.support != d.support for part in parts):
        return None
    families = [family for part in parts if (family := translate(part, lower))]
    if len(families) < len(parts):
        return None
    if is_list and len(families) == 1:  # PyMC would read a list of one as a batch of components.
        return families[0]
    components = [kind.dist(**arguments) for kind, arguments in families]
    weights = _held_at_zero(d.weights, lower)
    return Family(
        pm.Mixture, {"w": weights, "comp_dists": components if is_list else components[0]}
    )


_SPECIAL: dict[type, Callable[[Any, Lowering], Family | None]] = {
    dist.Bernoulli: lambda d, lower: _by_table(d, lower) if d.probits is None else None,
    dist.Binomial: _binomial,
    dist.Poisson: _poisson,
    dist.Multinomial: _multinomial,
    dist.NegativeBinomial: _negative_binomial,
    dist.Flat: _flat,
    dist.Truncated: _truncated,
    dist.Mixture: _mixture,
}
