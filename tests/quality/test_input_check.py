import numpy as np
import pytest
from scipy import ndimage

from sksegment import make_segmenter
from sksegment.core import Image
from sksegment.io import read_image
from sksegment.persistence._migrations._format_2 import _migrate_input_check
from sksegment.quality import InputCheck, UnexpectedScanError


def read_scans(data, name, split, count):
    return [read_image(path) for path in sorted((data / name / split / "images").iterdir())[:count]]


def replace_array(image, array, zoom=1):
    return Image(array, spacing=np.multiply(image.spacing, zoom) if image.has_spacing else None)


def iter_perturbations(image):
    values = image.array.astype(np.float32)
    ramp = np.geomspace(0.6, 1.65, values.shape[-1], dtype=np.float32)
    yield values
    yield np.pad(values, 5)
    yield values * ramp
    for gamma in (0.7, 1.4):
        yield (values / values.max()) ** gamma * values.max()
    yield values[tuple(slice(size // 4, None) for size in values.shape)]


def make_texture(seed, shape=(40, 40, 40)):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 3)
    return np.exp(field / field.std() / 2)


def make_ct(seed):
    values = 40 * make_texture(seed) - 40
    values[:8] = -1000 + values[:8] / 10
    return Image(values, spacing=2)


@pytest.mark.parametrize("name", ["hippocampus", "headneck", "horses"])
def test_input_check_accepts_perturbed_in_distribution_scans(data, name):
    check = InputCheck().fit(read_scans(data, name, "train", 3))
    for scan in read_scans(data, name, "train", 5)[3:]:
        assert [check.objections(replace_array(scan, v)) for v in iter_perturbations(scan)] == [
            []
        ] * 6


@pytest.mark.parametrize("names", [("hippocampus", "headneck"), ("headneck", "hippocampus")])
def test_input_check_rejects_other_data_set(data, names):
    check = InputCheck().fit(read_scans(data, names[0], "train", 3))
    for scan in read_scans(data, names[1], "train", 2):
        with pytest.raises(
            UnexpectedScanError, match=r"\.nii\.gz is out of distribution .*--no-input-check"
        ):
            check.check(scan)


@pytest.fixture(scope="module")
def check():
    return InputCheck().fit(Image(make_texture(seed), spacing=2) for seed in range(3))


@pytest.mark.parametrize(
    ("scan", "reason"),
    [
        (Image(np.full((40, 40, 40), 7), spacing=2), "blank"),
        (Image(np.full((40, 40, 40), np.nan), spacing=2), "blank"),
        (Image(make_texture(5) > 1, spacing=2), "2 distinct values"),
        (Image(make_texture(5), spacing=8), "is 320 x 320 x 320 mm vs. about 80 x 80 x 80"),
        (Image(np.random.default_rng(0).random((40, 40, 40)), spacing=2), "only noise"),
        (make_ct(5), "the scan is CT"),
    ],
)
def test_input_check_error_names_reason(check, scan, reason):
    with pytest.raises(UnexpectedScanError, match=reason):
        check.check(scan)


def test_input_check_ignores_scale_resolution_and_length_of_non_ct(check):
    assert check.objections(Image(make_texture(5) * 1e6, spacing=2)) == []
    assert check.objections(Image(make_texture(5)[::2], spacing=(4, 2, 2))) == []
    assert check.objections(Image(make_texture(5, (160, 40, 40)), spacing=2)) == []


def test_input_check_rejects_rescaled_ct():
    check = InputCheck().fit(map(make_ct, range(3)))
    assert check.modality == "CT"
    assert check.objections(make_ct(5)) == []
    assert check.objections(replace_array(make_ct(5), make_ct(5).array + 1000)) == []
    (reason,) = check.objections(replace_array(make_ct(5), make_ct(5).array / 1000))
    assert "not Hounsfield units" in reason


def make_two_channel_scan(first, second):
    return Image(np.stack([first, second], axis=-1), spacing=2, channel_axis=-1)


@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (np.zeros((40, 40, 40)), "is blank"),
        (make_texture(6) > 1, "has only 2 distinct values"),
        (np.random.default_rng(0).random((40, 40, 40)), "contains only noise"),
        (make_ct(6).array, "is CT"),
    ],
)
def test_input_check_names_rejected_channel(index, values, reason):
    channels = [make_texture(4), make_texture(5)]
    check = InputCheck().fit([make_two_channel_scan(make_texture(0), make_texture(1))])
    assert check.objections(make_two_channel_scan(*channels)) == []
    channels[index] = values
    with pytest.raises(UnexpectedScanError, match=f"channel {index + 1} {reason}"):
        check.check(make_two_channel_scan(*channels))


def test_input_check_rejects_swapped_ct_and_pet():
    check = InputCheck().fit([make_two_channel_scan(make_texture(0), make_ct(1).array)])
    pet, ct = make_texture(4), make_ct(5).array
    assert check.objections(make_two_channel_scan(pet, ct)) == []
    with pytest.raises(UnexpectedScanError, match=r"channel 1 is CT.*channel 2 .*not Hounsfield"):
        check.check(make_two_channel_scan(ct, pet))


def test_input_check_rejects_blank_channel_of_low_range():
    dark_channel = np.minimum(make_texture(1) * 5, 12).round()
    check = InputCheck().fit([make_two_channel_scan(make_texture(0), dark_channel)])
    scan = make_two_channel_scan(make_texture(5), 0 * dark_channel)
    assert check.objections(scan) == ["channel 2 is blank"]


def test_input_check_accepts_empty_prompt_channel():
    check = InputCheck().fit([make_two_channel_scan(make_texture(0), make_texture(1) > 2)])
    assert check.objections(make_two_channel_scan(make_texture(5), np.zeros((40, 40, 40)))) == []


def test_input_check_format_2_checks_each_channel():
    check = InputCheck().fit([make_two_channel_scan(make_ct(0).array, make_texture(1))])
    summaries = [summary | {"n_values": 5000, "is_ct": True} for summary in check.summaries_]
    check.summaries_ = _migrate_input_check({"summaries_": summaries})["summaries_"]
    ct = make_ct(5).array
    assert check.objections(make_two_channel_scan(ct, make_texture(6))) == []
    assert check.objections(make_two_channel_scan(ct, 0 * ct)) == ["channel 2 is blank"]


@pytest.mark.parametrize(
    ("trained", "stated", "is_rejected"),
    [("CT", "MR", True), ("MR", "MR", False), (None, "MR", False), ("CR", "DX", False)],
)
def test_input_check_compares_stated_modality(trained, stated, is_rejected):
    check = InputCheck().fit([Image(make_texture(0), header={"modality": trained})])
    reasons = check.objections(Image(make_texture(5), header={"modality": stated}))
    assert reasons == ["the scan is MR, but the training scans are CT"] * is_rejected


def test_input_check_accepts_texture_tiles_of_any_size():
    check = InputCheck().fit([Image(make_texture(0, (300, 300)), spacing=0.001)])
    assert check.objections(Image(make_texture(1, (64, 64)), spacing=0.001)) == []


def test_input_check_tolerance_widens_limits(check):
    lenient = InputCheck(tolerance=9).fit(Image(make_texture(seed), spacing=2) for seed in range(3))
    assert check.objections(Image(make_texture(5), spacing=5))
    assert not lenient.objections(Image(make_texture(5), spacing=5))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("noise", [0, 0.05, 0.3])
@pytest.mark.parametrize("ndim", [2, 3])
def test_input_check_accepts_phantoms_of_any_size(ndim, noise, seed):
    rng = np.random.default_rng(seed)

    def make_phantom():
        size = rng.integers(6, 40 if ndim == 3 else 150)
        distance = np.linalg.norm(np.indices((size,) * ndim) - size // 2, axis=0)
        inside = distance < size * rng.uniform(0.1, 0.4)
        return Image(inside + rng.normal(0, noise, inside.shape), spacing=1)

    assert InputCheck().fit([make_phantom(), make_phantom()]).objections(make_phantom()) == []


def test_input_check_stores_only_summary_statistics():
    (summary,) = InputCheck().fit([Image(make_texture(0), name="Jane Doe")]).summaries_
    assert sum(np.isfinite(value).sum() for value in summary.values()) < 30


def test_segmenter_predict_accepts_photographs_of_any_size(data):
    photographs = read_scans(data, "horses", "train", 4)
    masks = [photograph.array > 128 for photograph in photographs]
    model = make_segmenter("perceptron", sampler__max_rows=500, postprocess=None)
    model.fit(photographs[:3], masks[:3])
    photograph = photographs[3].array
    for array in (photograph.repeat(2, axis=0).repeat(2, axis=1), photograph[::2, ::2]):
        assert model.predict([array], quality=False)[0].shape == array.shape
    with pytest.raises(UnexpectedScanError, match="blank"):
        model.predict([0 * photograph])
