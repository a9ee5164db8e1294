"""The pass: whiten the levels of a model's hierarchies, from the data upwards."""

from collections.abc import Callable, Sequence
from functools import cached_property

from unibayes import graph
from unibayes.cache import per_model
from unibayes.density import unused_name
from unibayes.dist import Normal
from unibayes.language import Factor, Latent, Model
from unibayes.passes.reparameterize import Reparameterized
from unibayes.passes.whitening.effects import Effect, Quadratic
from unibayes.passes.whitening.probing import Probe
from unibayes.passes.whitening.recognize import Level, effect_of, level_of
from unibayes.passes.whitening.series import Series

_BRANCHES_KEPT = 4
_NEARLY_ALL = 1 - 1e-14  # Far out, the rounding of an exact cancellation would make false modes.


class Stage:
    """A model in which some levels are whitened, and the `level` whose turn it is, if any.

    A stage keeps those that it led to. So a fit that measures the same numbers as the last one did
    builds no graph, and finds its code compiled.
    """

    def __init__(self, change: Reparameterized, left: Sequence[str], done: Sequence[str]) -> None:
        self.change, self.level = change, None
        self._left, self._done = list(left), list(done)
        self._branches: dict[bytes, Stage] = {}
        while self._left and self.level is None:
            self.level = level_of(change.model, change.model.latent(self._left[0]), self._done)
            self._done.append(self._left.pop(0))

    @cached_property
    def probe(self) -> Probe:
        """Coordinates that are already white would pull only by the noise of their measuring."""
        assert self.level
        unchanged = self.change.formulas.keys()
        others = {name: x for name, x in self.level.others.items() if name in unchanged}
        return Probe(self.change.model, self.level._replace(others=others))

    def after(self, quadratic: Quadratic | None) -> "Stage":
        """With its level whitened by this quadratic, or left as it is."""
        key, change = quadratic.digest() if quadratic else b"", self.change
        if (stage := self._branches.get(key)) is None:
            if self.level and quadratic:
                change = change.then(_whitened(change.model, self.level, quadratic))
            stage = Stage(change, self._left, self._done)
            self._branches = dict([*self._branches.items(), (key, stage)][-_BRANCHES_KEPT:])
        return stage


def whiten(
    standard: Model, approximate: Callable[[Level, Stage], Quadratic | None]
) -> Reparameterized:
    """Whiten a model that `standardize` gave.

    Each level sees those before it in their new coordinates, which is about as if they were
    integrated out.
    """
    stage = first_stage(standard)
    while stage.level:
        stage = stage.after(approximate(stage.level, stage))
    return stage.change


@per_model
def first_stage(standard: Model) -> Stage:
    names = [effect.latent.name for effect in finest_first(standard)]
    return Stage(Reparameterized.identity(standard), names, [])


def white_latent(model: Model, old: Latent) -> Latent:
    """The coordinates that stand in for a latent."""
    name = unused_name(model, f"{old.name}_white")
    return Latent(name, old.dims, Normal(0, 1), graph.variable(name, old.shape), noncentered=False)


def finest_first(model: Model) -> list[Effect | Series]:
    """The effects with the most elements come first, but none before one that is drawn from it."""
    left = [effect for x in reversed(model.latents) if (effect := effect_of(model, x))]
    reads = {effect: set(graph.variables(_law(effect))) for effect in left}
    order = []
    while left:
        free = [x for x in left if not any(x.latent.value in reads[other] for other in left)]
        first = max(free or left, key=lambda effect: effect.latent.value.size)
        left.remove(first)
        order.append(first)
    return order


def _law(effect: Effect | Series) -> list[graph.Expr]:
    if isinstance(effect, Series):
        return list(effect.latent.expressions())
    return [effect.loc, effect.scale]


def _whitened(model: Model, level: Level, quadratic: Quadratic) -> Reparameterized:
    """The coordinates get a standard normal prior, and a factor makes up the difference."""
    old = level.effect.latent
    new = white_latent(model, old)
    change = level.effect.whiten(new.value, quadratic, level.slope(quadratic), 1 / level.unit)
    standard = new.prior._log_density(new.value).sum()
    rest = change.log_prior + change.log_jacobian - _NEARLY_ALL * standard
    sites = [new if site is old else site for site in model.sites]
    sites.append(Factor(unused_name(model, f"{new.name}_prior"), (), rest, likelihood=False))
    return Reparameterized.of(
        model,
        model.with_sites(sites).substituted({old.value: change.value}),
        {old.name: change.value},
        {new.name: change.inverse},
        change.log_jacobian,
    )
