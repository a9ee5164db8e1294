"""A scan that is written out in scalars, against the same scan in NumPy."""

import numpy as np
import pytest

from unibayes import graph
from unibayes import math as m
from unibayes_native.compiler.passes.scalar_loops import in_scalars
from unibayes_native.compiler.program import Program


@pytest.mark.parametrize("reverse", [False, True])
def test_values_and_gradients(reverse):
    rng = np.random.default_rng(1)
    w, x = graph.variable("w", (3, 2)), graph.variable("x", (20, 2, 2))
    data = np.column_stack([np.full(20, 0.5), rng.uniform(-1, 4, 20)])

    def step(carries, rows):
        (state, total), (matrix, known) = carries, rows
        moved = m.tanh(w @ matrix + state[::-1].cumsum(0) * known[0])
        picked = graph.take(moved, known[1])
        edges = m.concatenate([moved.max(0), m.diag(picked).sum(1)])
        return [moved, total + picked.sum()], [edges, moved.T]

    finals, stacks = graph.scan(step, [w, w[0, 0]], [x, graph.constant(data)], 20, reverse)
    outputs = [*finals, *stacks, *graph.gradient(finals[1] + m.sin(stacks[0]).sum(), [w, x])]
    loops = [node.detail for node in graph.topological(in_scalars(outputs)) if node.op == "scan"]
    assert len(loops) == 2
    assert not any(carry.shape for carry in loops[0].carries)

    point = {node: rng.normal(size=node.shape) for node in (w, x)}
    found = Program([w, x], outputs)(np.concatenate(list(point.values()), None))
    np.testing.assert_allclose(found, np.concatenate(graph.evaluate(outputs, point), None))
