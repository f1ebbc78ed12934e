"""Extract and augment the training crops, on the CPU or on the network's device."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sksegment.augmentation import Augmentation
from sksegment.augmentation._augmentation import find_free_axes
from sksegment.augmentation._fields import draw_displacements, to_tensor
from sksegment.augmentation._intensity import augment_intensity

from ._crop_sampler import CropLocation
from ._windows import DeviceInterpolator, HostInterpolator, Windows

#: The maximum distance from a crop's center to its sampled voxel, as a fraction of its size.
_MAX_JITTER = 0.3
#: How far a crop may extend beyond the image, as a fraction of its size.
_MAX_OVERHANG = 0.1
#: The fraction of crops without the screener's probabilities, so that the network cannot copy them.
_CONTEXT_DROPOUT = 0.4
#: The range of a CutMix box's size, as a fraction of the crop's.
_CUTMIX_SIZE_RANGE = 0.35, 0.75


class CropBatch(NamedTuple):
    """Crops of shape (n_crops, x, y, z, n_channels), with their target probabilities.

    `annotated` marks the outputs that each crop's labels cover; None means all. With an
    `output_offset`, the targets cover only that voxel of each block of the first stride.
    """

    values: Tensor
    context: Tensor | None
    targets: Tensor
    annotated: Tensor | None
    output_offset: tuple[int, ...] | None = None
    #: Seeds the random parts of the loss.
    seed: int = 0

    def split_batch(self, sizes: Sequence[int], rng: np.random.Generator) -> list[CropBatch]:
        """Split into consecutive batches of the given sizes, each with its own seed."""
        stops, seeds = np.cumsum(sizes).tolist(), rng.integers(2**63, size=len(sizes)).tolist()
        return [
            self._map_tensors(itemgetter(slice(stop - size, stop)))._replace(seed=seed)
            for size, stop, seed in zip(sizes, stops, seeds, strict=True)
        ]

    def to_device(self, device: torch.device) -> CropBatch:
        """Move the tensors to a device."""
        return self._map_tensors(lambda tensor: tensor.to(device))

    def _map_tensors(self, function: Callable[[Tensor], Tensor]) -> CropBatch:
        fields: list[Any] = [function(x) if isinstance(x, Tensor) else x for x in self]
        return CropBatch(*fields)


@dataclass(frozen=True)
class CropExtractor:
    """Extracts crops at sampled locations and augments them; it may run on any thread.

    Shapes, strides and axes are a volume's three. With `is_planar`, the last is not transformed.
    Only the `flip_eligible_fraction` of the crops may be flipped or transposed.
    """

    shape: tuple[int, ...]
    stride: tuple[int, ...]
    is_planar: bool
    n_context_slices: int
    layer_sizes: Sequence[int]
    augmentation: Augmentation
    channel_strengths: Sequence[float]
    flip_axes: Sequence[int] = ()
    cutmix_probability: float = 0
    flip_eligible_fraction: float = 1
    interpolator: HostInterpolator | DeviceInterpolator = field(default_factory=HostInterpolator)
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    def extract_crops(
        self,
        locations: Sequence[CropLocation],
        rng: np.random.Generator,
        output_offset: tuple[int, ...] | None = None,
    ) -> CropBatch:
        """Extract a crop and its targets at each location."""
        examples = [location.example for location in locations]
        volumes = [example.volume for example in examples]
        spacing = np.where(np.greater(self.shape, 1), volumes[0].spacing, np.inf)
        windows = self._draw_windows(locations, rng, spacing)
        values = self.interpolator.interpolate_values(
            [volume.values for volume in volumes],
            windows.with_context_slices(self.n_context_slices),
        )
        is_free = find_free_axes(spacing)
        augment_intensity(values, rng, self._settings, is_free, self.channel_strengths)
        context = None
        if contexts := [example.context for example in examples if example.context is not None]:
            grids = windows.to_context_grids(volumes, contexts, self.stride)
            context = self.interpolator.interpolate_values([c.values for c in contexts], grids)
            is_used = rng.random((len(examples), 1, 1, 1, 1)) >= _CONTEXT_DROPOUT
            context *= to_tensor(is_used, self.device)
        if output_offset is not None:
            windows = windows.with_stride(self.stride, output_offset)
        layers = [
            self.interpolator.interpolate_labels([e.layers[index] for e in examples], windows, size)
            for index, size in enumerate(self.layer_sizes)
        ]
        annotated = np.stack([example.annotated for example in examples])
        batch = CropBatch(
            values,
            context,
            torch.cat(layers, -1) if layers[1:] else layers[0],
            None if annotated.all() else to_tensor(annotated, self.device),
            output_offset,
        )
        if self.cutmix_probability:
            self._apply_cutmix(batch, annotated, rng)
        return batch

    @cached_property
    def _settings(self) -> dict[str, float]:
        return self.augmentation.get_params()

    def _draw_windows(
        self, locations: Sequence[CropLocation], rng: np.random.Generator, spacing: np.ndarray
    ) -> Windows:
        """Shift, rotate, scale, flip and deform a window around each sampled voxel."""
        count, shape = len(locations), np.array(self.shape)
        volume_shapes = np.array([location.example.volume.shape for location in locations])
        margins = ((np.minimum(shape, volume_shapes) - 1) / 2 - _MAX_OVERHANG * (shape - 1)).clip(0)
        jitter = rng.uniform(-_MAX_JITTER, _MAX_JITTER, (count, 3)) * (shape - 1)
        centers = np.array([location.point for location in locations]) + jitter
        centers = centers.clip(margins, volume_shapes - 1 - margins)
        matrices = self.augmentation.draw_matrices(rng, count, spacing)
        # An axis that is neither rotated nor scaled stays on the grid, and is not blurred.
        is_unchanged = np.isclose(matrices.diagonal(0, 1, 2), 1, rtol=0, atol=1e-12)
        matrices = np.where(is_unchanged[:, :, None], np.eye(3), matrices)
        half = (shape - 1) / 2
        centers = np.where(is_unchanged, np.round(centers - half) + half, centers)
        probabilities = np.full((count, 1, 1), 0.5)
        if self.flip_eligible_fraction < 1:
            probabilities *= rng.random((count, 1, 1)) < self.flip_eligible_fraction
        is_flipped = rng.random((count, 1, 3)) < probabilities
        is_flipped &= [axis in self.flip_axes for axis in range(3)]
        matrices = np.where(is_flipped, -matrices, matrices)
        if self._can_transpose(spacing):
            is_transposed = rng.random((count, 1, 1)) < probabilities
            matrices = np.where(is_transposed, matrices[:, :, [1, 0, 2]], matrices)
        probability, magnitude = self._settings["probability"], self._settings["elastic"]
        displacements = draw_displacements(
            rng, count, self.shape, find_free_axes(spacing), probability, magnitude, self.device
        )
        return Windows.from_centers(self.shape, centers, matrices, displacements)

    def _can_transpose(self, spacing: np.ndarray) -> bool:
        """A plane that may be flipped along both axes has no preferred axis."""
        is_square = self.shape[0] == self.shape[1] > 1 and abs(spacing[0] / spacing[1] - 1) < 0.1
        return self.is_planar and is_square and {0, 1} <= set(self.flip_axes)

    def _apply_cutmix(
        self, batch: CropBatch, annotated: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Swap a box, with its targets, between each even crop and the next (CutMix).

        Labelled and pseudo-labelled scans then appear in the same surroundings (Bai et al., 2023).
        """
        stride = np.array(self.stride[: 3 - self.is_planar])
        grid_shape = self.shape[: len(stride)] // stride
        target_scale = stride if batch.output_offset is None else 1
        scaled_tensors = (batch.values, stride), (batch.targets, target_scale), (batch.context, 1)
        for first in range(0, len(annotated) - 1, 2):
            pair = slice(first, first + 2)
            if rng.random() >= self.cutmix_probability or not np.array_equal(*annotated[pair]):
                continue
            sizes = np.ceil(grid_shape * rng.uniform(*_CUTMIX_SIZE_RANGE, len(stride))).astype(int)
            starts = rng.integers(grid_shape - sizes + 1)
            for tensor, scale in scaled_tensors:
                if tensor is not None:
                    boxes = tensor[pair, *map(slice, starts * scale, (starts + sizes) * scale)]
                    boxes.copy_(boxes.flip(0))
