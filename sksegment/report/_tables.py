"""Arrange the scores for the page: units, summaries and the order of cases."""

import warnings
from collections.abc import Hashable, Sequence

import numpy as np

from .._utils.text import format_truncated_list
from ..core import Image, class_title
from ..metrics import Estimate, Scores, bootstrap_means
from ..metrics._caveats import PARTLY_LABELLED, TRUNCATED, UNSCORED
from ._charts import BlandAltman, Chart, make_bland_altman, make_chart
from ._quality import QualitySection


class ScoreTables:
    """The scores as the page shows them. Tables have a row per case and a column per structure."""

    def __init__(
        self,
        scores: Scores,
        grids: Sequence[Image],
        quality: QualitySection,
        groups: Sequence[Hashable] | None,
    ) -> None:
        self.scores = scores
        self.quality = quality
        self.groups = groups
        self.has_reference = "dice" in scores.values
        self.class_names = [class_title(v, scores.label_names) for v in scores.labels]
        self.predicted = scores["predicted_volume"]
        self.true = scores.values.get("true_volume", self.predicted)
        self.is_detected = self.predicted > 0
        self.spurious = self.is_detected & (self.true == 0)
        is_empty, is_true = self.predicted == 0, self.true > 0
        self.is_partial = scores._get_caveat(PARTLY_LABELLED)
        self.is_truncated = scores._get_caveat(TRUNCATED)
        self.is_unscored = scores._get_caveat(UNSCORED)
        # These volumes cover only the labelled voxels.
        self.true = np.where(self.is_partial, np.nan, self.true)
        self.predicted = np.where(self.is_partial, np.nan, self.predicted)
        self._set_units(grids)
        with warnings.catch_warnings(action="ignore"):  # NaN means not applicable.
            self.medians = np.nanmedian(self.predicted, axis=0)
            self.minima = np.nanmin(self.predicted, axis=0)
            self.maxima = np.nanmax(self.predicted, axis=0)
            if self.has_reference:
                self.difference = 100 * (
                    self.predicted / np.where(self.true, self.true, np.nan) - 1
                )
                self.ranking_scores = scores["dice"]
            else:
                self.difference = 100 * (self.predicted / self.medians - 1)
                self.ranking_scores = 1 - abs(self.predicted - self.medians) / (
                    self.predicted + self.medians
                )
            self.case_scores = np.nanmean(self.ranking_scores, axis=1)
            self.case_expected = np.nanmean(quality.expected, axis=1)
        self.difference[np.isinf(self.difference)] = np.nan
        self.missed = (
            is_empty & is_true if self.has_reference else (self.predicted == 0) & (self.medians > 0)
        )
        ranked = (
            [self.case_scores] if self.has_reference else [self.case_scores, self.case_expected]
        )
        #: The flagged cases, then the others, worst first. Those with nothing to score come last.
        self.order: list[int] = list(dict.fromkeys(quality.flagged + np.lexsort(ranked).tolist()))

    def _set_units(self, grids: Sequence[Image]) -> None:
        is_2d = grids[0].ndim == 2
        self.size_name = "area" if is_2d else "volume"
        if not any(grid.has_spacing for grid in grids):
            self.length_unit = "px" if is_2d else "voxels"
            self.size_unit = self.length_unit
            return
        self.length_unit = "mm"
        self.size_unit = "mm²" if is_2d else "mm³"
        if not is_2d and np.any((self.true >= 1000) | (self.predicted >= 1000)):
            self.size_unit = "mL"
            self.true = self.true / 1000
            self.predicted = self.predicted / 1000

    def compute_estimates(self, metric: str) -> list[Estimate]:
        """Return each structure's mean with its spread, and then that of their mean."""
        overall, by_label = bootstrap_means(self.scores[metric], self.groups)
        return [*by_label, overall]

    def build_agreement_plots(self) -> dict[int, BlandAltman]:
        """Lay out the Bland-Altman plots, by column."""
        return make_bland_altman(self.true, self.predicted)

    def rank_structures(self, case_index: int) -> list[int]:
        """List the columns that apply to a case, worst first."""
        ranking_scores = self.ranking_scores[case_index]
        is_listed = ~np.isnan(ranking_scores) | (self.is_detected | self.is_unscored)[case_index]
        return [int(c) for c in np.argsort(ranking_scores, kind="stable") if is_listed[c]]

    def list_notes(self) -> list[str]:
        """Describe what the summary's means and volumes leave out."""
        notes, names = self.scores._format_unscored(), np.array(self.scores._get_row_names())
        for table, consequence in (
            (self.is_partial, f"{PARTLY_LABELLED}, so it has no {self.size_name}"),
            (self.is_truncated, f"{TRUNCATED}, so its {self.size_name} is a lower bound"),
        ):
            notes += [
                f"{structure}: {consequence}, in {format_truncated_list(names[rows].tolist())}."
                for structure, rows in zip(self.class_names, table.T, strict=True)
                if rows.any()
            ]
        return notes

    def build_charts(self) -> list[Chart]:
        """Lay out the distributions."""
        size_name = self.size_name.capitalize()
        if not self.has_reference:
            return [
                make_chart(f"{size_name} ({self.size_unit})", self.predicted),
                make_chart(f"{size_name} against the median (%)", self.difference),
            ]
        return [
            make_chart("Dice", self.scores["dice"], is_fraction=True),
            make_chart("Surface Dice", self.scores["surface_dice"], is_fraction=True),
            make_chart(f"HD95 ({self.length_unit})", self.scores["hd95"]),
            make_chart(f"{size_name} error (%)", self.difference),
        ]
