"""Masks that are stored as a 2D file for each slice."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sksegment.core import Image, Segmentation

from .._format import known_suffixes, split_name
from .._formats._dicom._files import contains_scan
from .._formats._slices import stack_images
from ._checks import check_palettes
from ._inventory import normalize_white_values

# A directory with more subdirectories than this contains many cases, not one.
_MAX_SIBLING_DIRECTORIES = 8


def stack_masks(files: Sequence[Path], masks: list[Segmentation], like: Image | None) -> Image:
    """Stack per-slice masks: on a DICOM scan's slices, or else in their order."""
    check_palettes(masks)
    volume = stack_images(normalize_white_values(masks))
    if like is not None and "dicom" in like.header and volume.shape[:0:-1] == like.shape[:2]:
        values = np.zeros(like.shape, dtype=volume.array.dtype, order="F")
        np.atleast_3d(values)[:, :, _match_slices(files, like)] = volume.array.T
        volume = like.with_array(values, volume.label_names)
    volume.name = str(files[0].parent)
    return volume


def _match_slices(files: Sequence[Path], scan: Image) -> list[int]:
    """Find each mask's slice index. Series are numbered from either end, so order may mislead."""
    datasets = [frame.dataset for frame in scan.header["dicom"].frames]
    suffixes = known_suffixes()
    stems = [split_name(file, suffixes)[0] for file in files]
    scan_stems = [split_name(Path(dataset.filename), suffixes)[0] for dataset in datasets]
    instances = [int(dataset.get("InstanceNumber") or 0) for dataset in datasets]
    numbers, scan_numbers = _parse_slice_numbers(stems), _parse_slice_numbers(scan_stems)
    is_complete = len(files) == len(datasets)
    key_pairs: list[tuple[Sequence[object], Sequence[object]]] = [(stems, scan_stems)]
    if is_complete:
        key_pairs += [(numbers, scan_numbers), (numbers, instances)]
    for keys, scan_keys in key_pairs:
        slice_indices = {key: index for index, key in enumerate(scan_keys)}
        if keys and len(slice_indices) == len(datasets) and set(keys) <= set(slice_indices):
            return [slice_indices[key] for key in keys]
    if is_complete and all(order == sorted(order) for order in (instances, scan_numbers)):
        return list(range(len(files)))
    raise ValueError(
        f"{files[0].parent} has {len(files)} masks, whose names do not identify which of the "
        f"{len(datasets)} slices of {scan.name or 'the series'} each belongs to; name them after "
        f"the slices' files, as in {scan_stems[0]}{files[0].suffix}."
    )


def _parse_slice_numbers(stems: list[str]) -> list[int]:
    """Return the number that varies between the stems, if there is exactly one."""
    columns = zip(*(re.findall(r"\d+", stem) for stem in stems), strict=False)
    varying = [column for column in columns if len(set(column)) > 1]
    return [int(text) for text in varying[0]] if len(varying) == 1 else []


def find_sibling_series(directory: Path) -> Path | None:
    """Find the one DICOM directory that lies beside a directory of masks."""
    siblings = [path for path in directory.absolute().parent.iterdir() if path.is_dir()]
    scans = (
        [path for path in siblings if contains_scan(path)]
        if len(siblings) <= _MAX_SIBLING_DIRECTORIES
        else []
    )
    return scans[0] if len(scans) == 1 else None
