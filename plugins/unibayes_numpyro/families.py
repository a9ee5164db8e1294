"""Each distribution as NumPyro's own class, where it has one that is right.

NumPyro's validation is off, since it raises on some traced values and is silent on others. The
translation checks supports and parameters by our own rules.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as nd

from unibayes.extend import Lowering, dist

_UNCHECKED = {"validate_args": False}

# The class, and its names for our parameters where they differ. The negative binomial and the
# beta-binomial are left out: they rest on JAX's betaln, which some versions get right to 1e-7 only.
_CLASSES: dict[type, tuple[Any, dict[str, str]]] = {
    dist.Normal: (nd.Normal, {}),
    dist.StudentT: (nd.StudentT, {}),
    dist.Cauchy: (nd.Cauchy, {}),
    dist.Laplace: (nd.Laplace, {}),
    dist.Logistic: (nd.Logistic, {}),
    dist.Gumbel: (nd.Gumbel, {}),
    dist.HalfNormal: (nd.HalfNormal, {}),
    dist.HalfCauchy: (nd.HalfCauchy, {}),
    dist.LogNormal: (nd.LogNormal, {}),
    dist.Exponential: (nd.Exponential, {}),
    dist.Gamma: (nd.Gamma, {"shape": "concentration"}),
    dist.InverseGamma: (nd.InverseGamma, {"shape": "concentration", "scale": "rate"}),
    dist.Weibull: (nd.Weibull, {"shape": "concentration"}),
    dist.Pareto: (nd.Pareto, {"shape": "alpha"}),
    dist.Beta: (nd.Beta, {"a": "concentration1", "b": "concentration0"}),
    dist.Uniform: (nd.Uniform, {"lower": "low", "upper": "high"}),
    dist.Bernoulli: (nd.Bernoulli, {}),
    dist.Binomial: (nd.Binomial, {"n": "total_count"}),
    dist.Poisson: (nd.Poisson, {}),
    dist.Categorical: (nd.Categorical, {"p": "probs"}),
    dist.DiscreteUniform: (nd.DiscreteUniform, {"lower": "low", "upper": "high"}),
    dist.MvNormal: (
        nd.MultivariateNormal,
        {"cov": "covariance_matrix", "precision": "precision_matrix", "chol": "scale_tril"},
    ),
    dist.Dirichlet: (nd.Dirichlet, {}),
    dist.Multinomial: (nd.Multinomial, {"n": "total_count", "p": "probs"}),
    dist.DirichletMultinomial: (nd.DirichletMultinomial, {"n": "total_count"}),
    dist.Wishart: (nd.Wishart, {"df": "concentration", "scale": "scale_matrix"}),
    dist.InverseWishart: (nd.InverseWishart, {"df": "concentration", "scale": "scale_matrix"}),
}


def translate(d: dist.Distribution, lower: Lowering) -> Any | None:
    """None if NumPyro lacks the class or gets it wrong, in which case our own density is used."""
    if type(d) in _SPECIAL:
        return _SPECIAL[type(d)](d, lower)
    return _by_table(d, lower) if type(d) in _CLASSES else None


def _by_table(d: dist.Distribution, lower: Lowering) -> Any:
    kind, names = _CLASSES[type(d)]
    arguments = {names.get(key, key): lower(value) for key, value in d.parameters.items()}
    for key in arguments.keys() & (
        {"total_count", "low", "high"} if d.support.is_discrete else set()
    ):
        arguments[key] = arguments[key].astype(int)
    return kind(**arguments, **_UNCHECKED)


def _by_logits(d: dist.Bernoulli | dist.Binomial, lower: Lowering) -> Any | None:
    # Given probabilities, NumPyro clips them, and so finds an impossible outcome possible.
    return None if d.logits is None else _by_table(d, lower)


def _poisson(d: dist.Poisson, lower: Lowering) -> Any:
    return nd.Poisson(_held_at_zero(lower(d.mean)), **_UNCHECKED)


def _multinomial(d: dist.Multinomial, lower: Lowering) -> Any:
    return nd.Multinomial(lower(d.n).astype(int), _held_at_zero(lower(d.p)), **_UNCHECKED)


def _held_at_zero(x: Any) -> Any:
    """At a rate or a chance of zero, as an exposure of zero gives, NumPyro's gradient is NaN."""
    return jnp.where(x == 0, jax.lax.stop_gradient(x), x)


def _pareto(d: dist.Pareto, lower: Lowering) -> Any:
    pareto = _by_table(d, lower)
    pareto.base_dist._validate_args = False  # Or a value at the scale itself has no density.
    return pareto


def _mixture(d: dist.Mixture, lower: Lowering) -> Any | None:
    is_list = isinstance(d.components, tuple)
    parts = d.components if is_list else (d.components,)
    components = [translate(part, lower) if part.support == d.support else None for part in parts]
    if any(component is None for component in components):
        return None
    count = d.weights.shape[-1:]
    choice = nd.Categorical(jnp.broadcast_to(lower(d.weights), d.batch_shape + count), **_UNCHECKED)
    wide = [c.expand(d.batch_shape + (() if is_list else count)) for c in components if c]
    if is_list:
        return nd.MixtureGeneral(choice, wide, support=wide[0].support, **_UNCHECKED)
    return nd.MixtureSameFamily(choice, wide[0], **_UNCHECKED)


_SPECIAL: dict[type, Callable[[Any, Lowering], Any]] = {
    dist.HalfStudentT: lambda d, lower: nd.FoldedDistribution(
        nd.StudentT(lower(d.df), 0.0, lower(d.scale), **_UNCHECKED), **_UNCHECKED
    ),
    dist.Bernoulli: _by_logits,
    dist.Binomial: _by_logits,
    dist.Poisson: _poisson,
    dist.Multinomial: _multinomial,
    dist.Pareto: _pareto,
    dist.MvStudentT: lambda d, lower: nd.MultivariateStudentT(
        lower(d.df), lower(d.loc), jnp.linalg.cholesky(lower(d.scale)), **_UNCHECKED
    ),
    dist.LKJCholesky: lambda d, lower: nd.LKJCholesky(d.n, lower(d.eta), **_UNCHECKED),
    dist.ZeroSumNormal: lambda d, lower: (
        nd.ZeroSumNormal(lower(d.scale), d.event_shape, **_UNCHECKED) if not d.batch_shape else None
    ),
    dist.Mixture: _mixture,
}
