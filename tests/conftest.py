import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from sksegment import Image

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
# Select it with `pytest --hypothesis-profile thorough`. Each run draws new examples.
settings.register_profile(
    "thorough", settings.get_profile("quick"), max_examples=500, derandomize=False, print_blob=True
)
settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skip a test that needs h5py on Python 3.15, or PyTorch where `.ci/versions` omits it."""
    try:
        return (yield)
    except ImportError as error:
        name = error.name or getattr(error.__cause__, "name", None)
        if name in ("h5py", "torch") and not find_spec(name):
            pytest.skip(f"{name} is not installed")
        raise


@pytest.fixture(scope="session")
def data():
    """The directory of real scans."""
    if "SKSEGMENT_DATA" not in os.environ:
        pytest.skip("SKSEGMENT_DATA is not set, so there are no real scans to test on")
    return Path(os.environ["SKSEGMENT_DATA"])


@pytest.fixture(scope="session")
def blobs():
    """A factory of noisy images with a bright ball and, for two `values`, a dark one."""

    def make_blobs(n=4, shape=(20, 22, 18), values=(1,), spacing=1.0, seed=0):
        rng = np.random.default_rng(seed)
        grid = np.moveaxis(np.indices(shape), 0, -1) / shape
        images = []
        labels = []
        for _ in range(n):
            array = rng.normal(100, 10, shape)
            mask = np.zeros(shape, dtype=np.uint16)
            for value, center, contrast in zip(values, (0.32, 0.7), (50, -50), strict=False):
                offsets = grid - center - rng.uniform(-0.05, 0.05, len(shape))
                inside = np.linalg.norm(offsets, axis=-1) < 0.2
                array[inside] += contrast
                mask[inside] = value
            images.append(Image(array.astype(np.float32), spacing))
            labels.append(Image(mask, spacing))
        return images, labels

    return make_blobs
