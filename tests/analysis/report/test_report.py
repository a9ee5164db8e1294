from html.parser import HTMLParser

import arviz as az
import numpy as np
import pytest

import unibayes as ub
from unibayes import dist
from unibayes.inference.infer import infer_quietly
from unibayes_native import Native

MARKUP = "<script>a & {{ b }}"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts += [data.strip()] * bool(data.strip())

    def after(self, label, count):
        start = self.texts.index(label) + 1
        return self.texts[start : start + count]


@ub.model
def shop(y=(1, 2, 3, 6), scale=10):
    ub.dim("shop", [MARKUP])
    ub.observe("y", dist.Normal(ub.latent("mu", dist.Normal(0, scale), dims="shop"), 1), y)


def test_a_full_report_is_one_file_in_which_labels_stay_text(tmp_path, register):
    register(type("Twin", (Native,), {"name": "twin"})())
    model = shop()
    check = ub.crosscheck(model, against="twin", seed=1)
    fit = check.fits["native"]
    evidence, bic = ub.evidence(model, fit, seed=1), ub.bic(model, seed=1)
    comparison = ub.compare({MARKUP: model, "narrow": shop(scale=1)}, seed=1)
    path = tmp_path / "new folder" / "report.html"
    extras = {"comparison": comparison, "crosscheck": check, "evidence": evidence, "bic": bic}
    extras["prior_width"] = ub.bayes_factor_curve(model, ub.fix(model, mu=0))
    assert ub.report(fit, path, model=model, **extras) == path

    page = Page(path)
    assert {str(x) for x in (model, evidence, bic, check, ub.diagnose(fit))} <= set(page.texts)
    assert str(ub.prior_sensitivity(fit)) in page.texts
    mean, sd = map(float, page.after(f"mu[{MARKUP}]", 2))
    draws = fit.posterior["mu"].values
    np.testing.assert_allclose([mean, sd], [draws.mean(), draws.std()], rtol=1e-3)
    assert page.after(MARKUP, 1) == [f"{comparison.log_evidence.iloc[0]:.3f}"]
    assert not any(tag in ("script", "link") or "href" in attrs for tag, attrs in page.tags)
    sources = [attrs["src"] for _, attrs in page.tags if "src" in attrs]
    assert len(sources) == 8
    assert all(source.startswith("data:image/png") for source in sources)


def test_a_saved_point_estimate_has_errors_and_no_r_hat(tmp_path):
    infer_quietly(shop(), "mle", seed=1).to_netcdf(tmp_path / "fit.nc")
    page = Page(ub.report(az.from_netcdf(tmp_path / "fit.nc"), tmp_path / "a.html", model=shop()))
    assert page.after(f"mu[{MARKUP}]", 2) == ["3.000", "0.5000"]
    assert "r_hat" not in page.texts


def test_a_fit_with_nothing_to_plot_still_shows_its_problems(tmp_path):
    fit = infer_quietly(shop(), seed=1, draws=50)
    fit.posterior["mu"].values[:] = np.nan
    page = Page(ub.report(fit, tmp_path / "a.html"))
    assert any("NaN or infinite draws" in text for text in page.texts)
    assert "Plots" not in page.texts


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"model": shop(y=[0, 0, 0, 0])}, "other values of 'y'"),
        ({"evidence": -3.2}, r"what ub\.evidence gives"),
        ({"comparison": [1]}, r"ub\.compare"),
    ],
)
def test_what_does_not_belong_is_refused_before_writing(extra, message, tmp_path):
    with pytest.raises(ub.ModelError, match=message):
        ub.report(infer_quietly(shop(), seed=1, draws=5), tmp_path / "a.html", **extra)
    assert not list(tmp_path.iterdir())
