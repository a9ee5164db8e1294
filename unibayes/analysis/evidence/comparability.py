"""What two evidences must share for their ratio to mean anything: data, and unknown constants."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from unibayes import graph
from unibayes.analysis.evidence.factor_data import FactorData, difference
from unibayes.density import term_of
from unibayes.dist.supports import Vectors
from unibayes.errors import DataError, ModelError, suggest
from unibayes.graph import Expr
from unibayes.language import Factor, Latent, Model, Outcome
from unibayes.passes.conjugacy.elements import Termed
from unibayes.passes.marginalize import whole_model

# What a value's term measures.
_DENSITY, _MASS, _JOINT_DENSITY = 0, 1, 2
_LOWER, _UPPER, _MEASURE, _COPIES = range(4)


@dataclass(frozen=True, eq=False)
class Basis:
    name: str
    latents: tuple[str, ...]
    observed: dict[str, np.ndarray]
    """For each outcome, a row for each value: its bounds, its measure and its copies."""
    factors: tuple[str, ...]
    """The likelihood factors."""
    factor_data: FactorData
    likelihood: bytes
    """A digest of those factors."""
    unnormalized: tuple[str, ...]
    """The sites that bring an unknown constant."""
    constant: tuple[bytes, ...]
    """Digests of all the terms that decide that constant."""
    defaults: dict[str, bytes]
    """A digest of each prior that the user did not choose."""

    @classmethod
    def of(cls, model: Model) -> Self:
        model = whole_model(model)
        outcomes = [x for x in model.outcomes if x.value is not None]
        termed: list[Termed] = [*model.latents, *model.factors, *outcomes]
        sites = [site for site in termed if _is_unnormalized(site)]
        return cls(
            model.name,
            tuple(x.name for x in model.latents),
            {x.name: _values(x) for x in outcomes},
            tuple(x.name for x in model.factors if x.likelihood),
            FactorData.of(model),
            _digest([x.value for x in model.factors if x.likelihood]),
            tuple(site.name for site in sites),
            tuple(sorted(map(_digest_of_site, _with_ancestors(model, sites)))),
            {x.name: _digest_of_prior(x) for x in model.latents if x.has_default_prior},
        )

    def only(self, outcome: str) -> Self:
        """With no data but those of one outcome or likelihood factor."""
        if outcome not in (names := [*self.observed, *self.factors]):
            raise ModelError(
                f"{self.name!r} has no observed outcome {outcome!r}. {suggest(outcome, names)}"
            )
        observed = {name: rows for name, rows in self.observed.items() if name == outcome}
        return replace(self, observed=observed, factors=() if observed else (outcome,))

    def caveat(self) -> str:
        return (
            f"It holds only up to a constant, because of {_listed(self.unnormalized)}. Compare it "
            "only with a model that has the same unnormalised terms."
        )


def require_same_data(a: Basis, b: Basis) -> list[str]:
    """Refuse models of different data, and a mass against a density. Returns notes of doubt."""
    # One model may write by hand, as a factor, the likelihood of the other's outcome.
    mine = {name: rows for name, rows in a.observed.items() if name not in b.factors}
    theirs = {name: rows for name, rows in b.observed.items() if name not in a.factors}
    hides = {bool(x.factors) or len(seen) < len(x.observed) for x, seen in ((a, mine), (b, theirs))}
    if mine.keys() == theirs.keys():
        theirs = {name: theirs[name] for name in mine}
    names, first, second = _listed(dict.fromkeys([*mine, *theirs])), _runs(mine), _runs(theirs)
    cause = _difference(first, second, names)
    if hides == {True, False}:
        cause = f"only one has a likelihood factor ({_listed(a.factors + b.factors)})"
    if cause:
        raise DataError(
            f"{a.name!r} and {b.name!r} are models of different data: {cause}. Both must observe "
            "the same rows in the same order and units; for a model of log y, use LogNormal on y."
        )
    if len(rows := np.flatnonzero(first[:, _MEASURE] != second[:, _MEASURE])):
        kinds = ["a density", "a probability", "a density of fewer dimensions"]
        x, y = (kinds[int(side[rows[0], _MEASURE])] for side in (first, second))
        raise DataError(
            f"To the value {first[rows[0], _LOWER]:g} of {names}, {a.name!r} gives {x} and "
            f"{b.name!r} gives {y}, so their ratio would depend on the units. Give both the same "
            "kind of family: two for counts, say, or a Hurdle in each."
        )
    return _require_same_factor_data(a, b) if any(hides) else []


def _require_same_factor_data(a: Basis, b: Basis) -> list[str]:
    factors = _listed(dict.fromkeys(a.factors + b.factors))
    if a.likelihood == b.likelihood:
        return []
    if cause := difference(a.factor_data, b.factor_data):
        raise DataError(
            f"{a.name!r} and {b.name!r} seem to be models of different data in the likelihood "
            f"factor {factors}: {cause}. If the outcomes are the same, give them to ub.observe "
            "with a dist.Custom, or name the data of both, as arrays, with ub.data in each."
        )
    return [f"The outcomes in the likelihood factor {factors} are assumed to be the same."]


def default_priors(bases: Sequence[Basis]) -> list[str]:
    """A note on the default priors that the models do not share, on which their ratio rests."""
    priors = [
        {(common_name(name), digest): name for name, digest in basis.defaults.items()}
        for basis in bases
    ]
    shared = set.intersection(*map(set, priors))
    names = dict.fromkeys(name for own in priors for key, name in own.items() if key not in shared)
    listed = _listed(list(names)[:3]) + " and more" * (len(names) > 3)
    note = f"What is tested has a default prior ({listed}), which sways the evidence: set your own."
    return [note] * bool(names)


def common_name(latent: str) -> str:
    """A formula's intercept has another name once there are predictors to centre."""
    return latent.removesuffix("_centred")


def require_comparable(a: Basis, b: Basis) -> list[str]:
    """Refuse two models that have no Bayes factor. Returns notes of doubt."""
    notes = [*require_same_data(a, b), *default_priors([a, b])]
    if reason := why_constants_differ(a, b):
        raise ModelError(f"There is no Bayes factor of {a.name!r} over {b.name!r}. {reason}")
    return notes


def why_constants_differ(a: Basis, b: Basis) -> str | None:
    """Why the unknown constants of two evidences do not cancel, or None if they do."""
    if a.constant == b.constant:
        return None
    owners = " and ".join(f"{_listed(x.unnormalized)} in {x.name!r}" for x in (a, b) if x.constant)
    return (
        f"The unknown constants of {owners} do not cancel. Use proper priors, or give both "
        "models the same unnormalised terms, on latents of the same names and priors."
    )


def _difference(a: np.ndarray, b: np.ndarray, names: str) -> str | None:
    mine, theirs = (x[:, [_LOWER, _UPPER, _COPIES]] for x in (a, b))
    if not math.isclose(*(counts := [x[:, _COPIES].sum() for x in (a, b)])):
        return f"they observe {counts[0]:.12g} and {counts[1]:.12g} values"
    if mine.shape == theirs.shape and np.allclose(mine, theirs, rtol=1e-12, atol=0):
        return None
    mine, theirs = (_runs({"": x[np.lexsort(x[:, :2].T)]}) for x in (a, b))
    if np.array_equal(mine, theirs):
        return f"the values of {names} come in another order"
    return f"the values of {names} differ"


def _runs(observed: dict[str, np.ndarray]) -> np.ndarray:
    """All the rows, with equal neighbours as one: a row of weight 3 is then like three rows."""
    rows = np.concatenate([np.zeros((0, 4)), *observed.values()])
    if not len(rows):
        return rows
    is_same = np.isclose(rows[1:, :_MEASURE], rows[:-1, :_MEASURE], rtol=1e-12, atol=0).all(1)
    firsts = np.flatnonzero(np.r_[True, ~is_same])
    measures = np.maximum.reduceat(rows[:, _MEASURE], firsts)
    copies = np.add.reduceat(rows[:, _COPIES], firsts)
    return np.column_stack([rows[firsts, :_MEASURE], measures, copies])


def _values(outcome: Outcome) -> np.ndarray:
    law, lower = outcome.distribution, np.asarray(outcome.value, dtype=float)
    upper = lower if outcome.upper is None else outcome.upper
    is_mass = law.support.is_discrete | (lower < upper) | (law._has_atom & (lower == 0))
    is_tied = law.event_shape and not isinstance(law.support, Vectors)  # As on a simplex.
    measure = np.where(is_mass, _MASS, _JOINT_DENSITY if is_tied else _DENSITY)
    weights = np.ones(()) if outcome.weights is None else outcome.weights
    copies = weights.reshape(weights.shape + (1,) * len(law.event_shape))
    rows = np.stack(np.broadcast_arrays(lower, upper, measure, copies), -1).reshape(-1, 4)
    return rows[~np.isnan(rows[:, _LOWER]) & (rows[:, _COPIES] > 0)]


def _is_unnormalized(site: Termed) -> bool:
    if isinstance(site, Latent):
        return not site.prior._is_normalized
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


def _digest_of_prior(latent: Latent) -> bytes:
    nameless = {latent.value: graph.variable("", latent.shape)}
    return _digest(graph.substitute([term_of(latent).total()], nameless))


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
