"""Surface metrics, against MONAI's and brute force."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.distance import cdist

from sksegment import Image, metrics

SURFACE_METRICS = ("hd95", "mean_surface_distance", "surface_dice")


def make_similar_masks(shape, seed):
    """Make two similar masks of the values 0, 1 and 2, which touch the grid's edge."""
    common_field, *noise_fields = ndimage.gaussian_filter(
        np.random.default_rng(seed).normal(size=(3, *shape)), (0, *[2] * len(shape))
    )
    fields = (common_field + 0.6 * noise for noise in noise_fields)
    return [np.digitize(field, np.quantile(field, [0.6, 0.85])) for field in fields]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("shape", "spacing"),
    [((24, 20, 14), (0.7, 0.9, 2.5)), ((16,) * 3, (1,) * 3), ((40, 31), (1, 2))],
)
def test_evaluate_surface_metrics_match_monai(shape, spacing, monkeypatch):
    import torch

    # MONAI's import needs this decorator, which torch no longer has.
    monkeypatch.setattr(torch.jit, "interface", lambda cls: cls, raising=False)
    monai = pytest.importorskip("monai.metrics")
    masks = make_similar_masks(shape, 0)
    scores = metrics.evaluate(*(Image(mask, spacing) for mask in masks), tolerance=2)
    true, predicted = (torch.tensor(np.stack([m == v for v in range(3)])[None]) for m in masks)
    options = {"y_pred": predicted, "y": true, "spacing": spacing}
    expected = {
        "hd95": monai.compute_hausdorff_distance(percentile=95, **options),
        "mean_surface_distance": monai.compute_average_surface_distance(symmetric=True, **options),
        "surface_dice": monai.compute_surface_dice(class_thresholds=[2, 2], **options),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(scores[name], values, rtol=1e-5)


@pytest.mark.parametrize("label", [0, 1])
def test_surface_metrics_on_sheared_grid_match_brute_force(label):
    masks = make_similar_masks((10, 12, 9), 1)
    affine = np.diag([1.0, 1.2, 3, 1])
    affine[1, 2] = 1.5
    surfaces = [(mask == label) & ~ndimage.binary_erosion(mask == label) for mask in masks]
    distances = cdist(*(np.argwhere(surface) @ affine[:3, :3].T for surface in surfaces))
    both = distances.min(axis=0), distances.min(axis=1)
    images = [Image(mask, affine=affine) for mask in masks]
    assert metrics.hd95(*images, labels=[label]) == pytest.approx(
        max(np.percentile(one, 95) for one in both)
    )
    assert metrics.mean_surface_distance(*images, labels=[label]) == pytest.approx(
        np.concatenate(both).mean()
    )
    assert metrics.surface_dice(*images, labels=[label], tolerance=1.3) == pytest.approx(
        np.mean(np.concatenate(both) <= 1.3)
    )


@given(st.permutations(range(3)), st.integers(0, 2), st.integers(1, 3))
def test_evaluate_invariant_to_axis_order_and_padding(axes, flipped, margin):
    spacing, masks = np.array([0.5, 1.1, 2.0]), make_similar_masks((9, 8, 7), 2)
    expected = metrics.evaluate(*(Image(mask, spacing) for mask in masks))
    views = (np.flip(np.pad(mask, margin).transpose(axes), flipped) for mask in masks)
    actual = metrics.evaluate(*(Image(view, spacing[axes]) for view in views))
    for name in SURFACE_METRICS:
        np.testing.assert_allclose(actual[name], expected[name])


def test_evaluate_single_labeled_slice_matches_2d():
    true, predicted = make_similar_masks((20, 20, 5), 3)
    sparse = np.full_like(true, 9)
    sparse[..., 2] = true[..., 2]
    scores = metrics.evaluate(sparse, predicted, ignore_label=9)
    flat = metrics.evaluate(true[..., 2], predicted[..., 2])
    for name in ("dice", *SURFACE_METRICS):
        np.testing.assert_allclose(scores[name], flat[name])


def test_evaluate_scribble_has_no_surface():
    scribbles = np.full((9, 9), 9)
    scribbles[4, 3:6], scribbles[1, 1] = 1, 0
    scores = metrics.evaluate(scribbles, np.pad(np.ones((5, 5)), 2), ignore_label=9)
    assert scores.mean("dice") == 1
    assert scores.not_applicable("hd95") == {1: 1}


def test_surface_dice_tolerates_spacing_rounding():
    mask = np.pad(np.ones((4, 4)), 3)
    shifted = Image(np.roll(mask, 1, axis=0), 1 + 1e-7)
    assert metrics.surface_dice(mask, shifted, tolerance=1) == 1
