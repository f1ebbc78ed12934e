"""The data set that estimators and commands take: its sources, its label options and its arrays."""

from ._loaded import LoadedCases, reorder_channels
from ._memmap import MemmapStore
from ._options import LabelOptions, SpecifiedGeometry
from ._sources import CaseSources, infer_case_names, is_file_source

__all__ = [
    "CaseSources",
    "LabelOptions",
    "LoadedCases",
    "MemmapStore",
    "SpecifiedGeometry",
    "infer_case_names",
    "is_file_source",
    "reorder_channels",
]
