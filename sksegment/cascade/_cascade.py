"""The two-stage classifier."""

from collections.abc import Hashable
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.callback import CallbackSupportMixin
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils import (
    Tags,
    _safe_indexing,
    check_random_state,
    check_scalar,
    get_tags,
    indexable,
)
from sklearn.utils.metadata_routing import MetadataRouter
from sklearn.utils.validation import _num_samples, check_is_fitted

from sksegment.core import Seed, Table, check_count, class_probabilities
from sksegment.core._fit_callbacks import report_fit_tasks
from sksegment.core._nested_parameters import NestedParametersMixin
from sksegment.core._rows import resample_metadata, restore_rows

from ._named_stages import load_stage, prepare_stage
from ._screening import (
    compute_screening_curve,
    make_folds,
    score_out_of_fold,
    select_threshold,
    sum_foreground,
    warn_if_ineffective,
)
from ._stages import add_stage, fit_stage, get_direct_fit_params
from ._subsets import check_rows, get_row_groups, sample_rows, select_background

#: The scale of a rejected row's foreground probabilities. float32 sums lose it, so masks are as
#: with a probability of 0.
_REJECTED_PROBABILITY = 1e-9


class CascadeClassifier(
    NestedParametersMixin, CallbackSupportMixin, ClassifierMixin, MetaEstimatorMixin, BaseEstimator
):
    """Reject clear background with a fast classifier, and classify the rest with another.

    The screening threshold and the final stage's training rows are selected from out-of-fold
    scores, with whole images held out. The cascade only indexes rows, so on `Voxels` the final
    stage computes nothing for the voxels that the screener rejects.

    Parameters
    ----------
    screener : classifier, str or "passthrough"
        The cheap stage: any classifier or pipeline with ``predict_proba`` or ``decision_function``,
        or a name from ``plugins.names("stages")``. On `Voxels` or `Superpixels`, a named stage that
        needs an array gets default, standardised features. "passthrough" rejects no row.
    final_estimator : classifier or str
        The costly stage, in the same forms. Either stage may be another cascade.
    sensitivity : float, default=0.99
        The minimum recall of the screener on each foreground class's held-out rows.
    cv : int, splitter or iterable, default=3
        The number of cross-validation folds, grouped by image; or a scikit-learn splitter, or
        pairs of training and held-out indices. A row that is never held out passes.
    background : label, optional
        The class that is screened out. The default is the most frequent; of numeric labels it is
        the smallest, unless `X` is an array in which another class has over twice its rows.
    max_final_rows : int, optional
        The maximum number of rows to train the final stage on; more are randomly subsampled.
    refit_transformers : bool, default=True
        Whether a screener pipeline's transformers are refitted in each fold. If False, they are
        fitted and applied once, and only the last step is cross-validated. That saves computing
        features for every fold, but a supervised transformer has then seen all images.
    random_state : int, RandomState or None, default=None
        The seed for `max_final_rows` and for named stages.
    n_jobs : int, optional
        The number of processes that fit the screener's folds. The default is 1, as in joblib.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    background_ : label
        The class that is screened out.
    screener_ : classifier or None
        The screener, fitted on all rows; None for "passthrough".
    final_estimator_ : classifier
        The final stage, fitted on the rows that pass the screener; a `DummyClassifier` if they are
        all of one class.
    threshold_ : float
        The minimum foreground probability with which a row passes the screener. If it is 0,
        prediction skips the screener.
    screened_out_ : float
        The fraction of the training rows that the screener rejected while they were held out.
    sensitivity_ : float
        The fraction of the held-out foreground rows that passed the screener.
    screening_curve_ : dict of ndarray or None
        The held-out rows' ``rejected_fraction`` at each of ``thresholds``, and the ``recall`` of
        each of the foreground ``classes``, with shape (n_classes - 1, n_thresholds). None in models
        of formats 1 and 2.
    n_final_rows_ : int
        The number of rows that the final stage was trained on.

    See Also
    --------
    ApproximateKNeighborsClassifier : The screener of Prasoon (2014).
    GaussianSVC : The final stage of Prasoon (2014).
    sksegment.plotting.ScreeningDisplay : Plots recall against the rejected fraction.

    References
    ----------
    A. Prasoon, *Deep Feature Learning and Cascaded Classifier for Large Scale Data*, PhD thesis,
    University of Copenhagen, 2014, chapters 3 and 4.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn.svm import SVC
    >>> X, y = make_classification(1000, weights=[0.9], flip_y=0, class_sep=2, random_state=0)
    >>> cascade = CascadeClassifier(LogisticRegression(), SVC(), sensitivity=0.95).fit(X, y)
    >>> cascade.sensitivity_ >= 0.95, cascade.screened_out_ > 0.8
    (True, True)
    """

    __metadata_request__fit = {"groups": True}  # noqa: RUF012 - scikit-learn's convention

    def __init__(
        self,
        screener: BaseEstimator | str,
        final_estimator: BaseEstimator | str,
        *,
        sensitivity: float = 0.99,
        cv: Any = 3,
        background: Hashable = None,
        max_final_rows: int | None = None,
        refit_transformers: bool = True,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.screener = screener
        self.final_estimator = final_estimator
        self.sensitivity = sensitivity
        self.cv = cv
        self.background = background
        self.max_final_rows = max_final_rows
        self.refit_transformers = refit_transformers
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _make_component(self, name: str, value: Any) -> Any:
        is_stage = name in ("screener", "final_estimator") and value != "passthrough"
        return load_stage(value) if is_stage else None

    @report_fit_tasks
    def fit(
        self, X: Table, y: ArrayLike, groups: ArrayLike | None = None, **params: object
    ) -> Self:
        """Fit the screener, select its threshold and fit the final stage on the rows that pass.

        Parameters
        ----------
        X : Voxels, Superpixels or array-like of shape (n_rows, n_features)
            The rows.
        y : array-like of shape (n_rows,)
            The class labels.
        groups : array-like of shape (n_rows,), optional
            Each row's image or patient. `Voxels` and `Superpixels` supply their image indices.
            Without groups, contiguous ranges of each class are held out.
        **params
            Metadata, which is indexed with the rows and passed to the stages that accept it.

        Returns
        -------
        self
            The fitted cascade.

        Raises
        ------
        ValueError
            If a parameter is invalid, or the length of `groups` or other metadata differs from
            `y`'s.
        TypeError
            If neither stage accepts an item of `params`.

        Warns
        -----
        UserWarning
            If the screener rejects under 5% of the rows at `sensitivity`.
        """
        self._check_parameters(params)
        X, y = check_rows(restore_rows(X), y)
        self.classes_ = np.unique(y)
        self.background_ = select_background(X, y, self.background)
        metadata = {name: resample_metadata(X, values) for name, values in params.items()}
        metadata["groups"] = get_row_groups(X, y, resample_metadata(X, groups))
        rng = check_random_state(self.random_state)
        final_stage = prepare_stage(self.final_estimator, X, rng)

        self.screener_, scores, is_held_out = self._fit_screener(X, y, metadata, rng)
        self.threshold_ = select_threshold(scores, y, self.background_, self.sensitivity)
        is_candidate = ~(scores < self.threshold_)  # Rows without an out-of-fold score pass.
        self.screened_out_ = float(1 - is_candidate[is_held_out].mean())
        is_foreground = is_held_out & (y != self.background_)
        self.sensitivity_ = float(is_candidate[is_foreground].mean() if is_foreground.any() else 1)
        self.screening_curve_ = compute_screening_curve(
            scores[is_held_out], y[is_held_out], self.background_, self.threshold_
        )
        if self.screener_ is not None:
            warn_if_ineffective(self.screened_out_, self.sensitivity, self.screening_curve_)

        rows = np.flatnonzero(is_candidate)
        rows = rows[sample_rows(y[rows], self.max_final_rows, rng)]
        self.n_final_rows_ = len(rows)
        if len(np.unique(y[rows])) > 1:
            self.final_estimator_, _ = fit_stage(final_stage, X, y, metadata, rows)
        else:
            self.final_estimator_ = DummyClassifier().fit(rows, y[rows])
        return self

    def _load_stages(self) -> dict[str, BaseEstimator]:
        """Return the unfitted stages by parameter name, without a "passthrough" screener."""
        screener = {} if self.screener == "passthrough" else {"screener": load_stage(self.screener)}
        return screener | {"final_estimator": load_stage(self.final_estimator)}

    def _check_parameters(self, params: dict[str, object]) -> None:
        check_scalar(
            self.sensitivity, "sensitivity", Real, min_val=0, max_val=1, include_boundaries="right"
        )
        if isinstance(self.cv, Real):
            check_count(self.cv, "cv", 2)
        check_count(self.max_final_rows, "max_final_rows", 2, also=[None])
        unused = set(params) - self.get_metadata_routing().consumes("fit", params)
        for stage in self._load_stages().values():
            unused -= get_direct_fit_params(stage, params)
        if unused:
            raise TypeError(
                f"Neither screener nor final_estimator accepts {sorted(unused)} in fit. Enable "
                "metadata routing and request it with the stage's set_fit_request."
            )

    def _fit_screener(
        self, X: Table, y: np.ndarray, metadata: dict[str, Any], rng: np.random.RandomState
    ) -> tuple[BaseEstimator | None, np.ndarray, np.ndarray]:
        """Return the fitted screener, the out-of-fold scores or NaN, and the held-out rows."""
        if self.screener == "passthrough" or len(self.classes_) == 1:
            fitted = None if self.screener == "passthrough" else DummyClassifier().fit(X, y)
            return fitted, np.full(len(y), np.nan), np.ones(len(y), bool)
        folds = make_folds(self.cv, X, y, metadata["groups"])
        template = screener = prepare_stage(self.screener, X, rng)
        shared_steps = []
        if not self.refit_transformers and isinstance(screener, Pipeline) and len(screener) > 1:
            transformers, X = fit_stage(screener[:-1], X, y, metadata, method="fit_transform")
            screener = screener[-1]
            shared_steps = transformers.steps
        scores = score_out_of_fold(screener, X, y, metadata, folds, self.background_, self.n_jobs)
        fitted, _ = fit_stage(screener, X, y, metadata)
        if shared_steps:
            last_step = (template.steps[-1][0], fitted)
            fitted = clone(template).set_params(steps=[*shared_steps, last_step])
        held_out_rows = np.concatenate([held_out for _, held_out in folds])
        return fitted, scores, np.bincount(held_out_rows, minlength=len(y)) > 0

    def _apply_screener(self, X: Table) -> tuple[np.ndarray, np.ndarray]:
        """Return which rows pass, and the screener's probabilities or zeros if it is skipped."""
        check_is_fitted(self)
        if not self.threshold_:
            row_count = _num_samples(X)
            return np.ones(row_count, bool), np.zeros((row_count, len(self.classes_)))
        probabilities = class_probabilities(self.screener_, X, self.classes_)
        scores = sum_foreground(probabilities, self.classes_, self.background_)
        return ~(scores < self.threshold_), probabilities  # A row whose score is NaN passes.

    def screen(self, X: Table) -> np.ndarray:
        """Find the rows that pass the screener.

        Parameters
        ----------
        X : Voxels, Superpixels or array-like of shape (n_rows, n_features)
            The rows.

        Returns
        -------
        ndarray of bool of shape (n_rows,)
            True for the rows that are passed to the final stage.
        """
        return self._apply_screener(X)[0]

    def predict(self, X: Table) -> np.ndarray:
        """Predict the background for rejected rows, and the final stage's class for the rest.

        Parameters
        ----------
        X : Voxels, Superpixels or array-like of shape (n_rows, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_rows,)
            The classes.
        """
        is_candidate = self.screen(X)
        predicted = self.classes_[self.classes_ == self.background_].repeat(len(is_candidate))
        if is_candidate.any():
            predicted[is_candidate] = self.final_estimator_.predict(
                _select_candidates(X, is_candidate)
            )
        return predicted

    def predict_proba(self, X: Table) -> np.ndarray:
        """Predict class probabilities; rejected rows are background, in the screener's order.

        Parameters
        ----------
        X : Voxels, Superpixels or array-like of shape (n_rows, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The final stage's probabilities for the rows that pass the screener. If it has no
            ``predict_proba``, the softmax of its decision function. A foreground probability is at
            least 1e-9 times (1 + the screener's) / 2, which ranks the rejected rows.
        """
        is_candidate, screener_probabilities = self._apply_screener(X)
        is_foreground = self.classes_ != self.background_
        probabilities = np.tile(1.0 - is_foreground, (len(is_candidate), 1))
        if is_candidate.any():
            probabilities[is_candidate] = class_probabilities(
                self.final_estimator_, _select_candidates(X, is_candidate), self.classes_
            )
        if not self.threshold_:
            return probabilities
        minimum = _REJECTED_PROBABILITY * is_foreground * (1 + screener_probabilities.astype(float))
        probabilities = np.maximum(probabilities, np.nan_to_num(minimum) / 2)
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def decision_function(self, X: Table) -> np.ndarray:
        """Compute scores that rank the rows as `predict_proba` does.

        Parameters
        ----------
        X : Voxels, Superpixels or array-like of shape (n_rows, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes)
            With two classes, the log-odds of ``classes_[1]``; otherwise the log-probabilities.
        """
        scores = np.log(np.maximum(self.predict_proba(X), np.finfo(float).eps))
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    @property
    def _first_stage(self) -> BaseEstimator:
        return self.final_estimator_ if self.screener_ is None else self.screener_

    @property
    def n_features_in_(self) -> int:
        """The number of columns seen in `fit`, if the first stage records it."""
        return self._first_stage.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the columns seen in `fit`, if the first stage records them."""
        return self._first_stage.feature_names_in_

    def get_metadata_routing(self) -> MetadataRouter:
        """Describe what the cascade and its stages request.

        Returns
        -------
        MetadataRouter
            The cascade's own request for `groups`, and the stages' requests.
        """
        router = MetadataRouter(owner=self).add_self_request(self)
        for name, stage in self._load_stages().items():
            add_stage(router, name, stage)
        return router

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        stages = [get_tags(stage).input_tags for stage in self._load_stages().values()]
        for name in ("sparse", "allow_nan", "two_d_array"):
            setattr(tags.input_tags, name, all(getattr(stage, name) for stage in stages))
        return tags


def _select_candidates(X: Table, is_candidate: np.ndarray) -> Table:
    return (
        X if is_candidate.all() else _safe_indexing(indexable(X)[0], np.flatnonzero(is_candidate))
    )
