"""Migrations from model format 1 to format 2."""

import re

import numpy as np

from ._table import State, register_migration

#: The assumed voxel count of the training grids, which format 1 did not store.
_DEFAULT_VOXEL_COUNT = 2**21


@register_migration("ImagePreprocessor", from_format=1)
def _migrate_preprocessor(state: State) -> State:
    """Keep the grid and the intensity normalization that the model was trained with."""
    if "normalization_" in state:
        state["crop_border"] = state["crop_border_"] = False
        state["slice_axis_"] = state["conventions_"] = None
        state["usual_voxels_"] = _DEFAULT_VOXEL_COUNT
        state["normalization_"] = [
            "plain_zscore" if rule == "zscore" else rule for rule in state["normalization_"]
        ]
    return state


@register_migration("BaseSegmenter", from_format=1)
def _migrate_base_segmenter(state: State) -> State:
    """Add a single label layer, and empty training and validation records."""
    if "classes_" not in state:
        return state
    added = {
        "structures_": {value: {"name": name} for value, name in state["label_names_"].items()},
        "overlapping_": [],
        "nested_": [],
        "layers_": [state["classes_"]],
        "layer_segmenters_": [],
        "channel_names_": None,
        "n_training_scans_": 0,
        "scan_digests_": [],
        "validation_dice_": {},
        "validation_counts_": {},
        "n_validation_scans_": 0,
        "input_check_": None,
        "quality_": None,
    }
    return added | state


@register_migration("AutoContextSegmenter", from_format=1)
def _migrate_auto_context(state: State) -> State:
    """Copy the last pass's post-processors to the segmenter itself."""
    if "passes_" in state:
        state["postprocessors_"] = state["passes_"][-1].postprocessors_
        state["rare_classes_"] = []
    return state


@register_migration("AtlasSegmenter", from_format=1)
def _migrate_atlas(state: State) -> State:
    return state | {"alignment": "center"}


@register_migration("UNetSegmenter", from_format=1)
def _migrate_unet(state: State) -> State:
    """Convert a dictionary of kernels, without normalization, to the module's state dict."""
    state |= {"batch_norm": False, "views": "plain", "precision": "float32"}
    if "weights_" in state:
        screener = state["screener_"]
        state["screened_outputs_"] = np.zeros(0, int) if screener is None else screener.classes_
        state["n_neighbors_"] = 0
        state["weights_"] = {
            _rename_unet_weight(name): array for name, array in state["weights_"].items()
        }
    return state


def _rename_unet_weight(name: str) -> str:
    """Convert a name such as ``down1_bias`` to its state dict key, ``down.0.bias``."""
    if not (match := re.fullmatch(r"([a-z]+)(\d*)(_bias)?", name)):
        raise ValueError(f"the U-Net has no layer {name!r}")
    layer, level, is_bias = match.groups()
    if level:
        layer += f".{int(level) - (layer in ('down', 'up'))}"
    return f"{layer}.{'bias' if is_bias else 'weight'}"
