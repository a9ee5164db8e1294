"""Hashes of what a model declares: its graphs, its families and its data.

A family of ours counts by its name and parameters, and not by its formula, which a later release
may write differently. What only labels or records, such as a deterministic, does not count.
"""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from unibayes import graph
from unibayes.density import term_of
from unibayes.dist import Distribution
from unibayes.graph import Expr
from unibayes.language import Factor, Latent, Model, Outcome

_BITS_KEPT = 28


def fingerprints(model: Model) -> dict[str, str]:
    """A hash for each site that has a term in the log joint."""
    hasher, found = _Hasher(), {}
    for site in model.sites:
        parts: list[Any]
        if isinstance(site, Latent):
            parts = [site.value, site.prior, site.ordered]
        elif isinstance(site, Outcome) and site.value is not None:
            parts = [site.distribution, site.value, site.upper, site.weights]
        elif isinstance(site, Factor):
            parts = [site.value]
        else:
            continue
        hasher.has_users_code = False
        digest = hasher.of(parts)
        if hasher.has_users_code:  # A function or a class counts by the density that it gives.
            digest = hasher.of([digest, term_of(site).total()])
        found[site.name] = digest[:16]
    return found


class _Hasher:
    """Unknowns are numbered as they are met, since placeholders share their names."""

    def __init__(self) -> None:
        self.has_users_code = False
        self._nodes: dict[Expr, str] = {}
        self._unknowns = 0

    def of(self, x: Any) -> str:
        if isinstance(x, Expr):
            for node in graph.topological([x], stop=self._nodes):
                self._nodes[node] = self._of_node(node)
            return self._nodes[x]
        if isinstance(x, np.ndarray | np.number | np.bool_ | int | float):
            return _hash(repr(np.shape(x)).encode() + _rounded(x).tobytes())
        if isinstance(x, str | range | None):
            return _hash(repr(x).encode())
        if isinstance(x, Distribution):
            self.has_users_code |= not type(x).__module__.startswith("unibayes.")
            return self.of([type(x).__name__, x.parameters])
        if dataclasses.is_dataclass(x):
            return self.of({f.name: getattr(x, f.name) for f in dataclasses.fields(x)})
        if isinstance(x, Mapping):
            return self.of([item for item in x.items() if item[1] is not None])
        if isinstance(x, list | tuple):
            return _hash("".join(map(self.of, x)).encode())
        self.has_users_code = True
        return ""

    def _of_node(self, node: Expr) -> str:
        if node.op == "constant":
            return self.of(node.detail.array)
        self._unknowns += node.op == "variable"
        detail = self._unknowns if node.op == "variable" else node.detail
        operands = "".join(self._nodes[arg] for arg in node.args)
        own = "" if detail is None else self.of(detail)
        return _hash(f"{node.op}{tuple(map(int, node.shape))}{operands}{own}".encode())


def _rounded(x: Any) -> np.ndarray:
    """Fractions lose their last bits, in which another processor's `log` or `mean` may differ."""
    x = np.asarray(x, float)
    with np.errstate(all="ignore"):
        mantissa, exponent = np.frexp(x)
        short = np.ldexp(np.round(mantissa * 2**_BITS_KEPT), exponent - _BITS_KEPT)
    kept = np.where(x == np.round(x), x, short) + 0.0  # Adding zero turns -0 into 0.
    return np.where(np.isnan(x), np.nan, kept).astype("<f8")


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
