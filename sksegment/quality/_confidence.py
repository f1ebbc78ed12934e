"""Prediction confidence and uncertainty, computed from a segmenter's probabilities."""

import copy
import itertools
import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from sksegment.core import Image, Segmentation, compiled, nearest_voxels

N_BINS = 32
#: The side of a coarse voxel, and the distance around a mask within which probabilities are
#: counted. Both are in voxels of the finest axis.
_COARSE_VOXEL_SIZE, _SEARCH_RADIUS = 16, 4
#: Each structure of a mask is subsampled to at most about this many voxels.
_MAX_SAMPLED_VOXELS = 2**15


class Confidence:
    """Histograms of each structure's probabilities in one scan, accumulated on a coarse grid.

    Parameters
    ----------
    classes : array-like of shape (n_channels,)
        The label value of each probability channel. The first is the background, which is repeated
        at the start of each further label layer of overlapping structures.
    grid : Image
        An image on the probabilities' grid.

    Attributes
    ----------
    labels : list of int
        The structures, in ascending order.

    Examples
    --------
    >>> confidence = Confidence([0, 7], Image(np.zeros((1, 2))))
    >>> confidence.add(np.array([[[0.1, 0.9], [1.0, 0.0]]]))
    >>> confidence.histogram(7).nonzero()[0].tolist()
    [28]
    """

    def __init__(self, classes: ArrayLike, grid: Image) -> None:
        values = np.asarray(classes)
        self._channels = np.argsort(values)[np.count_nonzero(values == values[0]) :]
        self.labels: list[int] = values[self._channels].tolist()
        self._n_channels = len(values)
        self._grid = grid
        self._axis_scales = min(grid.spacing) / np.array(grid.spacing)
        coarse_sizes = np.rint(_COARSE_VOXEL_SIZE * self._axis_scales)
        self._coarse_voxel_shape = np.maximum(1, coarse_sizes).astype(np.intp)
        self._is_counted = np.ones(-(-np.array(grid.shape) // self._coarse_voxel_shape), dtype=bool)
        self._counts = np.zeros((len(self.labels), self._is_counted.size, N_BINS), dtype=np.uint16)

    def add(self, probabilities: np.ndarray, block: Sequence[slice] | None = None) -> None:
        """Add probabilities to the histograms.

        Parameters
        ----------
        probabilities : ndarray of shape (*shape, n_channels)
            All or part of the scan's probabilities.
        block : sequence of slice, optional
            Their location on the grid. The default is the whole grid.

        Raises
        ------
        ValueError
            If the shape of `probabilities` does not match `block` and the number of channels.
        """
        shape = self._is_counted.shape
        coarse_offsets = [np.zeros(1, np.intp)] * 3
        for axis, axis_slice in enumerate(block or [slice(None)] * len(shape)):
            stride = math.prod(shape[axis + 1 :])
            indices = np.arange(self._grid.shape[axis])[axis_slice]
            coarse_offsets[axis] = indices // self._coarse_voxel_shape[axis] * stride
        expected_shape = (*map(len, coarse_offsets[: len(shape)]), self._n_channels)
        if probabilities.shape != expected_shape:
            raise ValueError(
                f"probabilities must have shape {expected_shape}; got {probabilities.shape}."
            )
        volume = probabilities if len(shape) == 3 else probabilities[:, :, None]
        _accumulate_histograms(volume, self._channels, tuple(coarse_offsets), self._counts)

    def near(self, mask: Image) -> Self:
        """Restrict the histograms to a mask's neighbourhood.

        Parameters
        ----------
        mask : Image
            Label values, on any grid in the same world coordinates as the probabilities.

        Returns
        -------
        Confidence
            A copy that counts only the coarse voxels around the mask's structures. That excludes,
            for example, connected components that post-processing removed.
        """
        result = copy.copy(self)
        result._is_counted = np.zeros_like(self._is_counted)
        segmentation, shape = Segmentation.of(mask), self._is_counted.shape
        radius = np.rint(_SEARCH_RADIUS * self._axis_scales).astype(np.intp)
        for label, box in segmentation.boxes().items():
            inside = segmentation.mask(label, box)
            step = math.ceil((np.count_nonzero(inside) / _MAX_SAMPLED_VOXELS) ** (1 / mask.ndim))
            points = step * np.argwhere(inside[(slice(None, None, step),) * mask.ndim])
            voxels = nearest_voxels(
                self._grid, mask, points + [axis_slice.start for axis_slice in box]
            )
            for corner in itertools.product((-1, 1), repeat=mask.ndim):
                coarse_indices = ((voxels + radius * corner) // self._coarse_voxel_shape).T
                result._is_counted.flat[np.ravel_multi_index(coarse_indices, shape, "clip")] = True
        return result

    def histogram(self, label: int) -> np.ndarray:
        """Return the histogram of a structure's probabilities.

        Parameters
        ----------
        label : int
            The structure's label value.

        Returns
        -------
        ndarray of shape (32,)
            The counts in equal bins from 0 to 1. The first bin is left empty.
        """
        counts = self._counts[self.labels.index(label), self._is_counted.ravel()]
        return counts.sum(axis=0, dtype=np.int64)


@compiled
def _accumulate_histograms(
    probabilities: np.ndarray,
    channels: np.ndarray,
    coarse_offsets: tuple[np.ndarray, ...],
    counts: np.ndarray,
) -> None:
    for x, y in np.ndindex(probabilities.shape[:2]):
        for z in range(probabilities.shape[2]):
            coarse_index = coarse_offsets[0][x] + coarse_offsets[1][y] + coarse_offsets[2][z]
            for label_index, channel in enumerate(channels):
                probability = probabilities[x, y, z, channel]
                if probability >= 1 / N_BINS:
                    counts[
                        label_index, coarse_index, int(min(probability * N_BINS, N_BINS - 1))
                    ] += 1


def uncertainty_map(probabilities: Image | ArrayLike) -> np.ndarray:
    """Compute a voxel-wise uncertainty map from class probabilities.

    Parameters
    ----------
    probabilities : Image or array-like of shape (*shape, n_classes)
        The output of `predict_proba`, with the background first.

    Returns
    -------
    ndarray of shape ``shape``
        1 where any structure's probability is 0.5, and 0 where all are 0 or 1.

    Examples
    --------
    >>> uncertainty_map([[[1.0, 0.0], [0.5, 0.5], [0.25, 0.75]]]).tolist()
    [[0.0, 1.0, 0.5]]
    """
    values = probabilities.array if isinstance(probabilities, Image) else np.asarray(probabilities)
    uncertainty = np.zeros(values.shape[:-1], dtype=np.float32)
    for channel in np.moveaxis(values, -1, 0)[1:]:
        np.maximum(uncertainty, 1 - np.abs(2 * channel - 1), out=uncertainty)
    return uncertainty
