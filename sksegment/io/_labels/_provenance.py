"""The masks in which a label directory records its model-labelled voxels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sksegment import plugins
from sksegment._utils.text import format_truncated_list
from sksegment._utils.warning import warn_caller
from sksegment.core._time_series import get_frames

from .._format import detect_format, wrap_read_errors
from .._images import is_path

#: The value of accepted voxels that a trained model or the scribble classifier predicted.
PREDICTED = 1
#: The value of accepted voxels that derive from boxes and clicks alone.
PROMPTED = 2


def get_provenance_path(label_file: Path) -> Path:
    """Return the path of a label map's provenance mask, which need not exist."""
    return label_file.parent / ".accepted" / label_file.name


def has_accepted_predictions(source: Any) -> bool:
    """Return whether labels, given by their path, include a prediction that was accepted."""
    if not is_path(source) or not (path := get_provenance_path(Path(source))).is_file():
        return False
    with wrap_read_errors(path):
        stored = plugins.load("formats", detect_format(path)).read(path)
    if isinstance(stored, np.ndarray):
        return PREDICTED in stored
    return any(PREDICTED in frame.array for frame in get_frames(stored))


def select_scorable_cases(sources: Sequence[Any]) -> list[int]:
    """Return the indices of the labels without accepted predictions; warn about the others."""
    indices = [i for i, source in enumerate(sources) if not has_accepted_predictions(source)]
    excluded = sorted(set(range(len(sources))) - set(indices))
    names = format_truncated_list([*dict.fromkeys(Path(sources[i]).name for i in excluded)])
    reason = f"{names}: the labels include accepted predictions, which would inflate the scores"
    if excluded and not indices:
        raise ValueError(f"{reason}. Label other scans without a preview, and score against those.")
    if excluded:
        warn_caller(f"Not scored: {reason}.")
    return indices
