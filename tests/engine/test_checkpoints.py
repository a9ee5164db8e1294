"""A run that is stopped in any way goes on to the draws of an unbroken one."""

import contextlib
import os
import sqlite3
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import unibayes as ub
from support.models import counts
from support.numerics import build
from support.runs import RUNS, assert_same_draws, run
from unibayes import dist
from unibayes.engine import Checkpoint, describe_run
from unibayes_native.mcmc import checkpointing as resuming
from unibayes_native.mcmc import driver

pytestmark = pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def eager(monkeypatch):
    """Update the checkpoint every few iterations."""
    monkeypatch.setattr(driver, "_SLICE_NANOSECONDS", 1e5)
    monkeypatch.setattr(resuming, "_SECONDS_BETWEEN_UPDATES", 0.0)
    monkeypatch.setattr(resuming, "_MOST_SHARE_OF_TIME", np.inf)


def query(path, sql):
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        return db.execute(sql).fetchall()


def on_update(monkeypatch, act):
    save = Checkpoint.save

    def watched(self, chain, snapshot):
        act(self, snapshot)
        return save(self, chain, snapshot)

    monkeypatch.setattr(Checkpoint, "save", watched)


class CrashError(Exception):
    pass


@pytest.mark.parametrize("name", RUNS)
def test_a_run_that_crashes_again_and_again_gives_the_same_draws(name, path, eager, monkeypatch):
    whole, reached = run(name), [0]
    tune = 30 if name == "proposal" else 200
    if name == "metropolis":  # Its iterations are far shorter than the others'.
        monkeypatch.setattr(driver, "_SLICE_NANOSECONDS", 1e4)

    def crash(checkpoint, snapshot):
        if snapshot.since > reached[-1] + tune // 5:
            reached.append(snapshot.since)
            raise CrashError

    on_update(monkeypatch, crash)
    fit = None
    while fit is None:
        with contextlib.suppress(CrashError):
            fit = run(name, checkpoint=path, cores=1)
    assert reached[1] < tune
    assert_same_draws(fit, whole)
    assert os.listdir(path.parent) == ["run"]


@pytest.mark.parametrize("name", RUNS)
def test_more_draws_extend_a_run_and_fewer_give_its_start(name, path):
    run(name, checkpoint=path, draws=20)
    assert_same_draws(run(name, checkpoint=path, draws=50), run(name, draws=50))
    assert_same_draws(run(name, checkpoint=path, draws=30), run(name, draws=30))
    assert query(path, "SELECT done FROM states") == query(path, "SELECT max(done) FROM rows") * 2


def test_a_finished_run_is_read_and_not_sampled_again(path, monkeypatch):
    first = run("nuts", checkpoint=path, seed=None)
    monkeypatch.setattr("unibayes_native.mcmc.nuts.NutsChain.advance", None)
    again = run("nuts", checkpoint=path, seed=None)
    assert_same_draws(again, first)
    assert again.posterior.attrs["seed"] == first.posterior.attrs["seed"]


def test_an_update_holds_only_the_new_rows(path):
    for draws in (2000, 2010):
        run("nuts", checkpoint=path, draws=draws, chains=1)
    *_, (before,), (added,) = query(path, "SELECT length(arrays) FROM rows")
    assert added < before / 50


_VICTIM = """
import os, signal, sys, time, warnings
import numpy as np
from support.runs import run
from unibayes_native.mcmc import checkpointing as resuming, driver

warnings.simplefilter("ignore")
driver._SLICE_NANOSECONDS = 5e5
resuming._SECONDS_BETWEEN_UPDATES, resuming._MOST_SHARE_OF_TIME = 0.0, np.inf
folder, rng = sys.argv[1], np.random.default_rng(0)
run("nuts", draws=1)
began = time.monotonic()
run("nuts", draws=1000, tune=1000, checkpoint=f"{folder}/unbroken")
seconds = time.monotonic() - began
for i, share in enumerate(rng.uniform(0, 0.9, 20)):
    if not (child := os.fork()):
        run("nuts", draws=10**6, tune=1000, checkpoint=f"{folder}/{i}")
        os._exit(1)
    while not os.path.exists(f"{folder}/{i}"):
        time.sleep(0.001)
    time.sleep(share * seconds if i else 0)
    os.kill(child, signal.SIGKILL)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks the runs that it kills")
def test_twenty_runs_killed_at_random_moments_all_resume(tmp_path, monkeypatch):
    tests = Path(__file__).parents[1]
    subprocess.run([sys.executable, "-c", _VICTIM, tmp_path], cwd=tests, check=True, timeout=300)
    whole, stored = run("nuts", draws=1000, tune=1000), []
    on_update(monkeypatch, lambda checkpoint, snapshot: stored.append(snapshot.since))
    for i in range(20):
        assert_same_draws(run("nuts", draws=1000, tune=1000, checkpoint=tmp_path / str(i)), whole)
    assert any(0 < since < 1000 for since in stored)


@ub.model
def line(x=(0.0, 1.0, 2.0), y=(1.0, 2.0, 2.5), width=1.0):
    ub.observe("y", dist.Normal(ub.latent("b", dist.Normal(0, width)) * np.array(x), 1), y)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model": counts()}, "the latents"),
        ({"model": line(y=(1.0, 2.0, 2.6))}, "the data of 'y'"),
        ({"model": line(x=(0.0, 1.0, 2.001))}, "density"),
        ({"model": line(width=1.001)}, "density"),
        ({"method": "metropolis"}, "the method is metropolis here, and was nuts"),
        ({"seed": 2}, "`seed` is 2 here, and was 1"),
        ({"tune": 51}, "`tune` is 51 here, and was 50"),
        ({"chains": 3}, "`chains`"),
        ({"target_accept": 0.9}, "`target_accept`"),
        ({"init": {"b": 1.0}}, "`init`"),
    ],
)
def test_another_run_is_refused_and_the_file_is_left_as_it_was(path, change, cause):
    call = {"model": line(), "seed": 1, "tune": 50, "draws": 10, "checkpoint": path}
    ub.infer(**call)
    before = path.read_bytes()
    with pytest.raises(ub.CheckpointError, match=cause):
        ub.infer(**call | change)
    assert path.read_bytes() == before


@ub.model
def saturating(ceiling):
    """Its ceiling is out of reach of a slope near 1, where the chains start."""
    x = np.linspace(0, 1, 30)
    mean = ub.math.minimum(ub.latent("b", dist.Normal(0, 10)) * x, ceiling)
    ub.observe("y", dist.Normal(mean, 0.1), np.minimum(10 * x, 6))


@pytest.mark.parametrize("method", ["nuts", "metropolis", "gibbs"])
def test_a_model_that_differs_only_far_from_the_starts_is_refused(method, path):
    call = {"seed": 1, "tune": 100, "draws": 20, "init": {"b": 1.0}, "checkpoint": path}
    ub.infer(saturating(6), method, **call)
    before = path.read_bytes()
    with pytest.raises(ub.CheckpointError, match="density"):
        ub.infer(saturating(9), method, **call)
    assert path.read_bytes() == before


def walled(bound, name="wall"):
    def model():
        x = ub.latent("x", dist.Normal(0, 1))
        ub.factor(name, ub.math.where(x < bound, 0.0, -np.inf))

    return build(model)


def test_a_model_that_differs_only_where_no_chain_has_been_is_refused(path):
    call = {"method": "metropolis", "seed": 1, "tune": 50, "draws": 10, "checkpoint": path}
    ub.infer(walled(0.5), **call)
    with pytest.raises(ub.CheckpointError, match="density of 'wall'"):
        ub.infer(walled(100.0), **call)


@pytest.mark.parametrize("method", ["nuts", "metropolis"])
def test_so_is_it_by_a_file_with_no_hashes_as_format_1_has_none(method, path, monkeypatch):
    call = {"method": method, "seed": 1, "tune": 200, "draws": 500, "checkpoint": path}

    def without_hashes(*arguments):
        return {key: x for key, x in describe_run(*arguments).items() if key != "the graphs"}

    with monkeypatch.context() as patch:
        patch.setattr(sys.modules["unibayes.inference.infer"], "describe_run", without_hashes)
        first = ub.infer(walled(0.5), **call, init={"x": 0})
    assert_same_draws(ub.infer(walled(0.5), **call, init={"x": 0}), first)
    with pytest.raises(ub.CheckpointError, match="where the stored ones never did"):
        ub.infer(walled(100.0), **call, init={"x": 0})


def test_another_release_is_judged_by_its_density(path, monkeypatch):
    call = {"seed": 1, "tune": 50, "draws": 10, "checkpoint": path}
    with monkeypatch.context() as patch:
        patch.setattr("importlib.metadata.version", lambda name: "0.0.1")
        patch.setattr("unibayes.engine.checkpoints.fingerprints", lambda model: {"b": "other"})
        description = describe_run(line(), "native", ub.NUTS(tune=50), None)
    with monkeypatch.context() as patch:
        patch.setattr(
            sys.modules["unibayes.inference.infer"], "describe_run", lambda *_: description
        )
        first = ub.infer(line(), **call)
    assert_same_draws(ub.infer(line(), **call), first)
    with pytest.raises(ub.CheckpointError, match="density"):
        ub.infer(line(width=2.0), **call)


def test_it_is_refused_in_the_warm_up_too(path, eager, monkeypatch):
    def crash(checkpoint, snapshot):
        if snapshot.since > 100:
            raise CrashError

    call = {"seed": 1, "tune": 5000, "chains": 1, "init": {"b": 1.0}, "checkpoint": path}
    with monkeypatch.context() as patch:
        on_update(patch, crash)
        with pytest.raises(CrashError):
            ub.infer(saturating(6), **call)
    with pytest.raises(ub.CheckpointError, match="density"):
        ub.infer(saturating(9), **call)


@pytest.mark.parametrize("method", ["nuts", "metropolis", "gibbs"])
def test_a_density_whose_terms_cancel_is_still_recognised(method, path):
    call = {"model": counts([1e13, 1e13 + 3e6]), "method": method, "seed": 1, "draws": 20}
    assert_same_draws(ub.infer(**call, checkpoint=path), ub.infer(**call, checkpoint=path))


def test_damage_anywhere_is_refused_or_harmless(path):
    whole, rng, refused = run("nuts", checkpoint=path), np.random.default_rng(1), 0
    good = path.read_bytes()
    flipped = [
        good[:i] + bytes([good[i] ^ 0x55]) + good[i + 1 :]
        for i in (*range(0, 130, 5), *rng.integers(len(good), size=30))
    ]
    for content in (b"some notes", good[: len(good) // 2], good[:100], *flipped):
        path.write_bytes(content)
        try:
            assert_same_draws(run("nuts", checkpoint=path), whole)
        except ub.CheckpointError:
            refused += 1
            assert path.read_bytes() == content
    assert refused > 15


def test_a_later_format_is_refused(path):
    run("nuts", checkpoint=path)
    query(path, "PRAGMA user_version = 99")
    with pytest.raises(ub.CheckpointError, match=r"format 99.*Upgrade"):
        run("nuts", checkpoint=path)


def test_a_full_disk_loses_neither_the_checkpoint_nor_the_draws(path, eager, monkeypatch):
    def fill(checkpoint, snapshot):
        if snapshot.since > 100:
            checkpoint._connection().execute("PRAGMA max_page_count = 1")  # No more than it has.

    with monkeypatch.context() as patch:
        on_update(patch, fill)
        with pytest.warns(ub.DiagnosisWarning, match="could not be written.*full"):
            fit = run("nuts", checkpoint=path, cores=1)
    [(least,)] = query(path, "SELECT min(done) FROM states")
    assert 0 < least < 300
    assert_same_draws(fit, run("nuts"))
    assert_same_draws(run("nuts", checkpoint=path), fit)


def test_a_path_that_cannot_be_written_is_refused_before_sampling(path):
    with pytest.raises(ub.CheckpointError, match="could not be written"):
        run("nuts", checkpoint=path / "absent" / "run", draws=10**6)
    with pytest.raises(ub.CheckpointError, match="could not be read"):
        run("nuts", checkpoint=path.parent)


def test_a_bad_init_is_explained(path):
    with pytest.raises(ub.DataError, match="init of 'b'"):
        ub.infer(line(), seed=1, init={"b": "one"}, checkpoint=path)
    assert not path.exists()


def test_two_runs_cannot_share_a_file(path, monkeypatch):
    def intrude(checkpoint, snapshot):
        with pytest.raises(ub.CheckpointError, match="in use by another run"):
            run("nuts", checkpoint=path)
        raise CrashError

    on_update(monkeypatch, intrude)
    with pytest.raises(CrashError):
        run("nuts", checkpoint=path, cores=1)


def test_what_cannot_checkpoint_refuses(backend, path):
    method = "laplace" if backend == "native" else "nuts"
    with pytest.raises(ub.UnsupportedError, match=r"native \(nuts, metropolis, gibbs\)"):
        ub.infer(counts(), method, backend=backend, checkpoint=path)
    assert not path.exists()
