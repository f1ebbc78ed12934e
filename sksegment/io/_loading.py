"""Load whole data sets."""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sksegment._utils.text import format_truncated_list
from sksegment.core import Image, Segmentation, TimeSeries, progress

from ._format import wrap_read_errors
from ._formats._dicom._files import find_referenced_series
from ._images import DicomSeries, as_scan, is_path
from ._labels._checks import check_background, check_naming, check_not_instances, check_palettes
from ._labels._frames import LabelFrames
from ._labels._gaps import check_missing, mark_missing, warn_about_gaps
from ._labels._inventory import LabelInventory, select_white_value
from ._labels._mapping import LabelMapper, Selection
from ._labels._scribbles import resolve_ignore_label, shift_label_names, shift_scribble_labels
from ._labels._sources import align_labels, apply_label_names, is_file_list
from ._labels._sparse import warn_about_sparse_slices
from ._labels._unreviewed import drop_unreviewed_predictions, warn_about_unreviewed
from ._pairing._cases import find_cases, list_sources
from ._pairing._layout import pair_cases
from ._structures import RawLabels


def load_cases(
    images: Any,
    labels: Any,
    *,
    channel_axis: int | None = None,
    label_threshold: float | None = None,
    structures: Selection = None,
    label_names: Mapping[int, str] | None = None,
    extend: bool = False,
    names: Mapping[int, str] | None = None,
    ignore_label: int | None = None,
    missing: str = "auto",
    store: Callable[[np.ndarray], np.ndarray] | None = None,
) -> tuple[list[Image], list[Segmentation]]:
    """Load scans and their labels, with one value for each structure across the cases.

    Each labelled frame of a time series is one item, whose ``frame`` is set.

    Parameters
    ----------
    images : path-like, Image or sequence
        A file or directory, one Image, or a sequence of anything that `as_image` takes.
    labels : path-like, Image or sequence
        The same for the labels. Directories are paired by name, and sequences in their order.
    channel_axis : int, optional
        The axis that holds channels in bare arrays.
    label_threshold : float, optional
        Makes the masks binary: 1 where the value is at least this.
    structures : sequence of str or mapping of str to int, optional
        The structures to read, as in `read_labels`.
    label_names : mapping of int to str, optional
        The values to assign to named structures, such as a model's. Other structures are skipped.
        Without it, the labels are checked as a training set.
    extend : bool, default=False
        Whether to keep the structures that `label_names` lacks, with further values.
    names : mapping of int to str, optional
        Names for the values of label maps that have none.
    ignore_label : int, optional
        The value of voxels that were not annotated. The default is the one in ``dataset.json``.
        With 0, the labels are scribbles whose background is 1, and every value is decremented.
    missing : {"auto", "absent", "unannotated"}, default="auto"
        How to treat a structure that is missing from a case's labels. With "auto" it is not
        annotated if the case names its structures, and absent if the case is a plain label map.
    store : callable, optional
        Applied to each array as soon as it is read, for instance to move it to disk.

    Returns
    -------
    images : list of Image
        The scans.
    labels : list of Segmentation
        Their labels, each on its scan's grid, and all with one ``ignore_label``.

    Raises
    ------
    ValueError
        If scans and labels cannot be paired or read, a mask is not on its scan's grid, or the
        cases' labels are inconsistent or look like instance labels.
    """
    cases = ((with_series(scan, mask), mask) for scan, mask in pair_sources(images, labels))
    return load_samples(
        [(partial(as_scan, scan, channel_axis), mask) for scan, mask in cases],
        label_threshold=label_threshold,
        structures=structures,
        label_names=label_names,
        extend=extend,
        names=names,
        ignore_label=ignore_label,
        missing=missing,
        store=store,
    )[:2]


def load_samples(
    cases: Sequence[tuple[Callable[[], Image | TimeSeries], Any]],
    *,
    label_threshold: float | None,
    structures: Selection,
    label_names: Mapping[int, str] | None,
    extend: bool,
    names: Mapping[int, str] | None,
    ignore_label: int | None,
    missing: str,
    store: Callable[[np.ndarray], np.ndarray] | None,
    frames: bool | None = None,
) -> tuple[list[Image], list[Segmentation], list[int]]:
    """Implement `load_cases` for pairs of a scan's reader and its labels' source.

    The third result has the index in `cases` of each scan or frame.
    """
    check_missing(missing)
    scans, raw_masks, case_indices, joined_names = [], [], [], []
    for case_index, (read_scan, source) in enumerate(progress(cases, "Reading")):
        stored_scan = read_scan()
        opened = LabelFrames(source, stored_scan, label_threshold, frames)
        if isinstance(stored_scan, TimeSeries) and opened.series is None:
            joined_names.append(stored_scan.title)
        for scan, mask in map(opened.open_frame, opened.find_labelled_frames(ignore_label)):
            mask = apply_label_names(mask, names, ignore_label)
            mask = drop_unreviewed_predictions(mask, structures)
            if store is not None:
                scan = copy.copy(scan)
                scan.array = store(scan.array)
                mask = mask.regrid(mask, store) if isinstance(mask, Segmentation) else mask
            scans.append(scan)
            raw_masks.append(mask)
            case_indices.append(case_index)
        del stored_scan, opened
    if joined_names:
        warnings.warn(
            "These time series have a single mask, so their frames are read as channels: "
            f"{format_truncated_list(joined_names)}. To segment each frame, save masks with the "
            "scans' frames; to confirm the channels, pass --no-frames (frames=False in Python).",
            stacklevel=3,
        )
    check_palettes(mask for mask in raw_masks if isinstance(mask, Image))

    inventories = [LabelInventory.from_mask(mask, ignore_label) for mask in raw_masks]
    check_background(inventories)
    if not label_names and not isinstance(structures, Mapping):
        check_naming(inventories)
    ignore_label = resolve_ignore_label(ignore_label, inventories)
    are_scribbles = ignore_label == 0 and any(1 in inventory.values for inventory in inventories)
    stored_names = shift_label_names(label_names, inventories) if are_scribbles else label_names
    white = select_white_value(inventories)
    mapper = LabelMapper(
        inventories, structures, stored_names, ignore_label=ignore_label, extend=extend, white=white
    )
    values = mapper.get_all_values(inventories)
    warn_about_unreviewed(inventories, mapper.values)

    masks = []
    for scan, inventory in zip(scans, inventories, strict=True):
        raw_mask = raw_masks.pop(0)
        mask = mark_missing(
            align_labels(mapper.map_labels(raw_mask, inventory), scan), missing, values
        )
        if are_scribbles:
            mask = shift_scribble_labels(mask, max(values))
        if store is not None and not _is_memory_shared(mask, raw_mask):
            mask = mask.regrid(mask, store)
        masks.append(mask)
    if label_names is None or extend:
        counts = [len(inventory.unnamed - set(mapper.names)) for inventory in inventories]
        check_not_instances(scans, masks, counts)
        warn_about_gaps(masks, missing)
        warn_about_sparse_slices(masks)
    return scans, masks, case_indices


def _is_memory_shared(mask: Segmentation, raw_mask: RawLabels) -> bool:
    return isinstance(raw_mask, Segmentation) and np.may_share_memory(mask.array, raw_mask.array)


def pair_sources(images: Any, labels: Any, *, masks: bool = False) -> list[tuple[Any, Any]]:
    """Pair two directories by name, or two sequences in their order.

    Parameters
    ----------
    images : path-like, Image or sequence
        The scans, as in `load_cases`.
    labels : path-like, Image or sequence
        Their labels.
    masks : bool, default=False
        Whether `images` holds masks too, such as predictions.

    Returns
    -------
    list of (source, source)
        Each case's scan and labels, not yet read.

    Raises
    ------
    ValueError
        If a directory is paired with a sequence, the lengths differ, or as in `find_layout`.
    """
    if is_path(images) and is_path(labels):
        return [(scan, mask) for _, scan, mask in pair_cases(images, labels, masks=masks)]
    scans, references = (
        list(find_cases(source, labels=is_mask).values())
        if is_path(source)
        else list_sources(source)
        for source, is_mask in ((images, masks), (labels, True))
    )
    if (is_path(images) and len(scans) > 1) or (is_path(labels) and len(references) > 1):
        raise ValueError(
            "A directory cannot be paired with a sequence, since a listing has no reliable order; "
            "give two directories or two sequences."
        )
    if len(scans) != len(references) or not scans:
        raise ValueError(
            f"Each image needs one mask, and there must be at least one; got {len(scans)} images "
            f"and {len(references)} masks."
        )
    return list(zip(scans, references, strict=True))


def with_series(source: Any, labels: Any) -> Any:
    """Select the DICOM series that the labels refer to, among a patient's series.

    Parameters
    ----------
    source : object
        A scan, as `pair_sources` returns it.
    labels : object
        Its labels.

    Returns
    -------
    object
        A `DicomSeries` if the labels refer to one in a directory; else `source`.
    """
    labels = labels[0] if is_file_list(labels) else labels
    selection = DicomSeries(source, None) if isinstance(source, str | Path) else source
    is_unselected = isinstance(selection, DicomSeries) and selection.series is None
    if is_unselected and is_path(labels) and Path(source).is_dir():
        with wrap_read_errors(Path(labels)):
            series_uids = find_referenced_series(selection.files or Path(source), Path(labels))
        if len(series_uids) == 1:
            return DicomSeries(selection.folder, next(iter(series_uids)), selection.files)
    return source
