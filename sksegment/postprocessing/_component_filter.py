"""Remove the connected components of a mask that are too small or too uncertain."""

from collections.abc import Mapping

import numpy as np

from sksegment.core import Image

from ._base import MaskPostProcessor
from ._connected_components import ConnectedParts

#: A class keeps its largest component if less than this fraction of that volume would remain.
_MIN_RETAINED_FRACTION = 0.25


class DropStrayParts(MaskPostProcessor):
    """Connected component filter: remove small or uncertain components, and keep all others.

    A class never vanishes: if all its components fail, the one that contains most of it stays.
    ``postprocess="auto"`` sets the thresholds from the training set.

    Parameters
    ----------
    min_sizes : mapping of int to float
        For each class to treat, the minimum component volume in cubic millimetres, or area in 2D.
    min_confidences : mapping of int to float, optional
        For each class, the minimum median foreground probability in a component. One below it
        stays if its uncertainty is within twice that of the class's most confident component.
    together : bool, default=True
        Whether touching classes form one component, which gets its majority class's thresholds.

    See Also
    --------
    LargestComponent : Keeps only the largest component of each class.

    Examples
    --------
    >>> from sksegment import Image
    >>> DropStrayParts({1: 2}).clean(Image([[1, 1, 1, 0, 1, 0, 1, 1]])).array.tolist()
    [[1, 1, 1, 0, 0, 0, 1, 1]]
    """

    def __init__(
        self,
        min_sizes: Mapping[int, float],
        min_confidences: Mapping[int, float] | None = None,
        together: bool = True,
    ) -> None:
        self.min_sizes = min_sizes
        self.min_confidences = min_confidences
        self.together = together

    @property
    def labels(self) -> list[int]:
        """The classes to treat."""
        return list(self.min_sizes)

    def clean(self, mask: Image, background: int = 0, foreground: Image | None = None) -> Image:
        """Set the components below the thresholds to the background value.

        Parameters
        ----------
        mask : Image
            Label values.
        background : int, default=0
            The background's label value.
        foreground : Image, optional
            The probability of foreground, on any grid. Without it, only size counts.

        Returns
        -------
        Image
            A new mask on the same grid.
        """
        array = mask.array.copy(order="K")
        for components in ConnectedParts.find(mask, self.labels, self.together):
            if components.count > 1:
                components.erase(
                    array, ~self._select_components(components, foreground), background
                )
        return mask.with_array(array, mask.label_names)

    def apply_to_prediction(self, mask: Image, classes: np.ndarray, foreground: Image) -> Image:
        """Filter one predicted label layer by both size and confidence.

        Parameters
        ----------
        mask : Image
            The layer's predicted label values.
        classes : ndarray of shape (n_classes,)
            The label values that the layer can contain, with the background first.
        foreground : Image
            The foreground probability, on any grid.

        Returns
        -------
        Image
            A mask on the same grid; `mask` itself if the layer has none of `labels`.
        """
        if not np.isin(self.labels, classes).any():
            return mask
        return self.clean(mask, int(classes[0]), foreground)

    def _describe_settings(self, ndim: int) -> str:
        rules = []
        for label, size in self.min_sizes.items():
            limits = [f"{size:g} {'mm³' if ndim == 3 else 'mm²'}"] if size else []
            if confidence := (self.min_confidences or {}).get(label):
                limits.append(f"confidence {confidence:g}")
            if limits:
                rules.append(f"class {label} below {' or '.join(limits)}")
        kind = "components" if self.together else "single-class components"
        return f"remove {kind}: {'; '.join(rules) or 'none'}"

    def _select_components(
        self, components: ConnectedParts, foreground: Image | None
    ) -> np.ndarray:
        labels, volumes = components.labels, components.volumes()
        majority_classes = volumes.argmax(axis=1)
        is_retained = (
            volumes.sum(axis=1) >= np.array([self.min_sizes[v] for v in labels])[majority_classes]
        )
        if foreground is not None and self.min_confidences:
            uncertainties = 1 - components.confidences(foreground)
            max_uncertainties = np.array(
                [1 - self.min_confidences.get(label, 0) for label in labels]
            )
            # In a hard scan every component is uncertain, so each is also compared with the best.
            min_uncertainties = np.where(
                is_retained[:, None] & (volumes > 0), uncertainties[:, None], 1
            ).min(axis=0)
            is_retained &= (
                uncertainties
                <= np.maximum(max_uncertainties, 2 * min_uncertainties)[majority_classes]
            )
        for class_volumes in volumes.T:
            if class_volumes[is_retained].sum() < _MIN_RETAINED_FRACTION * class_volumes.max():
                is_retained |= class_volumes == class_volumes.max()
        return is_retained
