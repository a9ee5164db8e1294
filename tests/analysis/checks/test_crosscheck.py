import dataclasses
import itertools

import numpy as np
import pytest
from scipy import special, stats

import unibayes as ub
from support.fakes import autoregression, fit_of
from support.models import counts, schools, standard
from support.numerics import build
from unibayes import dist
from unibayes.inference.infer import infer_quietly
from unibayes_native import Native


class Twin(Native):
    """The native engine under another name, to be spoiled in one way."""

    name = "twin"


class NoJacobian(Twin):
    def run(self, model, request, context):
        def spoiled():
            lam = ub.latent("lam", dist.Gamma(2, rate=2))
            ub.factor("undo", -ub.math.log(lam))
            ub.observe("y", dist.Poisson(lam), [1, 2])

        return super().run(build(spoiled), request, context)


class RateForScale(Twin):
    def run(self, model, request, context):
        return super().run(counts(rate=1 / 2), request, context)

    def log_density(self, model, point):
        return super().log_density(counts(rate=1 / 2), point)


class Shifted(Twin):
    def run(self, model, request, context):
        draws = super().run(model, request, context)
        return dataclasses.replace(
            draws, values={k: x + 0.2 * x.std() for k, x in draws.values.items()}
        )


class DroppedConstant(Twin):
    def log_density(self, model, point):
        return super().log_density(model, point) + np.log(2)


def test_a_right_back_end_agrees(register):
    register(Twin())
    check = ub.crosscheck(schools(), against="twin", seed=1, target_accept=0.9)
    assert check.verdict == "agree"
    assert check.density_gap == 0
    assert list(check.fits) == ["native", "twin"]
    assert set(check.table.statistic) >= {"mean", "sd", "5% quantile", "95% quantile"}
    assert str(check).startswith("Cross-check of native against twin: agree")


@pytest.mark.parametrize(
    ("spoiled", "densities_differ", "draws_differ"),
    [
        (NoJacobian, False, True),
        (RateForScale, True, True),
        (Shifted, False, True),
        (DroppedConstant, True, False),
    ],
)
def test_a_wrong_back_end_is_caught(spoiled, densities_differ, draws_differ, register):
    register(spoiled())
    check = ub.crosscheck(counts(), against="twin", seed=1)
    assert check.verdict == "disagree"
    assert (check.density_gap > 1e-3, check.table.differs.any()) == (densities_differ, draws_differ)


def test_a_run_that_diverges_is_made_again_unless_the_step_was_chosen(register):
    class Rash(Twin):
        def run(self, model, request, context):
            draws = super().run(model, request, context)
            draws.stats["diverging"][:, :10] = request.target_accept < 0.9
            return draws

    register(Rash())
    check = ub.crosscheck(counts(), against="twin", seed=1)
    assert (check.verdict, "ran again" in str(check)) == ("agree", True)
    assert (
        ub.crosscheck(counts(), against="twin", seed=1, target_accept=0.8).verdict == "inconclusive"
    )


@pytest.mark.long
def test_native_agrees_with_both_libraries():
    pytest.importorskip("pymc")
    pytest.importorskip("numpyro")
    model = build(
        lambda: ub.observe("y", dist.Normal(0, ub.latent("s", dist.Lomax(3, scale=1))), [1, 2, -1])
    )
    check = ub.crosscheck(model, against=["pymc", "numpyro"], seed=1)
    assert check.verdict == "agree"
    assert check.density_gap < 1e-9
    assert "'s' (Lomax) uses the density of unibayes" in str(check)


def verdicts(model, seeds):
    fits = [infer_quietly(model, seed=seed, log_likelihood=False) for seed in range(seeds + 1)]
    return [ub.agreement(a, b).verdict for a, b in itertools.pairwise(fits)]


@pytest.mark.long
def test_right_samplers_rarely_disagree():
    found = verdicts(counts(), 100)
    assert found.count("disagree") <= 2
    assert found.count("agree") >= 90


@pytest.mark.long
def test_heavy_tails_raise_no_false_alarm():
    model = build(
        lambda: (ub.latent("c", dist.HalfCauchy(1)), ub.latent("l", dist.LogNormal(0, 3)))
    )
    found = verdicts(model, 40)
    assert found.count("disagree") <= 1
    assert found.count("agree") >= 35


@pytest.mark.parametrize(
    "change",
    [
        lambda z: z + 0.2,
        lambda z: 1.2 * z,
        lambda z: stats.t(2).ppf(stats.norm.cdf(z)),
        lambda z: np.clip(z, -1.3, 1.3) / 0.83,
    ],
)
def test_differences_in_centre_spread_and_tails_are_seen(change):
    a, b = autoregression(np.random.default_rng(1), 0.3, (8, 1000)).reshape(2, 4, 1000)
    assert ub.agreement(fit_of(x=a), fit_of(x=b)).verdict == "agree"
    assert ub.agreement(fit_of(x=a), fit_of(x=change(b))).verdict == "disagree"


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (standard(), {"draws": 40}),
        (standard(), {"draws": 1}),
        (schools(noncentered=False), {"max_depth": 1}),
    ],
)
def test_short_or_unconverged_runs_never_agree(model, options):
    a, b = (infer_quietly(model, seed=seed, **options) for seed in (1, 2))
    assert ub.agreement(a, b).verdict == "inconclusive"


def test_fits_of_different_things_are_refused():
    z = np.zeros((4, 10, 3))
    with pytest.raises(ub.ModelError, match="no variable in common"):
        ub.agreement(fit_of(x=z), fit_of(y=z))
    with pytest.raises(ub.ModelError, match="labels differ"):
        ub.agreement(fit_of(x=z), fit_of(x=z[..., :2]))


def correlated(rng, r, size=30):
    x = autoregression(rng, 0.3, (4, 1000, size))
    x[..., 1] = r * x[..., 0] + np.sqrt(1 - r**2) * x[..., 1]
    return fit_of(x=x)


@pytest.mark.parametrize(("r", "s"), [(0.9, -0.9), (0, 0.25), (0.99, 0.999)])
def test_a_difference_in_one_correlation_is_seen(r, s):
    rng = np.random.default_rng(1)
    found = ub.agreement(correlated(rng, r), correlated(rng, s))
    assert found.verdict == "disagree"
    assert "correlation of x[0] and x[1]" in found.notes[0]


def test_equal_correlations_raise_no_false_alarm():
    rng = np.random.default_rng(2)
    found = [ub.agreement(correlated(rng, r, 8), correlated(rng, r, 8)) for r in [0, 0.9, 1] * 5]
    assert {x.verdict for x in found} == {"agree"}


def test_two_right_fits_of_an_occupancy_model_agree():
    def model():
        z = ub.latent("z", dist.Bernoulli(ub.latent("psi", dist.Beta(1, 1))), shape=4)
        ub.observe("y", dist.Binomial(3, z * ub.latent("p", dist.Beta(2, 2))), [0, 1, 0, 2])

    a, b = (infer_quietly(build(model), "gibbs", seed=seed, draws=2000) for seed in (1, 2))
    assert ub.agreement(a, b).verdict == "agree"


@pytest.mark.parametrize(
    "tie",
    [lambda x, y: np.sign(y) * abs(x), lambda x, y: special.ndtri(special.chdtr(1, x**2))],
    ids=["cross", "parabola"],
)
def test_dependence_without_correlation_is_a_disagreement(tie):
    @ub.model
    def pair():
        ub.latent("x", dist.Normal(0, 1), shape=2)

    a, b = (ub.infer(pair(), seed=seed) for seed in (1, 2))
    assert ub.agreement(a, b).verdict == "agree"
    x = b.posterior["x"].values
    x[..., 1] = tie(x[..., 0], x[..., 1])
    assert "median|" in ub.agreement(a, b).notes[0]


@pytest.mark.parametrize("order", [3, 4, 5])
def test_so_is_dependence_that_shows_in_no_pair(order):
    a, b = autoregression(np.random.default_rng(order), 0.3, (4, 1000, 2, 9)).transpose(2, 0, 1, 3)
    assert ub.agreement(fit_of(x=a), fit_of(x=b)).verdict == "agree"
    b[..., -1] = abs(b[..., -1]) * np.sign(b[..., : order - 1].prod(-1))
    found = ub.agreement(fit_of(x=a), fit_of(x=b))
    assert found.verdict == "disagree"
    assert f"x[{order - 2}] and x[8]" in found.notes[0]
