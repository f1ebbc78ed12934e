"""Measure the CPU time of `sksegment predict` on one scan, with and without numba's cache.

Usage: python benchmarks/bench_startup.py MODEL SCAN [--baseline PYTHON]

PYTHON is the interpreter of another installation, such as the previous release. The last row is
the time that importing torch and scikit-learn takes.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from bench_auto import run_command, run_process
from common import parse_path, write_header, write_row

REPEATS = 3


def measure_predictions(python, model, scan):
    with tempfile.TemporaryDirectory() as directory:
        os.environ["NUMBA_CACHE_DIR"] = str(Path(directory, "cache"))
        first, *later = (
            run_command("predict", model, scan, "-o", Path(directory, str(i)), python=python)[1]
            for i in range(1 + REPEATS)
        )
    return first, min(later)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("model", type=parse_path)
    parser.add_argument("scan", type=parse_path)
    parser.add_argument("--baseline", type=parse_path)
    arguments = parser.parse_args()
    write_header("Version", "First, CPU s", "Later, CPU s")
    for name, python in ("current", sys.executable), ("baseline", arguments.baseline):
        if python:
            write_row(name, *measure_predictions(python, arguments.model, arguments.scan))
    imports = [sys.executable, "-c", "import gc; gc.disable(); import torch, sklearn; gc.freeze()"]
    write_row("imports alone", "", min(run_process(imports)[1] for _ in range(REPEATS)))
