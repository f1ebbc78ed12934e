"""Compare segmenters on the same folds."""

import itertools
import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from .. import io, metrics
from .._cases import CaseSources, LabelOptions
from ..core import Seed, progress
from ..segmenter import BaseSegmenter
from ._comparison import MethodComparison
from ._folds import Fold, check_patients, make_folds
from ._jobs import map_jobs
from ._masks import MaskWriter
from ._packed_cases import (
    PackedCase,
    PackedLabels,
    drop_unlabelled,
    get_split_groups,
    list_structure_values,
    pack_cases,
)
from ._scoring import check_objective, clone_with_seed, concatenate_scores, fit_fold, score_case


def compare_segmenters(
    segmenters: Mapping[str, BaseSegmenter],
    images: Any,
    labels: Any = None,
    *,
    groups: Any = None,
    cv: Any = None,
    tolerance: float = 1.0,
    masks_to: str | os.PathLike[str] | None = None,
    force: bool = True,
    series: str | int | None = None,
    spacing: float | Sequence[float] | None = None,
    orientation: str | None = None,
    frames: bool | None = None,
    n_jobs: int | None = None,
    random_state: Seed = 0,
) -> MethodComparison:
    """Cross-validate segmenters on the same folds, and score every case.

    A method that fails on any fold is left out, with a warning. If all do, that is an error.

    Parameters
    ----------
    segmenters : mapping of str to segmenter
        The methods by name. They must have the same label options.
    images : path-like, Layout, sequence or dict
        The scans, as in `Segmenter.fit`.
    labels : path-like or sequence, optional
        Their labels, as in `Segmenter.fit`. Unlabelled scans are skipped, with a warning.
    groups : sequence, optional
        Each case's patient; see `read_groups`. The default is the layout's ``{patient}``, or else
        one for each case. Copies of one scan always stay together.
    cv : int, splitter or iterable of splits, optional
        Folds that hold each case out once. The default is 5, or one for each patient if there are
        fewer.
    tolerance : float, default=1.0
        The tolerance of ``surface_dice``, in millimetres.
    masks_to : path-like, optional
        The output directory for the out-of-fold masks, with a subdirectory for each method.
    force : bool, default=True
        Whether to overwrite existing masks. Inputs are never overwritten.
    series : str or int, optional
        The DICOM series to select for each patient of a directory, as in `read_image`.
    spacing : float or sequence of float, optional
        The voxel size in millimetres, for scans that have none.
    orientation : str, optional
        The axis directions, such as "RAS", for scans that have none.
    frames : bool, optional
        Whether the files' outermost axis is time, as in `read_image`.
    n_jobs : int, optional
        The number of parallel fits. The default is 1, or that of ``joblib.parallel_config``.
    random_state : int, RandomState or None, default=0
        Seeds the folds, and the segmenters that have no seed.

    Returns
    -------
    MethodComparison
        The scores, whose ``tests`` method returns the p-values.

    Raises
    ------
    ValueError
        If an argument is invalid, the inputs cannot be paired or read, `cv` separates a patient's
        scans, or every method fails.
    FileExistsError
        If a mask would overwrite an input, or an existing file with ``force=False``.
    """
    _check_segmenters(segmenters)
    check_objective("surface_dice", tolerance)
    seed = int(check_random_state(random_state).randint(2**31 - 1))
    sources = CaseSources.from_inputs(
        images,
        labels,
        groups,
        series=series,
        spacing=spacing,
        orientation=orientation,
        frames=frames,
    )
    sources = drop_unlabelled(sources).select_scorable()
    patients = check_patients(sources)
    options = LabelOptions.from_estimator(next(iter(segmenters.values())))
    cases = pack_cases(sources, options)
    folds = make_folds(cv, len(cases), get_split_groups(patients, cases), seed)
    held_out = [index for _, test in folds for index in test]
    if sorted(held_out) != list(range(len(cases))):
        raise ValueError("cv must hold each case out exactly once; pass a number of folds.")
    scoring = {"labels": list_structure_values(cases), "tolerance": tolerance}
    copies = {
        name: clone_with_seed(method, random_state, seed) for name, method in segmenters.items()
    }
    writer = MaskWriter(masks_to, segmenters, cases, options.channel_axis)
    with io.guard_outputs(writer.list_outputs(), sources.input_paths, force=force):
        scores, failed = _run_folds(copies, cases, folds, scoring, writer, n_jobs)
    fold_numbers = np.repeat(np.arange(1, len(folds) + 1), [len(test) for _, test in folds])
    row_cases = [index for index, case in enumerate(cases) for _ in case.labels]
    if patients is None and len(row_cases) > len(cases):
        patients = sources.names  # The frames of one scan are not independent.
    row_folds = fold_numbers[np.argsort(held_out)][row_cases].tolist()
    return MethodComparison(
        scores, row_folds, patients and [patients[i] for i in row_cases], failed
    )


def _run_folds(
    segmenters: Mapping[str, BaseSegmenter],
    cases: list[PackedCase],
    folds: list[Fold],
    scoring: dict[str, Any],
    writer: MaskWriter,
    n_jobs: int | None,
) -> tuple[dict[str, metrics.Scores], dict[str, Exception]]:
    runs = list(itertools.product(folds, segmenters))
    jobs = (
        (segmenters[method], [cases[i] for i in train], [cases[i] for i in test], scoring)
        for (train, test), method in runs
    )
    rows: dict[str, dict[int, metrics.Scores]] = {method: {} for method in segmenters}
    failed: dict[str, Exception] = {}
    with closing(map_jobs(_run_fold, jobs, n_jobs)) as results:
        for (fold, method), result in zip(
            progress(runs, "Methods and folds"), results, strict=True
        ):
            if not isinstance(result, Exception):
                for index, (mask, row) in zip(fold[1], result, strict=True):
                    rows[method][index] = row
                    writer.write_mask(method, cases[index], mask)
            elif failed.setdefault(method, result) is result:
                message = f"The method {method} failed: {type(result).__name__}: {result}"
                if len(failed) == len(segmenters):
                    raise ValueError(message) from result
                warnings.warn(message, stacklevel=3)
    scores = {
        method: concatenate_scores([by_case[index] for index in sorted(by_case)], cases)
        for method, by_case in rows.items()
        if method not in failed
    }
    return scores, failed


def _check_segmenters(segmenters: Mapping[str, BaseSegmenter]) -> None:
    if not isinstance(segmenters, Mapping) or not segmenters:
        raise ValueError("segmenters must be a dict with at least one name and its segmenter.")
    (first, expected), *others = (
        (method, LabelOptions.from_estimator(segmenter).get_params())
        for method, segmenter in segmenters.items()
    )
    for method, options in others:
        for name, value in options.items():
            if value != expected[name]:
                raise ValueError(
                    f"{name} is {expected[name]!r} for {first} and {value!r} for {method}, so "
                    "they would be scored against different labels; give them the same value."
                )


def _run_fold(
    segmenter: BaseSegmenter,
    train: list[PackedCase],
    test: list[PackedCase],
    scoring: dict[str, Any],
) -> list[tuple[list[PackedLabels], metrics.Scores]]:
    fitted = fit_fold(segmenter, train)
    return [score_case(fitted, case, **scoring) for case in test]
