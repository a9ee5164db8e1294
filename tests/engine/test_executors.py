"""Draws do not depend on where they are made."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import pytest

import unibayes as ub
from support.models import counts, schools
from support.runs import assert_same_draws, run
from unibayes import dist
from unibayes.engine.executors import map_on
from unibayes_native.mcmc import driver

pytestmark = [
    pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning"),
    pytest.mark.xdist_group("cluster"),
]


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, processes=True, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def short_tasks(monkeypatch):
    monkeypatch.setattr(driver, "_SECONDS_IN_A_TASK", 0.0)


@pytest.mark.long
@pytest.mark.parametrize("name", ["nuts", "stretched", "gibbs", "metropolis"])
def test_draws_on_dask_equal_local_draws(client, name):
    assert_same_draws(run(name, executor=client), run(name))


@pytest.mark.parametrize("name", ["stretched", "gibbs", "proposal"])
def test_draws_do_not_depend_on_where_tasks_end(name, short_tasks, monkeypatch):
    whole = run(name)
    monkeypatch.setattr(driver, "_SLICE_NANOSECONDS", 1e5)
    with ThreadPoolExecutor(2) as pool:
        assert_same_draws(run(name, executor=pool), whole)


def test_a_process_pool_takes_a_lambda():
    call = {"proposal": lambda now: {"lam": dist.Gamma(4, rate=4 / now["lam"])}, "seed": 1}
    call |= {"model": counts(), "method": "metropolis", "tune": 10, "draws": 20}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_same_draws(ub.infer(**call, executor=pool), ub.infer(**call))


def test_a_process_pool_returns_an_error_of_a_class_that_it_cannot_import():
    class TooHotError(Exception):
        pass

    def overheat(temperature):
        raise TooHotError(temperature)

    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        pytest.raises(TooHotError, match=r"(?s)451.*in overheat"),
    ):
        map_on(pool, overheat, [451], threading.Event())


def test_a_run_on_dask_can_be_checkpointed_and_resumed_here(client, tmp_path):
    run("nuts", executor=client, checkpoint=tmp_path / "run", draws=50)
    assert_same_draws(run("nuts", checkpoint=tmp_path / "run"), run("nuts"))


def test_a_task_that_raises_gives_its_error(client):
    here = os.getpid()

    def proposal(now):
        if os.getpid() != here:
            raise ZeroDivisionError("on a worker")
        return {"lam": dist.Exponential(rate=1)}

    with pytest.raises(Exception, match="on a worker"):
        ub.infer(counts(), "metropolis", proposal=proposal, seed=1, executor=client)


@pytest.mark.long
def test_a_worker_that_is_killed_in_a_task_changes_nothing(client, tmp_path, short_tasks):
    here, mark, calls = os.getpid(), tmp_path / "killed", []

    def proposal(now):
        calls.append(None)
        if os.getpid() != here and len(calls) > 40 and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGTERM if os.name == "nt" else signal.SIGKILL)
        return {"lam": dist.Gamma(4, rate=4 / now["lam"])}

    call = {"proposal": proposal, "seed": 1, "tune": 30, "draws": 60, "chains": 2}
    fit = ub.infer(counts(), "metropolis", executor=client, **call)
    assert mark.exists()
    assert_same_draws(fit, ub.infer(counts(), "metropolis", **call))


class Stalling(Executor):
    """Runs so many tasks, as a cluster does before its workers go, and then calls `stall`."""

    def __init__(self, count, stall):
        self.count, self.stall = count, stall

    def submit(self, function, *arguments):
        future, self.count = Future(), self.count - 1
        if self.count < 0:
            self.stall(future)
        else:
            future.set_result(function(*arguments))
        return future


@pytest.mark.long
@pytest.mark.skipif(os.name == "nt", reason="it sends itself a signal")
def test_ctrl_c_keeps_the_draws_when_no_worker_takes_a_task(tmp_path, short_tasks):
    rescues = []

    def interrupt(future):
        rescues.append(threading.Timer(30, future.set_exception, [AssertionError("it hung")]))
        rescues[-1].start()
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()

    call = {"chains": 1, "tune": 20, "checkpoint": tmp_path / "run"}
    try:
        fit = run("nuts", executor=Stalling(2, interrupt), draws=10**6, **call)
    finally:
        for rescue in rescues:
            rescue.cancel()
    assert fit.posterior.attrs["interrupted"]
    count = fit.posterior.sizes["draw"]
    assert_same_draws(fit, run("nuts", chains=1, tune=20, draws=count))
    assert_same_draws(fit, run("nuts", draws=count, **call))


def test_an_error_is_raised_while_other_chains_wait_for_a_worker():
    errors = [ZeroDivisionError("in the second task"), None]

    def fail_once(future):
        if errors and (error := errors.pop()):
            future.set_exception(error)

    with pytest.raises(ZeroDivisionError, match="second task"):
        run("nuts", executor=Stalling(0, fail_once))


def test_a_task_that_the_executor_drops_is_explained():
    with pytest.raises(ub.InferenceError, match="dropped a task"):
        run("nuts", executor=Stalling(0, Future.cancel))


def test_work_that_cannot_be_sent_is_explained():
    lock = threading.Lock()

    def proposal(now):
        with lock:
            return {"lam": dist.Exponential(rate=1)}

    with pytest.raises(ub.ModelError, match=r"cannot be sent.*lock"):
        ub.infer(counts(), "metropolis", proposal=proposal, seed=1, executor=Stalling(9, None))


def test_fits_from_several_threads_equal_fits_one_at_a_time():
    jobs = [(schools(), "nuts"), (counts(), "gibbs"), (counts(), "smc"), (counts(), "laplace")] * 2

    def fit(i):
        return ub.infer(*jobs[i], seed=i, draws=200)

    with ThreadPoolExecutor(len(jobs)) as pool:
        together = list(pool.map(fit, range(len(jobs))))
    for i, other in enumerate(together):
        assert_same_draws(fit(i), other)


def test_what_is_no_executor_is_refused():
    with pytest.raises(ub.ModelError, match="Executor or a Dask Client"):
        run("nuts", executor=4)
