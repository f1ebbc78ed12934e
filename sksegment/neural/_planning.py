"""Parameters and statistics that are derived from the training rows."""

import math

import numpy as np

from sksegment.core import Voxels

from ._batches import ArraySource, VoxelSource
from ._layout import FILTER_SIZE, PatchNetworkLayout, Planes
from ._zca import ZCAWhitener, check_whitenable

#: The edge length of a training block, by the number of axes that the patches span together.
_BLOCK_SIZES = {2: 96, 3: 48}
#: The voxels that one batch of blocks covers.
_BATCH_VOXELS = 2**16
_MIN_STEPS = 10
_MAX_STEPS = 100
#: The maximum poolings, by the same key. Each one subsamples a 3D training lattice eightfold.
_MAX_POOLINGS = {2: 3, 3: 2}
#: The minimum patch width in voxels if the image is large: small structures need context too.
_MIN_CONTEXT = 32
_STATISTICS_VALUES = 2**24


def select_patch_size(
    voxels: Voxels,
    y: np.ndarray,
    planes: Planes,
    kernel_size: int,
    whitening: str | None,
    max_poolings: int | None,
) -> int:
    """Add stages to the network until its patch is about as wide as a typical structure."""
    spanned_axes = sorted({axis for axes in planes for axis in axes})
    extents = []
    for image, rows, indices in voxels.by_image():
        labels = y[rows]
        for label in np.unique(labels[labels > 0]):
            coordinates = np.unravel_index(indices[labels == label], image.shape)
            extents.append(max(int(np.ptp(coordinates[axis])) + 1 for axis in spanned_axes))
    kernel_margin = kernel_size - 1
    # Each stage multiplies the cost of a 3D patch by 8, and of its whitening matrix by 64.
    pooling_limit = (
        1 if len(planes[0]) == 3 or whitening == "patch" else _MAX_POOLINGS[len(spanned_axes)]
    )
    if max_poolings is not None:
        pooling_limit = min(pooling_limit, max(max_poolings, 1))
    min_context = min(_MIN_CONTEXT, np.median([max(image.shape) for image in voxels.images]) / 2)
    size = kernel_size
    for _ in range(pooling_limit):
        size = 2 * (size + 2 * kernel_margin)
        if size + kernel_margin >= max(np.median(extents or [0]), min_context):
            break
    return size + kernel_margin + (FILTER_SIZE - 1) * (whitening == "filter")


def plan_batches(
    source: ArraySource | VoxelSource, training: str, batch_size: int, rng: np.random.Generator
) -> tuple[int, int]:
    """Switch `source` to blocks if cheaper; return the draws per batch and steps per epoch."""
    draw_count, rows_per_batch = batch_size, float(batch_size)
    if isinstance(source, VoxelSource) and training != "patches":
        layout = source.layout
        spanned_axes = {axis for axes in layout.planes for axis in axes}
        source.set_block_size(_BLOCK_SIZES[len(spanned_axes)])
        rows_per_block = np.mean([len(source.draw_batch(rng, 1, None)[1]) for _ in range(20)])
        # Neighbouring rows are less informative than scattered ones: blocks must be much cheaper.
        if (
            training == "auto"
            and 2 * layout.estimate_cost(source.shape, source.stride)
            > rows_per_block * layout.estimate_cost()
        ):
            source.set_block_size(1)
        else:
            block_voxels = math.prod(source.shape) * source.stride ** len(spanned_axes)
            draw_count = int(np.clip(round(_BATCH_VOXELS / block_voxels), 1, 8))
            rows_per_batch = draw_count * float(rows_per_block)
    return draw_count, int(np.clip(math.ceil(len(source) / rows_per_batch), _MIN_STEPS, _MAX_STEPS))


def fit_scaling(
    source: ArraySource | VoxelSource, layout: PatchNetworkLayout, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Estimate each channel's mean and standard deviation, and the whitening, from patches."""
    n_values = layout.n_channels * layout.patch_size**layout.ndim
    if layout.whitening == "patch":
        check_whitenable(n_values)
    patch_count = max(_STATISTICS_VALUES // n_values, 1) if layout.whitening else 256
    windows = source.draw_batch(rng, min(patch_count, 20_000), None)[0].windows
    patches = np.stack(windows).reshape(len(windows), -1, *windows[0].shape[-1 - layout.ndim :])
    values = patches.reshape(-1, layout.n_channels)
    mean = values.mean(axis=0, dtype=float)
    std = values.std(axis=0, dtype=float)
    std[std <= 1e-7 * np.abs(mean)] = 1
    scaling = {"mean": mean, "deviation": std}
    if layout.whitening:
        start = (layout.patch_size - FILTER_SIZE) // 2
        center = slice(start, start + FILTER_SIZE) if layout.whitening == "filter" else slice(None)
        patches = patches[:, :, *[center] * layout.ndim]
        patches -= mean
        patches /= std
        whiteners = [ZCAWhitener().fit(plane) for plane in patches.reshape(*patches.shape[:2], -1)]
        matrices = np.concatenate([whitener.whitening_ for whitener in whiteners])
        if layout.whitening == "patch":
            scaling |= {"zca": matrices, "zca_mean": np.concatenate([w.mean_ for w in whiteners])}
        else:
            filters = matrices.reshape(len(matrices), *patches.shape[2:] * 2)
            for _ in range(layout.ndim):
                filters = filters[:, FILTER_SIZE // 2]
            scaling["zca"] = np.moveaxis(filters, -1, 2)
    return {name: np.ascontiguousarray(array, dtype=np.float32) for name, array in scaling.items()}
