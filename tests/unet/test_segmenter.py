import copy

import numpy as np
import pytest
import torch
from scipy import ndimage
from sklearn.model_selection import GridSearchCV

from sksegment import Image, UNetSegmenter, load_model, make_segmenter, save_model, testing
from sksegment.cli import main
from sksegment.metrics import mean_dice
from sksegment.unet import _inference

SMALL_NETWORK = {"widths": (8, 16), "crop_shape": (24, 24), "random_state": 0}


def make_twins(n, shape=(120, 100), seed=0):
    """Two small discs that look alike, of which only the left one is labelled 1."""
    rng, images, labels = np.random.default_rng(seed), [], []
    for _ in range(n):
        centers = rng.integers(-5, 6, (2, 2)) + np.array([[30, 40], [30, 80]])
        left, right = (np.hypot(*(np.indices(shape) - c[:, None, None])) < 7 for c in centers)
        images.append(rng.normal(size=shape) + 4 * (left | right))
        labels.append(left + 2 * right)
    return images, labels


@pytest.fixture(scope="module")
def screened():
    return make_segmenter(screen_from=3, **SMALL_NETWORK).fit(*make_twins(8))


@pytest.mark.parametrize("ndim", [2, 3])
def test_check_segmenter_default_method(ndim):
    testing.check_segmenter(make_segmenter(widths=(12, 16), effort=0.6), ndim, min_dice=0.95)


def test_screener_distinguishes_identical_structures(screened):
    unscreened = UNetSegmenter(**SMALL_NETWORK).fit(*make_twins(8))
    assert (
        unscreened.score(*make_twins(3, seed=1))
        < 0.7
        < 0.95
        < screened.score(*make_twins(3, seed=1))
    )
    assert list(screened.validation_dice_) == [1, 2]
    assert min(screened.validation_dice_.values()) > 0.9


def test_predict_image_runs_only_near_candidates(screened):
    (image,), (y_true,) = make_twins(1, seed=1)
    mask, scores = screened.predict_image(image, probabilities=True)
    visited = scores.array[..., 0] < 1
    assert visited[y_true > 0].all()
    assert visited.mean() < 0.5
    np.testing.assert_allclose(scores.array.sum(axis=-1), 1, atol=1e-5)
    assert (scores.array.argmax(axis=-1) == mask.array).mean() > 0.999


def test_save_model_keeps_the_screener(screened, tmp_path):
    save_model(screened, tmp_path / "twins.model")
    images, _ = make_twins(1, seed=1)
    (before,), (after,) = (
        m.predict_proba(images) for m in (screened, load_model(tmp_path / "twins.model"))
    )
    np.testing.assert_array_equal(before.array, after.array)


def test_predict_ignores_hot_pixel(screened):
    images, labels = make_twins(1, seed=1)
    images[0][45, 60] = 1e9
    assert screened.score(images, labels) > 0.9


def test_predict_small_tiles_leave_no_seams(screened, monkeypatch):
    images, labels = make_twins(2, seed=1)
    monkeypatch.setattr(_inference, "_MAX_POSITIONS", 30)
    assert screened.score(images, labels) > 0.95


def test_predict_proba_respects_screener_rejection(screened):
    (image,), (y_true,) = make_twins(1, seed=1)
    biased = copy.deepcopy(screened)
    biased.weights_["head.bias"][1] = 1000
    mask = biased.predict_proba([image])[0].array.argmax(axis=-1)
    assert (mask[y_true == 1] == 1).all()
    assert (mask[y_true == 2] == 2).mean() > 0.9


def test_info_prints_settings_and_held_out_dice(screened, tmp_path, capsys):
    save_model(screened, tmp_path / "twins.model")
    assert main(["info", str(tmp_path / "twins.model")]) == 0
    out = capsys.readouterr().out
    assert f"{screened.n_steps_} steps on crops of 24 x 24" in out
    assert f"kept, Dice {screened.screener_.pass_scores_[0]:.3f}, intensity" in out
    assert f"{screened.validation_dice_[2]:.3f}" in out


def test_fit_flips_only_label_preserving_axes():
    def make_shadows(seed):  # The label is the strip below each bright bar.
        rng = np.random.default_rng(seed)
        bars = ndimage.maximum_filter(rng.random((48, 48)) > 0.993, (3, 7))
        return rng.normal(bars, 0.1), (np.roll(bars, 3, axis=0) & ~bars).astype(int)

    model = UNetSegmenter(effort=2, **SMALL_NETWORK).fit(
        *zip(*map(make_shadows, range(6)), strict=True)
    )
    assert model.mirror_axes_ == (1,)
    assert model.score(*zip(make_shadows(9), strict=True)) > 0.9


@pytest.mark.parametrize(("has_twin", "expected"), [(False, (0, 1)), (True, (1,))])
def test_fit_thick_slices_flips_unless_a_twin_is_unlabelled(has_twin, expected):
    rng, (x, y) = np.random.default_rng(0), np.indices((72, 24, 2))[:2]
    left, right = (np.hypot(x - center, y - 11.5) < 5 for center in (18, 53))
    landmark = (np.abs(x - 35.5) < 11) & (np.abs(y - 11.5) < 3)
    scan = 4.0 * (left | right & has_twin) - 4 * landmark
    images = [Image(rng.normal(scan, 0.5), (1, 1, 8)) for _ in range(3)]
    # The network must have learnt to reject the twin by the time of the flip test.
    model = make_segmenter(effort=5, **{**SMALL_NETWORK, "crop_shape": (24, 24, 1)})
    model.fit(images, [Image(np.uint8(left), (1, 1, 8))] * 3)
    assert model.mirror_axes_ == expected


def test_fit_one_scribbled_image(blobs):
    images, labels = blobs(3, (48, 48), values=(300, 7))
    scribbles = np.where(np.indices((48, 48))[0] % 6 == 3, labels[0].array, 999)
    model = make_segmenter(ignore_label=999, widths=(12, 16)).fit(images[:1], [scribbles])
    assert model.classes_.tolist() == [0, 7, 300]
    assert model.validation_dice_ == {}
    assert mean_dice(labels[1:], model.predict(images[1:])) > 0.85


def test_predict_image_large_volume_path_keeps_the_mask(blobs, monkeypatch):
    images, labels = blobs(4, (64, 64))
    model = UNetSegmenter(**SMALL_NETWORK).fit(images[1:], labels[1:])
    monkeypatch.setattr("sksegment.unet._inference._MAX_POSITIONS", 64)
    default_mask, probabilities = model.predict_image(images[0], probabilities=True)
    monkeypatch.setattr("sksegment.unet._inference._LARGE_VOLUME_VOXELS", 1000)
    fast_mask, fast_probabilities = model.predict_image(images[0], probabilities=True)
    assert not np.array_equal(probabilities.array, fast_probabilities.array)
    assert mean_dice([default_mask], [fast_mask]) > 0.97


def test_predict_image_numba_convolutions_match_torch(blobs, monkeypatch):
    images, labels = blobs(2, (64, 64))
    model = UNetSegmenter(effort=0.05, precision="float32", random_state=0).fit(images, labels)
    expected = model.predict_image(images[0], probabilities=True)[1].array
    monkeypatch.setattr("sksegment.unet._inference._MIN_KERNEL_POSITIONS", {2: 0})
    actual = model.predict_image(images[0], probabilities=True)[1].array
    assert 0 < np.abs(actual - expected).max() < 1e-3


def test_fit_uses_every_channel(blobs):
    images, labels = blobs(4, (30, 30))
    noise = np.random.default_rng(0).normal(size=(4, 30, 30))
    stacks = [np.stack([n, image.array]) for n, image in zip(noise, images, strict=True)]
    assert (
        UNetSegmenter(channel_axis=0, **SMALL_NETWORK)
        .fit(stacks[:3], labels[:3])
        .score(stacks[3:], labels[3:])
        > 0.9
    )


@pytest.mark.parametrize("shape", [(2, 2), (1, 30), (16, 16, 1), (3, 17, 9)])
@pytest.mark.filterwarnings("ignore:Some scans are duplicates")
def test_fit_degenerate_shapes(shape):
    mask = (np.random.default_rng(0).random(shape) > 0.5).astype(int)
    mask.flat[:2] = 0, 1
    model = UNetSegmenter(widths=(12,), random_state=0).fit([mask * 1.0] * 2, [mask] * 2)
    assert model.score([mask * 1.0], [mask]) > 0.9


def test_grid_search_effort_scales_the_steps(blobs):
    grid = {"effort": [0.01, 1]}
    search = GridSearchCV(UNetSegmenter(**SMALL_NETWORK), grid, cv=2).fit(*blobs(4, (24, 24)))
    assert search.best_params_ == {"effort": 1}
    double = UNetSegmenter(effort=2, **SMALL_NETWORK).fit(*blobs(4, (24, 24)))
    assert double.n_steps_ == pytest.approx(2 * search.best_estimator_.n_steps_, abs=1)


def test_fit_is_independent_of_thread_count_and_restores_it(blobs, monkeypatch):
    before, weights = torch.get_num_threads(), []
    for count in "12":
        monkeypatch.setenv("OMP_NUM_THREADS", count)
        weights.append(
            UNetSegmenter(effort=0.2, mirror_axes=(), **SMALL_NETWORK)
            .fit(*blobs(3, (24, 24)))
            .weights_
        )
    np.testing.assert_equal(*weights)
    assert torch.get_num_threads() == before


def test_fit_under_no_grad(blobs):
    with torch.no_grad():
        assert (
            UNetSegmenter(**SMALL_NETWORK)
            .fit(*blobs(3, (24, 24)))
            .score(*blobs(1, (24, 24), seed=1))
            > 0.9
        )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("effort", 0),
        ("effort", float("nan")),
        ("widths", ()),
        ("widths", 8),
        ("crop_shape", (8, 8, 8)),
        ("mirror_axes", (2,)),
        ("mirror_axes", "all"),
        ("augmentation", 2),
        ("postprocess", ["mrf"]),
        ("device", "abacus"),
        ("screener", "perceptron"),
        ("batch_size", 0),
        ("network", 3),
        ("n_neighbors", -1),
        ("precision", "half"),
        ("views", 2),
        ("edge_weight", -1),
        ("n_jobs", 0),
        ("pretrained", "yes"),
        ("stem_stride", 3),
        ("max_minutes", 0),
        ("augmentation_strength", -1),
        ("criterion", "dice"),
    ],
)
def test_fit_invalid_parameter_is_named(blobs, name, value):
    with pytest.raises(ValueError, match=name):
        UNetSegmenter(**{name: value}).fit(*blobs(2, (16, 16)))
