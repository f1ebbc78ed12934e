"""Select torch's device, threads and numerical settings."""

import warnings
from contextlib import AbstractContextManager

import torch
from torch.backends import cudnn

from ..core import SharedSetting

_CONVOLUTIONS = cudnn.conv  # type: ignore[attr-defined]


def select_device(device: str) -> torch.device:
    """Resolve the `device` parameter to a device that exists."""
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() and _can_run_cuda() else "cpu")
    try:
        return torch.empty(0, device=device).device
    except (AssertionError, ImportError, RuntimeError) as error:
        raise ValueError(
            f"device must be 'auto', 'cpu' or a device that torch can use here; got {device!r}."
        ) from error


def _can_run_cuda() -> bool:
    """Launch a kernel: torch reports a GPU as available even if it has no kernels for it."""
    try:
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        warnings.warn(
            f"device='auto' uses the CPU, because torch {torch.__version__} cannot run on this GPU "
            f"({str(error).partition('\n')[0]}). Install a torch build that supports it.",
            stacklevel=3,
        )
        return False
    return True


# Not cudnn.flags, which reads allow_tf32: that raises once the host has set an fp32_precision.
def _read_cudnn() -> tuple[bool, bool, str]:
    return cudnn.deterministic, cudnn.benchmark, _CONVOLUTIONS.fp32_precision


def _write_cudnn(flags: tuple[bool, bool, str]) -> None:
    cudnn.deterministic, cudnn.benchmark, _CONVOLUTIONS.fp32_precision = flags


_CUDNN = SharedSetting(_read_cudnn, _write_cudnn)
_THREADS = SharedSetting(torch.get_num_threads, torch.set_num_threads)


def use_deterministic_cudnn(fp32_precision: str = "ieee") -> AbstractContextManager[None]:
    """Restrict cuDNN to deterministic kernels; at "ieee" precision a GPU agrees with the CPU."""
    return _CUDNN.hold((True, False, fp32_precision))


def set_torch_threads(count: int) -> AbstractContextManager[None]:
    """Set the threads of each torch operation, here and in threads started within the block."""
    return _THREADS.hold(count)
