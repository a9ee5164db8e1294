import itertools
import pickle

import numpy as np
import pytest
from scipy import special, stats

import unibayes as ub
from support.conjugates import CONJUGATE, GROUP, REAL, ROWS, X
from support.numerics import assert_moments, build, finite_difference, slope_on
from support.shared import reference_table
from unibayes import dist, graph
from unibayes import math as m
from unibayes.density import Settings, draw_prior, log_joint
from unibayes.passes.conjugacy.continuous import Continuous
from unibayes.passes.marginalize import eliminate


def density(model, point):
    return graph.evaluate([log_joint(model)], {x.value: point[x.name] for x in model.latents})[0]


def pumps(time, failures):
    a = ub.latent("a", dist.Exponential(rate=1))
    b = ub.latent("b", dist.Gamma(0.1, rate=1))
    theta = ub.latent("theta", dist.Gamma(a, rate=b), shape=len(time))
    ub.deterministic("expected", theta * time)
    ub.observe("failures", dist.Poisson(theta * time), failures)


@pytest.mark.long
def test_pumps(backend):
    table = reference_table("pumps")
    model = build(pumps, table.time, table.failures)
    marginal = ub.marginalize(model, "theta")
    fit = ub.infer(marginal, backend=backend, seed=1, chains=2, draws=1500, tune=400, cores=1)
    assert_moments(fit.posterior["a"], 0.697169, 0.270775)
    assert_moments(fit.posterior["b"], 0.926807, 0.542821)
    whole = ub.recover(model, fit, seed=2)
    assert_moments(whole.posterior["theta"][..., [0, 9]], [0.059818, 1.989835])
    np.testing.assert_allclose(
        whole.posterior["expected"], whole.posterior["theta"] * table.time.values
    )
    assert whole.log_likelihood["failures"].shape == (2, 1500, 10)


def mixed(group, x, y):
    b = ub.latent("b", dist.Normal(0, 3), shape=2)
    log_sd = ub.latent("log_sd", dist.Normal(0, 1), shape=3)
    factor = m.diag(m.exp(log_sd[:2])) + ub.latent("tilt", dist.Normal(0, 1)) * np.eye(2, k=-1)
    u = ub.latent("u", dist.MvNormal(0, chol=factor), shape=(group.max() + 1, 2), noncentered=True)
    mean = b[0] + u[group, 0] + (b[1] + u[group, 1]) * x
    ub.observe("y", dist.Normal(mean, m.exp(log_sd[2])), y)


def test_random_effects_against_their_dense_covariance():
    _check_mixed_model("native", ["u"])


@pytest.mark.long
def test_fixed_and_random_effects_on_every_back_end(quick_backend):
    _check_mixed_model(quick_backend, ["u", "b"])


def _check_mixed_model(backend, names):
    design = np.stack([np.ones(ROWS), X[:, 0]], 1)

    def dense(x):
        b, log_sd, tilt = x[:-4], x[-4:-1], x[-1]
        root = design @ (np.diag(np.exp(log_sd[:2])) + tilt * np.eye(2, k=-1))
        cov = (GROUP[:, None] == GROUP) * (root @ root.T) + np.exp(2 * log_sd[2]) * np.eye(ROWS)
        mean, cov = (design @ b, cov) if b.size else (None, cov + 9 * design @ design.T)
        priors = stats.norm(0, 3).logpdf(b).sum() + stats.norm.logpdf(x[-4:]).sum()
        return stats.multivariate_normal(mean, cov).logpdf(REAL) + priors

    marginal = pickle.loads(pickle.dumps(ub.marginalize(build(mixed, GROUP, X[:, 0], REAL), names)))
    point = {"b": [0.3, -1.0], "log_sd": [0.2, -0.4, 0.5], "tilt": 0.7}
    point = {name: value for name, value in point.items() if name not in names}
    x = np.hstack(list(point.values()))
    assert ub.log_density(marginal, point, backend=backend) == pytest.approx(dense(x))
    slope = slope_on(backend, marginal, point)
    np.testing.assert_allclose(slope, finite_difference(dense, x), rtol=1e-6)


def test_many_groups_need_no_large_matrix():
    rng, rows = np.random.default_rng(0), 100_000
    model = build(mixed, rng.integers(1000, size=rows), *rng.normal(size=(2, rows)))
    nodes = graph.topological([log_joint(ub.marginalize(model, ["u", "b"]))])
    assert max(node.size for node in nodes) <= 8 * rows
    assert max(node.shape[-1] for node in nodes if node.op == "cholesky") == 2


def change_point(year, disasters):
    s = ub.latent("s", dist.DiscreteUniform(1851, 1961))
    early, late = (ub.latent(name, dist.Exponential(rate=1)) for name in ("early", "late"))
    ub.observe("y", dist.Poisson(m.where(year <= s, early, late)), disasters)


def test_coal():
    table = reference_table("coal")
    model = build(change_point, table.year, table.disasters)
    everything = ub.marginalize(model, ["s", "early", "late"])
    assert ub.conjugate(everything).log_evidence == pytest.approx(-174.246173, abs=1e-6)
    fit = ub.infer(ub.marginalize(model, ["s", "late"]), seed=1, cores=1, draws=400, tune=200)
    whole = ub.recover(model, fit, seed=1).posterior
    for name, mean in {"s": 1889.7841, "early": 3.087042, "late": 0.931733}.items():
        assert_moments(whole[name], mean)


def labels(w):
    z = ub.latent("z", dist.Categorical(m.softmax(w)), shape=4)
    ub.observe("y", dist.Normal(w[z], 1 + z), REAL[:4])


def shared_labels(w):
    z = ub.latent("z", dist.Bernoulli(logits=w))
    ub.observe("y", dist.Normal(m.concatenate([z[GROUP], w]), 1), np.append(REAL, [1, 2, 3]))


def gaps(w):
    z = ub.latent("z", dist.Bernoulli(0.3), shape=3)
    ub.observe("y", dist.Normal(w * z, 1), [1, np.nan, 2], upper=[1, np.nan, 3])


def many_values(w):
    z = ub.latent("z", dist.Binomial([9, 2], logits=w[:2]))
    ub.observe("y", dist.Poisson(1 + z), [[3, 1], [4, 0]])


def selection(w):
    z = ub.latent("z", dist.Bernoulli(0.3), shape=3)
    ub.observe("y", dist.Normal(X @ (z * w), 2), REAL)


def two_layers(w):
    z = ub.latent("z", dist.Bernoulli(logits=w))
    k = ub.latent("k", dist.Bernoulli(0.2 + 0.5 * z))
    ub.observe("y", dist.Normal(w * k + z, 1), REAL[:3])


def chain(w):
    z = ub.latent("z", dist.Bernoulli(0.4), shape=4)
    ub.observe("y", dist.Normal(w[z[1:] + z[:-1]], 1), REAL[:3])


def _summed(function):
    model = build(lambda: function(ub.latent("w", dist.Normal(0, 1), shape=3)))
    discrete, w = model.latents[1:], np.array([0.3, -0.8, 1.1])
    values = [np.arange(np.max(x.prior.support.upper) + 1) for x in discrete]
    elements = [v for x, v in zip(discrete, values, strict=True) for _ in range(x.value.size)]
    every = np.array(list(itertools.product(*elements)))
    points = dict(zip([x.name for x in discrete], np.hsplit(every, len(discrete)), strict=True))
    points["w"] = np.tile(w, (len(every), 1))
    return model, points, Settings(model, points, len(every)).evaluate(log_joint(model))


@pytest.mark.parametrize(
    "function", [labels, gaps, shared_labels, many_values, selection, two_layers, chain]
)
def test_a_sum_and_its_draws_against_brute_force(function):
    model, points, joint = _summed(function)
    marginal = eliminate(model, [x.name for x in model.latents[1:]])
    found = ub.log_density(marginal.model, {"w": points["w"][0]})
    assert found == pytest.approx(special.logsumexp(joint), rel=1e-12)
    drawn, rng = {"w": np.tile(points["w"][0], (4000, 1))}, np.random.default_rng(1)
    drawn = marginal.restore(drawn, 4000, rng)
    for latent in model.latents[1:]:
        assert_moments(drawn[latent.name][None], special.softmax(joint) @ points[latent.name])


def test_a_sum_runs_on_every_back_end(quick_backend):
    model, points, joint = _summed(many_values)
    marginal, w = pickle.loads(pickle.dumps(ub.marginalize(model, "z"))), points["w"][0]
    found = ub.log_density(marginal, {"w": w}, backend=quick_backend)
    assert found == pytest.approx(special.logsumexp(joint))
    expected = finite_difference(lambda w: density(marginal, {"w": w}), w)
    np.testing.assert_allclose(slope_on(quick_backend, marginal, {"w": w}), expected, rtol=1e-6)


def test_labels_and_the_means_that_they_choose():
    def mixture():
        z = ub.latent("z", dist.Bernoulli(0.3), shape=3)
        ub.observe("y", dist.Normal(ub.latent("mu", dist.Normal(0, 2), shape=2)[z], 1), REAL[:3])

    expected = sum(
        stats.bernoulli(0.3).pmf(z).prod()
        * stats.multivariate_normal(None, 4 * np.equal.outer(z, z) + np.eye(3)).pdf(REAL[:3])
        for z in itertools.product([0, 1], repeat=3)
    )
    found = ub.conjugate(ub.marginalize(build(mixture), ["z", "mu"])).log_evidence
    assert found == pytest.approx(np.log(expected))


@pytest.mark.parametrize("function", CONJUGATE, ids=lambda f: f.__name__)
def test_each_full_conditional_is_proportional_to_the_joint(function):
    model = build(function, np.arange(ROWS))
    points = draw_prior(model, 5, np.random.default_rng(1))
    for latent in model.latents:
        moved = {k: v if k == latent.name else v[[0] * 5] for k, v in points.items()}
        conditional = Continuous(model, [latent]).log_density()
        ratios = Settings(model, moved, 5).evaluate(log_joint(model) - conditional)
        np.testing.assert_allclose(ratios, ratios[0], rtol=1e-9)


def test_invalid_parameters_stay_impossible():
    def signed():
        s = ub.latent("s", dist.Normal(0, 1))
        ub.observe("y", dist.Normal(ub.latent("mu", dist.Normal(0, s)), 1), REAL)

    assert density(ub.marginalize(build(signed), "mu"), {"s": -1.0}) == -np.inf


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("top", "'mid'.* would lose its prior"),
        ("flat", "'flat'.* not normalised"),
        ("count", "'count'.* known range"),
        ("bits", "'y'.* 2 \\*\\* 30 combinations"),
        ("pushed", "factor 'push'"),
    ],
)
def test_refusals_name_the_term(name, message):
    def awkward():
        mid = ub.latent("mid", dist.Normal(ub.latent("top", dist.Normal(0, 1)), 1))
        flat, count = ub.latent("flat", dist.Flat()), ub.latent("count", dist.Poisson(3))
        bits = ub.latent("bits", dist.Bernoulli(0.5), shape=30)
        ub.factor("push", ub.latent("pushed", dist.Bernoulli(0.5)))
        ub.observe("y", dist.Normal(mid + flat + count + bits.sum(), 1), 2)

    with pytest.raises(ub.UnsupportedError, match=message):
        ub.marginalize(build(awkward), name)


def test_recover_refuses_a_fit_of_other_data():
    model, other = (build(pumps, np.array([1.0, 2.0]), counts) for counts in ([1, 5], [2, 9]))
    fit = ub.infer(ub.marginalize(other, "theta"), seed=1, cores=1)
    with pytest.raises(ub.ModelError, match="not a fit of"):
        ub.recover(model, fit)
    with pytest.raises(ub.ModelError, match="every latent"):
        ub.recover(other, ub.recover(other, fit))


COUNTS, PAIRS = np.array([3, 5, 4, 6]), np.array([[0.5, -1.0], [2.0, 0.3], [-0.7, 0.1]])
COVARIANCE = np.array([[2.0, 0.6], [0.6, 1.0]])
CLOSING_IN = {
    "gamma": (lambda k: dist.Gamma(4 * k, rate=k), dist.Poisson, COUNTS, stats.poisson(4).logpmf),
    "inverse_gamma": (
        lambda k: dist.InverseGamma(k, scale=4 * k),
        lambda v: dist.Normal(0, m.sqrt(v)),
        COUNTS,
        stats.norm(0, 2).logpdf,
    ),
    "beta": (
        lambda k: dist.Beta(k, 3 * k),
        lambda p: dist.Binomial(10, p),
        COUNTS,
        stats.binom(10, 0.25).logpmf,
    ),
    "dirichlet": (
        lambda k: dist.Dirichlet(k * np.array([1, 2, 3, 4])),
        lambda p: dist.Multinomial(18, p),
        COUNTS,
        stats.multinomial(18, [0.1, 0.2, 0.3, 0.4]).logpmf,
    ),
    "wishart": (
        lambda k: dist.Wishart(k, scale=np.linalg.inv(COVARIANCE) / k),
        lambda t: dist.MvNormal([0, 0], precision=t),
        PAIRS,
        stats.multivariate_normal([0, 0], COVARIANCE).logpdf,
    ),
    "inverse_wishart": (
        lambda k: dist.InverseWishart(k, scale=k * COVARIANCE),
        lambda s: dist.MvNormal([0, 0], s),
        PAIRS,
        stats.multivariate_normal([0, 0], COVARIANCE).logpdf,
    ),
}


@pytest.mark.parametrize("strength", [1e11, 1e40])
@pytest.mark.parametrize("name", CLOSING_IN)
def test_a_prior_that_closes_in_on_a_point_gives_the_likelihood_there(name, strength):
    prior, family, y, log_density = CLOSING_IN[name]
    model = build(lambda: ub.observe("y", family(ub.latent("u", prior(strength))), y))
    found = density(ub.marginalize(model, "u"), {})
    assert found == pytest.approx(np.sum(log_density(y)), abs=1e-8)
