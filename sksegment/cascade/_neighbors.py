"""Nearest-neighbour class fractions for millions of rows."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from sksegment.core import Seed, check_count, limit_threads, map_threads

from ._inverted_file import assign_cells, find_centroids, find_nearest_cells, find_nearest_rows
from ._pairwise import FLOAT_DTYPES, iter_device_blocks, split_rows, to_lifted, to_right_operand

_MIXED_CELL = -1
_BATCH_NEIGHBORS = 2**21  # The queries times neighbours in one thread's batch.


class ApproximateKNeighborsClassifier(ClassifierMixin, BaseEstimator):
    """An approximate k-nearest-neighbours classifier with an inverted-file (IVF) index.

    Training rows are partitioned into cells by k-means, and a query searches only its nearest
    cells. If those contain a single class, as they do for most of a scan, no further distance is
    computed.

    Parameters
    ----------
    n_neighbors : int, default=100
        The number of neighbours, by Euclidean distance. With fewer training rows, all are used.
    n_probes : int or None, default=8
        The number of cells that a query searches. None searches every row, which is exact.
    n_cells : int, optional
        The maximum number of cells. The default is ``1.5 * sqrt(n_rows)``, but at most ``n_rows //
        n_neighbors``.
    device : str, default="cpu"
        Any other value, such as "cuda", names a torch device, on which the search is exact.
    random_state : int, RandomState or None, default=None
        The seed for k-means.
    n_jobs : int, optional
        The maximum number of threads. The default is all cores.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    center_ : ndarray of shape (n_features,)
        The training rows' mean.
    rows_ : ndarray of shape (n_rows, n_features + 2)
        The training rows, sorted by cell and lifted so that inner products are squared distances.
    codes_ : ndarray of shape (n_rows,)
        Their classes, as indices into `classes_`.
    centroids_ : ndarray of shape (n_cells, n_features + 2)
        The cell centroids, lifted in the same way.
    cell_starts_ : ndarray of shape (n_cells + 1,)
        The offset of each cell in `rows_`.
    cell_codes_ : ndarray of shape (n_cells,)
        The index of each cell's only class, or -1 if it has several.

    See Also
    --------
    sklearn.neighbors.KNeighborsClassifier : Exact, and also returns the neighbours.
    CascadeClassifier : Uses this classifier to screen rows for a costlier one.

    References
    ----------
    A. Prasoon, *Deep Feature Learning and Cascaded Classifier for Large Scale Data*, PhD thesis,
    University of Copenhagen, 2014, section 3.3.3.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3], [9]], [0, 0, 0, 1, 1]
    >>> ApproximateKNeighborsClassifier(4).fit(X, y).predict_proba([[0], [8]]).tolist()
    [[0.75, 0.25], [0.5, 0.5]]
    """

    def __init__(
        self,
        n_neighbors: int = 100,
        *,
        n_probes: int | None = 8,
        n_cells: int | None = None,
        device: str = "cpu",
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.n_probes = n_probes
        self.n_cells = n_cells
        self.device = device
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Build the index.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The rows, preferably standardised. float32 is about twice as fast as float64.
        y : array-like of shape (n_rows,)
            The class labels.

        Returns
        -------
        self
            The fitted classifier.

        Raises
        ------
        ValueError
            If a parameter is invalid, or `X` has values too large to square.
        """
        self._check_parameters()
        rows, labels = validate_data(self, X, y, dtype=FLOAT_DTYPES)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        self.center_ = rows.mean(axis=0, dtype=float).astype(rows.dtype)
        points = to_lifted(rows, self.center_)
        with limit_threads(self.n_jobs):
            self.centroids_, cells = self._partition_rows(points)
        order = np.argsort(cells, kind="stable")
        self.rows_ = to_right_operand(points[order])
        self.codes_ = codes[order].astype(np.int32)
        self.cell_starts_ = np.concatenate([[0], np.bincount(cells).cumsum()])
        min_codes = np.minimum.reduceat(self.codes_, self.cell_starts_[:-1])
        max_codes = np.maximum.reduceat(self.codes_, self.cell_starts_[:-1])
        self.cell_codes_ = np.where(min_codes == max_codes, min_codes, _MIXED_CELL)
        return self

    def _check_parameters(self) -> None:
        check_count(self.n_neighbors, "n_neighbors")
        check_count(self.n_probes, "n_probes", also=[None])
        check_count(self.n_cells, "n_cells", also=[None])

    def _partition_rows(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the centroids and each row's cell; any `n_probes` cells have enough rows."""
        n = len(points)
        n_cells = min(self.n_cells or int(1.5 * math.sqrt(n)), n // self.n_neighbors)
        if self.n_probes is None or n_cells <= self.n_probes or self.device != "cpu":
            return to_right_operand(points[:1].copy()), np.zeros(n, dtype=np.intp)
        centroids = find_centroids(points, n_cells, check_random_state(self.random_state))
        cells = assign_cells(points, centroids)
        is_large_cell = (
            np.bincount(cells, minlength=len(centroids)) * self.n_probes >= self.n_neighbors
        )
        is_unassigned = ~is_large_cell[cells]
        cells = (is_large_cell.cumsum() - 1)[cells]
        if is_unassigned.any():
            cells[is_unassigned] = assign_cells(points[is_unassigned], centroids[is_large_cell])
        return centroids[is_large_cell], cells

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Compute the fraction of each row's neighbours in each class.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The class fractions.

        Raises
        ------
        ValueError
            If a parameter is invalid, `X` has values too large to square, or the index is corrupt.
        """
        check_is_fitted(self)
        self._check_parameters()
        rows = validate_data(self, X, dtype=FLOAT_DTYPES, reset=False)
        k = min(self.n_neighbors, len(self.rows_))
        search = self._search_cells if self.device == "cpu" else self._search_device
        with limit_threads(self.n_jobs):
            batches = split_rows(len(rows), max(1, _BATCH_NEIGHBORS // k))
            fractions = map_threads(
                lambda batch: search(to_lifted(rows[batch], self.center_), k), batches
            )
        return np.concatenate(fractions)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict the most frequent class among the neighbours; a tie goes to the first class.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_rows,)
            The classes.
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def _search_cells(self, queries: np.ndarray, k: int) -> np.ndarray:
        n_cells = len(self.centroids_)
        if self.cell_starts_.shape != (n_cells + 1,):  # The compiled search does not check.
            raise ValueError(
                f"The index is corrupt: cell_starts_ must have shape {(n_cells + 1,)} to match "
                f"centroids_; got {self.cell_starts_.shape}."
            )
        probes = find_nearest_cells(
            queries, self.centroids_, min(self.n_probes or n_cells, n_cells)
        )
        codes = self.cell_codes_[probes]
        is_mixed = (codes[:, 0] == _MIXED_CELL) | (codes != codes[:, :1]).any(axis=1)
        fractions = np.zeros((len(queries), len(self.classes_)))
        fractions[~is_mixed, codes[~is_mixed, 0]] = 1

        # Every query probes its nearest cell first, which rules out most rows of the others.
        probe_ids = probes[is_mixed]
        probe_ids[:, 1:] += n_cells
        order = np.argsort(
            probe_ids.astype(np.min_scalar_type(2 * n_cells)), axis=None, kind="stable"
        )
        query_offsets = np.searchsorted(probe_ids.ravel()[order], np.arange(2 * n_cells + 1))
        starts = np.tile(self.cell_starts_[:-1], 2)
        stops = np.tile(self.cell_starts_[1:], 2)
        query_indices = order // probe_ids.shape[1]
        neighbors = find_nearest_rows(
            queries[is_mixed], self.rows_, starts, stops, query_indices, query_offsets, k
        )
        fractions[is_mixed] = _compute_class_fractions(neighbors, self.codes_, len(self.classes_))
        return fractions

    def _search_device(self, queries: np.ndarray, k: int) -> np.ndarray:
        import torch

        neighbors = np.empty((len(queries), k), dtype=np.intp)
        scores = indices = torch.empty(0)
        for rows, columns, block in iter_device_blocks(queries, self.rows_, self.device):
            new_scores, new_indices = block.topk(min(k, block.shape[1]))
            new_indices += columns.start
            if columns.start:
                new_scores = torch.cat([scores, new_scores], dim=1)
                new_indices = torch.cat([indices, new_indices], dim=1)
            scores, best = new_scores.topk(min(k, new_scores.shape[1]))
            indices = new_indices.gather(1, best)
            if columns.stop == len(self.rows_):
                neighbors[rows] = indices.cpu().numpy()
        return _compute_class_fractions(neighbors, self.codes_, len(self.classes_))


def compute_exact_class_fractions(
    rows: np.ndarray, codes: np.ndarray, queries: np.ndarray, k: int, n_classes: int
) -> np.ndarray:
    """Return ``predict_proba`` for ``n_probes=None``, without validating the inputs."""
    center = rows.mean(axis=0, dtype=float).astype(rows.dtype)
    # A single probe compares all the rows with all the queries.
    neighbors = find_nearest_rows(
        to_lifted(queries, center),
        to_right_operand(to_lifted(rows, center)),
        np.array([0]),
        np.array([len(rows)]),
        np.arange(len(queries)),
        np.array([0, len(queries)]),
        min(k, len(rows)),
    )
    return _compute_class_fractions(neighbors, codes, n_classes)


def _compute_class_fractions(
    neighbors: np.ndarray, codes: np.ndarray, n_classes: int
) -> np.ndarray:
    codes = np.where(neighbors < 0, _MIXED_CELL, codes[neighbors])
    counts = np.column_stack([(codes == code).sum(axis=1) for code in range(n_classes)])
    return counts / counts.sum(axis=1, keepdims=True)
