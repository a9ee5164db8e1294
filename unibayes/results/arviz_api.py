"""The one module that knows how ArviZ 0.23 and ArviZ 1 differ.

ArviZ is imported only when it is needed: under ArviZ 1 a result is a plain xarray tree.
"""

import functools
import importlib.metadata
import os
import warnings
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from unibayes.errors import ModelError
from unibayes.results.layout import as_declared, in_one_order

Fit: TypeAlias = Any
"""An `xarray.DataTree` under ArviZ 1, and an `arviz.InferenceData` before it."""
Dataset: TypeAlias = Any
Figure: TypeAlias = Any


@functools.cache
def version(package: str) -> str:
    return importlib.metadata.version(package)


def _uses_trees() -> bool:
    return not version("arviz").startswith("0.")


def _arviz() -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # 0.23 announces version 1 on import.
        import arviz

    return arviz


def from_groups(groups: Mapping[str, Dataset]) -> Fit:
    """A result of the groups that hold something."""
    import xarray as xr

    full = {name: group for name, group in groups.items() if group.data_vars}
    if not _uses_trees():
        return _arviz().InferenceData(**full)
    tree = xr.DataTree()  # Its constructors would copy each group twice more.
    tree.children = {name: xr.DataTree(group) for name, group in full.items()}
    return tree


def laid_out(draws: Dataset, *, may_add: bool = True) -> Dataset:
    """Draws in a layout that ArviZ labels rightly. `group` gives the declared axes back."""
    return in_one_order(draws, may_add=may_add) if _uses_trees() else draws


def has_group(fit: Fit, name: str) -> bool:
    if not (hasattr(fit, "children") or hasattr(fit, "groups")):  # A tree's `groups` is slow.
        raise ModelError(f"An ArviZ result is needed, not {type(fit).__name__!r}.")
    return name in fit


def stored_group(fit: Fit, name: str) -> Any:
    """One group as it is stored: a node of a tree, or a dataset."""
    if not has_group(fit, name):
        raise ModelError(f"This result has no group {name!r}.")
    return fit[name]


def group(fit: Fit, name: str) -> Dataset:
    """One group, as a dataset."""
    found = stored_group(fit, name)
    found = as_declared(found.to_dataset() if hasattr(fit, "children") else found)
    if name == "posterior_predictive":  # Its scalars are stored as coordinates.
        scalars = [x for x, c in found.coords.items() if x != "draw" and "draw" in c.dims]
        found = found.reset_coords(scalars)
    # `fit.sel(chain=0)` leaves the axis as a lone coordinate.
    picked = [dim for dim in ("chain", "draw") if dim in found.coords and dim not in found.dims]
    return found.expand_dims(picked).transpose("chain", "draw", ...) if picked else found


def set_group(fit: Fit, name: str, dataset: Dataset) -> None:
    if hasattr(fit, "children"):
        fit[name] = dataset
    elif name in fit:
        setattr(fit, name, dataset)
    else:
        fit.add_groups({name: dataset})


def write_netcdf(fit: Fit, path: os.PathLike[str]) -> None:
    fit.to_netcdf(os.fspath(path), engine="h5netcdf")


# For each of our plots: ArviZ's function and its options, in version 0.23 and in version 1.
_PLOTS: dict[str, tuple[tuple[str, dict[str, Any]], tuple[str, dict[str, Any]]]] = {
    "trace": (("plot_trace", {"compact": False}), ("plot_trace_dist", {"compact": False})),
    "rank": (("plot_rank", {}), ("plot_rank", {"col_wrap": 3, "thin": True})),
    "forest": (
        ("plot_forest", {"combined": True, "hdi_prob": 0.9}),
        ("plot_forest", {"combined": True, "ci_probs": (0.5, 0.9), "ci_kind": "hdi"}),
    ),
    "energy": (("plot_energy", {}), ("plot_energy", {})),
    "pairs": (
        ("plot_pair", {"divergences": True, "marginals": True, "scatter_kwargs": {"alpha": 0.2}}),
        ("plot_pair", {"visuals": {"divergence": True}}),
    ),
    "densities": (
        ("plot_density", {"hdi_prob": 0.999, "point_estimate": None}),
        ("plot_dist", {"col_wrap": 3, "visuals": {"point_estimate_text": False}}),
    ),
    "predictive": (("plot_ppc", {"mean": False}), ("plot_ppc_dist", {"col_wrap": 3})),
    "predictive_counts": (
        ("plot_ppc", {"mean": False, "kind": "cumulative"}),
        ("plot_ppc_dist", {"col_wrap": 3, "kind": "ecdf"}),
    ),
}


def draw(kind: str, fits: Fit | Mapping[str, Fit], size: tuple[float, float]) -> Figure:
    """One of ArviZ's plots, of a result or of several named ones, as a Matplotlib figure."""
    name, options = _PLOTS[kind][_uses_trees()]
    function = getattr(_arviz(), name)
    if _uses_trees():
        if name == "plot_ppc_dist":  # It refuses to pick more replicates than there are.
            options = options | {"num_samples": group(fits, "posterior_predictive").sizes["draw"]}
        drawn = function(fits, backend="matplotlib", figure_kwargs={"figsize": size}, **options)
        if type(fits) is dict:
            drawn.add_legend("model", title="")
        return drawn.viz["figure"].item()
    if type(fits) is dict:
        names = {"model_names" if kind == "forest" else "data_labels": list(fits)}
        order = list(group(next(iter(fits.values())), "posterior"))  # Else it shuffles them.
        fits, options = list(fits.values()), options | names | {"var_names": order}
    axes = function(fits, figsize=size, backend="matplotlib", show=False, **options)
    return next(ax for ax in np.ravel(axes) if ax is not None).figure
