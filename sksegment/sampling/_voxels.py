"""The voxel sampling of Prasoon (2014): all foreground, and less background with distance."""

import math
from collections.abc import Iterable, Sequence
from types import MappingProxyType
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted

from sksegment.core import (
    UNKNOWN,
    Image,
    Seed,
    Voxels,
    check_count,
    check_positive,
    limit_threads,
    map_threads,
    tiles,
)
from sksegment.core._rows import restore_rows, select_resampled_rows
from sksegment.io import as_image, pair_sources
from sksegment.preprocessing._source_labels import read_aligned_labels

from ._base import BaseSampler, Sample, find_background_label

#: The fractions of background rows near a structure, in the region of interest, and anywhere.
_BACKGROUND_FRACTIONS = (0.55, 0.3, 0.15)
_REGION_MARGIN = 0.1
_DEFAULT_FALLOFF_VOXELS = 10
_MIN_BACKGROUND_ROWS = 2000

#: The sampling of Prasoon (2014), for ``VoxelSampler(**THESIS_SAMPLING)``: inside the region of
#: interest, all the foreground and 16 times as much background.
THESIS_SAMPLING = MappingProxyType(
    {"max_rows": 10_000_000, "background_ratio": 16.0, "predict_outside": False}
)


class VoxelSampler(BaseSampler):
    """Sample voxels for training, and split images into tiles for prediction.

    Every foreground voxel is sampled while the budget allows; beyond that, the largest classes are
    subsampled first. A background voxel's sampling probability decreases linearly with its distance
    from the foreground, to a minimum that is higher inside the region of interest than outside.

    Parameters
    ----------
    max_rows : int, default=1_000_000
        The maximum total number of rows, divided equally between the images.
    max_rows_per_image : int, optional
        The maximum number of rows from one image.
    background_ratio : float, default=3.0
        Background rows for each foreground row.
    falloff : float, optional
        The distance in millimetres at which the sampling probability reaches its minimum. The
        default is 10 voxels.
    predict_outside : bool, default=True
        If False, training rows come from the region of interest alone and everything outside it
        is background, as in Prasoon (2014). That is faster, and safe only if the structures keep
        their position in the field of view.
    tile_size : int, default=524288
        The maximum number of voxels to predict at once. It bounds memory and does not change the
        result.
    random_state : int, RandomState or None, default=None
        The seed of the sampling.
    n_jobs : int, optional
        The maximum number of threads. The default is all cores.

    Attributes
    ----------
    region_ : ndarray of shape (ndim, 2)
        The region of interest: the box around all training foreground with a margin, as fractions
        of the image along each axis.
    sample_indices_ : ndarray of int
        The rows that `fit_resample` selected from `Voxels`.

    See Also
    --------
    WatershedSampler : Rows of superpixels.
    sample_voxels : Prepares and samples images in one call.

    References
    ----------
    A. Prasoon, *Deep Feature Learning and Cascaded Classifier for Large Scale Data*, PhD thesis,
    University of Copenhagen, 2014, sections 3.3.2 and 4.3.2.

    Examples
    --------
    >>> import numpy as np
    >>> from sksegment import Image
    >>> images, labels = [Image(np.eye(50))], [np.eye(50, dtype=int)]
    >>> sampler = VoxelSampler(max_rows=400, random_state=0).fit(images, labels)
    >>> int(sampler.sample(images, labels, classes=np.array([0, 1])).y.sum())
    50
    """

    def __init__(
        self,
        max_rows: int = 1_000_000,
        max_rows_per_image: int | None = None,
        background_ratio: float = 3.0,
        falloff: float | None = None,
        predict_outside: bool = True,
        tile_size: int = 2**19,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.max_rows = max_rows
        self.max_rows_per_image = max_rows_per_image
        self.background_ratio = background_ratio
        self.falloff = falloff
        self.predict_outside = predict_outside
        self.tile_size = tile_size
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, images: Sequence[Image], labels: Sequence[np.ndarray]) -> Self:
        """Learn the region of interest.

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
            If a parameter is invalid, such as `max_rows` below two rows per image.
        """
        check_count(self.max_rows, "max_rows", 2 * len(images))
        check_count(self.max_rows_per_image, "max_rows_per_image", 2, also=[None])
        check_count(self.tile_size, "tile_size")
        check_positive(self.background_ratio, "background_ratio")
        check_positive(self.falloff, "falloff", also=[None])
        background = find_background_label(labels)
        bounds = []
        for mask in labels:
            for box in ndimage.find_objects((mask > background).view(np.uint8)):
                corners = np.array([(axis_slice.start, axis_slice.stop) for axis_slice in box])
                bounds.append(corners / np.array(mask.shape)[:, None])
        self.region_ = np.tile([0.0, 1.0], (images[0].ndim, 1))
        if bounds:
            self.region_[:, 0] = np.maximum(np.min(bounds, axis=0)[:, 0] - _REGION_MARGIN, 0)
            self.region_[:, 1] = np.minimum(np.max(bounds, axis=0)[:, 1] + _REGION_MARGIN, 1)
        return self

    def sample(
        self, images: Sequence[Image], labels: Sequence[np.ndarray], classes: np.ndarray
    ) -> Sample:
        """Sample the training voxels.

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
            Voxels in C order, each weighted by the inverse of its inclusion probability.
        """
        check_is_fitted(self)
        budget = min(self.max_rows // len(images), self.max_rows_per_image or self.max_rows)
        # From the mean, so that an image without foreground also contributes background rows.
        mean_foreground_count = np.mean([np.count_nonzero(mask > classes[0]) for mask in labels])
        n_background = max(
            _MIN_BACKGROUND_ROWS, round(self.background_ratio * mean_foreground_count)
        )
        seeds = check_random_state(self.random_state).randint(2**31 - 1, size=len(images))

        def sample_case(case_index: int) -> tuple[np.ndarray, np.ndarray]:
            rng = np.random.default_rng(seeds[case_index])
            mask = labels[case_index]
            max_foreground_rows = max(1, int(budget / (1 + self.background_ratio)))
            samples = _draw_foreground(mask, classes[0], max_foreground_rows, rng)
            count = min(n_background, budget - sum(len(indices) for indices, _ in samples))
            density = self._compute_background_density(images[case_index], mask, classes[0])
            samples.append(_draw_by_density(density.ravel(), count, rng))
            indices, weights = map(np.concatenate, zip(*samples, strict=True))
            order = np.argsort(indices)
            return indices[order], weights[order]

        with limit_threads(self.n_jobs):
            indices, weights = zip(*map_threads(sample_case, range(len(images))), strict=True)
        y = np.concatenate([mask.ravel()[i] for mask, i in zip(labels, indices, strict=True)])
        return Sample(Voxels(images, indices), y.astype(np.int64), np.concatenate(weights))

    def fit_resample(self, X: Any, y: Any) -> tuple[Voxels, np.ndarray]:
        """Fit and sample, as a step of an imbalanced-learn pipeline.

        Parameters
        ----------
        X : Voxels, or sequence of Image
            The rows to select from, or images. Neither is preprocessed, so put an
            `ImagePreprocessor` before images.
        y : array-like of shape (n_rows,), or sequence of masks
            The rows' labels, or each image's mask; after an `ImagePreprocessor`, on its original
            grid. The smallest label is the background.

        Returns
        -------
        X : Voxels
            The sampled rows.
        y : ndarray of shape (n_sampled_rows,)
            Their labels.

        Raises
        ------
        ValueError
            If a parameter is invalid, `y` does not match `X`, or structures overlap.
        """
        if isinstance(X := restore_rows(X), Voxels):
            self.sample_indices_ = self._select_rows(X, y)
            selected = select_resampled_rows(X, self.sample_indices_)
            return selected, column_or_1d(y)[self.sample_indices_]
        self.__dict__.pop("sample_indices_", None)
        pairs = [(as_image(image), source) for image, source in pair_sources(X, y)]
        images = [image for image, _ in pairs]
        masks = [read_aligned_labels(source, image) for image, source in pairs]
        background = np.array([find_background_label(masks)])
        sample = self.fit(images, masks).sample(images, masks, background)
        return cast(Voxels, sample.rows), sample.y

    def _select_rows(self, X: Voxels, y: ArrayLike) -> np.ndarray:
        """Sample the rows of a table, as from masks in which all other voxels are unknown."""
        check_consistent_length(X, y)
        classes, class_indices = np.unique(column_or_1d(y), return_inverse=True)
        images, rows, indices = zip(*X.by_image(), strict=True)
        masks = [np.full(i.shape, UNKNOWN, np.min_scalar_type(-len(classes))) for i in images]
        for mask, image_rows, image_indices in zip(masks, rows, indices, strict=True):
            mask.flat[image_indices] = class_indices[image_rows]
        sample = self.fit(images, masks).sample(images, masks, np.arange(len(classes)))
        sampled = cast(Voxels, sample.rows)
        selected = [
            rows[index][np.searchsorted(indices[index], sampled.indices[sampled.groups == index])]
            for index in range(len(images))
        ]
        return np.sort(np.concatenate(selected))

    def _compute_background_density(
        self, image: Image, mask: np.ndarray, background: int
    ) -> np.ndarray:
        is_background = mask == background
        region = self._get_region_box(image)
        # Scribbles may leave the region without any background to learn from.
        if not self.predict_outside and is_background[region].any():
            is_background = np.zeros_like(is_background)
            is_background[region] = mask[region] == background
        density = np.zeros(mask.shape, dtype=np.float32)

        def add_density(fraction: float, box: tuple[slice, ...], profile: np.ndarray) -> None:
            if total := profile.sum(dtype=np.float64):
                density[box] += profile * np.float32(fraction / total)

        spacing = np.array(image.spacing)
        falloff = self.falloff or _DEFAULT_FALLOFF_VOXELS * spacing.prod() ** (1 / image.ndim)
        is_foreground = mask > background
        for foreground_box in ndimage.find_objects(is_foreground.view(np.uint8)):
            radius = (falloff / spacing).astype(int)
            box = tuple(
                slice(max(0, s.start - r), s.stop + r)
                for s, r in zip(foreground_box, radius, strict=True)
            )
            closeness = 1 - _compute_capped_distance(is_foreground[box], spacing / falloff)
            add_density(_BACKGROUND_FRACTIONS[0], box, closeness * is_background[box])
        add_density(_BACKGROUND_FRACTIONS[1], region, is_background[region])
        add_density(_BACKGROUND_FRACTIONS[2], (), is_background)
        return density

    def _get_region_box(self, image: Image) -> tuple[slice, ...]:
        axes = zip(self.region_, image.shape, strict=True)
        return tuple(slice(int(low * size), math.ceil(high * size)) for (low, high), size in axes)

    def batches(self, image: Image) -> Iterable[Voxels]:
        """Split an image into tiles.

        Parameters
        ----------
        image : Image
            A prepared image.

        Returns
        -------
        list of Voxels
            Blocks of at most `tile_size` voxels.
        """
        region = (
            [slice(0, n) for n in image.shape]
            if self.predict_outside
            else self._get_region_box(image)
        )
        return [Voxels.from_image(image, block) for block in tiles(region, self.tile_size)]

    def paint(self, canvas: np.ndarray, rows: Voxels, values: np.ndarray) -> None:
        """Scatter one tile's predictions to its voxels.

        Parameters
        ----------
        canvas : ndarray of shape (*image.shape, n_classes)
            The output array.
        rows : Voxels
            One of the `batches`.
        values : ndarray of shape (n_rows, n_classes)
            Each row's prediction.
        """
        target = canvas[rows.block]
        target[...] = values.reshape(target.shape)


def _compute_capped_distance(mask: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Compute the Euclidean distance to a mask, capped at 1, which avoids a full transform."""
    squared = (~mask).astype(np.float32)
    for axis, step in enumerate(steps):
        source = np.ascontiguousarray(np.swapaxes(squared, 0, axis))
        nearest = source.copy()
        for shift in range(1, min(int(1 / step) + 1, len(source))):
            shifted = source + np.float32((shift * step) ** 2)
            np.minimum(nearest[shift:], shifted[:-shift], out=nearest[shift:])
            np.minimum(nearest[:-shift], shifted[shift:], out=nearest[:-shift])
        squared = np.swapaxes(nearest, 0, axis)
    return np.sqrt(squared)


def _draw_foreground(
    mask: np.ndarray, background: int, max_rows: int, rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Divide `max_rows` equally between the classes, redistributing what small ones leave."""
    indices = np.flatnonzero(mask > background)
    values = mask.ravel()[indices]
    class_voxels = sorted((indices[values == value] for value in np.unique(values)), key=len)
    samples = []
    for rank, voxels in enumerate(class_voxels):
        count = min(len(voxels), max_rows // (len(class_voxels) - rank))
        max_rows -= count
        weights = np.full(count, len(voxels) / max(count, 1))
        samples.append((rng.choice(voxels, count, replace=False, shuffle=False), weights))
    return samples


def _draw_by_density(
    density: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Sample `count` voxels without replacement, with weights that make sums unbiased.

    This is priority sampling: the voxels with the highest density / uniform are selected, and the
    highest unselected priority determines every voxel's inclusion probability.
    """
    if np.count_nonzero(density) <= count:
        indices = np.flatnonzero(density)
        return indices, np.ones(len(indices))
    priority = rng.random(len(density), dtype=np.float32)
    np.divide(density, np.subtract(1, priority, out=priority), out=priority)
    threshold = np.partition(priority, -count - 1)[-count - 1]
    indices = np.flatnonzero(priority > threshold)
    return indices, np.maximum(1, threshold / density[indices]).astype(np.float64)
