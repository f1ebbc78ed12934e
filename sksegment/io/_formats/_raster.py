"""PNG, JPEG and the other 2D raster formats that Pillow reads."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from sksegment.core import Image, require

from .._format import Format, FormatError
from .._geometry import (
    RASTER_AXES,
    ROTATED,
    UNPLACED,
    apply_metadata,
    encode_metadata,
    to_raster_axes,
)
from .._label_values import (
    COLOR,
    LOSSY,
    PALETTE,
    decode_colors,
    find_unique_values,
    format_color_name,
)
from ._alpha import apply_mask_alpha

_METADATA_KEY = "sksegment"
#: Pillow's names for the still raster formats that it decodes itself, and their suffixes.
_OTHER_SUFFIXES = {
    "AVIF": ".avif",
    "BMP": ".bmp",
    "DDS": ".dds",
    "DIB": ".dib",
    "FITS": ".fits .fit",
    "GIF": ".gif",
    "IM": ".im",
    "JPEG2000": ".jp2 .j2k .j2c .jpc .jpf .jpx",
    "MSP": ".msp",
    "PCX": ".pcx",
    "PPM": ".pgm .pbm .ppm .pnm .pfm",
    "PSD": ".psd",
    "QOI": ".qoi",
    "SGI": ".sgi .rgb .rgba .bw",
    "SUN": ".ras",
    "TGA": ".tga",
    "WEBP": ".webp",
    "XBM": ".xbm",
    "XPM": ".xpm",
}
#: The start of a JPEG 2000 codestream, and the offset from it of the first bit depth.
_JPEG2000_START, _JPEG2000_DEPTH_OFFSET = b"\xff\x4f\xff\x51", 42
_LOSSY_FORMATS = ("JPEG", "MPO", "AVIF")
#: Formats whose further frames are previews or layers of the first.
_SINGLE_IMAGE_FORMATS = ("MPO", "PSD")


def _read_raster(path: Path, *, mask: bool = False) -> Image:
    import PIL.ExifTags
    import PIL.ImageOps

    with _open_raster(path) as raster:
        raster.verify()  # Decoding skips the checksums.
    with _open_raster(path) as raster:
        if raster.format not in _SINGLE_IMAGE_FORMATS and getattr(raster, "n_frames", 1) > 1:
            raise FormatError("it is an animation; save the frames as a TIFF stack.")
        palette: dict[int, tuple[int, ...]] = {}
        values, orientation = _read_unscaled_values(raster, path), 1
        if values is None:
            # Viewers and labelling tools show a photograph upright.
            orientation = raster.getexif().get(PIL.ExifTags.Base.Orientation, 1)
            PIL.ImageOps.exif_transpose(raster, in_place=True)
            values, palette = _read_mask_values(raster) if mask else (_read_scan_values(raster), {})
        metadata_text, lossy = raster.info.get(_METADATA_KEY, ""), raster.format in _LOSSY_FORMATS
    values = values.astype(np.uint8) if values.dtype == bool else values
    if values.ndim == 3:
        values = remove_alpha(values, mask)
    header = {UNPLACED: RASTER_AXES, LOSSY: lossy, COLOR: values.ndim == 3, PALETTE: palette}
    if orientation in range(2, 9):
        header[ROTATED] = orientation
    image = Image(values, channel_axis=-1 if values.ndim == 3 else None, header=header)
    return apply_metadata(image, metadata_text)


def _open_raster(path: Path) -> Any:
    """Open an image by its content, since many have the suffix of another format."""
    import PIL.Image

    PIL.Image.init()
    names = [name for name in ("PNG", "JPEG", *_OTHER_SUFFIXES) if name in PIL.Image.OPEN]
    try:
        return PIL.Image.open(path, formats=names)
    except PIL.Image.DecompressionBombError as error:
        raise FormatError(f"{error} Crop or downsample it.") from error


def _read_unscaled_values(raster: Any, path: Path) -> np.ndarray | None:
    """Return the stored values if Pillow would rescale them to 8 or 16 bits; otherwise None."""
    if raster.format == "PPM" and raster.tile[0].codec_name != "raw" and raster.mode != "1":
        return _read_netpbm_values(raster, path)
    if raster.format == "PNG" and raster.tile[0].args in ("RGB;16B", "RGBA;16B", "LA;16B"):
        codecs = require("imagecodecs", "Reading 16-bit colour PNG files")
        return codecs.png_decode(path.read_bytes())
    if raster.format not in ("JPEG2000", "SGI", "AVIF"):
        return None
    data = path.read_bytes()
    if raster.format == "JPEG2000":
        bit_depth = (data[data.index(_JPEG2000_START) + _JPEG2000_DEPTH_OFFSET] & 0x7F) + 1
        if bit_depth == 8 or (bit_depth, raster.mode) == (16, "I;16"):
            return None
        return require("imagecodecs", f"Reading {bit_depth}-bit JPEG 2000").jpeg2k_decode(data)
    # SGI has the bytes of a value in its fourth byte, and AVIF a flag in its codec's box.
    if data[3] > 1 if raster.format == "SGI" else data[data.index(b"av1C") + 6] & 0x40:
        raise FormatError("it has more than 8 bits for each value; save it as TIFF or PNG.")
    return None


def _read_netpbm_values(raster: Any, path: Path) -> np.ndarray:
    tile, shape = raster.tile[0], (raster.height, raster.width, len(raster.getbands()))
    dtype, data = np.dtype("u2" if tile.args[-1] > 255 else "u1"), path.read_bytes()[tile.offset :]
    if tile.codec_name == "ppm_plain":
        values = np.fromstring(re.sub(rb"#[^\r\n]*", b"", data), int, sep=" ")
    else:
        values = np.frombuffer(data, dtype.newbyteorder(">"), math.prod(shape))
    return values.astype(dtype).reshape(shape if shape[2] > 1 else shape[:2])


def _read_scan_values(raster: Any) -> np.ndarray:
    if raster.mode not in ("P", "PA", "CMYK", "YCbCr"):
        return np.array(raster)
    rgb = np.array(raster.convert("RGBA"))[..., :3]
    return rgb[..., 0] if raster.mode == "P" and (rgb == rgb[..., :1]).all() else rgb


def _read_mask_values(raster: Any) -> tuple[np.ndarray, dict[int, tuple[int, ...]]]:
    """Return a mask's values and, if they are indices, the colours of those in use."""
    if raster.mode in ("L", "RGB") and raster.has_transparency_data:
        return np.array(raster.convert(raster.mode + "A")), {}
    if raster.mode != "P":
        return _read_scan_values(raster), {}
    indices, rgba = np.array(raster), np.array(raster.convert("RGBA"))
    is_erased = rgba[..., 3] == 0
    if indices[is_erased].any():
        if not indices[~is_erased].all():
            return rgba, {}
        indices[is_erased] = 0
    colors = raster.getpalette() or []
    palette = {i: tuple(colors[3 * i : 3 * i + 3]) for i in find_unique_values(indices).tolist()}
    if raster.format == "GIF" and (rgba[..., :3] == rgba[..., :1]).all():
        # A GIF has no other way to hold grey levels, and its writers renumber the indices.
        return np.where(is_erased, 0, rgba[..., 0]), {}
    return indices, palette


def remove_alpha(values: np.ndarray, mask: bool) -> np.ndarray:
    """Drop the last of two or four channels. In a mask, transparent pixels are background."""
    if values.shape[-1] not in (2, 4):
        return values
    if mask:
        return apply_mask_alpha(values)
    return values[..., 0] if values.shape[-1] == 2 else values[..., :3]


def _read_labels(path: Path, like: Image | None) -> Image:
    return _read_raster(path, mask=True)


def _write_png(image: Image, path: Path) -> None:
    import PIL.Image
    import PIL.PngImagePlugin

    metadata_text = encode_metadata(image, geometry=True)
    image = to_raster_axes(image)
    values = image.array if image.n_channels > 1 else image.channels[0]
    value_limit = {1: 2**24, 3: 2**8}.get(image.n_channels, 0)
    if (
        image.ndim != 2
        or values.dtype.kind == "f"
        or values.min() < 0
        or values.max() >= value_limit
    ):
        raise FormatError(
            f"PNG holds 2D grey or RGB integers from 0 up, not {image!r} with values from "
            f"{values.min()} to {values.max()}; write it as TIFF or NIfTI."
        )
    is_colored = any(
        0 <= value < value_limit and name == format_color_name(value)
        for value, name in image.label_names.items()
    )
    if image.n_channels == 1 and (is_colored or values.max() >= 2**16):
        values = decode_colors(values)
    is_16_bit = values.ndim == 2 and (values.dtype == np.uint16 or values.max() > 255)
    info = PIL.PngImagePlugin.PngInfo()
    if metadata_text:
        info.add_text(_METADATA_KEY, metadata_text)
    raster = PIL.Image.fromarray(values.astype(np.uint16 if is_16_bit else np.uint8))
    raster.save(path, "PNG", pnginfo=info)


png = Format((".png",), _read_raster, _write_png, _read_labels, probabilities_format="npy")
jpeg = Format((".jpg", ".jpeg", ".jfif", ".jpe"), _read_raster, None, _read_labels, "png", "npy")
other_rasters = Format(
    tuple(" ".join(_OTHER_SUFFIXES.values()).split()),
    _read_raster,
    None,
    _read_labels,
    "png",
    "npy",
)
