"""Checks for estimators whose rows are images, voxels or superpixels."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError

from sksegment.core import Image, Rows, Superpixels, Voxels, class_probabilities
from sksegment.preprocessing import ImagePreprocessor
from sksegment.sampling import BaseSampler, Sample, VoxelSampler, WatershedSampler
from sksegment.segmenter._row_estimator import fit_rows

from ._common import (
    LABEL_VALUES,
    assert_contract,
    clone_with_fixed_seeds,
    fit_and_check,
    iter_round_trips,
    make_toy_cases,
)


def _assert_not_fitted(call: Callable[[], Any]) -> None:
    try:
        call()
    except NotFittedError:
        return
    assert_contract(False, "use before fit raises NotFittedError")


def check_segmenter(segmenter: Any, ndim: int = 3, min_dice: float = 0.6) -> None:
    """Check an estimator that takes images and predicts masks.

    It must learn a toy problem, predict on the input's grid with the training label values, be
    invariant to the axis order and to the other images in the batch, be reproducible under a seed,
    and round-trip through cloning, pickling and the model file.

    Parameters
    ----------
    segmenter : estimator
        An unfitted segmenter. Configure it for a short training run.
    ndim : {2, 3}, default=3
        The toy images' number of axes.
    min_dice : float, default=0.6
        The lowest acceptable score on a held-out toy image.

    Raises
    ------
    AssertionError
        If a contract is violated.
    """
    (*images, image), (*labels, y_true) = make_toy_cases(ndim)
    assert_contract(not is_classifier(segmenter), "a segmenter is not tagged as a classifier")
    _assert_not_fitted(lambda: clone(segmenter).predict([image]))
    fitted = fit_and_check(segmenter, images, labels)
    assert_contract(
        tuple(fitted.classes_) == LABEL_VALUES, "classes_ holds the sorted label values"
    )

    (mask,) = fitted.predict([image])
    (scores,) = fitted.predict_proba([image])
    for result in (mask, scores):
        same_grid = result.shape == image.shape and np.allclose(result.affine, image.affine)
        assert_contract(same_grid, "results lie on the input's grid")
    assert_contract(
        np.isin(mask.array, LABEL_VALUES).all(), "masks hold the training labels' values"
    )
    assert_contract(
        scores.n_channels == len(LABEL_VALUES), "there is one probability for each class"
    )
    assert_contract(np.allclose(scores.array.sum(axis=-1), 1, atol=1e-4), "probabilities sum to 1")
    dice = fitted.score([image], [y_true])
    assert_contract(dice >= min_dice, f"the toy problem is learnt (Dice {dice:.2f} < {min_dice})")

    affine = image.affine.copy()
    affine[:, 3] += affine[:, 0] * (image.shape[0] - 1)
    affine[:, :2] = np.column_stack([affine[:, 1], -affine[:, 0]])
    (transposed,) = fitted.predict([Image(image.array[::-1].swapaxes(0, 1), affine=affine)])
    predictions = {
        "flipping and transposing the axes": transposed.array.swapaxes(0, 1)[::-1],
        "adding images to the batch": fitted.predict([images[0], image])[1].array,
        "fitting again": clone_with_fixed_seeds(segmenter)
        .fit(images, labels)
        .predict([image])[0]
        .array,
    }
    predictions |= {
        operation: copy.predict([image])[0].array for operation, copy in iter_round_trips(fitted)
    }
    for operation, prediction in predictions.items():
        assert_contract(
            np.array_equal(prediction, mask.array), f"{operation} leaves the mask unchanged"
        )


def check_voxel_estimator(estimator: Any, ndim: int = 3, tolerance: float = 1e-4) -> None:
    """Check a transformer or classifier that takes `Voxels`.

    A voxel's result must be finite and the same in a block, in a tile and among scattered rows.
    The estimator must be reproducible under a seed, and round-trip through cloning, pickling and
    the model file. It receives the row metadata that it requests, such as ``neighbor_labels``.

    Parameters
    ----------
    estimator : estimator
        An unfitted transformer, classifier or pipeline. Configure it for a short training run.
    ndim : {2, 3}, default=3
        The toy images' number of axes.
    tolerance : float, default=1e-4
        The absolute and relative tolerance for rounding errors.

    Raises
    ------
    AssertionError
        If a contract is violated.
    """
    sample, labels = _sample_toy_rows(VoxelSampler(random_state=0), ndim, step=7)
    image = _get_images(sample)[0]
    all_voxels = Voxels.from_image(image)
    tile = Voxels.from_image(image, [slice(3, 11)] * ndim)
    scattered = all_voxels[np.random.default_rng(0).integers(len(all_voxels), size=200)]
    subsets = {
        "taking a tile": (tile, tile.indices),
        "scattering and repeating rows": (scattered, scattered.indices),
    }
    _check_row_estimator(estimator, sample, labels, all_voxels, subsets, tolerance)


def check_superpixel_estimator(estimator: Any, ndim: int = 3, tolerance: float = 1e-4) -> None:
    """Check a transformer or classifier that takes `Superpixels`.

    A superpixel's result must be finite, and independent of the order of the rows and of the other
    images in the table. The estimator must be reproducible under a seed, and round-trip through
    cloning, pickling and the model file. It receives the row metadata that it requests.

    Parameters
    ----------
    estimator : estimator
        An unfitted transformer, classifier or pipeline. Configure it for a short training run.
    ndim : {2, 3}, default=3
        The toy images' number of axes.
    tolerance : float, default=1e-4
        The absolute and relative tolerance for rounding errors.

    Raises
    ------
    AssertionError
        If a contract is violated.
    """
    sample, labels = _sample_toy_rows(WatershedSampler(30), ndim, step=1)
    X = sample.rows
    indices = {
        "taking one image": np.flatnonzero(X.groups == 1),
        "shuffling the rows": np.random.default_rng(0).permutation(len(X)),
    }
    subsets = {operation: (X[rows], rows) for operation, rows in indices.items()}
    _check_row_estimator(estimator, sample, labels, X, subsets, tolerance)


def _sample_toy_rows(sampler: BaseSampler, ndim: int, step: int) -> tuple[Sample, list[np.ndarray]]:
    """Return every `step`-th training row of the prepared toy images, and their label maps."""
    images, masks = make_toy_cases(ndim)
    preprocessor = ImagePreprocessor().fit(images)
    images = list(map(preprocessor.prepare, images))
    labels = list(map(preprocessor.prepare_labels, masks))
    sample = sampler.fit(images, labels).sample(images, labels, np.array(LABEL_VALUES))
    return Sample._make(None if field is None else field[::step] for field in sample), labels


def _get_images(sample: Sample) -> Sequence[Image]:
    return cast("Voxels | Superpixels", sample.rows).images


def _compute_output(model: Any, rows: Rows) -> np.ndarray:
    if is_classifier(model):
        return class_probabilities(model, rows, np.array(LABEL_VALUES))
    return np.asarray(model.transform(rows))


def _check_row_estimator(
    estimator: Any,
    sample: Sample,
    labels: list[np.ndarray],
    X: Rows,
    subsets: Mapping[str, tuple[Rows, np.ndarray]],
    tolerance: float,
) -> None:
    """Fit on `sample`, and compare the results for `X` with those for its subsets and copies.

    `subsets` maps a description to a table and its rows' indices in `X`.
    """
    fit = partial(fit_rows, sample=sample, labels=labels, groups=np.arange(len(labels)))
    _assert_not_fitted(lambda: _compute_output(clone(estimator), sample.rows))
    fitted = fit_and_check(estimator, _get_images(sample), sample.y, labels, fit=fit)
    expected = _compute_output(fitted, X)
    assert_contract(len(expected) == len(X), "there is one result for each row")
    assert_contract(np.isfinite(expected).all(), "results are finite")
    if is_classifier(fitted):
        assert_contract(
            tuple(fitted.classes_) == LABEL_VALUES, "classes_ holds the sorted label values"
        )
        assert_contract(
            np.isin(fitted.predict(X), LABEL_VALUES).all(), "predictions are label values"
        )
    copies = dict(iter_round_trips(fitted))
    copies["fitting again"] = fit(clone_with_fixed_seeds(estimator))
    variants = {operation: (fitted, *subset) for operation, subset in subsets.items()}
    first_subset, *_ = subsets.values()
    variants |= {operation: (copy, *first_subset) for operation, copy in copies.items()}
    for operation, (model, rows, indices) in variants.items():
        is_equal = np.allclose(
            _compute_output(model, rows), expected[indices], tolerance, tolerance
        )
        assert_contract(is_equal, f"{operation} leaves each row's result unchanged")
