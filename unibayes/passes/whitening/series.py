"""Whiten a latent series one step at a time, by an information filter that runs backwards.

A step is x = loc + scale z. Near the path that the centre of the quadratic takes, the step is
linear in the state s, which is the part of the carry that depends on past values. In departures
from that path,

    loc = gap + φ's,    next s = A s + b x.

All that the later data say of the next state is then a quadratic, with a slope h and a curvature J.
So x gets the information I + b'J b and the slope (its own) + b'h - (A'J b)'s, and is whitened as an
effect is. For a linear series under a normal likelihood that is exact, and the coordinates are
independent standard normals.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.dist import Markov
from unibayes.dist.real import LocationScale
from unibayes.graph import Expr, as_expr
from unibayes.language import Latent
from unibayes.passes.whitening.effects import Change, Layout, Quadratic

Exprs = list[Expr]

_LARGEST_STATE = 13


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
        count, law = len(prior._xs), prior._next
        assert isinstance(law, LocationScale)
        filtered = [centre, *self._filter(centre, gain * quadratic.information, gain * slope)]

        def conditional(carries: Exprs, rows: Exprs) -> tuple[Expr, Expr, Expr, Expr]:
            centre, path, information, slope, cross = rows[count + 1 :]
            loc, scale = self._step(self._law, carries, rows[:count], centre)
            precision = 1 + information * scale**2
            at_loc = slope - _dot(cross, self._state(carries) - path) - information * (loc - centre)
            return loc, scale, scale * at_loc / precision, precision

        def colour(carries: Exprs, rows: Exprs) -> tuple[Exprs, Exprs]:
            loc, scale, shift, precision = conditional(carries, rows)
            width = 1 / m.sqrt(precision)
            z = shift + rows[count] * width
            x = loc + scale * z
            body = [as_expr(law._standard_log_density(z)), *prior._updates]
            log_z, *updates = self._step(body, carries, rows[:count], x)
            return updates, [x, log_z, scale, width]

        def uncolour(carries: Exprs, rows: Exprs) -> tuple[Exprs, Exprs]:
            (loc, scale, shift, precision), x = conditional(carries, rows), rows[count]
            noise = ((x - loc) / scale - shift) * m.sqrt(precision)
            return self._step(prior._updates, carries, rows[:count], x), [noise]

        def along(step: Callable, x: Expr) -> Exprs:
            return graph.scan(step, prior._init, [*prior._xs, x, *filtered], len(w))[1]

        (x, log_z, scale, width), (inverse,) = along(colour, w), along(uncolour, self.node)
        log_scale = m.log(scale).sum()
        return Change(x, inverse, log_z.sum() - log_scale, log_scale + m.log(width).sum())

    def _filter(self, centre: Expr, information: Expr, slope: Expr) -> Exprs:
        """For each step: the state on the centre's path, x's information and slope, and A'J b."""
        prior, length = self._prior, len(centre)

        def linearize(carries: Exprs, rows: Exprs) -> tuple[Exprs, Exprs]:
            body = [*self._law, *self._jacobians, *prior._updates]
            loc, scale, phi, a, b, *updates = self._step(body, carries, rows[:-1], rows[-1])
            return updates, [self._state(carries), loc - rows[-1], scale**2, phi, a, b]

        def look_back(later: Exprs, rows: Exprs) -> tuple[Exprs, Exprs]:
            (j, h), (own_information, own_slope, gap, variance, phi, a, b) = later, rows
            jb = _dot(j, b[..., None, :])
            information, slope = own_information + _dot(b, jb), own_slope + _dot(b, h)
            cross = _dot(a.mT, jb[..., None, :])
            share = 1 / (1 + information * variance)
            # x is best at `best` + follow's. What is left is written as sums of squares, which
            # rounding cannot make negative.
            rest = share * (slope - information * gap)
            best = gap + variance * rest
            strain = share[..., None] * (cross + information[..., None] * phi)
            follow = share[..., None] * (phi - variance[..., None] * cross)
            onward = (a + _outer(b, follow)).mT
            new_j = (
                _product(onward, _product(onward, j))
                + own_information[..., None, None] * _outer(follow, follow)
                + variance[..., None, None] * _outer(strain, strain)
            )
            new_h = (
                _dot(onward, (h - jb * best[..., None])[..., None, :])
                + follow * (own_slope - own_information * best)[..., None]
                + strain * (variance * rest)[..., None]
            )
            return [new_j, new_h], [information, slope, cross]

        _, (path, *linear) = graph.scan(linearize, prior._init, [*prior._xs, centre], length)
        shape = path.shape[1:]
        nothing = [graph.constant(np.zeros(x)) for x in (shape + shape[-1:], shape)]
        rows = [information, slope, *linear]
        return [path, *graph.scan(look_back, nothing, rows, length, reverse=True)[1]]

    @property
    def _prior(self) -> Markov:
        assert isinstance(self.latent.prior, Markov)
        return self.latent.prior

    @cached_property
    def _law(self) -> Exprs:
        """The loc and scale of a step."""
        law, shape = self._prior._next, self._prior._slots.value.shape
        return [graph.broadcast(as_expr(law.parameters[x]), shape) for x in ("loc", "scale")]

    @cached_property
    def _in_state(self) -> list[int]:
        """The carries that follow the values, with a part for each of several series at once."""
        slots, updates = self._prior._slots, self._prior._updates
        reads, reached = [set(graph.variables([x])) for x in updates], {slots.value}
        for _ in updates:
            reached |= {x for x, read in zip(slots.carries, reads, strict=True) if read & reached}
        shape = slots.value.shape
        found = [
            i
            for i, x in enumerate(slots.carries)
            if x in reached and x.shape[: len(shape)] == shape
        ]
        size = sum(slots.carries[i].size for i in found) / slots.value.size
        return found if size <= _LARGEST_STATE else []

    def _state(self, carries: Sequence[Expr]) -> Expr:
        """As one array, with the state along a last axis."""
        shape = self._prior._slots.value.shape
        parts = [carries[i].reshape(*shape, -1) for i in self._in_state]
        return m.concatenate(parts, -1) if parts else graph.constant(np.zeros((*shape, 1)))

    @cached_property
    def _jacobians(self) -> Exprs:
        """φ, A and b."""
        slots, state = self._prior._slots, self._state(self._prior._updates)
        inputs = [*slots.carries, slots.value]
        rows = [graph.gradient(state[..., i], inputs) for i in range(state.shape[-1])]
        return [
            self._state(graph.gradient(self._law[0], inputs)),
            m.stack([self._state(row) for row in rows], -2),
            m.stack([row[-1] for row in rows], -1),
        ]

    def _step(self, body: Sequence[Expr], carries: Exprs, xs: Exprs, value: Expr) -> Exprs:
        slots = self._prior._slots
        pairs = zip((*slots.carries, *slots.rows, slots.value), [*carries, *xs, value], strict=True)
        return graph.substitute(body, dict(pairs))


def _dot(a: Expr, b: Expr) -> Expr:
    return (a * b).sum(-1)


def _outer(a: Expr, b: Expr) -> Expr:
    return a[..., None] * b[..., None, :]


def _product(a: Expr, b: Expr) -> Expr:
    """a b', in loops that fuse."""
    return _dot(a[..., None, :], b[..., None, :, :])
