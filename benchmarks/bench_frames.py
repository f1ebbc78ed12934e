"""Compare the cost of segmenting a cine of 30 frames with that of its frames as separate scans.

Usage: python benchmarks/bench_frames.py MODELS [PIXEL_REPEATS]

MODELS is the directory in which bench_auto.py saved the model of acdc7. The cine is a linear blend
from end-diastole to end-systole and back, of one patient of acdc/test. PIXEL_REPEATS enlarges the
files: each pixel is repeated that many times along both axes of its slice.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from bench_scale import run_in_subprocess
from common import list_cases, measure_cpu_time, parse_path, write_header, write_line, write_row

from sksegment import Image, TimeSeries, predict_files, read_image, read_labels, write_image

FRAME_COUNT, REPEATS = 30, 3


def write_scans(directory, pixel_repeats):
    """Write the cine, its frames, and its first one and three frames, each to a directory."""
    diastole, systole = map(read_image, list_cases("acdc", "test")[0][:2])
    affine = diastole.affine / [pixel_repeats, pixel_repeats, 1, 1]
    for index in range(FRAME_COUNT):
        weight = np.float32(np.sin(np.pi * index / FRAME_COUNT) ** 2)
        values = (1 - weight) * diastole.array + weight * systole.array
        frame = Image(values.repeat(pixel_repeats, 0).repeat(pixel_repeats, 1), affine=affine)
        for count in (1, 3, FRAME_COUNT):
            if index < count:
                write_image(frame, directory / f"scans{count}" / f"scan{index:02}.nii.gz")
    frames = map(read_image, sorted((directory / f"scans{FRAME_COUNT}").iterdir()))
    write_image(TimeSeries(frames, 0.03 * np.arange(FRAME_COUNT)), directory / "cine/cine.nii.gz")
    return frame.shape


def time_prediction(model, images, output_directory):
    options = {"force": True, "on_measured": lambda *_: None}
    result, seconds = measure_cpu_time(
        lambda: predict_files(model, images, output_directory, **options)
    )
    assert not result.failed, result.failed
    return seconds


if __name__ == "__main__":
    model = parse_path(sys.argv[1]) / "acdc7.model"
    titles = {
        "scans1": "1 frame",
        "scans3": "3 frames as scans",
        f"scans{FRAME_COUNT}": f"{FRAME_COUNT} frames as scans",
        "cine": f"A cine of {FRAME_COUNT} frames",
    }
    with TemporaryDirectory() as name:
        directory = Path(name)
        shape, _ = run_in_subprocess(write_scans, directory, int(*sys.argv[2:] or [1]))
        arguments = {key: (model, directory / key, directory / f"masks_{key}") for key in titles}
        peaks = {key: run_in_subprocess(time_prediction, *arguments[key])[1] for key in titles}
        time_prediction(*arguments["scans1"])  # The imports.
        runs = [[time_prediction(*arguments[key]) for key in titles] for _ in range(REPEATS)]
        masks = map(read_labels, sorted((directory / f"masks_scans{FRAME_COUNT}").glob("*.gz")))
        pairs = zip(read_labels(directory / "masks_cine/cine.nii.gz"), masks, strict=True)
        equal_count = sum(np.array_equal(first.array, second.array) for first, second in pairs)
    write_header("Input", f"CPU s, least of {REPEATS}", "Peak memory, GB")
    for key, seconds in zip(titles, np.min(runs, axis=0), strict=True):
        write_row(titles[key], seconds, peaks[key])
    write_line(f"\nFrames of {'x'.join(map(str, shape))}; {equal_count} masks equal the scans'.")
