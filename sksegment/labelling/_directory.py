"""The directory in which a labelling session saves its labels."""

import json
import os
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from sksegment import plugins
from sksegment.core import Image, TimeSeries, count_values
from sksegment.core._time_series import get_frames
from sksegment.io import (
    atomic_write,
    check_writable,
    first_path,
    known_suffixes,
    mask_path,
    read_dataset_labels,
    read_labels,
    split_name,
    write_image,
)
from sksegment.io._frame_axis import get_frame
from sksegment.io._labels._dataset import LABELLING_KEY
from sksegment.io._labels._provenance import PREDICTED, PROMPTED, get_provenance_path

from ._labels import BACKGROUND, CaseLabels, compute_provenance

_DESCRIPTION = "Labels from sksegment label. The masks in .accepted mark the model-labelled voxels."
_VERSION = 2


class LabelFolder:
    """A label directory that also records which voxels are model-labelled.

    It holds a label map for each started case, a ``dataset.json`` with the structures' names and
    the value of unknown voxels, and in ``.accepted`` the masks of accepted predictions.

    Parameters
    ----------
    path : path-like
        A directory that this class wrote, or a new or empty one. Other labels are never
        overwritten.
    structures : mapping of int to str, optional
        Names by value, for structures that the directory must define.

    Attributes
    ----------
    path : Path
        The directory.
    unknown : int
        The value of voxels that have no label.

    Raises
    ------
    FileExistsError
        If `path` contains files that this class did not write.
    ValueError
        If `structures` has an invalid name or value, or conflicts with the directory's, or if a
        newer version wrote the directory.
    """

    def __init__(
        self, path: str | os.PathLike[str], structures: Mapping[int, str] | None = None
    ) -> None:
        self.path = Path(path)
        self._metadata_path = self.path / "dataset.json"
        structures = structures or {}
        check_writable(self._metadata_path)
        if any(self.path.glob("[!.]*")):
            self.unknown = self._read_unknown_value()
            structures = self._merge_structures(structures)
        else:
            self.unknown = int(np.iinfo(np.min_scalar_type(max(structures, default=0) + 1)).max)
        self._save_structures({v: name or f"Label {v}" for v, name in structures.items()})

    @property
    def model_path(self) -> Path:
        """The path of the model that is trained on these labels."""
        return self.path / "trained.model"

    @property
    def structures(self) -> dict[int, str]:
        """The structures' names by value."""
        return read_dataset_labels(self.path).names

    def add_structure(self, name: str) -> int:
        """Add a structure.

        Parameters
        ----------
        name : str
            Its name.

        Returns
        -------
        int
            Its value, the lowest that is unused.

        Raises
        ------
        ValueError
            If `name` is empty, numeric or already in use, or no value is unused.
        """
        structures = self.structures
        value = next(value for value in count(1) if value not in structures)
        self._save_structures({**structures, value: name.strip()})
        return value

    def rename_structure(self, value: int, name: str) -> None:
        """Rename a structure.

        Parameters
        ----------
        value : int
            Its value.
        name : str
            The new name.

        Raises
        ------
        ValueError
            If `name` is empty, numeric or already in use.
        """
        self._save_structures({**self.structures, value: name.strip()})

    def file(self, case: str, source: Any) -> Path:
        """Return the path of a case's label map, which need not exist.

        Parameters
        ----------
        case : str
            The case's name.
        source : object
            Its scan, as returned by `find_cases`.

        Returns
        -------
        Path
            One file, in the format of the scan's masks; NIfTI for DICOM and for directories.
        """
        suffixes = known_suffixes()
        format = "nifti"
        # DICOM cannot hold unknown voxels, and only a single file can be replaced atomically.
        scan = first_path(source)
        if scan.is_file() and suffixes.get(split_name(scan, suffixes)[1], "dicom") != "dicom":
            format = suffixes[split_name(mask_path(source, self.path, name=case), suffixes)[1]]
        return self.path / (case + plugins.load("formats", format).suffixes[0])

    def read(self, file: Path, scan: Image, series: TimeSeries | None = None) -> CaseLabels:
        """Read a case's labels.

        Parameters
        ----------
        file : Path
            The path that the method `file` returns. If it does not exist, every voxel is unknown.
        scan : Image
            The scan, or one frame of it.
        series : TimeSeries, optional
            The time series, if `scan` is one of its frames.

        Returns
        -------
        CaseLabels
            The labels, on the scan's grid.

        Raises
        ------
        ValueError
            If the file has a value that the directory does not define.
        """
        blank = np.full(scan.shape, self.unknown, dtype=np.min_scalar_type(self.unknown))
        if not file.exists():
            return CaseLabels(blank, blank, self.unknown)
        stored = _read_values(file, scan, series)
        self.check_values(stored, str(file))
        values = stored.astype(blank.dtype, order="C")
        provenance_path = get_provenance_path(file)
        if not provenance_path.exists():
            return CaseLabels(values, blank, self.unknown)
        provenance = np.ascontiguousarray(_read_values(provenance_path, scan, series))
        painted = np.where(provenance, blank, values)
        accepted = np.where(provenance, values, blank)
        return CaseLabels(painted, accepted, self.unknown, provenance == PROMPTED)

    def write(
        self,
        file: Path,
        scan: Image,
        labels: CaseLabels,
        previous: CaseLabels,
        series: TimeSeries | None = None,
    ) -> None:
        """Save a case's labels, in an order that never leaves accepted voxels marked as painted.

        Parameters
        ----------
        file : Path
            The path that the method `file` returns. It is removed if no voxel has a label.
        scan : Image
            The scan, or one frame of it.
        labels : CaseLabels
            The labels to save.
        previous : CaseLabels
            The labels that the file currently holds.
        series : TimeSeries, optional
            The time series, if `scan` is one of its frames. The other frames keep their labels.
        """
        provenance_path = get_provenance_path(file)
        old, new = compute_provenance(previous), compute_provenance(labels)
        # This holds for both label maps, whichever an interruption leaves.
        union = np.maximum(old, new)
        np.putmask(union, (old == PREDICTED) | (new == PREDICTED), PREDICTED)
        if not file.exists():
            provenance_path.unlink(missing_ok=True)
        if not np.array_equal(union, old):
            _write_or_remove(provenance_path, scan, series, union, empty=0)
        _write_or_remove(file, scan, series, labels.values, empty=self.unknown)
        if not np.array_equal(union, new):
            _write_or_remove(provenance_path, scan, series, new, empty=0)

    def check_values(self, values: np.ndarray, title: str) -> None:
        """Check that all values are a structure's, the background or `unknown`.

        Parameters
        ----------
        values : ndarray of int
            The values.
        title : str
            The name of `values` in the error message.

        Raises
        ------
        ValueError
            If any other value occurs.
        """
        undefined_values = set(count_values(values)) - {BACKGROUND, self.unknown, *self.structures}
        if undefined_values:
            raise ValueError(
                f"{title} has the value {min(undefined_values)}, which {self._metadata_path} "
                "does not define; add a structure for it."
            )

    def _read_unknown_value(self) -> int:
        """Read the value of unknown voxels; reject a directory that this class did not write."""
        unknown = read_dataset_labels(self.path).ignore_label
        path = self._metadata_path
        version = json.loads(path.read_bytes()).get(LABELLING_KEY) if path.exists() else None
        if unknown is None or not isinstance(version, int):
            raise FileExistsError(
                f"{self.path} contains files that no labelling session wrote, and they are "
                "never overwritten; choose a new directory, and copy labels into it with --import."
            )
        if version > _VERSION:
            raise ValueError(
                f"{self.path} has label format {version}, and this version reads formats up to "
                f"{_VERSION}; upgrade sksegment."
            )
        return unknown

    def _merge_structures(self, structures: Mapping[int, str]) -> dict[int, str]:
        existing = self.structures
        for value, name in structures.items():
            if name and existing.get(value, name) != name:
                raise ValueError(
                    f"The value {value} is {existing[value]!r} in {self._metadata_path}, so it "
                    f"cannot be {name!r} too; choose a new directory, or rename the structure."
                )
        return {**structures, **existing}

    def _save_structures(self, structures: Mapping[int, str]) -> None:
        values = {"background": BACKGROUND}
        for value, name in sorted(structures.items()):
            used_names = {other.casefold() for other in (*values, "ignore")}
            if not name or name.casefold() in used_names or name.isdecimal():
                raise ValueError(
                    f"The structure name {name!r} is empty, numeric or already in use; "
                    "choose another."
                )
            if not BACKGROUND < value < self.unknown:
                raise ValueError(
                    f"The structures of {self.path} must have values from 1 to {self.unknown - 1}; "
                    f"got {value} for {name!r}. Choose a new directory."
                )
            values[name] = value
        metadata = {
            "description": _DESCRIPTION,
            "labels": {**values, "ignore": self.unknown},
            "partly_labelled": True,
            LABELLING_KEY: _VERSION,
        }
        with atomic_write(self._metadata_path) as temporary_path:
            temporary_path.write_text(
                json.dumps(metadata, indent=2, ensure_ascii=False), encoding="utf-8"
            )


def get_file_fingerprint(file: Path) -> tuple[int, ...]:
    """Return a file's mtime, inode and size; an empty tuple if it does not exist."""
    if not file.exists():
        return ()
    status = file.stat()
    return status.st_mtime_ns, status.st_ino, status.st_size


def get_buffer_directory(directory: LabelFolder, case: str) -> Path:
    """Return the directory with a file for each of a case's frames that has an edit buffer."""
    return directory.path / ".unaccepted" / case


def get_done_path(directory: LabelFolder, case: str) -> Path:
    """Return the path of the file that marks a case as done, and holds its structures' sizes."""
    return directory.path / ".done" / f"{case}.json"


def _read_values(file: Path, scan: Image, series: TimeSeries | None) -> np.ndarray:
    return get_frame(read_labels(file, series or scan), scan.frame).array


def _write_or_remove(
    file: Path, scan: Image, series: TimeSeries | None, values: np.ndarray, empty: int
) -> None:
    """Write the values of `scan`, or remove the file if it would hold only `empty`."""
    arrays = [np.full_like(values, empty)] * len(series) if series else [values]
    if series and file.exists():
        masks = get_frames(read_labels(file, series))
        arrays = [mask.array.astype(values.dtype, copy=False) for mask in masks]
    arrays[scan.frame or 0] = values
    if all((array == empty).all() for array in arrays):
        file.unlink(missing_ok=True)
    elif series:
        write_image(TimeSeries(map(scan.with_array, arrays), series.times), file)
    else:
        write_image(scan.with_array(values), file)
