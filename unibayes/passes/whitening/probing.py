"""The slope that an effect gets from the rest of the density, and how that changes."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from unibayes import graph
from unibayes.density import Settings, terms
from unibayes.density.terms import add_up
from unibayes.graph import Expr
from unibayes.graph.evaluate import evaluator
from unibayes.language import Model
from unibayes.passes.whitening.recognize import Level

_USUAL_PROBES = 500  # In a fit.


class Probe:
    """Derivatives in multiples of the level's unit, in the shape of the effect's `loc`.

    It holds only graphs and code, so it serves every fit of the model.
    """

    def __init__(self, model: Model, level: Level) -> None:
        self.level, effect = level, level.effect
        rest = add_up([x.formula.sum() for x in terms(model) if x.name != effect.latent.name])
        nodes = [effect.node, *level.others.values()]
        own, *others = graph.gradient(rest, nodes)
        self.slope = effect.layout.undo(own)
        slopes = dict(zip([effect.latent.name, *level.others], [self.slope, *others], strict=True))
        self._moves = {name: graph.variable("move", x.shape) for name, x in slopes.items()}
        change, *_ = graph.pullback([(slopes[name], x) for name, x in self._moves.items()], nodes)
        outputs = [level.unit * self.slope, level.unit * effect.layout.undo(change)]
        inputs = [*(x.value for x in model.latents), *self._moves.values()]
        self._evaluate = evaluator(outputs, inputs, _USUAL_PROBES, is_kept=True)

    @cached_property
    def widest(self) -> int:
        """The largest array that a probe takes."""
        return max(x.size for x in graph.topological([self.slope]) if x.op != "constant")

    def __call__(
        self, at: Settings, rows: np.ndarray, moves: Mapping[str, np.ndarray]
    ) -> list[np.ndarray]:
        """The slope at some rows of the settings, and its rate of change as these latents move.

        A single row serves all the moves.
        """
        given: dict[Expr, np.ndarray] = {x.value: at.values[x.name][rows] for x in at.model.latents}
        for name, x in self._moves.items():
            given[x] = (
                moves[name].reshape(-1, *x.shape) if name in moves else np.zeros((1, *x.shape))
            )
        return self._evaluate(given, max(map(len, given.values())))
