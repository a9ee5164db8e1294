"""Published evidences of real data."""

import numpy as np
import pytest

import unibayes as ub
from support.shared import reference_table
from unibayes import dist

pytestmark = pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")


def assert_meets(found, truth):
    assert found.reliable, found
    assert found.se < 0.05
    value = found.log_value if hasattr(found, "log_value") else found.log_evidence
    assert abs(value - truth) < 1e-5 + 4 * found.se


@ub.model
def radiata(x, y):
    t = ub.latent("t", dist.Gamma(3, rate=180_000))
    a = ub.latent("a", dist.Normal(3000, (0.06 * t) ** -0.5))
    b = ub.latent("b", dist.Normal(185, (6 * t) ** -0.5))
    ub.observe("y", dist.Normal(a + b * (x - x.mean()), t**-0.5), y)


RADIATA = {"density": -310.128286, "adjusted_density": -301.704602}


def test_radiata_by_bridge_from_each_back_end(backend):
    table = reference_table("radiata")
    for column in list(RADIATA)[: None if backend == "native" else 1]:
        model = radiata(table[column], table.strength)
        fit = ub.infer(model, backend=backend, seed=1, chains=2, tune=400, draws=500, cores=1)
        assert_meets(ub.evidence(model, fit, "bridge", seed=1), RADIATA[column])


def test_pumps():
    table = reference_table("pumps")

    @ub.model
    def pumps():
        a, b = ub.latent("a", dist.Exponential(rate=1)), ub.latent("b", dist.Gamma(0.1, rate=1))
        theta = ub.latent("theta", dist.Gamma(a, rate=b), shape=len(table))
        ub.observe("y", dist.Poisson(theta * table.time), table.failures)

    assert_meets(ub.evidence(pumps(), seed=1), -36.577695)


@pytest.mark.parametrize("has_missing", [False, True])
def test_coal_sums_out_its_change_point(has_missing):
    table = reference_table("coal") if has_missing else reference_table("coal").dropna()

    @ub.model
    def coal():
        s = ub.latent("s", dist.DiscreteUniform(1851, 1961))
        early, late = (ub.latent(name, dist.Exponential(rate=1)) for name in ("early", "late"))
        rate = ub.math.where(table.year.to_numpy() <= s, early, late)
        ub.observe("y", dist.Poisson(rate), table.disasters)

    assert_meets(ub.evidence(coal(), seed=1), -174.246173)


@pytest.mark.parametrize(("lower", "truth"), [(None, 17.258880), (0, 34.416936)])
def test_sleep_shares_an_improper_prior(lower, truth):
    table = reference_table("sleep").pivot(index="id", columns="group", values="extra")
    prior = dist.Cauchy(0, 0.5**0.5)

    @ub.model
    def effect():
        variance = ub.latent("variance", dist.Flat(lower=0))
        ub.factor("jeffreys", -np.log(variance))
        delta = ub.latent("delta", prior if lower is None else dist.Truncated(prior, lower=lower))
        ub.observe("d", dist.Normal(variance**0.5 * delta, variance**0.5), table[2] - table[1])

    some, none = ub.evidence(effect(), seed=1), ub.evidence(ub.fix(effect(), delta=0), seed=2)
    assert some.up_to_constant
    assert_meets(ub.bayes_factor(some, none), np.log(truth))


@ub.model
def galaxies(y, count, variances):
    weights = ub.latent("weights", dist.Dirichlet(np.ones(count)))
    means = ub.latent("means", dist.Normal(20, 10), shape=count)
    variance = ub.latent("variance", dist.InverseGamma(3, scale=20), shape=variances)
    ub.observe("y", dist.Mixture(weights, dist.Normal(means, variance**0.5)), y)


@pytest.mark.parametrize(
    ("count", "variances", "truth"), [(2, (), -239.761), (3, (), -226.812), (3, 3, -226.790)]
)
def test_galaxies_count_every_labelling(count, variances, truth):
    model = galaxies(reference_table("galaxies").velocity / 1000, count, variances)
    found = ub.evidence(model, seed=1)
    assert found.reliable, found
    assert abs(found.log_evidence - truth) < min(0.3, 0.001 + 4 * found.se)
