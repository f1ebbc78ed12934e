"""NRRD and Slicer's ``.seg.nrrd``, read through pynrrd."""

import gzip
import itertools
import math
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sksegment.core import Image, Segmentation, TimeSeries, arrange_layers, require, smallest_type
from sksegment.core._time_series import get_frames

from .._format import Format, FormatError
from .._geometry import (
    ARRAY_AXES,
    NO_SPACING,
    SAVED_ARRAY,
    STORED_AXES,
    UNIT,
    UNPLACED,
    clear_default_spacing,
    from_volume,
    get_unit_length,
    is_saved_array,
    lacks_file_spacing,
    scale_affine,
    to_itk,
)
from .._label_values import COLOR
from .._limits import check_size, check_stored_size
from .._structure_names import as_mask
from .._structures import StructureSet
from ._nrrd_frames import drop_axis, find_time_axis, format_time_fields, read_frame_times
from ._nrrd_segments import format_segment_fields, read_segments
from ._payload import decompress_stream, encode_voxels, iter_blocks, list_data_files

_TYPES = {
    "int8": "signed char|int8_t",
    "uint8": "uchar|unsigned char|uint8_t",
    "int16": "short|short int|signed short|signed short int|int16_t",
    "uint16": "ushort|unsigned short|unsigned short int|uint16_t",
    "int32": "int|signed int|int32_t",
    "uint32": "uint|unsigned int|uint32_t",
    "int64": "longlong|long long|long long int|signed long long|signed long long int|int64_t",
    "uint64": "ulonglong|unsigned long long|unsigned long long int|uint64_t",
    "float32": "float",
    "float64": "double",
}
_DTYPES = {alias: name for name, aliases in _TYPES.items() for alias in [name, *aliases.split("|")]}
_NO_SPACING_KEY = f"sksegment_{NO_SPACING}"
_SAVED_ARRAY_KEY = f"sksegment_{SAVED_ARRAY}"
_SPATIAL_KINDS = (None, "domain", "space", "???", "none")


def _read_nrrd(
    path: Path, convert: Callable[[Image, dict[str, Any]], Any] = lambda image, _: image
) -> Any:
    """Read an Image or a TimeSeries, passing each frame with the header's fields to `convert`."""
    nrrd = require("nrrd", "Reading NRRD files", "pynrrd")
    with path.open("rb") as file:
        # pynrrd would drop the letters of a segment's name that are not ASCII.
        lines = itertools.takewhile(bytes.strip, iter(partial(file.readline, 2**20), b""))
        fields = nrrd.read_header(line.decode("utf-8", "replace") for line in lines)
        sizes = fields["sizes"].tolist()
        check_size(sizes)
        dtype = np.dtype(_DTYPES[fields["type"]])
        size, encoding = math.prod(sizes) * dtype.itemsize, fields["encoding"]
        is_attached = not any(re.fullmatch("data ?file|(line|byte) ?skip", key) for key in fields)
        deflated = encoding in ("gzip", "gz")
        dtype = dtype.newbyteorder(">" if fields.get("endian") == "big" else "<")
        axis = find_time_axis(fields)
        if is_attached and axis == len(sizes) - 1 and (deflated or encoding == "raw"):
            blocks = iter_blocks(file, size // sizes[-1], sizes[-1], deflated=deflated)
            arrays: Any = (block.view(dtype).reshape(sizes[:-1], order="F") for block in blocks)
        else:
            if is_attached and deflated:
                # pynrrd inflates without a bound, and accepts a stream that lacks its checksum.
                values = decompress_stream(file, size).view(dtype).reshape(sizes, order="F")
            else:
                if is_attached and encoding == "raw":
                    check_stored_size(file.tell() + size, path.stat().st_size)
                values = nrrd.read_data(fields, file, str(path))
            if axis is None:
                return convert(_apply_geometry(values, fields), fields)
            arrays = np.moveaxis(values, axis, 0)
        frames = (convert(_apply_geometry(a, drop_axis(fields, axis)), fields) for a in arrays)
        return TimeSeries(frames, read_frame_times(fields, axis))


def _apply_geometry(values: np.ndarray, fields: dict[str, Any]) -> Image:
    kinds = fields.get("kinds") or [None] * values.ndim
    axes = [axis for axis, kind in enumerate(kinds) if kind in _SPATIAL_KINDS]
    header: dict[str, Any] = {COLOR: any(str(kind).startswith("RGB") for kind in kinds)}
    affine = np.eye(4)
    if "space directions" in fields:
        directions = np.asarray(fields["space directions"], dtype=float)
        axes = [axis for axis in axes if np.isfinite(directions[axis]).all()][:3]
        units = fields.get("space units", [""] * 3)[:3]
        factors = [get_unit_length(unit) for unit in units]
        size = min(directions.shape[1], 3)
        affine[:size, : len(axes)] = directions[axes, :size].T
        affine[:size, 3] = fields.get("space origin", np.zeros(3))[:size]
        affine[: len(factors)] *= np.array([factor or 1.0 for factor in factors])[:, None]
    else:
        if len(axes) > 3:
            raise FormatError("it does not specify which 3 of its axes are spatial; set its kinds.")
        factors = [get_unit_length(fields.get("units", [""] * values.ndim)[axis]) for axis in axes]
        spacings = np.nan_to_num(fields.get("spacings", np.ones(values.ndim)), nan=1.0)[axes]
        affine[range(len(axes)), range(len(axes))] = spacings * [
            factor or 1.0 for factor in factors
        ]
        header[UNPLACED] = ARRAY_AXES
    if len(axes) < 2:
        raise FormatError(f"it has {len(axes)} spatial axes; save a 2D or 3D image.")
    shape = (*(values.shape[axis] for axis in axes), 1)[:3]
    values = np.moveaxis(values, axes, range(len(axes))).reshape((*shape, -1))
    header |= {UNIT: factors[0], STORED_AXES: len(axes)}
    if _SAVED_ARRAY_KEY in fields:
        header[SAVED_ARRAY] = True
    image = from_volume(values, _get_ras_transform(fields.get("space", "")) @ affine, header=header)
    if _NO_SPACING_KEY in fields:
        clear_default_spacing(image)
    return image


def _get_ras_transform(space: str) -> np.ndarray:
    """Return the transform from `space` to RAS. Like ITK, treat a non-anatomical one as LPS."""
    name = space.casefold()
    x = 1.0 if name.startswith(("ras", "right")) else -1.0
    y = 1.0 if name.startswith(("ras", "las")) or "anterior" in name else -1.0
    return np.diag([x, y, 1.0, 1.0])


def _read_labels(path: Path, like: Image | None) -> Image | TimeSeries | StructureSet:
    def convert_frame(image: Image, fields: dict[str, Any]) -> Image | StructureSet:
        if image.array.size == 1 and like is not None:
            # Slicer's mark for a segmentation with nothing in it; its geometry means nothing.
            image = like.with_array(np.zeros(like.shape, dtype=np.uint8))
        mask = read_segments(image, fields)
        if isinstance(mask, Image) or find_time_axis(fields) is None:
            return mask
        masks = ((structure.value, structure.voxels()) for structure in mask.structures)
        return Segmentation.from_masks(mask.grid, masks, {s.value: s.info for s in mask.structures})

    return _read_nrrd(path, convert_frame)


def _stack_layers(mask: Image, layers: list[list[int]]) -> Image:
    """Return a mask with one channel per layer, or `mask` itself without layers."""
    if not layers:
        return mask
    values = [value for layer in layers for value in layer] + [as_mask(mask).ignore_label or 0]
    stack = np.stack([layer.array for layer in as_mask(mask).to_layers(layers)], axis=-1)
    stacked = mask.with_array(stack.astype(smallest_type(min(0, *values), max(values))))
    stacked.header[COLOR] = False
    return stacked


def _write_nrrd(source: Image | TimeSeries, path: Path) -> None:
    frames = get_frames(source)
    segmentation = path.name.lower().endswith(".seg.nrrd")
    overlapping = any(isinstance(frame, Segmentation) and frame.overlapping for frame in frames)
    layers = arrange_layers(frames) if overlapping else []
    segments: list[str] = []
    if segmentation or overlapping or frames[0].label_names:
        segments = format_segment_fields(as_mask(frames[0]), layers)
    image = _stack_layers(frames[0], layers)
    time_sizes = [len(source)] if isinstance(source, TimeSeries) else []
    # A mask is written in its scan's unit, since most viewers ignore the unit's name.
    unit = {1e-6: "nm", 1e-3: "um", 1.0: "mm", 10.0: "cm", 1e3: "m"}.get(image.header.get(UNIT, 0))
    values, affine = to_itk(image, volume=segmentation or bool(time_sizes))
    affine = scale_affine(affine, 1 / image.header[UNIT] if unit else None)
    ndim, extra = values.ndim - 1, int(image.n_channels > 1)
    vectors = [f"({','.join(map(repr, column))})" for column in affine[:ndim].T.tolist()]
    channel_kind = "RGB-color" if image.header.get(COLOR) and image.n_channels == 3 else "list"
    directions = ["none"] * extra + vectors[:ndim] + ["none"] * len(time_sizes)
    kinds = [channel_kind] * extra + ["domain"] * ndim + ["list"] * len(time_sizes)
    name = values.dtype.name
    lines = [
        "NRRD0004",
        f"type: {_TYPES[name] if values.dtype.kind == 'f' else name}",
        f"dimension: {ndim + extra + len(time_sizes)}",
        "space: left-posterior-superior" if ndim == 3 else "space dimension: 2",
        f"sizes: {' '.join(map(str, [*values.shape[1 - extra :], *time_sizes]))}",
        f"space directions: {' '.join(directions)}",
        f"kinds: {' '.join(kinds)}",
        "endian: little",
        "encoding: gzip",
        f"space origin: {vectors[3]}",
    ]
    if unit:
        lines.append("space units:" + f' "{unit}"' * ndim)
    if isinstance(source, TimeSeries):
        lines += format_time_fields(source, ndim + extra)
    if is_saved_array(frames[0]):
        lines.append(f"{_SAVED_ARRAY_KEY}:=true")
    if lacks_file_spacing(image):
        lines.append(f"{_NO_SPACING_KEY}:=true")
    lines += segments
    data = path.with_suffix(".raw.gz") if path.suffix.lower() == ".nhdr" else path
    if data != path:
        lines.append(f"data file: ./{data.name}")
    path.write_bytes("\n".join([*lines, "", ""]).encode())
    with data.open("ab") as file, gzip.GzipFile("", "wb", 1, file, mtime=0) as stream:
        stream.writelines(encode_voxels(_stack_layers(frame, layers)) for frame in frames)


def _list_companions(path: Path) -> list[Path]:
    return list_data_files(path, ".raw.gz") if path.suffix.lower() == ".nhdr" else []


nrrd = Format(
    (".nrrd", ".seg.nrrd", ".nhdr"),
    _read_nrrd,
    _write_nrrd,
    _read_labels,
    companions=_list_companions,
    keeps_overlaps=True,
    holds_frames=True,
)
