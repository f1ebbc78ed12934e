"""Read and validate scans. Every scan passes through `as_image`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sksegment import plugins
from sksegment.core import Header, Image, TimeSeries
from sksegment.core._time_series import get_frames

from ._channels import join_channels
from ._format import FormatError, detect_format, wrap_read_errors
from ._formats._dicom._series import TILTED, UNEVEN, detect_series_layout
from ._formats._slices import list_numbered_files, stack_images
from ._frame_axis import apply_frames_option, join_frames, require_single_image
from ._geometry import UNIT, UNPLACED, from_array, to_native_byte_order
from ._label_values import COLOR
from ._limits import MAX_VOXELS, check_size

FilePath = str | os.PathLike[str]


@dataclass(frozen=True)
class DicomSeries:
    """One of several series in a DICOM directory, accepted wherever a scan's path is.

    Parameters
    ----------
    folder : path-like
        The directory, which is searched at any depth.
    series : str, int or None
        The series, as in `read_image`.
    files : tuple of Path, optional
        The files to select it from, such as one patient's in a flat export. The default is all.
    """

    folder: FilePath
    series: str | int | None
    files: tuple[Path, ...] = field(default=(), repr=False)

    def __fspath__(self) -> str:
        return os.fspath(self.folder)

    def __str__(self) -> str:
        return os.fspath(self.folder)


@dataclass(frozen=True)
class Slices:
    """The 2D files of one volume, accepted wherever a scan's path is.

    Parameters
    ----------
    files : tuple of Path
        The slices, in their order.
    """

    files: tuple[Path, ...]

    def __fspath__(self) -> str:
        return os.fspath(self.files[0].parent)

    def __str__(self) -> str:
        return os.fspath(self)


def is_path(obj: Any) -> bool:
    """Return whether an object is a path rather than data.

    Parameters
    ----------
    obj : object
        Anything.

    Returns
    -------
    bool
        Whether it is a string or path-like.
    """
    return isinstance(obj, str | os.PathLike)


def read_image(
    path: FilePath | Sequence[FilePath] | Mapping[str, FilePath],
    *,
    series: str | int | None = None,
    channel_axis: int | None = None,
    frames: bool | None = None,
) -> Image | TimeSeries:
    """Read a scan.

    Parameters
    ----------
    path : path-like, or sequence or mapping of path-like
        A file, or a directory that contains a DICOM series, numbered 2D slices or a Zarr store; or
        one of those for each channel, optionally by name. Channels are resampled to the finest
        one's grid.
    series : str or int, optional
        If a DICOM directory has several series: the UID, number, description or modality of one,
        or a pattern for its description, such as "T2", "t2*tra" or "T2|flair". Case is ignored.
    channel_axis : int, optional
        The axis that holds channels in a file that does not name its axes, such as ``.npy``.
    frames : bool, optional
        Whether the outermost axis is time: the fourth axis, or else the slices. By default it is if
        the file says so. With False, a time axis is read as channels, or as slices in a 2D TIFF,
        HDF5 or Zarr file.

    Returns
    -------
    Image or TimeSeries
        The values, with their geometry in RAS+ millimetres.

    Raises
    ------
    FileNotFoundError
        If `path` does not exist.
    ValueError
        If a file is damaged, too large or in an unknown format, the series is ambiguous, or the
        channels' grids do not match.
    ImportError
        If the format needs an optional library that is not installed.
    """
    if not isinstance(path, str | os.PathLike):
        sources = path.values() if isinstance(path, Mapping) else path
        channels = [
            read_image(item, series=series, channel_axis=channel_axis, frames=frames)
            for item in sources
        ]
        return _join_channel_files(channels, list(path) if isinstance(path, Mapping) else None)
    file = Path(path)
    if files := list_slice_files(path):
        first = as_image(files[0], channel_axis)
        with wrap_read_errors(file):
            check_size((len(files), *first.array.shape))
        others = [as_image(other, channel_axis) for other in files[1:]]
        volume = finalize_image(stack_images([first, *others]), file)
        volume.header[Header.GREY_AS_COLOUR] = first.header.get(Header.GREY_AS_COLOUR, False)
        return apply_frames_option(volume, frames)
    selection = _as_dicom_series(path)
    series = selection.series if series is None else series
    name = detect_format(file)
    read = plugins.load("formats", name).read
    with wrap_read_errors(file):
        if read is None:
            raise FormatError(f"the format {name} holds no scans; read it as labels.")
        options: dict[str, Any] = {
            "dicom": {"series": series, "frames": bool(frames), "files": selection.files},
            "nifti": {"frames": bool(frames)},
        }
        stored = read(file, **options.get(name, {}))
    if not isinstance(stored, Image | TimeSeries):
        stored = _from_bare_array(stored, channel_axis, frames, str(file))
    finalize = partial(
        _finalize_scan, path=file, is_gray=all(map(_is_gray_rgb, get_frames(stored)))
    )
    stored = stored.map_frames(finalize) if isinstance(stored, TimeSeries) else finalize(stored)
    return apply_frames_option(stored, frames)


def _join_channel_files(
    channels: list[Image | TimeSeries], names: list[str] | None
) -> Image | TimeSeries:
    """Join the files frame by frame if all have the same frames, and else all as channels."""

    def join_images(images: Sequence[Image]) -> Image:
        image = join_channels(images)
        if names is not None:
            image.channel_names = tuple(
                name if channel.n_channels == 1 else f"{name}_{index}"
                for name, channel in zip(names, images, strict=True)
                for index in range(channel.n_channels)
            )
        return image

    series_list = [channel for channel in channels if isinstance(channel, TimeSeries)]
    if len(series_list) == len(channels) and len(set(map(len, series_list))) == 1:
        return TimeSeries(map(join_images, zip(*series_list, strict=True)))
    return join_images([c if isinstance(c, Image) else join_frames(c) for c in channels])


def _from_bare_array(
    array: Any, channel_axis: int | None, frames: bool | None, name: str | None = None
) -> Image | TimeSeries:
    """Wrap values that have no geometry. With `frames`, their first axis is time."""
    if not frames or np.ndim(array) - (channel_axis is not None) < 3:
        return from_array(array, channel_axis, name)
    if channel_axis is not None:
        array, channel_axis = np.moveaxis(array, channel_axis, -1), -1
    return TimeSeries(from_array(values, channel_axis, name) for values in array)


def _as_dicom_series(source: FilePath) -> DicomSeries:
    return source if isinstance(source, DicomSeries) else DicomSeries(source, None)


def list_slice_files(source: FilePath) -> list[Path]:
    """List the files of a volume with one file per slice; empty for any other source."""
    if isinstance(source, Slices):
        return list(source.files)
    if _as_dicom_series(source).files:
        return []
    is_directory = Path(source).is_dir() and detect_format(Path(source)) == "dicom"
    return list_numbered_files(Path(source)) if is_directory else []


def get_result_format(source: FilePath, attribute: str) -> str:
    """Return a scan's default result format. `attribute` names a field of `Format`."""
    if list_slice_files(source):
        return "tiff"
    source_format = detect_format(Path(source))
    if source_format == "dicom":
        selection = _as_dicom_series(source)
        layout = detect_series_layout(selection.files or Path(source), selection.series)
        # NIfTI cannot store uneven slices, and ITK-based programs reject one with shear.
        if layout == UNEVEN and attribute == "mask_format":
            return "seg"
        if layout == TILTED:
            return "nrrd"
    return getattr(plugins.load("formats", source_format), attribute) or source_format


def finalize_image(image: Image, path: Path) -> Image:
    """Set the name and geometry flags of a reader's result, and use native byte order."""
    image.name = str(path)
    image.array = to_native_byte_order(image.array)
    image.header[Header.FROM_FILE] = True
    if UNPLACED in image.header:
        image.has_orientation = False
        # Formats that require a spacing store 1, with no unit, if it is unknown.
        image.has_spacing = bool(image.header.get(UNIT)) or any(s != 1 for s in image.spacing)
    return image


def _is_gray_rgb(image: Image) -> bool:
    if not image.header.get(COLOR) or image.n_channels != 3 or Header.NOTED in image.header:
        return False
    red, green, blue = image.channels
    return np.array_equal(red, green) and np.array_equal(red, blue)


def _finalize_scan(image: Image, path: Path, is_gray: bool) -> Image:
    image = finalize_image(image, path)
    if not is_gray:
        return image
    gray = image.with_array(image.channels[0].copy(order="K"), image.label_names)
    gray.header |= {COLOR: False, Header.GREY_AS_COLOUR: True}
    return gray


def as_image(obj: Any, channel_axis: int | None = None) -> Image:
    """Convert any accepted form of a scan to one Image.

    Parameters
    ----------
    obj : Image, path-like, sequence or mapping of path-like, or array-like
        The scan. An Image is returned as it is. A file is read with ``frames=False``.
    channel_axis : int, optional
        The axis that holds channels in a bare array or a ``.npy`` file.

    Returns
    -------
    Image
        The scan. A bare array has no spacing or orientation.

    Raises
    ------
    ValueError
        If the scan has more than `MAX_VOXELS` values or is a TimeSeries, or as in `read_image`.

    Examples
    --------
    >>> import numpy as np
    >>> as_image(np.zeros((4, 5, 3)), channel_axis=-1)
    Image(shape=(4, 5), spacing=(1, 1), n_channels=3, dtype=float64)
    """
    return require_single_image(as_scan(require_single_image(obj), channel_axis, frames=False))


def as_scan(
    obj: Any, channel_axis: int | None = None, frames: bool | None = None
) -> Image | TimeSeries:
    """Convert a scan as `as_image` does, but keep its time axis; `frames` is as in `read_image`."""
    is_list = isinstance(obj, list | tuple) and obj and all(map(is_path, obj))
    if is_path(obj) or is_list or isinstance(obj, Mapping):
        return read_image(obj, channel_axis=channel_axis, frames=frames)
    if not isinstance(obj, Image | TimeSeries):
        obj = _from_bare_array(obj, channel_axis, frames)
    if isinstance(obj, Image) and obj.array.size > MAX_VOXELS:
        raise ValueError(
            f"{obj.title} has shape {obj.array.shape}, over the limit of {MAX_VOXELS:,} "
            "voxels; crop or downsample it."
        )
    return (
        obj
        if isinstance(obj, Image) and obj.frame is not None
        else apply_frames_option(obj, frames)
    )
