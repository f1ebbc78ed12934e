"""Validate parameters, input images and optional dependencies."""

import math
from collections.abc import Collection
from importlib import import_module
from numbers import Integral, Real
from typing import Any

import numpy as np

from ._image import Image

#: The type of a ``random_state`` parameter.
type Seed = int | np.random.RandomState | None


def check_choice(value: object, name: str, choices: Collection[object]) -> None:
    """Check that a parameter is one of the allowed values.

    Parameters
    ----------
    value : object
        The parameter's value.
    name : str
        The parameter's name, for the error message.
    choices : collection
        The allowed values.

    Raises
    ------
    ValueError
        If `value` is not in `choices`.
    """
    if value not in tuple(choices):
        raise ValueError(f"{name} must be one of {tuple(choices)}; got {value!r}.")


def check_count(value: object, name: str, least: int = 1, also: Collection[object] = ()) -> None:
    """Check that a parameter is an integer of at least a minimum value.

    Parameters
    ----------
    value : object
        The parameter's value.
    name : str
        The parameter's name, for the error message.
    least : int, default=1
        The minimum value.
    also : collection, default=()
        Other allowed values, such as None or "auto".

    Raises
    ------
    ValueError
        If `value` is neither such an integer nor in `also`.
    """
    if not (isinstance(value, Integral) and int(value) >= least):
        _raise_unless_allowed(also, value, name, f"an integer of at least {least}")


def check_positive(
    value: object, name: str, or_zero: bool = False, also: Collection[object] = ()
) -> None:
    """Check that a parameter is a finite positive number.

    Parameters
    ----------
    value : object
        The parameter's value.
    name : str
        The parameter's name, for the error message.
    or_zero : bool, default=False
        Whether 0 is allowed too.
    also : collection, default=()
        Other allowed values, such as None or "auto".

    Raises
    ------
    ValueError
        If `value` is neither such a number nor in `also`.
    """
    if not (isinstance(value, Real) and 0 <= float(value) < math.inf and (or_zero or value != 0)):
        bound = "of at least 0" if or_zero else "above 0"
        _raise_unless_allowed(also, value, name, f"a finite number {bound}")


def check_axes_and_channels(image: Image, ndim: int, n_channels: int) -> None:
    """Check that an image has the number of axes and channels seen in ``fit``.

    Parameters
    ----------
    image : Image
        The new image.
    ndim : int
        The training images' number of spatial axes.
    n_channels : int
        The training images' number of channels.

    Raises
    ------
    ValueError
        If either number differs.
    """
    if (image.ndim, image.n_channels) != (ndim, n_channels):
        frames_advice = (
            "an extra axis is time, pass --frames (frames=True in Python)"
            if image.frame is None
            else "the frames are slices or channels, pass --no-frames (frames=False in Python)"
        )
        raise ValueError(
            f"{image.title} is {image.ndim}D with {image.n_channels} channel(s), but the training "
            f"images were {ndim}D with {n_channels}. All images need the same axes and channels; "
            f"if an array's axis holds channels, set channel_axis, and if {frames_advice}."
        )


def _raise_unless_allowed(
    allowed_values: Collection[object], value: object, name: str, requirement: str
) -> None:
    if value not in tuple(allowed_values):
        options = " or ".join([*map(repr, allowed_values), requirement])
        raise ValueError(f"{name} must be {options}; got {value!r}.")


def require(module: str, purpose: str, package: str | None = None) -> Any:
    """Import an optional dependency.

    Parameters
    ----------
    module : str
        The name to import.
    purpose : str
        The feature that needs it, such as "Reading TIFF files".
    package : str, optional
        The distribution's name, if it differs from the module's. Separate several names by spaces.

    Returns
    -------
    module
        The imported module.

    Raises
    ------
    ImportError
        If the module is not installed. The message contains the install command.
    """
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        package = package or module.partition(".")[0]
        names = " and ".join(package.split())
        raise ImportError(f"{purpose} needs {names}: run `pip install {package}`.") from error
