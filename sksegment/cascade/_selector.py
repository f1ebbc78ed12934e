"""Sequential floating forward selection over groups of features."""

import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.feature_selection import SelectorMixin
from sklearn.metrics import check_scoring
from sklearn.preprocessing import scale
from sklearn.utils import Tags, _safe_indexing, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from sksegment.core import Seed, Table, check_count, class_probabilities, limit_threads

from ._floating import Subset, run_floating_search
from ._neighbors import ApproximateKNeighborsClassifier, compute_exact_class_fractions
from ._pairwise import FLOAT_DTYPES
from ._subsets import check_rows, get_row_groups, make_image_folds, sample_rows

_AUTO_MAX_ROWS = 4000
_AUTO_PAIRS_PER_ROW = 160


class FloatingFeatureSelector(SelectorMixin, BaseEstimator):
    """Sequential floating forward selection (SFFS) over groups of features.

    Each step adds the best group, then removes groups while that improves on the best subset of the
    smaller size. Subsets are scored on held-out images. With an `extractor` the selector takes
    `Voxels`, and its `transform` computes only the selected columns.

    Parameters
    ----------
    estimator : classifier, optional
        The classifier that scores a subset. The default is k-nearest neighbours on standardised
        columns, with one neighbour per 200 rows, from 5 to 20.
    n_features_to_select : int, optional
        The maximum number of columns to select. The default is half of them.
    feature_groups : sequence of sequence of int, optional
        Columns that are added and removed together; a column in no group is never selected. The
        default is the extractor's ``feature_groups_``, or else one group per column.
    extractor : transformer, optional
        A `VoxelFeatureExtractor`, or another transformer with ``columns`` and ``feature_groups_``.
    scoring : str or callable, optional
        A scikit-learn scorer. The default, the negated Brier score, is smoother than accuracy.
    tol : float, optional
        Stop early when the next group would improve the score by no more than this.
    cv : int, default=2
        The number of cross-validation folds, grouped by image.
    max_rows : int, "auto" or None, default=6000
        The maximum number of rows to select on; more are randomly subsampled. "auto" grows with the
        square root of the row count, up to 4,000 of 100,000, since the neighbour search is
        quadratic.
    random_state : int, RandomState or None, default=None
        The seed for `max_rows`.
    n_jobs : int, optional
        The maximum number of threads. The default is all cores.

    Attributes
    ----------
    support_ : ndarray of bool of shape (n_features,)
        True for the selected columns.
    score_ : float
        Their mean held-out score.
    extractor_ : transformer
        If there is an `extractor`, a fitted copy that computes just those columns.

    See Also
    --------
    sklearn.feature_selection.SequentialFeatureSelector : Single columns, and no floating step.

    References
    ----------
    A. Prasoon, *Deep Feature Learning and Cascaded Classifier for Large Scale Data*, PhD thesis,
    University of Copenhagen, 2014, chapter 3.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(400, 6))
    >>> y = X[:, 2] * X[:, 3] > 0
    >>> groups = [[0, 1], [2, 3], [4, 5]]
    >>> selector = FloatingFeatureSelector(n_features_to_select=2, feature_groups=groups)
    >>> selector.fit(X, y).get_support(indices=True).tolist()
    [2, 3]
    """

    __metadata_request__fit = {"groups": True}  # noqa: RUF012 - scikit-learn's convention

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        n_features_to_select: int | None = None,
        feature_groups: Sequence[Sequence[int]] | None = None,
        extractor: BaseEstimator | None = None,
        scoring: str | Callable[..., float] | None = None,
        tol: float | None = None,
        cv: int = 2,
        max_rows: int | str | None = 6000,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.n_features_to_select = n_features_to_select
        self.feature_groups = feature_groups
        self.extractor = extractor
        self.scoring = scoring
        self.tol = tol
        self.cv = cv
        self.max_rows = max_rows
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Table, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Select the features.

        Parameters
        ----------
        X : Voxels or array-like of shape (n_rows, n_features)
            The rows: `Voxels` if there is an `extractor`.
        y : array-like of shape (n_rows,)
            The class labels.
        groups : array-like of shape (n_rows,), optional
            Each row's image or patient. `Voxels` supply their own.

        Returns
        -------
        self
            The fitted selector.

        Raises
        ------
        ValueError
            If a parameter is invalid, such as `feature_groups` that overlap or all exceed
            `n_features_to_select`.
        """
        check_count(self.cv, "cv", 2)
        check_count(self.n_features_to_select, "n_features_to_select", also=[None])
        check_count(self.max_rows, "max_rows", 2, also=[None, "auto"])
        if self.tol is not None:
            check_scalar(self.tol, "tol", Real)
        if self.extractor is None:
            X, y = validate_data(self, X, y, dtype=FLOAT_DTYPES, ensure_min_samples=2)
        table, labels = check_rows(X, y)
        rows = sample_rows(labels, self._get_sample_size(len(labels)), self.random_state)
        folds = make_image_folds(labels[rows], get_row_groups(table, labels, groups)[rows], self.cv)
        with limit_threads(self.n_jobs):
            if self.extractor is None:
                values = _safe_indexing(table, rows)
                default_groups = [[column] for column in range(values.shape[1])]
            else:
                self.extractor_ = clone(self.extractor).fit(X, labels)
                values = self.extractor_.transform(_safe_indexing(table, rows))
                default_groups = self.extractor_.feature_groups_
            self.support_, self.score_ = self._select_features(
                values, labels[rows], folds, default_groups
            )
        if self.extractor is not None:
            names = self.extractor_.get_feature_names_out()[self.support_].tolist()
            self.extractor_.set_params(columns=names).fit(X, labels)
        return self

    def _get_sample_size(self, n_rows: int) -> int | None:
        if isinstance(self.max_rows, str):
            return min(_AUTO_MAX_ROWS, math.isqrt(_AUTO_PAIRS_PER_ROW * n_rows))
        return self.max_rows

    def _select_features(
        self, X: np.ndarray, y: np.ndarray, folds: list, default_groups: list
    ) -> tuple[np.ndarray, float]:
        """Return the mask of selected columns and its cross-validated score."""
        configured_groups = default_groups if self.feature_groups is None else self.feature_groups
        group_columns = [np.atleast_1d(group) for group in configured_groups]
        columns = [column for group in group_columns for column in group.tolist()]
        is_distinct = len(set(columns) & set(range(X.shape[1]))) == len(columns)
        if not (
            group_columns
            and is_distinct
            and all(group.dtype.kind in "iu" for group in group_columns)
        ):
            raise ValueError(
                f"feature_groups must be lists of distinct column indices below {X.shape[1]}; "
                f"got {configured_groups}."
            )
        sizes = [len(group) for group in group_columns]
        max_size = self.n_features_to_select or max(min(sizes), X.shape[1] // 2)
        if max_size < min(sizes):
            raise ValueError(
                f"n_features_to_select must be at least {min(sizes)}, the size of the smallest "
                f"group; got {max_size}."
            )
        if self.estimator is None:
            X = scale(X.astype(float)).astype(np.float32)
        score_fold = self._make_fold_scorer(y)

        def get_columns(subset: Subset) -> np.ndarray:
            return np.sort(np.concatenate([group_columns[group] for group in subset]))

        def score_subset(subset: Subset) -> float:
            X_subset = X[:, get_columns(subset)]
            return float(np.mean([score_fold(X_subset, train, test) for train, test in folds]))

        selected, score = run_floating_search(score_subset, sizes, max_size, self.tol)
        return np.isin(np.arange(X.shape[1]), get_columns(selected)), score

    def _make_fold_scorer(
        self, y: np.ndarray
    ) -> Callable[[np.ndarray, np.ndarray, np.ndarray], float]:
        classes, codes = np.unique(y, return_inverse=True)
        # In a small sample, 20 neighbours would span a thin structure.
        k = min(20, max(5, len(y) // 200))
        k = max(1, min(k, len(y) // 10))
        estimator = self.estimator
        if estimator is None:
            estimator = ApproximateKNeighborsClassifier(k, n_probes=None)
        scorer = None if self.scoring is None else check_scoring(estimator, self.scoring)

        def score_fold(X: np.ndarray, train: np.ndarray, test: np.ndarray) -> float:
            if self.estimator is None and scorer is None:
                # Input validation, repeated a thousand times, would cost more than a small search.
                probabilities = compute_exact_class_fractions(
                    X[train], codes[train], X[test], k, len(classes)
                )
            else:
                fitted = clone(estimator).fit(X[train], y[train])
                if scorer is not None:
                    return scorer(fitted, X[test], y[test])
                probabilities = class_probabilities(fitted, X[test], classes)
            return -np.square(probabilities - (y[test, None] == classes)).sum(axis=1).mean()

        return score_fold

    def transform(self, X: Table) -> np.ndarray:
        """Return the selected columns, computing them if there is an `extractor`.

        Parameters
        ----------
        X : Voxels or array-like of shape (n_rows, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_rows, n_selected)
            The columns, in their original order.
        """
        check_is_fitted(self)
        with limit_threads(self.n_jobs):
            return super().transform(X) if self.extractor is None else self.extractor_.transform(X)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the names of the selected columns.

        Parameters
        ----------
        input_features : array-like of str, optional
            The names of an array's columns.

        Returns
        -------
        ndarray of str
            The names.
        """
        check_is_fitted(self)
        if self.extractor is None:
            return super().get_feature_names_out(input_features)
        return self.extractor_.get_feature_names_out()

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.two_d_array = self.extractor is None
        return tags
