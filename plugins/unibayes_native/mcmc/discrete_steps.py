"""Random-walk Metropolis steps for discrete latents, one element at a time."""

import math
from typing import NamedTuple

import numpy as np

from unibayes_native.loops.intrinsics import run_program
from unibayes_native.target import Target

ELEMENT_ACCEPTANCE = 0.44


class Density(NamedTuple):
    """A target's `value_program`, with scratch space of its own."""

    address: int
    table: np.ndarray
    out: np.ndarray

    @classmethod
    def of(cls, target: Target) -> "Density":
        return cls(target.value_program.address, target.value_program.new_table(), np.zeros(2))


class Jumps(NamedTuple):
    elements: np.ndarray
    """Positions in the packed state."""
    log_widths: np.ndarray

    @classmethod
    def of(cls, target: Target, names: list[str]) -> "Jumps":
        elements = np.array([i for name in names for i in target.positions[name]], dtype=np.int64)
        return cls(elements, np.zeros(len(elements)))


def log_density(density: Density, x: np.ndarray) -> float:
    run_program(density.address, density.table, x, density.out)
    return density.out[0] + density.out[1]


def chance_of(log_ratio: float) -> float:
    """min(1, ratio); zero if the ratio is NaN or the density infinite."""
    return math.exp(min(log_ratio, 0.0)) if log_ratio < math.inf else 0.0


def try_element(
    density: Density, x: np.ndarray, lp: float, element: int, value: float, rng: np.random.Generator
) -> tuple[float, float]:
    """Accept or reject a symmetric move of one element. Gives the new lp, and the move's chance."""
    old, x[element] = x[element], value
    proposed = log_density(density, x)
    chance = chance_of(proposed - lp)
    if rng.random() < chance:
        return proposed, chance
    x[element] = old
    return lp, chance


def jump_each(
    density: Density, x: np.ndarray, lp: float, jumps: Jumps, rng: np.random.Generator, gain: float
) -> float:
    """Propose ±(1 + a geometric count) for each element. `gain` tunes the widths. Gives lp."""
    for k in range(len(jumps.elements)):
        element = jumps.elements[k]
        size = 1 + np.floor(-math.log1p(-rng.random()) * math.exp(jumps.log_widths[k]))
        value = x[element] + size if rng.random() < 0.5 else x[element] - size
        lp, chance = try_element(density, x, lp, element, value, rng)
        # The floor keeps some steps of two or more, which can cross a gap in the support.
        jumps.log_widths[k] = max(jumps.log_widths[k] + gain * (chance - ELEMENT_ACCEPTANCE), -0.5)
    return lp
