"""Segment an object in a slice from a box and clicks."""

import os
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.special import softmax

from ._blocks import Block, compute_signed_distance, find_box, get_origin, select_components
from ._priors import apply_box_priors, find_clicked_error, rasterize_box
from ._views import EmbeddingCache, View, select_context_view, select_detail_view

#: The inverse temperature with which candidate masks are averaged by their scores.
_SCORE_SHARPNESS = 10
#: The maximum logit of a mask that is refined, reached at a depth of this fraction of its size.
_MASK_LOGIT = 8
_MASK_RAMP_FRACTION = 0.15
#: A click beside a mask adds pixels up to this many times its distance from the mask.
_CLICK_MARGIN_FACTOR = 1.5
#: A click alone selects no candidate that covers more than this fraction of the slice.
_MAX_CLICKED_FRACTION = 0.3


class PromptSegmenter:
    """Segment an object in a 2D array from a box and clicks, with SAM 2.1 on the CPU.

    It averages SAM's masks for the whole slice and for a crop around the object, and caches their
    embeddings. It needs the extra ``prompts``. The arrays are processed on this machine.

    Parameters
    ----------
    weights : path-like, optional
        A directory with the ``config.json`` and ``model.safetensors`` of
        ``facebook/sam2.1-hiera-tiny``. By default a pinned revision is downloaded from Hugging Face
        on first use, and then read from its cache.

    References
    ----------
    .. [1] N. Ravi et al., "SAM 2: Segment Anything in Images and Videos", arXiv:2408.00714, 2024.
    """

    def __init__(self, weights: str | os.PathLike[str] | None = None) -> None:
        self.weights = weights
        self._network: Any = None
        self._load_lock = threading.Lock()
        self._prefetch_pool = ThreadPoolExecutor(1)
        self._prefetch_futures: list[Future[Any]] = []

    @property
    def is_loaded(self) -> bool:
        """Whether the weights have been loaded."""
        return self._network is not None

    def load_weights(self) -> Self:
        """Load the weights now, instead of on first use.

        Returns
        -------
        self
            This segmenter.

        Raises
        ------
        ImportError
            If transformers is not installed.
        OSError
            If the weights cannot be downloaded, or a file is missing from `weights`.
        ValueError
            If the files in `weights` are not SAM 2's.
        """
        with self._load_lock:
            if self._network is None:
                from ._sam import SamNetwork

                network = SamNetwork(None if self.weights is None else Path(self.weights))
                self._cache = EmbeddingCache(network)
                self._network = network
        return self

    def segment_slice(
        self,
        array: ArrayLike,
        box: Sequence[float] | None = None,
        points: ArrayLike | None = None,
        point_labels: ArrayLike | None = None,
        *,
        mask: ArrayLike | None = None,
        spacing: ArrayLike = (1, 1),
        neighbors: Iterable[ArrayLike] = (),
    ) -> np.ndarray:
        """Segment one object. Each click changes only the region around it.

        Parameters
        ----------
        array : array-like of shape (rows, columns) or (rows, columns, channels)
            The slice, with intensities in any range. The first three channels are used.
        box : (row0, column0, row1, column1), optional
            A tight box: the object lies in ``array[row0:row1, column0:column1]``.
        points : array-like of shape (n_points, 2), optional
            The clicks, as (row, column).
        point_labels : array-like of shape (n_points,), optional
            1 for a click inside the object, and 0 outside it. The default is all 1.
        mask : array-like of bool, of shape (rows, columns), optional
            A mask for the clicks to correct, instead of the mask that `box` gives.
        spacing : (float, float), default=(1, 1)
            The pixels' height and width.
        neighbors : iterable of array-like, optional
            Adjacent slices, which are then passed to `prefetch_slices`.

        Returns
        -------
        ndarray of bool, of shape (rows, columns)
            The object's pixels.

        Raises
        ------
        ValueError
            If an argument has the wrong shape, a prompt lies outside `array`, or there is neither a
            box nor a click inside the object; and as in `load_weights`.
        """
        array = _check_array(array)
        shape, spacing = array.shape[:2], np.asarray(spacing, float)
        corners = None if box is None else check_box(box, shape)
        points, is_inside = check_points(points, point_labels, shape)
        if mask is not None:
            mask = np.array(mask, bool)
            if mask.shape != shape:
                raise ValueError(f"mask must have the shape {shape}; got {mask.shape}.")
        elif corners is None and not is_inside.any():
            raise ValueError("Pass a box, or points with at least one point_labels value of 1.")
        self.load_weights()
        if mask is None:
            mask = self._segment_object(array, corners, points[is_inside], spacing)
        mask = self._apply_clicks(array, corners, points, is_inside, mask, spacing)
        if neighbors := list(neighbors):
            self.prefetch_slices(neighbors)
        return mask

    def prefetch_slices(self, arrays: Iterable[ArrayLike]) -> None:
        """Compute slices' embeddings on a background thread, in place of those still queued.

        Parameters
        ----------
        arrays : iterable of array-like
            The slices, as for `segment_slice`, the most urgent first.

        Raises
        ------
        ValueError
            If an array is not a 2D image; and as in `load_weights`.
        """
        self.load_weights()
        for future in self._prefetch_futures:
            future.cancel()
        self._prefetch_futures = []
        for array in map(_check_array, arrays):
            view = select_context_view(array.shape[:2], np.array([(0, 0), array.shape[:2]]))
            future = self._prefetch_pool.submit(self._cache.get_embedding, array.copy(), view)
            self._prefetch_futures.append(future)

    def _segment_object(
        self, array: np.ndarray, box: np.ndarray | None, points: np.ndarray, spacing: np.ndarray
    ) -> np.ndarray:
        """Segment the object in `box` or, without one, at the first of `points`."""
        mask = np.zeros(array.shape[:2], bool)
        if box is None:
            view = select_context_view(mask.shape, np.array([points[0], points[0] + 1]))
            logits, ious = self._decode_view(array, view, points[:1] + 0.5, [1], None)
            is_large = (logits > 0).mean(axis=(1, 2)) > _MAX_CLICKED_FRACTION
            mask[view.block] = logits[np.argmax(ious - is_large)] > 0
            return select_components(mask, points[:1])
        block, logits = self._compute_logits(array, box, spacing)
        mask[block] = apply_box_priors(array[block], logits, box - get_origin(block))
        return mask & rasterize_box(box, mask.shape)

    def _apply_clicks(
        self,
        array: np.ndarray,
        box: np.ndarray | None,
        points: np.ndarray,
        is_inside: np.ndarray,
        mask: np.ndarray,
        spacing: np.ndarray,
    ) -> np.ndarray:
        """Change the regions of `mask` that disagree with a click, in one pass of the decoder."""
        is_violated = mask[*points.T] != is_inside
        if not is_violated.any():
            return mask
        if box is None and mask.any():
            box, points, is_inside = _complete_prompt(mask, points, is_inside)
        extent = np.vstack([find_box(mask) if box is None else box, points, points + 1])
        extent = extent[2:] if box is None and not mask.any() else extent
        region = np.array([extent.min(axis=0), extent.max(axis=0)])
        if box is not None:
            extent = np.vstack([box, points[is_inside], points[is_inside] + 1])
            box = np.array([extent.min(axis=0), extent.max(axis=0)])
        size = np.sqrt(np.prod(region[1] - region[0]))
        block = select_detail_view(mask.shape, region, spacing).block
        mask_logits = np.full(mask.shape, -_MASK_LOGIT, np.float32)
        distances = compute_signed_distance(mask[block], spacing / np.sqrt(spacing.prod()))
        mask_logits[block] = _MASK_LOGIT * np.clip(distances / (_MASK_RAMP_FRACTION * size), -1, 1)
        _, logits = self._compute_logits(
            array, box, spacing, region=region, clicks=(points, is_inside), mask_logits=mask_logits
        )
        result = mask.copy()
        for point, is_added in zip(points - get_origin(block), is_inside, strict=True):
            if result[block][*point] != is_added:
                result[block] ^= find_clicked_error(array[block], result[block], logits, point)
        if box is not None:
            result &= mask | rasterize_box(box, mask.shape)
        result[*points.T] = is_inside
        return result

    def _compute_logits(
        self,
        array: np.ndarray,
        box: np.ndarray | None,
        spacing: np.ndarray,
        *,
        region: np.ndarray | None = None,
        clicks: tuple[np.ndarray, np.ndarray] | None = None,
        mask_logits: np.ndarray | None = None,
        use_context: bool = True,
    ) -> tuple[Block, np.ndarray]:
        """Return a crop around `region` or `box`, and the mean of SAM's candidate logits in it."""
        region = box if region is None else region
        assert region is not None
        points, is_inside = clicks or (np.empty((0, 2), int), np.empty(0, bool))
        prompt_points = points + 0.5 if box is None else np.vstack([box, points + 0.5])
        point_types = [2, 3] * (box is not None) + is_inside.astype(int).tolist()
        detail = select_detail_view(array.shape[:2], region, spacing)
        logits, scores = self._decode_view(array, detail, prompt_points, point_types, mask_logits)
        if use_context:
            context = select_context_view(array.shape[:2], region)
            context_logits, context_scores = self._decode_view(
                array, context, prompt_points, point_types, mask_logits
            )
            starts = detail.origin - context.origin
            context_logits = context_logits[:, *map(slice, starts, starts + logits.shape[1:])]
            if context_logits.shape == logits.shape:  # A tile may miss an anisotropic crop.
                logits = np.concatenate([logits, context_logits])
                scores = np.concatenate([scores, context_scores])
        if box is not None:
            boxes = [find_box(candidate > 0) + detail.origin for candidate in logits]
            scores = scores + [_compute_box_iou(box, other) for other in boxes]
        scores = scores + 0.3 * ((logits[:, *(points - detail.origin).T] > 0) == is_inside).sum(1)
        return detail.block, np.tensordot(softmax(_SCORE_SHARPNESS * scores), logits, 1)

    def _decode_view(
        self,
        array: np.ndarray,
        view: View,
        points: np.ndarray,
        point_types: list[int],
        mask_logits: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._network.decode_masks(
            self._cache.get_embedding(array, view),
            array[view.block].shape[:2],
            points - view.origin,
            point_types,
            None if mask_logits is None else mask_logits[view.block],
        )


def _complete_prompt(
    mask: np.ndarray, points: np.ndarray, is_inside: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Tie clicks without a box to the object in `mask`, or SAM may select another object.

    They get a box around the mask and the clicks that add. If none adds, one that keeps is added.
    """
    pixels = np.argwhere(mask)
    if is_inside.any():
        added = points[is_inside]
        margins = KDTree(pixels).query(added)[0][:, None] * _CLICK_MARGIN_FACTOR
        extent = np.vstack([find_box(mask), added - margins, added + 1 + margins])
        box = np.array([extent.min(axis=0), extent.max(axis=0)]).clip(0, mask.shape)
        return box, points, is_inside
    depths = ndimage.distance_transform_edt(mask)[mask]
    anchor = pixels[np.argmax(depths * KDTree(points).query(pixels)[0])]
    if not (anchor == points).all(axis=1).any():
        points, is_inside = np.vstack([points, anchor]), np.append(is_inside, True)
    return find_box(mask), points, is_inside


def _compute_box_iou(first: np.ndarray, second: np.ndarray) -> float:
    sides = np.minimum(first[1], second[1]) - np.maximum(first[0], second[0])
    intersection = np.maximum(sides, 0).prod()
    return intersection / (np.ptp(first, 0).prod() + np.ptp(second, 0).prod() - intersection)


def _check_array(array: ArrayLike) -> np.ndarray:
    array = np.asarray(array)
    if array.ndim not in (2, 3) or array.dtype.kind not in "buif" or not array.size:
        raise ValueError(
            "array must be a 2D image of real numbers, with any channels last; got "
            f"{array.dtype} of shape {array.shape}."
        )
    return array


def check_box(box: Sequence[float], shape: tuple[int, ...]) -> np.ndarray:
    """Return a box's start and stop within the array, whichever corners it was drawn from."""
    corners = np.asarray(box, float)
    if corners.shape == (4,) and np.isfinite(corners).all():
        corners = np.sort(corners.reshape(2, 2), axis=0).clip(0, shape)
        if (corners[1] > corners[0]).all():
            return corners
    raise ValueError(
        "box must be (row0, column0, row1, column1), and cover part of the slice of shape "
        f"{shape}; got {box!r}."
    )


def check_points(
    points: ArrayLike | None, point_labels: ArrayLike | None, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the clicks' pixel indices, and whether each lies inside the object."""
    pixels = np.asarray([] if points is None else points, float)
    pixels = pixels if pixels.size else pixels.reshape(0, 2)
    if pixels.shape[1:] != (2,) or not ((pixels >= 0) & (pixels < shape)).all():
        raise ValueError(
            f"points must be (row, column) pairs within the shape {shape}; got {pixels.tolist()}."
        )
    labels = np.ones(len(pixels)) if point_labels is None else np.asarray(point_labels)
    if labels.shape != (len(pixels),) or not np.isin(labels, (0, 1)).all():
        raise ValueError(
            f"point_labels must be 0 or 1 for each of the {len(pixels)} points; got "
            f"{labels.tolist()}."
        )
    return pixels.astype(int), labels.astype(bool)
