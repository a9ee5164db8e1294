"""What surrounds a run of Markov chains, on any back end: coordinates, modes and length."""

import dataclasses
from functools import partial
from typing import Any

from unibayes.density.starts import given_starts
from unibayes.engine import NUTS, Backend, Context, Draws, Gibbs, Metropolis
from unibayes.inference.collapsing import begin_collapsed, drawn_back
from unibayes.inference.coordinates import Choice, choose_coordinates
from unibayes.inference.misleading_inits import guarding_inits
from unibayes.inference.mode_shares import in_due_shares
from unibayes.inference.mode_starts import find_modes_to_start_in
from unibayes.inference.one_labelling import in_one_labelling
from unibayes.inference.reruns import until_ess, until_mixed, with_shorter_steps_if_needed
from unibayes.inference.rewritten import checked, restored, with_starts_carried
from unibayes.inference.white_noise import with_white_noise, without_white_noise
from unibayes.language import Model
from unibayes.passes.learnt_shapes import without_learnt_shapes
from unibayes.passes.reparameterize import Reparameterized
from unibayes.passes.rewrite import Rewrite

ChainRequest = NUTS | Metropolis | Gibbs


def run_chains(backend: Backend, model: Model, request: ChainRequest, context: Context) -> Draws:
    return guarding_inits(partial(_run_chains, backend, request), model, context)


def _run_chains(backend: Backend, request: ChainRequest, model: Model, context: Context) -> Draws:
    smaller = without_learnt_shapes(model) if isinstance(request, NUTS) else Rewrite(model, model)
    smaller, context = begin_collapsed(smaller, context)
    model = smaller.model
    # One who asks for Gibbs with no discrete latent wants the model's conjugacy, and a user's
    # proposal is in the user's latents.
    is_mixed = any(latent.is_discrete for latent in model.latents)
    if isinstance(request, Gibbs) != is_mixed or getattr(request, "proposal", None):
        choice = Choice(Reparameterized.identity(model))
    else:
        choice = choose_coordinates(model, context, keeps_outcomes=backend.name != "native")
    change = choice.change
    given = given_starts(model, context.init)
    context = with_starts_carried(change, request.chains, context, choice.visited)
    context = dataclasses.replace(context, paused=[])
    is_placed = any(name in given for name in choice.forms)
    spared = frozenset() if is_placed else choice.white
    sampled, context = without_white_noise(change.model, spared, context)
    found = None if is_placed else find_modes_to_start_in(sampled, context, choice.whitening)
    if found:
        context = dataclasses.replace(context, starts=found.starts(request.chains, context))
    count = len(found.modes) if found else 1

    def run(request: Any) -> Draws:
        in_each_mode = dataclasses.replace(request, chains=count * request.chains)
        draws = checked(sampled, backend.run(sampled, in_each_mode, context), backend)
        return in_due_shares(found, draws, request.chains, context) if found else draws

    def finish(draws: Draws) -> Draws:
        draws = with_white_noise(change.model, draws, context)
        draws = in_one_labelling(model, restored(change, draws, context))
        return drawn_back(smaller, draws, context)

    if isinstance(request, Metropolis):
        draws = finish(run(request))
    elif isinstance(request, Gibbs):
        draws = until_mixed(run, request, finish)
    else:
        is_final = context.checkpoint or getattr(backend, "splits_steps", False)
        nuts = run if is_final else with_shorter_steps_if_needed(run)
        if request.target_ess:
            draws = until_ess(lambda longer: finish(nuts(longer)), request)
        else:
            draws = until_mixed(nuts, request, finish)
    notes = [f"{name!r} was sampled in {form} coordinates" for name, form in choice.forms.items()]
    attrs = {"coordinates": choice.forms} if choice.forms else {}
    return dataclasses.replace(draws, notes=[*draws.notes, *notes], attrs={**draws.attrs, **attrs})
