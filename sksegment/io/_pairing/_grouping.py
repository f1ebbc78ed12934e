"""Candidate groupings of a directory's files into cases."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from ._files import InputFile
from ._names import (
    FIELD,
    SEPARATORS,
    count_common_affixes,
    has_directory_affix,
    is_category_set,
    is_generic_directory,
)
from ._records import FileRecord

#: Without a model or labels, a longer sequence of numbers is interpreted as separate cases.
MAX_CHANNELS = 8
NUMBERED_CHANNEL = re.compile(r"(.+)_(\d{4})")
_LAST_FIELD = re.compile(r"(.*[^_\-. ])[_\-. ]+([^_\-. ]+)")
_FIRST_FIELD = re.compile(r"([^_\-. ]+)[_\-. ]+(.+)")
_DATED_VISIT = re.compile(r"(?:[^\W\d]+[-_ ]?)?(?:19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d(?:\D.*)?")

NameParts = tuple[str, ...]


def generate_groupings(
    files: list[InputFile], max_channels: int = MAX_CHANNELS
) -> Iterator[list[FileRecord]]:
    """Yield each candidate grouping of scans, most likely first. Content names are channels."""
    yield from group_by_directory(files)
    yield group_by_file(files)
    for records in (group_numbered_channels(files, max_channels), *group_by_name_field(files)):
        if any(record.content_name for record in records):
            yield records


def generate_mask_groupings(files: list[InputFile]) -> Iterator[list[FileRecord]]:
    """Yield each candidate grouping of masks without scans. Content names are structures."""
    for records in group_by_directory(files):
        content_names = [record.content_name for record in records]
        if len(set(content_names)) < len(content_names) or len(records) == 1:
            yield records
    yield group_by_file(files)


def group_by_file(files: Sequence[InputFile]) -> list[FileRecord]:
    """Make each file a case."""
    return assign_case_names(files, get_distinguishing_names(files), [""] * len(files))


def group_by_directory(files: Sequence[InputFile]) -> Iterator[list[FileRecord]]:
    """Make each directory a case, at each depth from the deepest."""
    directories = [
        [name for name in file.names[:-1] if not is_generic_directory(name)] for file in files
    ]
    if not all(directories):
        return
    previous_count = 0
    for depth in range(min(map(len, directories)), 0, -1):
        groups = defaultdict(list)
        for file, names in zip(files, directories, strict=True):
            groups[tuple(names[:depth])].append(file)
        if len(groups) == previous_count:
            continue
        previous_count = len(groups)
        grouped = [file for group in groups.values() for file in group]
        cases = _remove_common_names([*groups]) if len(groups) > 1 else [next(iter(groups))[:1]]
        paths = [case for case, group in zip(cases, groups.values(), strict=True) for _ in group]
        content_names = [
            name for names, group in groups.items() for name in _infer_content_names(names, group)
        ]
        yield assign_case_names(grouped, paths, content_names)


def group_numbered_channels(files: Sequence[InputFile], max_channels: int) -> list[FileRecord]:
    """Join nnU-Net's ``case_0000``, ``case_0001`` and so on."""
    paths = get_distinguishing_names(files)
    content_names = [""] * len(files)
    groups = defaultdict(list)
    for index, (file, names) in enumerate(zip(files, paths, strict=True)):
        if file.suffix and (match := NUMBERED_CHANNEL.fullmatch(names[-1])):
            groups[(*names[:-1], match[1])].append((match[2], index))
    for case, channels in groups.items():
        numbers = sorted(int(number) for number, _ in channels)
        if len(numbers) <= max_channels and numbers == list(range(len(numbers))):
            for number, index in channels:
                paths[index] = case
                content_names[index] = number
    return assign_case_names(files, paths, content_names)


def group_by_name_field(files: Sequence[InputFile]) -> Iterator[list[FileRecord]]:
    """Take the channel from the end of each stem, from its directory, or from its start."""
    paths = get_distinguishing_names(files)
    full_paths = _remove_common_names([file.names for file in files])
    # A single case is recognised only by a common prefix: a_ct and b_ct are two cases.
    for split, names, min_cases in (
        (_split_last_field, paths, 1),
        (_split_first_directory, full_paths, 2),
        (_split_first_field, paths, 2),
    ):
        parts = [part for part in map(split, names) if part]
        if len(parts) < len(files):
            continue
        cases, content_names = zip(*parts, strict=True)
        if (
            _can_be_channel_names(set(content_names))
            and min_cases <= len(set(cases)) <= (len(files) + 1) / 2
        ):
            yield assign_case_names(files, cases, content_names)


def _split_last_field(names: NameParts) -> tuple[NameParts, str] | None:
    match = _LAST_FIELD.fullmatch(names[-1])
    return ((*names[:-1], match[1]), match[2]) if match else None


def _split_first_directory(names: NameParts) -> tuple[NameParts, str] | None:
    return (_strip_directory_name(names[0], names[1:]), names[0]) if len(names) > 1 else None


def _split_first_field(names: NameParts) -> tuple[NameParts, str] | None:
    if re.fullmatch(r"\d+_000\d", names[-1]):
        return None  # nnU-Net's case 2 with channel 0000, not channel 2 of a case 0000.
    match = _FIRST_FIELD.fullmatch(names[-1])
    return ((*names[:-1], match[2]), match[1]) if match else None


def _strip_directory_name(directory: str, names: NameParts) -> NameParts:
    """Drop a directory's name from a stem that repeats it, as in ``t1/p1_t1`` and ``p1/p1_t1``."""
    stem = names[-1]
    if has_directory_affix(stem, directory):
        rest = stem[len(directory) :] if stem.startswith(directory) else stem[: -len(directory)]
        stem = rest.strip(SEPARATORS) or "image"
    return (*names[:-1], stem)


def _can_be_channel_names(content_names: set[str]) -> bool:
    if not all(map(str.isdecimal, content_names)):
        return len(content_names) > 1
    return is_channel_sequence(content_names)


def is_channel_sequence(names: set[str]) -> bool:
    """Return whether `names` are a few consecutive numbers that start at 0 or 1."""
    if not all(map(str.isdecimal, names)):
        return False
    numbers = sorted(map(int, names))
    is_consecutive = numbers[0] <= 1 and numbers[-1] - numbers[0] == len(numbers) - 1
    return is_consecutive and 1 < len(numbers) <= MAX_CHANNELS


def get_distinguishing_names(files: Sequence[InputFile]) -> list[NameParts]:
    """Return each file's directories and stem, without the directories common to all files."""
    return _remove_common_names([file.names for file in files], keep_last=True)


def _remove_common_names(paths: list[NameParts], *, keep_last: bool = False) -> list[NameParts]:
    if all(len(path) == 1 for path in paths):
        return paths
    end = -1 if keep_last else None
    common_names = set(paths[0][:end])
    for path in paths:
        if not (common_names := common_names.intersection(path[:end])):
            return paths
    return [
        (
            *(name for name in path[:end] if name not in common_names),
            *(path[-1:] if keep_last else ()),
        )
        or path[-1:]
        for path in paths
    ]


@lru_cache(maxsize=64)
def remove_repeated_names(names: NameParts) -> NameParts:
    """Drop the directories whose names recur later in the path: ``p1/p1_ct`` is ``p1_ct``."""
    if len(names) == 1:
        return names
    return tuple(
        name
        for index, name in enumerate(names, start=1)
        if not any(
            name in later_name and has_directory_affix(later_name, name)
            for later_name in names[index:]
        )
    )


def assign_case_names(
    files: Sequence[InputFile], paths: Sequence[NameParts], content_names: Sequence[str]
) -> list[FileRecord]:
    """Name cases by the fewest trailing path parts that make the names unique."""
    short_paths = {path: remove_repeated_names(path) for path in dict.fromkeys(paths)}
    max_depth = max(map(len, short_paths.values()))
    depth = next(
        (
            n
            for n in range(1, max_depth)
            if len({parts[-n:] for parts in short_paths.values()}) == len(short_paths)
        ),
        max_depth,
    )
    names = {path: "_".join(parts[-depth:]) for path, parts in short_paths.items()}
    patients = _infer_patients(list(short_paths))
    return [
        FileRecord(file, names[path], content_name, patients.get(path), short_paths[path][-depth:])
        for file, path, content_name in zip(files, paths, content_names, strict=True)
    ]


def _infer_patients(paths: list[NameParts]) -> dict[NameParts, str]:
    """Treat a directory as a patient if it has several cases, named as in the other ones."""
    if any(len(path) < 2 for path in paths):
        return {}
    inner = [[name for name in path if not is_generic_directory(name)] or path for path in paths]
    for depth in range(min(map(len, inner)) - 1):
        directories = [path[depth] for path in inner]
        distinct = set(directories)
        if len(distinct) == len(paths) or is_category_set(distinct):
            continue
        visits = Counter("/".join(path[depth + 1 :]).replace(path[depth], "") for path in inner)
        if (
            max(visits.values()) > 1
            or all(has_directory_affix(path[-1], path[depth]) for path in inner)
            or all(_DATED_VISIT.fullmatch(path[depth + 1]) for path in inner)
        ):
            return dict(zip(paths, directories, strict=True))
    return {}


def _infer_content_names(case: NameParts, files: list[InputFile]) -> list[str]:
    """Name the files of one case's directory by the fields in which their names differ."""
    if len(files) == 1:
        return [""]
    names = [file.names[-1] for file in files]
    if len(set(names)) < len(names):
        names = ["_".join(name for name in file.names if name not in case) for file in files]
    return list(
        _trim_common_fields(tuple(_strip_directory_name(case[-1], (name,))[0] for name in names))
    )


@lru_cache(maxsize=256)
def _trim_common_fields(names: NameParts) -> NameParts:
    split = [list(FIELD.finditer(name)) for name in names]
    if not all(split):
        return names
    head, tail = count_common_affixes([[field[0] for field in fields] for fields in split])
    return tuple(
        name[fields[head].start() : fields[~tail].end()]
        for name, fields in zip(names, split, strict=True)
    )


def find_modal_content_names(cases: dict[str, list[FileRecord]]) -> tuple[tuple[str, ...], int]:
    """Return the most common set of content names, in lower case, and its number of cases."""
    counts = Counter(map(get_content_names, cases.values()))
    return max(counts.items(), key=lambda item: (item[1], len(item[0])))


def get_content_names(records: list[FileRecord]) -> tuple[str, ...]:
    """Return a case's sorted, case-folded content names, for comparison with other cases."""
    return tuple(sorted([record.content_name.casefold() for record in records]))


def find_time_series(files: list[InputFile], requested_names: Sequence[str]) -> list[InputFile]:
    """Find the 4D files among volumes, reading one header per name that the cases share."""
    files_by_key = defaultdict(list)
    for file in files:
        files_by_key[file.names[-1].replace("-", "_").rpartition("_")[2].casefold()].append(file)
    common = sorted(files_by_key, key=lambda key: -len(files_by_key[key]))[:MAX_CHANNELS]
    candidates = [key for key in common if len(files_by_key[key]) > 1 and not key.isdecimal()]
    axes = (
        {key: _count_nifti_axes(files_by_key[key][0].path) for key in candidates}
        if len(files_by_key) > 1
        else {}
    )
    temporal_keys = {key for key in files_by_key if key == "4d" or axes.get(key, 0) > 3}
    if temporal_keys:  # A mask or a model may name them.
        temporal_keys -= {
            field for name in requested_names for field in FIELD.findall(name.casefold())
        }
    volume = next((files_by_key[key][0] for key in files_by_key if key not in temporal_keys), None)
    if not temporal_keys or volume is None or _count_nifti_axes(volume.path) > 3:
        return []
    return [file for key in temporal_keys for file in files_by_key[key]]


def _count_nifti_axes(path: Path) -> int:
    if not path.name.lower().endswith((".nii", ".nii.gz")):
        return 0
    import nibabel

    try:
        return sum(size > 1 for size in nibabel.load(path).shape)  # type: ignore[attr-defined]
    except Exception:
        return 0  # The format's reader reports the error.
