"""Estimators that take images and predict masks."""

from ._base import BaseSegmenter
from ._cross_prediction import cross_predict, fit_with_held_out
from ._prediction import Prediction
from ._sample import sample_voxels
from ._segmenter import Segmenter
from ._training_set import TrainingSet

__all__ = [
    "BaseSegmenter",
    "Prediction",
    "Segmenter",
    "TrainingSet",
    "cross_predict",
    "fit_with_held_out",
    "sample_voxels",
]
