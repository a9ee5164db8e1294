"""Undo label switching, so that each component of a mixture means one thing in every draw."""

import dataclasses

from unibayes.algorithms.modes.label_switching import Symmetry
from unibayes.dist import Mixture
from unibayes.engine import Draws
from unibayes.language import Model

_NOTE = "components of a mixture traded labels, so they were put in order in each draw"


def in_one_labelling(model: Model, draws: Draws) -> Draws:
    """Only trades that leave the density exactly as it is are undone."""
    mixtures = [x for x in model.observed if isinstance(x.distribution, Mixture)]
    if not mixtures or draws.interrupted or any(x.ordered or x.is_discrete for x in model.latents):
        return draws
    symmetry = Symmetry(model, draws.values, fold=False)
    for mixture in mixtures:
        symmetry.fold_switched(mixture)
    if not symmetry.is_folded:
        return draws
    values = {**draws.values, **symmetry.draws}
    return dataclasses.replace(draws, values=values, notes=[*draws.notes, _NOTE])
