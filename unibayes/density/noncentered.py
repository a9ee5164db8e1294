"""The non-centred form of a latent (Papaspiliopoulos, Roberts and Sköld 2007)."""

from dataclasses import dataclass

from unibayes import graph
from unibayes.graph import Expr, as_expr
from unibayes.language import Latent


@dataclass(frozen=True, eq=False)
class Noncentered:
    """A latent as a function of a standard one. It is right where the prior's rules hold."""

    standard: Latent
    value: Expr
    """The latent, from the standard one."""
    inverse: Expr
    """The standard one, from the latent."""
    log_jacobian: Expr

    @classmethod
    def of(cls, latent: Latent, name: str) -> "Noncentered":
        form, z = latent.prior._standardized(), graph.variable(name, latent.shape)
        return cls(
            Latent(name, latent.dims, form.base, z, latent.ordered),
            form.forward(z),
            form.inverse(latent.value),
            as_expr(form.log_jacobian(z)).sum(),
        )
