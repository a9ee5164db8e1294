import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import unibayes as ub
from unibayes import dist
from unibayes.analysis.evidence import methods
from unibayes.analysis.evidence.comparability import Basis, require_same_data

pytestmark = pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")

Y = np.random.default_rng(1).normal(0.5, 1, 20)


@ub.model
def shift(y=Y, prior=None, name="y", upper=None):
    ub.observe(name, dist.Normal(ub.latent("mu", prior or dist.Normal(0, 1)), 1), y, upper=upper)


@ub.model
def halves():
    mu = ub.latent("mu", dist.Normal(0, 1))
    ub.observe("first", dist.Normal(mu, 1), Y[:8])
    ub.observe("second", dist.Normal(mu, 1), Y[8:])


@ub.model
def tilted(width=1, noise=1, tilt=1):
    mu = ub.latent("mu", dist.Normal(0, width))
    ub.factor("tilt", -tilt * mu**2)
    ub.observe("y", dist.Normal(mu, noise), Y)


def factor_of(a, b):
    return ub.bayes_factor(ub.evidence(a, seed=1), ub.evidence(b, seed=2))


def test_a_bayes_factor_against_a_model_with_no_latent():
    found = factor_of(shift(8.0), ub.fix(shift(8.0), mu=0))
    assert found.value == pytest.approx(6.283429e6, rel=1e-6)
    assert (found.se, found.reliable) == (0, True)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (shift(np.log(Y + 5)), "differ"),
        (shift(Y[1:]), "20 and 19"),
        (shift(np.r_[np.nan, Y[1:]]), "20 and 19"),
        (shift(Y[::-1]), "another order"),
        (shift(upper=np.r_[np.inf, Y[1:]]), "differ"),
    ],
)
def test_models_of_different_data_are_refused(other, cause):
    with pytest.raises(ub.DataError, match=cause):
        factor_of(shift(), other)
    with pytest.raises(ub.DataError, match=cause):
        ub.compare([shift(), other])


@pytest.mark.parametrize("other", [shift(name="z"), shift(np.r_[np.nan, Y]), halves()])
def test_the_same_data_may_be_held_otherwise(other):
    assert factor_of(shift(), other).log_value == pytest.approx(0, abs=1e-9)


@ub.model
def as_a_factor(y, x=None, width=1):
    mu = ub.latent("mu", dist.Normal(0, width))
    ub.factor("y", dist.Normal(mu if x is None else mu * x, 1).log_prob(y), likelihood=True)


@ub.model
def counted(k, n, a=1):
    ub.factor("k", dist.Binomial(n, ub.latent("p", dist.Beta(a, 1))).log_prob(k), likelihood=True)


def closed_over(y):
    def model():
        ub.factor("y", -((y - ub.latent("mu", dist.Normal(0, 1))) ** 2), likelihood=True)

    return ub.model(model)()


def reduced(heads, tails, named=False):
    def model():
        p = ub.latent("p", dist.Beta(1, 1))
        if named:
            ub.data("heads", heads)
        ub.factor("y", heads * np.log(p) + tails * np.log1p(-p), likelihood=True)

    return ub.model(model)()


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (reduced(7, 3), reduced(6, 4)),
        (reduced(7, 3), reduced(3, 7)),
        (reduced(7, 3, named=True), reduced(3, 7, named=True)),
        (ub.fix(reduced(7, 3), p=0.5), reduced(6, 4)),
        (reduced(7, 3), as_a_factor(Y)),
        (as_a_factor(Y), as_a_factor(Y + 1)),
        (as_a_factor(Y, np.arange(20)), as_a_factor(pd.Series(-Y), np.arange(20))),
        (shift(Y), as_a_factor(Y[1:])),
        (counted(3, 10), counted(5, 10)),
        (closed_over(Y), closed_over(2 * Y)),
    ],
)
def test_factors_of_different_data_are_refused(a, b):
    with pytest.raises(ub.DataError, match="different data in the likelihood factor"):
        require_same_data(Basis.of(a), Basis.of(b))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (as_a_factor(Y), as_a_factor(list(Y), width=3)),
        (as_a_factor(Y), as_a_factor(Y, np.arange(20))),
        (shift(), as_a_factor(Y)),
        (counted(3, 10), counted(3, 10, a=5)),
        (closed_over(Y), as_a_factor(Y)),
        (reduced(7, 3), reduced(7, 3)),
        (reduced(7, 3), ub.model(lambda: ub.factor("y", 10 * np.log(0.5), likelihood=True))()),
        (ub.fix(reduced(7, 3), p=0.5), reduced(7, 3)),
        (ub.fix(counted(3, 10), p=0.5), counted(3, 10)),
    ],
)
def test_factors_of_the_same_data_are_compared(a, b):
    require_same_data(Basis.of(a), Basis.of(b))


def test_data_inside_a_factor_are_not_vouched_for():
    @ub.model
    def by_hand():
        ub.factor("y", dist.MvNormal(0, 1 + np.eye(20)).log_prob(Y), likelihood=True)

    found = factor_of(shift(), by_hand())
    assert found.log_value == pytest.approx(0, abs=1e-9)
    assert "assumed" in found.notes[0]


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (shift(prior=dist.Flat()), shift()),
        (shift(prior=dist.Flat()), shift(prior=dist.Flat(lower=0))),
        (shift(prior=dist.Custom(lambda x: -(x**2))), shift()),
        (tilted(), shift()),
        (tilted(), tilted(tilt=2)),
        (tilted(), tilted(width=2)),
    ],
)
def test_unknown_constants_that_do_not_cancel_are_refused(a, b):
    with pytest.raises(ub.ModelError, match="do not cancel"):
        factor_of(a, b)


def test_unknown_constants_that_cancel_are_accepted():
    found = factor_of(tilted(), tilted(noise=2))
    a, b = (stats.multivariate_normal(cov=1 / 3 + s**2 * np.eye(20)).logpdf(Y) for s in (1, 2))
    assert abs(found.log_value - (a - b)) < 1e-5 + 4 * found.se


def test_the_table_against_closed_forms():
    models = {"shift": shift(), "null": ub.fix(shift(), mu=0), "halves": halves()}
    table = ub.compare(models, prior={"shift": 1, "null": 2, "halves": 0}, seed=1)
    some, none = stats.multivariate_normal(cov=1 + np.eye(20)).logpdf(Y), stats.norm.logpdf(Y).sum()
    left_out = stats.norm((Y.sum() - Y) / 20, (1 + 1 / 20) ** 0.5).logpdf(Y).sum()
    bic = -2 * stats.norm(Y.mean()).logpdf(Y).sum() + np.log(20)
    share = 1 / (1 + 2 * np.exp(none - some))
    assert list(table.index) == list(models)
    np.testing.assert_allclose(table.log_evidence, [some, none, some])
    np.testing.assert_allclose(table.probability, [share, 1 - share, 0])
    np.testing.assert_allclose(table.bic, [bic, -2 * none, bic])
    np.testing.assert_allclose(table.elpd_loo, [left_out, none, left_out], atol=0.1)
    assert list(table.notes) == [""] * 3


def test_a_column_that_does_not_apply_is_nan_with_a_note():
    @ub.model
    def joint():
        a, b = (ub.latent(name, dist.Normal(0, 1)) for name in "ab")
        ub.observe("y", dist.MvNormal((a + b) * np.ones(20), np.eye(20)), Y)

    table = ub.compare([shift(prior=dist.Flat()), shift(), joint()], seed=1)
    assert list(table.index) == ["shift", "shift (2)", "joint"]
    assert list(table.log_evidence.isna()) == [True, False, False]
    assert table.probability.isna().all()
    assert list(table.bic.isna()) == [False, False, True]
    assert table.elpd_loo.notna().all()
    assert "do not cancel" in table.notes["shift"]
    assert "No BIC" in table.notes["joint"]
    assert max(len(line) for notes in table.notes for line in notes.splitlines()) <= 120
    assert "No LOO" in ub.compare([shift(1.0)], seed=1).notes["shift"]


def test_one_joint_outcome_counts_its_elements_for_bic():
    @ub.model
    def joint():
        ub.observe("y", dist.MvNormal(ub.latent("mu", dist.Normal(0, 1)) + 0 * Y, np.eye(20)), Y)

    row = ub.compare([joint()], seed=1).loc["joint"]
    assert row.bic == pytest.approx(20 * np.log(2 * np.pi) + 20 * Y.var() + np.log(20))
    assert ub.compare([shift(1.0)], seed=1).bic["shift"] == pytest.approx(np.log(2 * np.pi))


@contextlib.contextmanager
def dask_client():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=1, processes=True, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize("workers", [ThreadPoolExecutor, dask_client])
def test_the_table_does_not_depend_on_where_it_is_made(workers):
    models = [shift(prior=dist.Cauchy(0, 1)), shift(prior=dist.StudentT(3, 0, 1)), shift()]
    fits = [None, ub.infer(models[1], seed=2), None]
    with workers() as executor:
        there = ub.compare(models, fits, seed=1, executor=executor)
    pd.testing.assert_frame_equal(there, ub.compare(models, fits, seed=1), check_exact=True)


def test_one_poor_evidence_taints_every_probability(monkeypatch):
    monkeypatch.setattr(methods, "_afresh", lambda job, reason: methods._bridge(job))
    monkeypatch.setattr(methods, "_second_opinion", lambda job, first: first)
    poor = shift(prior=dist.Cauchy(0, 1))
    fits = {"poor": ub.infer(poor, seed=1, draws=20)}
    table = ub.compare({"exact": shift(), "poor": poor}, fits, seed=1)
    assert (
        table.notes["exact"] == "The probability is NOT reliable: it uses the evidence of 'poor'."
    )


def test_bad_arguments_are_refused():
    models, fit = {"a": shift(), "b": shift(prior=dist.Normal(0, 3))}, ub.infer(shift(), seed=1)
    for arguments, text in [
        ({"fits": [fit]}, "one for each"),
        ({"fits": fit}, "one for each"),
        ({"fits": {"c": fit}}, "names 'c'"),
        ({"fits": {"b": fit}}, "other priors"),
        ({"prior": [1, -1]}, "weight"),
        ({"prior": {"a": 1}}, "weight"),
        ({"executor": 2}, "Dask Client"),
    ]:
        with pytest.raises(ub.ModelError, match=text):
            ub.compare(models, **arguments)
    with pytest.raises(ub.ModelError, match="list or a dict"):
        ub.compare(shift())
    with pytest.raises(ub.ModelError, match=r"ub\.evidence"):
        ub.bayes_factor(*models.values())


def test_an_influential_row_is_left_out_exactly():
    y = np.array([0, 0.1, 25])
    table = ub.compare([shift(y, dist.Normal(0, 10))], seed=1)
    truth = stats.norm((y.sum() - y) / 2.01, (1 + 1 / 2.01) ** 0.5).logpdf(y).sum()
    assert table.elpd_loo["shift"] == pytest.approx(truth, abs=0.1)
    assert table.notes["shift"] == ""


def test_differences_and_stacking_weights():
    y, means = np.r_[Y[:15] - 4, Y[15:] + 4], np.array([-4, 4, 30])
    table = ub.compare([ub.fix(shift(y), mu=mean) for mean in means], seed=1)
    terms = stats.norm(means[:, None]).logpdf(y)
    np.testing.assert_allclose(table.elpd_diff, (terms - terms[0]).sum(1))
    np.testing.assert_allclose(table.diff_se, (terms - terms[0]).std(1, ddof=1) * 20**0.5)
    np.testing.assert_allclose(table.stacking, [0.75, 0.25, 0], atol=1e-4)


def test_weighted_rows_compare_with_repeated_ones():
    @ub.model
    def weighted(weights):
        ub.observe("y", dist.Normal(0.5, 1), Y[:3], weights=weights)

    y = np.repeat(Y[:3], [2, 0, 3])
    table = ub.compare([weighted([2, 0, 3]), ub.fix(shift(y), mu=0)], seed=1)
    gaps = stats.norm(0.5).logpdf(y) - stats.norm.logpdf(y)
    assert table.diff_se.max() == pytest.approx(gaps.std(ddof=1) * 5**0.5)
    with pytest.raises(ub.DataError, match="differ"):
        ub.compare([weighted([3, 0, 2]), shift(y)])


def test_groups_are_named_by_the_model_that_has_them():
    group = np.arange(20) % 4

    @ub.model
    def separate():
        g = ub.index("site", group)
        ub.observe("y", dist.Normal(ub.latent("mu", dist.Normal(0, 1), dims="site")[g], 1), Y)

    table = ub.compare([ub.fix(shift(), mu=0), separate()], by="site", seed=1)
    each = [stats.multivariate_normal(cov=1 + np.eye(5)).logpdf(Y[group == g]) for g in range(4)]
    np.testing.assert_allclose(table.elpd_loo, [stats.norm.logpdf(Y).sum(), sum(each)])


def test_models_may_differ_in_the_outcomes_that_are_not_scored():
    table = ub.compare([halves(), shift(Y[:8], name="first")], outcome="first", seed=1)
    truth = stats.norm((Y.sum() - Y) / 20, (1 + 1 / 20) ** 0.5).logpdf(Y)[:8].sum()
    assert table.elpd_loo["halves"] == pytest.approx(truth, abs=0.1)
    assert table[["log_evidence", "bic"]].isna().all(axis=None)


def test_a_mass_is_not_compared_with_a_density():
    def of(law, y):
        return ub.model(lambda: ub.observe("y", law, y))()

    hurdle, plain = dist.Hurdle(dist.Exponential(rate=1), p_zero=0.5), dist.Exponential(rate=1)
    for a, b, y in [
        (dist.Poisson(1), plain, [1, 2]),
        (hurdle, plain, [1, 0]),
        (dist.Dirichlet([1, 1]), dist.Beta(1, 1), [0.2, 0.8]),
    ]:
        with pytest.raises(ub.DataError, match="depend on the units"):
            factor_of(of(a, y), of(b, y))
    assert factor_of(of(hurdle, [1, 2]), of(plain, [1, 2])).value == pytest.approx(0.25)


def test_a_marginalised_model_is_one_of_the_same_outcomes():
    marginal = ub.marginalize(shift(), "mu")
    assert factor_of(shift(), marginal).notes == ()
    table = ub.compare([shift(), marginal], seed=1)
    assert table.elpd_diff.min() == pytest.approx(0, abs=0.1)
    with pytest.raises(ub.DataError, match="20 and 10"):
        factor_of(marginal, shift(Y[:10]))


def test_a_marginalised_model_predicts_its_outcomes():
    @ub.model
    def level():
        mu = ub.latent("mu", dist.Normal(0, ub.latent("tau", dist.LogNormal(3, 0.01))))
        ub.observe("y", dist.Normal(mu, 1), [4, 6, 5, 5])

    model = ub.marginalize(level(), "mu")
    drawn = ub.predict(model, ub.infer(model, seed=1), seed=1).posterior_predictive["y"].values
    assert (drawn.mean(), drawn.std()) == pytest.approx((5, 1.25**0.5), abs=0.05)


def test_fits_alone_get_the_right_call():
    fit = ub.infer(shift(), "exact", seed=1)
    for fits in (fit, [fit, fit], {"a": fit}):
        with pytest.raises(ub.ModelError, match=r"ub\.compare\(\{'a': model_a"):
            ub.compare(fits)


def test_a_shared_discrete_latent_is_summed_for_evidence_and_sampled_for_loo():
    table = ub.compare([shift(prior=dist.Bernoulli(0.5))], seed=1)
    terms = stats.norm([[0], [1]]).pdf(Y)
    whole, others = terms.prod(1).mean(), (terms.prod(1, keepdims=True) / terms).mean(0)
    assert table.log_evidence["shift"] == pytest.approx(np.log(whole))
    assert table.elpd_loo["shift"] == pytest.approx(np.log(whole / others).sum(), abs=0.3)


def test_a_bayes_factor_names_the_default_priors_that_it_rests_on():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"x": rng.normal(size=30), "y": rng.normal(size=30)})
    null = ub.evidence(ub.formula("y ~ 1")(frame), seed=1)
    lazy = ub.bayes_factor(ub.evidence(ub.formula("y ~ x")(frame), seed=1), null)
    assert "default prior ('x')" in str(lazy)
    assert "default prior" in lazy._repr_html_()
    chosen = ub.formula("y ~ x", priors={"x": dist.Normal(0, 0.5)})(frame)
    assert "default" not in str(ub.bayes_factor(ub.evidence(chosen, seed=1), null))
