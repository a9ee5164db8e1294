"""A progress bar that costs nothing when it is off."""

import html
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[int], None]
_SECONDS_BETWEEN_UPDATES = 0.1


class Progress:
    def __init__(self, shown: bool | None = False) -> None:
        """With `shown=None`, the bar appears in a terminal or a notebook."""
        is_interactive = _is_in_notebook() or bool(sys.stderr and sys.stderr.isatty())
        self.shown = is_interactive if shown is None else shown
        self._advance: Advance | None = None

    @contextmanager
    def task(self, description: str, total: int) -> Iterator[None]:
        """Show a bar of `total` steps during this block."""
        if not self.shown:
            yield
            return
        bar = _notebook_bar if _is_in_notebook() else _terminal_bar
        with bar(description, total) as self._advance:
            try:
                yield
            finally:
                self._advance = None

    def advance(self, steps: int) -> None:
        """Count steps as done. Any thread may call it."""
        if advance := self._advance:
            advance(steps)


@contextmanager
def _terminal_bar(description: str, total: int) -> Iterator[Advance]:
    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True)) as bar:
        task = bar.add_task(description, total=total)
        yield lambda steps: bar.advance(task, steps)


@contextmanager
def _notebook_bar(description: str, total: int) -> Iterator[Advance]:
    """Plain HTML, since rich's bar needs ipywidgets there."""
    from IPython.display import display

    done, last_shown, lock = 0, time.monotonic(), threading.Lock()

    def content() -> dict[str, str]:
        bar = f'<progress value="{done}" max="{total}"></progress>'
        return {
            "text/plain": f"{description} {done}/{total}",
            "text/html": f"{html.escape(description)} {bar} {done}/{total}",
        }

    def advance(steps: int) -> None:
        nonlocal done, last_shown
        with lock:
            done += steps
            if time.monotonic() > last_shown + _SECONDS_BETWEEN_UPDATES:
                last_shown = time.monotonic()
                output.update(content(), raw=True)

    output = display(content(), raw=True, display_id=True)
    try:
        yield advance
    finally:
        output.update(content(), raw=True)


def _is_in_notebook() -> bool:
    return "ipykernel" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")
