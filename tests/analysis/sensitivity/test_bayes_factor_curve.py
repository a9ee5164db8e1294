from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import unibayes as ub
from unibayes import dist
from unibayes.analysis.sensitivity.widening import widened

Y = np.array([1.2, 0.7, 1.9, 1.1])


@ub.model
def level(prior, y=Y):
    ub.observe("y", dist.Normal(ub.latent("mu", prior), 1), y)


NULL = ub.fix(level(dist.Normal(0, 1)), mu=0)


def closed_form(scale):
    return (
        stats.multivariate_normal(cov=np.eye(4) + scale**2).logpdf(Y) - stats.norm.logpdf(Y).sum()
    )


def test_a_model_is_widened_by_multiples_and_a_function_is_called():
    curve = ub.bayes_factor_curve(level(dist.Normal(0, 2)), NULL)
    np.testing.assert_allclose(
        curve.table.log_value, [closed_form(2 * x) for x in curve.table.index]
    )
    assert (curve.of, curve.reliable) == (("mu",), True)
    called = ub.bayes_factor_curve(lambda x: level(dist.Normal(0, x)), NULL, widths=[30, 3])
    np.testing.assert_allclose(called.table.log_value, [closed_form(3), closed_form(30)])
    (ax,) = ub.plots(called)["prior_width"].axes
    np.testing.assert_allclose(ax.collections[-1].get_offsets()[:, 0], [3, 30])


def test_the_scale_of_a_hierarchy_is_widened_and_not_its_effects():
    @ub.model
    def varying():
        u = ub.latent("u", dist.Normal(0, ub.latent("tau", dist.HalfNormal(1))), shape=4)
        ub.observe("y", dist.Normal(u, 1), Y)

    with ThreadPoolExecutor(2) as pool:
        curve = ub.bayes_factor_curve(NULL, varying(), widths=[0.5, 4], seed=1, executor=pool)
    assert curve.of == ("tau",)
    for width, row in curve.table.iterrows():
        z = stats.halfnorm(scale=width).expect(
            lambda t: stats.norm(0, np.hypot(1, t)).pdf(Y).prod()
        )
        assert abs(row.log_value - stats.norm.logpdf(Y).sum() + np.log(z)) < 4 * row.se < 0.2


@pytest.mark.parametrize(
    "prior",
    [
        dist.StudentT(5, 3, 2),
        dist.HalfNormal(2),
        dist.Gamma(3, rate=2),
        dist.InverseGamma(5, scale=2),
        dist.Uniform(-1, 3),
        dist.Uniform(0, 3),
        dist.Beta(2e4, 3e4),
        dist.Truncated(dist.Normal(0, 2), lower=0),
        dist.MvNormal(np.ones(4), precision=np.eye(4) + 1),
    ],
)
def test_three_times_the_width_is_three_times_the_spread(prior):
    wider = widened(level(prior), ["mu"], 3).latent("mu").prior
    spreads = [x.sample(20_000, seed=1).std(0) for x in (prior, wider)]
    np.testing.assert_allclose(spreads[1], 3 * spreads[0], rtol=0.03)


@pytest.mark.parametrize(
    ("model", "arguments", "error", "text"),
    [
        (level(dist.Normal(0, 1)), {"of": "mo"}, ub.ModelError, "has a latent 'mo'"),
        (level(dist.Normal(0, 1)), {"widths": [1, 0]}, ub.ModelError, "positive numbers"),
        (level(dist.Normal(0, 1), Y + 1), {}, ub.DataError, "different data"),
        (level(dist.Flat()), {}, ub.UnsupportedError, "no one width"),
        (NULL, {}, ub.ModelError, "Name the latents"),
    ],
)
def test_bad_arguments_are_refused(model, arguments, error, text):
    with pytest.raises(error, match=text):
        ub.bayes_factor_curve(model, NULL, **arguments)
