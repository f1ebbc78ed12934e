"""The training set of the incremental classifier."""

from typing import NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator

from sksegment.core import UNKNOWN, Superpixels, held_out_folds, map_threads

from ._extrinsic import ExtrinsicFunctions, compute_extrinsic_features
from ._steps import fit_clone, predict_membership, sample_rows


class ImageFeatures(NamedTuple):
    """Each image's superpixels and intrinsic features, and the indices of the input rows."""

    tables: list[Superpixels]
    features: list[np.ndarray]
    row_indices: np.ndarray

    @classmethod
    def from_transformer(cls, X: Superpixels, transformer: BaseEstimator) -> Self:
        """Compute the features of all superpixels in the images of `X`, not only of its rows."""
        tables = X.whole_images()
        features = [np.asarray(values) for values in map_threads(transformer.transform, tables)]
        return cls(tables, features, X.positions_in_whole())

    @classmethod
    def from_array(cls, X: Superpixels, features: np.ndarray) -> Self:
        """Group precomputed `features` by image."""
        image_rows = [np.flatnonzero(X.groups == image) for image in np.unique(X.groups)]
        row_indices = np.argsort(np.concatenate(image_rows))
        return cls(
            [X[indices] for indices in image_rows],
            [features[indices] for indices in image_rows],
            row_indices,
        )


class SuperpixelTrainingSet:
    """All superpixels of the training images, concatenated, whether labelled or not.

    Extrinsic features are computed on whole images, as in prediction. Classifiers are fitted on the
    labelled rows only.
    """

    def __init__(
        self,
        X: Superpixels,
        images: ImageFeatures,
        codes: np.ndarray,
        groups: np.ndarray,
        extrinsic_functions: ExtrinsicFunctions,
        max_rows: int | None,
        seed: int,
    ) -> None:
        self.tables = images.tables
        self.labeled_rows = images.row_indices
        self.sizes = np.concatenate([table.sizes for table in self.tables])
        image_of_row = np.concatenate([table.groups for table in self.tables])
        group_of_image = np.zeros(image_of_row.max() + 1, dtype=np.intp)
        group_of_image[X.groups] = np.unique(groups, return_inverse=True)[1]
        self.groups = group_of_image[image_of_row]
        self.codes = np.full(len(self.sizes), UNKNOWN)
        self.codes[self.labeled_rows] = codes
        self.max_rows = max_rows
        self.seed = seed
        self._extrinsic_functions = extrinsic_functions
        self._adjacency = X.adjacency

    def split_by_image(self, values: np.ndarray) -> list[np.ndarray]:
        """Split an array with one value per row into one array per image."""
        return np.split(values, np.cumsum([len(table) for table in self.tables])[:-1])

    def compute_extrinsic(self, members: np.ndarray) -> np.ndarray:
        """Compute every row's extrinsic features for a class with these members."""
        pairs = zip(self.tables, self.split_by_image(members), strict=True)
        return np.concatenate(
            map_threads(
                lambda pair: compute_extrinsic_features(self._extrinsic_functions, *pair), pairs
            )
        )

    def sample_labeled_rows(self, target: np.ndarray) -> np.ndarray:
        """Sample the labelled rows on which to fit a classifier of `target`."""
        sampled = sample_rows(target[self.labeled_rows], self._adjacency, self.max_rows, self.seed)
        return self.labeled_rows[sampled]

    def fit_clone(
        self, estimator: BaseEstimator, features: np.ndarray, target: np.ndarray, rows: np.ndarray
    ) -> BaseEstimator:
        """Fit a copy of a classifier on some rows."""
        return fit_clone(estimator, features[rows], target[rows], self.groups[rows], self.seed)

    def predict_out_of_fold(
        self,
        estimator: BaseEstimator,
        features: np.ndarray,
        target: np.ndarray,
        rows: np.ndarray,
        cv: int,
    ) -> np.ndarray:
        """Score every row with a classifier fitted on those of `rows` that are in other groups."""
        scores = np.zeros(len(features))

        def predict_fold(held_out: np.ndarray) -> None:
            train = rows[~np.isin(rows, held_out)]
            if len(train):
                model = self.fit_clone(estimator, features, target, train)
                scores[held_out] = predict_membership(model, features[held_out])

        map_threads(predict_fold, [test for _, test in held_out_folds(features, self.groups, cv)])
        return scores
