"""Active learning: select the scans to label next."""

import math
import warnings
from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import zoom
from scipy.spatial.distance import cdist
from sklearn.utils import check_scalar

from sksegment._cases import CaseSources, SpecifiedGeometry
from sksegment.batch import find_scans
from sksegment.core import Image, progress
from sksegment.io._frame_axis import get_frame, match_channel_count
from sksegment.preprocessing import ImagePreprocessor
from sksegment.quality import StructureQuality, scan_quality

_THUMBNAIL_SIZE = 12
#: Added to every uncertainty, so that diversity still ranks scans that seem perfect.
_MIN_UNCERTAINTY = 0.01


class Suggestion(NamedTuple):
    """A scan that is worth labelling.

    Attributes
    ----------
    case : str or int
        Its name, or its index in a sequence.
    source : object
        The scan as it was given or found. ``model.predict([source])`` gives a draft of its labels.
    quality : float
        The Dice that the model expects of that draft, averaged over the structures. NaN without a
        model.
    """

    case: Any
    source: Any
    quality: float


def suggest(
    images: Any,
    model: Any = None,
    n: int = 5,
    *,
    labelled: Collection[Hashable] = (),
    groups: Mapping[Any, Hashable] | Sequence[Hashable] | None = None,
    series: str | int | None = None,
    spacing: float | Sequence[float] | None = None,
    orientation: str | None = None,
) -> list[Suggestion]:
    """Active learning: select the scans to label next.

    With a model, each selection maximises the product of the model's uncertainty (one minus its
    expected Dice) and the distance to the nearest labelled or selected scan. Without one, each
    selection minimises the total distance from all scans to their nearest labelled or selected scan
    (greedy facility location), which favours typical scans over outliers. Distances compare
    thumbnails, histograms and sizes. A scan that cannot be read or segmented is skipped with a
    warning.

    Parameters
    ----------
    images : path-like, Layout, sequence or dict
        The scans, as in `Segmenter.fit`, including the labelled ones. The cases that have labels in
        a Layout count as labelled.
    model : segmenter, optional
        A fitted model. Its training scans count as labelled, and it segments all the others.
    n : int, default=5
        The maximum number of scans to select.
    labelled : collection of str or int, optional
        The names, or the indices in a sequence, of the scans that have labels.
    groups : mapping or sequence, optional
        Each case's patient; the default is the layout's. Patients without a labelled or selected
        scan come first.
    series : str or int, optional
        The DICOM series to select for each patient of a directory, as in `read_image`.
    spacing : float or sequence of float, optional
        The voxel size in millimetres, for scans that have none.
    orientation : str, optional
        The axis directions, such as "RAS", for scans that have none.

    Returns
    -------
    list of Suggestion
        The best first.

    Raises
    ------
    ValueError
        If an argument is invalid, no unlabelled scan can be read, or the scans differ in their
        number of axes or channels.

    Examples
    --------
    >>> import numpy as np
    >>> ramp = np.indices((16, 16))[0]
    >>> [choice.case for choice in suggest([ramp, ramp, ramp.T], n=1, labelled=[0])]
    [2]
    """
    sources = CaseSources.from_inputs(
        images,
        groups=None if isinstance(groups, Mapping) else groups,
        series=series,
        spacing=spacing,
        orientation=orientation,
        find_images=partial(find_scans, segmenter=model),
    )
    if not isinstance(groups, Mapping):
        groups = dict(zip(sources.keys, sources.groups, strict=True)) if sources.groups else None
    cases = {key: sources.get_image_source(index) for index, key in enumerate(sources.keys)}
    labelled = [*labelled, *(sources.keys[index] for index in sources.labelled_indices)]
    return CaseSelector(cases, sources.geometry).select_cases(model, n, labelled, groups)


class CaseSelector:
    """Selects cases to label, and caches each scan's descriptor and each model's estimates."""

    def __init__(self, cases: Mapping[Any, Any], geometry: SpecifiedGeometry | None = None) -> None:
        self._geometry = geometry or SpecifiedGeometry()
        self._cases = cases
        self._descriptors: dict[Any, np.ndarray] = {}
        #: The structures that the model predicted for each case.
        self.structures: dict[Any, list[StructureQuality]] = {}
        self._trained_on: set[Any] = set()
        self._model: Any = None

    def select_cases(
        self,
        model: Any,
        n: int,
        labelled: Collection[Hashable],
        groups: Mapping[Any, Hashable] | None = None,
    ) -> list[Suggestion]:
        """Select up to `n` cases, as the function `suggest` does."""
        check_scalar(n, "n", Integral, min_val=1)
        if unknown := [case for case in labelled if case not in self._cases]:
            raise ValueError(f"labelled must name cases among the images; got {unknown[0]!r}.")
        if model is not self._model:
            self._model = model
            self.structures = {}
            self._trained_on = set()
        names = self._evaluate_cases(set(labelled))
        descriptors = np.array([self._descriptors[name] for name in names])
        qualities = np.array([scan_quality(self.structures.get(name, [])) for name in names])
        selected = _select_greedily(
            cdist(descriptors, descriptors),
            None if model is None else np.nan_to_num(1 - qualities, nan=1) + _MIN_UNCERTAINTY,
            np.array([name in labelled or name in self._trained_on for name in names]),
            [(groups or {}).get(name, ("alone", name)) for name in names],
            n,
        )
        return [Suggestion(names[i], self._cases[names[i]], float(qualities[i])) for i in selected]

    def _evaluate_cases(self, labelled: set[Hashable]) -> list[Any]:
        """Evaluate every scan, and return the names of those that did not fail."""
        names: list[Any] = []
        errors: dict[Any, Exception] = {}
        for name in progress(self._cases, "Evaluating scans"):
            try:
                self._evaluate_case(name, segment=self._model is not None and name not in labelled)
            except (ValueError, OSError) as error:
                errors[name] = error
            else:
                names.append(name)
        if errors and set(names) <= labelled:
            raise next(iter(errors.values()))
        for name, cause in errors.items():
            warnings.warn(f"The case {name!r} is skipped: {cause}", stacklevel=4)
        if len({len(self._descriptors[name]) for name in names}) != 1:
            raise ValueError(
                "images must contain at least one scan, and all scans must have the same number "
                "of axes and channels."
            )
        return names

    def _evaluate_case(self, name: Any, segment: bool) -> None:
        segment = segment and name not in self.structures and name not in self._trained_on
        if name in self._descriptors and not segment:
            return
        channel_axis = getattr(self._model, "channel_axis", None)
        image = self._geometry.read_scan(self._cases[name], channel_axis)
        if self._model is not None:
            image = match_channel_count(image, self._model.preprocessor_.n_channels_)
        if name not in self._descriptors:
            self._descriptors[name] = _compute_descriptor(get_frame(image, 0))
        if segment and self._model.was_trained_on(image):
            self._trained_on.add(name)
        elif segment:
            # An out-of-distribution scan is not an error here: it is the one to label.
            self.structures[name] = self._model.segment(image, check_input=False).quality


def _compute_descriptor(image: Image) -> np.ndarray:
    """Concatenate a scan's thumbnail, histogram and size, independently of its axis order."""
    longest = max(np.multiply(image.shape, image.spacing)) / min(image.spacing)
    preprocessor = ImagePreprocessor(coarsening=max(1, longest / (2 * _THUMBNAIL_SIZE)))
    small = preprocessor.fit([image]).prepare(image)
    factors = np.divide(_THUMBNAIL_SIZE, small.shape)
    features = [
        zoom(small.channels, (1, *factors), order=1, mode="nearest", grid_mode=True),
        np.quantile(small.channels.reshape(small.n_channels, -1), np.linspace(0.02, 0.98, 13), 1),
        np.log(np.multiply(small.shape, small.spacing)),
    ]
    return np.concatenate([feature.ravel() / math.sqrt(feature.size) for feature in features])


def _select_greedily(
    distances: np.ndarray,
    uncertainties: np.ndarray | None,
    is_labelled: np.ndarray,
    groups: list[Hashable],
    n: int,
) -> list[int]:
    is_covered = is_labelled.copy()
    selected: list[int] = []
    while len(selected) < n and not is_covered.all():
        nearest = distances[:, is_covered].min(axis=1, initial=distances.max() or 1)
        if uncertainties is None:
            gains = np.maximum(nearest - distances, 0).sum(axis=1)
        else:
            gains = uncertainties * nearest
        covered_groups = {groups[i] for i in np.flatnonzero(is_covered)}
        best = max(
            np.flatnonzero(~is_covered), key=lambda i: (groups[i] not in covered_groups, gains[i])
        )
        is_covered[best] = True
        selected.append(int(best))
    return selected
