"""Declare each variable of a PyMC model, and check the result against PyMC's own log density."""

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from unibayes.extend import Expr, Model, UnsupportedError, dist, graph, importing, supports
from unibayes_pymc.from_pymc.conditional import Conditional
from unibayes_pymc.from_pymc.families import Families
from unibayes_pymc.from_pymc.named_axes import with_plain_tensors
from unibayes_pymc.from_pymc.operations import name_of
from unibayes_pymc.from_pymc.packed import unpack
from unibayes_pymc.from_pymc.reader import Reader, nodes_before
from unibayes_pymc.from_pymc.regions import Region, default_region, region_of
from unibayes_pymc.from_pymc.statistics import pooled_data

arrays, priors = importing.arrays, importing.priors
Value = Any

_REFUSED = {
    "MinibatchRandomVariable": "it is observed in minibatches. Give it all its data, and no "
    "`total_size`",
    "SimulatorRV": "pm.Simulator has no density. Write the model with dist.Simulator",
}
_UNNORMALIZED = ("CARRV", "ICARRV", "FlatRV", "HalfFlatRV")
# PyMC solves an ODE to about 1e-8 a step, and the errors add up.
_TOLERANCE_OF_ODES = 1e-4


@dataclass(frozen=True)
class Reporting:
    """How a library that is built on PyMC wants the variables reported."""

    omitted: Collection[str] = ()
    """Deterministics that are not recorded."""
    shifts: Mapping[str, Variable] = field(default_factory=dict)
    """What is added to a latent to give the variable of its name. It is itself `name_centered`."""


def import_model(
    pm_model: Any,
    to_predict: bool,
    reporting: Reporting | None = None,
    redrawn: Collection[str] = (),
) -> Model:
    """`redrawn` are observed variables whose values are set aside."""

    def convert(verbatim: Collection[str]) -> Model:
        return _Import(source, verbatim, to_predict, reporting or Reporting(), redrawn).finish()

    with warnings.catch_warnings():  # They would be of graphs that we build, and not the user.
        warnings.filterwarnings("ignore", module="pymc|pytensor")
        source = with_plain_tensors(pm_model)
        model = importing.until_verified(convert)
    again = partial(import_model, pm_model, True, reporting) if to_predict else None
    names = _mediators(source)
    return replace(model, mediators=importing.Mediators(names, again)) if names else model


def _mediators(source: Any) -> tuple[str, ...]:
    nodes = nodes_before(source.basic_RVs, ())
    used = {x for node in nodes if not name_of(node.op).startswith("Shape") for x in node.inputs}
    return tuple(rv.name for rv in source.observed_RVs if rv in used)


class _Import:
    def __init__(
        self,
        source: Any,
        verbatim: Collection[str],
        to_predict: bool,
        reporting: Reporting,
        redrawn: Collection[str],
    ) -> None:
        self._source, self._verbatim, self._redrawn = source, verbatim, redrawn
        self._to_predict, self._reporting = to_predict, reporting
        self._draft = importing.Draft(source.name or "pymc_model", to_predict=to_predict)
        self._read = Reader()
        self._families = Families(self._read)
        self._conditionals: dict[Variable, Conditional] = {}
        self._recorded = [x for x in source.deterministics if x.name not in reporting.omitted]
        self._free = list(source.free_RVs)
        self._nodes = nodes_before([*source.basic_RVs, *source.potentials, *self._recorded], ())

    def finish(self) -> Model:
        source, draft, read = self._source, self._draft, self._read
        self._declare_data()
        variables = set(source.basic_RVs)
        for node in self._nodes:
            if rvs := [x for x in node.outputs if x in variables]:
                with importing.naming_failures(rvs[0].name):
                    self._declare_random(rvs)
        for x in source.potentials:
            with importing.naming_failures(x.name):
                draft.factor(x.name, read(x))
        for x in self._recorded:
            with importing.naming_failures(x.name):
                self._declare_recorded(x)
        for name, shift in self._reporting.shifts.items():
            rv = source[name]
            draft.deterministic(name, read(rv) + read(shift), self._dims(rv), check=False)
        has_ode = any(name_of(node.op) == "DifferentialEquation" for node in self._nodes)
        inputs = [read(rv) for rv in self._free]
        return draft.finish(self._evaluate, inputs, *[_TOLERANCE_OF_ODES] * has_ode)

    def _evaluate(self, values: list[np.ndarray]) -> tuple[dict[str, Any], dict[str, Any]]:
        """PyMC's terms and deterministics, at values of its free variables."""
        source = self._source
        given = {x: y for x, y in self._read.values.items() if not isinstance(y, Expr)}
        for rv, value in zip(self._free, values, strict=True):
            given[rv] = arrays.settled(value, rv.dtype)
        read = Reader(given)
        results = {}
        for x in (
            *source.potentials,
            *self._recorded,
            *filter(given.__contains__, source.basic_RVs),
        ):
            with importing.naming_failures(x.name):
                law = self._conditionals.get(x)
                results[x.name] = read(x) if law is None else law.log_density(x, read)
        return results, results

    def _dims(self, x: Variable) -> tuple[str | None, ...] | None:
        return self._source.named_vars_to_dims.get(x.name)

    def _declare_data(self) -> None:
        source = self._source
        for name, labels in source.coords.items():
            size = int(self._read(source.dim_lengths[name]))
            is_labelled = labels is not None and len(labels) == size
            self._draft.dim(name, list(labels) if is_labelled else size)
        observed = {source.rvs_to_values[rv].name for rv in source.observed_RVs}
        pooled = pooled_data(source)
        for x in source.data_vars:
            value = self._read(x)
            if (
                x.name not in observed
                and isinstance(value, np.ndarray)
                and np.isfinite(value).all()
            ):
                self._draft.data(x.name, value, self._dims(x), is_pooled=x in pooled)

    def _declare_random(self, rvs: list[Variable]) -> None:
        for kind in type(rvs[0].owner.op).__mro__:
            if kind.__name__ in _REFUSED:
                raise UnsupportedError(_REFUSED[kind.__name__])
        read = self._read
        shapes = {rv: read(rv).shape for rv in rvs}
        conditional = Conditional(rvs, read)
        families = {rv: None if rv.name in self._verbatim else self._families.of(rv) for rv in rvs}
        for rv in rvs:
            read.drawn.discard(rv)
            self._conditionals[rv] = conditional
            read.values[rv] = graph.variable(rv.name, shapes[rv])
        observed = [rv for rv in rvs if rv in self._source.observed_RVs]
        for rv in observed:
            self._bind_outcome(rv, families[rv])
        self._free += filter(self._is_stale_parent, observed)
        for rv in sorted(rvs, key=observed.__contains__):
            if rv in self._free:
                self._declare_latent(rv, families[rv])
            else:
                self._declare_outcome(rv, families[rv])

    def _declare_recorded(self, x: Variable) -> None:
        """An imputed variable holds its observations, so a prediction has an outcome in its place.

        If it has no family of ours, only its two parts are predicted.
        """
        read, names = self._read, {rv.name: rv for rv in self._source.basic_RVs}
        seen, unseen = (names.get(f"{x.name}_{part}") for part in ("observed", "unobserved"))
        if not (self._to_predict and seen in self._source.observed_RVs and unseen in self._free):
            self._draft.deterministic(x.name, read(x), self._dims(x))
        elif whole := self._joined(x, seen, unseen):
            self._draft.observe(x.name, whole, None, read(x).shape, self._dims(x))

    def _joined(self, x: Variable, seen: Variable, unseen: Variable) -> dist.Distribution | None:
        """The family that PyMC took apart to impute it."""
        if seen.name in self._verbatim:
            return None
        if seen.owner is unseen.owner:
            return self._families.of(seen.owner.inputs[0])
        first, second, gaps = self._families.of(seen), self._families.of(unseen), self._read(unseen)
        if first is None or second is None or gaps.op != "variable":
            return None
        (marked,) = graph.evaluate([self._read(x)], {gaps: np.full(gaps.shape, np.nan)})
        return priors.interleaved(first, second, np.isnan(marked))

    # Outcomes

    def _bind_outcome(self, rv: Variable, family: dist.Distribution | None) -> None:
        """Its observations, unless `pm.set_data` has left them with another number of rows."""
        data, shape = self._read(self._source.rvs_to_values[rv]), self._read(rv).shape
        data = arrays.fixed(data, "what is observed")
        if self._to_predict and family is not None:
            own = family.batch_shape + family.event_shape
            shape = shape if graph.fits(own, shape) else own + shape[len(own) :]
        is_stale = rv.name in self._redrawn or (self._to_predict and data.shape != shape)
        self._read.values[rv] = (
            graph.variable(f"new values of {rv.name}", shape) if is_stale else data
        )

    def _is_stale_parent(self, rv: Variable) -> bool:
        """Whether others depend on an outcome that has no values for the new rows."""
        return isinstance(self._read(rv), Expr) and any(
            rv in node.inputs and not name_of(node.op).startswith("Shape") for node in self._nodes
        )

    def _declare_outcome(self, rv: Variable, family: dist.Distribution | None) -> None:
        value = self._read(rv)
        if family is None:
            support = supports.REAL if rv.dtype.startswith("float") else supports.INTEGER
            is_normalized = not any(map(_is_improper, _operations(self._conditionals[rv].draws)))
            family = self._translated(rv, graph.variable("x", value.shape), support, is_normalized)
        data = None if isinstance(value, Expr) else value
        self._draft.observe(rv.name, family, data, value.shape, self._dims(rv))

    # Latents

    def _declare_latent(self, rv: Variable, family: dist.Distribution | None) -> None:
        read, draft, kind = self._read, self._draft, name_of(rv.owner.op)
        if kind == "CensoredRV" and rv.dtype.startswith("float"):
            raise UnsupportedError(
                "a censored latent has point masses. Declare it whole, and clip it in a "
                "pm.Deterministic"
            )
        if kind == "DiracDeltaRV":
            value = arrays.broadcast(read(rv.owner.inputs[-1]), read(rv).shape)
        elif rv.name in self._verbatim or (value := unpack(rv, self._families, draft)) is None:
            region = region_of(self._source.rvs_to_transforms.get(rv), rv, read)
            if region is not None:
                return self._declare_in_region(rv, family, region)
            value = self._declare_in_coordinates(rv)
        read.values[rv] = value
        return draft.deterministic(rv.name, value, self._dims(rv), check=False)

    def _declare_in_region(
        self, rv: Variable, family: dist.Distribution | None, region: Region
    ) -> None:
        read, default = self._read, default_region(rv, self._read)
        is_whole = default is not None and priors.covers(region.support, default.support)
        is_cut = family is not None and not (
            is_whole or priors.covers(region.support, family.support)
        )
        prior = priors.restricted(family, region.support) if family and is_cut else family
        if prior is not None and region.ordered and not prior.event_shape:
            is_suitable = priors.can_be_ordered(prior.support) and not isinstance(
                prior, dist.Markov
            )
            prior = prior if is_suitable else None
        name = rv.name + "_centered" * (rv.name in self._reporting.shifts)
        value = read.values[rv] = graph.variable(_as_label(name, prior), read(rv).shape)
        if prior is None:
            support = default.support if default and is_whole else region.support
            support = support if rv.dtype.startswith("float") else supports.INTEGER
            parts = _operations(self._conditionals[rv].draws)
            is_normalized = is_whole and not region.ordered and all(map(_is_normalized, parts))
            prior = self._translated(rv, value, support, is_normalized, centred=True)
        init = None if region.ordered else self._source.rvs_to_initial_values.get(rv)
        init = None if isinstance(init, str | Variable) else init
        self._draft.latent(name, value, prior, self._dims(rv), ordered=region.ordered, init=init)
        self._draft.claim(rv.name, [name], up_to_constant=is_cut)

    def _declare_in_coordinates(self, rv: Variable) -> Expr:
        """A flat latent in PyMC's own coordinates, and a factor for the density there."""
        read, source, inputs = self._read, self._source, rv.owner.inputs
        transform, name = source.rvs_to_transforms[rv], source.rvs_to_values[rv].name
        ones = pt.as_tensor(np.ones(read(rv).shape))
        free = graph.variable(name, read(transform.forward(ones, *inputs)).shape)
        read.values[stand_in := pt.tensor(dtype="float64", shape=free.shape)] = free
        value = read(transform.backward(stand_in, *inputs))
        log_jacobian = graph.as_expr(read(transform.log_jac_det(stand_in, *inputs))).sum()
        terms = graph.as_expr(self._conditionals[rv].log_density(rv, read, value))
        self._draft.latent(name, free, dist.Flat())
        self._draft.factor(f"{rv.name}_prior", terms.sum() + log_jacobian, likelihood=False)
        self._draft.claim(rv.name, [name, f"{rv.name}_prior"], -log_jacobian)
        return value

    def _translated(
        self,
        rv: Variable,
        value: Expr,
        support: supports.Support,
        is_normalized: bool,
        *,
        centred: bool = False,
    ) -> dist.Distribution:
        read, conditional = self._read, self._conditionals[rv]
        return importing.Translated(
            type(rv.owner.op).__name__.strip("_").removesuffix("RV"),
            value,
            conditional.log_density(rv, read, value),
            support,
            normalized=is_normalized,
            sampler=conditional.sampler(rv),
            inputs=[read(x) for x in conditional.parameters.values()],
            centre=conditional.centre(rv, read) if centred else None,
        )


def _as_label(name: str, prior: dist.Distribution | None) -> str:
    support = prior and prior.support
    lower = graph.numbers_of(support.lower) if isinstance(support, supports.Interval) else None
    return arrays.Nonnegative(name) if lower is not None and (lower >= 0).all() else name


def _operations(draws: Sequence[Variable]) -> Iterator[Any]:
    """All that a draw is made of, such as a mixture's components or a walk's first value."""
    for node in nodes_before(draws, ()):
        yield node.op
        yield getattr(node.op, "base_rv_op", node.op)
        yield from _operations(getattr(node.op, "inner_outputs", ()))


def _is_improper(op: Any) -> bool:
    return name_of(op) in _UNNORMALIZED


def _is_normalized(op: Any) -> bool:
    """A user's own `logp` may lack its constant, and PyMC gives the missing elements of a joint
    value no density of their own."""
    is_custom = any(kind.__name__.startswith("Custom") for kind in type(op).__mro__)
    if is_custom:
        return getattr(op, "inline_logprob", False)
    return not _is_improper(op) and not (name_of(op) == "PartialObservedRV" and op.ndim_supp)
