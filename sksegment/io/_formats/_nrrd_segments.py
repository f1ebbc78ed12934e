"""The fields in which 3D Slicer describes the segments of a ``.seg.nrrd``."""

import math
import re
import zlib
from functools import lru_cache, partial
from typing import Any

import numpy as np

from sksegment.core import Image, Segmentation, StructureInfo, count_values

from .._geometry import blank
from .._structure_names import (
    GENERAL_CODES,
    describe_structures,
    filter_informative_codes,
    parse_placeholder_value,
)
from .._structures import Structure, StructureSet

# The fields of a terminology entry. The two without a role name the codes' contexts.
_ROLES = (None, "category", "type", "type_modifier", None, "region", "region_modifier")
_CONTEXT_NAMES = {
    0: "Segmentation category and type - DICOM master list",
    4: "Anatomic codes - DICOM master list",
}
_STATUS, _TERMINOLOGY, _TYPE = "Segmentation.Status", "TerminologyEntry", "RTROIInterpretedType"


def read_segments(image: Image, fields: dict[str, Any]) -> Image | StructureSet:
    """Read a file's channels as layers of segments, if it describes any."""
    segment_indices = sorted(
        int(m[1]) for key in fields if (m := re.fullmatch(r"Segment(\d+)_Name", key))
    )
    if not segment_indices:
        return image
    # Before Slicer 4.11 each segment had a layer to itself, and no value.
    stored_values = [
        int(fields.get(f"Segment{segment_index}_LabelValue", 0))
        for segment_index in segment_indices
    ]
    has_unique_values = all(stored_values) and len(set(stored_values)) == len(stored_values)
    segments = [_read_segment(fields, segment_index) for segment_index in segment_indices]
    if image.n_channels == 1 and has_unique_values and image.array.dtype.kind != "f":
        infos = {value: info for value, (info, _) in zip(stored_values, segments, strict=True)}
        pending = {
            value
            for value, (_, is_completed) in zip(stored_values, segments, strict=True)
            if not is_completed
        }
        unannotated = pending.difference(count_values(image.array))
        return Segmentation(image, image.array, infos, unannotated=unannotated)

    @lru_cache(maxsize=1)
    def get_layer(index: int) -> np.ndarray:
        # An empty segmentation has one layer, whatever its segments say.
        return image.channels[index if image.n_channels > 1 else 0].copy(order="F")

    structures = []
    for segment_index, stored_value, (info, is_completed) in zip(
        segment_indices, stored_values, segments, strict=True
    ):
        values = get_layer(int(fields.get(f"Segment{segment_index}_Layer", segment_index)))
        inside = values == stored_value if stored_value else values != 0
        # Compressed, one bit per voxel, since a whole data set is opened before selection.
        bits = np.packbits(inside.ravel("F"))
        voxels = partial(_unpack_mask, zlib.compress(bits.tobytes(), 1), image.shape)
        value = (
            stored_value
            if has_unique_values
            else parse_placeholder_value(info.name) or segment_index + 1
        )
        structures.append(
            Structure(info.name, value, voxels, info, is_completed or bool(inside.any()))
        )
    return StructureSet(blank(image), structures)


def _unpack_mask(data: bytes, shape: tuple[int, ...]) -> np.ndarray:
    bits = np.unpackbits(np.frombuffer(zlib.decompress(data), np.uint8), count=math.prod(shape))
    return bits.view(bool).reshape(shape, order="F")


def _read_segment(fields: dict[str, Any], segment_index: int) -> tuple[StructureInfo, bool]:
    """Return a segment's description, and whether it is marked as completed."""
    tags = dict(
        tag.partition(":")[::2] for tag in fields.get(f"Segment{segment_index}_Tags", "").split("|")
    )
    codes = {}
    for role, text in zip(_ROLES, tags.get(_TERMINOLOGY, "").split("~"), strict=False):
        if role and text.count("^") == 2:
            scheme, value, meaning = text.split("^")
            codes[role] = (value, scheme, meaning)
    levels = np.array(fields.get(f"Segment{segment_index}_Color", "").split(), dtype=float)
    color = tuple(np.rint(255 * levels.clip(0, 1))) if len(levels) == 3 else None
    name = _decode_field(fields[f"Segment{segment_index}_Name"])
    info = StructureInfo(name, color, tags.get(_TYPE, ""), filter_informative_codes(codes))
    return info, tags.get(_STATUS) == "completed"


def _decode_field(text: str) -> str:
    return re.sub(r"\\([n\\])", lambda match: "\n" if match[1] == "n" else "\\", text)


def format_segment_fields(mask: Segmentation, layers: list[list[int]]) -> list[str]:
    """Describe a mask's structures as segments in some layers."""
    lines = ["Segmentation_MasterRepresentation:=Binary labelmap"]
    layer_indices = {value: index for index, layer in enumerate(layers) for value in layer}
    sizes = mask.sizes()
    for segment_index, (value, info) in enumerate(describe_structures(mask).items()):
        # Only the status distinguishes an absent segment from one that is not drawn yet.
        status = "inprogress" if sizes.get(value) else "completed"
        tags = {
            _STATUS: "notstarted" if value in mask.unannotated else status,
            _TERMINOLOGY: _format_terminology(info),
            _TYPE: info.type,
        }
        fields = {
            "ID": f"Segment_{segment_index + 1}",
            "Name": info.name,
            "NameAutoGenerated": 0,
            "Color": " ".join(f"{level / 255:.3f}" for level in info.color or ()),
            "ColorAutoGenerated": 0,
            "LabelValue": value,
            "Layer": layer_indices.get(value, 0),
            "Extent": " ".join(f"0 {size - 1}" for size in (*mask.shape, 1)[:3]),
            "Tags": "".join(f"{key}:{text}|" for key, text in tags.items() if text),
        }
        lines += [
            f"Segment{segment_index}_{key}:={_encode_field(str(text))}"
            for key, text in fields.items()
        ]
    return lines


def _format_terminology(info: StructureInfo) -> str:
    codes = {**GENERAL_CODES, **info.codes}
    parts = []
    for index, role in enumerate(_ROLES):
        value, scheme, meaning = (re.sub(r"[|~^]", " ", p) for p in codes.get(role or "", [""] * 3))
        parts.append(_CONTEXT_NAMES.get(index, f"{scheme}^{value}^{meaning}"))
    return "~".join(parts) if info.codes else ""


def _encode_field(text: str) -> str:
    return text.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", " ")
