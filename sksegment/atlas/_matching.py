"""Atlas selection: find the training image that correlates best with a new one."""

from typing import NamedTuple

import numpy as np
from scipy import fft, linalg, ndimage

from sksegment.core import center_of_mass

#: Samples along each axis of a thumbnail.
_THUMBNAIL_SIZE = 40
_ZOOMS = (1.0, 0.94, 1.06, 0.88, 1.13)
#: Both are in thumbnail samples.
_MAX_SHIFT = 4
_BLUR_SIGMA = 1.0


class AtlasMatch(NamedTuple):
    """An atlas's index, its centre in the target's voxels, and the target's relative scale."""

    atlas_index: int
    center: np.ndarray
    zoom: float


def find_foreground_center(values: np.ndarray) -> np.ndarray:
    """Return the centre of mass, in voxels, of the voxels above the image's mean."""
    return center_of_mass(values > values.mean())


def make_thumbnail(values: np.ndarray, field_of_view: np.ndarray) -> np.ndarray:
    """Sample a box around the centre of mass, normalised so that dot products are correlations."""
    steps = field_of_view / _THUMBNAIL_SIZE
    thumbnail = ndimage.affine_transform(
        ndimage.uniform_filter(values, np.ceil(steps).astype(int)),
        np.diag(steps),
        offset=find_foreground_center(values) - steps * (_THUMBNAIL_SIZE - 1) / 2,
        output_shape=(_THUMBNAIL_SIZE,) * values.ndim,
        order=1,
        mode="nearest",
    ).ravel()
    thumbnail -= thumbnail.mean()
    return thumbnail / (np.linalg.norm(thumbnail) or 1)


def match_by_center(
    target: np.ndarray, thumbnails: np.ndarray, field_of_view: np.ndarray
) -> AtlasMatch:
    """Return the atlas with the highest correlation when the centres of mass are aligned."""
    best = np.argmax(thumbnails @ make_thumbnail(target, field_of_view))
    return AtlasMatch(int(best), find_foreground_center(target), 1.0)


def match_by_search(
    target: np.ndarray, thumbnails: np.ndarray, field_of_view: np.ndarray
) -> AtlasMatch:
    """Return the atlas with the highest correlation over small shifts and zooms.

    Without alignment, correlation selects by the body's size and position, not by its contents.
    """
    shape = (_THUMBNAIL_SIZE,) * target.ndim
    axes = tuple(range(-target.ndim, 0))
    target_thumbnails = np.array(
        [_smooth_thumbnail(make_thumbnail(target, field_of_view * zoom), shape) for zoom in _ZOOMS]
    )
    spectra = fft.rfftn(target_thumbnails, axes=axes)
    tangents = [_compute_tangent_basis(thumbnail) for thumbnail in target_thumbnails]
    shifts = np.arange(-_MAX_SHIFT, _MAX_SHIFT + 1)
    search_window = np.ix_(np.arange(len(_ZOOMS)), *[shifts] * target.ndim)

    best = match_by_center(target, thumbnails, field_of_view)
    best_score = 0.0
    center = best.center
    for atlas_index, flat_thumbnail in enumerate(thumbnails):
        atlas = _smooth_thumbnail(flat_thumbnail, shape)
        correlations = fft.irfftn(spectra * fft.rfftn(atlas).conj(), shape, axes)[search_window]
        zoom_index, *shift_indices = np.unravel_index(correlations.argmax(), correlations.shape)
        score = np.linalg.norm(
            np.roll(atlas, shifts[shift_indices], axes).ravel() @ tangents[zoom_index]
        )
        if correlations.max() > 0 and score > best_score:
            offset = shifts[shift_indices] * field_of_view * _ZOOMS[zoom_index] / _THUMBNAIL_SIZE
            best = AtlasMatch(atlas_index, center + offset, _ZOOMS[zoom_index])
            best_score = float(score)
    return best


def _smooth_thumbnail(flat_thumbnail: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Blur a thumbnail, so that the tangent approximation holds for larger rotations."""
    blurred = ndimage.gaussian_filter(flat_thumbnail.reshape(shape), _BLUR_SIGMA, truncate=2)
    return blurred / (np.linalg.norm(blurred) or 1)


def _compute_tangent_basis(thumbnail: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of a thumbnail and its derivatives under affine maps."""
    gradients = np.gradient(thumbnail)
    offsets = np.indices(thumbnail.shape, dtype=np.float32) - _THUMBNAIL_SIZE / 2
    tangents = np.array(
        [
            thumbnail,
            *gradients,
            *(offset * gradient for offset in offsets for gradient in gradients),
        ]
    )
    return linalg.orth(tangents.reshape(len(tangents), -1).T)
