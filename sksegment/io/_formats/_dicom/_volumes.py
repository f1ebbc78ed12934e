"""Sort the planes that share a position in one series into frames in time, and channels."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._format import FormatError
from ..._timing import make_frame_times, to_seconds
from ._frames import DicomFrame, count_frames, parse_decimals
from ._stacking import MAX_DUPLICATE_DISTANCE, NO_VOLUME_MESSAGE

# Each attribute is named with the functional group that holds it in an enhanced object.
#: The attributes that give a plane's time in milliseconds.
_TIME_TAGS = (
    ("CardiacSynchronizationSequence", "NominalCardiacTriggerDelayTime"),
    ("CardiacSynchronizationSequence", "TriggerTime"),
    ("FrameContentSequence", "FrameReferenceTime"),
)
#: The attributes that order planes in time, the most significant first.
_TEMPORAL_TAGS = (
    ("FrameContentSequence", "TemporalPositionIndex"),
    ("FrameContentSequence", "TemporalPositionIdentifier"),
    *_TIME_TAGS,
    ("CardiacSynchronizationSequence", "NominalPercentageOfCardiacPhase"),
    ("RespiratorySynchronizationSequence", "NominalPercentageOfRespiratoryPhase"),
)
#: The attributes that distinguish contrasts, in the order in which they sort the channels.
_CONTRAST_TAGS = (
    ("MRDiffusionSequence", "DiffusionBValue"),
    ("MRDiffusionSequence", "DiffusionGradientOrientation"),
    ("MREchoSequence", "EffectiveEchoTime"),
    ("MREchoSequence", "EchoTime"),
    ("MREchoSequence", "EchoNumbers"),
    ("MRModifierSequence", "InversionTimes"),
    ("MRModifierSequence", "InversionTime"),
    ("MRTimingAndRelatedParametersSequence", "FlipAngle"),
)
_TYPE_TAGS = (
    ("MRImageFrameTypeSequence", "ComplexImageComponent"),
    ("MRImageFrameTypeSequence", "FrameType"),
    ("MRImageFrameTypeSequence", "ImageType"),
)
#: The attributes that order volumes that state neither a time nor a contrast.
_ACQUISITION_TAGS = (
    ("FrameContentSequence", "AcquisitionNumber"),
    ("FrameContentSequence", "FrameAcquisitionNumber"),
    ("FrameContentSequence", "DimensionIndexValues"),
)


class SeriesVolumes(NamedTuple):
    """The planes of a series, indexed by frame in time, channel and position."""

    planes: list[list[list[DicomFrame]]]
    #: Each frame's time in seconds, if it is known.
    times: np.ndarray | None = None


class _SortKey(NamedTuple):
    contrast: tuple[Any, ...]
    time: tuple[Any, ...]
    acquisition: tuple[Any, ...]
    instance: tuple[int, int]


def split_volumes(planes: list[DicomFrame], frames: bool = False) -> SeriesVolumes:
    """Split a series into volumes. With `frames`, planes without positions are frames in time.

    Planes that cannot be split remain one volume, so that `stack_frames` reports the cause.
    """
    first = planes[0].dataset
    if len(planes) == count_frames(first) > 1 and "PerFrameFunctionalGroupsSequence" not in first:
        times = _read_clip_times(first)
        if not (frames or times is not None or "FrameTime" in first):
            raise FormatError(NO_VOLUME_MESSAGE)
        return SeriesVolumes([[[plane]] for plane in planes], times)
    groups = _group_by_position(planes)
    identifiers = {(plane.dataset.SOPInstanceUID, plane.index) for plane in planes}
    if len(groups) == len(planes) or len(identifiers) < len(planes):
        return SeriesVolumes([[planes]])
    keys = {id(plane): _get_sort_key(plane) for plane in planes}
    groups = [sorted(group, key=lambda plane: keys[id(plane)]) for group in groups]
    group_keys = [[keys[id(plane)] for plane in group] for group in groups]
    if any(len({key[:-1] for key in group}) == 1 < len(group) for group in group_keys):
        return SeriesVolumes([[planes]])
    if len(sizes := set(map(len, groups))) > 1:
        raise FormatError(
            f"its slice positions have from {min(sizes)} to {max(sizes)} images each, as with "
            "incomplete or repeated volumes; give every position the same time points or contrasts."
        )
    frame_counts = set(map(_count_time_points, group_keys))
    frame_count = frame_counts.pop() if len(frame_counts) == 1 else 1
    if frame_count == 1 and planes[0].get_plane_affine() is None and not frames:
        raise FormatError(NO_VOLUME_MESSAGE)
    volumes = [list(volume) for volume in zip(*groups, strict=True)]
    by_frame = [volumes[index::frame_count] for index in range(frame_count)]
    return SeriesVolumes(by_frame, _read_volume_times([channels[0] for channels in by_frame]))


def _group_by_position(planes: list[DicomFrame]) -> list[list[DicomFrame]]:
    """Group the planes by their offset along the first one's normal."""
    affine = planes[0].get_plane_affine()
    origins = [p.get_decimals("PlanePositionSequence", "ImagePositionPatient") for p in planes]
    if affine is None or any(origin is None for origin in origins):
        is_one_object = len(planes) == count_frames(planes[0].dataset)
        return [planes] if is_one_object else [[plane] for plane in planes]
    offsets = np.array(origins) @ (affine[:3, 2] * [-1, -1, 1])
    order = np.argsort(offsets, kind="stable")
    is_start = np.diff(offsets[order]) >= MAX_DUPLICATE_DISTANCE * planes[0].get_pixel_size().min()
    return [[planes[i] for i in group] for group in np.split(order, np.flatnonzero(is_start) + 1)]


def _get_sort_key(plane: DicomFrame) -> _SortKey:
    types = [str(plane.get_attribute(*tag)) for tag in _TYPE_TAGS]
    is_magnitude = types[0] == "MAGNITUDE" or "'M'" in types[-1]
    return _SortKey(
        (not is_magnitude, *_get_numbers(plane, _CONTRAST_TAGS), *types),
        _get_numbers(plane, _TEMPORAL_TAGS),
        (*_get_numbers(plane, _ACQUISITION_TAGS), str(plane.dataset.get("AcquisitionTime"))),
        (int(plane.dataset.get("InstanceNumber") or 0), plane.index),
    )


def _get_numbers(plane: DicomFrame, tags: Sequence[tuple[str, str]]) -> tuple[Any, ...]:
    """Return each attribute's values, which are none if it is absent or empty."""
    values = (plane.get_attribute(*tag) for tag in tags)
    return tuple(() if v is None or v == "" else tuple(np.array(v, float, ndmin=1)) for v in values)


def _count_time_points(keys: list[_SortKey]) -> int:
    """Count the frames at one position; 1 unless every contrast has as many distinct times."""
    counts = set(Counter(key.contrast for key in keys).values())
    has_distinct_times = len({(key.contrast, key.time) for key in keys}) == len(keys)
    return counts.pop() if has_distinct_times and len(counts) == 1 else 1


def _read_volume_times(volumes: list[list[DicomFrame]]) -> np.ndarray | None:
    """Average each volume's times over its slices, which are acquired in different heartbeats."""
    for tag in _TIME_TAGS:
        values = [[_get_numbers(plane, [tag])[0] for plane in volume] for volume in volumes]
        if all(map(all, values)):
            return to_seconds(np.mean(values, axis=(1, 2)), "ms")
    return make_frame_times(len(volumes), volumes[0][0].dataset.get("TemporalResolution"), "ms")


def _read_clip_times(dataset: Any) -> np.ndarray | None:
    """Return the frame times of an ultrasound or angiography clip, from its Cine module."""
    frame_count, increments = count_frames(dataset), parse_decimals(dataset, "FrameTimeVector")
    if increments is not None and len(increments) == frame_count:
        return to_seconds(increments.cumsum(), "ms")
    rate = dataset.get("CineRate") or dataset.get("RecommendedDisplayFrameRate")
    return make_frame_times(frame_count, dataset.get("FrameTime") or (rate and 1000 / rate), "ms")
