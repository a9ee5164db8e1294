"""What a latent or an outcome is, given one setting of the rest and the elements that are known."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from unibayes import graph
from unibayes.density import Settings
from unibayes.dist import Markov, MvNormal, MvStudentT
from unibayes.dist.missing import patterns
from unibayes.dist.unnormalized import Unnormalized
from unibayes.engine.compiler import compiled
from unibayes.errors import InferenceError, ModelError, UnsupportedError
from unibayes.graph import Expr
from unibayes.language import Latent, Outcome


@contextmanager
def about(name: str, remedy: str = "") -> Iterator[None]:
    """Name the variable in an error from its family."""
    try:
        with np.errstate(all="ignore"):
            yield
    except UnsupportedError as error:
        raise UnsupportedError(f"{name!r} cannot be predicted: {error}{remedy}") from None
    except ModelError as error:
        raise InferenceError(f"{name!r} cannot be predicted at every draw: {error}") from None


def draw_latent(
    latent: Latent, fitted: np.ndarray | None, settings: Settings, rng: np.random.Generator
) -> np.ndarray:
    """The fitted draws, with each NaN drawn from the prior given the rest."""
    prior, batch = latent.prior, latent.batch_shape
    if fitted is not None and isinstance(prior, Markov):
        return _continue(latent, prior, fitted, settings, rng)
    fresh = settings.simulate(latent.name, prior, batch, rng)
    fresh = np.sort(fresh) if latent.ordered else fresh
    if fitted is None:
        return fresh
    is_unseen = np.isnan(fitted[0])
    if (in_part := prior._is_partly(is_unseen)).any():
        elements = is_unseen[in_part][0]  # Labels cut across every member alike.
        seen, missing = np.flatnonzero(~elements), np.flatnonzero(elements)
        with about(latent.name):
            given = prior._at(settings, len(batch))._draw_missing(
                rng, (settings.count, *batch), seen, missing, np.nan_to_num(fitted[..., seen])
            )
        fresh[..., missing] = np.where(in_part[..., None], given, fresh[..., missing])
    return np.where(is_unseen, fresh, fitted)


def _continue(
    latent: Latent, prior: Markov, fitted: np.ndarray, settings: Settings, rng: np.random.Generator
) -> np.ndarray:
    """A latent series, run on from the carry that its fitted steps leave at each draw."""
    length, slots = len(latent.value), prior._slots
    known = int((~np.isnan(fitted[0].reshape(length, -1)[:, 0])).sum())

    def step(carries: list[Expr], rows: list[Expr]) -> tuple[list[Expr], list[Expr]]:
        pairs = zip((*slots.carries, *slots.rows, slots.value), carries + rows, strict=True)
        return graph.substitute(prior._updates, dict(pairs)), []

    carries, _ = graph.scan(
        step, prior._init, [x[:known] for x in (*prior._xs, latent.value)], known
    )
    later = tuple(x[known:] for x in prior._xs)
    sequel = prior._with({"_init": tuple(carries), "_xs": later, "_length": length - known})
    given = Settings(settings.model, {**settings.values, latent.name: fitted}, settings.count)
    steps = given.simulate(latent.name, sequel, sequel.batch_shape, rng)
    return np.concatenate([fitted[:, :known], steps], axis=1)


def draw_outcome(outcome: Outcome, settings: Settings, rng: np.random.Generator) -> np.ndarray:
    """A replicate of each observed element, and a draw of each missing one given those."""
    distribution, batch = outcome.distribution, outcome.batch_shape
    if isinstance(distribution, Unnormalized):
        distribution = distribution._with({"_compiler": compiled})
    if outcome.value is None or not outcome.has_missing:
        return settings.simulate(outcome.name, distribution, batch, rng)
    with about(outcome.name):
        draws = distribution._simulate_given(rng, batch, settings, outcome.value)
        return distribution._as_draws(draws)


def mean_of_outcome(outcome: Outcome, settings: Settings, rng: np.random.Generator) -> np.ndarray:
    """The mean of what `draw_outcome` draws, at each setting."""
    whole = (settings.count, *outcome.batch_shape)
    with about(outcome.name, ' Use kind="draw", and average the draws.'):
        if isinstance(series := outcome.distribution, Markov):
            observed = np.full(outcome.shape, np.nan) if outcome.value is None else outcome.value
            return series._mean_given(rng, outcome.batch_shape, settings, observed)
        numeric = outcome.distribution._at(settings, len(outcome.batch_shape))
        numeric._check()
        means = np.broadcast_to(numeric.mean, (settings.count, *outcome.shape))
        if outcome.value is None or not numeric._is_partly(np.isnan(outcome.value)).any():
            return means
        if not isinstance(numeric, MvNormal | MvStudentT):
            raise numeric._lacks("mean given some of its elements")
    # A t has the same conditional mean as the normal of its scale matrix.
    normal = numeric if isinstance(numeric, MvNormal) else numeric._normal()
    values = outcome.value.reshape(-1, outcome.shape[-1])
    means = np.array(means).reshape(settings.count, *values.shape)
    for is_seen, rows in patterns(~np.isnan(values)):
        seen, missing = np.flatnonzero(is_seen), np.flatnonzero(~is_seen)
        if len(seen) and len(missing):
            members = normal._members(whole, np.arange(whole[0])[:, None] * len(values) + rows)
            assert isinstance(members, MvNormal)
            means[:, rows[:, None], missing] = members._given(seen, missing, values[rows][:, seen])[
                0
            ]
    return means.reshape(settings.count, *outcome.shape)
