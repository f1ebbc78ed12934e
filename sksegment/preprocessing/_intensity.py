"""Intensity normalisation."""

import warnings
from collections.abc import Sequence

import numpy as np

from sksegment.core import Image

_SAMPLE_VOXELS = 2**18
_AIR_HU = -1000
#: The minimum half-width of the CT window, so that noise is not amplified.
_MIN_WINDOW_HU = 50.0
#: The maximum standard deviations from black to the mean, so that uniform tissue is not amplified.
_MAX_BLACK_ZSCORE = 3


def subsample_voxels(values: np.ndarray) -> np.ndarray:
    """Return a strided sample that is large enough for statistics, as flat float64."""
    step = max(1, int((values.size / _SAMPLE_VOXELS) ** (1 / values.ndim)))
    return values[(slice(None, None, step),) * values.ndim].astype(np.float64).ravel()


def fill_non_finite(values: np.ndarray, display_name: str) -> np.ndarray:
    """Replace +inf by the highest finite value, and NaN and -inf by the lowest."""
    if values.dtype.kind != "f" or (finite := np.isfinite(values)).all():
        return values
    if not finite.any():
        raise ValueError(f"{display_name} has no finite voxel. Export it again.")
    warnings.warn(
        f"{display_name} has {values.size - finite.sum()} NaN or infinite voxels; they are "
        "replaced by its minimum, or by its maximum if they are +inf.",
        stacklevel=2,
    )
    lowest, highest = values[finite].min(), values[finite].max()
    return np.nan_to_num(values, nan=lowest, neginf=lowest, posinf=highest)


def water_level(sample: np.ndarray) -> float | None:
    """Estimate the intensity of water if the sample looks like CT: 0, or 1000 if air is 0.

    In CT, much of what is denser than lung is close to water. Negative values, as of fat, then
    indicate Hounsfield units; the shifted scale can only be told from MRI if it contains air.

    Parameters
    ----------
    sample : ndarray
        A sample of one channel's values.

    Returns
    -------
    float or None
        The intensity of water, or None if the values do not look like CT.
    """
    for water, max_low_quantile in ((0.0, -80), (-float(_AIR_HU), -900)):
        hounsfield = sample[np.isfinite(sample)] - water
        tissue = hounsfield[hounsfield > _AIR_HU / 2]
        if not len(tissue) or np.quantile(hounsfield, 0.002) > max_low_quantile:
            continue
        low, median, high = np.quantile(tissue, [0.25, 0.5, 0.75])
        if -130 < median < 130 and 0 < high - low < 300 and np.quantile(tissue, 0.999) > 60:
            return water
    return None


def compute_ct_window(foregrounds: Sequence[np.ndarray]) -> tuple[float, float]:
    """Return the centre and half-width of the structures' Hounsfield units."""
    hounsfield = np.concatenate(foregrounds)
    hounsfield = hounsfield[np.isfinite(hounsfield)]
    low, center, high = np.quantile(hounsfield, [0.25, 0.5, 0.75]) if len(hounsfield) else (0, 0, 0)
    return float(center), max(_MIN_WINDOW_HU, float(min(center - low, high - center)) * 2)


def find_water_intensity(cropped: np.ndarray, full: np.ndarray) -> float | None:
    """Estimate water's intensity in `cropped`, or else in `full`, whose border may be the air."""
    level = water_level(subsample_voxels(cropped))
    return (
        water_level(subsample_voxels(full)) if level is None and cropped.size < full.size else level
    )


def fit_ct(
    cropped_channels: Sequence[np.ndarray],
    full_channels: Sequence[np.ndarray],
    labels: Sequence[Image],
    ignore_label: int | None,
    forced: bool,
) -> tuple[float, float, float] | None:
    """Return a channel's most common water intensity and its window, or None if it is not CT."""
    levels = []
    for level in map(find_water_intensity, cropped_channels, full_channels):
        levels.append(level)
        if not forced and levels.count(None) > len(cropped_channels) // 10:
            return None
    detected_levels = [level for level in levels if level is not None] or [0.0]
    modal_level = max(detected_levels, key=detected_levels.count)
    foregrounds = [np.empty(0)]
    for values, level, mask in zip(cropped_channels, levels, labels, strict=False):
        is_known = mask.array != ignore_label
        background = mask.array.min(initial=mask.array.max(), where=is_known)
        hounsfield = np.sort(values[is_known & (mask.array > background)])
        foregrounds.append(
            hounsfield[:: 1 + len(hounsfield) // 10_000] - (modal_level if level is None else level)
        )
    return modal_level, *compute_ct_window(foregrounds)


def scale_ct(values: np.ndarray, water: float, center: float, width: float) -> np.ndarray:
    """Scale CT in place: linear within the window, logarithmic outside to separate air and bone."""
    np.maximum(values, water + _AIR_HU, out=values)  # Scanners pad with values far below air.
    values -= water + center
    values /= width
    return np.arcsinh(values, out=values)


def apply_tissue_zscore(values: np.ndarray) -> np.ndarray:
    """Standardise in place, to mean 0 and standard deviation 1 within the tissue.

    A constant background is excluded, and dark voxels, such as air, have a low weight. The weight
    increases smoothly, since a hard threshold could include a tissue in one scan and exclude it in
    a similar one.
    """
    clipped = _clip_outliers(remove_constant_background(values))
    if not np.ptp(clipped):
        return apply_global_zscore(values)
    brightness = clipped - clipped.min()
    full_weight = np.average(brightness, weights=brightness) / 2
    weights = np.minimum(brightness, full_weight) ** 3
    mean = np.average(brightness, weights=weights)
    std = np.sqrt(np.average((brightness - mean) ** 2, weights=weights))
    values -= clipped.min() + mean
    values /= max(std, mean / _MAX_BLACK_ZSCORE)
    return values


def apply_global_zscore(values: np.ndarray) -> np.ndarray:
    """Standardise in place, with the mean and standard deviation of the clipped values."""
    clipped = _clip_outliers(subsample_voxels(values))
    values -= clipped.mean()
    # Sparse images, such as a few bright cells, have nothing but outliers.
    values /= (clipped.std() if np.ptp(clipped) else values.std()) or 1.0
    return values


def remove_constant_background(values: np.ndarray) -> np.ndarray:
    """Return a sample without the padding or masking value, which half of the corners have."""
    sample = subsample_voxels(values)
    corners = values[np.ix_(*[[0, -1]] * values.ndim)]
    corner_values, counts = np.unique(corners, return_counts=True)
    if 2 * counts.max() < corners.size:
        return sample
    inside = sample[sample != corner_values[counts.argmax()]]
    # In an image with a uniform foreground, the background provides the only contrast.
    return inside if len(inside) and np.ptp(_clip_outliers(inside)) else sample


def _clip_outliers(sample: np.ndarray) -> np.ndarray:
    return sample.clip(*np.quantile(sample, [0.005, 0.995]))
