"""HDF5 as ilastik, Fiji and ITK write it, through h5py."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sksegment.core import Image, TimeSeries, require
from sksegment.core._time_series import get_frames

from .._format import Format, FormatError
from .._geometry import (
    FLIP_LPS,
    UNIT,
    apply_metadata,
    encode_metadata,
    from_array,
    get_unit_length,
    to_raster_axes,
)
from .._label_values import COLOR
from .._limits import check_size
from .._timing import compute_frame_interval, make_frame_times
from ._axes import convert_spacings, from_raster_array, get_spacing_by_axis, read_named_axes

_METADATA_KEY = "sksegment"
_SCAN_NAMES = ("raw", "image", "img", "data", "volume")
_MASK_NAMES = ("label", "labels", "mask", "masks", "seg", "segmentation", "gt")
#: VIGRA's flags for the types of axes.
_AXIS_FLAGS = {"C": 1, "X": 2, "Y": 2, "Z": 2, "T": 8}
_MICRON = 1e-3
_CHUNK_SIZE = 64


def _read_hdf5(path: Path, names: tuple[str, ...] = _SCAN_NAMES) -> Image | TimeSeries | np.ndarray:
    h5py = require("h5py", "Reading HDF5 files")
    with h5py.File(path, "r", locking=False) as file:
        dataset = _select_array(_list_arrays(file, h5py), names)
        check_size(dataset.shape)
        if dataset.external or dataset.is_virtual:
            raise FormatError("its values lie in other files; save them in this one.")
        if dataset.name.endswith("/VoxelData") and "Directions" in dataset.parent:
            return _from_itk(dataset[()], dataset.parent)
        return _read_dataset(dataset)


def _read_dataset(dataset: Any) -> Image | TimeSeries | np.ndarray:
    attributes = dict(dataset.attrs)
    if "axistags" in attributes:
        tags = json.loads(attributes["axistags"])["axes"]
    elif "element_size_um" in attributes:
        # Fiji stores RGB as a last axis of three bytes.
        is_rgb = dataset.dtype == np.uint8 and dataset.ndim > 2 and dataset.shape[-1] == 3
        tags = [{"key": key} for key in ("tzyxs" if is_rgb else "tczyx")[-dataset.ndim :]]
    else:
        return dataset[()]
    spacings, unit = _read_spacing(tags, attributes)
    axes = "".join(tag["key"].upper() for tag in tags)
    metadata_text = attributes.get(_METADATA_KEY, "")
    make_times = partial(
        make_frame_times,
        interval=next((tag.get("resolution") for tag in tags if tag["key"] == "t"), None),
        unit=json.loads(attributes.get("axis_units", "{}")).get("t"),
    )

    def to_image(values: np.ndarray) -> Image:
        image = from_raster_array(values, spacings, {UNIT: unit, COLOR: "S" in axes})
        return apply_metadata(image, metadata_text)

    return read_named_axes(dataset, axes, to_image, make_times, metadata_text)


def _read_spacing(
    tags: list[Any], attributes: dict[str, Any]
) -> tuple[dict[str, float], float | None]:
    """Return the spacing by axis and the unit, in mm, from Fiji's or else ilastik's attributes."""
    if "element_size_um" in attributes:
        sizes = np.multiply(attributes["element_size_um"], _MICRON)
        return dict(zip("XYZ", sizes[::-1], strict=False)), _MICRON
    names = json.loads(attributes.get("axis_units", "{}"))
    units = {axis: get_unit_length(names.get(axis.lower()) or "") for axis in "ZYX"}
    resolutions = {tag["key"].upper(): tag.get("resolution") for tag in tags}
    lengths = {axis: length for axis, length in resolutions.items() if axis in units and length}
    return convert_spacings(lengths, units), units["X"]


def _list_arrays(file: Any, h5py: Any) -> list[Any]:
    items: list[Any] = []
    file.visititems(lambda _, item: items.append(item))
    datasets = [item for item in items if isinstance(item, h5py.Dataset)]
    return [d for d in datasets if d.dtype.kind in "buif" and sum(n > 1 for n in d.shape or ()) > 1]


def _select_array(arrays: list[Any], names: tuple[str, ...]) -> Any:
    """Select the only array, or the one with one of `names`, or the only volume."""
    if not arrays:
        raise FormatError("it holds no 2D or 3D array of numbers; export the image again.")
    named = [a for a in arrays if a.name.rpartition("/")[2].casefold() in (*names, "voxeldata")]
    for candidates in (arrays, named, [array for array in arrays if array.ndim > 2]):
        if len(candidates) == 1:
            return candidates[0]
    descriptions = ", ".join(f"{array.name} {array.shape}" for array in arrays[:6])
    raise FormatError(
        f"it holds {len(arrays)} arrays ({descriptions}); save each in its own file, or give the "
        f"one to read one of the names {', '.join(names)}."
    )


def _from_itk(values: np.ndarray, group: Any) -> Image:
    """Keep the stored order, which is the reverse of the one in which ITK lists the geometry."""
    ndim = len(group["Spacing"])
    affine = np.eye(4)
    affine[:ndim, :ndim] = (group["Directions"][()].T * group["Spacing"][()])[:, ::-1]
    affine[:ndim, 3] = group["Origin"][()]
    return Image(values, affine=FLIP_LPS @ affine, channel_axis=-1 if values.ndim > ndim else None)


def _read_labels(path: Path, like: Image | None) -> Image | TimeSeries:
    mask = _read_hdf5(path, _MASK_NAMES)
    return from_array(mask) if isinstance(mask, np.ndarray) else mask


def _write_hdf5(source: Image | TimeSeries, path: Path) -> None:
    h5py = require("h5py", "Writing HDF5 files")
    metadata_text = encode_metadata(source, geometry=True)
    image = to_raster_axes(get_frames(source)[0])
    steps, in_microns = get_spacing_by_axis(image)
    units = {axis.lower(): "\u03bcm" if in_microns else "mm" for axis in steps}
    axes, shape = "ZYXC"[3 - image.ndim :], (*image.shape, image.n_channels)
    options: dict[str, Any] = {"shape": shape, "dtype": image.array.dtype}
    if is_series := isinstance(source, TimeSeries):
        axes = "T" + axes
        options |= {"shape": (len(source), *shape), "chunks": (1, *np.minimum(shape, _CHUNK_SIZE))}
        if interval := compute_frame_interval(source.times):
            steps["T"], units["t"] = interval, "s"
    tags = [
        {
            "key": axis.lower(),
            "typeFlags": _AXIS_FLAGS[axis],
            "resolution": steps.get(axis, 0),
            "description": "",
        }
        for axis in axes
    ]
    with h5py.File(path, "w", locking=False) as file:
        dataset = file.create_dataset(
            "exported_data", compression="gzip", compression_opts=1, track_times=False, **options
        )
        for index, frame in enumerate(get_frames(source)):
            dataset[index if is_series else ...] = to_raster_axes(frame).array.reshape(shape)
        dataset.attrs["axistags"] = json.dumps({"axes": tags})
        if units:
            dataset.attrs["axis_units"] = json.dumps(units)
        if metadata_text:
            dataset.attrs[_METADATA_KEY] = metadata_text


hdf5 = Format((".h5", ".hdf5", ".hdf"), _read_hdf5, _write_hdf5, _read_labels, holds_frames=True)
