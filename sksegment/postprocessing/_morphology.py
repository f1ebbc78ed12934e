"""Post-processors that enforce a structure's topology."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from scipy import ndimage

from sksegment.core import Image

from ._base import MaskPostProcessor

_N_SLABS = 8


class _PerClassPostProcessor(MaskPostProcessor):
    #: The start of the description on a model card.
    _action: ClassVar[str]

    def __init__(self, labels: Sequence[int] | None = None) -> None:
        self.labels = labels

    def _describe_settings(self, ndim: int) -> str:
        if self.labels is None:
            return f"{self._action} every class"
        return f"{self._action} class {', '.join(map(str, self.labels))}"

    @abstractmethod
    def _process_class(self, box: np.ndarray, label: int, background: int) -> None:
        """Edit one class's bounding box in place."""

    def clean(self, mask: Image, background: int = 0) -> Image:
        """Post-process each class in turn.

        Parameters
        ----------
        mask : Image
            Label values.
        background : int, default=0
            The background's label value.

        Returns
        -------
        Image
            A new mask on the same grid.
        """
        array = mask.array.copy(order="K")
        for label in np.unique(array).tolist() if self.labels is None else self.labels:
            if label != background:
                for box in ndimage.find_objects((array == label).view(np.uint8)):
                    self._process_class(array[box], label, background)
        return mask.with_array(array, mask.label_names)


class LargestComponent(_PerClassPostProcessor):
    """Keep each class's largest connected component; voxels that share a corner are connected.

    Components that tie for the largest all stay.

    Parameters
    ----------
    labels : sequence of int, optional
        The classes to treat. The default is all but the background.

    Examples
    --------
    >>> from sksegment import Image
    >>> LargestComponent().clean(Image([[1, 1, 0, 1]])).array.tolist()
    [[1, 1, 0, 0]]
    """

    _action = "keep the largest component of"

    def _process_class(self, box: np.ndarray, label: int, background: int) -> None:
        components, count = ndimage.label(box == label, np.ones((3,) * box.ndim))
        if count == 1:
            return
        # In slabs, because counting and indexing copy the numbers to 64 bits.
        slabs = np.array_split(components, _N_SLABS)
        sizes = np.sum([np.bincount(slab.ravel(), minlength=count + 1) for slab in slabs], axis=0)
        is_minor = sizes < sizes[1:].max()
        is_minor[0] = False
        for box_slab, slab in zip(np.array_split(box, _N_SLABS), slabs, strict=True):
            box_slab[is_minor[slab]] = background


class FillHoles(_PerClassPostProcessor):
    """Fill each class's enclosed background; other classes inside it stay.

    Parameters
    ----------
    labels : sequence of int, optional
        The classes to treat. The default is all but the background.

    Examples
    --------
    >>> from sksegment import Image
    >>> FillHoles().clean(Image([[1, 1, 1, 1], [1, 0, 2, 1], [1, 1, 1, 1]])).array[1].tolist()
    [1, 1, 2, 1]
    """

    _action = "fill holes in"

    def _process_class(self, box: np.ndarray, label: int, background: int) -> None:
        # One labelling; scipy's binary_fill_holes dilates once for each voxel of depth.
        regions = ndimage.label(np.pad(box != label, 1, constant_values=True))[0]
        enclosed = regions[(slice(1, -1),) * box.ndim] != regions.flat[0]
        box[enclosed & (box == background)] = label
