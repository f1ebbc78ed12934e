"""Summary statistics of a scan that are robust to padding, bias fields and gamma changes."""

from typing import NamedTuple, Self

import numpy as np

from sksegment.core import Image
from sksegment.preprocessing import water_level

#: The distances in millimetres over which texture is measured, from microscopy to whole bodies.
LAGS = 2.0 ** np.arange(-14, 11)
_N_POINTS = 4096
_MAX_SAMPLED_VOXELS = 2**17
#: Extent and texture are not measured below these numbers of voxels and distinct values.
_MIN_VOXELS = 2000
MIN_DISTINCT_VALUES = 16
#: Voxels below this fraction of the intensity range are background, and are excluded.
_BACKGROUND_THRESHOLD = 0.12
_MIN_PAIRS = 100


class ImageStatistics(NamedTuple):
    """A scan's summary statistics; NaN where one could not be measured.

    The field names are keys of ``InputCheck.summaries_`` in model files.
    """

    #: Each channel's number of distinct values in a sample.
    n_values: np.ndarray
    #: Whether each channel's intensities are on a CT scale.
    is_ct: np.ndarray
    #: Whether the spacing is physical, as opposed to a default.
    has_spacing: bool
    #: The side lengths in millimetres, ascending, of the unpadded scan and of its foreground; shape
    #: (2, ndim).
    extent: np.ndarray
    #: Each channel's low intensity: the 0.5th percentile.
    darkest: np.ndarray
    #: Each channel's intensity range, from the 0.5th to the 99.5th percentile.
    spread: np.ndarray
    #: The log contrast and log rank difference of voxel pairs at each of `LAGS`; shape (n_lags,
    #: n_channels, 2).
    texture: np.ndarray

    def select_channel(self, index: int) -> Self:
        """Return one channel's statistics, with scalar intensity fields."""
        names = ("n_values", "is_ct", "darkest", "spread")
        fields = {name: np.take(getattr(self, name), index, mode="clip") for name in names}
        return self._replace(texture=self.texture[:, [index]], **fields)


def compute_image_statistics(image: Image) -> ImageStatistics:
    """Compute the statistics from a fixed-size voxel sample, in nearly constant time."""
    channels = _crop_padding(image.channels)
    shape = np.array(channels.shape[1:])
    spacing = np.array(image.spacing)
    points = np.random.default_rng(0).integers(shape, size=(8 * _N_POINTS, image.ndim))
    values = _read_values(channels, points)
    n_values = np.array([len(np.unique(channel)) for channel in values])
    is_ct = np.array([water_level(channel) is not None for channel in values])
    low = np.quantile(values, 0.005, axis=1, keepdims=True)
    high = np.quantile(values, 0.995, axis=1, keepdims=True)
    intensity_range = high - low
    scale = np.where(intensity_range > 0, intensity_range, 1)
    points = points[((values - low) / scale > _BACKGROUND_THRESHOLD).any(axis=0)][:_N_POINTS]
    extent = np.full((2, image.ndim), np.nan)
    texture = np.full((len(LAGS), image.n_channels, 2), np.nan)
    if n_values.max() >= MIN_DISTINCT_VALUES and shape.prod() >= _MIN_VOXELS and len(points):
        foreground_shape = 1 + np.ptp(np.quantile(points, [0.02, 0.98], axis=0), axis=0)
        extent = np.sort([shape * spacing, foreground_shape * spacing])
        values = (_read_values(channels, points) - low) / scale
        for lag_index, lag in enumerate(LAGS):
            steps = np.round(lag / spacing).astype(int)
            axes = np.flatnonzero((steps >= 2) & (3 * steps <= shape))
            if len(axes):
                neighbors = (
                    _read_values(channels, _shift_points(points, steps, axes, shape)) - low
                ) / scale
                texture[lag_index] = list(map(_compute_pair_statistics, values, neighbors))
    # A 2D raster image without a spacing gets (1, 1) from its file or from the preprocessor.
    has_spacing = image.has_spacing and image.spacing != (1, 1)
    return ImageStatistics(
        n_values, is_ct, has_spacing, extent, low.ravel(), intensity_range.ravel(), texture
    )


def _crop_padding(channels: np.ndarray) -> np.ndarray:
    """Crop constant outer planes; twice, to handle zero padding around a constant background."""
    for _ in range(2):
        ndim = channels.ndim - 1
        stride = max(1, round((channels[0].size / _MAX_SAMPLED_VOXELS) ** (1 / ndim)))
        box = [slice(None)]
        for axis in range(1, ndim + 1):
            planes = np.moveaxis(channels, axis, 0)
            planes = planes[(slice(None), slice(None), *[slice(None, None, stride)] * (ndim - 1))]
            plane_axes = tuple(range(2, ndim + 1))
            is_varying = np.fmax.reduce(planes, plane_axes) > np.fmin.reduce(planes, plane_axes)
            indices = np.flatnonzero(is_varying.any(axis=1))
            box.append(slice(indices[0], indices[-1] + 1) if len(indices) else slice(None))
        channels = channels[tuple(box)]
    return channels


def _read_values(channels: np.ndarray, points: np.ndarray) -> np.ndarray:
    values = channels[(slice(None), *points.T)].astype(float)
    finite = np.isfinite(values)
    return np.where(finite, values, values[finite].min() if finite.any() else 0)


def _shift_points(
    points: np.ndarray, steps: np.ndarray, axes: np.ndarray, shape: np.ndarray
) -> np.ndarray:
    """Shift each point along one of `axes`, backwards where it would leave the scan."""
    offsets = np.diag(steps)[np.resize(axes, len(points))]
    return np.where(points + offsets < shape, points + offsets, points - offsets)


def _compute_pair_statistics(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Compute the logs of the pairs' typical contrast and of their mean rank difference."""
    is_foreground = np.minimum(first, second) > _BACKGROUND_THRESHOLD
    if is_foreground.sum() < max(_MIN_PAIRS, len(is_foreground) / 4):
        return np.full(2, np.nan)
    pairs = np.array([first[is_foreground], second[is_foreground]])
    contrast = np.quantile(np.abs(np.log(pairs[0] / pairs[1])), 0.4)
    ranks = np.searchsorted(np.sort(pairs[0]), pairs) / is_foreground.sum()
    return np.log(np.array([contrast, np.abs(ranks[0] - ranks[1]).mean()]) + 0.02)
