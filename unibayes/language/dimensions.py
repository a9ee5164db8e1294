"""Dimensions and their labels, and the codes that stand for labels in a model."""

import numbers
from typing import Any

import numpy as np

from unibayes import graph
from unibayes.errors import DataError, ModelError
from unibayes.graph.arrays import give_name, locate, name_of
from unibayes.graph.row_index import inherit_rows
from unibayes.language.fitted import NeedsFit, require_unambiguous
from unibayes.language.labels import as_labels, categories_of, factorize, has_own_order, storable
from unibayes.language.model import Levels
from unibayes.language.recorder import Recorder, current
from unibayes.language.same_labels import UNSEEN, find


def dim(name: str, labels_or_size: Any) -> None:
    """Declare a dimension, by its distinct labels or by its size.

    >>> @ub.model
    ... def seasons():
    ...     ub.dim("season", ["spring", "summer"])
    ...     ub.latent("level", dist.Normal(0, 1), dims="season")
    >>> seasons().coords["season"].tolist()
    ['spring', 'summer']
    """
    recorder = current("dim")
    if not isinstance(labels_or_size, numbers.Integral):
        _declare(recorder, name, as_labels(labels_or_size, name))
    elif int(labels_or_size) < 0:
        raise ModelError(f"The dimension {name!r} cannot have the size {labels_or_size}.")
    else:
        (size,) = graph.as_shape(labels_or_size)
        size = recorder.fitted.size_of(name, size) if recorder.fitted else size
        recorder.add_dim(name, np.arange(size))


def index(name: str, labels: Any) -> np.ndarray:
    """Turn a label for each row into integer codes, and declare the dimension if it is new.

    The dimension keeps the order of an earlier `dim`, or of a categorical; else it is sorted. In a
    prediction each code means what it meant in the fit, and new labels follow the fitted ones.
    None gives None, for an outcome that is left to be predicted.

    >>> @ub.model
    ... def trial(arm):
    ...     print(ub.index("arm", arm))
    >>> model = trial(["treated", "control", "treated"])
    [1 0 1]
    """
    recorder = current("index")
    if labels is None and name not in recorder.coords and recorder.fitted is None:
        raise NeedsFit(
            f"ub.index was given None for {name!r}, so its levels are unknown. Pass the labels, or "
            f"declare them first with ub.dim({name!r}, ...)."
        )
    rows = as_labels([] if labels is None else labels, name)
    codes, distinct = factorize(rows)
    is_declared = name in recorder.coords and name not in recorder.levels
    if name not in recorder.coords:
        categories = categories_of(labels)
        own = distinct if categories is None else as_labels(categories, name)
        lacking = range(len(own), recorder.fitted.least_levels if recorder.fitted else 0)
        _declare(recorder, name, np.append(own, [f"~{i}" for i in lacking]) if lacking else own)
    codes = _places(recorder, name, distinct)[codes]
    if recorder.is_trial:
        codes = np.maximum(codes, 0)
    if (codes == UNSEEN).any():
        element, where = locate(codes == UNSEEN)
        raise DataError(
            f"The label {rows[element]!r}{where} is not in the dimension {name!r}. Declare all its "
            f"labels first, with ub.dim({name!r}, ...)."
        )
    codes.flags.writeable = False
    if name not in recorder.levels:
        own = recorder.own_labels.get(name, recorder.coords[name])
        recorder.levels[name] = Levels(own, codes, is_declared, has_own_order(labels))
    if labels is None:
        return None  # type: ignore[return-value]
    if recorder.fitted is not None and not recorder.is_trial:
        codes = _Watched.of(codes, name, recorder.fitted.used_as_numbers)
    recorder.codes[id(codes)] = name, codes
    give_name(codes, name)
    inherit_rows(codes, labels, name_of(labels) or name)
    return codes


def _declare(recorder: Recorder, name: str, given: np.ndarray) -> None:
    own = labels = storable(given, name)
    if recorder.fitted is not None and name in recorder.fitted.levels:
        if not recorder.is_trial:
            require_unambiguous(name, own, recorder.fitted.levels[name])
        labels = recorder.fitted.order(name, own)
    recorder.add_dim(name, labels)
    recorder.own_labels[name] = own
    recorder.given_labels[name] = given if labels is own else labels.astype(object)


def _places(recorder: Recorder, name: str, distinct: np.ndarray) -> np.ndarray:
    given = {label: i for i, label in enumerate(recorder.given_labels.get(name, ()))}
    places = np.array([given.get(label, UNSEEN) for label in distinct], dtype=np.int64)
    if (is_left := places == UNSEEN).any():
        places[is_left] = find(storable(distinct[is_left], name), recorder.coords[name])
    return places


class _Watched(np.ndarray):
    """Codes that say when NumPy computes with them, and does not only pick elements by them."""

    dim: str
    used: set[str]

    @classmethod
    def of(cls, codes: np.ndarray, dim: str, used: set[str]) -> "_Watched":
        watched = codes.view(cls)
        watched.dim, watched.used = dim, used
        return watched

    def __array_finalize__(self, source: Any) -> None:
        self.dim, self.used = getattr(source, "dim", ""), getattr(source, "used", set())

    def __array_ufunc__(self, ufunc: Any, method: Any, /, *args: Any, **options: Any) -> Any:  # type: ignore[override]
        if method == "__call__":
            self.used.update(x.dim for x in args if isinstance(x, _Watched))
        if "out" in options:
            options["out"] = tuple(map(np.asarray, options["out"]))
        plain = (np.asarray(x) if isinstance(x, _Watched) else x for x in args)
        return getattr(ufunc, method)(*plain, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function in (np.where, np.isin, np.choose, np.stack, np.column_stack):
            self.used.add(self.dim)
        return super().__array_function__(function, types, args, options)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def is_predicting() -> bool:
    """Whether `predict` is calling the model function, with a fit's levels and statistics."""
    return current("index").fitted is not None
