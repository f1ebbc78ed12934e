"""Detect duplicate scans in a data set."""

from collections.abc import Sequence

import numpy as np
from sklearn.utils import gen_batches

from ._image import Image

_FINGERPRINT_LENGTH = 1024
_BATCH_SIZE = 512
#: Minimum correlations between duplicates: of intensities, and of their finite differences.
_MIN_INTENSITY_CORRELATION = 0.999
_MIN_DIFFERENCE_CORRELATION = 0.99


def find_duplicates(images: Sequence[Image]) -> list[list[int]]:
    """Find images with the same voxels, up to dtype, intensity scale and axis order.

    Parameters
    ----------
    images : sequence of Image
        The scans.

    Returns
    -------
    list of list of int
        The indices of each group of duplicates.

    Examples
    --------
    >>> import numpy as np
    >>> first, second = np.random.default_rng(0).random((2, 8, 8))
    >>> find_duplicates([Image(first), Image(second), Image(100 * first + 5)])
    [[0, 2]]
    """
    arrays = [_to_world_order(image) for image in images]
    fingerprints = np.array([_compute_fingerprint(array) for array in arrays])
    duplicates: dict[int, list[int]] = {}
    for batch in gen_batches(len(arrays), _BATCH_SIZE) if arrays else ():
        for index, correlations in enumerate(
            fingerprints[batch] @ fingerprints.T, start=batch.start
        ):
            candidates = np.flatnonzero(correlations[:index] >= _MIN_INTENSITY_CORRELATION).tolist()
            matches = (
                i for i in candidates if i in duplicates and _is_duplicate(arrays[i], arrays[index])
            )
            duplicates.setdefault(next(matches, index), []).append(index)
    return [indices for indices in duplicates.values() if len(indices) > 1]


def _to_world_order(image: Image) -> np.ndarray:
    """Return a channels-first view with each axis along its nearest world axis."""
    directions = image.affine[:3, : image.ndim]
    world_axes = np.abs(directions).argmax(axis=0)
    reversed_axes = np.flatnonzero(directions[world_axes, range(image.ndim)] < 0)
    flipped = np.flip(image.channels, tuple(1 + reversed_axes))
    return flipped.transpose(0, *(1 + np.argsort(world_axes, kind="stable")))


def _compute_fingerprint(array: np.ndarray) -> np.ndarray:
    """Return standardized intensities at random indices that depend only on the shape."""
    indices = np.random.default_rng(array.shape).integers(array.size, size=_FINGERPRINT_LENGTH)
    values = _to_finite_float(array[np.unravel_index(indices, array.shape)])
    values -= values.mean()
    return (values / (np.linalg.norm(values) or 1)).astype(np.float32)


def _is_duplicate(first: np.ndarray, second: np.ndarray) -> bool:
    """Compare finite differences, which correlate in duplicates but not in similar scans."""
    if first.shape != second.shape:
        return False
    products = np.zeros((2, 2))
    for slab in gen_batches(first.shape[1], max(1, 2**20 // first[:, 0].size)):
        differences = np.array(
            [np.diff(_to_finite_float(array[:, slab])).ravel() for array in (first, second)]
        )
        products += differences @ differences.T
    return bool(
        products[0, 1] > _MIN_DIFFERENCE_CORRELATION * np.sqrt(products[0, 0] * products[1, 1])
    )


def _to_finite_float(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values.astype(float), copy=False, posinf=0, neginf=0)
