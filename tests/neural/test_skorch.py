"""skorch's idioms on the patch networks."""

import pickle

import numpy as np
import pytest
import skorch
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import rel_entr
from sklearn.base import clone
from sklearn.metrics import log_loss, recall_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from skorch.callbacks import (
    BatchScoring,
    Callback,
    Checkpoint,
    EarlyStopping,
    Freezer,
    LRScheduler,
    ProgressBar,
)
from torch import nn

from sksegment import (
    SCCNN,
    ImageKFold,
    PatchCNN,
    PatchExtractor,
    TriplanarCNN,
    load_model,
    plugins,
    save_model,
)
from sksegment.neural import ContextLoss

FAST = {"patch_size": 5, "max_epochs": 2, "steps_per_epoch": 5, "random_state": 0}
#: One step on all the rows that leaves the weights as they are, so its loss has a formula.
FULL_BATCH = FAST | {
    "max_epochs": 1,
    "steps_per_epoch": 1,
    "batch_size": 10_000,
    "training": "patches",
    "augment": False,
    "learning_rate": 1e-12,
}


class SmallModule(nn.Module):
    def __init__(self, in_channels, n_classes, n_maps=4, dropout=0.1, output=nn.Identity):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(in_channels, n_maps, 3),
            nn.BatchNorm2d(n_maps),
            nn.ReLU(),
            nn.Flatten(),
            nn.Dropout(dropout),
            nn.LazyLinear(n_classes),
            output(),
        )

    def forward(self, patches):
        return self.layers(patches)


class TrainerRecorder(Callback):
    def on_epoch_end(self, net, **kwargs):
        self.net_ = net


def make_linear_module(n_inputs=25):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Flatten(), nn.Linear(n_inputs, 3))
    module[1].weight.data /= 100
    return module


@pytest.mark.parametrize(
    ("network_class", "rows"), [(PatchCNN, "discs"), (TriplanarCNN, "balls"), (SCCNN, "balls")]
)
@pytest.mark.parametrize("module", [None, SmallModule])
def test_cnn_module_attribute_reproduces_predict_proba(request, network_class, rows, module):
    X, y = request.getfixturevalue(rows)
    metadata = {"neighbor_labels": np.tile(y[:, None], 27)} if network_class is SCCNN else {}
    network = network_class(module=module, **FAST).fit(X, y, **metadata)
    patches = torch.from_numpy(PatchExtractor(5).fit_transform(X)).flatten(1, 2)
    expected = network.module_(patches).softmax(1).detach()
    assert_allclose(network.predict_proba(X), expected, atol=1e-5)
    assert isinstance(network.module_, module or nn.Module)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"module__output": lambda: nn.Softmax(1)},
        {"module__output": lambda: nn.Softmax(1), "criterion": nn.NLLLoss},
        {"module__output": lambda: nn.LogSoftmax(1), "criterion": nn.NLLLoss()},
    ],
)
def test_patch_cnn_custom_module_output_conventions_agree(discs, params):
    X, y = discs
    settings = FULL_BATCH | {"module": SmallModule, "module__dropout": 0.0}
    expected = PatchCNN(**settings).fit(X, y)
    network = PatchCNN(**settings, **params).fit(X, y)
    assert network.history_[0] == pytest.approx(expected.history_[0], 1e-5)
    assert_allclose(network.predict_proba(X), expected.predict_proba(X), atol=1e-5)


def test_patch_cnn_custom_module_learns_reproducibly(discs):
    X, y = discs
    state = torch.get_rng_state()
    network = PatchCNN(module=SmallModule, module__n_maps=8, **FAST | {"steps_per_epoch": 60})
    first, second = network.fit(X, y), clone(network).fit(X, y)
    assert first.score(X, y) > 0.9
    assert first.module_.layers[0].out_channels == 8
    assert_array_equal(first.predict_proba(X), pickle.loads(pickle.dumps(second)).predict_proba(X))
    assert torch.equal(state, torch.get_rng_state())
    assert_array_equal(first.set_params(module__n_maps=2).predict(X), second.predict(X))


def test_patch_cnn_module_instance_is_copied_with_weights(discs):
    module = make_linear_module()
    weight = module[1].weight.detach().clone()
    assert_allclose(PatchCNN(module=module, **FULL_BATCH).fit(*discs).weights_["1.weight"], weight)
    assert not np.allclose(PatchCNN(module=module, **FAST).fit(*discs).weights_["1.weight"], weight)
    assert torch.equal(module[1].weight, weight)


def test_patch_cnn_grid_search_tunes_prefixed_parameters(discs):
    network = PatchCNN(
        module=SmallModule,
        optimizer=torch.optim.SGD,
        callbacks=[("stop", EarlyStopping("train_loss"))],
        **FAST | {"steps_per_epoch": 20},
    )
    grid = {
        "module__n_maps": [6],
        "optimizer__lr": [1e-9, 0.05],
        "criterion__label_smoothing": [0.1],
        "callbacks__stop__patience": [3],
    }
    search = GridSearchCV(network, grid, cv=ImageKFold(2), error_score="raise").fit(*discs)
    assert search.best_params_["optimizer__lr"] == 0.05
    assert search.best_estimator_.module_.layers[0].out_channels == 6
    assert "module__n_maps=6" in repr(search.best_estimator_)


def test_patch_cnn_prefixed_parameters_are_passed_to_trainer(discs):
    recorder, stopping = TrainerRecorder(), EarlyStopping("train_loss")
    network = PatchCNN(
        optimizer=torch.optim.SGD,
        optimizer__momentum=0.8,
        optimizer__param_groups=[("softmax*", {"lr": 1e-4})],
        criterion=nn.CrossEntropyLoss,
        criterion__label_smoothing=0.2,
        callbacks=[recorder],
        **FAST,
    ).fit(*discs)
    softmax_group, other_group = recorder.net_.optimizer_.param_groups
    assert other_group["momentum"] == 0.8
    assert other_group["lr"] / softmax_group["lr"] == pytest.approx(100)
    assert recorder.net_.criterion_.label_smoothing == 0.2

    network.set_params(callbacks=[("stop", stopping)], max_epochs=9, callbacks__stop__patience=2)
    network.set_params(callbacks__stop__threshold=10).fit(*discs)
    assert len(network.history_) == 3
    assert stopping.patience == 5
    assert network.get_params()["callbacks__stop__monitor"] == "train_loss"


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"module__width": 3}, "module__width requires a module"),
        ({"module": SmallModule, "module__depth": 3}, "unexpected keyword argument 'depth'"),
        ({"module": SmallModule, "module__n_classes": 5}, r"got shape \(8, 5\)"),
        ({"module": make_linear_module(7)}, r"patches of shape \(8, 1, 5, 5\)"),
        ({"module": SmallModule, "whitening": "patch"}, "custom module, whitening"),
        ({"criterion": nn.functional.cross_entropy}, "torch.nn.Module or its class"),
        ({"criterion__beta": 0.5}, "use SCCNN"),
        ({"callbacks__stop__patience": 1}, "must name one of the callbacks"),
        ({"class_weight": {0: -1}}, "non-negative"),
    ],
)
def test_patch_cnn_rejects_invalid_components(discs, params, message):
    with pytest.raises(ValueError, match=message):
        PatchCNN(**FAST, **params).fit(*discs)


@pytest.mark.parametrize("criterion", [None, nn.CrossEntropyLoss])
def test_sccnn_weighted_loss_matches_formula(discs, criterion):
    X, y = discs
    rng = np.random.default_rng(0)
    sample_weight, neighbors = rng.random(len(y)), rng.choice([0, 2, 9], (len(y), 9))
    network = SCCNN(module=make_linear_module(), criterion=criterion, beta=0.5, **FULL_BATCH)
    network.set_params(class_weight={9: 4}).fit(X, y, None, neighbors, sample_weight=sample_weight)
    probabilities, weights = network.predict_proba(X), sample_weight * np.where(y == 9, 4, 1)
    fractions = (neighbors[..., None] == [0, 2, 9]).mean(axis=1)
    context = np.average(rel_entr(fractions, probabilities).sum(axis=1), weights=weights)
    expected = (log_loss(y, probabilities, sample_weight=weights) + 0.5 * context) / 1.5
    assert network.history_[0]["train_loss"] == pytest.approx(expected, 1e-4)


def test_patch_cnn_class_weight_raises_recall_in_block_training(discs):
    X, y = discs
    plain, balanced = (
        PatchCNN(**FAST, class_weight=weight).fit(X, y) for weight in (None, "balanced")
    )
    assert balanced.training_ == "blocks"
    recalls = [recall_score(y > 0, network.predict(X) > 0) for network in (plain, balanced)]
    assert recalls[1] > recalls[0] + 0.05


def test_sccnn_context_loss_as_criterion_matches_parameters(discs):
    X, y = discs
    neighbors = np.random.default_rng(0).choice([0, 2, 9], (len(y), 9))
    expected, *others = (
        SCCNN(**FAST, **params).fit(X, y, neighbor_labels=neighbors).history_
        for params in (
            {"beta": 2},
            {"beta": 2, "criterion": ContextLoss},
            {"beta": 0, "criterion__beta": 2},
            {"criterion": ContextLoss(2)},
        )
    )
    assert others == [expected] * 3


def test_context_loss_trains_plain_skorch_classifier():
    neighbors = np.tile([1, 1, 1, -1, 0, -1, -1, -1, -1], (8, 1))
    net = skorch.NeuralNetClassifier(
        nn.Linear(1, 2),
        criterion=ContextLoss,
        criterion__beta=2,
        optimizer=torch.optim.LBFGS,
        lr=0.5,
        train_split=None,
        verbose=0,
    )
    X = np.zeros((8, 1), np.float32)
    assert net.fit(X, neighbors).predict_proba(X)[0, 1] == pytest.approx(2 * 0.75 / 3, abs=1e-3)
    with pytest.raises(ValueError, match="needs each row's neighbours"):
        net.fit(X, neighbors[:, 4])


@pytest.mark.parametrize("module", [None, SmallModule])
def test_patch_cnn_partial_fit_continues_training(discs, module):
    X, y = discs
    network = PatchCNN(module=module, **FAST | {"steps_per_epoch": 15})
    network.partial_fit(X[y == 0], y[y == 0], classes=[0, 2, 9])
    assert network.predict_proba(X[:1]).shape == (1, 3)
    for _ in range(3):
        network.partial_fit(X, y)
    losses = network.history[:, "train_loss"]
    assert len(losses) == 8
    assert losses[-2] < losses[2] / 2
    with pytest.raises(ValueError, match="classes must include"):
        network.partial_fit(X, y, classes=[0, 2])


@pytest.mark.parametrize("module", [None, SmallModule])
def test_patch_cnn_checkpoint_restores_epoch(discs, tmp_path, module):
    X, y = discs
    checkpoint = Checkpoint(
        lambda net: len(net.history) == 2, f_pickle="net.pkl", dirname=str(tmp_path)
    )
    params = FAST | {"module": module, "schedule": "constant"}
    expected = PatchCNN(**params).fit(X, y).predict_proba(X)
    network = PatchCNN(**params | {"max_epochs": 3}, callbacks=[checkpoint, ProgressBar()])
    assert not np.allclose(network.fit(X, y).predict_proba(X), expected)
    restored = pickle.loads((tmp_path / "net.pkl").read_bytes())
    assert_array_equal(restored.predict_proba(X), expected)
    network.module_.load_state_dict(torch.load(tmp_path / "params.pt"))
    assert_array_equal(network.predict_proba(X), expected)


def test_patch_cnn_early_stopping_on_valid_acc(discs):
    X, y = discs
    scores = []

    class ScoreRecorder(Callback):
        def on_epoch_end(self, net, **kwargs):
            scores.append(net.score(X, y))

    callbacks = [
        EarlyStopping("valid_acc", 2, threshold=1, threshold_mode="abs", lower_is_better=False),
        BatchScoring("accuracy", name="batch_acc", use_caching=False),
        ScoreRecorder(),
    ]
    network = PatchCNN(**FAST | {"max_epochs": 9}, callbacks=callbacks[::-1]).fit(X, y)
    assert len(network.history_) == 3
    assert network.history[:, "valid_acc"] == pytest.approx(network.history[:, "batch_acc"])
    assert scores[-1] == network.score(X, y)


def test_patch_cnn_progress_bar_counts_batches(discs):
    bar = ProgressBar()
    PatchCNN(**FAST, early_stopping=True, callbacks=[bar]).fit(*discs)
    assert bar.pbar_.n == bar.pbar_.total == 5 + 2


def test_patch_cnn_scheduler_and_freezer_callbacks(discs):
    callbacks = [LRScheduler("StepLR", step_size=1, gamma=0.5), Freezer("1.bias")]
    module = make_linear_module()
    network = PatchCNN(module=module, callbacks=callbacks, **FAST).fit(*discs)
    assert network.history[:, "event_lr"] == [0.01, 0.005]
    assert_array_equal(network.weights_["1.bias"], module[1].bias.detach())


def test_save_model_patch_cnn_with_components(discs, tmp_path):
    X, y = discs
    network = PatchCNN(
        module=SmallModule,
        module__n_maps=3,
        criterion=nn.CrossEntropyLoss,
        criterion__weight=torch.ones(3),
        optimizer=torch.optim.SGD,
        optimizer__momentum=0.9,
        **FAST,
    )
    with pytest.raises(TypeError, match=r"PatchCNN\.module cannot be saved"):
        save_model(network.fit(X, y), tmp_path / "a.model")
    plugins.register("modules", "small", SmallModule)
    try:
        save_model(network.set_params(module="small").fit(X, y), tmp_path / "a.model")
        loaded = load_model(tmp_path / "a.model")
        assert_array_equal(loaded.predict_proba(X), network.predict_proba(X))
        assert loaded.partial_fit(X, y).optimizer == "muon"
    finally:
        plugins.unregister("modules", "small")


@pytest.mark.parametrize("hint", ["ndim", "neighbor_labels"])
def test_sccnn_flattened_patches_keep_three_planes(balls, hint):
    X, y = balls[0][::9], balls[1][::9]
    expected = make_pipeline(PatchExtractor(5), TriplanarCNN(**FAST)).fit(X, y).predict_proba(X)
    pipeline = make_pipeline(PatchExtractor(5, flatten=True), SCCNN(beta=0, **FAST))
    with pytest.raises(ValueError, match="three planes of 3D images or the channels of 2D"):
        pipeline.fit(X, y)
    if hint == "ndim":
        pipeline.set_params(sccnn__ndim=3).fit(X, y)
    else:
        pipeline.fit(X, y, sccnn__neighbor_labels=np.tile(y[:, None], 27))
    assert_array_equal(pipeline.predict_proba(X), expected)


@pytest.mark.parametrize("network", [TriplanarCNN(**FAST), SCCNN(beta=0, **FAST)])
def test_cnn_patches_of_2d_color_images_keep_one_plane(network):
    patches = np.random.default_rng(0).normal(size=(20, 1, 3, 5, 5))
    layout = network.fit(patches, np.arange(20) % 2).layout_
    assert (len(layout["planes"]), layout["n_channels"]) == (1, 3)
