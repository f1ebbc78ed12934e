"""Run a 2D or 3D module on batches of volumes."""

import copy
import inspect
import threading
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from sksegment import plugins

from ._layout import Layout
from ._network import ResidualUNet

_SEED_LOCK = threading.Lock()


def build_network(source: str | Callable[..., nn.Module], layout: Layout, seed: int) -> nn.Module:
    """Build the `network` parameter from a seed, and leave torch's global generator unchanged."""
    if isinstance(source, nn.Module):
        return copy.deepcopy(source)
    build = plugins.load("networks", source) if isinstance(source, str) else source
    parameters = inspect.signature(build).parameters.values()
    takes_layout = not inspect.isclass(build) or any(
        p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters
    )
    with _SEED_LOCK, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = build(layout) if takes_layout else build()
    if not isinstance(network, nn.Module):
        raise ValueError(f"network must return a torch.nn.Module; got {type(network).__name__}.")
    return network


class NetworkAdapter(nn.Module):
    """Passes channels-last volumes to a network, on its device and in its precision.

    A 2D network takes each slice separately, with `n_context_slices` on each side as channels.
    """

    def __init__(
        self,
        network: nn.Module,
        first_stride: Sequence[int],
        n_context_slices: int,
        precision: str,
        device: torch.device,
    ) -> None:
        super().__init__()
        self.network = network.to(device)
        for weight in network.parameters():
            if weight.ndim > 3:  # The channels-last memory format is the fastest.
                weight.data = weight.data.movedim(1, -1).contiguous().movedim(-1, 1)
        self.first_stride = tuple(first_stride)
        self.ndim = len(first_stride)
        self.n_context_slices = n_context_slices
        self.precision = precision
        self.device = device

    def forward(
        self,
        values: Tensor,
        context: Tensor | None = None,
        output_offset: Sequence[int] | None = None,
    ) -> Tensor:
        """Compute float32 logits of shape (n_crops, n_outputs, x, y, z)."""
        inputs = [self._to_network_input(values, self.n_context_slices)]
        if context is not None and getattr(self.network, "takes_context", False):
            inputs.append(self._to_network_input(context, 0))
        offset = output_offset and output_offset[: self.ndim]
        with torch.autocast(
            self.device.type, torch.bfloat16, self._uses_bfloat16, cache_enabled=False
        ):
            if offset is None:
                logits = self.network(*inputs)
            elif type(self.network) is ResidualUNet:
                logits = self.network(*inputs, output_offset=offset)
            else:
                steps = zip(offset, self.first_stride, strict=True)
                logits = self.network(*inputs)[..., *(slice(i, None, step) for i, step in steps)]
        if self.ndim == 3:
            return logits.float()
        return logits.float().unflatten(0, (len(values), -1)).movedim(1, -1)

    @property
    def _uses_bfloat16(self) -> bool:
        if self.precision != "auto":
            return self.precision == "bfloat16"
        # The default network trains faster with its float32 Winograd kernels.
        uses_winograd = torch.is_grad_enabled() and type(self.network) is ResidualUNet
        has_instructions = self.device.type == "cpu" and torch.cpu.get_capabilities().get(
            "avx512_bf16"
        )
        return bool(has_instructions) and not uses_winograd

    def _to_network_input(self, crops: Tensor, n_context_slices: int) -> Tensor:
        crops = crops.to(self.device)
        if self.ndim == 2:
            slices = crops.unfold(3, 1 + 2 * n_context_slices, 1).movedim(3, 1)
            crops = slices.flatten(4).flatten(0, 1).contiguous()
        return crops.movedim(-1, 1)

    def get_weights(self) -> dict[str, np.ndarray]:
        """Copy the network's state to arrays."""
        return {name: x.cpu().numpy().copy() for name, x in self.network.state_dict().items()}

    def load_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        """Set the network's state to what `get_weights` returned."""
        self.network.load_state_dict({name: torch.tensor(x) for name, x in weights.items()})
