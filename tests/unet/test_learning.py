"""What the U-Net learns from beyond full label maps."""

import numpy as np
import pytest
import torch
from scipy import ndimage
from sklearn.base import clone

from sksegment import Image, UNetSegmenter, load_model, make_segmenter, plugins, save_model
from sksegment.core import Segmentation
from sksegment.metrics import mean_dice
from sksegment.unet._examples import is_scribbled, make_example
from sksegment.unet._flips import find_paired_axes
from sksegment.unet._loss import (
    compute_dice_cross_entropy,
    compute_edge_loss,
    compute_segmentation_loss,
)
from sksegment.unet._volumes import VolumeAxes

SMALL_NETWORK = {"widths": (12, 16), "crop_shape": (24, 24), "random_state": 0}


def test_compute_segmentation_loss_merges_unannotated_class_with_background():
    rng = np.random.default_rng(0)
    logits = torch.tensor(rng.normal(size=(1, 3, 4, 5, 1)))
    y_true = torch.tensor(rng.integers(2, size=(1, 1, 4, 5, 1)))
    targets = torch.cat([y_true == k for k in range(3)], 1).double()
    loss = compute_segmentation_loss(
        logits, targets, torch.tensor([[True, True, False]]), [3], compute_dice_cross_entropy
    )
    first, is_first = logits.softmax(1)[:, 1].ravel(), targets[:, 1].ravel()
    entropy = torch.nn.functional.binary_cross_entropy(first, is_first)
    dice = (2 * first @ is_first + 1) / (first.sum() + is_first.sum() + 1)
    assert loss == pytest.approx(entropy + (1 - dice) / 2)


def test_compute_edge_loss_is_minimal_on_the_image_edge():
    image = np.float32(np.indices((1, 20, 20, 1, 1))[1] >= 10) * 3

    def compute_loss(row):
        inside = torch.arange(20).reshape(1, 1, 20, 1, 1).expand(1, 1, 20, 20, 1) >= row
        logits = 20.0 * torch.cat([~inside, inside], 1)
        return compute_edge_loss(logits, torch.from_numpy(image), [2], 2, np.random.default_rng(0))

    assert compute_loss(10) < 1e-4 < 0.02 < min(compute_loss(6), compute_loss(14))


def test_is_scribbled_excludes_full_labels_and_whole_slices():
    full = np.zeros((20, 20, 20, 1), np.int8)
    full[5:15, 5:15, 5:15] = 1
    slices, scribbles = np.full((2, *full.shape), -1, np.int8)
    slices[:, :, ::5] = full[:, :, ::5]
    scribbles[7:13, 10], scribbles[2] = 1, 0
    assert [is_scribbled(mask) for mask in (full, slices, scribbles)] == [False, False, True]


def test_find_paired_axes_left_and_right():
    def find_axes(second):
        labels = np.zeros((60, 40), np.int8)
        labels[5:15, 10:30], labels[second] = 1, 2
        volume, classes = VolumeAxes(2, None).to_volume(Image(labels)), np.arange(3)
        return find_paired_axes([make_example(volume, [volume.values], [classes], classes >= 0, 0)])

    assert find_axes(np.s_[44:55, 11:30]) == {0}
    assert find_axes(np.s_[35:58, 16:24]) == set()


def test_fit_overlapping_structures(blobs):
    images, labels = blobs(5, (32, 32))
    reference_masks = [
        Segmentation.from_masks(image, {1: ball, 2: ndimage.binary_dilation(ball, iterations=3)})
        for image, ball in zip(images, (mask.array > 0 for mask in labels), strict=True)
    ]
    model = UNetSegmenter(**SMALL_NETWORK).fit(images[:4], reference_masks[:4])
    assert len(model.layers_) == 2
    (mask,) = model.predict(images[4:])
    assert mask.mask(2)[mask.mask(1)].all()
    assert mean_dice(reference_masks[4:], [mask]) > 0.9


@pytest.mark.filterwarnings("ignore:.*where it is not annotated")
def test_fit_rarely_annotated_structure(blobs):
    images, labels = blobs(8, (32, 32), values=(1, 2))
    partial = [m.with_array(m.array * ((m.array == 1) | (n < 2))) for n, m in enumerate(labels)]
    with pytest.warns(UserWarning, match="Not annotated"):
        model = UNetSegmenter(missing_labels="unannotated", **SMALL_NETWORK).fit(
            images[:7], partial[:7]
        )
    assert model.score(images[7:], labels[7:]) > 0.9


def test_fit_uses_unlabelled_scans(blobs):
    images, labels = blobs(7, (32, 32), values=(4, 9))
    others = blobs(3, (32, 32), values=(4, 9), seed=1)[0]
    models = [
        UNetSegmenter(**SMALL_NETWORK).fit([*images[:2], *unlabelled], labels[:2] + [None] * 3)
        for unlabelled in (images[2:5], others)
    ]
    assert not np.array_equal(*(model.weights_["head.weight"] for model in models))
    assert min(model.score(images[5:], labels[5:]) for model in models) > 0.9


def test_fit_warm_start_adds_a_structure(blobs, tmp_path):
    images, labels = blobs(6, (32, 32), values=(7, 3))
    first = [mask.with_array(mask.array * (mask.array == 7)) for mask in labels]
    save_model(UNetSegmenter(**SMALL_NETWORK).fit(images[:3], first[:3]), tmp_path / "first.model")

    model = load_model(tmp_path / "first.model").set_params(warm_start=True, effort=0.01)
    model.fit(images[:5], labels[:5])
    assert model.n_steps_ == 1
    assert mean_dice(first[5:], model.predict(images[5:]), labels=[7]) > 0.9
    assert (
        model.set_params(effort=3).fit(images[:5], labels[:5]).score(images[5:], labels[5:]) > 0.9
    )


@pytest.mark.parametrize(("axis", "n_neighbors"), [(0, 1), (2, 0)])
def test_fit_thick_slices_uses_2d_network(blobs, axis, n_neighbors):
    is_across = np.arange(3) == axis
    shape, spacing = tuple(np.where(is_across, 9, 28)), np.where(is_across, 6, 1)
    model = make_segmenter(widths=(12, 16), n_neighbors=n_neighbors)
    model.fit(*blobs(4, shape, spacing=spacing))
    assert model.crop_shape_[axis] == 1
    assert model.weights_["stem.weight"].shape[1:] == (1 + 2 * n_neighbors, 4, 4)
    assert model.score(*blobs(2, shape, spacing=spacing, seed=1)) > 0.9


def build_two_layers(layout):
    return torch.nn.Sequential(
        torch.nn.Conv2d(layout.n_channels, 8, 5, padding=2),
        torch.nn.BatchNorm2d(8),
        torch.nn.ReLU(),
        torch.nn.Conv2d(8, layout.n_outputs, 1),
    )


def test_fit_custom_network(blobs, tmp_path, monkeypatch):
    monkeypatch.setattr(
        plugins,
        "load",
        lambda *key, load=plugins.load: (
            build_two_layers if key == ("networks", "residual") else load(*key)
        ),
    )
    images, labels = blobs(4, (32, 32))
    state = torch.get_rng_state()
    named = UNetSegmenter(**SMALL_NETWORK).fit(images[:3], labels[:3])
    from_callable = clone(named).set_params(network=build_two_layers).fit(images[:3], labels[:3])
    assert torch.equal(state, torch.get_rng_state())
    np.testing.assert_equal(named.weights_, from_callable.weights_)
    save_model(named, tmp_path / "custom.model")
    assert load_model(tmp_path / "custom.model").score(images[3:], labels[3:]) > 0.85


def test_fit_custom_screener(blobs):
    screener = UNetSegmenter(widths=(8, 8))
    images, labels = blobs(5, (96, 96))
    model = UNetSegmenter(screener, **SMALL_NETWORK).fit(images[:4], labels[:4])
    assert isinstance(model.screener_, UNetSegmenter)
    assert model.score(images[4:], labels[4:]) > 0.9


@pytest.mark.parametrize("batch_size", [1, 12])
def test_fit_is_independent_of_n_jobs(blobs, batch_size):
    model = UNetSegmenter(effort=0.1, batch_size=batch_size, **SMALL_NETWORK)
    cases = blobs(3, (24, 24))
    np.testing.assert_equal(*(model.set_params(n_jobs=n).fit(*cases).weights_ for n in (1, 2)))
