"""Gibbs sampling (Geman and Geman 1984), with each latent's step derived from the model.

A sweep draws the conjugate and the finite discrete latents from their full conditionals, moves any
other discrete latent by a random walk, and then moves all that is left by one transition of NUTS.
Conjugate latents under a learnt shape are integrated out of the sweep, and drawn afterwards.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from unibayes.cache import per_model
from unibayes.engine import Context, Draws
from unibayes.engine.requests import NUTS, Gibbs
from unibayes.inference.collapsing import begin_collapsed, drawn_back
from unibayes.language import Model
from unibayes_native.compiler import Program
from unibayes_native.loops.entry import entry
from unibayes_native.loops.intrinsics import run_program
from unibayes_native.mcmc.discrete_steps import Density, Jumps, jump_each, log_density
from unibayes_native.mcmc.driver import sample
from unibayes_native.mcmc.full_conditionals import Update, exact_updates, steps_of
from unibayes_native.mcmc.leapfrog import Workspace, copy
from unibayes_native.mcmc.learnt_shapes import collapsed, drawn_exactly, near_an_edge
from unibayes_native.mcmc.metric import Metric
from unibayes_native.mcmc.nuts import NutsChain
from unibayes_native.mcmc.tree import transition
from unibayes_native.target import Target, target_of

_PILOT = Gibbs(chains=1, tune=100, draws=100)
_MOST_NEAR_AN_EDGE = 0.01


def run(model: Model, request: Gibbs, context: Context) -> Draws:
    smaller, context = begin_collapsed(collapsed(model), context)
    draws = drawn_back(smaller, _sample_unrounded(smaller.model, request, context), context)
    steps = dict.fromkeys(draws.values, "conjugate") | draws.attrs["steps"]
    return dataclasses.replace(draws, attrs={"steps": steps})


def _sample_unrounded(model: Model, request: Gibbs, context: Context) -> Draws:
    """Where the chains meet rounding that the pilot did not, they begin again."""
    inexact = _too_near_an_edge(model, context)
    draws = _sample(model, request, context, inexact)
    while not draws.interrupted and (more := near_an_edge(model, draws, _MOST_NEAR_AN_EDGE)):
        inexact |= more
        afresh = dataclasses.replace(context, checkpoint=None, paused=None)
        draws = _sample(model, request, afresh, inexact)
    return draws


def _sample(model: Model, request: Gibbs, context: Context, inexact: frozenset[str]) -> Draws:
    steps = _plan(model, inexact).steps
    free = [name for name, step in steps.items() if step == "nuts"]
    draws = sample(GibbsChain, model, request, context, free, inexact)
    return dataclasses.replace(draws, attrs={"steps": steps})


def _too_near_an_edge(model: Model, context: Context) -> frozenset[str]:
    """The latents whose exact draws would be rounded, by a pilot run. NUTS moves their logs."""
    checkpoint = context.checkpoint
    if checkpoint is not None and checkpoint.origin is not None:
        return frozenset(map(str, checkpoint.origin.get("inexact", ())))
    if not drawn_exactly(model, _plan(model, frozenset()).steps):
        return frozenset()
    starts = context.starts and {name: x[:1] for name, x in context.starts.items()}
    pilot = Context(context.seed, init=context.init, starts=starts)
    inexact = near_an_edge(model, _sample(model, _PILOT, pilot, frozenset()))
    if checkpoint is not None:
        checkpoint.plan["inexact"] = np.array(sorted(inexact), dtype=str)
    return inexact


class Plan:
    """Each latent's step, and two programs for each exact one: its gammas' shapes, and its draw."""

    def __init__(self, model: Model, inexact: frozenset[str]) -> None:
        self.updates = exact_updates(model, inexact)
        self.steps = steps_of(model, self.updates)
        target = target_of(model, [name for name, step in self.steps.items() if step == "nuts"])
        self.programs = [self._compile(target, update) for update in self.updates]

    @staticmethod
    def _compile(target: Target, update: Update) -> tuple[Program, Program]:
        shapes, *values = target.space.in_coordinates([update.shapes, *update.values])
        noise = [update.gammas, update.normals, update.uniforms]
        return Program(target.inputs, [shapes]), Program([*target.inputs, *noise], values)


_plan = per_model(Plan)


class Sweep(NamedTuple):
    programs: np.ndarray
    """For each exact step: the address and the table's address of its two programs."""
    counts: np.ndarray
    """For each exact step: its gammas, normals and uniforms, and where its elements end."""
    elements: np.ndarray
    """Where the steps' outputs go in the packed state."""
    out: np.ndarray
    noise_start: int
    density: Density
    jumps: Jumps


def _draw_exactly(sweep: Sweep, x: np.ndarray, rng: np.random.Generator) -> None:
    noise, first = x[sweep.noise_start :], 0
    for k in range(len(sweep.programs)):
        gammas, normals, uniforms, last = (
            sweep.counts[k, 0],
            sweep.counts[k, 1],
            sweep.counts[k, 2],
            sweep.counts[k, 3],
        )
        run_program(sweep.programs[k, 0], sweep.programs[k, 1], x, sweep.out)
        for i in range(gammas):
            noise[i] = rng.standard_gamma(sweep.out[i]) if sweep.out[i] > 0 else np.nan
        for i in range(normals):
            noise[gammas + i] = rng.standard_normal()
        for i in range(uniforms):
            noise[gammas + normals + i] = rng.random()
        run_program(sweep.programs[k, 2], sweep.programs[k, 3], x, sweep.out)
        for i in range(first, last):
            x[sweep.elements[i]] = sweep.out[i - first]
        first = last


@entry
def _sweeps(
    sweep: Sweep,
    address: int,
    w: Workspace,
    metric: Metric,
    step: np.ndarray,
    rng: np.random.Generator,
    max_depth: int,
    is_tuning: bool,
    budget: int,
    points: np.ndarray,
    stats: np.ndarray,
) -> int:
    """As `tree.transitions`, with the other steps before each; a kept point is the whole state."""
    size, current = len(metric.scale), w.points[0]
    for row in range(len(points)):
        _draw_exactly(sweep, w.x, rng)
        if len(sweep.jumps.elements):
            jump_each(
                sweep.density,
                w.x,
                log_density(sweep.density, w.x),
                sweep.jumps,
                rng,
                0.1 * is_tuning,
            )
        run_program(address, w.table, w.x, current[size:])
        stats[row, 0], stats[row, 5] = current[size], 1
        if size:
            transition(address, w, metric, step, rng, max_depth, is_tuning, stats[row])
            copy(current[:size], w.x)
        copy((current if is_tuning else w.x)[: points.shape[1]], points[row])
        budget -= int(stats[row, 5])
        if budget <= 0:
            return row + 1
    return len(points)


class GibbsChain(NutsChain):
    def __init__(
        self,
        target: Target,
        request: Gibbs,
        start: np.ndarray,
        rng: np.random.Generator,
        inexact: frozenset[str],
    ) -> None:
        super().__init__(target, NUTS(**request.settings), start, rng)
        plan = self._plan = _plan(target.model, inexact)
        programs = [program for pair in plan.programs for program in pair]
        self._tables = [program.new_table() for program in programs]
        elements = [
            [i for x in update.latents for i in target.positions[x.name]] for update in plan.updates
        ]
        noise = [
            (update.gammas.size, update.normals.size, update.uniforms.size)
            for update in plan.updates
        ]
        addresses = [
            (p.address, table.ctypes.data) for p, table in zip(programs, self._tables, strict=True)
        ]
        jumps = Jumps.of(
            target, [name for name, step in plan.steps.items() if step == "metropolis"]
        )
        self._sweep = Sweep(
            np.array(addresses, dtype=np.int64).reshape(-1, 4),
            np.column_stack(
                [np.reshape(noise, (-1, 3)), np.cumsum(list(map(len, elements)))]
            ).astype(np.int64),
            np.concatenate([[], *elements]).astype(np.int64),
            np.empty(max((program.output_size for program in programs), default=0)),
            len(start),
            Density.of(target)
            if len(jumps.elements)
            else Density(0, np.zeros(0, np.int64), np.zeros(2)),
            jumps,
        )
        room = np.zeros(max(map(sum, noise), default=0))
        self._workspace = self._workspace._replace(x=np.append(start, room))
        self._other_work = sum(p.work for p in programs) + len(jumps.elements) * self._program.work

    @property
    def stats(self) -> dict[str, np.ndarray]:
        stats = super().stats
        del stats["energy"]  # The other steps change it too, so it says nothing of NUTS.
        return stats if len(self._metric.scale) else {"lp": stats["lp"]}

    def advance(self, nanoseconds: float) -> None:
        super().advance(nanoseconds * self._step_cost() / (self._step_cost() + self._other_work))

    def _state(self) -> dict[str, np.ndarray]:
        return super()._state() | {"log_widths": self._sweep.jumps.log_widths}

    def _transitions(self, *arguments: object) -> int:
        return _sweeps(self._sweep, *arguments)
