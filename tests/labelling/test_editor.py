import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from sksegment import Image, write_image
from sksegment.labelling import CaseEditor, LabelFolder, LabellingCase

UNKNOWN = 255
X, Y, Z = np.indices((48, 44, 14))
#: A cone in slices 2 to 10, and a darker cylinder beside it.
CONE = (np.hypot(X - 16, Y - 20) < 6 + Z / 2) & (Z >= 2) & (Z <= 10)
CYLINDER = (np.hypot(X - 38, Y - 20) < 6) & (Z >= 2) & (Z <= 10)
Y_TRUE = CONE + 2 * CYLINDER


def compute_dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def get_box(mask):
    ((rows, columns),) = ndimage.find_objects(mask.astype(int))
    return rows.start, columns.start, rows.stop, columns.stop


@pytest.fixture
def open_editor(segmenter, tmp_path):
    scan = Image((200 * CONE + 100 * CYLINDER).astype(np.uint8), affine=np.diag([1, 1, 2, 1]))
    write_image(scan, tmp_path / "a.nii.gz")

    def open_editor(path=tmp_path / "labels"):
        directory = LabelFolder(path, {1: "Cone", 2: "Cylinder"})
        return CaseEditor(LabellingCase("a", tmp_path / "a.nii.gz", directory), segmenter)

    return open_editor


def test_add_box_fills_between_keys_and_up_to_end_marks(open_editor):
    editor = open_editor()
    for index in (4, 8):
        editor.add_box(1, get_box(CONE[..., index]), index)
    assert np.flatnonzero((editor.get_mask() == 1).any(axis=(0, 1))).tolist() == [4, 5, 6, 7, 8]
    assert (editor.case.labels.values == UNKNOWN).all()
    editor.mark_end(1, "first", 2)
    editor = open_editor()
    editor.accept_all()
    is_labelled = (editor.case.labels.values != UNKNOWN).all(axis=(0, 1))
    assert is_labelled.tolist() == [True] * 9 + [False] * 5

    editor.mark_end(1, "last", 10)
    editor.accept_all()
    labels = open_editor().case.labels
    assert compute_dice(labels.values == 1, CONE) > 0.95 and UNKNOWN not in labels.values
    assert labels.is_model_labelled.all() and labels.is_prompted.all()


def test_add_box_deferred_spreading_completes_before_accepting(open_editor):
    editor = open_editor()
    editor.defer_spreading.set()
    for index in (4, 8):
        editor.add_box(1, get_box(CONE[..., index]), index)
    assert not (editor.get_mask()[..., 6] == 1).any()
    editor.accept_all()
    assert compute_dice(editor.case.labels.values[..., 6] == 1, CONE[..., 6]) > 0.95


def test_add_box_inside_structure_is_cut_out(segmenter, tmp_path):
    radii = np.hypot(X - 24, Y - 22)[..., 0]
    np.save(tmp_path / "a.npy", (radii < 16) * 200.0 + (radii < 8) * 5)
    case = LabellingCase("a", tmp_path / "a.npy", LabelFolder(tmp_path / "l", {1: "A", 2: "B"}))
    editor = CaseEditor(case, segmenter)
    editor.add_box(1, get_box(radii < 16))
    editor.add_box(2, get_box(radii < 8))
    assert editor.get_mask()[24, [2, 10, 22]].tolist() == [UNKNOWN, 1, 2]
    editor.reject_structure(2)
    assert editor.get_mask()[24, [2, 10, 22]].tolist() == [UNKNOWN, 1, 1]


@pytest.mark.parametrize("tool", ["box", "click", "stroke"])
def test_correction_spreads_and_preserves_paint_and_other_structures(open_editor, tool):
    editor = open_editor()
    predicted = np.where(CONE & (Y > 20), 0, Y_TRUE)
    editor.case.paint((16, 24, 7), 0)
    editor.set_preview(predicted)
    if tool == "box":
        editor.add_box(1, get_box(CONE[..., 6]), 6)
    elif tool == "click":
        editor.add_click(1, (16, 25), 6)
    else:
        editor.paint(np.s_[13:20, 24, 6], 1)
    mask = editor.get_mask()
    assert compute_dice(predicted == 1, CONE) < 0.75 < 0.95 < compute_dice(mask == 1, CONE)
    assert mask[16, 24, 7] == 0
    np.testing.assert_array_equal(mask == 2, CYLINDER)
    editor.undo()
    np.testing.assert_array_equal(editor.get_mask(), predicted)


def test_correction_without_spreading_changes_only_its_slices(open_editor):
    editor = open_editor()
    predicted = np.where(CONE & (Y > 16), 0, Y_TRUE)
    editor.set_preview(predicted)
    editor.spread_corrections = False
    for index in (3, 9):
        editor.add_box(1, get_box(CONE[..., index]), index)
    assert np.flatnonzero((editor.get_mask() != predicted).any(axis=(0, 1))).tolist() == [3, 9]


def test_add_click_removes_spurious_component_in_3d(open_editor):
    editor = open_editor()
    predicted = Y_TRUE.copy()
    predicted[30:36, 34:40, 3:9] = 1
    editor.set_preview(predicted)
    editor.add_click(1, (33, 37), 5, is_inside=False)
    editor.accept_all()
    np.testing.assert_array_equal(editor.case.labels.values, Y_TRUE)
    assert not np.any(editor.case.labels.is_prompted)


def test_add_click_on_other_structure_changes_nothing(open_editor):
    editor = open_editor()
    predicted = 2 * (CONE & (Y < 24))
    editor.set_preview(predicted)
    editor.add_click(1, (16, 20), 6)
    np.testing.assert_array_equal(editor.get_mask(), predicted)


def test_add_box_stops_spreading_at_structure_ends(open_editor):
    editor = open_editor()
    editor.set_preview(2 * CYLINDER)
    editor.add_box(1, get_box(CONE[..., 6]), 6)
    mask = editor.get_mask() == 1
    assert np.flatnonzero(mask.any(axis=(0, 1))).tolist() == list(range(2, 11))
    assert compute_dice(mask, CONE) > 0.9


def test_add_click_spreads_only_near_its_error(open_editor):
    editor = open_editor()
    predicted = np.where(CONE & ((Y > 24) | (Y < 14)), 0, Y_TRUE)
    editor.set_preview(predicted)
    editor.add_click(1, (16, 26), 6)
    mask = editor.get_mask()
    assert (mask[16, 26, 4:9] == 1).all()
    np.testing.assert_array_equal(mask[:, :18], predicted[:, :18])


@pytest.fixture
def open_ring_editor(segmenter, tmp_path):
    """Return a function that shows a ring around a cavity of radius 8, with a predicted radius."""
    radii = np.hypot(X - 24, Y - 22)[..., 0]
    np.save(tmp_path / "a.npy", (radii < 16) * 100.0 + (radii < 8) * 100)

    def open_ring_editor(predicted_radius):
        directory = LabelFolder(tmp_path / "labels", {1: "Ring", 2: "Cavity"})
        editor = CaseEditor(LabellingCase("a", tmp_path / "a.npy", directory), segmenter)
        editor.set_preview((radii < 16) * 1 + (radii < predicted_radius))
        return editor, radii

    return open_ring_editor


def test_add_click_at_inner_border_of_ring_widens_its_hole(open_ring_editor):
    editor, radii = open_ring_editor(5)
    editor.add_click(1, (24, 28), is_inside=False)
    mask = editor.get_mask()
    assert (mask[24, 27:29] == 0).all() and (mask[(radii > 9) & (radii < 16)] == 1).all()
    np.testing.assert_array_equal(mask == 2, radii < 5)


def test_get_mask_includes_enclosed_but_not_enclosing_structure(open_ring_editor):
    editor, radii = open_ring_editor(8)
    np.testing.assert_array_equal(editor._get_slices(1).get_mask(0), radii < 16)
    np.testing.assert_array_equal(editor._get_slices(2).get_mask(0), radii < 8)


def test_mark_end_clears_and_extends_predicted_structure(open_editor):
    editor = open_editor()
    predicted = np.where(CONE & (Z > 7), 0, Y_TRUE)
    predicted[14:18, 18:22, :2] = 1
    editor.set_preview(predicted)
    editor.mark_end(1, "first", 2)
    editor.mark_end(1, "last", 10)
    mask = editor.get_mask()
    assert np.flatnonzero((mask == 1).any(axis=(0, 1))).tolist() == list(range(2, 11))
    np.testing.assert_array_equal(mask[..., 2:8], predicted[..., 2:8])


def test_add_box_keeps_imported_labels_between_keys(open_editor):
    editor = open_editor()
    imported = np.where(Y > 22, 0, Y_TRUE)
    editor.case.paint(..., imported)
    for index in (3, 9):
        editor.add_box(1, get_box(CONE[..., index]), index)
    np.testing.assert_array_equal(editor.get_mask()[..., 4:9], imported[..., 4:9])
    assert compute_dice(editor.get_mask()[..., 9] == 1, CONE[..., 9]) > 0.95


@pytest.mark.parametrize(
    "operation, voxel, expected",
    [("keep_largest", (2, 2, 5), 0), ("fill_holes", (16, 20, 6), 1), ("smooth", (2, 2, 5), 0)],
)
def test_clean_structure_changes_one_structure(open_editor, operation, voxel, expected):
    editor = open_editor()
    predicted = Y_TRUE.copy()
    predicted[voxel] = 1 - expected
    editor.set_preview(predicted)
    editor.clean_structure(1, operation)
    assert editor.get_mask()[voxel] == expected
    assert compute_dice(editor.get_mask() == 1, CONE) > 0.95
    np.testing.assert_array_equal(editor.get_mask() == 2, CYLINDER)


def test_interpolate_slices_between_painted_outlines(open_editor):
    editor = open_editor()
    editor.paint(CONE & np.isin(Z, [2, 10]), 1)
    editor.interpolate_slices(1)
    assert compute_dice(editor.get_mask() == 1, CONE) > 0.95


def test_interpolate_slices_without_weights_follows_intensities(tmp_path):
    barrel = np.hypot(X - 24, Y - 22) < 14 - ((Z - 6) / 2) ** 2
    write_image(Image(barrel.astype(np.uint8) * 100, 1.0), tmp_path / "a.nii.gz")
    directory = LabelFolder(tmp_path / "labels", {1: "Barrel"})
    editor = CaseEditor(LabellingCase("a", tmp_path / "a.nii.gz", directory))
    editor.paint(barrel & np.isin(Z, [2, 10]), 1)
    editor.interpolate_slices(1, axis=2)
    assert compute_dice(barrel[..., 2], barrel[..., 6]) < 0.7
    assert compute_dice(editor.get_mask()[..., 6] == 1, barrel[..., 6]) > 0.9


def test_accept_and_reject_structure_leave_others(open_editor):
    editor = open_editor()
    editor.set_preview(Y_TRUE)
    editor.accept_structure(2)
    np.testing.assert_array_equal(editor.case.labels.values, np.where(CYLINDER, 2, UNKNOWN))
    editor.reject_structure(1)
    editor.accept_all()
    np.testing.assert_array_equal(editor.case.labels.values, 2 * CYLINDER)


def test_erase_hides_preview_and_removes_scribbles(open_editor):
    editor = open_editor()
    editor.set_preview(Y_TRUE, from_model=False)
    editor.paint((1, 1, 5), 2)
    editor.erase(([1, 16], [1, 20], [5, 5]))
    assert editor.case.labels.values[[1, 16], [1, 20], 5].tolist() == [UNKNOWN, 0]


EDITS = {
    "box": lambda editor, z: editor.add_box(1, (8, 12, 25, 29), z),
    "click": lambda editor, z: editor.add_click(2, (38, 20), z),
    "remove": lambda editor, z: editor.add_click(1, (16, 20), z, is_inside=False),
    "end": lambda editor, z: editor.mark_end(1, ("first", "last")[z % 2], z),
    "paint": lambda editor, z: editor.paint(np.s_[10:40, 20, z], 2),
    "erase": lambda editor, z: editor.erase(np.s_[10:40, 20, z]),
    "smooth": lambda editor, z: editor.clean_structure(1, "smooth"),
    "accept": lambda editor, z: editor.accept_all(),
    "reject": lambda editor, z: editor.reject_structure(1),
    "withdraw": lambda editor, z: editor.withdraw(np.s_[..., z]),
}


def test_undo_and_redo_restore_any_edit_sequence(open_editor, tmp_path_factory):
    @given(
        st.lists(
            st.tuples(st.sampled_from(list(EDITS)), st.integers(0, 13)), min_size=1, max_size=5
        ),
        st.sampled_from([None, np.roll(Y_TRUE, 3, axis=1)]),
    )
    def check_edits(edits, preview):
        path = tmp_path_factory.mktemp("labels")
        editor = open_editor(path)
        editor.set_preview(preview)
        initial = editor.get_mask().copy()
        for name, index in edits:
            EDITS[name](editor, index)
        for action, expected in ((editor.undo, initial), (editor.redo, editor.get_mask())):
            for _ in edits:
                action()
            reopened = open_editor(path)
            reopened.set_preview(preview)
            np.testing.assert_array_equal(editor.get_mask(), expected)
            np.testing.assert_array_equal(reopened.get_mask(), expected)

    check_edits()


@pytest.mark.parametrize(
    "arguments, message",
    [
        ((3, (0, 0, 5, 5), 1), "value"),
        ((1, (0, 0, 5, 5), 14), "index"),
        ((1, (60, 0, 70, 5)), "box"),
    ],
)
def test_add_box_rejects_invalid_arguments(open_editor, arguments, message):
    editor = open_editor()
    with pytest.raises(ValueError, match=f"{message} must be"):
        editor.add_box(*arguments)
    assert not editor.has_marks
