"""Each of NumPyro's distributions as one of our families, where we have it.

A distribution exists only while JAX traces the model. So it is turned into a recipe: a function of
ours with JAX's arrays for arguments, which JAX hands out of the trace and `cook` completes.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as nd
from jax.tree_util import Partial as Recipe
from scipy import special

from unibayes.extend import UnsupportedError, dist, graph, importing, supports
from unibayes.extend import math as m

arrays = importing.arrays
Value = Any


def cook(recipe: Any, read: Callable[[Any], Value]) -> Any:
    if isinstance(recipe, Recipe):
        options = {key: cook(x, read) for key, x in recipe.keywords.items()}
        result = recipe.func(*(cook(x, read) for x in recipe.args), **options)
        return importing.with_link(result) if isinstance(result, dist.Distribution) else result
    return [cook(x, read) for x in recipe] if isinstance(recipe, list) else read(recipe)


def _parameter(x: Any, rank: int = 0) -> Recipe:
    return Recipe(functools.partial(arrays.compact, rank=rank), x)


def unwrapped(d: Any) -> tuple[Any, Any]:
    """The distribution inside those that only shape or mask it, and a mask for its values."""
    mask: Any = True
    while isinstance(d, nd.ExpandedDistribution | nd.Independent | nd.MaskedDistribution):
        if isinstance(d, nd.MaskedDistribution):
            own = d._mask
            is_plain = isinstance(own, bool)
            mask = mask & (own if is_plain else jnp.reshape(own, own.shape + (1,) * d.event_dim))
        d = d.base_dist
    return d, mask


# Our class, and for each of its parameters NumPyro's attribute. Brackets mark the event's axes.
_CLASSES: dict[str, tuple[Callable[..., dist.Distribution], str]] = {
    "Normal": (dist.Normal, "loc scale"),
    "StudentT": (dist.StudentT, "df loc scale"),
    "Cauchy": (dist.Cauchy, "loc scale"),
    "Laplace": (dist.Laplace, "loc scale"),
    "Logistic": (dist.Logistic, "loc scale"),
    "Gumbel": (dist.Gumbel, "loc scale"),
    "VonMises": (dist.VonMises, "loc concentration"),
    "HalfNormal": (dist.HalfNormal, "scale"),
    "HalfCauchy": (dist.HalfCauchy, "scale"),
    "LogNormal": (dist.LogNormal, "loc scale"),
    "Exponential": (dist.Exponential, "rate"),
    "Gamma": (dist.Gamma, "shape=concentration rate"),
    "Chi2": (dist.Gamma, "shape=concentration rate"),
    "InverseGamma": (dist.InverseGamma, "shape=concentration scale=rate"),
    "Weibull": (dist.Weibull, "shape=concentration scale"),
    "Pareto": (dist.Pareto, "shape=alpha scale"),
    "Beta": (dist.Beta, "a=concentration1 b=concentration0"),
    "BetaProportion": (dist.Beta, "a=concentration1 b=concentration0"),
    "Uniform": (dist.Uniform, "lower=low upper=high"),
    "BernoulliProbs": (dist.Bernoulli, "p=probs"),
    "BernoulliLogits": (dist.Bernoulli, "logits"),
    "BinomialProbs": (dist.Binomial, "n=total_count p=probs"),
    "BinomialLogits": (dist.Binomial, "n=total_count logits"),
    "BetaBinomial": (dist.BetaBinomial, "n=total_count a=concentration1 b=concentration0"),
    "Poisson": (dist.Poisson, "rate"),
    "DiscreteUniform": (dist.DiscreteUniform, "lower=low upper=high"),
    "CategoricalProbs": (dist.Categorical, "p=probs[]"),
    "CategoricalLogits": (dist.Categorical, "logits[]"),
    "OrderedLogistic": (dist.OrderedLogistic, "eta=predictor cutpoints[]"),
    "Dirichlet": (dist.Dirichlet, "concentration[]"),
    "MultinomialProbs": (dist.Multinomial, "n=total_count p=probs[]"),
    "MultinomialLogits": (dist.Multinomial, "n=total_count p=probs[]"),
    "DirichletMultinomial": (dist.DirichletMultinomial, "n=total_count concentration[]"),
    "Wishart": (dist.Wishart, "df=concentration scale=scale_matrix[][]"),
    "InverseWishart": (dist.InverseWishart, "df=concentration scale=scale_matrix[][]"),
}


def recipe_of(d: Any) -> Recipe | None:
    """None if we lack the family, in which case NumPyro's own density is translated."""
    try:
        return _recipe(unwrapped(d)[0])
    except (UnsupportedError, AttributeError):  # A scan keeps only some of the attributes.
        return None


def _recipe(d: Any) -> Recipe:
    d, mask = unwrapped(d)
    name = type(d).__name__ if type(d).__module__.startswith("numpyro.") and mask is True else ""
    if name in _SPECIAL:
        return _SPECIAL[name](d)
    if name not in _CLASSES:
        raise UnsupportedError(name)
    kind, keys = _CLASSES[name]
    arguments = {}
    for key in keys.split():
        names = key.rstrip("[]").split("=")
        arguments[names[0]] = _parameter(getattr(d, names[-1]), key.count("[]"))
    return Recipe(kind, **arguments)


def _negative_binomial(d: Any) -> Recipe:
    def build(dispersion: Value, rate: Value) -> dist.Distribution:
        mean = arrays.settled(importing.apply("divide", dispersion, rate))
        return dist.NegativeBinomial(mean=arrays.compact(mean), dispersion=dispersion)

    return Recipe(build, _parameter(d.concentration), _parameter(d.rate))


def _geometric(d: Any) -> Recipe:
    """NumPyro counts the failures, and we the trials."""
    key, value = ("logits", d.logits) if "Logits" in type(d).__name__ else ("p", d.probs)
    return Recipe(dist.Transformed, Recipe(dist.Geometric, **{key: _parameter(value)}), loc=-1.0)


def _multivariate_normal(d: Any) -> Recipe:
    loc = _parameter(jnp.broadcast_to(d.loc, jnp.shape(d.loc)[:-1] + d.event_shape), 1)
    for ours, theirs in (("cov", "covariance_matrix"), ("precision", "precision_matrix")):
        if vars(d).get(theirs) is not None:
            return Recipe(dist.MvNormal, loc, **{ours: _parameter(vars(d)[theirs], 2)})
    return Recipe(dist.MvNormal, loc, chol=_parameter(d.scale_tril, 2))


def _multivariate_t(d: Any) -> Recipe:
    scale = _parameter(d.scale_tril @ jnp.swapaxes(d.scale_tril, -1, -2), 2)
    return Recipe(dist.MvStudentT, _parameter(d.df), _parameter(d.loc, 1), scale=scale)


def _lkj(d: Any) -> Recipe:
    kind = dist.LKJCorrelation if type(d).__name__ == "LKJ" else dist.LKJCholesky
    return Recipe(functools.partial(kind, d.event_shape[-1]), _parameter(d.concentration))


def _random_walk(d: Any) -> Recipe:
    if d.batch_shape:
        raise UnsupportedError("our series run along the first axis")
    return Recipe(dist.RandomWalk, d.scale)


def _folded(d: Any) -> Recipe:
    def build(whole: Any) -> dist.Distribution:
        if type(whole) not in _HALVES or not arrays.is_number(whole.loc, 0):
            raise UnsupportedError("it is not folded at its centre")
        return _HALVES[type(whole)](**{k: x for k, x in whole.parameters.items() if k != "loc"})

    return Recipe(build, _recipe(d.base_dist))


def _truncated(d: Any) -> Recipe:
    bounds = {"lower": getattr(d, "low", -math.inf), "upper": getattr(d, "high", math.inf)}
    bounds = {key: _parameter(bound) for key, bound in bounds.items()}
    return Recipe(dist.Truncated, _recipe(d.base_dist), **bounds)


def _transformed(d: Any) -> Recipe:
    recipe = _recipe(d.base_dist)
    for transform in d.transforms:
        name = type(transform).__name__
        if name == "AffineTransform":
            recipe = Recipe(_affine, recipe, _parameter(transform.loc), _parameter(transform.scale))
        elif name in _MONOTONE:
            recipe = Recipe(_MONOTONE[name], recipe)
        else:
            raise UnsupportedError(name)
    return recipe


def _affine(d: Any, loc: Value, scale: Value) -> dist.Distribution:
    if graph.is_symbolic(scale) and arrays.may_be_negative(scale):
        raise UnsupportedError("the scale may be negative")
    if type(d) not in _HALVES:
        return dist.Transformed(d, loc=loc, scale=scale)
    moved = {
        "loc": loc if arrays.is_number(d.loc, 0) else loc + scale * d.loc,
        "scale": scale if arrays.is_number(d.scale, 1) else scale * d.scale,
    }
    return type(d)(**d.parameters | moved)


def _exponentiated(d: Any) -> dist.Distribution:
    is_normal = type(d) is dist.Normal
    return dist.LogNormal(d.loc, d.scale) if is_normal else dist.Transformed(d, np.exp, np.log)


def _mixture(d: Any) -> Recipe:
    choice = d.mixing_distribution
    is_logits = type(choice).__name__ == "CategoricalLogits"
    weights = Recipe(m.softmax, choice.logits) if is_logits else choice.probs
    if type(d).__name__ == "MixtureGeneral":
        components: Any = [_recipe(part) for part in d.component_distributions]
    else:
        components = _recipe(d.component_distribution)
    return Recipe(dist.Mixture, _parameter(weights, 1), components)


def _with_zeros(d: Any) -> Recipe:
    is_hurdle = isinstance(d, nd.discrete.HurdleProbs)
    if not (is_hurdle or d.support.is_discrete):
        raise UnsupportedError("NumPyro adds a density to the mass at zero")
    kind = dist.Hurdle if is_hurdle else dist.ZeroInflated
    return Recipe(kind, _recipe(d.base_dist), p_zero=_parameter(d.gate))


_HALVES: dict[type, Any] = {
    dist.Normal: dist.HalfNormal,
    dist.Cauchy: dist.HalfCauchy,
    dist.StudentT: dist.HalfStudentT,
}
_MONOTONE: dict[str, Callable[[Any], dist.Distribution]] = {
    "ExpTransform": _exponentiated,
    "SigmoidTransform": lambda d: dist.Transformed(d, special.expit, special.logit),
}
_SPECIAL: dict[str, Callable[[Any], Recipe]] = {
    name: rule
    for names, rule in {
        "GammaPoisson NegativeBinomial2": _negative_binomial,
        "NegativeBinomialProbs NegativeBinomialLogits": _negative_binomial,
        "GeometricProbs GeometricLogits": _geometric,
        "MultivariateNormal": _multivariate_normal,
        "MultivariateStudentT": _multivariate_t,
        "LKJ LKJCholesky": _lkj,
        "ZeroSumNormal": lambda d: Recipe(
            functools.partial(dist.ZeroSumNormal, d.event_shape), _parameter(d.scale)
        ),
        "GaussianRandomWalk": _random_walk,
        "FoldedDistribution": _folded,
        "LeftTruncatedDistribution RightTruncatedDistribution": _truncated,
        "TwoSidedTruncatedDistribution TwoSidedTruncatedGamma": _truncated,
        "LeftTruncatedGamma RightTruncatedGamma": _truncated,
        "TransformedDistribution": _transformed,
        "MixtureSameFamily MixtureGeneral": _mixture,
        "ZeroInflatedProbs ZeroInflatedLogits ZeroInflatedPoisson": _with_zeros,
        "HurdleProbs HurdleLogits HurdlePoisson HurdleGamma HurdleLogNormal": _with_zeros,
    }.items()
    for name in names.split()
}


# Supports

_SETS: dict[str, supports.Support] = {
    "_Real": supports.REAL,
    "_OrderedVector": supports.REAL,
    "_PositiveOrderedVector": supports.POSITIVE,
    "_Boolean": supports.Integers(0.0, 1.0),
    "_Simplex": supports.SIMPLEX,
    "_CorrCholesky": supports.CorrelationFactor(),
    "_CorrMatrix": supports.Correlation(),
    "_PositiveDefinite": supports.POSITIVE_DEFINITE,
}


def elements_of(constraint: Any) -> Any:
    while hasattr(constraint, "base_constraint"):
        constraint = constraint.base_constraint
    return constraint


def support_of(constraint: Any) -> Recipe | None:
    """None if we have no such set, in which case NumPyro's map onto it is translated."""
    constraint = elements_of(constraint)
    name = type(constraint).__name__
    if name in _SETS:
        return Recipe(lambda: _SETS[name])
    if name == "_ZeroSum":
        return Recipe(functools.partial(supports.ZeroSum, constraint.event_dim))
    if name == "_Multinomial":
        return Recipe(supports.Counts, _parameter(constraint.upper_bound))
    if not (hasattr(constraint, "lower_bound") or hasattr(constraint, "upper_bound")):
        return None
    return Recipe(
        supports.Integers if constraint.is_discrete else supports.Interval,
        _parameter(getattr(constraint, "lower_bound", -math.inf)),
        _parameter(getattr(constraint, "upper_bound", math.inf)),
    )


def is_nonnegative(constraint: Any) -> bool:
    constraint = elements_of(constraint)
    lower = getattr(constraint, "lower_bound", 0 if type(constraint).__name__ == "_Boolean" else -1)
    return not isinstance(lower, jax.Array) and bool(np.all(np.asarray(lower) >= 0))
