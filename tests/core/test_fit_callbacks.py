"""scikit-learn's ``set_callbacks``, and the progress reporters that it is built on."""

from threading import Event

import pytest
from sklearn.callback import ProgressBar, ScoringMonitor
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from sksegment import (
    ImageKFold,
    PatchCNN,
    PerceptronClassifier,
    Segmenter,
    UNetSegmenter,
    VoxelFeatureExtractor,
    load_model,
    sample_voxels,
    save_model,
)
from sksegment.core import Cancelled, progress, report_progress, watch_progress
from sksegment.metrics import get_scorer

FAST = {"patch_size": 5, "max_epochs": 3, "steps_per_epoch": 4, "random_state": 0}


class TaskRecorder:
    """Records the hooks, and stops training at the end of the epoch `last_epoch`."""

    def __init__(self, last_epoch=None):
        self.last_epoch = last_epoch
        self.events = []

    def setup(self, estimator, context):
        self.events.append("setup")

    def teardown(self, estimator, context):
        self.events.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        self.events.append(f"begin {context.task_name}")

    def on_fit_task_end(self, estimator, context):
        self.events.append(f"end {context.task_name}")
        return context.task_name == "epoch" and context.task_id == self.last_epoch


@pytest.fixture(scope="module")
def rows(blobs):
    return sample_voxels(*blobs(2, (16, 18)))[:2]


def test_progress_reaches_all_reporters():
    events = []

    def record_items(items, description):
        events.append((description, len(items)))
        yield from items
        events.append("end")

    with report_progress(record_items), watch_progress(lambda *args: events.append(args)):
        assert list(progress("a", "Reading")) == ["a"]
    assert events == [("Reading", 1), ("Reading", 0, 1), "end", ("Reading", 1, 1)]


def test_patch_cnn_set_callbacks_stops_after_epoch(rows):
    recorder = TaskRecorder(last_epoch=1)
    network = PatchCNN(**FAST).set_callbacks(recorder).fit(*rows)
    assert len(network.history_) == 2
    assert recorder.events == [
        *("setup", "begin fit", "begin Training the network"),
        *("begin epoch", "end epoch") * 2,
        *("end Training the network", "end fit", "teardown"),
    ]


def test_patch_cnn_scoring_monitor_scores_each_epoch(rows):
    monitor = ScoringMonitor(scoring="neg_log_loss")
    PatchCNN(schedule="constant", **FAST).set_callbacks(monitor).fit(*rows)
    scores = [row["neg_log_loss"] for row in monitor.get_logs().data if row["task_name"] == "epoch"]
    shorter = ScoringMonitor(scoring="neg_log_loss")
    PatchCNN(schedule="constant", **FAST | {"max_epochs": 2}).set_callbacks(shorter).fit(*rows)
    assert len(set(scores)) == 3
    assert scores[1] == shorter.get_logs().data[0]["neg_log_loss"]


def test_perceptron_set_callbacks_bounds_task_count():
    recorder = TaskRecorder()
    PerceptronClassifier((2,)).set_callbacks(recorder).fit([[0], [1]], [0, 1])
    assert 50 < recorder.events.count("begin step") == recorder.events.count("end step") <= 100


def test_grid_search_propagates_progress_bar(rows, capsys):
    search = GridSearchCV(PatchCNN(**FAST), {"width": [2]}, cv=ImageKFold(2))
    search.set_callbacks(ProgressBar()).fit(*rows)
    assert "PatchCNN - Training the network" in capsys.readouterr().out


def test_segmenter_set_callbacks_covers_nested_loops(blobs, tmp_path):
    images, labels = blobs(2, (16, 18))
    recorder, cancel = TaskRecorder(), Event()
    segmenter = Segmenter(PatchCNN(**FAST), refit=False).set_callbacks(recorder)
    save_model(segmenter.fit(images, labels), tmp_path / "a.model")
    assert recorder.events.count("end epoch") == 3
    assert "end Reading" in recorder.events
    load_model(tmp_path / "a.model").predict(images, quality=False)
    cancel.set()
    with watch_progress(cancel=cancel), pytest.raises(Cancelled):
        segmenter.fit(images, labels)
    assert recorder.events.count("teardown") == 2


def test_segmenter_scoring_monitor_scores_fitted_model(blobs):
    images, labels = blobs(2, (16, 18))
    monitor = ScoringMonitor(scoring={"dice": get_scorer("dice")})
    pipeline = make_pipeline(VoxelFeatureExtractor(features=["intensity"]), GaussianNB())
    segmenter = Segmenter(pipeline).set_callbacks(monitor).fit(images, labels)
    scores = [row["dice"] for row in monitor.get_logs().data]
    assert scores == [segmenter.score(images, labels)]


def test_unet_segmenter_set_callbacks_stops_after_epoch(blobs):
    recorder = TaskRecorder(last_epoch=1)
    segmenter = UNetSegmenter(widths=(4, 8), mirror_axes=(), effort=0.05, random_state=0)
    segmenter.set_callbacks(recorder).fit(*blobs(2, (16, 18)))
    assert len(segmenter.history_) == recorder.events.count("end epoch") == 2
