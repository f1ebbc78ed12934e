"""Crops of a slice as SAM sees them, and a cache of their embeddings."""

import hashlib
import math
import threading
from collections import OrderedDict
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from ._blocks import Block, get_origin

#: Multiples of 224 fill the encoder's attention windows exactly; other sizes are padded.
_DETAIL_INPUT_SIZE = 224
_CONTEXT_INPUT_SIZE = 448
#: The sides of the two crops, in multiples of the box's longer side.
_DETAIL_CROP_FACTOR = 2.1
_CONTEXT_CROP_FACTOR = 8
_MIN_DETAIL_PIXELS = 32
_MIN_CONTEXT_PIXELS = 640
_CLIPPED_PERCENTILE = 0.5
_MAX_CACHE_BYTES = 2**28


class View(NamedTuple):
    """A crop of a slice, and the size to which it is resized for the encoder."""

    block: Block
    input_size: int

    @property
    def origin(self) -> np.ndarray:
        """The crop's first row and column."""
        return get_origin(self.block)


def select_detail_view(shape: tuple[int, ...], box: np.ndarray, spacing: np.ndarray) -> View:
    """Return a square crop around a box. It snaps to a grid, so that similar boxes share it."""
    length = max(_DETAIL_CROP_FACTOR * np.max((box[1] - box[0]) * spacing), 1e-6)
    sizes = np.maximum(length / spacing, _MIN_DETAIL_PIXELS)
    sizes = 2 ** (np.ceil(4 * np.log2(sizes)) / 4)
    return View(_compute_crop(shape, box, sizes, sizes / 8), _DETAIL_INPUT_SIZE)


def select_context_view(shape: tuple[int, ...], box: np.ndarray) -> View:
    """Return the whole slice or, in a large image, a tile around a box."""
    factor = _CONTEXT_CROP_FACTOR * np.max(box[1] - box[0]) / _MIN_CONTEXT_PIXELS
    sizes = np.full(2, _MIN_CONTEXT_PIXELS * 2 ** math.ceil(math.log2(max(factor, 1))))
    return View(_compute_crop(shape, box, sizes, sizes / 2), _CONTEXT_INPUT_SIZE)


def _compute_crop(
    shape: tuple[int, ...], box: np.ndarray, sizes: np.ndarray, steps: np.ndarray
) -> Block:
    sizes = np.minimum(sizes, shape).astype(int)
    centers = np.round(box.mean(axis=0) / steps) * steps
    starts = np.clip(centers - sizes / 2, 0, shape - sizes).astype(int)
    return tuple(map(slice, starts.tolist(), (starts + sizes).tolist()))


def convert_to_rgb(pixels: np.ndarray) -> np.ndarray:
    """Scale the first three channels of a crop from 0 to 1. Non-finite values become 0."""
    channels = np.atleast_3d(pixels)[..., :3].astype(np.float32)
    for channel in np.moveaxis(channels, -1, 0):
        is_finite = np.isfinite(channel)
        values = channel[is_finite] if is_finite.any() else np.zeros(1)
        low, high = np.percentile(values, [_CLIPPED_PERCENTILE, 100 - _CLIPPED_PERCENTILE])
        if low == high:
            low, high = values.min(), values.max()
        channel[...] = np.where(is_finite, (channel - low) / (high - low or 1), 0).clip(0, 1)
    return channels[..., np.arange(3) % channels.shape[-1]]


class EmbeddingCache:
    """Computes each crop's embedding once, keyed by its content. Thread-safe."""

    def __init__(self, network: Any) -> None:
        self._network = network
        self._lock = threading.Lock()
        self._futures: OrderedDict[tuple[Any, ...], Future[Any]] = OrderedDict()

    def get_embedding(self, array: np.ndarray, view: View) -> Any:
        """Return a view's embedding; wait for it if another thread is computing it."""
        pixels = np.ascontiguousarray(array[view.block])
        key = (view.input_size, pixels.shape, pixels.dtype, hashlib.sha256(pixels.data).digest())
        new_future: Future[Any] = Future()
        with self._lock:
            future = self._futures.setdefault(key, new_future)
            self._futures.move_to_end(key)
            # An embedding has 16 bytes for each pixel of the input.
            while sum(16 * size**2 for size, *_ in self._futures) > _MAX_CACHE_BYTES:
                self._futures.popitem(last=False)
        if future is new_future:
            try:
                future.set_result(
                    self._network.encode_image(convert_to_rgb(pixels), view.input_size)
                )
            except BaseException as error:
                with self._lock:
                    self._futures.pop(key, None)
                future.set_exception(error)
        return future.result()
