"""Sets of discrete elements that can all be updated at once, like the black squares of a lattice.

If log f is a polynomial of degree two or less in each element, changing an element changes it by
the distance times the slope at the midpoint. One gradient then serves every element of a set whose
members do not interact. A polynomial that vanishes at a random point vanishes everywhere, so one
such point shows which elements those are.
"""

import numpy as np

from unibayes import graph
from unibayes.dist.energies.energy import Energy, Form

_POLYNOMIAL = {
    *("add", "subtract", "multiply", "times", "negative", "square", "matmul", "sum", "cumsum"),
    *("broadcast", "reshape", "transpose", "slice", "pad", "concatenate"),
}
_POLYNOMIAL_IN_THE_FIRST = {"take", "scatter", "divide"}
_LEAST_ELEMENTS_PER_COLOUR = 4
"""With fewer, the gradients cost more than they save."""
_ELEMENTS_PER_CHUNK = 2**18
_ROUNDING = 1e-10


def is_polynomial(form: Form) -> bool:
    order = graph.topological([form.log_f])
    inside = graph.depends_on(order, [form.x])
    return all(
        node.op in _POLYNOMIAL
        or (node.op in _POLYNOMIAL_IN_THE_FIRST and node.args[1] not in inside)
        or (node.op == "power" and np.all(graph.numbers_of(node.args[1]) == 2))
        for node in order
        if node in inside and node.args
    )


def colours(energy: Energy, rng: np.random.Generator) -> list[np.ndarray] | None:
    """The elements of each set, for a polynomial; None if it has none, or only small ones."""
    elements = energy.space.elements
    if elements < 2 * _LEAST_ELEMENTS_PER_COLOUR:
        return None
    point = rng.uniform(1, 2, (energy.members, elements))
    (log_density,), (slope,) = energy.with_slope(point[None])
    step = min(elements, max(1, _ELEMENTS_PER_CHUNK // point.size))
    colour_of = np.full(elements, -1)
    for start in range(0, elements, step):
        moved = np.arange(start, start + step) % elements
        shifts = (moved[:, None] == np.arange(elements))[:, None]
        log_densities, slopes = energy.with_slope(point + shifts)
        # The trapezoid rule is exact up to degree two, as the midpoint rule is.
        errors = log_densities - log_density - ((slopes + slope) / 2 * shifts).sum(-1)
        if not (np.abs(errors) <= _ROUNDING * (1 + np.abs(log_density))).all():
            return None
        interacts = (np.abs(slopes - slope) > _ROUNDING * np.abs(slope).max()).any(1)
        for element, neighbours in zip(range(start, elements), interacts, strict=False):
            taken = set(colour_of[neighbours].tolist())
            colour_of[element] = min(set(range(len(taken) + 1)) - taken)
        if (colour_of.max() + 1) * _LEAST_ELEMENTS_PER_COLOUR > elements:
            return None
    return [np.flatnonzero(colour_of == colour) for colour in range(colour_of.max() + 1)]
