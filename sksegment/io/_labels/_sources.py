"""Open labels from any source, up to the names of their structures."""

import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sksegment import plugins
from sksegment._utils.text import format_truncated_list
from sksegment.core import Image, Segmentation, StructureInfo, TimeSeries

from .._alignment import align_to_grid
from .._format import detect_format, wrap_read_errors
from .._formats._dicom._files import contains_labels, iter_dicom_files
from .._frame_axis import to_single_image
from .._geometry import blank, from_array
from .._images import (
    FilePath,
    Slices,
    as_image,
    finalize_image,
    is_path,
    list_slice_files,
    read_image,
)
from .._label_values import LOSSY, WHITE_VALUES, to_label_values
from .._pairing._sources import first_path
from .._structure_names import is_user_defined_name, parse_placeholder_value
from .._structures import (
    RawLabels,
    Structure,
    StructureSet,
    get_grid,
    list_named_structures,
    rasterize_structure,
)
from ._background import find_background_value, swap_background
from ._blur import MIN_DISPLAY_RANGE, check_not_blurred
from ._dataset import apply_dataset_labels, read_dataset_labels
from ._inventory import LabelInventory, normalize_white_values
from ._label_tables import apply_label_table
from ._slice_masks import stack_masks
from ._structure_files import list_structure_files, read_manifest

_Files = FilePath | Sequence[FilePath]
LabelSource = _Files | Mapping[str, _Files]


@dataclass(frozen=True)
class StoredMask:
    """A mask's file that has been read, or one frame of it, accepted wherever its path is."""

    path: Path
    content: Image | StructureSet

    def __fspath__(self) -> str:
        return os.fspath(self.path)


def is_file_list(obj: Any) -> bool:
    """Return whether `obj` is a list of paths rather than the rows of an array."""
    return isinstance(obj, list | tuple) and bool(obj) and all(map(is_path, obj))


def is_dicom(source: Any) -> bool:
    """Return whether labels are DICOM objects, which take their scan's grid as they are read."""
    if is_file_list(source):
        return any(map(is_dicom, source))
    if not is_path(source) or isinstance(source, Slices):
        return False
    if is_ordinary_directory(path := Path(source)):
        # Subdirectories that hold only image series are each the mask of one structure.
        has_objects = any(iter_dicom_files(path, depth=0)) or contains_labels(path)
        return has_objects and not read_manifest(path)
    return detect_format(path) == "dicom"


def is_ordinary_directory(path: Path) -> bool:
    """Return whether `path` is a directory of files, rather than a Zarr store."""
    return path.is_dir() and detect_format(path) == "dicom"


def open_labels(
    obj: Any, like: Image | None, threshold: float | None, *, check_blur: bool = True
) -> RawLabels:
    """Read a mask up to its names, so that values can be assigned before it is rasterized."""
    if threshold is not None and not np.isfinite(threshold):
        raise ValueError(f"The label threshold must be a finite number; got {threshold}.")
    if isinstance(obj, Mapping):
        return _open_structure_files(obj, like, threshold)
    if is_file_list(obj):
        return _merge_masks([open_labels(file, like, threshold) for file in obj], like)
    stored: Image | StructureSet
    if isinstance(obj, StoredMask):
        stored = obj.content
    elif not is_path(obj):
        stored = as_stored_mask(obj, like)
    elif files := list_mask_slices(obj, like):
        slices = [
            to_segmentation(open_labels(f, None, threshold, check_blur=check_blur)) for f in files
        ]
        volume = stack_masks(files, slices, like)
        return Segmentation(
            volume, volume.array, volume.label_names, ignore_label=slices[0].ignore_label
        )
    elif is_ordinary_directory(Path(obj)) and not is_dicom(obj):
        return _open_structure_files(
            list_structure_files(Path(obj)), like, threshold, directory=obj
        )
    else:
        stored = _read_single_mask(Path(obj), like)
    if isinstance(stored, StructureSet):
        return stored
    if like is not None and stored.ndim < like.ndim and stored.n_channels in like.shape:
        # ImageJ may call a stack's slices channels.
        stored = _copy_name(
            stored, like.with_array(align_to_grid(stored, like), stored.label_names)
        )
    if is_path(obj) and not stored.label_names and any(dataset := read_dataset_labels(obj)):
        if threshold is None or dataset.ignore_label is not None:
            stored = apply_dataset_labels(to_label_values(stored, None), dataset)
        else:
            stored.label_names = dataset.names
    mask = to_label_values(stored, threshold)
    if is_path(obj) and threshold is None and not mask.label_names:
        mask = apply_label_table(mask, Path(obj))
    if check_blur and threshold is None and not isinstance(obj, Segmentation):
        check_not_blurred(mask, from_file=is_path(obj))
    return mask


def list_mask_slices(source: FilePath, like: Image | None = None) -> list[Path]:
    """List the slices of a mask that has a file for each. Numbered structures are not slices."""
    if isinstance(source, Slices):
        return list(source.files)
    if not Path(source).is_dir() or read_manifest(Path(source)) or (like and like.ndim == 2):
        return []
    files = list_slice_files(source)
    return files if files and get_grid(_read_single_mask(files[0], None)).ndim == 2 else []


def apply_label_names(
    mask: RawLabels, names: Mapping[int, str] | None, ignore_label: int | None = None
) -> RawLabels:
    """Name the values of a label map that has no names of its own."""
    if not names or isinstance(mask, StructureSet):
        return mask
    # In scribbles the background is a class, and a mask whose 0 has a name is already converted.
    background = 0 if ignore_label == 0 or 0 in mask.label_names else find_background_value(names)
    if any(map(is_user_defined_name, mask.label_names.values())):
        if not (background or 0 in names) or 0 in mask.label_names:
            return mask
        names = {value: name for value, name in names.items() if value in (0, background)}
    else:
        present_values = set(mask.values) - {ignore_label}
        if len(names) == len(present_values) == 1 and {*names, *present_values} <= WHITE_VALUES:
            mask = mask.renumber(dict(zip(present_values, names, strict=True)))
    infos = mask.described
    named = {v: replace(infos.get(v, StructureInfo()), name=name) for v, name in names.items()}
    mask = mask.replace(structures=infos | named)
    return swap_background(mask, background) if background else mask


def align_labels(mask: Segmentation, like: Image) -> Segmentation:
    """Align labels to a scan's grid by physical position."""
    return _copy_name(
        mask, mask.regrid(like, lambda array: align_to_grid(mask.with_array(array), like))
    )


def _copy_name(source: Image, result: Any) -> Any:
    result.name = source.name or result.name
    return result


def _read_single_mask(path: Path, like: Image | None) -> Image | StructureSet:
    mask = read_label_file(path, like)
    return to_single_image(mask) if isinstance(mask, TimeSeries) else mask


def read_label_file(path: Path, like: Image | None) -> Image | TimeSeries | StructureSet:
    """Read a mask's stored values, or list its structures."""
    plugin = plugins.load("formats", detect_format(path))
    if plugin.read_labels is None and plugin.read is None:
        return read_image(path)
    with wrap_read_errors(path):
        mask = plugin.read_labels(path, like) if plugin.read_labels else plugin.read(path)
    if isinstance(mask, StructureSet):
        finalize_image(mask.grid, path)
        guarded = [replace(s, voxels=wrap_read_errors(path)(s.voxels)) for s in mask.structures]
        return StructureSet(mask.grid, guarded)
    if isinstance(mask, TimeSeries):
        return mask.map_frames(partial(finalize_image, path=path))
    return finalize_image(
        mask if isinstance(mask, Image) else _from_array(mask, like, str(path)), path
    )


def as_stored_mask(obj: Any, like: Image | None) -> Image:
    """Convert a mask in memory to an Image of its stored values."""
    mask = as_image(obj if isinstance(obj, Image) else _from_array(np.asarray(obj), like))
    # A mask that was made on a JPEG's grid, as a prediction is, has its header but exact values.
    if mask.header.get(LOSSY) and (
        isinstance(mask, Segmentation) or mask.array.max() < MIN_DISPLAY_RANGE
    ):
        mask = copy.copy(mask)
        mask.header = mask.header | {LOSSY: False}
    return mask


def _from_array(array: np.ndarray, like: Image | None, name: str | None = None) -> Image:
    """Treat an axis that the scan lacks as the channels of one-hot labels."""
    axis = None
    if like is not None and array.shape[:-1] == like.shape:
        axis = -1
    elif like is not None and array.shape[1:] == like.shape:
        axis = 0
    return from_array(array, axis, name)


def _open_structure_files(
    files: Mapping[str, _Files],
    like: Image | None,
    threshold: float | None,
    directory: FilePath | None = None,
) -> StructureSet:
    """List a mask for each structure. An empty one is absent; only a missing one is unknown."""
    if not files:
        raise ValueError(f"{directory or 'The dict of structures'} holds no masks; check the path.")
    first_paths = {name: first_path(source) for name, source in files.items()}
    directory = next(iter(first_paths.values())).parent
    grid = blank(like or get_grid(open_labels(next(iter(files.values())), None, threshold)))
    grid.name = str(directory)

    def load_voxels(source: _Files) -> np.ndarray:
        mask = open_labels(source, grid, threshold)
        _check_single_class(mask)
        return align_labels(to_segmentation(mask), grid).array != 0

    manifest = read_manifest(directory)
    structures = []
    for default_value, (name, source) in enumerate(files.items(), start=1):
        default = parse_placeholder_value(name) or default_value, StructureInfo(name)
        value, info = manifest.get(first_paths[name].name, default)
        structures.append(Structure(info.name, value, partial(load_voxels, source), info))
    return StructureSet(grid, structures)


def _check_single_class(mask: RawLabels) -> None:
    """Reject a structure's file that has several classes, which would be merged."""
    if isinstance(mask, StructureSet):
        classes: list[Any] = [s.name for s in mask.structures if s.annotated]
    else:
        classes = list(mask.boxes())
    if len(classes) > 1:
        raise ValueError(
            f"{get_grid(mask).title} has the classes {format_truncated_list(classes)}, but its "
            "path makes it the mask of one structure. If the files are alternative masks, pass the "
            "directory or a pattern of one version; to merge its classes, pass --label-threshold 1 "
            "(label_threshold in Python)."
        )


def to_segmentation(mask: RawLabels) -> Segmentation:
    """Return a label map unchanged, and a structure set as the union of its structures."""
    if isinstance(mask, Segmentation):
        return mask
    pairs = ((1, rasterize_structure(structure, mask.grid.shape)) for structure in mask.structures)
    return Segmentation.from_masks(mask.grid, pairs)


def _merge_masks(masks: list[RawLabels], like: Image | None) -> RawLabels:
    """Merge several label maps of one scan by value, or several structure sets by name."""
    if len(masks) == 1:
        return masks[0]
    grid = blank(like or get_grid(masks[0]))
    grid.name = get_grid(masks[0]).name
    label_maps = [align_labels(mask, grid) for mask in masks if isinstance(mask, Segmentation)]
    if len(label_maps) == len(masks) and _has_consistent_names(label_maps):
        normalized_maps = normalize_white_values(label_maps)
        structures = {v: info for mask in normalized_maps for v, info in mask.structures.items()}
        pairs = ((value, mask.mask(value)) for mask in normalized_maps for value in mask.boxes())
        return Segmentation.from_masks(
            grid, pairs, structures, ignore_label=label_maps[0].ignore_label
        )
    joined = []
    for mask in masks:
        source_grid = get_grid(mask)
        if isinstance(mask, Segmentation) and LabelInventory.from_mask(mask).unnamed:
            raise ValueError(
                f"{source_grid.title} has unnamed classes, so it cannot be merged with files that "
                "name their structures; give each structure's file by name."
            )
        for structure in list_named_structures(mask):
            voxels = partial(_align_structure, structure, source_grid, grid)
            joined.append(replace(structure, voxels=voxels, source=Path(source_grid.title).name))
    return StructureSet(grid, joined)


def _has_consistent_names(masks: list[Segmentation]) -> bool:
    user_names = [
        {v: n for v, n in mask.label_names.items() if is_user_defined_name(n)} for mask in masks
    ]
    return all(names == user_names[0] for names in user_names)


def _align_structure(structure: Structure, source_grid: Image, grid: Image) -> np.ndarray:
    return align_to_grid(
        source_grid.with_array(rasterize_structure(structure, source_grid.shape)), grid
    )
