"""Threads of BLAS, forks and interrupts."""

import _thread
import contextlib
import functools
import os
import signal
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
import threadpoolctl

from unibayes.engine import ONE_BLAS_THREAD, Context
from unibayes_native.compiler import jit
from unibayes_native.loops import entry
from unibayes_native.target import Target


def on_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def counts():
    return {x["num_threads"] for x in threadpoolctl.threadpool_info() if x["user_api"] == "blas"}


class Library:
    """A BLAS of four threads, whose limit is kept in `store`."""

    def __init__(self, store):
        self.store = store

    @property
    def num_threads(self):
        return getattr(self.store, "count", 4)

    def set_num_threads(self, count):
        self.store.count = count


@pytest.fixture(params=[threading.local, types.SimpleNamespace], ids=["openmp", "pthreads"])
def library(request, monkeypatch):
    found = Library(request.param())
    idle = types.SimpleNamespace(limit=contextlib.nullcontext)
    controller = types.SimpleNamespace(lib_controllers=[found], select=lambda user_api: idle)
    monkeypatch.setitem(vars(ONE_BLAS_THREAD), "_controller", controller)
    return found


def test_the_limit_reaches_every_task_and_is_then_lifted(library):
    with ONE_BLAS_THREAD:
        assert Context(1, cores=2).map(lambda _: library.num_threads, range(4)) == [1] * 4
        assert library.num_threads == 1
    assert library.num_threads == on_another_thread(lambda: library.num_threads) == 4


def test_the_first_run_to_end_leaves_the_other_its_limit(library):
    limit = ONE_BLAS_THREAD
    with ThreadPoolExecutor(1) as other:
        with limit:
            other.submit(limit.__enter__).result()
        assert other.submit(lambda: library.num_threads).result() == 1
        other.submit(limit.__exit__).result()
    assert library.num_threads == 4


def test_the_users_own_limits_work_from_any_thread_afterwards():
    def limited(count):
        with threadpoolctl.threadpool_limits(count, "blas"):
            with ONE_BLAS_THREAD:
                assert counts() <= {1}
            return counts()

    with ONE_BLAS_THREAD:
        pass
    assert on_another_thread(lambda: limited(2)) <= {2}
    assert limited(3) <= {3}


def test_an_interrupt_that_is_no_signal_ends_a_map():
    context, heard = Context(1, cores=2), []

    def task(i):
        if not i:
            threading.Timer(0.05, _thread.interrupt_main).start()
        heard.append(context.cancelled.wait(20))

    with pytest.raises(KeyboardInterrupt):
        context.map(task, range(2))
    assert all(heard)


def compiling_locks():
    members = [x for x in vars(Target).values() if isinstance(x, functools.cached_property)]
    return [entry._LOCK, jit._LOCK, *(x.lock for x in members if hasattr(x, "lock"))]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_while_another_thread_compiles_leaves_the_child_able_to():
    is_compiling, is_done = threading.Event(), threading.Event()

    def compile_slowly():
        with contextlib.ExitStack() as outer:
            for lock in compiling_locks()[2:]:
                outer.enter_context(lock)
            with entry._LOCK, jit._LOCK:
                is_compiling.set()
                is_done.wait(0.2)
            is_done.wait(20)

    threading.Thread(target=compile_slowly).start()
    is_compiling.wait()
    if not (child := os.fork()):
        signal.alarm(20)
        os._exit(not all(lock.acquire(blocking=False) for lock in compiling_locks()))
    is_done.set()
    assert os.waitpid(child, 0)[1] == 0
