"""One scan's features for the preview, cached in memory if they fit."""

import math

import numpy as np

from sksegment.core import Image, Voxels
from sksegment.features import VoxelFeatureExtractor
from sksegment.preprocessing import ImagePreprocessor

from ._blocks import Block

N_POSITION_FEATURES = 3

#: These are invariant to a file's axis order and direction, so cases can share a classifier.
_FAMILIES = ("intensity", "smoothed", "gradient_magnitude", "hessian_eigenvalues")
_SCALES = (1, 2.5, 6)
_MAX_CACHE_BYTES = 2**30


def _normalize_intensities(image: Image) -> np.ndarray:
    """Normalise intensities as in training, on the original grid, with channels last."""
    # The preprocessor neither reorients an image without an orientation nor resamples a single
    # scan.
    unoriented = Image(np.moveaxis(image.channels, 0, -1), 1.0, channel_axis=-1, name=image.name)
    prepared = ImagePreprocessor(crop_border=False).fit([unoriented]).prepare(unoriented)
    return np.moveaxis(prepared.channels, 0, -1)


class ScanFeatures:
    """A scan's voxel features, from filters whose scales are multiples of `unit` millimetres.

    The last columns are the voxel's world position, as a fraction of the scan's size.
    """

    def __init__(self, image: Image, unit: float) -> None:
        spacing = np.divide(image.spacing, unit)
        self._image = Image(
            _normalize_intensities(image), spacing, channel_axis=-1, name=image.name
        )
        self._extractor = VoxelFeatureExtractor(_SCALES, _FAMILIES)
        self._extractor.fit(Voxels.from_image(self._image))
        self._n_filters = len(self._extractor.get_feature_names_out())
        steps = image.affine[:3, : image.ndim]
        self._steps = (steps / (np.abs(steps) @ image.shape).max()).astype(np.float32)

        self.shape = image.shape
        fits_cache = 2 * self._n_filters * math.prod(self.shape) <= _MAX_CACHE_BYTES
        self._cache = np.empty((self._n_filters, *self.shape), np.float16) if fits_cache else None
        self._is_cached = np.zeros(self.shape, dtype=bool)

    @property
    def is_cacheable(self) -> bool:
        """Whether the features of the whole scan fit in the cache."""
        return self._cache is not None

    def compute_block(self, block: Block) -> np.ndarray:
        """Return the feature rows of a block, in C order."""
        shape = [axis_slice.stop - axis_slice.start for axis_slice in block]
        columns = np.empty((self._n_filters + N_POSITION_FEATURES, *shape), dtype=np.float32)
        filters = columns[: self._n_filters]
        if self._cache is not None and self._is_cached[block].all():
            filters[...] = self._cache[:, *block]
        else:
            voxels = Voxels.from_image(self._image, block)
            computed = self._compute_filters(voxels).reshape(filters.shape)
            filters[...] = computed
            if self._cache is not None:
                self._cache[:, *block] = computed
                self._is_cached[block] = True
        columns[self._n_filters :] = self._compute_positions(np.ogrid[block])
        return columns.reshape(len(columns), -1).T

    def compute_voxels(self, indices: np.ndarray) -> np.ndarray:
        """Return the feature rows of the voxels with these flat C-order indices."""
        if self._cache is not None and self._is_cached.ravel()[indices].all():
            filters = self._cache.reshape(self._n_filters, -1)[:, indices]
        else:
            filters = self._compute_filters(Voxels([self._image], [indices]))
        positions = self._compute_positions(np.unravel_index(indices, self.shape))
        return np.vstack([filters, *positions], dtype=np.float32).T

    def _compute_filters(self, voxels: Voxels) -> np.ndarray:
        # Round to the cache's float16, so that a preview does not depend on what is cached.
        limit = np.finfo(np.float16).max
        return self._extractor.transform(voxels).T.clip(-limit, limit).astype(np.float16)

    def _compute_positions(self, coordinates: tuple[np.ndarray, ...]) -> list[np.ndarray]:
        offsets = [
            (coordinate - (size - 1) / 2).astype(np.float32)
            for coordinate, size in zip(coordinates, self.shape, strict=True)
        ]
        return [sum(map(np.multiply, steps, offsets)) for steps in self._steps]
