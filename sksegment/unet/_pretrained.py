"""Initialise the default network from the weights that ship with the package."""

from collections.abc import Mapping
from importlib import resources

import numpy as np

from ._layout import Layout


def get_weights_name(ndim: int, stem_stride: int) -> str:
    """Return the name of the file with one architecture's weights."""
    return f"unet_{ndim}d_stride{stem_stride}.npz"


def load_pretrained_weights(layout: Layout) -> dict[str, np.ndarray]:
    """Read the weights for the layout's number of axes and stem."""
    name = get_weights_name(len(layout.strides[0]), max(layout.strides[0]))
    with resources.open_binary(__package__, "pretrained", name) as file, np.load(file) as archive:
        return {key: values.astype(np.float32) for key, values in archive.items()}


def adapt_pretrained_weights(
    pretrained: Mapping[str, np.ndarray], initial: Mapping[str, np.ndarray], n_context_slices: int
) -> dict[str, np.ndarray]:
    """Fit pretrained weights to a network's channels and kernels.

    Layers without a counterpart, such as the head and deepest level, keep their `initial` weights.
    """
    weights = dict(initial)
    for name in initial.keys() & pretrained.keys():
        values, shape = pretrained[name], initial[name].shape
        for axis in range(2, len(shape)):
            values = _resample_kernel(values, axis, shape[axis], is_transposed=name[:3] == "up.")
        if name == "stem.weight":
            # Every channel of the center slice gets the kernel; the other slices start at 0.
            slice_count = 1 + 2 * n_context_slices
            is_center = np.arange(shape[1]) % slice_count == n_context_slices
            values = values * (is_center / is_center.sum()).reshape(-1, *[1] * (len(shape) - 2))
        weights[name] = values.astype(np.float32)
    return weights


def _resample_kernel(kernel: np.ndarray, axis: int, size: int, is_transposed: bool) -> np.ndarray:
    """Resize a kernel along one axis, keeping its response to a constant input."""
    old_size = kernel.shape[axis]
    if size == old_size:
        return kernel
    repeated = np.moveaxis(kernel, axis, -1).repeat(size, -1)
    sums = repeated.reshape(*repeated.shape[:-1], size, old_size).sum(-1)
    return np.moveaxis(sums / (old_size if is_transposed else size), -1, axis)
