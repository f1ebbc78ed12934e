# mypy: ignore-errors
"""`ImagePreprocessor`'s normalisation and resampling as ONNX functions.

ONNX Script compiles these functions, so their bodies allow only operators and simple statements.
"""

from onnxscript import DOUBLE, FLOAT, FLOAT16, INT64, script
from onnxscript import opset20 as op
from onnxscript.values import Opset

from sksegment.preprocessing._grid import _SPACING_TOLERANCE
from sksegment.preprocessing._intensity import _AIR_HU, _MAX_BLACK_ZSCORE, _SAMPLE_VOXELS

DOMAIN = Opset("sksegment", 1)
#: The normalisation methods, in the order of their codes in the graph.
METHODS = None, "ct", "zscore", "plain_zscore"


@script(DOMAIN, op)
def compute_quantile(sorted_values: DOUBLE, fraction: FLOAT) -> DOUBLE:
    """Return a quantile of sorted values, or 0 if there are none."""
    count = op.Size(sorted_values)
    position = op.Cast(op.Max(count - 1, 0), to=DOUBLE.dtype) * op.Cast(fraction, to=DOUBLE.dtype)
    index = op.Cast(position, to=INT64.dtype)
    padded = op.Pad(sorted_values, [0, 2])
    low = op.Gather(padded, index)
    return low + (position - op.Floor(position)) * (op.Gather(padded, index + 1) - low)


@script(DOMAIN, op)
def clip_outliers(sorted_values: DOUBLE) -> DOUBLE:
    """Clip sorted values to their central 99%."""
    low = compute_quantile(sorted_values, 0.005)
    return op.Clip(sorted_values, low, compute_quantile(sorted_values, 0.995))


@script(DOMAIN, op)
def is_varying(values: DOUBLE):
    """Return whether `values` has two different items."""
    return op.ReduceMax(values, keepdims=0) > op.ReduceMin(values, keepdims=0)


@script(DOMAIN, op)
def is_ct(sorted_hounsfield: DOUBLE, max_low_quantile: FLOAT):
    """Return whether values look like Hounsfield units, as `water_level` decides."""
    tissue = op.Compress(sorted_hounsfield, sorted_hounsfield * 2.0 > _AIR_HU)
    iqr = compute_quantile(tissue, 0.75) - compute_quantile(tissue, 0.25)
    has_air = compute_quantile(sorted_hounsfield, 0.002) <= op.CastLike(max_low_quantile, iqr)
    has_water = (op.Abs(compute_quantile(tissue, 0.5)) < 130.0) & (iqr > 0.0) & (iqr < 300.0)
    return has_air & has_water & (compute_quantile(tissue, 0.999) > 60.0)


@script(DOMAIN, op)
def scale_ct(values: FLOAT, sample: DOUBLE, window: FLOAT) -> FLOAT:
    """Apply a window: the default intensity of water, the centre and the half-width."""
    shifted_water = op.Where(is_ct(sample + _AIR_HU, -900.0), 1000.0, window[0])
    water = op.Where(is_ct(sample, -80.0), 0.0, shifted_water)
    return op.Asinh((op.Max(values, water + _AIR_HU) - water - window[1]) / window[2])


@script(DOMAIN, op)
def apply_global_zscore(values: FLOAT, sample: DOUBLE) -> FLOAT:
    """Standardise by the clipped sample, or by the whole one if that is constant."""
    clipped = clip_outliers(sample)
    source = op.Where(is_varying(clipped), clipped, sample)
    std = op.Sqrt(op.ReduceMean((source - op.ReduceMean(source)) ** 2.0))
    centered = values - op.CastLike(op.ReduceMean(clipped), values)
    return centered / op.CastLike(op.Where(std > 0.0, std, 1.0), values)


@script(DOMAIN, op)
def apply_tissue_zscore(values: FLOAT, sample: DOUBLE) -> FLOAT:
    """Standardise by the tissue, without a constant background and with a low weight for air."""
    shape = op.Shape(values)
    corners = op.Slice(values, [0, 0, 0], shape, [0, 1, 2], op.Max(shape - 1, 1))
    corner_values, _first, _inverse, counts = op.Unique(corners)
    background = op.CastLike(op.Gather(corner_values, op.ArgMax(counts)), sample)
    inside = clip_outliers(op.Compress(sample, op.Not(op.Equal(sample, background))))
    if (op.ReduceMax(counts, keepdims=0) * 2 >= op.Size(corners)) & is_varying(inside):
        clipped = op.Identity(inside)
    else:
        clipped = clip_outliers(sample)
    if is_varying(clipped):
        black = op.ReduceMin(clipped)
        brightness = clipped - black
        full_weight = op.ReduceSumSquare(brightness) / op.ReduceSum(brightness) / 2.0
        weights = op.Min(brightness, full_weight) ** 3.0
        weights = weights / op.ReduceSum(weights)
        mean = op.ReduceSum(weights * brightness)
        std = op.Sqrt(op.ReduceSum(weights * (brightness - mean) ** 2.0))
        scale = op.CastLike(op.Max(std, mean / _MAX_BLACK_ZSCORE), values)
        result = (values - op.CastLike(black + mean, values)) / scale
    else:
        result = apply_global_zscore(values, sample)
    return result


@script(DOMAIN, op)
def normalize_channel(values: FLOAT, method: INT64, window: FLOAT, ndim: FLOAT) -> FLOAT:
    """Normalise one channel by the method with this index in `METHODS`."""
    ratio = op.Cast(op.Size(values), to=FLOAT.dtype) / _SAMPLE_VOXELS
    step = op.Max(op.Cast(op.Pow(ratio, 1.0 / ndim), to=INT64.dtype), 1)
    strided = op.Slice(values, [0, 0, 0], op.Shape(values), [0, 1, 2], op.Expand(step, [3]))
    flat = op.Cast(op.Reshape(strided, [-1]), to=DOUBLE.dtype)
    sample, _indices = op.TopK(flat, op.Shape(flat), largest=0)
    if method == 1:
        result = scale_ct(values, sample, window)
    elif method == 2:
        result = apply_tissue_zscore(values, sample)
    elif method == 3:
        result = apply_global_zscore(values, sample)
    else:
        result = op.Identity(values)
    return result


@script(DOMAIN, op)
def compute_steps(spacing: FLOAT, working_spacing: FLOAT) -> FLOAT:
    """Return the working voxel's size in the image's voxels; a spacing of 0 keeps an axis."""
    steps = working_spacing / spacing
    is_unchanged = (op.Abs(steps - 1.0) < _SPACING_TOLERANCE) | (working_spacing == 0.0)
    return op.Cast(op.Cast(op.Where(is_unchanged, 1.0, steps), to=FLOAT16.dtype), to=FLOAT.dtype)


@script(DOMAIN, op)
def integrate_tent(offsets: FLOAT) -> FLOAT:
    """Return the antiderivative of linear interpolation's kernel."""
    clipped = op.Clip(offsets, -1.0, 1.0)
    return clipped - clipped * op.Abs(clipped) / 2.0


@script(DOMAIN, op)
def resample_last_axis(values: FLOAT, step: FLOAT) -> FLOAT:
    """Interpolate a volume's last axis as `AxisResampling` does, and move that axis first."""
    if step == 1.0:
        resampled = op.Identity(values)
    else:
        size = op.Cast(op.Shape(values)[2], to=FLOAT.dtype)
        new_size = op.Max(op.Round(size / step), 1.0)
        centers = (op.Range(0.0, new_size, 1.0) - (new_size - 1.0) / 2.0) * step + size / 2.0 - 0.5
        # Sources beyond the ends repeat the edge voxels.
        margin = op.Ceil(step) + 1.0
        sources = op.Range(-margin, size + margin, 1.0)
        offsets = op.Unsqueeze(sources, [1]) - centers
        width = step - 1.0
        averaged = integrate_tent(offsets + width / 2.0) - integrate_tent(offsets - width / 2.0)
        weights = op.Where(width > 0.0, averaged / width, op.Relu(1.0 - op.Abs(offsets)))
        is_source = op.Unsqueeze(op.Range(0.0, size, 1.0), [1]) == op.Clip(sources, 0.0, size - 1.0)
        resampled = values @ (op.CastLike(is_source, weights) @ weights)
    return op.Transpose(resampled, perm=[2, 0, 1])


@script(DOMAIN, op)
def prepare_image(image: FLOAT, steps: FLOAT, methods: INT64, windows: FLOAT, ndim: FLOAT) -> FLOAT:
    """Normalise and resample (n_channels, x, y, z) values, and move the channels last."""
    channels = op.SequenceEmpty()
    for channel in range(op.Size(methods)):
        method = op.Gather(methods, channel)
        window = op.Gather(windows, channel)
        values = normalize_channel(op.Gather(image, channel), method, window, ndim)
        values = resample_last_axis(resample_last_axis(values, steps[2]), steps[1])
        channels = op.SequenceInsert(channels, resample_last_axis(values, steps[0]))
    return op.ConcatFromSequence(channels, axis=3, new_axis=1)
