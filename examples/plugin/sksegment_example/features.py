"""A feature family: the minimum and the maximum intensity around each voxel."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import ndimage

from sksegment.features import FeatureFamily, Jet


def _compute_radii(jet: Jet) -> np.ndarray:
    """Convert the scale from millimetres to voxels along each axis."""
    return np.rint(jet.scale / np.array(jet.image.spacing)).astype(int)


def _apply_minimum_filter(jet: Jet, box: np.ndarray) -> np.ndarray:
    return ndimage.minimum_filter(box, 2 * _compute_radii(jet) + 1)


def _apply_maximum_filter(jet: Jet, box: np.ndarray) -> np.ndarray:
    return ndimage.maximum_filter(box, 2 * _compute_radii(jet) + 1)


_FILTERS = {"local_minimum": _apply_minimum_filter, "local_maximum": _apply_maximum_filter}


def _compute_columns(jet: Jet, names: Sequence[str]) -> Iterator[np.ndarray]:
    for name in names:
        # With the right margin, a voxel's value does not depend on the tile that it is in.
        filtered, voxels = jet.filtered(_FILTERS[name], margin=_compute_radii(jet))
        yield np.take(filtered, voxels)


#: Detects thin gaps and small bright spots, which smoothing removes. No column needs a derivative.
local_extremes = FeatureFamily(
    columns=lambda ndim: dict.fromkeys(_FILTERS, ()), compute=_compute_columns
)
