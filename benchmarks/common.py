"""Shared by the benchmarks: data paths, timers, and Markdown tables saved in results/."""

import os
import platform
import re
import shlex
import sys
import time
from functools import cache
from pathlib import Path

RESULTS = Path(__file__).parent / "results"
_path_arguments = set()


def list_cases(name, split):
    """Return the image paths and label paths of one split (such as "train") of a data set."""
    if "SKSEGMENT_DATA" not in os.environ:
        print("Skipped: set SKSEGMENT_DATA to the directory of real scans.")
        sys.exit(0)
    directory = Path(os.environ["SKSEGMENT_DATA"]) / name / split
    images = sorted((directory / "images").iterdir())
    return images, [directory / "labels" / image.name for image in images]


def measure_time(function, repeats=1, clock=time.perf_counter):
    """Return the function's result and its minimum time in seconds; wall-clock by default."""
    best = float("inf")
    for _ in range(repeats):
        start = clock()
        result = function()
        best = min(best, clock() - start)
    return result, best


def measure_cpu_time(function, repeats=1):
    """Return the function's result and its minimum CPU time, summed over the threads."""
    return measure_time(function, repeats, time.process_time)


def write_header(*column_names):
    """Start a Markdown table."""
    write_line("")
    write_row(*column_names)
    write_line("|---" * len(column_names) + "|")


def write_row(*cells):
    """Add one row to the table."""
    texts = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells)
    write_line(f"| {' | '.join(texts)} |")


def write_line(line):
    """Print a line, and add it to this command's file in results/."""
    print(line, flush=True)
    with _create_results_file().open("a", encoding="utf-8") as file:
        print(line, file=file)


def parse_path(argument):
    """Convert a command-line argument to a Path, and exclude it from the results file's name."""
    _path_arguments.add(argument)
    return Path(argument)


def format_results_name(script, arguments):
    """Join the script's subject and the arguments that select what is measured.

    Arguments that went through `parse_path` are omitted, with their options.
    """
    selectors = [Path(script).stem.removeprefix("bench_")]
    for argument in arguments:
        if argument in _path_arguments:
            if selectors[-1].startswith("--") and "=" not in selectors[-1]:
                selectors.pop()
        elif argument.partition("=")[2] not in _path_arguments:
            selectors.append(argument)
    return "-".join(re.findall(r"\w+", " ".join(selectors)))[:100] + ".md"


@cache
def _create_results_file():
    """Create this command's file in results/, overwriting that of a previous run."""
    script, *arguments = sys.argv
    path = RESULTS / format_results_name(script, arguments)
    arguments = [Path(item).name if item in _path_arguments else item for item in arguments]
    command = shlex.join(["python", f"benchmarks/{Path(script).name}", *arguments])
    if threads := os.environ.get("OMP_NUM_THREADS"):
        command = f"OMP_NUM_THREADS={threads} {command}"
    RESULTS.mkdir(exist_ok=True)
    path.write_text(f"`{command}`, on {os.cpu_count()} {platform.machine()} cores\n", "utf-8")
    return path
