from functools import partial

import pytest
import torch
from torch.backends import cudnn

from sksegment._torch import select_device, set_torch_threads, use_deterministic_cudnn


@pytest.mark.parametrize("precision", ["ieee", "tf32"])
def test_use_deterministic_cudnn_restores_host_precision(precision, monkeypatch, request):
    request.addfinalizer(partial(setattr, cudnn.conv, "fp32_precision", cudnn.conv.fp32_precision))
    cudnn.conv.fp32_precision = precision
    monkeypatch.setattr(cudnn, "benchmark", True)
    with use_deterministic_cudnn():
        assert cudnn.deterministic and not cudnn.benchmark
        assert cudnn.conv.fp32_precision == "ieee"
        assert torch.conv1d(torch.ones(1, 1, 3), torch.ones(1, 1, 3)).item() == 3
    assert cudnn.benchmark and not cudnn.deterministic
    assert cudnn.conv.fp32_precision == precision


def test_set_torch_threads_overlapping_blocks_restore_host_count():
    with set_torch_threads(2):
        first = set_torch_threads(1)
        second = set_torch_threads(1)
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert torch.get_num_threads() == 1
        second.__exit__(None, None, None)
        assert torch.get_num_threads() == 2


@pytest.mark.parametrize("has_kernels", [True, False])
def test_select_device_auto_requires_kernels(has_kernels, monkeypatch, recwarn):
    def create_tensor(size, device):
        assert device == "cuda"
        if not has_kernels:
            raise torch.AcceleratorError("CUDA error: no kernel image is available\nDetails")
        return torch.zeros(size)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", create_tensor)
    assert select_device("auto").type == ("cuda" if has_kernels else "cpu")
    messages = [str(warning.message) for warning in recwarn]
    assert any("no kernel image is available)" in text for text in messages) != has_kernels
