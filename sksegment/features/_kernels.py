"""Sampled Gaussian kernels and their derivatives."""

from functools import lru_cache

import numpy as np
from numpy.polynomial.hermite_e import hermevander

MAX_ORDER = 3
#: The maximum standard deviation, in voxels. Larger ones indicate scales in the wrong unit.
MAX_SIGMA = 256
_TRUNCATE = 4.0
_UNDERSAMPLED_SIGMA = 0.8
_MIN_SIGMA = 0.2


def get_kernel_radius(scale: float, spacing: float) -> int:
    """Return the kernel radius in voxels: at least 2, which a third derivative needs."""
    if scale > MAX_SIGMA * spacing:
        raise ValueError(
            f"A scale of {scale:g} mm is {scale / spacing:.0f} voxels of {spacing:g} mm; the limit "
            f"is {MAX_SIGMA}. Scales are in millimetres; scales=None follows the data's spacing."
        )
    return max(2, int(_TRUNCATE * scale / spacing + 0.5))


@lru_cache(maxsize=256)
def compute_half_kernels(scale: float, spacing: float) -> np.ndarray:
    """Return the weights at offsets 0 to radius (rows) for orders 0 to 3 (columns), per mm.

    They are scipy's, with two corrections. The second derivative of a constant is zero. And where
    the Gaussian is too narrow to sample, as across thick slices, each kernel is made exact on
    polynomials of its order, so that it tends to a central difference.
    """
    half_width = get_kernel_radius(scale, spacing)
    sigma = max(scale / spacing, _MIN_SIGMA)
    offsets = np.arange(-half_width, half_width + 1, dtype=float)
    gaussian = np.exp(-0.5 * (offsets / sigma) ** 2)
    gaussian /= gaussian.sum()
    orders = np.arange(MAX_ORDER + 1)
    kernels = hermevander(offsets / sigma, MAX_ORDER) * gaussian[:, None] / sigma**orders
    kernels[:, 2] -= gaussian * kernels[:, 2].sum()
    if sigma < _UNDERSAMPLED_SIGMA:
        # x^3 - m x with the m that cancels slopes, in a form that survives rounding at radius 2.
        moments = (offsets[:, None] ** 2 - offsets**2) @ (gaussian * offsets**2)
        kernels[:, 3] = gaussian * offsets * moments
        kernels /= (kernels * offsets[:, None] ** orders).sum(axis=0) / [1, 1, 2, 6]
    return np.ascontiguousarray(kernels[half_width:] / spacing**orders, dtype=np.float32)
