"""Which labels are the same, whatever their types, and which are too alike to be told apart."""

import re
import unicodedata
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

import numpy as np

UNSEEN = -1
_DATE = re.compile(r"\d{4}-\d\d(-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?(?P<zone>Z|[+-]\d\d:\d\d)?)?)?")


def as_text(labels: np.ndarray) -> list[str]:
    """Labels in a form that does not depend on their type, which follows the rows at hand."""
    if labels.dtype.kind == "M":
        return np.datetime_as_string(labels.astype("datetime64[us]"), unit="auto").tolist()
    return [str(int(x) if isinstance(x, float) and x.is_integer() else x) for x in labels.tolist()]


def is_counting(labels: np.ndarray) -> bool:
    """Whether labels are 0, 1, 2, ..., as those of an axis that has none."""
    return labels.dtype.kind in "iu" and np.array_equal(labels, np.arange(len(labels)))


def begins_with(labels: np.ndarray, first: np.ndarray) -> bool:
    """Whether `labels` are `first`, in order, and perhaps others after them."""
    return np.array_equal(find(labels[: len(first)], first), np.arange(len(first)))


def find(labels: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The place of each label among some distinct ones, or `UNSEEN`.

    True is 1, a float32 is the float64 that it was rounded from, and an instant is the same in any
    time zone. Text is a number or a date only beside numbers or dates: "1.10" is not "1.1".
    """
    if labels.dtype == among.dtype and np.array_equal(labels, among):
        return np.arange(len(labels))
    places = _lookup(as_text(labels), as_text(among))
    if not (is_left := places == UNSEEN).any() or not len(among):
        return places
    kinds = {labels.dtype.kind, among.dtype.kind}
    key = _instant if kinds <= set("UOM") else _number
    places[is_left] = _lookup(*([key(x) for x in as_text(y)] for y in (labels[is_left], among)))
    if kinds == {"f"} and any(map(_is_single_precision, (labels, among))):
        is_left = places == UNSEEN
        with np.errstate(over="ignore"):
            rounded = (x.astype(np.float32).tolist() for x in (labels[is_left], among))
            places[is_left] = _lookup(*rounded)
    return places


def near_miss(unseen: np.ndarray, among: np.ndarray) -> tuple[str, str] | None:
    """An unseen label and a known one that differ only by case, spaces, rounding or a time zone."""
    if not len(unseen):
        return None
    theirs, ours = as_text(unseen), as_text(among)
    key: Callable[[str], Hashable] = _loosely
    if "f" in (unseen.dtype.kind, among.dtype.kind):
        key = _rounded
    places = _lookup([key(x) for x in theirs], [key(x) for x in ours])
    return next(((a, ours[i]) for a, i in zip(theirs, places, strict=True) if i != UNSEEN), None)


def _lookup(keys: list[Any], among: list[Any]) -> np.ndarray:
    places: dict[Hashable, int] = {}
    for place, key in enumerate(among):
        places.setdefault(key, place)
    return np.array([places.get(key, UNSEEN) for key in keys], dtype=np.int64)


def _is_single_precision(labels: np.ndarray) -> bool:
    with np.errstate(over="ignore"):
        return bool((labels.astype(np.float32) == labels).all())


def _number(text: str) -> Hashable:
    for parse in ({"False": 0, "True": 1}.__getitem__, int, float):
        with suppress(KeyError, ValueError):
            return parse(text)
    return text


def _instant(text: str) -> Hashable:
    import pandas as pd

    with suppress(ValueError):
        if date := _DATE.fullmatch(text):
            return bool(date["zone"]), pd.Timestamp(text)
    return re.sub(r"(?<=\d)\.0(?=[,)])", "", text) if text.startswith("(") else text  # A tuple.


def _rounded(text: str) -> Hashable:
    number = _number(text)
    return f"{number:.13g}" if isinstance(number, int | float) else _loosely(text)


def _loosely(text: str) -> Hashable:
    if (date := _DATE.fullmatch(text)) and isinstance(
        naive := _instant(text.removesuffix(date["zone"] or "")), tuple
    ):
        return naive
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())
