"""The SVM model selection of Prasoon (2014), chapter 3."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.callback import CallbackSupportMixin
from sklearn.model_selection import GridSearchCV
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from sksegment.core import Seed, check_count
from sksegment.core._fit_callbacks import report_fit_tasks
from sksegment.core._nested_parameters import NestedParametersMixin

from ._pairwise import FLOAT_DTYPES
from ._subsets import get_row_groups, make_image_folds, sample_rows, select_background
from ._svc import GaussianSVC, estimate_jaakkola_gamma


class GaussianSVCSearch(
    CallbackSupportMixin, NestedParametersMixin, ClassifierMixin, BaseEstimator
):
    """A `GaussianSVC` that is tuned by a coarse grid search and then a fine one.

    The coarse grid is the product of `Cs` and multiples of Jaakkola's gamma. The fine grid is 3 by
    3 around the best candidate, at half the coarse steps, times `foreground_weights`. Both are
    `sklearn.model_selection.GridSearchCV` on held-out images; the best candidate is refitted on all
    rows.

    Parameters
    ----------
    estimator : GaussianSVC, optional
        The base SVM, which supplies the other parameters, such as ``tol`` and ``device``.
    Cs : sequence of float, default=(0.25, 1, 4, 16, 64)
        The coarse values of C.
    gamma_factors : sequence of float, default=(0.25, 1, 4, 16)
        The coarse multiples of Jaakkola's gamma.
    foreground_weights : sequence of float, default=(1.0, 1.1, ..., 1.8)
        Factors on C for every class but the background.
    background : label, optional
        The class whose weight stays 1. The default is as for `CascadeClassifier`.
    scoring : str or callable, optional
        A scikit-learn scorer. The default is accuracy.
    cv : int, default=5
        The number of cross-validation folds, grouped by image.
    max_rows : int or None, default=5000
        The maximum number of rows to search on; more are randomly subsampled.
    n_jobs : int, optional
        The number of processes for the searches.
    random_state : int, RandomState or None, default=None
        The seed for `max_rows`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    best_estimator_ : GaussianSVC
        The best candidate, fitted on all rows.
    best_params_ : dict
        Its ``C``, ``gamma`` and ``class_weight``.
    best_score_ : float
        Its mean held-out score.
    coarse_results_, fine_results_ : dict of ndarray
        Each candidate's ``C``, ``gamma``, ``foreground_weight`` and ``mean_test_score``.

    See Also
    --------
    GaussianSVC : The classifier that is tuned.

    References
    ----------
    A. Prasoon, *Deep Feature Learning and Cascaded Classifier for Large Scale Data*, PhD thesis,
    University of Copenhagen, 2014, chapter 3.

    Examples
    --------
    >>> from sklearn.datasets import make_circles
    >>> X, y = make_circles(200, noise=0.05, factor=0.5, random_state=0)
    >>> GaussianSVCSearch(Cs=(1, 4), foreground_weights=(1, 1.4), cv=2).fit(X, y).best_score_
    1.0
    """

    __metadata_request__fit = {"groups": True}  # noqa: RUF012 - scikit-learn's convention

    def __init__(
        self,
        estimator: GaussianSVC | None = None,
        *,
        Cs: Sequence[float] = (0.25, 1, 4, 16, 64),
        gamma_factors: Sequence[float] = (0.25, 1, 4, 16),
        foreground_weights: Sequence[float] = (1.0, 1.1, 1.2, 1.3, 1.4, 1.5, 1.6, 1.7, 1.8),
        background: Hashable = None,
        scoring: str | Callable[..., float] | None = None,
        cv: int = 5,
        max_rows: int | None = 5000,
        n_jobs: int | None = None,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.Cs = Cs
        self.gamma_factors = gamma_factors
        self.foreground_weights = foreground_weights
        self.background = background
        self.scoring = scoring
        self.cv = cv
        self.max_rows = max_rows
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _make_component(self, name: str, value: Any) -> Any:
        return GaussianSVC() if name == "estimator" and value is None else None

    @report_fit_tasks
    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Run both searches, and fit the best candidate.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The rows, preferably standardised.
        y : array-like of shape (n_rows,)
            The class labels.
        groups : array-like of shape (n_rows,), optional
            Each row's image or patient. Without groups, contiguous ranges of each class are held
            out.

        Returns
        -------
        self
            The fitted classifier.

        Raises
        ------
        ValueError
            If a parameter is invalid, or no fold has two classes to train on.
        """
        Cs, factors, weights = map(self._check_grid, ("Cs", "gamma_factors", "foreground_weights"))
        check_count(self.cv, "cv", 2)
        check_count(self.max_rows, "max_rows", 2, also=[None])
        values, labels = validate_data(self, X, y, dtype=FLOAT_DTYPES, ensure_min_samples=2)
        check_classification_targets(labels)
        self.classes_ = np.unique(labels)
        background = select_background(values, labels, self.background)
        rows = sample_rows(labels, self.max_rows, self.random_state)
        folds = make_image_folds(
            labels[rows], get_row_groups(values, labels, groups)[rows], self.cv
        )
        folds = [fold for fold in folds if len(np.unique(labels[rows[fold[0]]])) > 1]
        if not folds:
            raise ValueError(
                "Every fold would train on one class: y must have two classes in several images."
            )
        svm = GaussianSVC() if self.estimator is None else self.estimator

        def search_grid(Cs: np.ndarray, gammas: np.ndarray, weights: np.ndarray) -> GridSearchCV:
            class_weights = [
                {label: 1.0 if label == background else w for label in self.classes_.tolist()}
                for w in weights.tolist()
            ]
            grid = {"C": Cs.tolist(), "gamma": gammas.tolist(), "class_weight": class_weights}
            options = {"scoring": self.scoring, "n_jobs": self.n_jobs, "error_score": "raise"}
            grid_search = GridSearchCV(svm, grid, cv=folds, refit=False, **options)
            return grid_search.fit(values[rows], labels[rows])

        coarse = search_grid(Cs, factors * estimate_jaakkola_gamma(values, labels), np.ones(1))
        best = coarse.best_params_
        fine = search_grid(
            best["C"] * _compute_half_steps(Cs),
            best["gamma"] * _compute_half_steps(factors),
            weights,
        )
        self.coarse_results_ = _summarize_results(coarse, background)
        self.fine_results_ = _summarize_results(fine, background)
        self.best_params_ = fine.best_params_
        self.best_score_ = float(fine.best_score_)
        self.best_estimator_ = clone(svm).set_params(**self.best_params_).fit(values, labels)
        return self

    def _check_grid(self, name: str) -> np.ndarray:
        grid = np.unique(np.asarray(getattr(self, name), dtype=float))
        if not (len(grid) and np.isfinite(grid).all() and grid[0] > 0):
            raise ValueError(f"{name} must be finite numbers above 0; got {getattr(self, name)!r}.")
        return grid

    def _call_best_estimator(self, method: str, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        rows = validate_data(self, X, dtype=FLOAT_DTYPES, reset=False)
        return getattr(self.best_estimator_, method)(rows)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict with `best_estimator_`.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_rows,)
            The classes.
        """
        return self._call_best_estimator("predict", X)

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Compute the decision values of `best_estimator_`.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes)
            See `GaussianSVC.decision_function`.
        """
        return self._call_best_estimator("decision_function", X)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Compute the class scores of `best_estimator_`.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            See `GaussianSVC.predict_proba`.
        """
        return self._call_best_estimator("predict_proba", X)


def _compute_half_steps(grid: np.ndarray) -> np.ndarray:
    """Return the factors for -0.5, 0 and 0.5 steps of a sorted geometric grid."""
    step = (grid[-1] / grid[0]) ** (1 / max(1, len(grid) - 1))
    return np.unique(step ** np.array([-0.5, 0, 0.5]))


def _summarize_results(search: GridSearchCV, background: Hashable) -> dict[str, np.ndarray]:
    candidates = search.cv_results_["params"]
    foreground = next(label for label in candidates[0]["class_weight"] if label != background)
    return {
        "C": np.array([params["C"] for params in candidates]),
        "gamma": np.array([params["gamma"] for params in candidates]),
        "foreground_weight": np.array(
            [params["class_weight"][foreground] for params in candidates]
        ),
        "mean_test_score": search.cv_results_["mean_test_score"],
    }
