import os
from pathlib import Path

import arviz as az
import numpy as np
import pytest

import unibayes as ub
from support.models import counts
from unibayes.results.saving import save


@pytest.fixture(scope="module")
def fit():
    return ub.infer(counts(), seed=1)


def assert_holds(path, fit):
    np.testing.assert_array_equal(az.from_netcdf(path).posterior["lam"], fit.posterior["lam"])


@pytest.mark.parametrize("error", [OSError("No space left on device"), KeyboardInterrupt()])
def test_a_save_that_fails_leaves_the_old_file(fit, error, tmp_path, monkeypatch):
    def fail(self, path, **options):
        Path(path).write_bytes(b"half")
        raise error

    save(fit, path := tmp_path / "fit.nc")
    monkeypatch.setattr(type(fit), "to_netcdf", fail)
    with pytest.raises(type(error)):
        save(fit, path)
    assert os.listdir(tmp_path) == ["fit.nc"]
    assert_holds(path, fit)


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot replace an open file")
def test_each_load_gives_what_the_file_held_at_the_time(fit, tmp_path):
    path, fits, loaded = tmp_path / "fit.nc", [fit, ub.infer(counts(), seed=2), fit], []
    for one in fits:
        save(one, path)
        loaded.append(az.from_netcdf(path))
    for found, expected in zip(loaded, fits, strict=True):
        np.testing.assert_array_equal(found.posterior["lam"], expected.posterior["lam"])


def test_a_result_is_saved_over_the_file_that_it_is_read_from(fit, tmp_path):
    save(fit, path := tmp_path / "fit.nc")
    path.chmod(0o640)
    (link := tmp_path / "link.nc").symlink_to(path)
    save(az.from_netcdf(path), link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o640)
    assert_holds(path, fit)


def test_bad_arguments_are_explained(fit, tmp_path):
    with pytest.raises(ub.ModelError, match="and then a path"):
        save("fit.nc", fit)
    with pytest.raises(ub.ModelError, match="path of a file"):
        save(fit, tmp_path)
    with pytest.raises(FileNotFoundError, match="no folder"):
        save(fit, tmp_path / "absent" / "fit.nc")
