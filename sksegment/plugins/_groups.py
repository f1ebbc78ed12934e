"""The entry-point groups, and the type of plugin that each accepts."""

from collections.abc import Callable
from typing import Any, NamedTuple


class PluginType(NamedTuple):
    """The type that a group accepts. It is duck-typed, as the classes are in higher layers."""

    description: str
    matches: Callable[[Any], bool]

    def describe_mismatch(self, plugin: Any) -> str | None:
        """Return an error message if `plugin` has the wrong type, otherwise None."""
        if self.matches(plugin):
            return None
        is_class = isinstance(plugin, type)
        actual = f"the class {plugin.__name__}" if is_class else f"a {type(plugin).__name__} object"
        return f"must be {self.description}; got {actual}"


def _make_instance_check(*attributes: str) -> Callable[[Any], bool]:
    return lambda plugin: all(hasattr(plugin, name) for name in attributes)


def _make_class_check(*methods: str) -> Callable[[Any], bool]:
    return lambda plugin: isinstance(plugin, type) and any(hasattr(plugin, m) for m in methods)


PLUGIN_TYPES = {
    "methods": PluginType("a function that returns a segmenter", callable),
    "features": PluginType(
        "a FeatureFamily", _make_instance_check("columns", "compute", "per_scale")
    ),
    "extrinsic_features": PluginType("a function of superpixels and members", callable),
    "stages": PluginType("a classifier's class, or a function that returns a classifier", callable),
    "networks": PluginType("a callable that builds a torch module from a network layout", callable),
    "modules": PluginType("a callable that builds a torch module of patches", callable),
    "samplers": PluginType("a subclass of BaseSampler", _make_class_check("paint")),
    "postprocessors": PluginType(
        "a subclass of MaskPostProcessor or ProbabilityPostProcessor",
        _make_class_check("clean", "refine"),
    ),
    "formats": PluginType("a Format", _make_instance_check("suffixes", "read", "companions")),
    "estimators": PluginType("a class", lambda plugin: isinstance(plugin, type)),
    "adapters": PluginType("an Adapter", _make_instance_check("cls", "pack", "unpack")),
}

#: The entry-point groups, each without its ``sksegment.`` prefix.
GROUPS = tuple(PLUGIN_TYPES)
