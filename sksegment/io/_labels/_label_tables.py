"""The tables in which labelling tools name a label map's values."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from xml.etree.ElementTree import fromstring

from sksegment.core import Image, Segmentation, StructureInfo

from .._csv import read_csv, read_text
from .._format import known_suffixes, split_name
from .._label_values import LISTS_ONLY_DRAWN
from .._limits import MAX_CLASSES
from .._structure_names import parse_placeholder_value

_Entries = Iterable[tuple[int, StructureInfo]]

_ITK_SNAP_SIGNATURE = b"itk-snap label description file"
_COLOR = r"\s+(?P<red>\d+)\s+(?P<green>\d+)\s+(?P<blue>\d+)"
_ITK_SNAP_ROW = re.compile(rf'(?P<value>\d+){_COLOR}(\s+\S+){{3}}\s+"(?P<name>.*)"')
_SLICER_ROW = re.compile(rf"(?P<value>\d+)\s+(?P<name>\S+){_COLOR}\s+\d+")


def apply_label_table(mask: Segmentation, path: Path) -> Segmentation:
    """Name the values of the label map at `path`, if its header or a file beside it has a table."""
    labelme_table = path.with_name("label_names.txt")
    is_labelme = path.stem == "label" and labelme_table.is_file()
    entries: _Entries
    if is_labelme:
        entries = enumerate(map(StructureInfo, read_text(labelme_table).splitlines()))
    else:
        entries = list(_read_nifti_extension(mask)) or _read_adjacent_table(path.absolute())
    infos = {
        value: info
        for value, info in entries
        if value and info.name and parse_placeholder_value(info.name) is None
    }
    if not (infos or is_labelme):
        return mask
    if len(infos) > MAX_CLASSES:
        infos = {value: infos[value] for value in mask.values if value in infos}
    # Structures are matched by name, which would merge two values of one name.
    name_counts = Counter(info.name for info in infos.values())
    for value, info in infos.items():
        if name_counts[info.name] > 1:
            infos[value] = StructureInfo(f"{info.name} {value}", info.color)
    named = mask.replace(structures=infos)
    named.header[LISTS_ONLY_DRAWN] = True
    return named


def _read_nifti_extension(mask: Image) -> Iterator[tuple[int, StructureInfo]]:
    """Read the XML table that Connectome Workbench and TotalSegmentator write."""
    for extension in getattr(mask.header.get("nifti"), "extensions", ()):
        if b"<LabelTable" not in extension.content:
            continue
        try:
            for label in fromstring(extension.content.strip(b"\0 \r\n")).iter("Label"):
                key = label.get("Key") or label.attrib["Index"]
                levels = [label.get(channel) for channel in ("Red", "Green", "Blue")]
                color = tuple(round(255 * min(float(level), 1)) for level in filter(None, levels))
                yield int(key), StructureInfo((label.text or "").strip(), color or None)
        except (SyntaxError, KeyError, ValueError) as error:
            raise ValueError(
                f"{mask.title} has a damaged label table in its header ({error}); export it again."
            ) from error


def _read_adjacent_table(path: Path) -> _Entries:
    stem = split_name(path, known_suffixes())[0]
    if stem.endswith("_dseg") and (table := _find_bids_table(path, stem)):
        return _read_bids_table(table)
    directories = path.parents[: 2 if path.parent.name.startswith("labels") else 1]
    for directory in directories:
        tables = _list_color_tables(directory, directory.stat().st_mtime_ns)
        tables = [table for table in tables if table.stem == stem] or tables
        if contents := [dict(_read_color_table(table)) for table in tables]:
            if any(content != contents[0] for content in contents):
                raise ValueError(
                    f"{path} could be named by {tables[0].name} or by other label tables in "
                    f"{directory}, which differ; keep one, or name each after its mask."
                )
            return contents[0].items()
    return ()


def _find_bids_table(path: Path, stem: str) -> Path | None:
    """Find the mask's own table, or the one that it inherits from a directory of its data set."""
    subject = stem.partition("_")[0]
    depth = next((i + 1 for i, parent in enumerate(path.parents) if parent.name == subject), 0)
    inherited = [directory / "dseg.tsv" for directory in path.parents[: depth + 1]]
    return next(filter(Path.is_file, [path.with_name(f"{stem}.tsv"), *inherited]), None)


def _read_bids_table(path: Path) -> _Entries:
    header, *rows = read_csv(path) or [[]]
    try:
        records = [dict(zip(header, row, strict=False)) for row in rows]
        return [(int(record["index"]), StructureInfo(record["name"])) for record in records]
    except (KeyError, ValueError) as error:
        raise ValueError(
            f"{path} must have an integer index and a name in each row; fix or remove it."
        ) from error


@lru_cache(maxsize=4)
def _list_color_tables(directory: Path, modification_time: int) -> list[Path]:
    """List ITK-SNAP's and 3D Slicer's tables. `modification_time` only invalidates the cache."""
    return [
        path
        for path in sorted(directory.iterdir())
        if not path.name.startswith(".") and (path.suffix == ".ctbl" or _is_itk_snap_table(path))
    ]


def _is_itk_snap_table(path: Path) -> bool:
    if path.suffix.lower() not in (".txt", ".label") or not path.is_file():
        return False
    with path.open("rb") as file:
        return _ITK_SNAP_SIGNATURE in file.read(256).lower()


def _read_color_table(path: Path) -> Iterator[tuple[int, StructureInfo]]:
    row_pattern = _SLICER_ROW if path.suffix == ".ctbl" else _ITK_SNAP_ROW
    for line in map(str.strip, read_text(path).splitlines()):
        if row := row_pattern.fullmatch(line):
            color = tuple(min(int(level), 255) for level in row.group("red", "green", "blue"))
            yield int(row["value"]), StructureInfo(row["name"], color)
        elif line and not line.startswith("#"):
            raise ValueError(f"{path} has the invalid row {line[:80]!r}; fix or remove the file.")
