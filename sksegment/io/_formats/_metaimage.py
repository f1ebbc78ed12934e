"""MetaImage: ``.mha``, and ``.mhd`` with its data file.

ITK's reader returns garbage, and no error, when a compressed file is damaged, so it is not used.
"""

import math
import zlib
from pathlib import Path
from typing import BinaryIO

import numpy as np

from sksegment.core import Image, TimeSeries
from sksegment.core._time_series import get_frames

from .._format import Format, FormatError
from .._geometry import (
    FLIP_LPS,
    STORED_AXES,
    UNIT,
    apply_metadata,
    decode_metadata,
    encode_metadata,
    from_volume,
    get_unit_length,
    scale_affine,
    to_itk,
)
from .._limits import check_size, check_stored_size
from .._timing import compute_frame_interval
from ._payload import decompress_stream, encode_voxels, list_data_files

_DTYPES = {
    "MET_CHAR": "i1",
    "MET_UCHAR": "u1",
    "MET_SHORT": "i2",
    "MET_USHORT": "u2",
    "MET_INT": "i4",
    "MET_UINT": "u4",
    "MET_LONG": "i4",
    "MET_ULONG": "u4",
    "MET_LONG_LONG": "i8",
    "MET_ULONG_LONG": "u8",
    "MET_FLOAT": "f4",
    "MET_DOUBLE": "f8",
}
_METADATA_KEY = "sksegment"
_DIRECTIONS = ("TransformMatrix", "Orientation", "Rotation")
_SPACING = ("ElementSpacing", "ElementSize")


def _read_metaimage(path: Path) -> Image | TimeSeries:
    with path.open("rb") as file:
        fields = _read_fields(file)
        shape = [int(size) for size in fields["DimSize"].split()]
        channels = int(fields.get("ElementNumberOfChannels", 1))
        check_size([*shape, channels])
        source = fields["ElementDataFile"]
        is_multi_file = source.startswith("LIST") or (
            "%" in source and not _has_sibling_file(path, source)
        )
        if len(shape) < 2 or is_multi_file or not _is_true(fields.get("BinaryData", "True")):
            raise FormatError("it is not a 2D or 3D image in one binary block; save it as .mha.")
        is_big_endian = _is_true(
            fields.get("BinaryDataByteOrderMSB", fields.get("ElementByteOrderMSB", ""))
        )
        dtype = np.dtype(
            "<>"[is_big_endian] + _DTYPES[fields["ElementType"].removesuffix("_ARRAY")]
        )
        size = math.prod(shape) * channels * dtype.itemsize
        if source.upper() == "LOCAL":
            data = _read_bytes(file, fields, size)
        elif not _has_sibling_file(path, source):
            raise FormatError(f"its data file {source!r} is missing; keep the two together.")
        else:
            with (path.parent / source).open("rb") as data_file:
                data = _read_bytes(data_file, fields, size)
    volume_shape = (*shape, 1)[:3]
    values = np.moveaxis(data.view(dtype).reshape((channels, *volume_shape, -1), order="F"), 0, -1)
    unit = get_unit_length(fields.get("DistanceUnits", "").strip("?"))
    metadata_text = fields.get(_METADATA_KEY, "")

    def to_image(volume: np.ndarray) -> Image:
        image = from_volume(
            volume.reshape(*volume_shape, -1),
            scale_affine(FLIP_LPS @ _parse_affine(fields, len(shape)), unit),
            header={UNIT: unit, STORED_AXES: len(shape)},
            has_spacing=any(key in fields for key in _SPACING),
            has_orientation=any(key in fields for key in _DIRECTIONS),
        )
        return apply_metadata(image, metadata_text)

    # MetaImage itself has no field for the meaning of a fourth axis.
    metadata = decode_metadata(metadata_text)
    if metadata.get("frames") == values.shape[3]:
        return TimeSeries(map(to_image, np.moveaxis(values, 3, 0)), metadata["frame_times"])
    return to_image(values)


def _read_fields(file: BinaryIO) -> dict[str, str]:
    fields: dict[str, str] = {}
    while "ElementDataFile" not in fields:
        line = file.readline(2**20)
        if not line or b"\0" in line:
            raise FormatError("it has no MetaImage header; copy or export it again.")
        key, _, value = line.decode("utf-8", "surrogateescape").partition("=")
        fields[key.strip()] = value.strip()
    return fields


def _has_sibling_file(path: Path, name: str) -> bool:
    return (path.parent / name).is_file()


def _is_true(text: str) -> bool:
    return text[:1] in ("T", "t", "1")


def _read_bytes(file: BinaryIO, fields: dict[str, str], size: int) -> np.ndarray:
    start, skip = file.tell(), int(fields.get("HeaderSize", 0))
    end = file.seek(0, 2)
    if _is_true(fields.get("CompressedData", "")):
        file.seek(skip if skip > 0 else start)
        return decompress_stream(file, size)
    # A HeaderSize of -1 means that the voxels are the end of the file.
    check_stored_size(size, end - file.seek(max(end - size, start) if skip < 0 else skip or start))
    return np.fromfile(file, dtype=np.uint8, count=size)


def _parse_affine(fields: dict[str, str], ndim: int) -> np.ndarray:
    def parse_numbers(default: np.ndarray, *synonyms: str) -> np.ndarray:
        text = next((fields[key] for key in synonyms if key in fields), None)
        return default if text is None else np.array(text.split(), float).reshape(default.shape)

    # Each row of the matrix is one axis's direction.
    axes = parse_numbers(np.eye(ndim), *_DIRECTIONS).T
    axes = axes * parse_numbers(np.ones(ndim), *_SPACING)
    affine, size = np.eye(4), min(ndim, 3)
    affine[:size, :size] = axes[:size, :size]
    affine[:size, 3] = parse_numbers(np.zeros(ndim), "Origin", "Offset", "Position")[:size]
    return affine


def _write_metaimage(source: Image | TimeSeries, path: Path) -> None:
    image, is_series = get_frames(source)[0], isinstance(source, TimeSeries)
    unit = {1e-3: "um", 10.0: "cm"}.get(image.header.get(UNIT, 0))
    values, affine = to_itk(image, volume=is_series)
    affine = scale_affine(affine, 1 / image.header[UNIT] if unit else None)
    shape = values.shape[1:]
    axes, origin = affine[: len(shape), : len(shape)], affine[: len(shape), 3]
    if isinstance(source, TimeSeries):
        shape, origin = (*shape, len(source)), np.append(origin, image.time or 0)
        axes = np.pad(axes, (0, 1))
        axes[3, 3] = compute_frame_interval(source.times) or 1
    spacing = np.linalg.norm(axes, axis=0)
    stream = zlib.compressobj(level=1)
    packed = b"".join(stream.compress(encode_voxels(frame)) for frame in get_frames(source))
    packed += stream.flush()
    data = path.with_suffix(".zraw") if path.suffix.lower() == ".mhd" else path
    fields = {
        "ObjectType": "Image",
        "NDims": len(shape),
        "BinaryData": True,
        "BinaryDataByteOrderMSB": False,
        "CompressedData": True,
        "CompressedDataSize": len(packed),
        "TransformMatrix": _format_numbers((axes / spacing).T),
        "Offset": _format_numbers(origin),
        "ElementSpacing": _format_numbers(spacing),
        "DistanceUnits": unit,
        _METADATA_KEY: encode_metadata(source, geometry=False) or None,
        "DimSize": _format_numbers(np.array(shape)),
        "ElementNumberOfChannels": image.n_channels,
        "ElementType": next(key for key, code in _DTYPES.items() if values.dtype == code),
        "ElementDataFile": "LOCAL" if data == path else data.name,
    }
    text = "".join(f"{key} = {value}\n" for key, value in fields.items() if value is not None)
    path.write_bytes(text.encode("utf-8", "surrogateescape"))
    with data.open("ab") as file:
        file.write(packed)


def _format_numbers(numbers: np.ndarray) -> str:
    return " ".join(map(repr, numbers.ravel().tolist()))


def _list_companions(path: Path) -> list[Path]:
    return list_data_files(path, ".zraw") if path.suffix.lower() == ".mhd" else []


metaimage = Format(
    (".mha", ".mhd"),
    _read_metaimage,
    _write_metaimage,
    companions=_list_companions,
    holds_frames=True,
)
