"""The GPU's code path, traced on torch's meta device so that it needs no GPU."""

import contextlib

import numpy as np
import pytest

from sksegment import Augmentation
from sksegment.unet._examples import make_example
from sksegment.unet._layout import Layout, plan_levels
from sksegment.unet._volumes import Volume, pad_to_3d

torch = pytest.importorskip("torch")

from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils._pytree import tree_leaves  # noqa: E402

from sksegment._torch import Muon  # noqa: E402
from sksegment.unet._adapter import NetworkAdapter  # noqa: E402
from sksegment.unet._crop_extractor import CropExtractor  # noqa: E402
from sksegment.unet._crop_sampler import CropSampler  # noqa: E402
from sksegment.unet._loss import SegmentationCriterion  # noqa: E402
from sksegment.unet._network import ResidualUNet  # noqa: E402
from sksegment.unet._trainer import ShardedTrainer  # noqa: E402
from sksegment.unet._windows import DeviceInterpolator  # noqa: E402

DEVICE = torch.device("meta")


class MixedDeviceRecorder(TorchDispatchMode):
    """Records the operations that involve both the host's memory and the device's."""

    def __enter__(self):
        self.names = set()
        return super().__enter__()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        leaves = tree_leaves((args, kwargs, result))
        if len({leaf.device for leaf in leaves if isinstance(leaf, torch.Tensor)}) > 1:
            self.names.add(function.overloadpacket.__name__)
        return result


@pytest.mark.parametrize(("crop", "halo"), [((16, 16), 1), ((16, 16, 16), 0)])
def test_training_step_stays_on_the_device(crop, halo, monkeypatch):
    """A CUDA graph cannot contain a transfer, and a meta tensor raises if its values are read."""
    generator = torch.Generator()  # The meta device has neither generators nor autocast.
    monkeypatch.setattr(torch, "Generator", lambda device: generator)
    monkeypatch.setattr(torch, "autocast", lambda *args, **kwargs: contextlib.nullcontext())
    rng, ndim = np.random.default_rng(0), len(crop)
    volume = Volume(rng.random((20, 20, 20, 2), np.float32), np.ones(3))
    labels = rng.integers(3, size=(20, 20, 20, 1), dtype=np.int8)
    example = make_example(volume, [labels], [np.arange(3)], np.arange(3) < 2, 0)
    locations = CropSampler([example._replace(context=volume)], 0.7).sample_locations(rng, 24)
    strides, kernels, _ = plan_levels([1] * ndim, crop, 2, crop)
    extractor = CropExtractor(
        *(pad_to_3d(crop), pad_to_3d(strides[0]), ndim == 2, halo, [3]),
        augmentation=Augmentation(1, random_convolution=0.5),
        channel_strengths=[1, 1],
        flip_axes=(0, 1),
        cutmix_probability=0.5,
        interpolator=DeviceInterpolator([volume.values, labels], DEVICE),
        device=DEVICE,
    )
    with MixedDeviceRecorder() as recorder:
        batch = extractor.extract_crops(locations, rng)
    assert recorder.names == {"_to_copy"}

    network = ResidualUNet(Layout(2 * (1 + 2 * halo), 2, 3, strides, kernels, (8, 8), True))
    adapter = NetworkAdapter(network, strides[0], halo, "float32", DEVICE)
    criterion = SegmentationCriterion([3], edge_weight=0)
    trainer = ShardedTrainer(adapter, criterion=criterion, optimizer=Muon, device=None).initialize()
    with MixedDeviceRecorder() as recorder:
        trainer._run_graph_step(batch[:4])
        trainer.freeze_statistics()
        trainer._run_graph_step(batch[:4])
    assert not recorder.names
    assert all(weight.grad.is_meta for weight in network.parameters())
