"""Draws from an unnormalised density: exact if its states can be listed, and else by tempering.

Tempering is sequential Monte Carlo (Del Moral, Doucet and Jasra 2006) on q^(1 - β) f^β. Each member
raises its own β as fast as its weights allow. The weights share the particles out among modes that
no chain could cross between.
"""

import numpy as np

from unibayes.dist.energies.chains import Chains, chains_on
from unibayes.dist.energies.energy import Energy, Space
from unibayes.dist.energies.references import Independent, Reference, StudentReference
from unibayes.errors import ModelError

_ALWAYS_LISTED = 2**20
_MOST_LISTED = 2**25
_SWEEPS_OF_TEMPERING = 50
"""About what it costs, to weigh against listing the states."""
_KEPT_SHARE = 0.7
_STEPS_PER_STAGE = 2
_MOST_STAGES = 300
"""And one more for each element."""
_MOST_SURVEYS = 5
_MOST_STEPS_TO_FORGET = 200
_FARTHEST = 1e30


def particles_for(count: int, space: Space) -> int:
    """How many particles one member needs, to give so many draws."""
    return max(2 * count, 64, 8 * space.elements if space.values is None else 0)


def draw(energy: Energy, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` values for each member, of shape (count, member, element)."""
    space, particles = energy.space, _particles(energy, count)
    table = space.size * energy.members
    is_cheaper = space.size <= _SWEEPS_OF_TEMPERING * space.elements * particles
    with np.errstate(all="ignore"):
        if table <= (_MOST_LISTED if is_cheaper else _ALWAYS_LISTED):
            log_f = np.concatenate(list(energy.of_all_states()))
            require_mass(log_f)
            return space.listed(_chosen(log_f, rng.random((count, energy.members))))
        reference = survey(energy, rng).reference
        chains = chains_on(energy, reference, reference.draw(particles, rng), rng)
        _temper(chains)
        _forget(chains)
        return space.values_of(rng.permutation(chains.states)[:count])


def survey(energy: Energy, rng: np.random.Generator, first: StudentReference | None = None) -> Chains:
    """Chains with tuned moves, whose reference has about the target's centre and spread.

    The search begins at `first`. For a discrete target the reference is uniform, which is sure to
    hold every mode.
    """
    space, count = energy.space, _particles(energy, 0)
    reference: Reference
    if space.values is not None:
        reference = Independent.uniform(space.values, energy.members, space.elements)
        return chains_on(energy, reference, reference.draw(count, rng), rng)
    reference = first or StudentReference.standard(energy.members, space.elements)
    for turn in range(_MOST_SURVEYS):
        chains = chains_on(energy, reference, reference.draw(count, rng), rng)
        _temper(chains)
        for _ in range(2 * _STEPS_PER_STAGE):
            chains.step()
        if not space.is_inside(space.values_of(1.1 * chains.states)).mean() > 0.98:
            raise _no_integral("its mass piles up on a bound, or beyond the largest number")
        previous, reference = reference, StudentReference.fitted(chains.states)
        reach = np.abs(reference.centre - previous.centre) + reference.spread
        if (turn or first) and (reach < 10 * previous.spread).all():
            chains.reference = reference
            chains.refit()
            return chains
    raise _no_integral("its draws spread without limit")


def require_mass(log_f: np.ndarray) -> None:
    if not np.isfinite(log_f.max(0)).all():
        raise ModelError(
            f"The log density is -inf or NaN at all of {len(log_f):,} values that were tried. "
            "Check its parameters, and state its support with `lower`, `upper` or `values`."
        )


def _particles(energy: Energy, count: int) -> int:
    return max(particles_for(count, energy.space), min(1024, 2**14 // energy.members))


def _temper(chains: Chains) -> None:
    """Lead chains from their reference to the target."""
    count, members = chains.log_f.shape
    power = np.zeros(members)
    require_mass(chains.log_f)
    for _ in range(_MOST_STAGES + chains.energy.space.elements):
        log_ratios = chains.log_ratios()
        rise = _largest_rise(log_ratios, 1 - power)
        power = np.where(rise < 1 - power, power + rise, 1.0)
        log_weights = np.where(np.isfinite(log_ratios), rise * log_ratios, -np.inf)
        evenly = (np.arange(count)[:, None] + chains.rng.random(members)) / count
        chains.restart(chains.states[_chosen(log_weights, evenly), np.arange(members)])
        if np.abs(chains.states).max() > _FARTHEST:
            raise _no_integral("its draws spread without limit")
        chains.refit()
        for _ in range(_STEPS_PER_STAGE):
            chains.step(power)
        if (power == 1).all():
            return
    raise _no_integral("tempering never reaches it")


def _largest_rise(log_ratios: np.ndarray, most: np.ndarray) -> np.ndarray:
    """For each member, the greatest power of the ratios that keeps most of the effective size."""
    is_alive = np.isfinite(log_ratios)
    falls = np.where(is_alive, log_ratios.max(0) - log_ratios, 0)

    def is_safe(rise: np.ndarray) -> np.ndarray:
        weights = np.exp(-rise * falls) * is_alive
        return weights.sum(0) ** 2 >= _KEPT_SHARE * is_alive.sum(0) * np.square(weights).sum(0)

    # The logarithm is bisected, from a rise that is too small to harm most of the weights.
    low, high = np.minimum(most, 0.1 / np.quantile(falls, 0.9, 0, method="higher")), most
    for _ in range(10):
        middle = np.sqrt(low) * np.sqrt(high)
        low, high = np.where(is_safe(middle), [middle, high], [low, middle])
    return np.where(is_safe(most), most, low)


def _chosen(log_weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """For each member, the positions at these shares of the way through its weights."""
    edges = np.cumsum(np.exp(log_weights - log_weights.max(0)), 0)
    pairs = zip((edges / edges[-1]).T, shares.T, strict=True)
    return np.stack([np.searchsorted(column, at, "right") for column, at in pairs], 1)


def _forget(chains: Chains) -> None:
    """Run on until the copies that resampling made have parted, as their log densities show."""
    chains.is_tuning = False

    def scores() -> np.ndarray:
        return np.nan_to_num((chains.log_f - chains.log_f.mean(0)) / chains.log_f.std(0))

    first = scores()
    for steps in range(1, _MOST_STEPS_TO_FORGET + 1):
        chains.step()
        if steps >= 5 and (first * scores()).mean() < 0.05:
            return


def _no_integral(sign: str) -> ModelError:
    return ModelError(
        f"The density seems to have no finite integral: {sign}. Check its support, and give the "
        "latents priors that keep it falling in every direction."
    )
