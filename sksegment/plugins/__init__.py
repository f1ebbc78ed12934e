"""The registry of built-in and third-party plugins."""

from ._groups import GROUPS
from ._registry import PluginError, faults, load, load_all, names, providers, register, unregister

__all__ = [
    "GROUPS",
    "PluginError",
    "faults",
    "load",
    "load_all",
    "names",
    "providers",
    "register",
    "unregister",
]
