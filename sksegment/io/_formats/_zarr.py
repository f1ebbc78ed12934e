"""OME-Zarr, and plain Zarr arrays, through zarr."""

from pathlib import Path
from typing import Any

import numpy as np

from sksegment.core import Header, Image, TimeSeries, require
from sksegment.core._time_series import get_frames

from .._format import Format, FormatError
from .._geometry import (
    OME_GRID,
    UNIT,
    apply_metadata,
    encode_metadata,
    from_array,
    get_unit_length,
    to_raster_axes,
)
from .._limits import check_size
from .._timing import compute_frame_interval, make_frame_times
from ._axes import (
    convert_spacings,
    from_raster_array,
    get_spacing_by_axis,
    read_named_axes,
    set_channel_names,
)
from ._zarr_grid import read_coordinates

_METADATA_KEY = "sksegment"
#: The version that is written, which more viewers read than any later one.
_VERSION = "0.4"
_CHUNK_SIZES = {"T": 1, "C": 1, "Z": 32, "Y": 256, "X": 256}
_AXES_BY_TYPE = {"channel": "C", "time": "T"}


def _open_store(path: Path) -> Any:
    library = require("zarr", "Reading Zarr stores")
    # Use a LocalStore, since zarr would interpret some names as network addresses.
    try:
        return library.open(library.storage.LocalStore(path, read_only=True), mode="r")
    except FileNotFoundError as error:
        raise FormatError(
            "it holds no Zarr metadata; copy it again, with its hidden files."
        ) from error


def _get_ome_attributes(node: Any) -> Any:
    """Return OME's attributes, which have a key of their own from version 0.5 on."""
    return node.attrs.get("ome", node.attrs)


def _read_zarr(path: Path) -> Image | TimeSeries | np.ndarray:
    return _read_node(_find_image_node(_open_store(path)))


def _read_labels(path: Path, like: Image | None) -> Image | TimeSeries:
    node = _find_image_node(_open_store(path))
    is_scan = like is not None and like.name == str(path)
    if not hasattr(node, "shape") and "labels" in node:
        names = _get_ome_attributes(node["labels"]).get("labels", [])
        if len(names) != 1:
            raise FormatError(
                f"it holds {len(names)} label images, {names}; give the directory of one, in "
                "labels/."
            )
        node = node["labels"][names[0]]
    elif is_scan and not {"image-label", _METADATA_KEY} & {*_get_ome_attributes(node)}:
        raise FormatError("it is the scan, and has no label image in labels/; give its mask.")
    mask = _read_node(node)
    return from_array(mask) if isinstance(mask, np.ndarray) else mask


def _find_image_node(node: Any) -> Any:
    """Descend to the only image: bioformats2raw puts each in a group, beside one named OME."""
    while not hasattr(node, "shape") and "multiscales" not in _get_ome_attributes(node):
        names = sorted(set(node.keys()) - {"OME"})
        if len(names) != 1:
            raise FormatError(
                f"it holds {len(names)} images, {names[:6]}; give the directory of one."
            )
        node = node[names[0]]
    return node


def _read_node(node: Any) -> Image | TimeSeries | np.ndarray:
    if hasattr(node, "shape"):
        return _check_array(node)[...]
    attributes = _get_ome_attributes(node)
    axes, scale, shift = read_coordinates(attributes)
    array = _check_array(node[attributes["multiscales"][0]["datasets"][0]["path"]])
    names = [_AXES_BY_TYPE.get(axis.get("type", ""), axis["name"].upper()) for axis in axes]
    spatial = {name: index for index, name in enumerate(names) if name in ("Z", "Y", "X")}
    units = {
        name: get_unit_length(axes[index].get("unit") or "") for name, index in spatial.items()
    }
    grid = {name: (scale[index], shift[index], units[name]) for name, index in spatial.items()}
    spacings = convert_spacings({name: scale[index] for name, index in spatial.items()}, units)
    origin = {name: shift[spatial[name]] * (units[name] or 1) for name in spacings}
    letters = "".join(name if len(name) == 1 else "Q" for name in names)
    channel_names = [item.get("label") for item in attributes.get("omero", {}).get("channels", [])]
    metadata_text = node.attrs.get(_METADATA_KEY, "")

    def to_image(values: np.ndarray) -> Image:
        image = from_raster_array(values, spacings, {UNIT: units.get("X"), OME_GRID: grid})
        image.affine[: image.ndim, 3] = [origin.get(axis, 0) for axis in "ZYX"[-image.ndim :]]
        return apply_metadata(set_channel_names(image, channel_names), metadata_text)

    def make_times(frame_count: int) -> np.ndarray | None:
        axis = letters.index("T")
        return make_frame_times(frame_count, scale[axis], axes[axis].get("unit"), shift[axis])

    return read_named_axes(array, letters, to_image, make_times, metadata_text)


def _check_array(array: Any) -> Any:
    check_size(array.shape)
    check_size(array.chunks)
    if array.dtype.kind not in "buif":
        raise FormatError(f"it holds {array.dtype}, not real numbers; save a numeric array.")
    return array


def _write_zarr(source: Image | TimeSeries, path: Path) -> None:
    library = require("zarr", "Writing OME-Zarr stores")
    metadata_text = encode_metadata(source, geometry=True)
    image = get_frames(source)[0]
    has_orientation = image.has_orientation
    image = to_raster_axes(image)
    spacings, in_microns = get_spacing_by_axis(image)
    spatial = "ZYX"[-image.ndim :]
    unit = {"unit": "micrometer" if in_microns else "millimeter"}
    axes = [{"name": n.lower(), "type": "space"} | (unit if n in spacings else {}) for n in spatial]
    scale = [spacings.get(name, 1.0) for name in spatial]
    # OME-Zarr has no directions, so an origin in the patient would mislead.
    origin = (
        image.affine[: image.ndim, 3] * (1e3 if in_microns else 1) * (not has_orientation)
    ).tolist()
    if image.header.get(Header.NO_SLICE_SPACING):
        scale[0], origin[0], _ = image.header.get(OME_GRID, {}).get("Z", (1.0, 0.0, None))
    frame_shape = image.shape
    if image.n_channels > 1:
        frame_shape = image.channels.shape
        axes.insert(0, {"name": "c", "type": "channel"})
        scale.insert(0, 1.0)
        origin.insert(0, 0.0)
    shape = frame_shape
    if is_series := isinstance(source, TimeSeries):
        shape, interval = (len(source), *frame_shape), compute_frame_interval(source.times)
        axes.insert(0, {"name": "t", "type": "time"} | ({"unit": "second"} if interval else {}))
        scale.insert(0, interval or 1.0)
        origin.insert(0, image.time or 0.0)
    transforms = [{"type": "scale", "scale": scale}, {"type": "translation", "translation": origin}]
    level = {"path": "0", "coordinateTransformations": transforms}
    attributes: dict[str, Any] = {_METADATA_KEY: metadata_text} if metadata_text else {}
    attributes["multiscales"] = [{"version": _VERSION, "axes": axes, "datasets": [level]}]
    group = library.create_group(
        library.storage.LocalStore(path), zarr_format=2, attributes=attributes
    )
    chunk_shape = [_CHUNK_SIZES[axis["name"].upper()] for axis in axes]
    array = group.create_array(
        "0",
        shape=shape,
        dtype=image.array.dtype,
        chunks=np.minimum(chunk_shape, shape).tolist(),
        chunk_key_encoding={"name": "v2", "separator": "/"},
    )
    for index, frame in enumerate(get_frames(source)):
        array[index if is_series else ...] = to_raster_axes(frame).channels.reshape(frame_shape)


zarr = Format((".ome.zarr", ".zarr"), _read_zarr, _write_zarr, _read_labels, holds_frames=True)
