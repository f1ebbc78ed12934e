"""The transformer from masks, or from scans, to a table of features."""

import copy
import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sksegment._cases import LabelOptions, SpecifiedGeometry
from sksegment.core import progress
from sksegment.core._time_series import get_frames
from sksegment.io._frame_axis import match_channel_count
from sksegment.metrics import defined_mean
from sksegment.persistence._segmenters import fitted_segmenter

from ._changes import SERIES_COLUMNS, get_size_column, group_rows
from ._measure import measure_case
from ._predictions import measure_prediction
from ._reading import MaskReader, find_mask_sources
from ._rows import Row, resolve_measures
from ._table import KEY_COLUMNS, get_column_rank

#: Columns that describe the acquisition or the annotation, and not the structure.
_EXCLUDED_COLUMNS = {
    *KEY_COLUMNS,
    *("voxel_count", "truncated", "unlabelled_fraction"),
    *(column for columns in SERIES_COLUMNS.values() for column in columns[2:]),
}


class StructureMeasurer(TransformerMixin, BaseEstimator):
    """Convert masks, or scans, to a table with a row per case and a column per structure's measure.

    The measures are those of `measure_masks`. A time series has each one's mean over its frames,
    its largest and smallest volume, and its ejection fraction. A missing structure has a size of 0
    and NaN otherwise, so follow this step with an imputer or an estimator that accepts NaN.

    Parameters
    ----------
    segmenter : segmenter or path-like, optional
        A fitted segmenter or a model file. With it, ``X`` holds scans, which are segmented first.
        It is never refitted, and it stays fitted in a clone.
    measures : sequence of str, optional
        The groups of columns to compute beside the size, as in `measure_masks`. The default is all.
    spacing : float or sequence of float, optional
        The voxel size in millimetres, for inputs that have none.
    label_threshold : float, optional
        Makes the masks binary: 1 where the value is at least this.
    ignore_label : int, optional
        The value of the masks' unlabelled voxels.
    structures : sequence of str or mapping of str to int, optional
        The named structures of the masks to measure, as in `read_labels`.
    label_names : mapping of int to str, optional
        Names for the values of plain label maps.
    missing_labels : {"auto", "absent", "unannotated"}, default="auto"
        How to treat a structure that is missing from a mask, as for `Segmenter`.

    Attributes
    ----------
    structures_ : dict of int to str
        The names of the structures seen in `fit`, by label value. `transform` ignores any others.
    columns_ : list of str
        The measures of each structure.

    See Also
    --------
    sksegment.measurement.measure_masks : A row for each case, frame and structure.

    Examples
    --------
    >>> from sksegment import Image
    >>> masks = [Image([[0, 1, 1, 2]], spacing=2), Image([[0, 1, 2, 2]], spacing=2)]
    >>> measurer = StructureMeasurer(measures=["size"], label_names={1: "cup", 2: "rim"})
    >>> measurer.fit_transform(masks).tolist()
    [[8.0, 4.0], [4.0, 8.0]]
    >>> measurer.get_feature_names_out().tolist()
    ['cup_area_mm2', 'rim_area_mm2']
    """

    def __init__(
        self,
        segmenter: BaseEstimator | str | os.PathLike[str] | None = None,
        *,
        measures: Sequence[str] | None = None,
        spacing: float | Sequence[float] | None = None,
        label_threshold: float | None = None,
        ignore_label: int | None = None,
        structures: Sequence[str] | Mapping[str, int] | None = None,
        label_names: Mapping[int, str] | None = None,
        missing_labels: str = "auto",
    ) -> None:
        self.segmenter = segmenter
        self.measures = measures
        self.spacing = spacing
        self.label_threshold = label_threshold
        self.ignore_label = ignore_label
        self.structures = structures
        self.label_names = label_names
        self.missing_labels = missing_labels

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the structures and their measures.

        Parameters
        ----------
        X : path-like, Layout, sequence or dict
            The masks, as in `measure_masks`, or with `segmenter` the scans. A Layout, or a list of
            its ``cases``, holds both, which adds the intensities.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted transformer.

        Raises
        ------
        ValueError
            If the inputs cannot be read, have no structure, or differ in the unit of their sizes.
        """
        self._fit_cases(self._measure_cases(X))
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit and transform, measuring each case once.

        Parameters
        ----------
        X : path-like, Layout, sequence or dict
            As in `fit`.
        y : None
            Ignored.

        Returns
        -------
        ndarray of shape (n_cases, n_features)
            The measurements.

        Raises
        ------
        ValueError
            As in `fit`.
        """
        cases = self._measure_cases(X)
        self._fit_cases(cases)
        return self._build_features(cases)

    def transform(self, X: Any) -> np.ndarray:
        """Measure each case.

        Parameters
        ----------
        X : path-like, Layout, sequence or dict
            As in `fit`.

        Returns
        -------
        ndarray of shape (n_cases, n_features)
            The measurements, in the order of `get_feature_names_out`.

        Raises
        ------
        ValueError
            If the inputs cannot be read, or their structures or units are not those of `fit`.
        """
        check_is_fitted(self)
        cases = self._measure_cases(X, self.structures_)
        present = {row["label"] for rows in cases for row in rows if row["voxel_count"] > 0}
        if present and not present & self.structures_.keys():
            raise ValueError(
                f"X has the label values {sorted(present)}, but fit saw {list(self.structures_)}; "
                "renumber the masks, or set label_threshold if they are binary."
            )
        return self._build_features(cases)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the features' names, such as ``Liver_volume_ml``.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        ndarray of str, of shape (n_features,)
            Each structure's name, joined with each of `columns_`.
        """
        check_is_fitted(self)
        names = [
            f"{name}_{column}" for name in self.structures_.values() for column in self.columns_
        ]
        return np.array(names, dtype=object)

    def _measure_cases(self, X: Any, known: Mapping[int, str] | None = None) -> list[list[Row]]:
        """Return each case's rows, with those of the `known` structures even if no case has one."""
        measures = resolve_measures(self.measures)
        if self.segmenter is None:
            sources = find_mask_sources(X, spacing=self.spacing)
            reader = MaskReader(sources, LabelOptions.from_estimator(self), known)
            indices = progress(range(len(sources)), "Measuring")
            return [measure_case(reader, index, measures) for index in indices]
        segmenter = fitted_segmenter(self.segmenter)
        cases = []
        for source in segmenter._iter_sources(X):
            scan = SpecifiedGeometry(self.spacing).read_scan(source, segmenter.channel_axis)
            scan = match_channel_count(scan, segmenter.preprocessor_.n_channels_)
            masks = get_frames(segmenter.predict([scan])[0])
            cases.append(measure_prediction(segmenter, scan, masks, measures))
        return cases

    def _fit_cases(self, cases: list[list[Row]]) -> None:
        rows = [row for case in cases for row in case]
        if not rows:
            raise ValueError("X must have at least one structure; all its masks are empty.")
        size_columns = sorted(set(map(get_size_column, rows)))
        if len(size_columns) > 1:
            raise ValueError(
                f"The cases' sizes are in different units ({', '.join(size_columns)}); pass cases "
                "of one dimensionality, and set spacing for those that have none."
            )
        self.structures_ = dict(sorted({row["label"]: row["structure"] for row in rows}.items()))
        self.columns_ = sorted(set().union(*rows) - _EXCLUDED_COLUMNS, key=get_column_rank)

    def _build_features(self, cases: list[list[Row]]) -> np.ndarray:
        features = np.empty((len(cases), len(self.structures_), len(self.columns_)))
        for index, rows in enumerate(cases):
            if missing := [column for column in self.columns_ if column not in rows[0]]:
                raise ValueError(
                    f"Case {index} has no {missing[0]}, unlike the other cases or those in fit; "
                    "all must agree in their channels, and in having a spacing, a scan and frames."
                )
            frames = group_rows(rows, "label")
            for values, label in zip(features[index], self.structures_, strict=True):
                values[:] = [
                    defined_mean([row[column] for row in frames[label,]])
                    for column in self.columns_
                ]
        return features.reshape(len(cases), -1)

    def __sklearn_clone__(self) -> Self:
        unsegmented = copy.copy(self)
        unsegmented.segmenter = None
        return BaseEstimator.__sklearn_clone__(unsegmented).set_params(segmenter=self.segmenter)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags
