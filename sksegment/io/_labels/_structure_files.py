"""A directory with a mask for each structure, as TotalSegmentator writes it."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from sksegment.core import StructureInfo

from .._format import known_suffixes, split_name, wrap_read_errors
from .._formats._dicom._files import iter_dicom_files

#: Lists the masks that were written, with the metadata that file names cannot hold.
MANIFEST = "structures.json"


def list_structure_files(directory: Path) -> dict[str, Path]:
    """List a directory's masks, each a file or a DICOM image series, by their stems."""
    suffixes = known_suffixes()
    files: dict[str, Path] = {}
    for file in sorted(directory.iterdir()):
        stem, suffix = split_name(file, suffixes)
        is_mask = suffix or (file.is_dir() and any(iter_dicom_files(file)))
        if is_mask and not stem.startswith(".") and files.setdefault(stem, file) != file:
            raise ValueError(f"{files[stem]} and {file} are masks of one structure; keep one.")
    return files


def make_file_names(names: Mapping[int, str], suffix: str) -> dict[int, str]:
    """Name each structure's file so that it is valid and unique on any file system."""
    files: dict[int, str] = {}
    for value, name in names.items():
        stem = re.sub(r'^[. ]|[. ]$|[<>:"/\\|?*\x00-\x1f]', "_", name[:60] or f"Label {value}")
        while (stem + suffix).casefold() in map(str.casefold, files.values()):
            stem += f"_{value}"
        files[value] = stem + suffix
    return files


def read_manifest(directory: Path) -> dict[str, tuple[int, StructureInfo]]:
    """Return the value and description of each file in a directory's manifest, by file name."""
    if not (directory / MANIFEST).is_file():
        return {}
    with wrap_read_errors(directory / MANIFEST):
        content = json.loads((directory / MANIFEST).read_bytes())
        entries = content.get("sksegment", []) if isinstance(content, dict) else []
        return {
            str(entry["file"]): (int(entry["value"]), StructureInfo(**entry["structure"]))
            for entry in entries
        }


def write_manifest(
    path: Path, files: Mapping[int, str], structures: Mapping[int, StructureInfo]
) -> None:
    """Write what `read_manifest` reads."""
    entries = [
        {"file": file, "value": value, "structure": asdict(structures[value])}
        for value, file in files.items()
    ]
    path.write_text(json.dumps({"sksegment": entries}, indent=1), encoding="utf-8")
