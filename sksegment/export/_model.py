"""Assemble the ONNX model from the graph's functions, the network and a model's settings."""

import json
from importlib.metadata import version
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxscript import OnnxFunction

from sksegment.unet import UNetSegmenter
from sksegment.unet._volumes import pad_to_3d

from ._inference_graph import VIEWS, predict_image
from ._metadata import build_metadata
from ._network import convert_network
from ._preprocessing_graph import DOMAIN, METHODS, op

#: The file format that belongs to the operator set, so that older runtimes load the file.
_IR_VERSION = 9


def compile_function(function: OnnxFunction) -> onnx.ModelProto:
    """Convert a script function, and those that it calls, to a model."""
    model = function.to_model_proto(
        ir_version=_IR_VERSION, producer_name="sksegment", producer_version=version("sksegment")
    )
    for callee in model.functions:  # ONNX Script omits the domain of calls inside loops.
        del callee.opset_import[:]
        callee.opset_import.extend(helper.make_opsetid(x.domain, x.version) for x in (op, DOMAIN))
    return model


def build_model(segmenter: UNetSegmenter) -> onnx.ModelProto:
    """Build the graph, with the settings as constants and the metadata as JSON."""
    metadata = build_metadata(segmenter)
    settings = _build_settings(segmenter, metadata)
    model = compile_function(predict_image)
    graph = model.graph
    graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in settings.items())
    image_shape = [len(metadata["normalization"]), "x", "y", "z"]
    output_shape = [len(settings["is_same_layer"]), *(f"working_{axis}" for axis in "xyz")]
    shapes: list[Any] = [image_shape, [3], output_shape, [3]]
    for value, shape in zip([*graph.input[:2], *graph.output], shapes, strict=True):
        value.CopyFrom(helper.make_tensor_value_info(value.name, TensorProto.FLOAT, shape))
    del graph.input[2:]

    total_stride, _, context_slices = settings["strides"]
    example_shape = np.where(np.arange(3) < segmenter._axes.ndim, 3 * total_stride, 1)
    example_shape += 2 * context_slices
    model.functions.insert(
        0, convert_network(segmenter, example_shape.tolist(), DOMAIN.domain, op.version)
    )
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    return model


def _build_settings(segmenter: UNetSegmenter, metadata: dict[str, Any]) -> dict[str, np.ndarray]:
    """Return the inputs of `predict_image` that are constant for a model."""
    tiling, channels = metadata["tiling"], metadata["normalization"]
    layer_indices = np.repeat(np.arange(len(segmenter.layers_)), segmenter._layer_sizes)
    windows = [segmenter.preprocessor_.windows_.get(c, (0, 0, 1)) for c in range(len(channels))]
    shift = np.subtract(pad_to_3d(segmenter.strides_[0]), 1)
    is_varied = segmenter.views == "varied"
    return {
        "working_spacing": np.array([x or 0 for x in metadata["spacing"]["working"]], np.float32),
        "methods": np.array([METHODS.index(channel["method"]) for channel in channels]),
        "windows": np.array(windows, np.float32),
        "ndim": np.array(segmenter._axes.ndim, np.float32),
        "views": np.array(VIEWS.index(segmenter.views)),
        "max_tile_voxels": np.array(tiling["max_voxels"]),
        "is_planar": np.array(len(segmenter.strides_[0]) == 2),
        "strides": np.array([tiling["stride"], shift, [0, 0, tiling["context_slices"]]]),
        "is_flipped": np.isin(range(3), tiling["flip_axes"]),
        "is_relative": np.array([is_varied and channel["method"] != "ct" for channel in channels]),
        "is_same_layer": (layer_indices[:, None] == layer_indices).astype(np.float32),
        "backgrounds": np.unique(layer_indices, return_index=True)[1],
    }
