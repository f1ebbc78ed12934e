"""A post-processor: remove small connected components, but keep both of a pair of organs."""

import numpy as np
from scipy import ndimage

from sksegment import Image
from sksegment.postprocessing import MaskPostProcessor


class RemoveIslands(MaskPostProcessor):
    """Remove each class's connected components that are small relative to its largest.

    Parameters
    ----------
    min_fraction : float, default=0.1
        The minimum size to keep, as a fraction of the class's largest component.
    """

    def __init__(self, min_fraction: float = 0.1) -> None:
        self.min_fraction = min_fraction

    def clean(self, mask: Image, background: int = 0) -> Image:
        """Return a new mask on the same grid."""
        if not 0 <= self.min_fraction <= 1:
            raise ValueError(f"min_fraction must be from 0 to 1; got {self.min_fraction}.")
        array = mask.array.copy()
        for label in np.setdiff1d(array, [background]):
            members = array == label
            components = ndimage.label(members, np.ones((3,) * mask.ndim))[0][members]
            sizes = np.bincount(components)
            is_large = sizes[components] >= self.min_fraction * sizes.max()
            array[members] = np.where(is_large, label, background)
        return mask.with_array(array, mask.label_names)
