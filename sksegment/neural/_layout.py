"""The architecture of a network: its layers, their cost, and its initial weights."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

#: For each plane, the image axes that its patches span.
Planes = tuple[tuple[int, ...], ...]
#: The edge length of the whitening filter.
FILTER_SIZE = 9


class ConvolutionLayer(NamedTuple):
    """A convolution, whether a pooling precedes it, and the edge length of one patch's output."""

    pooled: bool
    n_inputs: int
    n_outputs: int
    kernel: int
    output_size: int


@dataclass(frozen=True)
class PatchNetworkLayout:
    """Each plane has a convolution, then stages of a pooling and two convolutions, then a head.

    There are as many stages as fit in the patch, up to `max_poolings`. The head is the fully
    connected layer, written as a convolution over the remaining feature map. The planes'
    heads are added.
    """

    planes: Planes
    n_channels: int
    n_classes: int
    patch_size: int
    kernel_size: int
    width: int
    hidden_layer_sizes: tuple[int, ...]
    activation: str
    whitening: str | None
    max_poolings: int | None = None

    @property
    def ndim(self) -> int:
        """The number of axes of a patch."""
        return len(self.planes[0])

    @property
    def join_sizes(self) -> tuple[int, ...]:
        """The number of units in each layer from the sum of the heads to the softmax."""
        return *self.hidden_layer_sizes, self.n_classes

    @cached_property
    def layers(self) -> list[ConvolutionLayer]:
        """One plane's layers, the head last."""
        kernel = self.kernel_size
        kernel_margin = kernel - 1
        output_size = (
            self.patch_size - kernel_margin - (FILTER_SIZE - 1) * (self.whitening == "filter")
        )
        if output_size < 1:
            raise ValueError(
                f"patch_size must be at least {self.patch_size - output_size + 1} for this "
                f"kernel_size and whitening; got {self.patch_size}."
            )
        layers = [ConvolutionLayer(False, self.n_channels, self.width, kernel, output_size)]
        while output_size // 2 > 2 * kernel_margin and len(layers) // 2 != self.max_poolings:
            output_size //= 2
            for pooled in (True, False):
                output_size -= kernel_margin
                n_maps = layers[-1].n_outputs
                layers.append(
                    ConvolutionLayer(
                        pooled, n_maps, min(2 * n_maps, 4 * self.width), kernel, output_size
                    )
                )
        return [
            *layers,
            ConvolutionLayer(False, layers[-1].n_outputs, self.join_sizes[0], output_size, 1),
        ]

    @property
    def stride(self) -> int:
        """The distance between patches that share the computation of all layers."""
        return 2 ** sum(layer.pooled for layer in self.layers)

    def get_feature_map_shapes(self) -> list[tuple[int, ...]]:
        """Return the shape of one patch's feature maps after each convolution and pooling."""
        shapes = []
        for layer in self.layers[:-1]:
            if layer.pooled:
                shapes.append((layer.n_inputs, *[layer.output_size + layer.kernel - 1] * self.ndim))
            shapes.append((layer.n_outputs, *[layer.output_size] * self.ndim))
        return shapes

    def round_to_phases(self, count: int, stride: int) -> int:
        """Round up a number of outputs, `stride` apart, so that all phases have equally many."""
        n_phases = self.stride // stride
        return -(-count // n_phases) * n_phases

    def estimate_cost(self, shape: Sequence[int] = (1, 1, 1), stride: int | None = None) -> int:
        """Count the multiplications for a lattice of outputs; by default, for one patch."""
        stride = stride or self.stride
        total = 0
        for axes in self.planes:
            n_slices = math.prod(n for axis, n in enumerate(shape) if axis not in axes)
            spans = [(self.round_to_phases(shape[axis], stride) - 1) * stride for axis in axes]
            scale = 1
            for layer in self.layers:
                scale *= 1 + layer.pooled
                outputs = math.prod(
                    (span + (layer.output_size - 1) * scale) // min(scale, stride) + 1
                    for span in spans
                )
                # A layer with few channels is memory-bound.
                cost_per_output = max(layer.n_inputs * layer.kernel**self.ndim, 100) * max(
                    layer.n_outputs, 8
                )
                total += n_slices * outputs * cost_per_output
        return total

    def initialize_weights(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Sample initial weights that preserve the variance between layers (He initialisation)."""
        weights = {}
        for name, shape in self._iter_weight_shapes():
            gain = 0.01 if name.startswith("softmax") else 2.0
            if name.endswith("bias"):
                gain = 0.0
            std = math.sqrt(gain / math.prod(shape[1:]))
            weights[name] = rng.normal(0, std, shape).astype(np.float32)
        return weights

    def get_head_name(self, plane: int) -> str:
        """Return the name of a head's weights, which are the softmax's if the join is linear."""
        return f"head{plane}" if self.hidden_layer_sizes else f"softmax{plane}"

    def get_join_name(self, depth: int) -> str:
        """Return the name of the weights that follow a hidden layer of the join."""
        return "softmax" if depth == len(self.hidden_layer_sizes) - 1 else f"join{depth}"

    def _iter_weight_shapes(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        for plane in range(len(self.planes)):
            for depth, layer in enumerate(self.layers):
                shape = (layer.n_outputs, layer.n_inputs, *[layer.kernel] * self.ndim)
                if depth == len(self.layers) - 1:
                    yield self.get_head_name(plane), shape
                    continue
                if layer.pooled:
                    yield f"plane{plane}_pool{depth}_bias", (layer.n_inputs,)
                yield f"plane{plane}_conv{depth}", shape
                yield f"plane{plane}_conv{depth}_bias", shape[:1]
        for depth, size in enumerate(self.hidden_layer_sizes):
            yield f"hidden{depth}_bias", (size,)
            yield self.get_join_name(depth), (self.join_sizes[depth + 1], size)
        if self.hidden_layer_sizes:
            yield "softmax_bias", (self.n_classes,)


def expand_outputs(
    weights: Mapping[str, np.ndarray], is_previous_class: np.ndarray
) -> dict[str, np.ndarray]:
    """Return weights with a wider softmax, whose `is_previous_class` outputs are the old ones."""
    expanded = dict(weights)
    for name, previous in weights.items():
        if name.startswith("softmax"):
            # Initialised to the mean of the previous outputs, a new class is never the argmax.
            expanded[name] = np.repeat(
                previous.mean(axis=0, keepdims=True), len(is_previous_class), axis=0
            )
            expanded[name][is_previous_class] = previous
    return expanded
