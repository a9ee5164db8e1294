"""A model with the same posterior, in the coordinates that a sampler should move in."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from unibayes import graph
from unibayes.density import Settings, Term, unused_name
from unibayes.density.lowering import range_of
from unibayes.density.noncentered import Noncentered
from unibayes.graph import Expr
from unibayes.language import Deterministic, Factor, Latent, Model, Site
from unibayes.passes.rewrite import Formulas, Rewrite, Values


@dataclass(frozen=True, eq=False, kw_only=True)
class Reparameterized(Rewrite):
    """A change of variables, one to one. Each latent of `model` stands where an original did."""

    formulas: Mapping[str, Expr]
    """Each of the original's latents, as an expression in the new ones."""
    inverses: Mapping[str, Expr]
    """Each latent of the new model as an expression in the original's, to carry starts over."""
    log_jacobian: Expr
    """What the change adds to the log joint, as an expression in the new latents."""

    @classmethod
    def of(
        cls,
        original: Model,
        model: Model,
        formulas: Mapping[str, Expr],
        inverses: Mapping[str, Expr],
        log_jacobian: Expr,
    ) -> "Reparameterized":
        """From the formulas and the inverses of only those latents that were replaced."""
        formulas = {x.name: formulas.get(x.name, x.value) for x in original.latents}
        inverses = {x.name: inverses.get(x.name, x.value) for x in model.latents}
        return cls(
            original,
            model,
            [Formulas(model, formulas)],
            formulas=formulas,
            inverses=inverses,
            log_jacobian=log_jacobian,
        )

    @classmethod
    def identity(cls, original: Model, model: Model | None = None) -> "Reparameterized":
        """No change of variables, though `model` may write the same density another way."""
        return cls.of(original, model or original, {}, {}, graph.constant(0.0))

    def carry(self, settings: Settings) -> Values:
        """The latents of `model`, at settings of the original's."""
        at = Settings(self.original, settings.values, settings.count)
        columns = at.evaluate_all(list(self.inverses.values()))
        return dict(zip(self.inverses, columns, strict=True))

    def then(self, later: "Reparameterized") -> "Reparameterized":
        """This change followed by one of its own model."""
        ahead = {x.value: later.formulas[x.name] for x in self.model.latents}
        behind = {x.value: self.inverses[x.name] for x in self.model.latents}
        log_jacobian, *formulas = graph.substitute(
            [self.log_jacobian, *self.formulas.values()], ahead
        )
        inverses = graph.substitute(list(later.inverses.values()), behind)
        return self.of(
            self.original,
            later.model,
            dict(zip(self.formulas, formulas, strict=True)),
            dict(zip(later.inverses, inverses, strict=True)),
            log_jacobian + later.log_jacobian,
        )


def reparameterize(model: Model) -> Reparameterized:
    """Make each non-centred latent a deterministic, computed from a new, standard latent."""
    return noncenter(model, [latent for latent in model.latents if latent.noncentered])


def noncenter(model: Model, latents: Collection[Latent]) -> Reparameterized:
    """As `reparameterize`, for these latents."""
    sites: list[Site] = []
    inverses: dict[str, Expr] = {}
    replacements: dict[Expr, Expr] = {}
    formulas: dict[str, Expr] = {}
    log_jacobian = graph.constant(0.0)
    ranges = graph.Ranges({latent.value: range_of(latent) for latent in model.latents})
    for site in model.sites:
        if not (isinstance(site, Latent) and site in latents):
            sites.append(site)
            continue
        form = Noncentered.of(site, unused_name(model, f"{site.name}_raw"))
        inverses[form.standard.name] = form.inverse
        value, term = graph.substitute([form.value, form.log_jacobian], replacements)
        replacements[site.value] = formulas[site.name] = value
        log_jacobian = log_jacobian + term
        sites += [form.standard, Deterministic(site.name, site.dims, site.value)]
        if rules := tuple(r for r in site.prior._open_rules() if not ranges.always_holds(r.holds)):
            penalty = Term(site.name, (), False, graph.constant(0.0), rules).total()
            sites.append(Factor(unused_name(model, f"{site.name}_valid"), (), penalty, False))
    new = model.with_sites(sites).substituted(replacements)
    return Reparameterized.of(model, new, formulas, inverses, log_jacobian)
