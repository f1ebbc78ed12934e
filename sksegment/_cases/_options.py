"""Options that control how images and labels are read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from sksegment.core import Image, TimeSeries
from sksegment.io._images import as_scan

#: The options that `io.load_cases` and `metrics.evaluate` spell differently.
_IO_NAMES = {"label_names": "names", "missing_labels": "missing"}


@dataclass(frozen=True)
class LabelOptions:
    """The parameters that define the reference labels, named and documented as in `Segmenter`."""

    label_threshold: float | None = None
    ignore_label: int | None = None
    structures: Sequence[str] | Mapping[str, int] | None = None
    label_names: Mapping[int, str] | None = None
    missing_labels: str = "auto"
    channel_axis: int | None = None

    @classmethod
    def from_estimator(cls, estimator: object) -> Self:
        """Collect an estimator's options; those that it does not have keep their defaults."""
        defaults = cls().get_params().items()
        return cls(**{name: getattr(estimator, name, default) for name, default in defaults})

    @classmethod
    def from_io_arguments(cls, **arguments: Any) -> Self:
        """Collect options that are named as in `io.load_cases`."""
        names = {io_name: name for name, io_name in _IO_NAMES.items()}
        return cls(**{names.get(name, name): value for name, value in arguments.items()})

    def get_params(self) -> dict[str, Any]:
        """Return all options by estimator parameter name."""
        return dict(vars(self))

    def get_changed_params(self) -> dict[str, Any]:
        """Return the options that differ from their defaults, by estimator parameter name."""
        defaults = vars(LabelOptions())
        return {
            name: value
            for name, value in vars(self).items()
            # The values may be arrays, whose comparison with None is elementwise.
            if (value is not None if defaults[name] is None else value != defaults[name])
        }

    def to_io_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of `io.load_cases` and `metrics.evaluate`.

        `channel_axis` is omitted, because it applies only to functions that read images.
        """
        params = vars(self).items()
        return {_IO_NAMES.get(name, name): v for name, v in params if name != "channel_axis"}


class SpecifiedGeometry(NamedTuple):
    """The spacing, orientation and time axis to assume for images whose files have none."""

    spacing: float | Sequence[float] | None = None
    orientation: str | None = None
    frames: bool | None = None

    def read_scan(self, source: Any, channel_axis: int | None) -> Image | TimeSeries:
        """Read an image or a time series, and fill in the geometry that it lacks."""
        scan = as_scan(source, channel_axis, self.frames)
        if isinstance(scan, TimeSeries):
            return scan.map_frames(self._apply_geometry)
        return self._apply_geometry(scan)

    def _apply_geometry(self, image: Image) -> Image:
        is_specified = self.spacing is not None or self.orientation is not None
        return image.with_geometry(self.spacing, self.orientation) if is_specified else image
