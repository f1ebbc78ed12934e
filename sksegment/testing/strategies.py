"""Hypothesis strategies for images, segmentations and lazy tables.

They are named with plural nouns, as Hypothesis's own are. Where a parameter says so, it takes a
strategy in place of a value.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from sksegment.core import Image, Segmentation, Superpixels, Voxels, require

require("hypothesis", "sksegment.testing.strategies")

from hypothesis import strategies as st  # noqa: E402
from hypothesis.extra import numpy as hnp  # noqa: E402

__all__ = ["images", "segmentations", "superpixels", "voxels"]

#: The largest magnitude of the default values, whose squares and sums stay finite in float32.
_MAX_VALUE = 1000
_NDIMS = st.sampled_from([2, 3])
_SEEDS = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def _draw_value(draw: st.DrawFn, value: Any) -> Any:
    return draw(value) if isinstance(value, st.SearchStrategy) else value


@st.composite
def images(
    draw: st.DrawFn,
    *,
    ndim: Any = _NDIMS,
    shape: Any = None,
    min_side: int = 1,
    max_side: int = 8,
    n_channels: Any = 1,
    dtype: Any = np.float32,
    elements: st.SearchStrategy | None = None,
    spacing: Any = None,
    oblique: bool = False,
) -> Image:
    """Generate `Image` objects: constant, sparse or noisy, with anisotropic spacing.

    Parameters
    ----------
    ndim : {2, 3} or strategy, optional
        The number of spatial axes. The default is either.
    shape : tuple of int or strategy, optional
        The spatial shape, in place of `ndim`, `min_side` and `max_side`.
    min_side, max_side : int, default=1 and 8
        The range of each axis's size.
    n_channels : int or strategy, default=1
        The number of channels.
    dtype : dtype or strategy, default=float32
        The type of the values.
    elements : strategy, optional
        The values. The default is finite numbers of magnitude at most 1000.
    spacing : float, sequence of float or strategy, optional
        The spacing in millimetres. The default is from 0.5 to 4 along each axis.
    oblique : bool, default=False
        Whether the affine also rotates, reflects and translates. Otherwise it is diagonal.

    Returns
    -------
    strategy of Image
        The images.
    """
    if shape is None:
        ndim = _draw_value(draw, ndim)
        shape = st.tuples(*[st.integers(min_side, max_side)] * ndim)
    shape = tuple(_draw_value(draw, shape))
    n_channels = _draw_value(draw, n_channels)
    array_shape = shape if n_channels == 1 else (*shape, n_channels)
    array = draw(_arrays(array_shape, np.dtype(_draw_value(draw, dtype)), elements))
    if spacing is None:
        spacing = st.tuples(*[st.floats(0.5, 4, width=32)] * len(shape))
    affine = Image(np.zeros((1,) * len(shape)), _draw_value(draw, spacing)).affine
    if oblique:
        vectors = hnp.arrays(float, 3, elements=st.floats(-2, 2, width=32), fill=st.nothing())
        reflection = [draw(st.sampled_from([1, -1])), 1, 1]
        affine[:3] = (Rotation.from_rotvec(draw(vectors)).as_matrix() * reflection) @ affine[:3]
        affine[:3, 3] = 100 * draw(vectors)
    return Image(array, affine=affine, channel_axis=None if n_channels == 1 else -1)


def _arrays(
    shape: tuple[int, ...], dtype: np.dtype, elements: st.SearchStrategy | None
) -> st.SearchStrategy[np.ndarray]:
    """Hypothesis's arrays repeat one value, so seeded noise supplies the dense ones."""
    if elements is not None:
        return hnp.arrays(dtype, shape, elements=elements)
    low, high = -_MAX_VALUE, _MAX_VALUE
    if dtype.kind == "b":
        return hnp.arrays(dtype, shape) | _SEEDS.map(lambda rng: rng.random(shape) < rng.random())
    if dtype.kind in "iu":
        low, high = max(low, np.iinfo(dtype).min), min(high, np.iinfo(dtype).max)
    elements = hnp.from_dtype(dtype, min_value=low, max_value=high, allow_subnormal=False)
    noise = _SEEDS.map(lambda rng: rng.uniform(low, high, shape).astype(dtype))
    return hnp.arrays(dtype, shape, elements=elements) | noise


@st.composite
def _boxes(draw: st.DrawFn, shape: Sequence[int]) -> tuple[slice, ...]:
    starts = [draw(st.integers(0, size - 1)) for size in shape]
    pairs = zip(starts, shape, strict=True)
    return tuple(slice(start, draw(st.integers(start + 1, size))) for start, size in pairs)


@st.composite
def _masks(draw: st.DrawFn, shape: tuple[int, ...]) -> np.ndarray:
    """Generate noise, or the symmetric difference of boxes, which has solid and hollow regions."""
    if draw(st.booleans()):
        return draw(_arrays(shape, np.dtype(bool), None))
    mask = np.zeros(shape, bool)
    for box in draw(st.lists(_boxes(shape), max_size=3)):
        mask[box] ^= True
    return mask


@st.composite
def segmentations(
    draw: st.DrawFn,
    grid: Any = None,
    *,
    labels: Any = (1, 2, 3),
    overlapping: bool = False,
    ignore_label: int | None = None,
    **image_options: Any,
) -> Segmentation:
    """Generate `Segmentation` objects, whose structures may be empty, solid, hollow or noisy.

    Parameters
    ----------
    grid : Image or strategy, optional
        The scan whose grid the labels lie on. The default is ``images(**image_options)``.
    labels : sequence of int or strategy, default=(1, 2, 3)
        The structures' values, which are positive. The background is 0.
    overlapping : bool, default=False
        Whether structures may overlap.
    ignore_label : int, optional
        A further value, which marks some voxels as unknown.
    **image_options
        Parameters of `images`.

    Returns
    -------
    strategy of Segmentation
        The labels.
    """
    grid = _draw_value(draw, images(**image_options) if grid is None else grid)
    values = [*_draw_value(draw, labels), *([] if ignore_label is None else [ignore_label])]
    masks = {}
    is_labelled = np.zeros(grid.shape, bool)
    for value in reversed(values):
        masks[value] = draw(_masks(grid.shape)) & ~is_labelled
        if value == ignore_label or not overlapping:
            is_labelled |= masks[value]
    return Segmentation.from_masks(grid, masks, ignore_label=ignore_label)


def _draw_images(
    draw: st.DrawFn, image: Any, max_images: int, options: dict[str, Any]
) -> list[Image]:
    """Draw `image`, or else images that agree in their numbers of axes and of channels."""
    if image is not None:
        return [_draw_value(draw, image)]
    first = draw(images(**options))
    options = options | {"ndim": first.ndim, "n_channels": first.n_channels}
    similar = images(**options).filter(lambda other: other.ndim == first.ndim)
    return [first, *draw(st.lists(similar, max_size=max_images - 1))]


@st.composite
def voxels(
    draw: st.DrawFn,
    image: Any = None,
    *,
    max_images: int = 3,
    max_rows: int = 50,
    **image_options: Any,
) -> Voxels:
    """Generate `Voxels` tables: a block of one image, or unsorted and repeated rows of several.

    Parameters
    ----------
    image : Image or strategy, optional
        The only image of the table. The default is up to `max_images` of
        ``images(**image_options)``, with equal numbers of axes and of channels.
    max_images : int, default=3
        The maximum number of images.
    max_rows : int, default=50
        The maximum number of scattered rows of each image. A table has at least one row.
    **image_options
        Parameters of `images`.

    Returns
    -------
    strategy of Voxels
        The tables.
    """
    scans = _draw_images(draw, image, max_images, image_options)
    if len(scans) == 1 and draw(st.booleans()):
        return Voxels.from_image(scans[0], draw(_boxes(scans[0].shape)))
    indices = [st.integers(0, math.prod(scan.shape) - 1) for scan in scans]
    return Voxels(scans, [draw(st.lists(i, min_size=1, max_size=max_rows)) for i in indices])


@st.composite
def superpixels(
    draw: st.DrawFn,
    image: Any = None,
    *,
    max_images: int = 3,
    max_regions: int = 12,
    **image_options: Any,
) -> Superpixels:
    """Generate `Superpixels` tables, with all the connected regions of each image.

    Parameters
    ----------
    image : Image or strategy, optional
        As in `voxels`.
    max_images : int, default=3
        The maximum number of images.
    max_regions : int, default=12
        The maximum number of regions in each image.
    **image_options
        Parameters of `images`.

    Returns
    -------
    strategy of Superpixels
        The tables.
    """
    scans = _draw_images(draw, image, max_images, image_options)
    region_maps = []
    for scan in scans:
        points = st.tuples(*(st.integers(0, size - 1) for size in scan.shape))
        centers = np.array(draw(st.lists(points, min_size=1, max_size=max_regions, unique=True)))
        coordinates = np.moveaxis(np.indices(scan.shape), 0, -1)[..., None, :]
        # Under the city-block distance, the Voronoi cells are connected through faces.
        region_maps.append(np.abs(coordinates - centers).sum(axis=-1).argmin(axis=-1))
    return Superpixels(scans, region_maps)
