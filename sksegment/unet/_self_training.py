"""Self-training: the averaged network makes pseudo-labels for the unlabelled scans.

The space between scribbles stays unknown, because filling it would fix the network's early errors.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from sksegment.core import UNKNOWN, Image, map_threads
from sksegment.postprocessing import MaskPostProcessor

from ._examples import Example, make_example
from ._volumes import ProbabilityBlocks, Volume

#: A voxel whose most probable class is less probable than this stays unknown.
_MIN_CONFIDENCE = 0.7

#: Returns a prepared image as a volume, the screener's probabilities, and the network's.
type ImagePredictor = Callable[[Image], tuple[Volume, Volume | None, ProbabilityBlocks]]


def make_pseudo_labelled_examples(
    images: Sequence[Image],
    predict_image: ImagePredictor,
    layers: Sequence[np.ndarray],
    postprocessors: Sequence[MaskPostProcessor],
    max_voxels: float,
    selected_fraction: float,
    rng: np.random.Generator,
) -> list[Example]:
    """Label a random sample of up to `max_voxels`, and keep its most confident images."""
    order = rng.permutation(len(images))
    cumulative_voxels = np.cumsum([math.prod(images[index].shape) for index in order])
    indices = order[: max(1, cumulative_voxels.searchsorted(max_voxels))].tolist()
    seeds = rng.integers(2**31, size=len(images))
    annotated = np.ones(sum(map(len, layers)), dtype=bool)

    def label_image(index: int) -> tuple[Example, float]:
        volume, context, blocks = predict_image(images[index])
        masks, confidence = compute_pseudo_labels(blocks, volume, layers, postprocessors)
        example = make_example(volume, masks, layers, annotated, seeds[index])
        return example._replace(context=context), confidence

    results = sorted(map_threads(label_image, indices), key=lambda result: -result[1])
    return [example for example, _ in results[: math.ceil(selected_fraction * len(results))]]


def compute_pseudo_labels(
    blocks: ProbabilityBlocks,
    volume: Volume,
    layers: Sequence[np.ndarray],
    postprocessors: Sequence[MaskPostProcessor],
) -> tuple[list[np.ndarray], float]:
    """Convert a volume's probabilities to a post-processed label map for each layer.

    Also return the lowest mean probability of any structure; 0 if one is missing.
    """
    layer_starts = np.cumsum([len(layer) for layer in layers])[:-1]
    dtype = np.min_scalar_type(-max(layer.max() for layer in layers) - 1)
    masks = [np.full(volume.shape, layer[0], dtype) for layer in layers]
    maxima, foreground = np.ones((2, len(layers), *volume.shape), dtype=np.float32)
    for block, block_probabilities in blocks:
        for index, probabilities in enumerate(np.split(block_probabilities, layer_starts, -1)):
            best = probabilities.argmax(axis=-1)
            masks[index][block] = layers[index][best]
            maxima[index][block] = np.take_along_axis(probabilities, best[..., None], -1)[..., 0]
            foreground[index][block] = 1 - probabilities[..., 0]
    confidences = []
    for index, layer in enumerate(layers):
        mask = Image(masks[index], volume.spacing)
        for step in postprocessors:
            mask = step.apply_to_prediction(mask, layer, mask.with_array(foreground[index]))
        is_uncertain = (maxima[index] < _MIN_CONFIDENCE) & (mask.array == masks[index])
        for label in layer[1:]:
            values = maxima[index][mask.array == label]
            confidences.append(values.mean() if len(values) else 0)
        masks[index] = np.where(is_uncertain, dtype.type(UNKNOWN), mask.array)[..., None]
    return masks, float(min(confidences))
