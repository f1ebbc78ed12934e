"""Intensity augmentation of a batch of crops. Draws are made on the host, for any device."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from ._fields import draw_smooth_fields, multiply_along_axis, to_tensor

#: The fraction of the augmented crops that get each transform.
_PROBABILITIES = {"gamma": 0.5, "bias_field": 0.5, "remap": 0.3, "noise": 0.25, "blur": 0.2}
#: The control points of a remapping, and of the whole intensity curve.
_REMAP_KNOT_COUNT, _CURVE_KNOT_COUNT = 6, 64
_REMAP_BASIS = np.maximum(
    0,
    1 - abs(np.linspace(0, _REMAP_KNOT_COUNT - 1, 1024)[:, None] - np.arange(_REMAP_KNOT_COUNT)),
)
#: The blur's standard deviation is one of these fractions of its maximum.
_BLUR_FRACTIONS = 0.5, 0.7, 0.9
#: The channels of the random network's hidden layers.
_RANDOM_NETWORK_WIDTHS = 2, 2, 2


def augment_intensity(
    crops: Tensor,
    rng: np.random.Generator,
    settings: Mapping[str, float],
    is_free: np.ndarray,
    strength: Sequence[float] | float = 1,
) -> None:
    """Augment crops of shape (n_crops, x, y, z, n_channels) in place; zeros stay zero.

    `settings` holds the parameters of an `Augmentation`, and `strength` a factor for each channel.
    """
    _transform_subset(
        crops.movedim(-1, 1),
        rng.random(len(crops)) < settings["probability"],
        lambda subset: _augment_crops(subset, rng, settings, is_free, strength),
    )


def _transform_subset(
    crops: Tensor, is_selected: np.ndarray, transform: Callable[[Tensor], Tensor]
) -> None:
    if is_selected.any():
        indices = to_tensor(np.flatnonzero(is_selected), crops.device)
        crops.index_copy_(0, indices, transform(crops.index_select(0, indices).contiguous()))


def _augment_crops(
    crops: Tensor,
    rng: np.random.Generator,
    settings: Mapping[str, float],
    is_free: np.ndarray,
    strength: Sequence[float] | float,
) -> Tensor:
    """Augment every crop of a tensor of shape (n_crops, n_channels, x, y, z)."""
    count, n_channels, *shape = crops.shape
    device = crops.device
    strengths = np.broadcast_to(strength, (count, n_channels))

    def draw_magnitudes(name: str) -> np.ndarray:
        return settings[name] * (rng.random(count) < _PROBABILITIES[name])

    if n_channels > 1:
        crops = _drop_channels(crops, rng, settings["channel_dropout"])
    is_inside = crops.sign().abs_()
    sigmas = draw_magnitudes("blur") * rng.choice(_BLUR_FRACTIONS, count) * is_free.any()
    for sigma in set(sigmas.tolist()) - {0}:
        _transform_subset(crops, sigmas == sigma, lambda x, s=sigma: _apply_blur(x, s, is_free))  # type: ignore[misc]

    mean, std = _compute_moments(crops)
    is_convolved = rng.random(count) < settings["random_convolution"]
    _transform_subset(crops, is_convolved, lambda x: _apply_random_network(x, rng, is_free))
    gamma, remap = (draw_magnitudes(name)[:, None] * strengths for name in ("gamma", "remap"))
    crops = _apply_curves(crops, to_tensor(_draw_curves(rng, gamma, remap), device))
    if (field_stds := draw_magnitudes("bias_field")).any():
        fields = draw_smooth_fields(rng, field_stds[:, None], shape, is_free, device)
        crops *= (fields.movedim(-1, 1) * _broadcast_over_voxels(strengths, device)).exp_()

    # Preparation would give a scan that looked like this its mean and standard deviation back.
    new_mean, new_std = _compute_moments(crops)
    log_gains, offsets = rng.normal(0, settings["contrast"], (2, count, n_channels)) * strengths
    gains = _broadcast_over_voxels(np.exp(log_gains), device)
    scales = gains * std / new_std.clamp(min=1e-6)
    crops.mul_(scales).add_(
        gains * mean - scales * new_mean + _broadcast_over_voxels(offsets, device)
    )
    noise_stds = draw_magnitudes("noise")
    _transform_subset(crops, noise_stds > 0, lambda x: _add_noise(x, rng, settings["noise"]))
    return crops.mul_(is_inside)


def _broadcast_over_voxels(values: np.ndarray, device: torch.device) -> Tensor:
    return to_tensor(values[:, :, None, None, None], device)


def _compute_moments(crops: Tensor) -> tuple[Tensor, Tensor]:
    """Return each channel's mean and standard deviation; torch's std_mean is ten times slower."""
    mean = crops.mean((2, 3, 4), keepdim=True)
    return mean, (crops - mean).square_().mean((2, 3, 4), keepdim=True).sqrt_()


def _drop_channels(crops: Tensor, rng: np.random.Generator, probability: float) -> Tensor:
    count, n_channels = crops.shape[:2]
    is_replaced = (rng.random((count, 1)) < probability) & (rng.random((count, n_channels)) < 0.7)
    sources = np.where(is_replaced, rng.integers(n_channels, size=(count, 1)), range(n_channels))
    indices = to_tensor((sources + n_channels * np.arange(count)[:, None]).ravel(), crops.device)
    return crops.flatten(0, 1).index_select(0, indices).view_as(crops)


def _apply_blur(crops: Tensor, sigma: float, is_free: np.ndarray) -> Tensor:
    for axis in (2 + np.flatnonzero(is_free)).tolist():
        positions = torch.arange(crops.shape[axis], device=crops.device) / sigma
        distances = (positions[:, None] - positions).square_()
        # Truncated, because denormal weights make the product very slow.
        weights = (-0.5 * distances.clamp(max=16)).exp_() * (distances < 16)
        crops = multiply_along_axis(weights / weights.sum(1, keepdim=True), crops, axis)
    return crops


def _apply_random_network(crops: Tensor, rng: np.random.Generator, is_free: np.ndarray) -> Tensor:
    """Blend each crop with the output of its own random network (GIN; Ouyang et al., 2022)."""
    count, n_channels, *shape = crops.shape
    shifts = [(step, 2 + int(axis)) for axis in np.flatnonzero(is_free) for step in (-1, 1)]
    hidden = crops
    for layer, width in enumerate([*_RANDOM_NETWORK_WIDTHS, n_channels]):
        if layer:
            hidden = torch.nn.functional.leaky_relu_(hidden)
        weights = rng.standard_normal((count, width, 1 + len(shifts), hidden.shape[1]))
        weights[rng.random(count) < 0.5, :, 1:] = 0  # Half of the kernels are pointwise.
        taps = torch.cat([hidden, *(hidden.roll(*shift) for shift in shifts)], 1).flatten(2)
        biases = to_tensor(rng.standard_normal((count, width, 1)), crops.device)
        kernels = to_tensor(weights.reshape(count, width, -1), crops.device)
        hidden = torch.baddbmm(biases, kernels, taps).unflatten(2, shape)
    hidden *= _compute_moments(crops)[1] / _compute_moments(hidden)[1].clamp(min=1e-6)
    return crops.lerp_(hidden, _broadcast_over_voxels(rng.random((count, 1)), crops.device))


def _draw_curves(rng: np.random.Generator, gamma: np.ndarray, remap: np.ndarray) -> np.ndarray:
    """Draw a curve on [0, 1] for each crop and channel, from the magnitudes of both transforms."""
    line = np.linspace(0, 1, _CURVE_KNOT_COUNT)
    exponents = np.exp(rng.uniform(-1, 1, gamma.shape) * gamma)[..., None]
    is_inverted = rng.random(exponents.shape) < 0.3
    curves = np.where(is_inverted, 1 - (1 - line) ** exponents, line**exponents)
    changes = rng.standard_normal((*remap.shape, _REMAP_KNOT_COUNT)) * remap[..., None]
    indices = np.rint(curves * (len(_REMAP_BASIS) - 1)).astype(int)
    return curves + np.take_along_axis(changes @ _REMAP_BASIS.T, indices, axis=-1)


def _apply_curves(crops: Tensor, curves: Tensor) -> Tensor:
    """Map each channel's range through its curve, with linear interpolation."""
    values = crops.flatten(2)
    low, high = values.amin(2, keepdim=True), values.amax(2, keepdim=True)
    positions = (values - low).mul_((_CURVE_KNOT_COUNT - 1.001) / (high - low).clamp(min=1e-12))
    indices = positions.long()
    slopes = curves.diff().gather(2, indices)
    return curves.gather(2, indices).addcmul_(slopes, positions.frac_()).view(crops.shape)


def _add_noise(crops: Tensor, rng: np.random.Generator, max_std: float) -> Tensor:
    generator = torch.Generator(crops.device).manual_seed(int(rng.integers(2**63)))
    noise = torch.randn(crops.shape, generator=generator, device=crops.device)
    stds = _broadcast_over_voxels(rng.uniform(0, max_std, (len(crops), 1)), crops.device)
    return crops.addcmul_(noise, stds)
