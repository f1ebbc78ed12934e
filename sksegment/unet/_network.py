"""The default network."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ._convolution import (
    convolve_features,
    normalize_and_rectify,
    upsample_features,
    uses_cpu_kernels,
)
from ._cpu_kernels.normalization import EPSILON
from ._layout import Layout

#: The background's initial logit; the other classes start at 0.
_BACKGROUND_LOGIT = 2.0
_MOMENTUM = 0.1


class ResidualUNet(nn.Module):
    """A residual U-Net with a strided stem and a sub-pixel convolution as its head.

    The stem folds each block of voxels into channels and the head unfolds them, so the output has
    full resolution. A stride of 2 divides the cost by 4 in 2D, and by 8 in 3D.

    Parameters
    ----------
    layout : Layout
        The numbers of channels and the levels.

    References
    ----------
    .. [1] O. Ronneberger, P. Fischer and T. Brox, "U-Net: Convolutional Networks for Biomedical
       Image Segmentation", MICCAI, 2015.
    """

    #: `forward` takes the screener's probabilities.
    takes_context = True

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        fold = layout.strides[0]
        widths = layout.widths
        batch_norm = layout.batch_norm
        stem_kernel = [step + 2 for step in fold]
        self.stem = _Convolution(layout.n_channels, widths[0], stem_kernel, fold, 1, batch_norm)
        if layout.n_context:
            self.context = _Convolution(layout.n_context, widths[0], [1] * len(fold))
        self.down, self.up, self.encoder, self.decoder = (nn.ModuleList() for _ in range(4))
        for level, (stride, kernel) in enumerate(zip(layout.strides, layout.kernels, strict=True)):
            width, padding = widths[level], [size // 2 for size in kernel]
            if level:
                self.down.append(
                    _Convolution(widths[level - 1], width, stride, stride, 0, batch_norm)
                )
                self.up.append(_UpConvolution(width, widths[level - 1], stride))
            self.encoder.append(_Convolution(width, width, kernel, 1, padding, batch_norm))
            self.decoder.append(_Convolution(width, width, kernel, 1, padding, batch_norm))
        self.head = _Head(widths[0], layout.n_outputs, fold)

    def forward(
        self,
        values: Tensor,
        context: Tensor | None = None,
        output_offset: Sequence[int] | None = None,
    ) -> Tensor:
        """Compute the logits.

        Parameters
        ----------
        values : Tensor of shape (n_crops, n_channels, *shape)
            The crops. Each size is a multiple of the product of its strides.
        context : Tensor of shape (n_crops, n_context, *first_level_shape), optional
            The screener's probabilities.
        output_offset : sequence of int, optional
            Compute only the voxel at this offset in each block of the stem's stride.

        Returns
        -------
        Tensor of shape (n_crops, n_outputs, *shape)
            The logits; with `output_offset`, on the first level's grid.
        """
        x = self.stem(values, None if context is None else self.context.convolve_input(context))
        skips = [self.encoder[0](x, residual=x)]
        for down, encoder in zip(self.down, self.encoder[1:], strict=True):
            x = down(skips[-1])
            skips.append(encoder(x, residual=x))
        x = skips.pop()
        for level in reversed(range(len(self.decoder))):
            x = self.decoder[level](x, residual=x)
            if level:
                x = self.up[level - 1](x).add_(skips.pop())
        return self.head(x, output_offset)


class _Convolution(nn.Module):
    """A convolution, with optional batch normalisation, and a ReLU."""

    mean: Tensor
    variance: Tensor

    def __init__(
        self,
        n_in: int,
        n_out: int,
        kernel: Sequence[int],
        stride: Sequence[int] | int = 1,
        padding: Sequence[int] | int = 0,
        batch_norm: bool = False,
    ) -> None:
        super().__init__()
        self.stride = np.broadcast_to(stride, len(kernel)).tolist()
        self.padding = np.broadcast_to(padding, len(kernel)).tolist()
        self.weight = nn.Parameter(
            torch.randn(n_out, n_in, *kernel) / (n_in * math.prod(kernel)) ** 0.5
        )
        self.bias = nn.Parameter(torch.zeros(n_out))
        self.gain = nn.Parameter(torch.ones(n_out)) if batch_norm else None
        if batch_norm:
            self.register_buffer("mean", torch.zeros(n_out))
            self.register_buffer("variance", torch.ones(n_out))

    def forward(
        self, x: Tensor, context: Tensor | None = None, residual: Tensor | None = None
    ) -> Tensor:
        """Add `context` before the ReLU, and `residual` after it."""
        is_fused = context is None and (torch.is_grad_enabled() or uses_cpu_kernels(x))
        if self.gain is not None and is_fused:
            x = convolve_features(x, self.weight, None, self.stride, self.padding)
            statistics = self.mean, self.variance
            return normalize_and_rectify(
                x, self.gain, self.bias, residual, statistics, self._get_momentum(x)
            )
        x = self.convolve_input(x)
        x = (x if context is None else x + context).relu_()
        if residual is None:
            return x
        return x + residual if x.requires_grad else x.add_(residual)

    def convolve_input(self, x: Tensor) -> Tensor:
        """Convolve and normalise; outside training, the normalisation is folded into the kernel."""
        weight: Tensor = self.weight
        bias: Tensor = self.bias
        if self.gain is not None and self.training:
            x = convolve_features(x, weight, None, self.stride, self.padding)
            momentum = self._get_momentum(x)
            return functional.batch_norm(
                x, self.mean, self.variance, self.gain, bias, momentum > 0, momentum, EPSILON
            )
        if self.gain is not None:
            scale = self.gain * (self.variance + EPSILON).rsqrt()
            weight = weight * scale.reshape(-1, *[1] * (x.ndim - 1))
            bias = bias - self.mean * scale
        return convolve_features(x, weight, bias, self.stride, self.padding)

    def _get_momentum(self, x: Tensor) -> float:
        """Return 0 where the running statistics apply; a single value has no variance."""
        return _MOMENTUM if self.training and x.numel() > x.shape[1] else 0.0


class _UpConvolution(nn.Module):
    def __init__(self, n_in: int, n_out: int, stride: Sequence[int]) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(n_in, n_out, *stride) / (2 * n_in) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(n_out))

    def forward(self, x: Tensor) -> Tensor:
        return upsample_features(x, self.weight, self.bias)


class _Head(nn.Module):
    """An overlapping transposed convolution, as a convolution and a pixel shuffle."""

    def __init__(self, n_in: int, n_outputs: int, fold: Sequence[int]) -> None:
        super().__init__()
        self.fold = fold
        self.weight = nn.Parameter(torch.zeros(n_outputs * math.prod(fold), n_in, *fold))
        self.bias = nn.Parameter(_BACKGROUND_LOGIT * torch.eye(n_outputs)[0])

    def forward(self, x: Tensor, output_offset: Sequence[int] | None) -> Tensor:
        fold, ndim = self.fold, len(self.fold)
        padding = [step - 1 for step in fold]
        if output_offset is not None:
            phase = np.subtract(padding, output_offset).tolist()
            weight = self.weight.unflatten(0, (-1, *fold))[:, *phase]
            box: list[Any] = [
                slice(i, i + n) for i, n in zip(output_offset, x.shape[2:], strict=True)
            ]
            x = convolve_features(x, weight, self.bias, [1] * ndim, padding)
            return x[:, :, *box]
        # With the outputs innermost, the shuffle moves runs of values and not single ones.
        weight = self.weight.unflatten(0, (len(self.bias), -1)).transpose(0, 1).flatten(0, 1)
        bias = self.bias.repeat(math.prod(fold))
        x = convolve_features(x, weight, bias, [1] * ndim, padding)
        n_crops, _, *grid_shape = x.shape
        x = x.movedim(1, -1).unflatten(-1, (*fold, -1))
        x = x.permute(0, *(1 + axis + shift for axis in range(ndim) for shift in (0, ndim)), -1)
        x = x.reshape(n_crops, *np.multiply(grid_shape, fold).tolist(), -1).movedim(-1, 1)
        # Half of each block at the edges lies outside the crop.
        return x[..., *(slice(1, -1) if step > 1 else slice(None) for step in fold)]
