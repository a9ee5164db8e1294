"""NumPyro models of the kinds in that project's examples, on small simulated data."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as nd
from jax.experimental.ode import odeint
from jax.scipy import linalg, special
from numpyro import deterministic, factor, handlers, plate, sample
from numpyro.contrib.control_flow import cond, scan
from numpyro.distributions import constraints, transforms
from numpyro.infer.reparam import LocScaleReparam, TransformReparam
from numpyro.ops.indexing import Vindex

from support import gallery as d

MODELS = {}


def example(families="", **differences):
    """`families` must all be among those of the import. The rest is for `assert_same_density`."""

    def register(function):
        MODELS[function.__name__] = (function, families.split(), differences)
        return function

    return register


def line():
    return sample("a", nd.Normal(0, 2)) + sample("b", nd.Normal()) * d.x


def normal(name, *shape):
    return sample(name, nd.Normal().expand(shape).to_event())


# Regressions


@example("Normal Exponential")
def linear():
    mean = deterministic("mean", jnp.dot(d.X, normal("b", 3)))
    s = sample("s", nd.Exponential(1))
    with plate("row", d.N):
        sample("y", nd.Normal(mean, s), obs=d.y)


@example("Bernoulli Binomial")
def logistic():
    eta = line()
    sample("y", nd.Bernoulli(logits=eta), obs=d.binary)
    sample("w", nd.Binomial(9, jax.nn.sigmoid(eta)), obs=d.counts)
    sample("v", nd.Bernoulli(special.ndtr(eta)), obs=d.binary)


@example("NegativeBinomial Poisson Transformed", tolerance=1e-6)  # JAX 0.10's betaln is no better.
def count_regressions():
    mean = jnp.exp(line())
    sample("y", nd.NegativeBinomial2(mean, sample("k", nd.Gamma(2, 1))), obs=d.counts)
    sample("w", nd.Poisson(mean), obs=d.counts)
    sample("v", nd.Geometric(1 / (1 + mean)), obs=d.counts)


@example("ZeroInflated Hurdle")
def extra_zeros():
    gate, mean = sample("gate", nd.Beta(2, 2)), jnp.exp(line())
    sample("y", nd.ZeroInflatedPoisson(gate, mean), obs=d.counts)
    sample("w", nd.HurdleGamma(gate, 2.0, 1 / mean), obs=d.positive * d.binary)


@example("OrderedLogistic Translated")
def ordinal():
    prior = nd.TransformedDistribution(nd.Normal().expand([2]), transforms.OrderedTransform())
    sample("y", nd.OrderedLogistic(line(), sample("c", prior)), obs=d.levels)


@example("Flat Categorical")
def improper_priors():
    cuts = sample("c", nd.ImproperUniform(constraints.ordered_vector, (), (2,)))
    slopes = sample("b", nd.ImproperUniform(constraints.greater_than(-1), (), (3, 2)))
    logits = jnp.concatenate([jnp.zeros((d.N, 1)), d.X @ slopes + cuts], -1)
    sample("y", nd.Categorical(logits=logits), obs=d.levels)


@example("HalfCauchy HalfStudentT StudentT")
def horseshoe():
    with plate("term", 3):
        b = sample("lam", nd.HalfCauchy(1)) * sample("z", nd.Normal())
    tau = sample("tau", nd.FoldedDistribution(nd.StudentT(3, 0, 1)))
    sample("y", nd.StudentT(4, (d.X * b).sum(-1) * tau, 1), obs=d.y)


@example()
def neural_network():
    hidden = jnp.tanh(jnp.matmul(d.X, normal("w1", 3, 4)))
    hidden = jax.nn.relu(jnp.einsum("ij,kj->ik", hidden, normal("w2", 2, 4)))
    s = 1 / jnp.sqrt(sample("precision", nd.Gamma(3, 1)))
    sample(
        "y",
        nd.Normal(jax.nn.softplus(hidden @ normal("w3", 2, 1)), s).to_event(1),
        obs=d.y[:, None],
    )


@example("Weibull Truncated")
def survival():
    law = nd.Weibull(jnp.exp(line()), sample("k", nd.TruncatedNormal(1, 0.3, low=0.5, high=2)))
    sample("y", nd.RightCensoredDistribution(law, d.binary), obs=d.positive)


# Hierarchies


@example("LogNormal")
def reparameterized():
    mu, tau = sample("mu", nd.Normal(0, 5)), sample("tau", nd.HalfNormal(2))
    shifted = nd.TransformedDistribution(nd.Normal(), transforms.AffineTransform(mu, tau))
    with (
        plate("group", 4),
        handlers.reparam(config={"a": LocScaleReparam(0), "b": TransformReparam()}),
    ):
        a, b = sample("a", nd.Normal(mu, tau)), sample("b", shifted)
    s = sample("s", nd.TransformedDistribution(shifted, transforms.ExpTransform()))
    sample("y", nd.Normal(a[d.group] + b[d.group] * d.x, s), obs=d.y)


@example("LKJCholesky MvNormal")
def correlated_slopes():
    chol = sample("s", nd.HalfNormal(jnp.ones(2)))[:, None] * sample("L", nd.LKJCholesky(2, 2.0))
    with plate("group", 4):
        u = sample("u", nd.MultivariateNormal(jnp.zeros(2), scale_tril=chol))
    sample("y", nd.Normal(u[d.group, 0] + u[d.group, 1] * d.x, 1), obs=d.y)


@example("LKJCorrelation MvStudentT")
def correlations():
    corr = sample("R", nd.LKJ(3, 2.0))
    sample("y", nd.MultivariateStudentT(5.0, jnp.zeros(3), jnp.linalg.cholesky(corr)), obs=d.Y)


@example("ZeroSumNormal Pareto Multinomial")
def nested_plates():
    effect = sample("effect", nd.ZeroSumNormal(sample("s", nd.Pareto(1.0, 3.0)), (3,)))
    with plate("column", 3), plate("row", d.N):
        logits = sample("logit", nd.Laplace(effect, 1))
    sample("y", nd.Multinomial(9, logits=logits), obs=d.table)


@example("MvNormal")
def gaussian_process():
    var, ell = sample("var", nd.LogNormal()), sample("ell", nd.InverseGamma(4, 3))
    cov = var * jnp.exp(-0.5 * jnp.power((d.times[:, None] - d.times) / ell, 2.0))
    sample("y", nd.MultivariateNormal(jnp.zeros(d.N), cov + 0.3 * jnp.eye(d.N)), obs=d.y)


@example()
def hilbert_space_gp():
    from numpyro.contrib.hsgp.approximation import hsgp_matern

    alpha, length = sample("alpha", nd.HalfNormal()), sample("length", nd.LogNormal())
    f = hsgp_matern(d.times - 1.5, nu=1.5, alpha=alpha, length=length, ell=2.5, m=6)
    sample("y", nd.Normal(f, 1), obs=d.y)


# Mixtures, discrete sites and incomplete data


@example("Mixture")
def mixtures():
    choice = nd.Categorical(sample("w", nd.Dirichlet(jnp.ones(2))))
    sample("y", nd.MixtureSameFamily(choice, nd.Normal(mu := normal("mu", 2), 1)), obs=d.y)
    sample("v", nd.MixtureGeneral(choice, [nd.Normal(mu[0], 1), nd.Cauchy(mu[1], 2)]), obs=d.y)


@example("Categorical Dirichlet")
def annotators():
    with plate("annotator", 3, dim=-2), plate("class", 2):
        confusion = sample("confusion", nd.Dirichlet(jnp.ones(2)))
    with plate("item", d.N, dim=-2):
        truth = sample(
            "truth", nd.Categorical(jnp.array([0.4, 0.6])), infer={"enumerate": "parallel"}
        )
        with plate("position", 3):
            chances = Vindex(confusion)[jnp.arange(3), truth, :]
            sample("y", nd.Categorical(chances), obs=(d.Y > 0).astype(int))


@example("Normal")
def masked():
    mean = line()
    with handlers.mask(mask=~np.isnan(d.gappy)):
        sample("y", nd.Normal(mean, 1), obs=np.nan_to_num(d.gappy))


@example("Flat")
def imputed_predictor():
    missing = np.flatnonzero(np.isnan(d.gappy))
    x = jnp.asarray(d.gappy).at[missing].set(sample("gaps", nd.Normal().expand([2]).mask(False)))
    sample("x", nd.Normal(sample("mu", nd.Normal()), 1), obs=x)
    sample("y", nd.Normal(sample("b", nd.Normal()) * x, 1), obs=d.z)


@example("Normal")
def weighted():
    mean = line()
    with handlers.scale(scale=1.0 + d.levels):
        sample("y", nd.Normal(mean, 1), obs=d.y)


@example()
def scopes_and_factors():
    with handlers.scope(prefix="inner", divider="."):
        mean = line() * numpyro.param("gain", 0.5)
    factor("y", jax.scipy.stats.norm.logcdf(mean * d.y))


# Time


@example("RandomWalk")
def stochastic_volatility():
    h = sample("h", nd.GaussianRandomWalk(sample("step", nd.Exponential(5)), d.N))
    sample("y", nd.StudentT(sample("nu", nd.Exponential(0.1)), 0, jnp.exp(h)), obs=d.y)


@example("Normal")
def autoregression():
    phi, s = normal("phi", 2), sample("s", nd.HalfNormal())

    def step(past, _):
        y = sample("y", nd.Normal(phi[0] * past[0] + phi[1] * past[1], s))
        return (y, past[0]), None

    with handlers.condition(data={"y": jnp.asarray(d.y[2:])}):
        scan(step, (d.y[1], d.y[0]), None, length=d.N - 2)


@example("Markov")
def latent_series():
    phi, s = sample("phi", nd.Uniform(-1, 1)), sample("s", nd.HalfNormal())

    def step(last, seen):
        x = sample("x", nd.Normal(phi * jnp.tanh(last), s))
        sample("y", nd.Normal(x, 1), obs=seen)
        return x, None

    scan(step, 0.0, d.y)


@example()
def exponential_smoothing():
    weight, season = sample("weight", nd.Beta(2, 2)), normal("season", 3)

    def step(carry, t):
        level, season = carry
        expected = deterministic("expected", level + season[0])
        y = sample("y", nd.Normal(expected, 1), obs=jnp.asarray(d.y)[t])
        level = weight * (y - season[0]) + (1 - weight) * level
        return (level, jnp.append(season[1:], jnp.where(t > 2, y - level, season[0]))), None

    scan(step, (0.0, season), jnp.arange(d.N))


@example("Markov")
def enumerated_hidden_markov(y=d.y):
    moves, mu = sample("moves", nd.Dirichlet(jnp.ones((2, 2))).to_event(1)), normal("mu", 2)

    def step(last, seen):
        state = sample("state", nd.Categorical(moves[last]), infer={"enumerate": "parallel"})
        sample("y", nd.Normal(mu[state], 1), obs=seen)
        return state, None

    scan(step, 0, y)


@example("Markov", constant=-2 * np.log(3))
def padded_sequences():
    moves = sample("moves", nd.Dirichlet(jnp.ones((3, 3))).to_event(1))
    chances = sample("chances", nd.Beta(2, 2).expand([3, 2]).to_event(2))

    def step(carry, seen):
        last, t = carry
        with plate("sequence", 2, dim=-2), handlers.mask(mask=(t < jnp.array([3, 1]))[:, None]):
            state = sample("state", nd.Categorical(moves[last]), infer={"enumerate": "parallel"})
            with plate("note", 2, dim=-1):
                sample("y", nd.Bernoulli(chances[state.squeeze(-1)]), obs=seen)
        return (state, t + 1), None

    scan(step, (jnp.zeros((2, 1), int), 0), d.binary.reshape(3, 2, 2))


@example()
def forward_algorithm():
    log_p = jnp.log(sample("moves", nd.Dirichlet(jnp.ones((3, 3)))))
    emitted = nd.Normal(normal("mu", 3), 1).log_prob(d.y[:, None])

    def step(last, now):
        return special.logsumexp(last[:, None] + log_p, axis=0) + now, None

    factor("y", special.logsumexp(jax.lax.scan(step, emitted[0], emitted[1:], reverse=True)[0]))


@example()
def coupled_series():
    def step(carry, seen):
        level = sample("level", nd.Normal(carry[0] + carry[1], 0.5))
        slope = sample("slope", nd.Normal(carry[1] - 0.1 * carry[0], 0.3))
        sample("y", nd.Normal(level, 1), obs=seen)
        return (level, slope), None

    scan(step, (0.0, 0.0), d.y)


@example(tolerance=1e-5)
def predator_and_prey():
    def slopes(z, t, rates):
        return jnp.stack([(rates[0] - z[1]) * z[0], (z[0] - rates[1] + jnp.sin(t) / 9) * z[1]])

    rates = sample("rates", nd.LogNormal(0, 0.3).expand([2]))
    path = odeint(slopes, jnp.array([1.2, 0.7]), d.times, rates, rtol=1e-9, atol=1e-9)
    sample("y", nd.LogNormal(jnp.log(path[:, 0]), 1), obs=d.positive)


# Other densities


class Rayleigh(nd.Distribution):
    arg_constraints: ClassVar = {"scale": constraints.positive}
    support = constraints.positive

    def __init__(self, scale):
        self.scale = scale
        super().__init__(jnp.shape(scale))

    def log_prob(self, x):
        return jnp.log(x / self.scale**2) - (x / self.scale) ** 2 / 2

    def sample(self, key, sample_shape=()):
        return jax.random.rayleigh(key, self.scale, sample_shape + self.batch_shape)


@example("Translated VonMises")
def rarer_families():
    s, p = sample("s", Rayleigh(1.0)), sample("p", nd.Kumaraswamy(2.0, 3.0))
    sample("a", Rayleigh(s), obs=d.positive)
    sample("b", nd.AsymmetricLaplaceQuantile(0.0, s, p), obs=d.y)
    sample("c", nd.VonMises(sample("angle", nd.VonMises(0.0, 1.0)), s), obs=np.sin(d.y))
    sample(
        "e", nd.LowRankMultivariateNormal(jnp.zeros(3), normal("w", 3, 1), s * jnp.ones(3)), obs=d.Y
    )
    sample("f", nd.Gompertz(p, s / 9), obs=d.positive)


@example(extra=lambda model: np.log(model.deterministics[0].value[[0, 1], [0, 1]]).sum())
def cholesky_factor():
    chol = sample("L", nd.WishartCholesky(4.0, jnp.eye(2)))
    sample("y", nd.MultivariateNormal(jnp.zeros(2), scale_tril=chol), obs=d.Y[:, :2])


@example()
def array_operations():
    v = normal("v", 2, 3)
    square = jnp.kron(v[:, :2], jnp.eye(2)) + 3 * jnp.eye(4)
    gram = square @ square.T
    parts = [
        jnp.sort(v, axis=1)[:, ::-1].ravel()[jnp.argmax(v)],
        jnp.repeat(v, 2, axis=0).std() + jnp.tile(v, (1, 2)).prod() + jnp.roll(v, 1, 1)[0, -1],
        jnp.linalg.det(square) / 50 + jnp.linalg.solve(square, jnp.arange(4.0)).min(),
        jnp.trace(jnp.linalg.inv(linalg.expm(square / 3)))
        + linalg.solve(gram, jnp.ones(4), assume_a="pos")[1],
        jnp.arctan2(v[0, 0], v[0, 1]) + jnp.arcsinh(v[1, 2]) + jnp.clip(v, -0.5, 0.5).sum(),
        jnp.pad(v, 1).mean() + jnp.linalg.norm(v) + jnp.convolve(v[0], d.x, "same")[3],
        jax.ops.segment_sum(v.ravel(), d.levels[:6], 3)[1] + jnp.diff(v).sum() + jnp.cumprod(v)[4],
        jnp.take_along_axis(v, np.array([[2], [0]]), 1).sum() + jnp.interp(v[0, 0], d.times, d.y),
        cond(v[0, 0] > 0, jnp.sin, jnp.square, v[1, 1]) + jax.lax.cummax(v, 1)[1, 2],
        jax.lax.fori_loop(0, 3, lambda i, x: x.at[i].mul(x[i - 1]), v[0])[2],
        jax.vmap(lambda row, i: jax.lax.dynamic_slice(row, (i,), (2,)))(v, jnp.array([1, 0])).var(),
        jax.nn.softmax(v, 0)[0, 1] + jax.nn.log_softmax(v)[1, 2] + jnp.linalg.slogdet(gram)[1],
    ]
    sample("y", nd.Normal(jnp.stack(parts), 3), obs=d.y)
