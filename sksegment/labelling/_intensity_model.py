"""A histogram model of an object's intensities, against those around it."""

from collections.abc import Iterable

import numpy as np
from scipy import ndimage

_BIN_COUNT = 24
#: Added to each bin's probability, which bounds the log-likelihood ratio.
_PROBABILITY_FLOOR = 2e-3
_SMOOTHING_SIGMA = 0.8
#: The surroundings are this fraction of the square root of the object's area wide, plus 2 pixels.
_BORDER_FRACTION = 0.2


class IntensityModel:
    """Fitted to pairs of a 2D image and a mask, of which at least one must be non-empty."""

    def __init__(self, samples: Iterable[tuple[np.ndarray, np.ndarray]]) -> None:
        inside_parts, outside_parts = [], []
        for image, mask in samples:
            if mask.any():
                pixels, distances = _smooth_image(image), ndimage.distance_transform_edt(~mask)
                width = 2 + _BORDER_FRACTION * np.sqrt(mask.sum())
                inside_parts.append(pixels[mask])
                outside_parts.append(pixels[~mask & (distances <= width)])
        inside, outside = np.vstack(inside_parts), np.vstack(outside_parts)
        self.low, high = np.percentile(np.vstack([outside, inside]), [0.5, 99.5], axis=0)
        self.width = np.where(high > self.low, high - self.low, 1)
        self._log_ratios = np.log(self._compute_density(inside) / self._compute_density(outside))

    def compute_log_ratio(self, image: np.ndarray) -> np.ndarray:
        """Return each pixel's log-likelihood ratio of the object to its surroundings."""
        bins = self._quantize_pixels(_smooth_image(image))
        return self._log_ratios[np.arange(bins.shape[-1]), bins].mean(axis=-1)

    def scale_image(self, image: np.ndarray) -> np.ndarray:
        """Map the fitted range of intensities to [0, 1], with the channels last."""
        return ((_smooth_image(image) - self.low) / self.width).clip(0, 1).astype(np.float32)

    def _quantize_pixels(self, pixels: np.ndarray) -> np.ndarray:
        return ((pixels - self.low) / self.width * _BIN_COUNT).clip(0, _BIN_COUNT - 1).astype(int)

    def _compute_density(self, pixels: np.ndarray) -> np.ndarray:
        bins = self._quantize_pixels(pixels)
        counts = np.array([np.bincount(channel, minlength=_BIN_COUNT) for channel in bins.T])
        return ndimage.gaussian_filter1d(counts / max(len(bins), 1), 0.8) + _PROBABILITY_FLOOR


def _smooth_image(image: np.ndarray) -> np.ndarray:
    pixels = np.nan_to_num(np.atleast_3d(image).astype(np.float32), posinf=0, neginf=0)
    return ndimage.gaussian_filter(pixels, _SMOOTHING_SIGMA, axes=(0, 1))
