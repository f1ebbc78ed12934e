"""Test the artists that the displays draw."""

import io

import matplotlib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from matplotlib import pyplot
from nibabel.orientations import apply_orientation, inv_ornt_aff
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from sksegment import Image, Segmenter, VoxelFeatureExtractor
from sksegment.plotting import OverlayDisplay, ScoresDisplay, class_colors, cut_planes, outline

matplotlib.use("agg")

SCAN = Image(np.random.default_rng(0).random((12, 10, 6)), (1, 2, 5))
MASK = np.zeros(SCAN.shape, dtype=int)
MASK[9:11, 7:9, 4] = 1  # Right, anterior and superior.


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def get_layer_arrays(display, layer):
    return [np.asarray(ax.images[layer].get_array()) for ax in display.axes_]


def test_overlay_display_true_aspect_and_common_scale():
    display = OverlayDisplay.from_predictions(SCAN, MASK, MASK)
    display.figure_.canvas.draw()
    sizes = np.array([ax.get_window_extent().size for ax in display.axes_])
    pixels_per_mm = sizes / [(12, 20), (12, 30), (20, 30)]
    np.testing.assert_allclose(pixels_per_mm, pixels_per_mm[0, 0], rtol=0.01)
    assert [ax.get_title() for ax in display.axes_] == ["axial", "coronal", "sagittal"]


def test_overlay_display_radiological_orientation_and_outline():
    display = OverlayDisplay.from_predictions(SCAN, MASK, MASK)
    filled = [np.argwhere(colors[..., 3]).tolist() for colors in get_layer_arrays(display, 1)]
    assert filled == [[[1, 1], [1, 2], [2, 1], [2, 2]], [[1, 1], [1, 2]], [[1, 1], [1, 2]]]
    corners = np.concatenate(display.axes_[0].collections[0].get_segments())
    assert (corners.min(axis=0).tolist(), corners.max(axis=0).tolist()) == ([1, 2], [3, 6])


@settings(max_examples=8)
@given(st.permutations(range(3)), st.lists(st.sampled_from([1, -1]), min_size=3, max_size=3))
def test_overlay_display_invariant_to_axis_order(axes, signs):
    mask = np.zeros_like(MASK)
    mask[3, 4, 1] = 1
    orientation = np.column_stack([axes, signs])
    affine = SCAN.affine @ inv_ornt_aff(orientation, SCAN.shape)
    stored = Image(apply_orientation(SCAN.array, orientation), affine=affine)
    original = OverlayDisplay.from_predictions(SCAN, mask)
    reoriented = OverlayDisplay.from_predictions(stored, apply_orientation(mask, orientation))
    for a, b in zip(get_layer_arrays(original, 0), get_layer_arrays(reoriented, 0), strict=True):
        np.testing.assert_array_equal(a, b)


def test_overlay_display_2d_channels_nan_and_empty_mask():
    array = np.random.default_rng(0).random((5, 7, 2))
    array[0, 0] = np.nan
    _, ax = pyplot.subplots()
    image = Image(array, channel_axis=-1)
    display = OverlayDisplay(image, np.zeros((5, 7))).plot([ax], channel=1)
    np.testing.assert_array_equal(get_layer_arrays(display, 0)[0], array[..., 1])
    assert np.isfinite(ax.images[0].get_clim()).all()


@pytest.mark.parametrize(
    "option", [{"channel": 1}, {"position": (12, 0, 0)}, {"axes": [None]}, {"window": (2, 1)}]
)
def test_overlay_display_rejects_invalid_options(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} must"):
        OverlayDisplay.from_predictions(SCAN, MASK, **option)


def test_overlay_and_scores_displays_escape_mathtext():
    mask = SCAN.with_array(MASK, {1: r"$\unknown{$"})
    overlay = OverlayDisplay.from_predictions(SCAN, mask)
    for display in (overlay, ScoresDisplay.from_predictions(mask, mask)):
        display.figure_.savefig(io.BytesIO())
    assert overlay.figure_.legends[0].get_texts()[0].get_text() == r"1 \$\unknown{\$"


def test_overlay_display_from_estimator_shows_prediction(blobs):
    images, labels = blobs(n=2)
    rows = make_pipeline(VoxelFeatureExtractor(scales=(1,), features=["smoothed"]), GaussianNB())
    model = Segmenter(rows).fit(images, labels)
    display = OverlayDisplay.from_estimator(model, images[0], labels[0])
    dice = model.score(images[:1], labels[:1])
    assert display.figure_.legends[0].get_texts()[0].get_text() == f"1 (Dice {dice:.2f})"


def test_scores_display_plots_each_applicable_case():
    empty = np.zeros_like(MASK)
    display = ScoresDisplay.from_predictions([MASK, MASK, empty], [MASK, empty, empty])
    assert display.ax_.collections[0].get_offsets()[:, 0].tolist() == [1, 0]


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=7)))
def test_outline_contains_each_boundary_edge_once(inside):
    padded = np.pad(inside, 1)
    expected = []
    for y, x in np.ndindex(inside.shape[0] + 1, inside.shape[1] + 1):
        expected += [(x, y, "horizontal")] * int(padded[y + 1, x + 1] != padded[y, x + 1])
        expected += [(x, y, "vertical")] * int(padded[y + 1, x + 1] != padded[y + 1, x])
    edges = []
    for (x, y), (to_x, to_y) in outline(inside):
        edges += [(k, y, "horizontal") for k in range(x, to_x)]
        edges += [(x, k, "vertical") for k in range(y, to_y)]
    assert sorted(edges) == sorted(expected)


def test_overlay_display_position_favors_missed_structure():
    y_true = np.zeros((30, 30, 30), dtype=int)
    y_true[2:14, 2:14, 2:14], y_true[20:22, 23:25, 26:28] = 1, 2
    display = OverlayDisplay.from_predictions(y_true, y_true == 1, y_true)
    assert y_true[display.position_] == 2


def test_cut_planes_zoom_contains_all_structures():
    y_true = np.zeros((300, 200, 20), dtype=int)
    y_true[100:110, 90:100, 9] = 1
    predicted = np.roll(y_true, 50, axis=0)
    scan = Image(y_true, (0.5, 0.5, 6))
    axial, coronal, _ = cut_planes(scan, scan.with_array(predicted), scan, [1], zoom=True)
    assert axial.y_pred.sum() == axial.y_true.sum() == 100
    assert axial.grey.size < 300 * 200 / 4
    assert coronal.size == (coronal.grey.shape[1] * 0.5, coronal.grey.shape[0] * 6)


def test_overlay_display_plain_array_has_no_anatomical_names():
    display = OverlayDisplay.from_predictions(SCAN.array, MASK)
    assert [ax.get_title() for ax in display.axes_] == ["axis 0", "axis 1", "axis 2"]
    assert not any(ax.texts for ax in display.axes_)
    np.testing.assert_array_equal(get_layer_arrays(display, 0)[2], SCAN.array[..., 4])


def test_class_colors_distinct_for_many_structures():
    assert len(set(class_colors(range(120)).values())) == 120
