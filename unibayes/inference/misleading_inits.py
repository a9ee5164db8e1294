"""Guard against starting values from which chains could end in a mode that holds no mass.

An init in the call is always obeyed, and so is one in the model that marks a mode. Any other in the
model is only a rough guess, made before the data were seen.
"""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from unibayes.algorithms.modes.ascent import ascend
from unibayes.algorithms.modes.log_concave import is_log_concave
from unibayes.algorithms.modes.relabelled import may_have_labels
from unibayes.algorithms.modes.search import SEARCH_STREAM, Landscape, search_modes
from unibayes.cache import per_model
from unibayes.density.starts import Starts, given_starts
from unibayes.engine import Context, Draws
from unibayes.engine.compiler import values_and_grads
from unibayes.inference.mode_starts import as_smooth
from unibayes.language import Latent, Model
from unibayes.results import Problem

_KEY = "inits_set_aside"
_NOTE = "the model's inits were set aside, since they could lead to a mode that holds no mass"
_TRIES = 2
_ROUNDS, _TOLERANCE = 300, 1e-3
_SAME_HEIGHT, _NEAR = 1.0, 5.0  # In log density, and in standard deviations.


def guarding_inits(run: Callable[[Model, Context], Draws], model: Model, context: Context) -> Draws:
    traps, checkpoint = _Traps.of(model, context), context.checkpoint
    if checkpoint is not None and checkpoint.origin is not None:
        sets_aside = _KEY in checkpoint.origin
    else:
        sets_aside = traps is not None and not context.init and traps.is_a_risky_guess(model)
    if sets_aside:
        if checkpoint is not None:
            checkpoint.plan[_KEY] = np.array(True)
        # Only the inits may have led the search to that mode, and another search could miss it.
        init = traps.only_mode(model) if traps else None
        draws = run(_without_inits(model), dataclasses.replace(context, init=init))
        draws = dataclasses.replace(draws, notes=[*draws.notes, _NOTE])
    else:
        draws = run(model, context)
    problems = traps.problems(draws) if traps else ()
    return dataclasses.replace(draws, problems=[*draws.problems, *problems])


@dataclass(frozen=True, eq=False)
class _Traps:
    """A search from the inits and from elsewhere, which found a mode without mass above them."""

    found: Landscape
    starts: np.ndarray
    """A few points that have the inits."""

    @classmethod
    def of(cls, model: Model, context: Context) -> "_Traps | None":
        given = given_starts(model, context.init)
        if not given or any(model.latent(x).is_discrete for x in given) or is_log_concave(model):
            return None
        if (smooth := as_smooth(_without_inits(model))) is None:
            return None
        *rngs, rng = context.generators(_TRIES + 1, stream=SEARCH_STREAM)
        starts = smooth.space.unconstrain(Starts(model).draw(rngs, context.init))
        found = search_modes(smooth.density, smooth.space, rng, known=starts, cores=context.cores)
        if found.has_one_basin or found.is_outweighed:
            return None
        traps, lowest = cls(found, starts), values_and_grads(smooth.density, starts)[0].min()
        return traps if np.any(traps._heights(has_mass=False) > lowest - _SAME_HEIGHT) else None

    def is_a_risky_guess(self, model: Model) -> bool:
        found = self.found
        given = np.r_[tuple(found.space.slices[name] for name in given_starts(model, None))]
        gaps = [np.abs((self.starts[0] - x.loc) / x.widths)[given].max() for x in found.modes]
        may_choose = self.only_mode(model) is None
        return bool(min(gaps) > _NEAR and (not may_choose or self._lead_astray(self.starts).all()))

    def only_mode(self, model: Model) -> dict[str, np.ndarray] | None:
        """The latents at the mode that holds the mass, unless there are several to choose from."""
        if len(self.found.weighty) > 1 or may_have_labels(model):
            return None
        values = self.found.space.constrain(self.found.modes[0].loc[None])
        return {name: x[0] for name, x in values.items()}

    def problems(self, draws: Draws) -> Iterator[Problem]:
        space, heaviest = self.found.space, self.found.modes[0]
        ends = space.unconstrain({name: x[:, -1] for name, x in draws.values.items()})
        if (astray := self._lead_astray(ends)).any():
            apart = np.abs(ends[astray.argmax()] - heaviest.loc) / heaviest.widths
            cause = f"{astray.sum()} of the chains went from the inits to a mode that holds no mass"
            yield Problem(space.labels[apart.argmax()], cause, "Leave out `init=`")

    def _lead_astray(self, points: np.ndarray) -> np.ndarray:
        """Modes are told by their heights, which a relabelling keeps."""
        reached = ascend(self.found.density, points, _ROUNDS, _TOLERANCE).log_density[:, None]
        to_mass, to_none = (np.abs(reached - self._heights(x)).min(1) for x in (True, False))
        return to_none < np.minimum(to_mass, _SAME_HEIGHT)

    def _heights(self, has_mass: bool) -> np.ndarray:
        weighty = set(map(id, self.found.weighty))
        return np.array([x.log_density for x in self.found.modes if (id(x) in weighty) == has_mass])


@per_model
def _without_inits(model: Model) -> Model:
    if all(latent.init is None for latent in model.latents):
        return model
    return model.with_sites(
        [dataclasses.replace(x, init=None) if isinstance(x, Latent) else x for x in model.sites]
    )
