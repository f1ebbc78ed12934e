"""Cache the features that one candidate of a search computes, for the other candidates."""

import hashlib
import shutil
import tempfile
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from .._utils.temporary import make_temporary_name, remove_abandoned_directories
from ..core import Image
from ..features import active_feature_cache
from ._cluster import get_active_client

#: The cache space that one byte of the reservation file represents.
_RESERVATION_UNIT_BYTES = 2**14
#: Sampled rows cost far more to compute per byte than whole images, so space is kept for them.
_MAX_DENSE_FRACTION = 0.75


class FeatureCache(NamedTuple):
    """A directory with the same name in each machine's temporary directory."""

    name: str
    max_bytes: int

    @property
    def directory(self) -> Path:
        return Path(tempfile.gettempdir(), self.name)

    def create_directory(self) -> None:
        remove_abandoned_directories(self.directory.parent)
        self.directory.mkdir(mode=0o700, exist_ok=True)  # Features show the patients' anatomy.

    def remove_directory(self) -> bool:
        """Delete the directory, and return whether the cache overflowed."""
        overflowed = (self.directory / "overflowed").exists()
        shutil.rmtree(self.directory, ignore_errors=True)
        return overflowed

    @contextmanager
    def enable_caching(self) -> Iterator[None]:
        """Let the extractors of one fit or prediction use the cache."""
        token = active_feature_cache.set(
            _FeatureStore(self.directory, self.max_bytes) if self.max_bytes else None
        )
        try:
            yield
        finally:
            active_feature_cache.reset(token)


class _FeatureStore:
    """Arrays keyed by a hash of all their inputs, so that no entry can be stale.

    Nothing is evicted: a search reads in cycles, and would evict each entry just before its use.
    """

    def __init__(self, directory: Path, max_bytes: int) -> None:
        self._directory = directory
        self._max_bytes = max_bytes
        self._digests: WeakKeyDictionary[Image, bytes] = WeakKeyDictionary()

    def compute_key(self, image: Image, indices: np.ndarray, columns: list[Any]) -> str:
        if image not in self._digests:  # Once, and not for each of its tiles.
            values = np.ascontiguousarray(image.channels)
            self._digests[image] = hashlib.sha256(values.data).digest()
        layout = image.shape, image.array.dtype.str, image.affine.tolist(), columns
        digest = hashlib.sha256(self._digests[image] + repr(layout).encode())
        digest.update(np.ascontiguousarray(indices).data)
        return digest.hexdigest()

    def load_features(self, key: str) -> np.ndarray | None:
        try:
            return np.load(self._directory / key, mmap_mode="r")
        except FileNotFoundError:
            return None

    def store_features(self, key: str, values: np.ndarray, *, is_dense: bool) -> None:
        temporary_path = self._directory / uuid.uuid4().hex
        # A full disk, or a search that has ended and removed the directory, costs only the entry.
        with suppress(OSError):
            if self._reserve_space(values.nbytes, _MAX_DENSE_FRACTION if is_dense else 1):
                with temporary_path.open("wb") as file:
                    np.save(file, np.ascontiguousarray(values))
                temporary_path.replace(self._directory / key)
            else:
                (self._directory / "overflowed").touch()

    def _reserve_space(self, n_bytes: int, max_fraction: float) -> bool:
        """Reserve space by appending to a file, which needs no lock between processes."""
        units = n_bytes // _RESERVATION_UNIT_BYTES + 2
        with (self._directory / "reservations").open("ab", buffering=0) as reservation_file:
            used = reservation_file.tell()
            half_of_disk = (
                shutil.disk_usage(self._directory).free + used * _RESERVATION_UNIT_BYTES
            ) / 2
            capacity = max_fraction * min(self._max_bytes, half_of_disk) / _RESERVATION_UNIT_BYTES
            if used + units > capacity:
                return False
            reservation_file.write(bytes(units))
            return reservation_file.tell() <= capacity


@contextmanager
def create_temporary_cache(gigabytes: float) -> Iterator[FeatureCache]:
    """Create a cache on this machine and on the cluster's, and remove it afterwards."""
    cache = FeatureCache(make_temporary_name("sksegment-features"), int(gigabytes * 1e9))
    client = get_active_client()

    def run_on_all_hosts(action: Callable[[], Any]) -> list[Any]:
        results = [action()]
        if client is not None and client.status == "running":
            results += client.run(action, on_error="ignore").values()
        return results

    try:
        run_on_all_hosts(cache.create_directory)
        yield cache
    finally:
        overflowed = any(run_on_all_hosts(cache.remove_directory))
    if overflowed:
        warnings.warn(
            f"The features exceeded the cache ({gigabytes:g} GB, or half the free space in the "
            "temporary directory), so some were computed for each candidate. The scores are the "
            "same. Raise cache_size (--cache-size), or point TMPDIR at a larger disk.",
            stacklevel=4,
        )
