"""What surrounds a run of Markov chains, on any back end: coordinates, modes and length."""

import contextlib
import dataclasses
import functools
import tempfile
from pathlib import Path
from typing import Any

from unibayes.engine import NUTS, Backend, Checkpoint, Context, Draws, Gibbs, Metropolis
from unibayes.inference.coordinates import Choice, choose_coordinates
from unibayes.inference.mode_shares import in_due_shares
from unibayes.inference.mode_starts import find_modes_to_start_in
from unibayes.inference.reruns import until_clean, until_ess
from unibayes.inference.rewritten import checked, restored, with_starts_carried
from unibayes.language import Model
from unibayes.passes.reparameterize import Reparameterized

ChainRequest = NUTS | Metropolis | Gibbs


def run_chains(backend: Backend, model: Model, request: ChainRequest, context: Context) -> Draws:
    # Gibbs needs the model's conjugacy, and a user's proposal is in the user's latents.
    if isinstance(request, Gibbs) or getattr(request, "proposal", None):
        choice = Choice(Reparameterized.identity(model))
    else:
        choice = choose_coordinates(model, context.checkpoint)
    change = choice.change
    context = with_starts_carried(change, request.chains, context)
    found = None if context.starts else find_modes_to_start_in(change.model, context)
    if found:
        context = dataclasses.replace(context, starts=found.starts(request.chains, context))
    count = len(found.modes) if found else 1

    def run(request: Any, context: Context = context) -> Draws:
        in_each_mode = dataclasses.replace(request, chains=count * request.chains)
        draws = checked(change.model, backend.run(change.model, in_each_mode, context), backend)
        if found and count > 1:
            draws = in_due_shares(found, draws, request.chains, context)
        if found:
            draws = dataclasses.replace(draws, problems=[*draws.problems, *found.problems])
        return restored(change, draws, context)

    if not isinstance(request, NUTS):
        draws = run(request)
    elif NUTS not in getattr(backend, "resumable", ()):
        clean = functools.partial(until_clean, run)
        draws = until_ess(clean, request) if request.target_ess else clean(request)
    elif request.target_ess:
        with _resumable(context) as kept:
            draws = until_ess(functools.partial(run, context=kept), request)
    else:
        draws = run(request)
    notes = [f"{name!r} was sampled in {form} coordinates" for name, form in choice.forms.items()]
    attrs = {"coordinates": choice.forms} if choice.forms else {}
    return dataclasses.replace(draws, notes=[*draws.notes, *notes], attrs={**draws.attrs, **attrs})


@contextlib.contextmanager
def _resumable(context: Context) -> Any:
    """The context with a checkpoint, so that a longer run goes on from a shorter one."""
    if context.checkpoint is not None:
        yield context
        return
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Checkpoint(Path(folder) / "run", {})) as checkpoint,
    ):
        yield dataclasses.replace(context, checkpoint=checkpoint)
