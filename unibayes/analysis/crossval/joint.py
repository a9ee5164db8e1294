"""Conditional terms of one normal or Student t vector (Bürkner, Gabry and Vehtari 2021).

With P the precision matrix and g = P (y - μ), the elements R given the others have the covariance
C = (P_RR)⁻¹ and the residual C g_R. A Student t gains a degree of freedom for each element that is
given, and its scale grows with their squared distance.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special

from unibayes import graph
from unibayes.analysis.crossval.rows import Source
from unibayes.density import Settings

_ELEMENTS_PER_CHUNK = 2**21


def conditional_terms(
    source: Source, settings: Settings, codes: np.ndarray, count: int, absent: np.ndarray | None
) -> np.ndarray:
    """log p(a unit's elements | those not `absent`), by default given all the others.

    `codes` has each element's unit, or -1. The result has the axes (unit, draw).
    """
    members = {int(unit): np.flatnonzero(codes == unit) for unit in np.unique(codes[codes >= 0])}
    terms = np.zeros((count, settings.count))
    for draws, df, residual, cov in _parameters(source, settings, np.arange(len(codes))):
        precision = np.linalg.inv(cov)
        pull = (precision @ residual[..., None])[..., 0]
        distance = np.vecdot(pull, residual)
        shared = None if absent is None else _given_rest(precision, pull, np.flatnonzero(absent))
        for unit, own in members.items():
            error, spread, lost = shared or _given_rest(precision, pull, own)
            given = len(codes) - error.shape[-1]
            if absent is not None:
                at = (np.cumsum(absent) - 1)[own]
                error, spread = error[:, at], spread[:, at[:, None], at]
            square = np.vecdot(error, np.linalg.solve(spread, error[..., None])[..., 0])
            log_det = np.linalg.slogdet(spread)[1]
            terms[unit, draws] = _log_density(df, len(own), square, log_det, given, distance - lost)
    return terms


def sequential_terms(
    source: Source, settings: Settings, steps: np.ndarray, chosen: np.ndarray
) -> np.ndarray:
    """log p(a step's elements | those of earlier steps), with the axes (`chosen` step, draw)."""
    order = np.argsort(steps, kind="stable")
    before, through = (np.searchsorted(steps[order], chosen, side) for side in ("left", "right"))
    terms = np.zeros((len(chosen), settings.count))
    for draws, df, residual, cov in _parameters(source, settings, order):
        factor = np.linalg.cholesky(cov)
        squares = np.linalg.solve(factor, residual[..., None])[..., 0] ** 2
        distances, log_dets = (
            np.pad(x.cumsum(-1), [(0, 0), (1, 0)]).T
            for x in (squares, 2 * np.log(np.diagonal(factor, 0, -2, -1)))
        )
        terms[:, draws] = _log_density(
            df,
            (through - before)[:, None],
            distances[through] - distances[before],
            log_dets[through] - log_dets[before],
            before[:, None],
            distances[before],
        )
    return terms


def _parameters(
    source: Source, settings: Settings, order: np.ndarray
) -> Iterator[tuple[slice, np.ndarray | None, np.ndarray, np.ndarray]]:
    """For a few draws at a time: the degrees of freedom, y - μ, and the scale matrix."""
    site: Any = source.site
    elements, n = source.positions[order], len(order)
    law = site.distribution._marginal(elements)
    parts = [law.loc, law.scale, law.df] if hasattr(law, "df") else [law.loc, law.cov]
    step = max(1, _ELEMENTS_PER_CHUNK // n**2)
    for start in range(0, settings.count, step):
        draws = slice(start, min(start + step, settings.count))
        values = {name: value[draws] for name, value in settings.values.items()}
        some = Settings(settings.model, values, draws.stop - start)
        loc, cov, *df = some.evaluate_all([graph.as_expr(x) for x in parts])
        residual = site.value.ravel()[elements] - loc.reshape(-1, n)
        yield draws, df[0].ravel() if df else None, residual, cov.reshape(-1, n, n)


def _given_rest(
    precision: np.ndarray, pull: np.ndarray, gone: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The residual and covariance of some elements, and their share of the squared distance."""
    cov = np.linalg.inv(precision[:, gone[:, None], gone])
    error = (cov @ pull[:, gone, None])[..., 0]
    return error, cov, np.vecdot(error, pull[:, gone])


def _log_density(df: Any, size: Any, square: Any, log_det: Any, given: Any, distance: Any) -> Any:
    """Of `size` elements, after `given` others that lie at a squared `distance`."""
    if df is None:
        return -0.5 * (square + log_det + size * math.log(2 * math.pi))
    shape, reach = (df + given) / 2, df + distance
    constant = special.gammaln(shape + size / 2) - special.gammaln(shape)
    spread = log_det + size * np.log(math.pi * reach)
    return constant - spread / 2 - (shape + size / 2) * np.log1p(square / reach)
