"""Migrations from model format 2 to format 3."""

import numpy as np

from ._table import State, register_migration


@register_migration("UNetSegmenter", from_format=2)
def _migrate_unet(state: State) -> State:
    """Add the records of a network that was trained from scratch with a stem of stride 2."""
    if "weights_" in state:
        widths = tuple(state["widths"][: len(state["strides_"])])
        state |= {"widths_": widths, "pretrained_": False, "augmentation_": None, "history_": []}
    return state


@register_migration("BaseCNN", from_format=2)
def _migrate_patch_network(state: State) -> State:
    """Record that the weights are those of the built-in network."""
    return state | {"module_spec_": None} if "weights_" in state else state


@register_migration("CascadeClassifier", from_format=2)
def _migrate_cascade(state: State) -> State:
    """Record the background, whose default was the smallest label."""
    if "classes_" in state:
        labels, background = state["classes_"].tolist(), state["background"]
        state |= {"background_": labels[0] if background is None else background}
        state |= {"screening_curve_": None}
    return state


@register_migration("IncrementalExtrinsicClassifier", from_format=2)
def _migrate_incremental(state: State) -> State:
    """Keep the unweighted features and the single final classification."""
    return state | {"extrinsic_weight": None, "n_refinements": 0}


@register_migration("QualityEstimator", from_format=2)
def _migrate_quality_estimator(state: State) -> State:
    """Record that the training structures' truncation was not measured."""
    if "training_" in state:
        state |= {"training_": [record | {"truncation": {}} for record in state["training_"]]}
    return state


@register_migration("InputCheck", from_format=2)
def _migrate_input_check(state: State) -> State:
    """Give each channel a value count and a CT flag, which only the first channel had."""

    def migrate_summary(summary: State) -> State:
        spread = summary["spread"]
        n_values = np.where((spread > 0) | (len(spread) == 1), summary["n_values"], 1)
        is_ct = (np.arange(len(spread)) == 0) & summary["is_ct"]
        return summary | {"n_values": n_values, "is_ct": is_ct}

    if "summaries_" in state:
        state |= {"summaries_": list(map(migrate_summary, state["summaries_"]))}
    return state
