import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from matplotlib.text import Text

import unibayes as ub
from support.models import counts
from support.numerics import build
from unibayes import dist
from unibayes.inference.infer import infer_quietly
from unibayes_native import Native


def texts(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    return {text.get_text() for text in figure.findobj(Text)}


def many():
    ub.dim("shop", [r"$\bad{ / $", *(f"shop {i}" for i in range(299))])
    ub.latent("effect", dist.Normal(0, 1), dims="shop")
    ub.latent("scale", dist.HalfNormal(1))


@pytest.mark.long
def test_hundreds_of_unknowns_stay_readable():
    figures = ub.plots(infer_quietly(build(many), seed=1, tune=100, draws=100))
    assert list(figures) == ["trace", "rank", "forest", "energy", "pairs"]
    assert all(len(figure.axes) <= 25 for figure in figures.values())
    assert {"scale", "8 of 301 values"} <= texts(figures["trace"])
    assert not plt.get_fignums()


def test_labels_stay_text():
    def model():
        ub.dim("shop", [r"$\bad{ / $"])
        ub.latent("x", dist.Normal(0, 1), dims="shop")

    figures = ub.plots(infer_quietly(build(model), seed=1, draws=1, chains=1))
    assert list(figures) == ["estimates"]
    assert any("bad{" in text for text in texts(figures["estimates"]))


@pytest.mark.parametrize("kind", ["densities", "forest"])
def test_a_cross_check_overlays_its_back_ends(kind, register):
    register(type("Twin", (Native,), {"name": "twin"})())
    assert {"native", "twin"} <= texts(
        ub.plots(ub.crosscheck(counts(), against="twin", seed=1))[kind]
    )


def test_draws_without_chains_get_no_plots_of_chains():
    assert list(ub.plots(infer_quietly(counts(), "laplace", seed=1))) == ["densities", "forest"]


def test_a_point_estimate_shows_two_standard_errors():
    def model():
        ub.observe("y", dist.Normal(ub.latent("mu", dist.Flat()), 1), [1, 2, 3, 6])

    (ax,) = ub.plots(infer_quietly(build(model), "mle", seed=1))["estimates"].axes
    np.testing.assert_allclose(ax.collections[0].get_segments()[0][:, 0], [2, 4], atol=1e-4)


@pytest.mark.parametrize("y", [[0, 1, 1, 0, np.nan, 1], [0.5, 1.2, np.nan, -1, 2, 0.1, 3]])
def test_a_prediction_is_drawn_over_the_observed_rows(y):
    def function():
        mu = ub.latent("mu", dist.Normal(0, 1))
        ub.observe("y $", dist.Normal(mu, 1) if y[0] else dist.Bernoulli(logits=mu), y)

    model = build(function)
    fit = infer_quietly(model, seed=1, draws=10, chains=2)
    figures = ub.plots(ub.predict(model, fit, seed=1))
    assert list(figures) == ["predictive", *["bars"] * (not y[0])]
    figure = figures["predictive"]
    assert r"y \$" in " ".join(texts(figure))
    assert len(figure.axes[0].lines) > 20
    with pytest.raises(ub.ModelError, match="nothing to plot"):
        ub.plots(ub.predict(model, fit, kind="mean"))


def test_a_comparison_has_a_panel_for_each_criterion_that_applies():
    columns = {"log_evidence": [-3, -5], "se": 0.1, "probability": np.nan, "bic": [np.nan, 9]}
    figure = ub.plots(pd.DataFrame(columns, index=["a", "b"]))["comparison"]
    assert [ax.get_title() for ax in figure.axes] == ["Log evidence", "BIC"]
    assert {"a", "b", "n/a"} <= texts(figure)
    assert not plt.get_fignums()
    with pytest.raises(ub.ModelError, match=r"ub\.compare"):
        ub.plots(pd.DataFrame({"x": [1]}))


def test_chains_that_never_met_can_still_be_drawn():
    fit = infer_quietly(counts(), seed=1, draws=40)
    for draws in fit.posterior.data_vars.values():
        draws.values[:] = np.sort(draws.values, axis=None).reshape(draws.shape)
        draws.values[0] = draws.values[0, 0]
    assert {"trace", "rank"} <= set(ub.plots(fit))
