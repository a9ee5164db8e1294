"""Sum out a discrete series by the forward algorithm, and draw it by backward sampling.

Each term may hold an element and the r before it. The filter's state is then the last r elements,

    a[i](z[i-r+1..i]) ∝ Σ over z[i-r] of a[i-1](z[i-r..i-1]) exp(table[i](z[i-r..i])),

and the log of each normaliser is a term of the sum. Groups are laid end to end.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from unibayes import dist, graph
from unibayes import math as m
from unibayes.density import Coordinates, Settings, or_minus_infinity, term_of
from unibayes.errors import InferenceError, UnsupportedError
from unibayes.graph import Expr
from unibayes.graph.spans import spans_of
from unibayes.language import Latent, Model, Outcome
from unibayes.passes.conjugacy.affine import require_room
from unibayes.passes.conjugacy.discrete import at_each_option, by_owner, values_of
from unibayes.passes.conjugacy.elements import (
    NONE,
    Mismatch,
    Termed,
    blame,
    children,
    filled,
    fixed,
    folded,
)
from unibayes.passes.series.filtered import Forecasts, draw_with
from unibayes.passes.series.recursions import Recursion, without_loops
from unibayes.passes.series.state_layout import gathered

Exprs = list[Expr]
_MOST_LAGS = 12
_MOST_COMBINATIONS = 2**13
_LEAST_CHANCE = 1e-90  # A product of three must not underflow.


class HiddenChain:
    """The full conditional of a discrete latent whose elements are tied to near ones."""

    def __init__(self, model: Model, latent: Latent) -> None:
        self.latents = [latent]
        self.sites: list[Termed] = [latent, *children(model, [latent])]
        """The sites whose terms hold the latent."""
        self._values, size = values_of(latent), latent.value.size
        self._sequence = graph.variable("sequence", (size,))
        terms = [_step_by_step(site, latent.value) for site in self.sites]
        self._is_by_group = min((True, False), key=lambda x: max(self._spans(terms, x)[2]))
        terms, self._owners, reaches = self._spans(terms, self._is_by_group)
        self._order, count = max(*reaches, 1), len(self._values)
        try:
            if (self._order + 1) * math.log2(count) > math.log2(_MOST_COMBINATIONS):
                raise Mismatch(
                    f"it ties elements of {latent.name!r} together, and they have "
                    f"{count} ** {self._order + 1} combinations"
                )
            require_room(size * count ** (self._order + 1))
        except Mismatch as reason:
            raise blame(self.sites[int(np.argmax(reaches))], reason) from None

        pairs = list(zip(terms, self._owners, strict=True))
        totals = [by_owner(term, owners, size) for term, owners in pairs]
        self._tied = [x for x, reach in zip(totals, reaches, strict=True) if reach]
        self._own = self._table([x for x, r in zip(totals, reaches, strict=True) if not r], 0)
        is_plain = self._is_by_group and reaches[0] == 1 and not any(reaches[1:])
        if is_plain and (transitions := self._transitions(model)) is not None:
            self._terms, self._joints = _scaled_forward(*transitions, self._own)
        else:
            self._terms, self._joints = _log_forward(self._whole_table(), m.logsumexp)
        rest = [gathered(term, np.flatnonzero(owners < 0)) for term, owners in pairs]
        self._rest = graph.substitute(rest, {self._sequence: filled(self._values[0], (size,))})

    def log_integral(self) -> Expr:
        """A term for each element, and then the terms of the same sites that hold none."""
        return graph.concatenate([self._terms, *self._rest], 0)

    def forecasts(self) -> Forecasts | None:
        latent, size = self.latents[0], self._sequence.size
        if not self._is_by_group or not all(isinstance(x, Outcome) for x in self.sites[1:]):
            return None
        holds, end = {}, size
        for site, owners in zip(self.sites[1:], self._owners[1:], strict=True):
            rows, is_free = term_of(site).rows, owners < 0
            terms = np.where(is_free, end - 1 + np.cumsum(is_free), owners)
            holds[site.name] = terms, np.arange(len(terms)) if rows is None else rows
            end += int(is_free.sum())
        groups = np.append(np.arange(size) // len(latent.value), np.arange(size, end))
        return Forecasts(self.log_integral(), groups, np.arange(end), holds)

    def draw(self, settings: Settings, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """One draw of the latent at each setting of the others."""
        (latent,), uniforms = self.latents, graph.variable("uniforms", (self._sequence.size + 1,))
        codes = self._shaped(_backward(self._joints, uniforms), self._is_by_group)
        drawn, total = draw_with([codes, self._terms.sum()], [uniforms], rng.random, settings)
        if not np.isfinite(total).all():
            raise InferenceError(f"No value of {latent.name!r} is possible at some draws.")
        return {latent.name: drawn.astype(np.int64) + int(self._values[0])}

    def mode(self, settings: Settings) -> dict[str, np.ndarray]:
        """The most probable path at each setting (Viterbi 1967)."""
        _, joints = _log_forward(self._whole_table(), m.max)
        path = _backward(joints == 1, filled(0.0, (self._sequence.size + 1,)))
        codes = settings.evaluate(self._shaped(path, self._is_by_group))
        return {self.latents[0].name: codes.astype(np.int64) + int(self._values[0])}

    def _whole_table(self) -> Expr:
        """With an axis for the elements, the state before each, and its value."""
        size, count = self._own.shape
        return self._table(self._tied, self._order).reshape(size, -1, count) + self._own[:, None]

    def _shaped(self, sequence: Expr, is_by_group: bool) -> Expr:
        shape = self.latents[0].shape
        if not is_by_group:
            return sequence.reshape(shape)
        return graph.moveaxis(sequence.reshape(*shape[1:], shape[0]), -1, 0)

    def _spans(self, terms: Exprs, is_by_group: bool) -> tuple[Exprs, list[np.ndarray], list[int]]:
        """The terms in one sequence, the last element of each, and how far back sites reach."""
        shaped = self._shaped(self._sequence, is_by_group)
        terms = graph.substitute(terms, {self.latents[0].value: shaped})
        spans = spans_of(terms, self._sequence)
        owners = [last.clip(NONE).astype(np.int64) for _, last in spans]
        return terms, owners, [int((last - first).max(initial=0)) for first, last in spans]

    def _table(self, totals: Exprs, order: int) -> Expr:
        """The sum of some terms for each element, at each value of it and the `order` before it."""
        size, count, width = self._sequence.size, len(self._values), order + 1
        if not totals:
            return filled(0.0, (size, count**width))
        # A pattern that repeats shows every window one combination, so all are found at once.
        total, phases = sum(totals[1:], totals[0]), np.arange(size) % width
        codes = np.array(list(itertools.product(range(count), repeat=width)))

        def given(option: Expr) -> Expr:
            pattern = gathered(option, phases) if order else filled(option, (size,))
            return graph.substitute([total], {self._sequence: pattern})[0]

        table = or_minus_infinity(at_each_option(given, self._values[codes]))
        if not order:
            return folded(table.T)[0]
        powers = count ** np.arange(width)[::-1]
        shown = np.array([np.roll(codes, phase + 1, 1) @ powers for phase in range(width)])
        places = shown[phases] * size + np.arange(size)[:, None]
        return folded(graph.take(table.ravel(), fixed(places)))[0]

    def _transitions(self, model: Model) -> tuple[Expr, Expr] | None:
        """Each group's first log probabilities and its transition matrix, if that has no zeros."""
        (latent,), count = self.latents, len(self._values)
        if not (_is_homogeneous(latent.prior) and latent.prior._is_normalized):
            return None
        pair = graph.variable("pair", (2, *latent.shape[1:]))
        prior = latent.prior._with({"_length": 2})
        terms = term_of(dataclasses.replace(latent, prior=prior, value=pair)).pointwise()

        def given(option: Expr) -> Expr:
            column = option.reshape(2, *[1] * (pair.ndim - 1))
            return graph.substitute([terms], {pair: filled(column, pair.shape)})[0]

        table = at_each_option(given, np.array(list(itertools.product(self._values, repeat=2))))
        (table,) = folded(graph.transpose(table.reshape(count, count, 2, -1), (2, 3, 0, 1)))
        inside = _inside(model, table[1])
        if inside is None or not (inside > math.log(_LEAST_CHANCE)).all():
            return None
        chances = m.exp(table[1])
        return table[0, :, :, 0], chances / chances.sum(-1, keepdims=True)


def _is_homogeneous(prior: Any) -> bool:
    """Whether each step after the first depends in one way on the value before it."""
    if isinstance(prior, dist.MarkovChain):
        return prior._is_homogeneous
    if not isinstance(prior, dist.Markov) or prior._xs:
        return False
    return set(prior._slots.carries).isdisjoint(graph.variables(prior._updates))


def _inside(model: Model, x: Expr) -> np.ndarray | None:
    """The value of `x` at some point inside the supports, where only a structural zero is zero."""
    point: dict[Expr, Expr] = {}
    for latent in model.latents:
        try:
            block = Coordinates.of(dataclasses.replace(latent, noncentered=False))
        except UnsupportedError:
            continue
        given = point | {block.free: filled(0.1, block.free.shape)}
        (point[latent.value],) = graph.substitute([block.value], given)
    return graph.known_value(graph.substitute([x], point)[0])


def _step_by_step(site: Termed, z: Expr) -> Expr:
    """A site's terms, with each loop over z written out for the few steps that it remembers."""

    def settle(recursion: Recursion) -> Exprs:
        states, updates, values = recursion
        for _ in range(_MOST_LAGS):
            if all((last < 0).all() for x in states for _, last in spans_of(values, x)):
                return graph.substitute(values, {x: graph.zeros_like(x) for x in states})
            values = graph.substitute(values, dict(zip(states, updates, strict=True)))
        raise Mismatch(f"it ties each step to more than {_MOST_LAGS} before it")

    try:
        return without_loops([term_of(site).pointwise().ravel()], [z], settle)[0]
    except Mismatch as reason:
        raise blame(site, reason) from None


def _scaled_forward(first: Expr, transitions: Expr, own: Expr) -> tuple[Expr, Expr]:
    """In probabilities, which is fast. Underflow loses no state, since any leads to any."""
    groups, count = first.shape
    own = graph.moveaxis(own.reshape(groups, -1, count), 1, 0)
    is_first = (np.arange(len(own)) == 0)[:, None, None]
    own = m.where(is_first, own + (first + math.log(count)), own)
    shift = graph.apply("detach", own.max(2))

    # Any scale gives the same terms, so it needs no derivative.
    def step(carries: Exprs, rows: Exprs) -> tuple[Exprs, Exprs]:
        joint = carries[0] * rows[0]
        total = joint.sum(1, keepdims=True)
        following = (joint[..., None] * transitions).sum(1) * graph.apply("detach", 1 / total)
        return [following], [total, carries[0].sum(1), joint]

    likelihoods, start = m.exp(own - shift[..., None]), filled(1.0, first.shape) / count
    _, (totals, masses, joints) = graph.scan(step, [start], [likelihoods], len(own))
    joints = joints / totals
    onward = joints[:-1, ..., None] * transitions * likelihoods[1:, :, None]
    # A group's first step must draw the last state of the group before it.
    starts = (
        joints[:1, :, None] * graph.concatenate([joints[-1, -1:], joints[-1, :-1]], 0)[..., None]
    )
    weights = graph.moveaxis(graph.concatenate([starts, onward], 0), 0, 1)
    return (m.log(totals[..., 0]) - m.log(masses) + shift).T.ravel(), weights.reshape(
        -1, count, count
    )


def _log_forward(table: Expr, combine: Callable[..., Expr]) -> tuple[Expr, Expr]:
    """In logs, which keep a state that is all but ruled out, and is later the only way on."""
    size, states, count = table.shape

    def step(carries: Exprs, rows: Exprs) -> tuple[Exprs, Exprs]:
        following = combine((carries[0][:, None] + rows[0]).reshape(count, states), 0)
        total = combine(following)
        return [following - total], [total, carries[0]]

    _, (totals, before) = graph.scan(step, [filled(-math.log(states), (states,))], [table], size)
    joints = (before[..., None] + table).reshape(size, count, states)
    # Backward sampling compares only the oldest element's values, except at the very end.
    peaks = graph.concatenate([joints[:-1].max(1), filled(joints[-1].max(), (1, states))], 0)
    return totals, m.exp(joints - peaks[:, None])


def _backward(joints: Expr, uniforms: Expr) -> Expr:
    """Codes, from each step's weights for its oldest element, in rows, and its new state."""
    size, count, states = joints.shape

    def step(carries: Exprs, rows: Exprs) -> tuple[Exprs, Exprs]:
        # Choosing for every state needs no carry, so the next step waits only for a lookup.
        before = (_category(*rows) * states + np.arange(states) + 0.5) // count
        return [graph.take(before, carries[0])], carries

    last = _category(joints[-1].sum(0), uniforms[-1])
    _, (path,) = graph.scan(step, [last], [joints, uniforms[:-1]], size, reverse=True)
    return path - (path + 0.5) // count * count


def _category(weights: Expr, uniform: Expr) -> Expr:
    edges = weights.cumsum(0)
    return (edges[:-1] <= uniform * edges[-1]).sum(0)
