"""The support vector machine with a Gaussian kernel."""

import warnings
from collections.abc import Callable, Hashable
from itertools import combinations
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import pdist
from scipy.special import log_expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.callback import CallbackSupportMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from sksegment.core import check_count, check_positive, limit_threads, progress
from sksegment.core._fit_callbacks import report_fit_tasks

from ._dual import DualSolver
from ._pairwise import (
    FLOAT_DTYPES,
    compute_kernel_sums,
    split_rows,
    to_lifted_for_kernel,
    to_right_operand,
)
from ._subsets import sample_rows

_BATCH_VALUES = 2**23
_JAAKKOLA_ROWS = 2000
_MAX_FLOAT64_ROWS = 1000  # Up to this many rows, float32 saves no significant time.


class GaussianSVC(CallbackSupportMixin, ClassifierMixin, BaseEstimator):
    """The soft-margin SVM that LIBSVM solves, with kernels computed as matrix products.

    The problem, the stopping criterion and the one-vs-one voting are those of
    `sklearn.svm.SVC` with ``kernel="rbf"``. Kernels are in single precision unless `C` is so large,
    or `tol` so small, that rounding would matter.

    Parameters
    ----------
    C : float, default=1.0
        The cost of a margin violation.
    gamma : {"scale", "jaakkola"} or float, default="scale"
        The kernel is ``exp(-gamma * |x - z|^2)``. "scale" is ``1 / (n_features * X.var())``.
        "jaakkola" is ``1 / (2 * m^2)`` for the median distance m between rows of different
        classes, among at most 2,000 rows.
    tol : float, default=1e-3
        The largest violation of the optimality conditions that is accepted.
    class_weight : dict or "balanced", optional
        Each class's multiplier of `C`.
    cache_size : float, default=500
        The size of the kernel cache in megabytes.
    max_iter : int, optional
        The maximum number of steps for each pair of classes. The default is 100 per row, and at
        least 10 million.
    device : str, default="cpu"
        Any other value, such as "cuda", names the torch device that computes the kernels.
    n_jobs : int, optional
        The maximum number of threads. The default is all cores.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    gamma_ : float
        The kernel's gamma.
    support_ : ndarray of shape (n_vectors,)
        The sorted indices of the support vectors in the training rows.
    support_vectors_ : ndarray of shape (n_vectors, n_features)
        The support vectors.
    n_support_ : ndarray of shape (n_classes,)
        The number of support vectors in each class.
    dual_coef_ : ndarray of shape (n_pairs, n_vectors)
        Their coefficients for the pairs of classes (0, 1), (0, 2), ..., (1, 2), ..., positive for
        the second of the pair.
    intercept_ : ndarray of shape (n_pairs,)
        Each pair's constant term.
    center_ : ndarray of shape (n_features,)
        The training rows' mean, in the precision of the kernels.
    n_iter_ : ndarray of shape (n_pairs,)
        The number of solver steps.

    See Also
    --------
    GaussianSVCSearch : Chooses `C`, `gamma` and the class weights.
    sklearn.svm.SVC : The same problem, with other kernels too.

    References
    ----------
    R.-E. Fan, P.-H. Chen and C.-J. Lin, "Working set selection using second order information for
    training support vector machines", Journal of Machine Learning Research 6, 2005.

    A. Prasoon, *Deep Feature Learning and Cascaded Classifier for Large Scale Data*, PhD thesis,
    University of Copenhagen, 2014, chapters 3 and 4.

    Examples
    --------
    >>> X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], [0, 0, 1, 1]
    >>> GaussianSVC(C=10, gamma="jaakkola").fit(X, y).predict([[0.9, 0.9], [0.1, 0.9]]).tolist()
    [0, 1]
    """

    def __init__(
        self,
        C: float = 1.0,
        *,
        gamma: float | str = "scale",
        tol: float = 1e-3,
        class_weight: dict[Hashable, float] | str | None = None,
        cache_size: float = 500,
        max_iter: int | None = None,
        device: str = "cpu",
        n_jobs: int | None = None,
    ) -> None:
        self.C = C
        self.gamma = gamma
        self.tol = tol
        self.class_weight = class_weight
        self.cache_size = cache_size
        self.max_iter = max_iter
        self.device = device
        self.n_jobs = n_jobs

    @report_fit_tasks
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Solve one problem for each pair of classes.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The rows, preferably standardised.
        y : array-like of shape (n_rows,)
            The class labels.
        sample_weight : array-like of shape (n_rows,), optional
            Each row's multiplier of `C`. Rows of weight 0 are excluded.

        Returns
        -------
        self
            The fitted classifier.

        Raises
        ------
        ValueError
            If a parameter is invalid, `y` has only one class, or `X` has values too large to
            square.
        """
        for name in ("C", "tol", "cache_size"):
            check_positive(getattr(self, name), name)
        check_positive(self.gamma, "gamma", also=["scale", "jaakkola"])
        check_count(self.max_iter, "max_iter", also=[None])
        rows, labels = validate_data(self, X, y, dtype=FLOAT_DTYPES, order="C")
        check_classification_targets(labels)
        row_weights = _check_sample_weight(
            sample_weight, rows, dtype=float, ensure_non_negative=True
        )
        weighted_rows = np.flatnonzero(row_weights)
        if len(weighted_rows) < len(rows):
            rows = rows[weighted_rows]
            labels = labels[weighted_rows]
        self.classes_, codes = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y must have at least 2 classes; got one class, {self.classes_[0]}.")
        class_weights = compute_class_weight(self.class_weight, classes=self.classes_, y=labels)
        for weight in class_weights:
            check_positive(self.C * weight, "C times each class_weight")
        costs = self.C * class_weights[codes] * row_weights[weighted_rows]
        self.gamma_ = self._resolve_gamma(rows, codes)
        self.center_ = rows.mean(axis=0, dtype=float).astype(self._select_dtype(rows, costs.max()))

        with limit_threads(self.n_jobs):
            coefficients, self.intercept_, self.n_iter_ = self._solve_pairs(rows, codes, costs)
        support = np.flatnonzero(coefficients.any(axis=0))
        self.support_ = weighted_rows[support]
        self.support_vectors_ = rows[support]
        self.dual_coef_ = coefficients[:, support]
        self.n_support_ = np.bincount(codes[support], minlength=len(self.classes_))
        return self

    def _resolve_gamma(self, X: np.ndarray, codes: np.ndarray) -> float:
        if self.gamma == "jaakkola":
            return estimate_jaakkola_gamma(X, codes)
        if self.gamma == "scale":
            return 1 / (X.shape[1] * float(X.var(dtype=float)) or 1)
        return float(self.gamma)

    def _select_dtype(self, X: np.ndarray, cost: float) -> type:
        """Return float32, unless its rounding error in a decision value could approach `tol`."""
        if len(X) <= _MAX_FLOAT64_ROWS:
            return np.float64
        exponent = 2 * self.gamma_ * X.var(axis=0, dtype=float).sum()  # Between typical rows.
        kernel_error = 2.0**-24 * (1 + exponent) * max(np.exp(-exponent), 0.1)
        error = kernel_error * cost * np.sqrt(len(X))
        return np.float32 if error < self.tol / 4 else np.float64

    def _solve_pairs(
        self, X: np.ndarray, codes: np.ndarray, costs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the coefficients, intercept and step count of each one-vs-one problem."""
        max_steps = self.max_iter or max(10**7, 100 * len(X))
        solver = DualSolver(self.cache_size * 2**20, self.center_.dtype, max_steps, self.device)
        pairs = self._list_class_pairs()
        coefficients = np.zeros((len(pairs), len(X)))
        intercepts = np.zeros(len(pairs))
        step_counts = np.zeros(len(pairs), dtype=int)
        shuffled = np.random.default_rng(0).permutation(len(X))
        for pair, (first, second) in progress(list(enumerate(pairs)), "Fitting the SVM"):
            rows = shuffled[np.isin(codes[shuffled], (first, second))]
            bounds = np.where(codes[rows] == second, costs[rows], -costs[rows])
            lifted = to_lifted_for_kernel(X[rows], self.center_, self.gamma_)
            coefficients[pair, rows], intercepts[pair] = solver.solve_problem(
                lifted, bounds, self.tol
            )
            step_counts[pair] = solver.steps
        if step_counts.max() >= max_steps:
            warnings.warn(
                f"The solver stopped after {max_steps} steps: standardise X, lower C, or raise "
                "tol or max_iter.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return coefficients, intercepts, step_counts

    def _list_class_pairs(self) -> list[tuple[int, int]]:
        return list(combinations(range(len(self.classes_)), 2))

    def _reduce_margins(
        self, X: ArrayLike, reduce: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Apply `reduce` to batches of one-vs-one decision values, of shape (n_rows, k, k - 1)."""
        check_is_fitted(self)
        rows = validate_data(self, X, dtype=FLOAT_DTYPES, reset=False)
        right = to_right_operand(
            to_lifted_for_kernel(self.support_vectors_, self.center_, self.gamma_)
        )
        expected_shape = (len(self._list_class_pairs()), len(right))
        if self.dual_coef_.shape != expected_shape:  # The compiled kernel has no bounds checks.
            raise ValueError(
                f"The model is corrupt: dual_coef_ must have shape {expected_shape} to match "
                f"support_vectors_; got {self.dual_coef_.shape}."
            )
        first, second = np.transpose(self._list_class_pairs())
        k = len(self.classes_)
        results = []
        for batch in split_rows(len(rows), 1 + _BATCH_VALUES // (k * k + rows.shape[1])):
            left = to_lifted_for_kernel(rows[batch], self.center_, self.gamma_)
            with limit_threads(self.n_jobs):
                values = (
                    compute_kernel_sums(left, right, self.dual_coef_, self.device) + self.intercept_
                )
            margins = np.empty((len(values), k, k - 1))
            margins[:, second, first] = values
            margins[:, first, second - 1] = -values
            results.append(reduce(margins))
        return np.concatenate(results)

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Compute decision values, as `sklearn.svm.SVC` does by default.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes)
            For two classes, a value that is positive for the second. For more, each class's votes
            plus its summed decision values, mapped to the interval (-1/3, 1/3).

        Raises
        ------
        ValueError
            If `X` has values too large to square, or the fitted arrays are inconsistent.
        """
        return self._reduce_margins(X, _compute_decision_values)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict the class with the most one-vs-one votes; a tie goes to the first class.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_rows,)
            The classes.

        Raises
        ------
        ValueError
            As for `decision_function`.
        """
        class_indices = self._reduce_margins(X, lambda m: (m > 0).sum(axis=2).argmax(axis=1))
        return self.classes_[class_indices]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Map each class's minimum decision value f to ``1 / (1 + exp(-2 f))``, and normalise.

        Unlike votes, these scores vary smoothly, so a threshold can be tuned on them. They are not
        calibrated: use `sklearn.calibration.CalibratedClassifierCV` for that.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            Rows that sum to 1. A class that wins all its votes has the largest score.

        Raises
        ------
        ValueError
            As for `decision_function`.
        """
        return self._reduce_margins(X, lambda m: softmax(log_expit(2 * m.min(axis=2)), axis=1))


def estimate_jaakkola_gamma(X: np.ndarray, y: np.ndarray) -> float:
    """Estimate gamma from the median distance between rows of different classes."""
    rows = sample_rows(y, _JAAKKOLA_ROWS, 0)
    first, second = np.triu_indices(len(rows), 1)
    distances = pdist(X[rows])[y[rows][first] != y[rows][second]]
    return 1 / (2 * float(np.median(distances)) ** 2 or 1)


def _compute_decision_values(margins: np.ndarray) -> np.ndarray:
    if margins.shape[1] == 2:
        return margins[:, 1, 0]
    total = margins.sum(axis=2)
    return (margins > 0).sum(axis=2) + total / (3 * (np.abs(total) + 1))
