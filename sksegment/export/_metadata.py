"""Describe what a program must do around the exported graph, and what the graph does."""

from typing import Any

from sksegment.postprocessing import DropStrayParts, FillHoles, LargestComponent
from sksegment.preprocessing._reference_geometry import ReferenceGeometry
from sksegment.unet import UNetSegmenter

#: The version of the metadata and of the graph's inputs and outputs.
FORMAT_VERSION = 1
#: The post-processors that the metadata can describe.
OPERATIONS: dict[type, str] = {
    DropStrayParts: "filter_components",
    FillHoles: "fill_holes",
    LargestComponent: "largest_component",
}


def build_metadata(segmenter: UNetSegmenter) -> dict[str, Any]:
    """Return the JSON values of the file's metadata. Every list of axes is in the graph's order."""
    preprocessor, order = segmenter.preprocessor_, segmenter._axes.order
    conventions = preprocessor.conventions_
    geometry = None if conventions is None else ReferenceGeometry(**conventions)
    assumed_spacing = None if geometry is None or geometry.has_spacing else [*geometry.spacing, 1]
    predictor = segmenter._make_predictor(segmenter._load_adapter(), segmenter._flip_axes)
    working_spacing = [*preprocessor.spacing_, None][:3]
    if preprocessor.slice_axis_ is not None:
        working_spacing[preprocessor.slice_axis_] = None
    return {
        "format_version": FORMAT_VERSION,
        "orientation": {
            "ndim": segmenter._axes.ndim,
            "reorient": geometry is None or geometry.orientation is not None,
            "thick_axis": geometry and geometry.slice_axis,
            "axis_order": order,
        },
        "crop_border": bool(preprocessor.crop_border_),
        "spacing": {
            "working": [working_spacing[axis] for axis in order],
            "assumed": assumed_spacing and [assumed_spacing[axis] for axis in order],
        },
        "normalization": [
            _describe_channel(segmenter, channel) for channel in range(preprocessor.n_channels_)
        ],
        "tiling": {
            "max_voxels": predictor.max_block_voxels,
            "stride": predictor.total_stride.tolist(),
            "context_slices": segmenter.n_neighbors_,
            "test_time_augmentation": segmenter.views,
            "flip_axes": segmenter._flip_axes,
        },
        "classes": {
            "layers": [layer.tolist() for layer in segmenter.layers_],
            "names": segmenter.label_names_,
            "nested": segmenter.nested_,
        },
        "postprocessing": [
            description
            for step in segmenter.postprocessors_
            for description in _describe_postprocessor(step, segmenter)
        ],
    }


def _describe_channel(segmenter: UNetSegmenter, channel: int) -> dict[str, Any]:
    preprocessor, names = segmenter.preprocessor_, segmenter.channel_names_
    window = zip(("water", "center", "half_width"), preprocessor.windows_.get(channel, ()))  # noqa: B905
    name = names[channel] if names else None
    return {"name": name, "method": preprocessor.normalization_[channel], **dict(window)}


def _describe_postprocessor(step: Any, segmenter: UNetSegmenter) -> list[dict[str, Any]]:
    """Return an operation for each class, or for each layer if its classes are merged."""
    operations = []
    for index, layer in enumerate(segmenter.layers_):
        values = layer[1:].tolist()
        labels = values if step.labels is None else [int(v) for v in step.labels if v in values]
        is_filter = isinstance(step, DropStrayParts)
        for group in [labels] if labels and is_filter and step.together else [[v] for v in labels]:
            operations.append(
                {"operation": OPERATIONS[type(step)], "layer": index, "labels": group}
            )
            if is_filter:
                operations[-1]["min_sizes"] = [step.min_sizes[v] for v in group]
                confidences = step.min_confidences or {}
                operations[-1]["min_confidences"] = [confidences.get(v, 0) for v in group]
    return operations
