"""The network that all the classifiers use, for single patches and for lattices of them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ._batches import PatchInputs
from ._extraction import get_axis_order
from ._layout import PatchNetworkLayout

_ACTIVATIONS = {"relu": torch.relu_, "sigmoid": torch.sigmoid_, "tanh": torch.tanh_}
_OPERATIONS = {
    2: (functional.conv2d, functional.avg_pool2d),
    3: (functional.conv3d, functional.avg_pool3d),
}


class PatchNetwork(torch.nn.Module):
    """The layers of a `PatchNetworkLayout`, with learnt `weights` and fixed input `scaling`."""

    def __init__(
        self,
        layout: PatchNetworkLayout,
        weights: Mapping[str, np.ndarray],
        scaling: Mapping[str, np.ndarray],
    ) -> None:
        super().__init__()
        self.layout = layout
        self.activate = _ACTIVATIONS[layout.activation]
        for name, values in weights.items():
            self.register_parameter(name, torch.nn.Parameter(torch.tensor(values)))
        for name, values in scaling.items():
            self.register_buffer(name, torch.tensor(values))

    @property
    def module(self) -> torch.nn.Module:
        """The module to train; `CustomNetwork` has the same attribute."""
        return self

    @property
    def device(self) -> torch.device:
        """The device of the weights."""
        return self.get_buffer("mean").device

    def forward(self, patches: Tensor | PatchInputs) -> Tensor:
        """Compute the logits of patches as `PatchExtractor` returns them, or of a batch."""
        if isinstance(patches, PatchInputs):
            return self.compute_lattice_logits(**vars(patches))
        layout = self.layout
        shape = (len(layout.planes), layout.n_channels, *[layout.patch_size] * layout.ndim)
        planes = torch.as_tensor(patches).float().reshape(len(patches), *shape).movedim(2, -1)
        return self.compute_patch_logits(planes.unbind(1))

    def compute_patch_logits(self, windows: Sequence[Any]) -> Tensor:
        """Compute the logits of single patches, from each plane's windows."""
        point_indices = np.arange(len(windows[0]))
        return self.compute_lattice_logits(windows, (1, 1, 1), self.layout.stride, point_indices)

    def to_logits(self, output: Tensor) -> Tensor:
        """Return the module's output, which is logits already."""
        return output

    def compute_lattice_logits(
        self,
        windows: Sequence[np.ndarray],
        shape: Sequence[int],
        stride: int,
        point_indices: np.ndarray,
    ) -> Tensor:
        """Compute the logits of some points of lattices, from each plane's windows."""
        x = self.compute_head(0, windows[0], shape, stride)
        for plane in range(1, len(windows)):
            x = x + self.compute_head(plane, windows[plane], shape, stride)
        return self.compute_logits(x.flatten(0, 3)[torch.as_tensor(point_indices, device=x.device)])

    def compute_head(
        self, plane_index: int, windows: np.ndarray, shape: Sequence[int], stride: int
    ) -> Tensor:
        """Compute a plane's head on lattices, with shape (n_lattices, *shape, n_units).

        Poolings within `stride` subsample, as for one patch. Each later one keeps all its phases
        as separate images, which is faster than dilating the convolutions after it.
        """
        layout = self.layout
        convolve, pool = _OPERATIONS[layout.ndim]
        x = self._normalize_input(plane_index, windows)
        scale = 1
        split_count = 0
        for depth, layer in enumerate(layout.layers[:-1]):
            weight = self.get_parameter(f"plane{plane_index}_conv{depth}")
            bias: Tensor = self.get_parameter(f"plane{plane_index}_conv{depth}_bias")
            if layer.pooled:
                scale *= 2
                split_count += scale > stride
                x = _split_phases(pool(x, 2, 1)) if scale > stride else pool(x, 2)
                # Folding the pooling's bias into the kernel saves a pass over the feature maps.
                pool_bias = self.get_parameter(f"plane{plane_index}_pool{depth}_bias")
                bias = bias + weight.flatten(2).sum(2) @ pool_bias
            x = self.activate(convolve(x, weight, bias))
        x = convolve(x, self.get_parameter(layout.get_head_name(plane_index))).movedim(1, -1)
        for _ in range(split_count):
            x = _merge_phases(x)
        x = x.reshape(len(windows), -1, *x.shape[-3:])
        x = x.permute(0, *(1 + np.argsort(get_axis_order(layout.planes[plane_index]))), 4)
        return x[:, : shape[0], : shape[1], : shape[2]]

    def compute_logits(self, x: Tensor) -> Tensor:
        """Compute the logits from the sum of the heads."""
        for depth in range(len(self.layout.hidden_layer_sizes)):
            x = self.activate(x + self.get_parameter(f"hidden{depth}_bias"))
            x = functional.linear(x, self.get_parameter(self.layout.get_join_name(depth)))
        return x + self.get_parameter("softmax_bias") if self.layout.hidden_layer_sizes else x

    def compute_softmax_squared_norm(self) -> Tensor:
        """Return the sum of the squares of the softmax's weights."""
        weights = [w for name, w in self.named_parameters() if "softmax" in name and w.ndim > 1]
        return torch.stack([weight.square().sum() for weight in weights]).sum()

    def _normalize_input(self, plane: int, windows: np.ndarray) -> Tensor:
        mean = self.get_buffer("mean")
        x = (torch.as_tensor(windows, device=mean.device) - mean) / self.get_buffer("deviation")
        x = x.reshape(-1, *x.shape[-1 - self.layout.ndim :])
        if self.layout.whitening == "patch":
            centered = x.flatten(1) - self.get_buffer("zca_mean")[plane]
            x = (centered @ self.get_buffer("zca")[plane]).view(x.shape)
        x = x.movedim(-1, 1)  # The memory stays channels-last, where convolutions are fastest.
        if self.layout.whitening == "filter":
            x = _OPERATIONS[self.layout.ndim][0](x, self.get_buffer("zca")[plane])
        return x


def _split_phases(x: Tensor) -> Tensor:
    """Split the even and odd indices along each axis into separate images (space-to-batch)."""
    n, n_maps, *sizes = x.shape
    half_sizes = [length // 2 for length in sizes]
    x = x.movedim(1, -1)[(slice(None), *(slice(2 * half) for half in half_sizes))]
    x = x.reshape(n, *(size for half in half_sizes for size in (half, 2)), n_maps)
    x = x.permute(0, *range(2, x.ndim - 1, 2), *range(1, x.ndim - 1, 2), -1)
    return x.reshape(-1, *half_sizes, n_maps).movedim(-1, 1)


def _merge_phases(x: Tensor) -> Tensor:
    """Interleave the images of `_split_phases`; the feature maps are on the last axis."""
    _, *half_sizes, n_maps = x.shape
    ndim = len(half_sizes)
    x = x.reshape(-1, *[2] * ndim, *half_sizes, n_maps)
    x = x.permute(0, *(i for axis in range(1, ndim + 1) for i in (ndim + axis, axis)), -1)
    return x.reshape(-1, *(2 * half for half in half_sizes), n_maps)
