"""Look up entry points by group and name, importing each on first use."""

import warnings
from collections import defaultdict
from functools import cache
from importlib.metadata import Distribution, EntryPoint, entry_points
from typing import Any

from ._groups import GROUPS, PLUGIN_TYPES

_BUILTIN_PACKAGE = "sksegment"
_registered: dict[str, dict[str, Any]] = defaultdict(dict)


class PluginError(ImportError):
    """A plugin fails to import, has the wrong type, or has the same name as another."""


@cache
def _get_distribution_name(distribution: Distribution) -> str:
    return distribution.name  # Each access parses the package's metadata.


def _get_package_name(entry: EntryPoint) -> str:
    return _get_distribution_name(entry.dist) if entry.dist else entry.module


@cache
def _get_installed_entries() -> dict[str, dict[str, list[EntryPoint]]]:
    """Return the installed entry points, by group and then by name."""
    entries_by_group: dict[str, dict[str, list[EntryPoint]]] = {group: {} for group in GROUPS}
    all_entries = entry_points()
    for group, entries in entries_by_group.items():
        candidates = all_entries.select(group=f"sksegment.{group}")
        # Built-ins come first, so that an installed package never overrides a built-in name.
        for entry in sorted(
            candidates,
            key=lambda e: (_get_package_name(e) != _BUILTIN_PACKAGE, _get_package_name(e)),
        ):
            entries.setdefault(entry.name, []).append(entry)
    return entries_by_group


def providers(group: str) -> dict[str, str | None]:
    """Return the package that provides each plugin of a group, without importing any.

    Parameters
    ----------
    group : str
        One of `GROUPS`.

    Returns
    -------
    dict
        Package names by plugin name; None for a plugin added with `register`.

    Raises
    ------
    ValueError
        If `group` is not one of `GROUPS`.
    """
    if group not in GROUPS:
        raise ValueError(f"group must be one of {', '.join(GROUPS)}; got {group!r}.")
    installed = {
        name: _get_package_name(entries[0])
        for name, entries in _get_installed_entries()[group].items()
    }
    return {**installed, **dict.fromkeys(_registered[group])}


def names(group: str) -> list[str]:
    """List the plugins of a group, without importing any.

    Parameters
    ----------
    group : str
        One of `GROUPS`.

    Returns
    -------
    list of str
        The names, sorted.

    Raises
    ------
    ValueError
        If `group` is not one of `GROUPS`.

    Examples
    --------
    >>> "auto" in names("methods")
    True
    """
    return sorted(providers(group))


def load(group: str, name: str) -> Any:
    """Import one plugin.

    Parameters
    ----------
    group : str
        One of `GROUPS`.
    name : str
        The plugin's name.

    Returns
    -------
    object
        The object that the entry point refers to.

    Raises
    ------
    ValueError
        If `group` or `name` is unknown.
    PluginError
        If the plugin fails to import or has the wrong type, or two packages provide `name`.
    """
    if name not in providers(group):
        raise ValueError(
            f"{name!r} is not one of the installed {group}: {', '.join(names(group))}."
        )
    if name in _registered[group]:
        return _registered[group][name]
    entry, *duplicates = _get_installed_entries()[group][name]
    if duplicates and _get_package_name(entry) != _BUILTIN_PACKAGE:
        packages = " and ".join(map(_get_package_name, [entry, *duplicates]))
        raise PluginError(
            f"{name!r} is one of the {group} of both {packages}; uninstall all but one of them."
        )
    try:
        plugin = entry.load()
    except (Exception, SystemExit) as error:
        raise PluginError(
            f"{_describe_entry(group, entry)} fails to load: {type(error).__name__}: {error}"
        ) from error
    if mismatch := PLUGIN_TYPES[group].describe_mismatch(plugin):
        raise PluginError(f"{_describe_entry(group, entry)} {mismatch}.")
    return plugin


def _describe_entry(group: str, entry: EntryPoint) -> str:
    return f"{entry.name!r}, one of the {group} of the package {_get_package_name(entry)},"


def _describe_shadowed_entries(group: str) -> list[str]:
    return [
        f"{_describe_entry(group, duplicate)} is ignored, as a built-in has that name."
        for first, *duplicates in _get_installed_entries()[group].values()
        for duplicate in duplicates
        if _get_package_name(first) == _BUILTIN_PACKAGE
    ]


def load_all(group: str) -> dict[str, Any]:
    """Import every plugin of a group, skipping each broken one with a warning.

    Parameters
    ----------
    group : str
        One of `GROUPS`.

    Returns
    -------
    dict
        The plugins by name.

    Raises
    ------
    ValueError
        If `group` is not one of `GROUPS`.
    """
    loaded, errors = _load_plugins(group, names(group))
    for message in errors:
        warnings.warn(message, stacklevel=2)
    return loaded


def faults() -> list[str]:
    """Import every third-party plugin, and return the errors of those that cannot be used.

    Returns
    -------
    list of str
        One message per plugin, with its name, its package and the cause.
    """
    errors = []
    for group in GROUPS:
        third_party_names = [
            name for name, package in providers(group).items() if package != _BUILTIN_PACKAGE
        ]
        errors += _load_plugins(group, third_party_names)[1]
    return errors


def _load_plugins(group: str, plugin_names: list[str]) -> tuple[dict[str, Any], list[str]]:
    loaded = {}
    errors = _describe_shadowed_entries(group)
    for name in plugin_names:
        try:
            loaded[name] = load(group, name)
        except PluginError as error:
            errors.append(str(error))
    return loaded, errors


def register(group: str, name: str, plugin: Any) -> None:
    """Add a plugin for this process only, as in a notebook or a test.

    Parameters
    ----------
    group : str
        One of `GROUPS`.
    name : str
        A name that no installed package uses in this group.
    plugin : object
        The object that an entry point would refer to.

    Raises
    ------
    ValueError
        If `group` is unknown, or an installed package provides `name`.
    TypeError
        If `plugin` has the wrong type for `group`.
    """
    if package := providers(group).get(name):
        raise ValueError(f"{name!r} is one of the {group} of {package}; choose another name.")
    if mismatch := PLUGIN_TYPES[group].describe_mismatch(plugin):
        raise TypeError(f"{name!r}, as one of the {group}, {mismatch}.")
    _registered[group][name] = plugin


def unregister(group: str, name: str) -> None:
    """Remove a plugin that `register` added.

    Parameters
    ----------
    group : str
        One of `GROUPS`.
    name : str
        The plugin's name.

    Raises
    ------
    KeyError
        If `name` was not added with `register`.
    """
    del _registered[group][name]
