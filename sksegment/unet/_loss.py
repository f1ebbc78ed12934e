"""Cross-entropy plus soft Dice over the labelled voxels, and a regulariser for scribbles."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ._adapter import NetworkAdapter
from ._crop_extractor import CropBatch
from ._network import ResidualUNet

#: A logit that gives a probability of 0, and no NaN.
_MASKED_LOGIT = -1e4
_EDGE_RADIUS, _EDGE_OFFSET_COUNT = 4, 4
#: The scale, in prepared intensity, of the Gaussian affinity between two voxels.
_EDGE_CONTRAST = 0.4


class SegmentationCriterion(nn.Module):
    """Computes a network's loss on a batch; `criterion` replaces the loss of each label layer."""

    def __init__(
        self,
        layer_sizes: Sequence[int],
        edge_weight: float,
        criterion: Callable[[Tensor, Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.layer_sizes = layer_sizes
        self.edge_weight = edge_weight
        self.criterion = criterion

    def is_static(self, adapter: NetworkAdapter) -> bool:
        """Return whether every step is known to launch the same kernels."""
        is_default = type(adapter.network) is ResidualUNet and self.criterion is None
        return is_default and not self.edge_weight

    def forward(self, adapter: NetworkAdapter, batch: CropBatch) -> Tensor:
        logits = adapter(batch.values, batch.context, batch.output_offset)
        targets, sizes = to_channels_first(batch.targets), self.layer_sizes

        def compute_layer_loss(logits: Tensor, targets: Tensor) -> Tensor:
            criterion = compute_dice_cross_entropy if self.criterion is None else self.criterion
            return criterion(logits.flatten(1 + adapter.ndim), targets.flatten(1 + adapter.ndim))

        loss = compute_segmentation_loss(
            logits, targets, batch.annotated, sizes, compute_layer_loss
        )
        if not self.edge_weight:
            return loss
        rng = np.random.default_rng(batch.seed)
        return loss + self.edge_weight * compute_edge_loss(
            logits, batch.values, sizes, adapter.ndim, rng
        )


def to_channels_first(crops: Tensor) -> Tensor:
    """Arrange a batch's values or targets as its logits are."""
    return crops.movedim(-1, 1).contiguous()


def compute_dice_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Compute the loss of one softmax. `targets` is 0 for every class at an unlabelled voxel."""
    # Flattened, because torch's softmax and sums are slow where the last axis is short.
    targets = targets.flatten(2)
    log_probabilities = logits.flatten(2).log_softmax(1)
    is_labelled = targets.sum(1, keepdim=True)
    cross_entropy = -(log_probabilities * targets).sum() / is_labelled.sum().clamp(min=1)
    probabilities, structures = log_probabilities[:, 1:].exp(), targets[:, 1:]
    total = (probabilities * is_labelled).sum((0, 2)) + structures.sum((0, 2))
    dice = (2 * (probabilities * structures).sum((0, 2)) + 1) / (total + 1)
    return cross_entropy + 1 - dice.mean()


def compute_segmentation_loss(
    logits: Tensor,
    targets: Tensor,
    annotated: Tensor | None,
    layer_sizes: Sequence[int],
    criterion: Callable[[Tensor, Tensor], Tensor],
) -> Tensor:
    """Average `criterion` over the label layers, each of which has its own softmax."""
    n_structures = sum(layer_sizes) - len(layer_sizes)
    total, start = logits.new_zeros(()), 0
    for size in layer_sizes:
        outputs = slice(start, start := start + size)
        layer_logits = logits[:, outputs]
        if annotated is not None:
            layer_logits = _merge_with_background(layer_logits, annotated[:, outputs])
        total = total + criterion(layer_logits, targets[:, outputs]) * ((size - 1) / n_structures)
    return total


def _merge_with_background(logits: Tensor, annotated: Tensor) -> Tensor:
    """Let a voxel labelled as background be any class that its image does not annotate."""
    is_annotated = annotated[:, 1:, None, None, None]
    unannotated = logits[:, 1:].masked_fill(is_annotated, _MASKED_LOGIT)
    background = torch.cat([logits[:, :1], unannotated], 1).logsumexp(1, keepdim=True)
    return torch.cat([background, logits[:, 1:].masked_fill(~is_annotated, _MASKED_LOGIT)], 1)


def compute_edge_loss(
    logits: Tensor,
    values: Tensor,
    layer_sizes: Sequence[int],
    ndim: int,
    rng: np.random.Generator,
) -> Tensor:
    """Compute a gated CRF loss: nearby voxels of similar intensity should get the same class.

    It moves boundaries, which scribbles never show, to the image's edges (Obukhov et al., 2019).
    A few random offsets approximate the whole neighborhood.
    """
    halo = (values.shape[3] - logits.shape[4]) // 2
    image = to_channels_first(values[:, :, :, halo : values.shape[3] - halo])
    layers = logits.contiguous().split(list(layer_sizes), dim=1)
    probabilities = torch.cat([layer.flatten(2).softmax(1).view_as(layer) for layer in layers], 1)
    radii = np.minimum(_EDGE_RADIUS, np.subtract(logits.shape[2:], 1)) * (np.arange(3) < ndim)
    losses = []
    for offset in rng.integers(-radii, radii + 1, (_EDGE_OFFSET_COUNT, 3)).tolist():
        first = (..., *(slice(max(0, step), min(0, step) or None) for step in offset))
        second = (..., *(slice(max(0, -step), min(0, -step) or None) for step in offset))
        distances = (image[first] - image[second]).square().mean(1)
        affinity = distances.mul(-0.5 / _EDGE_CONTRAST**2).clamp(min=-30).exp()
        agreement = (probabilities[first] * probabilities[second]).sum(1) / len(layers)
        losses.append((affinity * (1 - agreement)).mean())
    return torch.stack(losses).mean()
