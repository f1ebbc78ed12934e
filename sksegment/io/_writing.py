"""Write images, and choose where a scan's results go."""

import shutil
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sksegment import plugins
from sksegment.core import Image, Segmentation, TimeSeries, smallest_type
from sksegment.core._time_series import get_frames

from ._atomic import atomic_write
from ._format import Format, FormatError, known_suffixes, split_name
from ._formats._dicom._append import append_to_rtstruct
from ._images import FilePath, as_scan, get_result_format, is_path
from ._labels._sources import is_dicom
from ._labels._structure_files import MANIFEST, make_file_names, read_manifest, write_manifest
from ._pairing._names import PROBABILITIES_SUFFIX
from ._pairing._sources import case_name, first_path
from ._structure_names import as_mask, describe_structures


def write_image(image: Image | TimeSeries, path: FilePath, *, format: str | None = None) -> None:
    """Write a scan, a mask or probabilities atomically.

    Parameters
    ----------
    image : Image or TimeSeries
        The values. A result of ``scan.with_array`` is written on that scan's own grid.
        Structures that overlap are written as by `write_labels`.
    path : path-like
        The file, which is replaced if it exists. Missing directories are created.
    format : str, optional
        A format's name, such as "rtstruct" or "seg". By default the suffix decides, and labels go
        to ``.dcm`` as SEG.

    Raises
    ------
    ValueError
        If the format is unknown, does not match the suffix, or cannot store the image.
    OSError
        If `path` is not writable.
    """
    target = Path(path)
    image = as_scan(image)
    is_labels = isinstance(get_frames(image)[0], Segmentation)
    plugin = _select_writer(target, format, labels=is_labels)
    if is_labels and not plugin.keeps_overlaps and _has_overlaps(image):
        directory = write_labels(image, target, format=format)[0].parent
        warnings.warn(
            f"{target} cannot hold structures that overlap, so each has a file in {directory}.",
            stacklevel=2,
        )
        return
    with _wrap_format_errors(target), atomic_write(target) as temporary_path:
        _write_with_plugin(plugin, image, temporary_path)


def _has_overlaps(labels: Image | TimeSeries) -> bool:
    return any(isinstance(mask, Segmentation) and mask.overlapping for mask in get_frames(labels))


def _map_frames(image: Any, function: Callable[[Any], Image]) -> Any:
    return image.map_frames(function) if isinstance(image, TimeSeries) else function(image)


def write_labels(
    mask: Image | TimeSeries,
    path: FilePath,
    *,
    format: str | None = None,
    overlapping: bool = False,
    append_to: FilePath | None = None,
) -> list[Path]:
    """Write labels, preserving every voxel of overlapping structures.

    If structures overlap and the format cannot store that, each gets a file in a directory that
    replaces `path`: ``case/Liver.nii.gz`` for ``case.nii.gz``.

    Parameters
    ----------
    mask : Segmentation, Image or TimeSeries
        The labels.
    path : path-like
        The file, which is replaced if it exists. Missing directories are created.
    format : str, optional
        A format's name. By default the suffix decides.
    overlapping : bool, default=False
        Whether to write them as overlapping structures even if this case's are not, so that a
        whole data set has one layout.
    append_to : path-like, optional
        An RTSTRUCT of the same scan. The result is a copy of it with these structures added.

    Returns
    -------
    list of Path
        The files that were written.

    Raises
    ------
    ValueError
        If the format cannot store the labels, or `append_to` is not an RTSTRUCT of this scan.
    FileExistsError
        If a structure's file exists and was not written by an earlier call.
    """
    target = Path(path)
    with _wrap_format_errors(target):
        labels = _describe_frames(_map_frames(mask, as_mask))
    if append_to is not None:
        if format not in (None, "rtstruct"):
            raise ValueError(f"Only an RTSTRUCT can be appended to; got the format {format}.")
        plugin = _select_writer(target, "rtstruct")
        with _wrap_format_errors(target), atomic_write(target) as temporary_path:
            _check_holds_frames(plugin, labels)
            append_to_rtstruct(labels, Path(append_to), temporary_path)
        return [target]
    plugin = _select_writer(target, format)
    if not plugin.keeps_overlaps and (overlapping or _has_overlaps(labels)):
        return _write_structure_files(labels, target, plugin)
    write_image(labels, target, format=format)
    return [target]


def _describe_frames(labels: Any) -> Any:
    """Give every frame of a time series the structures of all, since a file has one header."""
    if not isinstance(labels, TimeSeries):
        return labels
    structures = {value: info for mask in labels for value, info in mask.structures.items()}
    unannotated = frozenset.intersection(*(mask.unannotated for mask in labels))
    return labels.map_frames(lambda m: m.replace(structures=structures, unannotated=unannotated))


def label_paths(path: FilePath, names: Mapping[int, str], format: str | None = None) -> list[Path]:
    """List the files that `write_labels` writes for structures that overlap.

    Parameters
    ----------
    path : path-like
        The file that a plain label map would go to.
    names : mapping of int to str
        Every structure's name by value, empty if it has none.
    format : str, optional
        A format's name. By default the suffix decides.

    Returns
    -------
    list of Path
        `path` itself if its format holds overlaps. Otherwise a mask for each structure, and then
        the ``structures.json`` that lists them, which is written last.

    Raises
    ------
    ValueError
        If the format is unknown or read-only, or does not match the suffix.
    """
    target = Path(path)
    if _select_writer(target, format).keeps_overlaps:
        return [target]
    directory, files = _plan_structure_files(target, names)
    return [directory / name for name in (*files.values(), MANIFEST)]


def _plan_structure_files(target: Path, names: Mapping[int, str]) -> tuple[Path, dict[int, str]]:
    stem, suffix = split_name(target, known_suffixes())
    return target.parent / stem, make_file_names(dict(sorted(names.items())), suffix)


def _write_structure_files(
    labels: Segmentation | TimeSeries, target: Path, plugin: Format
) -> list[Path]:
    first = get_frames(labels)[0]
    structures = describe_structures(first)
    names = {v: info.name for v, info in structures.items() if v not in first.unannotated}
    directory, files = _plan_structure_files(target, names)
    previous_manifest = read_manifest(directory)
    for file in (directory / name for name in (*files.values(), MANIFEST)):
        if (
            file.exists()
            and file.name not in previous_manifest
            and not (previous_manifest and file.name == MANIFEST)
        ):
            raise FileExistsError(f"{file} already exists; choose another output, or move it.")
    foreground_value = 255 if target.suffix.lower() == ".png" else 1

    def extract_structure(mask: Segmentation, value: int) -> Image:
        return mask.with_array(mask.mask(value) * np.uint8(foreground_value))

    with _wrap_format_errors(target), atomic_write(directory / MANIFEST) as temporary_path:
        for value, name in files.items():
            structure = _map_frames(labels, partial(extract_structure, value=value))
            _write_with_plugin(plugin, structure, temporary_path.parent / name)
        write_manifest(temporary_path, files, structures)
    # A previous model's files would be read back as part of these labels.
    written = [directory / name for name in (*files.values(), MANIFEST)]
    for stale in list(directory.iterdir()):
        if stale.name in previous_manifest and not any(map(stale.samefile, written)):
            if stale.is_dir():
                shutil.rmtree(stale)
            else:
                stale.unlink()
    return written


@contextmanager
def _wrap_format_errors(target: Path) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        raise ValueError(f"{target}: {error}") from error


def _select_writer(target: Path, format: str | None, *, labels: bool = True) -> Format:
    suffixes = known_suffixes()
    suffix = split_name(target, suffixes)[1]
    if format is None and not suffix:
        raise ValueError(f"{target} must end in one of {', '.join(sorted(suffixes))}.")
    if format is None and labels and suffixes[suffix] == "dicom":
        format = "seg"
    plugin = _load_writer(format or suffixes[suffix], target)
    if not target.name.lower().endswith(plugin.suffixes):
        raise ValueError(f"{target} must end in {' or '.join(plugin.suffixes)} to be {format}.")
    return plugin


def _check_holds_frames(plugin: Format, source: Image | TimeSeries) -> None:
    if isinstance(source, TimeSeries) and not plugin.holds_frames:
        raise FormatError(
            f"this format cannot hold the {len(source)} frames of a time series; write it as "
            "NIfTI, NRRD or TIFF."
        )


def _write_with_plugin(plugin: Format, source: Image | TimeSeries, path: Path) -> None:
    assert plugin.write is not None
    _check_holds_frames(plugin, source)
    image = get_frames(source)[0]
    if image.slice_positions is not None and plugin.suffixes != (".dcm",):
        warnings.warn(
            f"{image.title} has unevenly spaced slices, which other programs will show evenly "
            "spaced; only seg and rtstruct store the true positions.",
            stacklevel=3,
        )
    dtype = np.result_type(*{_select_storable_dtype(frame.array) for frame in get_frames(source)})
    cast_array = partial(np.asarray, dtype=dtype)

    def prepare_frame(frame: Image) -> Image:
        if not isinstance(frame, Segmentation):
            return frame.with_array(cast_array(frame.array), frame.label_names)
        if plugin.keeps_overlaps:
            return frame if frame.overlapping else frame.regrid(frame, cast_array)
        # A structure that a file does not name is read as not annotated.
        names = {v: name for v, name in frame.label_names.items() if v not in frame.unannotated}
        return frame.with_array(cast_array(frame.array), names)

    plugin.write(_map_frames(source, prepare_frame), path)


def mask_path(
    source: Any, folder: FilePath, format: str | None = None, *, name: str | None = None
) -> Path:
    """Return the output path of a scan's mask, with its stem and, if writable, its format.

    Parameters
    ----------
    source : path-like or list of path-like
        The scan, as `find_cases` returns it.
    folder : path-like
        The directory for the results.
    format : str, optional
        The name of another format.
    name : str, optional
        The case's name, to use for the stem.

    Returns
    -------
    Path
        The file to write.

    Raises
    ------
    ValueError
        If `format` is read-only, or is "rtstruct" or "seg" and the scan is not DICOM.
    """
    return _get_result_path(source, Path(folder), name or case_name(source), format, "mask_format")


def probabilities_path(
    source: Any, folder: FilePath, format: str | None = None, *, name: str | None = None
) -> Path:
    """Return the output path of a scan's probabilities, in a multichannel float format.

    Parameters
    ----------
    source : path-like or list of path-like
        The scan, as `find_cases` returns it.
    folder : path-like
        The directory for the results.
    format : str, optional
        The format of the mask.
    name : str, optional
        The case's name, to use for the stem.

    Returns
    -------
    Path
        The file to write. `find_cases` skips it.

    Raises
    ------
    ValueError
        If `format` is unknown or read-only.
    """
    stem = (name or case_name(source)) + PROBABILITIES_SUFFIX
    format = format and (plugins.load("formats", format).probabilities_format or format)
    return _get_result_path(source, Path(folder), stem, format, "probabilities_format")


def _get_result_path(
    source: Any, directory: Path, stem: str, format: str | None, field: str
) -> Path:
    while not is_path(source):
        source = next(iter(source.values() if isinstance(source, Mapping) else source))
    path = first_path(source)
    plugin = _load_writer(format or get_result_format(source, field), directory)
    if format in ("rtstruct", "seg") and not is_dicom(source):
        raise ValueError(
            f"{path} is not DICOM, which {format} must refer to; choose nifti or nrrd."
        )
    suffix = split_name(path, known_suffixes())[1]
    suffix = suffix if suffix in plugin.suffixes else plugin.suffixes[0]
    if suffix.endswith(".nrrd"):  # By this name, 3D Slicer opens a file as a segmentation.
        suffix = ".seg.nrrd" if field == "mask_format" else ".nrrd"
    return directory / (stem + suffix)


def _load_writer(name: str, path: Path) -> Format:
    plugin: Format = plugins.load("formats", name)
    if plugin.write is None:
        writers = [key for key, other in plugins.load_all("formats").items() if other.write]
        raise ValueError(f"{path}: {name} cannot be written; format must be {', '.join(writers)}.")
    return plugin


def _select_storable_dtype(array: np.ndarray) -> np.dtype:
    """Return a dtype that holds the same values, and that formats and viewers support."""
    dtype = array.dtype
    if dtype.kind == "f":
        dtype = np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    elif dtype.kind == "b" or dtype.itemsize == 8:
        dtype = smallest_type(int(array.min()), int(array.max()))
    return dtype.newbyteorder("=")
