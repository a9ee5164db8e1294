"""A model with the same posterior, in the coordinates that a sampler should move in."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from unibayes import graph
from unibayes.density import Term, unused_name
from unibayes.density.lowering import range_of
from unibayes.density.noncentered import Noncentered
from unibayes.graph import Expr
from unibayes.language import Deterministic, Factor, Latent, Model, Site
from unibayes.passes.rewrite import Formulas, Rewrite


@dataclass(frozen=True, eq=False)
class Reparameterized(Rewrite):
    inverses: Mapping[str, Expr] = field(default_factory=dict)
    """Each latent of the new model as an expression in the original's, to carry starts over."""


def reparameterize(model: Model) -> Reparameterized:
    """Make each non-centred latent a deterministic, computed from a new, standard latent."""
    sites: list[Site] = []
    inverses: dict[str, Expr] = {}
    replacements: dict[Expr, Expr] = {}
    formulas: dict[str, Expr] = {}
    ranges = graph.Ranges({latent.value: range_of(latent) for latent in model.latents})
    for site in model.sites:
        if not (isinstance(site, Latent) and site.noncentered):
            sites.append(site)
            if isinstance(site, Latent):
                inverses[site.name] = site.value
            continue
        form = Noncentered.of(site, unused_name(model, f"{site.name}_raw"))
        inverses[form.standard.name] = form.inverse
        (value,) = graph.substitute([form.value], replacements)
        replacements[site.value] = formulas[site.name] = value
        sites += [form.standard, Deterministic(site.name, site.dims, site.value)]
        if rules := tuple(r for r in site.prior._open_rules() if not ranges.always_holds(r.holds)):
            penalty = Term(site.name, (), False, graph.constant(0.0), rules).total()
            sites.append(Factor(unused_name(model, f"{site.name}_valid"), (), penalty, False))
    new = model.with_sites(sites).substituted(replacements)
    return Reparameterized(model, new, [Formulas(new, formulas)], inverses)
