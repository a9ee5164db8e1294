import arviz as az
import numpy as np
import pytest
from scipy import optimize, special, stats

import unibayes as ub
from tests.support.shared import reference_table
from unibayes import dist
from unibayes_native.em import multistart as fitting
from unibayes_native.em.steps import Steps
from unibayes_native.em.whitened_sums import whitened_sums
from unibayes_native.target import Target

pytestmark = pytest.mark.filterwarnings("error::unibayes.DiagnosisWarning")

RNG = np.random.default_rng(0)
IS_LOW = RNG.random(200) < 0.35
TWO = np.where(IS_LOW, RNG.normal(-2, 0.7, 200), RNG.normal(2, 1.2, 200))
X, NOISE = RNG.normal(size=(2, 200))
WAITS = np.where(IS_LOW, RNG.gamma(3, 0.3, 200), RNG.gamma(20, 0.3, 200))
PAIRS = RNG.multivariate_normal([1, 2], [[1, 0.7], [0.7, 2]], 60)
ITEMS = 1.0 * (RNG.random((200, 4)) < np.where(IS_LOW, 0.2, 0.8)[:, None])
SCORES = X[:, None] * [1, 0.8, -0.6] + 0.6 * RNG.normal(size=(200, 3))
START = {"w": [0.5, 0.5], "mu": [-1.0, 0.5], "var": [2.0, 3.0]}


def em(model, seed=1, restarts=0, **options):
    return ub.infer(model, "em", seed=seed, restarts=restarts, **options)


def point(fit, *names):
    return [fit.posterior[name].values[0, 0] for name in names]


def log_density(fit):
    return fit.posterior.attrs["objective"]


def weights(count=2):
    return ub.latent("w", dist.Dirichlet(np.full(count, 2.0)))


def each(name, prior, count=2):
    return ub.latent(name, prior, shape=count)


@pytest.fixture
def without_newton(monkeypatch):
    """As on large data, so that nothing makes up for a wrong step."""
    monkeypatch.setattr(fitting, "_MOST_COORDINATES", 0)


@ub.model
def normals(y, count=2):
    mu, var = (
        each("mu", dist.Normal(0, 5), count),
        each("var", dist.InverseGamma(2, scale=1), count),
    )
    ub.observe("y", dist.Mixture(weights(count), dist.Normal(mu, var**0.5)), y)


@ub.model
def labelled(y):
    z = ub.latent("z", dist.Categorical(weights()), shape=len(y))
    mu, var = each("mu", dist.Normal(0, 5)), each("var", dist.InverseGamma(2, scale=1))
    ub.observe("y", dist.Normal(mu[z], var[z] ** 0.5), y)


@ub.model
def clusters(y):
    mu = ub.latent("mu", dist.Normal(0, 100), shape=(2, 2))
    cov = ub.latent("cov", dist.InverseWishart(4, scale=np.eye(2)), shape=(2, 2, 2))
    ub.observe("y", dist.Mixture(weights(), dist.MvNormal(mu, cov)), y)


@ub.model
def bivariate(y):
    cov = ub.latent("cov", dist.InverseWishart(4, scale=np.eye(2)))
    ub.observe("y", dist.MvNormal(each("mu", dist.Normal(0, 5)), cov), y)


@pytest.mark.parametrize("function", [normals, labelled])
@pytest.mark.parametrize("objective", ["mle", "map"])
def test_one_iteration_is_the_textbook_one(function, objective):
    joint = 0.5 * stats.norm.pdf(TWO[:, None], START["mu"], np.sqrt(START["var"]))
    r = joint / joint.sum(1, keepdims=True)
    n, prior, var = r.sum(0), objective == "map", np.array(START["var"])
    mu = TWO @ r / (n + prior * var / 25)
    var = ((r * (TWO[:, None] - mu) ** 2).sum(0) + prior * 2) / (n + prior * 6)

    with pytest.warns(ub.DiagnosisWarning, match="did not converge in 1 iter"):
        fit = em(function(TWO), init=START, max_iter=1, objective=objective)
    expected = [(n + prior) / (200 + 2 * prior), mu, var]
    np.testing.assert_allclose(point(fit, "w", "mu", "var"), expected, rtol=1e-9)
    assert not fit.posterior.attrs["converged"]


def test_faithful(tmp_path):
    model = clusters(reference_table("faithful").to_numpy())
    em(model, restarts=2).to_netcdf(tmp_path / "fit.nc")
    fit = az.from_netcdf(tmp_path / "fit.nc")
    assert log_density(fit) == pytest.approx(-1130.263960, abs=1e-6)
    assert fit.log_likelihood["y"].values.sum() == pytest.approx(log_density(fit))
    assert point(fit, "w")[0] == pytest.approx([0.355873, 0.644127], abs=1e-6)
    assert fit.posterior.attrs["n_params"] == 11
    assert "numerical" not in fit.posterior.attrs["steps"]
    assert ub.diagnose(fit).ok
    shares = ub.responsibilities(model, fit).values.mean(0)
    assert shares == pytest.approx([0.355873, 0.644127], abs=1e-6)


def regressions():
    line = each("a", dist.Normal(0, 5)) + each("b", dist.Normal(0, 5)) * X[:, None]
    y = np.where(X > 2, np.nan, np.where(IS_LOW, 1 + 2 * X, -X) + 0.4 * NOISE)
    ub.observe("y", dist.Mixture(weights(), dist.Normal(line, each("s", dist.HalfNormal(2)))), y)


def censored_exponentials():
    law = dist.Exponential(rate=each("rate", dist.Gamma(2, rate=1)))
    y = WAITS**2
    ub.observe("y", dist.Mixture(weights(), law), y.clip(max=50), upper=np.where(y > 50, np.inf, y))


def gammas():
    law = dist.Gamma(each("shape", dist.HalfNormal(10)), rate=each("rate", dist.Gamma(2, rate=1)))
    ub.observe("y", dist.Mixture(weights(), law), WAITS)


def two_families():
    p = ub.latent("p", dist.Beta(2, 2))
    low = dist.StudentT(4, ub.latent("loc", dist.Normal(-2, 1)), 1)
    high = dist.LogNormal(ub.latent("m", dist.Normal(0, 1)), ub.latent("s", dist.HalfNormal(1)))
    ub.observe("y", dist.Mixture([p, 1 - p], [low, high]), TWO)


def latent_classes():
    z = ub.latent("z", dist.Bernoulli(ub.latent("share", dist.Beta(2, 2))), shape=200)
    ub.observe("y", dist.Bernoulli(ub.latent("p", dist.Beta(2, 2), shape=(2, 4))[z]), ITEMS)


def one_factor():
    scores = each("effect", dist.Normal(0, 1), 200)[:, None]
    law = dist.Normal(
        scores * each("loading", dist.Normal(1, 1), 3), each("s", dist.HalfNormal(1), 3)
    )
    ub.observe("y", law, np.where(SCORES > 2, np.nan, SCORES))


def mixture_with_gaps():
    y = np.c_[TWO, TWO + NOISE]
    mu = ub.latent("mu", dist.Normal(0, 5), shape=(2, 2))
    precision = ub.latent("precision", dist.Wishart(4, scale=np.eye(2)))
    law = dist.Mixture(weights(), dist.MvNormal(mu, precision=precision))
    ub.observe("y", law, np.where(np.c_[X > 1, X < -1], np.nan, y))


@pytest.mark.long
@pytest.mark.parametrize(
    ("function", "random"),
    [
        (regressions, []),
        (censored_exponentials, []),
        (gammas, []),
        (two_families, []),
        (latent_classes, ["z"]),
        (one_factor, ["effect"]),
        (mixture_with_gaps, []),
    ],
)
def test_plain_steps_never_fall_and_end_at_the_mode(function, random):
    """A run drops a step that falls, so its trace could not show one."""
    model = ub.model(function)()
    marginal = ub.marginalize(model, random)
    mode = ub.infer(marginal, "map", seed=1)
    steps = Steps(model, random, {})
    values = {x.name: point(mode, x.name)[0] for x in marginal.latents}
    state = steps.expect({x: v if x == "w" else 0.7 * v for x, v in values.items()})
    assert state.log_density == pytest.approx(ub.log_density(marginal, state.values), abs=1e-8)
    assert state.log_density < log_density(mode) - 1
    for _ in range(300):
        before, state = state.log_density, steps.expect(steps.maximize(state.values, state.slots))
        assert state.log_density > before - 1e-9
        if state.log_density > log_density(mode) - 1e-6:
            break
    assert state.log_density == pytest.approx(log_density(mode), abs=1e-6)


@pytest.mark.parametrize(("rows", "seen", "hidden"), [(1, 1, 0), (501, 11, 0), (248, 5, 2)])
def test_the_pass_over_rows_agrees_with_scipy(rows, seen, hidden):
    rng, width = np.random.default_rng(0), seen + hidden
    y, loc = rng.normal(size=(rows, seen)), rng.normal(size=(3, width))
    factor = np.eye(width) + np.tril(rng.normal(0, 0.2, (3, width, width)))
    log_weights, corner = np.array([-0.5, -np.inf, -1]), factor[:, :seen, :seen]
    found = whitened_sums(log_weights, loc, factor, y.T.copy())

    laws = map(stats.multivariate_normal, loc[:, :seen], corner @ corner.mT)
    table = log_weights[:, None] + [np.atleast_1d(law.logpdf(y)) for law in laws]
    chances, z = special.softmax(table, 0), np.zeros((3, width, rows))
    z[:, :seen] = np.linalg.solve(corner, y.T - loc[:, :seen, None])
    unseen = chances.sum(1)[:, None, None] * np.diag(np.arange(width) >= seen)
    assert found.log_likelihood.item() == pytest.approx(special.logsumexp(table, 0).sum())
    np.testing.assert_allclose(found.n, chances.sum(1))
    np.testing.assert_allclose(found.z, np.einsum("cn,can->ca", chances, z))
    np.testing.assert_allclose(found.zz, (z * chances[:, None]) @ z.mT + unseen)


@pytest.mark.parametrize("objective", ["mle", "map"])
def test_lp_is_the_log_joint(objective, without_newton):
    fit = em(model := bivariate(np.where(PAIRS > 3, np.nan, PAIRS)), objective=objective)
    at = dict(zip(("mu", "cov"), point(fit, "mu", "cov"), strict=True))
    assert fit.sample_stats["lp"].item() == pytest.approx(ub.log_density(model, at))


@pytest.mark.long
def test_the_states_of_a_series_are_integrated_out():
    @ub.model
    def local_level(y):
        step, noise = (ub.latent(name, dist.HalfNormal(1)) for name in ("step", "noise"))
        level = ub.latent("level", dist.RandomWalk(step, init=dist.Normal(0, 1)), shape=len(y))
        ub.observe("y", dist.Normal(level, noise), y)

    y, steps = X[:60].cumsum() + NOISE[:60], np.minimum.outer(*[np.arange(60)] * 2)
    fit = em(local_level(y))
    best = optimize.minimize(
        lambda p: (
            -stats.multivariate_normal.logpdf(y, cov=1 + p[0] ** 2 * steps + p[1] ** 2 * np.eye(60))
        ),
        [1, 1],
    )
    assert log_density(fit) == pytest.approx(-best.fun)


def test_gaps_in_one_column_give_andersons_estimates(without_newton):
    y = PAIRS.copy()
    y[y[:, 0] > 1.5, 1] = np.nan
    whole = y[~np.isnan(y[:, 1])]
    slope, intercept = np.polyfit(*whole.T, 1)
    rest, mean, var = np.var(whole @ [-slope, 1]), y[:, 0].mean(), y[:, 0].var()

    mu, cov = point(em(bivariate(y), tol=1e-12), "mu", "cov")
    assert mu == pytest.approx([mean, intercept + slope * mean], abs=1e-5)
    np.testing.assert_allclose(
        cov, [[var, slope * var], [slope * var, rest + slope**2 * var]], atol=1e-5
    )


def test_with_gaps_anywhere_em_and_mle_reach_the_same_mode():
    model = bivariate(np.where(np.random.default_rng(1).random((60, 2)) < 0.25, np.nan, PAIRS))
    ours, theirs = em(model), ub.infer(model, "mle", seed=1, restarts=0)
    by_em_alone = ours.optimization["objective"].values[ours.posterior.attrs["iterations"]]
    assert by_em_alone == pytest.approx(log_density(theirs), abs=1e-6)
    for name in ("mu", "cov"):
        np.testing.assert_allclose(ours.posterior[name], theirs.posterior[name], atol=1e-6)
        np.testing.assert_allclose(
            ours.standard_errors[name], theirs.standard_errors[name], rtol=1e-5
        )


def test_balanced_random_effects_give_the_analysis_of_variance(without_newton):
    y = 2 * X[:12, None] + NOISE[:48].reshape(12, 4)

    @ub.model
    def batches():
        prior = dist.Normal(
            ub.latent("mu", dist.Normal(0, 9)), ub.latent("tau", dist.HalfNormal(1))
        )
        level = ub.latent("level", prior, shape=12, noncentered=True)
        ub.observe("y", dist.Normal(level[:, None], ub.latent("sigma", dist.HalfNormal(1))), y)

    means, within = y.mean(1), y.var(1, ddof=1).mean()
    between = means.var() - within / 4
    mu, tau, sigma, level = point(em(batches(), tol=1e-12), "mu", "tau", "sigma", "level")
    assert [mu, tau**2, sigma**2] == pytest.approx([y.mean(), between, within], abs=1e-5)
    assert level == pytest.approx(mu + (means - mu) * between / means.var(), abs=1e-5)


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (1e9, 1e4), (0, 1e-9)])
def test_the_mode_and_the_order_of_labels_do_not_depend_on_units_or_seed(shift, scale):
    def cost(x):
        parts = stats.norm.logpdf(TWO[:, None], x[:2], np.exp(x[2:4]))
        return -special.logsumexp(parts + special.log_softmax([x[4], 0]), 1).sum()

    best = optimize.minimize(cost, [-2, 2, 0, 0, 0])
    fit = em(normals(shift + scale * TWO), seed=int(np.log(scale) ** 2), restarts=3)
    assert log_density(fit) == pytest.approx(-best.fun - 200 * np.log(scale), abs=1e-6)
    assert (point(fit, "mu")[0] - shift) / scale == pytest.approx(best.x[:2], abs=1e-4)


@pytest.mark.parametrize("is_first", [IS_LOW, ~IS_LOW])
def test_it_starts_from_given_labels(is_first):
    z = point(em(labelled(TWO), init={"z": 1 - is_first}), "z")[0]
    assert np.mean(z == 1 - is_first) > 0.95


def test_a_collapse_is_reported_and_a_prior_prevents_it():
    model = normals(np.r_[np.zeros(150), 3 + NOISE[:50]])
    with pytest.warns(ub.DiagnosisWarning, match="var: a component of 'y' collapsed in every run"):
        fit = em(model, restarts=1)
    assert not fit.posterior.attrs["converged"]
    var = point(em(model, objective="map"), "var")[0]
    assert var[0] == pytest.approx(2 / (150 + 6), rel=0.02)


def test_runs_that_collapse_are_passed_over():
    with pytest.warns(ub.DiagnosisWarning, match="collapsed in . of 5 runs.*highest finite mode"):
        fit = em(normals(np.r_[TWO[:64], np.full(8, 5.5)], 3), restarts=4)
    ends = fit.optimization["final_objective"].values
    assert np.isinf(ends).sum() == fit.posterior.attrs["collapsed"]
    assert log_density(fit) == pytest.approx(ends[np.isfinite(ends)].max())
    assert point(fit, "var")[0].min() > 1e-6


def test_a_mode_that_one_run_alone_found_is_doubted():
    with pytest.warns(ub.DiagnosisWarning, match="several modes, and only one run"):
        em(normals(np.r_[NOISE[:60] - 8, NOISE[60:130], NOISE[130:] + 9]), restarts=1, seed=3)


def test_a_component_too_many_is_a_flat_direction():
    @ub.model
    def counts():
        law = dist.Poisson(each("rate", dist.Gamma(2, rate=1)))
        ub.observe("y", dist.Mixture(weights(), law), np.repeat([2, 3, 4], 20))

    with pytest.warns(ub.DiagnosisWarning, match="flat direction|boundary"):
        fit = em(counts())
    assert log_density(fit) == pytest.approx(20 * stats.poisson.logpmf([2, 3, 4], 3).sum())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"objective": "ml"}, "`objective` must"),
        ({"tol": -1}, "`tol` must"),
        ({"max_iter": 0}, "max_iter"),
        ({"random": 3}, "`random` must"),
        ({"random": "mu"}, "cannot be integrated out"),
        ({"random": "mu", "objective": "map"}, "Choose what EM integrates out"),
        ({"init": {"mean": 0}}, "no latent 'mean'"),
        ({"random": ["w", "mu", "var"]}, "no parameter left"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(ub.UnibayesError, match=words):
        em(normals(TWO), **options)


@pytest.mark.parametrize(("shift", "is_cheap"), [(0, True), (1e8, False)])
def test_e_steps_give_the_errors_that_exact_derivatives_do(shift, is_cheap, monkeypatch):
    @ub.model
    def model():
        mu, sd = each("mu", dist.Normal(shift, 5)), each("sd", dist.HalfNormal(5))
        ub.observe("y", dist.Mixture(weights(), dist.Normal(mu, sd)), TWO + shift)

    compiled, hessian = [], Target.hessian
    monkeypatch.setattr(Target, "hessian", lambda *x: compiled.append(1) or hessian(*x))
    fit = em(model(), restarts=2)
    assert (not compiled, fit.posterior.attrs["times_found"]) == (is_cheap, 3)
    start = dict(zip(("w", "mu", "sd"), point(fit, "w", "mu", "sd"), strict=True))
    exact = ub.infer(model(), "mle", init=start, seed=1)
    assert log_density(fit) == pytest.approx(log_density(exact), abs=1e-6)
    for name in start:
        errors = (np.sort(x.standard_errors[name].values, None) for x in (fit, exact))
        np.testing.assert_allclose(*errors, rtol=1e-4)
