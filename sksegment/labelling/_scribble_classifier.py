"""The voxel classifier that predicts a preview from scribbles."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from sklearn import config_context

from sksegment.core import count_values
from sksegment.perceptron import PerceptronClassifier

from ._features import N_POSITION_FEATURES, ScanFeatures
from ._labels import BACKGROUND, CaseLabels

#: The rows sampled from a case's painted voxels, and from its accepted voxels. The counts are equal
#: so that corrections have enough weight.
_ROWS_PER_SOURCE = 4000
#: The unlabelled voxels sampled as candidates for background pseudo-labels, since users paint the
#: background only near the structures.
_BACKGROUND_CANDIDATE_ROWS = 4000
#: The standard deviation of the jitter on positions, without which strokes on adjacent slices would
#: limit a structure's extent.
_POSITION_NOISE = 0.01
#: The maximum number of training rows, which bounds the latency after a stroke.
_MAX_ROWS = 10_000


class TrainingRows(NamedTuple):
    """One case's labelled rows, and the unlabelled rows that are pseudo-labelled as background."""

    features: np.ndarray
    values: np.ndarray
    pseudo_background: np.ndarray


class TrainingRowSampler:
    """Samples one case's training rows after each edit; caches those that strokes do not change."""

    def __init__(self, features: ScanFeatures) -> None:
        self.features = features
        self._accepted: np.ndarray | None = None

    def sample_rows(self, labels: CaseLabels) -> TrainingRows:
        """Sample labelled voxels, and unlabelled ones beyond the background strokes."""
        if labels.accepted is not self._accepted:
            self._accepted_sample = self._sample_labelled_voxels(labels.accepted, labels.unknown)
            self._accepted = labels.accepted
        accepted, accepted_rows = self._accepted_sample
        painted, painted_rows = self._sample_labelled_voxels(labels.painted, labels.unknown)
        rows = np.concatenate([painted_rows, accepted_rows])
        values = labels.values.flat[np.concatenate([painted, accepted])]
        if len(np.unique(values == BACKGROUND)) < 2:
            return TrainingRows(rows, values, rows[:0])
        candidate_indices, candidates = self._uniform_sample
        candidates = candidates[labels.values.flat[candidate_indices] == labels.unknown]
        is_beyond = _is_beyond_background(
            candidates[:, -N_POSITION_FEATURES:], rows[:, -N_POSITION_FEATURES:], values
        )
        return TrainingRows(rows, values, candidates[is_beyond])

    @cached_property
    def _uniform_sample(self) -> tuple[np.ndarray, np.ndarray]:
        n_voxels = math.prod(self.features.shape)
        indices = np.random.default_rng(0).integers(n_voxels, size=_BACKGROUND_CANDIDATE_ROWS)
        return indices, self.features.compute_voxels(indices)

    def _sample_labelled_voxels(
        self, values: np.ndarray, unknown: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Sample each class in proportion to the square root of its size, to limit imbalance."""
        rng = np.random.default_rng(0)
        known_indices = np.flatnonzero(values != unknown)
        known_values = values.ravel()[known_indices]
        roots = {value: math.sqrt(size) for value, size in count_values(known_values).items()}
        samples = [
            rng.choice(
                known_indices[known_values == value],
                math.ceil(_ROWS_PER_SOURCE * root / sum(roots.values())),
            )
            for value, root in roots.items()
        ]
        indices = np.concatenate([known_indices[:0], *samples])
        return indices, self.features.compute_voxels(indices)


def _is_beyond_background(
    points: np.ndarray, labelled: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Return which points' nearest labelled voxel is background and closer to the structures."""
    structures = KDTree(labelled[values != BACKGROUND])
    _, nearest = KDTree(labelled).query(points)
    is_farther = structures.query(points)[0] > structures.query(labelled[nearest])[0]
    return (values[nearest] == BACKGROUND) & is_farther


class ScribbleClassifier:
    """A small perceptron on `ScanFeatures`.

    With `use_position` it also uses position features, and treats voxels beyond a background stroke
    as background. That suits organs, but not scattered objects such as cells.
    """

    def __init__(self, row_sets: Sequence[TrainingRows], use_position: bool) -> None:
        rng = np.random.default_rng(0)
        subsets = [(case.features, case.values) for case in row_sets]
        n_classes = len(np.unique(np.concatenate([case.values for case in row_sets])))
        for case in row_sets:
            # In a case that lacks a class, any unlabelled voxel may belong to that class.
            if use_position and len(np.unique(case.values)) == n_classes:
                subsets.append(
                    (case.pseudo_background, np.full(len(case.pseudo_background), BACKGROUND))
                )
        features, values = map(np.concatenate, zip(*subsets, strict=True))
        features[:, -N_POSITION_FEATURES:] += rng.normal(
            0, _POSITION_NOISE, (len(values), N_POSITION_FEATURES)
        )
        rows = rng.permutation(len(values))[:_MAX_ROWS]
        self._columns = slice(None if use_position else -N_POSITION_FEATURES)
        self._classifier = PerceptronClassifier(
            (64, 32), n_epochs=25, batch_size=256, learning_rate=0.01, random_state=0
        )
        self._classifier.fit(features[rows, self._columns], values[rows])
        self.classes = self._classifier.classes_

    def predict_proba(self, rows: np.ndarray) -> np.ndarray:
        """Estimate the probability of each of `classes`."""
        with config_context(assume_finite=True):
            return self._classifier.predict_proba(rows[:, self._columns])


def load_compiled_kernels() -> None:
    """Load the perceptron's compiled code, so that the first stroke does not wait for it."""
    rows = np.eye(N_POSITION_FEATURES + 1, dtype=np.float32)[:2]
    ScribbleClassifier([TrainingRows(rows, np.arange(2), rows[:0])], True).predict_proba(rows)
