"""Segment one scan with each of several models that accepts it, into one set of structures."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from ..core import Image, Segmentation, StructureInfo
from ..io._formats._dicom._append import make_unique_name
from ..io._structure_names import describe_structures, normalize_name
from ..quality import StructureQuality
from ..segmenter import BaseSegmenter, Prediction


class StructureOrigin(NamedTuple):
    """The model that predicted a structure, and its estimate of the structure's quality."""

    model_name: str
    quality: StructureQuality


class CombinedPrediction(NamedTuple):
    """The structures of all the models that accepted a scan."""

    #: None if every model rejected the scan.
    mask: Segmentation | None
    #: In the order of the mask's structures.
    origins: list[StructureOrigin]
    #: The reason of each other model, by its name.
    rejections: dict[str, str]


def segment_with_models(segmenters: Mapping[str, BaseSegmenter], scan: Image) -> CombinedPrediction:
    """Apply each of `segmenters` whose input check, channels and axes accept `scan`."""
    predictions, rejections = {}, {}
    for name, segmenter in segmenters.items():
        try:
            predictions[name] = segmenter.segment(scan)
        except ValueError as error:
            rejections[name] = str(error)
    origins = []
    for name, prediction in predictions.items():
        rows = {row.label: row for row in prediction.quality}
        origins += [StructureOrigin(name, rows[value]) for value in prediction.mask.structures]
    mask = _merge_masks(scan, list(predictions.values())) if predictions else None
    return CombinedPrediction(mask, origins, rejections)


def _merge_masks(scan: Image, predictions: list[Prediction]) -> Segmentation:
    """Number the structures of several models consecutively, and make their names unique."""
    if len(predictions) == 1:
        return predictions[0].mask
    structures: dict[int, StructureInfo] = {}
    sources, used_names = {}, set[str]()
    for prediction in predictions:
        for value, info in describe_structures(prediction.mask).items():
            name = make_unique_name(info.name, used_names)
            used_names.add(normalize_name(name))
            number = len(structures) + 1
            color = prediction.mask.structures[value].color
            structures[number] = replace(info, name=name, color=color)
            sources[number] = prediction.mask, value
    masks = ((number, mask.mask(value)) for number, (mask, value) in sources.items())
    return Segmentation.from_masks(scan, masks, structures)
