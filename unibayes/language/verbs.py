"""What a model function says."""

from typing import Any, NoReturn

import numpy as np

from unibayes import graph
from unibayes.dist import Distribution
from unibayes.dist.categories import OrderedCategories
from unibayes.dist.series.own_steps import for_values
from unibayes.dist.supports import Interval, Vectors
from unibayes.errors import DataError, ModelError, UnsupportedError
from unibayes.graph import Expr, Shape, Value
from unibayes.graph.arrays import as_array, require_finite
from unibayes.graph.numbers import numbers_of
from unibayes.language import checks
from unibayes.language.dimensions import dim
from unibayes.language.model import Data, Deterministic, Factor, Latent, Outcome, default_dim
from unibayes.language.observed_values import as_observed, with_weights
from unibayes.language.recorder import Dims, Recorder, as_dims, current
from unibayes.language.same_labels import as_text

_FEWEST_TRACED = 12


def latent(
    name: str,
    prior: Distribution,
    *,
    dims: Dims = None,
    shape: int | Shape | None = None,
    ordered: bool = False,
    noncentered: bool | None = None,
    init: Value = None,
) -> Expr:
    """Declare an unknown, and return the expression that stands for it.

    `dims` or `shape` cover batch and event axes. `ordered` restricts the prior to values that
    increase along the last axis. `noncentered` forces the sampler's coordinates, which are
    otherwise chosen for it; the posterior is the same. `init` is where samplers start.

    >>> @ub.model
    ... def scales():
    ...     ub.latent("sd", dist.HalfNormal(1), shape=3)
    >>> scales()
    Model scales
      sd[3] ~ HalfNormal(1)
    """
    recorder = current("latent")
    if recorder.fitted is not None and shape is not None:
        sizes = enumerate(graph.as_shape(shape))
        shape = tuple(recorder.fitted.size_of(default_dim(name, axis), n) for axis, n in sizes)
    prior, whole = _shaped(recorder, name, prior, dims, shape)
    axes = recorder.name_axes(name, dims, whole)
    start = None if init is None else as_setting(f"The init of {name!r}", init, whole, prior)
    forced = None if noncentered is None else bool(noncentered)
    site = Latent(name, axes, prior, graph.variable(name, whole), bool(ordered), forced, start)
    _check_coordinates(site)
    recorder.add(site)
    return site.value


def observe(
    name: str,
    dist: Distribution,
    value: Value,
    *,
    dims: Dims = None,
    shape: int | Shape | None = None,
    upper: Value = None,
    weights: Value = None,
) -> Any:
    """Declare an outcome. With `value=None` it adds no term, and is left to be predicted.

    Missing values are integrated out. With `upper`, each outcome is known only to lie between
    `value` and `upper`, both included: equal bounds are exact, and either may be infinite.
    `weights` are frequencies: a row of weight 3 counts as three rows.

    >>> @ub.model
    ... def counts(y):
    ...     ub.observe("y", dist.Poisson(ub.latent("rate", dist.Gamma(2, rate=1))), y)
    >>> counts([3, None, 1])
    Model counts
      rate ~ Gamma(2, rate=1)
      y[3] ~ Poisson(rate)  (observed, 1 missing)
    """
    recorder = current("observe")
    array = ends = counts = None
    if value is not None:
        array, dims = _labelled(recorder, name, value, dims)
        if upper is not None:
            ends, _ = _labelled(recorder, f"upper of {name}", upper, dims)
        if shape is not None and graph.as_shape(shape) != array.shape:
            raise ModelError(f"{name!r} has values of shape {array.shape}, but shape={shape!r}.")
        shape = array.shape
    dist, whole = _shaped(recorder, name, dist, dims, shape)
    axes = recorder.name_axes(name, dims, whole)
    levels = _levels_of(recorder, name, dist, value)
    dist = dist if array is None else for_values(dist, array)
    if array is None or recorder.is_trial:
        lower, upper = array, None
    else:
        lower, upper = as_observed(name, dist, array, ends)
    site = Outcome(name, axes, dist, lower, whole, upper, levels=levels)
    if array is not None and weights is not None and not recorder.is_trial:
        counts, _ = _labelled(recorder, f"weights of {name}", weights, axes[: np.ndim(weights)])
        site = with_weights(site, counts)
    recorder.add(site, array, ends, counts)
    return _Observed(name)


class _Observed:
    """What `observe` gives. Other libraries give the values, so people try to use it."""

    __array_priority__ = __pandas_priority__ = 20_000

    def __init__(self, name: str) -> None:
        self._name = name

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise ModelError(
            f"ub.observe gives nothing to compute with. Use the data that you passed for "
            f"{self._name!r}; if it is unknown and others depend on it, make it a ub.latent."
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = _refuse
    __truediv__ = __rtruediv__ = __pow__ = __rpow__ = __matmul__ = __rmatmul__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __getitem__ = __abs__ = __float__ = _refuse
    __array__ = __array_ufunc__ = sum = mean = reshape = _refuse


def deterministic(name: str, expr: Value, *, dims: Dims = None) -> Expr:
    """Record a quantity with each draw, and return it.

    >>> @ub.model
    ... def decay():
    ...     ub.deterministic("half_life", 0.693 / ub.latent("rate", dist.HalfNormal(1)))
    >>> decay()
    Model decay
           rate ~ HalfNormal(1)
      half_life = 0.693 / rate
    """
    recorder, value = current("deterministic"), graph.as_expr(expr)
    return recorder.add(
        Deterministic(name, recorder.name_axes(name, dims, value.shape), value)
    ).value


def factor(name: str, expr: Value, *, likelihood: bool = False) -> None:
    """Add `sum(expr)` to the log prior, or each element as a term of the log likelihood.

    >>> @ub.model
    ... def lasso():
    ...     ub.factor("penalty", -abs(ub.latent("b", dist.Flat())))
    >>> ub.log_density(lasso(), {"b": 2})
    -2.0
    """
    recorder, value = current("factor"), graph.as_expr(expr)
    recorder.add(Factor(name, recorder.name_axes(name, None, value.shape), value, bool(likelihood)))


def data(name: str, values: Value, *, dims: Dims = None) -> Expr:
    """Name an input, so that results keep it in `constant_data`. Returns it as an expression.

    >>> @ub.model
    ... def trial(dose):
    ...     ub.deterministic("effect", ub.latent("b", dist.Flat()) * ub.data("mg", dose))
    >>> [x.name for x in trial([5, 10]).data]
    ['mg']
    """
    recorder = current("data")
    array, dims = _labelled(
        recorder, name, checks.in_order_of(values, as_dims(dims), recorder.coords), dims
    )
    value = graph.constant(array, name)
    recorder.add(Data(name, recorder.name_axes(name, dims, array.shape), value))
    if id(values) in recorder.codes:
        recorder.codes[id(value)] = recorder.codes[id(values)][0], value
    return value


def _levels_of(recorder: Recorder, name: str, dist: Distribution, value: Value) -> str | None:
    """The dimension whose codes an outcome holds, if it holds any, and is fit to."""
    if isinstance(dist, OrderedCategories) and value is not None and recorder.fitted is None:
        _require_declared_order(recorder, name, dist, value)
    if id(value) not in recorder.codes:
        return None
    (levels, _), fitted = recorder.codes[id(value)], recorder.fitted
    if fitted is not None and levels in fitted.levels and levels not in fitted.unmoved:
        codes = np.asarray(value)
        if len(new := recorder.coords[levels][codes[codes >= len(fitted.levels[levels])]]):
            raise DataError(
                f"The outcome {name!r} has the level {as_text(new)[0]!r}, which the fit lacked, "
                f"so it has no probability. Declare every level with ub.dim({levels!r}, ...), and "
                "fit again."
            )
    return levels


def _require_declared_order(
    recorder: Recorder, name: str, law: OrderedCategories, value: Value
) -> None:
    coded, values = recorder.codes.get(id(value), [None])[0], as_array(_known(name, value), name)
    nodes = graph.topological(law._expressions())
    predictors = {x.detail.name for x in nodes if x.op == "constant"}
    for levels, (labels, codes, is_declared, is_ordered) in recorder.levels.items():
        if labels.dtype.kind != "U" or is_declared or is_ordered or len(labels) < 2:
            continue
        is_candidate = coded is None and levels not in predictors and len(labels) == law._count()
        if levels == coded or (is_candidate and _follows(values.ravel(), codes, len(labels))):
            raise DataError(
                f"The outcome {name!r} is ordinal, but its levels are text in no declared order, "
                f"which would be sorted as {' < '.join(labels[:6])}. Give their order with "
                f"ub.dim({levels!r}, [...]) before ub.index, or pass an ordered categorical."
            )


def _follows(values: np.ndarray, codes: np.ndarray, count: int) -> bool:
    """Whether values are these codes, perhaps reversed, blanked, or with rows left out."""
    if len(values) == len(codes):
        return any(((values == x) | np.isnan(values)).all() for x in (codes, count - 1 - codes))
    # Other values are found among the codes by chance, unless they are most of them.
    remaining = iter(codes.tolist())
    is_most = len(values) >= max(_FEWEST_TRACED, 2 * len(codes) / 3)
    return is_most and all(x in remaining for x in values.tolist())


def as_setting(subject: str, value: Value, shape: Shape, prior: Distribution | None) -> np.ndarray:
    """A value that the user gives a latent, in its shape, and inside `prior` if that is given."""
    array = as_array(_known(subject, value), subject)
    if not graph.fits(array.shape, shape):
        raise ModelError(f"{subject} has the shape {array.shape}, but the latent has {shape}.")
    require_finite(array, subject)
    array = as_array(np.broadcast_to(array, shape).astype(float))
    if prior is not None:
        checks.check_support(subject, prior, array)
    return array


def as_init(site: Latent, value: Value) -> np.ndarray:
    return as_setting(f"The init of {site.name!r}", value, site.shape, site.prior)


def _known(subject: str, value: Value) -> Value:
    if not graph.is_symbolic(value):
        return value
    known = graph.known_value(graph.as_expr(value))
    if known is None:
        raise ModelError(f"{subject} must be data, but it depends on unknowns.")
    return known


def _labelled(recorder: Recorder, name: str, values: Value, dims: Dims) -> tuple[np.ndarray, Dims]:
    """Data as an array, and its dims. An xarray input brings its own dims and labels."""
    values = _known(repr(name), values)
    if hasattr(values, "indexes"):
        if dims is None and not any(str(axis).startswith("dim_") for axis in values.dims):
            dims = list(values.dims)
        for axis, coordinate in values.indexes.items():
            if axis in (as_dims(dims) or ()) and axis not in recorder.coords:
                dim(axis, coordinate)
    values = checks.align_to_dims(name, values, as_dims(dims) or [], recorder.given_labels)
    return as_array(values, name), dims


def _shaped(
    recorder: Recorder, name: str, distribution: Distribution, dims: Dims, shape: int | Shape | None
) -> tuple[Distribution, Shape]:
    """The shape of a random variable, and its distribution bound to that shape."""
    if not isinstance(distribution, Distribution):
        raise ModelError(f"{name!r} needs a distribution from unibayes.dist, not {distribution!r}.")
    if shape is None and dims is None:
        distribution = distribution._bind(None)
    own = distribution.batch_shape + distribution.event_shape
    whole = recorder.shape_of(name, dims, own) if shape is None else graph.as_shape(shape)
    if min(whole, default=0) < 0:
        raise ModelError(f"{name!r} cannot have the shape {whole}.")
    checks.check_shape(name, distribution, whole)
    return distribution._bind(whole), whole


def _check_coordinates(site: Latent) -> None:
    """Refuse a prior with no coordinates, and options that have no meaning for it."""
    if site.prior._no_likelihood:
        raise ModelError(
            f"{site.name!r} cannot have a prior of the kind {type(site.prior).__name__}, which "
            "suits only an outcome. Use dist.Custom for a prior that lacks a fixed constant."
        )
    if site.prior._has_atom:
        raise ModelError(
            f"{site.name!r} has a point mass at zero beside a density, which suits only an "
            "outcome. Write it as a Bernoulli latent times a continuous one."
        )
    if site.noncentered:
        try:
            site.prior._standardized()
        except UnsupportedError as error:
            raise ModelError(f"{site.name!r} cannot be noncentered: {error}") from None
    if not site.ordered:
        return
    support = site.prior.support
    support = support.element if isinstance(support, Vectors) else support
    if not site.shape or not isinstance(support, Interval) or support.is_discrete:
        raise ModelError(f"{site.name!r} can be ordered only if it is a vector of real numbers.")
    for bound in (support.lower, support.upper):
        known = numbers_of(bound)
        if np.shape(bound)[-1:] > (1,) and (known is None or (known != known[..., :1]).any()):
            raise ModelError(f"{site.name!r} can be ordered only if its elements share bounds.")
    if site.noncentered and not site.is_iid:
        raise ModelError(f"{site.name!r} can be ordered and noncentered only if its prior is iid.")
    if site.init is not None and (np.diff(site.init) <= 0).any():
        raise ModelError(f"The init of {site.name!r} must increase, since it is ordered.")
