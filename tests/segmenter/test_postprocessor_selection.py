import numpy as np
import pytest
from scipy import ndimage
from sklearn.linear_model import LogisticRegression

from sksegment import ImagePreprocessor

ORGAN = (12, 12, 7, 1.0)


def draw_discs(*discs, seed=0):
    """Each disc is a row, a column, a radius and a contrast."""
    rows, columns = np.indices((56, 56))
    scan = np.zeros((56, 56))
    for row, column, radius, contrast in discs:
        scan[np.hypot(rows - row, columns - column) < radius] = contrast
    return scan + np.random.default_rng(seed).normal(0, 0.02, scan.shape), scan > 0


@pytest.fixture
def fit_discs(make_intensity_segmenter):
    def fit_model(*discs, postprocess="auto", relabel=lambda mask: mask, **params):
        scans, masks = zip(*(draw_discs(*discs, seed=seed) for seed in range(4)), strict=True)
        plain = ImagePreprocessor(normalization=None)
        model = make_intensity_segmenter(
            LogisticRegression(), preprocessor=plain, postprocess=postprocess, **params
        )
        return model.set_params(tune_threshold=False).fit(scans, list(map(relabel, masks)))

    return fit_model


def count_components(model, *discs):
    (mask,) = model.predict([draw_discs(*discs, seed=9)[0]], check_input=False)
    return ndimage.label(mask.array)[1]


@pytest.mark.parametrize(
    ("second", "component_count"),
    [((40, 40, 7, 1.0), 2), ((40, 40, 5, 1.0), 2), ((40, 40, 2, 1.0), 1), ((40, 40, 7, 0.64), 1)],
    ids=["twin", "smaller lesion", "small", "uncertain"],
)
def test_select_postprocessors_removes_only_small_or_uncertain_component(
    fit_discs, second, component_count
):
    assert count_components(fit_discs(ORGAN, postprocess=None), ORGAN, second) == 2
    assert count_components(fit_discs(ORGAN), ORGAN, second) == component_count


def test_select_postprocessors_keeps_sizes_seen_in_training(fit_discs):
    nuclei = [(row, column, 2, 1.0) for row in (30, 40, 50) for column in (10, 25, 40)]
    assert count_components(fit_discs(ORGAN, *nuclei), ORGAN, *nuclei[:2]) == 3


def test_select_postprocessors_keeps_fragments_of_fragmented_class(fit_discs):
    trunk = (20, 28, 18, 1.0)
    small_discs = [(row, column, 1, 1.0) for row in (46, 52) for column in range(8, 56, 10)]
    # Half of the small discs are labelled, so dropping them all costs no held-out Dice.
    model = fit_discs(
        trunk, *small_discs, relabel=lambda mask: mask & (np.arange(56) < 50)[:, None]
    )
    assert count_components(model, trunk, (48, 28, 5, 1.0)) == 2


def test_select_postprocessors_keeps_only_component(fit_discs):
    assert count_components(fit_discs(ORGAN), (40, 40, 2, 1.0)) == 1


def test_select_postprocessors_sizes_scribbles_from_predictions(fit_discs):
    def make_scribbles(mask):
        lines = np.full(mask.shape, 9)
        lines[12] = mask[12]
        return lines

    assert (
        count_components(
            fit_discs(ORGAN, relabel=make_scribbles, ignore_label=9), ORGAN, (40, 40, 2, 1.0)
        )
        == 1
    )
