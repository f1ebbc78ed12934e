"""Implausible sizes are rejected before memory is allocated."""

import subprocess
import sys

import numpy as np
import pytest
import tifffile

from sksegment import Image, ImagePreprocessor

MEMORY_LIMITED_SCRIPT = """
import resource, sys
import numpy as np
from sksegment import Image, ImagePreprocessor, read_image

scan = np.random.default_rng(0).random((36, 50, 36))
fitted = ImagePreprocessor().fit([Image(scan, 1)])
with open("/proc/self/statm") as status:
    cap = int(status.read().split()[0]) * resource.getpagesize() + 2**28
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))


def print_error(attempt):
    try:
        attempt()
    except ValueError as error:
        print(error)


for spacing in [(1, 1, 1000), 10, (1, 1, 1e9), 1e9, 1e-9, (1, 40, 40)]:
    outlier = Image(scan, spacing)
    print_error(lambda: fitted.prepare(outlier))
    print_error(
        lambda: ImagePreprocessor().fit([Image(scan, 1), Image(scan, 1), outlier]).prepare(outlier)
    )
print_error(lambda: ImagePreprocessor(0.1 / 3).fit([Image(scan, 1)]).prepare(Image(scan, 1)))
for path in sys.argv[1:]:
    print_error(lambda: read_image(path))
"""


def write_tiff_with_false_size(path, size):
    tifffile.imwrite(path, np.zeros((8, 8)), compression="zlib", metadata=None)
    with tifffile.TiffFile(path, mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            file.pages[0].tags[tag].overwrite(size)
    return path


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is set through /proc")
def test_prepare_and_read_image_reject_huge_sizes_under_memory_limit(tmp_path):
    paths = [
        write_tiff_with_false_size(tmp_path / f"{size}.tif", size) for size in (40_000, 16_000)
    ]
    process = subprocess.run(
        [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, *paths], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    *spacing_errors, plane_error, truncation_error = process.stdout.splitlines()
    assert len(spacing_errors) == 13
    assert all("Correct the spacing or unit" in line for line in spacing_errors)
    assert "pixels in a plane" in plane_error
    assert "truncated" in truncation_error


def test_prepare_resamples_coarse_scan_of_same_anatomy():
    preprocessor = ImagePreprocessor().fit([Image(np.zeros((60, 60, 60)), 1)])
    assert preprocessor.prepare(Image(np.zeros((12, 12, 6)), (5, 5, 10))).shape == (60, 60, 60)
