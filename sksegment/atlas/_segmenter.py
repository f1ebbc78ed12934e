"""Segment an image by registering the most similar training image to it."""

from collections.abc import Mapping, Sequence
from numbers import Integral

import numpy as np
from scipy import ndimage
from sklearn.utils import check_random_state, check_scalar

from sksegment.core import (
    UNKNOWN,
    Image,
    Seed,
    check_choice,
    check_count,
    limit_threads,
    map_threads,
    require,
)
from sksegment.preprocessing import ImagePreprocessor
from sksegment.segmenter import BaseSegmenter

from ._matching import make_thumbnail, match_by_center, match_by_search
from ._registration import RegistrationSettings, propagate_labels

_MATCHERS = {"search": match_by_search, "center": match_by_center}


class AtlasSegmenter(BaseSegmenter):
    """Single-atlas segmentation: register the most similar training image and warp its labels.

    The atlas is selected by correlation. The registration is affine, then a B-spline around the
    structures, both by the mutual information of the first channel. A fitted atlas, and so its
    model file, contains the training images themselves.

    Parameters
    ----------
    alignment : {"search", "center"}, default="search"
        How images are aligned when they are compared: by the best of some small shifts and zooms,
        or by their centres of mass alone.
    n_levels : int or "auto", default="auto"
        The number of resolutions, each twice the one before. "auto" is 3, or fewer if the image
        is too small for them.
    mesh_size : int or "auto", default="auto"
        The number of B-spline cells along the longest edge of the structures' bounding box.
        "auto" is one for every 8 voxels, and at most 7.
    max_iter : int, default=15
        The maximum number of B-spline iterations at each level. The affine stage may take three
        times as many.
    n_samples : int or "auto", default="auto"
        The maximum number of points at which mutual information is evaluated. "auto" is one for
        every 8 voxels, from 1,500 to 8,000.
    preprocessor : ImagePreprocessor, optional
        How images are resampled and normalised.
    ignore_label : int, optional
        The label of voxels whose class is not known. Each takes the nearest known class.
    label_threshold : float, optional
        The minimum mask value that is read as foreground.
    structures : sequence of str, optional
        The structures to read from label files that name theirs.
    channel_axis : int, optional
        The axis of bare arrays that holds channels.
    label_names : mapping of int to str, optional
        Names for the values of label maps that have none.
    missing_labels : {"auto", "absent", "unannotated"}, default="auto"
        How to treat a class that is missing from a case's labels, as for `Segmenter`.
    random_state : int, RandomState or None, default=None
        The seed for the sampled points.
    n_jobs : int, optional
        The maximum number of threads for atlas selection. The registration uses one.

    Attributes
    ----------
    atlases_ : list of ndarray
        The first channel of each prepared training image.
    atlas_codes_ : list of ndarray
        Each atlas's labels, as indices into `classes_`.
    thumbnails_ : ndarray of shape (n_atlases, n_points)
        The downsampled atlases with which a new image is correlated.
    field_ : ndarray of shape (ndim,)
        The field of view of a thumbnail, in voxels.
    seed_ : int
        The seed of every registration.

    See Also
    --------
    IncrementalExtrinsicClassifier : The method for which this is the baseline.

    References
    ----------
    G. Bernard, M. Verleysen and J. A. Lee, *Segmentation with Incremental Classifiers*, Image
    Analysis and Processing (ICIAP), 2013, section 5.

    Examples
    --------
    >>> from sksegment.datasets import make_knee_phantoms
    >>> images, labels = make_knee_phantoms(4, (96, 96), random_state=0)
    >>> atlas = AtlasSegmenter(random_state=0).fit(images[1:], labels[1:])
    >>> atlas.score(images[:1], labels[:1]) > 0.6
    True
    """

    def __init__(
        self,
        *,
        alignment: str = "search",
        n_levels: int | str = "auto",
        mesh_size: int | str = "auto",
        max_iter: int = 15,
        n_samples: int | str = "auto",
        preprocessor: ImagePreprocessor | None = None,
        ignore_label: int | None = None,
        label_threshold: float | None = None,
        structures: Sequence[str] | None = None,
        channel_axis: int | None = None,
        label_names: Mapping[int, str] | None = None,
        missing_labels: str = "auto",
        random_state: Seed = None,
        n_jobs: int | None = None,
    ):
        self.alignment = alignment
        self.n_levels = n_levels
        self.mesh_size = mesh_size
        self.max_iter = max_iter
        self.n_samples = n_samples
        self.preprocessor = preprocessor
        self.ignore_label = ignore_label
        self.label_threshold = label_threshold
        self.structures = structures
        self.channel_axis = channel_axis
        self.label_names = label_names
        self.missing_labels = missing_labels
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _fit_prepared(self, images: Sequence[Image], labels: Sequence[np.ndarray]) -> None:
        require("SimpleITK", "Registering an atlas")
        # ITK reads a seed of 0 as "use the clock".
        self.seed_ = int(check_random_state(self.random_state).randint(1, 2**31 - 1))
        self._make_settings()
        # As an atlas, a case with no structure would yield an empty mask for every similar image.
        cases = [c for c in zip(images, labels, strict=True) if c[1].max() > self.classes_[0]]
        self.atlases_ = [image.channels[0].copy() for image, _ in cases]
        self.atlas_codes_ = [self._encode_labels(mask, image.spacing) for image, mask in cases]
        self.field_ = np.median([atlas.shape for atlas in self.atlases_], axis=0)
        with limit_threads(self.n_jobs):
            thumbnails = map_threads(
                lambda atlas: make_thumbnail(atlas, self.field_), self.atlases_
            )
        self.thumbnails_ = np.array(thumbnails)

    def _predict_prepared(self, image: Image) -> np.ndarray:
        target = image.channels[0]
        with limit_threads(self.n_jobs):
            match = _MATCHERS[self.alignment](target, self.thumbnails_, self.field_)
        atlas = self.atlases_[match.atlas_index]
        codes = self.atlas_codes_[match.atlas_index]
        try:
            return propagate_labels(
                target,
                atlas,
                codes,
                image.spacing,
                len(self.classes_),
                match,
                self._make_settings(),
            )
        except RuntimeError as error:
            raise ValueError(
                f"{image.title} could not be registered to the atlas: check that it shows the "
                f"same anatomy as the training images. ITK error: {str(error).split('): ')[-1]}"
            ) from error

    def _method_summary(self) -> list[tuple[str, str]]:
        return [("Atlases", f"{len(self.atlases_)} training scans, stored in the model")]

    def _make_settings(self) -> RegistrationSettings:
        check_choice(self.alignment, "alignment", _MATCHERS)
        for name, max_value in (("n_levels", 10), ("mesh_size", 64)):
            check_count(getattr(self, name), name, also=["auto"])
            if getattr(self, name) != "auto":
                check_scalar(getattr(self, name), name, Integral, max_val=max_value)
        check_count(self.max_iter, "max_iter")
        check_count(self.n_samples, "n_samples", 100, also=["auto"])
        return RegistrationSettings(
            self.n_levels, self.mesh_size, self.max_iter, self.n_samples, self.seed_
        )

    def _encode_labels(self, mask: np.ndarray, spacing: tuple[float, ...]) -> np.ndarray:
        """Return class indices, filling each unknown voxel from the nearest known one."""
        if (is_unknown := mask == UNKNOWN).any():
            nearest = ndimage.distance_transform_edt(
                is_unknown, spacing, False, return_indices=True
            )
            mask = mask[tuple(nearest)]
        return np.searchsorted(self.classes_, mask).astype(np.min_scalar_type(len(self.classes_)))
