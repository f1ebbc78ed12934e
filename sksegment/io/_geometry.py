"""Units, coordinate conventions and the keys of ``Image.header`` that all formats share."""

import copy
import json
from typing import Any

import numpy as np

from sksegment.core import Header, Image, TimeSeries
from sksegment.core._time_series import get_frames

from ._format import FormatError

#: Header key, set if a file has no world coordinates. The value is its axis order.
UNPLACED = "unplaced"
#: Slices, rows, columns, as in PNG and TIFF: the reverse of NIfTI, NRRD, MetaImage and DICOM.
RASTER_AXES = "picture"
#: The axis order of the paired scan or mask, as for a bare array.
ARRAY_AXES = "array"
#: Header key: the file's unit of length in millimetres, or None if it specifies none.
UNIT = "unit"
#: Header key: the number of axes in the file, which distinguishes (x, y) from (x, y, 1).
STORED_AXES = "stored_axes"
#: Header key: a second, conflicting affine in the file, which other programs use.
OTHER_AFFINE = "other_affine"
#: Header key: an OME-Zarr image's scale, translation and unit in mm or None, by spatial axis.
OME_GRID = "ome_grid"
#: Header key: the orientation tag by which a raster image was rotated or flipped when read.
ROTATED = "rotated"
#: Header key, set if a volume had no orientation until `write_image` stored it as RAS+.
SAVED_ARRAY = "saved_array"
#: Metadata key, set if a format required a spacing, but the scan's file specified none.
NO_SPACING = "no_spacing"

#: Converts between the LPS+ of DICOM and ITK and the RAS+ of `Image`, either way.
FLIP_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])

_GEOMETRY_FLAGS = ("has_spacing", "has_orientation")
_MILLIMETERS_PER_UNIT = {
    **dict.fromkeys(["m", "meter", "metre"], 1e3),
    **dict.fromkeys(["cm", "centimeter", "centimetre"], 10.0),
    **dict.fromkeys(["mm", "millimeter", "millimetre"], 1.0),
    **dict.fromkeys(["um", "\u03bcm", "\\u00b5m", "micron", "micrometer", "micrometre"], 1e-3),
    **dict.fromkeys(["nm", "nanometer", "nanometre"], 1e-6),
    **dict.fromkeys(["\u00e5", "angstrom"], 1e-7),
    **dict.fromkeys(["in", "inch", "inche"], 25.4),
}


def get_unit_length(unit: str) -> float | None:
    """Return the length of `unit` in millimetres, or None if the name means "no unit"."""
    name = unit.strip().casefold().removesuffix("s")
    if name in ("", "unknown", "pixel", "px", "none", "???", "reference frame"):
        return None
    if name not in _MILLIMETERS_PER_UNIT:
        raise FormatError(f"its unit of length, {unit!r}, is unknown; save it in mm or microns.")
    return _MILLIMETERS_PER_UNIT[name]


def scale_affine(affine: np.ndarray, factor: float | None) -> np.ndarray:
    """Express an affine in a unit that is `factor` times smaller."""
    return np.diag([*[factor or 1.0] * 3, 1.0]) @ affine


def get_invertible_affine(image: Image) -> np.ndarray:
    """Return an invertible affine: a 2D image's third axis may be missing."""
    affine = image.affine.copy()
    if np.linalg.matrix_rank(affine[:3, :3]) < 3:
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = normal / np.linalg.norm(normal)
    return affine


def blank(image: Image) -> Image:
    """Return an image on the same grid, with zeros that take no memory.

    Parameters
    ----------
    image : Image
        Any image.

    Returns
    -------
    Image
        One with its shape, affine, name and header.
    """
    return image.with_array(np.broadcast_to(np.uint8(0), image.shape))


def from_volume(array: np.ndarray, affine: np.ndarray, **attributes: Any) -> Image:
    """Create an Image from an (x, y, z, channels) array, squeezing a single slice or channel."""
    attributes["header"] = {Header.COLUMNS_FIRST: True, **attributes.get("header", {})}
    if array.shape[2] == 1:
        array = array[:, :, 0]
    if array.shape[-1] == 1:
        return Image(array[..., 0], affine=affine, **attributes)
    return Image(array, affine=affine, channel_axis=-1, **attributes)


def from_array(array: Any, channel_axis: int | None = None, name: str | None = None) -> Image:
    """Wrap values that have no geometry, dropping spatial axes of length 1 from the end."""
    values = to_native_byte_order(np.asarray(array))
    if channel_axis is not None:
        values, channel_axis = np.moveaxis(values, channel_axis, -1), -1
    while (last := values.ndim - 1 - (channel_axis is not None)) >= 2 and values.shape[last] == 1:
        values = values.squeeze(last)
    return Image(values, channel_axis=channel_axis, name=name, header={UNPLACED: ARRAY_AXES})


def to_native_byte_order(array: np.ndarray) -> np.ndarray:
    """Return `array` in native byte order, which numba and torch require."""
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def to_volume(image: Image) -> np.ndarray:
    """View an image's values as (x, y, z, channels)."""
    return image.array.reshape(*image.shape, *[1] * (3 - image.ndim), image.n_channels)


def to_raster_axes(image: Image) -> Image:
    """Order an image's axes as raster viewers expect them: (slices,) rows, columns."""
    return _transpose_axes(image) if image.header.get(Header.COLUMNS_FIRST) else image


def _transpose_axes(image: Image) -> Image:
    order = [*reversed(range(image.ndim)), *range(image.ndim, 4)]
    result = copy.copy(image)
    result.array = image.array.swapaxes(0, image.ndim - 1)
    result.affine = image.affine[:, order]
    result.header = image.header | {
        Header.COLUMNS_FIRST: not image.header.get(Header.COLUMNS_FIRST)
    }
    return result


def has_shear(affine: np.ndarray) -> bool:
    """Return whether an affine's axes are not at right angles, as with a tilted gantry."""
    axes = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    return not np.allclose(axes.T @ axes, np.eye(3), atol=1e-4)


def to_itk(image: Image, *, volume: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Return values as (channels, x, y[, z]) and the LPS affine, in 2D only if nothing is lost."""
    values, affine = (
        np.moveaxis(to_volume(image), -1, 0),
        FLIP_LPS @ get_invertible_affine(image) + 0.0,
    )
    stored_ndim = image.header.get(STORED_AXES, 2 if affine[:3, 2].tolist() == [0, 0, 1] else 3)
    is_planar = image.ndim == stored_ndim == 2 and not affine[2, [0, 1, 3]].any()
    return values[..., 0] if is_planar and not volume else values, affine


def describe_grid(image: Image) -> str:
    """Format a grid's shape, spacing, orientation and origin for a message."""
    from nibabel import aff2axcodes

    spacing = "x".join(f"{step:.6g}" for step in image.spacing)
    origin = ", ".join(f"{value + 0:.6g}" for value in image.affine[:3, 3])
    axes = "".join(code or "?" for code in aff2axcodes(image.affine)[: image.ndim])
    return f"shape {image.shape}, spacing {spacing} mm, axes {axes}, origin ({origin})"


def is_saved_array(image: Image) -> bool:
    """Return whether a format that requires an orientation would store only a default one."""
    return image.ndim == 3 and (not image.has_orientation or SAVED_ARRAY in image.header)


def lacks_file_spacing(image: Image) -> bool:
    """Return whether an image comes from a file that specifies no spacing."""
    return bool(image.header.get(Header.FROM_FILE)) and not image.has_spacing


def clear_default_spacing(image: Image) -> None:
    """Mark a spacing of 1 as unknown. Any other was set by an editor that kept `NO_SPACING`."""
    if np.allclose(image.spacing, 1):
        image.has_spacing = False


def encode_metadata(source: Image | TimeSeries, *, geometry: bool) -> str:
    """Encode what a format has no field for: names, frame times and, with `geometry`, affine."""
    image = get_frames(source)[0]
    metadata: dict[str, Any] = {}
    if isinstance(source, TimeSeries):
        metadata["frames"] = len(source)
        metadata["frame_times"] = None if source.times is None else source.times.tolist()
    if image.label_names:
        metadata["label_names"] = {int(value): name for value, name in image.label_names.items()}
    if image.slice_positions is not None:
        metadata["slice_positions"] = image.slice_positions.tolist()
    if geometry and UNPLACED not in image.header:
        metadata |= {"shape": image.shape, "affine": image.affine.tolist()}
        metadata |= {key: False for key in _GEOMETRY_FLAGS if not getattr(image, key)}
    if not geometry and is_saved_array(image):
        metadata[SAVED_ARRAY] = True
    if not geometry and lacks_file_spacing(image):
        metadata[NO_SPACING] = True
    if geometry and image.header.get(ROTATED):
        metadata[ROTATED] = image.header[ROTATED]
    if geometry and image.header.get(Header.COLUMNS_FIRST):
        metadata[Header.COLUMNS_FIRST] = True
    return json.dumps({"sksegment": metadata}) if metadata else ""


def decode_metadata(text: str | bytes) -> dict[str, Any]:
    """Parse what `encode_metadata` encoded; empty for any other text."""
    text = text.decode("latin-1") if isinstance(text, bytes) else text
    return json.loads(text.rstrip("\0"))["sksegment"] if text.startswith('{"sksegment":') else {}


def apply_metadata(image: Image, text: str | bytes) -> Image:
    """Restore what `encode_metadata` encoded. Any other text is ignored."""
    if not (metadata := decode_metadata(text)):
        return image
    image.label_names = {int(k): str(name) for k, name in metadata.get("label_names", {}).items()}
    if metadata.get(SAVED_ARRAY):
        image.header[SAVED_ARRAY] = True
    if metadata.get(NO_SPACING):
        clear_default_spacing(image)
    if ROTATED in metadata:
        image.header[ROTATED] = int(metadata[ROTATED])
    if metadata.keys() & {Header.COLUMNS_FIRST, "affine"}:
        image.header.pop(Header.FORMAT_1_AFFINE, None)
    if metadata.get(Header.COLUMNS_FIRST):
        image = _transpose_axes(image)
        image.header[UNPLACED] = ARRAY_AXES
    if np.shape(metadata.get("slice_positions", 0)) == image.shape[2:] != ():
        image.slice_positions = np.array(metadata["slice_positions"], dtype=float)
    # An editor may have cropped the image and kept the metadata.
    if tuple(metadata.get("shape", ())) == image.shape and UNPLACED in image.header:
        image.affine = Image(image.channels[0], affine=metadata["affine"]).affine
        image.header[Header.NOTED] = image.header.pop(UNPLACED)
        image.header.pop(Header.NO_SLICE_SPACING, None)
        for key in _GEOMETRY_FLAGS:
            setattr(image, key, bool(metadata.get(key, True)))
    return image
