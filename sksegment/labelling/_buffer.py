"""One case's unaccepted changes, with the undo history of all its edits."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sksegment.io import atomic_write
from sksegment.io._format import wrap_read_errors

from ._blocks import Block, find_block, get_full_block
from ._case import LabellingCase
from ._labels import CaseLabels
from ._marks import Plane, StructureMarks

#: The oldest undo steps are discarded once the history holds more than this.
_MAX_HISTORY_BYTES = 2**30


class Prompt(NamedTuple):
    """The box and the clicks that a further click on the same slice refines."""

    value: int
    plane: Plane
    box: tuple[float, ...] | None
    points: tuple[tuple[int, ...], ...]
    point_labels: tuple[bool, ...]


class SliceChange(NamedTuple):
    """A change of one structure that has not yet spread from its slice."""

    value: int
    plane: Plane
    #: The slice's mask before the edit; None for an end mark.
    previous_mask: np.ndarray | None


class BufferState(NamedTuple):
    """An edit buffer's values other than its voxels. The first two fields are saved."""

    marks: Mapping[int, StructureMarks] = {}
    #: Whether any proposed voxel was derived from a prediction.
    uses_prediction: bool = False
    prompt: Prompt | None = None
    pending_changes: tuple[SliceChange, ...] = ()


class Patch(NamedTuple):
    """A buffer's new state, and the new content of one block. None leaves an array unchanged."""

    state: BufferState
    block: Block
    proposal: np.ndarray | None = None
    labels: CaseLabels | None = None

    @property
    def byte_count(self) -> int:
        """An upper bound on the size of its arrays."""
        proposal_bytes = 0 if self.proposal is None else self.proposal.nbytes
        return proposal_bytes + (0 if self.labels is None else 3 * self.labels.painted.nbytes)


class EditBuffer:
    """The displayed mask has the proposal over the case's labels, and those over the preview.

    The proposal holds what boxes, clicks and the other tools have changed, until it is accepted.
    """

    def __init__(self, case: LabellingCase) -> None:
        self.case = case
        self.unknown = case.labels.unknown
        self.proposal = np.full_like(case.labels.painted, self.unknown)
        self.preview: np.ndarray | None = None
        self.state = BufferState()
        self.undo_steps: list[list[Patch]] = []
        self.redo_steps: list[list[Patch]] = []
        if case._buffer_path.exists():
            self._read_file(case._buffer_path)

    def get_marks(self, value: int) -> StructureMarks:
        """Return a structure's marks."""
        return self.state.marks.get(value, StructureMarks())

    def get_base_mask(self, block: Block) -> np.ndarray:
        """Return a block of the displayed mask without the proposal."""
        values = self.case.labels.values[block]
        if self.preview is None:
            return values
        return np.where(values == self.unknown, self.preview[block], values)

    def get_mask(self, block: Block) -> np.ndarray:
        """Return a block of the displayed mask."""
        proposal = self.proposal[block]
        return np.where(proposal == self.unknown, self.get_base_mask(block), proposal)

    def commit_patch(self, patch: Patch, *, amend: bool = False) -> None:
        """Apply and save a patch, as a new undo step or, with `amend`, as part of the last."""
        inverse = self._apply_patch(patch)
        if not amend:
            self.undo_steps.append([])
            self.redo_steps.clear()
        if self.undo_steps:
            self.undo_steps[-1].append(inverse)
        sizes = [sum(patch.byte_count for patch in step) for step in self.undo_steps[-2::-1]]
        del self.undo_steps[: np.count_nonzero(np.cumsum(sizes) > _MAX_HISTORY_BYTES)]

    def replay_step(self, source: list[list[Patch]], target: list[list[Patch]]) -> None:
        """Apply the last step of `source`, if there is one, and append its inverse to `target`."""
        if source:
            target.append([self._apply_patch(patch) for patch in reversed(source[-1])])
            source.pop()

    def _apply_patch(self, patch: Patch) -> Patch:
        """Apply and save a patch, and return its inverse."""
        block, labels = patch.block, self.case.labels
        inverse = Patch(
            self.state,
            block,
            None if patch.proposal is None else self.proposal[block].copy(),
            None if patch.labels is None else crop_labels(labels, block),
        )
        if patch.labels is not None:
            self.case._save_labels(_paste_labels(labels, block, patch.labels))
        self._set_content(patch)
        try:
            with self.case._guard_edit():
                self._write_file(self.case._buffer_path)
        except BaseException:
            self._set_content(inverse)
            raise
        return inverse

    def _set_content(self, patch: Patch) -> None:
        self.state = patch.state
        if patch.proposal is not None:
            self.proposal[patch.block] = patch.proposal

    def _write_file(self, path: Path) -> None:
        block = find_block(self.proposal != self.unknown)
        if block is None:
            self.state = self.state._replace(uses_prediction=False)
            if not self.state.marks:
                path.unlink(missing_ok=True)
                return
        block = block or (slice(0, 0),) * self.proposal.ndim
        metadata = {
            "shape": self.proposal.shape,
            "block": [(axis_slice.start, axis_slice.stop) for axis_slice in block],
            "uses_prediction": self.state.uses_prediction,
            "marks": [
                [value, marks.outer_value, *map(sorted, (marks.keys, marks.firsts, marks.lasts))]
                for value, marks in self.state.marks.items()
            ],
        }
        with atomic_write(path) as temporary_path, temporary_path.open("wb") as stream:
            np.savez_compressed(
                stream, proposal=self.proposal[block], metadata=json.dumps(metadata, default=int)
            )

    def _read_file(self, path: Path) -> None:
        with wrap_read_errors(path), np.load(path) as stored:
            metadata = json.loads(stored["metadata"].item())
            if tuple(metadata["shape"]) != self.proposal.shape:
                raise ValueError(
                    f"it has shape {tuple(metadata['shape'])}, and the scan has shape "
                    f"{self.proposal.shape}"
                )
            self.proposal[*(slice(*limits) for limits in metadata["block"])] = stored["proposal"]
            marks = {
                value: StructureMarks(
                    _parse_planes(keys), _parse_planes(firsts), _parse_planes(lasts), outer
                )
                for value, outer, keys, firsts, lasts in metadata["marks"]
            }
            self.state = BufferState(marks, metadata["uses_prediction"])

    @property
    def full_block(self) -> Block:
        """The block of the whole scan."""
        return get_full_block(self.proposal.shape)


def crop_labels(labels: CaseLabels, block: Block) -> CaseLabels:
    """Copy a block of a case's labels."""
    is_prompted = np.broadcast_to(labels.is_prompted, labels.painted.shape)[block].copy()
    painted, accepted = labels.painted[block].copy(), labels.accepted[block].copy()
    return CaseLabels(painted, accepted, labels.unknown, is_prompted)


def _paste_labels(labels: CaseLabels, block: Block, crop: CaseLabels) -> CaseLabels:
    arrays = {}
    for name in ("painted", "accepted", "is_prompted"):
        # An unchanged array keeps its identity, on which the preview's cache is keyed.
        arrays[name] = getattr(labels, name)
        full_array = np.broadcast_to(arrays[name], labels.painted.shape)
        if not np.array_equal(full_array[block], getattr(crop, name)):
            arrays[name] = full_array.copy()
            arrays[name][block] = getattr(crop, name)
    return CaseLabels(unknown=labels.unknown, **arrays)


def _parse_planes(pairs: list[list[int]]) -> frozenset[Plane]:
    return frozenset(Plane(*pair) for pair in pairs)
