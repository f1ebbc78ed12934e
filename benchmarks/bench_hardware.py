"""Time the default's `fit` on a number of cores, or on a GPU.

Usage: python benchmarks/bench_hardware.py SET/SPLIT [--jobs N] [--device cuda] [--effort X]

A brief fit comes first, so that the time excludes imports, compilation and the GPU's start-up.
Dice is on the set's `val` split.
"""

import argparse

import torch
from common import list_cases, measure_time, write_header, write_line, write_row

from sksegment import make_segmenter

if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("training_set")
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--effort", type=float, default=1)
    arguments = parser.parse_args()
    name, split = arguments.training_set.split("/")
    images, labels = list_cases(name, split)
    model = make_segmenter(n_jobs=arguments.jobs, device=arguments.device, effort=0.005)
    model.fit(images[:3], labels[:3]).set_params(effort=arguments.effort)
    _, seconds = measure_time(lambda: model.fit(images, labels))
    write_header("Steps", "Fit, s", "Dice")
    write_row(model.n_steps_, seconds, model.score(*list_cases(name, "val")))
    processor = torch.cpu.get_capabilities().get("cpu_name")
    gpu = f" and an {torch.cuda.get_device_name()}" if arguments.device != "cpu" else ""
    write_line(f"\nOn an {processor}{gpu}, under torch {torch.__version__}.")
