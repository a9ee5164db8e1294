import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import unibayes as ub
from support.mixed import LME4, lme4_model, mixed
from support.shared import reference_table
from unibayes import dist
from unibayes.algorithms.likelihood.marginal import likelihood_of
from unibayes.passes.random_effects import random_effects

pytestmark = pytest.mark.filterwarnings("ignore:.*on the boundary:unibayes.DiagnosisWarning")
long = pytest.mark.long

GROUP = np.repeat(np.arange(15), 6)
GRID = np.linspace(-8, 8, 401)
LOG_MASSES = special.log_softmax(-(GRID**2) / 2)


def simulated(seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=len(GROUP))
    return rng, x, 0.5 + 0.4 * x + rng.normal(size=15)[GROUP]


def on_a_grid(log_density):
    """The log likelihood, from each row's term as a function of its group's standard normal."""
    by_group = log_density(GRID[:, None]).reshape(len(GRID), 15, -1).sum(-1)
    return special.logsumexp(by_group + LOG_MASSES[:, None], 0).sum()


def estimates(fit):
    return {name: value.values[0, 0] for name, value in fit.posterior.data_vars.items()}


# Against lme4, MASS and survival

FORMULAS = {
    "penicillin": "diameter ~ (1 | plate) + (1 | sample)",
    "pastes": "strength ~ (1 | batch/cask)",
    "sleepstudy": "reaction ~ days + (days | subject)",
    "orthodont": "distance ~ age * Sex + (1 + age | Subject)",
    "insteval": "y ~ service + (1 | s) + (1 | d) + (1 | dept)",
    "cbpp": "cbind(incidence, size - incidence) ~ C(period) + (1 | herd)",
    "grouseticks": "TICKS ~ C(YEAR) + HEIGHT + (1 | BROOD) + (1 | INDEX) + (1 | LOCATION)",
    "verbagg": "r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)",
}
SMALL = [name for name in LME4 if name != "insteval"]


def assert_as_in_lme4(name, model, seed):
    found = ub.bic(model, nodes=1, seed=seed)
    assert found.log_likelihood == pytest.approx(LME4[name][-1], abs=1e-3)
    assert found.integration == ("exact" if LME4[name][3] == "normal" else "laplace")
    assert not found.notes


@long
@pytest.mark.parametrize("name", LME4)
def test_formulas_give_the_likelihoods_of_lme4(name):
    family = "bernoulli" if name == "verbagg" else LME4[name][3]
    assert_as_in_lme4(name, ub.formula(FORMULAS[name], family)(reference_table(name)), seed=1)


@long
@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize(
    ("form", "shift", "stretch"), [("centred", -3, 1e-3), ("by hand", 100, 50)]
)
def test_they_hold_by_hand_and_with_predictors_in_other_units(name, form, shift, stretch):
    assert_as_in_lme4(name, lme4_model(name, form, shift, stretch), seed=abs(shift))


@long
def test_a_covariance_is_not_inverted_on_the_way_to_its_mode():
    assert_as_in_lme4("orthodont", lme4_model("orthodont", "wishart"), seed=1)


def test_cbpp_by_quadrature_with_a_profile_interval():
    fit = ub.infer(model := lme4_model("cbpp"), "mle", seed=1)
    assert fit.posterior.attrs["objective"] == pytest.approx(-91.98337, abs=1e-4)
    assert estimates(fit)["sd_herd"] == pytest.approx(0.6475, abs=1e-3)
    fit = ub.infer(model, ub.MLE(nodes=1), seed=1)
    interval = ub.confidence_interval(model, fit, "sd_herd")
    assert interval == pytest.approx([0.34607, 1.09989], abs=2e-3)


@long
def test_a_formula_has_the_errors_and_the_profiles_of_lme4():
    model = ub.formula(FORMULAS["sleepstudy"])(reference_table("sleepstudy"))
    fit = ub.infer(model, "mle", seed=1)
    assert fit.standard_errors["Intercept"].item() == pytest.approx(6.6321, abs=1e-3)
    for name, expected in (
        ("Intercept", [237.6807, 265.1295]),
        ("subject_corr", [-0.4815, 0.6850]),
    ):
        assert ub.confidence_interval(model, fit, name).ravel() == pytest.approx(expected, abs=1e-3)


def test_weights_count_as_rows_in_housing():
    table = reference_table("housing")
    table["Sat"] = pd.Categorical(table.Sat, ["Low", "Medium", "High"], ordered=True)
    found = ub.bic(ub.formula("Sat ~ Infl + Type + Cont", "ordinal", weights="Freq")(table), seed=1)
    assert (found.value, found.n_params) == (pytest.approx(3538.566, abs=1e-3), 8)


def test_censored_rows_in_lung():
    table = reference_table("lung").assign(censored=lambda x: 1 - x.event)
    found = ub.bic(ub.formula("time | cens(censored) ~ 1", "weibull")(table), seed=1)
    assert found.log_likelihood == pytest.approx(-1153.851188, abs=1e-5)


# Against SciPy

# Each family in SciPy, from the linear predictor and the estimates, and values to simulate at.
IN_SCIPY = {
    "bernoulli": (lambda eta, _: stats.bernoulli(special.expit(eta)), {}),
    "negative_binomial": (
        lambda eta, at: stats.nbinom(at["dispersion"], 1 / (1 + np.exp(eta) / at["dispersion"])),
        {"dispersion": 2},
    ),
    "gamma": (lambda eta, at: stats.gamma(at["shape"], 0, np.exp(eta) / at["shape"]), {"shape": 2}),
    "student_t": (lambda eta, at: stats.t(at["df"], eta, at["scale"]), {"df": 2, "scale": 1}),
}


@pytest.mark.parametrize(
    "family", ["bernoulli", *(pytest.param(x, marks=long) for x in list(IN_SCIPY)[1:])]
)
def test_quadrature_reaches_the_maximum_of_a_direct_integral(family):
    (rng, x, eta), (law, truth) = simulated(), IN_SCIPY[family]
    y, weights = law(eta, truth).rvs(random_state=rng), rng.integers(1, 3, len(x))
    table = pd.DataFrame({"y": y, "x": x, "g": GROUP, "w": weights})
    fit = ub.infer(ub.formula("y ~ x + (1 | g)", family, weights="w")(table), "mle", seed=1)

    def log_likelihood(at):
        def terms(z):
            rows = law(at["Intercept"] + at["x"] * x + at["g_sd"] * z, at)
            return weights * (rows.logpmf(y) if y.dtype != float else rows.logpdf(y))

        return on_a_grid(terms)

    best = estimates(fit)
    assert fit.posterior.attrs["integration"] == '{"g_effect": "quadrature"}'
    assert fit.posterior.attrs["objective"] == pytest.approx(top := log_likelihood(best), abs=3e-3)
    for name in ("Intercept", "x", "g_sd", *truth):
        assert all(log_likelihood(best | {name: best[name] + s}) < top for s in (-0.02, 0.02))


def test_effects_need_not_be_normal():
    @ub.model
    def excess(y):
        u = ub.latent("u", dist.HalfNormal(ub.latent("tau", dist.HalfNormal(1))), shape=15)
        ub.observe("y", dist.Poisson(log_rate=u[GROUP]), y)

    rng, z = np.random.default_rng(0), (np.arange(2000) + 0.5) / 400
    y = rng.poisson(np.exp(np.abs(rng.normal(size=15)))[GROUP])
    log_masses = special.log_softmax(-(z**2) / 2)

    def cost(tau):
        terms = stats.poisson.logpmf(y.reshape(15, 6, 1), np.exp(tau * z)).sum(1)
        return -special.logsumexp(terms + log_masses, 1).sum()

    found, best = ub.bic(excess(y), seed=1), optimize.minimize_scalar(cost, bounds=(0.3, 3))
    assert (found.log_likelihood, found.notes) == (pytest.approx(-best.fun, abs=5e-3), ())


@long
def test_correlated_effects_get_quadrature():
    rng, x, eta = simulated()
    y = rng.poisson(np.exp(eta + 0.5 * rng.normal(size=15)[GROUP] * x))
    model = mixed(y, np.c_[x**0, x], {"u": GROUP}, "poisson", slope=x)
    fit = ub.infer(model, ub.MLE(restarts=0), seed=1)
    at, z = estimates(fit), np.stack(np.meshgrid(GRID[::2], GRID[::2])).reshape(2, -1)
    rates = np.exp((at["b"] + (at["sd"][:, None] * at["corr"] @ z).T) @ [x**0, x])
    by_group = stats.poisson.logpmf(y, rates).reshape(-1, 15, 6).sum(-1)
    direct = special.logsumexp(by_group.T + special.log_softmax(-(z**2).sum(0) / 2), 1).sum()
    assert fit.posterior.attrs["objective"] == pytest.approx(direct, abs=3e-3)


@pytest.mark.parametrize(("nodes", "is_crossed"), [(1, True), (3, False)])
def test_gradients_agree_with_differences(nodes, is_crossed):
    rng, x, eta = simulated()
    groups = {"u": GROUP, "v": rng.integers(0, 7, len(x))} if is_crossed else {"u": GROUP}
    y, slope = rng.poisson(np.exp(eta)), None if is_crossed else x
    model = mixed(y, np.c_[x**0, x], groups, "poisson", slope=slope)
    likelihood = likelihood_of(model, random_effects(model, None)).mixed
    objective, at = likelihood.objective(nodes), rng.normal(0, 0.3, likelihood.space.size)
    steps = 1e-5 * np.eye(len(at))
    differences = (objective.value(at + steps) - objective.value(at - steps)) / 2e-5
    np.testing.assert_allclose(objective.value_and_grad(at)[1], differences, atol=1e-5)


@long
@pytest.mark.parametrize("seed", range(3))
def test_a_singular_covariance_has_a_bic(seed):
    """Its correlations are then not identified, which is no fault of the model."""
    x, z, y = np.random.default_rng(seed).normal(size=(3, len(GROUP)))
    model = ub.formula("y ~ x + (x + z | g)")({"y": y, "x": x, "z": z, "g": GROUP})
    found, columns = ub.bic(model, restarts=2, seed=seed), np.c_[x**0, x, z].reshape(15, 6, 3)

    def cost(p):
        loadings = columns @ p[3:].reshape(3, 3)
        cov, gaps = loadings @ loadings.mT + p[2] ** 2 * np.eye(6), y - p[0] - p[1] * x
        squares = gaps @ np.linalg.solve(cov, gaps.reshape(15, 6, 1)).ravel()
        return (np.linalg.slogdet(2 * np.pi * cov)[1].sum() + squares) / 2

    best = optimize.minimize(cost, np.r_[0, 0, 1, 0.3 * np.eye(3).ravel()])
    assert found.log_likelihood == pytest.approx(-best.fun, abs=1e-3)
    assert found.n_params == 9
    assert "on the boundary" in found.notes[0]


@pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")
def test_a_correlation_of_one_has_a_profile_interval_and_no_standard_error():
    rng, x, mean = simulated()
    y = mean + 0.3 * (mean - 0.4 * x) * x + 0.6 * rng.normal(size=len(x))
    model = ub.formula("y ~ x + (x | g)")({"y": y, "x": x, "g": GROUP})
    fit, columns = ub.infer(model, "mle", restarts=1, seed=1), np.c_[x**0, x].reshape(15, 6, 2)
    assert fit.posterior["g_corr"].item() == pytest.approx(1)
    assert np.isnan(fit.standard_errors["g_corr"].item())
    ((lower, upper),) = ub.confidence_interval(model, fit, "g_corr")

    def cost(p):
        scaled, gaps = columns * np.exp(p[3:]), y - p[0] - p[1] * x
        cov = scaled @ [[1, lower], [lower, 1]] @ scaled.mT + p[2] ** 2 * np.eye(6)
        squares = gaps @ np.linalg.solve(cov, gaps.reshape(15, 6, 1)).ravel()
        return (np.linalg.slogdet(2 * np.pi * cov)[1].sum() + squares) / 2

    fall = fit.posterior.attrs["objective"] + optimize.minimize(cost, [0, 0, 1, 0, -1]).fun
    assert (fall, upper) == pytest.approx((1.96**2 / 2, 1), abs=2e-3)


def test_a_correlation_is_not_called_flat_when_its_variances_are_zero():
    x = np.tile([-1.0, 0, 1], 30)
    y = np.tile([1.0, -2, 1], 30) * np.repeat(np.arange(30), 3)  # Every group's line is y = 0.
    found = ub.bic(mixed(y, x[:, None], {"u": GROUP}, slope=x), restarts=0, seed=1)
    assert found.log_likelihood == pytest.approx(stats.norm.logpdf(y, 0, y.std()).sum())
    assert found.notes == (
        "the mode of the likelihood is on the boundary of the support of 'sd' and 'corr'",
    )


def test_variances_that_only_add_up_are_refused():
    _, x, y = simulated()
    with pytest.raises(ub.InferenceError, match="flat direction in 'sd_u' and 'sigma'"):
        ub.bic(mixed(y, x[:, None], {"u": np.arange(len(y))}), restarts=0, seed=1)


def test_a_latent_series_under_counts_agrees_with_a_dense_laplace():
    @ub.model
    def counts(y):
        shocks = ub.latent("tau", dist.HalfNormal(1)) * ub.latent("z", dist.Normal(0, 1), shape=40)
        level = ub.latent("start", dist.Normal(0, 5)) + ub.math.cumsum(shocks)
        ub.observe("y", dist.Poisson(log_rate=level), y)

    rng = np.random.default_rng(0)
    y = rng.poisson(np.exp(2 + rng.normal(0, 0.3, 40).cumsum()))
    fit = ub.infer(counts(y), ub.MLE(restarts=0), seed=1)
    at = estimates(fit)
    design = at["tau"] * np.tri(40)
    rates = np.exp(at["start"] + design @ at["z"])
    np.testing.assert_allclose(design.T @ (y - rates), at["z"], atol=1e-6)
    volume = np.linalg.slogdet(np.eye(40) + design.T * rates @ design)[1]
    direct = stats.poisson.logpmf(y, rates).sum() - (at["z"] @ at["z"] + volume) / 2
    assert fit.posterior.attrs["objective"] == pytest.approx(direct)


def test_an_imputed_predictor_is_integrated_out():
    @ub.model
    def regression(x, y):
        mean = ub.latent("b", dist.Normal(0, 5)) * ub.blocks.imputed("x", x)
        ub.observe("y", dist.Normal(mean, ub.latent("s", dist.HalfNormal(1))), y)

    _, x, y = simulated()

    def cost(p):
        mean, sd, b, s = p
        seen = stats.norm.logpdf([x[30:], y[30:]], [mean + 0 * x[30:], b * x[30:]], [[sd], [s]])
        return -seen.sum() - stats.norm.logpdf(y[:30], b * mean, np.hypot(b * sd, s)).sum()

    found = ub.bic(regression(np.r_[np.full(30, np.nan), x[30:]], y), restarts=0, seed=1)
    assert found.n_params == 4
    assert found.log_likelihood == pytest.approx(-optimize.minimize(cost, [0, 1, 1, 1]).fun)


def test_missing_outcomes_may_be_latents_as_pymc_makes_them():
    rng, _, mean = simulated()
    y, is_seen = rng.poisson(np.exp(mean)), np.arange(len(GROUP)) % 7 > 0

    @ub.model
    def counts():
        prior = dist.Normal(ub.latent("mu", dist.Flat()), ub.latent("tau", dist.HalfNormal(1)))
        rate = ub.math.exp(ub.latent("u", prior, shape=15))[GROUP]
        ub.observe("y", dist.Poisson(rate[is_seen]), y[is_seen])
        ub.deterministic("total", ub.latent("gaps", dist.Poisson(rate[~is_seen])).sum())

    fit = ub.infer(counts(), "mle", restarts=0, seed=1)
    at = estimates(fit)
    direct = on_a_grid(
        lambda z: is_seen * stats.poisson.logpmf(y, np.exp(at["mu"] + at["tau"] * z))
    )
    assert fit.posterior.attrs["objective"] == pytest.approx(direct, abs=3e-3)
    assert (at["gaps"] == np.floor(np.exp(at["u"][GROUP[~is_seen]]))).all()


def test_a_known_variance_leaves_its_effects_random():
    rng, x, eta = simulated()
    y = rng.poisson(np.exp(eta))
    model = mixed(y, np.c_[x**0, x], {"u": GROUP}, "poisson")
    assert ub.bic(ub.fix(model, sd_u=1), seed=1).n_params == 2
    found = ub.bic(ub.fix(model, sd_u=1, b=[0.5, 0.4]))
    direct = on_a_grid(lambda z: stats.poisson.logpmf(y, np.exp(0.5 + 0.4 * x + z)))
    assert (found.n_params, found.log_likelihood) == (0, pytest.approx(direct, abs=3e-3))


@ub.model
def alike_within_groups(width):
    a, z = ub.latent("a", dist.Flat()), ub.latent("z", dist.Normal(0, 1), shape=(15, width))
    ub.observe("y", dist.Bernoulli(logits=a + 40 * z.sum(1)[GROUP]), GROUP % 3 == 0)


@long
def test_a_grid_takes_over_where_gauss_nodes_do_not_settle():
    z, signs = np.linspace(-8, 8, 16001)[:, None], np.where(GROUP[::6] % 3 == 0, 1, -1)

    def cost(a):
        terms = 6 * special.log_expit(signs * (a + 40 * z)) + special.log_softmax(-(z**2) / 2)
        return -special.logsumexp(terms, 0).sum()

    best = optimize.minimize_scalar(cost, bounds=(-40, 0))
    fit = ub.infer(alike_within_groups(1), "mle", random="z", restarts=0, seed=1)
    assert fit.posterior.attrs["objective"] == pytest.approx(-best.fun, abs=3e-3)
    assert estimates(fit)["a"] == pytest.approx(best.x, abs=0.1)
    with pytest.raises(ub.InferenceError, match="quadrature has not converged"):
        ub.bic(alike_within_groups(2), random="z", restarts=0, seed=1)


def test_an_integral_that_does_not_settle_is_refused():
    model = mixed(GROUP % 2, np.ones((len(GROUP), 1)), {"u": GROUP}, "binomial")
    with pytest.raises(ub.InferenceError, match=r"quadrature has not converged.*`nodes=1`"):
        ub.infer(model, "mle", restarts=0, seed=1)


@ub.model
def squared(y, noise):
    """Each group's first effect has two signs, of which a small slope favours one."""
    a, z = ub.latent("a", dist.Flat()), ub.latent("z", dist.Normal(0, 1), shape=(len(y), 2))
    ub.observe("y", dist.Normal((z[:, 0] + 0.2) ** 2 + 0.1 * z[:, 1], noise), y)
    ub.observe("w", dist.Normal(a + z[:, 1], 1), np.zeros(len(y)))


@long
def test_a_second_mode_of_vector_effects_is_reached_or_refused():
    y, z = np.array([1.3, 1.6, 1.8]), GRID[:, None, None]
    first = stats.norm.logpdf(y, (z + 0.2) ** 2 + 0.1 * GRID[:, None], 0.8)
    first = special.logsumexp(first + LOG_MASSES[:, None, None], 0) + LOG_MASSES[:, None]

    def cost(a):
        return -special.logsumexp(first + stats.norm.logpdf(0, a + GRID[:, None]), 0).sum()

    found = ub.bic(squared(y, 0.8), random="z", restarts=0, seed=1)
    assert found.log_likelihood == pytest.approx(-optimize.minimize_scalar(cost).fun, abs=0.01)
    for noise, cause in ((0.5, "quadrature has not converged"), (0.05, "the effects have another")):
        with pytest.raises(ub.InferenceError, match=f"'z' cannot be integrated out: {cause}"):
            ub.bic(squared(y, noise), random="z", restarts=0, seed=1)


@long
def test_a_second_mode_of_crossed_effects_is_refused():
    @ub.model
    def crossed(y):
        u, v = (ub.latent(x, dist.Normal(0, 1), shape=6) for x in "uv")
        ub.observe("y", dist.StudentT(2, ub.latent("a", dist.Flat()) + u[:, None] + v, 0.1), y)

    rng = np.random.default_rng(0)
    y = rng.normal(size=(6, 1)) + rng.normal(size=6) + rng.normal(0, 0.1, (6, 6))
    assert ub.bic(crossed(y), random=["u", "v"], restarts=0, seed=1).integration == "laplace"
    y[0] += np.array([1, -1, 1, -1, 1, -1]) - y[0].mean() + y.mean()  # Two stories of one row.
    with pytest.raises(ub.InferenceError, match=r"another mode.*`nodes=1`"):
        ub.infer(crossed(y), "mle", random=["u", "v"], restarts=0, seed=1)
    assert ub.bic(crossed(y), random=["u", "v"], nodes=1, seed=1).integration == "laplace"


@pytest.mark.parametrize(
    ("prior", "law", "link"),
    [
        pytest.param("Laplace", "Normal", 1, marks=long),
        pytest.param("Normal", "Normal", 2, marks=long),
        ("Normal", "Cauchy", 1),
    ],
)
def test_effects_may_have_a_corner_or_a_second_mode(prior, law, link):
    rng, u = np.random.default_rng(0), np.linspace(-12, 12, 2401)[:, None, None]
    scipy = {"Normal": stats.norm, "Laplace": stats.laplace, "Cauchy": stats.cauchy}
    y = rng.normal(1, 1, (25, 1)) ** link + scipy[law].rvs(0, 0.3, (25, 2), random_state=rng)

    @ub.model
    def pairs():
        mu, tau = ub.latent("mu", dist.HalfNormal(1)), ub.latent("tau", dist.HalfNormal(1))
        own = ub.latent("u", getattr(dist, prior)(mu, tau), shape=(25, 1))
        ub.observe("y", getattr(dist, law)(own**link if link > 1 else own, 0.3), y)

    given_u = scipy[law].logpdf(y, u**link, 0.3).sum(-1)

    def joint(mu, tau):
        return given_u + scipy[prior].logpdf(u[:, 0], mu, tau)

    def cost(mu, tau):
        return -(special.logsumexp(joint(mu, abs(tau)), 0) + np.log(0.01)).sum()

    fit = ub.infer(model := pairs(), "mle", restarts=0, seed=1)
    found, best = estimates(fit), optimize.minimize(lambda x: cost(*x), [1, 1], method="Powell")
    assert fit.posterior.attrs["objective"] == pytest.approx(-best.fun, abs=5e-3)
    assert [found["mu"], found["tau"]] == pytest.approx(best.x, abs=5e-3)
    assert found["u"] == pytest.approx(u[joint(found["mu"], found["tau"]).argmax(0), 0], abs=0.01)
    upper = ub.confidence_interval(model, fit, "tau")[1]
    profile = optimize.minimize_scalar(cost, bounds=(0, 3), args=(upper,))
    assert profile.fun - best.fun == pytest.approx(1.96**2 / 2, abs=0.02)


def test_crossed_effects_take_no_nodes():
    y, groups = np.arange(len(GROUP)) % 4, {"u": GROUP, "v": np.arange(len(GROUP)) % 6}
    with pytest.raises(ub.UnsupportedError, match="independent groups of at most 4"):
        ub.bic(mixed(y, np.ones((len(y), 1)), groups, "poisson"), nodes=5)


@pytest.mark.parametrize("law", [dist.Multinomial, dist.Binomial])
def test_counts_rank_models_as_their_trials_do(law):
    @ub.model
    def table(counts, group):
        p = ub.latent("p", dist.Dirichlet([1, 1]), shape=(group.max() + 1, 2))[group]
        if law is dist.Binomial:
            ub.observe("y", law(counts.sum(1), p[:, 0]), counts[:, 0])
        else:
            ub.observe("y", law(counts.sum(1), p), counts)

    def gap(counts, group, **options):
        apart, pooled = (ub.bic(table(counts, x), seed=1, **options) for x in (group, 0 * group))
        return apart.value - pooled.value

    counts, trials = np.array([[12, 8], [5, 25]]), np.repeat([0, 1, 0, 1], [12, 8, 5, 25])
    one_by_one = gap(np.eye(2, dtype=int)[trials], np.repeat([0, 1], [20, 30]))
    assert gap(counts, np.arange(2)) == pytest.approx(one_by_one)
    assert gap(counts, np.arange(2), n_obs=2) == pytest.approx(one_by_one + np.log(2 / 50))
