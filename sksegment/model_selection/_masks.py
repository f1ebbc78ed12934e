"""Write the out-of-fold masks of a comparison."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from .. import io
from .._cases import is_file_source
from ..core import Image, Segmentation
from ._packed_cases import PackedCase, PackedLabels, collect_label_names


class MaskWriter:
    """Writes ``output_directory/method/case`` in the scan's format; nothing if that is None."""

    def __init__(
        self,
        output_directory: str | os.PathLike[str] | None,
        methods: Iterable[str],
        cases: Sequence[PackedCase],
        channel_axis: int | None,
    ) -> None:
        self._channel_axis = channel_axis
        self._overlapping = any(
            mask.n_layers > 1 for case in cases for mask in case.labels.values()
        )
        self._names = collect_label_names(cases)
        self._paths: dict[tuple[str, str], Path] = {}
        if output_directory is None:
            return
        for method in methods:
            if Path(method).name != method or method in ("", ".."):
                raise ValueError(f"The method name {method!r} is not a valid directory name.")
            for case in cases:
                path = Path(output_directory, method, f"{case.name}.nii.gz")
                if is_file_source(case.source):
                    path = io.mask_path(case.source, Path(output_directory, method), name=case.name)
                self._paths[method, case.name] = path

    def list_outputs(self) -> list[Path]:
        """List the files that may be written."""
        if not self._overlapping:
            return list(self._paths.values())
        return [file for path in self._paths.values() for file in io.label_paths(path, self._names)]

    def write_mask(self, method: str, case: PackedCase, masks: Sequence[PackedLabels]) -> None:
        """Write one method's mask of one case. The unlabelled frames of a series are left empty."""
        if not (path := self._paths.get((method, case.name))):
            return
        scan = case.read_scan(self._channel_axis)
        masks_by_frame = dict(zip(case.labels, masks, strict=True))

        def unpack_mask(image: Image) -> Segmentation:
            if image.frame in masks_by_frame:
                return masks_by_frame[image.frame].to_segmentation(image)
            return Segmentation.of(io.blank(image))

        labels = unpack_mask(scan) if isinstance(scan, Image) else scan.map_frames(unpack_mask)
        io.write_labels(labels, path, overlapping=self._overlapping)
