"""Search a segmenter's parameters."""

import itertools
import math
import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid
from sklearn.utils import check_random_state

from .._cases import CaseSources, LabelOptions
from ..core import Seed, progress
from ..segmenter import BaseSegmenter
from ._cache import FeatureCache, create_temporary_cache
from ._folds import Fold, check_patients, make_folds
from ._jobs import map_jobs
from ._packed_cases import (
    PackedCase,
    drop_unlabelled,
    get_split_groups,
    list_structure_values,
    pack_cases,
)
from ._scoring import (
    OBJECTIVES,
    check_objective,
    clone_with_seed,
    concatenate_scores,
    fit_fold,
    score_case,
)

_HALVING_FACTOR = 3
_MIN_TRAINING_CASES = 2
_Grid = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Candidate:
    """One setting of the parameters, and its score in the last round that it reached.

    Parameters
    ----------
    params : dict
        The searched parameters' values.
    score : float
        The mean of `fold_scores`; NaN if it failed.
    fold_scores : tuple of float
        Each fold's mean over the held-out cases, then over the structures. Distances are positive.
    share : float
        The fraction of each fold's training cases that it used; 1 unless halving dropped it.
    fit_seconds : float
        The mean time of a successful fit. The first candidate's includes computing the features.
    error : Exception or None
        The exception of the first fold on which it failed.
    """

    params: dict[str, Any]
    score: float
    fold_scores: tuple[float, ...]
    share: float
    fit_seconds: float
    error: Exception | None


@dataclass(frozen=True)
class Tuning:
    """What `tune_segmenter` returns.

    Parameters
    ----------
    ranking : list of Candidate
        The best first, and those that failed last.
    best_segmenter : segmenter
        A copy with the best parameters, fitted on all the cases unless ``refit=False``.
    folds : list of (list of int, list of int)
        The indices of each fold's training cases and held-out cases.
    """

    ranking: list[Candidate]
    best_segmenter: BaseSegmenter
    folds: list[Fold]


def tune_segmenter(
    segmenter: BaseSegmenter,
    param_grid: _Grid | Sequence[_Grid],
    images: Any,
    labels: Any = None,
    *,
    groups: Any = None,
    cv: Any = None,
    search: str = "grid",
    metric: str = "dice",
    tolerance: float = 1.0,
    refit: bool = True,
    cache_size: float = 10.0,
    series: str | int | None = None,
    spacing: float | Sequence[float] | None = None,
    orientation: str | None = None,
    frames: bool | None = None,
    n_jobs: int | None = None,
    random_state: Seed = 0,
) -> Tuning:
    """Find a segmenter's best parameters by cross-validation, computing each feature once.

    A candidate that fails is ranked last, with a warning. If all do, that is an error.

    Parameters
    ----------
    segmenter : segmenter
        The segmenter to tune. The labels are read once, with its options.
    param_grid : dict of lists, or list of them
        The values to try, as for ``GridSearchCV``.
    images : path-like, Layout, sequence or dict
        The scans, as in `Segmenter.fit`.
    labels : path-like or sequence, optional
        Their labels, as in `Segmenter.fit`. Unlabelled scans are skipped, with a warning.
    groups : sequence, optional
        Each case's patient; see `read_groups`. The default is the layout's ``{patient}``, or else
        one for each case. Copies of one scan always stay together.
    cv : int, splitter or iterable of splits, optional
        The folds. The default is 5, or one for each patient if there are fewer.
    search : {"grid", "halving"}, default="grid"
        "halving" (successive halving) starts on few training cases, and gives the best third of the
        candidates three times as many in each round.
    metric : str, default="dice"
        The metric that ranks the candidates, averaged over structures: "dice", "iou", "accuracy",
        "sensitivity", "specificity", "surface_dice", "hd95" or "mean_surface_distance".
    tolerance : float, default=1.0
        The tolerance of ``surface_dice``, in millimetres.
    refit : bool, default=True
        Whether to fit the best candidate on all the cases.
    cache_size : float, default=10.0
        The maximum gigabytes of features to cache in each machine's temporary directory.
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
        Seeds the folds, and the segmenter if it has no seed.

    Returns
    -------
    Tuning
        ``ranking``, ``best_segmenter`` and ``folds``.

    Raises
    ------
    ValueError
        If an argument is invalid, the inputs cannot be paired or read, `cv` separates a patient's
        scans, or every candidate fails.
    """
    check_objective(metric, tolerance)
    if search not in ("grid", "halving"):
        raise ValueError(f"search must be 'grid' or 'halving'; got {search!r}.")
    if not 0 <= cache_size < math.inf:
        raise ValueError(f"cache_size must be 0 or more gigabytes; got {cache_size}.")
    seed = int(check_random_state(random_state).randint(2**31 - 1))
    segmenter = clone_with_seed(segmenter, random_state, seed)
    candidates = _list_candidates(segmenter, param_grid)
    sources = CaseSources.from_inputs(
        images,
        labels,
        groups,
        series=series,
        spacing=spacing,
        orientation=orientation,
        frames=frames,
    )
    labelled = drop_unlabelled(sources)
    sources = labelled.select_scorable()
    patients = check_patients(sources)
    cases = pack_cases(sources, LabelOptions.from_estimator(segmenter))
    folds = make_folds(cv, len(cases), get_split_groups(patients, cases), seed)
    n_rounds = _count_rounds(len(candidates), folds) if search == "halving" else 1
    scoring = {"labels": list_structure_values(cases), "metrics": metric, "tolerance": tolerance}
    with create_temporary_cache(cache_size if len(candidates) > 1 else 0) as cache:
        evaluator = _CandidateEvaluator(segmenter, cases, folds, scoring, cache, seed, n_jobs)
        ranking = _rank_candidates(candidates, evaluator, n_rounds, OBJECTIVES[metric][0])
    if (error := ranking[0].error) is not None:
        raise ValueError(f"Every candidate failed. {_format_failure(ranking[0])}") from error
    for candidate in ranking:
        if candidate.error is not None:
            warnings.warn(_format_failure(candidate), stacklevel=2)
    best = _build_candidate(segmenter, ranking[0].params)
    if refit:
        best.fit(labelled, None)
    return Tuning(ranking, best, folds)


def _list_candidates(segmenter: BaseSegmenter, param_grid: Any) -> list[dict[str, Any]]:
    candidates = list(ParameterGrid(param_grid))
    if not candidates:
        raise ValueError("param_grid must hold at least one candidate; got none.")
    for params in candidates:
        if label_options := set(params).intersection(LabelOptions().get_params()):
            raise ValueError(
                f"{min(label_options)} changes the reference labels, so the candidates' scores "
                "would not be comparable; set it on the segmenter instead."
            )
        _build_candidate(segmenter, params)  # Raises for an unknown parameter.
    return candidates


def _build_candidate(segmenter: BaseSegmenter, params: dict[str, Any]) -> BaseSegmenter:
    return clone(segmenter).set_params(**clone(params, safe=False))


def _count_rounds(n_candidates: int, folds: list[Fold]) -> int:
    n_cases = min(len(train) for train, _ in folds)
    n_rounds = 1
    while _HALVING_FACTOR**n_rounds <= min(n_candidates, math.ceil(n_cases / _MIN_TRAINING_CASES)):
        n_rounds += 1
    return n_rounds


@dataclass(frozen=True)
class _CandidateEvaluator:
    """Cross-validates candidates on the same folds."""

    segmenter: BaseSegmenter
    cases: list[PackedCase]
    folds: list[Fold]
    scoring: dict[str, Any]
    cache: FeatureCache
    seed: int
    n_jobs: int | None

    def evaluate_candidates(self, grid: list[dict[str, Any]], fraction: float) -> list[Candidate]:
        """Score each setting in `grid`, training on `fraction` of each fold's training cases."""
        runs = list(itertools.product(grid, self.folds))
        jobs = (
            (
                _build_candidate(self.segmenter, params),
                _subsample_cases([self.cases[i] for i in train], fraction, self.seed),
                [self.cases[i] for i in test],
                self.scoring,
                self.cache,
            )
            for params, (train, test) in runs
        )
        with closing(map_jobs(_fit_and_score, jobs, self.n_jobs)) as results:
            steps = zip(progress(runs, "Candidates and folds"), results, strict=True)
            batches = itertools.batched((r for _, r in steps), len(self.folds), strict=True)
            pairs = zip(grid, batches, strict=True)
            return [_summarize_folds(params, batch, fraction) for params, batch in pairs]


def _rank_candidates(
    grid: list[dict[str, Any]], evaluator: _CandidateEvaluator, n_rounds: int, sign: int
) -> list[Candidate]:
    """Run successive halving, of which one round is a grid search.

    scikit-learn's searches return only NaN for a failed fit, without its exception.
    """
    results: dict[int, Candidate] = {}
    indices = list(range(len(grid)))
    for remaining_rounds in reversed(range(n_rounds)):
        fraction = 1 / _HALVING_FACTOR**remaining_rounds
        candidates = evaluator.evaluate_candidates([grid[i] for i in indices], fraction)
        results.update(zip(indices, candidates, strict=True))
        successful = [i for i in indices if results[i].error is None]
        successful.sort(key=lambda i: sign * results[i].score)
        if not (indices := successful[-math.ceil(len(indices) / _HALVING_FACTOR) :]):
            break
    return sorted(
        results.values(), key=lambda c: (0, -c.share, -sign * c.score) if c.error is None else (1,)
    )


def _fit_and_score(
    segmenter: BaseSegmenter,
    train: list[PackedCase],
    test: list[PackedCase],
    scoring: dict[str, Any],
    cache: FeatureCache,
) -> tuple[float, float]:
    """Return one fold's mean score, and the seconds that fitting took."""
    with cache.enable_caching():
        start = time.perf_counter()
        fitted = fit_fold(segmenter, train)
        fit_seconds = time.perf_counter() - start
        tables = [score_case(fitted, case, **scoring)[1] for case in test]
    score = concatenate_scores(tables, test).mean(scoring["metrics"])
    # NaN means that the fold has no structure, and that the masks are correctly empty.
    return OBJECTIVES[scoring["metrics"]][1] if math.isnan(score) else score, fit_seconds


def _summarize_folds(
    params: dict[str, Any], results: Sequence[tuple[float, float] | Exception], fraction: float
) -> Candidate:
    error = next((result for result in results if isinstance(result, Exception)), None)
    scores = tuple(math.nan if isinstance(r, Exception) else float(r[0]) for r in results)
    seconds = [result[1] for result in results if not isinstance(result, Exception)]
    fit_seconds = float(np.mean(seconds or 0))
    return Candidate(params, float(np.mean(scores)), scores, fraction, fit_seconds, error)


def _subsample_cases(cases: Sequence[PackedCase], fraction: float, seed: int) -> list[PackedCase]:
    """Sample a fraction of the cases, and more if that is needed to include every structure."""
    order = np.random.default_rng(seed).permutation(len(cases)).tolist()
    selected = order[: math.ceil(fraction * len(cases))]
    values = {value for index in selected for value in cases[index].values}
    for index in order:
        if not cases[index].values <= values:
            selected.append(index)
            values |= cases[index].values
    return [cases[index] for index in sorted(selected)]


def _format_failure(candidate: Candidate) -> str:
    settings = ", ".join(f"{name}={value!r}" for name, value in candidate.params.items())
    return f"The candidate {settings} failed: {type(candidate.error).__name__}: {candidate.error}"
