"""Read a TIFF file's spacing from a JSON sidecar, or OME, ImageJ, Aperio or resolution tags."""

import json
import math
import re
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import fromstring

from .._format import FormatError
from .._geometry import get_unit_length

#: The spacing in mm of the axes that a file specifies, and the length of its unit in mm.
Spacing = tuple[dict[str, float], float | None]

_INCH, _MICRON = 25.4, 1e-3
_RESOLUTION_UNITS = {2: _INCH, 3: 10.0, 4: 1.0, 5: _MICRON}
_MAX_PRINT_DPI = 1200
_FORMAT_1_NOMINAL_DPI = (1, 72, 96, 100, 120, 144, 150, 200, 300, 600)


def read_spacing(file: Any, page: Any, path: Path) -> Spacing:
    """Take the spacing from nnU-Net's JSON file, or else from the TIFF's own metadata."""
    if spacings := _from_json(path):
        return spacings, 1.0
    if file.is_svs and (match := re.search(r"\|MPP *= *([\d.]+)", page.description)):
        return dict.fromkeys("YX", float(match[1]) * _MICRON), _MICRON
    spacings, unit = _from_metadata(file, page)
    if not (file.is_ome or file.is_imagej) and spacings and _is_print_resolution(spacings["X"]):
        return {}, None
    return spacings, unit


def read_format_1_spacing(file: Any, page: Any) -> list[float]:
    """Return the (slice, row, column) spacing that models of format 1 were trained with."""
    spacings, unit = _from_metadata(file, page)
    is_in_inches = unit == _INCH and not (file.is_ome or file.is_imagej)
    if is_in_inches and round(_INCH / spacings["X"]) in _FORMAT_1_NOMINAL_DPI:
        spacings = {}
    return [spacings.get(axis, spacings.get("X", 1.0)) for axis in "ZYX"]


def _from_json(path: Path) -> dict[str, float]:
    """Read ``case.json`` beside ``case.tif`` or ``case_0000.tif``."""
    for stem in (path.stem, re.sub(r"_\d{4}$", "", path.stem)):
        sidecar = path.with_name(f"{stem}.json")
        try:
            spacings = json.loads(sidecar.read_bytes())["spacing"]
        except FileNotFoundError, KeyError, TypeError:
            continue  # There is none, or it is some other program's.
        except ValueError as error:
            raise FormatError(f"{sidecar.name} is not JSON ({error}); fix or remove it.") from None
        is_list = isinstance(spacings, list) and len(spacings) in (2, 3)
        if not (is_list and all(isinstance(s, int | float) and 0 < s < math.inf for s in spacings)):
            raise FormatError(
                f"the spacing in {sidecar.name} must be 2 or 3 positive numbers; got {spacings!r}."
            )
        return dict(zip("XYZ", reversed(spacings), strict=False))
    return {}


def _from_metadata(file: Any, page: Any) -> Spacing:
    if file.is_ome:
        return _from_ome(fromstring(file.ome_metadata).find(".//{*}Pixels"))
    x, y = (1 / dots if dots > 0 else 1.0 for dots in page.resolution)
    if file.is_imagej:
        fields = file.imagej_metadata
        names = [fields.get(key, fields.get("unit", "")) for key in ("zunit", "yunit", "unit")]
        units = [get_unit_length(str(name)) for name in names]
        sizes = [abs(float(fields.get("spacing", 1.0))) or 1.0, y, x]
        spacings = {a: size * (u or 1.0) for a, size, u in zip("ZYX", sizes, units, strict=True)}
        return spacings, units[-1]
    unit = _RESOLUTION_UNITS.get(page.resolutionunit)
    return ({"Y": y * unit, "X": x * unit} if unit else {}), unit


def _from_ome(pixels: Any) -> Spacing:
    sizes = {axis: float(pixels.get(f"PhysicalSize{axis}", 0)) for axis in "ZYX"}
    units = {axis: get_unit_length(pixels.get(f"PhysicalSize{axis}Unit", "um")) for axis in "ZYX"}
    spacings = {axis: size * (units[axis] or 1.0) for axis, size in sizes.items() if size}
    return spacings, units["X"] if "X" in spacings else None


def _is_print_resolution(step: float) -> bool:
    """Detect a whole number of dots per inch, which programs write regardless of the content."""
    dpi = _INCH / step
    is_whole = abs(dpi - round(dpi)) < 0.02 + dpi / 10_000
    # A multiple of 127 is a round number of pixels a centimetre, such as those of 0.2 or 0.1 mm.
    return is_whole and dpi <= _MAX_PRINT_DPI + 1 and round(dpi) % 127 != 0
