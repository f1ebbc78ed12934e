"""The model card: a segmenter's training data and validation scores."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from sksegment.core import class_title

from ._estimator import QualityEstimator
from ._measurements import format_size


class ModelCard(NamedTuple):
    """A fitted segmenter's description, as rows of text.

    Attributes
    ----------
    facts : list of [str, str]
        Summary rows of a name and a value: the number of training scans, their modality, and the
        segmenter's ``summary()``.
    structures : list of list of str
        A table, header first: each structure's size in the training scans, its held-out Dice, and
        the number of held-out scans that contain it.
    """

    facts: list[list[str]]
    structures: list[list[str]]


def model_card(model: BaseEstimator) -> ModelCard:
    """Build the model card of a fitted segmenter.

    Parameters
    ----------
    model : BaseSegmenter
        The segmenter. Fields that an older model did not record are omitted.

    Returns
    -------
    ModelCard
        The description.
    """
    summary_rows = []
    if model.n_training_scans_:
        scan_counts = (
            f"{model.n_training_scans_} ({model.n_validation_scans_} held out for validation)"
        )
        summary_rows.append(["training scans", scan_counts])
    if model.input_check_ is not None:
        summary_rows.append(["modality", model.input_check_.modality or "unspecified (not CT)"])
    summary_rows += map(list, model.summary())

    structures = [["class", "expected size", "held-out Dice", "held-out scans"]]
    for label in model.classes_[1:].tolist():
        dice = model.validation_dice_.get(label)
        structures.append(
            [
                class_title(label, model.label_names_),
                _format_training_sizes(model.quality_, label),
                "-" if dice is None else f"{dice:.3f}",
                str(model.validation_counts_.get(label, "-")),
            ]
        )
    return ModelCard(summary_rows, structures)


def _format_training_sizes(estimator: QualityEstimator | None, label: int) -> str:
    if estimator is None:
        return "-"
    unit = Counter(record["unit"] for record in estimator.training_).most_common(1)[0][0]
    sizes = estimator.training_sizes(label, unit)
    if not len(sizes):
        return "-"
    size_range = f"{format_size(sizes.min())} to {format_size(sizes.max())}"
    return f"{format_size(float(np.median(sizes)), unit)} ({size_range})"
