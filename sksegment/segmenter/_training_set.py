"""The training data that a segmentation method receives."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sksegment.core import Image, complete_folds, hold_out_groups

Blocks = Iterable[tuple[Sequence[slice], np.ndarray]]
#: Returns the probabilities of the training image at an index.
BlockPredictor = Callable[[int], Blocks]
#: Takes the predicting segmenter, a training image's index and its blocks, and yields the blocks.
BlockRecorder = Callable[[Any, int, Blocks], Blocks]


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The prepared scans with their labels and metadata, as ``_fit_training_set`` receives it.

    The arrays are memory-mapped from temporary files. Copy what the model is to keep.

    Attributes
    ----------
    images : list of Image
        The labelled scans, on the working grid.
    labels : list of ndarray
        Their label values, -1 where unknown. For a segmenter that handles layers, each has the
        shape ``(n_layers, *image.shape)``.
    classes : ndarray of shape (n_classes,)
        The sorted label values; the first is the background.
    layers : list of ndarray
        Sets of classes that do not overlap, each sorted, with the background first.
    groups : ndarray of shape (n_images,)
        Each image's patient, as a number. Copies of one scan share a number.
    annotated : ndarray of bool, of shape (n_images, n_classes)
        False where a class is not annotated, so that its voxels read as background. All True for a
        segmenter that does not handle layers.
    present : ndarray of bool, of shape (n_images, n_classes)
        Whether a class has voxels in an image.
    unseen : ndarray of bool, of shape (n_images,)
        False for a scan that a warm-started model has trained on before.
    unlabelled : list of Image
        The prepared scans that have no labels.
    previous_layers : list of ndarray or None
        On a warm start, the layers that the model had.
    on_validation : callable
        The implementation of `validate`.
    on_cross_prediction : callable or None
        Set if the caller needs out-of-fold probabilities. A method that computes them anyway can
        pass it one Image for each scan, or an empty list, which saves the caller's own folds.
    fixed_held_out : list of int or None
        Set by an ensemble, whose members share their held-out images: the result of `hold_out`.
    record_blocks : callable or None
        Set by an ensemble, which receives the held-out probabilities through it.
    scorable : ndarray of bool, of shape (n_images,), or bool
        False where the labels include accepted predictions. Such an image is never held out.
    """

    images: list[Image]
    labels: list[np.ndarray]
    classes: np.ndarray
    layers: list[np.ndarray]
    groups: np.ndarray
    annotated: np.ndarray
    present: np.ndarray
    unseen: np.ndarray
    unlabelled: list[Image]
    previous_layers: list[np.ndarray] | None
    on_validation: Callable[[Sequence[int], BlockPredictor | None], None]
    on_cross_prediction: Callable[[list[Image]], None] | None = None
    fixed_held_out: list[int] | None = None
    record_blocks: BlockRecorder | None = None
    scorable: np.ndarray | bool = True

    @property
    def previous_classes(self) -> np.ndarray | None:
        """On a warm start, the classes that the model had."""
        return None if self.previous_layers is None else np.unique(np.hstack(self.previous_layers))

    def hold_out(self, count: int, rng: np.random.RandomState) -> list[int]:
        """Select whole groups of new images to hold out, leaving every class to train on.

        Parameters
        ----------
        count : int
            The maximum number of images. Only the first selected group may exceed it.
        rng : RandomState
            The random number generator.

        Returns
        -------
        list of int
            Their indices; empty if no image can be held out.
        """
        if self.fixed_held_out is not None and count:
            return self.fixed_held_out
        return hold_out_groups(self.present, self.groups, count, rng, self.unseen & self.scorable)

    def folds(self, count: int, rng: np.random.RandomState) -> list[tuple[np.ndarray, np.ndarray]]:
        """Split the images into folds of whole groups, as `complete_folds` does.

        Parameters
        ----------
        count : int
            The maximum number of folds.
        rng : RandomState
            The random number generator.

        Returns
        -------
        list of (ndarray, ndarray)
            The indices of each fold's training and held-out images; empty if there are too few.
        """
        return complete_folds(self.present, self.groups, count, rng)

    def validate(self, held_out: Sequence[int], predict: BlockPredictor | None = None) -> None:
        """Select the post-processors, measure held-out Dice and calibrate the quality estimate.

        Call it once, while the segmenter can predict and has not trained on those images. It
        predicts up to ten of them, once each.

        Parameters
        ----------
        held_out : sequence of int
            The images' indices.
        predict : callable, optional
            Takes an index and returns that image's blocks of probabilities, in place of the
            segmenter's ``_predict_blocks``.
        """
        is_scorable = np.broadcast_to(self.scorable, len(self.images))
        if held_out := [index for index in held_out if is_scorable[index]]:
            self.on_validation(held_out, predict)
