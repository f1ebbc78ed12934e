"""The default network's convolutions: numba kernels on the CPU where they apply, else torch's."""

import math
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import once_differentiable
from torch.nn import functional

from sksegment._simd import LANES

from ._cpu_kernels import direct, normalization, winograd
from ._cpu_kernels.matrix_product import allocate_array
from ._cpu_kernels.threads import get_kernel_thread_count, run_parts

#: With fewer tiles than this, transforming the kernels costs more than Winograd's method saves.
_MIN_WINOGRAD_TILES = 16
#: A part of a Winograd convolution has at least this many positions, which is one block of tiles
#: or more. A kernel's gradient is summed over a number of parts that no thread count affects.
_MIN_PART_POSITIONS, _MAX_GRADIENT_PARTS = 2048, 4
#: Whether prediction uses the kernels too; compiling them takes longer than a small scan does.
use_kernels_in_inference: ContextVar[bool] = ContextVar("use_kernels_in_inference", default=False)
_NO_ROWS = np.empty((0, 0), np.float32)


def convolve_features(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: Sequence[int], padding: Sequence[int]
) -> Tensor:
    """Compute what ``torch.conv2d`` or ``torch.conv3d`` does."""
    n_out, n_in, *kernel = weight.shape
    if uses_cpu_kernels(x):
        tile_count = len(x) * math.prod(x.shape[2:]) // winograd.TILE_SIZE ** len(kernel)
        is_same_size = {*kernel} == {3} and {*stride, *padding} == {1} and n_in == n_out
        if is_same_size and n_in % LANES == 0 and tile_count >= _MIN_WINOGRAD_TILES:
            return _add_bias(_WinogradConvolution.apply(x, weight), bias)
        if n_in % LANES == 0 or not x.requires_grad:
            return _add_bias(_DirectConvolution.apply(x, weight, tuple(stride), padding), bias)
    return (torch.conv2d if x.ndim == 4 else torch.conv3d)(x, weight, bias, stride, padding)


def upsample_features(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Compute a transposed convolution whose stride is its kernel's size."""
    if uses_cpu_kernels(x) and not any(n % LANES for n in weight.shape[:2]):
        return _add_bias(_TransposedConvolution.apply(x, weight), bias)
    convolve = torch.conv_transpose2d if x.ndim == 4 else torch.conv_transpose3d
    return convolve(x, weight, bias, weight.shape[2:])


def normalize_and_rectify(
    x: Tensor,
    gain: Tensor,
    bias: Tensor,
    residual: Tensor | None,
    statistics: tuple[Tensor, Tensor],
    momentum: float,
) -> Tensor:
    """Compute ``relu(batch_norm(x)) + residual``; a `momentum` of 0 uses the running statistics."""
    if uses_cpu_kernels(x):
        return _NormalizedRectifier.apply(x, gain, bias, residual, statistics, momentum)
    x = functional.batch_norm(
        x, *statistics, gain, bias, momentum > 0, momentum, normalization.EPSILON
    )
    return x.relu_() if residual is None else x.relu_() + residual


def uses_cpu_kernels(x: Tensor) -> bool:
    """Return whether numba can read `x`, and no tracer or autocast needs to see the operation."""
    if not (torch.is_grad_enabled() or use_kernels_in_inference.get()):
        return False
    is_plain = (
        type(x) is Tensor and not torch.jit.is_tracing() and not torch.compiler.is_compiling()
    )
    return (
        is_plain and x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    )


def _add_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x.add_(bias.view(-1, *[1] * (x.ndim - 2)))


def to_array(x: Tensor) -> np.ndarray:
    """Return a tensor's values as a contiguous array with axis 1 last."""
    return np.ascontiguousarray(x.detach().numpy().transpose(0, *range(2, x.ndim), 1))


def from_array(array: np.ndarray) -> Tensor:
    """Invert `to_array`, without a copy."""
    return torch.from_numpy(array.transpose(0, -1, *range(1, array.ndim - 1)))


def _pad_array(array: np.ndarray, padding: Sequence[int]) -> np.ndarray:
    if not any(padding):
        return array
    sizes = [size + 2 * width for size, width in zip(array.shape[1:-1], padding, strict=True)]
    padded = np.zeros((len(array), *sizes, array.shape[-1]), np.float32)
    padded[:, *(slice(width, -width or None) for width in padding)] = array
    return padded


class _DirectConvolution(Function):
    """Supports a stride of 1 or, unless the input needs no gradient, of the kernel's size."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, stride: tuple[int, ...], padding: Sequence[int]
    ) -> Tensor:
        ctx.features, ctx.kernels = _pad_array(to_array(x), padding), to_array(weight)
        ctx.table = direct.get_patch_table(ctx.features.shape, ctx.kernels.shape[1:-1], stride)
        ctx.stride, ctx.padding = stride, padding
        return from_array(direct.convolve_patches(ctx.features, ctx.table, ctx.kernels))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        gradient, kernels = to_array(output_gradient), ctx.kernels
        products = direct.correlate_patches(ctx.features, ctx.table, gradient)
        weight_gradient = from_array(products.reshape(kernels.shape))
        if not ctx.needs_input_grad[0]:
            return None, weight_gradient, None, None
        if max(ctx.stride) > 1:
            input_gradient = np.zeros_like(ctx.features)
            direct.scatter_patches(gradient, kernels, ctx.table, input_gradient)
        else:
            padding = [k - 1 - p for k, p in zip(kernels.shape[1:-1], ctx.padding, strict=True)]
            input_gradient = direct.backpropagate_patches(_pad_array(gradient, padding), kernels)
        return from_array(input_gradient), weight_gradient, None, None


class _TransposedConvolution(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.features, ctx.kernels = to_array(x), to_array(weight)
        stride = ctx.kernels.shape[1:-1]
        sizes = [size * step for size, step in zip(x.shape[2:], stride, strict=True)]
        out = allocate_array(len(x), *sizes, weight.shape[1])
        ctx.table = direct.get_patch_table(out.shape, stride, stride)
        direct.scatter_patches(ctx.features, ctx.kernels, ctx.table, out)
        return from_array(out)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor, Tensor]:
        gradient, kernels = to_array(output_gradient), ctx.kernels
        products = direct.correlate_patches(gradient, ctx.table, ctx.features)
        input_gradient = direct.convolve_patches(gradient, ctx.table, kernels)
        return from_array(input_gradient), from_array(products.reshape(kernels.shape))


def _allocate_transforms(features: np.ndarray, count: int) -> np.ndarray:
    """Allocate a row for each position of a window, padded to fall into different cache sets."""
    return allocate_array(count, 6 ** (features.ndim - 2), features.shape[-1] ** 2 + LANES)


def _convolve_winograd(
    features: np.ndarray,
    kernels: np.ndarray,
    other: np.ndarray,
    part_products: Sequence[np.ndarray] | np.ndarray,
) -> Tensor:
    """Convolve with kernels of shape (n_taps, n_in, n_out), as `winograd.convolve_tiles` does.

    The tiles are split into one part for each of `part_products`.
    """
    (transformed,), out = _allocate_transforms(features, 1), allocate_array(*features.shape)
    winograd.transform_kernels(kernels.copy().reshape(len(kernels), -1), transformed)
    shape, part_count = (len(features), -1, *features.shape[-3:]), len(part_products)
    arrays = features.reshape(shape), transformed, out.reshape(shape), other.reshape(shape)
    run_parts(
        lambda index: winograd.convolve_tiles(*arrays, part_products[index], index, part_count),
        part_count,
    )
    return from_array(out)


def _count_winograd_parts(features: np.ndarray, max_count: int) -> int:
    """Return the number of parts of the tiles that are worth a thread each."""
    position_count = math.prod(features.shape[:-1])
    return max(1, min(position_count // _MIN_PART_POSITIONS, max_count))


class _WinogradConvolution(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        features = ctx.features = to_array(x)
        ctx.kernels = to_array(weight).reshape(len(weight), -1, len(weight))
        no_products = [_NO_ROWS] * _count_winograd_parts(features, get_kernel_thread_count())
        return _convolve_winograd(features, ctx.kernels.transpose(1, 2, 0), features, no_products)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor, Tensor]:
        gradient, (n, tap_count, _) = to_array(output_gradient), ctx.kernels.shape
        part_count = _count_winograd_parts(gradient, _MAX_GRADIENT_PARTS)
        part_products = _allocate_transforms(gradient, part_count)
        flipped = ctx.kernels[:, ::-1].swapaxes(0, 1)
        input_gradient = _convolve_winograd(gradient, flipped, ctx.features, part_products)
        flipped_gradients = allocate_array(part_count, tap_count, n * n)
        run_parts(
            lambda index: winograd.restore_kernels(part_products[index], flipped_gradients[index]),
            part_count,
        )
        kernel_gradient = flipped_gradients.sum(0).reshape(-1, n, n)[::-1].swapaxes(0, 1).copy()
        return input_gradient, from_array(kernel_gradient.reshape(n, *[3] * (gradient.ndim - 2), n))


class _NormalizedRectifier(Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        gain: Tensor,
        bias: Tensor,
        residual: Tensor | None,
        statistics: tuple[Tensor, Tensor],
        momentum: float,
    ) -> Tensor:
        features = to_array(x)
        ctx.rows, ctx.shape = features.reshape(-1, len(gain)), features.shape
        ctx.has_residual, ctx.uses_batch = residual is not None, momentum > 0
        arrays = (tensor.detach().numpy() for tensor in (gain, bias, *statistics))
        ctx.affine = normalization.compute_affine(ctx.rows, *arrays, momentum)
        out = allocate_array(*features.shape)
        residuals = _NO_ROWS if residual is None else to_array(residual).reshape(ctx.rows.shape)
        normalization.rectify_rows(ctx.rows, ctx.affine, residuals, out.reshape(ctx.rows.shape))
        return from_array(out)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        gradient, out = (
            to_array(output_gradient).reshape(ctx.rows.shape),
            allocate_array(*ctx.shape),
        )
        gain_gradient, bias_gradient = normalization.backpropagate_rows(
            ctx.rows, ctx.affine, gradient, ctx.uses_batch, out.reshape(gradient.shape)
        )
        parameter_gradients = map(torch.from_numpy, (gain_gradient, bias_gradient))
        residual_gradient = output_gradient if ctx.has_residual else None
        return from_array(out), *parameter_gradients, residual_gradient, None, None
