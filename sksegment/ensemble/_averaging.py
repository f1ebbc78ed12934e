"""Average the members' probabilities tile by tile, from blocks that are kept on disk."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import DTypeLike

from sksegment._cases import MemmapStore
from sksegment.core import tiles
from sksegment.preprocessing._grid import WorkingGrid
from sksegment.preprocessing._resample import AxisResampling, resample_values
from sksegment.segmenter._training_set import Blocks

_Box = Sequence[slice]
#: The maximum number of probabilities in a tile.
_TILE_VALUES = 2**21


@dataclass
class StoredPrediction:
    """One segmenter's probabilities of `layers` for one scan, and its weight in the average."""

    grid: WorkingGrid
    layers: Sequence[np.ndarray]
    weight: float
    blocks: list[tuple[_Box, np.ndarray]] = field(default_factory=list)

    def record_blocks(self, blocks: Blocks, store: MemmapStore, dtype: DTypeLike) -> Blocks:
        """Store each block as it is yielded."""
        for box, scores in blocks:
            self.blocks.append((box, store.store_array(scores.astype(dtype, copy=False))))
            yield box, scores

    def read_box(self, box: _Box) -> np.ndarray | None:
        """Return a box of probabilities, with 0 outside the blocks; None if no block is in it."""
        values = None
        for block, scores in self.blocks:
            if overlap := _intersect_boxes(box, block):
                if values is None:
                    values = np.zeros((*_get_box_shape(box), scores.shape[-1]), np.float32)
                values[_shift_box(overlap, box)] = scores[_shift_box(overlap, block)]
        return values

    def read_tile(self, tile: _Box, grid: WorkingGrid) -> tuple[_Box, np.ndarray | None]:
        """Return the part of a tile that is covered, and its probabilities.

        `grid` is either this prediction's or the whole scan's.
        """
        if is_same_grid(grid, self.grid):
            return tile, self.read_box(tile)
        if not (target := _intersect_boxes(tile, self.grid.reoriented_box)):
            return tile, None
        local_target = _shift_box(target, self.grid.reoriented_box)
        source, axes = zip(
            *map(AxisResampling.crop_to_target, self.grid.backward, local_target), strict=True
        )
        values = self.read_box(source)
        return target, None if values is None else resample_values(values, axes, antialias=False)


def is_same_grid(first: WorkingGrid, second: WorkingGrid) -> bool:
    """Return whether two working grids of one scan have the same voxels."""
    return (
        first.shape == second.shape
        and first.reoriented_box == second.reoriented_box
        and np.array_equal(first.affine, second.affine)
        and [axis.is_identity for axis in first.backward]
        == [axis.is_identity for axis in second.backward]
    )


def average_predictions(
    predictions: Sequence[StoredPrediction], grid: WorkingGrid, layers: Sequence[np.ndarray]
) -> Blocks:
    """Yield tiles of `grid` with the weighted sum of each structure's probabilities, in `layers`.

    Each layer's background gets the remainder, so a member may group the structures differently.
    """
    outputs = np.concatenate(layers)
    is_background = outputs == outputs[0]
    layer_starts = np.flatnonzero(is_background)
    # Row i adds a probability to output i, and subtracts it from that layer's background.
    transfers = np.eye(len(outputs), dtype=np.float32)
    transfers -= transfers[layer_starts[is_background.cumsum() - 1]]
    matrices = [
        np.float32(prediction.weight)
        * ((np.concatenate(prediction.layers)[:, None] == outputs) @ transfers)
        for prediction in predictions
    ]
    whole = [slice(0, size) for size in grid.shape]
    for disjoint_tile in tiles(whole, _TILE_VALUES // len(outputs)):
        # Interpolation to the scan's grid needs adjacent tiles to share their edge voxels.
        tile = _intersect_boxes([slice(s.start, s.stop + 1) for s in disjoint_tile], whole)
        total = None
        for prediction, matrix in zip(predictions, matrices, strict=True):
            box, values = prediction.read_tile(tile, grid)
            if values is not None:
                if total is None:
                    total = np.zeros((*_get_box_shape(tile), len(outputs)), np.float32)
                weighted = values.reshape(-1, len(matrix)) @ matrix
                total[_shift_box(box, tile)] += weighted.reshape(*values.shape[:-1], -1)
        if total is not None:
            for layer_scores in np.split(total, layer_starts[1:], axis=-1):
                _complete_layer(layer_scores)
            yield tile, total


def _complete_layer(scores: np.ndarray) -> None:
    """Convert a background of minus the structures' sum to the remainder, in place."""
    background = scores[..., 0]
    background += 1
    # A member that learns structures in separate layers may give them a sum above 1.
    is_excessive = background < 0
    scores[is_excessive] /= 1 - background[is_excessive][:, None]
    background[is_excessive] = 0


def _intersect_boxes(first: _Box, second: _Box) -> _Box:
    """Return the intersection, or an empty tuple if there is none."""
    pairs = zip(first, second, strict=True)
    box = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)
    return box if min(_get_box_shape(box)) > 0 else ()


def _shift_box(box: _Box, outer: _Box) -> tuple[slice, ...]:
    """Express `box` relative to the start of `outer`."""
    pairs = zip(box, outer, strict=True)
    return tuple(slice(inner.start - o.start, inner.stop - o.start) for inner, o in pairs)


def _get_box_shape(box: _Box) -> list[int]:
    return [axis_slice.stop - axis_slice.start for axis_slice in box]
