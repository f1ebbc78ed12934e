"""The arguments and options that several commands take."""

import ast
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, BadParameter, Option

if TYPE_CHECKING:
    from ..segmenter import BaseSegmenter

Images = Annotated[
    Path,
    Argument(
        metavar="IMAGES",
        help="A scan, a directory, a CSV table, or a pattern such as '{case}/{channel}.nii.gz'.",
    ),
]
Labels = Annotated[
    Path,
    Argument(metavar="LABELS", help="The reference masks, in the same forms, paired by name."),
]
Force = Annotated[bool, Option("--force", help="Overwrite existing outputs, but never inputs.")]
Series = Annotated[
    str | None,
    Option(
        metavar="TEXT",
        help="The DICOM series: UID, number or modality, or a pattern such as T2 or 't2*tra'.",
    ),
]
SkipUnlabelled = Annotated[
    bool, Option("--skip-unlabelled", help="Skip the scans that have no labels.")
]
Folds = Annotated[
    int | None,
    Option(metavar="K", min=2, help="The number of folds. Default: 5, or one a patient if fewer."),
]
Metric = Annotated[
    Literal[
        "dice",
        "iou",
        "accuracy",
        "sensitivity",
        "specificity",
        "surface_dice",
        "hd95",
        "mean_surface_distance",
    ],
    Option(
        metavar="NAME",
        help="dice, iou, accuracy, sensitivity, specificity, surface_dice, hd95 or "
        "mean_surface_distance.",
    ),
]
Predicted = Annotated[
    Path, Argument(metavar="PREDICTED", help="The predicted masks: a file or a directory.")
]
Tolerance = Annotated[float, Option(metavar="MM", min=0, help="The tolerance of surface Dice.")]
Method = Annotated[str, Option(metavar="NAME", help="One of those that `sksegment methods` lists.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="PARAM=VALUE", help="Set a parameter; repeat for more."),
]
Seed = Annotated[int, Option(metavar="N", min=0, max=2**32 - 1, help="The random seed.")]
Jobs = Annotated[
    int | None,
    Option(metavar="N", min=1, help="The number of worker processes. Default: 1."),
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")
]


def connect_cluster(scheduler: str | None, jobs: int | None = None) -> AbstractContextManager[None]:
    """Apply ``--scheduler`` for a ``with`` block."""
    if scheduler is None:
        return nullcontext()
    if jobs is not None:
        raise BadParameter("give --jobs or --scheduler, not both: the cluster has its own size")
    from ..model_selection import use_cluster

    return use_cluster(scheduler)


def _parse_value(text: str) -> Any:
    try:
        return ast.literal_eval({"true": "True", "false": "False", "none": "None"}.get(text, text))
    except ValueError, SyntaxError:
        if "," in text or text.startswith("["):  # Names without quotes, which shells remove.
            items = text.strip("[]()").split(",")
            return [_parse_value(item.strip()) for item in items if item.strip()]
        return text


def _resolve_parameter_name(estimator: BaseSegmenter, name: str) -> str:
    """Return the full name of a nested parameter from a unique suffix."""
    from ..core._nested_parameters import resolve_parameter_name

    try:
        return resolve_parameter_name(estimator, name)
    except ValueError as error:
        raise BadParameter(str(error)) from error


def apply_settings(estimator: BaseSegmenter, settings: list[str]) -> None:
    """Apply ``--set`` options. A nested parameter may be named by a unique suffix.

    In an ensemble, a parameter that is not its own and names no member is set on every member.
    """
    from ..ensemble import VotingSegmenter
    from ..ensemble._members import name_members

    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals:
            raise BadParameter(f"--set takes PARAM=VALUE; got {setting!r}")
        targets = [estimator]
        if isinstance(estimator, VotingSegmenter):
            members = dict(name_members(estimator.estimators))
            if name.partition("__")[0] not in {*members, *estimator.get_params(deep=False)}:
                targets = [member for member in members.values() if member != "drop"]
        for target in targets:
            target.set_params(**{_resolve_parameter_name(target, name): _parse_value(text)})


def build_method(
    method: str | BaseSegmenter,
    settings: list[str] | None,
    seed: int,
    label_params: dict[str, Any],
) -> BaseSegmenter:
    """Build a named method's segmenter, or take an existing one, and apply the options to it."""
    from ..methods import make_segmenter

    model = make_segmenter(method) if isinstance(method, str) else method
    model.set_params(**label_params)
    if "random_state" in model.get_params():
        model.set_params(random_state=seed)
    apply_settings(model, settings or [])
    return model


def _split_values(text: str) -> list[str]:
    """Split at the commas that are outside brackets."""
    items, depth = [""], 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if character == "," and depth == 0:
            items.append("")
        else:
            items[-1] += character
    return [] if depth else [item.strip() for item in items]


def _parse_choice(text: str) -> Any:
    if not text.startswith("("):
        return _parse_value(text)
    return tuple(_parse_choice(item) for item in _split_values(text[1:-1]) if item)


def parse_grid(estimator: BaseSegmenter, texts: list[str]) -> dict[str, list[Any]]:
    """Parse ``--grid`` options as lists of values by full name."""
    grid: dict[str, list[Any]] = {}
    for text in texts:
        name, _, values = text.partition("=")
        items = _split_values(values)
        if not items or not all(items):
            raise BadParameter(
                f"--grid takes PARAM=A,B,... or 'PARAM=(1,2),(1,2,4)' for lists; got {text!r}"
            )
        full_name = _resolve_parameter_name(estimator, name)
        if full_name in grid:
            raise BadParameter(
                f"--grid {name} is given twice; give its values once, as in {name}=A,B or, for "
                f"lists, '{name}=(1,2),(1,2,4)'"
            )
        grid[full_name] = [_parse_choice(item) for item in dict.fromkeys(items)]
    return grid
