"""Checks for feature families, extrinsic features, post-processors and samplers."""

from typing import Any

import numpy as np

from sksegment import plugins
from sksegment.core import UNKNOWN, Image, Superpixels, Voxels
from sksegment.features import VoxelFeatureExtractor
from sksegment.postprocessing import MaskPostProcessor

from ._common import (
    LABEL_VALUES,
    assert_contract,
    clone_with_fixed_seeds,
    fit_and_check,
    iter_round_trips,
    make_toy_cases,
)
from ._estimators import check_voxel_estimator


def check_feature_family(name: str) -> None:
    """Check a registered feature family, in 2D and 3D, and on a tiny constant image.

    Parameters
    ----------
    name : str
        The family's name in the group ``sksegment.features``.

    Raises
    ------
    AssertionError
        If a contract is violated.

    Examples
    --------
    >>> check_feature_family("smoothed")
    """
    for ndim in (2, 3):
        extractor = VoxelFeatureExtractor(scales=(1, 2), features=[name])
        check_voxel_estimator(extractor, ndim)
        constant_features = extractor.fit_transform(Voxels.from_image(np.ones((2,) * ndim)))
        assert_contract(
            np.isfinite(constant_features).all(), "a tiny, constant image has finite features"
        )
        voxels = Voxels.from_image(make_toy_cases(ndim)[0][0])
        all_columns = extractor.transform(voxels)
        feature_names = extractor.get_feature_names_out()
        assert_contract(
            len(set(feature_names)) == all_columns.shape[1], "each column has a unique name"
        )
        last_column = extractor.set_params(columns=[feature_names[-1]]).fit_transform(voxels)
        assert_contract(
            np.allclose(last_column, all_columns[:, -1:]),
            "a column is the same when requested alone",
        )


def check_extrinsic_feature(name: str) -> None:
    """Check a registered extrinsic feature, in 2D and 3D, for classes of no, one and all members.

    Parameters
    ----------
    name : str
        The feature's name in the group ``sksegment.extrinsic_features``.

    Raises
    ------
    AssertionError
        If a contract is violated.

    Examples
    --------
    >>> check_extrinsic_feature("offset")
    """
    feature = plugins.load("extrinsic_features", name)
    for ndim in (2, 3):
        (image, *_), _ = make_toy_cases(ndim)
        blocks = np.indices(image.shape) // 6
        regions = np.ravel_multi_index(tuple(blocks), blocks.reshape(ndim, -1).max(axis=1) + 1)
        table = Superpixels([image], [regions])
        order = np.random.default_rng(0).permutation(len(table))
        renumbered = Superpixels([image], [np.argsort(order)[regions]])
        shapes = set()
        for n_members in (0, 1, 5, len(table)):
            members = np.arange(len(table)) < n_members
            values = np.asarray(feature(table, members_copy := members.copy()), dtype=float)
            assert_contract(
                np.array_equal(members_copy, members), "the members array is left unchanged"
            )
            assert_contract(
                values.ndim in (1, 2) and len(values) == len(table), "each superpixel has a row"
            )
            assert_contract(
                np.isfinite(values).all(), f"values are finite for a class of {n_members}"
            )
            is_equal = np.allclose(feature(renumbered, members[order]), values[order])
            assert_contract(is_equal, "renumbering the superpixels leaves their values unchanged")
            shapes.add(values.shape)
        assert_contract(len(shapes) == 1, "every class has the same number of columns")


def check_postprocessor(postprocessor: Any) -> None:
    """Check a post-processor of masks or of probabilities, in 2D and 3D.

    Parameters
    ----------
    postprocessor : MaskPostProcessor or ProbabilityPostProcessor
        An instance of a registered class.

    Raises
    ------
    AssertionError
        If a contract is violated.
    """

    def apply_step(step: Any, image: Image, mask: np.ndarray) -> np.ndarray:
        if isinstance(step, MaskPostProcessor):
            step_input = mask.copy()
            result = step.clean(image.with_array(step_input)).array
            assert_contract(np.array_equal(step_input, mask), "clean leaves its input unchanged")
            assert_contract(np.isin(result, LABEL_VALUES).all(), "clean adds no label values")
            assert_contract(result.shape == mask.shape, "clean keeps the shape")
            return result
        step_input = (mask[..., None] == LABEL_VALUES).astype(np.float32)
        result = step.refine(step_input, image.with_array(image.array.astype(np.float32)))
        assert_contract(result.shape == step_input.shape, "refine keeps the shape")
        assert_contract(
            np.allclose(result.sum(axis=-1), 1, atol=1e-4), "refined probabilities sum to 1"
        )
        return result

    step = clone_with_fixed_seeds(postprocessor)
    for ndim in (2, 3):
        (image, *_), (y_true, *_) = make_toy_cases(ndim)
        for mask in (y_true.array, np.zeros_like(y_true.array)):
            expected = apply_step(step, image, mask)
            for operation, copy in iter_round_trips(step):
                assert_contract(
                    np.array_equal(apply_step(copy, image, mask), expected),
                    f"{operation} changes nothing",
                )


def check_sampler(sampler: Any) -> None:
    """Check a sampler's training rows, `batches` and `paint` (scatter), in 2D and 3D.

    Parameters
    ----------
    sampler : BaseSampler
        An unfitted instance of a registered class.

    Raises
    ------
    AssertionError
        If a contract is violated.
    """
    classes = np.array(LABEL_VALUES)
    for ndim in (2, 3):
        images, masks = make_toy_cases(ndim)
        images = [image.with_array((image.array / 30 - 3).astype(np.float32)) for image in images]
        labels = [mask.array.astype(np.int16) for mask in masks]
        labels[0][:5] = UNKNOWN
        fitted = fit_and_check(sampler, images, labels)
        rows, y, weights, _ = fitted.sample(images, labels, classes)
        assert_contract(len(rows) == len(y) == len(weights), "each row has a label and a weight")
        assert_contract(
            np.array_equal(np.unique(y), classes), "rows cover the classes, and none is unknown"
        )
        assert_contract(
            set(rows.groups) == set(range(len(images))), "groups are the images' indices"
        )
        n_labeled = sum(np.count_nonzero(mask != UNKNOWN) for mask in labels)
        assert_contract(
            abs(weights.sum() / n_labeled - 1) < 0.1, "weights add up to the labelled voxels"
        )
        for operation, copy in iter_round_trips(fitted):
            is_equal = np.array_equal(copy.sample(images, labels, classes).y, y)
            assert_contract(is_equal, f"{operation} leaves the sample unchanged")
        output = np.zeros((*images[0].shape, 2), dtype=np.float32)
        for batch in fitted.batches(images[0]):
            fitted.paint(output, batch, np.full((len(batch), 2), [1, 2], dtype=np.float32))
        assert_contract(
            (output[labels[0] > 0] == [1, 2]).all(), "batches and paint cover the structures"
        )
