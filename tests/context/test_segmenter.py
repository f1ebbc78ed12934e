import numpy as np
import pytest
from scipy import ndimage
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from sksegment import (
    AutoContextSegmenter,
    Image,
    ImagePreprocessor,
    Segmenter,
    VoxelFeatureExtractor,
    Voxels,
    testing,
)
from sksegment.segmenter import fit_with_held_out


def make_pass(features, classifier=None, **params):
    rows = make_pipeline(VoxelFeatureExtractor([2], features), classifier or LogisticRegression())
    return Segmenter(rows, **params)


@pytest.mark.parametrize("ndim", [2, 3])
def test_auto_context_segmenter_contract(ndim):
    coarse = make_pass(["intensity"], preprocessor=ImagePreprocessor(coarsening=2))
    fine = make_pass(["intensity", "smoothed"], postprocess="auto")
    testing.check_segmenter(AutoContextSegmenter(coarse, fine, n_passes=3, cv=2), ndim, 0.9)


def test_auto_context_segmenter_finds_structure_from_its_neighbor():
    rng, images, labels = np.random.default_rng(0), [], []
    for row, column in rng.integers(8, 32, (8, 2)):
        distance = np.hypot(*(np.indices((40, 40)) - [[[row]], [[column]]]))
        labels.append((distance < 7).astype(int) + (distance < 4))
        images.append(rng.normal(size=(40, 40)) + 8 * (distance < 4))
    passes = make_pass(["intensity"]), make_pass(["intensity", "smoothed"])
    one, two = (
        AutoContextSegmenter(*passes, n_passes=n, random_state=0)
        .fit(images[:6], labels[:6])
        .score(images[6:], labels[6:])
        for n in (1, 2)
    )
    assert one < 0.65 < 0.9 < two


def test_fit_trains_later_passes_out_of_fold():
    rng = np.random.default_rng(0)
    images, labels = list(rng.normal(size=(4, 20, 20))), list(rng.integers(2, size=(4, 20, 20)))
    memorizer = make_pass(["intensity"], KNeighborsClassifier(1))
    model = AutoContextSegmenter(memorizer, make_pass(["intensity"]), random_state=0)
    model.fit(images, labels)
    assert (
        model.passes_[0].score([model.preprocessor_.prepare(Image(i)) for i in images], labels)
        > 0.99
    )
    assert abs(model.passes_[1].estimator_[-1].coef_[0, 1]) < 0.3


def test_fit_accepts_single_labelled_image(blobs):
    (both,), (both_labels,) = blobs(1, (30, 30), values=(4, 9))
    (empty,), (empty_labels,) = blobs(1, (30, 30), values=())
    model = AutoContextSegmenter(make_pass(["intensity"]), random_state=0)
    assert model.fit([both, empty], [both_labels, empty_labels]).score([both], [both_labels]) > 0.8
    assert len(model.fit([both], [both_labels]).passes_) == 1


@pytest.mark.parametrize(
    "option", [{"ignore_label": 9}, {"missing_labels": "absent"}, {"label_names": {1: "Ball"}}]
)
def test_fit_rejects_label_option_on_pass(blobs, option):
    with pytest.raises(ValueError, match=f"Set {next(iter(option))} on AutoContextSegmenter"):
        AutoContextSegmenter(make_pass(["intensity"], **option)).fit(*blobs(2))


@pytest.mark.parametrize(("cv", "fit_count"), [(None, 3), (4, 5)])
def test_fit_with_held_out_reuses_folds_of_stage(blobs, monkeypatch, cv, fit_count):
    images, labels = blobs(4, (20, 20))
    masks = [mask.array.astype(int) for mask in labels]
    stage = make_pass(["intensity"], KNeighborsClassifier(1), tune_threshold=False)
    stage = stage if cv is None else AutoContextSegmenter(stage, n_passes=1, cv=cv)
    fits, fit = [], KNeighborsClassifier.fit
    monkeypatch.setattr(KNeighborsClassifier, "fit", lambda s, X, y: fits.append(1) or fit(s, X, y))
    probabilities = fit_with_held_out(stage, images, masks, np.arange(4), np.random.RandomState(0))
    assert len(fits) == fit_count
    assert np.mean(np.argmax([p.array for p in probabilities], axis=-1) == masks) > 0.95


def test_voxel_feature_extractor_context_features_match_scipy():
    values = np.random.default_rng(0).random((9, 12, 2))
    voxels = Voxels.from_image(Image(values, (2, 1), channel_axis=2))
    table = VoxelFeatureExtractor([2], ["centroid_offset", "gradient"], channels=[1]).fit_transform(
        voxels
    )
    offsets = (voxels.coordinates - ndimage.center_of_mass(values[..., 1] ** 2)) * (2, 1)
    np.testing.assert_allclose(table[:, :2], offsets, atol=1e-5)
    np.testing.assert_allclose(
        table[:, 3], ndimage.gaussian_filter(values[..., 1], (1, 2), (0, 1)).ravel(), atol=1e-6
    )


def test_fit_drops_pass_below_min_gain(blobs):
    images, labels = blobs(4, (30, 30))
    noisy = [image.array + np.random.default_rng(0).normal(0, 30, (30, 30)) for image in images]
    later = [make_pass(["position"]), make_pass(["smoothed"], postprocess=["fill_holes"])]
    model = AutoContextSegmenter(make_pass(["intensity"]), later, n_passes=4, min_gain=0.2, cv=2)
    model.set_params(random_state=0).fit(noisy, labels)
    assert model.kept_ == [0, 2]
    assert len(model.pass_scores_) == 4
    assert [len(step.postprocessors_) for step in model.passes_] == [0, 1]
    assert model.score(noisy, labels) > 0.85


def test_fit_predict_proba_holds_each_image_out():
    rng = np.random.default_rng(0)
    images, labels = list(rng.normal(size=(4, 20, 20))), list(rng.integers(2, size=(4, 20, 20)))
    model = AutoContextSegmenter(make_pass(["intensity"], KNeighborsClassifier(1)), n_passes=1)
    probabilities = model.fit_predict_proba(images, labels)
    assert model.score(images, labels) > 0.99
    assert np.mean(np.argmax([p.array for p in probabilities], axis=-1) == labels) < 0.6
    assert model.fit_predict_proba(images[:1], labels[:1]) is None


def test_fit_predict_proba_keeps_context_with_rare_class(blobs):
    images, labels = blobs(5, (30, 30))
    labels[0].array[:3, :3] = 3
    model = AutoContextSegmenter(make_pass(["intensity"]), random_state=0)
    probabilities = model.fit_predict_proba(images[:4], labels[:4])
    assert (len(model.passes_), model.rare_classes_) == (2, [3])
    assert [scores.n_channels for scores in probabilities] == [3] * 4
    assert np.mean((model.predict(images[4:])[0].array == 1) == labels[4].array) > 0.98
    assert model.validation_counts_[1] == 1


def test_fit_predict_proba_holds_out_whole_patients():
    rng = np.random.default_rng(0)
    images, labels = rng.normal(size=(3, 20, 20)), rng.integers(2, size=(3, 20, 20))
    rescans = images + rng.normal(0, 1e-9, images.shape)
    rescans[:, 0] = rescans[:, 0, ::-1]
    model = AutoContextSegmenter(make_pass(["intensity"], KNeighborsClassifier(1)), n_passes=1)
    model.set_params(random_state=0)

    def compute_accuracy(groups):
        probabilities = model.fit_predict_proba([*images, *rescans], [*labels, *labels], groups)
        return np.mean(np.argmax([p.array for p in probabilities], axis=-1) == [*labels, *labels])

    assert compute_accuracy([0, 1, 2] * 2) < 0.6 < compute_accuracy(None)


def test_set_params_indexes_listed_passes():
    passes = [make_pass(["position"]), make_pass(["smoothed"])]
    model = AutoContextSegmenter(make_pass(["intensity"]), passes, n_passes=3)
    name = "context_segmenter__1__estimator__logisticregression__C"
    assert model.set_params(**{name: 7}).get_params()[name] == 7
    assert [template.estimator[-1].C for template in model.templates()] == [1, 1, 7]
    with pytest.raises(ValueError, match="no such pass"):
        model.set_params(context_segmenter__2__refit=False)
