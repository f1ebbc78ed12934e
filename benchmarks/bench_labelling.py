"""Time the labelling loop from a stroke to its preview, on a 256x256x110 scan.

    python benchmarks/bench_labelling.py

A stroke's time includes saving it and refitting the scribble classifier. CPU time is that of all
threads, so with OMP_NUM_THREADS=1 it is what one free core would take.
"""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from common import list_cases, write_header, write_line, write_row
from scipy.ndimage import zoom

from sksegment import Image, read_image, read_labels, write_image
from sksegment.core import n_threads
from sksegment.labelling import LabellingSession

SHAPE = (256, 256, 110)
STROKES = 5


def load_upsampled_case():
    """Return a head and neck CT and its labels, resampled to the size that is timed."""
    images, labels = list_cases("headneck", "train")
    scan, y_true = read_image(images[0]), read_labels(labels[0])
    factors = np.divide(SHAPE, scan.shape)
    upsampled = Image(zoom(scan.array, factors, order=1), affine=scan.affine / [*factors, 1])
    return upsampled, zoom(y_true.array, factors, order=0)


def measure_wall_and_cpu_time(function):
    """Return the wall time and the CPU time of a call."""
    start = np.array([time.perf_counter(), time.process_time()])
    function()
    return [time.perf_counter(), time.process_time()] - start


def measure_strokes(title, session, y_true, first_slice):
    """Paint a band of true labels on each of several slices, and preview after each."""
    to_slice, to_volume = [], []
    for z in range(first_slice, first_slice + STROKES):
        x = int(np.median(np.nonzero(y_true[..., z])[0]))

        def apply_stroke(band=np.s_[x - 2 : x + 2, :, z], visible=np.s_[:, :, z : z + 1]):
            session.case.paint(band, y_true[band])
            assert session.preview(visible) is not None

        to_slice.append(measure_wall_and_cpu_time(apply_stroke))
        to_volume.append(to_slice[-1] + measure_wall_and_cpu_time(session.preview))
    for region, times in (("the visible slice", to_slice), ("the whole volume", to_volume)):
        wall, cpu = np.transpose(times)
        write_row(f"{title}: {region}", statistics.median(wall), statistics.median(cpu), cpu.max())


def main():
    scan, y_true = load_upsampled_case()
    middle = int(np.median(np.nonzero(y_true)[2]))
    with tempfile.TemporaryDirectory() as directory:
        images, labels = Path(directory, "images"), Path(directory, "labels")
        for name in ("first", "second"):
            write_image(scan, images / f"{name}.nii.gz")
        names = [f"Organ {value}" for value in range(1, y_true.max() + 1)]
        session = LabellingSession(images, labels, structures=names)

        write_line(f"{n_threads()} thread(s); seconds over {STROKES} strokes.")
        write_header("From a stroke to", "Wall, median", "CPU, median", "CPU, maximum")
        wall, cpu = measure_wall_and_cpu_time(session.prepare)
        write_row("(Caching the features, once, when a case opens)", wall, cpu, cpu)
        measure_strokes("Scribbling", session, y_true, middle)
        session.case.accept(session.preview().mask)
        measure_strokes("Correcting an accepted mask", session, y_true, middle - STROKES)
        session.open("second")
        measure_strokes("The next case, before its features are cached", session, y_true, middle)


if __name__ == "__main__":
    main()
