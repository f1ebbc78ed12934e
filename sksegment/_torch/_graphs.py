"""Replay a training step as a CUDA graph, which removes the cost of launching its kernels."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

#: The calls that run eagerly first, in which cuDNN and the optimiser allocate their state.
_WARM_UP_CALL_COUNT = 2


class GraphedFunction:
    """Calls a function of CUDA tensors whose shapes and control flow never change."""

    def __init__(self, function: Callable[[Sequence[Tensor | None]], Tensor]) -> None:
        self._function = function
        self._stream = torch.cuda.Stream()
        self._graph = torch.cuda.CUDAGraph()
        self._call_count = 0

    def __call__(self, inputs: Sequence[Tensor | None]) -> Tensor:
        self._call_count += 1
        if self._call_count <= _WARM_UP_CALL_COUNT:
            return self._function(inputs)
        if self._call_count == _WARM_UP_CALL_COUNT + 1:
            self._inputs = [None if tensor is None else tensor.clone() for tensor in inputs]
            with torch.cuda.graph(
                self._graph, stream=self._stream, capture_error_mode="thread_local"
            ):
                self._output = self._function(self._inputs)
        for buffer, tensor in zip(self._inputs, inputs, strict=True):
            if buffer is not None and tensor is not None:
                buffer.copy_(tensor)
        self._graph.replay()
        return self._output
