"""The torch module of a classifier: the built-in network, or the `module` parameter."""

import copy
import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sksegment import plugins

from ._layout import PatchNetworkLayout
from ._network import PatchNetwork


def build_component(name: str, source: Any, arguments: Mapping[str, Any]) -> nn.Module:
    """Build `module` or `criterion` as skorch does: an instance with arguments is built again."""
    if isinstance(source, nn.Module):
        if not arguments:
            return copy.deepcopy(source)
        source = type(source)
    try:
        component = source(**arguments)
    except TypeError as error:
        raise ValueError(
            f"{name}={source!r} cannot be built from the arguments {list(arguments)}: {error}. "
            f"Pass a torch.nn.Module or its class, and set its arguments as {name}__NAME."
        ) from error
    if not isinstance(component, nn.Module):
        raise ValueError(f"{name} must build a torch.nn.Module; got {type(component).__name__}.")
    return component


@contextmanager
def seed_torch(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's global generators within a block, for a module's initialisation and dropout."""
    devices = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices):
        torch.default_generator.manual_seed(seed)
        for cuda_device in devices:
            with torch.cuda.device(cuda_device):
                torch.cuda.manual_seed(seed)
        yield


def to_patch_tensor(windows: Sequence[np.ndarray], ndim: int) -> Tensor:
    """Stack the planes' channels-last patches, to shape (n, n_planes * n_channels, ...)."""
    planes = [plane.reshape(len(plane), *plane.shape[-1 - ndim :]) for plane in windows]
    return torch.from_numpy(np.concatenate(planes, axis=-1)).movedim(-1, 1).contiguous()


class CustomNetwork:
    """A user's module, with the part of `PatchNetwork`'s interface that single patches need.

    `spec` holds the ``module`` parameter and its ``arguments``. After `inspect_output`, it also
    holds whether the module ``returns_probabilities``, as skorch's classifiers expect by default.
    """

    def __init__(
        self, spec: Mapping[str, Any], layout: PatchNetworkLayout, device: torch.device
    ) -> None:
        self.spec = dict(spec)
        self.layout = layout
        self.device = device
        source = spec["module"]
        source = plugins.load("modules", source) if isinstance(source, str) else source
        arguments = spec["arguments"]
        if arguments or not isinstance(source, nn.Module):
            arguments = _derive_arguments(source, layout) | arguments
        self.module = build_component("module", source, arguments).to(device).eval()

    def inspect_output(self, windows: Sequence[np.ndarray]) -> None:
        """Validate the output for a few patches, which also initialises lazy layers."""
        patches = to_patch_tensor(windows, self.layout.ndim).to(self.device)
        expected_shape = (len(patches), self.layout.n_classes)
        requirement = (
            f"module must map patches of shape {tuple(patches.shape)} to scores of shape "
            f"{expected_shape}, for patch_size={self.layout.patch_size}"
        )
        try:
            with torch.no_grad():
                scores = _get_scores(self.module(patches))
        except RuntimeError as error:
            raise ValueError(f"{requirement}; it raised: {error}") from error
        if scores.shape != expected_shape:
            raise ValueError(f"{requirement}; got shape {tuple(scores.shape)}.")
        is_normalized = scores.min() >= 0 and (scores.sum(1) - 1).abs().max() < 1e-5
        self.spec["returns_probabilities"] = bool(is_normalized)

    def load_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        """Copy a fitted ``state_dict`` into the module."""
        try:
            self.module.load_state_dict({name: torch.tensor(x) for name, x in weights.items()})
        except RuntimeError as error:
            raise ValueError(
                f"module must match the fitted weights; call fit with warm_start=False. {error}"
            ) from error

    def to_logits(self, output: Any) -> Tensor:
        """Convert the module's output to logits."""
        scores = _get_scores(output)
        if self.spec["returns_probabilities"]:
            return (scores + torch.finfo(scores.dtype).tiny).log()
        return scores

    def compute_patch_logits(self, windows: Sequence[np.ndarray]) -> Tensor:
        """Compute the logits of single patches, from each plane's windows."""
        patches = to_patch_tensor(windows, self.layout.ndim)
        return self.to_logits(self.module(patches.to(self.device)))


type Network = PatchNetwork | CustomNetwork


def _get_scores(output: Any) -> Tensor:
    return output[0] if isinstance(output, tuple) else output


def _derive_arguments(source: Any, layout: PatchNetworkLayout) -> dict[str, int]:
    """Return the arguments of `source` that follow from the data."""
    values = {
        "in_channels": len(layout.planes) * layout.n_channels,
        "n_classes": layout.n_classes,
        "num_classes": layout.n_classes,
        "patch_size": layout.patch_size,
    }
    names = inspect.signature(type(source) if isinstance(source, nn.Module) else source).parameters
    bound_names = getattr(source, "keywords", ())  # Those of a functools.partial.
    return {name: x for name, x in values.items() if name in names and name not in bound_names}


def load_network(state: Mapping[str, Any], device: torch.device) -> Network:
    """Build the network that a classifier's fitted attributes describe, in evaluation mode."""
    layout = PatchNetworkLayout(**state["layout_"])
    if state["module_spec_"] is None:
        return PatchNetwork(layout, state["weights_"], state["scaling_"]).to(device).eval()
    with seed_torch(0, device):
        network = CustomNetwork(state["module_spec_"], layout, device)
    network.load_weights(state["weights_"])
    return network


def get_weights(network: Network) -> dict[str, np.ndarray]:
    """Copy what training changes in a network."""
    is_custom = isinstance(network, CustomNetwork)
    tensors = network.module.state_dict() if is_custom else dict(network.module.named_parameters())
    return {name: x.detach().cpu().numpy().copy() for name, x in tensors.items()}


def share_weights(module: nn.Module, weights: dict[str, np.ndarray]) -> None:
    """Back the module's tensors with `weights`, so that changing one changes the other."""
    arrays: dict[int, np.ndarray] = {}  # By tensor, because a module may tie its weights.
    for name, tensor in module.state_dict(keep_vars=True).items():
        if name in weights:
            weights[name] = arrays.setdefault(id(tensor), np.require(weights[name], None, "W"))
            tensor.data = torch.from_numpy(weights[name])
