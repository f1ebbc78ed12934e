"""The training loop: checkpoints, the time limit, and skorch's extension points."""

import itertools
import types

import numpy as np
import pytest
from sklearn.base import clone

from sksegment import UNetSegmenter, load_model, save_model
from sksegment.unet import _checkpoint

torch = pytest.importorskip("torch")

from skorch.callbacks import Callback, EarlyStopping, ProgressBar  # noqa: E402

from sksegment.unet import ResidualUNet, _training  # noqa: E402

SMALL_NETWORK = {"widths": (16, 16), "crop_shape": (24, 24), "effort": 0.5, "random_state": 0}


class Crash(Callback):
    def __init__(self, epoch):
        self.epoch = epoch

    def on_epoch_end(self, net, **kwargs):
        if len(net.history) == self.epoch:
            raise RuntimeError("simulated crash")


@pytest.fixture
def cases(blobs):
    return blobs(4, (32, 32))


@pytest.fixture
def checkpoint_path(tmp_path, monkeypatch):
    monkeypatch.setattr(_checkpoint, "_INTERVAL_SECONDS", 0)
    return tmp_path / "run.checkpoint"


@pytest.mark.parametrize("unlabelled_count", [0, 1])
def test_fit_resumes_to_the_same_model(cases, checkpoint_path, unlabelled_count):
    images, labels = cases[0], cases[1][: 4 - unlabelled_count] + [None] * unlabelled_count
    expected = UNetSegmenter(**SMALL_NETWORK).fit(images, labels)
    model = clone(expected).set_params(checkpoint=checkpoint_path)
    for epoch in 10, 30, 48:
        with pytest.raises(RuntimeError, match="simulated crash"):
            model.set_params(callbacks=[Crash(epoch)]).fit(images, labels)
    # A run that started again would pass epoch 1.
    model.set_params(callbacks=[Crash(1)]).fit(images, labels)
    for name in "weights_", "validation_dice_", "mirror_axes_", "history_":
        np.testing.assert_equal(getattr(model, name), getattr(expected, name))
    assert not checkpoint_path.exists()


def test_fit_rejects_foreign_checkpoint(cases, checkpoint_path):
    model = UNetSegmenter(checkpoint=checkpoint_path, callbacks=[Crash(3)], **SMALL_NETWORK)
    with pytest.raises(RuntimeError):
        model.fit(*cases)
    with pytest.raises(ValueError, match="other scans, labels, parameters"):
        model.fit(cases[0], cases[1][::-1])
    checkpoint_path.write_text("notes")
    with pytest.raises(ValueError, match="not a readable training checkpoint"):
        model.fit(*cases)
    assert checkpoint_path.read_text() == "notes"


def test_fit_max_minutes_compresses_the_whole_schedule(cases, monkeypatch):
    clock, rates = types.SimpleNamespace(seconds=0), []
    monkeypatch.setattr(_training, "time", types.SimpleNamespace(monotonic=lambda: clock.seconds))

    class AdvanceClock(Callback):
        def on_batch_end(self, net, **kwargs):
            clock.seconds += 60
            rates.append(float(net.optimizer_.param_groups[0]["lr"]))

    params = SMALL_NETWORK | {"effort": 100, "max_minutes": 100, "callbacks": [AdvanceClock()]}
    model = UNetSegmenter(**params).fit(*cases)
    assert 90 < model.n_steps_ <= 100
    assert rates[-1] < 0.03 * max(rates)
    assert min(model.validation_dice_.values()) > 0.8


def test_fit_callbacks_stop_early_and_are_not_saved(cases, tmp_path):
    callbacks = [EarlyStopping("train_loss", patience=2, threshold=10), ProgressBar()]
    model = UNetSegmenter(callbacks=callbacks, checkpoint=tmp_path / "secret", **SMALL_NETWORK)
    model.fit(*cases)
    assert [epoch["step"] for epoch in model.history_] == [1, 2, 3]
    assert model.n_validation_scans_ == 1
    save_model(model, tmp_path / "early.model")
    loaded = load_model(tmp_path / "early.model")
    assert (loaded.callbacks, loaded.checkpoint, loaded.history_) == (None, None, model.history_)


def test_fit_custom_criterion_class(cases):
    model = UNetSegmenter(criterion=torch.nn.CrossEntropyLoss, **SMALL_NETWORK).fit(*cases)
    # The head starts at logits (2, 0), and a crop is about a fifth foreground.
    assert 0.2 < model.history_[0]["train_loss"] < 0.8
    assert model.score(*cases) > 0.85


class TinyNetwork(torch.nn.Sequential):
    def __init__(self):
        super().__init__(
            torch.nn.Conv2d(1, 8, 3, padding=1), torch.nn.ReLU(), torch.nn.Conv2d(8, 2, 1)
        )


@pytest.mark.parametrize("network", [ResidualUNet, TinyNetwork, TinyNetwork()], ids=repr)
def test_fit_module_class_or_instance(cases, network):
    model = UNetSegmenter(network=network, views="single", **SMALL_NETWORK).fit(*cases)
    image = model.preprocessor_.prepare(cases[0][0]).array
    with torch.no_grad():
        logits = model.module_(torch.tensor(image)[None, None])
    assert np.mean(logits[0].argmax(0).numpy() == model.predict(cases[0][:1])[0].array) > 0.97
    assert model.score(*cases) > 0.85
    if isinstance(network, torch.nn.Module):
        assert not np.array_equal(network[0].weight.detach(), model.weights_["0.weight"])


@pytest.mark.parametrize("stride", [(2, 2), (2, 1, 2)])
def test_residual_unet_output_offset_selects_dense_logits(stride):
    from sksegment.unet import Layout

    ndim = len(stride)
    network = ResidualUNet(Layout(1, 0, 3, [stride], [(3,) * ndim], (16,), True)).eval()
    torch.nn.init.normal_(network.head.weight)
    values = torch.randn(2, 1, *[6] * ndim)
    for offset in itertools.product(*map(range, stride)):
        expected = network(values)[..., *map(slice, offset, [None] * ndim, stride)]
        torch.testing.assert_close(network(values, None, offset), expected, atol=1e-4, rtol=1e-4)
