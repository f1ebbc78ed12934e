"""The output directory of a batch: each case's output paths, and their writing."""

import shutil
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path

from .. import io
from ..core import Image
from ..io._frame_axis import get_frame
from ..quality import QualityLog
from ..segmenter import BaseSegmenter
from ._jobs import JobResult
from ._journal import Journal, OutputRecord, compute_content_hash


class OutputDirectory:
    """Names and writes the output files of a batch."""

    def __init__(
        self,
        directory: Path,
        cases: Mapping[str, io.Source],
        segmenter: BaseSegmenter,
        *,
        format: str | None,
        probabilities: bool,
        append: bool | Path,
        model_file: Path | None,
    ) -> None:
        _check_directory(directory)
        self.directory = directory
        self.journal = Journal(directory)
        self.log = QualityLog(directory)
        self.cases = cases
        self._format = format
        self._append = append
        self._model_file = model_file
        self._overlapping = bool(segmenter.overlapping_)
        names = {v: segmenter.label_names_.get(v, "") for v in segmenter.classes_[1:].tolist()}
        self._masks = {n: io.mask_path(s, directory, format, name=n) for n, s in cases.items()}
        self._probabilities = {
            name: io.probabilities_path(source, directory, format, name=name)
            for name, source in cases.items()
            if probabilities
        }
        #: Each case's files, in the order in which they are written.
        self.files: dict[str, list[Path]] = {}
        for name, mask in self._masks.items():
            masks = io.label_paths(mask, names, format) if self._overlapping else [mask]
            self.files[name] = [self._probabilities[name], *masks] if probabilities else masks
        #: Each case's probability files that this batch does not write.
        self.previous_probabilities = self._find_previous_probabilities()

    @property
    def all_files(self) -> list[Path]:
        return [file for files in self.files.values() for file in files]

    def get_mask_path(self, case: str) -> Path:
        """Return the path of a case's mask: a file, or a directory with a file per structure."""
        last = self.files[case][-1]
        return last if last.parent == self.directory else last.parent

    def list_mask_files(self, case: str) -> list[Path]:
        """List a case's mask files, with those that a model with other structures wrote."""
        mask_path = self.get_mask_path(case)
        files = [file for file in self.files[case] if file != self._probabilities.get(case)]
        return [*files, *self.journal.list_outputs(mask_path)]

    def write_case(self, case: str, result: JobResult, stale_files: Iterable[Path]) -> None:
        """Write one case's files, and record them in the journal."""
        fingerprints = {file: _get_file_fingerprint(file) for file in self.files[case]}
        try:
            self._write_files(case, result, stale_files)
            self._record_outputs(case, result, self.files[case])
        except KeyboardInterrupt:
            # Record every file that was written, or the next run would take it for an edited one.
            changed = [
                file
                for file, before in fingerprints.items()
                if _get_file_fingerprint(file) != before
            ]
            self._record_outputs(case, result, changed)
            raise

    def _write_files(self, case: str, result: JobResult, stale_files: Iterable[Path]) -> None:
        mask, probabilities, _ = result.prediction
        structure_set = self._find_structure_set(case, get_frame(mask, 0))
        for path in stale_files:
            _remove_output(path)
        if probabilities is not None:
            io.write_image(probabilities, self._probabilities[case])
        io.write_labels(
            mask,
            self._masks[case],
            format=self._format,
            overlapping=self._overlapping,
            append_to=structure_set,
        )

    def _record_outputs(self, case: str, result: JobResult, files: list[Path]) -> None:
        rows = result.prediction.quality
        if self.files[case][-1] in files and (rows or self.log.path.exists()):
            self.log.add(case, rows, self._model_file)
        for file in files:
            record = OutputRecord(compute_content_hash(file), result.job_hash, result.checks)
            self.journal.record_output(file, record)

    def _find_structure_set(self, case: str, mask: Image) -> Path | None:
        if self._append is False:
            return None
        path = io.find_structure_set(mask, None if self._append is True else self._append)
        if path is None:
            message = f"{case} has no structure set to append to, so a new one is created."
            warnings.warn(message, stacklevel=2)
        return path

    def _find_previous_probabilities(self) -> dict[str, list[Path]]:
        suffixes = io.known_suffixes()
        files_by_case: dict[str, list[Path]] = {}
        for file in sorted(self.directory.glob("*_probabilities.*")):
            stem, suffix = io.split_name(file, suffixes)
            case = stem.removesuffix("_probabilities")
            if suffix and case != stem and file != self._probabilities.get(case):
                files_by_case.setdefault(case, []).append(file)
        return files_by_case


def _check_directory(directory: Path) -> None:
    is_named_as_image = bool(io.split_name(directory, io.known_suffixes())[1])
    if not directory.is_dir() and (is_named_as_image or directory.exists()):
        raise NotADirectoryError(
            f"{directory} is a file name; pass an output directory. Masks take their scans' names."
        )


def _get_file_fingerprint(file: Path) -> tuple[int, int] | None:
    if not file.exists():
        return None
    status = file.stat()
    return status.st_ino, status.st_mtime_ns


def _remove_output(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
        return
    for file in io.source_files(path):
        if file.parent == path.parent:  # A header may refer to a data file elsewhere.
            file.unlink(missing_ok=True)
