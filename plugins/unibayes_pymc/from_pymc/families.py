"""Each of PyMC's random variables as one of our families, where we have it.

A row may be wrong for a PyMC that we have not seen. The import's check then finds that, and the
variable's own log density is translated instead.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from unibayes.extend import Expr, ModelError, UnsupportedError, dist, importing
from unibayes.extend import math as m
from unibayes_pymc.from_pymc.operations import name_of
from unibayes_pymc.from_pymc.reader import Reader

arrays = importing.arrays
Value = Any
Family = dist.Distribution | None

# The class, and its names for PyMC's parameters in their order.
_CLASSES: dict[str, tuple[Callable[..., dist.Distribution], str]] = {
    "FlatRV": (dist.Flat, ""),
    "HalfFlatRV": (functools.partial(dist.Flat, lower=0), ""),
    "UniformRV": (dist.Uniform, "lower upper"),
    "NormalRV": (dist.Normal, "loc scale"),
    "StudentTRV": (dist.StudentT, "df loc scale"),
    "CauchyRV": (dist.Cauchy, "loc scale"),
    "LaplaceRV": (dist.Laplace, "loc scale"),
    "LogisticRV": (dist.Logistic, "loc scale"),
    "GumbelRV": (dist.Gumbel, "loc scale"),
    "SkewNormalRV": (dist.SkewNormal, "loc scale skew"),
    "VonMisesRV": (dist.VonMises, "loc concentration"),
    "HalfNormalRV": (dist.HalfNormal, "_ scale"),
    "HalfCauchyRV": (dist.HalfCauchy, "scale"),
    "HalfStudentTRV": (dist.HalfStudentT, "df scale"),
    "LogNormalRV": (dist.LogNormal, "loc scale"),
    "ExponentialRV": (dist.Exponential, "1/rate"),
    "GammaRV": (dist.Gamma, "shape 1/rate"),
    "InvGammaRV": (dist.InverseGamma, "shape scale"),
    "WeibullBetaRV": (dist.Weibull, "shape scale"),
    "ParetoRV": (dist.Pareto, "shape scale"),
    "BetaRV": (dist.Beta, "a b"),
    "BetaClippedRV": (dist.Beta, "a b"),
    "BernoulliRV": (dist.Bernoulli, "p"),
    "BinomialRV": (dist.Binomial, "n p"),
    "BetaBinomialRV": (dist.BetaBinomial, "n a b"),
    "PoissonRV": (dist.Poisson, "rate"),
    "GeometricRV": (dist.Geometric, "p"),
    "DiscreteUniformRV": (dist.DiscreteUniform, "lower upper"),
    "CategoricalRV": (dist.Categorical, "p[]"),
    "DirichletRV": (dist.Dirichlet, "concentration[]"),
    "MultinomialRV": (dist.Multinomial, "n p[]"),
    "DirichletMultinomialRV": (dist.DirichletMultinomial, "n concentration[]"),
    "MvStudentTRV": (dist.MvStudentT, "df loc[] scale[][]"),
}


class Families:
    def __init__(self, read: Reader) -> None:
        self.read = read

    def of(self, rv: Variable) -> Family:
        """None if we lack the family, in which case PyMC's own density is translated."""
        name = name_of(rv.owner.op)
        if name in _CLASSES:
            kind, keys = _CLASSES[name]
            pairs = zip(keys.split(), rv.owner.inputs[2:], strict=True)
            arguments = dict(self._argument(key, x) for key, x in pairs if key != "_")
            return importing.with_link(kind(**arguments))
        try:
            return _SPECIAL[name](self, rv, *rv.owner.inputs) if name in _SPECIAL else None
        except (ModelError, UnsupportedError):  # Ours is stricter, or lacks a CDF.
            return None

    def value(self, x: Variable, rank: int = 0) -> Value:
        """A parameter, of which the last `rank` axes make one value."""
        if (tau := _precision_behind(x)) is not None:
            return self.value(tau) ** -0.5
        return arrays.compact(self.read(x), rank)

    def _argument(self, key: str, x: Variable) -> tuple[str, Value]:
        if not key.startswith("1/"):
            return key.rstrip("[]"), self.value(x, key.count("[]"))
        operands = _operands(x, "Reciprocal")
        return key[2:], self.value(operands[0]) if operands else 1 / self.value(x)


def _bare(x: Variable) -> Variable:
    """`x` without the casts and leading axes that were added for broadcasting."""
    while x.owner and (
        name_of(x.owner.op) == "Cast" or getattr(x.owner.op, "is_left_expand_dims", False)
    ):
        x = x.owner.inputs[0]
    return x


def _operands(x: Variable, name: str) -> list[Variable]:
    """The operands of `x` if it is a result of this operation, and else none."""
    node = _bare(x).owner
    return list(node.inputs) if node and name_of(node.op) == name else []


def _precision_behind(sigma: Variable) -> Variable | None:
    """tau, if PyMC made this scale of it: abs(tau) ** -0.5 * sign(tau)."""
    match _operands(sigma, "Mul"):
        case [power, sign] if (tau := _operands(sign, "Sign")) and _operands(power, "Pow"):
            size, exponent = _operands(power, "Pow")
            is_root = np.array_equal(getattr(_bare(exponent), "data", 0), -0.5)
            return tau[0] if is_root and _operands(size, "Abs") == tau else None
    return None


def _negative_binomial(f: Families, rv: Any, rng: Any, size: Any, n: Any, p: Any) -> Family:
    """PyMC turns a mean into n / (mean + n), or into sigmoid(log n - log mean)."""
    dispersion, pairs = f.value(n), []
    if (quotient := _operands(p, "TrueDiv")) and (total := _operands(quotient[1], "Add")):
        pairs = [(total[0], [quotient[0], *total[1:]])]
    elif (logit := _operands(p, "Sigmoid")) and (logs := _operands(logit[0], "Sub")):
        pairs = [
            (mean, _operands(logs[0], "Log") or logs[:1]) for mean in _operands(logs[1], "Log")
        ]
    for mean, others in pairs:
        if all(arrays.is_same(f.read(x), dispersion) for x in others):
            return dist.NegativeBinomial(mean=f.value(mean), dispersion=dispersion)
    chance = f.value(p)
    return dist.NegativeBinomial(mean=dispersion * (1 - chance) / chance, dispersion=dispersion)


def _multivariate_normal(f: Families, rv: Any, rng: Any, size: Any, mu: Any, cov: Any) -> Family:
    loc = arrays.broadcast(f.value(mu, 1), f.value(mu, 1).shape[:-1] + f.read(cov).shape[-1:])
    if precision := _operands(cov, "MatrixInverse"):
        return dist.MvNormal(loc, precision=f.value(precision[0], 2))
    factors = _operands(cov, "Dot")
    if factors and getattr(factors[0].tag, "lower_triangular", False):
        return dist.MvNormal(loc, chol=f.value(factors[0], 2))
    return dist.MvNormal(loc, f.value(cov, 2))


def _kronecker_normal(f: Families, rv: Any, rng: Any, size: Any, *parameters: Any) -> Family:
    def kron(a: Value, b: Value) -> Value:
        return (a[:, None, :, None] * b[:, None, :]).reshape(len(a) * len(b), -1)

    mu, sigma, *covs = parameters
    cov = functools.reduce(kron, (f.value(x, 2) for x in covs))
    return dist.MvNormal(f.value(mu, 1), cov + f.value(sigma) ** 2 * np.eye(len(cov)))


def _wishart(f: Families, rv: Any, rng: Any, size: Any, nu: Any, matrix: Any) -> Family:
    scale = f.value(matrix, 2)
    is_factor = hasattr(rv.owner.op, "inner_inputs")  # Since PyMC 6.
    return dist.Wishart(f.value(nu), scale=scale @ scale.mT if is_factor else scale)


def _lkj(f: Families, rv: Any, rng: Any, size: Any, n: Any, eta: Any) -> Family:
    """PyMC 6 gives the Cholesky factor. PyMC 5 gives a vector, which `packed.py` imports."""
    is_factor = rv.owner.op.ndim_supp == 2
    return dist.LKJCholesky(int(f.value(n)), f.value(eta)) if is_factor else None


def _zero_sum(f: Families, rv: Any, rng: Any, size: Any, sigma: Any, shape: Any) -> Family:
    event, scale = tuple(f.read(shape).tolist()), f.read(sigma)
    scale = scale.reshape(scale.shape[: -len(event)])
    return dist.ZeroSumNormal(event, arrays.compact(scale))


def _truncated(f: Families, rv: Any, *inputs: Any) -> Family:
    *inputs, lower, upper = inputs  # type: ignore[assignment]
    if name_of(rv.owner.op) == "TruncatedNormalRV":
        whole: Family = dist.Normal(*map(f.value, inputs[2:]))
    else:
        base = rv.owner.op.base_rv_op.make_node(*inputs).default_output()
        f.read(base)
        whole = f.of(base)
    return whole and dist.Truncated(whole, lower=f.value(lower), upper=f.value(upper))


def _censored(f: Families, rv: Any, base: Any, lower: Any, upper: Any) -> Family:
    whole = f.of(base)
    return whole and importing.Censored(whole, lower=f.value(lower), upper=f.value(upper))


def _mixture(f: Families, rv: Any, rng: Any, w: Any, *components: Any) -> Family:
    weights = f.value(w, 1)
    if len(components) == 1:
        batch = f.of(components[0])
        is_whole = batch is not None and batch.batch_shape[-1:] == weights.shape[-1:]
        return dist.Mixture(weights, batch) if is_whole else None
    zero = _operands(components[0], "DiracDeltaRV")
    if len(components) == 2 and zero and arrays.is_number(f.read(zero[-1]), 0):
        rest, p_zero = f.of(components[1]), arrays.last_axis(weights, 0)
        if name_of(rv.owner.op) == "_HurdleRV":
            return rest and dist.Hurdle(_untruncated(rest), p_zero=p_zero)
        return dist.ZeroInflated(rest, p_zero=p_zero) if rest and rest.support.is_discrete else None
    parts = [f.of(component) for component in components]
    return dist.Mixture(weights, parts) if all(parts) else None


def _untruncated(d: dist.Distribution) -> dist.Distribution:
    """PyMC takes the zero out of a count itself."""
    return d.d if isinstance(d, dist.Truncated) and d.support.is_discrete else d


def _random_walk(f: Families, rv: Any, init: Any, innovation: Any, steps: Any) -> Family:
    """Our series run along the first axis and PyMC's along the last, so a batch is translated."""
    first, step = f.of(init), f.of(innovation)
    if not (isinstance(first, dist.Normal) and isinstance(step, dist.Normal)):
        return None
    if f.read(rv).ndim > 1 or step.batch_shape:
        return None
    return dist.RandomWalk(step.scale, drift=step.loc, init=first)


def _autoregression(f: Families, rv: Any, rhos: Any, sigma: Any, init: Any, *_: Any) -> Family:
    first, coefficients, loc = f.of(init), f.value(rhos, 1), 0.0
    if f.read(rv).ndim > 1 or not isinstance(first, dist.Normal) or first.batch_shape:
        return None
    if rv.owner.op.constant_term:
        coefficients, loc = coefficients[1:], coefficients[0] / (1 - coefficients[1:].sum())
    return dist.AR(coefficients, f.value(sigma), loc=loc, init=first)


def _garch(f: Families, rv: Any, *inputs: Any) -> Family:
    if f.read(rv).ndim > 1:
        return None
    omega, alpha, beta, first = map(f.value, inputs[:4])

    def step(variance: Expr, _: None) -> tuple[dist.Distribution, Callable[[Expr], Expr]]:
        return dist.Normal(0, m.sqrt(variance)), lambda y: omega + alpha * y**2 + beta * variance

    return dist.Markov(step, first**2)


def _partly_observed(f: Families, rv: Any, whole: Any, mask: Any) -> Family:
    d, is_missing = f.of(whole), f.read(mask)
    if d is None or is_missing.shape != f.read(whole).shape:
        return None
    return importing.priors.members(d, is_missing if rv.index else ~is_missing)


_SPECIAL: dict[str, Callable[..., Family]] = {
    "NegBinomialRV": _negative_binomial,
    "MvNormalRV": _multivariate_normal,
    "KroneckerNormalRV": _kronecker_normal,
    "WishartRV": _wishart,
    "LKJCorrRV": _lkj,
    "ZeroSumNormalRV": _zero_sum,
    "TruncatedNormalRV": _truncated,
    "TruncatedRV": _truncated,
    "CensoredRV": _censored,
    "MixtureRV": _mixture,
    "_HurdleRV": _mixture,
    "RandomWalkRV": _random_walk,
    "AutoRegressiveRV": _autoregression,
    "GARCH11RV": _garch,
    "PartialObservedRV": _partly_observed,
}
