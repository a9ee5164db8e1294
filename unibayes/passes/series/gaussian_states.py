"""Integrate out normal latents among which are series, by the Kalman filter.

Every latent is written in terms of standard normal noise, and each loop that the noise passes
through gives states. That leaves sparse linear equations, whatever way the model was written.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from unibayes import dist, graph
from unibayes import math as m
from unibayes.density import Settings
from unibayes.density.terms import add_up
from unibayes.errors import InferenceError
from unibayes.graph import Expr
from unibayes.language import Latent, Model, Outcome
from unibayes.passes.conjugacy.affine import linear_part
from unibayes.passes.conjugacy.elements import Mismatch, Termed, blame, children, fixed, folded
from unibayes.passes.series.filtered import Forecasts, draw_with
from unibayes.passes.series.innovations import Readings, generated, readings
from unibayes.passes.series.recursions import Recursion, loops_over, without_loops
from unibayes.passes.series.state_layout import Entries, Linear, StateLayout, gathered

_FEWEST_STEPS = 32  # A shorter running sum is cheap enough as a matrix.


def has_series(model: Model, latents: Sequence[Latent]) -> bool:
    """Whether the latents are series, or are made into one."""
    if any(isinstance(latent.prior, dist.Markov) for latent in latents):
        return True
    terms = [x for site in children(model, latents) for x in site.expressions()]
    lengths = loops_over(terms, [latent.value for latent in latents])
    return max(lengths.values(), default=0) >= _FEWEST_STEPS


class GaussianStates:
    """The joint full conditional of some normal latents, and the integral over them."""

    def __init__(self, model: Model, latents: Sequence[Latent]) -> None:
        self.latents = list(latents)
        self.sites: list[Termed] = list(dict.fromkeys([*latents, *children(model, latents)]))
        """The sites whose terms hold the latents."""
        self._noises, self._states = list[Expr](), dict[Expr, Expr]()
        values, self._readings = dict[Expr, Expr](), list[tuple[Outcome, Readings]]()
        for site in self.sites:
            try:
                if isinstance(site, Outcome):
                    self._readings += [(site, x) for x in readings(site, self._noises)]
                elif isinstance(site, Latent) and site in self.latents and not site.ordered:
                    noise, value = generated(site.prior, site.shape)
                    self._noises.append(noise)
                    (values[site.value],) = graph.substitute([value], values)
                else:
                    raise Mismatch("it is not a normal distribution")
            except Mismatch as reason:
                raise blame(site, reason) from None
        try:
            self._lay_out(values)
        except Mismatch as reason:
            raise blame(self.sites[-1], reason) from None

    def log_integral(self) -> Expr:
        """The log density of each reading, given those before it."""
        rules = [rule for x in self.latents for rule in x.prior._open_rules()]
        rules += [rule for _, x in self._readings for rule in x.rules]
        penalty = add_up([m.where(rule.holds, 0.0, -math.inf).sum() for rule in rules])
        terms = gathered(self._space.log_terms(self._y), self._layout.steps)
        rest = _joined([x.log_jacobian for _, x in self._readings]) + penalty
        zeros = {x.value: graph.zeros_like(x.value) for x in self.latents}
        return terms + folded(*graph.substitute([rest], zeros))[0]

    def forecasts(self) -> Forecasts:
        holds, start = dict[str, np.ndarray](), 0
        for site, part in self._readings:
            pairs = np.array([start + np.arange(len(part.rows)), part.rows])
            holds[site.name] = np.hstack([holds.get(site.name, pairs[:, :0]), pairs])
            start += len(part.rows)
        by_name = {name: (terms, rows) for name, (terms, rows) in holds.items()}
        return Forecasts(self.log_integral(), self._layout.groups, self._layout.steps, by_name)

    def draw(self, settings: Settings, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """One joint draw of the latents at each setting of the others."""
        return self._given_noise(settings, rng.standard_normal)

    def mode(self, settings: Settings) -> dict[str, np.ndarray]:
        """Their posterior mode, which is the mean, at each setting."""
        return self._given_noise(settings, np.zeros)

    def _given_noise(
        self, settings: Settings, sampler: Callable[[tuple[int, ...]], np.ndarray]
    ) -> dict[str, np.ndarray]:
        layout = self._layout
        noise = graph.variable("noise", (sum(x.size for x in self._noises),))
        error = graph.variable("error", (layout.length,))
        states, shift = self._space.posterior(self._y, layout.noise_by_step(noise), error)
        drawn = _split(layout.flat_states(states), list(self._states))
        drawn |= _split(noise + layout.flat_noise(shift, noise.size), self._noises)
        outputs = graph.substitute(self._values, drawn)
        results = draw_with(outputs, [noise, error], sampler, settings)
        for latent, values in zip(self.latents, results, strict=True):
            if not np.isfinite(values).all():
                raise InferenceError(f"{latent.name!r} has no posterior at some draws.")
        return {x.name: values for x, values in zip(self.latents, results, strict=True)}

    def _lay_out(self, values: dict[Expr, Expr]) -> None:
        def settle(recursion: Recursion) -> list[Expr]:
            self._states.update(zip(recursion.states, recursion.updates, strict=True))
            return recursion.values

        parts = [part for _, part in self._readings]
        outputs = [_joined([x.residual for x in parts]), _joined([x.variance for x in parts])]
        outputs = [*graph.substitute(outputs, values), *values.values()]
        residual, variance, *self._values = without_loops(outputs, self._noises, settle)
        if self._is_random(variance):
            raise Mismatch("a normal latent is in its spread")
        times = [np.repeat(np.arange(len(x)), x.size // len(x)) for x in self._states]
        self._layout = StateLayout(
            np.concatenate([np.zeros(0, dtype=np.int64), *times]),
            sum(x.size for x in (*self._states, *self._noises)),
            self._linear(list(self._states.values())),
            self._linear([residual]),
        )
        self._space, self._y = self._layout.state_space(variance)

    def _linear(self, parts: list[Expr]) -> Linear:
        """States and noise are taken apart, since the slopes in the states are often just data."""
        nodes = [*self._states, *self._noises]
        starts = dict(zip(nodes, np.cumsum([0, *(x.size for x in nodes)]).tolist(), strict=False))
        slopes = [
            [linear_part(x, {node: starts[node] for node in some}) for x in parts]
            for some in (self._states, self._noises)
        ]
        if any(self._is_random(rows.coef) for blocks in slopes for rows in blocks):
            raise Mismatch("the normal latents multiply each other, or are in a spread")
        zeros = {node: graph.zeros_like(node) for node in nodes}
        (offset,) = folded(*graph.substitute([_joined(parts)], zeros))
        return Linear(Entries.of(slopes[0]), Entries.of(slopes[1]), offset)

    def _is_random(self, x: Expr) -> bool:
        return not set(graph.variables([x])).isdisjoint([*self._states, *self._noises])


def _joined(parts: list[Expr]) -> Expr:
    return graph.concatenate([x.ravel() for x in parts], 0) if parts else fixed(np.zeros(0))


def _split(flat: Expr, nodes: list[Expr]) -> dict[Expr, Expr]:
    ends = np.cumsum([x.size for x in nodes]).tolist()
    return {
        x: flat[end - x.size : end].reshape(x.shape) for x, end in zip(nodes, ends, strict=True)
    }
