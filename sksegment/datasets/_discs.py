"""The synthetic images of Bernard, Verleysen and Lee: nested discs and crowns (annuli)."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from sklearn.utils import check_scalar

from sksegment.core import Image, Seed

from ._generation import check_shape, draw_image_seeds

_BLACK = 0.15
_GREY = 0.5
_WHITE = 0.85
_INTENSITIES = np.array([0, _GREY, _GREY, _WHITE, _BLACK, _GREY, _BLACK, _GREY, _BLACK])


def make_nested_discs(
    n_images: int = 50,
    shape: Sequence[int] = (192, 192),
    *,
    noise: float = 0.05,
    random_state: Seed = None,
) -> tuple[list[Image], list[Image]]:
    """Generate 2D images of nested discs and crowns, whose classes differ by spatial relations.

    On a grey background (1), a black crown (4) surrounds a grey body (2) with two organs. Each is a
    black crown (6, 8) around a grey core (5, 7). The organs are alike in size and intensity, and
    the body is rotated by a random angle, so only the white disc (3) in core 5 distinguishes them.

    Parameters
    ----------
    n_images : int, default=50
        The number of images.
    shape : (int, int), default=(192, 192)
        The image shape in pixels, at least 64 along each axis.
    noise : float, default=0.05
        The standard deviation of the noise. Black, grey and white are 0.35 apart.
    random_state : int, RandomState or None, default=None
        The seed.

    Returns
    -------
    images : list of Image
        Float32 images.
    labels : list of Image
        Values from 1 to 8.

    Raises
    ------
    ValueError
        If `n_images`, `shape` or `noise` is out of range.

    Examples
    --------
    >>> images, labels = make_nested_discs(2, random_state=0)
    >>> np.unique(labels[0].array).tolist()
    [1, 2, 3, 4, 5, 6, 7, 8]
    """
    check_shape(shape, (2,), 64)
    check_scalar(noise, "noise", (int, float), min_val=0)
    images = []
    labels = []
    for seed in draw_image_seeds(n_images, random_state):
        rng = np.random.default_rng(seed)
        mask = _draw_labels(shape, rng)
        intensities = (
            _INTENSITIES + rng.uniform(-0.05, 0.05) + rng.uniform(-0.03, 0.03, len(_INTENSITIES))
        )
        values = ndimage.gaussian_filter(intensities[mask], 0.5) + rng.normal(0, noise, mask.shape)
        images.append(Image(values.astype(np.float32)))
        labels.append(Image(mask))
    return images, labels


def _draw_labels(shape: Sequence[int], rng: np.random.Generator) -> np.ndarray:
    rows, columns = np.indices(shape)
    # Points are complex numbers, in a frame where the body is the unit disc.
    points = (rows - (shape[0] - 1) / 2 + 1j * (columns - (shape[1] - 1) / 2)) / min(shape)
    points -= complex(*rng.uniform(-0.05, 0.05, 2))
    points /= rng.uniform(0.38, 0.44) * np.exp(2j * np.pi * rng.uniform())
    mask = np.ones(shape, dtype=np.uint8)
    mask[np.abs(points) < 1] = 4
    mask[np.abs(points) < 0.88] = 2
    for sign, nested_labels in ((1, (6, 5, 3)), (-1, (8, 7))):
        center = sign * 0.42 * np.exp(1j * rng.uniform(-0.15, 0.15))
        radii = rng.uniform(0.35, 0.39) * np.array([1, 0.68, 0.36])
        for label, radius in zip(nested_labels, radii, strict=False):
            mask[np.abs(points - center) < radius] = label
    return mask
