"""Record which files `predict_files` wrote, and from which model, options and scan."""

import hashlib
import json
import pickle
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import joblib

from .. import io

JOURNAL_NAME = ".sksegment-resume"


def _hash_files(files: Iterable[Path], *context: object) -> str:
    hasher = hashlib.sha256(ascii(context).encode())
    for file in files:
        with file.open("rb") as stream:
            hasher.update(hashlib.file_digest(stream, "sha256").digest())
    return hasher.hexdigest()


def compute_config_hash(model: object, *options: object) -> str:
    """Hash the model (a file or a segmenter), the options and the package version."""
    if isinstance(model, Path):
        return _hash_files([model], version("sksegment"), options)
    try:
        return _hash_files([], joblib.hash(model), version("sksegment"), options)
    except pickle.PicklingError, TypeError, AttributeError:
        return uuid.uuid4().hex  # An unhashable model must match no previous output.


def compute_content_hash(source: io.Source, config_hash: str = "") -> str:
    """Hash `config_hash` and the files of `source`; mtime and size could miss a replaced file."""
    try:
        return _hash_files(io.source_files(source), config_hash)
    except OSError:
        return uuid.uuid4().hex  # An unreadable file matches nothing; its reader reports the error.


class OutputRecord(NamedTuple):
    """The state in which one file was written. The default matches no content."""

    content_hash: str = ""
    #: The scan's `compute_content_hash`, with the hash of the model and the options.
    job_hash: str = ""
    #: The names of the checks that were enabled.
    checks: Collection[str] = ()


class Journal:
    """A hidden file with a line of JSON for each output. A file's last line supersedes the others.

    A line that an interruption truncated is skipped.
    """

    def __init__(self, directory: Path) -> None:
        self.path = directory / JOURNAL_NAME
        self._records: dict[Path, dict[str, OutputRecord]] = defaultdict(dict)
        self._table_cases: dict[str, list[str]] = {}
        for line in self.path.read_bytes().splitlines() if self.path.is_file() else []:
            with suppress(ValueError, TypeError):
                self._apply_entry(json.loads(line))

    def get_record(self, output: Path) -> OutputRecord | None:
        """Return the latest record of `output`, or None if it was never written."""
        return self._records[output.parent].get(output.name)

    def list_outputs(self, directory: Path) -> list[Path]:
        """List the recorded files of `directory`."""
        return [directory / name for name in self._records[directory]]

    def record_output(self, output: Path, record: OutputRecord) -> None:
        """Append `record` for `output`."""
        self._append_entry(["output", output.relative_to(self.path.parent).as_posix(), *record])

    def record_table(self, table: Path, cases: Iterable[str]) -> None:
        """Record the content of a table of measurements, and its cases."""
        self._append_entry(["table", compute_content_hash(table), list(cases)])

    def can_replace_table(self, table: Path, cases: Collection[str]) -> bool:
        """Return whether `table` is a recorded one, unchanged, with no case outside `cases`."""
        recorded_cases = self._table_cases.get(compute_content_hash(table))
        return recorded_cases is not None and all(case in cases for case in recorded_cases)

    def _append_entry(self, entry: list[object]) -> None:
        with self.path.open("a", encoding="ascii") as file:
            file.write("\n" + json.dumps(entry))
        self._apply_entry(entry)

    def _apply_entry(self, entry: Any) -> None:
        match entry:
            case ["output", str(name), *fields]:
                output = self.path.parent / name
                self._records[output.parent][output.name] = OutputRecord(*fields)
            case ["table", str(content_hash), list(cases)]:
                self._table_cases[content_hash] = cases
