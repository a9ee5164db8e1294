"""What two evidences must share for their ratio to mean anything: data, and unknown constants."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from unibayes import graph
from unibayes.density import term_of
from unibayes.errors import DataError
from unibayes.graph import Expr
from unibayes.language import Factor, Latent, Model, Outcome
from unibayes.passes.conjugacy.elements import Termed


@dataclass(frozen=True, eq=False)
class Basis:
    name: str
    observed: dict[str, np.ndarray]
    """For each outcome, a row of lower and upper bounds for each value that is not missing."""
    counted: bool
    """Whether any outcome has a mass, and not a density."""
    factors: tuple[str, ...]
    """The likelihood factors, whose data cannot be seen."""
    unnormalized: tuple[str, ...]
    """The sites that bring an unknown constant."""
    constant: tuple[bytes, ...]
    """Digests of all the terms that decide that constant."""

    @classmethod
    def of(cls, model: Model) -> Self:
        outcomes = [x for x in model.outcomes if x.value is not None]
        termed: list[Termed] = [*model.latents, *model.factors, *outcomes]
        sites = [site for site in termed if _is_unnormalized(site)]
        return cls(
            model.name,
            {x.name: _bounds(x) for x in outcomes},
            any(x.distribution.support.is_discrete for x in outcomes),
            tuple(x.name for x in model.factors if x.likelihood),
            tuple(site.name for site in sites),
            tuple(sorted(map(_digest_of_site, _with_ancestors(model, sites)))),
        )

    def caveat(self) -> str:
        return (
            f"It holds only up to a constant, because of {_listed(self.unnormalized)}. Compare it "
            "only with a model that has the same unnormalised terms."
        )


def require_same_data(a: Basis, b: Basis) -> list[str]:
    """Refuse models of different data. Returns notes on what is still open to doubt."""
    # Marginalising turns an outcome into a factor of the same name.
    mine = {name: rows for name, rows in a.observed.items() if name not in b.factors}
    theirs = {name: rows for name, rows in b.observed.items() if name not in a.factors}
    hides = {bool(x.factors) or len(seen) < len(x.observed) for x, seen in ((a, mine), (b, theirs))}
    cause = _difference(mine, theirs)
    if hides == {True, False}:
        cause = f"only one has a likelihood factor ({_listed(a.factors + b.factors)})"
    if cause:
        raise DataError(
            f"{a.name!r} and {b.name!r} are models of different data: {cause}. Both must observe "
            "the same rows in the same order and units; for a model of log y, use LogNormal on y."
        )
    if any(hides):
        names = _listed(dict.fromkeys(a.factors + b.factors))
        return [f"The data behind the likelihood factor {names} are assumed to be the same."]
    if a.counted != b.counted:
        return ["One model gives a probability and the other a density, so units matter."]
    return []


def why_constants_differ(a: Basis, b: Basis) -> str | None:
    """Why the unknown constants of two evidences do not cancel, or None if they do."""
    if a.constant == b.constant:
        return None
    owners = " and ".join(f"{_listed(x.unnormalized)} in {x.name!r}" for x in (a, b) if x.constant)
    return (
        f"The unknown constants of {owners} do not cancel. Use proper priors, or give both "
        "models the same unnormalised terms, on latents of the same names and priors."
    )


def _difference(a: dict[str, np.ndarray], b: dict[str, np.ndarray]) -> str | None:
    if a.keys() == b.keys():
        b = {name: b[name] for name in a}
    mine, theirs = (np.concatenate([np.zeros((0, 2)), *side.values()]) for side in (a, b))
    if len(mine) != len(theirs):
        return f"they observe {len(mine)} and {len(theirs)} values"
    if np.allclose(mine, theirs, rtol=1e-12, atol=0):
        return None
    names = _listed(dict.fromkeys([*a, *b]))
    if np.array_equal(np.sort(mine, 0), np.sort(theirs, 0)):
        return f"the values of {names} come in another order"
    return f"the values of {names} differ"


def _bounds(outcome: Outcome) -> np.ndarray:
    lower = np.asarray(outcome.value, dtype=float).ravel()
    upper = lower if outcome.upper is None else np.ravel(outcome.upper)
    return np.stack([lower, upper], 1)[~np.isnan(lower)]


def _is_unnormalized(site: Termed) -> bool:
    if isinstance(site, Latent):
        return not site.prior._is_normalized or (site.ordered and not site.is_iid)
    if isinstance(site, Factor):
        return not site.likelihood
    return not site.distribution._is_normalized


def _with_ancestors(model: Model, sites: Sequence[Termed]) -> list[Termed]:
    """The sites, and the priors that they are integrated against when a prior is normalised."""
    needed = set(
        graph.variables(x for s in sites if not isinstance(s, Outcome) for x in s.expressions())
    )
    ancestors = []
    for latent in reversed(model.latents):
        if latent.value in needed and latent not in sites:
            ancestors.append(latent)
            needed.update(graph.variables(latent.expressions()))
    return [*sites, *ancestors]


def _digest_of_site(site: Termed) -> bytes:
    own = [site.value] if isinstance(site, Latent) else []
    return _digest([term_of(site).total(), *own])


def _digest(outputs: Sequence[Expr]) -> bytes:
    """Equal for graphs that apply the same operations to the same numbers and named latents."""
    found: dict[Expr, bytes] = {}
    for node in graph.topological(outputs):
        if node.op == "constant":
            detail = (node.detail.array + 0.0).astype(float).tobytes()
        elif node.op == "scan":
            loop = node.detail
            detail = _digest(loop.inputs + loop.updates + loop.outputs) + bytes([loop.reverse])
        else:
            detail = repr(node.detail).encode()
        parts = [f"{node.op}{node.shape}".encode(), detail, *(found[arg] for arg in node.args)]
        found[node] = hashlib.sha256(b"".join(parts)).digest()
    return b"".join(found[node] for node in outputs)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
