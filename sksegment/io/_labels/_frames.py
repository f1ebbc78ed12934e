"""Open labels that may have a time axis, and pair their frames with the scan's."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sksegment.core import Image, Segmentation, TimeSeries
from sksegment.core._time_series import get_frames

from .._formats._dicom._files import contains_labels
from .._formats._dicom._references import SOURCE_PLANES
from .._frame_axis import FRAMES_ADVICE, POSSIBLE_FRAMES, join_frames, split_frames, to_single_image
from .._geometry import blank
from .._images import as_scan, is_path
from .._label_values import COLOR
from .._structures import RawLabels, StructureSet, get_grid
from ._sources import (
    StoredMask,
    as_stored_mask,
    is_dicom,
    is_file_list,
    is_ordinary_directory,
    list_mask_slices,
    open_labels,
    read_label_file,
    to_segmentation,
)
from ._structure_files import list_structure_files

_Stored = Image | TimeSeries | StructureSet


class LabelFrames:
    """One case's labels as a sequence of opened masks: one for each frame, or else just one.

    The mask's file and the scan's decide together. If either is a time series and the other has an
    extra axis of that length, both are. A time series with a single mask is one multichannel scan.

    Attributes
    ----------
    scan : Image, TimeSeries or None
        The scan, which is a TimeSeries only if the labels are.
    series : TimeSeries or None
        The grids of the labels' frames, or None if they are a single mask.
    """

    def __init__(
        self,
        source: Any,
        scan: Image | TimeSeries | None,
        threshold: float | None,
        frames: bool | None = None,
        *,
        check_blur: bool = True,
    ) -> None:
        self.scan: Any = scan
        self._threshold, self._frames, self._check_blur = threshold, frames, check_blur
        self.series: TimeSeries | None = None
        self._stored: dict[Any, TimeSeries] = {}
        files = self._list_files(source)
        parts: list[Any] = []
        _map_sources(files, parts.append)
        first = self._read_part(parts[0]) if parts else None
        if isinstance(first, TimeSeries):
            self.series, self._source = first.map_frames(get_grid), files
            self.scan = None if scan is None else split_frames(scan, self.series[0].ndim)
            self._stored = {_get_key(part): self._read_other_part(part) for part in parts[1:]}
            self._stored[_get_key(parts[0])] = first
            return
        if first is not None and parts[0] is source:
            source = _wrap_stored(source, first)
        if isinstance(scan, TimeSeries):
            self.scan = join_frames(scan)
        self._mask = open_labels(source, self.scan, threshold, check_blur=check_blur)

    def __len__(self) -> int:
        return 1 if self.series is None else len(self.series)

    def __iter__(self) -> Iterator[tuple[Any, RawLabels]]:
        return map(self.open_frame, range(len(self)))

    def open_frame(self, index: int) -> tuple[Any, RawLabels]:
        """Return a frame of the scan, or None without a scan, and that frame's mask."""
        scan = None if self.scan is None else get_frames(self.scan)[index]
        if self.series is None:
            return scan, self._mask
        frames = {key: series[index] for key, series in self._stored.items()}
        source = _map_sources(self._source, lambda part: _wrap_stored(part, frames[_get_key(part)]))
        return scan, open_labels(source, scan, self._threshold, check_blur=self._check_blur)

    def get_grids(self) -> Image | TimeSeries:
        """Return the labels' own grid, or those of their frames."""
        return self.series or blank(get_grid(self._mask))

    def find_labelled_frames(self, ignore_label: int | None) -> list[int]:
        """Return the indices of the labelled frames; a single mask counts as labelled."""
        if self.series is None:
            return [0]
        masks = (to_segmentation(mask) for _, mask in self)
        if ignore_label is not None:
            masks = (mask.replace(ignore_label=ignore_label) for mask in masks)
        return find_labelled_frames(masks)

    def _list_files(self, source: Any) -> Any:
        """Expand a directory with a file for each structure; leave any other source as it is."""
        if not is_path(source) or not is_ordinary_directory(Path(source)) or is_dicom(source):
            return source
        like = self.scan if isinstance(self.scan, Image) else None
        return source if list_mask_slices(source, like) else list_structure_files(Path(source))

    def _read_part(self, part: Any) -> _Stored | None:
        """Read one file or object, with its time axis resolved; None if it cannot have one."""
        like = None if self.scan is None else get_frames(self.scan)[0]
        is_requested = isinstance(self.scan, TimeSeries) or bool(self._frames)
        stored: _Stored
        if isinstance(part, TimeSeries):
            stored = part
        elif not is_path(part):
            if not is_requested:
                return None
            stored = as_stored_mask(part, like) if like else as_scan(part, frames=True)
        elif is_dicom(part) and (isinstance(self.scan, Image) or contains_labels(Path(part))):
            if isinstance(self.scan, TimeSeries) and SOURCE_PLANES in self.scan[0].header:
                read_frame: Any = partial(read_label_file, Path(part))
                return self.scan.map_frames(read_frame)
            return None
        elif is_dicom(part) or not is_ordinary_directory(Path(part)):
            stored = read_label_file(Path(part), like)
        elif is_requested and list_mask_slices(part) and (like is None or like.ndim == 2):
            stored = open_labels(part, None, self._threshold, check_blur=self._check_blur)
        else:
            return None
        return stored if isinstance(stored, StructureSet) else self._resolve_time_axis(stored)

    def _read_other_part(self, part: Any) -> TimeSeries:
        assert self.series is not None
        other = LabelFrames(part, self.scan or self.series, self._threshold)
        if other.series is None:
            raise ValueError(
                f"{part} is a single mask, but {self.series.title} has {len(self.series)} frames; "
                "give every file of one case the same frames."
            )
        return other._stored[part]

    def _resolve_time_axis(self, mask: Image | TimeSeries) -> Image | TimeSeries:
        scan = self.scan
        if isinstance(scan, TimeSeries):
            return _match_series(mask, scan)
        if self._frames is False:
            return to_single_image(mask)
        if scan is not None:
            return _match_image(mask, scan)
        is_series = self._frames or (isinstance(mask, Image) and POSSIBLE_FRAMES in mask.header)
        return split_frames(mask) if is_series else mask


def _match_series(mask: Image | TimeSeries, scan: TimeSeries) -> Image | TimeSeries:
    """Split the mask of a time series into its frames, unless it is a single mask."""
    frames = split_frames(mask, scan[0].ndim)
    if isinstance(frames, Image) or len(frames) == len(scan):
        return frames
    if isinstance(mask, Image) and mask.ndim == scan[0].ndim:
        return mask  # One-hot labels.
    raise ValueError(
        f"{frames.title} has {len(frames)} frames, but {scan.title} has {len(scan)}; save a mask "
        "for every frame, and leave the unlabelled ones empty."
    )


def _match_image(mask: Image | TimeSeries, scan: Image) -> Image | TimeSeries:
    """Resolve the time axis of a mask whose scan does not state one."""
    if isinstance(mask, Image):
        if not 1 < mask.n_channels == scan.n_channels or mask.header.get(COLOR):
            return mask
        if POSSIBLE_FRAMES in mask.header and POSSIBLE_FRAMES in scan.header:
            return split_frames(mask)
        warnings.warn(
            f"{mask.title} and its scan both have {mask.n_channels} channels, which are read as "
            f"structures and channels; {FRAMES_ADVICE}.",
            stacklevel=2,
        )
        return mask
    if scan.frame is not None and scan.frame < len(mask):
        return mask[scan.frame]
    if scan.ndim == mask[0].ndim:
        if scan.n_channels == len(mask) and not scan.header.get(COLOR):
            return mask
        warnings.warn(
            f"{mask.title} has a time axis but {scan.title} has none, so its {len(mask)} frames "
            "are read as one mask for each structure.",
            stacklevel=2,
        )
        return join_frames(mask)
    return to_single_image(mask)


def _map_sources(source: Any, function: Callable[[Any], Any]) -> Any:
    """Apply `function` to each file of a dict or list of masks, or else to `source`."""
    if isinstance(source, Mapping):
        return {name: _map_sources(item, function) for name, item in source.items()}
    return list(map(function, source)) if is_file_list(source) else function(source)


def _get_key(part: Any) -> Any:
    return part if is_path(part) else None


def _wrap_stored(part: Any, stored: Any) -> Any:
    return StoredMask(Path(part), stored) if is_path(part) else stored


def find_labelled_frames(masks: Iterable[Segmentation]) -> list[int]:
    """Return the indices of the labelled frames of one time series.

    A frame without any structure is unlabelled, unless every frame is empty, or some frames are
    marked as unlabelled by being filled with ``ignore_label``.
    """
    has_structures, is_ignored = [], []
    for mask in masks:
        is_ignored.append(bool(mask.ignore_label and mask.mask(mask.ignore_label).all()))
        has_structures.append(any(mask.sizes().values()))
    if any(is_ignored) or not any(has_structures):
        return np.flatnonzero(np.logical_not(is_ignored) | all(is_ignored)).tolist()
    return np.flatnonzero(has_structures).tolist()
