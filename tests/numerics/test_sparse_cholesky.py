import numpy as np
import pytest

from unibayes.numerics.sparse_cholesky import Pattern


def links(shape, rng):
    """Pairs of neighbours, and the kind of each unknown."""
    if shape == "crossed":
        pairs = np.c_[rng.integers(0, 500, 1500), 500 + rng.integers(0, 40, 1500)]
        return pairs, np.repeat([0, 1], [500, 40])
    cells = np.arange(625).reshape(25, 25)
    along = np.c_[cells[:, 1:].ravel(), cells[:, :-1].ravel()]
    pairs = {
        "diagonal": along[:0],
        "chains": along,
        "grid": np.r_[along, np.c_[cells[1:].ravel(), cells[:-1].ravel()]],
        "dense": np.argwhere(np.tri(30, k=-1)),
    }[shape]
    return pairs, np.zeros(30 if shape == "dense" else 625, int)


@pytest.mark.parametrize("shape", ["diagonal", "chains", "grid", "crossed", "dense"])
def test_it_agrees_with_dense_algebra(shape):
    rng = np.random.default_rng(0)
    pairs, kind = links(shape, rng)
    a = np.zeros((len(kind), len(kind)))
    a[*pairs.T] = rng.normal(size=len(pairs))
    a += a.T
    a += np.diag(np.abs(a).sum(0) + rng.uniform(0.1, 1, len(a)))
    rows, columns = np.tril(a).nonzero()
    pattern, inverse = Pattern(rows, columns, kind), np.linalg.inv(a)
    factor, b = pattern.factorize(a[rows, columns]), rng.normal(size=(len(a), 2))

    assert bool(pattern.rounds) == (shape != "dense")
    assert factor.log_determinant == pytest.approx(np.linalg.slogdet(a)[1])
    np.testing.assert_allclose(factor.solve(b), inverse @ b, atol=1e-10)
    np.testing.assert_allclose(factor.inverse_entries(), inverse[rows, columns], atol=1e-10)
    root = factor.colour(np.eye(len(a)))
    np.testing.assert_allclose(root @ root.T, inverse, atol=1e-10)

    a -= 1.01 * np.linalg.eigvalsh(a)[0] * np.eye(len(a))
    assert pattern.factorize(a[rows, columns]) is None
