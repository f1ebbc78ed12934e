"""Arrays with named axes, as in TIFF, HDF5 and Zarr: T, Z, Y, X, and C or S (channels)."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from sksegment.core import Header, Image, TimeSeries

from .._format import FormatError
from .._geometry import RASTER_AXES, UNIT, UNPLACED, decode_metadata
from .._timing import select_frame_times


def read_named_axes(
    array: Any,
    axes: str,
    to_image: Callable[[np.ndarray], Image],
    make_times: Callable[[int], np.ndarray | None],
    metadata_text: str,
) -> Image | TimeSeries:
    """Read a lazily indexed `array` whole or, if it has a T axis, one frame at a time.

    `to_image` takes the result of `reorder_axes`, and `make_times` the frame count.
    """
    axis = axes.find("T")
    if axis < 0 or len(axes) != len(array.shape) or (frame_count := array.shape[axis]) == 1:
        return to_image(reorder_axes(array[...], axes))
    arrays = (array[(slice(None),) * axis + (index,)] for index in range(frame_count))
    return TimeSeries(
        (to_image(reorder_axes(values, axes.replace("T", "", 1))) for values in arrays),
        select_frame_times(decode_metadata(metadata_text), frame_count, make_times(frame_count)),
    )


def reorder_axes(values: np.ndarray, axes: str) -> np.ndarray:
    """Order the axes as (slices,) rows, columns, channels."""
    extra_axes = [i for i, axis in enumerate(axes) if axis not in "YXCS" and values.shape[i] > 1]
    # An axis of another name holds slices or, beside real slices, channels.
    slice_axes = [i for i in extra_axes if axes[i] == "Z"] or extra_axes
    if len(slice_axes) > 1 or len(axes) != values.ndim or not {"X", "Y"} <= set(axes):
        raise FormatError(
            f"its axes, {axes} with shape {values.shape}, do not specify which has the slices; "
            "save it as ImageJ or OME-TIFF."
        )
    spatial = [*slice_axes, axes.index("Y"), axes.index("X")]
    moved = np.moveaxis(values, spatial, range(len(spatial)))
    moved = moved.astype(np.uint8) if moved.dtype == bool else moved
    return moved.reshape(*moved.shape[: len(spatial)], -1)


def from_raster_array(
    values: np.ndarray, spacings: Mapping[str, float], header: dict[str, Any]
) -> Image:
    """Create an Image from the result of `reorder_axes`, with `spacings` in mm by axis."""
    axes = "ZYX"[4 - values.ndim :]
    header = {
        UNPLACED: RASTER_AXES,
        Header.NO_SLICE_SPACING: "Z" in axes and "Z" not in spacings,
    } | header
    has_channels = values.shape[-1] > 1
    return Image(
        values if has_channels else values[..., 0],
        [spacings.get(axis, spacings["X"]) for axis in axes] if "X" in spacings else None,
        channel_axis=-1 if has_channels else None,
        header=header,
    )


def convert_spacings(
    sizes: Mapping[str, float], units: Mapping[str, float | None]
) -> dict[str, float]:
    """Convert sizes by axis to mm. A slice distance is unknown if only it has no unit."""
    if not any(units[axis] for axis in sizes):
        return dict(sizes)
    if unitless := [axis for axis in sizes if axis != "Z" and not units[axis]]:
        raise FormatError(f"its axis {unitless[0]} has no unit, unlike another; give it one.")
    return {axis: size * unit for axis, size in sizes.items() if (unit := units[axis])}


def set_channel_names(image: Image, names: Sequence[str | None]) -> Image:
    """Name a multichannel image's channels, if the file has a distinct name for each."""
    distinct_names = dict.fromkeys(filter(None, names))
    if 1 < len(names) == len(distinct_names) == image.n_channels:
        image.channel_names = tuple(distinct_names)
    return image


def get_spacing_by_axis(image: Image) -> tuple[dict[str, float], bool]:
    """Return the known spacing by axis, and whether it is in microns rather than millimetres."""
    in_microns = (image.header.get(UNIT) or 1.0) < 1
    axes = zip("ZYX"[-image.ndim :], image.spacing, strict=True)
    spacings = {axis: step * (1e3 if in_microns else 1) for axis, step in axes}
    if image.header.get(Header.NO_SLICE_SPACING):
        spacings.pop("Z", None)
    return spacings if image.has_spacing else {}, in_microns
