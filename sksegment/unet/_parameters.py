"""Validate the U-Net's parameters before any work is done."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from sksegment.augmentation import Augmentation
from sksegment.core import check_choice, check_count, check_positive
from sksegment.postprocessing import MaskPostProcessor
from sksegment.segmenter import BaseSegmenter


def validate_parameters(
    params: Mapping[str, Any], postprocessors: Sequence[Any], ndim: int
) -> None:
    """Raise ValueError for a parameter that is out of its range, for images with `ndim` axes."""
    for name in ("effort", "learning_rate"):
        check_positive(params[name], name)
        check_scalar(params[name], name, Real, max_val=1000)
    for name in ("weight_decay", "screen_from"):
        check_positive(params[name], name, or_zero=True)
    for name in ("edge_weight", "augmentation_strength"):
        check_positive(params[name], name, or_zero=True, also=["auto"])
    check_positive(params["max_minutes"], "max_minutes", also=[None])
    for name, max_value in ("validation_fraction", 0.9), ("foreground_share", 1):
        check_scalar(params[name], name, Real, min_val=0, max_val=max_value)
    check_count(params["batch_size"], "batch_size", also=[None])
    check_count(params["n_neighbors"], "n_neighbors", least=0, also=["auto"])
    check_choice(params["pretrained"], "pretrained", [True, False])
    check_choice(params["stem_stride"], "stem_stride", ["auto", 1, 2])
    check_choice(params["views"], "views", ["varied", "plain", "single"])
    check_choice(params["precision"], "precision", ["auto", "float32", "bfloat16"])
    resolve_augmentation(params["augmentation"]).check()

    def require_parameter(name: str, is_valid: bool, requirement: str) -> None:
        if not is_valid:
            raise ValueError(f"{name} must be {requirement}; got {params[name]!r}.")

    require_parameter("widths", _is_count_sequence(params["widths"]), "positive integers")
    crop, axes = params["crop_shape"], params["mirror_axes"]
    is_valid_crop = crop is None or (_is_count_sequence(crop) and len(crop) == ndim)
    require_parameter("crop_shape", is_valid_crop, f"{ndim} positive integers")
    are_valid_axes = axes == "auto" or (np.ndim(axes) == 1 and set(axes) <= set(range(ndim)))
    require_parameter("mirror_axes", are_valid_axes, f"'auto' or axes below {ndim}")
    are_mask_steps = all(isinstance(step, MaskPostProcessor) for step in postprocessors)
    require_parameter("postprocess", are_mask_steps, "post-processors of masks")
    require_parameter(
        "screener", isinstance(params["screener"], BaseSegmenter | None), "a segmenter"
    )
    network, criterion = params["network"], params["criterion"]
    require_parameter(
        "network", isinstance(network, str) or callable(network), "a name or callable"
    )
    require_parameter("criterion", criterion is None or callable(criterion), "None or callable")


def resolve_augmentation(value: Augmentation | float | None) -> Augmentation:
    """Convert the `augmentation` parameter to an object."""
    if isinstance(value, Augmentation):
        return value
    return Augmentation() if value is None else Augmentation(value)


def _is_count_sequence(values: object) -> bool:
    items = np.asarray(values, dtype=object)
    is_sequence = items.ndim == 1 and len(items) > 0
    return is_sequence and all(isinstance(item, Integral) and int(item) > 0 for item in items)
