"""Machine code is read only from where nobody else could have put it."""

import os
import sys

import numpy as np
import pytest
from scipy import special

from support.numerics import run_script
from unibayes import graph
from unibayes_native.compiler import Program, code_cache, jit
from unibayes_native.loops.entry import entry

pytestmark = pytest.mark.skipif(not hasattr(os, "geteuid"), reason="it sets POSIX permissions")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / name)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    code_cache.store("loop.o", b"code")
    assert code_cache.load("loop.o") == b"code"
    return tmp_path / "unibayes"


@pytest.mark.parametrize(("name", "mode"), [("", 0o777), ("loop.o", 0o666), ("loop.o", 0o660)])
def test_what_others_can_write_is_not_loaded(folder, name, mode):
    (folder / name).chmod(mode)
    assert code_cache.load("loop.o") is None
    code_cache.store("loop.o", b"new")
    assert code_cache.load("loop.o") == b"new"


def test_nor_is_what_another_user_owns(folder, monkeypatch):
    if os.geteuid():
        monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    else:
        os.chown(folder, 4321, -1)
    assert code_cache.load("loop.o") is None


def test_nor_is_a_file_under_anothers_name(folder):
    (folder / "loop.o").rename(folder / "other.o")
    assert code_cache.load("other.o") is None


def test_with_no_home_the_temporary_folder_serves(folder, monkeypatch):
    def homeless(name):
        raise RuntimeError("Could not determine home directory.")

    monkeypatch.setattr("platformdirs.user_cache_path", homeless)
    code_cache.store("loop.o", b"new")
    assert code_cache.load("loop.o") == b"new"


def test_a_full_disk_leaves_the_old_file_and_no_other(folder):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        code_cache.store("loop.o", bytes(200))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert code_cache.load("loop.o") == b"code"
    assert [path.name for path in folder.parent.glob("*/*")] == ["loop.o"]


def total(x):
    return len(x)


def test_code_is_not_shared_between_processors_or_versions_of_llvm(folder, monkeypatch):
    def files_after_a_call():
        assert entry(total)(np.ones(3)) == 3
        return len(list(folder.glob("total-*")))

    assert files_after_a_call() == files_after_a_call() == 1
    monkeypatch.setattr("llvmlite.__version__", "99")
    assert files_after_a_call() == 2


@pytest.fixture
def compiled(folder, monkeypatch):
    """The programs that LLVM is given, when each is built as if by a new process."""
    texts, compile_ = [], jit._program_code
    monkeypatch.setattr(jit, "_from_text", jit.MachineCode)
    monkeypatch.setattr(jit, "_program_code", lambda text: texts.append(text) or compile_(text))
    return texts


def check_weighted_sum(op, function, weights):
    x = graph.variable("x")
    program = Program([x], [graph.apply(op, x * weights).sum()])
    assert program(np.array([0.3])) == pytest.approx(function(0.3 * weights).sum())


def test_a_program_is_compiled_once_for_all_data(compiled, folder, monkeypatch):
    check_weighted_sum("lgamma", special.gammaln, np.arange(1.0, 50))
    check_weighted_sum("lgamma", special.gammaln, np.arange(7.0, 90))
    assert len(compiled) == 1

    (path,) = folder.glob("program-*")
    path.write_bytes(path.read_bytes()[:-1])
    check_weighted_sum("lgamma", special.gammaln, np.arange(1.0, 50))
    assert len(compiled) == 2

    monkeypatch.setattr("llvmlite.__version__", "99")
    check_weighted_sum("lgamma", special.gammaln, np.arange(1.0, 50))
    assert len(compiled) == 3


def test_programs_that_share_a_slot_replace_each_other(compiled, folder, monkeypatch):
    monkeypatch.setattr(code_cache, "_SLOTS", 1)
    for op in ("sin", "cos", "sin"):
        check_weighted_sum(op, getattr(np, op), np.arange(1.0, 5))
    assert (len(compiled), len(list(folder.glob("program-*")))) == (3, 1)


def test_a_huge_program_is_not_kept(folder):
    code_cache.keep(b"key", bytes(10**6))
    assert code_cache.recall(b"key") is None


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="it moves the cache by XDG_CACHE_HOME")
def test_a_fit_with_numba_switched_off(tmp_path):
    script = """
import unibayes as ub
fit = ub.infer(ub.model(lambda: ub.latent("x", ub.dist.Normal(5, 1)))(), "metropolis", seed=1)
print(round(float(fit.posterior["x"].mean())))
"""
    output = run_script(tmp_path, script, XDG_CACHE_HOME=str(tmp_path), NUMBA_DISABLE_JIT="1")
    assert output.split() == ["5"]
