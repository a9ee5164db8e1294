"""Help for plugins that translate a model into another library."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from unibayes import graph
from unibayes.density.incomplete import Part, parts_of
from unibayes.density.terms import Term
from unibayes.dist.supports import Interval, Simplex
from unibayes.graph import Expr, Range, Value, numbers_of
from unibayes.graph.ranges import TINY
from unibayes.language import Latent, Model, Outcome, Site


class Lowering:
    """Turns expressions into another library's, by a rule for each operation.

    Shared subexpressions are lowered once, and what is known is computed first. The result is
    guarded, so that the library's gradients are finite wherever ours are.
    """

    def __init__(
        self, rules: Mapping[str, Callable[..., Any]], latents: Sequence[Latent] = ()
    ) -> None:
        """The `latents` are promised to stay inside their supports."""
        self._rules = rules
        self._guard = graph.Guard({latent.value: range_of(latent) for latent in latents})
        self._values: dict[Expr, Any] = {}

    def bind(self, variable: Expr, value: Any) -> None:
        self._values[variable] = value

    def __call__(self, x: Value) -> Any:
        x = self._guard(graph.as_expr(x))
        order = graph.topological([x], stop=self._values)
        wanted = {x, *(arg for node in order if not node.is_known for arg in node.args)}
        for node in order:
            if not node.is_known:
                self._values[node] = self._rules[node.op](
                    node, *(self._values[a] for a in node.args)
                )
            elif node in wanted:
                self._values[node] = self._known(node)
        return self._values[x]

    def penalty(self, term: Term) -> Any | None:
        """0 where a term's rules hold and else -inf, or None if they cannot fail."""
        doubtful = tuple(
            rule for rule in term.rules if not self._guard.ranges.always_holds(rule.holds)
        )
        return (
            self(Term(term.name, (), False, graph.constant(0.0), doubtful).total())
            if doubtful
            else None
        )

    @staticmethod
    def parts(outcome: Outcome) -> list[Part]:
        """An outcome that is not complete, as parts that can be translated one by one."""
        return parts_of(outcome)

    def _known(self, node: Expr) -> Any:
        if node.op == "broadcast":
            return self._rules["broadcast"](node, self._known(node.args[0]))
        return self._rules["constant"](graph.constant(graph.evaluate([node])[0]))


def range_of(latent: Latent) -> Range:
    support = latent.prior.support
    if isinstance(support, Simplex):
        return Range(TINY, 1)
    if not isinstance(support, Interval):
        return Range()
    lower, upper = numbers_of(support.lower), numbers_of(support.upper)
    low = -math.inf if lower is None else float(np.min(lower))
    return Range(
        low if low or latent.is_discrete else TINY,
        math.inf if upper is None else float(np.max(upper)),
    )


def unused_name(model: Model, name: str) -> str:
    """`name`, lengthened until nothing in the model has it."""
    taken = {site.name for site in model.sites} | set(model.coords)
    while name in taken:
        name += "_"
    return name


def shared_code_note(site: Site, family: object) -> str:
    """Tells the reader of a cross-check that one term was not checked by independent code."""
    return (
        f"{site.name!r} ({type(family).__name__}) uses the density of unibayes, not the library's"
    )
