"""Many Markov chains in step, on q^(1 - β) f^β, which leads from a reference q to the target f.

Each step is reversible, since it makes reversible moves in a random order. The standard errors of
contrastive divergence rest on that.
"""

import math

import numpy as np

from unibayes.dist.energies.colouring import colours, is_polynomial
from unibayes.dist.energies.energy import Energy
from unibayes.dist.energies.references import Independent, Reference, StudentReference, apply

Power = float | np.ndarray
"""β, for all the members or for each."""

_LEAPFROGS = 4
_ACCEPTANCE = 0.7


class Chains:
    """The `states` of the chains, and the target's log density `log_f` at each."""

    reference: Reference

    def __init__(
        self, energy: Energy, reference: Reference, states: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.energy, self.reference, self.rng = energy, reference, rng
        self.is_tuning = True
        self.restart(states)

    def restart(self, states: np.ndarray) -> None:
        """Go on from other states, or from the same ones once the target has changed."""
        self.states = np.array(states, dtype=float, order="C")
        self.log_f = self.energy(self.states)

    def log_ratios(self) -> np.ndarray:
        """log f - log q."""
        return self.log_f - self.reference(self.states)

    def step(self, power: Power = 1.0) -> None:
        raise NotImplementedError

    def refit(self) -> None:
        """Suit the moves to the present spread of the states."""


def chains_on(
    energy: Energy, reference: Reference, states: np.ndarray, rng: np.random.Generator
) -> Chains:
    if isinstance(reference, Independent):
        return Sweeps(energy, reference, states, rng)
    return Trajectories(energy, reference, states, rng)


class Sweeps(Chains):
    """Discrete chains, whose reference is uniform.

    A step offers each element another value, by Barker's rule, which for two values is a Gibbs
    update. It also offers to reverse the order of the values in all elements at once, which is the
    one move between the two phases of a magnet.
    """

    def __init__(
        self, energy: Energy, reference: Independent, states: np.ndarray, rng: np.random.Generator
    ) -> None:
        super().__init__(energy, reference, states, rng)
        self._values, self._is_polynomial = reference.values, is_polynomial(energy.form)
        self._colours: list[np.ndarray] | None = None
        self._coloured_at: object = None

    def step(self, power: Power = 1.0) -> None:
        if self._is_polynomial and self._coloured_at is not self.energy.settings:
            self._colours, self._coloured_at = colours(self.energy, self.rng), self.energy.settings
        first, second = self._sweep, self._mirror
        for move in (first, second) if self.rng.random() < 0.5 else (second, first):
            move(power)

    def log_ratios(self) -> np.ndarray:
        return self.log_f + self.energy.space.elements * math.log(len(self._values))

    def _mirror(self, power: Power) -> None:
        self._offer(self.states, _mirrored(self._values, self.states), power)

    def _sweep(self, power: Power) -> None:
        rounds = math.ceil(math.log2(len(self._values)))
        if self._colours is None:
            for element in self.rng.permutation([*range(self.energy.space.elements)] * rounds):
                part = self.states[..., element : element + 1]
                self._offer(part, self._others(self._values, part), power)
            return
        for colour in self.rng.permutation([*range(len(self._colours))] * rounds):
            elements = self._colours[colour]
            old = self.states.take(elements, -1)
            new = self._others(self._values, old)
            self.states[..., elements] = (old + new) / 2
            gains = (new - old) * self.energy.with_slope(self.states)[1].take(elements, -1)
            odds = np.exp(-np.asarray(power)[..., None] * gains)
            self.states[..., elements] = np.where(
                self.rng.random(old.shape) * (1 + odds) < 1, new, old
            )
        self.log_f = self.energy(self.states)

    def _offer(self, part: np.ndarray, new: np.ndarray, power: Power) -> None:
        """Try other values in a view of the states."""
        old = part.copy()
        part[...] = new
        log_f = self.energy(self.states)
        # A state of no mass gives NaN here, and takes any offer.
        is_refused = power * (log_f - self.log_f) < self.rng.logistic(size=log_f.shape)
        np.copyto(part, old, where=is_refused[..., None])
        self.log_f = np.where(is_refused, self.log_f, log_f)

    def _others(self, values: np.ndarray, old: np.ndarray) -> np.ndarray:
        """Values a distance off on a ring, with short distances as likely as long ones."""
        if len(values) == 2:
            return _mirrored(values, old)
        distances = (len(values) ** self.rng.random(old.shape)).astype(int)
        shifts = self.rng.choice([-1, 1], old.shape) * distances
        return values[(values.searchsorted(old) + shifts) % len(values)]


def _mirrored(values: np.ndarray, x: np.ndarray) -> np.ndarray:
    if len(values) == 2:
        return np.where(x == values[0], values[1], values[0])
    return values[::-1][values.searchsorted(x)]


class Trajectories(Chains):
    """Continuous chains.

    A step is a short Hamiltonian trajectory, and an offer of a fresh draw from the reference, which
    can cross between modes. Each chain draws its own step size, so none is stuck on a steep wall.
    """

    reference: StudentReference

    def __init__(
        self, energy: Energy, reference: StudentReference, states: np.ndarray, rng: np.random.Generator
    ) -> None:
        super().__init__(energy, reference, states, rng)
        self.root = reference.root
        self.step_size = np.full(energy.members, energy.space.elements**-0.25)

    def refit(self) -> None:
        self.root = StudentReference.fitted(self.states).root

    def step(self, power: Power = 1.0) -> None:
        first, second = self._jump, self._glide
        for move in (first, second) if self.rng.random() < 0.5 else (second, first):
            move(power)

    def _jump(self, power: Power) -> None:
        states = self.reference.draw(len(self.states), self.rng)
        log_f = self.energy(states)
        self._offer(states, log_f, power * (log_f - self.reference(states) - self.log_ratios()))

    def _glide(self, power: Power) -> None:
        sizes = (self.step_size * np.exp(self.rng.uniform(-2, 0.5, self.log_f.shape)))[..., None]
        states, momenta = self.states, self.rng.standard_normal(self.states.shape)
        log_f, log_density, force = self._log_density_and_force(states, power)
        before = log_density - 0.5 * np.square(momenta).sum(-1)
        for leap in range(_LEAPFROGS):
            momenta += (1 if leap else 0.5) * sizes * force
            moved = states + sizes * apply(self.root, momenta)
            states = np.where(np.isfinite(moved), moved, states)  # Its energy will refuse it.
            log_f, log_density, force = self._log_density_and_force(states, power)
        after = log_density - 0.5 * np.square(momenta + 0.5 * sizes * force).sum(-1)
        is_taken = self._offer(states, log_f, after - before)
        if self.is_tuning:
            # A member with few chains learns from the other members too.
            rate = (is_taken.sum(0) + 30 * is_taken.mean()) / (len(is_taken) + 30)
            self.step_size *= np.exp(2 * (rate - _ACCEPTANCE))

    def _log_density_and_force(self, states: np.ndarray, power: Power) -> list[np.ndarray]:
        log_f, slope = self.energy.with_slope(states)
        log_density, power = log_f, np.asarray(power)
        if (power < 1).any():
            log_q, pull = self.reference.with_slope(states)
            log_density, slope = (
                log_q + power * (log_f - log_q),
                pull + power[..., None] * (slope - pull),
            )
        return [log_f, log_density, apply(self.root.swapaxes(1, 2), slope)]

    def _offer(self, states: np.ndarray, log_f: np.ndarray, gain: np.ndarray) -> np.ndarray:
        is_taken = gain > -self.rng.standard_exponential(gain.shape)
        self.states = np.where(is_taken[..., None], states, self.states)
        self.log_f = np.where(is_taken, log_f, self.log_f)
        return is_taken
