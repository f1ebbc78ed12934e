"""Import existing labels into a label directory."""

import os
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from sksegment._cases import CaseSources, LabelOptions, LoadedCases, MemmapStore
from sksegment.batch._journal import JOURNAL_NAME
from sksegment.core import TimeSeries
from sksegment.io import find_layout, first_path
from sksegment.io._frame_axis import split_frames
from sksegment.io._labels._provenance import has_accepted_predictions

from ._directory import LabelFolder
from ._labels import BACKGROUND, CaseLabels

FilePath = str | os.PathLike[str]


def import_labels(
    images: FilePath,
    existing: FilePath,
    target: FilePath,
    cases: Mapping[str, Any],
    series: str | None,
    frames: bool | None,
) -> None:
    """Copy labels for the cases that have none in `target` yet."""
    layout = find_layout(images, existing, series=series, unlabelled="skip")
    sources = CaseSources.from_inputs(layout, frames=frames, warn_unused=False)
    with MemmapStore() as store:
        _copy_labels(sources, sources.load_cases(LabelOptions(), store), target, cases)


def _copy_labels(
    sources: CaseSources, loaded: LoadedCases, target: FilePath, cases: Mapping[str, Any]
) -> None:
    scans, masks = loaded.images, loaded.labels
    for mask in masks:
        if mask.overlapping:
            raise ValueError(
                f"{mask.title} has overlapping structures, but a labelling session writes a single "
                "label map; start without these labels."
            )
    structures = {value: info.name for mask in masks for value, info in mask.structures.items()}
    directory = LabelFolder(target, structures)
    names = {first_path(source): name for name, source in cases.items()}
    files = [directory.file(names[first_path(source)], source) for source in sources.images]
    is_labelled = [file.exists() for file in files]
    for index, scan, mask in zip(loaded.get_case_indices(), scans, masks, strict=True):
        if is_labelled[index]:
            continue
        file, series = files[index], None
        if scan.frame is not None:
            series = cast(TimeSeries, split_frames(sources.read_scan(index, None), scan.ndim))
        is_unknown = mask.array == mask.ignore_label
        if mask.unannotated:  # Background voxels may belong to an unannotated structure.
            is_unknown |= mask.array == BACKGROUND
        values = mask.array.astype(np.min_scalar_type(directory.unknown))
        np.putmask(values, is_unknown, directory.unknown)
        blank = directory.read(file, scan, series)
        labels = CaseLabels(values, blank.accepted, directory.unknown)
        if _is_prediction(sources.labels[index]):
            labels = CaseLabels(blank.painted, values, directory.unknown)
        directory.write(file, scan, labels, blank, series)


def _is_prediction(source: Any) -> bool:
    """Return whether labels lie in an output directory of ``predict``, or were accepted."""
    return (first_path(source).parent / JOURNAL_NAME).exists() or has_accepted_predictions(source)
