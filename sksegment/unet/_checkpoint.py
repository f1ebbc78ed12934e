"""Save a training run's state at intervals, so that it can resume after being killed."""

import os
import time
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from sksegment.io import atomic_write

_INTERVAL_SECONDS = 10

#: Named groups of named arrays.
type TrainingState = dict[str, dict[str, np.ndarray]]


class Checkpoint:
    """A file of arrays that belongs to the run with this `fingerprint`."""

    def __init__(self, path: str | os.PathLike, fingerprint: str) -> None:
        self.path = Path(path)
        self._fingerprint = fingerprint
        self._last_save_time = time.monotonic()

    @property
    def is_due(self) -> bool:
        """Whether it is time to save again."""
        return time.monotonic() - self._last_save_time >= _INTERVAL_SECONDS

    def save_state(self, state: Mapping[str, Mapping[str, np.ndarray]]) -> None:
        """Replace the file atomically."""
        arrays = {f"{group}/{name}": x for group in state for name, x in state[group].items()}
        with atomic_write(self.path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, allow_pickle=False, fingerprint=self._fingerprint, **arrays)
        self._last_save_time = time.monotonic()

    def load_state(self) -> TrainingState:
        """Return the saved state; it is empty if there is no file."""
        if not self.path.exists():
            return {}
        try:
            with zipfile.ZipFile(self.path), np.load(self.path) as archive:
                arrays = dict(archive)
            fingerprint = arrays.pop("fingerprint")
        except (zipfile.BadZipFile, KeyError, ValueError) as error:
            raise ValueError(
                f"checkpoint={str(self.path)!r} is not a readable training checkpoint. Delete it, "
                "or pass another path."
            ) from error
        if fingerprint != self._fingerprint:
            raise ValueError(
                f"The checkpoint {self.path} belongs to a run with other scans, labels, parameters "
                "or random_state. Repeat that run's inputs, or delete the file to start again."
            )
        state: TrainingState = {}
        for key, values in arrays.items():
            group, name = key.split("/", 1)
            state.setdefault(group, {})[name] = values
        return state
