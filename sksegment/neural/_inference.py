"""Predict rows by dense or patchwise inference, whichever is cheaper; the results are equal."""

import math
from collections.abc import Iterator, Sequence
from operator import itemgetter

import numpy as np
import torch

from sksegment._torch import use_deterministic_cudnn
from sksegment.core import Voxels, tiles

from ._batches import make_patch_inputs
from ._extraction import as_volume, extract_windows, get_axis_order, to_coordinates
from ._layout import PatchNetworkLayout
from ._module import CustomNetwork, Network
from ._network import PatchNetwork

#: The maximum number of values in one tile's summed head outputs.
_TILE_VALUES = 2**26
#: The input values in one call of the network, so that its feature maps stay in the cache.
_CALL_VALUES = {"cpu": 2**15}
_ACCELERATOR_CALL_VALUES = 2**21
_JOIN_ROWS = 8192
#: The fixed cost of a dense pass, in multiplications.
_DENSE_OVERHEAD = 10**8

_Box = tuple[slice, ...]


def predict_patches(network: Network, patches: np.ndarray) -> np.ndarray:
    """Compute the probabilities of extracted patches."""
    probabilities = np.empty((len(patches), network.layout.n_classes), dtype=np.float32)
    with torch.inference_mode(), use_deterministic_cudnn():
        for chunk in _iter_chunks(network, len(patches), math.prod(patches.shape[2:])):
            windows = make_patch_inputs(patches[chunk], network.layout).windows
            probabilities[chunk] = _compute_softmax(network.compute_patch_logits(windows))
    return probabilities


def predict_voxels(network: Network, voxels: Voxels) -> np.ndarray:
    """Compute the probabilities of a table's rows."""
    layout = network.layout
    probabilities = np.empty((len(voxels), layout.n_classes), dtype=np.float32)
    with torch.inference_mode(), use_deterministic_cudnn():
        if isinstance(network, CustomNetwork) or layout.whitening == "patch":
            for image, rows, indices in voxels.by_image():
                volume = as_volume(image)
                points = to_coordinates(volume, indices)
                probabilities[rows] = _predict_patchwise(network, volume, points)
            return probabilities
        if voxels.block is not None:
            box = (*voxels.block, slice(0, 1))[:3]
            volume = as_volume(voxels.images[0])
            grid = probabilities.reshape(*_get_box_shape(box), -1)
            for tile in tiles([slice(0, n) for n in _get_box_shape(box)], _get_tile_size(layout)):
                corner = np.array([a.start + b.start for a, b in zip(box, tile, strict=True)])
                heads = _compute_dense_heads(network, volume, corner, _get_box_shape(tile))
                grid[tile] = _predict_from_heads(network, heads.flatten(0, 2)).reshape(
                    grid[tile].shape
                )
            return probabilities
        for image, rows, indices in voxels.by_image():
            volume = as_volume(image)
            points = to_coordinates(volume, indices)
            _, boxes = plan_dense_boxes(layout, points, np.arange(len(points)))
            is_remaining = np.ones(len(points), dtype=bool)
            for point_indices in boxes:
                corner = points[point_indices].min(axis=0)
                offsets = points[point_indices] - corner
                heads = _compute_dense_heads(
                    network, volume, corner, (offsets.max(axis=0) + 1).tolist()
                )
                probabilities[rows[point_indices]] = _predict_from_heads(
                    network, heads[tuple(torch.as_tensor(offsets.T))]
                )
                is_remaining[point_indices] = False
            probabilities[rows[is_remaining]] = _predict_patchwise(
                network, volume, points[is_remaining]
            )
    return probabilities


def plan_dense_boxes(
    layout: PatchNetworkLayout, points: np.ndarray, point_indices: np.ndarray
) -> tuple[float, list[np.ndarray]]:
    """Return the total cost, and the groups of points whose bounding boxes get a dense pass."""
    best: tuple[float, list[np.ndarray]] = (len(point_indices) * layout.estimate_cost(), [])
    if best[0] < _DENSE_OVERHEAD:
        return best
    group_points = points[point_indices]
    low = group_points.min(axis=0)
    shape = group_points.max(axis=0) - low + 1
    size = math.prod(shape.tolist())
    if size <= _get_tile_size(layout):
        best = min(
            best,
            (layout.estimate_cost(shape.tolist(), 1) + _DENSE_OVERHEAD, [point_indices]),
            key=itemgetter(0),
        )
        # Splitting adds margins, so it is cheaper only if it drops much empty space.
        if shape.max() <= max(layout.patch_size // 2, 8) or 2 * len(point_indices) > size:
            return best
    axis = shape.argmax()
    is_lower = group_points[:, axis] < low[axis] + shape[axis] // 2
    lower_cost, lower_boxes = plan_dense_boxes(layout, points, point_indices[is_lower])
    upper_cost, upper_boxes = plan_dense_boxes(layout, points, point_indices[~is_lower])
    return min(best, (lower_cost + upper_cost, lower_boxes + upper_boxes), key=itemgetter(0))


def _compute_dense_heads(
    network: PatchNetwork, volume: np.ndarray, corner: np.ndarray, shape: Sequence[int]
) -> torch.Tensor:
    """Sum the planes' head outputs for every voxel of a box, a few slices at a time."""
    layout = network.layout
    total = network.get_buffer("mean").new_zeros(*shape, layout.join_sizes[0])
    for plane, axes in enumerate(layout.planes):
        normal_axis = get_axis_order(axes)[0]
        padded = [layout.round_to_phases(n, 1) if i in axes else n for i, n in enumerate(shape)]
        area = layout.n_channels * math.prod(padded[i] + layout.patch_size for i in axes)
        full_range = [slice(0, shape[normal_axis])]
        for chunk in (
            full_range if normal_axis in axes else _iter_chunks(network, shape[normal_axis], area)
        ):
            chunk_heads = total.narrow(normal_axis, chunk.start, chunk.stop - chunk.start)
            lattice_shape = [n if i in axes else chunk_heads.shape[i] for i, n in enumerate(padded)]
            start = corner + chunk.start * (np.arange(3) == normal_axis)
            windows = extract_windows(volume, start[None], axes, layout.patch_size, lattice_shape)
            chunk_heads += network.compute_head(plane, windows, chunk_heads.shape[:3], 1)[0]
    return total


def _predict_patchwise(network: Network, volume: np.ndarray, points: np.ndarray) -> np.ndarray:
    layout = network.layout
    probabilities = np.empty((len(points), layout.n_classes), dtype=np.float32)
    for chunk in _iter_chunks(
        network, len(points), layout.n_channels * layout.patch_size**layout.ndim
    ):
        windows = [
            extract_windows(volume, points[chunk], axes, layout.patch_size)
            for axes in layout.planes
        ]
        probabilities[chunk] = _compute_softmax(network.compute_patch_logits(windows))
    return probabilities


def _predict_from_heads(network: PatchNetwork, heads: torch.Tensor) -> np.ndarray:
    return np.concatenate(
        [
            _compute_softmax(network.compute_logits(chunk_heads))
            for chunk_heads in heads.split(_JOIN_ROWS)
        ]
    )


def _compute_softmax(logits: torch.Tensor) -> np.ndarray:
    return logits.T.contiguous().softmax(0).T.cpu().numpy()  # A short last axis is slow.


def _iter_chunks(network: Network, n: int, values_per_item: int) -> Iterator[slice]:
    limit = _CALL_VALUES.get(network.device.type, _ACCELERATOR_CALL_VALUES)
    step = -(-limit // values_per_item)
    return (slice(start, min(start + step, n)) for start in range(0, n, step))


def _get_tile_size(layout: PatchNetworkLayout) -> int:
    # A call takes at least one whole slice, or a 3D window, with all its feature maps.
    max_channels = max(layout.join_sizes[0], 4 * layout.width if len(layout.planes) == 1 else 1)
    return min(_TILE_VALUES // max_channels, 2**21)


def _get_box_shape(box: _Box) -> list[int]:
    return [axis_slice.stop - axis_slice.start for axis_slice in box]
