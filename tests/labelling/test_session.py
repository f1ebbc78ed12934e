from threading import Event

import numpy as np
import pytest
from scipy import ndimage

from sksegment import Image, load_model, read_image, write_image
from sksegment.core import Cancelled, watch_progress
from sksegment.labelling import _features
from sksegment.metrics import mean_dice


def compute_dice(y_true, mask):
    return mean_dice([y_true], [mask], labels=[1, 2])


def test_preview_requires_background_and_structure(start_session):
    session = start_session()
    assert session.preview() is None and session.preview(from_model=True) is None
    session.case.paint(0, 1)
    session.case.paint(1, 2)
    assert session.preview() is None


@pytest.mark.parametrize("use_position", [True, False])
def test_preview_preserves_scribbles(start_session, draw_scribbles, reference_masks, use_position):
    session = start_session()
    where = draw_scribbles(session.case)
    session.case.paint((0, 0, 0), 1)
    mask, uncertainty = session.preview(use_position=use_position)
    assert compute_dice(reference_masks["a"], mask) > 0.7
    assert mask[0, 0, 0] == 1 and not uncertainty[where].any()
    is_wrong = mask != reference_masks["a"]
    assert uncertainty[is_wrong].mean() > 5 * uncertainty[~is_wrong].mean()


def test_preview_changes_only_around_new_stroke(start_session, draw_scribbles, reference_masks):
    session = start_session()
    draw_scribbles(session.case)
    before, y_true = session.preview().mask, reference_masks["a"]
    stroke = (y_true == 2) & (session.case.labels.values == 255) & (np.arange(18) == 14)
    session.case.paint(stroke, 2)
    after = session.preview().mask
    assert (after[after != before] == 2).all()
    assert ndimage.label(stroke | (after != before))[1] == 1
    session.case.paint(stroke, 255)
    np.testing.assert_array_equal(session.preview().mask, before)


def test_preview_independent_of_cache(start_session, draw_scribbles, monkeypatch):
    session = start_session()
    draw_scribbles(session.case)
    block = np.s_[:, 7:8, :]
    before = session.preview(block)
    full_preview = session.preview()
    monkeypatch.setattr(_features, "_MAX_CACHE_BYTES", 0)
    for other in (before, session.preview(block), start_session().preview(block)):
        np.testing.assert_allclose(other.uncertainty, full_preview.uncertainty[block], atol=0.01)


def test_preview_transfers_to_reoriented_case(
    start_session, draw_scribbles, reference_masks, tmp_path
):
    draw_scribbles(start_session().case)
    path = tmp_path / "images" / "b.nii.gz"
    affine = np.array([[0, 0, 1, 0], [0, 1, 0, 0], [-1, 0, 0, 0], [0, 0, 0, 1]])
    write_image(Image(np.rot90(read_image(path).array, axes=(0, 2)), affine=affine), path)
    session = start_session()
    session.open("b")
    assert compute_dice(np.rot90(reference_masks["b"], axes=(0, 2)), session.preview().mask) > 0.6


def test_train_saves_model_for_next_session(start_session, draw_scribbles, reference_masks):
    session = start_session()
    draw_scribbles(session.case)
    session.train()
    model = load_model(session.folder.model_path)
    assert model.classes_.tolist() == [0, 1, 2] and model.label_names_ == {1: "Bright", 2: "Dark"}

    resumed = start_session()
    (suggestion,) = resumed.suggest()
    case = resumed.open(suggestion.case)
    prediction = resumed.preview(from_model=True).mask
    np.testing.assert_array_equal(prediction, model.predict([case.image])[0].array)
    assert case.name != "a" and compute_dice(reference_masks[case.name], prediction) > 0.7
    case.accept(prediction)
    assert case.labels.is_model_labelled.all()


def test_train_rejects_labels_without_background(start_session):
    session = start_session()
    session.case.paint(6, 1)
    session.case.paint(14, 2)
    with pytest.raises(ValueError, match="background"):
        session.train()


def test_train_cancellation_preserves_previous_model(start_session, draw_scribbles):
    session = start_session()
    draw_scribbles(session.case)
    model = session.train()
    stored = session.folder.model_path.read_bytes()
    cancel = Event()
    with pytest.raises(Cancelled), watch_progress(lambda *step: cancel.set(), cancel):
        session.train(warm_start=True)
    assert session.model is model and session.folder.model_path.read_bytes() == stored


def test_labelling_session_merges_model_structures_unless_conflicting(start_session, method, blobs):
    images, labels = blobs(n=2, values=(3,))
    model = method.fit(images, [mask.with_array(mask.array, {3: "Ball"}) for mask in labels])
    session = start_session(model=model, structures=["New"])
    assert session.folder.structures == {1: "New", 3: "Ball"}
    session.folder.rename_structure(3, "Liver")
    with pytest.raises(ValueError, match=r"'Liver'.*'Ball'"):
        start_session(model=model)
