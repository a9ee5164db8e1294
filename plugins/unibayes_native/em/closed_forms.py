"""The form that a weighted sum of log densities takes in a latent, when its mode has a formula.

| Form | In the latent |
|---|---|
| quadratic | -xᵀ A x / 2 + bᵀ x |
| power | a log u - b uᵖ, in each element |
| chance | a log u + b log(1 - u), in each element |
| simplex | Σ aₖ log uₖ, in each vector |
| matrix | a log det U - tr(B Uᵖ), in each matrix, for p = ±1 |

These are the conjugate pairs again. Weights and averages over other latents change only the
coefficients, and with no prior to match, any power will do.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from unibayes import dist
from unibayes.dist import Distribution
from unibayes.graph import Expr
from unibayes.language import Latent
from unibayes.passes.conjugacy.affine import linear_part
from unibayes.passes.conjugacy.elements import Mismatch, first_elements, used_by
from unibayes.passes.conjugacy.pairs import _PAIRS
from unibayes.passes.conjugacy.powers import element_of_events, power_of


class Form(NamedTuple):
    kind: Literal["quadratic", "power", "chance", "simplex", "matrix"]
    exponent: float = 1.0


QUADRATIC = Form("quadratic")
# The forms of each family in its own value.
_PRIORS: dict[type, set[Form]] = {
    dist.Normal: {QUADRATIC},
    dist.MvNormal: {QUADRATIC},
    dist.HalfNormal: {QUADRATIC, Form("power", 2)},
    dist.Exponential: {QUADRATIC, Form("power", 1)},
    dist.Gamma: {Form("power", 1)},
    dist.InverseGamma: {Form("power", -1)},
    dist.Beta: {Form("chance")},
    dist.Dirichlet: {Form("simplex")},
    dist.Wishart: {Form("matrix", 1)},
    dist.InverseWishart: {Form("matrix", -1)},
}
# Families that hold their parameters as another does.
_LIKE: dict[type, type] = {dist.LogNormal: dist.Normal, dist.HalfNormal: dist.Normal}


def form_of(
    latents: Sequence[Latent], terms: Sequence[Distribution | Expr], priors: Sequence[Distribution]
) -> Form | None:
    """The form that all the terms and these priors share, if there is one.

    An expression among the terms is one of which nothing is known. Several latents can only be
    quadratic together.
    """
    forms = set()
    for term in terms:
        if isinstance(term, Expr):
            if used_by([term], latents):
                return None
        elif used_by(term._expressions(), latents):
            try:
                forms.add(_form_in(term, latents))
            except Mismatch:
                return None
    shaping = [prior for prior in priors if type(prior) not in (dist.Flat, dist.Uniform)]
    if len(forms) != 1 or not all(forms <= _PRIORS.get(type(x), set()) for x in shaping):
        return None
    return forms.pop()


def _form_in(law: Any, latents: Sequence[Latent]) -> Form:
    if type(law) is dist.MvNormal and getattr(law.chol, "op", None) == "cholesky":
        law = law._with({"cov": law.chol.args[0], "chol": None})
    family = _LIKE.get(type(law), type(law))
    keys = [key for key in law._constraints() if used_by([getattr(law, key)], latents)]
    if keys == ["loc"] and family in (dist.Normal, dist.MvNormal):
        starts = first_elements(latents, (x.value.size for x in latents))
        linear_part(law.loc, {x.value: start for x, start in starts.items()})
        return QUADRATIC
    if len(keys) == 1 and len(latents) == 1 and (pairs := _PAIRS.get((family, keys[0]))):
        power, rank = power_of(getattr(law, keys[0]), {latents[0]: 0}), latents[0].prior.event_shape
        element_of_events(power.which, law._constraints()[keys[0]].event_rank, not rank)
        match len(rank):
            case 0 if dist.Gamma in pairs and power.exponent:
                return Form("power", power.exponent / pairs[dist.Gamma])
            case 0 if dist.Beta in pairs and power.is_bare:
                return Form("chance")
            case 1 if dist.Dirichlet in pairs and power.is_bare:
                return Form("simplex")
            case 2 if keys[0] in ("cov", "precision") and power.exponent == 1:
                return Form("matrix", 1 if dist.Wishart in pairs else -1)
    raise Mismatch("its mode has no formula")
