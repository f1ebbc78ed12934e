"""Build the rows of `BaseSegmenter.summary`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sksegment.core import class_title
from sksegment.preprocessing import ImagePreprocessor


def summarize_input(
    preprocessor: ImagePreprocessor, channel_names: Sequence[str] | None
) -> list[tuple[str, str]]:
    """Return rows for the expected input, the working spacing and the normalisation."""
    channels = f"{preprocessor.n_channels_} channel{'s' * (preprocessor.n_channels_ > 1)}"
    names = f" ({', '.join(channel_names)})" if channel_names else ""
    return [
        ("input", f"{len(preprocessor.spacing_)}D, {channels}{names}"),
        ("spacing", " x ".join(f"{step:.3g}" for step in preprocessor.spacing_) + " mm"),
        ("normalisation", ", ".join(rule or "none" for rule in preprocessor.normalization_)),
    ]


def summarize_layers(
    layers: Sequence[np.ndarray], label_names: Mapping[int, str]
) -> list[tuple[str, str]]:
    """Return a row with each layer's structures, or no rows if there is only one layer."""
    return [
        (f"layer {number}", ", ".join(class_title(v, label_names) for v in layer[1:].tolist()))
        for number, layer in enumerate(layers if len(layers) > 1 else (), start=1)
    ]


def summarize_postprocessors(steps: Sequence[Any], ndim: int) -> list[tuple[str, str]]:
    """Return a row for each post-processor, of which only the first has a title."""
    texts = [step._describe_settings(ndim) for step in steps] or ["none"]
    return [("" if index else "post-processing", text) for index, text in enumerate(texts)]
