"""Each case's state in a labelling session, with its predicted quality and sizes."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sksegment.io import atomic_write
from sksegment.io._format import wrap_read_errors
from sksegment.quality import StructureQuality, describe_doubts, scan_quality


class CaseStatus(NamedTuple):
    """One row of the review queue.

    Attributes
    ----------
    case : str
        The case's name.
    state : {"new", "begun", "done"}
        A case is begun once it has labels or unaccepted changes, and done once it is marked so.
    expected_dice : float
        The Dice that the model expects of its prediction; NaN if it has made none.
    flags : str
        Why the prediction is flagged for review; empty if it is not.
    sizes : dict of str to float
        Each structure's size: in the labels of a done case, and otherwise in the prediction. For a
        time series, the largest over the frames.
    unit : {"ml", "mm2", "voxels", ""}
        The unit of `sizes`; empty if there are none.
    """

    case: str
    state: str
    expected_dice: float
    flags: str
    sizes: dict[str, float]
    unit: str


def make_status(
    case: str,
    predicted: Sequence[StructureQuality],
    structures: dict[int, str],
    done_path: Path,
    is_begun: bool,
) -> CaseStatus:
    """Combine a case's predicted structures with the record of its completion, if it has one."""
    state = "begun" if is_begun else "new"
    measurements = _list_sizes(predicted)
    if done_path.exists():
        state = "done"
        with wrap_read_errors(done_path):
            measurements = json.loads(done_path.read_bytes())
    sizes: dict[str, float] = {}
    for value, size, _ in measurements:
        name = structures.get(value, str(value))
        sizes[name] = max(size, sizes.get(name, -math.inf))
    flags = "".join(describe_doubts({case: predicted})).removeprefix(f"{case}: ")
    unit = measurements[0][2] if measurements else ""
    return CaseStatus(case, state, scan_quality(predicted), flags, sizes, unit)


def write_done_record(path: Path, structures: Sequence[StructureQuality]) -> None:
    """Mark a case as done, with the sizes of its labelled structures."""
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(json.dumps(_list_sizes(structures)), encoding="ascii")


def _list_sizes(structures: Sequence[StructureQuality]) -> list[tuple[int, float, str]]:
    return [(row.label, row.size, row.unit) for row in structures]
