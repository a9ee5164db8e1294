"""Notice a distribution that has closed in on a few rows, where the likelihood has no bound.

Its width then falls faster at each step, until only rounding holds it. So the test is relative to
what float64 can resolve, and does not depend on the units of the data.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from unibayes import dist, graph
from unibayes import math as m
from unibayes.dist.real import LocationScale
from unibayes.errors import UnsupportedError
from unibayes.graph import Expr, Value, as_expr
from unibayes.language import Latent, Model
from unibayes.passes.conjugacy.elements import used_by
from unibayes.results import Problem

_RESOLVED = 1e-13
# Where a width is the root of a difference, half the digits are lost.
_RESOLVED_BY_SQUARES = 1e-6
_SMALLEST = 1e-60


class Alarm(NamedTuple):
    outcome: str
    latent: str
    """One that sets the width."""
    rings: Expr

    def as_problem(self, runs: str) -> Problem:
        return Problem(
            self.latent,
            f"a component of {self.outcome!r} collapsed in {runs}: its spread goes to zero on "
            "a few rows, so the objective is unbounded",
            'Use fewer components, share their spread, or use objective="map" with a prior that '
            "keeps it from zero, such as an inverse gamma or inverse Wishart",
        )


def alarms(model: Model, parameters: Sequence[Latent], at: Mapping[Expr, Expr]) -> Iterator[Alarm]:
    """One for each component whose width is fitted. `at` has values for the other latents."""
    known = {x.value for x in parameters}
    for outcome in model.outcomes:
        laws: list[Any] = [] if outcome.value is None else [outcome.distribution]
        while laws:
            law = laws.pop()
            if isinstance(law, dist.Mixture):
                laws += law._parts()
            elif (test := _width_and_floor(law)) is not None:
                width, floor = graph.substitute([as_expr(x) for x in test], at)
                setters = used_by([test[0]], parameters)
                if setters and known.issuperset(graph.variables([width, floor])):
                    yield Alarm(outcome.name, setters[-1].name, (width < floor).sum())


def _width_and_floor(law: Any) -> tuple[Value, Value] | None:
    if isinstance(law, dist.MvStudentT):
        law = law._normal()
    with np.errstate(all="ignore"):
        if isinstance(law, LocationScale | dist.LogNormal):
            return law.scale, _RESOLVED * m.abs(law.loc) + _SMALLEST  # type: ignore[union-attr]
        if isinstance(law, dist.MvNormal):
            pivots = m.diag(law._factor()) ** (1 if law.precision is None else -1)
            floor = _RESOLVED_BY_SQUARES * m.sqrt(law._variance()) + _RESOLVED * m.abs(law.loc)
            return pivots, floor + _SMALLEST
        if law.support.is_discrete or law.event_shape or isinstance(law, dist.Truncated):
            return None
        try:
            return m.sqrt(law._variance()), 10 * _RESOLVED_BY_SQUARES * m.abs(
                law._mean()
            ) + _SMALLEST
        except UnsupportedError:
            return None
