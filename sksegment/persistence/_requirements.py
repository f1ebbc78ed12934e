"""Check that the plugins that a model requires are available."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from .. import plugins


def check_plugins(path: Path, required_plugins: list[dict[str, Any]]) -> None:
    """Raise one ImportError that lists every missing plugin and how to provide it."""
    names_by_fix = defaultdict(list)
    for plugin in required_plugins:
        if fix := _describe_fix(**plugin):
            names_by_fix[fix].append(f"{plugin['name']!r} ({plugin['group']})")
    if names_by_fix:
        requirements = (
            f"{', '.join(names)} from a plugin: {fix}" for fix, names in names_by_fix.items()
        )
        raise ImportError(f"{path} needs {'. It also needs '.join(requirements)}.")


def _describe_fix(group: str, name: str, package: str | None) -> str | None:
    providers = plugins.providers(group)
    if package is None:
        register = f"call sksegment.plugins.register({group!r}, {name!r}, ...) first"
        return None if name in providers else register
    # The name ends up in a command that the user may paste.
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", package):
        raise ValueError(f"{package!r} is not the name of a package")
    install = f"run `pip install {package}`, if you trust that package"
    if name not in providers:
        return install
    # Another package's plugin of the same name could silently produce different masks.
    if (provider := providers[name]) and _normalize_package_name(
        provider
    ) != _normalize_package_name(package):
        return f"{install}, in place of {provider}, which uses the same name"
    return None


def _normalize_package_name(package: str) -> str:
    return re.sub(r"[-_.]+", "-", package).lower()
