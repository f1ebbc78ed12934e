import mmap
import tempfile
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from sksegment import Image, ImagePreprocessor, Segmenter, VoxelFeatureExtractor
from sksegment.core import (
    Cancelled,
    ImageKFold,
    complete_folds,
    find_duplicates,
    hold_out_groups,
    watch_progress,
)
from sksegment.io import find_layout, write_image


@pytest.fixture
def spy_segmenter(plugin_class):
    class Spy(plugin_class):
        warm_start = False

        def _fit_training_set(self, training):
            self.training_ = training
            super()._fit_training_set(training)

    return Spy()


def test_training_set_has_unlabelled_scans_and_groups(spy_segmenter, blobs):
    images, labels = blobs(5, (20, 20))
    labels[1] = None
    training = spy_segmenter.fit(images, labels, groups=list("abcac")).training_
    assert training.groups.tolist() == [0, 1, 0, 1]
    (unlabelled,) = training.unlabelled
    np.testing.assert_array_equal(
        unlabelled.array, spy_segmenter.preprocessor_.prepare(images[1]).array
    )
    assert spy_segmenter.n_training_scans_ == 4
    assert [spy_segmenter.was_trained_on(np.asfortranarray(x.array)) for x in images[:2]] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("y", "groups", "message"),
    [
        ([None, None], None, "only None"),
        ([None], None, "2 images and 1 masks"),
        (None, "a", "groups must"),
    ],
)
def test_fit_rejects_mismatched_arguments(spy_segmenter, blobs, y, groups, message):
    images, labels = blobs(2, (20, 20))
    with pytest.raises(ValueError, match=message):
        spy_segmenter.fit(images, y or labels, groups)


def test_fit_merges_groups_of_duplicate_scans(spy_segmenter, blobs):
    images, labels = blobs(4, (20, 20))
    images[0].name = "first"
    images[2] = Image(images[0].array * 2, 1.0, name="copy")
    with pytest.warns(UserWarning, match="first = copy"):
        spy_segmenter.fit(images, labels, groups=list("abcc"))
    assert spy_segmenter.training_.groups.tolist() == [0, 1, 0, 0]


def test_find_duplicates_detects_transposed_copy_but_not_rescan(blobs):
    (scan,), _ = blobs(1)
    affine = np.array([[0, 1, 0, 0], [-1, 0, 0, 21], [0, 0, 1, 0], [0, 0, 0, 1]])
    transposed = Image(np.rint(scan.array).astype(np.int16).swapaxes(0, 1)[::-1], affine=affine)
    rescan = scan.with_array(scan.array + np.random.default_rng(1).normal(0, 3, scan.shape))
    assert find_duplicates([scan, rescan, transposed, Image(np.zeros((3, 3)))]) == [[0, 2]]


@given(st.integers(0, 10_000), st.integers(0, 6))
def test_hold_out_groups_keeps_groups_whole_and_classes_in_training(seed, count):
    rng = np.random.RandomState(seed)
    groups, present = rng.randint(6, size=10), rng.rand(10, 4) < [1, 0.8, 0.4, 0.1]
    held_out = hold_out_groups(present, groups, count, rng)
    rest = np.setdiff1d(range(10), held_out)
    assert not set(groups[held_out]) & set(groups[rest])
    assert (present[rest].any(axis=0) == present.any(axis=0)).all()
    assert len(held_out) <= count or len(set(groups[held_out])) == 1
    assert not held_out or present[held_out, 1:].any()
    for train, test in complete_folds(present, groups, 3, rng):
        assert not set(groups[train]) & set(groups[test])
        assert present[train, 1:].any()


def test_fit_keeps_patients_whole_in_inner_search(blobs):
    tested = []

    def record_groups(estimator, X, y):
        tested.append(set(X.groups.tolist()))
        return 0

    rows = make_pipeline(VoxelFeatureExtractor([1], ["intensity"]), LogisticRegression())
    search = GridSearchCV(rows, {}, scoring=record_groups, cv=ImageKFold(2))
    Segmenter(search, tune_threshold=False).fit(*blobs(4, (20, 20)), groups=list("aabb"))
    assert sorted(map(sorted, tested)) == [[0, 1], [2, 3]]


def test_fit_validation_dice_matches_final_masks(make_intensity_segmenter, blobs):
    images, labels = blobs(4, (40, 40), values=(1, 2))
    model = make_intensity_segmenter(
        preprocessor=ImagePreprocessor(coarsening=3), postprocess="auto", refit=False
    )
    model.set_params(validation_fraction=0.5).fit(images, labels, groups=list("aabb"))
    pairs = zip(labels, model.predict(images), strict=True)
    dice = np.array([f1_score(a.array.ravel(), b.array.ravel(), average=None) for a, b in pairs])
    validation_dice = list(model.validation_dice_.values())
    assert any(
        np.allclose(validation_dice, dice[half, 1:].mean(axis=0)) for half in ([0, 1], [2, 3])
    )
    assert max(validation_dice) < 0.99
    assert (model.validation_counts_, model.n_validation_scans_) == ({1: 2, 2: 2}, 2)


def test_training_set_is_memory_mapped_from_unnamed_files(
    spy_segmenter, blobs, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    training = spy_segmenter.fit(*blobs(2, (20, 20))).training_
    for array in (training.images[0].array, training.labels[0]):
        while isinstance(array, np.ndarray):
            array = array.base
        assert isinstance(array, mmap.mmap)
    assert not list(tmp_path.iterdir())


def test_fit_cancelled_reports_progress_and_restores_state(make_intensity_segmenter, blobs):
    model = make_intensity_segmenter().fit(*blobs(3, (20, 20)))
    before, cancel, steps = dict(vars(model)), threading.Event(), []

    def record_progress(description, done, total):
        steps.append((description, done, total))
        if description.startswith("Scoring"):
            cancel.set()

    with watch_progress(record_progress, cancel), pytest.raises(Cancelled):
        model.fit(*blobs(3, (20, 20), values=(5, 6)))
    assert steps[:4] == [("Reading", done, 3) for done in range(4)]
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[name] is value for name, value in before.items())


def test_fit_warm_start_keeps_preprocessor_and_holds_out_new_scans(spy_segmenter, blobs):
    images, labels = blobs(2, (20, 20))
    spy_segmenter.fit(images, labels).warm_start = True
    assert spy_segmenter.training_.previous_classes is None
    del spy_segmenter.training_
    more_images, more_labels = blobs(2, (40, 40), values=(1, 7), spacing=0.5, seed=1)
    training = spy_segmenter.fit(images + more_images, labels + more_labels).training_
    assert spy_segmenter.preprocessor_.spacing_ == (1, 1)
    assert (training.previous_classes.tolist(), spy_segmenter.classes_.tolist()) == (
        [0, 1],
        [0, 1, 7],
    )
    assert training.hold_out(4, np.random.RandomState(0)) in ([2], [3])
    assert spy_segmenter.n_training_scans_ == 4


def test_fit_warm_start_reuses_classifier(make_intensity_segmenter, blobs):
    images, labels = blobs(3, (20, 20))
    model = make_intensity_segmenter(LogisticRegression(), tune_threshold=False).fit(images, labels)
    assert model.estimator_[-1].n_iter_ > 3
    model.set_params(warm_start=True).fit(images, labels)
    assert model.estimator_[-1].n_iter_ <= 1


def test_fit_warm_start_rejects_unsupported_classifier(make_intensity_segmenter, blobs):
    model = make_intensity_segmenter(RandomForestClassifier(2), warm_start=True).fit(
        *blobs(2, (20, 20))
    )
    with pytest.raises(ValueError, match="not supported for estimator=RandomForestClassifier"):
        model.fit(*blobs(2, (20, 20), seed=1))


def test_fit_reorders_named_channels(make_intensity_segmenter, blobs):
    images, labels = blobs(3, (20, 20))

    def make_scan(case, names):
        planes = {"t1": images[case].array, "t2": -images[case].array, "pd": images[case].array}
        array = np.stack([planes[name.lower()] for name in names])
        return Image(array, 1.0, channel_axis=0, channel_names=names)

    model = make_intensity_segmenter().fit(
        [make_scan(0, ["t1", "t2"]), make_scan(1, ["t2", "t1"])], labels[:2]
    )
    assert model.channel_names_ == ("t1", "t2")
    assert model.score([make_scan(2, ["T2", "T1"])], labels[2:]) > 0.9
    with pytest.raises(ValueError, match="channels t1, pd, but the training scans have t1, t2"):
        model.predict([make_scan(2, ["t1", "pd"])])


def test_predict_rejects_blank_scan_if_check_input(make_intensity_segmenter, blobs):
    model = make_intensity_segmenter().fit(*blobs(3, (20, 20)))
    blank = Image(np.zeros((20, 20)), 1.0)
    with pytest.raises(ValueError, match="blank"):
        model.predict([blank])
    assert not model.predict([blank], check_input=False)[0].array.any()


def test_fit_rejects_scribbles_without_background(make_intensity_segmenter, blobs):
    images, labels = blobs(2, (20, 20), values=(1, 2))
    strokes = [np.where(mask.array == 0, 255, mask.array) for mask in labels]
    with pytest.raises(ValueError, match="no background"):
        make_intensity_segmenter(ignore_label=255, label_names={1: "Bright", 2: "Dark"}).fit(
            images, strokes
        )


def test_predict_rejects_nan_probabilities(plugin_class, blobs):
    class Broken(plugin_class):
        def _predict_prepared(self, image):
            return np.full((*image.shape, 2), np.nan)

    images, labels = blobs(2, (20, 20))
    with pytest.raises(ValueError, match="NaN probabilities"):
        Broken().fit(images, labels).predict(images)


def test_fit_omits_named_structure_without_voxels(make_intensity_segmenter, blobs):
    model = make_intensity_segmenter(label_names={1: "Bright", 2: "Dark"}).fit(*blobs(2, (20, 20)))
    assert model.label_names_ == {1: "Bright"}


def test_fit_predict_and_score_accept_layout_and_dict(make_intensity_segmenter, blobs, tmp_path):
    images, labels = blobs(3, (20, 20))
    for name, image, mask in zip("abc", images, labels, strict=True):
        write_image(image, tmp_path / f"images/{name}.nii")
        write_image(mask, tmp_path / f"labels/{name}.nii")
    layout = find_layout(tmp_path / "images", tmp_path / "labels")
    by_name = dict(zip("abc", images, strict=True))
    expected = make_intensity_segmenter().fit(images, labels)
    for inputs in ([layout], [by_name, labels]):
        model = make_intensity_segmenter().fit(*inputs)
        assert model.score(*inputs) == expected.score(images, labels) > 0.9
        np.testing.assert_array_equal(
            model.predict_proba(inputs[0])[2].array, expected.predict_proba(images)[2].array
        )
