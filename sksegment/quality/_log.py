"""Store the quality estimates of predicted masks in their directory."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ._measurements import StructureQuality


class LoggedCase(NamedTuple):
    """One case's record in a `QualityLog`.

    Attributes
    ----------
    structures : list of StructureQuality
        Its predicted structures.
    model : Path or None
        The model file that predicted them, if it was a file.
    """

    structures: list[StructureQuality]
    model: Path | None


class QualityLog:
    """A hidden file in a directory of predicted masks, from which the report reads their quality.

    Parameters
    ----------
    folder : path-like
        The directory.

    Attributes
    ----------
    path : Path
        The file, which has a line of JSON for each prediction.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.path = Path(folder, ".sksegment-quality")

    def add(
        self,
        case: str,
        structures: Iterable[StructureQuality],
        model: str | os.PathLike[str] | None = None,
    ) -> None:
        """Append one prediction's record, which supersedes the case's previous ones.

        Parameters
        ----------
        case : str
            The case's name.
        structures : iterable of StructureQuality
            Its structures.
        model : path-like, optional
            The model file.
        """
        model_path = None if model is None else str(Path(model).resolve())
        with self.path.open("a", encoding="ascii") as file:
            file.write("\n" + json.dumps([case, list(structures), model_path]))

    def read(self) -> dict[str, LoggedCase]:
        """Return each case's latest record.

        Returns
        -------
        dict of str to LoggedCase
            The records by case; empty if the file does not exist.
        """
        cases = {}
        for line in self.path.read_bytes().splitlines() if self.path.is_file() else []:
            try:
                case, rows, model = json.loads(line)
                structures = [
                    StructureQuality(int(label), name, float(size), unit, tuple(means), *assessment)
                    for label, name, size, unit, means, *assessment in rows
                ]
                cases[case] = LoggedCase(structures, model and Path(model))
            except ValueError, TypeError:
                continue  # An interrupted write truncated the line.
        return cases
