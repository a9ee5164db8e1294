"""A scan that runs in the lanes of a vector, against the same scan in NumPy."""

import numpy as np
import pytest

from unibayes import graph
from unibayes import math as m
from unibayes_native.compiler import program
from unibayes_native.compiler.passes.lanes import in_lanes, interleaved
from unibayes_native.compiler.scans import LoopInLanes

STEPS = {
    "linear": lambda w, a, b, y: [a + b + w * (y - a), m.where(y > 1, y, b / (1 + w) - a / 50)],
    "a sum": lambda w, a, b, y: [a + w * y, b - a],
    "explosive, at rest": lambda w, a, b, y: [(1 + 2 * w) * a - 1, b * w + a * y],
    "decays": lambda w, a, b, y: [a * (w / 2.5), b * w + y],
    "forgets": lambda w, a, b, y: [m.tanh(w * a + y), b / (2 + a) + w],
    "never forgets": lambda w, a, b, y: [m.sqrt(a * a + w * y * y), m.maximum(b, a + y)],
    "settles": lambda w, a, b, y: [a / (1 + a) + w / 90, b / (1 + b * a) + w],
    "NaN from a wrong start": lambda w, a, b, y: [a + 20 * w, m.sqrt(b + a + 3 * y - 0.5)],
    "an infinity": lambda w, a, b, y: [m.where(y > 2, -np.inf, a * w + y), b * w + y],
}


@pytest.mark.parametrize("length", [128, 129, 135, 1003])
def test_each_step_comes_once_and_after_the_one_before(length):
    order = interleaved(length)
    assert sorted(order) == list(range(length))
    assert (np.diff(order[: length // 8 * 8].reshape(-1, 8), axis=0) == 1).all()


@pytest.mark.parametrize(("case", "name"), list(enumerate(STEPS)))
def test_values_and_gradients(case, name, monkeypatch):
    length, reverse = 420 + case, case % 2 == 1
    w, y = graph.variable("w"), np.random.default_rng(case).normal(size=length)

    def step(carries, rows):
        return STEPS[name](w, *carries, *rows), carries

    ones = [graph.constant(1.0)] * 2
    lasts, (a, b) = graph.scan(step, ones, [graph.constant(y)], length, reverse)
    terms = m.log(abs(a)) * y + b * y
    total = m.where(abs(terms) < np.inf, terms, 0.0).sum()
    outputs, emitted = [*lasts, b, total, *graph.gradient(total, [w])], []
    monkeypatch.setattr(program, "in_lanes", lambda x: emitted.extend(in_lanes(x)) or emitted)
    found = program.Program([w], outputs)(np.array([0.5]))
    assert any(isinstance(x.detail, LoopInLanes) for x in graph.topological(emitted))
    expected = np.concatenate(graph.evaluate(outputs, {w: 0.5}), None)
    np.testing.assert_allclose(found, expected, rtol=1e-9)


def test_a_decay_past_what_a_stretch_tracks_is_not_cut_to_zero():
    w, rates = graph.variable("w"), np.where(np.arange(400) // 50 == 2, 0.01, 1.0)
    (last,), _ = graph.scan(lambda x, rows: ([x[0] * rows[0]], []), [w], [w * rates], 400)
    found = program.Program([w], [m.log(last)])(np.array([0.9]))
    np.testing.assert_allclose(found, 401 * np.log(0.9) + 50 * np.log(0.01))
