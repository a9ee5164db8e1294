"""Integrate out continuous latents whose posterior, given all others, has a closed form.

That posterior is p(u) p(x | u), for latents u with conjugate priors and normal latents x. Where
x's spread depends on u, one element of u must scale all the terms that an element of x is tied to.
Then the mean of x is free of u, and x integrates out of u's update by standing at that mean.

The integral is the joint density over the posterior density at any one point (Besag 1989, "A
candidate's formula"). It is built from the model's own terms, so it keeps every constant.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from unibayes import dist, graph
from unibayes.density import Settings, term_of
from unibayes.density.terms import add_up
from unibayes.dist import Distribution
from unibayes.graph import Expr, Value, as_expr
from unibayes.language import Factor, Latent, Model, Outcome
from unibayes.passes.conjugacy.density_ratios import log_ratio
from unibayes.passes.conjugacy.elements import (
    NONE,
    Mismatch,
    Termed,
    at,
    blame,
    children,
    filled,
    folded,
    is_flat,
    law_of,
    observed,
    used_by,
)
from unibayes.passes.conjugacy.equivalent_forms import restated, restated_prior
from unibayes.passes.conjugacy.linear_gaussian import Normals, is_normal
from unibayes.passes.conjugacy.pairs import Conjugates, Link, prior_of, statistics
from unibayes.passes.conjugacy.rounding import require_digits

_OF_NO_PRECISION = dist.Normal(0, 1)._with({"scale": np.float64(np.inf)})


class Continuous:
    """The joint full conditional of some latents, and the integral over them."""

    def __init__(self, model: Model, latents: Sequence[Latent]) -> None:
        self.latents = [restated_prior(latent) for latent in latents]
        normal = [x for x in self.latents if is_normal(x.prior)]
        self.conjugates = Conjugates([x for x in self.latents if x not in normal])
        self.sites: list[Termed] = list(dict.fromkeys([*latents, *children(model, latents)]))
        """The sites whose terms hold the latents."""
        self.links: dict[Latent | Outcome, Link] = {}
        terms = [*self.latents, *restated_terms(self.sites[len(latents) :])]
        laws = self._match(terms, normal)
        self.normals = Normals(normal, laws) if normal else None
        if self.normals:
            require_digits(model, self.normals)
        self.means = self.normals.split(self.normals.mean) if self.normals else {}
        self.scaled_by = np.concatenate([[], *(self._scale_of(x).ravel() for x in normal)])
        """For each normal element, the element of u that scales it."""
        self._evidence = evidence = list[tuple[Link, list[Expr]]]()
        for site in terms:
            try:
                if site in laws:
                    self.require_one_scale(site, self.links.get(site))
                if site in self.links:
                    first, last = statistics(site, self.links[site])
                    last = last * 0 if is_flat(site) else last
                    if site in normal:  # Integrating x takes back what a proper prior adds.
                        first = -first if is_flat(site) else first * 0
                    evidence.append((self.links[site], graph.substitute([first, last], self.means)))
            except Mismatch as reason:
                raise blame(site, reason) from None
        self.posteriors: dict[Latent, Distribution] = {
            x: self.conjugates.updated(x, evidence)._map(lambda value: folded(value)[0])
            for x in self.conjugates.latents
        }
        """Of each latent in u, with x integrated out."""

    def log_integral(self) -> Expr:
        """The log of the integral, over the latents, of all the terms that hold them."""
        point, parts = dict(self.means), [-self._log_normals_at_mean()]
        for site in self.sites:
            term = term_of(site)
            if isinstance(site, Latent) and site in self.posteriors:
                typical = self.posteriors[site]._typical()
                point[site.value], ratio = log_ratio(prior_of(site), *self.added(site), typical)
                term = dataclasses.replace(term, formula=ratio)
            parts.append(term.total())
        return folded(*graph.substitute([add_up(parts)], point))[0]

    def added(self, latent: Latent) -> tuple[Expr, Expr]:
        """What the other terms add to the two parameters of the prior of a latent in u."""
        first, last = self.conjugates.added(latent, self._evidence)
        return first, last

    def log_density(self) -> Expr:
        """The log posterior density, in the latents."""
        of_u = [law.log_prob(x.value).sum() for x, law in self.posteriors.items()]
        total = add_up([*of_u, self._log_normals_at_mean()])
        if self.normals:
            parts = [self._stretched(x, x.value - self.means[x.value], -1) for x in self._normal]
            gaps = graph.concatenate([part.ravel() for part in parts], 0)
            total = total - self.normals.arrow.quadratic(gaps) / 2
        return folded(total)[0]

    def draw(self, settings: Settings, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """One joint draw of the latents at each setting of the others."""
        drawn = {
            x.name: settings.simulate(x.name, law, x.batch_shape, rng)
            for x, law in self.posteriors.items()
        }
        if not self.normals:
            return drawn
        noise = graph.variable("noise", (self.normals.size, 1))
        gaps = self.normals.split(self.normals.arrow.colour(noise).ravel())
        outputs = [self.means[x.value] + self._stretched(x, gaps[x.value], 1) for x in self._normal]
        values = {**settings.values, **drawn}
        given = {x.value: values[x.name] for x in settings.model.latents if x.name in values}
        given[noise] = rng.standard_normal((settings.count, *noise.shape))
        results = graph.evaluate_many(folded(*outputs), given, settings.count)
        return drawn | {x.name: value for x, value in zip(self._normal, results, strict=True)}

    def require_one_scale(self, site: Latent | Outcome, link: Link | None) -> None:
        """Refuse a normal term unless it has the same latent scale as each element in its mean."""
        if not self.normals or (link is None and (self.scaled_by == NONE).all()):
            return
        loc = as_expr(law_of(site).loc)  # type: ignore[attr-defined]
        rows = self.normals.rows_of(filled(loc, site.shape))
        own = self._scale_of(site, link).reshape(-1, 1)
        own = own[:1] if (own == own[:1]).all() else own
        if ((self.scaled_by[rows.index] != own) & (rows.index != NONE)).any():
            raise Mismatch(
                "its variance and the prior variance of its mean are not multiples of the same "
                "latent, so the two are conjugate only one at a time"
            )
        if link is not None and link.is_of_matrices and (rows.index != NONE).any():
            shape = (-1, site.shape[-1], rows.width)
            elements, coef = rows.full_index.reshape(shape), graph.known_value(rows.coef)
            axis = np.arange(site.shape[-1])[:, None]
            columns = np.concatenate(
                [np.arange(x.value.size) % max(x.shape[-1:] or (1,)) for x in self._normal]
            )
            is_in_line = (columns[elements] == axis) & (elements == elements[:, :1] + axis)
            if (
                coef is None
                or not (is_in_line | (elements == NONE).all(1, keepdims=True)).all()
                or (coef.reshape(shape) != coef.reshape(shape)[:, :1]).any()
            ):
                raise Mismatch("its mean is not a sum of known multiples of whole latent vectors")

    @property
    def _normal(self) -> list[Latent]:
        return self.normals.latents if self.normals else []

    def _match(
        self, terms: list[Latent | Outcome], normal: list[Latent]
    ) -> dict[Latent | Outcome, Any]:
        """Link each term to u, and give those that hold x their distributions at u = 1."""
        laws = {}
        for site in terms:
            try:
                if site in self.conjugates.latents:
                    prior_of(site)  # type: ignore[arg-type]
                    if parents := used_by(site.expressions(), self.latents):
                        raise Mismatch(f"its parameters depend on {parents[0].name!r}")
                    continue
                observed(site)
                if link := self.conjugates.link(law_of(site)):
                    self.links[site] = link
                if site in normal or used_by(site.expressions(), normal):
                    laws[site] = link.unit if link else law_of(site)
                    if is_flat(site):
                        laws[site] = _OF_NO_PRECISION
                    if link and not link.which.is_known:
                        raise Mismatch("another latent decides which variance it has")
            except Mismatch as reason:
                raise blame(site, reason) from None
        return laws

    def _scale_of(self, site: Latent | Outcome, link: Link | None = None) -> np.ndarray:
        """The element of u that scales each element of a normal site."""
        link = link or self.links.get(site)
        which = np.maximum(graph.evaluate([link.which])[0], NONE) if link else np.array(NONE)
        return np.broadcast_to(which[..., None] if law_of(site).event_shape else which, site.shape)

    def _log_normals_at_mean(self) -> Expr:
        parts: list[Value] = []
        for latent in self._normal:
            if latent in self.links:
                prior: Any = latent.prior
                stretch = prior._log_scale() - self.links[latent].unit._log_scale()
                parts.append(-filled(stretch, latent.batch_shape).sum())
        return add_up(parts + ([self.normals.log_mode] if self.normals else []))

    def _stretched(self, latent: Latent, gap: Expr, direction: int) -> Expr:
        """A departure from the mean, taken from u = 1 to the true u, or back if `direction` < 0."""
        if latent not in self.links:
            return gap
        laws: list[Any] = [at(latent.prior, self.conjugates.units), latent.prior]
        source, target = (
            law._with({"loc": np.zeros(law.event_shape)}) for law in laws[::direction]
        )
        return as_expr(target._x(source._z(gap)))


def restated_terms(sites: Sequence[Termed]) -> Iterator[Latent | Outcome]:
    for site in sites:
        try:
            if isinstance(site, Factor):
                raise Mismatch("a factor has no conjugate form")
            yield from restated(site)
        except Mismatch as reason:
            raise blame(site, reason) from None
