import numpy as np
import pytest
from imblearn.pipeline import make_pipeline as make_imbalanced_pipeline
from imblearn.under_sampling import RandomUnderSampler
from scipy.stats import norm
from sklearn.ensemble import AdaBoostClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline

from sksegment import (
    DropStrayParts,
    FillHoles,
    Image,
    MarkovRandomField,
    Segmenter,
    VoxelFeatureExtractor,
    VoxelSampler,
    make_segmenter,
    sample_voxels,
)
from sksegment.metrics import mean_dice


def make_linear_segmenter(classifier=None, **params):
    features = VoxelFeatureExtractor([1], ["intensity", "smoothed"])
    rows = make_pipeline(features, LogisticRegression() if classifier is None else classifier)
    return Segmenter(rows, **{"random_state": 0} | params)


@pytest.mark.parametrize("values", [(255,), (200, 600), (70_000, 3)])
@pytest.mark.parametrize("shape", [(20, 22, 18), (40, 36)])
def test_predict_preserves_label_values(blobs, shape, values):
    images, labels = blobs(4, shape, values=(1, 2)[: len(values)])
    labels = [np.array([0, *values])[mask.array] for mask in labels]
    segmenter = make_linear_segmenter().fit(images[:3], labels[:3])
    assert set(segmenter.predict(images[3:])[0].array.ravel()) == {0, *values}
    assert segmenter.score(images[3:], labels[3:]) > 0.95
    assert min(segmenter.validation_dice_.values()) > 0.9


def test_predict_image_is_independent_of_tile_size(blobs):
    images, labels = blobs(3, values=(1, 2))
    segmenter = make_segmenter("perceptron").fit(images[:2], labels[:2])
    mask, scores = segmenter.predict_image(images[2], probabilities=True)
    for size in (300, 2000):
        segmenter.sampler_.set_params(tile_size=size)
        tiled_mask, tiled_scores = segmenter.predict_image(images[2], probabilities=True)
        np.testing.assert_array_equal(tiled_mask.array, mask.array)
        np.testing.assert_allclose(tiled_scores.array, scores.array, atol=1e-5)


@pytest.mark.parametrize(("shape", "spacing"), [((40, 44, 36), 0.5), ((20, 22, 6), (1, 1, 3))])
def test_predict_image_returns_original_grid(blobs, shape, spacing):
    segmenter = make_linear_segmenter().fit(*blobs(3))
    images, labels = blobs(1, shape, spacing=spacing, seed=1)
    mask, scores = segmenter.predict_image(images[0], probabilities=True)
    assert (mask.shape, mask.spacing) == (shape, images[0].spacing)
    np.testing.assert_array_equal(mask.array, scores.array.argmax(axis=-1))
    assert segmenter.score(images, labels) > 0.85


def test_fit_accepts_arrays_with_channels(blobs):
    images, labels = blobs(3, (30, 30))
    arrays = [np.stack([np.ones(image.shape), image.array]) for image in images]
    masks = [mask.array for mask in labels]
    assert (
        make_linear_segmenter(channel_axis=0)
        .fit(arrays[:2], masks[:2])
        .score(arrays[2:], masks[2:])
        > 0.95
    )


def test_fit_accepts_single_scribbled_image(blobs):
    images, labels = blobs(2, (40, 40))
    scribbles = np.zeros((40, 40), dtype=int)
    scribbles[12], scribbles[:, 30] = labels[0].array[12] + 1, 1
    segmenter = make_linear_segmenter(ignore_label=0).fit(images[:1], [scribbles])
    assert segmenter.classes_.tolist() == [0, 1]
    assert segmenter.validation_dice_ == {}
    assert segmenter.score(images[1:], [labels[1].array + 1]) > 0.9
    assert mean_dice(labels[1:], segmenter.predict(images[1:])) > 0.9


def test_fit_accepts_empty_ignored_and_partial_labels(blobs):
    images, labels = blobs(3, (30, 30), values=(1, 2))
    partial, empty = blobs(1, (30, 30)), blobs(1, (30, 30), values=())
    training = [images[0], images[1], *partial[0], *empty[0]]
    masks = [labels[0], np.full((30, 30), 9), *partial[1], *empty[1]]
    segmenter = make_linear_segmenter(ignore_label=9, postprocess="auto").fit(training, masks)
    assert segmenter.score(images[2:], labels[2:]) > 0.7


def test_segmenter_tune_threshold_corrects_sampling_bias():
    rng = np.random.default_rng(0)
    labels = [rng.random((150, 150)) < 0.01 for _ in range(6)]
    images = [mask * 2.5 + rng.normal(size=mask.shape) for mask in labels]
    tuned, untuned = (
        make_linear_segmenter(tune_threshold=tune)
        .fit(images[:4], labels[:4])
        .score(images[4:], labels[4:])
        for tune in (True, False)
    )
    # The best threshold on the true model: 1% of voxels, 2.5 deviations brighter.
    thresholds = np.linspace(0, 5, 100)
    true_positives, false_positives = 0.01 * norm.sf(thresholds - 2.5), 0.99 * norm.sf(thresholds)
    assert (
        untuned + 0.05
        < tuned
        == pytest.approx(
            max(2 * true_positives / (0.01 + true_positives + false_positives)), abs=0.04
        )
    )


@pytest.mark.parametrize(
    "classifier", [RidgeClassifier(), RandomForestClassifier(5), AdaBoostClassifier(n_estimators=5)]
)
def test_segmenter_is_reproducible_with_any_classifier(blobs, classifier):
    images, labels = blobs(3, (30, 30))
    first, second = (
        make_linear_segmenter(classifier).fit(images[:2], labels[:2]) for _ in range(2)
    )
    assert first.score(images[2:], labels[2:]) > 0.9
    np.testing.assert_array_equal(*(s.predict_proba(images[2:])[0].array for s in (first, second)))


def test_segmenter_accepts_imbalanced_learn_pipeline(blobs):
    images, labels = blobs(3, (30, 30))
    rows = make_imbalanced_pipeline(
        VoxelFeatureExtractor([1]), RandomUnderSampler(), RandomForestClassifier(10)
    )
    segmenter = Segmenter(rows, random_state=0).fit(images[:2], labels[:2])
    counts = segmenter.estimator_[1].sampling_strategy_
    assert counts == {0: sum(mask.array.sum() for mask in labels[:2])}
    assert segmenter.score(images[2:], labels[2:]) > 0.85


def test_segmenter_in_grid_search_with_different_sizes(blobs):
    images, labels = zip(
        *(next(zip(*blobs(1, (30 + k, 30), seed=k), strict=True)) for k in range(4)), strict=True
    )
    grid = {"estimator__voxelfeatureextractor__features": [["position"], ["smoothed"]]}
    search = GridSearchCV(make_linear_segmenter(), grid, cv=2).fit(list(images), list(labels))
    assert list(search.best_params_.values()) == [["smoothed"]]
    masks = cross_val_predict(make_linear_segmenter(), list(images), list(labels), cv=2)
    assert [mask.shape for mask in masks] == [image.shape for image in images]


def test_fit_rows_routes_requested_metadata(blobs):
    class Spy(LogisticRegression):
        def fit(self, X, y, groups=None, neighbor_labels=None):
            self.seen_ = y, groups, neighbor_labels
            return super().fit(X, y)

        __metadata_request__fit = {"groups": True, "neighbor_labels": True}  # noqa: RUF012

    images, labels = blobs(3, (30, 30), values=(7,))
    y, groups, neighbors = make_linear_segmenter(Spy()).fit(images, labels).estimator_[-1].seen_
    X, *expected = sample_voxels(images, labels, neighborhood_size=3, random_state=0)
    np.testing.assert_equal([y, groups, neighbors], expected)
    for row in range(0, len(y), 13):
        i, j = X.coordinates[row]
        window = np.pad(labels[groups[row]].array, 1, "edge")[i : i + 3, j : j + 3]
        assert neighbors[row].tolist() == window.ravel().tolist()


def test_segmenter_resolves_postprocessor_names(blobs):
    images, labels = blobs(3, (40, 40))
    images[2].array[34:37, 34:37] += 50
    for steps, expected in [(None, True), (["largest_component", "fill_holes"], False)]:
        segmenter = make_linear_segmenter(postprocess=steps).fit(images[:2], labels[:2])
        assert segmenter.predict(images[2:])[0].array[35, 35] == expected


def test_summary_describes_settings_in_words(blobs):
    steps = [DropStrayParts({1: 12.5, 2: 0}, {1: 0.9}), FillHoles([2]), MarkovRandomField(0.5)]
    segmenter = make_linear_segmenter(LogisticRegression(C=2, fit_intercept=False))
    segmenter.set_params(postprocess=steps).fit(*blobs(2, (20, 20), values=(1, 2)))
    assert [text for _, text in segmenter.summary()[3:]] == [
        "voxel feature extractor with scales 1; features intensity, smoothed",
        "logistic regression with C 2; fit intercept off",
        "voxel sampler",
        "remove components: class 1 below 12.5 mm² or confidence 0.9",
        "fill holes in class 2",
        "markov random field with strength 0.5",
    ]


@pytest.mark.filterwarnings("ignore:.*(Not annotated|Learnt as absent)")
def test_sample_voxels_applies_label_names_and_missing_labels(blobs):
    images, labels = blobs(3, (20, 20), values=(1, 2))
    names = {1: "Bright", 2: "Dark"}
    _, y, _ = sample_voxels(images, labels, label_names=names, structures=["Dark"])
    assert np.count_nonzero(y) == sum(np.count_nonzero(mask.array == 2) for mask in labels)
    labels[0].array[labels[0].array == 2] = 0
    _, y, groups = sample_voxels(images, labels, missing_labels="absent")
    assert set(groups[y == 2]) == {1, 2}
    with pytest.raises(ValueError, match="not annotated in every case"):
        sample_voxels(images, labels, missing_labels="unannotated")


def test_predict_accepts_image_smaller_than_filters(blobs):
    segmenter = make_segmenter("perceptron").fit(*blobs(2, (20, 20)))
    with pytest.warns(UserWarning, match="specifies no spacing"):
        assert segmenter.predict([Image(np.eye(2)[:1])], check_input=False)[0].shape == (1, 2)


@pytest.mark.parametrize(
    ("labels", "params", "message"),
    [
        (np.zeros((9, 9), int), {}, "at least one structure"),
        (-np.eye(9, dtype=int), {}, "ignore_label"),
        (np.eye(9, dtype=int), {"postprocess": "smooth"}, "largest_component"),
        (np.eye(9, dtype=int), {"ignore_label": 9, "label_threshold": 1}, "not both"),
        (np.eye(9, dtype=int), {"validation_fraction": 2}, "validation_fraction"),
        (np.eye(9, dtype=int), {"sampler": VoxelSampler(max_rows=0)}, "max_rows"),
    ],
)
def test_fit_rejects_invalid_input(labels, params, message):
    with pytest.raises(ValueError, match=message):
        make_linear_segmenter(**params).fit([np.eye(9)], [labels])
