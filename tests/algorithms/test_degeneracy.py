"""Each way in which an optimisation can fail to end at an ordinary mode is named."""

import json

import numpy as np
import pytest

import unibayes as ub
from support.models import schools
from unibayes import dist
from unibayes.inference.infer import infer_quietly

Y = np.array([1.0, 2.0, 6.0, 3.5, -1.0])


def real(name, **options):
    return ub.latent(name, dist.Flat(), **options)


def positive(name, **options):
    return ub.latent(name, dist.HalfNormal(1), **options)


def a_sum():
    ub.observe("y", dist.Normal(real("a") + real("b"), 1), 1.0)


def a_product():
    ub.observe("y", dist.Normal(real("a") * real("b"), positive("s")), Y)


def two_variances():
    ub.observe("y", dist.Normal(real("mu"), ub.math.sqrt(positive("a") + positive("b"))), Y)


def unused():
    positive("a")
    ub.observe("y", dist.Normal(real("mu"), 1), Y)


def no_excess_variance():
    ub.observe("y", dist.Normal(real("mu"), ub.math.sqrt(100 + positive("a") ** 2)), Y)


def all_successes():
    ub.observe("y", dist.Binomial(10, ub.latent("a", dist.Beta(2, 2))), 10)


def empty_classes():
    ub.observe("y", dist.Categorical(ub.latent("a", dist.Dirichlet(np.ones(4)))), [0, 0, 2])


def narrow_prior():
    ub.observe("y", dist.Normal(ub.latent("a", dist.Uniform(0, 1)), positive("s")), Y)


def one_point():
    ub.observe("y", dist.Normal(real("mu"), positive("a")), 1.3)


def perfect_line():
    x = np.array([0.1, 0.7, 1.3, 2.9])
    ub.observe("y", dist.Normal(real("b0") + real("b1") * x, positive("a")), 0.3 + 1.7 * x)


def separation():
    ub.observe("y", dist.Bernoulli(logits=real("a") + real("b") * Y), Y > 2.5)


def empty_group():
    ub.observe("y", dist.Poisson(log_rate=real("mu") + real("a") * np.array([0, 0, 1])), [2, 5, 0])


def median():
    ub.observe("y", dist.Laplace(real("a"), 1), Y)


def maximum():
    ub.observe("y", dist.Uniform(0, positive("a")), [0.2, 0.5])


CASES = [
    (a_sum, "flat", {"a", "b"}),
    (a_product, "flat", {"a", "b"}),
    (two_variances, "flat", {"a", "b"}),
    (unused, "flat", {"a"}),
    (no_excess_variance, "boundary", {"a"}),
    (all_successes, "boundary", {"a"}),
    (empty_classes, "boundary", {"a"}),
    (narrow_prior, "boundary", {"a"}),
    (one_point, "unbounded", {"a"}),
    (perfect_line, "unbounded", {"a"}),
    (separation, "infinite", {"a", "b"}),
    (empty_group, "infinite", {"a"}),
    (median, "corner", {"a"}),
    (maximum, "cliff", {"a"}),
]


@pytest.mark.parametrize(("function", "kind", "names"), CASES, ids=[c[0].__name__ for c in CASES])
def test_the_fault_and_its_latents_are_named(function, kind, names):
    model = ub.model(function)()
    for seed in range(3):
        fit = infer_quietly(model, "mle", restarts=1, seed=seed)
        assert json.loads(fit.posterior.attrs["faults"]) == [kind]
        (problem,) = ub.diagnose(fit).problems
        assert {x.name for x in model.latents if repr(x.name) in problem.cause} == names
        assert all(np.isnan(fit.standard_errors[name]).any() for name in names)


def test_the_other_estimates_survive_a_fault():
    fit = infer_quietly(ub.model(two_variances)(), "mle", seed=1)
    assert fit.standard_errors["mu"].item() == pytest.approx(Y.std() / np.sqrt(len(Y)))
    fit = infer_quietly(ub.model(median)(), "mle", seed=1)
    assert fit.posterior["a"].item() == pytest.approx(np.median(Y))
    fit = infer_quietly(ub.model(maximum)(), "mle", seed=1)
    assert fit.posterior["a"].item() == pytest.approx(0.5)


def test_a_start_on_a_plateau_is_not_mistaken_for_a_boundary():
    @ub.model
    def excess():
        ub.observe("y", dist.Normal(0, ub.math.sqrt(1 + positive("a"))), Y)

    fit = ub.infer(excess(), "mle", init={"a": 1e-25})
    assert fit.posterior["a"].item() == pytest.approx((Y**2).mean() - 1)


@pytest.mark.parametrize("noncentered", [False, True])
def test_the_joint_mode_of_a_hierarchy_is_unbounded(noncentered):
    with pytest.warns(ub.DiagnosisWarning, match="tau: the posterior is unbounded"):
        ub.infer(schools(noncentered), "map", restarts=1, seed=1)


def test_laplace_refuses_a_flat_direction(quick_backend):
    with pytest.raises(ub.InferenceError, match="flat direction in 'a' and 'b'"):
        ub.infer(ub.model(a_sum)(), "laplace", backend=quick_backend, seed=1)
