"""The E step and the M step of a model, compiled.

The M step takes the parameters in blocks (Meng and Rubin 1993). A block with a closed form goes to
its mode. The others take one Newton step together (Lange 1995), or a whole optimisation if that
gains too little. No block lowers Q, so no step lowers the objective.
"""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from unibayes import graph
from unibayes.algorithms.optimize.ascent import Ascent
from unibayes.algorithms.optimize.curvature import Curvature
from unibayes.algorithms.optimize.surface import Objective, Surface
from unibayes.density import Unconstrained, log_joint
from unibayes.graph import Expr
from unibayes.language import Latent, Model
from unibayes.passes.conjugacy.elements import used_by
from unibayes.passes.likelihood import Ignored
from unibayes_native.compiler import Program
from unibayes_native.em.closed_forms import QUADRATIC, Form, form_of
from unibayes_native.em.collapse import Alarm, alarms
from unibayes_native.em.maximizers import mode_of
from unibayes_native.em.q_function import Completion
from unibayes_native.target import target_of

Values = dict[str, np.ndarray]

# Above this many coordinates in a block, its Hessian costs more than it saves.
_MOST_FOR_NEWTON = 500
_ROUNDING = 1e-12


class State(NamedTuple):
    """Parameters, and the E step at them."""

    values: Values
    log_density: float
    slots: Values
    collapse: Alarm | None = None


class Steps:
    def __init__(self, model: Model, random: Sequence[str], init: Values) -> None:
        self.completion = whole = Completion(model, random, init)
        self._parameters = whole.parameters
        self._alarms = list(alarms(model, whole.parameters, whole.stand_ins))
        self._reads = [whole.rest, *(alarm.rings for alarm in self._alarms)]
        self._reads += [x for part in whole.hidden for x in part.needs]
        nodes = [x.value for x in whole.parameters]
        self._read = Program(nodes, self._reads)
        self._blocks = _closed_blocks(whole)
        self._numerical = _numerical_block(whole, self._blocks)
        closed = [x for _, block in self._blocks for x in block]
        self.kinds = {
            x.name: "numerical" if x.name in self._numerical else "closed form"
            for x in self._parameters
        }
        if closed:
            q = log_joint(whole.q)
            inputs = [*nodes, *(slot.value for slot in whole.slots)]
            self._slopes = Program(inputs, [q, *graph.gradient(q, nodes)])
        self._elements = _split(np.arange(sum(x.size for x in nodes)), nodes)
        self._spaces: dict[tuple[str, ...], Unconstrained] = {}

    def expect(self, values: Values) -> State:
        """The E step. It also gives the objective, which is -inf where there is no density."""
        if not all(np.isfinite(value).all() for value in values.values()):
            return State(values, -np.inf, {})
        log_density, rings, needs = self._needs(values)
        slots: list[np.ndarray] = []
        for part, arrays in zip(self.completion.hidden, needs, strict=True):
            share, written = part.expect(arrays)
            log_density, slots = log_density + share, [*slots, *written]
        collapse = next((a for a, count in zip(self._alarms, rings, strict=True) if count), None)
        if not np.isfinite(log_density) or not all(np.isfinite(slot).all() for slot in slots):
            return State(values, -np.inf, {}, collapse)
        return State(values, log_density, self._named(slots), collapse)

    def guess(self, values: Values, rng: np.random.Generator, turn: int) -> Values:
        """Slots from a guess at the hidden variables, in place of a first E step."""
        pairs = zip(self.completion.hidden, self._needs(values)[2], strict=True)
        return self._named([x for part, needs in pairs for x in part.guess(needs, rng, turn)])

    def maximize(self, values: Values, slots: Values) -> Values:
        """The M step."""
        values, refused = self._by_formulas(values, slots) if self._blocks else (values, [])
        left = tuple(sorted({*self._numerical, *refused}))
        return self._by_ascent(values, slots, left) if left else values

    def unflattened(self, flat: np.ndarray) -> Values:
        """The parameters, from their values end to end."""
        return {x.name: flat[at] for x, at in zip(self._parameters, self._elements, strict=True)}

    def _needs(self, values: Values) -> tuple[float, list[np.ndarray], list[list[np.ndarray]]]:
        arrays = iter(_split(self._read(self._flat(values)), self._reads))
        rest, rings = float(next(arrays)), [next(arrays) for _ in self._alarms]
        return rest, rings, [[next(arrays) for _ in x.needs] for x in self.completion.hidden]

    def _named(self, slots: Sequence[np.ndarray]) -> Values:
        return {x.name: slot for x, slot in zip(self.completion.slots, slots, strict=True)}

    def _flat(self, values: Values, *more: np.ndarray) -> np.ndarray:
        return np.concatenate([*(values[x.name] for x in self._parameters), *more], axis=None)

    def _by_formulas(self, values: Values, slots: Values) -> tuple[Values, list[str]]:
        """New values, and the names of those whose mode is outside their support."""
        point, refused = self._flat(values, *slots.values()), []
        elements_of = dict(zip(self._parameters, self._elements, strict=True))
        best = self._slopes(point)
        for form, block in self._blocks:
            elements = [elements_of[x] for x in block]
            at = np.concatenate(elements, axis=None) if form == QUADRATIC else elements[0]

            def slope(x: np.ndarray, at: np.ndarray = at) -> np.ndarray:
                point[at] = x
                return self._slopes(point)[1 + at]

            before = point[at]
            point[at] = mode_of(form, before, best[1 + at], slope)
            if (found := self._slopes(point))[0] > best[0] - _ROUNDING * (1 + abs(best[0])):
                best = found
            else:
                point[at] = before
                refused += [x.name for x in block]
        return self.unflattened(point), refused

    def _by_ascent(self, values: Values, slots: Values, names: tuple[str, ...]) -> Values:
        q, given = self.completion.q, values | slots
        if names not in self._spaces:
            self._spaces[names] = Unconstrained(q, names)
        space = self._spaces[names]
        target = target_of(q, names, jacobian=False)
        objective = Objective(
            partial(target.value_and_grad, fixed=given), partial(target.hessian, fixed=given)
        )
        surface = Surface.of(objective, space)
        x = space.unconstrain(given)
        log_density, slope = surface.value_and_grad(x)
        if log_density == -np.inf:
            return values
        if is_small := space.size <= _MOST_FOR_NEWTON:
            step, gain = Curvature(surface, x, log_density).newton_step(slope)
            if gain < _ROUNDING * (1 + abs(log_density)):
                return values
            if surface.log_density(x + step) > log_density + gain / 2:
                return values | space.constrain(x + step, given)
        return values | space.constrain(Ascent(surface, x, with_hessian=is_small).x, given)


def _closed_blocks(whole: Completion) -> list[tuple[Form, list[Latent]]]:
    """Means come first, and together where they can, so that spreads are taken about new means."""

    def form(block: list[Latent]) -> Form | None:
        priors = [x.prior for x in block if not isinstance(x.prior, Ignored)]
        found = form_of(block, whole.terms, priors)
        is_wide = found == QUADRATIC and sum(x.value.size for x in block) > _MOST_FOR_NEWTON
        return None if is_wide else found

    blocks: list[tuple[Form, list[Latent]]] = []
    for latent in whole.parameters:
        if not latent.value.size or (own := form([latent])) is None:
            continue
        mates = (b for kind, b in blocks if kind == own == QUADRATIC and form([*b, latent]))
        if (block := next(mates, None)) is not None:
            block.append(latent)
        else:
            blocks.append((own, [latent]))
    return sorted(blocks, key=lambda block: block[0] != QUADRATIC)


def _numerical_block(whole: Completion, blocks: list[tuple[Form, list[Latent]]]) -> list[str]:
    """Those with no closed form, and the scales beside them, as a gamma's rate is to its shape.

    Such pairs are so correlated that taking turns would zigzag.
    """
    closed = {x: form for form, block in blocks for x in block}
    names = [x.name for x in whole.parameters if x not in closed]
    for law in whole.terms:
        used = [] if isinstance(law, Expr) else used_by(law._expressions(), whole.parameters)
        if any(x not in closed for x in used):
            names += [x.name for x in used if x in closed and closed[x].kind == "power"]
    return names


def _split(flat: np.ndarray, nodes: Sequence[Expr]) -> list[np.ndarray]:
    ends = accumulate(x.size for x in nodes)
    return [flat[end - x.size : end].reshape(x.shape) for x, end in zip(nodes, ends, strict=True)]
