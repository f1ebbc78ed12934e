"""Simple linear iterative clustering."""

from numbers import Integral, Real

import numpy as np
from sklearn.utils import check_scalar

from sksegment.core import Image, require


def slic_superpixels(image: Image, n_segments: int, *, compactness: float = 0.2) -> np.ndarray:
    """Partition an image into compact regions of similar size, with scikit-image's SLIC.

    Parameters
    ----------
    image : Image
        A 2D or 3D image.
    n_segments : int
        The approximate number of regions.
    compactness : float, default=0.2
        The difference in intensity, as a fraction of the image's range, that weighs as much as the
        distance between two regions. Higher values give rounder regions.

    Returns
    -------
    ndarray of int with the image's shape
        Each voxel's region, numbered from 0.

    Raises
    ------
    ValueError
        If `n_segments` or `compactness` is not positive.
    ImportError
        If scikit-image is not installed.
    """
    check_scalar(n_segments, "n_segments", Integral, min_val=1)
    check_scalar(compactness, "compactness", Real, min_val=0, include_boundaries="neither")
    spacing = np.array(image.spacing)
    return require("skimage.segmentation", "Making SLIC superpixels", "scikit-image").slic(
        np.moveaxis(image.channels, 0, -1).astype(np.float32),
        n_segments,
        compactness,
        spacing=spacing / spacing.prod() ** (1 / image.ndim),
        convert2lab=False,
        start_label=0,
    )
