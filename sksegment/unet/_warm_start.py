"""Transfer a trained network to labels that may have more classes."""

from collections.abc import Sequence

import numpy as np

#: How far a new class's logit starts below the background's.
_NEW_CLASS_LOGIT_OFFSET = 4.0


def map_output_channels(
    previous_layers: Sequence[np.ndarray], layers: Sequence[np.ndarray]
) -> np.ndarray:
    """Return each output channel's index in `previous_layers`, or -1 for a new class."""

    def get_class_keys(arrangement: Sequence[np.ndarray]) -> list[int]:
        # Every layer has a separate background.
        return [key for n, layer in enumerate(arrangement) for key in (-1 - n, *layer[1:].tolist())]

    indices = {key: index for index, key in enumerate(get_class_keys(previous_layers))}
    return np.array([indices.get(key, -1) for key in get_class_keys(layers)])


def transfer_weights(
    trained: dict[str, np.ndarray],
    initial: dict[str, np.ndarray],
    previous_indices: np.ndarray,
    layer_sizes: Sequence[int],
    previous_output_count: int,
) -> dict[str, np.ndarray]:
    """Return the trained weights, with the output layer's rows moved to their classes' new indices.

    A new class starts as a less likely copy of its layer's background.
    """
    backgrounds = np.repeat(previous_indices[np.cumsum([0, *layer_sizes[:-1]])], layer_sizes)
    rows = np.where(previous_indices < 0, backgrounds, previous_indices)
    is_known = rows >= 0
    is_same = np.array_equal(previous_indices, np.arange(previous_output_count))
    last_kernel_name = [name for name, values in initial.items() if values.ndim > 1][-1]
    output_layer = last_kernel_name.rpartition(".")[0]
    weights = {}
    for name, values in initial.items():
        if is_same or name.rpartition(".")[0] != output_layer:
            weights[name] = trained[name]
            continue
        by_output = values.reshape(len(previous_indices), -1).copy()
        by_output[is_known] = trained[name].reshape(previous_output_count, -1)[rows[is_known]]
        if values.ndim == 1:
            by_output[is_known & (previous_indices < 0)] -= _NEW_CLASS_LOGIT_OFFSET
        weights[name] = by_output.reshape(values.shape)
    return weights
