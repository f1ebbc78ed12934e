"""Colours, labels and figures shared by the displays."""

from collections.abc import Mapping, Sequence
from colorsys import hsv_to_rgb
from itertools import chain, count
from typing import Any

from ..core import class_title

# Bright enough on grey, and distinct for the common kinds of colour blindness.
_COLORS = ("#E69F00", "#56B4E9", "#009E73", "#F0E442", "#CC79A7", "#D55E00", "#0072B2")


def class_colors(labels: Sequence[int]) -> dict[int, str]:
    """Return the colours in which the displays and the report draw structures.

    Parameters
    ----------
    labels : sequence of int
        The structures' values.

    Returns
    -------
    dict of int to str
        A colour for each, by its index in `labels`.

    Examples
    --------
    >>> class_colors([3, 200])
    {3: '#E69F00', 200: '#56B4E9'}
    """
    golden_hues = (hsv_to_rgb(n * 0.618034 % 1, (0.9, 0.5)[n % 2], 1) for n in count())
    extra_colors = (
        "#" + bytes(round(255 * component) for component in rgb).hex() for rgb in golden_hues
    )
    return dict(zip(labels, chain(_COLORS, extra_colors), strict=False))


def format_class_label(label: int, names: Mapping[int, str]) -> str:
    """Format a structure's display name, escaped so that matplotlib does not parse mathtext."""
    name = "".join(c if c.isprintable() else " " for c in class_title(label, names))
    return name.replace("$", r"\$")


def create_figure(width: float, height: float) -> Any:
    """Create a figure that is managed by pyplot, so that ``plt.show`` displays it."""
    from matplotlib import pyplot

    return pyplot.figure(figsize=(width, height), layout="constrained")
