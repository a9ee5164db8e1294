"""The pass over the rows in the E step of normal components, as one compiled loop.

It takes a few rows at a time, so that their whitened values z = L⁻¹ (y - μ) never leave the
processor's cache. Rows lie along the last axis, in the lanes of a vector.
"""

import math
from typing import NamedTuple

import numpy as np

from unibayes.dist.special import LOG_TAU
from unibayes_native.loops.entry import entry
from unibayes_native.loops.intrinsics import lanes

_ROWS_AT_ONCE = 248  # Whole vectors. At a power of two, the arrays would contend for cache sets.


class Sums(NamedTuple):
    """The log likelihood, and each component's sums of 1, z and z zᵀ, weighted by its chances."""

    log_likelihood: np.ndarray
    n: np.ndarray
    z: np.ndarray
    zz: np.ndarray


class _Chunk(NamedTuple):
    z: np.ndarray
    chances: np.ndarray
    top: np.ndarray
    total: np.ndarray
    weighted: np.ndarray


def whitened_sums(
    log_weights: np.ndarray, loc: np.ndarray, factor: np.ndarray, seen: np.ndarray
) -> Sums:
    """For the columns of `seen`, which are the first elements of rows. The rest are hidden."""
    (count, width), k = loc.shape, len(seen)
    pivots = np.diagonal(factor, axis1=1, axis2=2)[:, :k]
    peaks = log_weights - np.log(pivots).sum(1) - k * LOG_TAU / 2
    sums = Sums(np.zeros(1), np.zeros(count), np.zeros(loc.shape), np.zeros(factor.shape))
    chunk = _Chunk(_aligned(count, k), _aligned(count), *_aligned(3))
    _add_rows(peaks, np.ascontiguousarray(loc), np.ascontiguousarray(factor), seen, chunk, sums)
    sums.zz[:] += np.tril(sums.zz, -1).mT
    sums.zz[:, k:, k:] = sums.n[:, None, None] * np.eye(width - k)
    return sums


def _aligned(*shape: int) -> np.ndarray:
    """Room for a chunk of rows along a last axis. A vector across two cache lines costs double."""
    size = math.prod(shape) * _ROWS_AT_ONCE
    room = np.empty(size + 8)
    return room[-room.ctypes.data % 64 // 8 :][:size].reshape(*shape, _ROWS_AT_ONCE)


@entry
def _add_rows(
    peaks: np.ndarray,
    loc: np.ndarray,
    factor: np.ndarray,
    seen: np.ndarray,
    chunk: _Chunk,
    sums: Sums,
) -> int:
    start = 0
    while start < seen.shape[1]:
        rows = min(len(chunk.top), seen.shape[1] - start)
        for c in range(len(peaks)):
            z, log_density, peak = chunk.z[c], chunk.chances[c], peaks[c]
            for i in lanes(rows):
                log_density[i] = peak
            for a in range(len(seen)):
                _whiten(seen[a, start : start + rows], loc[c, a], factor[c, a], z, a, log_density)
        sums.log_likelihood[0] += _normalize(chunk, rows)
        for c in range(len(peaks)):
            _add_moments(chunk, rows, c, sums)
        start += rows
    return 0


def _whiten(
    y: np.ndarray, loc: float, factor: np.ndarray, z: np.ndarray, a: int, log_density: np.ndarray
) -> None:
    """Element `a` of z, by forward substitution. Four terms a turn save loads and stores."""
    own, b, scale = z[a], 0, 1 / factor[a]
    for i in lanes(len(y)):
        own[i] = y[i] - loc
    while b + 4 <= a:
        p, q, r, s = factor[b], factor[b + 1], factor[b + 2], factor[b + 3]
        for i in lanes(len(y)):
            own[i] -= p * z[b, i] + q * z[b + 1, i] + r * z[b + 2, i] + s * z[b + 3, i]
        b += 4
    for last in range(b, a):
        p = factor[last]
        for i in lanes(len(y)):
            own[i] -= p * z[last, i]
    for i in lanes(len(y)):
        own[i] *= scale
        log_density[i] -= 0.5 * own[i] * own[i]


def _normalize(chunk: _Chunk, rows: int) -> float:
    """Turn log densities into chances, and give the log likelihood of the rows."""
    chances, top, total, log_likelihood = chunk.chances, chunk.top, chunk.total, 0.0
    for i in lanes(rows):
        top[i], total[i] = chances[0, i], 0.0
    for c in range(1, len(chances)):
        for i in lanes(rows):
            top[i] = max(top[i], chances[c, i])
    for c in range(len(chances)):
        for i in lanes(rows):
            chances[c, i] = math.exp(chances[c, i] - top[i])
            total[i] += chances[c, i]
    # A total is between 1 and the number of components, so four can share a logarithm.
    part = rows // 4
    p, q, r = total[part : 2 * part], total[2 * part : 3 * part], total[3 * part : rows]
    for i in lanes(part):
        log_likelihood += math.log(total[i] * p[i] * q[i] * r[i])
    for last in range(4 * part, rows):
        log_likelihood += math.log(total[last])
    for i in lanes(rows):
        log_likelihood += top[i]
        total[i] = 1 / total[i]
    for c in range(len(chances)):
        for i in lanes(rows):
            chances[c, i] *= total[i]
    return log_likelihood


def _add_moments(chunk: _Chunk, rows: int, c: int, sums: Sums) -> None:
    """Those of component `c`. Only the lower triangle of z zᵀ is written."""
    z, chances, weighted, n = chunk.z[c], chunk.chances[c], chunk.weighted, 0.0
    for i in lanes(rows):
        n += chances[i]
    sums.n[c] += n
    for a in range(len(z)):
        zz, b, first, square = sums.zz[c, a], 0, 0.0, 0.0
        for i in lanes(rows):
            weighted[i] = chances[i] * z[a, i]
            first += weighted[i]
            square += weighted[i] * z[a, i]
        sums.z[c, a] += first
        zz[a] += square
        while b + 4 <= a:
            p = q = r = s = 0.0
            for i in lanes(rows):
                p += weighted[i] * z[b, i]
                q += weighted[i] * z[b + 1, i]
                r += weighted[i] * z[b + 2, i]
                s += weighted[i] * z[b + 3, i]
            for product in (p, q, r, s):
                zz[b] += product
                b += 1
        for last in range(b, a):
            p = 0.0
            for i in lanes(rows):
                p += weighted[i] * z[last, i]
            zz[last] += p
