"""Read the axes and coordinate transformations of an OME-Zarr image."""

import re
from typing import Any

import numpy as np

from .._format import FormatError

_LATEST_VERSION = (0, 6)


def read_coordinates(attributes: Any) -> tuple[list[dict[str, Any]], np.ndarray, np.ndarray]:
    """Return the axes of the finest level, and its scale and translation along each."""
    pyramid = attributes["multiscales"][0]
    version = str(attributes.get("version") or pyramid.get("version") or "")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) > _LATEST_VERSION:
        raise FormatError(f"its OME-Zarr version, {version}, is unknown; save it as 0.4 to 0.6.")
    steps = [
        *pyramid["datasets"][0].get("coordinateTransformations", []),
        *pyramid.get("coordinateTransformations", []),
    ]
    if "coordinateSystems" in pyramid:
        # From version 0.6 on, each transformation names the coordinate system that it leads to.
        systems = {system["name"]: system["axes"] for system in pyramid["coordinateSystems"]}
        outputs = [_get_system(step.get("output", next(iter(systems)))) for step in steps]
        inputs = [_get_system(step.get("input", outputs[0])) for step in steps]
        if inputs[1:] != outputs[:-1] or not systems.keys() >= set(outputs):
            raise FormatError("it maps to several coordinate systems; save it with one.")
        axes = systems[outputs[-1]]
    else:
        # Before version 0.4 axes were bare names, and before 0.3 always these five.
        axes = [a if isinstance(a, dict) else {"name": a} for a in pyramid.get("axes", "tczyx")]
    return axes, *_compose_transformations(steps, np.ones(len(axes)), np.zeros(len(axes)))


def _get_system(reference: Any) -> Any:
    return reference.get("name") if isinstance(reference, dict) else reference


def _compose_transformations(
    steps: list[Any], scale: np.ndarray, shift: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    for step in steps:
        if step["type"] == "sequence":
            scale, shift = _compose_transformations(step["transformations"], scale, shift)
        elif step["type"] == "scale" and "scale" in step:
            scale, shift = scale * step["scale"], shift * step["scale"]
        elif step["type"] == "translation" and "translation" in step:
            shift = shift + step["translation"]
        elif step["type"] != "identity":
            raise FormatError(
                f"its coordinate transformation {step['type']!r} is not a list of scales or "
                "translations; resample it, or save it as NIfTI."
            )
    return scale, shift
