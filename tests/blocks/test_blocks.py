"""Each block's prior against what it stands for."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.interpolate import make_smoothing_spline

import unibayes as ub
from support.regressions import at_random, evaluated, latents_at_random, linear_predictor
from unibayes import dist
from unibayes.blocks.proper_icar import Borders, ProperIcar


def of_block(block, *args, **options):
    def function():
        ub.observe("y", dist.Normal(block("f", *args, **options), 1), None)

    return ub.model(function)()


def basis_of(model, name="f_weight", **values):
    """The matrix that takes one latent to the block's value."""
    zeros = {x.name: np.zeros(x.shape) for x in model.latents} | values
    units = np.eye(model.latent(name).value.size)
    return np.transpose([linear_predictor(model, zeros | {name: unit}) for unit in units])


def test_a_spline_with_every_function_is_the_cubic_smoothing_spline():
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 10, 15))
    y = np.sin(x) + rng.normal(0, 0.3, 15)
    basis = basis_of(of_block(ub.blocks.spline, x, k=13, linear=False))
    # Each function has one roughness, which sets the ratio of the two penalties.
    curve = make_smoothing_spline(x, basis[:, 0], lam=0)
    grid = np.linspace(x[0], x[-1], 20001)
    roughness = np.trapezoid(curve(grid, 2) ** 2, grid)
    design = np.column_stack([np.ones(15), x, basis])
    penalty = np.diag([0, 0, *[0.5 * roughness] * 13])
    ours = design @ np.linalg.solve(design.T @ design + penalty, design.T @ y)
    np.testing.assert_allclose(ours, make_smoothing_spline(x, y, lam=0.5)(x), atol=1e-5)


def test_a_cyclic_spline_repeats_and_averages_zero():
    x = np.r_[np.linspace(0, 7, 20), np.linspace(0, 7, 20) + 14]
    basis = basis_of(of_block(ub.blocks.spline, x, period=7))
    np.testing.assert_allclose(basis[:20], basis[20:], atol=1e-10)
    np.testing.assert_allclose(basis.mean(0), 0, atol=1e-10)
    assert np.square(basis).sum(1).mean() == pytest.approx(1)


def test_a_spline_in_a_plane_holds_a_smooth_surface():
    x, z = (axis.ravel() for axis in np.meshgrid(np.linspace(0, 3, 25), np.linspace(0, 300, 25)))
    design = np.column_stack([x**0, x, z, basis_of(of_block(ub.blocks.spline, (x, z)))])
    surface = np.sin(x) * np.cos(z / 50)
    assert (surface - design @ np.linalg.lstsq(design, surface)[0]).std() < 0.02


def test_a_spline_of_three_distinct_values_has_one_curved_function():
    basis = basis_of(of_block(ub.blocks.spline, [1, 2, 3] * 4))
    assert np.linalg.matrix_rank(basis, tol=1e-8) == 1


@pytest.mark.parametrize(
    ("nu", "kernel"), [(2.5, ub.kernels.Matern), (np.inf, ub.kernels.SquaredExponential)]
)
@pytest.mark.parametrize("lengthscale", [2.0, [1.8, 1.6]])
def test_an_approximate_gp_has_the_covariance_of_its_kernel(nu, kernel, lengthscale):
    x = np.random.default_rng(0).uniform(0, 10, (12, np.size(lengthscale)))
    model = of_block(ub.blocks.gp, x, nu=nu, centred=False)
    values = at_random(model) | {"f_amplitude": 2.0, "f_lengthscale": lengthscale}
    root = basis_of(model) * evaluated(model, model.latent("f_weight").prior.scale, values)
    np.testing.assert_allclose(root @ root.T, kernel(lengthscale, amplitude=2)(x), atol=0.06)


PAIRS = np.array([[0, 1], [1, 2], [0, 2], [2, 3], [4, 5]])  # Two parts, and 6 is an island.


def icar_covariance():
    """Of the field that sums to 0 in each part, from pseudo-inverses."""
    adjacent = np.zeros((7, 7))
    adjacent[tuple(PAIRS.T)] = adjacent[tuple(PAIRS.T[::-1])] = 1
    covariance = np.linalg.pinv(np.diag(adjacent.sum(0)) - adjacent)
    for part in (slice(0, 4), slice(4, 6)):
        covariance[part, part] /= stats.gmean(np.diag(covariance)[part])
    covariance[6, 6] = 1
    return covariance


def test_the_density_of_an_icar_is_normalised():
    covariance = icar_covariance()
    covariance[:4, :4] += 1 / 4
    covariance[4:6, 4:6] += 1 / 2
    x = np.random.default_rng(0).normal(size=(3, 7))
    expected = stats.multivariate_normal(np.zeros(7), 4 * covariance).logpdf(x)
    np.testing.assert_allclose(ProperIcar(2, Borders(7, PAIRS)).log_prob(x), expected)


@pytest.mark.parametrize("share", [None, 0.3])
def test_the_covariance_of_a_spatial_field(share):
    neighbours = {6: [], 1: [0]} | {a: PAIRS[PAIRS[:, 0] == a, 1].tolist() for a in (0, 1, 2, 4)}
    block = ub.blocks.icar if share is None else ub.blocks.bym2
    fixed = {"f_sd": 1} if share is None else {"f_sd": 1, "f_share": share}
    model = ub.fix(of_block(block, [3, 0], neighbours), **fixed)
    field = ub.sample_prior(model, draws=20_000, seed=1).prior["f_effect"].values[0]
    expected = icar_covariance() * (share or 1) + np.eye(7) * (1 - (share or 1))
    np.testing.assert_allclose(np.cov(field.T), expected, atol=5 * 2 * (2 / 20_000) ** 0.5)


def test_an_area_that_is_not_on_the_map_is_refused():
    with pytest.raises(ub.DataError, match="'z' in row 1 is not among the neighbours"):
        of_block(ub.blocks.icar, ["a", "z"], [("a", "b")])


@pytest.mark.long
def test_the_back_ends_agree_on_a_spatial_field(quick_backend):
    model = of_block(ub.blocks.bym2, [0, 1], PAIRS)
    point = latents_at_random(model)
    expected = ub.log_density(model, point)
    assert ub.log_density(model, point, backend=quick_backend) == pytest.approx(expected)


def test_varying_adds_each_groups_intercept_and_slopes():
    slopes = pd.DataFrame({"z": [1.0, 5, 2, 7], "x": [10.0, 12, 11, 15]})
    model = of_block(ub.blocks.varying, list("abab"), slopes)
    values = at_random(model)
    assert model.coords["f_term"].tolist() == ["Intercept", "x", "z"]
    columns = np.column_stack([np.ones(4), slopes.x, slopes.z])
    expected = (values["f_effect"][[0, 1, 0, 1]] * columns).sum(1)
    np.testing.assert_allclose(linear_predictor(model, values), expected)


@pytest.mark.long
def test_a_horseshoe_finds_the_few_predictors_that_matter():
    rng = np.random.default_rng(0)
    units = 10.0 ** rng.uniform(-2, 2, 80)
    x, truth = rng.normal(5, 1, (60, 80)) * units, np.r_[3, -2, 2, np.zeros(77)] / units
    y = rng.normal((x - x.mean(0)) @ truth)

    @ub.model
    def sparse(x, y):
        ub.observe("y", dist.Normal(ub.blocks.horseshoe("b", x, expected=5), 1), y)

    b = ub.infer(sparse(x, y), seed=1).posterior["b"]
    error = b.mean(("chain", "draw")).values - truth
    assert (np.abs(error) < 4 * b.std(("chain", "draw")).values).all()
    assert np.abs(error * units)[3:].mean() < 0.05  # One predictor alone has the error 0.13.


def test_an_imputed_predictor_gives_the_likelihood_of_the_pairs_that_were_seen():
    x, y = np.array([1.0, np.nan, 3, 2.5, np.nan]), np.array([2.0, 5, 7, 4, 1])

    @ub.model
    def line(x, y):
        ub.observe("y", dist.Normal(2 * ub.blocks.imputed("x", x), 1), y)

    model = ub.marginalize(ub.fix(line(x, y), x_mean=2, x_sd=1.5), ["x_missing"])
    seen = ~np.isnan(x)
    expected = (stats.norm(2, 1.5).logpdf(x) + stats.norm(2 * x, 1).logpdf(y))[seen].sum()
    expected += stats.norm(4, np.sqrt(10)).logpdf(y[~seen]).sum()
    assert ub.log_density(model, {}) == pytest.approx(expected)


def test_default_priors_are_marked_and_can_be_replaced():
    x = np.arange(10)
    assert "(default)" in repr(of_block(ub.blocks.spline, x))
    model = of_block(ub.blocks.spline, x, sd=dist.HalfNormal(3), linear=False)
    assert model.latent("f_sd").prior == dist.HalfNormal(3)
    assert "(default)" not in repr(model)
