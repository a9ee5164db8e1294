"""A compiled loop does what its Python source does."""

import math
from typing import NamedTuple

import numpy as np
import pytest

import unibayes as ub
from unibayes import dist
from unibayes_native.loops.entry import entry
from unibayes_native.loops.intrinsics import lanes
from unibayes_native.mcmc import nuts, tree
from unibayes_native.target import target_of


class Arrays(NamedTuple):
    grid: np.ndarray
    codes: np.ndarray


def first_above(row, bound):
    for i in range(len(row)):
        if row[i] > bound:
            return i, True
    return -1, False


def branches(arrays, rng, limit):
    grid, count = arrays.grid, 0
    for k in range(1, len(arrays.codes)):
        where, is_found = first_above(grid[arrays.codes[k], 1:], rng.random())
        row = grid[k] if is_found and not where > 2 else grid[-1, :100]
        row[where], row[0] = row[0], math.exp(min(row[where], 0.5)) + k / 4
        while count < limit or (k >> 1) & 1:
            count += int(abs(rng.standard_normal()) * 3) + is_found
            if count // 2 != 3:
                break
    return count


def in_vectors(x, y, totals):
    dot, square = 1.0, 0.0
    for i in lanes(len(x)):
        shifted = x[i] + 2
        y[i] += totals[0] * shifted
        dot += shifted * y[i]
        square += 1 / shifted
    totals[0], totals[1] = dot, square
    return 0


@pytest.mark.parametrize("seed", range(5))
def test_branches_calls_and_indices(seed):
    def outcome(function):
        rng = np.random.default_rng(seed)
        arrays = Arrays(rng.normal(size=(7, 5)), rng.integers(-7, 7, 6))
        return np.append(arrays.grid, [function(arrays, rng, 9), *arrays.grid.flat, rng.random()])

    np.testing.assert_allclose(outcome(entry(branches)), outcome(branches), rtol=1e-14)


@pytest.mark.parametrize("length", [0, 1, 7, 8, 9, 16, 29])
def test_lanes_stop_at_the_end_of_an_array(length):
    def outcome(function):
        (x, y), totals = np.random.default_rng(1).random((2, 40)), np.array([3.0, 0.0])
        function(x[:length], y, totals)
        return np.append(y, totals)

    np.testing.assert_allclose(outcome(entry(in_vectors)), outcome(in_vectors), rtol=1e-13)


def narrowing(x):
    count = 0
    count += x[0]
    return count


def allocating(x):
    return len([x])


@pytest.mark.parametrize(("function", "error"), [(narrowing, TypeError), (allocating, SyntaxError)])
def test_what_cannot_be_compiled_is_refused_with_its_place(function, error):
    with pytest.raises(error, match=f"In {function.__name__}, line"):
        entry(function)(np.ones(1))


def test_nuts_moves_as_its_python_source_does(monkeypatch):
    @ub.model
    def skewed():
        ub.latent("x", dist.Gamma(shape=np.linspace(2, 6, 11), rate=1))

    def positions():
        target = target_of(skewed(), None)
        (start,) = target.initial_states([np.random.default_rng(0)], None)
        chain = nuts.NutsChain(target, ub.NUTS(tune=6, draws=4), start, np.random.default_rng(1))
        while chain.done < chain.total:
            chain.advance(1e9)
        return chain.positions

    compiled = positions()
    monkeypatch.setattr(nuts, "transitions", tree.transitions.__wrapped__)
    assert len(np.unique(compiled[:, 0])) > 1
    np.testing.assert_allclose(compiled, positions(), atol=1e-7)
