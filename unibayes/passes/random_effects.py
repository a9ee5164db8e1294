"""Which latents are random effects, to be integrated out of a likelihood, and which are parameters.

A prior that the data have a say in is part of the model of the data. That shows in a graph in three
ways: the prior depends on a hyperparameter; a hyperparameter scales the latent afterwards, as in
`tau * z`; or the latent stands in for values of a predictor that are missing or inexact.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unibayes import graph
from unibayes.dist import Custom, Markov, supports
from unibayes.graph import Expr
from unibayes.language import Factor, Latent, Model, Outcome, Site
from unibayes.language.model import Data
from unibayes.passes.conjugacy.elements import MOVES

_PRODUCTS = frozenset(["multiply", "times", "divide", "matmul", "solve", "solve_triangular"])
_SUMS = frozenset(["add", "subtract", "negative", "sum", "cumsum", "scatter"])
_POWERS = frozenset(["sqrt", "square", "power", "abs"])
_SPREADS = frozenset(["scale", "cov", "precision", "chol"])
_FEWEST_VALUES = 5  # That make an array a column of data.

Latents = frozenset[Expr]


@dataclass(frozen=True, eq=False)
class Fixed(Data):
    """A latent that was set to a constant."""

    effects: tuple[str, ...]
    """The random effects at that time. A known variance does not make parameters of them."""


class _Product(NamedTuple):
    """`node` multiplies the latent `z` by its operand `by`, which the latent `scale` can resize."""

    node: Expr
    z: Expr
    by: Expr
    scale: Expr


def random_effects(model: Model, named: Sequence[str] | None) -> tuple[str, ...]:
    """The latents that are integrated out: the discrete ones, and those `named` or else found."""
    chosen = _found(model) if named is None else {model.latent(x).name for x in named}
    return tuple(x.name for x in model.latents if x.name in chosen or x.is_discrete)


def is_real(latent: Latent) -> bool:
    """Whether its support has no edge."""
    support = latent.prior.support
    element = support.element if isinstance(support, supports.Vectors) else support
    return not latent.ordered and (
        isinstance(support, supports.ZeroSum) or element == supports.REAL
    )


def _found(model: Model) -> set[str]:
    outcomes = [x for x in model.outcomes if x.value is not None]
    terms = [*outcomes, *(x for x in model.factors if x.likelihood)]
    latents = frozenset(x.value for x in model.latents)
    used = {site: latents.intersection(graph.variables(site.expressions())) for site in terms}
    hyperparameters = latents - _union(used.values())
    observed_laws = {own for site, own in used.items() if own and not isinstance(site, Factor)}
    laws = [x for site in terms for x in site.expressions()]

    roots = [*laws, *(x for site in model.latents for x in site.expressions())]
    order = graph.topological(roots)
    products = _products(model, order)
    effects = _scaled(products, roots) | _filling_gaps(order, {x.shape[:1] for x in outcomes})
    before = {name for site in model.data if isinstance(site, Fixed) for name in site.effects}
    for latent in model.latents:
        parents = latents.intersection(graph.variables(latent.expressions()))
        is_effect = (
            latent.value in effects
            or latent.name in before
            or isinstance(latent.prior, Markov)
            or parents & (hyperparameters | effects)
            or parents in observed_laws
        )
        if latent.value.size > 1:
            users = [site for site in terms if latent.value in used[site]]
            spreads = _spreads(model, latent, products, roots)
            is_effect = (
                is_effect
                or (
                    all(_shows_its_noise(x, latent) for x in users)
                    and _has_own_spread(latent, spreads, laws)
                )
                or (len(users) == 1 and len(used[users[0]]) > 1 and _blurs_data(latent, users[0]))
            )
            if is_effect and (local := _local_scales(model, latent, spreads)):
                own = {x.node for x in products if x.z is latent.value}
                effects |= local.difference(graph.topological(laws, stop=own))
        if is_effect:
            effects |= {latent.value}
    return {x.name for x in model.latents if x.value in effects}


def _products(model: Model, order: list[Expr]) -> list[_Product]:
    """Where a real latent is multiplied by something that can resize it."""
    standard = {x.value for x in model.latents if is_real(x) and x.prior._is_normalized}
    scales, products = _scales(model, order), list[_Product]()
    linear: dict[Expr, Latents] = {}  # The latents that a node grows in proportion to.
    for node in order:
        if node.op == "variable":
            linear[node] = frozenset([node])
        elif node.op in _PRODUCTS or node.op == "scan":
            if own := _union(linear.get(x, ()) for x in _multiplied(node)):
                linear[node] = own
            products += [
                _Product(node, z, _before_broadcast(by), scale)
                for z in own & standard
                for by in node.args
                if z not in linear.get(by, ())
                for scale in scales[by]
            ]
        elif (parts := _parts(node)) and all(x in linear for x in parts):
            linear[node] = _union(linear[x] for x in parts)
    return products


def _scaled(products: list[_Product], roots: list[Expr]) -> Latents:
    """The latents that are used only in products with a shared scale, which has no other use.

    As parameters they would leave the likelihood flat, since the one could undo any rescaling of
    the other.
    """
    # Effects that are declared one by one are scalars, which share a scale.
    served = Counter(scale for _, scale in {(x.z, x.scale) for x in products if x.by.size == 1})
    products = [
        x
        for x in products
        if x.scale.size < (served[x.scale] if x.z.size == x.by.size == 1 else x.z.size)
    ]
    elsewhere = set(graph.topological(roots, stop={x.node for x in products}))
    return frozenset(x.z for x in products if elsewhere.isdisjoint([x.z, x.scale]))


def _spreads(
    model: Model, latent: Latent, products: list[_Product], roots: list[Expr]
) -> list[Expr]:
    """The unknowns that set its width: in its prior, or as the positive factors of `tau * z`."""
    given = latent.prior.parameters
    inside = [x for key, x in given.items() if key in _SPREADS and isinstance(x, Expr)]
    if unknown := [x for x in inside if not x.is_known]:
        return unknown
    own = [x for x in products if x.z is latent.value]
    if not own or latent.value in set(graph.topological(roots, stop={x.node for x in own})):
        return []
    real = {x.value for x in model.latents if is_real(x)}
    factors = dict.fromkeys(x.by for x in own)
    is_standard = "loc" in given and np.all(graph.numbers_of(given["loc"]) == 0)
    return [x for x in factors if is_standard and (x.op == "exp" or _is_free_of(x, real))]


def _has_own_spread(latent: Latent, spreads: list[Expr], laws: list[Expr]) -> bool:
    """Whether its spread is more than the noise of an outcome, which only sets a prior's units.

    One that shares unknowns with the noise is still its own if it does not fix them all, as with
    `sd[0]` beside `sd[1]`, or a share of a total variance.
    """
    if all(x.size >= latent.value.size for x in graph.variables(spreads)):
        return False
    noise = set(graph.topological(x for x in laws if _is_free_of(x, {latent.value})))
    apart = graph.topological(spreads, stop=noise)
    if any(x.op == "variable" for x in apart):
        return True
    reached = {*spreads, *(x for node in apart for x in node.args)}
    return sum(x.size for x in reached & noise if not x.is_known) > max(x.size for x in spreads)


def _shows_its_noise(term: Site, latent: Latent) -> bool:
    """It does not if it is written by hand, or as a shape and a rate from a mean and an sd."""
    if not isinstance(term, Outcome) or isinstance(term.distribution, Custom | Markov):
        return False
    parameters = term.expressions()
    return len(parameters) == 1 or any(_is_free_of(x, {latent.value}) for x in parameters)


def _local_scales(model: Model, effect: Latent, spreads: list[Expr]) -> Latents:
    """The scales that each element has to itself beside a shared one, as in a horseshoe."""
    scales = set(graph.variables(spreads))
    shared = {x for x in scales if x.size == 1}
    return frozenset(
        x.value
        for x in model.latents
        if shared and x.value in scales - shared and x.shape == effect.shape
        if x.prior.support in (supports.POSITIVE, supports.NONNEGATIVE) and x.prior._is_normalized
    )


def _blurs_data(latent: Latent, term: Site) -> bool:
    """Whether each row has an element around a datum, as in `Normal(x, se)` or `x + se * z`."""
    if not isinstance(term, Outcome) or latent.shape[:1] != term.shape[:1]:
        return False
    centres = [latent.prior.parameters.get("loc")]
    for node in graph.topological(term.expressions()):
        if node.op in ("add", "subtract") and {*graph.variables([node])} == {latent.value}:
            centres += node.args
    columns = [graph.numbers_of(x) for x in centres if x is not None]
    return any(
        x is not None and x.shape == latent.shape and len(np.unique(x)) >= _FEWEST_VALUES
        for x in columns
    )


def _scales(model: Model, order: list[Expr]) -> dict[Expr, Latents]:
    """For each node, the latents that can resize all of it, whatever the data."""
    free = {
        x.value
        for x in model.latents
        if not x.is_discrete and not isinstance(x.prior.support, supports.Simplex)
    }
    plain, scales = set[Expr](), dict[Expr, Latents]()  # A plain node holds no array of data.
    shifts: dict[Expr, Latents] = {}
    for node in order:
        operands = (
            [x for x in _operands(node) if not _is_one_number(x)] if not node.is_known else []
        )
        if node in free or (operands and plain.issuperset(operands)):
            plain.add(node)
            scales[node] = shifts[node] = _union(scales[x] for x in operands) | free & {node}
            continue
        parts, only = _parts(node), operands if len(operands) == 1 else []
        if node.op in ("add", "subtract") or (node.op in MOVES | {"multiply", "divide"} and only):
            shifts[node] = _union(shifts.get(x, ()) for x in operands)
        if node.op == "cholesky":  # Of a covariance, with or without jitter.
            scales[node] = frozenset(free.intersection(graph.variables([node])))
        elif node.op == "exp":
            scales[node] = shifts.get(node.args[0], frozenset())
        elif node.op in _PRODUCTS or (node.op in _POWERS and only):
            scales[node] = _union(scales[x] for x in operands)
        else:
            scales[node] = _union(scales[x] for x in parts if all(scales[x] for x in parts))
    return scales


def _filling_gaps(order: list[Expr], lengths: set[graph.Shape]) -> Latents:
    """The latents whose elements are set among the values of a column of data, one to a row."""
    found = set()
    for node in order:
        if (
            node.op not in ("concatenate", "where")
            or node.is_known
            or node.shape[:1] not in lengths
        ):
            continue
        known = graph.evaluate([x for x in _operands(node) if x.is_known])
        values = np.concatenate([[], *(x[np.isfinite(x)] for x in known)])
        if len(np.unique(values)) < _FEWEST_VALUES:
            continue
        for position, x in enumerate(node.args):
            gaps = x.size
            if node.op == "where" and (mask := graph.known_value(node.args[0])) is not None:
                gaps = int(np.sum((mask != 0) == (position == 1)))
            while x.op in MOVES - {"concatenate"} or x.op == "scatter":
                x = x.args[0]
            if x.op == "variable" and x.size >= gaps:
                found.add(x)
    return frozenset(found)


def _operands(node: Expr) -> tuple[Expr, ...]:
    """Those that give its values, and do not only choose among them."""
    if node.op in ("take", "scatter"):
        return node.args[:1]
    return node.args[1:] if node.op == "where" else node.args


def _parts(node: Expr) -> list[Expr]:
    """The unknown operands of a node that moves or adds them, with no known number but 0."""
    if node.is_known or node.op not in MOVES | _SUMS | {"where"}:
        return []
    known = graph.evaluate([x for x in _operands(node) if x.is_known])
    return [] if any(x.any() for x in known) else [x for x in _operands(node) if not x.is_known]


def _multiplied(node: Expr) -> Sequence[Expr]:
    """The operands that a product grows in proportion to. For a recursion, they are its shocks."""
    if node.op == "scan":
        return node.detail.split(node.args)[1]
    return {"divide": node.args[:1], "solve": node.args[1:], "solve_triangular": node.args[1:]}.get(
        node.op, node.args
    )


def _is_free_of(x: Expr, latents: set[Expr]) -> bool:
    return latents.isdisjoint(graph.variables([x]))


def _is_one_number(x: Expr) -> bool:
    return x.is_known and _before_broadcast(x).size == 1


def _before_broadcast(x: Expr) -> Expr:
    return x.args[0] if x.op == "broadcast" else x


def _union(sets: Iterable[Iterable[Expr]]) -> Latents:
    return frozenset().union(*sets)
