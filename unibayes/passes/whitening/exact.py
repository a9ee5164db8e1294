"""Whiten one level of normal effects under a normal outcome exactly, with nothing to measure.

Factor each group's design as Z = Q R, and let r be the residuals without the effects. For effects
loc + F z with z standard, and B = R F / noise,

    e = (Q'r - R loc) / noise ~ Normal(0, I + B B'),    z | e has the precision I + B'B,

and the rest of r is noise alone. So the whitened coordinates are independent standard normals, and
the other latents keep their marginal density, which reads only a few numbers for each group.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from unibayes import math as m
from unibayes.dist import Normal
from unibayes.graph import Expr
from unibayes.language import Factor, Latent, Model, Site
from unibayes.passes.conjugacy.elements import Mismatch
from unibayes.passes.reparameterize import Reparameterized
from unibayes.passes.whitening import small
from unibayes.passes.whitening.effects import Effect
from unibayes.passes.whitening.groups import Groups, group_counts, groups_of
from unibayes.passes.whitening.regression import Regression, regression_of
from unibayes.passes.whitening.small import Gaussian, Matrix, Vector
from unibayes.passes.whitening.whiten import finest_first, white_latent


class Exact(NamedTuple):
    change: Reparameterized
    white: frozenset[str]
    """The new latents, which nothing else in the model reads."""
    rounding: Expr | None
    """The most that rounding takes from the log density, if it has a difference of squares."""


@np.errstate(all="ignore")
def whiten_exactly(standard: Model) -> Exact | None:
    """The finest level of a model that `standardize` gave, with any that share its groups."""
    found = finest_first(standard)
    normal = [x for x in found if isinstance(x, Effect) and type(x.latent.prior) is Normal]
    if not normal or normal[0] is not found[0]:
        return None
    alike = [x for x in normal if x.loc.shape[:1] == normal[0].loc.shape[:1]]
    for effects in dict.fromkeys(map(tuple, (normal, alike, normal[:1]))):
        if len(effects) == 1 or group_counts(effects):
            with suppress(Mismatch):
                regression = regression_of(standard, effects)
                return _whitened(standard, effects, regression, groups_of(effects, regression))
    return None


def _whitened(
    model: Model, effects: Sequence[Effect], regression: Regression, groups: Groups
) -> Exact:
    noise, count = regression.noise, groups.count
    locs = [x for effect in effects for x in groups.split(effect.loc)]
    gaps = [
        small.less(x, small.dot(row, locs)) / noise
        for x, row in zip(groups.projected, groups.factor, strict=True)
    ]
    b = small.product(groups.factor, _block_diagonal([x.root(count, 1 / noise) for x in effects]))
    given, squares = Gaussian.regressed(b, gaps)
    log_jacobian = given.log_jacobian(count)
    marginal = log_jacobian - (squares.sum() + groups.squares / noise**2) / 2
    marginal += regression.log_constant - len(regression.y) * m.log(noise)
    factor = Factor(regression.outcome.name, (), marginal, True, len(regression.y))

    white: dict[Site, Latent] = {x.latent: white_latent(model, x.latent) for x in effects}
    w = [x for e in effects for x in small.columns(e.as_rows(white[e.latent].value), count)]
    z = [x for e in effects for x in groups.split(e.as_rows(e.latent.value))]
    values, inverses = given.whiten(w, z)
    formulas, back, start = {}, {}, 0
    for effect in effects:
        shape, end = effect.loc.shape, start + effect.loc.size // count
        formulas[effect.latent.name] = effect.from_rows(groups.join(values[start:end], shape))
        back[white[effect.latent].name] = effect.from_rows(
            small.from_columns(inverses[start:end], shape)
        )
        start = end
    replaced: dict[Site, Site] = {regression.outcome: factor, **white}
    new = model.with_sites(replaced.get(site, site) for site in model.sites)
    change = Reparameterized.of(model, new, formulas, back, log_jacobian)
    rounding = None if small.is_zero(groups.rounding) else groups.rounding / (2 * noise**2)
    return Exact(change, frozenset(back), rounding)


def _block_diagonal(blocks: list[Matrix]) -> Matrix:
    width, rows = sum(map(len, blocks)), list[Vector]()
    for block in blocks:
        rows += [([0] * len(rows) + row + [0] * width)[:width] for row in block]
    return rows
