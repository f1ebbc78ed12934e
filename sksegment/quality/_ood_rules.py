"""The rules by which a scan is out of distribution."""

from collections.abc import Iterable

import numpy as np

from ._image_statistics import MIN_DISTINCT_VALUES, ImageStatistics

#: The maximum log ratios between a scan and training scans that have no variance.
_SIZE_LIMIT = 0.52
_CONTRAST_LIMIT = 0.8
_ROUGHNESS_LIMIT = 0.92
_CT_RANGE_LIMIT = 1.5
#: A channel with few distinct values is rejected if every training scan has this many times more.
_MIN_VALUE_COUNT_RATIO = 4
#: In Hounsfield units, only air and lung are darker.
_MAX_AIR_HU = -500
#: The limits widen by this many of the training scans' standard deviations, in quadrature.
_N_STANDARD_DEVIATIONS = 3.0
#: The minimum rise in log contrast over two doublings of the lag that indicates structure, as
#: opposed to noise.
_MIN_CONTRAST_SLOPE = 0.15
#: Roughness is the log mean rank difference of voxel pairs. In pure noise, ranks differ by a third
#: of their range.
_NOISE_ROUGHNESS = np.log(1 / 3)
#: Only the finest lags discriminate between textures.
_N_FINEST_LAGS = 4
#: In noise on constant regions, roughness is above this at the finest lag, and rises by less than
#: this at the next. Anatomy has texture at every scale.
_MIN_PHANTOM_ROUGHNESS = -1.65
_MAX_PHANTOM_ROUGHNESS_SLOPE = 0.14
#: The DICOM modalities that no model can take for one another, unlike CR and DX.
_DISTINCT_MODALITIES = {"CT", "MR", "NM", "PT", "US"}


def find_rejection_reasons(
    scan: ImageStatistics, training: list[ImageStatistics], tolerance: float
) -> list[str]:
    """Return the reasons why a scan's statistics are incompatible with the training scans'."""
    reference = _stack_statistics(training)
    shapes = scan.extent.shape, scan.spread.shape
    if shapes != (reference.extent.shape[1:], reference.spread.shape[1:]):
        return []
    if np.all(scan.n_values == 1):
        is_unseen = all(np.max(summary.n_values) > 1 for summary in training)
        return ["the scan is blank"] if is_unseen else []

    reasons = []
    for index in range(len(scan.spread)):
        channel_reference = _stack_statistics([s.select_channel(index) for s in training])
        subject = _format_subject(scan, index)
        reasons += _compare_values(
            scan.select_channel(index), channel_reference, tolerance, subject
        )
    if _has_structure(reference, 0) and not _is_piecewise_constant(reference):
        reasons += _compare_extent(scan, reference, tolerance)
        reasons += _compare_texture(scan, reference, tolerance)
    return reasons


def find_modality_mismatch(modality: str | None, training_modalities: Iterable[str]) -> list[str]:
    """Return a reason if a header states a modality that no training scan can have had."""
    trained = set(training_modalities)
    if modality in trained or not trained | {modality} <= _DISTINCT_MODALITIES:
        return []
    return [f"the scan is {modality}, but the training scans are {' and '.join(sorted(trained))}"]


def _stack_statistics(scans: list[ImageStatistics]) -> ImageStatistics:
    return ImageStatistics._make(map(np.array, zip(*scans, strict=True)))


def _format_subject(scan: ImageStatistics, channel_index: int) -> str:
    return f"channel {channel_index + 1}" if len(scan.spread) > 1 else "the scan"


def _compare_values(
    channel: ImageStatistics, reference: ImageStatistics, tolerance: float, subject: str
) -> list[str]:
    """Compare one channel's values with those of the same channel in the training scans."""
    if channel.n_values >= MIN_DISTINCT_VALUES:
        return _compare_intensity_scale(channel, reference, tolerance, subject)
    # A training channel with few values, such as a prompt or a prior mask, may also be empty.
    if np.min(reference.n_values) <= _MIN_VALUE_COUNT_RATIO * channel.n_values:
        return []
    if channel.n_values == 1:
        return [f"{subject} is blank"]
    reason = f"{subject} has only {channel.n_values} distinct values, like a mask"
    return [reason] if _has_structure(reference, 0) else []


def _compare_intensity_scale(
    channel: ImageStatistics, reference: ImageStatistics, tolerance: float, subject: str
) -> list[str]:
    """Compare intensity scales. Only CT has an absolute one; other scans are normalised."""
    contains_air = reference.darkest < _MAX_AIR_HU
    if channel.is_ct:
        is_mismatch = channel.darkest < _MAX_AIR_HU and not np.any(reference.is_ct | contains_air)
        return [f"{subject} is CT, unlike in the training scans"] if is_mismatch else []
    if not np.all(reference.is_ct):
        return []
    with np.errstate(divide="ignore"):
        deviation = _compute_deviation(
            np.log(channel.spread), np.log(reference.spread), _CT_RANGE_LIMIT
        )
    if abs(deviation) <= tolerance and not (np.all(contains_air) and channel.darkest >= 0):
        return []
    return [
        f"the intensities of {subject} ({channel.darkest:.4g} to "
        f"{channel.darkest + channel.spread:.4g}) are not Hounsfield units, unlike in training"
    ]


def _compare_extent(
    scan: ImageStatistics, reference: ImageStatistics, tolerance: float
) -> list[str]:
    # A tile of a texture, such as tissue under a microscope, may have any size.
    if not (scan.has_spacing and np.all(reference.has_spacing) and _has_structure(reference, -4)):
        return []
    # The field of view varies far more between CT scans.
    limit = _SIZE_LIMIT * (2 if np.any(np.all(reference.is_ct, axis=0)) else 1)
    deviation = _compute_deviation(np.log(scan.extent), np.log(reference.extent), limit)
    # Most axes must deviate in the same direction, in both the field of view and the foreground.
    medians = np.sort(deviation)[:, [(deviation.shape[1] - 1) // 2, deviation.shape[1] // 2]]
    if not (np.all(medians > tolerance) or np.all(medians < -tolerance)):
        return []
    return [
        f"the field of view is {_format_extent(scan.extent[0])} mm vs. about "
        f"{_format_extent(_compute_nanmean(reference.extent)[0])} mm in the training scans "
        "(different body region or incorrect spacing?)"
    ]


def _compare_texture(
    scan: ImageStatistics, reference: ImageStatistics, tolerance: float
) -> list[str]:
    center = _compute_nanmean(reference.texture)
    # An image without a spacing is a photograph, whose contrast depends on the illumination.
    limits = np.array(
        [_CONTRAST_LIMIT * (1 if np.all(reference.has_spacing) else 2), _ROUGHNESS_LIMIT]
    )
    limits *= 1 + 0.5 / len(reference.texture)  # Few scans underestimate the variance.
    for channel in range(center.shape[1]):
        differences = (scan.texture - center)[:, channel]
        lags = np.flatnonzero(np.isfinite(differences).all(axis=1))[:_N_FINEST_LAGS]
        if not len(lags):
            continue
        shift = differences[lags].mean(axis=0)
        shifts = _compute_nanmean((reference.texture - center)[:, lags, channel].swapaxes(0, 1))
        contrast, roughness = _compute_deviation(shift, shifts, limits)
        subject = _format_subject(scan, channel)
        finest = lags[0], channel, 1
        margin = tolerance * _ROUGHNESS_LIMIT / 2.5
        if scan.texture[finest] > _NOISE_ROUGHNESS > center[finest] + margin:
            return [f"{subject} contains only noise"]
        if abs(contrast) > tolerance:
            return [
                f"{subject} has {np.exp(shift[0]):.2g} times the training scans' local contrast "
                "(different modality?)"
            ]
        if abs(roughness) > tolerance:
            adjective = "finer" if roughness > 0 else "smoother"
            return [
                f"{subject} has a much {adjective} texture than the training scans "
                "(different image type or scale?)"
            ]
    return []


def _has_structure(reference: ImageStatistics, start: int) -> bool:
    """Return whether contrast rises over three consecutive measured lags, from index `start`."""
    contrast = _average_texture(reference, 0)[start:][:3]
    return len(contrast) == 3 and contrast[2] - contrast[0] > _MIN_CONTRAST_SLOPE


def _is_piecewise_constant(reference: ImageStatistics) -> bool:
    """Return whether the scans are noisy phantoms, whose extent and texture are uninformative."""
    finest, following = _average_texture(reference, 1)[:2]
    return finest > _MIN_PHANTOM_ROUGHNESS and following - finest < _MAX_PHANTOM_ROUGHNESS_SLOPE


def _average_texture(reference: ImageStatistics, statistic_index: int) -> np.ndarray:
    """Average the contrast (0) or roughness (1) over scans and channels, at each measured lag."""
    means = _compute_nanmean(_compute_nanmean(reference.texture)[..., statistic_index].T)
    return means[np.isfinite(means)]


def _compute_deviation(
    value: np.ndarray, training: np.ndarray, limit: np.ndarray | float
) -> np.ndarray:
    """Return a value's signed distance from the training mean, scaled so that the limit is 1."""
    center = _compute_nanmean(training)
    variance = _compute_nanmean((training - center) ** 2)
    return (value - center) / np.sqrt(limit**2 + _N_STANDARD_DEVIATIONS**2 * variance)


def _compute_nanmean(values: np.ndarray) -> np.ndarray:
    """Average over the first axis, ignoring NaN; return NaN where most values are missing."""
    counts = np.isfinite(values).sum(axis=0)
    means = np.nansum(values, axis=0) / np.maximum(counts, 1)
    return np.where(2 * counts >= len(values), means, np.nan)


def _format_extent(extent: np.ndarray) -> str:
    return " x ".join(f"{length:.0f}" if length >= 10 else f"{length:.2g}" for length in extent)
