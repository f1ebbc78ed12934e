import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from sksegment import (
    AutoContextSegmenter,
    Image,
    LargestComponent,
    PerceptronClassifier,
    Segmentation,
    Segmenter,
    UNetSegmenter,
    VotingSegmenter,
    VoxelFeatureExtractor,
    testing,
)
from sksegment.core import tiles
from sksegment.ensemble import _averaging
from sksegment.metrics import mean_dice
from sksegment.preprocessing import ImagePreprocessor
from sksegment.segmenter import BaseSegmenter


def make_member(classifier=None, scale=1, **params):
    features = VoxelFeatureExtractor([scale], ["intensity", "smoothed"])
    pipeline = make_pipeline(features, classifier or LinearDiscriminantAnalysis())
    return Segmenter(pipeline, **{"random_state": 0} | params)


class LookupSegmenter(BaseSegmenter):
    """Reproduce the labels of a training image, and predict background for any other."""

    ignore_label = label_threshold = structures = channel_axis = None

    def __init__(self, preprocessor=None, validates=True):
        self.preprocessor = preprocessor
        self.validates = validates

    def _fit_training_set(self, training):
        held_out = training.hold_out(int(self.validates), np.random.RandomState(0))
        cases = [
            (i.array.tobytes(), m) for i, m in zip(training.images, training.labels, strict=True)
        ]
        self.masks_ = dict(case for index, case in enumerate(cases) if index not in held_out)
        training.validate(held_out)
        self.masks_ = dict(cases)

    def _predict_prepared(self, image):
        mask = self.masks_.get(image.array.tobytes(), np.zeros(image.shape))
        return (mask[..., None] == self.classes_).astype(np.float32)


class TiledThresholdSegmenter(LookupSegmenter):
    """Threshold the intensity tile by tile, with a probability for each of many classes."""

    def _fit_training_set(self, training):
        pass

    def _predict_blocks(self, image):
        for box in tiles([slice(0, size) for size in image.shape], 2**13):
            yield box, np.eye(len(self.classes_), dtype=np.float32)[1 * (image.array[box] > 0)]


@pytest.fixture(scope="module")
def cases(blobs):
    return blobs(7, (30, 28), values=(3, 200))


@pytest.fixture(scope="module")
def mixed_ensemble(blobs):
    """Members with different spacings, of which one crops a constant border."""
    preprocessors = [
        ImagePreprocessor(),
        ImagePreprocessor(coarsening=1.7, crop_border=False),
        ImagePreprocessor(spacing=(0.8, 1.3, 1), slice_axis=2),
    ]
    members = [make_member(preprocessor=preprocessor) for preprocessor in preprocessors]
    ensemble = VotingSegmenter(members, [1, 2, 5], postprocess=None, random_state=0)
    images, labels = blobs(3, (12, 14, 10), values=(3, 200))
    scans = [Image(image.array, affine=np.eye(4)) for image in images]
    return ensemble.fit(scans, [mask.array for mask in labels])


@pytest.mark.parametrize("coarsening", [1, 2])
def test_voting_segmenter_contract(coarsening):
    other = make_member(GaussianNB(), preprocessor=ImagePreprocessor(coarsening=coarsening))
    testing.check_segmenter(VotingSegmenter([make_member(), other]), ndim=2, min_dice=0.9)


@given(
    st.permutations(range(3)),
    st.tuples(*[st.sampled_from([-1.3, -1, 0.9, 1])] * 3),
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=3, max_size=3),
    st.sampled_from([2**11, 2**21]),
)
def test_voting_segmenter_averages_members_on_different_grids(
    mixed_ensemble, blobs, order, steps, padding, tile_values
):
    (image,), _ = blobs(1, (12, 14, 10), values=(3, 200), seed=1)
    affine = np.eye(4)
    affine[:3, :3] = np.diag(steps)[:, order]
    scan = Image(np.pad(image.array, padding), affine=affine)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_averaging, "_TILE_VALUES", tile_values)
        mask, scores = mixed_ensemble.predict_image(scan, True, check_input=False)
    members = [m.predict_proba([scan], check_input=False)[0] for m in mixed_ensemble.estimators_]
    expected = np.average([member.array for member in members], axis=0, weights=[1, 2, 5])
    np.testing.assert_allclose(scores.array, expected, atol=1e-5)
    np.testing.assert_array_equal(mask.array, mixed_ensemble.classes_[scores.array.argmax(-1)])


def test_voting_segmenter_averages_tiles_of_common_grid(cases, monkeypatch):
    monkeypatch.setattr(_averaging, "_TILE_VALUES", 100)
    members = [make_member(), make_member(GaussianNB(), 2)]
    ensemble = VotingSegmenter(members, preprocessor=ImagePreprocessor(coarsening=1.5))
    images, labels = cases
    (scores,) = ensemble.fit(images[1:], labels[1:]).predict_proba(images[:1])
    assert [member.preprocessor_.spacing_ for member in ensemble.estimators_] == [(1.5, 1.5)] * 2
    expected = [member.predict_proba(images[:1])[0].array for member in ensemble.estimators_]
    np.testing.assert_allclose(scores.array, np.mean(expected, axis=0), atol=1e-5)


@pytest.mark.parametrize("validates", [True, False])
def test_voting_segmenter_validates_on_scans_that_no_member_saw(cases, validates):
    members = [LookupSegmenter(), LookupSegmenter(validates=validates)]
    ensemble = VotingSegmenter(members, [1, 9], validation_fraction=0.4, random_state=0).fit(*cases)
    assert ensemble.validation_dice_ == {3: 0, 200: 0}
    assert ensemble.validation_counts_ == {3: 3, 200: 3}
    assert ensemble.score(*cases) == 1


def test_voting_segmenter_validation_dice_matches_held_out_score(cases):
    members = [make_member(refit=False), make_member(GaussianNB(), 3, refit=False)]
    ensemble = VotingSegmenter(members, postprocess=None, validation_fraction=0.1, random_state=0)
    images, labels = cases
    masks = ensemble.fit(images, labels).predict(images)
    scores = [
        [mean_dice([y_true], [mask], labels=[label]) for label in (3, 200)]
        for y_true, mask in zip(labels, masks, strict=True)
    ]
    assert pytest.approx(list(ensemble.validation_dice_.values())) in scores
    assert all(0.8 < row.quality <= 1 for row in ensemble.segment(images[0]).quality)


def test_voting_segmenter_fits_validating_members_once(cases, monkeypatch):
    fitted_types = []
    fit_inputs = BaseSegmenter._fit_inputs

    def record_fit(self, *arguments, **fields):
        fitted_types.append(type(self))
        return fit_inputs(self, *arguments, **fields)

    monkeypatch.setattr(BaseSegmenter, "_fit_inputs", record_fit)
    members = [make_member(), AutoContextSegmenter(make_member(), cv=2)]
    VotingSegmenter(members, random_state=0).fit(*cases)
    assert fitted_types == [VotingSegmenter, Segmenter, AutoContextSegmenter]


def test_voting_segmenter_overlapping_and_unannotated_structures(cases):
    images, labels = cases
    masks = [
        Segmentation.from_masks(image, {1: m.array == 3, 2: m.array == 200, 3: m.array > 0})
        for image, m in zip(images, labels, strict=True)
    ]
    partial = [mask.renumber({2: 0}).replace(unannotated=[2]) for mask in masks[1:3]]
    members = [make_member(GaussianNB()), VotingSegmenter([make_member(GaussianNB(), 2)])]
    ensemble = VotingSegmenter(members, validation_fraction=0.5, random_state=0)
    with pytest.warns(UserWarning, match="Not annotated"):
        ensemble.fit(images[1:], partial + masks[3:])
    assert (len(ensemble.layers_), len(ensemble.estimators_[0].layers_)) == (2, 3)
    assert min(ensemble.validation_dice_.values()) > 0.85
    assert ensemble.score(images[:1], masks[:1]) > 0.85


def test_voting_segmenter_combines_2d_and_3d_networks(blobs):
    images, labels = blobs(4, (16, 16, 12))
    members = [
        UNetSegmenter(widths=(8, 16), effort=0.1, preprocessor=ImagePreprocessor(slice_axis=axis))
        for axis in (2, None)
    ]
    ensemble = VotingSegmenter(members, random_state=0).fit(images[1:], labels[1:])
    assert [len(member.strides_[0]) for member in ensemble.estimators_] == [2, 3]
    assert ensemble.n_validation_scans_ == 1
    assert ensemble.score(images[:1], labels[:1]) > 0.7


def test_voting_segmenter_memory_is_below_one_probability_map(monkeypatch):
    monkeypatch.setattr(_averaging, "_TILE_VALUES", 2**17)
    values = np.arange(16**3).reshape(16, 16, 16) % 40
    members = [TiledThresholdSegmenter(ImagePreprocessor(coarsening=c)) for c in (1, 2)]
    ensemble = VotingSegmenter(members, validation_fraction=0).fit([values * 1.0], [values])
    scan = np.random.default_rng(0).normal(size=(64, 64, 64)).astype(np.float32)
    ensemble.predict([scan[:8]], check_input=False)  # Compiles.
    tracemalloc.start()
    ensemble.predict([scan], check_input=False)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 40 * scan.nbytes / 3


def test_voting_segmenter_grid_search_over_members_and_weights(cases):
    ensemble = VotingSegmenter([("rows", make_member()), ("lookup", LookupSegmenter())])
    grid = [
        {"weights": [(1, 3)]},
        {"weights": [(3, 1)], "rows__refit": [False]},
        {"lookup": ["drop"]},
    ]
    search = GridSearchCV(ensemble, grid, cv=2, refit=False, error_score="raise").fit(*cases)
    first, *others = search.cv_results_["mean_test_score"]
    assert first == 0 and min(others) > 0.85


def test_voting_segmenter_warm_start_keeps_members_and_holds_out_new_scans(cases):
    images, labels = cases
    ensemble = VotingSegmenter.from_seeds(make_member(PerceptronClassifier((8,))), 2)
    ensemble.fit(images[:3], labels[:3]).set_params(warm_start=True).fit(images[3:], labels[3:])
    assert [member.n_training_scans_ for member in ensemble.estimators_] == [7, 7]
    assert ensemble.fit(images, labels).n_validation_scans_ == 0
    ensemble = VotingSegmenter([LookupSegmenter()], warm_start=True).fit(images, labels)
    with pytest.raises(ValueError, match=r"support it; got 'lookupsegmenter'"):
        ensemble.fit(images, labels)


def test_from_seeds_takes_over_options():
    template = make_member(postprocess=["mrf", "largest_component"], ignore_label=9, random_state=5)
    ensemble = clone(VotingSegmenter.from_seeds(template, 3))
    assert [member.random_state for _, member in ensemble.estimators] == [5, 6, 7]
    assert (ensemble.ignore_label, ensemble.validation_fraction) == (9, 0.2)
    assert list(map(type, ensemble.postprocess)) == [LargestComponent]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"estimators": []}, "at least one segmenter"),
        ({"estimators": [GaussianNB()]}, "must hold segmenters"),
        ({"estimators": [("a", make_member())] * 2}, "distinct strings"),
        ({"estimators": [("weights", make_member())]}, "distinct strings"),
        ({"estimators": [make_member(ignore_label=3)]}, "Set ignore_label on VotingSegmenter"),
        ({"weights": [1, 2]}, "weights must be 1 finite"),
        ({"weights": [-1]}, "weights must be 1 finite"),
        ({"weights": [0]}, "weight is above 0"),
        ({"postprocess": ["mrf"]}, "on the members"),
        ({"validation_fraction": 1}, "validation_fraction"),
    ],
)
def test_voting_segmenter_rejects_invalid_parameters(cases, params, message):
    with pytest.raises((ValueError, TypeError), match=message):
        VotingSegmenter(**{"estimators": [make_member()]} | params).fit(*cases)
