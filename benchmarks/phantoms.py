"""Generated scans and labels for the benchmarks."""

import numpy as np
from scipy import ndimage

from sksegment import Image


def make_texture(rng, shape, sigma):
    """Return smooth noise with unit standard deviation; `sigma` is in voxels."""
    small = np.maximum(2, np.divide(shape, sigma).astype(int))
    values = ndimage.zoom(rng.standard_normal(small, np.float32), np.divide(shape, small), order=1)
    return values / values.std()


def make_organ(rng, shape, spacing, center, radius):
    """Return a deformed ball; `center` is a fraction of `shape`, `radius` is in millimetres."""
    center = (np.add(center, rng.uniform(-0.06, 0.06, len(shape)))) * shape
    axes = zip(np.ogrid[tuple(map(slice, shape))], center, spacing, strict=True)
    distance = np.sqrt(sum(((i - c) * s * rng.uniform(0.85, 1.15)) ** 2 for i, c, s in axes))
    return distance < radius * (1 + 0.1 * make_texture(rng, shape, radius / np.array(spacing)))


def make_abdomen(n_images, shape, spacing, seed=0):
    """Return CTs of a large organ, a small one of equal density, and an unlabelled distractor."""
    rng, images, labels = np.random.default_rng(seed), [], []
    size = np.multiply(shape, spacing)[:2].min()
    for _ in range(n_images):
        values, mask = np.full(shape, -1000, np.float32), np.zeros(shape, np.uint8)
        body = make_organ(rng, shape, spacing, (0.5, 0.5, 0.5), 0.55 * size)
        values[body] = (25 * make_texture(rng, shape, 12 / np.array(spacing)))[body]
        for label, center, radius in (
            (0, (0.75, 0.3), 0.1),
            (1, (0.35, 0.5), 0.22),
            (2, (0.75, 0.7), 0.1),
        ):
            inside = make_organ(rng, shape, spacing, (*center, 0.5), radius * size) & body
            values[inside], mask[inside] = 60, label
        values += 25 * rng.standard_normal(shape, np.float32)
        images.append(Image(values.astype(np.int16), spacing))
        labels.append(images[-1].with_array(mask))
    return images, labels


def make_organ_with_duct(shape, rng):
    """Return a scan and its labels: a deformed organ with a curved duct, under a bias field."""
    axes = np.ogrid[tuple(slice(-1, 1, size * 1j) for size in shape)]
    x, y, z = (np.float32(axis + rng.uniform(-0.1, 0.1)) for axis in axes)
    shape_noise, bias_field = (
        ndimage.zoom(rng.normal(size=(6, 6, 6)), np.divide(shape, 6), np.float32, order=1)
        for _ in range(2)
    )
    mask = ((x / 0.6) ** 2 + (y / 0.5) ** 2 + (z / 0.7) ** 2 + 0.25 * shape_noise < 1).astype(
        np.uint8
    )
    mask[np.hypot(x - 0.2 * np.sin(4 * z + rng.uniform(-0.5, 0.5)), y) < 0.15] = 2
    values = np.float32([400, 520, 300])[mask] + 40 * bias_field + rng.normal(0, 35, shape)
    spacing = (0.9, 0.9, 1.6)
    return Image(values.astype(np.int16), spacing), Image(mask, spacing)
