"""The pretrained weights: their script, their size, and their transfer to a task's network."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import norm

from sksegment import UNetSegmenter
from sksegment.unet import _pretrained
from sksegment.unet._layout import DEFAULT_WIDTHS, Layout, get_level_widths

torch = pytest.importorskip("torch")

from sksegment.unet import ResidualUNet  # noqa: E402


def build_pretrained_network(ndim, stem_stride, channel_count=1, n_context_slices=0):
    strides = [(stem_stride,) * ndim] + [(2,) * ndim] * 3
    widths = get_level_widths(DEFAULT_WIDTHS, stem_stride)[:4]
    layout = Layout(channel_count, 0, 2, strides, [(3,) * ndim] * 4, widths, True)
    network = ResidualUNet(layout).eval()
    initial = {name: values.numpy() for name, values in network.state_dict().items()}
    pretrained = _pretrained.load_pretrained_weights(layout)
    weights = _pretrained.adapt_pretrained_weights(pretrained, initial, n_context_slices)
    network.load_state_dict({name: torch.from_numpy(x) for name, x in weights.items()})
    return network, pretrained


def test_pretrained_weights_are_under_8_megabytes():
    paths = list(Path(_pretrained.__file__).with_name("pretrained").iterdir())
    assert len(paths) == 4
    assert sum(path.stat().st_size for path in paths) < 8e6


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize("stem_stride", [1, 2])
def test_load_pretrained_weights_covers_the_upper_levels(ndim, stem_stride):
    network, pretrained = build_pretrained_network(ndim, stem_stride)
    layers = {name.rpartition(".")[0] for name in network.state_dict().keys() - pretrained.keys()}
    assert {"head"} <= layers <= {"head", "down.2", "encoder.3", "decoder.3", "up.2"}


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize("stem_stride", [1, 2])
def test_load_pretrained_weights_has_no_dead_layer(ndim, stem_stride):
    _, pretrained = build_pretrained_network(ndim, stem_stride)
    layers = [name.removesuffix("gain") for name in pretrained if name.endswith("gain")]
    active_fractions = [
        norm.cdf(pretrained[f"{layer}bias"] / np.abs(pretrained[f"{layer}gain"])).mean()
        for layer in layers
    ]
    assert min(active_fractions) > 0.15


@torch.no_grad()
def test_adapt_pretrained_weights_stem_averages_the_center_slices():
    values = torch.randn(1, 6, 16, 16, generator=torch.Generator().manual_seed(0))
    expected = build_pretrained_network(2, 2)[0].stem(values[:, [1, 4]].mean(1, keepdim=True))
    torch.testing.assert_close(build_pretrained_network(2, 2, 6, 1)[0].stem(values), expected)


@pytest.mark.parametrize(
    ("params", "expected"),
    [({}, True), ({"pretrained": False}, False), ({"widths": (32, 48)}, False)],
)
def test_fit_starts_from_pretrained_weights_only_by_default(blobs, params, expected):
    model = UNetSegmenter(effort=0.01, stem_stride=2, random_state=0, **params)
    model.fit(*blobs(2, (32, 32)))
    name = "encoder.0.weight"
    kernels = model.weights_[name], build_pretrained_network(2, 2)[1][name]
    assert model.pretrained_ == expected == (np.corrcoef(*map(np.ravel, kernels))[0, 1] > 0.9)


def test_pretrain_network_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "pretraining")
    script = importlib.import_module("pretrain")

    def run_pretraining(name):
        (directory := tmp_path / name).mkdir(exist_ok=True)
        options = f"2 2 --steps 2 --maps 1 --checkpoint-interval 1 -o {directory}"
        script.pretrain_network(script.make_parser().parse_args(options.split()))
        return dict(np.load(directory / "unet_2d_stride2.npz"))

    expected = run_pretraining("whole")
    seeds, generator_class = [], script.ShapeGenerator

    def crash_in_second_step(count, shape, seed, device):
        seeds.append(seed)
        if len(seeds) == 2:
            raise RuntimeError("simulated crash")
        return generator_class(count, shape, seed, device)

    monkeypatch.setattr(script, "ShapeGenerator", crash_in_second_step)
    with pytest.raises(RuntimeError, match="simulated crash"):
        run_pretraining("resumed")
    np.testing.assert_equal(run_pretraining("resumed"), expected)
    assert seeds == [[0, 0], [0, 1], [0, 1]]
