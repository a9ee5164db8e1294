"""What all figures share: safe labels, sizes, and leaving nothing open in pyplot."""

import warnings
from collections.abc import Iterable
from typing import Any

from unibayes.results import Fit, arviz_api
from unibayes.results.arviz_api import Figure

_LONGEST_LABEL = 32


def as_titles(labels: Iterable[object]) -> list[str]:
    """Short and distinct labels, which Matplotlib and xarray will take as plain text."""
    titles: list[str] = []
    for label in map(str, labels):
        if len(label) > _LONGEST_LABEL:
            label = f"{label[: _LONGEST_LABEL // 2]}…{label[-_LONGEST_LABEL // 2 :]}"
        # Matplotlib reads "$" as mathematics, and xarray reads "/" as a path.
        title = label.replace("$", r"\$").replace("/", "\N{DIVISION SLASH}")
        while title in titles:
            title += " "
        titles.append(title)
    return titles


def grid_size(panels: int) -> tuple[float, float]:
    return 1 + 3.4 * min(panels, 3), 0.6 + 2.5 * -(-panels // 3)


def blank(
    size: tuple[float, float], panels: int = 1, share_rows: bool = True
) -> tuple[Figure, Any]:
    """A figure with a row of panels."""
    from matplotlib import pyplot as plt

    figure, axes = plt.subplots(
        1, panels, figsize=size, sharey=share_rows, squeeze=False, layout="constrained"
    )
    plt.close(figure)
    for ax in axes[0]:
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(axis="y", color="0.92")
        ax.set_axisbelow(True)
    return figure, axes[0]


def by_arviz(kind: str, fits: Fit | dict[str, Fit], size: tuple[float, float]) -> Figure:
    from matplotlib import pyplot as plt

    # A notebook sets itself up at its first figure, which leaving `rc_context` would undo.
    plt.close(plt.figure())
    with warnings.catch_warnings(), plt.rc_context({"figure.constrained_layout.use": True}):
        warnings.simplefilter("ignore", RuntimeWarning)  # ArviZ's density estimates, on ties.
        warnings.filterwarnings("ignore", category=FutureWarning, module="arviz")
        warnings.filterwarnings("ignore", "(?s).*(discrete|binary)", UserWarning)  # Its advice.
        figure = arviz_api.draw(kind, fits, size)
    plt.close(figure)
    return figure


def counted(figure: Figure, shown: int, total: int, noun: str = "values") -> Figure:
    """The figure, saying so if it leaves some out."""
    if shown < total:
        figure.suptitle(f"{shown} of {total} {noun}", fontsize="medium")
    return figure
