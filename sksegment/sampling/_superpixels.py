"""Samplers whose rows are superpixels."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Self

import numpy as np
from scipy import ndimage
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from sksegment.core import UNKNOWN, Image, Superpixels, limit_threads, map_threads
from sksegment.superpixels import assign_classes, slic_superpixels, watershed_superpixels

from ._base import BaseSampler, Sample, find_background_label

#: The width in voxels of the rim around a structure that the intensity window includes.
_RIM_WIDTH = 2


class _SuperpixelSampler(BaseSampler):
    """Base class of the superpixel samplers; a subclass implements `_segment_image`."""

    smoothing: float
    n_jobs: int | None

    @abstractmethod
    def _segment_image(self, smoothed: Image) -> np.ndarray:
        """Return the region map of a windowed, smoothed image."""

    def fit(self, images: Sequence[Image], labels: Sequence[np.ndarray]) -> Self:
        """Learn the window of intensities that the structures and their surroundings span.

        Parameters
        ----------
        images : sequence of Image
            Prepared images.
        labels : sequence of ndarray
            Their labels.

        Returns
        -------
        self
            The fitted sampler.

        Raises
        ------
        ValueError
            If `smoothing` is negative.
        """
        check_scalar(self.smoothing, "smoothing", Real, min_val=0)
        background = find_background_label(labels)
        ranges: dict[tuple[int, str], list[np.ndarray]] = {}
        for image, mask in zip(images, labels, strict=True):
            for key, bounds in _iter_intensity_ranges(image, mask, background):
                ranges.setdefault(key, []).append(bounds)
        self.window_ = np.tile([[-np.inf], [np.inf]], images[0].n_channels)
        if ranges:
            lows, highs = np.swapaxes(
                [np.median(case_ranges, axis=0) for case_ranges in ranges.values()], 0, 1
            )
            low = lows.min(axis=0)
            high = highs.max(axis=0)
            self.window_ = np.where(low < high, [low, high], self.window_)
        return self

    def sample(
        self, images: Sequence[Image], labels: Sequence[np.ndarray], classes: np.ndarray
    ) -> Sample:
        """Compute superpixels, and label each by the majority of its known voxels.

        A class that is in an image but is not the majority of any superpixel gets the one in which
        its fraction is highest.

        Parameters
        ----------
        images : sequence of Image
            Prepared images.
        labels : sequence of ndarray
            Their labels.
        classes : ndarray
            The sorted label values; the first is the background.

        Returns
        -------
        Sample
            The superpixels that contain a labelled voxel.
        """
        classes = np.asarray(classes)
        with limit_threads(self.n_jobs):
            table = Superpixels(images, map_threads(self._compute_region_map, images))
        counts = [
            _count_classes(regions, mask, classes)
            for regions, mask in zip(table.region_maps, labels, strict=True)
        ]
        weights = np.concatenate(counts).sum(axis=1)
        labeled_counts = [count[count.any(axis=1)] for count in counts]
        fractions = [count / count.sum(axis=1, keepdims=True) for count in labeled_counts]
        class_indices = [
            assign_classes(image_fractions, image_fractions.any(axis=0))
            for image_fractions in fractions
        ]
        return Sample(
            table[weights > 0],
            classes[np.concatenate(class_indices)],
            weights[weights > 0].astype(float),
            np.concatenate(fractions),
        )

    def batches(self, image: Image) -> list[Superpixels]:
        """Partition an image into superpixels.

        Parameters
        ----------
        image : Image
            A prepared image.

        Returns
        -------
        list of Superpixels
            One table, with all of them.
        """
        return [Superpixels([image], [self._compute_region_map(image)])]

    def paint(self, canvas: np.ndarray, rows: Superpixels, values: np.ndarray) -> None:
        """Scatter each superpixel's prediction to its voxels.

        Parameters
        ----------
        canvas : ndarray of shape (*image.shape, n_classes)
            The output array.
        rows : Superpixels
            The table from `batches`.
        values : ndarray of shape (n_rows, n_classes)
            Each row's prediction.
        """
        np.take(values.astype(canvas.dtype), rows.region_maps[0], axis=0, out=canvas, mode="clip")

    def _compute_region_map(self, image: Image) -> np.ndarray:
        check_is_fitted(self)
        smoothed = np.clip(np.moveaxis(image.channels, 0, -1), *self.window_.astype(np.float32))
        spacing = np.array(image.spacing)
        sigmas = self.smoothing * spacing.prod() ** (1 / image.ndim) / spacing
        smoothed = ndimage.gaussian_filter(smoothed, [*sigmas, 0], truncate=3)
        return self._segment_image(image.with_array(smoothed))


class WatershedSampler(_SuperpixelSampler):
    """Make rows of watershed-cut superpixels, which follow edges and leave flat areas whole.

    Parameters
    ----------
    n_segments : int, default=20000
        The number of superpixels in each image. There are fewer only if an image has fewer basins
        of `min_size`.
    min_size : int, default=4
        The minimum number of voxels in a superpixel.
    smoothing : float, default=0.6
        The sigma of the Gaussian pre-smoothing, in units of the geometric mean of the spacing.
    n_jobs : int, optional
        The maximum number of threads. The default is all cores.

    Attributes
    ----------
    window_ : ndarray of shape (2, n_channels)
        The intensity range to which images are clipped before superpixels are computed.

    See Also
    --------
    SLICSampler : Compact superpixels of about equal size.
    VoxelSampler : Rows of single voxels.

    References
    ----------
    J. Cousty, G. Bertrand, L. Najman and M. Couprie, "Watershed cuts: minimum spanning forests and
    the drop of water principle", IEEE Transactions on Pattern Analysis and Machine Intelligence
    31(8), 1362-1374, 2009.

    Examples
    --------
    >>> from sksegment.datasets import make_nested_discs
    >>> images, labels = make_nested_discs(1, random_state=0)
    >>> WatershedSampler(50).fit(images, [labels[0].array]).batches(images[0])
    [Superpixels(50 rows of 1 images)]
    """

    def __init__(
        self,
        n_segments: int = 20_000,
        *,
        min_size: int = 4,
        smoothing: float = 0.6,
        n_jobs: int | None = None,
    ):
        self.n_segments = n_segments
        self.min_size = min_size
        self.smoothing = smoothing
        self.n_jobs = n_jobs

    def _segment_image(self, smoothed: Image) -> np.ndarray:
        return watershed_superpixels(smoothed, self.n_segments, min_size=self.min_size)


class SLICSampler(_SuperpixelSampler):
    """Make rows of SLIC superpixels, which are compact and of about equal size.

    Parameters
    ----------
    n_segments : int, default=20000
        The approximate number of superpixels in each image.
    compactness : float, default=0.2
        Higher values give rounder superpixels that follow edges less.
    smoothing : float, default=0.6
        The sigma of the Gaussian pre-smoothing, in units of the geometric mean of the spacing.
    n_jobs : int, optional
        The maximum number of threads. The default is all cores.

    Attributes
    ----------
    window_ : ndarray of shape (2, n_channels)
        The intensity range to which images are clipped before superpixels are computed.

    See Also
    --------
    WatershedSampler : Superpixels that follow edges.
    skimage.segmentation.slic : The algorithm, with its references.
    """

    def __init__(
        self,
        n_segments: int = 20_000,
        *,
        compactness: float = 0.2,
        smoothing: float = 0.6,
        n_jobs: int | None = None,
    ):
        self.n_segments = n_segments
        self.compactness = compactness
        self.smoothing = smoothing
        self.n_jobs = n_jobs

    def _segment_image(self, smoothed: Image) -> np.ndarray:
        return slic_superpixels(smoothed, self.n_segments, compactness=self.compactness)


def _iter_intensity_ranges(
    image: Image, mask: np.ndarray, background: int
) -> Iterator[tuple[tuple[int, str], np.ndarray]]:
    """Yield each channel's low and high percentiles inside each structure and in its rim."""
    for label in np.unique(mask[mask > background]).tolist():
        structure = mask == label
        (bounds,) = ndimage.find_objects(structure.view(np.uint8))
        box = tuple(
            slice(max(axis_slice.start - _RIM_WIDTH, 0), axis_slice.stop + _RIM_WIDTH)
            for axis_slice in bounds
        )
        values = image.channels[:, *box]
        inside = structure[box]
        yield (label, "inside"), np.percentile(values[:, inside], [5, 95], axis=1)
        rim = ndimage.binary_dilation(inside, iterations=_RIM_WIDTH) & ~inside
        if rim.any():
            # Only the quartiles, or a little air beside an organ would widen the window greatly.
            yield (label, "rim"), np.percentile(values[:, rim], [25, 75], axis=1)


def _count_classes(regions: np.ndarray, mask: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Count each region's known voxels of each class."""
    is_known = mask != UNKNOWN
    bins = regions[is_known].astype(np.intp) * len(classes) + np.searchsorted(
        classes, mask[is_known]
    )
    n_bins = (int(regions.max()) + 1) * len(classes)
    return np.bincount(bins, minlength=n_bins).reshape(-1, len(classes))
