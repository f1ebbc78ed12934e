"""The incremental classifier of Bernard, Verleysen and Lee."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.callback import CallbackSupportMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import accuracy_score
from sklearn.preprocessing import StandardScaler
from sklearn.utils import (
    check_array,
    check_consistent_length,
    check_random_state,
    column_or_1d,
)
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from sksegment._utils.callers import iter_caller_variables
from sksegment.core import (
    UNKNOWN,
    Seed,
    Superpixels,
    Table,
    check_choice,
    check_count,
    check_positive,
    fit_with_metadata,
    limit_threads,
    progress,
    row_patients,
)
from sksegment.core._fit_callbacks import report_fit_tasks
from sksegment.core._nested_parameters import NestedParametersMixin
from sksegment.core._rows import resample_metadata, restore_rows
from sksegment.core._tags import ImageInputMixin
from sksegment.superpixels import assign_classes

from ._extrinsic import (
    ExtrinsicFunction,
    compute_extrinsic_features,
    join_features,
    load_extrinsic_features,
)
from ._intrinsic import SuperpixelFeatureExtractor, check_superpixels
from ._order import select_class_order
from ._steps import find_best_threshold, predict_membership, predict_probabilities, select_members
from ._training import ImageFeatures, SuperpixelTrainingSet


class IncrementalExtrinsicClassifier(
    CallbackSupportMixin, NestedParametersMixin, ImageInputMixin, ClassifierMixin, BaseEstimator
):
    """Detect classes one at a time, using spatial relations to the previous classes as features.

    A binary classifier selects the first class's superpixels from intrinsic features alone. Every
    superpixel's relations to that class, its extrinsic features, are added for the next classifier,
    and so on, as in a classifier chain. A final classifier then labels each superpixel from all the
    features.

    Parameters
    ----------
    estimator : classifier, optional
        Cloned for each class against the rest. The default is a random forest.
    final_estimator : classifier, optional
        The multiclass classifier. The default is `estimator`.
    features : transformer, optional
        Transforms `Superpixels` to intrinsic features. The default is `SuperpixelFeatureExtractor`.
        Earlier steps of a pipeline may do that instead.
    extrinsic_features : sequence of str or callable, default=("offset", "adjacency")
        The relations to each class: functions, or names in the ``extrinsic_features`` plugin group,
        which also has ``"distance"`` and ``"centroid_distance"``. Only a name can be saved.
    extrinsic_weight : float or None, default=0.5
        Limits the extrinsic features' total variance to its square times the intrinsic ones'. It
        affects classifiers of distances, such as kNN. None gives all columns unit variance, as in
        the paper.
    n_refinements : int, default=1
        How often prediction recomputes the extrinsic features from the final classifier's labels,
        and applies that classifier again. The paper has 0.
    order : {"overlap", "cv", "error_rate", "random"} or sequence of labels, default="overlap"
        The order of the classes: the easiest first, by `neighbor_overlap`, by cross-validated
        Dice or, as in the paper, by cross-validated error rate; at random; or as listed.
    train_on : {"labels", "predictions"}, default="labels"
        Whether the training rows' extrinsic features come from their true labels, as in the paper,
        or from out-of-fold predictions. The latter makes each step robust to the errors of the
        previous ones, and tunes its threshold for Dice.
    n_neighbors : int, default=10
        The number of neighbours for ``order="overlap"``.
    cv : int, default=3
        The number of folds of images for the order and for ``train_on="predictions"``.
    max_rows : int, optional
        The maximum number of rows that any one classifier is fitted on. Rare classes and the rows
        near them are sampled with higher probability. The default is all rows.
    random_state : int, RandomState or None, default=None
        The seed, also for the classifiers that have none.
    n_jobs : int, optional
        The maximum number of threads. The default is all cores.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    order_ : ndarray of shape (n_classes,)
        The labels in the order in which they are detected.
    required_ : ndarray of bool of shape (n_classes,)
        Which of `classes_` were in every training image, and so get a superpixel in every image.
    features_ : transformer or None
        The fitted `features`, unless earlier steps supply them.
    estimators_ : list of classifiers
        Each step's classifier.
    thresholds_ : list of float
        The probability above which each step assigns a superpixel to its class.
    scalers_ : list of StandardScaler
        For the intrinsic features, then for each step's extrinsic ones.
    final_estimator_ : classifier
        The fitted multiclass classifier.

    See Also
    --------
    WatershedSampler : Partitions images into superpixels.
    SuperpixelFeatureExtractor : Computes the intrinsic features.

    References
    ----------
    G. Bernard, M. Verleysen and J. A. Lee, *Segmentation with Incremental Classifiers*, Image
    Analysis and Processing (ICIAP), 2013, sections 3 and 4.

    Examples
    --------
    >>> from sklearn.svm import SVC
    >>> from sksegment import Segmenter, WatershedSampler
    >>> from sksegment.datasets import make_nested_discs
    >>> images, labels = make_nested_discs(21, (96, 96), random_state=0)
    >>> rows = IncrementalExtrinsicClassifier(SVC(), order="cv")
    >>> segmenter = Segmenter(rows, WatershedSampler(50), tune_threshold=False, random_state=0)
    >>> segmenter.fit(images[1:], labels[1:]).score(images[:1], labels[:1]) > 0.9
    True
    """

    __metadata_request__fit = {"groups": True, "superpixels": True}  # noqa: RUF012
    __metadata_request__score = {"superpixels": True}  # noqa: RUF012
    __metadata_request__predict = {"superpixels": True}  # noqa: RUF012
    __metadata_request__predict_proba = {"superpixels": True}  # noqa: RUF012

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        final_estimator: BaseEstimator | None = None,
        *,
        features: BaseEstimator | None = None,
        extrinsic_features: Sequence[str | ExtrinsicFunction] = ("offset", "adjacency"),
        extrinsic_weight: float | None = 0.5,
        n_refinements: int = 1,
        order: str | Sequence[int] = "overlap",
        train_on: str = "labels",
        n_neighbors: int = 10,
        cv: int = 3,
        max_rows: int | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ):
        self.estimator = estimator
        self.final_estimator = final_estimator
        self.features = features
        self.extrinsic_features = extrinsic_features
        self.extrinsic_weight = extrinsic_weight
        self.n_refinements = n_refinements
        self.order = order
        self.train_on = train_on
        self.n_neighbors = n_neighbors
        self.cv = cv
        self.max_rows = max_rows
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _make_component(self, name: str, value: Any) -> Any:
        if value is not None or name not in ("estimator", "final_estimator", "features"):
            return None
        if name == "features":
            return SuperpixelFeatureExtractor()
        return RandomForestClassifier() if self.estimator is None else clone(self.estimator)

    @report_fit_tasks
    def fit(
        self,
        X: Table,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        superpixels: Superpixels | None = None,
    ) -> Self:
        """Order the classes, then fit each step's classifier and the final one.

        Parameters
        ----------
        X : Superpixels or array-like of shape (n_rows, n_features)
            The training rows. Their images' other superpixels count as unlabelled.
        y : array-like of shape (n_rows,)
            The class labels.
        groups : array-like of shape (n_rows,), optional
            Each row's patient, whose images are held out together.
        superpixels : Superpixels, optional
            The superpixels, if `X` is an array of their features. `Segmenter` supplies them.

        Returns
        -------
        self
            The fitted classifier.

        Raises
        ------
        TypeError
            If neither `X` nor `superpixels` is `Superpixels`.
        ValueError
            If a parameter is invalid, `X` has fewer than 2 rows, or an extrinsic feature returns
            invalid values.
        """
        check_choice(self.train_on, "train_on", ("labels", "predictions"))
        check_count(self.cv, "cv", 2)
        check_count(self.n_refinements, "n_refinements", 0)
        check_positive(self.extrinsic_weight, "extrinsic_weight", also=[None])
        check_count(self.max_rows, "max_rows", 2, also=[None])
        X = restore_rows(X)
        groups = resample_metadata(X, groups)
        if superpixels is None and not isinstance(X, Superpixels):
            superpixels = self._find_pipeline_input()
        table = check_superpixels(X if superpixels is None else superpixels)
        labels = column_or_1d(y)
        patients = row_patients(table) if groups is None else column_or_1d(groups)
        check_consistent_length(X, table, labels, patients)
        check_classification_targets(labels)
        if len(labels) < 2:
            raise ValueError(f"X must have at least 2 superpixels; got {len(labels)}.")
        self.classes_, codes = np.unique(labels, return_inverse=True)
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        extrinsic_functions = load_extrinsic_features(self.extrinsic_features)
        with limit_threads(self.n_jobs), config_context(transform_output="default"):
            self.features_ = None
            if isinstance(X, Superpixels):
                extractor = SuperpixelFeatureExtractor() if self.features is None else self.features
                self.features_ = fit_with_metadata(clone(extractor), X, labels, groups=patients)
            elif self.features is not None:
                raise ValueError("features must be None if earlier steps compute the features.")
            images = self._extract_features(X, superpixels)
            data = SuperpixelTrainingSet(
                table, images, codes, patients, extrinsic_functions, self.max_rows, seed
            )
            class_indices = range(len(self.classes_))
            self.required_ = np.all(
                [np.isin(class_indices, image) for image in data.split_by_image(data.codes)], 0
            )
            self.scalers_ = [StandardScaler()]
            features = self.scalers_[0].fit_transform(np.concatenate(images.features))
            blocks = [features]
            estimator = RandomForestClassifier() if self.estimator is None else self.estimator
            order = select_class_order(
                self.order,
                self.classes_,
                data,
                features,
                estimator,
                self.n_neighbors,
                self.cv,
                self.extrinsic_weight,
            )
            self.order_ = self.classes_[order]
            self.estimators_: list[BaseEstimator] = []
            self.thresholds_: list[float] = []
            for code in progress(order, "Learning the classes"):
                model, threshold, members = self._fit_step(data, features, estimator, code)
                self.estimators_.append(model)
                self.thresholds_.append(threshold)
                self.scalers_.append(StandardScaler())
                blocks.append(self.scalers_[-1].fit_transform(data.compute_extrinsic(members)))
                features = join_features(blocks, self.extrinsic_weight)
            final = estimator if self.final_estimator is None else self.final_estimator
            self.final_estimator_ = data.fit_clone(
                final, features, self.classes_[data.codes], data.sample_labeled_rows(data.codes)
            )
        return self

    def predict_proba(self, X: Table, superpixels: Superpixels | None = None) -> np.ndarray:
        """Compute the final classifier's probabilities.

        If a required class is not the argmax of any superpixel in an image, its most probable
        superpixel gets probability 1.

        Parameters
        ----------
        X : Superpixels or array-like of shape (n_rows, n_features)
            The rows. Each image is labelled on its own, from all of its superpixels.
        superpixels : Superpixels, optional
            The superpixels, if `X` is an array of their features. `Segmenter` supplies them.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The probabilities of `classes_`.

        Raises
        ------
        TypeError
            If `X` is an array, and the classifier was fitted on `Superpixels`.
        ValueError
            If `superpixels` is required and missing, or an extrinsic feature returns invalid
            values.
        """
        check_is_fitted(self, "final_estimator_")
        with limit_threads(self.n_jobs), config_context(transform_output="default"):
            images = self._extract_features(X, superpixels)
            results = list(map(self._predict_image, images.tables, images.features))
        return np.concatenate(results)[images.row_indices]

    def predict(self, X: Table, superpixels: Superpixels | None = None) -> np.ndarray:
        """Label superpixels.

        Parameters
        ----------
        X : Superpixels or array-like of shape (n_rows, n_features)
            The rows.
        superpixels : Superpixels, optional
            The superpixels, if `X` is an array of their features. `Segmenter` supplies them.

        Returns
        -------
        ndarray of shape (n_rows,)
            The labels.
        """
        class_indices = self.predict_proba(X, superpixels).argmax(axis=1)
        return self.classes_[class_indices]

    def predict_claims(self, X: Table, superpixels: Superpixels | None = None) -> np.ndarray:
        """Return each step's binary prediction. A superpixel may be positive in several, or none.

        Parameters
        ----------
        X : Superpixels or array-like of shape (n_rows, n_features)
            The rows.
        superpixels : Superpixels, optional
            The superpixels, if `X` is an array of their features. `Segmenter` supplies them.

        Returns
        -------
        ndarray of bool of shape (n_rows, n_classes)
            One column for each label of `order_`.
        """
        check_is_fitted(self, "final_estimator_")
        with limit_threads(self.n_jobs), config_context(transform_output="default"):
            images = self._extract_features(X, superpixels)
            claims = [claims for _, claims in map(self._run_steps, images.tables, images.features)]
        return np.concatenate(claims)[images.row_indices]

    def staged_predict(
        self, X: Table, superpixels: Superpixels | None = None
    ) -> Iterator[np.ndarray]:
        """Yield the labels after each step; the last are those before the final classifier.

        Parameters
        ----------
        X : Superpixels or array-like of shape (n_rows, n_features)
            The rows.
        superpixels : Superpixels, optional
            The superpixels, if `X` is an array of their features. `Segmenter` supplies them.

        Yields
        ------
        ndarray of shape (n_rows,)
            The label of the last step that predicted each row positive, or -1 if none has.
        """
        claims = self.predict_claims(X, superpixels)
        last_step = np.full(len(claims), -1)
        for step, members in enumerate(claims.T):
            last_step[members] = step
            yield np.append(self.order_, UNKNOWN)[last_step]

    def score(
        self,
        X: Table,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        superpixels: Superpixels | None = None,
    ) -> float:
        """Compute the fraction of superpixels that are labelled correctly.

        Parameters
        ----------
        X : Superpixels or array-like
            The rows, as for `predict`.
        y : array-like of shape (n_rows,)
            Their reference labels.
        sample_weight : array-like of shape (n_rows,), optional
            Their weights.
        superpixels : Superpixels, optional
            As for `predict`.

        Returns
        -------
        float
            The accuracy.
        """
        return accuracy_score(y, self.predict(X, superpixels), sample_weight=sample_weight)

    def _find_pipeline_input(self) -> Superpixels | None:
        """Return the table of the running pipeline that ends here: scorers route no metadata."""
        methods = "fit", "predict", "predict_proba", "score"
        for call in iter_caller_variables("sklearn.pipeline", *methods):
            if isinstance(call["X"], Superpixels) and call["self"][-1] is self:
                return call["X"]
        return None

    def _extract_features(self, X: Table, superpixels: Superpixels | None) -> ImageFeatures:
        if self.features_ is not None:
            return ImageFeatures.from_transformer(check_superpixels(X), self.features_)
        if superpixels is None and (superpixels := self._find_pipeline_input()) is None:
            raise ValueError(
                "X is a feature array, so its Superpixels must be passed as superpixels=."
            )
        check_consistent_length(X, superpixels)
        return ImageFeatures.from_array(superpixels, check_array(X))

    def _fit_step(
        self, data: SuperpixelTrainingSet, features: np.ndarray, estimator: BaseEstimator, code: int
    ) -> tuple[BaseEstimator, float, np.ndarray]:
        """Return one class's classifier, its threshold, and the members for later steps."""
        members = data.codes == code
        threshold = 0.5
        target = members.astype(int)
        rows = data.sample_labeled_rows(target)
        model = data.fit_clone(estimator, features, target, rows)
        if self.train_on == "predictions":
            scores = data.predict_out_of_fold(estimator, features, target, rows, self.cv)
            labeled_rows = data.labeled_rows
            threshold = find_best_threshold(
                scores[labeled_rows], members[labeled_rows], data.sizes[labeled_rows]
            )
            members = np.concatenate(
                [
                    select_members(image, threshold, self.required_[code])
                    for image in data.split_by_image(scores)
                ]
            )
        return model, threshold, members

    def _run_steps(
        self, table: Superpixels, intrinsic: np.ndarray
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Return one image's standardised blocks of features, and its steps' predictions."""
        required = self.required_[np.searchsorted(self.classes_, self.order_)]
        blocks = [self.scalers_[0].transform(intrinsic)]
        claims = []
        for step, model in enumerate(self.estimators_):
            scores = predict_membership(model, join_features(blocks, self.extrinsic_weight))
            claims.append(select_members(scores, self.thresholds_[step], required[step]))
            blocks.append(self._compute_extrinsic_block(table, step, claims[-1]))
        return blocks, np.column_stack(claims)

    def _compute_extrinsic_block(
        self, table: Superpixels, step: int, members: np.ndarray
    ) -> np.ndarray:
        functions = load_extrinsic_features(self.extrinsic_features)
        extrinsic = compute_extrinsic_features(functions, table, members)
        return self.scalers_[step + 1].transform(extrinsic)

    def _predict_image(self, table: Superpixels, intrinsic: np.ndarray) -> np.ndarray:
        """Return the final classifier's probabilities for all of one image's superpixels."""
        blocks, _ = self._run_steps(table, intrinsic)
        scores = self._predict_final(blocks)
        for _ in range(self.n_refinements):
            labels = self.classes_[scores.argmax(axis=1)]
            for step, label in enumerate(self.order_):
                blocks[step + 1] = self._compute_extrinsic_block(table, step, labels == label)
            scores = self._predict_final(blocks)
        return scores

    def _predict_final(self, blocks: list[np.ndarray]) -> np.ndarray:
        features = join_features(blocks, self.extrinsic_weight)
        scores = predict_probabilities(self.final_estimator_, features, self.classes_)
        class_indices = assign_classes(scores, self.required_)
        is_forced = class_indices != scores.argmax(axis=1)
        scores[is_forced] = np.eye(len(self.classes_))[class_indices[is_forced]]
        return scores
