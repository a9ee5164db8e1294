"""Below a limit a model works, and past it the refusal names a remedy."""

import functools
import gc
import sys
import weakref

import numpy as np
import pytest

import unibayes as ub
from support.models import counts, standard
from support.numerics import build, finite_difference, run_script, slope_on
from unibayes import dist, limits
from unibayes import math as m
from unibayes_native.compiler import jit

STANDARD = dist.Normal(0, 1)
SHOCKS = np.random.default_rng(0).normal(size=700)


@ub.model
def looped(steps, with_scan=False):
    a, xs = ub.latent("a", STANDARD), np.resize(SHOCKS, steps)
    if with_scan:
        _, states = m.scan(lambda h, x: (h := m.tanh(a * h + x), h), 0.0, xs)
    else:
        h, states = 0.0, []
        for x in xs:
            states.append(h := m.tanh(a * h + x))
    ub.observe("y", dist.Normal(states, 1), xs)


@ub.model
def nested_loops(depth):
    a = ub.latent("a", STANDARD)

    def loop(level, carry):
        if not level:
            return m.tanh(carry * a + 1)
        return m.scan(lambda c, x: (loop(level - 1, c + x), c), carry, np.ones(2))[0]

    ub.observe("y", dist.Normal(loop(depth, a), 1), 1.0)


def mixed(depth):
    d = STANDARD
    for i in range(depth):
        d = dist.Mixture([0.5, 0.5], [d, dist.Normal(i, 1)])
    return d


def deep_list(depth):
    values = 1.0
    for _ in range(depth):
        values = [values]
    return values


def test_a_long_python_loop_equals_its_scan(monkeypatch):
    monkeypatch.setattr("unibayes_native.compiler.code_cache.recall", lambda key: None)
    modes, machine = [], jit._target_machine
    monkeypatch.setattr(jit, "_target_machine", lambda **k: modes.append(k) or machine(**k))
    slopes = [slope_on("native", looped(700, scan), {"a": 0.4}) for scan in (False, True)]
    assert modes[0] == {"is_optimizing": False}
    np.testing.assert_allclose(*slopes, rtol=1e-10)


def test_a_longer_one_points_to_scan():
    with pytest.raises(ub.ModelError, match=r"100,000 operations.*scan"):
        looped(25_000)


def test_too_many_variables(monkeypatch):
    monkeypatch.setattr("unibayes.language.recorder.MOST_VARIABLES", 20)

    def many(count):
        for i in range(count):
            ub.latent(f"x{i}", STANDARD)

    assert len(build(many, 20).latents) == 20
    with pytest.raises(ub.ModelError, match=r"'x20'.*20 variables.*dims"):
        build(many, 21)


def test_nesting_works_up_to_its_limit():
    model = nested_loops(limits.MOST_NESTED)
    expected = finite_difference(lambda a: ub.log_density(model, {"a": a}), 0.3)
    np.testing.assert_allclose(slope_on("native", model, {"a": 0.3}), expected, rtol=1e-6)
    assert mixed(limits.MOST_NESTED).mean == pytest.approx(6 + 2**-7)
    for past in (nested_loops, mixed):
        with pytest.raises(ub.ModelError, match="nested at most 8 deep"):
            past(limits.MOST_NESTED + 1)


def test_axes():
    fit = ub.infer(standard((1,) * limits.MOST_AXES), seed=1)
    assert fit.posterior["x"].ndim == limits.MOST_AXES + 2
    with pytest.raises(ub.ModelError, match="more than 24 axes"):
        standard((1,) * 25)


@pytest.mark.parametrize("depth", [30, 100, 10_000])
def test_data_nested_too_deeply(depth):
    with pytest.raises(ub.UnibayesError, match=r"axes|rectangular|nested too deeply"):
        counts(deep_list(depth))


def column_meets_row():
    a = ub.latent("a", STANDARD, shape=10**6)
    ub.factor("f", m.tanh(a[:, None] - a).sum())


@pytest.mark.parametrize(
    "call",
    [
        lambda: standard(10**13),
        lambda: build(lambda: ub.dim("d", 10**13)),
        lambda: build(column_meets_row),
        lambda: STANDARD.sample(10**13),
        lambda: ub.infer(counts(), draws=10**12),
        lambda: ub.infer(counts(), tune=10**12),
        lambda: ub.infer(standard(10**5), "metropolis", tune=10**7, draws=10),
        lambda: ub.infer(counts(), "exact", draws=10**12),
        lambda: ub.infer(counts(), "smc", draws=10**12),
        lambda: ub.infer(counts(np.ones(10**6)), draws=10**6, log_likelihood=True),
        lambda: ub.sample_prior(counts(), draws=10**13),
        lambda: ub.calibrate(counts(), replicates=10**13),
        lambda: ub.calibrate(standard(10**6), replicates=10**7),
    ],
)
def test_what_cannot_fit_in_memory(call):
    with pytest.raises(ub.UnsupportedError, match=r"It would take [\d,]+ GB to hold"):
        call()


def test_an_enumeration_that_explodes():
    def tied():
        z = ub.latent("z", dist.Bernoulli(0.5), shape=60)
        ub.observe("y", dist.Normal(m.tanh(z @ SHOCKS[:60]), 1), 0.5)

    with pytest.raises(ub.UnsupportedError, match="'z'"):
        ub.marginalize(build(tied), ["z"])


_A_MILLION_ROWS = """
import numpy as np
import unibayes as ub
from unibayes import dist

@ub.model
def regression(x, y):
    b = ub.latent("b", dist.Normal(0, 10), shape=5)
    ub.observe("y", dist.Normal(x @ b, ub.latent("sigma", dist.HalfNormal(1))), y)

rng = np.random.default_rng(0)
x = rng.normal(size=(10**6, 5))
fit = ub.infer(regression(x, x @ np.arange(5) + rng.normal(size=10**6)), seed=1)
assert np.allclose(fit.posterior["b"].mean(["chain", "draw"]), np.arange(5), atol=0.005)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="it reads its peak memory as Linux gives it")
def test_a_million_rows_fit_in_2_gb(tmp_path):
    kilobytes = int(run_script(tmp_path, _A_MILLION_ROWS))
    assert kilobytes < 2e6


@pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")
def test_fits_of_other_models_keep_no_model_and_only_recent_machine_code(monkeypatch):
    assert jit._from_text.cache_parameters()["maxsize"] == 128
    alive, fits = weakref.WeakSet(), 24

    @functools.lru_cache(maxsize=2)
    def from_text(*arguments):
        alive.add(code := jit.MachineCode(*arguments))
        return code

    monkeypatch.setattr(jit, "_from_text", from_text)
    models = weakref.WeakSet()
    for steps in range(2, 2 + fits):
        models.add(model := looped(steps))
        ub.infer(model, seed=1, chains=1, tune=10, draws=10)
    gc.collect()
    assert from_text.cache_info().misses >= fits
    assert len(models) < fits / 2
    assert len(alive) < fits / 2
