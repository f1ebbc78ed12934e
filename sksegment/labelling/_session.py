"""The interactive labelling session, independent of any GUI."""

import copy
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from sksegment._cases import CaseSources, SpecifiedGeometry
from sksegment.batch import find_scans, fitted_segmenter
from sksegment.core._time_series import get_frames
from sksegment.io import read_labels
from sksegment.io._frame_axis import match_channel_count
from sksegment.methods import make_segmenter
from sksegment.persistence import check_storable, load_model, save_model
from sksegment.quality import StructureQuality, doubtful_cases, measure_structures

from ._case import LabellingCase
from ._directory import LabelFolder, get_buffer_directory, get_done_path
from ._editor import CaseEditor
from ._importing import import_labels
from ._labels import BACKGROUND
from ._predicted_masks import PredictedMasks, find_predicted_masks
from ._preview import Preview, Previewer, apply_labels
from ._prompt_segmenter import PromptSegmenter
from ._review import CaseStatus, make_status, write_done_record
from ._suggest import CaseSelector, Suggestion

FilePath = str | os.PathLike[str]


class LabellingSession:
    """An interactive labelling session: edit, preview, accept, train and select the next case.

    The napari plugin is a GUI for this class. `preview`, `train` and `suggest` are slow. Each may
    run on its own thread while the case is edited, and supports progress and cancellation through
    ``sksegment.core.watch_progress``.

    Parameters
    ----------
    images : path-like
        A scan or a directory of scans.
    labels : path-like
        The label directory (see `LabelFolder`): a new one, or one to resume.
    structures : sequence of str, optional
        Structure names to add to the label directory, if it lacks them.
    model : segmenter or path-like, optional
        A fitted model to start with. The default is the one that predicted `masks`, or else the one
        last trained in `labels`.
    method : segmenter or str, default="auto"
        The segmenter that `train` fits, or its method name.
    existing : path-like, optional
        Existing labels to import, for the cases that have none in `labels`.
    series : str, optional
        The DICOM series to select for each patient.
    frames : bool, optional
        Whether the files' outermost axis is time, as in `read_image`.
    masks : path-like, optional
        Predicted masks to review, which are not modified. Without it and `model`, the latest output
        of ``predict`` for these scans and structures is used, if it lies beside `labels`.
    prompt_weights : path-like, optional
        The weights' directory for `PromptSegmenter`.

    Attributes
    ----------
    cases : dict
        Each scan's source by its name.
    folder : LabelFolder
        The label directory.
    case : LabellingCase
        The open case; initially the one that was edited last.
    editor : CaseEditor
        The open case's tools.
    segmenter : PromptSegmenter
        Segments their boxes and clicks.
    model : segmenter or None
        The latest model.

    Raises
    ------
    FileExistsError
        If `labels` contains files that no labelling session wrote.
    ValueError
        If `model` or `existing` has overlapping structures, or structures that conflict with those
        in `labels`.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import numpy as np
    >>> root = pathlib.Path(tempfile.mkdtemp())
    >>> np.save(root / "scan.npy", np.indices((40, 40))[1] >= 20)
    >>> session = LabellingSession(root / "scan.npy", root / "labels", structures=["Bright"])
    >>> session.case.paint(np.s_[10:30, 15], 0)
    >>> session.case.paint(np.s_[10:30, 25], 1)
    >>> session.case.accept(session.preview().mask)
    >>> session.case.labels.values[0, [12, 28]].tolist()
    [0, 1]
    """

    def __init__(
        self,
        images: FilePath,
        labels: FilePath,
        *,
        structures: Sequence[str] = (),
        model: Any = None,
        method: Any = "auto",
        existing: FilePath | None = None,
        series: str | None = None,
        frames: bool | None = None,
        masks: FilePath | None = None,
        prompt_weights: FilePath | None = None,
    ) -> None:
        self._method = make_segmenter(method) if isinstance(method, str) else method
        check_storable(self._method)
        self.model = None if model is None else fitted_segmenter(model)
        self.cases = find_scans(images, self.model, series=series, apart=labels)
        self.segmenter = PromptSegmenter(prompt_weights)
        self._geometry = SpecifiedGeometry(frames=frames)
        self._masks = None if masks is None else PredictedMasks(masks, self.cases)

        if existing is not None:
            import_labels(images, existing, labels, self.cases, series, frames)
        self.folder = LabelFolder(labels, _get_model_structures(self.model))
        if self.model is None:
            self._masks = self._masks or find_predicted_masks(self.folder, self.cases, frames)
            self._load_model()
        for name in structures:
            if name not in self.folder.structures.values():
                self.folder.add_structure(name)

        self._files = {name: self.folder.file(name, self.cases[name]) for name in self.cases}
        self._previewer = Previewer(self._files, self._read_case)
        self._case_selector = CaseSelector(self.cases, self._geometry)
        edits = [
            (file.stat().st_mtime_ns, name)
            for name in self.cases
            for file in self._list_saved_files(name)
        ]
        self.case: LabellingCase
        self.open(max(edits)[1] if edits else next(iter(self.cases)))

    @property
    def labelled(self) -> list[str]:
        """The cases that have at least one labelled voxel."""
        return [name for name, file in self._files.items() if file.exists()]

    @property
    def mask_directory(self) -> Path | None:
        """The directory of the predicted masks that are reviewed, until `train` supersedes them."""
        return self._masks.directory if self._masks else None

    def open(self, name: str, frame: int | None = None) -> LabellingCase:
        """Read a scan and its labels, and make it the open `case`.

        Parameters
        ----------
        name : str
            One of `cases`.
        frame : int, optional
            The frame of a time series. The default is the first that has labels.

        Returns
        -------
        LabellingCase
            The case.

        Raises
        ------
        ValueError
            If `name` is not in `cases`, or the scan has no such `frame`.
        """
        if name not in self.cases:
            raise ValueError(f"name must be one of the session's cases; got {name!r}.")
        case = self.case if frame is not None and name == self.case.name else self._read_case(name)
        case = case if frame is None else case.with_frame(frame)
        self.case, self.editor = case, CaseEditor(case, self.segmenter)
        return case

    def read_mask(self) -> np.ndarray | None:
        """Read the open case's mask from `mask_directory`, for `CaseEditor.set_preview`.

        Returns
        -------
        ndarray of int or None
            The predicted values; None if there is no mask for the case.
        """
        case = self.case
        if self._masks is None or case.name not in self._masks.sources:
            return None
        mask = self._masks.read_mask(case.name, case.series or case.image, case.image.frame)
        names = {value: mask.label_names.get(value, "") for value in mask.values if value}
        if not names.keys() <= self.folder.structures.keys():
            self.folder = LabelFolder(self.folder.path, names)
        return mask.array

    def get_review_queue(self) -> list[CaseStatus]:
        """Return each case's state, expected Dice, flags and sizes.

        The estimates come from `mask_directory`, and from the scans that `model` has segmented for
        `preview` or `suggest`.

        Returns
        -------
        list of CaseStatus
            In the order of `cases`.
        """
        predicted, structures = self._get_predicted_structures(), self.folder.structures
        return [
            make_status(
                name,
                predicted.get(name, []),
                structures,
                get_done_path(self.folder, name),
                is_begun=bool(self._list_saved_files(name)),
            )
            for name in self.cases
        ]

    def find_next_flagged(self) -> str | None:
        """Return the flagged case that follows the open one and is not done, worst first.

        Returns
        -------
        str or None
            Its name; None if no other flagged case is left.
        """
        flagged = doubtful_cases(self._get_predicted_structures())
        if self.case.name in flagged:
            index = flagged.index(self.case.name)
            flagged = flagged[index + 1 :] + flagged[:index]
        return next((n for n in flagged if not get_done_path(self.folder, n).exists()), None)

    def mark_done(self) -> None:
        """Mark the open case as done, until it is edited again.

        Raises
        ------
        ValueError
            If the case has no labels.
        """
        case = self.case
        if not self._files[case.name].exists():
            raise ValueError(f"{case.name} has no labels yet; draw or accept a mask first.")
        masks = get_frames(read_labels(self._files[case.name], case.series or case.image))
        rows = [
            row for mask in masks for row in measure_structures(mask, mask, self.folder.structures)
        ]
        write_done_record(get_done_path(self.folder, case.name), rows)

    def prepare(self) -> None:
        """Precompute the open case's features, to speed up the first preview."""
        self._previewer.fill_cache(self.case)

    def preview(
        self,
        block: Sequence[slice] | None = None,
        *,
        from_model: bool = False,
        use_position: bool | None = None,
    ) -> Preview | None:
        """Predict the open case.

        Parameters
        ----------
        block : sequence of slice, optional
            The region to predict, such as the visible slice: one slice for each axis.
        from_model : bool, default=False
            Whether to predict with `model`. Otherwise a small classifier is fitted to the labels of
            this case and of the last few that were edited.
        use_position : bool, optional
            Whether that classifier also uses position features. That suits organs, but not
            scattered objects such as cells. The default is True in 3D.

        Returns
        -------
        Preview or None
            The block's prediction. None until there is a model, or the labels hold both the
            background and a structure.
        """
        case = self.case
        predicted = self._predict_block(case, block, from_model, use_position)
        return predicted and apply_labels(predicted, case.labels, tuple(block or ()))

    def train(self, warm_start: bool = False) -> Any:
        """Fit the method to all the labels, and save it in the label directory.

        If that fails or is cancelled, `model` and its file are unchanged.

        Parameters
        ----------
        warm_start : bool, default=False
            Whether to fine-tune `model`, which is faster than training from scratch.

        Returns
        -------
        segmenter
            The new `model`.

        Raises
        ------
        ValueError
            If no case has labels.
        """
        labelled = self.labelled
        if not labelled:
            raise ValueError("No scan has labels yet; paint the background and a structure first.")
        scans = [self.cases[name] for name in labelled]
        files = [self._files[name] for name in labelled]
        sources = CaseSources.from_inputs(scans, files, frames=self._geometry.frames)
        if warm_start and self.model is not None:
            model = copy.deepcopy(self.model).set_params(warm_start=True)
            model.fit(sources, None).set_params(warm_start=False)
        else:
            model = clone(self._method).fit(sources, None)
        save_model(model, self.folder.model_path)
        self.model, self._masks = model, None
        self._previewer.structures = {}
        self._case_selector = CaseSelector(self.cases, self._geometry)
        return model

    def suggest(self, n: int = 1) -> list[Suggestion]:
        """Select unlabelled cases by active learning, as the function `suggest` does.

        Parameters
        ----------
        n : int, default=1
            The number of cases.

        Returns
        -------
        list of Suggestion
            The best first; empty if every case has labels.
        """
        return self._case_selector.select_cases(self.model, n, self.labelled)

    def _load_model(self) -> None:
        """Load the model that predicted the masks, or else the one that was trained here."""
        if self._masks and self._masks.model_path:
            # The file may have been replaced since, and the masks can be reviewed without it.
            with suppress(ValueError, OSError):
                model = fitted_segmenter(self._masks.model_path)
                self.folder = LabelFolder(self.folder.path, _get_model_structures(model))
                self.model = model
        if self.model is None and self.folder.model_path.exists():
            self.model = load_model(self.folder.model_path)

    def _read_case(self, name: str) -> LabellingCase:
        scan = self._geometry.read_scan(self.cases[name], None)
        if self.model is not None:
            scan = match_channel_count(scan, self.model.preprocessor_.n_channels_)
        return LabellingCase(name, self.cases[name], self.folder, scan)

    def _list_saved_files(self, name: str) -> list[Path]:
        files = [self._files[name], *get_buffer_directory(self.folder, name).glob("*.npz")]
        return [file for file in files if file.exists()]

    def _get_predicted_structures(self) -> dict[str, list[StructureQuality]]:
        logged = self._masks.structures if self._masks else {}
        return self._previewer.structures | self._case_selector.structures | logged

    def _predict_block(
        self,
        case: LabellingCase,
        block: Sequence[slice] | None,
        from_model: bool,
        use_position: bool | None,
    ) -> Preview | None:
        """Implement `preview`, without the labels on top."""
        shape = case.image.shape
        axes = zip(block or [slice(None)] * len(shape), shape, strict=True)
        bounded = tuple(slice(*axis_slice.indices(size)[:2]) for axis_slice, size in axes)
        if not from_model:
            use_position = len(shape) == 3 if use_position is None else use_position
            return self._previewer.predict_from_scribbles(case, bounded, use_position)
        if self.model is None:
            return None
        return self._previewer.predict_from_model(case, bounded, self.model)


def _get_model_structures(model: Any) -> dict[int, str]:
    if model is None:
        return {}
    background, *values = model.classes_.tolist()
    if background != BACKGROUND or len(model.layers_) > 1:
        raise ValueError(
            "A labelling session writes a single label map with background 0, so model must not "
            "have overlapping structures or another background value; start without it."
        )
    return {value: model.label_names_.get(value, "") for value in values}
