"""Any linear-Gaussian system, as one least-squares problem.

Each normal term, prior or outcome, is a standardised residual z = A x + c in the latents x. Given
everything else, x is normal with precision Q = Σ AᵀA and mean -Q⁻¹ Σ Aᵀc.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from unibayes import dist, graph
from unibayes.dist.special import LOG_TAU
from unibayes.errors import UnsupportedError
from unibayes.graph import Expr, as_expr
from unibayes.language import Latent, Outcome
from unibayes.passes.conjugacy.affine import Rows, gather, linear_part
from unibayes.passes.conjugacy.block_precision import Arrow, transposed_product
from unibayes.passes.conjugacy.elements import (
    Mismatch,
    blame,
    filled,
    first_elements,
    folded,
    observed,
    used_by,
)

# Below this, rounding could reach the fifth decimal of the log evidence.
_LEAST_PRECISION_KEPT = 1e-11


def is_normal(law: Any) -> bool:
    return type(law) in (dist.Normal, dist.MvNormal)


class Normals:
    """The full conditional of some normal latents, taken together.

    `laws` holds the distribution of each of them, and of every term that uses them.
    """

    def __init__(self, latents: Sequence[Latent], laws: Mapping[Latent | Outcome, Any]) -> None:
        self.latents, sizes = list(latents), [latent.value.size for latent in latents]
        self.starts, self.size = first_elements(latents, sizes), sum(sizes)
        parts, shift = [], filled(0.0, (self.size,))
        for site, law in laws.items():
            try:
                rows, offset, weight = self._residuals(site, law)
            except Mismatch as reason:
                raise blame(site, reason) from None
            if offset.size:
                parts.append((rows, weight))
                shift = shift - weight * transposed_product(rows, offset, self.size)
        try:
            self.arrow = Arrow(sizes, parts)
        except Mismatch as reason:
            raise blame(list(laws)[-1], reason) from None
        kept = graph.known_value(self.arrow.precision_kept)
        if kept is not None and not kept > _LEAST_PRECISION_KEPT:
            raise UnsupportedError(
                f"the posterior of {', '.join(repr(x.name) for x in latents)} is singular to "
                "rounding error. Centre the predictors, drop those that repeat others, or narrow "
                "the priors"
            )
        (self.mean,) = folded(self.arrow.solve(shift))
        self.log_mode = self.arrow.log_det_factor - self.size / 2 * LOG_TAU
        """The log density at the mean."""

    def rows_of(self, x: Expr) -> Rows:
        return linear_part(x, {latent.value: start for latent, start in self.starts.items()})

    def split(self, elements: Expr) -> dict[Expr, Expr]:
        """Each latent's share of a vector with a value for every element."""
        return {
            x.value: elements[start : start + x.value.size].reshape(x.shape)
            for x, start in self.starts.items()
        }

    def require_normal(self, law: Any) -> None:
        """Refuse a term that uses the latents anywhere but in the mean of a normal."""
        if not is_normal(law):
            raise Mismatch("a normal prior is conjugate only to the mean of a normal")
        spread = [value for key, value in law.parameters.items() if key != "loc"]
        if culprits := used_by(spread, self.latents):
            raise Mismatch(f"the normal latent {culprits[0].name!r} is in its spread")

    def _residuals(self, site: Latent | Outcome, law: Any) -> tuple[Rows, Expr, Expr]:
        """A, c and a weight for their squares. A shared scale stays apart, so AᵀA is found once."""
        self.require_normal(law)
        y, is_there = observed(site)
        if type(law) is dist.Normal and np.size(law.scale) == 1:
            z, weight = law.loc - y, as_expr(law.scale).reshape(()) ** -2
        else:
            z, weight = law._z(y), as_expr(1.0)
        rows = self.rows_of(z)
        zeros = {x.value: filled(0.0, x.shape) for x in self.latents}
        offset = graph.substitute([z.ravel()], zeros)[0]
        if is_there is not None:
            kept = np.flatnonzero(np.repeat(is_there, z.size // is_there.size))
            rows, offset = gather(rows, kept[:, None]), offset[kept]
        coef, offset = folded(rows.coef, offset)
        return Rows(coef, rows.index), offset, weight
