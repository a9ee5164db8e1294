"""BIC against closed forms, R and lme4."""

import math

import numpy as np
import pytest
from scipy import stats

import unibayes as ub
from support.shared import reference_table
from unibayes import dist


@ub.model
def mean(y):
    ub.observe("y", dist.Normal(ub.latent("mu", dist.Normal(0, 1)), 1), y)


def test_it_is_taken_at_the_mode_of_the_likelihood(quick_backend):
    found = ub.bic(mean([1, 2, 6]), backend=quick_backend, restarts=0, seed=1)
    assert found.value == pytest.approx(20.612243, abs=1e-6)
    assert (found.n_params, found.n_obs) == (1, 3)
    assert found.aic == pytest.approx(found.value - math.log(3) + 2)
    assert str(found).startswith("BIC 20.612")


def test_a_model_with_no_latent_and_one_with_no_outcome():
    found = ub.bic(ub.fix(mean([1, 2, 6]), mu=0), n_obs=10)
    assert found.value == pytest.approx(-2 * stats.norm.logpdf([1, 2, 6]).sum())
    assert (found.n_params, found.n_obs) == (0, 10)
    with pytest.raises(ub.ModelError, match="no observed outcome"):
        ub.bic(mean(None))


def test_mtcars():
    @ub.model
    def line(x, y):
        b = ub.latent("b", dist.Normal(0, 1), shape=2)
        ub.observe("y", dist.Normal(b[0] + b[1] * x, ub.latent("s", dist.HalfNormal(1))), y)

    table = reference_table("mtcars")
    assert ub.bic(line(table.wt, table.mpg), seed=1).value == pytest.approx(170.42664, abs=1e-3)


@ub.model
def geyser(y):
    w = ub.latent("w", dist.Dirichlet(np.ones(2)))
    mu = ub.latent("mu", dist.Normal(0, 100), shape=(2, 2))
    cov = ub.latent("cov", dist.InverseWishart(4, scale=np.eye(2)), shape=(2, 2, 2))
    ub.observe("y", dist.Mixture(w, dist.MvNormal(mu, cov)), y)


def test_faithful():
    found = ub.bic(geyser(reference_table("faithful")[["eruptions", "waiting"]].to_numpy()), seed=1)
    assert (found.n_params, found.n_obs) == (11, 272)
    assert found.value == pytest.approx(2322.19174, abs=1e-3)


def test_effects_scaled_by_hand_are_random_unless_told_otherwise():
    @ub.model
    def by_hand(group, y):
        z = ub.latent("z", dist.Normal(0, 1), shape=3)
        effects = ub.latent("mu", dist.Normal(0, 1)) + ub.latent("tau", dist.HalfNormal(1)) * z
        ub.observe("y", dist.Normal(effects[group], 1), y)

    model = by_hand(np.repeat([0, 1, 2], 2), np.array([1.0, 2, 6, 5, -1, 0]))
    with pytest.raises(ub.InferenceError, match=r"flat direction in 'z', 'mu' and 'tau'.*random="):
        ub.bic(model, random=[], seed=1)
    found, means = ub.bic(model, seed=1), np.array([1.5, 5.5, -0.5])
    cov = np.eye(6) + (means.var() - 0.5) * np.kron(np.eye(3), np.ones((2, 2)))
    law = stats.multivariate_normal(np.full(6, means.mean()), cov)
    assert (found.random, found.n_params, found.integration) == (("z",), 2, "exact")
    assert found.log_likelihood == pytest.approx(law.logpdf([1.0, 2, 6, 5, -1, 0]))


@ub.model
def sleep(subject, days, y, kind):
    who = ub.index("subject", subject)
    b = ub.latent("b", dist.Normal(0, 100), shape=2)
    if kind == "intercept":
        tau = ub.latent("tau", dist.HalfNormal(30))
        effect = ub.latent("u", dist.Normal(0, tau), dims="subject", noncentered=True)[who]
    else:
        if kind == "full":
            prior = dist.MvNormal(
                np.zeros(2), ub.latent("G", dist.InverseWishart(4, scale=np.eye(2)))
            )
        else:
            prior = dist.Normal(0, ub.latent("tau", dist.HalfNormal(30), shape=2))
        u = ub.latent("u", prior, shape=(18, 2))
        effect = u[who, 0] + u[who, 1] * days
    ub.observe(
        "y", dist.Normal(b[0] + b[1] * days + effect, ub.latent("s", dist.HalfNormal(30))), y
    )


@pytest.mark.long
@pytest.mark.parametrize(
    ("kind", "k", "value"),
    [("full", 6, 1783.09709), ("diagonal", 5, 1777.96804), ("intercept", 4, 1814.85047)],
)
def test_sleepstudy_integrates_out_its_random_effects(kind, k, value):
    table = reference_table("sleepstudy")
    found = ub.bic(sleep(table.subject, table.days, table.reaction, kind), seed=1)
    assert (found.n_params, found.n_obs, found.random, found.notes) == (k, 180, ("u",), ())
    assert found.value == pytest.approx(value, abs=1e-3)


@ub.model
def groups(y, family=dist.Normal):
    mu, tau = ub.latent("mu", dist.Normal(0, 1)), ub.latent("tau", dist.HalfNormal(1))
    ub.observe("y", family(ub.latent("a", dist.Normal(mu, tau), shape=len(y)), 1), y)


@pytest.mark.long
def test_mle_gives_random_effects_at_their_conditional_modes(quick_backend):
    y = np.array([1.0, 2, 6, -3])
    fit = ub.infer(groups(y), "mle", restarts=0, backend=quick_backend, seed=1)
    assert fit.posterior["tau"].item() == pytest.approx(math.sqrt(y.var() - 1))
    assert fit.posterior["a"].values[0, 0] == pytest.approx(y - (y - y.mean()) / y.var())
    assert set(fit.standard_errors.data_vars) == {"mu", "tau"}


def test_a_variance_at_zero_is_noted():
    y = np.array([0.1, 0.3, -0.2])
    found = ub.bic(groups(y), seed=1)
    assert found.log_likelihood == pytest.approx(stats.norm(y.mean()).logpdf(y).sum())
    assert "boundary of the support of 'tau'" in str(found)
    with pytest.warns(ub.DiagnosisWarning, match="boundary"):
        fit = ub.infer(groups(y), "mle", seed=1)
    assert fit.posterior["a"].values == pytest.approx(y.mean(), abs=1e-4)  # Its error is 0.58.


def test_effects_that_cannot_be_integrated_out_are_refused():
    with pytest.raises(ub.UnsupportedError, match=r"\['a'\].*random="):
        ub.bic(groups([1.0, 2, 6], lambda a, width: dist.Uniform(a, a + width)))


def test_labels_are_summed_out():
    y = np.array([-3.2, -2.9, -2.5, 2.7, 3.3, 3.0, 3.4])

    @ub.model
    def clusters(labelled):
        w = ub.latent("w", dist.Dirichlet(np.ones(2)))
        mu = ub.latent("mu", dist.Normal(0, 5), shape=2, ordered=True)
        if labelled:
            ub.observe("y", dist.Normal(mu[ub.latent("z", dist.Categorical(w), shape=7)], 1), y)
        else:
            ub.observe("y", dist.Mixture(w, dist.Normal(mu, 1)), y)

    assert ub.bic(clusters(True), seed=1).value == pytest.approx(
        ub.bic(clusters(False), seed=1).value
    )
    assert ub.infer(clusters(True), "mle", seed=1).posterior["z"].values.ravel().tolist() == list(
        y > 0
    )


def test_missing_outcomes_are_not_counted():
    assert ub.bic(mean([1, 2, np.nan, 6]), seed=1).value == pytest.approx(20.612243, abs=1e-6)


def test_marginalizing_first_keeps_the_count_of_rows():
    @ub.model
    def pairs():
        a = ub.latent("a", dist.Normal(ub.latent("mu", dist.Normal(0, 1)), 1), shape=3)
        ub.observe("y", dist.Normal(a[np.repeat([0, 1, 2], 2)], 1), [1.0, 2, 6, 5, -1, 0])

    whole, joined = ub.bic(pairs(), seed=1), ub.marginalize(pairs(), "a")
    counted = ub.bic(joined, seed=1)
    assert (counted.value, counted.n_obs, counted.notes) == (pytest.approx(whole.value), 6, ())


def test_a_likelihood_that_is_one_factor_needs_its_n():
    @ub.model
    def summed():
        terms = dist.Normal(ub.latent("mu", dist.Normal(0, 1)), 1).log_prob([1, 2, 6])
        ub.factor("y", terms.sum(), likelihood=True)

    with pytest.raises(ub.ModelError, match="`n_obs=`"):
        ub.bic(summed(), seed=1)
    assert ub.bic(summed(), n_obs=3, seed=1).value == pytest.approx(ub.bic(mean([1, 2, 6])).value)


def test_rows_that_were_summed_by_hand_put_n_in_doubt():
    @ub.model
    def summed():
        terms = dist.Normal(ub.latent("mu", dist.Normal(0, 1)), 1).log_prob([[1, 2], [6, 5]])
        ub.factor("y", terms.sum(1), likelihood=True)

    assert "`n_obs=`" in ub.bic(summed(), seed=1).notes[0]


@pytest.mark.parametrize(
    ("rows", "weights", "count"), [(1, 3, 18), (1, 0.5, 3), (2, None, 6)], ids=str
)
def test_one_joint_draw_counts_its_elements_by_their_weight(rows, weights, count):
    y = np.stack([np.arange(6.0), np.full(6, np.nan)])[:rows]

    @ub.model
    def joint():
        mean = ub.latent("mean", dist.Normal(0, 1)) * np.ones(6)
        ub.observe("y", dist.MvNormal(mean, cov=np.eye(6) + 1), y, weights=weights)

    assert ub.bic(joint(), seed=1).n_obs == count


def test_one_multinomial_trial_is_one_observation():
    @ub.model
    def choice():
        p = ub.math.softmax(ub.latent("slope", dist.Normal(0, 1)) * np.arange(5))
        ub.observe("y", dist.Multinomial(1, p), [0, 0, 1, 0, 0])

    assert ub.bic(choice(), seed=1).n_obs == 1
