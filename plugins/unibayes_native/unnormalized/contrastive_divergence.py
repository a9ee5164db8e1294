"""Contrastive divergence (Hinton 2002), and its persistent form (Tieleman 2008).

With s the gradient of log f in θ, each row gives d = s(datum) - s(a chain k steps from it), and θ
steps along Σ d. If the model is right and the chain is reversible, the derivative of Σ d in θ is
-A, where A = Σ E[d d'] / 2. So the step is a share of Newton's, A⁻¹ Σ d, and there is no learning
rate to choose. Persistent chains are not sent back to the data, and A is then the Fisher
information, Σ Cov(s).

The estimate is the average of the later iterates. Its covariance is A⁻¹ (Σ d̄ d̄') A⁻¹, where d̄ is
a row's average d over them, so it holds the Monte Carlo error too.

The steps start from an estimate that needs no chains: that which best tells each datum from its
near neighbours (Ceylan and Gutmann 2018). For binary elements it is the pseudo-likelihood's.
"""

import math

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.algorithms.unnormalized_sample import Sample
from unibayes.density import Unconstrained, unused_name
from unibayes.dist.energies.chains import chains_on
from unibayes.dist.energies.energy import Energy, Form
from unibayes.dist.energies.references import Independent, Reference, apply
from unibayes.engine import ONE_BLAS_THREAD, Context, Draws
from unibayes.engine.compiler import compiled
from unibayes.engine.requests import ContrastiveDivergence
from unibayes.errors import InferenceError
from unibayes.graph import Expr, as_expr
from unibayes.graph.vectorize import vectorize
from unibayes.language import Model
from unibayes.limits import require_memory
from unibayes.results import Problem
from unibayes_native.unnormalized.m_estimation import (
    Estimate,
    maximize,
    problems_of,
    sandwich,
    stand_in,
    too_few_rows,
)
from unibayes_native.unnormalized.samples import require_density_on_bounds, samples_of

_GAIN_AT_FIRST, _GAIN_LATER = 0.5, 0.2
_FEWEST_CHAINS, _CHAINS_PER_PARAMETER = 64, 10
_ROWS_PER_PARAMETER = 10
"""With fewer, persistent chains tell the scatter of s better than the rows do."""
_NEIGHBOURS_PER_PARAMETER = 200
_LEAST_EIGENVALUE = 1e-10
_MOST_DRIFT = 1.0  # In standard errors.
_FAULTS_OF_THE_MODEL = {"flat", "infinite", "boundary", "unbounded"}
"""The other faults of the start are those of its own objective, which the steps leave behind."""


def run(model: Model, request: ContrastiveDivergence, context: Context) -> Draws:
    context.require_no_executor(request.name)
    samples, (rng,) = samples_of(model), context.generators(1, stream=1)
    for sample in samples:
        require_density_on_bounds(model, sample)
    size = Unconstrained(stand_in(model, {})).size
    problem = stand_in(model, {x.name: _against_neighbours(x, size, rng) for x in samples})
    start = maximize(problem, request.restarts, context)
    # Neighbours tell little of where a distant density should go, so the search may flatten it.
    is_lost = any(fault.kind in _FAULTS_OF_THE_MODEL for fault in start.faults)
    if is_lost and any(x.form.space.values is None for x in samples):
        terms = {x.name: _against_neighbours(x, size, rng, are_near=False) for x in samples}
        other = stand_in(model, terms)
        again = maximize(other, request.restarts, context)
        if not {fault.kind for fault in again.faults} & _FAULTS_OF_THE_MODEL:
            problem, start = other, again
    with np.errstate(all="ignore"), ONE_BLAS_THREAD:
        phases = [_Phase(sample, start.space, start.best.x, request, rng) for sample in samples]
        path, differences, information = _descend(phases, start.best.x, request, context)

    kept, inverse_root = path[request.iterations // 3 :], _inverse_root(information)
    scores = inverse_root.T @ differences.T
    last_step, root = inverse_root @ scores.sum(1), sandwich(inverse_root, scores)
    if request.persistent and (root is None or len(differences) < _ROWS_PER_PARAMETER * size):
        root = inverse_root
    faults = [fault for fault in start.faults if fault.kind in _FAULTS_OF_THE_MODEL]
    estimate = Estimate(problem, start.space, kept.mean(0) + last_step, root, faults)
    estimate.problems += problems_of(faults, "objective of contrastive divergence")
    if root is None:
        estimate.problems.append(too_few_rows(samples[0].name, len(differences)))

    first, second = (half.mean(0) for half in np.array_split(kept, 2))
    errors = np.linalg.norm(inverse_root if root is None else root, axis=1)
    # A direction in which no chain moves has no information, and no error.
    drift = np.maximum(np.abs(second - first), np.abs(last_step)) / np.maximum(errors, 1e-300)
    drift[errors == 0] = np.inf
    if not faults and drift.max() > _MOST_DRIFT:
        estimate.problems.append(
            Problem(
                start.space.labels[drift.argmax()],
                f"the steps had not settled: it still moved by {drift.max():.1f} standard errors",
                "Raise `steps` and `iterations`",
            )
        )
    attrs = {"converged": drift.max().item() <= _MOST_DRIFT, "faults": [x.kind for x in faults]}
    iteration, values = unused_name(model, "iteration"), start.space.constrain(path)
    trace = {x.name: ((iteration, *x.dims), values[x.name]) for x in model.latents}
    return estimate.as_draws(model, attrs, trace)


def _descend(
    phases: list["_Phase"], theta: np.ndarray, request: ContrastiveDivergence, context: Context
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The iterates, and the averages over the later ones of each row's d and of A."""
    warm_up = request.iterations // 3
    path, differences, information = [], np.zeros(()), np.zeros(())
    with context.progress.task("contrastive divergence", request.iterations):
        for t in range(request.iterations):
            rows, parts = zip(*(x.contrast(theta, t < warm_up) for x in phases), strict=True)
            d = np.concatenate(rows)
            # The warm-up soon forgets, and what follows it is a plain mean.
            share = max(1 / (t + 1), 0.5) if t < warm_up else 1 / (t + 1 - warm_up)
            differences = differences + share * (d - differences)
            information = information + share * (sum(parts) - information)
            if not np.isfinite(information).all():
                raise InferenceError(
                    "The chains of contrastive divergence ran off to where the log density has no "
                    "gradient. Give `init=` near the answer, or give the latents priors under "
                    "which the density has an integral."
                )
            path.append(theta)
            inverse_root = _inverse_root(information)
            pull = inverse_root.T @ d.sum(0)
            # No step changes the density of a row by much, since A holds only nearby.
            pull /= max(1, np.linalg.norm(pull) / math.sqrt(len(d)))
            theta = theta + (_GAIN_AT_FIRST if t < warm_up else _GAIN_LATER) * inverse_root @ pull
            context.progress.advance(1)
    return np.array(path), differences, information


class _Phase:
    """The chains of one outcome, several for each row."""

    def __init__(
        self,
        sample: Sample,
        space: Unconstrained,
        start: np.ndarray,
        request: ContrastiveDivergence,
        rng: np.random.Generator,
    ) -> None:
        theta, elements = graph.variable("theta", (space.size,)), sample.form.space
        flat = {
            b.free: theta[space.slices[b.latent.name]].reshape(b.free.shape) for b in space.blocks
        }
        (log_f,) = graph.substitute(space.in_coordinates([sample.form.log_f]), flat)
        form = Form(sample.form.x, log_f, elements)
        chains = max(_FEWEST_CHAINS, _CHAINS_PER_PARAMETER * space.size)
        self.copies = max(2, math.ceil(chains / len(sample.rows)))
        require_memory(
            4 * (1 + self.copies) * sample.is_seen.size * space.size,
            f"the gradient for each chain of {sample.name!r}",
            "Use fewer rows, or NCE.",
        )
        self.sample, self.request = sample, request
        self.origins = np.tile(elements.states_of(sample.x), (self.copies, 1, 1))

        states = graph.variable("states", self.origins.shape)
        x = graph.concatenate([as_expr(sample.x), elements.constrain(states)[0]], 0)
        self.scores = compiled([theta, states], form.at(x, [_score(form, theta)])[1:])
        energy = Energy(form, compiled, [theta])
        energy.settings = [start]
        reference: Reference = (
            sample.students(cauchy_share=0.0)
            if elements.values is None
            else Independent.uniform(elements.values, form.members, elements.elements)
        )
        self.chains = chains_on(energy, reference, self.origins, rng)

    def contrast(self, theta: np.ndarray, is_tuning: bool) -> tuple[np.ndarray, np.ndarray]:
        """Run the chains at θ, and give each row's d, and A."""
        chains, is_seen = self.chains, self.sample.is_seen
        chains.energy.settings, chains.is_tuning = [theta], is_tuning
        chains.restart(chains.states if self.request.persistent else self.origins)
        for _ in range(self.request.steps):
            chains.step()
        (s,) = self.scores(theta, chains.states)
        s = s.reshape(1 + self.copies, *is_seen.shape, len(theta))[:, is_seen]
        d = s[0] - s[1:]
        if self.request.persistent:
            spread = (d - d.mean(0)).reshape(-1, len(theta)) / math.sqrt(self.copies - 1)
        else:
            spread = d.reshape(-1, len(theta)) / math.sqrt(2 * self.copies)
        return d.mean(0), spread.T @ spread


def _score(form: Form, theta: Expr) -> Expr:
    """The gradient of each member's log f, on a last axis."""
    if form.members == 1:
        return graph.gradient(form.log_f, [theta])[0]
    # A pullback is linear in its weights, so pulling it back again pushes a direction forward.
    weights, direction = graph.variable("w", form.log_f.shape), graph.variable("v", theta.shape)
    (pulled,) = graph.pullback([(form.log_f, weights)], [theta])
    pushed = graph.pullback([(pulled, direction)], [weights])
    (columns,) = vectorize(pushed, {direction: as_expr(np.eye(theta.size))}, theta.size)
    return graph.moveaxis(columns, 0, -1)


def _inverse_root(information: np.ndarray) -> np.ndarray:
    """R such that R R' is the inverse, within the directions that have any information."""
    scale = np.sqrt(np.diag(information))
    inverse_scale = np.divide(1, scale, np.zeros(len(scale)), where=scale > 0)[:, None]
    values, vectors = np.linalg.eigh(information * inverse_scale * inverse_scale.T)
    is_firm = values > _LEAST_EIGENVALUE
    return inverse_scale * vectors[:, is_firm] / np.sqrt(values[is_firm])


def _against_neighbours(
    sample: Sample, parameters: int, rng: np.random.Generator, are_near: bool = True
) -> Expr:
    """For each row, the log chance of picking it over a neighbour that is as near to it.

    Unless they `are_near`, continuous neighbours come from a t that is fitted to all the rows.
    """
    space = sample.form.space
    count = max(2, math.ceil(_NEIGHBOURS_PER_PARAMETER * parameters / len(sample.rows)))
    own = space.states_of(sample.x)
    states = np.tile(own, (count, 1, 1))
    log_odds: np.ndarray | float = 0.0
    if space.values is None and not are_near:
        q = sample.students(0.0)
        states = q.draw(len(states), rng)
        log_odds = q(states).reshape(count, *own.shape[:2]) - q(own)
    elif space.values is None:
        steps = rng.standard_normal(states.shape) / math.sqrt(space.elements)
        states = states + apply(sample.students(0.0).root, steps)
    else:
        is_moved = np.arange(space.elements) == rng.integers(
            space.elements, size=(*states.shape[:2], 1)
        )
        shifts = is_moved * rng.choice([-1, 1], states.shape)
        states = space.values[(space.values.searchsorted(states) + shifts) % len(space.values)]
    there = sample.log_f(space.values_of(states)) + space.log_jacobian(states)
    here = sample.log_f(sample.x) + space.log_jacobian(own)
    return sample.by_row(-m.softplus(there.reshape(count, *here.shape) - here - log_odds).sum(0))
