"""Which latents are random effects, to be integrated out of a likelihood, and which are parameters.

A prior that the data have a say in is part of the model of the data. That shows in a graph in three
ways: the prior depends on a hyperparameter; a hyperparameter scales the latent afterwards, as in
`tau * z`; or the latent stands in for missing values of something that was observed.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from unibayes import graph
from unibayes.dist import Markov, supports
from unibayes.graph import Expr
from unibayes.language import Factor, Latent, Model
from unibayes.language.model import Data
from unibayes.passes.conjugacy.elements import MOVES

_PRODUCTS = frozenset(["multiply", "times", "divide", "matmul", "solve", "solve_triangular"])
_SUMS = frozenset(["add", "subtract", "negative", "sum", "cumsum", "scatter"])
_POWERS = frozenset(["sqrt", "square", "power", "abs"])
_FEWEST_ROWS_OF_A_PREDICTOR = 5

Latents = frozenset[Expr]


@dataclass(frozen=True, eq=False)
class Fixed(Data):
    """A latent that was set to a constant."""

    effects: tuple[str, ...]
    """The random effects at that time. A known variance does not make parameters of them."""


def random_effects(model: Model, named: Sequence[str] | None) -> tuple[str, ...]:
    """The latents that are integrated out: the discrete ones, and those `named` or else found."""
    chosen = set(_found(model)) if named is None else {model.latent(x).name for x in named}
    return tuple(x.name for x in model.latents if x.name in chosen or x.is_discrete)


def is_real(latent: Latent) -> bool:
    """Whether its support has no edge."""
    support = latent.prior.support
    element = support.element if isinstance(support, supports.Vectors) else support
    return not latent.ordered and (
        isinstance(support, supports.ZeroSum) or element == supports.REAL
    )


def _found(model: Model) -> Iterator[str]:
    outcomes = [x for x in model.outcomes if x.value is not None]
    terms = [*outcomes, *(x for x in model.factors if x.likelihood)]
    latents = frozenset(x.value for x in model.latents)
    used = {site: latents.intersection(graph.variables(site.expressions())) for site in terms}
    # What an outcome uses itself, such as its noise, only sets the units of a prior.
    hyperparameters = latents - _union(used.values())
    observed_laws = {own for site, own in used.items() if own and not isinstance(site, Factor)}

    roots = [x for site in (*terms, *model.latents) for x in site.expressions()]
    order = graph.topological(roots)
    effects = _scaled(model, roots, order) | _filling_gaps(order, {x.shape[:1] for x in outcomes})
    before = {name for site in model.data if isinstance(site, Fixed) for name in site.effects}
    for latent in model.latents:
        parents = latents.intersection(graph.variables(latent.expressions()))
        if (
            latent.value in effects
            or latent.name in before
            or isinstance(latent.prior, Markov)
            or parents & (hyperparameters | effects)
            or parents in observed_laws
        ):
            effects |= {latent.value}
            yield latent.name


def _scaled(model: Model, roots: list[Expr], order: list[Expr]) -> Latents:
    """The latents that are used only in products with a shared scale, which has no other use.

    As parameters they would leave the likelihood flat, since the one could undo any rescaling of
    the other.
    """
    standard = {x.value for x in model.latents if is_real(x) and x.prior._is_normalized}
    scales, products = _scales(model, order), list[tuple[Expr, Expr, Expr]]()
    linear: dict[Expr, Latents] = {}  # The latents that a node grows in proportion to.
    for node in order:
        if node.op == "variable":
            linear[node] = frozenset([node])
        elif node.op in _PRODUCTS or node.op == "scan":
            if own := _union(linear.get(x, ()) for x in _multiplied(node)):
                linear[node] = own
            for z in own & standard:
                by = _union(scales[x] for x in node.args if z not in linear.get(x, ()))
                products += [(node, z, scale) for scale in by]
        elif (parts := _parts(node)) and all(x in linear for x in parts):
            linear[node] = _union(linear[x] for x in parts)
    served = Counter[Expr]()
    for z, scale in {(z, scale) for _, z, scale in products}:
        served[scale] += z.size
    products = [(node, z, scale) for node, z, scale in products if scale.size < served[scale]]
    elsewhere = set(graph.topological(roots, stop={node for node, _, _ in products}))
    return frozenset(z for _, z, scale in products if elsewhere.isdisjoint([z, scale]))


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
        if len(np.unique(values)) < _FEWEST_ROWS_OF_A_PREDICTOR:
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


def _is_one_number(x: Expr) -> bool:
    return x.is_known and (x.args[0] if x.op == "broadcast" else x).size == 1


def _union(sets: Iterable[Iterable[Expr]]) -> Latents:
    return frozenset().union(*sets)
