from types import SimpleNamespace

import numpy as np
import pytest

from sksegment import Image
from sksegment.labelling import suggest


def make_disc_images(*centers, seed=0):
    """Make a noisy image of a bright disc at each of these centres."""
    rng = np.random.default_rng(seed)
    grid = np.moveaxis(np.indices((32, 32)), 0, -1)
    discs = [np.linalg.norm(grid - center, axis=-1) < 6 for center in centers]
    return [Image(disc + rng.normal(0, 0.05, disc.shape), 1.0) for disc in discs]


def make_fake_model(images, qualities):
    """Stand in for a model that expects this Dice on each image."""

    def segment_image(image, check_input):
        return SimpleNamespace(quality=[SimpleNamespace(quality=qualities[images.index(image)])])

    return SimpleNamespace(
        preprocessor_=SimpleNamespace(n_channels_=1),
        segment=segment_image,
        was_trained_on=lambda image: False,
    )


def list_cases(suggestions):
    return [suggestion.case for suggestion in suggestions]


def test_suggest_without_model_selects_each_cluster():
    centers = [8] * 5 + [16] * 3 + [24] * 2
    suggestions = suggest(make_disc_images(*centers), n=3)
    assert [centers[case] for case in list_cases(suggestions)] == [8, 16, 24]
    assert np.isnan(suggestions[0].quality)


def test_suggest_balances_uncertainty_and_diversity():
    images = make_disc_images((8, 8), (8, 8), (24, 24), (24, 24), (8, 24), (24, 8))
    model = make_fake_model(images, [0.9, 0.4, 0.5, 0.55, 0.7, 0.95])
    suggestions = suggest(images, model, n=2, labelled=[0])
    assert list_cases(suggestions) == [2, 4] and [
        suggestion.quality for suggestion in suggestions
    ] == [0.5, 0.7]


def test_suggest_repeats_patient_only_if_no_other_remains():
    images = make_disc_images(8, 16, 24, 8)
    groups = {0: "Ann", 1: "Ann", 2: "Ann", 3: "Bob"}
    suggestions = list_cases(suggest(images, n=9, labelled=[0], groups=groups))
    assert suggestions[0] == 3 and sorted(suggestions) == [1, 2, 3]


def test_suggest_ignores_axis_order():
    first, other = make_disc_images((8, 20), (10, 20))
    flipped = Image(first.array[::-1], affine=np.diag([-1, 1, 1, 1]))
    assert list_cases(suggest([first, flipped, other], n=1, labelled=[0])) == [2]


def test_suggest_ranks_noisy_scan_first(method, blobs):
    images, labels = blobs(n=6)
    noise = np.random.default_rng(0).normal(0, 60, images[4].shape)
    images[4] = images[4].with_array(images[4].array + noise)
    suggestions = suggest(images, method.fit(images[:3], labels[:3]), n=9)
    assert sorted(list_cases(suggestions)) == [3, 4, 5]
    assert suggestions[0].case == 4 and suggestions[0].quality < min(
        c.quality for c in suggestions[1:]
    )


@pytest.mark.usefixtures("reference_masks")
def test_suggest_skips_damaged_scan_with_warning(tmp_path):
    (tmp_path / "images" / "b.nii.gz").write_bytes(b"")
    with pytest.warns(UserWarning, match="'b' is skipped"):
        assert sorted(list_cases(suggest(tmp_path / "images"))) == ["a", "c"]
    with pytest.raises(ValueError, match=r"b\.nii\.gz"):
        suggest(tmp_path / "images", labelled=["a", "c"])


@pytest.mark.parametrize(
    "options, words", [({"n": 0}, "n == 0"), ({"labelled": [5]}, "among the images")]
)
def test_suggest_rejects_invalid_arguments(options, words):
    with pytest.raises(ValueError, match=words):
        suggest(make_disc_images(8, 16), **options)
