import pickle
import tracemalloc

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import unibayes as ub
from support.fits import fit_with, predicted
from support.numerics import assert_moments
from support.shared import reference_table
from unibayes import dist
from unibayes.analysis.prediction import predict as predicting
from unibayes.analysis.report.replicates import replicates_of

pytestmark = pytest.mark.filterwarnings("error::unibayes.DiagnosisWarning")


def reloaded(fit, folder):
    fit.to_netcdf(folder / "fit.nc")
    return az.from_netcdf(folder / "fit.nc")


@ub.model
def line(x, y=None):
    mu = ub.deterministic("mu", ub.latent("b", dist.Normal(0, 10)) * np.asarray(x))
    ub.observe("y", dist.Normal(mu, 1), y)


@ub.model
def groups(group, y=None):
    g = ub.index("group", group)
    tau = ub.latent("tau", dist.HalfNormal(5))
    a = ub.latent("a", dist.Normal(0, tau), dims="group", noncentered=True)
    ub.observe("y", dist.Normal(a[g], 1), y)


@ub.model
def counts(y=None, size=None):
    ub.observe("y", dist.Poisson(ub.latent("rate", dist.Gamma(2, rate=1))), y, shape=size)


def test_new_rows_have_their_own_shape_and_deterministics():
    fit = fit_with(line([1, 2, 3, 4, 5], [2, 4, 6, 8, 10]), b=2)
    result = ub.predict(line([10, 20]), fit, seed=1)
    assert result.posterior_predictive["y"].shape == (2, 1000, 2)
    assert (result.posterior_predictive["mu"].values == [20, 40]).all()
    assert "posterior_predictive" not in fit
    same_size = fit_with(line([1, 2], [2, 4]), b=2)
    assert (predicted(line([10, 20]), same_size, "mu") == [20, 40]).all()


@pytest.mark.long
def test_every_back_end_predicts_the_negative_binomial(backend, tmp_path):
    fit = ub.infer(counts([1, 2, 6]), backend=backend, seed=1, chains=2, draws=1500, tune=300)
    draws = predicted(counts(size=1), reloaded(fit, tmp_path))[..., 0]
    assert draws.dtype == np.int64
    assert_moments(draws, 11 / 4, stats.nbinom(11, 4 / 5).std())


def test_means_and_log_densities_average_to_the_closed_form():
    rate = stats.gamma(11, scale=1 / 4).rvs(4000, random_state=1)
    fit, exact = fit_with(counts([1, 2, 6]), 4000, rate=rate), stats.nbinom(11, 4 / 5)
    assert predicted(counts(size=2), fit, kind="mean")[..., 1].ravel() == pytest.approx(rate)
    densities = np.exp(predicted(counts([0, np.nan, 7]), fit, kind="log_density"))
    assert_moments(densities[..., 0], exact.pmf(0))
    assert_moments(densities[..., 1], exact.pmf(7))


def test_a_prediction_saves_and_feeds_estimates(tmp_path):
    fit = fit_with(line([1, 2], [2, 4]), b=2)
    result = reloaded(ub.predict(line([1, 2], [2, np.nan]), fit, seed=1), tmp_path)
    assert np.isnan(result.observed_data["y"].values[1])
    assert ub.interval(result, "y", kind="eti")[1] == pytest.approx([2.04, 5.96], abs=0.25)
    assert ub.decide(result, [2, 4], lambda a, d: abs(d["y"][:, 1] - a)).action == 4


def test_an_unseen_group_is_drawn_once_for_all_its_rows():
    fit = fit_with(groups(["a", "b"], [0, 0]), 8000, tau=2, a=[-50, 50])
    result = ub.predict(groups(["c", "b", "c", "a"]), fit, seed=1).posterior_predictive
    y = result["y"].values
    assert_moments(y[..., 0], 0, 2.236068)
    assert np.corrcoef(y[..., 0].ravel(), y[..., 2].ravel())[0, 1] == pytest.approx(0.8, abs=0.016)
    assert_moments(y[..., 1], 50, 1)
    assert_moments(y[..., 3], -50, 1)
    assert (result["a"].sel(group="b") == 50).all()


@pytest.mark.parametrize(
    ("fitted", "new"),
    [
        (["a", "b", "c"], pd.Categorical(["c", "a"], ["c", "a"])),
        ([10, 20, 30], [30.0, 10.0]),
        ([0, 1, 2], [2, 0]),
        ([1, 2, "x"], ["x", 1]),
        (pd.date_range("2020-01-01", periods=3), pd.to_datetime(["2020-01-03", "2020-01-01"])),
        ([(1, "a"), (1, "b"), (2, "a")], [(2, "a"), (1, "a")]),
    ],
    ids=["categorical", "floats", "codes", "mixed", "dates", "tuples"],
)
def test_labels_of_any_type_match_after_a_reload(fitted, new, tmp_path):
    fit = reloaded(fit_with(groups(fitted, [0, 0, 0]), 4, tau=1, a=[1, 2, 3]), tmp_path)
    assert (predicted(groups(new), fit, kind="mean") == [3, 1]).all()


def test_a_new_school_takes_the_effect_of_its_known_or_new_district():
    @ub.model
    def nested(school, district):
        s, d = ub.index("school", school), ub.index("district", district)
        b = ub.latent("b", dist.Normal(0, 3), dims="district")
        a = ub.latent("a", dist.Normal(b[d], 4), dims="school")
        ub.observe("y", dist.Normal(a[s], 1), None)

    fit = fit_with(nested(["p", "q"], ["north", "south"]), b=[10, 20], a=[1, 2])
    y = predicted(nested(["q", "r", "s"], ["south", "south", "east"]), fit, kind="mean")
    assert (y[..., 0] == 2).all()
    assert_moments(y[..., 1], 20, 4)
    assert_moments(y[..., 2], 0, 5)


def test_correlated_effects_of_a_new_subject():
    @ub.model
    def slopes(subject, x):
        s = ub.index("subject", subject)
        ub.dim("effect", ["level", "slope"])
        z = ub.latent("z", dist.Normal(0, 1), dims=("subject", "effect"))
        u = z @ np.array([[3, 0], [-1, 2]]).T
        ub.observe("y", dist.Normal(u[s, 0] + u[s, 1] * np.array(x), 1), None)

    fit = fit_with(slopes(["a", "b", "c"], [0, 1, 2]), z=[[0, 0], [1, 1], [0, 0]])
    assert (predicted(slopes(["b"], [2]), fit, kind="mean") == 5).all()
    assert_moments(predicted(slopes(["new"], [1]), fit, kind="mean")[..., 0], 0, np.sqrt(8))


def test_resampling_a_latent_draws_its_children_too():
    fit = fit_with(groups(["a", "b"], [0, 0]), tau=2, a=[-50, 50])
    assert_moments(predicted(groups(["a"]), fit, "a", resample="a")[..., 0], 0, 2)
    assert_moments(predicted(groups(["a"]), fit, "a", resample=["tau"])[..., 0], 0, 5)


@ub.model
def radiata(density, strength=None):
    t = ub.latent("t", dist.Gamma(3, rate=180_000))
    a = ub.latent("a", dist.Normal(3000, (0.06 * t) ** -0.5))
    b = ub.latent("b", dist.Normal(185, (6 * t) ** -0.5))
    centred = density - ub.frozen("centre", density.mean())
    ub.observe("y", dist.Normal(a + b * centred, t**-0.5), strength)


def test_radiata_is_centred_by_the_fitted_mean(tmp_path):
    table = reference_table("radiata")
    fit = reloaded(ub.infer(radiata(table.density, table.strength), seed=1), tmp_path)
    new = pickle.loads(pickle.dumps(radiata(np.array([35.0, 38.0]))))
    assert predicted(new, fit, kind="mean").mean((0, 1)) == pytest.approx([4296, 4849], abs=10)


def test_frozen_statistics_serve_a_single_row_and_are_never_silently_lost():
    @ub.model
    def scaled(x, as_array=False, name="sd"):
        z = (x - ub.frozen("mean", x.mean())) / ub.frozen(name, x.std())
        b = ub.latent("b", dist.Normal(0, 1))
        ub.observe("y", dist.Normal(b * (np.asarray(z) if as_array else z), 1), None)

    fit = fit_with(scaled(pd.Series([0, 2, 4])), b=3)
    result = ub.predict(scaled(pd.Series([10])), fit, kind="mean")
    assert (result.posterior_predictive["y"] == 12).all()
    assert result.constant_data["sd"] == 2
    assert (
        predicted(scaled(pd.Series([10, 20]), as_array=True), fit, kind="mean") == [12, 27]
    ).all()
    with pytest.raises(ub.ModelError, match="no value of the frozen statistic 'spread'"):
        ub.predict(scaled(pd.Series([10, 20]), name="spread"), fit)


def test_a_frozen_statistic_of_columns_or_groups_is_matched_by_label():
    @ub.model
    def columns(table):
        ub.dim("column", table.columns)
        b = ub.latent("b", dist.Normal(0, 1), dims="column")
        ub.observe("y", dist.Normal((table - ub.frozen("means", table.mean())) @ b, 1), None)

    @ub.model
    def within(table):
        means = ub.frozen("means", table.groupby("g").x.mean())[ub.index("g", table.g)]
        ub.observe("y", dist.Normal(ub.latent("b", dist.Normal(0, 1)) * (table.x - means), 1), None)

    table = pd.DataFrame({"g": [0, 1, 2], "x": [10, 20, 60]})
    fit = fit_with(columns(table), 4, b=[1, 10])
    assert (predicted(columns(table[["x", "g"]][:1]), fit, kind="mean") == -201).all()
    fit = fit_with(within(table), 4, b=1)
    assert (predicted(within(table[1:].assign(x=0)), fit, kind="mean") == [-20, -60]).all()
    with pytest.raises(ub.ModelError, match="no fitted value for the label '3'"):
        ub.predict(within(table.assign(g=[1, 2, 3])), fit)


def test_one_chain_of_a_fit_is_a_fit():
    fit = fit_with(line([1], [1]), 4, b=[1, 2, 3, 4]).sel(chain=1)
    assert predicted(line([10]), fit, "mu").tolist() == [[[30], [40]]]
    assert ub.estimate(fit, "b") == 3.5


def test_a_prediction_that_cannot_fit_in_memory_is_refused():
    fit = fit_with(counts([1]), 10**6, rate=1)
    with pytest.raises(ub.UnsupportedError, match="some of the rows at a time"):
        ub.predict(counts(size=10**7), fit)


def test_a_predictive_check_completes_censored_rows():
    @ub.model
    def lifetimes(y, upper):
        ub.observe("y", dist.Exponential(rate=ub.latent("rate", dist.Flat())), y, upper=upper)

    y = stats.expon.rvs(size=400, random_state=1)
    model = lifetimes(np.minimum(y, 0.5), np.where(y > 0.5, np.inf, y))
    prediction = ub.predict(model, fit_with(model, rate=1), seed=1)
    shown = replicates_of(prediction)["y"].observed
    assert (shown[y < 0.5] == y[y < 0.5]).all()
    assert stats.kstest(shown[y > 0.5] - 0.5, "expon").pvalue > 0.001


@ub.model
def overdispersed(x, y=None):
    noise = ub.latent("noise", dist.Normal(0, 1), shape=len(x))
    ub.observe("y", dist.Normal(np.asarray(x) + noise, 1), y)


def test_a_latent_for_each_row_is_never_taken_from_another_row():
    fit = fit_with(overdispersed([1, 2, 3], [0, 0, 0]), noise=[10, 20, 30])
    for model in (overdispersed([1, 2, 3]), overdispersed([1, 2, 3], [0, 0, 0])):
        assert (predicted(model, fit, kind="mean") == [11, 22, 33]).all()
    longer = predicted(overdispersed([1, 2, 3, 4], [0, 0, 0, np.nan]), fit, kind="mean")
    assert (longer[..., 0] == 11).all()
    assert_moments(longer[..., 3], 4, 1)
    with pytest.raises(ub.ModelError, match="as many as the fitted rows"):
        ub.predict(overdispersed([4, 5, 6]), fit)
    assert_moments(predicted(overdispersed([4, 5]), fit, kind="mean")[..., 0], 4, 1)
    assert_moments(predicted(overdispersed([4, 5, 6]), fit, "noise", resample="noise")[..., 0], 0)


def test_codes_of_new_labels_cannot_silently_index_an_unlabelled_latent():
    @ub.model
    def careless(group, y=None, size=2):
        a = ub.latent("a", dist.Normal(0, 1), shape=size)
        ub.observe("y", dist.Normal(a[ub.index("group", group)], 1), y)

    fit = fit_with(careless(["a", "b", "b"], [0, 0, 0]), a=[1, 2])
    assert (predicted(careless(["b"]), fit, kind="mean") == 2).all()
    with pytest.raises(ub.ModelError, match="codes of 'group'"):
        ub.predict(careless(["c"]), fit)
    with pytest.raises(ub.ModelError, match="3 elements where the fit has 2"):
        ub.predict(careless(["a", "b", "b"], size=3), fit)
    means = predicted(careless(["a", "b", "c", "c"], size=3), fit, kind="mean")
    assert (means[..., :2] == [1, 2]).all()
    assert (means[..., 2] == means[..., 3]).all()
    assert_moments(means[..., 2], 0, 1)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: ub.latent("a", dist.Flat(), dims="g"), "cannot be drawn"),
        (lambda: ub.latent("a", dist.Normal(0, 1), dims="g", ordered=True), "cannot change"),
        (lambda: ub.latent("a", dist.Dirichlet(np.ones(3)), dims="g"), "cannot change"),
        (lambda: ub.factor("f", -ub.latent("a", dist.Normal(0, 1), dims="g").sum()), "factor 'f'"),
        (lambda: ub.latent("other", dist.Normal(0, 1)), "no draws of 'other'"),
    ],
)
def test_a_label_that_has_no_prior_of_its_own_is_refused(declare, message):
    fit = fit_with(groups(["a", "b"], [0, 0]), tau=1, a=[0.4, 0.6])

    @ub.model
    def model():
        ub.dim("g", ["a", "b", "c"])
        declare()

    with pytest.raises(ub.UnibayesError, match=message):
        ub.predict(model(), fit)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "means"}, "Did you mean 'mean'"),
        ({"resample": ["bb"]}, "Did you mean 'b'"),
        ({"kind": "log_density"}, "no value of an outcome"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ub.ModelError, match=message):
        ub.predict(line([1]), fit_with(line([1], [1]), b=1), **options)


def test_chunks_keep_memory_small_and_draws_independent_of_the_cores(monkeypatch):
    @ub.model
    def logistic(x):
        ub.observe("y", dist.Bernoulli(logits=ub.latent("b", dist.Normal(0, 1)) * x), None)

    model = logistic(np.ones(4000))
    fit = fit_with(model, b=1)
    monkeypatch.setattr(predicting, "available_cores", lambda: 1)
    tracemalloc.start()
    alone = predicted(model, fit)
    _, mode = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert mode < 1.3 * alone.nbytes
    assert alone.mean() == pytest.approx(special.expit(1), abs=4 * 0.45 / np.sqrt(alone.size))
    assert len({row.tobytes() for row in alone.reshape(2000, -1)}) == 2000
    monkeypatch.setattr(predicting, "available_cores", lambda: 3)
    assert np.array_equal(predicted(model, fit), alone)


def test_a_new_label_takes_a_component_by_a_discrete_latent():
    @ub.model
    def clustered(group):
        g = ub.index("group", group)
        z = ub.latent("z", dist.Bernoulli(0.3), dims="group")
        ub.observe("y", dist.Normal(ub.latent("mu", dist.Normal(0, 9), shape=2)[z[g]], 1), None)

    fit = fit_with(clustered(["a", "b", "b"]), z=[0, 1], mu=[0, 10])
    means = predicted(clustered(["b", "c"]), fit, kind="mean")
    assert (means[..., 0] == 10).all()
    assert_moments(means[..., 1], 3)


@pytest.mark.parametrize(
    ("prior", "family"),
    [
        (dist.Beta(2, 3), lambda p: dist.Binomial(10, p)),
        (dist.Gamma(2, rate=1), dist.Poisson),
        (dist.Normal(0, 2), lambda mu: dist.Normal(mu, 1.5)),
        (dist.Gamma(6, rate=1), lambda rate: dist.Exponential(rate=rate)),
    ],
    ids=["beta-binomial", "negative binomial", "normal", "lomax"],
)
def test_predictions_match_the_conjugate_predictive(prior, family):
    @ub.model
    def model(y=None):
        ub.observe("y", family(ub.latent("theta", prior)), y)

    fit = ub.infer(model([1, 2, 6]), "exact", seed=1)
    exact = ub.conjugate(model([1, 2, 6])).predictive("y")
    mean, variance, log_density = map(np.ravel, (exact.mean, exact.variance, exact.log_prob(4)))
    assert_moments(predicted(model(), fit), mean[0], np.sqrt(variance[0]))
    assert_moments(np.exp(predicted(model(4), fit, kind="log_density")), np.exp(log_density[0]))
