"""What a job shows while it runs. It goes to standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

LOG_SECONDS = 30

# Without markup, since a file's name may look like some.
console = Console(stderr=True, markup=False, highlight=False, emoji=False)


@contextmanager
def progress_bar(activity: str, total: int, unit: str = "files") -> Iterator[Callable[..., None]]:
    """Gives `advance(count, note, total)`. A log, which can't redraw, gets a line now and then."""
    columns = (
        TextColumn(activity),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[note]}"),
    )
    bar = Progress(
        *columns,
        TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        auto_refresh=console.is_terminal,
        speed_estimate_period=300,
        refresh_per_second=2,
    )
    task = bar.add_task(activity, total=total, note="starting")
    logged = time.monotonic()

    def advance(count: int, note: str = "", total: int | None = None) -> None:
        nonlocal logged
        bar.advance(task, count)
        rate = f"{speed:.1f} {unit}/s" if (speed := bar.tasks[0].speed) else ""
        bar.update(task, total=total, note=f"{rate} {note}".strip())
        if not console.is_terminal and time.monotonic() > logged + LOG_SECONDS:
            logged = time.monotonic()
            (state,) = bar.tasks
            counts = f"{state.completed:,.0f} of {state.total:,.0f} {unit}"
            console.print(f"{activity}: {counts}, {state.fields['note']}".strip(", "))

    with bar:
        yield advance
