"""Phantoms of knee MRI."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.spatial.transform import Rotation
from sklearn.utils import check_scalar

from sksegment.core import Image, Seed, map_threads, tiles

from ._generation import check_shape, draw_image_seeds
from ._knee_anatomy import CONDYLE_OFFSET, draw_knee, render_knee

_LABEL_NAMES = {1: "femoral cartilage", 2: "tibial cartilage"}
_FIELD_OF_VIEW = np.array([179.2, 179.2, 85.8])
_NOISE = 0.05


def make_knee_phantoms(
    n_images: int,
    shape: Sequence[int] = (64, 64, 32),
    *,
    spacing: ArrayLike | None = None,
    scan: int = 0,
    random_state: Seed = None,
) -> tuple[list[Image], list[Image]]:
    """Generate knee scans with labels of their femoral and tibial cartilage.

    The cartilage is a thin curved sheet on each bone. Muscle and the patellar cartilage are as
    bright but are not labelled, so no threshold segments it. Each knee has its own proportions, and
    each scan its own pose, gain, bias field and noise.

    Parameters
    ----------
    n_images : int
        The number of knees.
    shape : sequence of int, default=(64, 64, 32)
        The number of voxels along the anterior, superior and lateral axes, each at least 8. Two
        numbers give one slice through a condyle. On coarse grids the cartilage is thickened to
        1.5 voxels.
    spacing : float or sequence of float, optional
        Millimetres between voxels. The default gives a field of view of 179 x 179 x 86 mm. The
        knee is shrunk if the field is smaller than that along every axis.
    scan : int, default=0
        The scan index. With the same integer `random_state`, another index gives rescans of the
        same knees.
    random_state : int, RandomState or None, default=None
        The seed.

    Returns
    -------
    images : list of Image
        Float32 scans.
    labels : list of Image
        0 for background, 1 for femoral and 2 for tibial cartilage.

    Raises
    ------
    ValueError
        If `n_images`, `shape`, `spacing` or `scan` is out of range.

    Examples
    --------
    >>> images, labels = make_knee_phantoms(2, random_state=0)
    >>> images[0].shape, labels[0].label_names
    ((64, 64, 32), {1: 'femoral cartilage', 2: 'tibial cartilage'})
    >>> rescans, _ = make_knee_phantoms(2, scan=1, random_state=0)
    """
    check_shape(shape, (2, 3), 8)
    check_scalar(scan, "scan", Integral, min_val=0)
    field = _FIELD_OF_VIEW[: len(shape)]
    grid = Image(np.broadcast_to(0, shape), field / shape if spacing is None else spacing)
    if grid.ndim == 3:  # The axes point anterior, superior and right.
        grid = Image(grid.array, affine=grid.affine[[2, 0, 1, 3]])
    voxel_size = np.array(grid.spacing)
    voxel_size /= min(1.0, (voxel_size * shape / field).max())
    arrays = [
        _simulate_scan(grid.shape, voxel_size, seed, scan)
        for seed in draw_image_seeds(n_images, random_state)
    ]
    return (
        [grid.with_array(values) for values, _ in arrays],
        [grid.with_array(mask, _LABEL_NAMES) for _, mask in arrays],
    )


def _simulate_scan(
    shape: tuple[int, ...], voxel_size: np.ndarray, seed: int, scan: int
) -> tuple[np.ndarray, np.ndarray]:
    knee = draw_knee(np.random.default_rng(seed), min_thickness=1.5 * float(voxel_size[:2].max()))
    rng = np.random.default_rng([seed, scan + 1])
    to_knee, origin = _draw_pose(rng, len(shape))
    slopes, curvatures = rng.uniform(-0.2, 0.2, (2, len(shape))).tolist()
    values = np.empty(shape, np.float32)
    mask = np.empty(shape, np.uint8)

    def render_block(block: tuple[slice, ...]) -> None:
        centered = [
            index.astype(np.float32) - (size - 1) / 2
            for index, size in zip(np.ogrid[block], shape, strict=True)
        ]
        u, v, w = (
            sum((c * weight for c, weight in zip(centered, row, strict=True)), start)
            for row, start in zip((to_knee * voxel_size).tolist(), origin.tolist(), strict=True)
        )
        tissue, mask[block] = render_knee(knee, u, v, w)
        relative = [2 * c / size for c, size in zip(centered, shape, strict=True)]
        bias = sum(r * (a + b * r) for r, a, b in zip(relative, slopes, curvatures, strict=True))
        values[block] = tissue * np.exp(bias)

    map_threads(render_block, tiles([slice(0, size) for size in shape], 2**16))
    ndimage.gaussian_filter(values, 0.5, radius=1, output=values)  # Partial volumes.
    values += _NOISE * rng.standard_normal(shape, dtype=np.float32)
    return np.abs(values) * float(rng.uniform(700, 1300)), mask


def _draw_pose(rng: np.random.Generator, ndim: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw the rigid transform from scanner coordinates to knee coordinates, in millimetres."""
    angles, origin = rng.uniform(-1, 1, (2, 3)) * [[5, 5, 10], [8, 8, 3]]
    if ndim == 2:
        angles[:2] = 0
        origin[2] = CONDYLE_OFFSET
    return Rotation.from_euler("xyz", angles, degrees=True).as_matrix()[:, :ndim], origin
