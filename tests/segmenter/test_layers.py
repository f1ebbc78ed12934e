import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeClassifier

from sksegment import AutoContextSegmenter, Image, load_model, save_model
from sksegment.core import Segmentation
from sksegment.perceptron import PerceptronClassifier
from sksegment.segmenter._relations import apply_relations, find_relations


def compute_dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


@pytest.fixture(params=["rows", "context", "plugin"])
def method(request, make_intensity_segmenter, plugin_class):
    rows = make_intensity_segmenter(DecisionTreeClassifier(max_depth=4), postprocess="auto")
    context = AutoContextSegmenter(rows, cv=2, random_state=0)
    return {"rows": rows, "context": context, "plugin": plugin_class()}[request.param]


def test_fit_predicts_overlapping_structures(method, make_nested_cases):
    scans, labels = make_nested_cases()
    model = pickle.loads(pickle.dumps(method.fit(scans[:4], labels[:4])))
    mask, scores = model.predict_image(scans[4], probabilities=True)
    for value in (1, 2, 3, 4):
        assert compute_dice(mask.mask(value), labels[4].mask(value)) > 0.97
        assert compute_dice(scores.array[..., value] > 0.5, labels[4].mask(value)) > 0.97
    assert mask.structures == labels[4].structures
    assert model.nested_ == [(2, 1), (3, 1), (3, 2), (4, 1)]
    assert ("layer 1", "3 Cord, 4 Gland") in model.summary()


def test_fit_with_layers_validates_and_round_trips(
    make_intensity_segmenter, make_nested_cases, tmp_path
):
    scans, labels = make_nested_cases()
    model = make_intensity_segmenter(DecisionTreeClassifier(max_depth=4)).fit(scans[:4], labels[:4])
    assert model.validation_counts_ == {1: 1, 2: 1, 3: 1, 4: 1}
    assert min(model.validation_dice_.values()) > 0.97
    save_model(model, tmp_path / "a.model")
    prediction = load_model(tmp_path / "a.model").segment(scans[4])
    assert prediction.mask.sizes() == model.predict(scans[4:])[0].sizes()
    assert prediction.mask.structures == labels[4].structures
    assert [row.structure for row in prediction.quality] == ["Body", "Margin", "Cord", "Gland"]


def test_fit_does_not_learn_unannotated_structure_as_background(method, make_nested_cases):
    scans, labels = make_nested_cases(7)
    organs = [mask.renumber({1: 0, 2: 0}) for mask in labels]
    partial = [mask.renumber({4: 0}).replace(unannotated=[4]) for mask in organs[:4]]
    with pytest.warns(UserWarning, match="Not annotated"):
        (mask,) = method.fit(scans[:6], partial + organs[4:6]).predict(scans[6:])
    assert not mask.overlapping
    assert min(compute_dice(mask.mask(v), labels[6].mask(v)) for v in (3, 4)) > 0.97


def test_fit_passes_all_layers_if_handles_layers(plugin_class, make_nested_cases):
    class Native(plugin_class):
        _handles_layers = True

        def _fit_training_set(self, training):
            self.annotated_ = training.annotated
            self.first_ = np.array(training.labels[0])
            training.validate([0])

        def _predict_prepared(self, image):
            pairs = zip(self.first_, self.layers_, strict=True)
            return np.dstack([plane[..., None] == layer for plane, layer in pairs]).astype("f")

    scans, labels = make_nested_cases(2)
    with pytest.warns(UserWarning, match="Not annotated"):
        model = Native().fit(
            scans, [labels[0], labels[1].renumber({4: 0}).replace(unannotated=[4])]
        )
    assert [layer.tolist() for layer in model.layers_] == [[0, 3, 4], [0, 2], [0, 1]]
    assert np.argwhere(~model.annotated_).tolist() == [[1, 4]]
    assert model.validation_dice_ == {1: 1, 2: 1, 3: 1, 4: 1}
    (mask,) = model.predict(scans[:1])
    assert all(np.array_equal(mask.mask(v), labels[0].mask(v)) for v in (1, 2, 3, 4))


def test_find_relations_drops_nesting_after_one_counterexample():
    grid = Image(np.zeros((1, 4)))
    inside = Segmentation.from_masks(grid, {1: [[1, 1, 1, 0]], 2: [[0, 1, 0, 0]]})
    straddling = Segmentation.from_masks(grid, {1: [[1, 1, 1, 0]], 2: [[0, 0, 1, 1]]})
    alone = Segmentation(grid, [[0, 0, 0, 2]], unannotated=[1])
    assert find_relations([inside, alone], [], []) == ([(1, 2), (2, 1)], [(2, 1)])
    assert find_relations([inside, straddling], [], [])[1] == []


@given(st.integers(0, 10_000))
def test_apply_relations_holds_for_any_prediction(seed):
    rng = np.random.default_rng(seed)
    layers = [np.array(layer) for layer in ([0, 1, 5], [0, 2, 4], [0, 3, 6])]
    nested = [(2, 1), (3, 1), (3, 2), (4, 1)]
    one_way = [*nested, (6, 1), (6, 5)]
    overlapping = one_way + [pair[::-1] for pair in one_way]
    masks = [Image(rng.choice(layer, (12, 12))) for layer in layers]
    before = masks[2].array == 3
    unopposed = before & (masks[0].array != 5) & (masks[1].array != 4)
    apply_relations(masks, list(map(Image, rng.random((3, 12, 12)))), layers, overlapping, nested)
    joined = Segmentation.from_layers(masks[0], masks)
    assert set(joined.overlaps()) <= set(overlapping)
    assert not any((joined.mask(inner) & ~joined.mask(outer)).any() for inner, outer in nested)
    assert joined.mask(3)[unopposed].all()


def test_apply_relations_assigns_conflict_to_higher_probability():
    masks = [Image(np.array([[1, 1]])), Image(np.array([[2, 2]]))]
    foregrounds = [Image([[0.9, 0.6]]), Image([[0.7, 0.8]])]
    apply_relations(masks, foregrounds, [np.array([0, 1]), np.array([0, 2])], [], [])
    assert [mask.array.tolist() for mask in masks] == [[[1, 0]], [[0, 2]]]


def test_fit_warm_start_adds_outline_and_splits_layers(make_intensity_segmenter, make_nested_cases):
    scans, labels = make_nested_cases(7)
    model = make_intensity_segmenter(PerceptronClassifier((32,)), warm_start=True)
    model.fit(scans[:3], [mask.renumber({1: 0, 2: 0}) for mask in labels[:3]])
    more = [mask.renumber({2: 0}) for mask in labels[3:6]]
    more[0] = more[0].renumber({4: 0}).replace(unannotated=[4])
    with pytest.warns(UserWarning, match="Not annotated"):
        (mask,) = model.fit(scans[3:6], more).predict(scans[6:])
    values = {name: value for value, name in model.label_names_.items()}
    assert (values["Cord"], values["Gland"], len(model.layer_segmenters_)) == (3, 4, 3)
    for name, value in {"Body": 1, "Cord": 3, "Gland": 4}.items():
        assert compute_dice(mask.mask(values[name]), labels[6].mask(value)) > 0.95
