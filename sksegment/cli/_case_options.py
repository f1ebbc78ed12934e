"""The groups of options with which commands find, read and group cases."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import BadParameter, Option

from ._options import Series
from ._terminal import format_count

if TYPE_CHECKING:
    from .._cases import CaseSources


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Expose each dataclass parameter of `command` to Typer as that dataclass's fields."""
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            parameters += inspect.signature(groups[name]).parameters.values()
        else:
            parameters.append(parameter)

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        for name, group in groups.items():
            arguments[name] = group(**{f.name: arguments.pop(f.name) for f in fields(group)})
        command(**arguments)

    signature = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])
    vars(run_command)["__signature__"] = signature
    run_command.__annotations__ = {p.name: p.annotation for p in parameters}
    return run_command


Frames = Annotated[
    bool | None,
    Option(
        "--frames/--no-frames",
        help="Whether the outermost axis is time. Default: as each file states.",
        show_default=False,
    ),
]


@dataclass(frozen=True)
class ImageArguments:
    """The options that select the scans and specify their geometry."""

    series: Series = None
    spacing: Annotated[
        str | None,
        Option(
            metavar="MM[,MM,...]", help="The voxel size on each axis, for files that have none."
        ),
    ] = None
    orientation: Annotated[
        str | None,
        Option(metavar="AXES", help="The axis directions, such as RAS, for files that have none."),
    ] = None
    frames: Frames = None

    def parse_params(self) -> dict[str, Any]:
        """Return the keyword arguments of the Python API."""
        return vars(self) | {"spacing": _parse_spacing(self.spacing)}


@dataclass(frozen=True)
class LabelArguments:
    """The command-line form of `LabelOptions`."""

    label_threshold: Annotated[
        float | None,
        Option(metavar="T", help="Make the masks binary: 1 where they are at least T."),
    ] = None
    ignore_label: Annotated[
        int | None, Option(metavar="L", help="The label value of voxels whose class is unknown.")
    ] = None
    structures: Annotated[
        list[str] | None,
        Option(
            "--structure", metavar="NAME[=VALUE]", help="A named structure to use; repeat for more."
        ),
    ] = None
    names: Annotated[
        list[str] | None,
        Option(
            "--name", metavar="VALUE=NAME", help="Name a value of plain masks; repeat for more."
        ),
    ] = None
    missing: Annotated[
        Literal["auto", "absent", "unannotated"] | None,
        Option(metavar="KIND", help="Treat a case's missing class as absent or unannotated."),
    ] = None

    def parse_params(self) -> dict[str, Any]:
        """Return the options that the user passed, by estimator parameter name."""
        params = {
            "label_threshold": self.label_threshold,
            "ignore_label": self.ignore_label,
            "structures": _parse_structures(self.structures),
            "label_names": _parse_names(self.names),
            "missing_labels": self.missing,
        }
        return {name: value for name, value in params.items() if value is not None}

    def to_io_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of `check_dataset`, `evaluate` and `write_report`."""
        from .._cases import LabelOptions

        return LabelOptions(**self.parse_params()).to_io_arguments()


@dataclass(frozen=True)
class PatientArguments:
    """The options that read each case's patient from a table."""

    groups: Annotated[
        Path | None,
        Option(metavar="CSV", help="A table of each scan's patient. Default: from the layout."),
    ] = None
    group_column: Annotated[
        str | None,
        Option(
            metavar="NAME", help="Its patient column. Default: 'patient', 'subject' or similar."
        ),
    ] = None
    case_column: Annotated[
        str | None,
        Option(metavar="NAME", help="Its case column. Default: the one with the scans' names."),
    ] = None

    def __post_init__(self) -> None:
        if self.groups is None and (self.group_column or self.case_column):
            raise BadParameter("--group-column and --case-column need --groups CSV")

    def read_patients(self, case_names: list[str]) -> list[str] | None:
        """Return each case's patient, or None without ``--groups``."""
        if self.groups is None:
            return None
        from ..model_selection import read_groups

        return read_groups(
            self.groups, case_names, column=self.group_column, case_column=self.case_column
        )

    def assign_patients(self, sources: CaseSources) -> CaseSources:
        """Return `sources` with the table's patients, and the table among its input paths."""
        if (patients := self.read_patients(sources.names)) is None:
            return sources
        return replace(
            sources.with_groups(patients), input_paths=[*sources.input_paths, self.groups]
        )


def find_labelled_cases(
    images: Path,
    labels: Path,
    image_arguments: ImageArguments,
    patient_arguments: PatientArguments,
    unlabelled: Literal["skip", "keep"] | None,
) -> CaseSources:
    """Pair the scans with their labels and their patients, without reading the images."""
    params = image_arguments.parse_params()
    from .._cases import CaseSources

    sources = CaseSources.from_inputs(images, labels, unlabelled=unlabelled, **params)
    return patient_arguments.assign_patients(sources.select_labelled())


def format_case_count(sources: CaseSources) -> str:
    """Return text such as "6 scans of 3 patients"."""
    patients = f" of {format_count(len(set(sources.groups)), 'patient')}" if sources.groups else ""
    return format_count(len(sources), "scan") + patients


def _parse_structures(texts: list[str] | None) -> list[str] | dict[str, int] | None:
    """Parse ``--structure`` options as a list of names, or as values by name."""
    if not texts:
        return None
    partitions = [text.rpartition("=") for text in texts]
    numbered = [(name, int(value)) for name, _, value in partitions if name and value.isdecimal()]
    if numbered and len(numbered) < len(texts):
        raise BadParameter("give a value to every --structure, or to none")
    return dict(numbered) or texts


def _parse_names(texts: list[str] | None) -> dict[int, str] | None:
    """Parse ``--name`` options as names by value."""
    names: dict[int, str] = {}
    for text in texts or ():
        value, _, name = text.partition("=")
        if not (value.strip().removeprefix("-").isdecimal() and name.strip()):
            raise BadParameter(f"--name takes VALUE=NAME, as in 1=Liver; got {text!r}")
        if names.setdefault(int(value), name.strip()) != name.strip():
            raise BadParameter(f"--name gives the value {value} two names")
    return names or None


def _parse_spacing(text: str | None) -> float | tuple[float, ...] | None:
    """Parse ``--spacing`` as one size for all axes, or one for each."""
    if text is None:
        return None
    try:
        sizes = tuple(map(float, text.replace("x", ",").split(",")))
    except ValueError:
        sizes = ()
    if not sizes or not all(0 < size < math.inf for size in sizes):
        raise BadParameter(f"--spacing takes millimetres, as in 0.5 or 3,0.5,0.5; got {text!r}")
    return sizes[0] if len(sizes) == 1 else sizes
