import runpy
from pathlib import Path

import pytest

from sksegment import write_image

_cli = runpy.run_path(str(Path(__file__).parents[1] / "cli/conftest.py"))
run_cli = _cli["run_cli"]


@pytest.fixture
def segmenter():
    """A linear classifier on smoothed values."""
    return _cli["make_quick_segmenter"]().set_params(
        random_state=0, estimator__classifier__solver="lsqr"
    )


@pytest.fixture(scope="session")
def cohort(blobs):
    """Six small 2D scans with two structures."""
    return blobs(n=6, shape=(24, 26), values=(200, 500))


@pytest.fixture
def directories(cohort, tmp_path):
    """Write the cohort as `images/` and `labels/`, with the cases s0 to s5."""
    for kind, images in zip(("images", "labels"), cohort, strict=True):
        for number, image in enumerate(images):
            write_image(image, tmp_path / kind / f"s{number}.nii.gz")
    return tmp_path / "images", tmp_path / "labels"
