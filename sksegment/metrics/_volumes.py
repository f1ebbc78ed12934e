"""Structure volumes, and their scan-rescan repeatability."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core import count_values, split_into_layers
from ..core._completeness import MIN_UNLABELLED_FRACTION, compute_unlabelled_fraction
from ..io import as_labels
from ._evaluate import drop_background
from ._formulas import compute_voxel_volume


def volumes(mask: Any, *, labels: Sequence[int] | None = None) -> dict[int, float]:
    """Compute the volume of each structure of one mask; NaN if unannotated or partly labelled.

    Parameters
    ----------
    mask : Image, path or array
        The mask. A plain array has voxels of 1 mm.
    labels : sequence of int, optional
        The values to measure. The default is all except the background.

    Returns
    -------
    dict of int to float
        Cubic millimetres (square ones in 2D) by label value.

    Examples
    --------
    >>> from sksegment import Image
    >>> volumes(Image([[0, 1, 1], [0, 0, 2]], spacing=(2, 3)))
    {1: 12.0, 2: 6.0}
    """
    image = as_labels(mask)
    volume_by_label: dict[int, float] = {}
    for (layer,) in split_into_layers([image]):
        uniform_layer = layer.with_even_slices()
        sizes = count_values(uniform_layer.array)
        volume_by_label |= {
            value: size * compute_voxel_volume(uniform_layer) for value, size in sizes.items()
        }
    if image.overlapping:
        volume_by_label[0] = np.count_nonzero(
            image.with_even_slices().array == 0
        ) * compute_voxel_volume(uniform_layer)
    values = (
        drop_background(set(volume_by_label) - {image.ignore_label}) if labels is None else labels
    )
    boxes = {} if image.ignore_label is None else image.boxes()
    return {
        value: math.nan
        if compute_unlabelled_fraction(image, value, boxes.get(value)) >= MIN_UNLABELLED_FRACTION
        else volume_by_label.get(value, 0.0)
        for value in values
    }


def rms_cv(scan_volumes: ArrayLike, rescan_volumes: ArrayLike) -> float:
    """Compute the root mean square of the coefficients of variation of scan-rescan pairs.

    A pair's coefficient is its standard deviation over its mean, ``sqrt(2) |a - b| / (a + b)``.

    Parameters
    ----------
    scan_volumes : array-like of shape (n_pairs,)
        A structure's volume in each subject's first scan; see `volumes`.
    rescan_volumes : array-like of shape (n_pairs,)
        Its volume in the second scan.

    Returns
    -------
    float
        0 for perfect repeatability. Pairs in which both volumes are 0 are excluded.

    Raises
    ------
    ValueError
        If the inputs are not 1D and of equal length, or a volume is negative or NaN.

    Examples
    --------
    >>> round(rms_cv([100, 200], [110, 200]), 4)
    0.0476
    """
    a, b = np.asarray(scan_volumes, dtype=float), np.asarray(rescan_volumes, dtype=float)
    if a.ndim != 1 or a.shape != b.shape:
        raise ValueError(
            f"scan_volumes and rescan_volumes need one value a pair; got {a.shape} and {b.shape}."
        )
    if not (min_volume := np.min([a, b], initial=0)) >= 0:
        raise ValueError(f"Volumes must be 0 or more; got {min_volume}.")
    is_nonzero = a + b > 0
    return (
        math.sqrt(np.mean(2 * ((a - b)[is_nonzero] / (a + b)[is_nonzero]) ** 2))
        if is_nonzero.any()
        else math.nan
    )
