"""Decide whether a file's extra axis holds frames, and convert between frames and channels.

A reader returns a `TimeSeries` only if its file states a time axis. This module applies the
``frames`` option, and the evidence of the file's mask, scan or model.
"""

import numpy as np

from sksegment.core import Header, Image, TimeSeries

from ._geometry import blank
from ._label_values import COLOR

#: Header key, set where the channel axis has a time unit but only the default step of 1 s. ITK and
#: FSL write that for any fourth axis, so it holds frames only if a mask or a model implies it.
POSSIBLE_FRAMES = "possible_frames"
FRAMES_ADVICE = "if that axis is time, pass --frames (frames=True in Python)"
_FRAME_KEYS = (Header.FRAME, Header.TIME)
_FORMAT_1_KEYS = (Header.FORMAT_1_AFFINE, Header.FORMAT_1_VALUES)


def apply_frames_option(stored: Image | TimeSeries, frames: bool | None) -> Image | TimeSeries:
    """Return frames if `frames` is True, one image if it is False, and otherwise `stored`."""
    if frames is None:
        return stored
    if frames:
        return split_frames(stored)
    return to_single_image(stored)


def to_single_image(stored: Image | TimeSeries) -> Image:
    """Read a time axis as slices in a 2D raster format, and as channels in any other."""
    if isinstance(stored, Image):
        return stored
    first = stored[0]
    if first.ndim == 3 or first.header.get(Header.COLUMNS_FIRST):
        return join_frames(stored)
    header = {k: v for k, v in first.header.items() if k not in (*_FRAME_KEYS, *_FORMAT_1_KEYS)}
    return Image(
        stored.to_array(),
        (first.spacing[1], *first.spacing) if first.has_spacing else None,
        channel_axis=-1 if first.n_channels > 1 else None,
        name=first.name,
        label_names=first.label_names,
        header=header | {Header.NO_SLICE_SPACING: True},
        channel_names=first.channel_names,
    )


def require_single_image[Frame: Image](image: Frame | TimeSeries) -> Frame:
    """Return `image`, or raise ValueError if it is a time series."""
    if isinstance(image, TimeSeries):
        raise ValueError(
            f"{image.title} has {len(image)} frames, where one image is expected; pass one frame "
            "of the TimeSeries, as in series[0]."
        )
    return image


def match_channel_count(stored: Image | TimeSeries, n_channels: int) -> Image | TimeSeries:
    """Resolve a time axis for a model with `n_channels`, which may have learnt it as channels."""
    if isinstance(stored, Image):
        is_series = n_channels == 1 and stored.header.get(POSSIBLE_FRAMES)
        return split_frames(stored, stored.ndim) if is_series else stored
    return join_frames(stored) if len(stored) * stored[0].n_channels == n_channels else stored


def match_mask_frame(scan: Image | TimeSeries, frame: int | None) -> Image | TimeSeries:
    """Resolve a scan's time axis as it was resolved for a mask whose ``frame`` is `frame`."""
    if isinstance(scan, TimeSeries):
        return join_frames(scan) if frame is None else scan
    return scan if frame == scan.frame else split_frames(scan, scan.ndim)


def get_frame(scan: Image | TimeSeries, frame: int | None) -> Image:
    """Return one frame of a time series, or a single image itself."""
    return scan if isinstance(scan, Image) else scan[frame or 0]


def make_blank_scan(scan: Image | TimeSeries) -> Image | TimeSeries:
    """Return a scan's grid with its frames and channels, as zeros that take no memory."""
    if isinstance(scan, TimeSeries):
        return TimeSeries(map(blank, scan))
    return scan.with_array(np.broadcast_to(np.uint8(0), scan.array.shape))


def join_frames(series: TimeSeries) -> Image:
    """Concatenate the frames' channels, in the order in which their file stores them."""
    first = series[0]
    values = np.moveaxis(series.to_array().reshape(len(series), *first.shape, -1), 0, -2)
    values = values.swapaxes(-2, -1) if first.header.get(Header.COLUMNS_FIRST) else values
    image = first.with_array(values.reshape(*first.shape, -1), first.label_names)
    for key in (*_FRAME_KEYS, Header.FORMAT_1_VALUES):
        image.header.pop(key, None)
    image.header |= {COLOR: False, Header.GREY_AS_COLOUR: False}
    return image


def split_frames(image: Image | TimeSeries, ndim: int | None = None) -> Image | TimeSeries:
    """Split an image's channels, or else its slices, into frames with `ndim` axes if it has either.

    Colours are never frames.
    """
    if isinstance(image, TimeSeries):
        return image
    if image.n_channels > 1 and not image.header.get(COLOR) and ndim in (None, image.ndim):
        grid = image.with_array(image.channels[0])
        grid.header.pop(POSSIBLE_FRAMES, None)
        return TimeSeries(grid.with_array(values, image.label_names) for values in image.channels)
    if image.ndim == 3 and ndim != 3:
        axis = 2 if image.header.get(Header.COLUMNS_FIRST) else 0
        return TimeSeries(_extract_plane(image, axis, index) for index in range(image.shape[axis]))
    return image


def _extract_plane(volume: Image, axis: int, index: int) -> Image:
    """Return one plane of `volume`, at the position of its first plane."""
    plane_axes = [other for other in range(3) if other != axis]
    affine = volume.affine[:, [*plane_axes, axis, 3]]
    if axis == 0 and not volume.has_orientation:
        affine = np.diag([*volume.spacing[1:], 1.0, 1.0])
    stale_keys = (Header.NO_SLICE_SPACING, *_FORMAT_1_KEYS)
    return Image(
        volume.array[(slice(None),) * axis + (index,)],
        affine=affine,
        channel_axis=-1 if volume.array.ndim > 3 else None,
        name=volume.name,
        label_names=volume.label_names,
        header={key: value for key, value in volume.header.items() if key not in stale_keys},
        has_spacing=volume.has_spacing,
        has_orientation=volume.has_orientation,
        channel_names=volume.channel_names,
    )
