"""The perceptron as a scikit-learn classifier."""

import math
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.callback import CallbackSupportMixin
from sklearn.utils import check_random_state, gen_batches
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from sksegment.core import (
    Seed,
    check_count,
    check_positive,
    limit_threads,
    map_threads,
    progress,
    single_threaded_blas,
)
from sksegment.core._fit_callbacks import report_fit_tasks

from ._network import (
    apply_adamw_step,
    as_layers,
    backward,
    expand_outputs,
    forward,
    initialize_weights,
)

_MIN_STEPS = 300
_WARMUP_FRACTION = 0.05
_CACHE_BATCH_ROWS = 2048
_FLOAT_DTYPES = (np.float32, np.float64)


class PerceptronClassifier(CallbackSupportMixin, ClassifierMixin, BaseEstimator):
    """A ReLU multilayer perceptron on standardised features, trained with AdamW.

    Unlike scikit-learn's ``MLPClassifier``, it schedules its learning rate over a known number of
    steps, so it converges in a few epochs, and it predicts in cache-sized batches on all cores.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(256, 128)
        The width of each hidden layer.
    n_epochs : float, default=8
        The number of epochs. It is increased for a small `X`, to make at least 300 steps.
    batch_size : int, default=512
        The number of rows in each step.
    learning_rate : float, default=0.005
        The peak learning rate, after a warm-up of 5% of the steps; it then decays linearly to 0.
    weight_decay : float, default=0.05
        Decoupled weight decay.
    random_state : int, RandomState or None, default=None
        The seed of the initial weights and of the shuffling.
    warm_start : bool, default=False
        Whether `fit` fine-tunes the fitted weights and keeps their input scaling. The new rows may
        add classes, or lack previous ones.
    n_jobs : int, optional
        The maximum number of threads. The default is all cores.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    weights_ : ndarray
        Each layer's matrix and then its bias, flattened.
    layer_sizes_ : list of int
        The widths, from input to output.
    mean_ : ndarray of shape (n_features,)
        The mean that is subtracted from each feature.
    scale_ : ndarray of shape (n_features,)
        The standard deviation that each feature is then divided by, or 1 if it is constant.
    n_features_in_ : int
        The number of features.

    See Also
    --------
    sklearn.neural_network.MLPClassifier : Other activations and solvers.
    VoxelFeatureExtractor : Computes features of voxels for it.

    Examples
    --------
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> PerceptronClassifier(random_state=0).fit(X, y).predict(X).tolist()
    [0, 1, 1, 0]
    """

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] = (256, 128),
        n_epochs: float = 8,
        batch_size: int = 512,
        learning_rate: float = 0.005,
        weight_decay: float = 0.05,
        random_state: Seed = None,
        *,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.n_epochs = n_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.random_state = random_state
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    @report_fit_tasks
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train the network.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The features, on any scale.
        y : array-like of shape (n_rows,)
            The classes.
        sample_weight : array-like of shape (n_rows,), optional
            Each row's weight in the loss. Rows of weight 0 are excluded.

        Returns
        -------
        self
            The fitted classifier.

        Raises
        ------
        ValueError
            If a parameter is invalid, or `warm_start` is set and `hidden_layer_sizes` or the number
            of features has changed.
        """
        hidden_sizes = self._check_parameters()
        is_warm_start = self.warm_start and hasattr(self, "weights_")
        if is_warm_start and hidden_sizes != self.layer_sizes_[1:-1]:
            raise ValueError(
                "warm_start=True requires the fitted hidden_layer_sizes="
                f"{self.layer_sizes_[1:-1]}; got {hidden_sizes}. Set warm_start=False to train "
                "from scratch."
            )
        features, labels = validate_data(self, X, y, dtype=_FLOAT_DTYPES, reset=not is_warm_start)
        check_classification_targets(labels)
        row_weights = None
        if sample_weight is not None:
            checked_weights = _check_sample_weight(
                sample_weight, features, ensure_non_negative=True
            )
            features = features[checked_weights > 0]
            labels = labels[checked_weights > 0]
            row_weights = (
                checked_weights[checked_weights > 0] / checked_weights[checked_weights > 0].mean()
            ).astype(np.float32)

        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        classes = unique_labels(labels, self.classes_) if is_warm_start else np.unique(labels)
        sizes = [self.n_features_in_, *hidden_sizes, len(classes)]
        with limit_threads(self.n_jobs), single_threaded_blas():
            if is_warm_start:
                mean = self.mean_
                scale = self.scale_
                is_previous_class = np.isin(classes, self.classes_)
                weights = expand_outputs(self.weights_, self.layer_sizes_, is_previous_class)
            else:
                mean, scale = _fit_scaling(features)
                weights = initialize_weights(sizes, rng)
            codes = np.searchsorted(classes, labels)
            scaled = _standardize_features(features, mean, scale)
            self._train_weights(weights, sizes, scaled, codes, row_weights, rng)
        # Assigned last, so that a cancelled fit leaves the previous network intact.
        self.classes_: np.ndarray = classes
        self.layer_sizes_: list[int] = sizes
        self.mean_: np.ndarray = mean
        self.scale_: np.ndarray = scale
        self.weights_: np.ndarray = weights
        return self

    def _check_parameters(self) -> list[int]:
        hidden_sizes = np.atleast_1d(self.hidden_layer_sizes).tolist()
        for width in hidden_sizes:
            check_count(width, "hidden_layer_sizes")
        check_count(self.batch_size, "batch_size")
        check_positive(self.weight_decay, "weight_decay", or_zero=True)
        check_positive(self.n_epochs, "n_epochs")
        check_positive(self.learning_rate, "learning_rate")
        return hidden_sizes

    def _train_weights(
        self,
        weights: np.ndarray,
        sizes: list[int],
        X: np.ndarray,
        y: np.ndarray,
        row_weights: np.ndarray | None,
        rng: np.random.Generator,
    ) -> None:
        gradient, first_moment, second_moment = np.zeros((3, len(weights)), np.float32)
        layers = as_layers(weights, sizes)
        gradients = as_layers(gradient, sizes)
        n_steps = max(_MIN_STEPS, math.ceil(self.n_epochs * len(X) / self.batch_size))
        batches = _iter_shuffled_batches(len(X), self.batch_size, rng)
        for step in progress(range(1, n_steps + 1), "Training the perceptron"):
            rows = next(batches)
            batch_weights = None if row_weights is None else row_weights[rows]
            backward(layers, X.take(rows, axis=0), y[rows], gradients, batch_weights)
            progress_fraction = step / (n_steps + 1)
            learning_rate = self.learning_rate * min(
                progress_fraction / _WARMUP_FRACTION,
                (1 - progress_fraction) / (1 - _WARMUP_FRACTION),
            )
            apply_adamw_step(
                weights,
                gradient,
                first_moment,
                second_moment,
                step,
                learning_rate,
                float(self.weight_decay),
            )

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Estimate each class's probability.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The features.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The probabilities, in the order of `classes_`.
        """
        check_is_fitted(self, "weights_")
        features = validate_data(self, X, dtype=_FLOAT_DTYPES, reset=False)
        dtype = np.result_type(features, self.mean_)
        layers = as_layers(self.weights_.astype(dtype), self.layer_sizes_)

        def predict_batch(rows: slice) -> np.ndarray:
            return forward(layers, (features[rows] - self.mean_) / self.scale_)[-1]

        with limit_threads(self.n_jobs):
            batches = gen_batches(len(features), _CACHE_BATCH_ROWS)
            return np.concatenate(map_threads(predict_batch, batches))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict the most probable class.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The features.

        Returns
        -------
        ndarray of shape (n_rows,)
            The classes.
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]


def _fit_scaling(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's mean and standard deviation, which is 1 for a constant feature."""
    batches = gen_batches(len(X), _CACHE_BATCH_ROWS)
    mean = X.mean(axis=0, dtype=np.float64)
    squares = sum(map_threads(lambda rows: ((X[rows] - mean) ** 2).sum(axis=0), batches))
    std = np.sqrt(squares / len(X))
    scale = np.where(std > 1e-7 * np.abs(mean), std, 1)
    return mean.astype(X.dtype), scale.astype(X.dtype)


def _standardize_features(X: np.ndarray, mean: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Return the scaled rows, contiguous for shuffling."""
    scaled = np.empty(X.shape, dtype=np.float32)
    batches = gen_batches(len(X), _CACHE_BATCH_ROWS)
    map_threads(lambda rows: np.copyto(scaled[rows], (X[rows] - mean) / scale), batches)
    return scaled


def _iter_shuffled_batches(
    n_rows: int, size: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    while True:
        yield from np.array_split(rng.permutation(n_rows), max(1, n_rows // size))
