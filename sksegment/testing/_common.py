"""The toy data set and the assertions that the checks have in common."""

import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import joblib
import numpy as np
from sklearn.base import clone

from sksegment.core import Image, seeded_clone
from sksegment.persistence import load_model, save_model

LABEL_VALUES = (0, 3, 200)


def make_toy_cases(ndim: int) -> tuple[list[Image], list[Image]]:
    """Make five noisy images of different sizes, each with a bright ball and a dark one."""
    rng = np.random.default_rng(0)
    images = []
    labels = []
    for case_index in range(5):
        shape = (40 + case_index, 44) if ndim == 2 else (20 + case_index, 22, 18)
        grid = np.moveaxis(np.indices(shape), 0, -1) / shape
        array = rng.normal(100, 5, shape)
        mask = np.zeros(shape, dtype=np.uint8)
        for value, center, contrast in zip(LABEL_VALUES[1:], (0.3, 0.7), (60, -60), strict=True):
            inside = np.linalg.norm(grid - center - rng.uniform(-0.04, 0.04, ndim), axis=-1) < 0.22
            array[inside] += contrast
            mask[inside] = value
        images.append(Image(array, (1.0, 1.0, 1.5)[:ndim], has_orientation=True))
        labels.append(images[-1].with_array(mask))
    return images, labels


def assert_contract(condition: Any, contract: str) -> None:
    """Raise AssertionError unless `condition` holds, also under ``python -O``."""
    if not condition:
        raise AssertionError(f"Broken contract: {contract}.")


def clone_with_fixed_seeds(estimator: Any) -> Any:
    """Clone an estimator with the same seeds every time."""
    return seeded_clone(estimator, np.random.RandomState(0))


def fit_and_check(estimator: Any, *data: Any, fit: Callable[..., Any] | None = None) -> Any:
    """Fit a seeded clone, and check that fit returns it and modifies no parameter or input.

    `fit` replaces the call ``clone.fit(*data)``: it takes the clone and returns that result.
    """
    copy = clone_with_fixed_seeds(estimator)
    parameters = joblib.hash(clone(copy))
    fingerprint = joblib.hash(data)
    result = fit(copy) if fit else copy.fit(*data)
    assert_contract(result is copy, "fit returns the estimator itself")
    assert_contract(joblib.hash(clone(copy)) == parameters, "fit leaves the parameters unchanged")
    assert_contract(joblib.hash(data) == fingerprint, "fit leaves its input unchanged")
    return copy


def iter_round_trips(estimator: Any) -> Iterator[tuple[str, Any]]:
    """Yield a description and a copy for each round trip: pickle and the model file."""
    yield "pickling", pickle.loads(pickle.dumps(estimator))
    with TemporaryDirectory() as directory:
        save_model(estimator, Path(directory) / "check.model")
        yield "saving and loading", load_model(Path(directory) / "check.model")
