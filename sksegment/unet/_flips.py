"""Select the axes along which flipping an image preserves its labels."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch

from ._adapter import NetworkAdapter
from ._crop_extractor import CropBatch
from ._examples import Example
from ._loss import to_channels_first

#: The fraction of its Dice that every class must keep when flipped.
_MIN_DICE_RATIO = 0.93
#: A lower unflipped Dice counts as this. A network that finds a structure and its unlabelled
#: contralateral twin has a Dice of 2/3 either way, and must not pass.
_DICE_FLOOR = 0.74
#: The limit on false positives, as a fraction of a class's voxels; a twin would give about 1.
_MAX_FALSE_POSITIVE_FRACTION = 0.4
#: The members of a pair differ by less than this in the logarithm of their size along each axis.
_MAX_PAIR_SIZE_DIFFERENCE = 0.25


def find_paired_axes(examples: Sequence[Example]) -> set[int]:
    """Find the axes along which two classes of one shape face each other, as left and right do."""
    centers, sizes = np.full((2, len(examples), len(examples[0].structures), 3), np.nan)
    for example_index, example in enumerate(examples):
        for index, points in enumerate(example.structures):
            if len(points):
                centers[example_index, index] = points.mean(axis=0) * example.volume.spacing
                sizes[example_index, index] = (points.std(axis=0) + 0.5) * example.volume.spacing
    axes = set()
    for first, second in itertools.combinations(range(centers.shape[1]), 2):
        has_both = ~np.isnan(centers[:, [first, second], 0]).any(axis=1)
        if not has_both.any():
            continue
        offset = np.abs(np.median(centers[has_both, first] - centers[has_both, second], axis=0))
        ratios = sizes[has_both, first] / sizes[has_both, second]
        axis = int(offset.argmax())
        is_apart = offset[axis] > 2 * max(
            np.median(offset), np.median(sizes[has_both, first, axis])
        )
        if is_apart and np.abs(np.median(np.log(ratios), axis=0)).max() < _MAX_PAIR_SIZE_DIFFERENCE:
            axes.add(axis)
    return axes


@torch.no_grad()
def select_flip_axes(
    adapter: NetworkAdapter, batches: Sequence[CropBatch], layer_sizes: list[int], any_pose: bool
) -> list[int]:
    """Return the axes along which a partly trained network segments flipped crops equally well.

    With `any_pose`, it is enough that no class is predicted in a wrong location, as one of a left
    and right pair would be. The crops must then be wide enough to contain both.
    """

    def count_voxels(*axes: int) -> np.ndarray:
        return np.sum([_count_voxels(adapter, batch, layer_sizes, axes) for batch in batches], 0)

    def compute_dice(*axes: int) -> np.ndarray:
        overlap, predicted, true = count_voxels(*axes)
        return (2 * overlap + 1) / (predicted + true + 1)

    def has_few_false_positives(axis: int) -> bool:
        overlap, predicted, true = count_voxels(axis)
        return bool(np.all(predicted - overlap <= _MAX_FALSE_POSITIVE_FRACTION * true))

    if any_pose:
        return list(filter(has_few_false_positives, range(adapter.ndim)))
    min_dice = _MIN_DICE_RATIO * np.maximum(compute_dice(), _DICE_FLOOR)
    return [axis for axis in range(adapter.ndim) if np.all(compute_dice(axis) >= min_dice)]


def _count_voxels(
    adapter: NetworkAdapter, batch: CropBatch, layer_sizes: list[int], axes: tuple[int, ...]
) -> np.ndarray:
    """Count each structure's true positive, predicted and true voxels."""
    dimensions = [1 + axis for axis in axes]
    context = None if batch.context is None else torch.zeros_like(batch.context)
    logits = adapter(batch.values.flip(dimensions), context)
    targets = to_channels_first(batch.targets.flip(dimensions)).to(logits.device)
    annotated = torch.ones(logits.shape[:2]) if batch.annotated is None else batch.annotated
    counts = []
    tensors = logits, targets, annotated.to(logits.device)[:, :, None, None, None]
    for scores, true, is_annotated in zip(*(x.split(layer_sizes, 1) for x in tensors), strict=True):
        is_best = scores == scores.amax(1, keepdim=True)
        predicted = is_best * true.sum(1, keepdim=True) * is_annotated
        counts.append(torch.stack([predicted * true, predicted, true]).sum([1, 3, 4, 5])[:, 1:])
    return torch.cat(counts, 1).cpu().numpy()
