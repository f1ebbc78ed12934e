"""Segment scan files into mask files, continuing after a scan that fails."""

import errno
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from sklearn.base import BaseEstimator

from .. import io
from .._cases import SpecifiedGeometry
from ..core import progress
from ..measurement._predictions import build_prediction_table, to_structure_quality
from ..measurement._rows import Row
from ..model_selection import attempt
from ..persistence._segmenters import fitted_segmenter
from ..quality import StructureQuality
from ..quality._warning import warn_about_flags
from ._inputs import find_scans
from ._jobs import JobResult, PredictionRequest, measure_saved_mask, segment_scans
from ._journal import compute_config_hash
from ._outputs import OutputDirectory
from ._planning import list_input_files, plan_batch

_Path = str | os.PathLike[str]


class BatchResult(NamedTuple):
    """The return value of `predict_files`."""

    #: The masks that were written, or kept, by case.
    written: dict[str, Path]
    #: The errors of the other cases.
    failed: dict[str, Exception]


def predict_files(
    model: BaseEstimator | _Path,
    images: _Path | Mapping[str, io.Source],
    folder: _Path,
    *,
    probabilities: bool = False,
    format: str | None = None,
    append: bool | _Path = False,
    csv: _Path | None = None,
    series: str | int | None = None,
    spacing: float | Sequence[float] | None = None,
    orientation: str | None = None,
    frames: bool | None = None,
    check_input: bool = True,
    quality: bool = True,
    force: bool = False,
    resume: bool = False,
    replace_edited: bool = False,
    n_jobs: int | None = None,
    on_error: Callable[[str, Exception], None] | None = None,
    on_kept: Callable[[str], None] | None = None,
    on_measured: Callable[[str, list[StructureQuality]], None] | None = None,
) -> BatchResult:
    """Segment scans, and write each mask on its scan's grid.

    The outputs are checked before the first scan is read. A scan that fails does not stop the
    batch; a full disk does, and so does a concurrent run that writes the same files.

    Parameters
    ----------
    model : segmenter or path-like
        A fitted segmenter, a search over one, or a model file.
    images : path-like or dict
        An input of `find_cases`, or its return value.
    folder : path-like
        The output directory. Each mask has its scan's stem.
    probabilities : bool, default=False
        Whether also to write ``<stem>_probabilities``, with a channel for each class.
    format : str, optional
        The masks' format, such as "nrrd", "rtstruct" or "seg". The default is the scan's format.
    append : bool or path-like, default=False
        Whether to add the structures to a copy of each patient's RTSTRUCT. A path is a file or
        directory in which to look for the RTSTRUCTs instead, such as another model's output.
    csv : path-like, optional
        A table to write, with each case's structures, their quality and the columns of
        `measure_masks`.
    series : str or int, optional
        Which of each patient's DICOM series to segment, as in `read_image`.
    spacing : float or sequence of float, optional
        The voxels' size in millimetres, for scans that do not specify it.
    orientation : str, optional
        The axis directions, for scans that do not specify them, as in `Image.with_geometry`.
    frames : bool, optional
        Whether the files' outermost axis is time, as in `read_image`. Each frame is segmented.
    check_input : bool, default=True
        Whether to reject out-of-distribution scans, which then count as failed.
    quality : bool, default=True
        Whether to estimate each structure's quality. A hidden file stores it for the report.
    force : bool, default=False
        Whether to overwrite existing outputs, except for inputs, labels and edited masks. The
        previous probabilities of a case that is segmented again are removed.
    resume : bool, default=False
        Whether to skip the cases that a previous batch wrote to `folder`, if the model, the options
        and the scan are unchanged, and it ran the checks that are now enabled. `csv` is rewritten
        if such a batch wrote it. Overwriting other outputs requires `force`.
    replace_edited : bool, default=False
        Whether to overwrite the masks that were edited after they were predicted. Otherwise they
        are kept with a warning, and `csv` measures them. Without `resume`, it implies `force`.
    n_jobs : int, optional
        The number of scans to segment in parallel. The default is 1, or the value set by
        ``joblib.parallel_config``. Workers read the scans, and this process writes the masks.
    on_error : callable, optional
        Called with a case's name and its error as soon as it fails.
    on_kept : callable, optional
        Called with the name of each case that `resume` skips, or whose edited mask is kept.
    on_measured : callable, optional
        Called at the end with each finished case's name and its structures' `StructureQuality`.
        The default is to issue a `QualityWarning` for each flagged case.

    Returns
    -------
    BatchResult
        ``written`` maps cases to their masks' paths, and ``failed`` maps the others to errors.

    Raises
    ------
    ValueError
        If `model` is not a fitted segmenter, or `append` is set and `format` is not "rtstruct".
    FileExistsError
        If an output exists and may not be overwritten, another run is writing it, or `folder`
        belongs to a labelling session.
    NotADirectoryError
        If `folder` is a file, or has an image file's suffix.
    OSError
        If the disk is full.
    """
    model_file = Path(model) if isinstance(model, str | os.PathLike) else None
    segmenter = fitted_segmenter(model)
    if append and format not in (None, "rtstruct"):
        raise ValueError(f"Only an RTSTRUCT can be appended to; got format={format!r}.")
    format = "rtstruct" if append else format
    append = append if isinstance(append, bool) else Path(append)
    cases = find_scans(images, segmenter, series=series, apart=folder)
    output = OutputDirectory(
        Path(folder),
        cases,
        segmenter,
        format=format,
        probabilities=probabilities,
        append=append,
        model_file=model_file,
    )
    config_hash = compute_config_hash(
        model_file or segmenter, format, series, spacing, orientation, frames, append
    )
    request = PredictionRequest(
        segmenter,
        config_hash,
        probabilities=probabilities,
        check_input=check_input,
        quality=quality,
        measure=csv is not None,
        geometry=SpecifiedGeometry(spacing, orientation, frames),
    )
    inputs = [*cases.values(), *(p for p in (model_file, append) if isinstance(p, Path))]
    inputs += list_input_files(images)
    force = force or (replace_edited and not resume)
    with ExitStack() as guards:
        guards.enter_context(io.guard_outputs(output.all_files, inputs, force=True))
        plan = plan_batch(
            output, request, resume=resume, force=force, replace_edited=replace_edited
        )
        if csv is not None:
            can_replace = resume and output.journal.can_replace_table(Path(csv), cases)
            guards.enter_context(io.guard_outputs([csv], inputs, force=force or can_replace))
        if on_kept is not None:
            for name in (*plan.completed, *plan.edited):
                on_kept(name)
        io.check_outputs(chain.from_iterable(plan.pending.values()), inputs, force=True)
        rows, failed = _run_batch(request, plan.pending, output, n_jobs, on_error)
        measured = {name: case.structures for name, case in output.log.read().items()}
        for name in plan.edited:
            measured.pop(name, None)
        for name in (*plan.completed, *plan.edited) if csv is not None else ():
            result = attempt(measure_saved_mask, request, cases[name], output.get_mask_path(name))
            if isinstance(result, Exception):
                failed[name] = _report_error(name, result, on_error)
            else:
                rows[name] = result
                measured.setdefault(name, list(map(to_structure_quality, result)))
        succeeded = [name for name in cases if name not in failed]
        measured = {name: measured[name] for name in succeeded if name in measured}
        if csv is not None and succeeded:
            build_prediction_table(rows, measured).to_csv(csv)
            output.journal.record_table(Path(csv), measured)
    if on_measured is None:
        warn_about_flags(measured)
    else:
        for name, structures in measured.items():
            on_measured(name, structures)
    return BatchResult({name: output.get_mask_path(name) for name in succeeded}, failed)


def _run_batch(
    request: PredictionRequest,
    pending: dict[str, list[Path]],
    output: OutputDirectory,
    n_jobs: int | None,
    on_error: Callable[[str, Exception], None] | None,
) -> tuple[dict[str, list[Row]], dict[str, Exception]]:
    """Return the table's rows for each case that was written, and the others' errors."""
    rows, failed = {}, {}
    sources = [output.cases[name] for name in pending]
    with closing(segment_scans(request, sources, n_jobs)) as results:
        for name in progress(pending, "Scans"):
            result = _write_result(name, next(results), output, pending[name])
            if not isinstance(result, Exception):
                rows[name] = result
                continue
            failed[name] = _report_error(name, result, on_error)
            if (mask_path := output.get_mask_path(name)).exists():
                message = f"{mask_path} is left from a previous run, since its scan now fails."
                warnings.warn(message, stacklevel=3)
    return rows, failed


def _report_error(
    name: str, error: Exception, on_error: Callable[[str, Exception], None] | None
) -> Exception:
    """Raise `error` if it is fatal; otherwise pass it to `on_error`, and return it."""
    if _is_fatal_error(error):
        raise error
    if on_error is not None:
        on_error(name, error)
    _clear_tracebacks(error)
    return error


def _write_result(
    name: str, result: JobResult | Exception, output: OutputDirectory, stale: list[Path]
) -> Exception | list[Row]:
    """Write a job's result; return its rows, or the error from segmenting or writing."""
    if isinstance(result, Exception):
        return result
    error = attempt(output.write_case, name, result, stale)
    return result.rows if error is None else error


def _is_fatal_error(error: Exception) -> bool:
    codes = {getattr(cause, "errno", None) for cause in (error, error.__cause__)}
    return isinstance(error, FileExistsError) or bool(codes & {errno.ENOSPC, errno.EDQUOT})


def _clear_tracebacks(error: BaseException | None) -> None:
    # A traceback keeps the scan's arrays alive.
    while error is not None:
        error.__traceback__ = None
        error = error.__context__
