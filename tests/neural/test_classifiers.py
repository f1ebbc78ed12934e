import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from numpydoc.docscrape import ClassDoc
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from skorch.callbacks import Callback, EarlyStopping, EpochScoring, LRScheduler

from sksegment import (
    SCCNN,
    ImageKFold,
    PatchCNN,
    PatchExtractor,
    TriplanarCNN,
    Voxels,
    ZCAWhitener,
)
from sksegment.augmentation import Augmentation
from sksegment.neural import THESIS_SETTINGS
from sksegment.neural._batches import VoxelSource, augment_intensity
from sksegment.neural._extraction import THREE_PLANES
from sksegment.neural._layout import PatchNetworkLayout

SMALL_NETWORK = {"patch_size": 12, "width": 4, "hidden_layer_sizes": (16,), "random_state": 0}
ONE_STEP = {"max_epochs": 1, "steps_per_epoch": 1}


def test_triplanar_cnn_prasoon_layer_shapes_and_parameter_count(balls):
    X, y = balls
    network = TriplanarCNN(**THESIS_SETTINGS, **ONE_STEP).set_params(batch_size=2)
    network.fit(X[::40], np.arange(len(y[::40])) % 2)
    assert network.layer_shapes_ == [(28, 24, 24), (28, 12, 12), (56, 8, 8), (112, 4, 4)]
    n = 28
    one_plane = 26 * n + n + (50 * n**2 + 2 * n) + (200 * n**2 + 4 * n) + 2 * 64 * n
    assert sum(w.size for w in network.weights_.values()) == 3 * one_plane == 601_524
    assert network.scaling_["zca"].shape == (3, 784, 784)
    assert network.training_ == "patches"


def test_patch_cnn_prasoon_pools_once_for_any_patch_size(discs):
    settings = THESIS_SETTINGS | ONE_STEP | {"patch_size": 64, "width": 1, "whitening": None}
    network = PatchCNN(**settings).set_params(batch_size=2, optimizer="adam").fit(*discs)
    assert [shape[1] for shape in network.layer_shapes_] == [60, 30, 26, 22]
    network.set_params(max_poolings=None).fit(*discs)
    assert [shape[1] for shape in network.layer_shapes_] == [60, 30, 26, 22, 11, 7, 3]


@pytest.mark.parametrize(("rows", "ndim", "beta"), [("discs", 2, 1 / 16), ("balls", 3, 1 / 4)])
def test_sccnn_auto_beta_depends_on_ndim(request, rows, ndim, beta):
    X, y = request.getfixturevalue(rows)
    neighbors = np.random.default_rng(0).choice([0, 2, 9], (len(y), 3**ndim))
    auto, explicit, other = (
        SCCNN(**SMALL_NETWORK, **ONE_STEP, beta=value).fit(X, y, neighbor_labels=neighbors).history_
        for value in ("auto", beta, 5 / 16 - beta)
    )
    assert auto == explicit != other


@pytest.mark.parametrize("hidden", [(), (16,)])
def test_patch_cnn_warm_start_keeps_weights_and_adds_class(discs, hidden):
    X, y = discs
    network = PatchCNN(
        **SMALL_NETWORK | {"hidden_layer_sizes": hidden}, max_epochs=6, warm_start=True
    )
    previous = network.fit(X, np.where(y == 2, 0, y)).predict(X)
    mean = network.scaling_["mean"]
    network.set_params(learning_rate=1e-9, max_epochs=1).fit(X[y != 9], y[y != 9])
    assert network.classes_.tolist() == [0, 2, 9]
    assert_array_equal(network.scaling_["mean"], mean)
    assert_array_equal(network.predict(X), previous)
    network.set_params(learning_rate=None, max_epochs=6).fit(X, y)
    assert np.mean(network.predict(X[y == 2]) == 2) > 0.8
    with pytest.raises(ValueError, match="warm_start=True requires the fitted width=4"):
        network.set_params(width=5).fit(X, y)


def test_augment_intensity_is_consistent_across_planes(balls):
    X, _ = balls
    layout = PatchNetworkLayout(THREE_PLANES, 1, 2, 5, 3, 2, (), "relu", None)
    rng = np.random.default_rng(0)
    inputs, _ = VoxelSource(X, np.arange(len(X)), layout).draw_batch(rng, 20, None)
    previous = inputs.windows[0].copy()
    scaling = {"mean": np.float32([100]), "deviation": np.float32([10])}
    augment_intensity(rng, inputs, Augmentation(1, noise=0), scaling)
    assert np.abs(inputs.windows[0] - previous).mean() > 0.5
    for windows in inputs.windows[1:]:
        assert_allclose(windows[:, 0, 2, 2], inputs.windows[0][:, 0, 2, 2], rtol=1e-5)


@pytest.mark.parametrize("network", [PatchCNN, TriplanarCNN, SCCNN])
def test_add_shared_docstring_lists_all_parameters(network):
    documented = [parameter.name for parameter in ClassDoc(network)["Parameters"]]
    assert sorted(documented) == sorted(network().get_params())


def test_patch_cnn_volume_layer_shapes(balls):
    network = PatchCNN(plane="volume", patch_size=14, **ONE_STEP).fit(*balls)
    assert [shape[1:] for shape in network.layer_shapes_] == [(s,) * 3 for s in (12, 6, 4, 2)]


def test_patch_cnn_prasoon_learns_and_penalizes_only_softmax(discs):
    X, y = discs
    small = {"patch_size": 12, "kernel_size": 3, "width": 2, "batch_size": 200}
    network = PatchCNN(**THESIS_SETTINGS | small, max_epochs=1, steps_per_epoch=6, random_state=0)
    assert network.fit(X, y).score(X, y) > np.mean(y == 0) + 0.08
    networks = [
        clone(network).set_params(softmax_decay=decay, optimizer="adam", learning_rate=1e-12)
        for decay in (0, 4)
    ]
    unpenalized, penalized = (n.fit(X, y).history_[0]["train_loss"] for n in networks)
    assert penalized - unpenalized == pytest.approx(
        2 * (networks[0].weights_["softmax0"] ** 2).sum(), 1e-3
    )


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"training": "patches"},
        {"optimizer": "adam", "learning_rate": 0.01},
        {"whitening": "filter", "patch_size": 20, "steps_per_epoch": 25},
    ],
)
def test_patch_cnn_learns_multiple_classes(discs, params):
    X, y = discs
    train = X.groups < 3
    network = PatchCNN(**SMALL_NETWORK | params, max_epochs=8).fit(X[train], y[train])
    assert network.training_ == params.get("training", "blocks")
    assert network.score(X[~train], y[~train]) > 0.94
    assert network.classes_.tolist() == [0, 2, 9]


@pytest.mark.parametrize("network", [TriplanarCNN(), PatchCNN(), PatchCNN(plane="volume")])
def test_cnn_fit_learns_in_3d(balls, network):
    X, y = balls
    network = (
        clone(network).set_params(**SMALL_NETWORK, max_epochs=2, steps_per_epoch=100).fit(X, y)
    )
    assert np.mean((network.predict(X) == y)[y > 0]) > 0.6


def test_patch_cnn_sparse_rows_train_as_patches(discs):
    X, y = discs
    assert PatchCNN(**SMALL_NETWORK, **ONE_STEP).fit(X[::101], y[::101]).training_ == "patches"


def test_patch_cnn_auto_patch_size_follows_structure_size(blobs, make_voxel_table):
    sizes = [
        PatchCNN(**ONE_STEP).fit(*make_voxel_table(*blobs(1, (size, size)))).layout_["patch_size"]
        for size in (24, 70, 180)
    ]
    assert sizes == [16, 38, 82]


def test_triplanar_cnn_is_reproducible_picklable_and_preserves_torch_rng(balls):
    X, y = balls
    state = torch.get_rng_state()
    first, second, other = (
        TriplanarCNN(**SMALL_NETWORK | {"random_state": seed}, max_epochs=1).fit(X, y)
        for seed in (0, 0, 1)
    )
    assert torch.equal(state, torch.get_rng_state())
    pickled = pickle.dumps(second)
    assert b"torch" not in pickled
    assert_array_equal(first.predict_proba(X), pickle.loads(pickled).predict_proba(X))
    assert not np.allclose(first.predict_proba(X), other.predict_proba(X))


@pytest.mark.parametrize("flatten", [False, True])
def test_triplanar_cnn_extracted_patches_match_voxels(balls, flatten):
    X, y = balls[0][::9], balls[1][::9]
    network = TriplanarCNN(**SMALL_NETWORK, max_epochs=1, training="patches", augment=False)
    pipeline = make_pipeline(PatchExtractor(12, flatten=flatten), clone(network)).fit(X, y)
    assert_allclose(pipeline.predict_proba(X), network.fit(X, y).predict_proba(X), atol=5e-3)
    with pytest.raises(ValueError, match="put the same PatchExtractor first"):
        pipeline[-1].predict(X)


def test_patch_cnn_patch_whitening_matches_zca_whitener(discs):
    X, y = discs
    network = PatchCNN(**SMALL_NETWORK, max_epochs=1, whitening="patch").fit(X, y)
    patches = PatchExtractor(12).fit_transform(X)
    whitened = ZCAWhitener().fit_transform(patches)
    expected = network.predict_proba(X)
    network.layout_["whitening"] = None
    network.scaling_ = {"mean": np.zeros(1, "f4"), "deviation": np.ones(1, "f4")}
    assert_allclose(network.predict_proba(whitened), expected, atol=1e-3)


def test_patch_cnn_in_grid_search(discs):
    search = GridSearchCV(PatchCNN(**SMALL_NETWORK), {"max_epochs": [1, 6]}, cv=ImageKFold(2)).fit(
        *discs
    )
    assert search.best_params_ == {"max_epochs": 6}


def test_triplanar_cnn_memory_per_row_excludes_patches():
    image = Voxels.from_image(np.random.default_rng(0).normal(size=(64, 64, 64)))

    def measure_peak_memory(n_rows):
        X, y = image[:n_rows], np.arange(n_rows) % 2
        tracemalloc.start()
        TriplanarCNN(patch_size=28, training="patches", **ONE_STEP).fit(X, y)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    measure_peak_memory(300)
    assert (
        measure_peak_memory(250_000) - measure_peak_memory(50_000)
    ) / 200_000 < 100  # A row's patches take 9,408 bytes.


def test_patch_cnn_early_stopping_holds_out_images_and_restores_best_weights(discs):
    X, y = discs
    y = np.where(X.groups % 2, y > 0, y == 0)[X.groups < 2]  # The held-out image disagrees.
    X = X[X.groups < 2]
    params = SMALL_NETWORK | {"schedule": "constant", "early_stopping": True, "n_iter_no_change": 2}
    network = PatchCNN(**params).fit(X, y)
    best = np.argmin([epoch["valid_loss"] for epoch in network.history_]) + 1
    assert len(network.history_) == best + 2
    shorter = PatchCNN(**params, max_epochs=int(best)).fit(X, y)
    assert_array_equal(network.predict_proba(X), shorter.predict_proba(X))


def test_patch_cnn_runs_skorch_callbacks(discs):
    class LearningRateRecorder(Callback):
        def on_epoch_begin(self, net, **kwargs):
            net.history.record("rate", net.optimizer_.param_groups[0]["lr"])

    callbacks = [
        ("accuracy", EpochScoring("accuracy", lower_is_better=False, name="accuracy")),
        LRScheduler("StepLR", step_size=1, gamma=0.5),
        EarlyStopping(patience=3, threshold=10, threshold_mode="abs"),
        LearningRateRecorder(),
    ]
    history = (
        PatchCNN(**SMALL_NETWORK, callbacks=callbacks, schedule="constant").fit(*discs).history_
    )
    assert len(history) == 4
    assert history[1]["rate"] == history[0]["rate"] / 2
    assert 0.7 < history[-1]["accuracy"] <= 1


def test_patch_cnn_propagates_keyboard_interrupt(discs, monkeypatch):
    draw_batch = VoxelSource.draw_batch

    def raise_interrupt(self, rng, size, augment):
        if augment:
            raise KeyboardInterrupt
        return draw_batch(self, rng, size, augment)

    monkeypatch.setattr(VoxelSource, "draw_batch", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        PatchCNN(**SMALL_NETWORK).fit(*discs)


@pytest.mark.parametrize(
    "params",
    [
        {"patch_size": 2},
        {"patch_size": "large"},
        {"width": 0},
        {"max_poolings": -1},
        {"n_jobs": 0},
        {"augmentation": Augmentation(zoom=-1)},
        {"hidden_layer_sizes": 4},
        {"activation": "gelu"},
        {"optimizer": "sgd"},
        {"learning_rate": 0},
        {"learning_rate": 1e20},
        {"softmax_decay": np.nan},
        {"validation_fraction": 1},
        {"training": "blocks", "whitening": "patch"},
        {"device": "abacus"},
        {"beta": -1},
        {"neighborhood_size": 4},
        {"divergence": "l2"},
    ],
)
def test_sccnn_rejects_invalid_parameters(discs, params):
    with pytest.raises(ValueError, match=next(iter(params))):
        SCCNN(**{"beta": 0} | params).fit(*discs)


def test_patch_cnn_rejects_invalid_input(discs, balls):
    network = PatchCNN(**SMALL_NETWORK, **ONE_STEP).fit(*discs)
    with pytest.raises(ValueError, match="training images were 2D"):
        network.predict(balls[0])
    with pytest.raises(ValueError, match="NaN"):
        network.predict(Voxels.from_image(np.full((3, 3), np.nan)))
    with pytest.raises(ValueError, match=r"n_channels, 12, 12"):
        network.predict(np.zeros((2, 24, 24)))
    with pytest.raises(ValueError, match="1 channel"):
        network.predict(np.zeros((2, 3, 12, 12)))
    with pytest.raises(ValueError, match="inconsistent"):
        network.fit(discs[0], discs[1][1:])


def test_make_segmenter_sccnn_does_not_import_torch():
    code = (
        "import sys, sksegment; sksegment.make_segmenter('sccnn'); sksegment.PatchExtractor();"
        "sksegment.MarkovRandomField(); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


class TablePatchCNN(PatchCNN):
    """With patches of one voxel, any table is valid input, so scikit-learn's checks apply."""

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = True
        return tags


@parametrize_with_checks(
    [
        TablePatchCNN(
            patch_size=1, kernel_size=1, max_epochs=1, steps_per_epoch=20, learning_rate=0.03
        )
    ],
    expected_failed_checks=lambda estimator: {
        "check_sample_weight_equivalence_on_dense_data": "Repeated rows change the random batches."
    },
)
def test_patch_cnn_sklearn_checks(estimator, check):
    check(estimator)
