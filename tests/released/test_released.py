"""What a release gave to users keeps working: its names, its results and its checkpoints."""

import shutil
from pathlib import Path

import arviz as az
import numpy as np
import pytest
from scipy import stats

import unibayes as ub
from released import names
from released.stored import FOLDER, METHODS, RUN, SCORES, classes, wards
from support.numerics import assert_moments
from unibayes.engine import checkpoints
from unibayes.results import writing

pytestmark = pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")


def test_public_names_and_signatures_are_those_pinned():
    assert names.listed() == names.PINNED.read_text("utf-8").splitlines()


def test_the_current_formats_have_fixtures():
    assert list(FOLDER.glob(f"result-{writing.FORMAT_VERSION}-*.nc"))
    assert list(FOLDER.glob(f"checkpoint-{checkpoints.FORMAT_VERSION}-*.run"))


@pytest.mark.parametrize("path", sorted(FOLDER.glob("result-*.nc")), ids=lambda path: path.name)
def test_a_saved_result_opens_whole(path):
    model, fit = wards(), az.from_netcdf(path)
    assert fit.posterior["rate"].coords["ward"].values.tolist() == ["north", "östra", "南"]
    assert fit.posterior.attrs["seed"] == RUN["seed"]
    assert fit.observed_data["falls"].values.tolist() == [3, 0, 7]
    assert fit.constant_data["weeks"].values.tolist() == [2, 1, 4]
    stored = fit.log_likelihood["falls"].values
    np.testing.assert_allclose(ub.log_likelihood(model, fit).log_likelihood["falls"], stored)
    assert_moments(fit.posterior["rate"], [5 / 3, 1, 9 / 5])
    assert len(ub.diagnose(fit).table) == 4
    assert ub.predict(model, fit, seed=1).posterior_predictive["falls"].shape == (2, 100, 3)


@pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("checkpoint-*.run")), ids=lambda path: path.name
)
def test_a_saved_checkpoint_keeps_its_draws_and_goes_on(path, tmp_path):
    method = next(x for x in METHODS if x in path.name)
    copy = Path(shutil.copy(path, tmp_path))
    fit = ub.infer(wards(), method, checkpoint=copy, **RUN | {"draws": 3000})
    stored = np.load(path.with_suffix(".npy"))
    np.testing.assert_allclose(fit.posterior["rate"][:, : RUN["draws"]], stored, rtol=1e-12)
    assert_moments(fit.posterior["rate"], [5 / 3, 1, 9 / 5], np.sqrt([5, 2, 9]) / [3, 2, 5])


@pytest.mark.parametrize("path", sorted(FOLDER.glob("hierarchy-*.run")), ids=lambda path: path.name)
def test_a_saved_hierarchy_goes_on_in_its_own_coordinates(path, tmp_path):
    fit = ub.infer(classes(), checkpoint=shutil.copy(path, tmp_path), **RUN | {"draws": 3000})
    stored = np.load(path.with_suffix(".npy"))
    np.testing.assert_allclose(fit.posterior["room"][:, : RUN["draws"]], stored, atol=1e-9)
    tau, shared = np.linspace(0.1, 6, 300), np.kron(np.eye(2), np.ones((2, 2))) + np.eye(4)
    likelihoods = [
        stats.multivariate_normal.pdf(SCORES, cov=t**2 * shared + np.eye(4) / 4) for t in tau
    ]
    weights = stats.lognorm.pdf(tau, 0.4) * likelihoods
    assert_moments(fit.posterior["tau"], np.average(tau, weights=weights))
