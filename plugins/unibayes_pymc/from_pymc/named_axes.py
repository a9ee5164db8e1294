"""A model written with `pymc.dims`, as the plain tensors that PyMC itself lowers it to."""

from types import SimpleNamespace
from typing import Any

from pymc.distributions.transforms import _default_transform
from pytensor.graph.basic import Variable
from pytensor.graph.rewriting.utils import rewrite_graph

from unibayes.extend import UnsupportedError


def _has_named_axes(x: Variable) -> bool:
    return hasattr(x.type, "dims")


def with_plain_tensors(source: Any) -> Any:
    """`source`, or else what an import reads of a model, with no named axes in its graphs."""
    if not any(map(_has_named_axes, source.named_vars.values())):
        return source
    data = [source.rvs_to_values[rv] for rv in source.observed_RVs]
    old = [*source.basic_RVs, *source.potentials, *source.deterministics, *data]
    tensors = [x.values if _has_named_axes(x) else x for x in old]
    lowered = rewrite_graph(tensors, include=("lower_xtensor",), clone=True)
    new = {}
    for before, after in zip(old, lowered, strict=True):
        new[before] = after if before in source.basic_RVs else after.copy()
        new[before].name = before.name
    kinds = ("basic_RVs", "free_RVs", "observed_RVs", "potentials", "deterministics")
    return SimpleNamespace(
        **{key: [new[x] for x in getattr(source, key)] for key in kinds},
        **{
            key: getattr(source, key)
            for key in ("name", "coords", "dim_lengths", "data_vars", "named_vars_to_dims")
        },
        rvs_to_values={new[rv]: new.get(x, x) for rv, x in source.rvs_to_values.items()},
        rvs_to_transforms={new[rv]: _transform(source, rv, new[rv]) for rv in source.free_RVs},
        rvs_to_initial_values={new[rv]: source.rvs_to_initial_values[rv] for rv in source.free_RVs},
    )


def _transform(source: Any, rv: Variable, plain: Variable) -> Any:
    transform = source.rvs_to_transforms[rv]
    if transform is None or not _has_named_axes(rv) or transform.name in ("log", "logodds"):
        return transform
    default = _default_transform(plain.owner.op, plain)
    if default is None or default.name != transform.name:
        raise UnsupportedError(
            f"{rv.name!r} cannot be imported: it has the transform {transform.name!r} of pymc.dims "
            "in place of its default, or transposed dims. Declare it without pymc.dims."
        )
    return default
