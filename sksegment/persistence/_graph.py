"""Serialize a model to a table of JSON objects and a list of arrays, and back.

In the table, ``{"array": i}`` is an array, ``{"object": i}`` an earlier entry, and any other
one-key mapping a tag of `CODECS` with its arguments. An entry is such a value, a class with its
state, or an adapter with what it packed. The last entry is the model.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

from .. import plugins
from . import _trusted
from ._adapters import find_adapter_name
from ._migrations import migrate_sklearn_state, migrate_state
from ._state import get_state, make_instance
from ._values import CODECS

#: Entries can be shared, so a small table could expand exponentially. This bounds the expanded
#: size.
MAX_OBJECTS = 10_000_000

_NAMED_PLUGIN_GROUPS = (
    "features",
    "extrinsic_features",
    "stages",
    "networks",
    "modules",
    "samplers",
    "postprocessors",
)
_SHARED_TAGS = ("random_state", "generator", "image", "tree", "sparse")
_UNSUPPORTED_VALUE_HINT = (
    "A model file holds arrays, plain values, NumPy functions, estimators of scikit-learn and "
    "imbalanced-learn, and registered classes. Put your own code in an estimator class, and "
    "register that with an entry point in the group sksegment.estimators, or with "
    "sksegment.plugins.register('estimators', name, cls). For a class whose state is more than "
    "such values, register a sksegment.persistence.Adapter in the group 'adapters'."
)


def _iter_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from _iter_strings(item)


class Encoder:
    """Serializes a model, and records the plugins that it requires."""

    def __init__(self, model: Any) -> None:
        self.objects: list[Any] = []
        self.arrays: list[np.ndarray] = []
        self.plugins: dict[tuple[str, str], str | None] = {}
        self.libraries: set[str] = set()
        self._seen: dict[int, tuple[Any, Any]] = {}  # Keeps each value alive, so ids stay unique.
        self._get_class_name: Callable[[type], str] = cache(self._resolve_class_name)
        self._get_adapter_name: Callable[[type], str | None] = cache(find_adapter_name)
        self._location = type(model).__name__
        try:
            self._encode_value(model)
        except ValueError as error:
            raise TypeError(
                f"{self._location} cannot be saved: {error}. {_UNSUPPORTED_VALUE_HINT}"
            ) from error

    def _encode_value(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, str):
            return value
        if type(value) is float and math.isfinite(value):
            return value
        if type(value) is np.str_:
            return str(value)
        if type(value) is list:
            return [self._encode_value(item) for item in value]
        if id(value) in self._seen:
            if (reference := self._seen[id(value)][1]) is None:
                raise ValueError(f"a {type(value).__name__} contains itself")
            return reference
        if type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            self.arrays.append(value)
            return self._cache_reference(value, {"array": len(self.arrays) - 1})
        tag = next((tag for tag, codec in CODECS.items() if codec.matches(value)), None)
        if tag is None:
            self._cache_reference(value, None)
            entry = self._encode_instance(value)
        else:
            entry = {tag: self._encode_value(CODECS[tag].pack(value))}
            if tag not in _SHARED_TAGS:
                return entry
        self.objects.append(entry)
        return self._cache_reference(value, {"object": len(self.objects) - 1})

    def _cache_reference(self, value: Any, reference: Any) -> Any:
        self._seen[id(value)] = value, reference
        return reference

    def _encode_instance(self, instance: Any) -> dict[str, Any]:
        cls: type = type(instance)
        if adapter := self._get_adapter_name(cls):
            self._record_plugin("adapters", adapter)
            packed = plugins.load("adapters", adapter).pack(instance)
            return {"adapter": adapter, "packed": self._encode_value(packed)}
        name = self._get_class_name(cls)
        outer_location = self._location
        state = {}
        for key, value in get_state(instance).items():
            self._location = f"{cls.__name__}.{key}"
            state[key] = self._encode_value(value)
            if ":" in name and key != "structures":
                self._record_named_plugins(set(_iter_strings(value)))
        self._location = outer_location
        return {"class": name, "state": state}

    def _resolve_class_name(self, cls: type) -> str:
        name = _trusted.get_public_name(cls)
        library = name.partition(".")[0]
        if library not in ("sklearn", "imblearn") and (entry := _trusted.find_registry_entry(cls)):
            self._record_plugin(*entry)
            return ":".join(entry)
        if _trusted.find_library_class(name) is not cls:
            raise ValueError(f"the class {name} is not on the allow-list")
        self.libraries.add(library)
        return name

    def _record_named_plugins(self, strings: set[str]) -> None:
        for group in _NAMED_PLUGIN_GROUPS if strings else ():
            for name in sorted(strings & plugins.providers(group).keys()):
                self._record_plugin(group, name)

    def _record_plugin(self, group: str, name: str) -> None:
        if (package := plugins.providers(group)[name]) != "sksegment":
            self.plugins[group, name] = package


class Decoder:
    """Deserializes a model from allow-listed classes and values."""

    def __init__(
        self, read_array: Callable[[int], np.ndarray], format_version: int, sklearn_version: str
    ) -> None:
        self._read_array = cache(read_array)
        self._format_version = format_version
        self._sklearn_version = sklearn_version
        self._objects: dict[int, tuple[Any, int]] = {}
        self._expanded_size = 0

    def decode_objects(self, objects: list[Any]) -> Any:
        """Build each entry in turn, and return the last."""
        for index, entry in enumerate(objects):
            self._expanded_size = 1
            value = self._decode_entry(entry)
            self._objects[index] = value, self._expanded_size
        if not objects[-1].keys() & {"class", "adapter"}:
            raise ValueError("it holds no estimator")
        return value

    def _decode_entry(self, entry: dict[str, Any]) -> Any:
        if "adapter" in entry:
            return plugins.load("adapters", entry["adapter"]).unpack(
                self._decode_value(entry["packed"])
            )
        return self._decode_instance(entry) if "class" in entry else self._decode_value(entry)

    def _decode_instance(self, entry: dict[str, Any]) -> Any:
        group, is_registered, name = entry["class"].partition(":")
        cls = (
            _trusted.load_registered_class(group, name)
            if is_registered
            else _trusted.find_library_class(group)
        )
        state = {key: self._decode_value(value) for key, value in entry["state"].items()}
        state = migrate_state(cls, state, self._format_version)
        state = migrate_sklearn_state(cls, state, self._sklearn_version)
        return make_instance(cls, state, bool(is_registered))

    def _decode_value(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self._decode_value(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((tag, arguments),) = node.items()
        if tag == "array":
            return self._read_array(int(arguments))
        if tag == "object":
            value, size = self._objects[arguments]
            self._expanded_size += size
            if self._expanded_size > MAX_OBJECTS:
                raise ValueError(f"it expands to over {MAX_OBJECTS} objects")
            return value
        if tag not in CODECS:
            raise ValueError(f"it holds a value of the unknown kind {tag!r}")
        return CODECS[tag].unpack(*self._decode_value(arguments))
