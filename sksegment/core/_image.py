"""An image array with its geometry."""

import copy
import math
import warnings
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

#: The value of unlabelled voxels in preprocessed label arrays.
UNKNOWN = -1
#: The orientation codes of each world axis: negative direction, then positive.
_AXIS_CODES = (("L", "R"), ("P", "A"), ("I", "S"))
_MAX_UPSAMPLING_FACTOR = 8


class Header(StrEnum):
    """The keys of ``Image.header`` in which readers record how a file was stored."""

    #: Set on every image that was read from a file.
    FROM_FILE = "from_file"
    #: Set where the array's first axis runs along a raster image's rows: x, y, z.
    COLUMNS_FIRST = "columns_first"
    #: Set where a raster image's geometry comes from metadata that sksegment wrote in it.
    NOTED = "noted"
    #: Set where a stack does not specify its slice spacing, along the first axis.
    NO_SLICE_SPACING = "no_slice_spacing"
    #: Set where an RGB image's three channels were equal and were reduced to one.
    GREY_AS_COLOUR = "grey_as_colour"
    #: Set where thick slices are to be resampled to the model's plane, not rotated into it.
    REFORMAT = "reformat"
    #: The index of a frame in its `TimeSeries`.
    FRAME = "frame"
    #: The time of a frame, in seconds.
    TIME = "time"
    #: The affine as it was read when models of format 1 were trained.
    FORMAT_1_AFFINE = "format_1_affine"
    #: The intensities as they were read when models of format 1 were trained.
    FORMAT_1_VALUES = "format_1_values"


class Image:
    """A 2D or 3D array with its geometry.

    Parameters
    ----------
    array : array-like
        Two or three spatial axes, and one of channels if `channel_axis` is given. Not copied.
    spacing : float or sequence of float, optional
        Millimetres between voxels along each spatial axis. The default is 1, or the affine's.
    affine : array-like of shape (4, 4), optional
        Maps voxel indices to RAS+ millimetres. A 2D image is the plane where the third index is 0.
    channel_axis : int, optional
        The axis of `array` that holds channels. It is moved to the end.
    name : str, optional
        The image's name in messages. Models never store it.
    label_names : mapping of int to str, optional
        For a mask, the structures' names by label value.
    header : mapping, optional
        Format-specific metadata, needed to write a result on the same grid.
    has_spacing, has_orientation : bool, optional
        Whether the spacing, and the directions of the axes in the patient, are known. By default
        `spacing` specifies the first, and `affine` both.
    channel_names : sequence of str, optional
        The channels' names, in their order.
    slice_positions : array-like of shape (shape[2],), optional
        For unevenly spaced slices: each slice's position along the third axis, as a fractional
        index for `affine`.

    Attributes
    ----------
    array : ndarray
        The values: spatial axes first, then channels if there are any.
    affine : ndarray of shape (4, 4)
        The map from voxel indices to world coordinates. Unknown geometry usually defaults to 1 mm
        and RAS.
    ndim : int
        The number of spatial axes.

    Raises
    ------
    ValueError
        If `array` is not a real, non-empty 2D or 3D array, if `spacing` or `affine` is invalid, or
        if both are passed.

    Examples
    --------
    >>> import numpy as np
    >>> image = Image(np.zeros((4, 5, 6)), spacing=(1, 1, 2.5))
    >>> image.shape, image.spacing, image.n_channels
    ((4, 5, 6), (1.0, 1.0, 2.5), 1)
    """

    def __init__(
        self,
        array: ArrayLike,
        spacing: ArrayLike | None = None,
        *,
        affine: ArrayLike | None = None,
        channel_axis: int | None = None,
        name: str | None = None,
        label_names: Mapping[int, str] | None = None,
        header: Mapping[str, Any] | None = None,
        has_spacing: bool | None = None,
        has_orientation: bool | None = None,
        channel_names: Sequence[str] | None = None,
        slice_positions: ArrayLike | None = None,
    ) -> None:
        if isinstance(array, Image):
            raise ValueError(
                "array must not be an Image, whose geometry would be lost. Use its with_array or "
                "with_geometry, or pass its array."
            )
        values = np.asarray(array)
        self.name = name
        self.label_names = dict(label_names or {})
        self.header = dict(header or {})
        self.ndim = values.ndim - (channel_axis is not None)
        if values.dtype.kind not in "buif":
            raise ValueError(f"{self.title} must hold real numbers; got dtype {values.dtype}.")
        if self.ndim not in (2, 3) or values.size == 0:
            raise ValueError(
                f"{self.title} must have 2 or 3 spatial axes, none of them empty; got shape "
                f"{values.shape}. If one axis holds channels, set channel_axis; if the first is "
                "time, pass --frames (frames=True in Python)."
            )
        self.array = values if channel_axis is None else np.moveaxis(values, channel_axis, -1)
        self.affine = self._build_affine(spacing, affine)
        has_geometry = spacing is not None or affine is not None
        self.has_spacing = has_geometry if has_spacing is None else has_spacing
        self.has_orientation = affine is not None if has_orientation is None else has_orientation
        self.channel_names = None if channel_names is None else tuple(channel_names)
        self.slice_positions = None if slice_positions is None else np.array(slice_positions, float)

    def _build_affine(self, spacing: ArrayLike | None, affine: ArrayLike | None) -> np.ndarray:
        if affine is None:
            spacings = np.asarray(1.0 if spacing is None else spacing, dtype=float)
            if spacings.shape not in ((), (self.ndim,)) or not np.all(
                np.isfinite(spacings) & (spacings > 0)
            ):
                raise ValueError(
                    f"spacing must be 1 or {self.ndim} positive numbers; got {spacing!r}."
                )
            return np.diag([*np.broadcast_to(spacings, self.ndim), *[1.0] * (4 - self.ndim)])
        if spacing is not None:
            raise ValueError("Pass spacing or affine, not both: affine includes the spacing.")
        matrix = np.array(affine, dtype=float)
        if (
            matrix.shape != (4, 4)
            or not np.isfinite(matrix).all()
            or np.linalg.matrix_rank(matrix[:3, : self.ndim]) < self.ndim
        ):
            raise ValueError(
                f"{self.title} needs a finite 4x4 affine with independent axes; "
                f"got {matrix.tolist()}."
            )
        return matrix

    @property
    def title(self) -> str:
        """The display name, for the start of a message."""
        return format_frame_name(self.name or "The image", self.frame)

    @property
    def frame(self) -> int | None:
        """The index of this image in its `TimeSeries`, from 0; None if it is not a frame."""
        return self.header.get(Header.FRAME)

    @property
    def time(self) -> float | None:
        """The time of this frame in seconds; None if it is unknown."""
        return self.header.get(Header.TIME)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of voxels along each spatial axis."""
        return self.array.shape[: self.ndim]

    @property
    def spacing(self) -> tuple[float, ...]:
        """Millimetres between voxels along each spatial axis."""
        axes = self.affine[:3, : self.ndim].T.tolist()
        return tuple(math.sqrt(x * x + y * y + z * z) for x, y, z in axes)

    @property
    def n_channels(self) -> int:
        """The number of values at each voxel."""
        return self.array.shape[-1] if self.array.ndim > self.ndim else 1

    @property
    def channels(self) -> np.ndarray:
        """A view of the values with shape ``(n_channels, *shape)``."""
        return np.moveaxis(self.array, -1, 0) if self.array.ndim > self.ndim else self.array[None]

    def with_array(self, array: ArrayLike, label_names: Mapping[int, str] | None = None) -> Image:
        """Return an image with another array, such as a mask or probabilities, on this grid.

        Parameters
        ----------
        array : array-like of shape ``shape`` or ``(*shape, n_channels)``
            The new values.
        label_names : mapping of int to str, optional
            The structures' names by label value.

        Returns
        -------
        Image
            An image with this one's geometry, name and header.

        Raises
        ------
        ValueError
            If the spatial shape of `array` differs from `shape`.
        """
        values = np.asarray(array)
        if values.shape[: self.ndim] != self.shape or values.ndim > self.ndim + 1:
            raise ValueError(
                f"An array of shape {values.shape} does not match the grid {self.shape}."
            )
        return Image(
            values,
            affine=self.affine,
            channel_axis=-1 if values.ndim > self.ndim else None,
            name=self.name,
            label_names=label_names,
            header=self.header,
            has_spacing=self.has_spacing,
            has_orientation=self.has_orientation,
            slice_positions=self.slice_positions,
        )

    def with_even_slices(self) -> Image:
        """Resample unevenly spaced slices to a uniform grid by nearest-neighbour interpolation.

        The result's affine alone describes its geometry.

        Returns
        -------
        Image
            This image if its slices are evenly spaced; otherwise an image whose slice spacing is
            half the minimum gap.
        """
        positions = self.slice_positions
        if positions is None:
            return self
        gaps = np.diff(positions)
        start = positions[0] - gaps[0] / 2
        length = positions[-1] + gaps[-1] / 2 - start
        n_slices = min(round(2 * length / gaps.min()), _MAX_UPSAMPLING_FACTOR * len(positions))
        centers = start + (np.arange(n_slices) + 0.5) * length / n_slices
        nearest = np.searchsorted(positions[:-1] + gaps / 2, centers)
        to_source_indices = np.eye(4)
        to_source_indices[2, 2:] = length / n_slices, centers[0]
        return Image(
            self.array[:, :, nearest],
            affine=self.affine @ to_source_indices,
            channel_axis=-1 if self.array.ndim > self.ndim else None,
            name=self.name,
            label_names=self.label_names,
        )

    def with_geometry(
        self, spacing: ArrayLike | None = None, orientation: str | None = None
    ) -> Image:
        """Set the spacing or orientation where it is unknown.

        Known geometry is unchanged, with a warning if an argument contradicts it.

        Parameters
        ----------
        spacing : float or sequence of float, optional
            Millimetres between voxels along each spatial axis of `array`.
        orientation : str, optional
            For each spatial axis of `array`, its anatomical direction: L or R, P or A, and
            I or S. An axial TIFF stack that starts at the feet is "SPL".

        Returns
        -------
        Image
            An image that shares this one's values.

        Raises
        ------
        ValueError
            If `spacing` or `orientation` is invalid.

        Examples
        --------
        >>> import numpy as np
        >>> image = Image(np.zeros((4, 5, 6))).with_geometry((2.5, 1, 1), "SPL")
        >>> image.spacing, image.has_orientation
        ((2.5, 1.0, 1.0), True)
        """
        result = copy.copy(self)
        result.affine = self.affine.copy()
        result.header = dict(self.header)
        axes = result.affine[:3, : self.ndim]
        if spacing is not None:
            n_unknown_axes = int(result.header.pop(Header.NO_SLICE_SPACING, 0))
            n_unknown_axes = n_unknown_axes if self.has_spacing else self.ndim
            factors = np.diag(self._build_affine(spacing, None))[: self.ndim] / self.spacing
            axes[:, :n_unknown_axes] *= factors[:n_unknown_axes]
            result.has_spacing = True
        if orientation is not None and not self.has_orientation:
            axes[...] = _parse_orientation(orientation, self.ndim) * result.spacing
            if self.ndim == 2:
                result.affine[:3, 2] = np.cross(*_parse_orientation(orientation, 2).T)
            result.has_orientation = True
        if not np.array_equal(result.affine, self.affine):
            result.header.pop(Header.FORMAT_1_AFFINE, None)
        result._warn_about_unused_geometry(spacing, orientation)
        return result

    def _warn_about_unused_geometry(self, spacing: Any, orientation: str | None) -> None:
        conflicts = {}
        if spacing is not None and not np.allclose(spacing, self.spacing, rtol=1e-3, atol=0):
            conflicts["spacing"] = " x ".join(f"{step:g}" for step in self.spacing) + " mm"
        if orientation is not None:
            from nibabel import aff2axcodes

            axis_codes = "".join(aff2axcodes(self.affine[:, [*range(self.ndim), 3]]))
            if axis_codes != str(orientation).upper():
                conflicts["orientation"] = axis_codes
        for name, value in conflicts.items():
            warnings.warn(
                f"{self.title} specifies the {name} {value}, which is used instead of --{name} "
                f"({name} in Python). If the file is wrong, correct its header.",
                stacklevel=3,
            )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.array, dtype, copy=copy)

    def __repr__(self) -> str:
        spacing = ", ".join(f"{step:.4g}" for step in self.spacing)
        return (
            f"Image(shape={self.shape}, spacing=({spacing}), "
            f"n_channels={self.n_channels}, dtype={self.array.dtype})"
        )


def format_frame_name(name: str, frame: int | None) -> str:
    """Return the display name of one frame of a scan, or `name` if `frame` is None."""
    return name if frame is None else f"{name} (frame {frame})"


def _parse_orientation(orientation: str, ndim: int) -> np.ndarray:
    """Convert orientation codes such as "LPS" to RAS+ unit vectors, one per column."""
    letters = str(orientation).upper()
    vectors = np.array(
        [
            [(letter == positive) - (letter == negative) for letter in letters]
            for negative, positive in _AXIS_CODES
        ]
    )
    if len(letters) != ndim or np.linalg.matrix_rank(vectors) < ndim:
        raise ValueError(
            f"orientation must be {ndim} letters, at most one each of L or R, P or A, and I or S; "
            f"got {orientation!r}."
        )
    return vectors
