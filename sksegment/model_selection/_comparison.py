"""The scores of several segmenters on the same folds, with their statistical tests."""

import itertools
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .. import io, metrics


class Disagreement(NamedTuple):
    """A structure whose labels no method reproduced when its case was held out.

    Attributes
    ----------
    case : str
        The case's name.
    label : int
        The structure's value.
    dice : float
        The best Dice that any method reached on it.
    usual_dice : float
        The median of that over the cases.
    """

    case: str
    label: int
    dice: float
    usual_dice: float


@dataclass(frozen=True)
class MethodComparison:
    """The result of `compare_segmenters`.

    Parameters
    ----------
    scores : dict of str to Scores
        For each method, every case's scores from the fold that held it out.
    folds : list of int
        The fold that held each case out, from 1.
    groups : list of str or None
        Each case's patient, if they were given.
    failed : dict of str to Exception
        The errors of the methods that have no scores.
    """

    scores: dict[str, metrics.Scores]
    folds: list[int]
    groups: list[str] | None
    failed: dict[str, Exception]

    def tests(self, metric: str = "dice") -> list[dict[str, Any]]:
        """Test each pair of methods with the two-sided rank-sum and signed-rank tests.

        A patient's scans are not independent, so they are averaged, and each patient counts once.

        Parameters
        ----------
        metric : str, default="dice"
            One of ``metrics.METRICS``.

        Returns
        -------
        list of dict
            ``first``, ``second``, ``n`` (patients, or cases), ``mean_difference`` (first minus
            second) with its ``sd`` and the 95% bootstrap interval from ``low`` to ``high``,
            ``rank_sum_p``, ``signed_rank_p``, and ``holm_p``, which is the last one corrected for
            the number of pairs.

        Raises
        ------
        ValueError
            If `metric` is unknown.
        """
        if metric not in metrics.METRICS:
            raise ValueError(f"metric must be one of {', '.join(metrics.METRICS)}; got {metric!r}.")
        tests: list[dict[str, Any]] = []
        for first, second in itertools.combinations(self.scores, 2):
            paired = np.stack([self.scores[first][metric], self.scores[second][metric]])
            paired[:, np.isnan(paired).any(axis=0)] = np.nan  # A patient's means stay paired.
            patients = [self._average_by_patient(table) for table in paired]
            statistics = metrics.compare_scores(*patients)._asdict()
            del statistics["n_cases"]
            differences = [*map(metrics.defined_mean, patients[0] - patients[1])]
            spread = metrics.bootstrap_means(differences)[0].spread()
            tests.append({"first": first, "second": second} | spread | statistics)
        corrected = 0.0
        for rank, test in enumerate(sorted(tests, key=lambda test: test["signed_rank_p"])):
            corrected = max(corrected, (len(tests) - rank) * test["signed_rank_p"])
            test["holm_p"] = min(1.0, corrected)
        return tests

    def _average_by_patient(self, table: np.ndarray) -> np.ndarray:
        if self.groups is None:
            return table
        groups = np.array(self.groups)
        patients = (table[groups == patient] for patient in np.unique(groups))
        return np.array([[*map(metrics.defined_mean, scans.T)] for scans in patients])

    def disagreements(self, count: int = 5) -> list[Disagreement]:
        """List the cases whose labels disagree most with the out-of-fold masks.

        They are the hardest cases, or they are wrongly labelled.

        Parameters
        ----------
        count : int, default=5
            The maximum number of cases.

        Returns
        -------
        list of Disagreement
            Each case's structure that falls furthest below its median Dice; the furthest first.
        """
        first = next(iter(self.scores.values()))
        best = np.fmax.reduce([scores["dice"] for scores in self.scores.values()])
        with warnings.catch_warnings(action="ignore"):  # NaN means not applicable.
            median_dice = np.nanmedian(best, axis=0)
        shortfalls = np.nan_to_num(median_dice - best)
        worst = shortfalls.argmax(axis=1)
        rows = np.argsort(-shortfalls.max(axis=1), kind="stable")[:count]
        return [
            Disagreement(
                first._get_row_names()[row],
                first.labels[column],
                float(best[row, column]),
                float(median_dice[column]),
            )
            for row, column in zip(rows, worst[rows], strict=True)
            if shortfalls[row, column] > 0
        ]

    def records(self) -> list[dict[str, Any]]:
        """List the scores with one record for each method, case and structure.

        Returns
        -------
        list of dict
            ``method``, ``patient`` and ``fold``, then the keys of ``Scores.records``.
        """
        patients: Sequence[str | None] = self.groups or [None] * len(self.folds)
        records = []
        for method, scores in self.scores.items():
            for index, record in enumerate(scores.records()):
                case_index = index // len(scores.labels)
                identifiers = {
                    "method": method,
                    "patient": patients[case_index],
                    "fold": self.folds[case_index],
                }
                records.append(identifiers | record)
        return records

    def to_dict(self, metric: str = "dice") -> dict[str, Any]:
        """Return all results as JSON-serialisable values.

        Parameters
        ----------
        metric : str, default="dice"
            The metric to test.

        Returns
        -------
        dict
            ``metric``; ``unit``, which is "patient" or "case"; ``methods``, with each one's means
            and their ``intervals``; ``tests``; ``disagreements``; ``failed``; and ``cases``, the
            `records`.
        """
        methods = {}
        for method, scores in self.scores.items():
            table = scores.to_dict()
            intervals = metrics.score_intervals(scores, self.groups)
            methods[method] = {
                "mean": table["mean"],
                "classes": table["classes"],
                "intervals": intervals,
            }
        return {
            "metric": metric,
            "unit": "patient" if self.groups else "case",
            "methods": methods,
            "tests": self.tests(metric),
            "disagreements": [disagreement._asdict() for disagreement in self.disagreements()],
            "failed": {method: str(error) for method, error in self.failed.items()},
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
        io.write_csv([list(records[0]), *(record.values() for record in records)], path)
