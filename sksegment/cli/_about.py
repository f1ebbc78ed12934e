"""The commands that describe the methods, a model and the installation."""

import inspect
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Annotated

from typer import Argument

from .. import plugins
from ._summary import format_repr, show_model
from ._terminal import print_error, print_line, print_table


def list_methods(
    name: Annotated[
        str | None, Argument(metavar="[NAME]", help="Show this method's parameters instead.")
    ] = None,
) -> None:
    """List the methods, or the parameters of one."""
    if name is not None:
        method = plugins.load("methods", name)
        description = (inspect.getdoc(method) or name).partition("\n\nReturns\n")[0]
        for line in description.splitlines():
            print_line(line)
        print_line()
        parameters = sorted(method().get_params().items())
        visible = [(k, v) for k, v in parameters if not k.endswith("steps")]
        print_table(
            [
                [k, type(v).__name__ if hasattr(v, "get_params") else format_repr(v)]
                for k, v in visible
            ]
        )
        return
    print_table(
        [
            [
                key,
                (inspect.getdoc(method) or "").partition("\n")[0]
                + _format_provider("methods", key),
            ]
            for key, method in plugins.load_all("methods").items()
        ]
    )


def _format_provider(group: str, name: str) -> str:
    package = plugins.providers(group)[name]
    return "" if package in ("sksegment", None) else f" [from {package}]"


def show_info(
    path: Annotated[
        Path | None, Argument(metavar="[MODEL]", help="A model file. Default: the installation.")
    ] = None,
) -> None:
    """Print a model's card, or describe this installation."""
    if path is None:
        _show_installation()
        return
    from ..persistence import load_model, read_model_header

    header = read_model_header(path)
    versions = ", ".join(f"{name} {version}" for name, version in header["versions"].items())
    print_line(
        f"{path}: {header['class']}, format {header['format_version']}, saved with {versions}"
    )
    for line in header.get("description", "").splitlines():
        print_line(line)
    for plugin in header["plugins"]:
        print_line(
            f"Needs the plugin {plugin['name']} ({plugin['package'] or 'registered by hand'})"
        )
    model = load_model(path)
    show_model(getattr(model, "best_estimator_", model))


def _show_installation() -> None:
    from ..core import n_threads

    rows = [
        ["sksegment", metadata.version("sksegment")],
        ["Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"],
        ["threads", str(n_threads())],
    ]
    requirements = metadata.requires("sksegment") or []
    required = [text for text in requirements if "extra ==" not in text or "'all'" in text]
    for package in sorted({re.split(r"[^\w.-]", text)[0] for text in required}):
        distribution = next(iter(metadata.distributions(name=package)), None)
        rows.append([package, distribution.version if distribution else "not installed"])
    for group in plugins.GROUPS:
        listed = (name + _format_provider(group, name) for name in plugins.names(group))
        rows.append([group.replace("_", " "), ", ".join(listed)])
    print_table(rows)
    for error in plugins.faults():
        print_error("warning", error)
