import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.pipeline import make_pipeline

from sksegment import FillHoles, Image, LargestComponent, MarkovRandomField, Segmentation

SQUARE = np.pad(np.ones((3, 3), int), (1, 3))
DAMAGED = SQUARE.copy()
DAMAGED[2, 2], DAMAGED[6, 6] = 0, 1


@pytest.mark.parametrize("background", [0, 4])
def test_mask_postprocessor_transform_in_unfitted_pipeline(background):
    mask = Segmentation(Image(DAMAGED, 2.0), DAMAGED + background, {background + 1: "Liver"})
    (result,) = make_pipeline(FillHoles(), LargestComponent()).transform([mask])
    assert_array_equal(result.array, SQUARE + background)
    assert (result.spacing, result.label_names) == ((2.0, 2.0), {background + 1: "Liver"})


def test_mask_postprocessor_transform_keeps_overlaps():
    mask = Segmentation.from_masks(Image(DAMAGED), {1: DAMAGED, 2: np.ones_like(SQUARE)})
    (result,) = make_pipeline(FillHoles(), LargestComponent()).fit_transform([mask])
    assert_array_equal(result.mask(1), SQUARE)
    assert result.mask(2).all()


def test_probability_postprocessor_transform_matches_refine():
    rng = np.random.default_rng(0)
    image, scores = Image(rng.normal(size=(6, 7))), rng.dirichlet([1, 1, 1], (6, 7)).astype("f4")
    field, maps = MarkovRandomField(), [image.with_array(scores)]
    assert_array_equal(field.transform(maps, [image])[0].array, field.refine(scores, image))
    expected = MarkovRandomField(edge_sensitivity=0).refine(scores, image)
    assert_array_equal(field.fit_transform(maps)[0].array, expected)
