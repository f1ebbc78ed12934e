"""Write to the terminal. Names from users' files pass through here, and stay text."""

import math
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO


def escape_control_characters(text: str) -> str:
    """Escape control characters, which could move the cursor or fake a line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def print_line(line: str = "", file: TextIO | None = None) -> None:
    """Print one line, whatever it holds and whatever the terminal can encode."""
    file = file or sys.stdout
    encoding = file.encoding or "utf-8"
    print(
        escape_control_characters(line).encode(encoding, "backslashreplace").decode(encoding),
        file=file,
        flush=True,
    )


def print_error(kind: str, message: str) -> None:
    """Print an error or a warning as one line."""
    print_line(
        f"{kind}: {' '.join(line.strip() for line in message.strip().splitlines())}", sys.stderr
    )


def format_error(error: BaseException) -> str:
    """Return a one-line message for an exception."""
    if isinstance(error, MemoryError):
        return f"Out of memory ({error or 'no details'}); use fewer rows or a coarser spacing."
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}; check the path."
    if isinstance(error, ValueError | TypeError | OSError | ImportError):
        return str(error)
    return f"{type(error).__name__}: {error} (`sksegment --debug ...` shows the traceback)."


def format_count(count: int, noun: str) -> str:
    """Format a count with its noun, in the singular or the plural."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def get_decimal_count(metric: str) -> int:
    """Return the decimals to print; metrics that count true negatives are close to 1."""
    return 6 if metric in ("accuracy", "specificity") else 3


def format_score(value: float, decimals: int = 3) -> str:
    """Format a score."""
    return "n/a" if math.isnan(value) else f"{value:.{decimals}f}"


def print_table(rows: Sequence[Sequence[str]], align: str = "<") -> None:
    """Print rows in columns. The first column is left-aligned, and the others follow `align`."""
    cells = [[escape_control_characters(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *others in cells:
        rest = (f"{cell:{align}{width}}" for cell, width in zip(others, widths[1:], strict=True))
        print_line("  ".join([first.ljust(widths[0]), *rest]).rstrip())


@contextmanager
def show_progress(title: str) -> Iterator[None]:
    """On a terminal, show a clock for the whole job and a bar for each long loop inside it."""
    if not sys.stderr.isatty():
        yield
        return
    from rich import progress
    from rich.console import Console

    from ..core import report_progress

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    )

    def track_items(items: Collection[Any], description: str) -> Iterator[Any]:
        task = bars.add_task(escape_control_characters(description), total=len(items))
        try:
            for item in items:
                yield item
                bars.advance(task)
        finally:
            bars.remove_task(task)

    with bars, report_progress(track_items):
        bars.add_task(title, total=None)
        yield
