"""The named series, against dense Gaussian algebra and enumeration."""

import itertools
import pickle

import numpy as np
import pytest
from scipy import linalg, stats

import unibayes as ub
from support.numerics import assert_moments, build, finite_difference, slope_on
from support.series import GAUSSIAN, T, conditional
from unibayes import density, dist, graph

NAN = np.nan
Y = np.array([0.3, -0.8, 1.4, 0.2, 2.0, 1.1, -0.4, 0.9])
GAPS = np.where([1, 0, 0, 1, 1, 0, 0, 1], NAN, Y)
P = np.array([[0.7, 0.3, 0], [0.1, 0.5, 0.4], [0.2, 0.2, 0.6]])
each = pytest.mark.parametrize("name", GAUSSIAN)


def draws_given(law, y, count=6000):
    (outcome,) = (model := build(lambda: ub.observe("y", law, y))).outcomes
    settings, rng = density.Settings(model, {}, count), np.random.default_rng(1)
    return outcome.distribution._simulate_given(rng, outcome.batch_shape, settings, outcome.value)


@each
def test_densities_with_and_without_gaps(name):
    law, mean, cov = GAUSSIAN[name](0.7)
    for y in (Y, GAPS, np.append(Y[:-2], [NAN, NAN])):
        seen = ~np.isnan(y)
        exact = stats.multivariate_normal(mean[seen], cov[seen][:, seen]).logpdf(y[seen])
        (outcome,) = build(lambda y=y: ub.observe("y", law, y)).outcomes
        assert float(np.asarray(density.term_of(outcome).total())) == pytest.approx(exact)
    bound = law._bind((T,))
    np.testing.assert_allclose(np.asarray(dist.Markov._log_density(bound, Y)), law.log_prob(Y))
    np.testing.assert_allclose(
        law.log_prob(Y[:1]), stats.norm(mean[0], cov[0, 0] ** 0.5).logpdf(0.3)
    )


@each
def test_draws_and_gaps_filled_from_both_sides(name):
    law, mean, cov = GAUSSIAN[name](0.7)
    assert_moments(law.sample((1, 6000, T), seed=1), mean, np.sqrt(np.diag(cov)))
    gaps = np.isnan(GAPS)
    centre, spread = conditional(mean, cov, ~gaps, Y[~gaps])
    assert_moments(draws_given(law, GAPS)[None][..., gaps], centre, np.sqrt(np.diag(spread)))


@each
def test_groups_are_independent(name):
    y = np.column_stack([GAPS, Y[::-1]])
    together = GAUSSIAN[name](np.array([0.7, 1.2]), moments=False)
    apart = [
        np.asarray(
            density.log_joint(build(lambda s=s, x=x: ub.observe("y", GAUSSIAN[name](s)[0], x)))
        )
        for s, x in zip([0.7, 1.2], y.T, strict=True)
    ]
    model = build(lambda: ub.observe("y", together, y))
    assert float(np.asarray(density.log_joint(model))) == pytest.approx(sum(apart))


def test_every_back_end_has_the_density_and_gradient(quick_backend):
    def model():
        a, b, s = ub.latent("theta", dist.Flat(), shape=3)
        ub.observe("y", dist.ARMA(a, b, s), GAPS)
        ub.observe("x", dist.AR([a, b], s, loc=a), Y)
        ub.observe("z", dist.MarkovChain([[a, 1 - a], [b, 1 - b]]), [0, NAN, 1, 1])

    def exact(theta):
        return float(graph.evaluate([density.log_joint(copy)], {node: theta})[0])

    copy, point = pickle.loads(pickle.dumps(build(model))), {"theta": [0.5, 0.2, 0.9]}
    node = copy.latents[0].value
    assert ub.log_density(copy, point, backend=quick_backend) == pytest.approx(
        exact(point["theta"])
    )
    slope = finite_difference(exact, point["theta"])
    np.testing.assert_allclose(slope_on(quick_backend, copy, point), slope, rtol=1e-6)
    assert ub.log_density(copy, {"theta": [0.9, 0.2, 1]}, backend=quick_backend) == -np.inf


@pytest.mark.parametrize("transition", [P, np.array([P, P[::-1], P @ P, P, P[::-1]])])
def test_a_chain_with_gaps_agrees_with_enumeration(transition):
    y, first = np.array([NAN, 0, NAN, 2, NAN]), np.array([0.5, 0.3, 0.2])
    law, by_step = dist.MarkovChain(transition, init=first), np.broadcast_to(transition, (5, 3, 3))
    paths = np.array([z for z in itertools.product(range(3), repeat=5) if z[1] == 0 and z[3] == 2])
    chances = first[paths[:, 0]] * by_step[np.arange(1, 5), paths[:, :-1], paths[:, 1:]].prod(1)
    assert ub.log_density(build(lambda: ub.observe("y", law, y)), {}) == pytest.approx(
        np.log(chances.sum())
    )
    assert np.exp(law.log_prob(paths[chances.argmax()]).sum()) == pytest.approx(chances.max())
    assert_moments(draws_given(law, y)[None, :, ::2], chances @ paths[:, ::2] / chances.sum())
    free = draws_given(law, np.full(5, NAN))
    assert_moments(free[None, :, 2], first @ by_step[1] @ by_step[2] @ np.arange(3))


def test_the_stationary_prior_is_uniform_over_its_region():
    box = np.random.default_rng(1).uniform([-3, -3, -1], [3, 1, 1], (40_000, 3))
    companions = np.concatenate([box[:, None], np.broadcast_to(np.eye(2, 3), (len(box), 2, 3))], 1)
    inside, law = np.abs(np.linalg.eigvals(companions)).max(1) < 1, dist.Stationary(3)
    np.testing.assert_allclose(np.exp(law.log_prob(box)), inside * 3 / 16)
    assert_moments(inside[None], 16 / 3 / 48)
    assert_moments(box[None, inside], law.mean)
    draws = law.sample((1, 400), seed=1)
    assert stats.ks_2samp(draws[0], box[inside]).pvalue.min() > 0.001

    space = density.Unconstrained(build(lambda: ub.latent("a", law)))
    u = np.array([0.3, -0.7, 0.5])
    steps = [space.constrain(u + h)["a"] - space.constrain(u - h)["a"] for h in 1e-6 * np.eye(3)]
    (log_jacobian,) = space.evaluate([space.log_jacobian], u)
    assert log_jacobian == pytest.approx(np.log(abs(linalg.det(np.array(steps) / 2e-6))))
    np.testing.assert_allclose(space.unconstrain(space.constrain(u)), u)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: dist.AR(1.1, 1), "stationary, unless it has an `init`"),
        (lambda: dist.ARMA([0.5, 0.6], 0, 1), "stationary"),
        (lambda: dist.AR([], 1), "has no lag"),
        (lambda: dist.RandomWalk(1, init=dist.Flat()), "must be a dist.Normal"),
        (lambda: ub.latent("x", dist.RandomWalk(1)), "no length"),
        (lambda: ub.observe("y", dist.ARMA(np.zeros((8, 1)), 0, 1), Y), "not by step"),
        (lambda: dist.Seasonal(365.25, 1, init=dist.Normal(0, 1)), "needs `harmonics=`"),
        (lambda: dist.MarkovChain([[0.5, 0.6], [0.5, 0.4]]), "rows are probabilities"),
        (lambda: dist.MarkovChain(P[:2]), "square"),
        (lambda: ub.observe("z", dist.MarkovChain(P), [0, 3]), "3 in row 1"),
    ],
)
def test_misuse_is_refused(declare, message):
    with pytest.raises(ub.UnibayesError, match=message):
        build(declare)


@each
def test_means_are_forecasts_where_seen_and_smoothed_in_gaps(name):
    (law, mean, cov), seen = GAUSSIAN[name](0.7), ~np.isnan(GAPS)
    at = density.Settings(build(lambda: ub.observe("y", law, GAPS)), {}, 1)
    (found,) = law._bind((T,))._mean_given(None, (T,), at, GAPS)
    np.testing.assert_allclose(found[~seen], conditional(mean, cov, seen, Y[seen])[0])
    past = seen & (np.arange(T) < 5)
    assert found[5] == pytest.approx(conditional(mean, cov, past, Y[past])[0][3])
