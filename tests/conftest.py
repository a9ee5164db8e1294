import contextlib
import importlib.util
import os
import signal

import pytest
from hypothesis import settings

os.environ.setdefault("MPLBACKEND", "Agg")
# A shell starts a background job deaf to Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def _needs(name):
    absent = importlib.util.find_spec(name) is None
    return pytest.param(name, marks=pytest.mark.skipif(absent, reason=f"{name} is not installed"))


@pytest.fixture(params=["native", _needs("pymc"), _needs("numpyro")])
def backend(request):
    """Each back end's name."""
    return request.param


@pytest.fixture
def quick_backend(backend):
    """Each back end's name, for a few evaluations: PyTensor rewrites but compiles nothing."""
    with contextlib.ExitStack() as stack:
        if backend == "pymc":
            import pytensor

            mode = pytensor.compile.mode.Mode("py", "fast_run").excluding(
                "fusion", "inplace", "add_mul_flat", "add_mul_fusion", "local_add_canonizer"
            )
            stack.enter_context(pytensor.config.change_flags(mode=mode, cxx=""))
        yield backend


@pytest.fixture
def register(monkeypatch):
    """Install back ends for one test, through the hook that plugins use."""
    from unibayes.engine import REGISTRY, hookimpl
    from unibayes.engine.registry import Registry

    monkeypatch.setattr(REGISTRY, "__dict__", Registry().__dict__)

    def install(*backends):
        class Plugin:
            @hookimpl
            def unibayes_backends(self):
                return backends

        REGISTRY.register(plugin := Plugin(), f"test-{id(plugin)}")

    return install
