"""The limits that count are those of the process, and not those of its host."""

import sys

import numpy as np
import pytest

import unibayes as ub
from support.models import counts
from unibayes import limits

VERSIONS = {
    "0::/pod/job": {
        "pod/memory.max": "4000000000",
        "pod/job/memory.max": "max",
        "pod/cpu.max": "max 100000",
        "pod/job/cpu.max": "250000 100000",
    },
    "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc": {
        "memory/memory.limit_in_bytes": "4000000000",
        "cpu,cpuacct/cpu.cfs_quota_us": "250000",
        "cpu,cpuacct/cpu.cfs_period_us": "100000",
    },
}


@pytest.fixture(params=VERSIONS, ids=["cgroup 2", "cgroup 1"])
def container(request, tmp_path, monkeypatch):
    for name, text in {**VERSIONS[request.param], "memberships": request.param}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(limits, "_quotas_of_cores", limits._quotas_of_cores.__wrapped__)


def require_refusal():
    with pytest.raises(ub.UnsupportedError, match=r"6\.4 GB.*room for"):
        ub.infer(counts(np.ones(200_000)), log_likelihood=True)


def test_a_fit_larger_than_the_container_is_refused(container):
    require_refusal()


def test_a_quota_bounds_the_cores(container, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(64), raising=False)
    assert limits.available_cores() == 3


@pytest.mark.skipif(sys.platform != "linux", reason="others do not enforce the limit")
def test_a_fit_larger_than_the_limit_of_the_process_is_refused():
    import resource

    import psutil

    before = resource.getrlimit(resource.RLIMIT_DATA)
    limit = psutil.Process().memory_info().data + 2**31
    resource.setrlimit(resource.RLIMIT_DATA, (limit, before[1]))
    try:
        require_refusal()
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
