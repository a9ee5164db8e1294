"""However a mixture is written, its evidence counts every labelling or is not reliable."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import unibayes as ub
from unibayes import dist

pytestmark = pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")

Y = np.array([-4.3, -3.6, -4.1, -3.9, 3.8, 4.4, 4.1, 3.5])


def by_enumeration(locs=(0, 0), y=Y):
    """Uniform weights, means ~ N(loc, 4) and unit noise, summed over every assignment."""
    count, terms = len(locs), []
    for labels in map(np.array, itertools.product(range(count), repeat=len(y))):
        sizes = np.bincount(labels, minlength=count)
        weight = special.gammaln([count, *(1 + sizes)]).sum() - special.gammaln(count + len(y))
        cov = np.eye(len(y)) + 16 * (labels[:, None] == labels)
        terms.append(weight + stats.multivariate_normal(np.take(locs, labels), cov).logpdf(y))
    return special.logsumexp(terms)


def batched(locs=(0, 0), y=Y, ordered=False, name=""):
    weights = ub.latent(f"weights{name}", dist.Dirichlet(np.ones(len(locs))))
    means = ub.latent(f"means{name}", dist.Normal(locs, 4), ordered=ordered)
    ub.observe(f"y{name}", dist.Mixture(weights, dist.Normal(means, 1)), y)


def ordered():
    batched(ordered=True)


def listed(locs=(0, 0)):
    w = ub.latent("w", dist.Beta(1, 1))
    parts = [dist.Normal(ub.latent(f"m{i}", dist.Normal(loc, 4)), 1) for i, loc in enumerate(locs)]
    ub.observe("y", dist.Mixture(ub.math.stack([w, 1 - w]), parts), Y)


def by_hand():
    w = ub.latent("w", dist.Uniform(0, 1))
    a, b = (dist.Normal(ub.latent(name, dist.Normal(0, 4)), 1).log_prob(Y) for name in "ab")
    ub.factor("y", ub.math.logaddexp(np.log(w) + a, np.log1p(-w) + b), likelihood=True)


def labelled():
    z = ub.latent("z", dist.Categorical(ub.latent("w", dist.Dirichlet([1, 1]))), shape=len(Y))
    ub.observe("y", dist.Normal(ub.latent("means", dist.Normal(0, 4), shape=2)[z], 1), Y)


def assert_near(found, truth):
    assert found.reliable, found
    assert abs(found.log_evidence - truth) < 4 * found.se < 0.2


@pytest.mark.parametrize("function", [batched, ordered, listed, by_hand, labelled])
def test_every_labelling_is_counted(function):
    assert_near(ub.evidence(ub.model(function)(), method="bridge", seed=1), by_enumeration())


def test_three_components():
    y = np.array([-9.0, -8.5, 0.2, -0.3, 8.6, 9.1])
    found = ub.evidence(ub.model(batched)((0, 0, 0), y), seed=1)
    assert_near(found, by_enumeration((0, 0, 0), y))
    assert "3!" in found.notes[0]


def test_two_mixtures_are_folded_apart():
    model = ub.model(lambda: [batched(name=name) for name in "12"])()
    assert_near(ub.evidence(model, seed=1), 2 * by_enumeration())


@pytest.mark.parametrize(
    ("function", "init"), [(batched, {"means": [-4, 4]}), (listed, {"m0": -4, "m1": 4})]
)
def test_a_mode_that_is_nearly_a_relabelling_is_missed_aloud(function, init):
    model = ub.model(function)((-1, 1))
    stuck = ub.evidence(model, ub.infer(model, seed=1, init=init), "bridge", seed=1)
    assert stuck.log_evidence < by_enumeration((-1, 1)) - 0.2
    assert not stuck.reliable
    assert "Trading components" in stuck.notes[0]


def test_auto_counts_modes_that_cannot_be_folded():
    found = ub.evidence(ub.model(batched)((-1, 1)), seed=1)
    assert found.reliable
    assert abs(found.log_evidence - by_enumeration((-1, 1))) < 4 * found.se


@pytest.mark.parametrize("method", ["laplace", "importance", "smc"])
def test_other_methods_are_right_or_say_so(method):
    found = ub.evidence(ub.model(batched)(), method=method, seed=1)
    assert not found.reliable or abs(found.log_evidence - by_enumeration()) < 0.3


def test_like_groups_are_not_taken_for_components():
    @ub.model
    def groups():
        x = ub.latent("x", dist.Cauchy(0, 1), shape=6)
        ub.observe("y", dist.Normal(x, 1), [0, 0, 0, 1, 2, 3])

    found = ub.evidence(groups(), seed=1)
    assert_near(found, np.log(special.voigt_profile([0, 0, 0, 1, 2, 3], 1, 1)).sum())
    assert not found.notes


def test_the_halves_of_a_symmetric_matrix_are_not_taken_for_components():
    model = ub.model(lambda: ub.latent("w", dist.Wishart(5, scale=np.eye(2))))()
    found = ub.evidence(model, method="bridge", seed=1)
    assert_near(found, 0)
    assert not found.notes
