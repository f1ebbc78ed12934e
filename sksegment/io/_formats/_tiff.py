"""Plain, ImageJ and OME TIFF, and Aperio slides, through tifffile."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sksegment.core import Header, Image, TimeSeries, require
from sksegment.core._time_series import get_frames

from .._format import Format, FormatError
from .._geometry import ROTATED, UNIT, apply_metadata, encode_metadata, to_raster_axes
from .._label_values import COLOR, LOSSY, PALETTE, find_unique_values
from .._limits import check_size, check_stored_size
from .._timing import compute_frame_interval
from ._axes import from_raster_array, get_spacing_by_axis, read_named_axes, set_channel_names
from ._raster import remove_alpha
from ._tiff_frames import PagedArray, read_frame_times, rename_time_axis
from ._tiff_metadata import apply_calibration, read_channel_names
from ._tiff_spacing import read_format_1_spacing, read_spacing

_METADATA_TAG = 65123  # In the range that TIFF leaves for private use.
_JPEG = (6, 7)
_WHITE_IS_ZERO = 0
_PALETTE = 3
_RGB_OR_YCBCR = (2, 6)
#: The maximum ratio of each compression: none, LZW, deflate by its two codes, and PackBits.
_MAX_COMPRESSION_RATIOS = {1: 1, 5: 4096, 8: 1032, 32946: 1032, 32773: 64}
#: By Orientation, whether to flip the stored rows (0) and columns (1); from 5 on they then swap.
_FLIPS = {2: [1], 3: [0, 1], 4: [0], 5: [], 6: [0], 7: [0, 1], 8: [1]}


@contextmanager
def _raise_on_logged_errors() -> Iterator[None]:
    """Raise where tifffile only logs a truncated stack, and returns zeros or fewer pages."""
    messages: list[str] = []
    thread, logger = threading.get_ident(), logging.getLogger("tifffile")

    def filter_record(record: logging.LogRecord) -> bool:
        if record.thread != thread:
            return True
        text = record.getMessage()
        about_pages = "missing" in text or "failed to" in text or "invalid offset" in text
        if "TiffTag" not in text and (record.levelno >= logging.ERROR or about_pages):
            messages.append(text)
        return False

    logger.addFilter(filter_record)
    try:
        yield
    finally:
        logger.removeFilter(filter_record)
    if messages:
        raise ValueError(messages[0])


def _read_tiff(path: Path, *, mask: bool = False, like: Image | None = None) -> Image | TimeSeries:
    tifffile = require("tifffile", "Reading TIFF files")
    with tifffile.TiffFile(path) as file:
        array, axes, page = _open_stack(file)
        spacings, unit = read_spacing(file, page, path)
        format_1_spacing = read_format_1_spacing(file, page)
        metadata_text = str(page.tags.valueof(_METADATA_TAG, ""))
        channel_names = read_channel_names(file)

        def to_image(values: np.ndarray) -> Image:
            header: dict[str, Any] = {UNIT: unit, LOSSY: page.compression in _JPEG}
            # tifffile reports 3 or 4 slices as samples; `align_to_grid` corrects that.
            is_stack = like is not None and like.ndim == values.ndim == 3
            if "C" not in axes and not is_stack:
                header[COLOR] = page.photometric in _RGB_OR_YCBCR
                if any(sample in (1, 2) for sample in page.extrasamples):
                    values = remove_alpha(values, mask).reshape(*values.shape[:-1], -1)
            image = from_raster_array(values, spacings, header)
            diagonal = [*format_1_spacing[-image.ndim :], 1.0, 1.0][:4]
            image.header[Header.FORMAT_1_AFFINE] = np.diag(diagonal)
            image = _apply_orientation(image, int(page.tags.valueof("Orientation", 1)))
            # An ImageJ lookup table only affects the display, not the values.
            if mask or not file.is_imagej:
                image = _apply_photometric(image, page, mask)
            if (calibrated := apply_calibration(image.array, file, mask=mask)) is not image.array:
                image = _with_display_values(image, calibrated)
                image.header[COLOR] = False
            return apply_metadata(set_channel_names(image, channel_names), metadata_text)

        make_times = partial(read_frame_times, file)
        axes = rename_time_axis(file, axes)
        with _raise_on_logged_errors():
            return read_named_axes(array, axes, to_image, make_times, metadata_text)


def _apply_photometric(image: Image, page: Any, mask: bool) -> Image:
    """Apply a palette or white-is-zero to a scan, or record the palette of a mask."""
    colors = page.colormap if page.photometric == _PALETTE else None
    if colors is not None and image.n_channels == 1:
        table = (colors.T >> 8 if colors.max() > 255 else colors.T).astype(np.uint8)
        if not mask:
            return _with_display_values(image, table[image.array])
        used = find_unique_values(image.array).tolist()
        image.header[PALETTE] = {index: tuple(table[index].tolist()) for index in used}
    elif not mask and page.photometric == _WHITE_IS_ZERO and image.array.dtype.kind == "u":
        return _with_display_values(image, 2**page.bitspersample - 1 - image.array)
    return image


def _open_stack(file: Any) -> tuple[Any, str, Any]:
    """Return an indexable array of the values, the names of their axes and the first page."""
    with _raise_on_logged_errors():
        series_list = [series for series in file.series if not series.keyframe.is_reduced]
    if file.is_svs:  # The others are the slide's thumbnail, label and overview.
        series_list = series_list[:1]
    first, page = series_list[0], series_list[0].keyframe
    axes, shape = first.axes, first.shape
    if len(series_list) > 1:
        # A stack that was saved page by page.
        if file.is_ome or axes not in ("YX", "YXS") or any(p.shape != shape for p in series_list):
            raise FormatError(f"it holds {len(series_list)} images; save each in its own file.")
        axes, shape = "Z" + axes, (len(series_list), *shape)
    check_size(shape)
    claimed = (file.imagej_metadata or {}).get("images", 0)
    if claimed * page.size > first.size:
        raise FormatError(f"it lacks some of its {claimed} pages; copy or export it again.")
    if page.compression in _MAX_COMPRESSION_RATIOS and not first.is_multifile:
        required_bytes = first.size * page.bitspersample // 8
        check_stored_size(
            required_bytes // _MAX_COMPRESSION_RATIOS[page.compression], file.filehandle.size
        )
    with _raise_on_logged_errors():
        if len(series_list) > 1:
            return np.stack([series.asarray() for series in series_list]), axes, page
        is_paged = "T" in axes and len(first) > 1 and len(first) * page.size == first.size
        return PagedArray(first) if is_paged else first.asarray().reshape(shape), axes, page


def _apply_orientation(image: Image, orientation: int) -> Image:
    """Flip and transpose an image according to its Orientation tag."""
    if orientation not in _FLIPS:
        return image
    image.header[ROTATED] = orientation
    rows, columns = image.ndim - 2, image.ndim - 1
    flips = [rows + axis for axis in _FLIPS[orientation]]
    stored_affine = image.header[Header.FORMAT_1_AFFINE]
    stored_affine[:, flips] *= -1
    image.array = np.flip(image.array, tuple(flips))
    if orientation > 4:
        image.array = image.array.swapaxes(rows, columns)
        stored_affine[:, [rows, columns]] = stored_affine[:, [columns, rows]]
        image.affine[[rows, columns], [rows, columns]] = image.spacing[:-3:-1]
    return image


def _with_display_values(image: Image, values: np.ndarray) -> Image:
    shown = image.with_array(values)
    shown.header |= {COLOR: shown.n_channels == 3, Header.FORMAT_1_VALUES: image.array}
    return shown


def _read_labels(path: Path, like: Image | None) -> Image | TimeSeries:
    return _read_tiff(path, mask=True, like=like)


def _write_tiff(source: Image | TimeSeries, path: Path) -> None:
    tifffile = require("tifffile", "Writing TIFF files")
    metadata_text = encode_metadata(source, geometry=True)
    image = to_raster_axes(get_frames(source)[0])
    rgb = image.header.get(COLOR) and image.n_channels == 3 and image.array.dtype == np.uint8
    axes = "ZYXS"[3 - image.ndim :] if rgb else "ZCYX"[3 - image.ndim :]

    def get_values(frame: Image) -> np.ndarray:
        values = to_raster_axes(frame).array.reshape(*image.shape, -1)
        return values if rgb else np.moveaxis(values, -1, -3)

    values = get_values(get_frames(source)[0])
    if values.dtype.itemsize == 8 and values.dtype.kind != "f":
        raise FormatError("TIFF viewers do not read 64-bit integers; write it as NIfTI or NRRD.")
    ome = ".ome." in path.name.lower() or values.dtype.char not in "BHhf"
    spacings, microns = get_spacing_by_axis(image)
    metadata: dict[str, Any] = {"axes": axes}
    if ome:
        for axis, step in spacings.items():
            metadata[f"PhysicalSize{axis}"] = float(step)
            metadata[f"PhysicalSize{axis}Unit"] = "\u00b5m" if microns else "mm"
    elif spacings:
        slice_spacing = spacings.get("Z", spacings["X"])  # ImageJ has no unknown one.
        metadata |= {"unit": "micron" if microns else "mm", "spacing": float(slice_spacing)}
    data: Any = values
    shape = values.shape
    if isinstance(source, TimeSeries):
        page_shape = shape[-3 if rgb else -2 :]
        data = (page for frame in source for page in get_values(frame).reshape(-1, *page_shape))
        shape, metadata["axes"] = (len(source), *shape), "T" + axes
        if image.ndim == 2:
            metadata.pop("spacing", None)
        if interval := compute_frame_interval(source.times):
            metadata["TimeIncrement" if ome else "finterval"] = interval
    tifffile.imwrite(
        path,
        data,
        shape=shape,
        dtype=values.dtype,
        ome=ome,
        imagej=not ome,
        photometric="rgb" if rgb else "minisblack",
        resolution=(1 / spacings.get("X", 1), 1 / spacings.get("Y", 1)),
        resolutionunit="none",
        compression="zlib",
        metadata=metadata,
        extratags=[(_METADATA_TAG, "s", 0, metadata_text, True)] if metadata_text else [],
    )


tiff = Format(
    (".tif", ".tiff", ".ome.tif", ".ome.tiff"),
    _read_tiff,
    _write_tiff,
    _read_labels,
    holds_frames=True,
)
aperio = Format((".svs",), _read_tiff, mask_format="tiff", probabilities_format="tiff")
