"""Run NumPyro's own NUTS, alone or within its discrete Gibbs sampler.

One chain is compiled, kept for the next run, and called on threads.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from numpyro import handlers, infer

from unibayes.extend import (
    NUTS,
    Context,
    Draws,
    Gibbs,
    Model,
    Starts,
    graph,
    per_model,
)
from unibayes_numpyro.discrete import WithCodes
from unibayes_numpyro.to_numpyro import Translation

_STATISTICS = {
    "energy": "energy",
    "acceptance_rate": "accept_prob",
    "step_size": "adapt_state.step_size",
    "n_steps": "num_steps",
    "diverging": "diverging",
}


def run(model: Model, request: NUTS | Gibbs, context: Context) -> Draws:
    context.require_no_executor("The back end 'numpyro'")
    rngs = context.generators(request.chains)
    points = context.starts or Starts(model).draw(rngs, context.init)
    nuts = NUTS(**request.settings)
    translation, run_chain = _compile(
        model, nuts.tune, nuts.draws, nuts.target_accept, nuts.max_depth
    )
    given = {latent.value: points[latent.name] for latent in model.latents}
    starts = graph.evaluate_many(list(translation.starts.values()), given, request.chains)

    def draw(chain: int) -> Any:
        start = {name: value[chain] for name, value in zip(translation.starts, starts, strict=True)}
        with jax.enable_x64(True):  # Each thread must enter it.
            result = jax.device_get(run_chain(np.int64(rngs[chain].integers(2**63)), start))
        context.progress.advance(1)
        return result

    with context.progress.task(f"{model.name}: {request.name}, chains", request.chains):
        chains = context.map(draw, range(request.chains))
    values, stats = jax.tree.map(lambda *parts: np.stack(parts), *chains)
    if isinstance(request, Gibbs):
        del stats["energy"]  # The discrete steps change it too, so it says nothing of NUTS.
    stats["n_steps"] = stats["n_steps"].astype(np.int64)
    stats["tree_depth"] = np.log2(stats["n_steps"]).astype(np.int64) + 1
    stats["reached_max_treedepth"] = stats["n_steps"] >= 2**nuts.max_depth - 1
    return Draws(values, stats, notes=list(translation.notes.values()))


@per_model
def _compile(
    model: Model, tune: int, draws: int, target_accept: float, max_depth: int
) -> tuple[Translation, Callable[..., Any]]:
    """`MCMC.run` compiles at every call, so the whole of it is traced once instead."""
    translation = WithCodes(model)
    is_mixed = any(latent.is_discrete for latent in model.latents)
    fields = {name: "hmc_state." * is_mixed + field for name, field in _STATISTICS.items()}

    def run_chain(seed: Any, start: dict[str, Any]) -> Any:
        kernel = infer.NUTS(
            translation,
            target_accept_prob=target_accept,
            max_tree_depth=max_depth,
            init_strategy=infer.init_to_value(values=start),
        )
        if is_mixed:
            kernel = infer.DiscreteHMCGibbs(kernel)
        mcmc = infer.MCMC(kernel, num_warmup=tune, num_samples=draws, progress_bar=False)
        codes = {name: start[name].astype(int) for name in translation.codes}
        mcmc.run(
            jax.random.key(seed), init_params=codes or None, extra_fields=tuple(fields.values())
        )
        samples, extra = mcmc.get_samples(), mcmc.get_extra_fields()
        values = {latent.name: samples[latent.name] for latent in model.latents}
        return values, {name: extra[field] for name, field in fields.items()}

    with jax.enable_x64(True):
        # A dry run, to learn the sample sites.
        jax.eval_shape(
            handlers.substitute(handlers.seed(translation, 0), substitute_fn=infer.init_to_feasible)
        )
        shapes = {
            name: jax.ShapeDtypeStruct(x.shape, float) for name, x in translation.starts.items()
        }
        return translation, jax.jit(run_chain).lower(np.int64(0), shapes).compile()
