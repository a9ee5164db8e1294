"""A sampler is compiled once for each machine, and a later process loads nothing heavy."""

import sys

import pytest

from support.numerics import run_script

SCRIPT = """
import sys, arviz, unibayes as ub
from unibayes_native.compiler import jit
built, build = [], jit.object_code
jit.object_code = lambda module: built.append(module) or build(module)
def model():
    ub.latent("x", ub.dist.Normal(0, 1))
fit = ub.infer(ub.model(model)(), "metropolis", seed=1)
print(float(fit.posterior["x"].sum()), bool(built))
assert not {"jaxlib", "unibayes.algorithms.abc", "unibayes.algorithms.advi"} & set(sys.modules)
"""


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="it moves the cache by XDG_CACHE_HOME")
def test_machine_code_is_kept_and_damage_to_it_is_mended(tmp_path):
    def run():
        return run_script(tmp_path, SCRIPT, XDG_CACHE_HOME=str(tmp_path)).split()

    total, compiled = run()
    assert compiled == "True"
    assert run() == [total, "False"]
    for path in (tmp_path / "unibayes").iterdir():
        path.write_bytes(path.read_bytes()[:-100])
    assert run() == [total, "True"]
