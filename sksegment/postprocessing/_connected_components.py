"""Find and measure the connected components of a mask."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from sklearn.utils import gen_batches

from sksegment.core import Image, Segmentation, nearest_voxels

#: A mask's confidence is read at about this many voxels, at most.
_MAX_SAMPLED_VOXELS = 2**19
_SLAB_VOXELS = 2**20


@dataclass(frozen=True)
class ConnectedParts:
    """The connected components of some classes of a mask; voxels that share a corner connect.

    Attributes
    ----------
    mask : Image
        The label values.
    labels : list of int
        The classes that the components contain.
    box : tuple of slice
        The bounding box of the components.
    numbers : ndarray
        Each voxel's component index in that box, from 1; 0 outside every component.
    count : int
        The number of components.
    """

    mask: Image
    labels: list[int]
    box: tuple[slice, ...]
    numbers: np.ndarray
    count: int

    @classmethod
    def find(cls, mask: Image, labels: Iterable[int], together: bool) -> Iterator[ConnectedParts]:
        """Label the connected components of some classes.

        Parameters
        ----------
        mask : Image
            Label values.
        labels : iterable of int
            The classes.
        together : bool
            Whether to merge the classes, so that touching classes form one component.

        Yields
        ------
        ConnectedParts
            Those of all the classes, or of each in turn. Nothing for classes without voxels.
        """
        boxes = Segmentation.of(mask).boxes()
        present = [label for label in labels if label in boxes]
        for selected_labels in (
            [present] if together and present else [[label] for label in present]
        ):
            axes_slices = zip(*(boxes[label] for label in selected_labels), strict=True)
            box = tuple(
                slice(min(s.start for s in axis_slices), max(s.stop for s in axis_slices))
                for axis_slices in axes_slices
            )
            # In memory order, which is several times faster.
            axes = np.argsort(-np.abs(mask.array.strides), kind="stable")
            values = mask.array[box].transpose(axes)
            inside = np.zeros(values.shape, dtype=bool)
            for label in selected_labels:
                inside |= values == label
            numbers, count = ndimage.label(inside, np.ones((3,) * mask.ndim))
            del inside
            yield cls(mask, selected_labels, box, numbers.transpose(np.argsort(axes)), count)

    def volumes(self, values: np.ndarray | None = None) -> np.ndarray:
        """Compute the volume of each class in each component.

        Parameters
        ----------
        values : ndarray, optional
            The label values in `box`. The default is the mask's.

        Returns
        -------
        ndarray of shape (count, len(labels))
            Volumes in cubic millimetres, or areas in 2D.
        """
        values = self.mask.array[self.box] if values is None else values
        voxels = np.zeros((self.count + 1, len(self.labels)))
        for numbers, slab_values in self._iter_slabs(values):
            numbers, slab_values = numbers.ravel(), slab_values.ravel()
            # Masks are long runs of one value, so only the runs are counted.
            changes = (numbers[1:] != numbers[:-1]) | (slab_values[1:] != slab_values[:-1])
            starts = np.append(0, np.flatnonzero(changes) + 1)
            lengths = np.diff(starts, append=len(numbers))
            for column, label in enumerate(self.labels):
                runs = slab_values[starts] == label
                voxels[:, column] += np.bincount(numbers[starts[runs]], lengths[runs], len(voxels))
        return voxels[1:] * math.prod(self.mask.spacing)

    def erase(self, array: np.ndarray, doomed: np.ndarray, background: int) -> None:
        """Set some components to the background value.

        Parameters
        ----------
        array : ndarray
            Label values on the mask's grid, changed in place.
        doomed : ndarray of bool, of shape (count,)
            True for the components to erase.
        background : int
            The background's label value.
        """
        for numbers, values in self._iter_slabs(array[self.box]) if doomed.any() else ():
            values[np.append(False, doomed)[numbers]] = background

    def _iter_slabs(self, values: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield matching slabs of `numbers` and `values`, to bound temporary memory."""
        axes = np.argsort(-np.abs(self.numbers.strides), kind="stable")
        numbers, values = self.numbers.transpose(axes), values.transpose(axes)
        for slab in gen_batches(len(numbers), max(1, _SLAB_VOXELS // numbers[0].size)):
            yield numbers[slab], values[slab]

    def confidences(self, foreground: Image) -> np.ndarray:
        """Compute each component's median foreground probability, which ignores its border.

        Parameters
        ----------
        foreground : Image
            That probability, on any grid in the mask's world coordinates.

        Returns
        -------
        ndarray of shape (count,)
            The medians. In a large mask, a component too small to be sampled has 1.
        """
        step = math.ceil((self.numbers.size / _MAX_SAMPLED_VOXELS) ** (1 / self.mask.ndim))
        sampled = self.numbers[(slice(None, None, step),) * self.mask.ndim]
        points = np.argwhere(sampled) * step + [axis_slice.start for axis_slice in self.box]
        numbers = sampled[sampled > 0] - 1
        values = foreground_at(foreground, self.mask, points)
        counts = np.bincount(numbers, minlength=self.count)
        middles = np.cumsum(counts) - counts + counts // 2
        medians = np.ones(self.count)
        medians[counts > 0] = values[np.lexsort([values, numbers])[middles[counts > 0]]]
        return medians


def foreground_at(foreground: Image, mask: Image, points: np.ndarray) -> np.ndarray:
    """Sample a probability map at voxels of another grid, by nearest neighbour.

    Parameters
    ----------
    foreground : Image
        Probabilities: floats, or bytes in which 255 is 1.
    mask : Image
        An image on the other grid.
    points : ndarray of shape (n_points, ndim)
        Its voxels' indices.

    Returns
    -------
    ndarray of shape (n_points,)
        The nearest probabilities.
    """
    values = foreground.array[*nearest_voxels(foreground, mask, points).T]
    return values / (255 if values.dtype == np.uint8 else 1)
