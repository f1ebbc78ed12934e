"""Load predictions and reference labels so that they can be compared voxel by voxel."""

import itertools
import math
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sksegment.core import Image, Segmentation, TimeSeries

from ._format import wrap_read_errors
from ._formats._dicom._files import find_adjacent_scan
from ._frame_axis import make_blank_scan
from ._geometry import UNPLACED, blank, get_invertible_affine
from ._images import DicomSeries, as_scan, is_path
from ._labels._blur import check_not_blurred
from ._labels._checks import check_background, check_naming
from ._labels._frames import LabelFrames
from ._labels._gaps import check_missing, mark_missing
from ._labels._inventory import LabelInventory, select_white_value
from ._labels._mapping import LabelMapper, Selection
from ._labels._scribbles import resolve_ignore_label, shift_label_names, shift_scribble_labels
from ._labels._slice_masks import find_sibling_series
from ._labels._sources import (
    align_labels,
    apply_label_names,
    is_dicom,
    is_file_list,
    list_mask_slices,
    open_labels,
)
from ._labels._sparse import warn_about_sparse_slices
from ._labels._unreviewed import drop_unreviewed_predictions, warn_about_unreviewed
from ._limits import check_size
from ._loading import pair_sources, with_series
from ._pairing._flat_export import ExportedLabels
from ._pairing._sources import first_path
from ._structure_names import listing, normalize_name
from ._structures import RawLabels, StructureSet, get_grid, select_predicted_structures

# Names are collected in a first pass. Pairs beyond this many voxels are read again, not cached.
_MAX_CACHED_VOXELS = 2**27
# If the reference has this many classes, a prediction's many levels do not indicate blur.
_MANY_CLASSES = 4


class _MaskPair(NamedTuple):
    prediction: RawLabels
    reference: RawLabels
    grid: Image
    inventories: tuple[LabelInventory, LabelInventory]


def load_mask_pairs(
    predicted: Any,
    labels: Any,
    images: Any = None,
    *,
    label_threshold: float | None = None,
    structures: Selection = None,
    label_names: Mapping[int, str] | None = None,
    names: Mapping[int, str] | None = None,
    ignore_label: int | None = None,
    missing: str = "auto",
    frames: bool | None = None,
) -> Iterator[tuple[Segmentation, Segmentation]]:
    """Load pairs of masks, each pair on one grid, with one value for each structure's name.

    If the predictions name their structures, a structure set's other structures are skipped. A time
    series gives a pair for each frame that its reference labels, with ``frame`` set.

    Parameters
    ----------
    predicted : path-like, Image or sequence
        A file or directory, one Image, or a sequence of anything that `as_labels` takes.
    labels : path-like, Image or sequence
        The reference labels. Directories are paired by name, and sequences in their order.
    images : path-like, Image or sequence, optional
        The scans. They are needed only for two RTSTRUCT files with no series beside the labels.
    label_threshold : float, optional
        Makes the masks binary: 1 where the value is at least this.
    structures : sequence of str or mapping of str to int, optional
        The structures to read, as in `read_labels`.
    label_names : mapping of int to str, optional
        The values to assign to named structures. The default is the predictions'.
    names : mapping of int to str, optional
        Names for the values of reference label maps that have none.
    ignore_label : int, optional
        The reference's value for voxels that were not annotated, as in `load_cases`.
    missing : {"auto", "absent", "unannotated"}, default="auto"
        How to treat a structure that is missing from a case's reference, as in `load_cases`.
    frames : bool, optional
        Whether the files' outermost axis is time, as in `read_image`.

    Yields
    ------
    predicted : Segmentation
        One case's prediction.
    labels : Segmentation
        Its reference labels.

    Raises
    ------
    ValueError
        If the masks cannot be paired or read, lie on different grids, or have inconsistent labels.
    """
    pairs = iter_case_pairs(
        predicted,
        labels,
        images,
        label_threshold=label_threshold,
        structures=structures,
        label_names=label_names,
        names=names,
        ignore_label=ignore_label,
        missing=missing,
        frames=frames,
    )
    for _, prediction, reference in pairs:
        yield prediction, reference


def iter_case_pairs(
    predicted: Any,
    labels: Any,
    images: Any,
    *,
    label_threshold: float | None = None,
    structures: Selection = None,
    label_names: Mapping[int, str] | None = None,
    names: Mapping[int, str] | None = None,
    ignore_label: int | None = None,
    missing: str = "auto",
    frames: bool | None = None,
) -> Iterator[tuple[int, Segmentation, Segmentation]]:
    """Implement `load_mask_pairs`, yielding each pair after the index of its case."""
    check_missing(missing)
    pairs = pair_sources(predicted, labels, masks=True)
    scans = [] if images is None else pair_sources(images, labels)
    scans_by_labels = {
        str(reference): scan for scan, reference in scans if _is_file_source(reference)
    }

    def open_case(index: int) -> Iterator[_MaskPair]:
        prediction, reference = pairs[index]
        scan = None
        if scans:
            scan = (
                scans_by_labels[str(reference)] if _is_file_source(reference) else scans[index][0]
            )
        return _open_pairs(
            prediction, reference, scan, label_threshold, names, ignore_label, structures, frames
        )

    cached_pairs: dict[int, list[_MaskPair]] = {}
    predictions, references, optional_names = [], [], []
    voxel_count = 0
    predicts_zero, shift_votes = False, 0
    for index in range(len(pairs)):
        for pair in open_case(index):
            predictions.append(pair.inventories[0])
            references.append(pair.inventories[1])
            if isinstance(pair.reference, StructureSet) or pair.reference.overlapping:
                optional_names += references[-1].names
            if ignore_label == 0:
                predicts_zero |= (
                    isinstance(pair.prediction, StructureSet) or not pair.prediction.array.all()
                )
                shift_votes += _count_shift_votes(pair)
            if (voxel_count := voxel_count + math.prod(pair.grid.shape)) <= _MAX_CACHED_VOXELS:
                cached_pairs.setdefault(index, []).append(pair)
            else:
                cached_pairs.pop(index, None)

    check_background(references)
    ignored = resolve_ignore_label(ignore_label, references)
    # Scribbles are one higher than the masks of a model that was trained on them.
    is_shifted = (shift_votes or _get_max_value(references) - _get_max_value(predictions)) > 0
    are_scribbles = ignored == 0 and predicts_zero and is_shifted
    if not label_names and any(prediction.names for prediction in predictions):
        label_names = LabelMapper(predictions).names
    stored_names = shift_label_names(label_names, references) if are_scribbles else label_names
    mapper = _build_shared_mapper(predictions, references, structures, stored_names, ignored)
    prediction_mapper = LabelMapper(predictions, None, label_names) if are_scribbles else mapper
    unscored_names = [name for name in optional_names if normalize_name(name) not in mapper.values]
    if unscored_names and structures is None:
        warnings.warn(
            f"Not scored, as no prediction has them: {listing(unscored_names)}.", stacklevel=2
        )
    if not all(itertools.starmap(_is_same_source, pairs)):
        warn_about_unreviewed(references, mapper.values)
    values = mapper.get_all_values(references + predictions)

    for index in range(len(pairs)):
        for pair in cached_pairs.pop(index, None) or open_case(index):
            prediction = prediction_mapper.map_labels(pair.prediction, pair.inventories[0])
            reference = mapper.map_labels(pair.reference, pair.inventories[1])
            reference = mark_missing(align_labels(reference, pair.grid), missing, values)
            warn_about_sparse_slices([reference])
            # What a prediction lacks is predicted to be absent.
            yield (
                index,
                align_labels(prediction, pair.grid).replace(unannotated=()),
                shift_scribble_labels(reference, max(values)) if are_scribbles else reference,
            )


def _build_shared_mapper(
    predictions: list[LabelInventory],
    references: list[LabelInventory],
    structures: Selection,
    label_names: Mapping[int, str] | None,
    ignore_label: int | None,
) -> LabelMapper:
    if not label_names and not isinstance(structures, Mapping):
        check_naming(references)
    white = select_white_value(
        references + predictions,
        [value for prediction in predictions for value in prediction.unnamed],
    )
    masks = references if label_names else references + predictions
    mapper = LabelMapper(masks, structures, label_names, ignore_label=ignore_label, white=white)
    mapper.add_placeholders(predictions)
    return mapper


def _is_file_source(source: Any) -> bool:
    return is_path(source) or is_file_list(source) or isinstance(source, Mapping)


def _is_same_source(prediction: Any, reference: Any) -> bool:
    """Return whether a prediction is paired with itself, as it is when it is only measured."""
    return _is_file_source(prediction) and _is_file_source(reference) and prediction == reference


def _count_shift_votes(pair: _MaskPair) -> int:
    """Count predicted foreground voxels whose reference is one higher, minus those where equal."""
    if isinstance(pair.prediction, StructureSet) or isinstance(pair.reference, StructureSet):
        return 0
    prediction, reference = (
        align_labels(mask, pair.grid).array for mask in (pair.prediction, pair.reference)
    )
    steps = reference[prediction > 0].astype(int) - prediction[prediction > 0]
    return int(np.count_nonzero(steps == 1)) - int(np.count_nonzero(steps == 0))


def _get_max_value(masks: list[LabelInventory]) -> int:
    return max((value for mask in masks for value in mask.values), default=0)


def _open_pairs(
    prediction: Any,
    reference: Any,
    scan: Any,
    threshold: float | None,
    names: Mapping[int, str] | None,
    ignore_label: int | None,
    structures: Selection,
    frames: bool | None,
) -> Iterator[_MaskPair]:
    """Open one case's masks or, for a time series, those of each labelled frame."""
    is_same_source = _is_same_source(prediction, reference)
    for predicted, reference_mask, grid in _open_masks(
        prediction, reference, scan, threshold, ignore_label, frames
    ):
        predicted = select_predicted_structures(predicted)
        reference_mask = apply_label_names(reference_mask, names, ignore_label)
        if not is_same_source:
            reference_mask = drop_unreviewed_predictions(reference_mask, structures)
        inventories = (
            LabelInventory.from_mask(predicted, ignore_label),
            LabelInventory.from_mask(reference_mask, ignore_label),
        )
        has_few_classes = len(inventories[1].values) < _MANY_CLASSES
        if has_few_classes and is_path(prediction) and isinstance(predicted, Segmentation):
            check_not_blurred(predicted, from_file=True)
        yield _MaskPair(predicted, reference_mask, grid, inventories)


def _open_masks(
    prediction: Any,
    reference: Any,
    scan: Any,
    threshold: float | None,
    ignore_label: int | None,
    frames: bool | None,
) -> Iterator[tuple[RawLabels, RawLabels, Image]]:
    """Yield each labelled frame's prediction and reference, and the grid that covers both."""
    sources = [prediction, reference]
    dicom = [is_dicom(source) for source in sources]
    scan = _find_label_scan(reference) if scan is None else scan
    like: Image | TimeSeries | None = None
    if scan is not None:
        like = make_blank_scan(as_scan(with_series(scan, reference), frames=frames))
    elif all(dicom):
        like = _extend_grid(*(get_grid(open_labels(source, None, None)) for source in sources))
    has_grid = like is not None
    opened: dict[int, LabelFrames] = {}
    for index in (1, 0) if dicom == [True, False] else (0, 1):
        check_blur = index == 1 and _is_file_source(reference)
        opened[index] = LabelFrames(sources[index], like, threshold, frames, check_blur=check_blur)
        # A mask takes from the other what it lacks: a grid, its axis order or its time axis.
        like = opened[index].scan or opened[index].get_grids()
    if len(opened[0]) != len(opened[1]):
        series, single = (
            opened[i].get_grids() for i in sorted(opened, key=lambda i: -len(opened[i]))
        )
        raise ValueError(
            f"{series.title} is a time series, but {single.title} is a single mask; save a mask "
            "for every frame, and leave the unlabelled ones empty."
        )
    # A prediction that is only measured is paired with itself, and has no unlabelled frames.
    is_measured = prediction is reference or _is_same_source(prediction, reference)
    for frame in (
        range(len(opened[1])) if is_measured else opened[1].find_labelled_frames(ignore_label)
    ):
        (_, predicted), (grid, reference_mask) = (opened[i].open_frame(frame) for i in (0, 1))
        masks = predicted, reference_mask
        if not has_grid:
            grid = max((get_grid(masks[i]) for i in (0, 1) if not dicom[i]), key=_rank_grid)
        yield predicted, reference_mask, blank(grid)


def _find_label_scan(reference: Any) -> DicomSeries | Path | None:
    """Find the series next to labels that have no grid of their own."""
    first = reference[0] if isinstance(reference, list) else reference
    if isinstance(first, ExportedLabels):
        return first.scan
    if not is_dicom(reference):
        return (
            find_sibling_series(Path(reference))
            if is_path(reference) and list_mask_slices(reference)
            else None
        )
    labels = first_path(reference)
    with wrap_read_errors(labels):
        location = find_adjacent_scan(labels)
    return location and DicomSeries(*location)


def _rank_grid(grid: Image) -> tuple[int, bool, bool]:
    # Either mask may be cropped, or may have lost its position or its spacing.
    return math.prod(grid.shape), UNPLACED not in grid.header, grid.has_spacing


def _extend_grid(first: Image, second: Image) -> Image:
    """Extend one grid to cover another: a SEG omits its empty slices."""
    affine = get_invertible_affine(first)
    ends = [(0, size - 1) for size in (*second.shape, 1)[:3]]
    corners = np.array([*itertools.product(*ends, [1])]).T
    indices = np.rint(np.linalg.solve(affine, second.affine @ corners)[:3]).astype(int)
    low = np.minimum(indices.min(axis=1), 0)
    shape = np.maximum(indices.max(axis=1) + 1, (*first.shape, 1)[:3]) - low
    check_size(shape)
    affine[:3, 3] += affine[:3, :3] @ low
    return Image(np.broadcast_to(np.uint8(0), shape), affine=affine, name=first.name)
