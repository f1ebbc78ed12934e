"""Decide which cases a batch segments, and which existing files it keeps."""

import os
import warnings
from collections import defaultdict
from collections.abc import Mapping
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from .. import io
from .._utils.text import format_truncated_list
from ..core import progress
from ..io._labels._dataset import is_labelling_directory
from ..io._pairing._case_table import is_table, list_table_labels
from ._jobs import PredictionRequest
from ._journal import OutputRecord, compute_content_hash
from ._outputs import OutputDirectory


class _FileState(Enum):
    #: Written from this scan with this model and these options, and unchanged.
    CURRENT = auto()
    #: Written by a previous batch, and replaceable without losing manual work.
    OUTDATED = auto()
    #: A mask that changed after it was written.
    EDITED = auto()
    #: Not written by any batch.
    FOREIGN = auto()


class BatchPlan(NamedTuple):
    """The cases of a batch, by what happens to them."""

    #: The cases to segment, each with the probability files that its new mask would outdate.
    pending: dict[str, list[Path]]
    #: The cases whose outputs are current.
    completed: list[str]
    #: The cases whose masks are kept because they were edited.
    edited: list[str]


def list_input_files(images: str | os.PathLike[str] | Mapping[str, io.Source]) -> list[Path]:
    """List `images` if it is a file and, if it is a case table, the labels that it names."""
    if isinstance(images, Mapping) or not Path(images).is_file():
        return []
    return [Path(images), *(list_table_labels(images) if is_table(images) else [])]


def plan_batch(
    output: OutputDirectory,
    request: PredictionRequest,
    *,
    resume: bool,
    force: bool,
    replace_edited: bool,
) -> BatchPlan:
    """Classify the existing outputs; raise FileExistsError for any that may not be replaced."""
    logged = output.log.read()
    plan = BatchPlan({}, [], [])
    replaced: dict[_FileState, list[Path]] = defaultdict(list)
    for case in progress(output.cases, "Checking existing masks"):
        states = _classify_files(output, case, request.config_hash, resume, case in logged)
        if _FileState.EDITED in states.values() and not replace_edited:
            plan.edited.append(case)
            continue
        current = {file for file, state in states.items() if state is _FileState.CURRENT}
        is_measured = not request.measure or (case in logged and logged[case].structures)
        if is_measured and all(
            file in current and _has_checks(output, file, request) for file in output.files[case]
        ):
            plan.completed.append(case)
            continue
        for file in filter(states.__contains__, output.files[case]):
            replaced[states[file]].append(file)
        previous = output.previous_probabilities.get(case, []) if force else []
        plan.pending[case] = [file for file in previous if file not in current]
    _check_label_directory(output.directory, replaced[_FileState.FOREIGN])
    if not force:
        _check_nothing_replaced(replaced, resume)
    for case in plan.edited:
        warnings.warn(
            f"{output.get_mask_path(case)} was edited after it was predicted, and is kept. To "
            "discard the edits, use replace_edited=True (predict --replace-edited).",
            stacklevel=3,
        )
    return plan


def _classify_files(
    output: OutputDirectory, case: str, config_hash: str, resume: bool, is_logged: bool
) -> dict[Path, _FileState]:
    """Return the state of each existing file that writing `case` would replace or remove."""
    masks = output.list_mask_files(case)
    candidates = [*masks, *output.files[case], *output.previous_probabilities.get(case, [])]
    files = [
        file
        for file in dict.fromkeys(candidates)
        if any(part.exists() for part in io.source_files(file))
    ]
    job_hash = compute_content_hash(output.cases[case], config_hash) if resume and files else None
    states = {}
    for file in files:
        record = output.journal.get_record(file)
        if record is None and is_logged and file in masks and _is_newer(file, output.log.path):
            # Without a journal, the quality log's time is the only evidence, and it will advance.
            output.journal.record_output(file, record := OutputRecord())
        if record is None:
            states[file] = _FileState.OUTDATED if is_logged else _FileState.FOREIGN
        elif record.content_hash != compute_content_hash(file):
            states[file] = _FileState.EDITED if file in masks else _FileState.OUTDATED
        else:
            is_current = record.job_hash == job_hash
            states[file] = _FileState.CURRENT if is_current else _FileState.OUTDATED
    return states


def _is_newer(output: Path, reference: Path) -> bool:
    parts = filter(Path.exists, io.source_files(output))
    return any(part.stat().st_mtime_ns > reference.stat().st_mtime_ns for part in parts)


def _has_checks(output: OutputDirectory, file: Path, request: PredictionRequest) -> bool:
    record = output.journal.get_record(file) or OutputRecord()
    return all(check in record.checks for check in request.checks)


def _check_label_directory(directory: Path, foreign_files: list[Path]) -> None:
    """Reject a labelling session's directory, and replacing the masks of any label directory."""
    path = directory.resolve()
    if session_directory := next(filter(is_labelling_directory, (path, *path.parents)), None):
        raise FileExistsError(
            f"{session_directory} holds the labels of `sksegment label`, and predictions there "
            "would be read as labels; choose another output."
        )
    if foreign_files and (
        path.name.lower().startswith("label") or (path / "dataset.json").exists()
    ):
        raise FileExistsError(
            f"{format_truncated_list(foreign_files, max_items=1)} already exists in a label "
            "directory, and labels are never overwritten; choose another output."
        )


def _check_nothing_replaced(replaced: Mapping[_FileState, list[Path]], resume: bool) -> None:
    if files := replaced[_FileState.FOREIGN]:
        reason = " and is not a recorded prediction; choose another output, or pass --force to "
        reason += "overwrite it."
    elif not (files := replaced[_FileState.OUTDATED]):
        return
    elif resume:
        reason = (
            ", but the model, the options or the scan may have changed. Add --force to predict "
        )
        reason += "such masks again, or choose another output. Edited masks are kept."
    else:
        reason = (
            "; pass --resume to segment only the new scans or --force to predict all again, or "
        )
        reason += "choose another output. Edited masks are kept."
    raise FileExistsError(f"{format_truncated_list(files, max_items=1)} already exists{reason}")
