"""A scan's own slice axis becomes the model's, under any rotation of its header."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from sksegment import Image, ImagePreprocessor, make_segmenter
from sksegment.metrics import mean_dice


def rotate_header(image, rotation):
    affine = image.affine.copy()
    affine[:3] = rotation.as_matrix() @ affine[:3]
    return Image(image.array, affine=affine)


def make_tilt(axis, degrees):
    return Rotation.from_euler(axis, degrees, degrees=True)


def make_stack():
    return Image(np.random.default_rng(0).random((12, 10, 3)), affine=np.diag([1, 1, 8, 1]))


@given(st.integers(0, 2**31), st.sampled_from([None, "auto"]))
def test_prepare_any_rotation_keeps_slices_and_handedness(seed, slice_axis):
    stack = make_stack()
    preprocessor = ImagePreprocessor(normalization=None, slice_axis=slice_axis).fit([stack])
    prepared = preprocessor.prepare(rotate_header(stack, Rotation.random(rng=seed))).array
    upright = stack.array.astype(np.float32)
    proper_rotations = [
        np.rot90(array, count) for array in (upright, upright[::-1, :, ::-1]) for count in range(4)
    ]
    assert any(np.array_equal(prepared, array) for array in proper_rotations)


@pytest.mark.parametrize("axis", "xy")
@pytest.mark.parametrize("degrees", [-80, -46, 44, 46, 89])
def test_prepare_tilt_keeps_left_and_right(axis, degrees):
    stack = make_stack()
    preprocessor = ImagePreprocessor(slice_axis="auto").fit([stack])
    prepared = preprocessor.prepare(rotate_header(stack, make_tilt(axis, degrees)))
    np.testing.assert_array_equal(prepared.array, preprocessor.prepare(stack).array)


def test_fit_mixed_tilts_finds_one_slice_axis():
    stacks = [rotate_header(make_stack(), make_tilt("y", angle)) for angle in (30, 40, 50, 60)]
    preprocessor = ImagePreprocessor(slice_axis="auto").fit(stacks)
    assert preprocessor.spacing_[preprocessor.slice_axis_] == pytest.approx(8)
    assert {preprocessor.prepare(stack).shape for stack in stacks} == {(12, 10, 3)}


def test_prepare_thin_slices_follow_the_anatomy():
    volume = Image(np.random.default_rng(0).random((6, 5, 4)), affine=np.diag([1, 1, 2, 1]))
    preprocessor = ImagePreprocessor().fit([volume])
    assert preprocessor.prepare(rotate_header(volume, make_tilt("x", 90))).shape == (6, 8, 2)


def make_cylinder_case(seed, step):
    """Sample two bright cylinders at every `step` mm; only the one along z is labelled."""
    rng = np.random.default_rng(seed)
    x, y, z = np.indices((48, 48, 48)) - rng.integers(-2, 3, (3, 1, 1, 1))
    target = np.hypot(x - 14, y - 24) < 9
    distractor = np.hypot(x - 36, z - 24) < 7
    values = 100 + 80 * (target | distractor) + rng.normal(0, 5, x.shape)
    box, affine = tuple(slice(None, None, size) for size in step), np.diag([*step, 1])
    return Image(values[box], affine=affine), Image(target[box].astype(np.uint8), affine=affine)


def test_predict_oblique_and_reformatted_stacks():
    cases = [make_cylinder_case(seed, (1, 1, 4)) for seed in range(5)]
    segmenter = make_segmenter("perceptron").fit(*zip(*cases, strict=True))
    axial, coronal = make_cylinder_case(9, (1, 1, 4)), make_cylinder_case(9, (1, 4, 1))
    oblique = [rotate_header(image, make_tilt("x", 60)) for image in axial]
    for scan, labels in (oblique, coronal):
        (mask,) = segmenter.predict([scan], check_input=False)
        np.testing.assert_array_equal(mask.affine, scan.affine)
        assert mean_dice([labels], [mask]) > 0.9
