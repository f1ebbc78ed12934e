"""Convert a fitted network to an ONNX function."""

import logging
import warnings

import onnx
import torch
from torch import Tensor, nn

from sksegment.core import SharedSetting
from sksegment.unet import UNetSegmenter
from sksegment.unet._adapter import NetworkAdapter

_LOGGER = logging.getLogger("torch.onnx")
_LOG_LEVEL = SharedSetting(lambda: _LOGGER.level, _LOGGER.setLevel)


class _LogProbabilities(nn.Module):
    """Maps (x, y, z, n_channels) values to each label layer's log-probabilities."""

    def __init__(self, segmenter: UNetSegmenter) -> None:
        super().__init__()
        self.layer_sizes = segmenter._layer_sizes
        self.adapter = NetworkAdapter(
            segmenter.module_,
            segmenter.strides_[0],
            segmenter.n_neighbors_,
            "float32",
            torch.device("cpu"),
        )

    def forward(self, values: Tensor) -> Tensor:
        layers = self.adapter(values[None])[0].permute(1, 2, 3, 0).split(self.layer_sizes, -1)
        return torch.cat([logits.log_softmax(-1) for logits in layers], -1)


def convert_network(
    segmenter: UNetSegmenter, example_shape: list[int], domain: str, opset_version: int
) -> onnx.FunctionProto:
    """Trace the network with dynamic sizes, as the function ``Network`` of `domain`."""
    example = torch.zeros(*example_shape, segmenter.preprocessor_.n_channels_)
    dynamic_axes = dict.fromkeys(range(segmenter._axes.ndim), torch.export.Dim.DYNAMIC)
    # torch reports its own deprecations, and the optional libraries that it did not find.
    with torch.no_grad(), _LOG_LEVEL.hold(logging.ERROR), warnings.catch_warnings(action="ignore"):
        try:
            program = torch.onnx.export(
                _LogProbabilities(segmenter).eval(),
                (example,),
                dynamic_shapes=(dynamic_axes,),
                opset_version=opset_version,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise ValueError(
                f"The model cannot be exported: torch cannot trace network={segmenter.network!r} "
                f"with dynamic sizes ({str(error.__cause__).partition('\n')[0]})."
            ) from error
    assert program is not None
    model = program.model_proto
    graph = model.graph
    for node in graph.node:
        del node.metadata_props[:]  # Stack traces, with this machine's paths.
    weights = [onnx.helper.make_node("Constant", [], [w.name], value=w) for w in graph.initializer]
    return onnx.helper.make_function(
        domain,
        "Network",
        [graph.input[0].name],
        [graph.output[0].name],
        [*weights, *graph.node],
        model.opset_import,
    )
