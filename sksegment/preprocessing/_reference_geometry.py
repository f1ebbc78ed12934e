"""Complete a scan's unspecified geometry from the training set's."""

import copy
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from sksegment.core import Header, Image
from sksegment.io._geometry import is_saved_array

from ._grid import find_axis_mapping
from ._slice_alignment import align_slices, find_majority_slice_axis, find_thick_axis

_ORIENTATION_OPTION = "--orientation (Image.with_geometry in Python)"


class ReferenceGeometry(NamedTuple):
    """The spacing and orientation of the training images. Model files store the field names."""

    #: The median spacing in working axis order, over the images that specify one, if any does.
    spacing: tuple[float, ...]
    has_spacing: bool
    #: The most common directions of the (slices,) rows and columns, or None if unspecified.
    orientation: str | None
    #: Whether training arrays without an orientation count as RAS+. Only in models of format 2.
    is_ras: bool
    is_from_files: bool
    #: Whether every training volume is an array, in memory or as `write_image` saved it.
    is_from_arrays: bool = False

    @classmethod
    def from_images(cls, images: Sequence[Image]) -> Self:
        """Compute the reference geometry of a training set."""
        oriented = [image for image in images if image.has_orientation]
        orientation_counts = Counter(
            _to_display_order(image, _get_orientation(image)) for image in oriented
        )
        partial = cls(
            spacing=(),
            has_spacing=any(image.has_spacing for image in images),
            orientation=orientation_counts.most_common(1)[0][0] if oriented else None,
            is_ras=False,
            is_from_files=all(map(_is_from_file, images)),
            is_from_arrays=all(map(is_saved_array, images)) and all(map(_is_ras, oriented)),
        )
        measured = [image for image in images if image.has_spacing] or images
        measured = [i for i in measured if not i.header.get(Header.NO_SLICE_SPACING)] or measured
        reoriented = list(map(partial._resolve_orientation, measured))
        slice_axis = find_majority_slice_axis(reoriented)
        reoriented = [align_slices(image, slice_axis) for image in reoriented]
        spacings = [np.take(image.spacing, find_axis_mapping(image).order) for image in reoriented]
        # A spacing that occurs in the training set, so that those images need no resampling.
        median = np.quantile(spacings, 0.5, axis=0, method="lower")
        return partial._replace(spacing=tuple(median.tolist()))

    @property
    def slice_axis(self) -> int | None:
        """The working axis normal to the training images' thick slices, if they have any."""
        return find_thick_axis(self.spacing)

    def apply_to_image(self, image: Image) -> Image:
        """Return the image with a geometry that is comparable to the training images'."""
        image = self._resolve_orientation(image)
        reference_spacing = np.take(self.spacing, np.argsort(find_axis_mapping(image).order))
        if self._should_ignore_spacing(image):
            image = copy.copy(image)
            image.has_spacing = False
        if image.has_spacing:
            first_known_axis = int(image.header.get(Header.NO_SLICE_SPACING, 0))
            reference_spacing[first_known_axis:] = image.spacing[first_known_axis:]
        return align_slices(image.with_geometry(spacing=reference_spacing), self.slice_axis)

    def get_spacing_warning(self, image: Image) -> str | None:
        """Return a warning about the spacing that `apply_to_image` assumes, or None."""
        name = image.name or "The image"  # Without the frame, so that a series warns once.
        if image.has_spacing and self._should_ignore_spacing(image):
            return f"{name} specifies a spacing that the training images lack; it is ignored."
        if not self.has_spacing:
            return None
        assumed = self.apply_to_image(image).spacing
        if image.has_spacing and np.allclose(assumed, image.spacing):
            return None
        missing_quantity = "distance between slices" if image.has_spacing else "spacing"
        return (
            f"{name} specifies no {missing_quantity}, so the training images' spacing is "
            f"assumed: {' x '.join(f'{step:g}' for step in assumed)} mm. If that is wrong, set it "
            "with --spacing (Image.with_geometry in Python)."
        )

    def _should_ignore_spacing(self, image: Image) -> bool:
        # If all images are arrays, a spacing was set by the caller, relative to the default of 1.
        return not self.has_spacing and (self.is_from_files or _is_from_file(image))

    def _resolve_orientation(self, image: Image) -> Image:
        if self.orientation is None:
            return self._apply_storage_order(image)
        if image.has_orientation:
            return image
        if image.ndim == 2:
            return image.with_geometry(orientation=_to_display_order(image, self.orientation))
        if self.is_from_arrays and not _is_from_file(image):
            return image
        raise ValueError(
            f"{image.title} specifies no orientation, but the training images did. Set its axis "
            f"directions with {_ORIENTATION_OPTION}, such as RAS, or SPL for axial 2D slices."
        )

    def _apply_storage_order(self, image: Image) -> Image:
        """Orient an image for a model whose training images were used in storage order."""
        if image.has_orientation:
            both_from_files = self.is_from_files and _is_from_file(image)
            # An array that is saved without a geometry gets RAS+, and keeps its storage order.
            if image.ndim == 3 and (both_from_files or not (self.is_ras or _is_ras(image))):
                raise ValueError(
                    f"{image.title} specifies the orientation {_get_orientation(image)}, but the "
                    f"training images had none. Train with {_ORIENTATION_OPTION}, or pass it in "
                    "their format and axis order."
                )
            if not (both_from_files or (image.ndim == 2 and "dicom" in image.header)):
                return image
        stored = copy.copy(image)
        stored.has_orientation = False
        return stored.with_geometry(orientation=_to_display_order(image, "RAS"[: image.ndim]))


def as_format_1(image: Image) -> Image:
    """Return the image with the affine that a model of format 1 read from its file."""
    legacy = copy.copy(image)
    legacy.affine = image.header.get(Header.FORMAT_1_AFFINE, image.affine)
    return legacy


def _is_from_file(image: Image) -> bool:
    return bool(image.header.get(Header.FROM_FILE))


def _get_orientation(image: Image) -> str:
    """Return the axis codes of an image's array, such as "RAS"."""
    axes = find_axis_mapping(image)
    letters = [
        ("LPI" if axis_index in axes.flipped else "RAS")[world]
        for axis_index, world in enumerate(axes.world)
    ]
    return "".join(np.take(letters, np.argsort(axes.order)))


def _is_ras(image: Image) -> bool:
    return _get_orientation(image) == "RAS"[: image.ndim]


def _to_display_order(image: Image, letters: str) -> str:
    """Convert axis codes between array order and display order, in either direction."""
    # DICOM and ITK store columns first; code that saves a bare array keeps its order, as RAS.
    is_certain = "dicom" in image.header or Header.NOTED in image.header
    is_likely = image.has_orientation and not _is_ras(image)
    is_reversed = image.header.get(Header.COLUMNS_FIRST) and (is_certain or is_likely)
    return letters[::-1] if is_reversed else letters
