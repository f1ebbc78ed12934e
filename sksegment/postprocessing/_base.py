"""The base classes of post-processors."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from sksegment._utils.estimators import describe_estimator
from sksegment.core import Image, Segmentation
from sksegment.core._tags import ImageInputMixin
from sksegment.io import as_image, as_labels, list_sources


class _PostProcessor(ImageInputMixin, TransformerMixin, BaseEstimator):
    def fit(self, X: Any, y: Any = None) -> Self:
        """Do nothing: a post-processor has no fitted state.

        Parameters
        ----------
        X, y : object
            Not used.

        Returns
        -------
        self
            The post-processor.
        """
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags

    def _describe_settings(self, ndim: int) -> str:
        """Describe this step in words, for the card of a model with `ndim` spatial axes."""
        return describe_estimator(self)


class ProbabilityPostProcessor(_PostProcessor, ABC):
    """Base class of post-processors that act on probabilities, on the working grid."""

    @abstractmethod
    def refine(self, probabilities: np.ndarray, image: Image) -> np.ndarray:
        """Post-process an image's class probabilities.

        Parameters
        ----------
        probabilities : ndarray of shape (*image.shape, n_classes)
            Float32 probabilities, the background's first.
        image : Image
            The prepared image.

        Returns
        -------
        ndarray of shape (*image.shape, n_classes)
            New probabilities.
        """

    def transform(self, X: Any, images: Any = None) -> list[Image]:
        """Apply `refine` to each scan's probabilities, on their own grid.

        Parameters
        ----------
        X : sequence of Image
            Probabilities with one channel per class, as a segmenter's ``predict_proba`` returns.
        images : sequence, optional
            The scans, on the same grids. The default is constant images, which have no edges.

        Returns
        -------
        list of Image
            New probabilities.

        Raises
        ------
        ValueError
            If `images` differs from `X` in length, or an item of `X` has only one channel.
        """
        maps = [as_image(source, channel_axis=-1) for source in list_sources(X)]
        if images is None:
            images = [scores.with_array(np.zeros(scores.shape, np.float32)) for scores in maps]
        results = []
        for scores, source in zip(maps, list_sources(images), strict=True):
            if scores.n_channels < 2:
                raise ValueError(f"X must have one channel per class; {scores.title} has 1.")
            values = scores.array.astype(np.float32)
            results.append(scores.with_array(self.refine(values, as_image(source))))
        return results


class MaskPostProcessor(_PostProcessor, ABC):
    """Base class of post-processors that act on masks, at the input's resolution."""

    @abstractmethod
    def clean(self, mask: Image, background: int = 0) -> Image:
        """Post-process a mask.

        Parameters
        ----------
        mask : Image
            Label values.
        background : int, default=0
            The background's label value.

        Returns
        -------
        Image
            A new mask on the same grid.
        """

    def transform(self, X: Any) -> list[Segmentation]:
        """Apply `clean` to each mask, or to each of its structures if some overlap.

        Parameters
        ----------
        X : path-like or sequence
            The masks, as Images, paths or arrays. A mask's smallest value is its background.

        Returns
        -------
        list of Segmentation
            New masks, with the same grids and descriptions.
        """
        return [self._transform_mask(as_labels(source)) for source in list_sources(X)]

    def _transform_mask(self, mask: Segmentation) -> Segmentation:
        if not mask.overlapping:
            array = self.clean(mask, int(mask.array.min())).array
            return Segmentation(mask, array, **mask._get_metadata())
        layers = [self.clean(layer) for layer in mask.to_layers([[v] for v in mask.values])]
        return Segmentation.from_layers(mask, layers, **mask._get_metadata())

    def apply_to_prediction(self, mask: Image, classes: np.ndarray, foreground: Image) -> Image:
        """Post-process one predicted label layer. Segmenters call this, and it calls `clean`.

        Override it in a post-processor that uses the model's confidence.

        Parameters
        ----------
        mask : Image
            The layer's predicted label values.
        classes : ndarray of shape (n_classes,)
            The label values that the layer can contain, with the background first.
        foreground : Image
            The foreground probability, on any grid in the same world coordinates. Read it with
            `foreground_at`.

        Returns
        -------
        Image
            A mask on the same grid.
        """
        return self.clean(mask, int(classes[0]))
