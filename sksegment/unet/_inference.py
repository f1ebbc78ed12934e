"""Tiled inference with test-time augmentation, over the screener's candidate regions."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from sksegment._torch import set_torch_threads, use_deterministic_cudnn
from sksegment.core import limit_threads, map_threads, n_threads, tiles

from ._adapter import NetworkAdapter
from ._convolution import use_kernels_in_inference
from ._screening import CandidateRegions, FittedScreener
from ._volumes import Block, Volume, extract_box, pad_to_3d
from ._windows import HostInterpolator, Windows

#: A tile's limits: positions on the first level, and probabilities.
_MAX_POSITIONS, _MAX_VALUES = 2**17, 2**23
_CACHED_VALUES = 2**17
#: Each tile reads this many positions of the deepest level beyond its edges.
_MARGIN = 1
#: Each worker holds a tile, so further cores parallelise its operations instead.
_MAX_WORKERS = 2
#: With gamma adjustment, the second prediction covers background probabilities below this.
_CONFIDENT_BACKGROUND = 0.98
_GAMMA = 0.75
#: With gamma adjustment, larger volumes have half the margin, and skip a second prediction that
#: would cover most of a tile.
_LARGE_VOLUME_VOXELS = 2**25
#: From this many positions on the first level, by number of axes, a few volumes repay the
#: compilation of the numba convolutions.
_MIN_KERNEL_POSITIONS = {2: 2**16, 3: 2**15}


@dataclass
class TiledPredictor:
    """Predicts tile by tile, with the test-time augmentation that `views` names.

    The second prediction's input is flipped and shifted by one voxel. With "varied" it is also
    gamma-adjusted in the `relative_channels`, and covers only what the first prediction found.
    Strides and axes are a volume's three.
    """

    adapter: NetworkAdapter
    screener: FittedScreener
    total_stride: np.ndarray
    layer_sizes: Sequence[int]
    flip_axes: Sequence[int]
    views: str
    relative_channels: Sequence[int]
    n_jobs: int | None

    def predict_blocks(
        self, volume: Volume, context: Volume | None
    ) -> Iterator[tuple[Block, np.ndarray]]:
        """Yield blocks that overlap by one voxel, with their probabilities."""
        candidates = context and CandidateRegions(
            context, self.screener.output_indices, self.screener.thresholds
        )
        blocks = self._make_blocks(volume, candidates)
        with limit_threads(self.n_jobs):
            threads = n_threads()
        has_many_outputs = _MAX_VALUES // sum(self.layer_sizes) < self._max_tile_voxels
        workers = max(1, min(threads, len(blocks), 1 if has_many_outputs else _MAX_WORKERS))
        for start in range(0, len(blocks), workers):
            group = blocks[start : start + workers]
            with set_torch_threads(threads // len(group)), use_deterministic_cudnn():
                results = map_threads(
                    lambda block: self._predict_block(volume, candidates, block), group
                )
            yield from zip(group, results, strict=True)

    @property
    def _first_stride(self) -> tuple[int, ...]:
        return pad_to_3d(self.adapter.first_stride)

    @property
    def _max_tile_voxels(self) -> int:
        # A first level at full resolution has half the channels, and may have twice the positions.
        return _MAX_POSITIONS * max(math.prod(self._first_stride), 2)

    @property
    def max_block_voxels(self) -> int:
        """The limit on a block's voxels, which is lower with many outputs."""
        return min(self._max_tile_voxels, _MAX_VALUES // sum(self.layer_sizes))

    def _is_large_volume(self, volume: Volume) -> bool:
        return self.views == "varied" and math.prod(volume.shape) > _LARGE_VOLUME_VOXELS

    def _make_blocks(self, volume: Volume, candidates: CandidateRegions | None) -> list[Block]:
        size = self.max_block_voxels
        whole = tuple(slice(0, size) for size in volume.shape)
        sizes = np.array(volume.shape)
        if self.adapter.ndim == 2 and sizes[2] > 1:
            # Slices are never interpolated, so their blocks need not overlap.
            count = min(max(1, size // sizes[:2].prod()), -(-sizes[2] // _MAX_WORKERS))
            slabs = [slice(z, min(z + count, sizes[2])) for z in range(0, sizes[2], count)]
            planes = [_add_overlap(tile, sizes) for tile in tiles(whole[:2], size)]
            blocks = [(*plane, slab) for plane in planes for slab in slabs]
            return [b for b in blocks if candidates is None or candidates.crop_block(volume, b)]
        blocks = tiles(whole, size) if candidates is None else candidates.make_blocks(volume, size)
        return [_add_overlap(block, sizes) for block in blocks]

    @torch.inference_mode()
    def _predict_block(
        self, volume: Volume, candidates: CandidateRegions | None, block: Block
    ) -> np.ndarray:
        logits = self._predict_logits(volume, candidates, block, is_augmented=False)
        if self.views == "plain":
            logits = logits.add(
                self._predict_logits(volume, candidates, block, is_augmented=True)
            ).div_(2)
        probabilities = self._compute_softmax(logits)
        if self.views == "varied":
            for box in self._find_foreground_boxes(probabilities):
                if (
                    self._is_large_volume(volume)
                    and 2 * probabilities[:, *box].numel() > probabilities.numel()
                ):
                    continue
                image_box = tuple(map(_shift_slice, box, block))
                second = self._predict_logits(volume, candidates, image_box, is_augmented=True)
                probabilities[:, *box].lerp_(self._compute_softmax(second), 0.5)
        return probabilities.movedim(0, -1).cpu().numpy()

    def _predict_logits(
        self, volume: Volume, candidates: CandidateRegions | None, block: Block, is_augmented: bool
    ) -> Tensor:
        """Compute a block's logits, with shape (n_outputs, x, y, z)."""
        unit, shift = self.total_stride, np.subtract(self._first_stride, 1)
        margin = _MARGIN * unit * [1, 1, self.adapter.ndim == 3]
        margin //= 2 if self._is_large_volume(volume) else 1
        start, stop = np.array([(s.start, s.stop) for s in block]).T
        low, high = (start - margin).clip(0), (stop + margin).clip(max=volume.shape)
        shape = -((low - high - shift) // unit) * unit
        origin = low - (shape - (high - low) + shift) // 2 + shift * is_augmented
        axes = list(self.flip_axes) if is_augmented else []
        halo = np.array([0, 0, self.adapter.n_context_slices])
        values = extract_box(volume, origin - halo, shape + 2 * halo, axes)
        if is_augmented and self.views == "varied":
            for channel in self.relative_channels:
                _apply_gamma(values[..., channel])
        context = None
        if candidates:
            matrices = np.diag([-1.0 if axis in axes else 1.0 for axis in range(3)])[None]
            window = Windows.from_centers(shape.tolist(), origin + (shape - 1) / 2, matrices)
            grid = window.to_context_grids([volume], [candidates.context], self._first_stride)
            context = HostInterpolator().interpolate_values([candidates.context.values], grid)
        position_count = math.prod(volume.shape) / math.prod(self._first_stride)
        min_positions = _MIN_KERNEL_POSITIONS[self.adapter.ndim]
        with use_kernels_in_inference.set(position_count >= min_positions):
            logits = self.adapter(torch.from_numpy(values[None]), context)[0]
        if axes:
            logits = logits.flip([1 + axis for axis in axes])
        logits = logits[:, *map(slice, start - origin, stop - origin)]
        if candidates:
            rejected = torch.as_tensor(
                candidates.get_rejected_mask(volume, block), device=logits.device
            )
            logits.masked_fill_(rejected, -math.inf)
        return logits

    def _compute_softmax(self, logits: Tensor) -> Tensor:
        """Return probabilities of the same shape, with the outputs last in memory."""
        probabilities = logits.new_empty((*logits.shape[1:], len(logits))).movedim(-1, 0)
        # torch's softmax needs the outputs first, and transposing them is fast only in the cache.
        n_planes = max(1, _CACHED_VALUES // logits[:, 0].numel())
        for source, target in zip(
            logits.split(n_planes, 1), probabilities.split(n_planes, 1), strict=True
        ):
            layers = source.contiguous().split(list(self.layer_sizes))
            for layer, result in zip(layers, target.split(list(self.layer_sizes)), strict=True):
                result.copy_(layer.softmax(0))
        return probabilities

    def _find_foreground_boxes(self, probabilities: Tensor) -> list[Block]:
        """Return the bounding box of all possible foreground, or an empty list."""
        backgrounds = np.cumsum([0, *self.layer_sizes[:-1]]).tolist()
        is_foreground = (probabilities[backgrounds] < _CONFIDENT_BACKGROUND).any(0).cpu().numpy()
        return ndimage.find_objects(is_foreground.view(np.uint8))


def _add_overlap(block: Block, sizes: np.ndarray) -> Block:
    return tuple(slice(s.start, min(s.stop + 1, n)) for s, n in zip(block, sizes, strict=False))


def _shift_slice(box: slice, outer: slice) -> slice:
    return slice(outer.start + box.start, outer.start + box.stop)


def _apply_gamma(values: np.ndarray) -> None:
    """Apply a gamma curve in place, keeping the mean, the standard deviation and zero padding."""
    sample = values[::3, ::3].astype(float)
    low = values.min()
    if std := (curved := (sample - low) ** _GAMMA).std():
        gain = np.float32(sample.std() / std)
        offset = np.float32(sample.mean() - gain * curved.mean())
        values[...] = ((values - low) ** np.float32(_GAMMA) * gain + offset) * (values != 0)
