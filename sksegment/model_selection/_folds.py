"""Split cases into folds of whole patients."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from .._cases import CaseSources
from ..core import ImageKFold

Fold = tuple[list[int], list[int]]
_DEFAULT_FOLDS = 5


def check_patients(sources: CaseSources) -> list[str] | None:
    """Return each case's patient as text, or raise ValueError if one is missing."""
    if sources.groups is None:
        return None
    for name, group in zip(sources.names, sources.groups, strict=True):
        if group is None or str(group).strip() in ("", "nan", "<NA>"):
            raise ValueError(f"groups has no patient for the case {name}; got {group!r}.")
    return [str(group) for group in sources.groups]


def make_folds(cv: Any, n_cases: int, groups: list[str] | None, seed: int) -> list[Fold]:
    """Return each fold's training and held-out indices; raise ValueError if a group leaks."""
    units, noun = (groups, "patients") if groups else (list(map(str, range(n_cases))), "cases")
    n_units = len(set(units))
    if n_units < 2:
        raise ValueError(f"Cross-validation needs at least 2 {noun}; got {n_units}.")
    cv = min(_DEFAULT_FOLDS, n_units) if cv is None else cv
    indices = np.arange(n_cases)
    if isinstance(cv, Integral):
        if not 2 <= int(cv) <= n_units:
            raise ValueError(
                f"cv (--folds) must be from 2 to the number of {noun}, {n_units}; got {cv}."
            )
        codes = np.unique(groups or indices, return_inverse=True)[1]
        splits = ImageKFold(int(cv), shuffle=True, random_state=seed).split(indices, None, codes)
    else:
        splits = check_cv(cv).split(indices, None, groups)
    folds = [(indices[train].tolist(), indices[test].tolist()) for train, test in splits]
    if not folds or not all(train and test for train, test in folds):
        raise ValueError("cv must give folds that each have cases to train on and to hold out.")
    for train, test in folds:
        if leaked := {units[i] for i in train} & {units[i] for i in test}:
            raise ValueError(
                f"cv puts one of the {noun}, {min(leaked)}, in both the training and the test "
                "set; pass a number of folds, or a splitter that takes groups."
            )
    return folds
