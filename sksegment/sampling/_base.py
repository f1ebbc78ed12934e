"""The interface that `Segmenter` requires of a sampler."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator

from sksegment.core import UNKNOWN, Image, Rows
from sksegment.core._tags import ImageInputMixin


class Sample(NamedTuple):
    """Training rows with their labels and weights.

    Attributes
    ----------
    rows : Voxels or Superpixels
        The table. Its ``groups`` are the images' indices in the sampled list.
    y : ndarray of shape (n_rows,)
        Each row's label value.
    weights : ndarray of shape (n_rows,)
        The number of labelled voxels that each row represents.
    fractions : ndarray of shape (n_rows, n_classes), optional
        For rows that mix classes, the fraction of those voxels in each class.
    """

    rows: Rows
    y: np.ndarray
    weights: np.ndarray
    fractions: np.ndarray | None = None


class BaseSampler(ImageInputMixin, BaseEstimator, ABC):
    """Base class of samplers, which convert prepared images to rows and scatter results back.

    Prepared images are float32, in RAS+ axis order and at the working spacing. Their labels are
    integer arrays of the same shape that hold label values, and -1 where the class is unknown.
    """

    def fit(self, images: Sequence[Image], labels: Sequence[np.ndarray]) -> Self:
        """Fit the sampler to the training set.

        Parameters
        ----------
        images : sequence of Image
            Prepared images.
        labels : sequence of ndarray
            Their labels.

        Returns
        -------
        self
            The fitted sampler.
        """
        return self

    @abstractmethod
    def sample(
        self, images: Sequence[Image], labels: Sequence[np.ndarray], classes: np.ndarray
    ) -> Sample:
        """Sample the training rows.

        Parameters
        ----------
        images : sequence of Image
            Prepared images.
        labels : sequence of ndarray
            Their labels.
        classes : ndarray
            The sorted label values; the first is the background.

        Returns
        -------
        Sample
            Rows whose class is known.
        """

    @abstractmethod
    def batches(self, image: Image) -> Iterable[Rows]:
        """Split an image into the tables to predict; voxels in none of them are background.

        Parameters
        ----------
        image : Image
            A prepared image.

        Returns
        -------
        iterable of Voxels or Superpixels
            The tables.
        """

    @abstractmethod
    def paint(self, canvas: np.ndarray, rows: Any, values: np.ndarray) -> None:
        """Scatter one batch's predictions to its voxels.

        Parameters
        ----------
        canvas : ndarray of shape (*image.shape, n_classes)
            The output array.
        rows : Voxels or Superpixels
            One of the `batches`.
        values : ndarray of shape (n_rows, n_classes)
            Each row's prediction.
        """


def find_background_label(labels: Sequence[np.ndarray]) -> int:
    """Return the smallest known label value."""
    labeled_masks = (mask for mask in labels if mask.max() != UNKNOWN)
    return min(
        (int(mask.min(initial=mask.max(), where=mask != UNKNOWN)) for mask in labeled_masks),
        default=0,
    )
