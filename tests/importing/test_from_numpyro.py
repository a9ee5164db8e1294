"""What a user does with an imported NumPyro model, and what is refused."""

import numpy as np
import pytest
from scipy import stats

import unibayes as ub
from support import gallery as d
from support.numerics import assert_moments
from support.shared import reference_table, suite_module

jax = pytest.importorskip("jax")
jnp = pytest.importorskip("jax.numpy")
numpyro = pytest.importorskip("numpyro")
nd = pytest.importorskip("numpyro.distributions")
gallery = pytest.importorskip("support.numpyro_gallery")
sample, plate = numpyro.sample, numpyro.plate

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")]


def regression(x, y=None, batch=None):
    b = sample("b", nd.Normal())
    with plate("row", len(x), subsample_size=batch) as rows:
        mean = numpyro.deterministic("mean", b * jnp.exp(x)[rows])
        sample("y", nd.Normal(mean, 0.5), obs=None if y is None else jnp.asarray(y)[rows])


@pytest.mark.parametrize("batch", [None, 4])
def test_all_rows_are_imported_in_float64_whatever_jax_is_set_to(batch):
    with jax.enable_x64(False):
        x, y = jnp.asarray(d.x), jnp.asarray(d.y)
        model = ub.from_numpyro(regression, x, y, batch=batch)
        assert jnp.ones(1).dtype == x.dtype == np.float32
    x, y = np.asarray(x, float), np.asarray(y, float)
    expected = stats.norm.logpdf(y, 0.3 * np.exp(x), 0.5).sum() + stats.norm.logpdf(0.3)
    assert ub.log_density(model, {"b": 0.3}) == pytest.approx(expected, rel=1e-13)
    assert model.outcomes[0].dims == model.deterministics[0].dims == ("row",)


def test_a_call_without_the_outcome_predicts_it():
    fit = ub.infer(ub.from_numpyro(regression, d.x, d.y), seed=1)
    new = ub.from_numpyro(regression, np.array([0.0, 3.0]))
    mean = fit.posterior["b"].values[..., None] * np.exp([0, 3])
    np.testing.assert_allclose(ub.predict(new, fit, kind="mean").posterior_predictive["y"], mean)


def test_a_translated_family_is_drawn_by_numpyro():
    def model(y=None):
        with plate("row", 2):
            sample("y", gallery.Rayleigh(sample("s", nd.Uniform(1, 3))), obs=y)

    draws = ub.sample_prior(ub.from_numpyro(model), seed=1)
    ratio = draws.prior_predictive["y"] / draws.prior["s"]
    assert_moments(ratio.values[..., 1], stats.rayleigh.mean(), stats.rayleigh.std())


def test_obs_mask_imputes_and_leaves_the_posterior_proper():
    def model(y):
        mu = sample("mu", nd.Normal())
        with plate("row", 3):
            sample("y", nd.Normal(mu, 1), obs=y, obs_mask=~np.isnan(y))

    fit = ub.infer(ub.from_numpyro(model, np.array([1, np.nan, 3])), seed=1)
    assert_moments(fit.posterior["mu"].values, 4 / 3, 3**-0.5)
    assert_moments(fit.posterior["y"].values[..., 1], 4 / 3, (4 / 3) ** 0.5)
    assert_moments(fit.posterior["y_unobserved"].values[..., 0], 4 / 3)


def test_an_enumerated_chain_is_summed_out():
    series = np.tile(d.y, 5)  # Too long for its paths to be listed.
    model = ub.from_numpyro(gallery.enumerated_hidden_markov, series)
    moves, mu = np.array([[0.7, 0.3], [0.4, 0.6]]), np.array([-1.0, 1.0])
    forward = np.array([1.0, 0.0])
    for y in series:
        forward = forward @ moves * stats.norm.pdf(y, mu)
    found = ub.log_density(ub.marginalize(model, "state"), {"moves": moves, "mu": mu})
    assert found == pytest.approx(np.log(forward.sum()) + stats.norm.logpdf(mu).sum())


def test_the_evidence_of_radiata():
    def radiata(x, y):
        t = sample("t", nd.Gamma(3, 180000))
        a = sample("a", nd.Normal(3000, (0.06 * t) ** -0.5))
        b = sample("b", nd.Normal(185, 1 / jnp.sqrt(6 * t)))
        sample("strength", nd.Normal(a + b * (x - x.mean()), jax.lax.rsqrt(t)), obs=y)

    table = reference_table("radiata")
    found = ub.evidence(ub.from_numpyro(radiata, table["density"].to_numpy(), table["strength"]))
    assert (found.method, found.log_evidence) == ("exact", pytest.approx(-310.128286, abs=1e-5))


def test_the_evidence_of_pumps():
    def pumps(time, failures):
        a, b = sample("a", nd.Exponential(1)), sample("b", nd.Gamma(0.1, 1))
        with plate("pump", 10):
            sample("failures", nd.Poisson(sample("theta", nd.Gamma(a, b)) * time), obs=failures)

    table = reference_table("pumps")
    model = ub.from_numpyro(pumps, table["time"].to_numpy(), table["failures"].to_numpy())
    found = ub.evidence(model, seed=1)
    assert abs(found.log_evidence + 36.577695) < 4 * found.se < 0.1


@pytest.mark.parametrize("name", ["eight_schools", "diamonds", "mixture", "garch", "gp_poisson"])
def test_the_suite_meets_its_reference(name):
    cases = suite_module("cases")
    data, reference = cases.load(name)
    fit = ub.infer(ub.from_numpyro(getattr(suite_module("numpyro_models"), name), data), seed=1)
    assert cases.worst_error(fit.posterior, reference) < 0.15


def halve_until_small(x):
    return jax.lax.while_loop(lambda x: x > 1, lambda x: x / 2, x)


@pytest.mark.parametrize(
    ("mean", "message"),
    [
        (lambda b: halve_until_small(b[0]), "operation `while`"),
        (lambda b: jnp.linalg.eigvalsh(jnp.diag(b))[0], "operation `eigh`"),
        (lambda b: b[0] + jax.random.normal(numpyro.prng_key()), "random numbers"),
        (lambda b: b[d.levels + 1], "holds 3 at position 2"),
        (lambda b: b[0] * d.gappy, "row 2"),
        (lambda b: b[:, None], r"\(3, 1\)"),
    ],
)
def test_a_refusal_names_the_site_and_the_cause(mean, message):
    def model():
        sample("y", nd.Normal(mean(gallery.normal("b", 3)), 1), obs=d.y)

    with pytest.raises(ub.UnibayesError, match=f"'y' cannot be imported: .*{message}"):
        ub.from_numpyro(model)


def test_one_batch_of_a_subsampled_plate_is_refused():
    def model():
        b = sample("b", nd.Normal())
        with plate("row", 1000, subsample_size=d.N):
            sample("y", nd.Normal(b * d.x, 1), obs=d.y)

    with pytest.raises(ub.UnsupportedError, match=r"'row' cannot be imported: .* all its data"):
        ub.from_numpyro(model)


def test_a_transformed_flat_prior_is_improper():
    def model():
        flat = nd.ImproperUniform(nd.constraints.real, (), ())
        scale = sample("scale", nd.TransformedDistribution(flat, nd.transforms.ExpTransform()))
        sample("y", nd.Normal(0, scale), obs=d.y)

    with pytest.raises(ub.UnsupportedError, match="no evidence, since 'scale' is improper"):
        ub.evidence(ub.from_numpyro(model))


def test_a_support_that_was_set_by_hand_is_kept():
    def model():
        prior = nd.Normal(0, 1, validate_args=False)
        prior.support = nd.constraints.greater_than(-5.0)
        sample("b", prior)

    assert ub.log_density(ub.from_numpyro(model), {"b": -6}) == -np.inf


def test_a_branch_on_a_latent_is_refused():
    def model():
        sample("y", nd.Normal(1 if sample("b", nd.Normal()) > 0 else 0), obs=0.0)

    with pytest.raises(ub.UnsupportedError, match="'model' cannot be imported: JAX cannot trace"):
        ub.from_numpyro(model)


def test_a_wrong_translation_is_refused(monkeypatch):
    from unibayes_numpyro.from_numpyro import reader

    monkeypatch.setitem(reader._RULES, "tanh", lambda eqn, x: 1.001 * ub.math.tanh(x))
    with pytest.raises(ub.UnsupportedError, match=r"'y' cannot be imported: at a test point"):
        ub.from_numpyro(gallery.neural_network)


def test_an_ordered_transform_needs_no_normaliser():
    def model():
        cuts = nd.TransformedDistribution(nd.Normal().expand([2]), nd.transforms.OrderedTransform())
        sample("y", nd.Normal(sample("cuts", cuts)[0], 1), obs=1.0)

    found = ub.evidence(ub.from_numpyro(model), seed=1)
    assert abs(found.log_evidence - stats.norm.logpdf(1, 0, 2**0.5)) < 4 * found.se < 0.1
