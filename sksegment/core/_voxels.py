"""The lazy table whose rows are voxels."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ._image import Image
from ._rows import Rows


class Voxels(Rows):
    """A lazy table whose rows are voxels of some images.

    It holds references and indices, never labels or copies of the images.

    Parameters
    ----------
    images : sequence of Image
        The images, all 2D or all 3D, with the same number of channels.
    indices : sequence of array-like of int
        For each image, its rows' flat C-order voxel indices. Rows are ordered by image.

    Attributes
    ----------
    images : tuple of Image
        The images that the rows refer to.
    block : tuple of slice or None
        Set when the rows are a block of one image in C order, so that a stage can process it
        densely.

    Raises
    ------
    ValueError
        If the images differ in axes or channels, or an index is out of bounds.

    Examples
    --------
    >>> import numpy as np
    >>> from sksegment import Image
    >>> voxels = Voxels.from_image(Image(np.zeros((2, 3))))
    >>> voxels[[0, 5]].coordinates.tolist()
    [[0, 0], [1, 2]]
    """

    def __init__(self, images: Sequence[Image], indices: Sequence[ArrayLike]) -> None:
        if len({(image.ndim, image.n_channels) for image in images}) != 1:
            raise ValueError("Voxels needs images that agree in dimensions and channels.")
        flat_indices = [np.asarray(index, dtype=np.int64).ravel() for index in indices]
        for image, index in zip(images, flat_indices, strict=True):
            if index.size and not 0 <= index.min() <= index.max() < math.prod(image.shape):
                raise ValueError(f"Some indices lie outside an image of shape {image.shape}.")
        self.images = tuple(images)
        self.block: tuple[slice, ...] | None = None
        self._image_ids = np.arange(len(flat_indices))
        self._image_indices = np.repeat(
            np.arange(len(flat_indices), dtype=np.int32), [len(i) for i in flat_indices]
        )
        self._indices = np.concatenate(flat_indices)

    @classmethod
    def from_image(cls, image: Image | ArrayLike, block: Sequence[slice] | None = None) -> Voxels:
        """Create a table of all voxels of an image, or of a block of it, in C order.

        Parameters
        ----------
        image : Image or array-like
            The image, used without preprocessing.
        block : sequence of slice, optional
            One slice, without a step, for each spatial axis.

        Returns
        -------
        Voxels
            A table that stores only the block's bounds.

        Raises
        ------
        ValueError
            If a slice of `block` is empty or has a step.
        """
        image = image if isinstance(image, Image) else Image(image)
        axis_slices = block or [slice(None)] * image.ndim
        bounds = [
            axis_slice.indices(size)
            for axis_slice, size in zip(axis_slices, image.shape, strict=True)
        ]
        if any(step != 1 or stop <= start for start, stop, step in bounds):
            raise ValueError(
                f"block must be slices that are not empty and have no step; got {block}."
            )
        voxels = cls([image], [[]])
        voxels.block = tuple(slice(start, stop) for start, stop, _ in bounds)
        return voxels

    def __len__(self) -> int:
        if self.block is None:
            return len(self._indices)
        return math.prod(axis_slice.stop - axis_slice.start for axis_slice in self.block)

    @property
    def groups(self) -> np.ndarray:
        """Each row's image, as an integer identifier that indexing preserves."""
        return self._image_ids[self._get_image_indices()]

    @property
    def indices(self) -> np.ndarray:
        """Each row's flat C-order index in its image."""
        if self.block is None:
            return self._indices
        shape = self.images[0].shape
        if all(s.stop - s.start == size for s, size in zip(self.block[1:], shape[1:], strict=True)):
            start = self.block[0].start * math.prod(shape[1:])
            return np.arange(start, start + len(self), dtype=np.int64)
        flat = np.zeros(1, dtype=np.int64)
        for axis_slice, size in zip(self.block, shape, strict=True):
            flat = (flat[:, None] * size + np.arange(axis_slice.start, axis_slice.stop)).ravel()
        return flat

    @property
    def coordinates(self) -> np.ndarray:
        """Each row's voxel indices in its image, with shape ``(n_rows, ndim)``."""
        coordinates = np.empty((len(self), self.images[0].ndim), dtype=np.int64)
        for image, rows, indices in self.by_image():
            coordinates[rows] = np.column_stack(np.unravel_index(indices, image.shape))
        return coordinates

    def by_image(self) -> Iterator[tuple[Image, np.ndarray, np.ndarray]]:
        """Iterate over the rows image by image, in C order within each image.

        Yields
        ------
        image : Image
            An image that has rows.
        rows : ndarray of int
            Their row indices in the table.
        indices : ndarray of int
            Their flat indices in the image, ascending.
        """
        if self.block is not None:
            yield self.images[0], np.arange(len(self)), self.indices
            return
        offsets = np.cumsum([0, *(math.prod(image.shape) for image in self.images)])
        order = np.argsort(offsets[self._image_indices] + self._indices, kind="stable")
        ends = np.cumsum(np.bincount(self._image_indices, minlength=len(self.images)))
        for image, rows in zip(self.images, np.split(order, ends[:-1]), strict=True):
            if len(rows):
                yield image, rows, self._indices[rows]

    def _get_image_indices(self) -> np.ndarray:
        return self._image_indices if self.block is None else np.zeros(len(self), dtype=np.int32)

    def _select_rows(self, rows: np.ndarray) -> Voxels:
        image_indices = self._get_image_indices()[rows]
        is_used = np.bincount(image_indices, minlength=len(self.images)) > 0
        is_used[
            0
        ] |= not is_used.any()  # An empty table keeps one image, for its axes and channels.
        subset = object.__new__(Voxels)
        subset.images = tuple(self.images[i] for i in np.flatnonzero(is_used))
        subset.block = None
        subset._image_ids = self._image_ids[is_used]
        subset._image_indices = (np.cumsum(is_used, dtype=np.int32) - 1)[image_indices]
        subset._indices = self.indices[rows]
        return subset

    def __repr__(self) -> str:
        return f"Voxels({len(self)} rows of {len(self.images)} images)"
