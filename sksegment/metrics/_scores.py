"""The table of scores by case, structure and metric."""

import math
import os
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import io
from .._utils.warning import warn_caller
from ..core import class_title
from ..core._image import format_frame_name
from ._caveats import UNSCORED, UnscoredPredictionWarning, format_unscored_line


def defined_mean(values: Any) -> float:
    """Average the values that are not NaN; NaN if there are none.

    Parameters
    ----------
    values : array-like
        Scores, NaN where not applicable.

    Returns
    -------
    float
        Their mean.
    """
    values = np.asarray(values, dtype=float)
    values = values[~np.isnan(values)]
    return float(values.mean()) if values.size else math.nan


def _to_optional_float(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


@dataclass(frozen=True, eq=False)
class Scores:
    """The result of `evaluate`. ``scores["dice"]`` has a row per case and a column per structure.

    NaN means not applicable, as for the Dice of a structure that is in neither mask.

    Parameters
    ----------
    cases : list of str
        The cases' names. A time series has a row, and so its name, for each labelled frame.
    labels : list of int
        The structures' values.
    label_names : dict of int to str
        The structures' names, where the masks have them.
    values : dict of str to ndarray of shape (n_cases, n_labels)
        The scores by metric.
    volume_unit : str, default="mm3"
        The unit of the volumes: "mm3", "mm2", or "voxels" if no mask specifies a spacing.
    frames : sequence of int or None, optional
        Each row's frame, or None for a case that is not a time series.
    case_indices : sequence of int, optional
        The index of each row's case, which the frames of a time series share.
    caveats : dict of str to ndarray of bool, optional
        Laid out as the scores are: where a structure is "predicted but not annotated", and so is in
        no mean, and where its volumes are too small because it is "partly labelled" or, if the
        scans were passed, "cut by the field of view".
    """

    cases: list[str]
    labels: list[int]
    label_names: dict[int, str]
    values: dict[str, np.ndarray]
    volume_unit: str = "mm3"
    frames: Sequence[int | None] = ()
    case_indices: Sequence[int] = ()
    caveats: dict[str, np.ndarray] = field(default_factory=dict)

    def __getitem__(self, metric: str) -> np.ndarray:
        return self.values[metric]

    @property
    def _has_frames(self) -> bool:
        return any(frame is not None for frame in self.frames)

    @property
    def _row_noun(self) -> str:
        return "frame" if self._has_frames else "case"

    def _get_row_names(self) -> list[str]:
        """Return each row's display name, which includes its frame."""
        return list(map(format_frame_name, self.cases, self.frames or [None] * len(self.cases)))

    def _get_row_groups(self, groups: Sequence[Hashable] | None) -> Sequence[Hashable] | None:
        """Expand the cases' patients to the rows. By default each series is its own group."""
        if not self._has_frames or (groups is not None and len(groups) == len(self.cases)):
            return groups
        return self.case_indices if groups is None else [groups[i] for i in self.case_indices]

    def _get_caveat(self, name: str) -> np.ndarray:
        return self.caveats.get(name, np.zeros((len(self.cases), len(self.labels)), bool))

    def _list_unscored_rows(self) -> dict[int, list[str]]:
        """Return, by label value, the rows in which a structure is predicted but not annotated."""
        names, columns = self._get_row_names(), self._get_caveat(UNSCORED).T
        return {
            label: [names[row] for row in np.flatnonzero(column)]
            for label, column in zip(self.labels, columns, strict=True)
        }

    def _format_unscored(self) -> list[str]:
        """Return a line for each structure that has predictions which no mean includes."""
        return [
            format_unscored_line(class_title(label, self.label_names), rows, self._row_noun)
            for label, rows in self._list_unscored_rows().items()
            if rows
        ]

    def _get_flag_fields(self) -> list[dict[str, str]]:
        """Return each record's ``flag``, or empty dicts if no caveat applies to any."""
        flags = [
            ", ".join(name for name, table in self.caveats.items() if table[index])
            for index in np.ndindex(len(self.cases), len(self.labels))
        ]
        has_flags = any(flags)
        return [{"flag": flag} if has_flags else {} for flag in flags]

    def class_means(self, metric: str = "dice") -> dict[int, float]:
        """Average each structure's score over the cases where it applies.

        Parameters
        ----------
        metric : str, default="dice"
            One of the metrics that were computed.

        Returns
        -------
        dict of int to float
            The means by label value.

        Raises
        ------
        KeyError
            If `metric` was not computed.
        """
        if self._get_caveat(UNSCORED).any():
            for line in self._format_unscored():
                warn_caller(line, UnscoredPredictionWarning)
        return dict(zip(self.labels, map(defined_mean, self[metric].T), strict=True))

    def mean(self, metric: str = "dice") -> float:
        """Average `class_means` over the structures.

        Parameters
        ----------
        metric : str, default="dice"
            One of the metrics that were computed.

        Returns
        -------
        float
            The mean, with equal weight for every structure.

        Raises
        ------
        KeyError
            If `metric` was not computed.
        """
        return defined_mean(list(self.class_means(metric).values()))

    def not_applicable(self, metric: str = "dice") -> dict[int, int]:
        """Count, for each structure, the cases whose score is NaN and so excluded from the mean.

        Parameters
        ----------
        metric : str, default="dice"
            One of the metrics that were computed.

        Returns
        -------
        dict of int to int
            The counts by label value.

        Raises
        ------
        KeyError
            If `metric` was not computed.
        """
        return dict(zip(self.labels, np.isnan(self[metric]).sum(axis=0).tolist(), strict=True))

    def records(self) -> list[dict[str, Any]]:
        """List the scores with one record per case and structure, as ``pandas.DataFrame`` takes.

        Returns
        -------
        list of dict
            The keys are ``case``, ``label``, ``name`` and the metrics, with ``frame`` after
            ``case`` if there are time series. None means not applicable. If any `caveats` apply,
            ``flag`` names them.
        """
        has_frames, flag_fields = self._has_frames, iter(self._get_flag_fields())
        return [
            {"case": case}
            | ({"frame": self.frames[row]} if has_frames else {})
            | {"label": label, "name": self.label_names.get(label)}
            | {
                metric: _to_optional_float(table[row, column])
                for metric, table in self.values.items()
            }
            | next(flag_fields)
            for row, case in enumerate(self.cases)
            for column, label in enumerate(self.labels)
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return the means and the records as JSON-serializable values.

        Returns
        -------
        dict
            ``n_cases``; ``mean`` by metric; ``classes``, with each structure's means and counts of
            cases that are not applicable, and in ``predicted_but_not_annotated`` any cases whose
            predictions the means leave out; and ``cases``, the `records`.
        """
        means = {metric: self.class_means(metric) for metric in self.values}
        nan_counts = {metric: self.not_applicable(metric) for metric in self.values}
        unscored_rows = self._list_unscored_rows()
        return {
            "n_cases": len(self.cases),
            "mean": {metric: _to_optional_float(self.mean(metric)) for metric in self.values},
            "classes": [
                {"label": label, "name": self.label_names.get(label)}
                | {metric: _to_optional_float(means[metric][label]) for metric in self.values}
                | {"not_applicable": {metric: nan_counts[metric][label] for metric in self.values}}
                | ({"predicted_but_not_annotated": rows} if (rows := unscored_rows[label]) else {})
                for label in self.labels
            ],
            "cases": self.records(),
        }

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the `records` atomically, quoting names that a spreadsheet would run as formulas.

        Parameters
        ----------
        path : path-like
            The file to write. A score that is not applicable is an empty cell.
        """
        records = self.records()
        rows = (record.values() for record in records)
        columns = [*self.values, *(["flag"] if records and "flag" in records[0] else [])]
        identifiers = ["case", "frame"] if self._has_frames else ["case"]
        io.write_csv([[*identifiers, "label", "name", *columns], *rows], path)
