# mypy: ignore-errors
"""`TiledPredictor` as ONNX functions, around the function ``Network`` that torch exports.

A network's output depends on where its tiles start, so the tiles are exactly those of `predict`.
ONNX Script compiles these functions, so their bodies allow only operators and simple statements.
"""

from onnxscript import BOOL, FLOAT, INT64, script
from onnxscript import opset20 as op

from sksegment.unet._inference import (
    _CONFIDENT_BACKGROUND,
    _GAMMA,
    _LARGE_VOLUME_VOXELS,
    _MARGIN,
    _MAX_WORKERS,
)
from sksegment.unet._volumes import LINEAR_RANGE

from ._preprocessing_graph import DOMAIN, compute_steps, prepare_image

#: The values of `UNetSegmenter.views`, in the order of their codes in the graph.
VIEWS = "single", "plain", "varied"
_MIN_INDEX = -(2**62)


@script(DOMAIN, op)
def apply_gamma(values: FLOAT, is_relative: BOOL) -> FLOAT:
    """Apply a gamma curve to the relative channels, keeping their mean, deviation and zeros."""
    curved = (values - op.ReduceMin(values, [0, 1, 2])) ** _GAMMA
    sample = values[::3, ::3]
    curved_sample = curved[::3, ::3]
    mean = op.ReduceMean(sample, [0, 1, 2])
    curved_mean = op.ReduceMean(curved_sample, [0, 1, 2])
    variance = op.ReduceMean((sample - mean) ** 2.0, [0, 1, 2])
    curved_variance = op.ReduceMean((curved_sample - curved_mean) ** 2.0, [0, 1, 2])
    adjusted = (curved - curved_mean) * op.Sqrt(variance / curved_variance) + mean
    return op.Where(is_relative & (curved_variance > 0.0) & (values != 0.0), adjusted, values)


@script(DOMAIN, op)
def flip_axes(values: FLOAT, is_flipped: BOOL) -> FLOAT:
    """Reverse those of the first three axes that `is_flipped` marks."""
    signs = 1 - 2 * op.Cast(is_flipped, to=INT64.dtype)
    return op.Slice(values, op.Min(signs, 0), -signs * _MIN_INDEX, [0, 1, 2], signs)


@script(DOMAIN, op)
def predict_block(
    volume: FLOAT,
    start: INT64,
    stop: INT64,
    is_augmented: BOOL,
    geometry: INT64,
    is_flipped: BOOL,
    is_relative: BOOL,
) -> FLOAT:
    """Return a block's log-probabilities.

    The rows of `geometry` are the total stride, the shift, the context slices and the margin.
    """
    shape = op.Shape(volume, end=3)
    unit = geometry[0]
    shift = geometry[1]
    low = op.Max(start - geometry[3], 0)
    extent = op.Min(stop + geometry[3], shape) - low
    size = (extent + shift + unit - 1) / unit * unit
    origin = low - (size - extent + shift) / 2 + shift * op.Cast(is_augmented, to=INT64.dtype)
    first = origin - geometry[2]
    last = origin + size + geometry[2]
    padding = op.Concat(op.Max(-first, 0), [0], op.Max(last - shape, 0), [0], axis=0)
    window = op.Pad(op.Slice(volume, op.Max(first, 0), last, [0, 1, 2]), padding)
    if is_augmented:
        inputs = apply_gamma(flip_axes(window, is_flipped), is_relative)
    else:
        inputs = op.Identity(window)
    outputs = flip_axes(DOMAIN.Network(inputs), is_flipped & is_augmented)
    return op.Slice(outputs, start - origin, stop - origin, [0, 1, 2])


@script(DOMAIN, op)
def predict_tile(
    volume: FLOAT,
    start: INT64,
    stop: INT64,
    views: INT64,
    is_large: BOOL,
    geometry: INT64,
    is_flipped: BOOL,
    is_relative: BOOL,
    is_same_layer: FLOAT,
    backgrounds: INT64,
) -> FLOAT:
    """Return a tile's probabilities, with the test-time augmentation of this index in `VIEWS`."""
    first = op.Exp(predict_block(volume, start, stop, views < 0, geometry, is_flipped, is_relative))
    shape = stop - start
    min_background = op.ReduceMin(op.Gather(first, backgrounds, axis=3), [3], keepdims=0)
    points = op.NonZero((min_background < _CONFIDENT_BACKGROUND) | (views == 1))
    result = op.Identity(first)
    if (views > 0) & (op.Size(points) > 0):
        low = op.ReduceMin(points, [1], keepdims=0)
        high = op.ReduceMax(points, [1], keepdims=0) + 1
        box_size = op.ReduceProd(high - low, keepdims=0)
        if op.Not(is_large & (box_size * 2 > op.ReduceProd(shape, keepdims=0))):
            second = op.Exp(
                predict_block(
                    volume, start + low, start + high, views > 0, geometry, is_flipped, is_relative
                )
            )
            if views == 1:  # The mean of the logits is the normalised geometric mean.
                geometric_mean = op.Sqrt(first * second) + 1e-30
                result = geometric_mean / (geometric_mean @ is_same_layer)
            else:
                change = (second - op.Slice(first, low, high, [0, 1, 2])) / 2.0
                result = first + op.Pad(change, op.Concat(low, [0], shape - high, [0], axis=0))
    return result


@script(DOMAIN, op)
def plan_tiles(shape: INT64, max_voxels: INT64, is_planar: BOOL) -> (INT64, INT64):
    """Return the tile count on each axis, and a length of which a tile has ``1 / count``."""
    is_sliced = is_planar & (op.Range(0, 3, 1) == 2)
    sizes = op.Where(is_sliced, 1, shape)
    counts = sizes * 0 + 1
    is_too_large = op.ReduceProd(sizes, keepdims=0) > max_voxels
    while is_too_large:
        axis = op.ArgMax((sizes + counts - 1) / counts)
        counts = counts + op.Cast(op.Range(0, 3, 1) == axis, to=INT64.dtype)
        is_too_large = op.ReduceProd((sizes + counts - 1) / counts, keepdims=0) > max_voxels
    max_slices = op.Max(max_voxels / op.ReduceProd(sizes), 1)
    slice_count = op.Min(max_slices, (shape + _MAX_WORKERS - 1) / _MAX_WORKERS)
    slab_count = (shape + slice_count - 1) / slice_count
    lengths = op.Where(is_sliced, slab_count * slice_count, shape)
    return op.Where(is_sliced, slab_count, counts), lengths


@script(DOMAIN, op)
def predict_image(
    image: FLOAT,
    spacing: FLOAT,
    working_spacing: FLOAT,
    methods: INT64,
    windows: FLOAT,
    ndim: FLOAT,
    views: INT64,
    max_tile_voxels: INT64,
    is_planar: BOOL,
    strides: INT64,
    is_flipped: BOOL,
    is_relative: BOOL,
    is_same_layer: FLOAT,
    backgrounds: INT64,
) -> (FLOAT, FLOAT):
    """Return the probabilities on the working grid, and its voxel's size in the image's voxels.

    The rows of `strides` are the total stride, the shift and the context slices.
    """
    steps = compute_steps(spacing, working_spacing)
    values = prepare_image(image, steps, methods, windows, ndim)
    excess = op.Log(op.Relu(op.Abs(values) - LINEAR_RANGE) + 1.0)
    volume = op.Sign(values) * (op.Min(op.Abs(values), LINEAR_RANGE) + excess)

    shape = op.Shape(volume, end=3)
    is_large = (views == 2) & (op.ReduceProd(shape, keepdims=0) > _LARGE_VOLUME_VOXELS)
    is_convolved = op.Cast(op.Not(is_planar & (op.Range(0, 3, 1) == 2)), to=INT64.dtype)
    margin = strides[0] * is_convolved * _MARGIN / (op.Cast(is_large, to=INT64.dtype) + 1)
    geometry = op.Concat(strides, op.Unsqueeze(margin, [0]), axis=0)
    counts, lengths = plan_tiles(shape, max_tile_voxels, is_planar)
    planes = op.SequenceEmpty()
    for x in range(counts[0]):
        rows = op.SequenceEmpty()
        for y in range(counts[1]):
            tiles = op.SequenceEmpty()
            for z in range(counts[2]):
                index = x * [1, 0, 0] + y * [0, 1, 0] + z * [0, 0, 1]
                start = index * lengths / counts
                stop = op.Min((index + 1) * lengths / counts, shape)
                tile = predict_tile(
                    volume,
                    start,
                    op.Min(stop + is_convolved, shape),
                    views,
                    is_large,
                    geometry,
                    is_flipped,
                    is_relative,
                    is_same_layer,
                    backgrounds,
                )
                tiles = op.SequenceInsert(tiles, op.Slice(tile, [0, 0, 0], stop - start, [0, 1, 2]))
            rows = op.SequenceInsert(rows, op.ConcatFromSequence(tiles, axis=2))
        planes = op.SequenceInsert(planes, op.ConcatFromSequence(rows, axis=1))
    probabilities = op.Transpose(op.ConcatFromSequence(planes, axis=0), perm=[3, 0, 1, 2])
    return probabilities, steps
