"""One scan's labels, with their provenance: painted or accepted."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sksegment.io._labels._provenance import PREDICTED, PROMPTED

BACKGROUND = 0


@dataclass(frozen=True, eq=False)
class CaseLabels:
    """The labels of one scan. An edit creates a new instance, so reads are thread-safe.

    Parameters
    ----------
    painted : ndarray of int
        The values that the user painted, on the scan's grid.
    accepted : ndarray of int
        The predicted values that the user accepted. Painted values take precedence.
    unknown : int
        The value of unlabelled voxels in both arrays.
    is_prompted : ndarray of bool or bool, default=False
        Which of the accepted values derive from boxes and clicks alone.

    Examples
    --------
    >>> import numpy as np
    >>> labels = CaseLabels(np.array([[1, 255, 255]]), np.array([[0, 0, 255]]), unknown=255)
    >>> labels.values.tolist(), labels.is_model_labelled.tolist()
    ([[1, 0, 255]], [[False, True, False]])
    """

    painted: np.ndarray
    accepted: np.ndarray
    unknown: int
    is_prompted: np.ndarray | bool = False

    @cached_property
    def values(self) -> np.ndarray:
        """The label map that training reads."""
        return np.where(self.painted == self.unknown, self.accepted, self.painted)

    @cached_property
    def is_model_labelled(self) -> np.ndarray:
        """The mask of the voxels whose `values` come from an accepted prediction."""
        return (self.painted == self.unknown) & (self.accepted != self.unknown)


def compute_provenance(labels: CaseLabels) -> np.ndarray:
    """Return `PREDICTED` or `PROMPTED` for each model-labelled voxel, and 0 for the others."""
    return labels.is_model_labelled * np.where(
        labels.is_prompted, np.uint8(PROMPTED), np.uint8(PREDICTED)
    )
