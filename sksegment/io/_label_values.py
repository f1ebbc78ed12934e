"""Convert stored values to label values."""

import numpy as np

from sksegment.core import Image, Segmentation, StructureInfo, count_values, smallest_type

from ._limits import MAX_CLASSES

#: Header key, set by formats whose compression alters values.
LOSSY = "lossy"
#: Header key, set where the channels are red, green and blue.
COLOR = "colour"
#: Header key: the colour of each index that a palette raster image uses.
PALETTE = "palette"
#: Header key, set where a mask names only the structures that it has, so that others are absent.
LISTS_ONLY_DRAWN = "lists_only_drawn"
#: The values of white in raster images of 1, 8 and 16 bits.
WHITE_VALUES = frozenset({1, 255, 65535})
BINARIZE_ADVICE = (
    "make it binary with --label-threshold (label_threshold in Python), or export it unblurred"
)

_GRAY_STEP = 0x010101


def to_label_values(mask: Image, threshold: float | None) -> Segmentation:
    """Interpret an image's values, colours or channels as structures, or raise ValueError."""
    values, subject = mask.array, mask.name or "The mask"
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        count = np.count_nonzero(~np.isfinite(values))
        raise ValueError(f"{subject} has {count} NaN or infinite labels; give them a label value.")
    if mask.n_channels > 1 and not mask.header.get(COLOR):
        mask = _from_channels(mask, subject)
    if threshold is not None:
        return _binarize_mask(mask, threshold)
    if isinstance(mask, Segmentation) and mask.array.dtype.kind != "b":
        return mask
    if mask.n_channels > 1:
        return _from_colors(mask)
    return Segmentation(mask, _round_labels(values.reshape(mask.shape), subject), mask.label_names)


def _binarize_mask(mask: Image, threshold: float) -> Segmentation:
    gray = mask.channels.max(axis=0) if mask.n_channels > 1 else mask.channels[0]
    if threshold > 1 and (palette := mask.header.get(PALETTE)):
        gray = np.array([max(palette.get(index, [0])) for index in range(256)])[gray]
    # A 0/1 mask, such as a prediction, is already what the threshold is meant to make.
    if threshold > 1 and gray.max() <= 1 and not mask.header.get(LOSSY):
        threshold = 0.5
    binary = (gray >= threshold).astype(np.uint8)
    ignore_label = None
    if isinstance(mask, Segmentation) and mask.ignore_label is not None:
        ignore_label = 255
        binary[mask.mask(mask.ignore_label)] = ignore_label
    names = mask.label_names if set(mask.label_names) <= {0, 1} else None
    result = Segmentation(mask, binary, names, ignore_label=ignore_label)
    result.header.pop(PALETTE, None)
    return result


def _from_colors(mask: Image) -> Segmentation:
    values = encode_colors(mask.array)
    # One more than the limit is enough to reject a photograph.
    levels = [
        level for level in find_unique_values(values)[: MAX_CLASSES + 1].tolist() if level > 255
    ]
    names = {level: format_color_name(level) for level in levels} | mask.label_names
    colors = dict(zip(levels, decode_colors(np.array(levels)).tolist(), strict=True))
    return Segmentation(mask, values, {v: StructureInfo(names[v], colors.get(v)) for v in names})


def _from_channels(mask: Image, subject: str) -> Segmentation:
    """Read one-hot labels: one structure per channel, except a background channel."""
    inside = mask.channels != 0
    if (
        mask.array.max() not in (0, *WHITE_VALUES)
        or (mask.channels[inside] != mask.array.max()).any()
    ):
        raise ValueError(
            f"{subject} has {mask.n_channels} channels that are not each a mask of 0 and 1; if "
            "that axis is time, pass --frames (frames=True in Python), and if they are "
            "probabilities, take their argmax."
        )
    counts = inside.sum(axis=0, dtype=np.uint16)
    complements = [end for end in (0, -1) if counts.all() and (counts[inside[end]] == 1).all()]
    channels = list(inside)
    if complements:
        del channels[max(complements, key=lambda end: _count_on_border(inside[end]))]
    return Segmentation.from_masks(mask, enumerate(channels, start=1), mask.label_names)


def _count_on_border(inside: np.ndarray) -> int:
    return sum(int(inside.take([0, -1], axis).sum()) for axis in range(inside.ndim))


def find_unique_values(values: np.ndarray) -> np.ndarray:
    """List the sorted values of a mask."""
    return np.array(list(count_values(values)), dtype=values.dtype)


def encode_colors(rgb: np.ndarray) -> np.ndarray:
    """Encode each colour as a value that is the same in every file: 0xRRGGBB, or a grey's level."""
    packed = rgb[..., :3].astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], dtype=np.int32)
    values = _swap_grays_and_blues(packed)
    return values.astype(smallest_type(0, values.max()))


def decode_colors(values: np.ndarray) -> np.ndarray:
    """Undo `encode_colors`."""
    packed = _swap_grays_and_blues(np.asarray(values, dtype=np.int32))
    return np.stack([packed >> 16, packed >> 8, packed], axis=-1).astype(np.uint8)


def format_color_name(value: int) -> str:
    """Format the colour that a value encodes, as in ``#ff0000``."""
    return "#" + decode_colors(np.array([value])).tobytes().hex()


def _swap_grays_and_blues(packed: np.ndarray) -> np.ndarray:
    # Pure blues would collide with grey levels, so they take the codes that the greys vacate.
    blues_moved = np.where(packed < 256, packed * _GRAY_STEP, packed)
    return np.where(packed % _GRAY_STEP == 0, packed // _GRAY_STEP, blues_moved)


def _round_labels(values: np.ndarray, subject: str) -> np.ndarray:
    if values.dtype.kind == "b":
        return values.astype(np.uint8)
    if values.dtype.kind != "f":
        return values
    rounded = np.rint(values)
    # Loose enough for integers that were rescaled into 8 bits and back.
    if np.abs(values - rounded).max() > 0.1:
        raise ValueError(f"{subject} has labels that are not whole numbers; {BINARIZE_ADVICE}.")
    if np.abs(rounded).max() > np.float64(2**53):
        raise ValueError(f"{subject} has labels beyond 2**53; renumber its classes.")
    return rounded.astype(smallest_type(int(rounded.min()), int(rounded.max())))


def check_label_options(label_threshold: float | None, ignore_label: int | None) -> None:
    """Reject a threshold together with an ignore label, which it would turn into a class.

    Parameters
    ----------
    label_threshold : float or None
        The value from which labels are read as 1.
    ignore_label : int or None
        The value that marks unknown voxels.

    Raises
    ------
    ValueError
        If neither is None.
    """
    if label_threshold is not None and ignore_label is not None:
        raise ValueError(
            f"A label threshold makes every value 0 or 1, the ignore label {ignore_label} too. "
            "Give --label-threshold or --ignore-label, not both."
        )
