"""Bring labels to the working grid of an image that `ImagePreprocessor.transform` returned."""

from typing import Any

import numpy as np

from sksegment.core import Image
from sksegment.io import as_labels

from ._grid import WorkingGrid
from ._resample import resample_labels

_SOURCE_KEY = "source_grid"


def record_source(prepared: Image, source: Image, grid: WorkingGrid) -> Image:
    """Store the grid of `source` in the header of `prepared`: a pipeline transforms only X."""
    prepared.header[_SOURCE_KEY] = source.with_array(np.broadcast_to(False, source.shape)), grid
    return prepared


def read_aligned_labels(source: Any, image: Image) -> np.ndarray:
    """Read the labels of `image`, or of the scan that it was transformed from, on its grid."""
    like, grid = image.header.get(_SOURCE_KEY, (image, None))
    mask = as_labels(source, like)
    if mask.overlapping or mask.unannotated:
        raise ValueError(
            f"A row has one label, but the structures of {mask.title} overlap or are not all "
            "annotated. Use Segmenter, which learns them all."
        )
    if grid is None:
        return mask.array
    return resample_labels(grid.reorient_array(mask.array), grid.forward, mask.ignore_label)
