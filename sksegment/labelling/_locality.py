"""Keep a scribble preview's structures near their strokes, and a stroke's effect near it."""

from collections import deque

import numpy as np
from scipy import ndimage

from sksegment.core import count_values

from ._blocks import Block, find_block, select_components
from ._labels import BACKGROUND, CaseLabels

_GRID_SIZE = 40
_MAX_SAMPLED_VOXELS = 200_000
#: A structure's probability falls by a factor of e for each such fraction of the scan's size by
#: which another class's labels are nearer than its own.
_DECAY_FRACTION = 0.015
_MAX_LOG_PENALTY = 30
_HISTORY_LENGTH = 4


class DistancePrior:
    """Each class's log prior, from the distances to its labelled voxels on a coarse grid."""

    def __init__(self, labels: CaseLabels, spacing: tuple[float, ...], classes: np.ndarray) -> None:
        self._shape = shape = labels.values.shape
        grid_shape, sizes = np.minimum(shape, _GRID_SIZE), np.multiply(shape, spacing)
        indices = np.flatnonzero(labels.values != labels.unknown)
        indices = indices[:: 1 + len(indices) // _MAX_SAMPLED_VOXELS]
        cells = np.transpose(np.unravel_index(indices, shape)) * grid_shape // shape
        values = labels.values.flat[indices]
        distances = {}
        for value in count_values(values):
            is_empty = np.ones(grid_shape, bool)
            is_empty[*cells[values == value].T] = False
            distances[value] = ndimage.distance_transform_edt(is_empty, sizes / grid_shape)
        self._log_prior = np.zeros((*grid_shape, len(classes)), np.float32)
        nearest = np.min(list(distances.values()), axis=0, initial=np.inf)
        for index, value in enumerate(classes.tolist()):
            if value in distances and value != BACKGROUND:
                penalty = (distances[value] - nearest) / (_DECAY_FRACTION * sizes.max())
                self._log_prior[..., index] = -np.minimum(penalty, _MAX_LOG_PENALTY)

    def apply_prior(self, probabilities: np.ndarray, block: Block) -> np.ndarray:
        """Return the posterior of a block's rows of probabilities."""
        log_prior = self._log_prior
        # Linear interpolation, along the block's shortest axis first.
        for axis in np.argsort([axis_slice.stop - axis_slice.start for axis_slice in block]):
            count, size = log_prior.shape[axis], self._shape[axis]
            positions = ((np.arange(size)[block[axis]] + 0.5) * count / size - 0.5).clip(
                0, count - 1
            )
            weights = np.maximum(1 - np.abs(positions[:, None] - np.arange(count)), 0)
            interpolated = np.tensordot(weights.astype(np.float32), log_prior, (1, axis))
            log_prior = np.moveaxis(interpolated, 0, axis)
        posterior = probabilities * np.exp(log_prior).reshape(probabilities.shape)
        return posterior / np.maximum(posterior.sum(axis=1, keepdims=True), 1e-30)


class PreviewHistory:
    """A case's latest previews. Refitting changes voxels anywhere, which a stroke must not do."""

    def __init__(self) -> None:
        self._previews: deque[tuple[CaseLabels, np.ndarray]] = deque(maxlen=_HISTORY_LENGTH)

    def restrict_changes(self, mask: np.ndarray, labels: CaseLabels, block: Block) -> np.ndarray:
        """Return a block of the previous preview, with the regions that new strokes gain in `mask`.

        The previous preview is the latest to which only strokes were added. Without one, the result
        is `mask`.
        """
        for previous, previous_mask in reversed(self._previews):
            is_stroke = labels.painted != previous.painted
            has_same_accepted = np.array_equal(labels.accepted, previous.accepted)
            if has_same_accepted and labels.unknown not in labels.painted[is_stroke]:
                strokes = np.where(is_stroke[block], labels.painted[block], labels.unknown)
                mask = _grow_strokes(previous_mask[block], mask, strokes, labels.unknown)
                break
        if mask.shape == labels.painted.shape:
            self._previews.append((labels, mask.copy()))
        return mask


def _grow_strokes(
    previous: np.ndarray, mask: np.ndarray, strokes: np.ndarray, unknown: int
) -> np.ndarray:
    result = previous.copy()
    for value in count_values(strokes).keys() - {unknown}:
        is_stroke = strokes == value
        is_gained = is_stroke | ((mask == value) & (previous != value))
        block = find_block(is_gained) or ()
        result[block][select_components(is_gained[block], is_stroke[block])] = value
    return result
