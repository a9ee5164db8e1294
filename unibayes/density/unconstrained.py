"""A model's density over one flat vector of unconstrained coordinates."""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unibayes import graph
from unibayes.density.noncentered import Noncentered
from unibayes.density.terms import Term, add_up, density_term, term_of
from unibayes.dist.transforms import transform_onto
from unibayes.errors import UnsupportedError
from unibayes.graph import Expr
from unibayes.language import Factor, Latent, Model, Outcome

Values = Mapping[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Coordinates:
    """One latent's change of variables. Its expressions may hold the latents before it."""

    latent: Latent
    free: Expr
    """The node that stands for the coordinates."""
    value: Expr
    """The latent, from the coordinates."""
    inverse: Expr
    """The coordinates, from the latent."""
    log_jacobian: Expr
    log_prior: Expr
    """The log prior of the coordinates: the latent's, plus `log_jacobian`."""

    @classmethod
    def of(cls, latent: Latent) -> "Coordinates":
        if latent.is_discrete:
            raise UnsupportedError(f"{latent.name!r} is discrete, so it has no smooth coordinates.")
        if latent.noncentered:
            return cls._noncentered(latent)
        transform = transform_onto(latent.prior.support, latent.ordered)
        free = graph.variable(f"{latent.name}_free", transform.free_shape(latent.shape))
        value, log_jacobian = transform.constrain(free)
        log_jacobian = log_jacobian.sum()
        log_prior = density_term(latent, latent.prior, value, check_support=False).total()
        inverse = transform.unconstrain(latent.value)
        return cls(latent, free, value, inverse, log_jacobian, log_prior + log_jacobian)

    @classmethod
    def _noncentered(cls, latent: Latent) -> "Coordinates":
        form = Noncentered.of(latent, latent.name)
        inner, z = cls.of(form.standard), form.standard.value
        value, log_jacobian = graph.substitute([form.value, form.log_jacobian], {z: inner.value})
        (inverse,) = graph.substitute([inner.inverse], {z: form.inverse})
        log_prior = Term(latent.name, (), False, inner.log_prior, tuple(latent.prior._open_rules()))
        return cls(
            latent, inner.free, value, inverse, inner.log_jacobian + log_jacobian, log_prior.total()
        )


class Unconstrained:
    """The log prior and log likelihood as expressions in the coordinates of the `free` latents.

    The other latents stay in the expressions as `fixed` nodes, to be given at run time. With
    `jacobian`, the log prior is a density over the coordinates; without, over the latents.
    """

    def __init__(
        self, model: Model, free: Collection[str] | None = None, jacobian: bool = True
    ) -> None:
        self.model = model
        names = {model.latent(name).name for name in free} if free is not None else None
        self.fixed = tuple(x for x in model.latents if names is not None and x.name not in names)
        self.blocks = tuple(Coordinates.of(x) for x in model.latents if x not in self.fixed)
        edges = list(itertools.accumulate((block.free.size for block in self.blocks), initial=0))
        self.size: int = edges[-1]
        self.slices = {b.latent.name: slice(*edges[i : i + 2]) for i, b in enumerate(self.blocks)}

        self._values: dict[Expr, Expr] = {}
        for block in self.blocks:
            (self._values[block.latent.value],) = self.in_coordinates([block.value])
        others = [
            term_of(site)
            for site in model.sites
            if isinstance(site, Factor)
            or site in self.fixed
            or (isinstance(site, Outcome) and site.value is not None)
        ]
        log_jacobian = add_up([block.log_jacobian for block in self.blocks])
        prior = [block.log_prior for block in self.blocks] + ([] if jacobian else [-log_jacobian])
        prior += [term.total() for term in others if not term.is_likelihood]
        likelihood = [term.total() for term in others if term.is_likelihood]
        self.log_prior, self.log_likelihood, self.log_jacobian = self.in_coordinates(
            [add_up(prior), add_up(likelihood), log_jacobian]
        )

    @property
    def inputs(self) -> list[Expr]:
        """The nodes of the coordinates, in the order of the flat vector."""
        return [block.free for block in self.blocks]

    @property
    def values(self) -> list[Expr]:
        """The free latents, as expressions in the coordinates."""
        return list(self._values.values())

    @cached_property
    def labels(self) -> list[str]:
        """The latent that each coordinate belongs to."""
        return [block.latent.name for block in self.blocks for _ in range(block.free.size)]

    def in_coordinates(self, expressions: list[Expr]) -> list[Expr]:
        """Expressions in the free latents, rewritten in their coordinates."""
        return graph.substitute(expressions, self._values)

    def evaluate(
        self, outputs: list[Expr], x: np.ndarray, fixed: Values | None = None
    ) -> list[np.ndarray]:
        """Expressions in the coordinates, at points whose last axis is the flat vector.

        One that is itself a block of coordinates is not copied out of `x`.
        """
        x = np.asarray(x, dtype=float)
        lead = x.shape[:-1]
        rows = x.reshape(int(np.prod(lead)), self.size)
        points = {
            block.free: rows[:, self.slices[block.latent.name]].reshape(
                len(rows), *block.free.shape
            )
            for block in self.blocks
        }
        rest = [output for output in outputs if output not in points]
        given = points | _as_points(self.fixed, fixed or {}, lead)
        values = points | dict(zip(rest, graph.evaluate_many(rest, given, len(rows)), strict=True))
        return [values[output].reshape(lead + output.shape) for output in outputs]

    def constrain(self, x: np.ndarray, fixed: Values | None = None) -> dict[str, np.ndarray]:
        """The free latents at points `x`, which may have leading axes."""
        values = self.evaluate(self.values, np.array(x, float), fixed)
        return dict(zip(self.slices, values, strict=True))

    def unconstrain(self, values: Values) -> np.ndarray:
        """The flat vectors for values of the latents, which may have leading axes."""
        if not self.blocks:
            return np.zeros(0)
        first = self.blocks[0].latent
        lead = np.shape(values[first.name])[: np.ndim(values[first.name]) - len(first.shape)]
        latents = (*self.fixed, *(block.latent for block in self.blocks))
        parts = graph.evaluate_many(
            [block.inverse for block in self.blocks],
            _as_points(latents, values, lead),
            int(np.prod(lead)),
        )
        return np.concatenate([part.reshape(*lead, part[0].size) for part in parts], -1)


def _as_points(
    latents: tuple[Latent, ...], values: Values, lead: tuple[int, ...]
) -> dict[Expr, np.ndarray]:
    count = int(np.prod(lead))
    return {
        latent.value: np.broadcast_to(values[latent.name], lead + latent.shape).reshape(
            count, *latent.shape
        )
        for latent in latents
        if latent.name in values
    }
