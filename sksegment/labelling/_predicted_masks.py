"""The masks that ``predict`` wrote, as the starting point for corrections."""

import os
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from sksegment.core import Image, Segmentation, TimeSeries
from sksegment.io import find_cases, read_labels
from sksegment.io._frame_axis import get_frame
from sksegment.io._images import as_scan
from sksegment.quality import QualityLog, measure_structures

from ._directory import LabelFolder

#: The number of masks that are compared with their scans; the others may have been edited.
_MAX_CHECKED_CASES = 3


class PredictedMasks:
    """A directory of masks that are named after their cases, and its quality log if it has one."""

    def __init__(self, directory: str | os.PathLike[str], cases: Mapping[str, Any]) -> None:
        self.directory = Path(directory)
        masks = find_cases(directory, labels=True)
        self.sources: dict[str, Any] = {name: masks[name] for name in cases if name in masks}
        if not self.sources:
            raise ValueError(
                f"{directory} has no mask that is named after a scan, such as "
                f"{next(iter(cases))!r}; pass the output directory of `sksegment predict`."
            )
        log = QualityLog(directory).read()
        self.structures = {name: log[name].structures for name in self.sources if name in log}
        #: The model file of the last prediction, if it still exists.
        self.model_path = next(
            (case.model for case in reversed(log.values()) if case.model and case.model.is_file()),
            None,
        )

    def read_mask(self, name: str, scan: Image | TimeSeries, frame: int | None) -> Segmentation:
        """Read a case's mask on the grid of its scan, with the values that the model predicted."""
        mask = Segmentation.of(get_frame(read_labels(self.sources[name], scan), frame))
        if mask.overlapping:
            raise ValueError(
                f"{mask.title} has overlapping structures, but a labelling session writes a single "
                "label map; start without these masks."
            )
        # An RTSTRUCT or a SEG numbers its structures from 1.
        values = {row.structure: row.label for row in self.structures.get(name, [])}
        return mask.renumber({v: values.get(mask.label_names.get(v, ""), v) for v in mask.values})

    def matches_scans(self, cases: Mapping[str, Any], frames: bool | None) -> bool:
        """Return whether the logged intensities are these scans', and not those of namesakes."""
        logged = ((name, row) for name, rows in self.structures.items() for row in rows if row.size)
        for name, row in islice(dict(logged).items(), _MAX_CHECKED_CASES):
            with suppress(ValueError, OSError):
                scan = as_scan(cases[name], frames=frames)
                mask = self.read_mask(name, scan, row.frame)
                (measured,) = measure_structures(get_frame(scan, row.frame), mask, [row.label])
                if np.allclose(sorted(measured.mean_intensity), sorted(row.mean_intensity)):
                    return True
        return False


def find_predicted_masks(
    directory: LabelFolder, cases: Mapping[str, Any], frames: bool | None
) -> PredictedMasks | None:
    """Find the latest output of ``predict`` for these scans beside a label directory.

    It must have the directory's structures, and be newer than the model that was trained there.
    """
    logs = directory.path.resolve().parent.glob(f"*/{QualityLog('').path.name}")
    for log in sorted(logs, key=_get_mtime, reverse=True):
        if _get_mtime(log) < _get_mtime(directory.model_path):
            break
        with suppress(ValueError, OSError):
            masks = PredictedMasks(log.parent, cases)
            rows, names = chain.from_iterable(masks.structures.values()), directory.structures
            # An unnamed structure is logged by its value.
            is_defined = all(
                r.label in names and r.structure in (names[r.label], str(r.label)) for r in rows
            )
            if is_defined and masks.matches_scans(cases, frames):
                return masks
    return None


def _get_mtime(path: Path) -> int:
    return path.stat().st_mtime_ns if path.exists() else 0
