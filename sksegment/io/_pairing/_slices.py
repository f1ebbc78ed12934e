"""Detect directories of numbered 2D images that are volumes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from ._files import InputFile
from ._names import is_category_set, is_generic_directory, split_words
from ._records import AmbiguityError, FileRecord, infer_patterns

_RASTER_SUFFIXES = (
    ".png",
    ".tif",
    ".tiff",
    ".jpg",
    ".jpeg",
    ".bmp",
    ".gif",
    ".pgm",
    ".ppm",
    ".webp",
)
_SLICE_WORDS = {"slice", "slices", "z", "section", "plane", "stack"}
_CHANNEL_WORDS = {"c", "ch", "chan", "channel", "w", "band", "t"}
_MIN_SLICES = 3
_N_PROBED = 8
_NUMBER = re.compile(r"(\d+)")

SlicesByNumber = dict[int, InputFile]


def stack_slices(
    files: list[InputFile], ndim: int | None, *, allow_root: bool = False
) -> list[InputFile]:
    """Replace the 2D images of each directory that is a volume by one stack.

    `ndim` is the number of axes that a case must have, if a model or the paired scan determines it.
    With `allow_root`, the searched directory itself may be a stack.
    """
    directories = defaultdict(list)
    for file in files if ndim != 2 else ():
        if file.suffix in _RASTER_SUFFIXES:
            directories[file.names[:-1]].append(file)
    stacks = {
        names: slices
        for names, rasters in directories.items()
        if (allow_root or not all(map(is_generic_directory, names)))
        and (slices := _map_slice_numbers(rasters))
    }
    if not stacks or not _should_stack(stacks, ndim):
        return files
    others = [f for f in files if f.suffix not in _RASTER_SUFFIXES or f.names[:-1] not in stacks]
    return [*others, *map(make_slice_stack, stacks.values())]


def make_slice_stack(slices: SlicesByNumber) -> InputFile:
    """Create one InputFile from a volume's slices. A missing slice would shift all the rest."""
    numbers = sorted(slices)
    if gap := _find_first_gap(numbers):
        raise ValueError(
            f"A slice is missing between {slices[gap[0]].path} and {slices[gap[1]].path.name}; "
            "add it, or give a pattern without {slice} to use each image as a 2D case."
        )
    first = slices[numbers[0]]
    names = first.names[:-1] or (first.path.absolute().parent.name,)
    directory = first.relative.rpartition("/")[0]
    return InputFile(first.root, directory, names, slices=[slices[number] for number in numbers])


def infer_ndim(file: InputFile) -> int | None:
    """Return a scan's number of axes, if it can be determined without reading voxels."""
    if file.suffix not in _RASTER_SUFFIXES:
        may_be_2d = file.suffix == ".npy" or (file.is_dicom and file.path.is_file())
        return None if may_be_2d else 3
    if (shape := _read_raster_shape(file)) is None:
        return None
    return 2 if shape[0] == 1 else 3


def _find_first_gap(numbers: Sequence[int]) -> tuple[int, int] | None:
    step = min((high - low for low, high in pairwise(numbers)), default=1)
    return next(((low, high) for low, high in pairwise(numbers) if high - low > step), None)


def _map_slice_numbers(rasters: list[InputFile]) -> SlicesByNumber:
    """Index images by the one number in which their names differ, unless it is a channel's."""
    if len(rasters) < _MIN_SLICES:
        return {}
    split = [_NUMBER.split(file.names[-1]) for file in rasters]
    if len(set(map(len, split))) > 1:
        return {}
    varying = [k for k, column in enumerate(zip(*split, strict=True)) if len(set(column)) > 1]
    if len(varying) != 1 or not split[0][varying[0]].isdecimal() or varying[0] % 2 == 0:
        return {}
    (index,) = varying
    if len(rasters) <= _N_PROBED and _CHANNEL_WORDS & {*split_words(split[0][index - 1])[-1:]}:
        return {}
    slices = {int(parts[index]): file for parts, file in zip(split, rasters, strict=True)}
    return slices if len(slices) == len(rasters) else {}


def _should_stack(stacks: dict[tuple[str, ...], SlicesByNumber], ndim: int | None) -> bool:
    first = next(iter(stacks.values()))
    shapes = {_read_raster_shape(file) for file in list(first.values())[:_N_PROBED]} - {None}
    if len(shapes) > 1 or any(shape and shape[0] > 1 for shape in shapes):
        return False
    if ndim == 3 or _SLICE_WORDS.intersection(split_words(next(iter(first.values())).relative)):
        return True
    numbers = [sorted(slices) for slices in stacks.values()]
    has_disjoint_numbers = len(stacks) > 1 and len(set().union(*numbers)) == sum(map(len, numbers))
    if has_disjoint_numbers or all(map(_find_first_gap, numbers)):
        return False
    if is_category_set({"/".join(names) for names in stacks}):
        raise _make_ambiguity_error(stacks)
    return True


def _make_ambiguity_error(stacks: dict[tuple[str, ...], SlicesByNumber]) -> AmbiguityError:
    volumes, rasters = [], []
    for names, slices in stacks.items():
        file = next(iter(slices.values()))
        directory = next(name for name in names if not is_generic_directory(name))
        volumes.append(FileRecord(InputFile(file.root, "", names, slices=[file]), directory))
        rasters.append(FileRecord(file, file.names[-1], name_parts=(directory, file.names[-1])))
    patterns = {
        "volumes": infer_patterns(volumes, "")[0],
        "2D cases": infer_patterns(rasters, "")[0],
    }
    return AmbiguityError(f"The numbered images in {rasters[0].file.root}", patterns)


def _read_raster_shape(file: InputFile) -> tuple[int, ...] | None:
    """Read an image's page count (1, or 2 for more) and size from its header."""
    import PIL.Image

    try:
        with PIL.Image.open(file.path) as image:
            return 1 + getattr(image, "is_animated", False), *image.size
    except OSError, ValueError, PIL.Image.DecompressionBombError:
        return None  # The format's own reader decides.
