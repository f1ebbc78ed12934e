"""Seeding and validation for the image generators."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np
from sklearn.utils import check_random_state, check_scalar

from sksegment.core import Seed


def draw_image_seeds(n_images: int, random_state: Seed) -> list[int]:
    """Draw one seed per image, so that a larger `n_images` leaves the first images unchanged."""
    check_scalar(n_images, "n_images", Integral, min_val=1)
    return check_random_state(random_state).randint(2**31 - 1, size=n_images).tolist()


def check_shape(shape: Sequence[int], allowed_ndims: tuple[int, ...], min_size: int) -> None:
    """Raise ValueError unless `shape` has an allowed length and sizes of at least `min_size`."""
    sizes = np.asarray(shape)
    if (
        sizes.ndim != 1
        or len(sizes) not in allowed_ndims
        or sizes.dtype.kind not in "iu"
        or sizes.min() < min_size
    ):
        raise ValueError(
            f"shape must be {' or '.join(map(str, allowed_ndims))} integers, each at least "
            f"{min_size}; got {shape!r}."
        )
