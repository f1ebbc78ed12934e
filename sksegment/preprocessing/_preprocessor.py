"""The estimator that prepares images for a segmenter."""

import math
import statistics
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from sksegment.core import Header, Image, check_axes_and_channels
from sksegment.core._tags import ImageInputMixin
from sksegment.io import as_image, as_labels, list_sources

from ._border import Box, can_crop, find_content_box
from ._grid import WorkingGrid
from ._intensity import (
    apply_global_zscore,
    apply_tissue_zscore,
    fill_non_finite,
    find_water_intensity,
    fit_ct,
    scale_ct,
)
from ._limits import check_grid, check_spacing
from ._reference_geometry import ReferenceGeometry, as_format_1
from ._resample import resample_labels, resample_values
from ._restorer import Restorer
from ._slice_alignment import make_reformatted_scan
from ._source_labels import record_source
from ._thickness import compute_max_coarsening, find_slice_axis

_NORMALIZATIONS = ("auto", "ct", "zscore", "plain_zscore", None)


class ImagePreprocessor(ImageInputMixin, TransformerMixin, BaseEstimator):
    """Reorient images to RAS+, resample them to one spacing and normalise their intensities.

    NaN and -inf voxels are replaced by the image's minimum and +inf by its maximum, with a warning
    that reports their number. A constant image becomes zeros.

    An image that specifies no spacing gets the training set's, with a warning. A 2D image that
    specifies no orientation is assumed to be displayed like the training images; a 3D one raises
    ValueError if they specify theirs.

    If the training images have thick slices, each image's slice axis is aligned with theirs,
    however oblique it is.

    Parameters
    ----------
    spacing : float or sequence of float, optional
        The working spacing in millimetres, in RAS+ axis order. The default is the training
        images' median along each axis.
    normalization : {"auto", "ct", "zscore", "plain_zscore", None} or sequence, default="auto"
        One method, or one for each channel. "zscore" standardises each image by its tissue: a
        constant background is excluded, and dark air has a low weight. "plain_zscore" is the global
        z-score, in which all voxels have equal weight. "ct" maps every image through one soft
        window around the labelled structures' Hounsfield units. "auto" is "ct" if the training
        images look like CT, else "zscore".
    coarsening : float or "auto", default=1
        Makes the working spacing at least this multiple of its finest axis. "auto" coarsens as far
        as the thinnest class allows, and further in 3D if another class is much thicker, unless
        `spacing` is given.
    crop_border : bool, default=True
        Whether to crop an image's constant border, such as padding, from the working grid. It is
        background in the result. Borders are not cropped if, in the training set, they contain over
        1% of a structure or 90% of the background.
    slice_axis : int or "auto", optional
        An axis, in RAS+ order, along which images are not resampled. "auto" is the axis normal to
        thick slices, if there is one.

    Attributes
    ----------
    spacing_ : tuple of float
        The working spacing.
    n_channels_ : int
        The number of channels.
    normalization_ : list of str or None
        Each channel's normalisation method.
    windows_ : dict
        For each CT channel: the most common intensity of water, and the window's centre and
        half-width.
    finest_spacing_ : float
        The median of the training images' finest spacings.
    crop_border_ : bool
        Whether constant borders are cropped.
    slice_axis_ : int or None
        The axis that is not resampled.
    conventions_ : dict or None
        The reference geometry: the training images' spacing and orientation. None in a model of
        format 1, which uses every affine unchanged.
    usual_voxels_ : int
        The median voxel count of the training images' working grids.

    Examples
    --------
    >>> import numpy as np
    >>> from sksegment import Image
    >>> preprocessor = ImagePreprocessor().fit([Image(np.eye(8), spacing=1.0)])
    >>> preprocessor.prepare(Image(np.eye(8), spacing=2.0)).shape
    (16, 16)
    """

    def __init__(
        self,
        spacing: ArrayLike | None = None,
        normalization: str | Sequence[str | None] | None = "auto",
        coarsening: float | str = 1,
        crop_border: bool = True,
        slice_axis: int | str | None = None,
    ) -> None:
        self.spacing = spacing
        self.normalization = normalization
        self.coarsening = coarsening
        self.crop_border = crop_border
        self.slice_axis = slice_axis

    def fit(
        self,
        images: Sequence[Image],
        labels: Sequence[Image] | None = None,
        ignore_label: int | None = None,
    ) -> Self:
        """Learn the working spacing and the intensity scale.

        Parameters
        ----------
        images : sequence of Image, path or array
            The training images.
        labels : sequence of Image, path or array, optional
            Their labels, which determine the CT window and limit the coarsening.
        ignore_label : int, optional
            The label value that marks unknown voxels.

        Returns
        -------
        self
            The fitted preprocessor.

        Raises
        ------
        ValueError
            If a parameter is invalid, the images differ in dimensions or channels, or a 3D file
            lacks the orientation that other images specify.
        """
        images = [i if isinstance(i, Image) else as_image(i) for i in list_sources(images)]
        if labels is not None:
            pairs = zip(list_sources(labels), images, strict=False)
            labels = [m if isinstance(m, Image) else as_labels(m, image) for m, image in pairs]
        max_channels = max(image.n_channels for image in images)
        images = [_with_channels(image, max_channels) for image in images]
        ndim, self.n_channels_ = statistics.mode((i.ndim, i.n_channels) for i in images)
        for image in images:
            check_axes_and_channels(image, ndim, self.n_channels_)
        geometry = ReferenceGeometry.from_images(images)
        self.conventions_: dict[str, Any] | None = geometry._asdict()
        images = [geometry.apply_to_image(image) for image in images]
        self.finest_spacing_ = float(np.median([min(image.spacing) for image in images]))
        self.crop_border_ = self.crop_border and (
            not labels or can_crop(images, labels, ignore_label)
        )

        grids = [WorkingGrid(image, box=self._find_crop_box(image)) for image in images]
        reoriented = list(map(WorkingGrid.reorient_image, grids, images))
        masks = list(map(WorkingGrid.reorient_image, grids, labels or ()))
        self.slice_axis_ = self._select_slice_axis(reoriented)
        self.spacing_ = self._compute_working_spacing(reoriented, masks, ignore_label)
        shapes = [WorkingGrid(i, self.spacing_, None, self.slice_axis_).shape for i in reoriented]
        self.usual_voxels_ = statistics.median_low(map(math.prod, shapes))
        self.windows_, self.normalization_ = self._fit_intensities(
            images, reoriented, masks, ignore_label
        )
        return self

    def _fit_intensities(
        self,
        images: Sequence[Image],
        reoriented: Sequence[Image],
        labels: Sequence[Image],
        ignore_label: int | None,
    ) -> tuple[dict[int, tuple[float, float, float]], list[str | None]]:
        """Return the window of each CT channel, and each channel's normalisation method."""
        methods = self.normalization
        if methods is None or isinstance(methods, str):
            methods = [methods] * self.n_channels_
        methods = list(methods)
        if len(methods) != self.n_channels_ or any(
            method not in _NORMALIZATIONS for method in methods
        ):
            raise ValueError(
                f"normalization must be one of {_NORMALIZATIONS}, or {self.n_channels_} of them; "
                f"got {self.normalization!r}."
            )
        windows = {}
        for channel, method in enumerate(methods):
            if method in ("auto", "ct"):
                cropped_channels = [image.channels[channel] for image in reoriented]
                full_channels = [image.channels[channel] for image in images]
                window = fit_ct(
                    cropped_channels, full_channels, labels, ignore_label, forced=method == "ct"
                )
                methods[channel] = "ct" if window else "zscore"
                if window:
                    windows[channel] = window
        return windows, methods

    def _select_slice_axis(self, images: Sequence[Image]) -> int | None:
        if self.slice_axis == "auto":
            return find_slice_axis(images)
        if self.slice_axis is None:
            return None
        if images[0].ndim == 2 or self.slice_axis not in range(3):
            raise ValueError(
                f"slice_axis must be None, 'auto' or, in 3D, 0, 1 or 2; got {self.slice_axis!r}."
            )
        return int(self.slice_axis)

    def _compute_working_spacing(
        self, images: Sequence[Image], labels: Sequence[Image] | None, ignore_label: int | None
    ) -> tuple[float, ...]:
        factor = self.coarsening
        if factor == "auto":
            factor = 1
            if labels and self.spacing is None:
                factor = compute_max_coarsening(
                    labels, ignore_label, self.finest_spacing_, self.slice_axis_
                )
        if isinstance(factor, str) or not 0 < factor < math.inf:
            raise ValueError(f"coarsening must be 'auto' or a positive number; got {factor!r}.")
        if self.spacing is None:
            spacings = [image.spacing for image in images]
            # A spacing that occurs in the training set, so that those images need no resampling.
            spacing = np.quantile(spacings, 0.5, axis=0, method="lower")
        else:
            spacing = np.array(Image(np.zeros((1,) * images[0].ndim), self.spacing).spacing)
        is_resampled = np.arange(len(spacing)) != self.slice_axis_
        min_spacing = spacing[is_resampled].min() * factor
        return tuple(np.maximum(spacing, min_spacing * is_resampled).tolist())

    def conform(self, image: Image) -> Image:
        """Complete an image's unspecified spacing and orientation from the training set.

        Parameters
        ----------
        image : Image
            An image like the training images, or its mask.

        Returns
        -------
        Image
            The same values, with the geometry that `prepare` assumes.

        Raises
        ------
        ValueError
            If the image's dimensions differ from the training images', or it is a 3D file and only
            it or only they specify an orientation.
        """
        check_is_fitted(self)
        if image.ndim != len(self.spacing_):  # A mask need not have the channels.
            check_axes_and_channels(image, len(self.spacing_), self.n_channels_)
        if self.conventions_ is None:
            return as_format_1(image)
        return ReferenceGeometry(**self.conventions_).apply_to_image(image)

    def _make_reformatted_scan(self, image: Image) -> Image | None:
        """Return the alternative to rotating a scan's slices into the model's plane, if any."""
        if self.conventions_ is None or not image.has_orientation:
            return None
        return make_reformatted_scan(image, ReferenceGeometry(**self.conventions_).slice_axis)

    def grid(self, image: Image) -> WorkingGrid:
        """Compute an image's working grid.

        Parameters
        ----------
        image : Image
            An image like the training images.

        Returns
        -------
        WorkingGrid
            Its ``shape``, its ``affine`` and the resampling in both directions, without any values.

        Raises
        ------
        ValueError
            As for `conform`, or if the spacing is implausible or makes the working grid too large.
        """
        check_is_fitted(self)
        return self._make_grid(image, self._find_crop_box(image))

    def prepare(self, image: Image, grid: WorkingGrid | None = None) -> Image:
        """Resample an image to the working grid and normalise its intensities.

        Parameters
        ----------
        image : Image
            An image like the training images.
        grid : WorkingGrid, optional
            The result of `grid` for the image.

        Returns
        -------
        Image
            Float32 values on the working grid.

        Raises
        ------
        ValueError
            As for `grid`, or if the image has the wrong number of channels or no finite voxel.
        """
        grid = grid or self.grid(image)
        if self.conventions_ is None:
            image = image.with_array(image.header.get(Header.FORMAT_1_VALUES, image.array))
        elif message := ReferenceGeometry(**self.conventions_).get_spacing_warning(image):
            warnings.warn(message, stacklevel=2)
        image = _with_channels(image, self.n_channels_)
        check_axes_and_channels(image, len(self.spacing_), self.n_channels_)
        channels = []
        for channel, stored in enumerate(image.channels):
            reoriented = fill_non_finite(grid.reorient_array(stored), image.title)
            values = np.array(reoriented, dtype=np.float32, order="C")
            self._normalize_channel(values, channel, image)
            channels.append(resample_values(values, grid.forward, antialias=True))
        if len(channels) == 1:
            return Image(channels[0], affine=grid.affine, name=image.name)
        return Image(np.stack(channels), affine=grid.affine, channel_axis=0, name=image.name)

    def transform(self, X: Any) -> list[Image]:
        """Apply `prepare` to each scan.

        Parameters
        ----------
        X : path-like or sequence
            The scans, as Images, paths or arrays.

        Returns
        -------
        list of Image
            Float32 values on the working grids. Each records its original grid, so that
            `VoxelSampler.fit_resample` can resample its labels.

        Raises
        ------
        ValueError
            As for `prepare`.
        """
        results = []
        for scan in map(as_image, list_sources(X)):
            grid = self.grid(scan)
            results.append(record_source(self.prepare(scan, grid), scan, grid))
        return results

    def _normalize_channel(self, values: np.ndarray, channel: int, image: Image) -> None:
        method = self.normalization_[channel]
        if method == "ct":
            default_water, center, width = self.windows_[channel]
            water = find_water_intensity(values, image.channels[channel])
            if water is None and self.normalization == "auto":
                warnings.warn(
                    f"{image.title} does not look like CT, as the training images did. If they "
                    "were not CT, train with preprocessor__normalization='zscore'.",
                    stacklevel=3,
                )
            scale_ct(values, default_water if water is None else water, center, width)
        elif method == "zscore":
            apply_tissue_zscore(values)
        elif method == "plain_zscore":
            apply_global_zscore(values)

    def prepare_labels(
        self, labels: Image, ignore_label: int | None = None, grid: WorkingGrid | None = None
    ) -> np.ndarray:
        """Resample labels to their image's working grid.

        Parameters
        ----------
        labels : Image
            Label values on the image's original grid.
        ignore_label : int, optional
            The label value that marks unknown voxels.
        grid : WorkingGrid, optional
            The result of `grid` for the image. It is required if the image has a constant border.

        Returns
        -------
        ndarray
            Signed integers: the label values, and -1 where the class is unknown.

        Raises
        ------
        ValueError
            As for `grid`, if `grid` is None.
        """
        grid = grid or self._make_grid(labels)
        return resample_labels(grid.reorient_array(labels.array), grid.forward, ignore_label)

    def restore(
        self,
        blocks: Iterable[tuple[Sequence[slice], np.ndarray]],
        like: Image,
        classes: np.ndarray,
        probabilities: bool = False,
        grid: WorkingGrid | None = None,
    ) -> tuple[Image, Image | None]:
        """Interpolate probabilities from the working grid to the original one, and take the argmax.

        Parameters
        ----------
        blocks : iterable of (sequence of slice, ndarray of shape (*block_shape, n_classes))
            Blocks of the working grid, with their probabilities. Adjacent blocks must overlap by
            their edge voxels. Voxels in no block are background.
        like : Image
            The image as it was before `prepare`.
        classes : ndarray of shape (n_classes,)
            The label values.
        probabilities : bool, default=False
            Whether to return the probabilities too.
        grid : WorkingGrid, optional
            The result of `grid` for the image. With it, `like` need not hold the values.

        Returns
        -------
        mask : Image
            The label values, in the smallest dtype that can represent them.
        probabilities : Image or None
            One float32 channel for each class.
        """
        restorer = self.restorer(like, classes, probabilities, grid)
        for block, scores in blocks:
            restorer.add(block, scores)
        return restorer.result()

    def restorer(
        self,
        like: Image,
        classes: np.ndarray,
        probabilities: bool = False,
        grid: WorkingGrid | None = None,
    ) -> Restorer:
        """Return an incremental form of `restore`, which accepts the blocks one at a time.

        Parameters
        ----------
        like : Image
            The image as it was before `prepare`.
        classes : ndarray of shape (n_classes,)
            The label values.
        probabilities : bool, default=False
            Whether to keep the probabilities too.
        grid : WorkingGrid, optional
            The result of `grid` for the image.

        Returns
        -------
        Restorer
            Call ``add(block, probabilities)`` for each block, and then ``result()``.
        """
        return Restorer(grid or self.grid(like), like, classes, probabilities)

    def _find_crop_box(self, image: Image) -> Box | None:
        return find_content_box(image) if self.crop_border_ else None

    def _make_grid(self, image: Image, box: Box | None = None) -> WorkingGrid:
        image = self.conform(image)
        check_spacing(image, self.finest_spacing_, self.spacing_)
        grid = WorkingGrid(image, self.spacing_, box, self.slice_axis_)
        check_grid(image, grid, self.usual_voxels_)
        return grid


def _with_channels(image: Image, n_channels: int) -> Image:
    """Restore the three channels of a grey RGB image, if the training images are RGB."""
    if n_channels == 3 and image.n_channels == 1 and image.header.get(Header.GREY_AS_COLOUR):
        return image.with_array(np.broadcast_to(image.array[..., None], (*image.shape, 3)))
    return image
