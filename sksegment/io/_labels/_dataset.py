"""The ``dataset.json`` of a Decathlon or nnU-Net data set."""

import json
import os
import re
import warnings
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sksegment.core import Segmentation

#: The key that marks the ``dataset.json`` of a labelling session.
LABELLING_KEY = "sksegment_label"


class DatasetLabels(NamedTuple):
    """The label definitions in a ``dataset.json``.

    Attributes
    ----------
    names : dict of int to str
        The structures' names by value.
    ignore_label : int or None
        The value of voxels that were not annotated.
    regions : dict of int to list of int
        For nnU-Net's regions, the stored values that make up each structure. Otherwise empty.
    """

    names: dict[int, str]
    ignore_label: int | None
    regions: dict[int, list[int]]


def read_dataset_labels(path: str | os.PathLike[str]) -> DatasetLabels:
    """Read the ``dataset.json`` in a directory of masks, or beside one named ``labels*``.

    Parameters
    ----------
    path : path-like
        A mask, or its directory.

    Returns
    -------
    DatasetLabels
        The names, ignore label and regions. All are empty if there is no such file.

    Raises
    ------
    ValueError
        If the file has ``labels`` that cannot be interpreted. Without ``labels``, it is skipped
        with a warning.
    """
    directory = Path(path).absolute() if Path(path).is_dir() else Path(path).absolute().parent
    for search_directory in (
        [directory, directory.parent] if directory.name.startswith("labels") else [directory]
    ):
        file = search_directory / "dataset.json"
        if not file.is_file():
            continue
        content = file.read_bytes()
        try:
            description = json.loads(content)
            if isinstance(description, dict) and "labels" in description:
                return _parse_dataset_json(description)
        except (ValueError, RecursionError) as error:
            if b'"labels"' in content.replace(b"\0", b""):
                raise ValueError(f"{file} is damaged ({error}); fix or remove it.") from error
        warnings.warn(
            f'{file} is not a JSON object with "labels", so no structure names or ignore label '
            "are read from it; fix or remove it.",
            stacklevel=2,
        )
    return DatasetLabels({}, None, {})


def is_labelling_directory(directory: Path) -> bool:
    """Return whether a labelling session saves its labels in `directory`."""
    try:
        return f'"{LABELLING_KEY}"'.encode() in (directory / "dataset.json").read_bytes()
    except OSError:
        return False


def _parse_values(stored_values: Any) -> list[int]:
    """Parse one label value or a list of them, which may be written as text."""
    items = stored_values if isinstance(stored_values, list) else [stored_values]
    texts = [str(item).strip().removesuffix(".0") for item in items]
    if not all(re.fullmatch(r"-?\d{1,18}", text) for text in texts):
        raise ValueError(f"label values must be integers; got {stored_values!r:.40}")
    return list(map(int, texts))


def _parse_label_table(table: Any) -> dict[str, list[int]]:
    """Return the stored values by name."""
    if not (isinstance(table, dict) and table):
        raise ValueError(f'"labels" must map names to values, or the reverse; got {table!r:.40}')
    # The Decathlon maps values to names; nnU-Net maps names to a value or a list of them.
    pairs = [
        (item, _parse_values(key))
        if key.removeprefix("-").isdecimal() and isinstance(item, str)
        else (key, _parse_values(item))
        for key, item in table.items()
    ]
    names = Counter(name for name, _ in pairs)
    values = Counter(tuple(stored_values) for _, stored_values in pairs if any(stored_values))
    repeated: list[object] = [name for name, count in names.items() if count > 1]
    repeated += [list(value) for value, count in values.items() if count > 1]
    if repeated:
        raise ValueError(f'"labels" has {repeated[0]!r} more than once')
    return dict(pairs)


def _parse_dataset_json(description: dict) -> DatasetLabels:
    values_by_name = _parse_label_table(description["labels"])
    ignore_label = next(iter(values_by_name.pop("ignore", [])), None)
    values_by_name = {
        name: stored_values for name, stored_values in values_by_name.items() if any(stored_values)
    }
    if all(len(stored_values) == 1 for stored_values in values_by_name.values()):
        return DatasetLabels(
            {stored_values[0]: name for name, stored_values in values_by_name.items()},
            ignore_label,
            {},
        )
    values = _parse_values(description.get("regions_class_order") or [])
    if len(set(values) - {0}) != len(values_by_name):
        values = [value for value in range(1, len(values_by_name) + 2) if value != ignore_label]
    names = dict(zip(values, values_by_name, strict=False))
    return DatasetLabels(
        names, ignore_label, {value: values_by_name[name] for value, name in names.items()}
    )


def apply_dataset_labels(mask: Segmentation, dataset: DatasetLabels) -> Segmentation:
    """Apply a data set's names, regions and ignore label to a plain label map."""
    if not dataset.regions:
        structures = dataset.names or mask.structures
        return mask.replace(structures=structures, ignore_label=dataset.ignore_label)
    regions = dict(dataset.regions)
    if dataset.ignore_label is not None:
        regions[dataset.ignore_label] = [dataset.ignore_label]
    return Segmentation.from_masks(
        mask,
        ((value, np.isin(mask.array, stored)) for value, stored in regions.items()),
        dataset.names,
        ignore_label=dataset.ignore_label,
        precedence=list(dataset.regions),
    )
