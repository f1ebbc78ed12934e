"""Align values to another image's grid without interpolation, or raise an error."""

import itertools
import math
import warnings

import numpy as np

from sksegment.core import Header, Image

from ._geometry import (
    FLIP_LPS,
    OME_GRID,
    OTHER_AFFINE,
    RASTER_AXES,
    ROTATED,
    UNIT,
    UNPLACED,
    describe_grid,
    scale_affine,
)

#: The maximum distance, in voxels, between two equal grids. Headers round their numbers.
TOLERANCE = 0.05
#: Higher EXIF orientations exchange rows and columns.
_LAST_UNTRANSPOSED_TAG = 4


def align_to_grid(source: Image, like: Image, *, whole: bool = False) -> np.ndarray:
    """Return `source`'s values on `like`'s grid, padded with zeros.

    With `whole`, both must cover the same voxels.
    """
    if source.ndim == like.ndim and all(map(_has_ome_grid, (source, like))):
        source, like = _align_ome_grids(source, like)
    if UNPLACED in source.header or UNPLACED in like.header:
        _warn_about_rotation(source, like)
        return _align_by_shape(source, like)
    if source.shape == like.shape and np.array_equal(source.affine, like.affine):
        return source.array
    if not _has_same_voxels(source, like):
        if OTHER_AFFINE in like.header:
            like = _select_qform_or_sform(source, like)
        elif not whole and source.shape == like.shape and _has_default_affine(source):
            warnings.warn(
                f"{source.title} has no position, as if its header was lost; it is assumed to lie "
                f"on the grid of {like.name or 'its scan'}.",
                stacklevel=2,
            )
            return source.array
    index_transform = find_index_transform(source.affine, source.shape, like)
    if index_transform is None and source.header.get(UNIT, 1) is None and like.header.get(UNIT):
        # Saving a mask with only its scan's affine drops the unit.
        index_transform = find_index_transform(
            scale_affine(source.affine, like.header[UNIT]), source.shape, like
        )
    if index_transform is None:
        raise make_mismatch_error(source, like, "lies on another grid than")
    values, start = _reorient_values(source, like, *index_transform)
    extent = np.array(values.shape[: like.ndim])
    if tuple(extent) == like.shape:
        if not start.any():
            return values
        if not source.affine[:3, 3].any() or not like.affine[:3, 3].any():
            raise make_mismatch_error(source, like, "has the shape but not the origin of")
    if whole:
        raise make_mismatch_error(source, like, "covers other voxels than")
    low, high = np.clip(start, 0, like.shape), np.clip(start + extent, 0, like.shape)
    cropped = values[tuple(map(slice, low - start, high - start))]
    if not (high > low).all() or np.count_nonzero(cropped) < np.count_nonzero(values):
        raise make_mismatch_error(source, like, "has labels that lie outside")
    aligned = np.zeros(like.shape, dtype=values.dtype)
    aligned[tuple(map(slice, low, high))] = cropped
    return aligned


def _has_ome_grid(image: Image) -> bool:
    return OME_GRID in image.header and image.header.get(UNPLACED) == RASTER_AXES


def _align_ome_grids(source: Image, like: Image) -> tuple[Image, Image]:
    """Give two OME-Zarr images the affines that their scales and translations specify."""
    affines = np.stack([np.eye(4), np.eye(4)])
    for index, axis in enumerate("ZYX"[-like.ndim :]):
        scales, shifts, units = zip(
            *(image.header[OME_GRID].get(axis, (1, 0, None)) for image in (source, like)),
            strict=True,
        )
        has_same_scale = math.isclose(scales[0], scales[1], rel_tol=1e-5)
        if not (all(units) or has_same_scale or (1 not in scales and not any(units))):
            # One file specifies no length here, as when labels are written with the default scale.
            if source.shape[index] != like.shape[index] or (not units[0] and shifts[0]):
                raise make_mismatch_error(source, like, f"has another scale in {axis} than")
            continue
        factors = [unit or max(filter(None, units), default=1) for unit in units]
        affines[:, index, index] = np.multiply(scales, factors)
        affines[:, index, 3] = np.multiply(shifts, factors)
    placed_source, placed_like = (
        Image(i.array, affine=affine, channel_axis=-1 if i.n_channels > 1 else None, name=i.name)
        for i, affine in zip((source, like), affines, strict=True)
    )
    return placed_source, placed_like


def _warn_about_rotation(source: Image, like: Image) -> None:
    """Warn if only one file has an orientation tag, and the shapes cannot confirm the result."""
    tags = source.header.get(ROTATED) or 0, like.header.get(ROTATED) or 0
    if tags[0] == tags[1] or not all(Header.FROM_FILE in i.header for i in (source, like)):
        return
    tag, rotated, other = (tags[1], like, source) if tags[1] else (tags[0], source, like)
    if tag <= _LAST_UNTRANSPOSED_TAG or like.shape[-1] == like.shape[-2]:
        warnings.warn(
            f"{rotated.title} is rotated or flipped by its EXIF orientation ({tag}), and "
            f"{other.title} is not. They are paired as a viewer shows them; if the labelling tool "
            "ignored that tag, remove it.",
            stacklevel=3,
        )


def _has_same_voxels(source: Image, like: Image) -> bool:
    """Return whether two grids have the same voxels, in any order."""
    index_transform = find_index_transform(source.affine, source.shape, like)
    if index_transform is None:
        return False
    values, start = _reorient_values(source, like, *index_transform)
    return values.shape[: like.ndim] == like.shape and not start.any()


def _has_default_affine(mask: Image) -> bool:
    """Detect the identity affine that a bare array gets when saved by nibabel's users or ITK."""
    is_identity = any(np.array_equal(mask.affine, matrix) for matrix in (np.eye(4), FLIP_LPS))
    return is_identity and Header.FROM_FILE in mask.header


def _select_qform_or_sform(source: Image, like: Image) -> Image:
    """Return the grid on which a mask was drawn, if the scan's qform and sform differ."""
    other = Image(like.channels[0], affine=like.header[OTHER_AFFINE], name=like.name)
    if find_index_transform(source.affine, source.shape, other) is None:
        return like
    if (
        _has_same_voxels(source, other)
        or find_index_transform(source.affine, source.shape, like) is None
    ):
        return other
    raise make_mismatch_error(source, like, "may lie on either the qform or the sform of")


def find_index_transform(
    affine: np.ndarray, shape: tuple[int, ...], like: Image, tolerance: float = TOLERANCE
) -> tuple[np.ndarray, np.ndarray] | None:
    """Find the signed permutation and offset that take a grid's indices to `like`'s."""
    axes = like.affine[:3, : like.ndim]
    inverse = np.linalg.pinv(axes)
    steps = affine[:3, : len(shape)] * (np.array(shape) > 1)
    origin = affine[:3, 3] - like.affine[:3, 3]
    matrix, offset = np.rint(inverse @ steps), np.rint(inverse @ origin)
    permutation = np.abs(matrix)
    if (permutation.sum(axis=0) != (np.array(shape) > 1)).any() or (
        permutation.sum(axis=1) > 1
    ).any():
        return None
    corners = np.array(list(itertools.product(*((0, size - 1) for size in shape))))
    errors = corners @ (steps - axes @ matrix).T + origin - axes @ offset
    index_errors = errors @ inverse.T
    off_plane = np.abs(errors - index_errors @ axes.T).max() / max(like.spacing)
    if max(np.abs(index_errors).max(), off_plane) > tolerance:
        return None
    return matrix.astype(int), offset.astype(int)


def _reorient_values(
    source: Image, like: Image, matrix: np.ndarray, offset: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Flip and permute the values to `like`'s axes, and return their first voxel's index there."""
    flipped = np.flip(source.array, tuple(np.flatnonzero(matrix.sum(axis=0) < 0)))
    order = np.nonzero(matrix)[1].tolist()
    others = [axis for axis in range(flipped.ndim) if axis not in order]
    last = np.array(source.shape) - 1
    shape = (*(np.abs(matrix) @ last + 1), *source.array.shape[source.ndim :])
    return flipped.transpose(order + others).reshape(shape), offset + np.minimum(matrix, 0) @ last


def _align_by_shape(source: Image, like: Image) -> np.ndarray:
    """Align a file without world coordinates by its shape, considering both axis orders."""
    if source.ndim < like.ndim and source.n_channels > 1:
        # ImageJ may call a stack's slices channels.
        source = Image(source.channels, name=source.name, header=source.header)
    axis_orders = {source.header.get(UNPLACED), like.header.get(UNPLACED)}
    is_same_order, is_reversed = source.shape == like.shape, source.shape[::-1] == like.shape
    headers = source.header | like.header
    if axis_orders != {RASTER_AXES, None} or (
        Header.NOTED in headers and not headers.get(Header.COLUMNS_FIRST)
    ):
        is_reversed = False
    else:
        raster, positioned = (source, like) if UNPLACED in source.header else (like, source)
        axes = positioned.affine[:3, : positioned.ndim] / positioned.spacing
        if "dicom" in positioned.header or Header.NOTED in positioned.header:
            is_same_order = False
        elif is_same_order and is_reversed:
            # ITK reverses a raster's axes and assigns LPS; array code keeps them and assigns RAS.
            is_same_order = np.allclose(axes, np.eye(3)[:, : raster.ndim])
            is_reversed = np.allclose(axes, np.diag([-1, -1, 1])[:, : raster.ndim])
            if not (is_same_order or is_reversed):
                raise make_mismatch_error(source, like, "may or may not be transposed from")
    if is_same_order:
        return source.array
    if is_reversed:
        return source.array.swapaxes(0, source.ndim - 1)
    raise make_mismatch_error(source, like, "lies on another grid than")


def make_mismatch_error(source: Image, like: Image, relation: str) -> ValueError:
    """Create the error for two grids that do not match."""
    return ValueError(
        f"{source.name or 'The array'} ({describe_grid(source)}) {relation} "
        f"{like.name or 'the image'} ({describe_grid(like)}); check that they belong together, "
        "and export it on that grid."
    )
