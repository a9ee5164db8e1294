"""Whiten a latent series one step at a time, by an information filter that runs backwards.

A step is x[t] = loc + scale z[t]. Near the centre m of the quadratic, the next step's loc is taken
to be linear in x[t], with the slope φ. All that the later data say of x[t] is then a quadratic too:

    J[t] = I[t] + φ² J[t+1] / P,    h[t] = slope[t] + φ (h[t+1] - J[t+1] (loc - m[t+1])) / P,

with P = 1 + J[t+1] scale². For a random walk or an autoregression of order one, under a normal
likelihood, that is exact, and the coordinates are independent standard normals.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.dist import Markov
from unibayes.dist.real import LocationScale
from unibayes.graph import Expr, as_expr
from unibayes.language import Latent
from unibayes.passes.whitening.effects import Change, Layout, Quadratic

Exprs = list[Expr]


def is_series(latent: Latent) -> bool:
    return isinstance(latent.prior, Markov) and isinstance(latent.prior._next, LocationScale)


@dataclass(frozen=True, eq=False)
class Series:
    latent: Latent
    layout: Layout = Layout()

    @property
    def node(self) -> Expr:
        return self.latent.value

    def whiten(self, w: Expr, quadratic: Quadratic, slope: Expr, gain: Expr) -> Change:
        prior, centre = self._prior, graph.constant(quadratic.centre)
        filtered = [centre, *self._filter(centre, gain * quadratic.information, gain * slope)]

        def conditional(carries: Exprs, rows: Exprs) -> tuple[Expr, Expr, Expr, Expr]:
            *xs, _, centre, information, slope = rows
            loc, scale = self._law(carries, xs)
            precision = 1 + information * scale**2
            return loc, scale, scale * (slope - information * (loc - centre)) / precision, precision

        def colour(carries: Exprs, rows: Exprs) -> tuple[Exprs, Exprs]:
            loc, scale, shift, precision = conditional(carries, rows)
            width = 1 / m.sqrt(precision)
            z = shift + rows[-4] * width
            x = loc + scale * z
            (log_z,) = self._step(
                [as_expr(prior._next._standard_log_density(z))], carries, rows[:-4], x
            )
            return self._step(prior._updates, carries, rows[:-4], x), [x, log_z, scale, width]

        def uncolour(carries: Exprs, rows: Exprs) -> tuple[Exprs, Exprs]:
            (loc, scale, shift, precision), x = conditional(carries, rows), rows[-4]
            noise = ((x - loc) / scale - shift) * m.sqrt(precision)
            return self._step(prior._updates, carries, rows[:-4], x), [noise]

        _, (x, log_z, scale, width) = graph.scan(
            colour, prior._init, [*prior._xs, w, *filtered], len(w)
        )
        _, (inverse,) = graph.scan(
            uncolour, prior._init, [*prior._xs, self.node, *filtered], len(w)
        )
        log_scale = m.log(scale).sum()
        return Change(x, inverse, log_z.sum() - log_scale, log_scale + m.log(width).sum())

    def _filter(self, centre: Expr, information: Expr, slope: Expr) -> Exprs:
        """J and h."""
        prior, length = self._prior, len(self.node)
        count = len(prior._xs)

        def linearize(carries: Exprs, rows: Exprs) -> tuple[Exprs, Exprs]:
            carries = self._step(prior._updates, carries, rows[:count], rows[-1])
            loc, scale = self._law(carries, rows[count:-1])
            return carries, [loc, scale, *graph.gradient(loc, rows[-1:])]

        def look_back(later: Exprs, rows: Exprs) -> tuple[Exprs, Exprs]:
            (information, slope), (own_information, own_slope, gap, scale, phi) = later, rows
            passed = phi / (1 + information * scale**2)
            now = [
                own_information + phi * passed * information,
                own_slope + passed * (slope - information * gap),
            ]
            return now, now

        rows = [*prior._xs, *map(_next_rows, prior._xs), centre]
        _, (loc, scale, phi) = graph.scan(linearize, prior._init, rows, length)
        nothing = [graph.constant(np.zeros(self.node.shape[1:]))] * 2
        rows = [information, slope, loc - _next_rows(centre), scale, phi]
        return graph.scan(look_back, nothing, rows, length, reverse=True)[1]

    @property
    def _prior(self) -> Markov:
        assert isinstance(self.latent.prior, Markov)
        return self.latent.prior

    def _law(self, carries: Exprs, xs: Exprs) -> Exprs:
        """The loc and scale of a step."""
        law, value = self._prior._next, self._prior._slots.value
        parts = [graph.broadcast(as_expr(law.parameters[x]), value.shape) for x in ("loc", "scale")]
        return self._step(parts, carries, xs, value)

    def _step(self, body: Sequence[Expr], carries: Exprs, xs: Exprs, value: Expr) -> Exprs:
        slots = self._prior._slots
        pairs = zip((*slots.carries, *slots.rows, slots.value), [*carries, *xs, value], strict=True)
        return graph.substitute(body, dict(pairs))


def _next_rows(x: Expr) -> Expr:
    """Each row's successor. The last row has none, and what stands in for it is never felt."""
    return graph.concatenate([x[1:], x[-1:]], 0)
