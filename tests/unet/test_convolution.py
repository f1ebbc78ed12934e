"""The numba convolutions agree with torch's in float64, in outputs and gradients."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

torch = pytest.importorskip("torch")

from sksegment.unet._convolution import convolve_features, normalize_and_rectify, upsample_features  # noqa: E402
from sksegment.unet._cpu_kernels.threads import kernel_thread_count  # noqa: E402

CONVOLUTIONS = {2: torch.conv2d, 3: torch.conv3d}


def assert_matches_reference(function, reference, shapes, function_name, needs_input_gradient=True):
    generator = torch.Generator().manual_seed(0)
    tensors = [torch.randn(shape, generator=generator, requires_grad=True) for shape in shapes]
    tensors[0].requires_grad_(needs_input_gradient)
    actual, expected = function(*tensors), reference(*(tensor.double() for tensor in tensors))
    assert function_name in actual.grad_fn.next_functions[0][0].name()
    output_gradient = torch.randn(expected.shape, generator=generator)
    inputs = tensors[not needs_input_gradient :]
    results = (
        (output, *torch.autograd.grad(output, inputs, output_gradient.to(output.dtype)))
        for output in (actual, expected)
    )
    for value, expected_value in zip(*results, strict=True):
        assert value.shape == expected_value.shape
        assert (value - expected_value).norm() < 1e-4 * expected_value.norm()


def assert_convolution_matches(input_shape, n_out, kernel, stride, padding, *args):
    assert_matches_reference(
        lambda *tensors: convolve_features(*tensors, stride, padding),
        lambda *tensors: CONVOLUTIONS[len(kernel)](*tensors, stride, padding),
        [input_shape, (n_out, input_shape[1], *kernel), (n_out,)],
        *args,
    )


@given(st.lists(st.integers(1, 13), min_size=2, max_size=3), st.sampled_from([16, 48]))
def test_convolve_features_winograd_matches_torch(sizes, width):
    ndim = len(sizes)
    n_crops = 1 + 17 * 4**ndim // int(torch.tensor(sizes).prod())
    ones = [1] * ndim
    shape = (min(n_crops, 1100), width, *sizes)
    assert_convolution_matches(shape, width, [3] * ndim, ones, ones, "Winograd")


@pytest.mark.parametrize(
    ("input_shape", "n_out", "kernel", "stride", "padding"),
    [
        ((2, 32, 5, 7), 32, (3, 3), (1, 1), (1, 1)),
        ((1, 16, 9, 9, 5), 16, (3, 3, 1), (1, 1, 1), (1, 1, 0)),
        ((3, 16, 20, 18), 3, (2, 2), (1, 1), (1, 1)),
        ((1, 32, 6, 4, 3), 48, (2, 2, 1), (2, 2, 1), (0, 0, 0)),
        ((2, 16, 5, 3, 2), 21, (1, 1, 1), (1, 1, 1), (0, 0, 0)),
    ],
)
def test_convolve_features_direct_matches_torch(input_shape, n_out, kernel, stride, padding):
    assert_convolution_matches(input_shape, n_out, kernel, stride, padding, "Direct")


@pytest.mark.parametrize("n_channels", [1, 3, 16])
def test_convolve_features_stem_matches_torch(n_channels):
    shape = (2, n_channels, 8, 6, 5)
    assert_convolution_matches(shape, 32, (4, 4, 3), (2, 2, 1), (1, 1, 1), "Direct", False)


@pytest.mark.parametrize("stride", [(2, 2), (2, 1, 2)])
def test_upsample_features_matches_torch(stride):
    reference = torch.conv_transpose2d if len(stride) == 2 else torch.conv_transpose3d
    shapes = [(2, 48, *(5, 3, 4)[: len(stride)]), (48, 32, *stride), (32,)]
    assert_matches_reference(
        upsample_features, lambda *x: reference(*x, stride), shapes, "Transposed"
    )


@pytest.mark.parametrize("momentum", [0.0, 0.1])
@pytest.mark.parametrize("shape", [(2, 16, 5, 7), (1, 5, 3, 2, 3)])
def test_normalize_and_rectify_matches_torch(shape, momentum):
    statistics = {}

    def normalize(x, gain, bias, residual):
        statistics[x.dtype] = x.new_full(gain.shape, 0.5), x.new_full(gain.shape, 2)
        # Float64 takes the path of torch's own batch_norm.
        return normalize_and_rectify(x + 3, gain, bias, residual, statistics[x.dtype], momentum) * 1

    shapes = [shape, shape[1:2], shape[1:2], shape]
    assert_matches_reference(normalize, normalize, shapes, "NormalizedRectifier")
    torch.testing.assert_close(*statistics.values(), check_dtype=False, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("input_shape", "kernel", "stride", "padding", "function_name"),
    [
        ((4, 32, 50, 46), (3, 3), (1, 1), (1, 1), "Winograd"),
        ((1, 32, 21, 22, 19), (3, 3, 3), (1, 1, 1), (1, 1, 1), "Winograd"),
        ((4, 32, 70, 66), (2, 2), (1, 1), (1, 1), "Direct"),
    ],
)
def test_convolve_features_is_identical_on_any_thread_count(
    input_shape, kernel, stride, padding, function_name
):
    def compute_results(thread_count):
        generator = torch.Generator().manual_seed(0)
        shapes = input_shape, (32, 32, *kernel)
        tensors = [torch.randn(s, generator=generator, requires_grad=True) for s in shapes]
        with kernel_thread_count.set(thread_count):
            output = convolve_features(*tensors, None, stride, padding)
            return output, *torch.autograd.grad(output, tensors, output)

    with kernel_thread_count.set(3):
        assert_convolution_matches(input_shape, 32, kernel, stride, padding, function_name)
    for thread_count in 2, 5:
        assert all(map(torch.equal, compute_results(thread_count), compute_results(1)))
