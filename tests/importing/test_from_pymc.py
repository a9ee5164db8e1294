"""What a user does with an imported PyMC or Bambi model, and what is refused."""

import math

import numpy as np
import pytest
from scipy import special, stats

import unibayes as ub
from support import gallery as d
from support.numerics import assert_moments
from support.shared import reference_table, suite_module

pm = pytest.importorskip("pymc")
pytensor = pytest.importorskip("pytensor")
pt = pytest.importorskip("pytensor.tensor")
gallery = pytest.importorskip("support.pymc_gallery")

pytestmark = [
    pytest.mark.long,
    pytest.mark.usefixtures("plain_pytensor"),
    pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning"),
]
BRIEFLY = {"chains": 2, "draws": 100, "tune": 200, "seed": 1}


def coin():
    with pm.Model() as model:
        pm.Binomial("heads", 20, pm.Beta("p", 1, 1), observed=7)
    return model


def regression():
    with pm.Model(coords={"row": range(d.N), "county": list("abcd")}) as model:
        x, county = pm.Data("x", d.x, dims="row"), pm.Data("county_of", d.group, dims="row")
        a = pm.Normal("a", 0, 1, dims="county")
        mean = pm.Deterministic("mean", a[county] + pm.Normal("b", 0, 1) * x, dims="row")
        pm.Normal("y", mean, 0.5, observed=d.y, dims="row")
    return model


def test_a_fit_has_the_names_dims_coords_and_data_of_its_source():
    fit = ub.infer(regression(), **BRIEFLY)
    assert set(fit.posterior.data_vars) == {"a", "b", "mean"}
    assert fit.posterior["a"]["county"].values.tolist() == list("abcd")
    assert fit.posterior["mean"].dims == ("chain", "draw", "row")
    np.testing.assert_array_equal(fit.constant_data["x"], d.x)
    np.testing.assert_array_equal(fit.observed_data["y"], d.y)


def test_every_call_that_takes_a_model_takes_a_pymc_model(tmp_path):
    model, exact = coin(), -math.log(21)
    fit = ub.infer(model, **BRIEFLY)
    assert ub.log_density(model, {"p": 0.5}) == pytest.approx(stats.binom.logpmf(7, 20, 0.5))
    assert ub.conjugate(model).posterior["p"] == ub.dist.Beta(8, 14)
    assert ub.evidence(model).log_evidence == pytest.approx(exact)
    assert ub.log_density(ub.marginalize(model, "p"), {}) == pytest.approx(exact)
    assert not ub.fix(model, p=0.5).latents
    assert ub.bic(model).n_params == 1
    assert "heads" in ub.log_likelihood(model, fit).log_likelihood
    assert "heads" in ub.predict(model, fit, seed=1).posterior_predictive
    assert_moments(ub.sample_prior(model, seed=1).prior_predictive["heads"].values, 10)
    assert ub.export(model, "pymc").free_RVs[0].name == "p"
    assert "Beta(1, 1)" in ub.report(fit, tmp_path / "report.html", model=model).read_text("utf-8")
    assert ub.calibrate(model, "exact", replicates=20, seed=1) is not None
    assert ub.coverage(model, lambda heads: (0, 1), replicates=5, seed=1) is not None
    assert len(ub.compare({"one": regression(), "two": regression()}, seed=1)) == 2
    assert "disagree" not in str(ub.crosscheck(model, against="pymc", cores=1, **BRIEFLY))


@pytest.mark.parametrize("rows", [2, d.N])
def test_prediction_follows_set_data(rows):
    model = regression()
    fit = ub.infer(model, seed=1)
    x, county = np.linspace(5, 9, rows), np.arange(rows)[::-1] % 4
    pm.set_data({"x": x, "county_of": county}, model, coords={"row": range(100, 100 + rows)})
    new = ub.predict(model, fit, seed=1).posterior_predictive
    mean = fit.posterior["a"].values[..., county] + fit.posterior["b"].values[..., None] * x
    np.testing.assert_allclose(new["mean"], mean)
    assert new["y"]["row"].values[0] == 100
    assert_moments((new["y"].values - mean)[..., 0], 0, 0.5)


@pytest.mark.filterwarnings("ignore:Data in .* missing", "ignore:invalid value encountered in cast")
def test_an_imputed_outcome_is_predicted_whole():
    means, values = np.array([[1, 2], [3, 4]]), np.array([[9, np.nan], [np.nan, 9]])
    with pm.Model() as model:
        mu = pm.Normal("b", 1, 0.001) * means
        pm.Normal("y", mu, 1, observed=values)
        pm.Poisson("counts", mu, observed=values)
        pm.MvNormal("vectors", mu, np.eye(2), observed=values)
        pm.Moyal("other", mu, observed=values)
    new = ub.predict(model, ub.infer(model, seed=1), seed=1).posterior_predictive
    for name in ("y", "counts", "vectors"):
        np.testing.assert_allclose(new[name].mean(("chain", "draw")), means, atol=0.15)
    assert "other" not in new
    assert new["other_observed"].std() > 1


def test_a_mediator_is_drawn_for_new_rows():
    with pm.Model() as model:
        x, held = pm.Data("x", d.x), pm.Data("held", 2 * d.x)
        m = pm.Normal("m", pm.Normal("a", 0, 5) * x, 0.01, observed=held, shape=x.shape)
        pm.Normal("y", pm.Normal("b", 0, 5) * m, 0.01, observed=6 * d.x, shape=x.shape)
    fit = ub.infer(model, seed=1)

    def predicted(source=model, **options):
        y = ub.predict(source, fit, seed=1, **options).posterior_predictive["y"]
        return pytest.approx(y.mean(("chain", "draw")).values, rel=0.01, abs=0.02)

    assert predicted() == 6 * d.x
    pm.set_data({"x": d.x + 1}, model)
    assert predicted() == 6 * (d.x + 1)
    with pytest.raises(ub.ModelError, match="the PyMC model itself"):
        predicted(ub.from_pymc(model))
    pm.set_data({"held": d.x}, model)
    assert predicted() == 3 * d.x
    pm.set_data({"held": 0 * d.x}, model)
    with pytest.raises(ub.ModelError, match=r"stand-ins.*resample=\['m'\]"):
        predicted()
    assert predicted(resample="m") == 6 * (d.x + 1)
    pm.set_data({"x": [1.0, 10]}, model)
    assert predicted() == [6, 60]


def test_a_process_at_shifted_inputs_is_not_taken_for_the_fitted_one():
    with pm.Model() as model:
        x = pm.Data("x", np.arange(4.0)[:, None])
        f = pm.gp.Latent(cov_func=pm.gp.cov.ExpQuad(1, 1.0)).prior("f", x)
        pm.Normal("y", f, 0.1, observed=[2, 2, -2, -2])
    fit = ub.infer(model, seed=1)
    assert ub.predict(model, fit, seed=1).posterior_predictive["y"][..., 0].mean() > 1.9
    pm.set_data({"x": np.arange(4.0, 8)[:, None]}, model)
    with pytest.raises(ub.ModelError, match="hold other data"):
        ub.predict(model, fit)


def test_stale_observations_are_not_fitted():
    model = regression()
    pm.set_data({"x": [1.0, 2], "county_of": [0, 1]}, model, coords={"row": [0, 1]})
    with pytest.raises(ub.ModelError, match=r"'y'.*\(12,\)"):
        ub.infer(model)


def test_pymc_predicts_from_our_fit():
    model = gallery.build(gallery.correlated_slopes)
    fit = ub.infer(model, **BRIEFLY)
    draws = pm.sample_posterior_predictive(fit, model, random_seed=1, progressbar=False)
    u = fit.posterior["u"].values[:, :, d.group]
    noise = draws.posterior_predictive["y"].values - u[..., 0] - u[..., 1] * d.x
    assert_moments(noise.reshape(2, -1), 0, 1)


@pytest.mark.parametrize("name", ["linear", "levels_by_group", "categorical", "distributional"])
def test_bambi_predicts_from_our_fit_as_we_do(name):
    if pytest.importorskip("bambi").__version__.startswith("0.16") and "group" in name:
        pytest.skip("Bambi 0.16 cannot predict group effects from formulae's sparse matrices")
    model = gallery.bambi_model(name)
    fit = ub.infer(model, **BRIEFLY)
    theirs = model.predict(fit, inplace=False).posterior["p" if name == "categorical" else "mu"]
    ours = ub.predict(model, fit, kind="probabilities" if name == "categorical" else "mean")
    (outcome,) = model.backend.model.observed_RVs
    np.testing.assert_allclose(ours.posterior_predictive[outcome.name], theirs, atol=1e-9)


def test_a_censored_outcome_is_predicted_within_its_bounds():
    model = gallery.build(gallery.tobit)
    draws = ub.predict(model, ub.infer(model, **BRIEFLY), seed=1).posterior_predictive["y"]
    assert (draws.min(), draws.max()) == (-0.5, 1)


def test_a_translated_family_is_drawn_by_pymc():
    with pm.Model() as model:
        pm.Wald("y", pm.Uniform("mean", 1, 3), 4, observed=[1.0, 2.0])
    first, second = (ub.sample_prior(model, draws=500, seed=1) for _ in range(2))
    np.testing.assert_array_equal(first.prior_predictive["y"], second.prior_predictive["y"])
    assert_moments((first.prior_predictive["y"] / first.prior["mean"]).values[..., 1], 1)


def test_large_predictors_do_not_upset_the_check():
    with pm.Model() as model:
        p = pm.math.sigmoid(pm.Normal("b") * 300 * d.x)
        pm.Potential("y", d.binary * pt.log(p) + (1 - d.binary) * pt.log(1 - p))
    expected = special.log_expit((2 * d.binary - 1) * 300 * d.x).sum() + stats.norm.logpdf(1)
    assert ub.log_density(model, {"b": 1}) == pytest.approx(expected)


# Evidence


def test_the_evidence_of_radiata():
    table = reference_table("radiata")
    with pm.Model() as model:
        t = pm.Gamma("t", 3, 180000)
        a, b = pm.Normal("a", 3000, tau=0.06 * t), pm.Normal("b", 185, tau=6 * t)
        x = (table["density"] - table["density"].mean()).to_numpy()
        pm.Normal("strength", a + b * x, tau=t, observed=table["strength"])
    found = ub.evidence(model, seed=1)
    assert (found.method, found.log_evidence) == ("exact", pytest.approx(-310.128286, abs=1e-5))


def test_the_evidence_of_pumps():
    table = reference_table("pumps")
    with pm.Model() as model:
        theta = pm.Gamma("theta", pm.Exponential("a", 1), pm.Gamma("b", 0.1, 1), shape=10)
        pm.Poisson("failures", theta * table["time"].to_numpy(), observed=table["failures"])
    found = ub.evidence(model, seed=1)
    assert abs(found.log_evidence + 36.577695) < 4 * found.se < 0.1


def test_ordered_and_cut_priors_are_normalised():
    with pm.Model() as model:
        order = pm.distributions.transforms.ordered
        pm.Normal("mu", shape=3, transform=order, initval=[-1, 0, 1])
        b = pm.Normal("b", transform=pm.distributions.transforms.log, initval=1)
        pm.Normal("y", b, 1, observed=1)
    found = ub.evidence(model, seed=1)
    assert abs(found.log_evidence + 1.096473) < 4 * found.se < 0.1


@pytest.mark.parametrize(
    "prior",
    [
        lambda: pm.Flat("a", shape=2),
        lambda: pm.GaussianRandomWalk("a", init_dist=pm.Flat.dist(), shape=2),
        lambda: pm.AR("a", [0.5], init_dist=pm.Flat.dist(), shape=2),
        lambda: pm.Wald("a", 1, 1, shape=2, transform=pm.distributions.transforms.ordered),
    ],
)
def test_a_prior_with_an_unknown_constant_gives_no_evidence(prior):
    with pm.Model() as model:
        pm.Normal("y", prior(), 1, observed=[1, 2])
    with pytest.raises(ub.UnsupportedError, match="no evidence, since 'a' is improper or has an"):
        ub.evidence(model)


def test_a_pseudoinverse_is_imported():
    with pm.Model() as model:
        w = pm.Normal("w", shape=(3, 2))
        pm.Deterministic("both", pt.linalg.pinv(w) + 2 * pt.linalg.pinv(w.T).T)
    imported = ub.from_pymc(model)
    (found,) = ub.graph.evaluate(
        [imported.deterministics[0].value], {imported.latent("w").value: d.X[:3, :2]}
    )
    np.testing.assert_allclose(found, 3 * np.linalg.pinv(d.X[:3, :2]))


def test_a_potential_is_not_taken_for_prior_or_likelihood():
    with pm.Model() as model:
        pm.Normal("y", mu := pm.Normal("mu"), 1, observed=1)
        pm.Potential("data", pm.logp(pm.Normal.dist(mu, 1), np.array([2.0, 6])))
    for call in (ub.evidence, ub.bic, ub.cross_validate):
        with pytest.raises(ub.UnsupportedError, match=r"ub.as_likelihood\(model, \['data'\]\)"):
            call(model)
    assert ub.bic(ub.as_likelihood(model, "data")).value == pytest.approx(20.612243)


@pytest.mark.parametrize("name", ["eight_schools", "diamonds", "mixture", "garch", "gp_poisson"])
def test_the_suite_meets_its_reference(name):
    cases = suite_module("cases")
    data, reference = cases.load(name)
    fit = ub.infer(gallery.build(getattr(suite_module("pymc_models"), name), data), seed=1)
    assert cases.worst_error(fit.posterior, reference) < 0.15


# Refusals


class Solve(pytensor.graph.op.Op):
    """A user's black box, with the name of an operation that we know."""

    itypes = otypes = (pt.dscalar,)

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0]


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda b: pm.Normal("y", Solve()(b), observed=1), "operation Solve"),
        (lambda b: pm.Deterministic("y", pt.linalg.eigh(b * np.eye(2))[0]), "operation .*Eigh"),
        (lambda b: pm.Potential("y", pt.as_tensor(d.x)[d.x > b].sum()), "mask .* pt.where"),
        (lambda b: pm.Normal("y", b + pm.Normal.dist(), observed=1), "random draw of Normal"),
        (lambda b: pm.Normal("y", b, observed=d.y, total_size=99), "minibatches"),
        (lambda b: pm.Censored("y", pm.Normal.dist(b), lower=0, upper=None), "point masses"),
        (lambda b: pm.Normal("y", b * d.gappy, observed=d.y), "row 2"),
        (lambda b: pm.Normal("y", (b * np.ones(3))[d.group], observed=d.y), "holds 3"),
        (lambda b: pm.Poisson("y", b**2, observed=[1, -2]), "row 1"),
    ],
)
def test_a_refusal_names_the_variable_and_the_cause(declare, message):
    with pm.Model() as model:
        declare(pm.Normal("b"))
    with pytest.raises(ub.UnibayesError, match=f"'y' cannot be imported: .*{message}"):
        ub.from_pymc(model)


def test_a_family_with_another_density_is_translated_instead(monkeypatch):
    from unibayes_pymc.from_pymc import families

    monkeypatch.setitem(families._CLASSES, "LaplaceRV", (ub.dist.Normal, "loc scale"))
    with pm.Model() as model:
        pm.Laplace("x", 1, 2)
    assert ub.log_density(model, {"x": 4}) == pytest.approx(stats.laplace.logpdf(4, 1, 2))


def test_a_wrong_translation_is_refused(monkeypatch):
    from unibayes_pymc.from_pymc import operations

    monkeypatch.setitem(operations.RULES, "Tanh", lambda node, x: 1.001 * ub.math.tanh(x))
    with pm.Model() as model:
        pm.Normal("y", pt.tanh(pm.Normal("b", 1)), observed=d.y)
    with pytest.raises(ub.UnsupportedError, match=r"'y' cannot be imported: at a test point"):
        ub.from_pymc(model)


def test_named_axes_are_imported():
    pmd = pytest.importorskip("pymc.dims")
    with pm.Model(coords={"row": range(d.N), "term": list("abc")}) as model:
        b, s = pmd.ZeroSumNormal("b", core_dims="term", dims="term"), pmd.HalfNormal("s")
        mean = pmd.Deterministic("mean", (pmd.Data("X", d.X, dims=("row", "term")) * b).sum("term"))
        pmd.Normal("y", mean, s, observed=pmd.as_xtensor(d.y, dims=("row",)))
    b = np.array([1, 0.5, -1.5])
    expected = stats.norm.logpdf(d.y, d.X @ b, 2).sum() + stats.halfnorm.logpdf(2)
    expected -= b @ b / 2 + math.log(math.tau)
    assert ub.log_density(model, {"b": b, "s": 2}) == pytest.approx(expected)
    assert ub.from_pymc(model).latent("b").dims == ("term",)


def test_a_run_of_translated_families_resumes_and_is_cross_validated(tmp_path):
    def source():
        with pm.Model() as model:
            pm.Wald("y", mean := pm.LogNormal("mean"), 4, observed=d.positive)
            pm.Censored("w", pm.Normal.dist(mean), lower=0, upper=None, observed=d.y.clip(0))
        return model

    options = {"checkpoint": tmp_path / "run", "seed": 1}
    first = ub.infer(source(), draws=200, **options).posterior["mean"].values
    fit = ub.infer(source(), **options)
    np.testing.assert_array_equal(fit.posterior["mean"].values[:, :200], first)
    in_sample = np.log(np.exp(fit.log_likelihood["w"]).mean(("chain", "draw"))).sum()
    assert 0 < in_sample - ub.cross_validate(source(), fit, outcome="w", seed=1).elpd < 1


def differences(link, eta, cuts):
    ends = np.zeros((d.N, 1))
    return pt.diff(pt.concatenate([ends, link(cuts - eta[:, None]), ends + 1], -1))


@pytest.mark.parametrize(
    ("chances", "family"),
    [
        (lambda *given: pm.OrderedProbit.compute_p(*given, 1.0), ub.dist.OrderedProbit),
        (lambda *given: differences(pm.math.invprobit, *given), ub.dist.OrderedProbit),
        (lambda *given: differences(lambda z: pm.math.invprobit(1.01 * z), *given), None),
        (lambda *given: differences(lambda z: pm.math.invprobit(z).clip(1e-12, 1), *given), None),
        (lambda *given: differences(lambda z: pm.math.invprobit(z.clip(-99, 7)), *given), None),
        (lambda *given: abs(differences(pm.math.invprobit, *given)), None),
    ],
)
def test_an_ordered_probit_is_known_however_it_is_spelt(chances, family):
    with pm.Model() as model:
        p = chances(pm.Normal("b") * d.X[:, 0], pm.Normal("cuts", [-1, 1]))
        pm.Categorical("y", p, observed=d.levels)
    found = ub.from_pymc(model).observed[0].distribution
    assert type(found) is (family or ub.dist.Categorical)
    point = {"b": 0.7, "cuts": np.array([-0.4, 1.3])}
    assert ub.log_density(model, point) == pytest.approx(model.compile_logp()(point))


@pytest.mark.parametrize("family", [pm.OrderedLogistic, pm.OrderedProbit])
def test_fixed_cutpoints_may_leave_a_category_empty(family):
    with pm.Model() as model:
        family("y", pm.Normal("b") * d.X[:, 0], [-1, 0, 0], observed=d.levels + (d.levels == 2))
    assert ub.log_density(model, {"b": 0.7}) == pytest.approx(model.compile_logp()({"b": 0.7}))
