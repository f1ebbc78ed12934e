"""NIfTI-1 and NIfTI-2, through nibabel."""

import gzip
import itertools
import math
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from sksegment.core import Image, TimeSeries
from sksegment.core._time_series import get_frames

from .._format import Format, FormatError
from .._frame_axis import POSSIBLE_FRAMES, split_frames
from .._geometry import (
    ARRAY_AXES,
    OTHER_AFFINE,
    UNIT,
    UNPLACED,
    apply_metadata,
    decode_metadata,
    encode_metadata,
    from_volume,
    get_invertible_affine,
    get_unit_length,
    has_shear,
    scale_affine,
    to_volume,
)
from .._label_values import COLOR
from .._limits import check_size, check_stored_size
from .._timing import select_frame_times
from ._nifti_timing import has_time_unit, read_frame_times, set_timing
from ._payload import decompress_stream, iter_blocks

_COMMENT = 6  # The extension code of plain text.
_NIFTI1_MAX_AXIS_SIZE = 2**15 - 1


def _read_nifti(path: Path, frames: bool = False) -> Image | TimeSeries:
    import nibabel

    with path.open("rb") as file:
        deflated = file.peek(2)[:2] == b"\x1f\x8b"
        stream: Any = gzip.GzipFile(fileobj=file) if deflated else file
        start = stream.read(540)
        image_classes = (nibabel.Nifti1Image, nibabel.Nifti2Image)
        image_class = next(
            (k for k in image_classes if k.header_class.may_contain_header(start)), None
        )
        if image_class is None:
            raise FormatError("it has no NIfTI header; copy or export it again.")
        stream.seek(0)
        nibabel_image: Any = image_class.from_file_map(
            image_class.make_file_map({"image": stream}), mmap=False
        )
        check_size(nibabel_image.shape)
        return read_nifti_data(nibabel_image, file, deflated, path, frames)


def read_nifti_data(
    nibabel_image: Any, file: BinaryIO, deflated: bool, path: Path, frames: bool = False
) -> Image | TimeSeries:
    """Read the data `file` of a NIfTI image or pair. With `frames`, any fourth axis is time."""
    header, proxy = nibabel_image.header, nibabel_image.dataobj
    comments = [item.content for item in header.extensions if item.get_code() == _COMMENT]
    metadata = next(filter(None, map(decode_metadata, comments)), {})
    shape = (*proxy.shape, 1, 1, 1)
    times = read_frame_times(header, shape[3])
    if shape[3] > 1 and (frames or times is not None or metadata.get("frames") == shape[3]):
        volumes = _iter_volumes(file, proxy, deflated)
        return TimeSeries(
            (_from_nifti(nibabel_image, values, path) for values in volumes),
            select_frame_times(metadata, shape[3], times),
        )
    image = _from_nifti(nibabel_image, read_values(file, proxy, deflated), path)
    if metadata.get("frames") == shape[2] > 1:  # The mask of a series that is stored as (x, y, t).
        return TimeSeries(get_frames(split_frames(image, ndim=2)), metadata["frame_times"])
    if shape[3] == image.n_channels > 1 and has_time_unit(header):
        image.header[POSSIBLE_FRAMES] = True
    return image


def _from_nifti(nibabel_image: Any, values: np.ndarray, path: Path) -> Image:
    """Create an Image from the values of a nibabel NIfTI image or pair."""
    header, unit = nibabel_image.header, _read_unit(nibabel_image.header)
    image = from_nibabel_array(
        values, scale_affine(nibabel_image.affine, unit), {"nifti": header.copy(), UNIT: unit}
    )
    if not (header["sform_code"] or header["qform_code"]):
        image.header[UNPLACED] = ARRAY_AXES
    elif header["sform_code"] and header["qform_code"]:
        _compare_forms(image, header, path)
    for extension in header.extensions:
        if extension.get_code() == _COMMENT:
            apply_metadata(image, extension.content)
    return image


def from_nibabel_array(values: np.ndarray, affine: np.ndarray, header: dict[str, Any]) -> Image:
    """Create an Image from an array in nibabel's order: x, y, z, then channels or colours."""
    shape = (*values.shape, 1, 1)[:3]
    is_color = values.dtype.names is not None
    if is_color:
        values = structured_to_unstructured(values)[..., :3]
    volume = values.reshape((*shape, -1), order="F")
    return from_volume(volume, affine, header=header | {COLOR: is_color})


def _compare_forms(image: Image, header: Any, path: Path) -> None:
    """Keep a qform that differs from the sform, since ITK-based programs draw masks on it."""
    from nibabel.spatialimages import HeaderDataError

    try:
        qform = scale_affine(header.get_qform(), _read_unit(header))
    except ValueError, HeaderDataError:
        return  # No program can use it.
    ends = [(0, size - 1) for size in (*image.shape, 1)[:3]]
    corners = np.array(list(itertools.product(*ends, [1])))
    distance = np.linalg.norm(corners @ (qform - image.affine).T, axis=1).max()
    if not distance > min(image.spacing) / 2:
        return
    image.header[OTHER_AFFINE] = qform
    # A qform cannot store shear, so for a sheared grid it is only an approximation.
    if not has_shear(get_invertible_affine(image)):
        warnings.warn(
            f"{path}: its qform and sform place it {distance:.3g} mm apart. The sform is used; "
            "programs built on ITK may use the qform.",
            stacklevel=2,
        )


def read_values(file: BinaryIO, proxy: Any, deflated: bool) -> np.ndarray:
    """Read the array of nibabel's `proxy`. nibabel itself does not verify gzip's checksum."""
    end = proxy.offset + math.prod(proxy.shape) * proxy.dtype.itemsize
    if deflated:
        file.seek(0)
        data = decompress_stream(file, end, padded=True)[proxy.offset :]
    else:
        check_stored_size(end, file.seek(0, os.SEEK_END))
        data = np.fromfile(file, dtype=np.uint8, count=end - file.seek(proxy.offset))
    return _scale_values(data, proxy, proxy.shape)


def _iter_volumes(file: BinaryIO, proxy: Any, deflated: bool) -> Iterator[np.ndarray]:
    """Yield the values of `proxy` at each index of its fourth axis."""
    shape, count = proxy.shape[:3], proxy.shape[3]
    if math.prod(proxy.shape[4:]) > 1:  # The channels of one frame are not adjacent in the file.
        yield from np.moveaxis(read_values(file, proxy, deflated), 3, 0)
        return
    file.seek(0)
    size = math.prod(shape) * proxy.dtype.itemsize
    for data in iter_blocks(file, size, count, deflated=deflated, offset=proxy.offset):
        yield _scale_values(data, proxy, shape)


def _scale_values(data: np.ndarray, proxy: Any, shape: tuple[int, ...]) -> np.ndarray:
    from nibabel.volumeutils import apply_read_scaling

    values = data.view(proxy.dtype).reshape(shape, order="F")
    return apply_read_scaling(values, np.float64(proxy.slope), np.float64(proxy.inter))


def _read_unit(header: Any) -> float | None:
    # Not get_xyzt_units, which fails on the unassigned time codes that some programs write.
    return get_unit_length({1: "m", 2: "mm", 3: "um"}.get(int(header["xyzt_units"]) % 8, ""))


def _write_nifti(source: Image | TimeSeries, path: Path) -> None:
    import nibabel

    frames = get_frames(source)
    header = _build_header(source)
    if metadata_text := encode_metadata(source, geometry=False):
        header.extensions.append(nibabel.nifti1.Nifti1Extension(_COMMENT, metadata_text.encode()))
    with ExitStack() as stack:
        stream: Any = stack.enter_context(path.open("wb"))
        if path.name.lower().endswith(".gz"):
            stream = stack.enter_context(gzip.GzipFile("", "wb", 1, stream, mtime=0))
        header.write_to(stream)
        for channel in range(frames[0].n_channels):
            for frame in frames:
                stream.writelines(plane.tobytes() for plane in to_volume(frame).T[channel])


def _build_header(source: Image | TimeSeries) -> Any:
    """Describe the values, with the axes and the geometry of their own file where those apply."""
    import nibabel

    image = get_frames(source)[0]
    stored = image.header.get("nifti")
    shape = (*(*image.shape, 1)[:3], *([len(source)] if isinstance(source, TimeSeries) else []))
    if image.n_channels > 1:
        shape = (*shape, image.n_channels)
    elif isinstance(source, Image):
        shape = image.shape
    needs_nifti2 = isinstance(stored, nibabel.Nifti2Header) or max(shape) > _NIFTI1_MAX_AXIS_SIZE
    header: Any = nibabel.Nifti2Header() if needs_nifti2 else nibabel.Nifti1Header()
    if stored is not None and np.array_equal(
        scale_affine(stored.get_best_affine(), _read_unit(stored)), image.affine
    ):
        has_stored_shape = math.prod(stored.get_data_shape()) == math.prod(shape)
        header.set_data_shape(
            stored.get_data_shape() if has_stored_shape and image.n_channels == 1 else shape
        )
        _copy_geometry(stored, header)
    else:
        header.set_data_shape(shape)
        _set_geometry(get_invertible_affine(image), header)
    set_timing(header, source, stored)
    header.set_data_dtype(image.array.dtype)
    header.set_slope_inter(1, 0)
    return header


def _copy_geometry(source: Any, header: Any) -> None:
    """Copy both forms as stored, and nothing else: the free text may name the patient."""
    for field in source:
        if field.startswith(("qform", "sform", "quatern", "qoffset", "srow", "xyzt_units")):
            header[field] = source[field]
    header["pixdim"][:4] = source["pixdim"][:4]


def _set_geometry(affine: np.ndarray, header: Any) -> None:
    # A qform cannot hold shear, and readers that prefer it would misplace the voxels.
    header.set_qform(affine, code=0 if has_shear(affine) else "scanner")
    header.set_sform(affine, code="scanner")
    header.set_xyzt_units("mm")


nifti = Format((".nii.gz", ".nii"), _read_nifti, _write_nifti, holds_frames=True)
