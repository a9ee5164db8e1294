import json
import pickle
import runpy
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import arviz as az
import numpy as np
import pytest
from scipy import stats

import unibayes as ub
from support.shared import ROOT
from unibayes import dist
from unibayes.algorithms.abc.distances import experiment_for
from unibayes.inference.infer import infer_quietly

pytestmark = pytest.mark.filterwarnings("error::unibayes.DiagnosisWarning")

Y = np.random.default_rng(0).normal(1.5, 1, 25)


def normals(rng, mu, n):
    return rng.normal(mu, 1, n)


@ub.model
def location(y=None, fn=normals, prior_sd=2.0):
    mu = ub.latent("mu", dist.Normal(0, prior_sd))
    ub.observe("y", dist.Simulator(fn, mu, 25 if y is None else len(y)), y)


def posterior_of(y, prior_sd=2.0, epsilon=0.0):
    """Exact, if the mean of y is seen with a normal error of sd `epsilon`."""
    precision = 1 / (1 / len(y) + epsilon**2)
    variance = 1 / (precision + prior_sd**-2)
    return stats.norm(variance * precision * np.mean(y), np.sqrt(variance))


def assert_matches(fit, name, exact, within=0.15):
    draws = fit.posterior[name].values[0]
    assert (np.abs(draws.mean(0) - exact.mean()) < within * exact.std()).all()
    assert (np.abs(draws.std(0) - exact.std()) < within * exact.std()).all()


@pytest.fixture(scope="module")
def fit():
    return ub.infer(location(Y), "abc", summary=lambda y: y.mean(), seed=1)


def test_a_sufficient_summary_gives_the_conjugate_posterior(fit):
    assert_matches(fit, "mu", posterior_of(Y))
    attrs = fit.posterior.attrs
    assert attrs["epsilon"] < 0.3 / np.sqrt(len(Y))
    assert attrs["ess"] >= 1000
    assert attrs["epsilon"] == json.loads(attrs["tolerances"])[-1]


@pytest.mark.long
def test_pymc_gives_it_too():
    pytest.importorskip("pymc")
    fit = ub.infer(location(Y), "abc", summary=np.mean, epsilon=0.06, backend="pymc", seed=1)
    assert_matches(fit, "mu", posterior_of(Y), within=0.2)


@pytest.mark.parametrize("algorithm", ["smc", "rejection"])
def test_epsilon_is_the_sd_of_an_error_in_the_summary(algorithm):
    calls = []

    def counted(rng, mu, n):
        calls.append(mu)
        return normals(rng, mu, n)

    request = ub.ABC(summary=np.mean, epsilon=0.4, algorithm=algorithm)
    with pytest.warns(ub.DiagnosisWarning, match="of its variance"):
        fit = ub.infer(location(Y, counted), request, seed=2)
    assert_matches(fit, "mu", posterior_of(Y, epsilon=0.4), within=0.1)
    assert fit.posterior.attrs["simulations"] == len(calls)
    assert (len(np.unique(fit.posterior["mu"])) == 1000) == (algorithm == "rejection")


def test_a_vague_prior_and_summaries_of_any_scale():
    def summary(y):
        return [1e6 * y.std(), 1e-6 * y.mean(), 3.0]

    fit = ub.infer(location(Y, prior_sd=1e5), "abc", summary=summary, draws=400, seed=3)
    assert_matches(fit, "mu", posterior_of(Y, 1e5), within=0.2)


def test_exact_matches_of_an_ordinary_model_with_a_discrete_latent_and_a_gap():
    @ub.model
    def trials(y):
        ub.observe("y", dist.Binomial(ub.latent("n", dist.DiscreteUniform(1, 300)), 0.5), y)

    fit = ub.infer(trials([20, np.nan]), "abc", epsilon=0, seed=4)
    n = np.arange(1, 301)
    mass = stats.binom.pmf(20, n, 0.5)
    assert_matches(fit, "n", stats.rv_discrete(values=(n, mass / mass.sum())))
    assert (fit.sample_stats["distance"] == 0).all()


def test_a_simplex_and_two_outcomes():
    @ub.model
    def shares():
        p = ub.latent("p", dist.Dirichlet([1, 2, 3]))
        ub.observe("a", dist.Multinomial(20, p), [12, 5, 3])
        ub.observe("b", dist.Bernoulli(p[0]), [1, 1, 1, 0, 1, 1])

    fit = ub.infer(shares(), "abc", summary={"a": lambda a: a[:2], "b": np.sum}, draws=2000, seed=5)
    first = fit.posterior["p"].values[0, :, 0]
    exact = stats.beta(1 + 12 + 5, 5 + 8 + 1)
    assert first.mean() == pytest.approx(exact.mean(), abs=0.2 * exact.std())
    assert first.std() == pytest.approx(exact.std(), rel=0.2)


def test_factors_are_honoured_and_both_modes_are_kept():
    @ub.model
    def squared(y):
        mu = ub.latent("mu", dist.Normal(0, 2))
        ub.factor("tilt", ub.math.where(mu > 0, np.log(3), 0.0))
        ub.observe("y", dist.Simulator(normals, mu**2, len(y)), y)

    mu = ub.infer(squared(Y), "abc", summary=np.mean, seed=6).posterior["mu"].values
    assert (mu > 0).mean() == pytest.approx(0.75, abs=0.05)


@pytest.mark.parametrize("distance", [None, "mmd", lambda a, b: abs(a.mean() - b.mean())])
def test_distances_between_whole_samples(distance):
    fit = ub.infer(location(Y), "abc", distance=distance, draws=200, seed=7)
    assert_matches(fit, "mu", posterior_of(Y), within=0.4)


def test_the_distances_are_those_of_their_definitions():
    other = np.random.default_rng(8).normal(2, 1.3, 25)

    def measured(distance):
        experiment, _ = experiment_for(location(Y), ub.ABC(distance=distance), lambda _: False)
        ((_, measure),) = experiment.parts
        return measure(other[None]).item()

    assert measured("euclidean") == pytest.approx(np.linalg.norm(Y - other))
    assert measured("wasserstein") == pytest.approx(stats.wasserstein_distance(Y, other))
    pooled, signs = np.append(Y, other), np.repeat([1, -1], 25) / 25
    h = np.median(np.abs(Y - Y[:, None])[np.triu_indices(25, 1)])
    kernel = np.exp(-0.5 * np.square((pooled - pooled[:, None]) / h))
    assert measured("mmd") == pytest.approx(np.sqrt(signs @ kernel @ signs), rel=0.01)


@pytest.mark.parametrize(
    ("fn", "comparison"),
    [
        (normals, "Wasserstein"),
        (lambda rng, mu, n: rng.poisson(np.exp(mu - 4), n), "Wasserstein"),
        (lambda rng, mu, n: rng.normal(mu + np.arange(n) / 5), "element by element"),
        (
            lambda rng, mu, n: mu + np.convolve(rng.normal(size=n + 1), [1, 1], "valid"),
            "by element",
        ),
    ],
    ids=["independent", "tied", "trend", "dependent"],
)
def test_by_default_the_order_of_rows_is_ignored_only_if_it_tells_nothing(fn, comparison):
    fit = infer_quietly(location(Y, fn), "abc", max_simulations=2000, draws=50, seed=1)
    assert comparison in fit.posterior.attrs["notes"]


def test_by_default_a_row_stays_with_its_own_latent():
    y = np.array([-4.0, 0.0, 4.0])

    @ub.model
    def each():
        ub.observe("y", dist.Normal(ub.latent("mu", dist.Normal(0, 3), shape=3), 1), y)

    fit = ub.infer(each(), "abc", seed=1)
    assert_matches(fit, "mu", stats.norm(0.9 * y, np.sqrt(0.9)), within=0.2)


def test_without_noise_the_tolerance_is_the_error_of_measurement():
    model = location(Y, lambda rng, mu, n: np.full(n, mu))
    assert_matches(
        ub.infer(model, "abc", distance="euclidean", epsilon=1, seed=1), "mu", posterior_of(Y)
    )
    with pytest.warns(ub.DiagnosisWarning, match="have no noise"):
        fit = ub.infer(model, "abc", distance="euclidean", seed=1)
    assert fit.posterior["mu"].mean() == pytest.approx(Y.mean(), abs=0.05)


@pytest.fixture(params=["threads", "processes", "dask"])
def executor(request):
    if request.param == "dask":
        distributed = pytest.importorskip("distributed")
        options = {"host": "127.0.0.1", "dashboard_address": None, "set_as_default": False}
        workers = distributed.Client(n_workers=1, threads_per_worker=2, **options)
    elif request.param == "threads":
        workers = ThreadPoolExecutor(3)
    else:
        workers = ProcessPoolExecutor(1, get_context("spawn"))
    with workers:
        yield workers


@pytest.mark.long
def test_the_draws_do_not_depend_on_where_batches_run(executor):
    def draws(**where):
        request = ub.ABC(summary=lambda y: y.mean(), draws=100, max_simulations=2000)
        model = location(Y, lambda rng, mu, n: rng.normal(mu, 1, n))
        return infer_quietly(model, request, seed=9, **where).posterior["mu"].values

    np.testing.assert_array_equal(draws(executor=executor), draws())
    with pytest.raises(ub.InferenceError, match=r"ZeroDivisionError.* at mu = "):
        ub.infer(location(Y, lambda rng, mu, n: 1 / 0), "abc", executor=executor, seed=9)


def test_a_tolerance_out_of_reach_is_reported():
    request = ub.ABC(summary=np.mean, epsilon=1e-9, max_simulations=10_000, draws=500)
    with pytest.warns(ub.DiagnosisWarning, match="reached a tolerance"):
        fit = ub.infer(location(Y), request, seed=10)
    assert fit.posterior.attrs["simulations"] <= 10_000
    assert_matches(fit, "mu", posterior_of(Y), within=0.2)


@pytest.mark.parametrize("seed", range(4))
def test_a_tolerance_above_the_noise_of_many_elements_is_reported(seed):
    rng = np.random.default_rng(0)
    x = rng.normal(size=20)
    y = rng.normal(1 + 2 * x)

    @ub.model
    def line():
        b = ub.latent("b", dist.Normal(0, 10), shape=2)
        ub.observe("y", dist.Simulator(lambda rng, b: rng.normal(b[0] + b[1] * x), b), y)

    with pytest.warns(ub.DiagnosisWarning, match="of its variance"):
        fit = ub.infer(line(), "abc", draws=200, seed=seed)
    design = np.c_[np.ones(20), x]
    exact = np.sqrt(np.diag(np.linalg.inv(design.T @ design)))
    error = (2 * 200) ** -0.5  # Of a standard deviation, as a share of it.
    assert (fit.posterior["b"].std(("chain", "draw")) > (1 + 4 * error) * exact).all()


def test_data_that_the_model_cannot_produce_are_reported():
    with pytest.warns(ub.DiagnosisWarning, match="far from the data in summary 1"):
        ub.infer(location(5 * Y), "abc", summary=lambda y: [y.mean(), y.std()], draws=100, seed=11)


@pytest.mark.parametrize("method", ["abc", "mmd"])
@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda: 1 / 0, "raised ZeroDivisionError"),
        (lambda: np.full(25, np.nan), "returned NaN"),
        (lambda: np.zeros(3), r"returned the shape \(3,\), not \(25,\),"),
        (lambda: None, "returned None"),
    ],
)
def test_a_faulty_simulator_is_reported_with_its_parameters(method, result, message):
    def faulty(rng, mu, n):
        return result() if 0.7 <= mu < 0.8 else normals(rng, mu, n)

    with pytest.raises(ub.InferenceError, match=rf"faulty {message}.* at mu = 0\.7"):
        ub.infer(location(Y - 0.7, faulty), method, seed=12)


def test_refusals_name_the_cause():
    @ub.model
    def odd(prior, upper=None):
        ub.observe("y", dist.Normal(ub.latent("mu", prior), 1), Y, upper=upper)

    with pytest.raises(ub.UnsupportedError, match=r"'y' is a Simulator.*ABC.*MMD"):
        ub.infer(location(Y))
    with pytest.raises(ub.UnsupportedError, match="'mu' is improper"):
        ub.infer(odd(dist.Flat()), "abc")
    with pytest.raises(ub.UnsupportedError, match="'y' is censored"):
        ub.infer(odd(dist.Normal(0, 1), Y + 1), "abc")
    with pytest.raises(ub.UnsupportedError, match="no `init`"):
        ub.infer(location(Y), "abc", init={"mu": 1})
    with pytest.raises(ub.ModelError, match="Did you mean 'wasserstein'"):
        ub.ABC(distance="wassertein")
    with pytest.raises(ub.ModelError, match="one shape"):
        ub.infer(location(Y), "abc", summary=lambda y: y[y > 1])
    with pytest.raises(ub.ModelError, match="no observed outcome"):
        ub.infer(location(Y), "abc", summary={"z": np.mean})


def test_a_saved_fit_predicts_and_is_reported(fit, tmp_path):
    fit.to_netcdf(tmp_path / "fit.nc")
    again = az.from_netcdf(tmp_path / "fit.nc")
    assert json.loads(again.posterior.attrs["settings"])["summary"] == "<lambda>"
    model = pickle.loads(pickle.dumps(location(fn=lambda rng, mu, n: rng.normal(mu, 1, n))))
    y = ub.predict(model, again, seed=1).posterior_predictive["y"].values
    assert y.shape == (1, 1000, 25)
    assert y.mean(-1).std() == pytest.approx(np.hypot(posterior_of(Y).std(), 0.2), rel=0.12)
    prior = ub.sample_prior(model, seed=1).prior_predictive["y"].values
    assert prior.std() == pytest.approx(np.sqrt(5), rel=0.1)
    ub.report(again, tmp_path / "report.html", model=location(Y))
    assert "abc" in (tmp_path / "report.html").read_text("utf-8")


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"]


def test_the_example_recovers_a_g_and_k_distribution():
    table = example("g_and_k")(draws=200)
    for method in ("abc", "mmd"):
        assert ((table[method] - table.truth).abs() < 3 * table[f"{method} error"]).all()
        assert (table[f"{method} error"] < 0.5).all()


def test_the_example_recovers_an_epidemic():
    table = example("epidemic")(draws=200)
    assert table.truth.between(table.lower, table.upper).all()
    assert (table.upper - table.lower < 0.3 * table.truth).all()
