"""Plot an image's orthogonal planes with a mask overlay."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from ..core import Segmentation
from ..io import as_image, as_labels
from ..metrics import Scores, evaluate, read_as_fitted
from ._planes import Plane, cut_planes, outline
from ._style import class_colors, create_figure, format_class_label

_LEGEND_COLUMNS = 3


class OverlayDisplay:
    """Axial, coronal and sagittal planes at true aspect ratio, overlaid with masks.

    The prediction is filled and the ground truth is outlined. Each structure is drawn in full,
    overlaps included, and in its stored colour if it has one. A 2D image has one plane. Volumes are
    reoriented to the radiological convention; those without an orientation, such as plain arrays,
    are shown as stored.

    Parameters
    ----------
    image : Image, path or array
        The scan.
    y_pred : Image, path or array
        The mask to fill.
    y_true : Image, path or array, optional
        The mask to outline.
    ignore_label : int, optional
        A value that is not drawn.

    Attributes
    ----------
    figure_ : matplotlib.figure.Figure
        The figure.
    axes_ : ndarray of matplotlib.axes.Axes
        One for each plane.
    position_ : tuple of int
        The voxel that the planes pass through.

    Examples
    --------
    >>> mask = np.zeros((8, 8, 4), dtype=int)
    >>> mask[2:5, 3:6, 1] = 1
    >>> OverlayDisplay.from_predictions(mask * 100.0, mask).position_
    (2, 3, 1)
    """

    def __init__(
        self, image: Any, y_pred: Any, y_true: Any = None, *, ignore_label: int | None = None
    ) -> None:
        self.image = as_image(image)
        self.y_pred = as_labels(y_pred, like=self.image)
        self.y_true = None if y_true is None else as_labels(y_true, like=self.image)
        self.ignore_label = ignore_label

    @classmethod
    def from_predictions(cls, image: Any, y_pred: Any, y_true: Any = None, **options: Any) -> Self:
        """Plot an existing prediction.

        Parameters
        ----------
        image : Image, path or array
            The scan.
        y_pred : Image, path or array
            The mask to fill.
        y_true : Image, path or array, optional
            The mask to outline.
        **options
            ``ignore_label``, and the arguments of `plot`.

        Returns
        -------
        OverlayDisplay
            The display, plotted.
        """
        ignore_label = options.pop("ignore_label", None)
        return cls(image, y_pred, y_true, ignore_label=ignore_label).plot(**options)

    @classmethod
    def from_estimator(cls, estimator: Any, image: Any, y_true: Any = None, **options: Any) -> Self:
        """Segment one image and plot the result.

        Parameters
        ----------
        estimator : segmenter
            A fitted segmenter. `image` and `y_true` are read with the same options as in ``fit``.
        image : Image, path or array
            The scan.
        y_true : Image, path or array, optional
            The mask to outline.
        **options
            The arguments of `plot`.

        Returns
        -------
        OverlayDisplay
            The display, plotted.
        """
        if y_true is None:
            image = as_image(image, estimator.channel_axis)
        else:
            (image, *_), (y_true, *_) = read_as_fitted(estimator, [image], [y_true])
        mask = estimator.predict([image])[0]
        return cls(image, mask, y_true).plot(**options)

    def plot(
        self,
        axes: Sequence[Any] | None = None,
        *,
        position: Sequence[int] | None = None,
        zoom: bool = False,
        channel: int = 0,
        window: tuple[float, float] | None = None,
        alpha: float = 0.5,
        legend: bool = True,
    ) -> Self:
        """Draw the planes.

        Parameters
        ----------
        axes : sequence of matplotlib.axes.Axes, optional
            One for each plane. The default is a new figure.
        position : sequence of int, optional
            The voxel that the planes pass through. The default shows most structures and errors.
        zoom : bool, default=False
            Whether to crop the planes to the surroundings of the structures.
        channel : int, default=0
            The channel of the image to show.
        window : (float, float), optional
            The values shown as black and white. The default is the planes' percentiles 1 and 99.5.
        alpha : float, default=0.5
            The opacity of the prediction.
        legend : bool, default=True
            Whether to draw a legend of the structures below the planes.

        Returns
        -------
        OverlayDisplay
            This display.

        Raises
        ------
        ValueError
            If `channel`, `position` or `window` is out of range, or `axes` does not hold one Axes
            for each plane.
        """
        reference = self.y_true or self.y_pred
        scores = evaluate(reference, self.y_pred, ignore_label=self.ignore_label, metrics="dice")
        colors = class_colors(scores.labels) | _get_structure_colors(
            [reference, self.y_pred], scores.labels
        )
        planes = cut_planes(
            self.image,
            self.y_pred,
            self.y_true,
            scores.labels,
            position=position,
            zoom=zoom,
            channel=channel,
            window=window,
        )
        self.position_ = planes[0].position
        self.axes_ = np.ravel(_create_axes(planes, len(colors)) if axes is None else axes)
        if len(self.axes_) != len(planes):
            raise ValueError(f"axes must hold {len(planes)} Axes; got {len(self.axes_)}.")
        self.figure_ = self.axes_[0].figure
        for ax, plane in zip(self.axes_, planes, strict=True):
            _draw_fill(ax, plane, colors, alpha)
            _draw_annotations(ax, plane, colors)
        if legend and colors:
            self._draw_legend(scores, colors, alpha)
        return self

    def _draw_legend(self, scores: Scores, colors: Mapping[int, str], alpha: float) -> None:
        from matplotlib.patches import Patch

        handles = []
        for label, dice in scores.class_means("dice").items():
            text = format_class_label(label, scores.label_names)
            text += "" if self.y_true is None else f" (Dice {dice:.2f})"
            color = colors[label]
            handles.append(Patch(facecolor=(color, alpha), edgecolor=color, label=text))
        title = None if self.y_true is None else "filled: prediction; outlined: ground truth"
        columns = min(len(handles), _LEGEND_COLUMNS)
        self.figure_.legend(
            handles=handles, loc="outside lower center", ncols=columns, title=title, frameon=False
        )


def _get_structure_colors(masks: list[Segmentation], labels: Sequence[int]) -> dict[int, str]:
    """Return the structures' stored colours, if every label has a distinct one."""
    infos = (item for mask in masks for item in mask.structures.items())
    colors = {v: "#" + bytes(info.color).hex() for v, info in infos if info.color and v in labels}
    return colors if len(set(colors.values())) == len(labels) else {}


def _create_axes(planes: list[Plane], n_structures: int) -> Any:
    widths, heights = np.transpose([plane.size for plane in planes])
    inches_per_mm = min(11 / widths.sum(), 5 / heights.max())
    legend_height = 0.8 + 0.22 * math.ceil(n_structures / _LEGEND_COLUMNS)
    width, height = widths.sum() * inches_per_mm, heights.max() * inches_per_mm
    figure = create_figure(max(width, 7), height + legend_height)
    return figure.subplots(1, len(planes), width_ratios=widths)


def _draw_fill(ax: Any, plane: Plane, colors: Mapping[int, str], alpha: float) -> None:
    from matplotlib.colors import to_rgba

    fill = np.zeros((*plane.y_pred.shape, 4), dtype=np.float32)
    for label, inside in plane.predicted_masks.items() if alpha else ():
        # Alpha-composite over the larger structures, which are drawn first.
        underlay = fill[inside]
        underlay_alpha = underlay[:, 3:] * (1 - alpha)
        blended = (underlay * underlay_alpha + np.multiply(to_rgba(colors[label]), alpha)) / (
            underlay_alpha + alpha
        )
        fill[inside] = np.column_stack([blended[:, :3], underlay_alpha + alpha])
    image_options = {"extent": (0, *plane.size, 0), "interpolation": "nearest"}
    image_options |= {"origin": "upper", "aspect": "equal"}
    ax.imshow(plane.grey.astype(float), cmap="gray", clim=plane.window, **image_options)
    ax.imshow(fill, **image_options)


def _draw_annotations(ax: Any, plane: Plane, colors: Mapping[int, str]) -> None:
    from matplotlib.collections import LineCollection
    from matplotlib.patheffects import withStroke

    if plane.y_true is not None:
        step = np.divide(plane.size, plane.y_true.shape[::-1])
        for label, color in colors.items():
            edges = list(outline(plane.true_masks.get(label, np.zeros((1, 1), bool))) * step)
            # A black border separates the line from a fill of the same colour.
            for line_color, width in (("black", 1.9), (color, 0.9)):
                lines = LineCollection(edges, colors=line_color, capstyle="projecting", lw=width)
                ax.add_collection(lines, autolim=False)
    border = withStroke(linewidth=2, foreground="black")
    for direction, location in zip(plane.sides, [(0.03, 0.5), (0.5, 0.96)], strict=False):
        style = {"color": "white", "ha": "center", "va": "center", "path_effects": [border]}
        ax.text(*location, direction, transform=ax.transAxes, **style)
    ax.set(title=plane.title, xticks=[], yticks=[])
