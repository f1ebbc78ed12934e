"""Codecs that convert each type that JSON lacks to simpler values, and back."""

import collections
import functools
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from ..core import Image
from . import _trusted
from ._trees import pack_tree, unpack_tree


class Codec(NamedTuple):
    """A type's codec: `pack` returns simpler values, which `unpack` takes as arguments."""

    matches: Callable[[Any], bool]
    pack: Callable[[Any], list[Any]]
    unpack: Callable[..., Any]


def _match_types(*types: type) -> Callable[[Any], bool]:
    return lambda value: type(value) in types


def _match_type_names(module: str, *names: str) -> Callable[[Any], bool]:
    """Match without importing: a value of a class proves that its module is loaded."""
    return lambda value: any(
        type(value) is getattr(sys.modules.get(module), n, None) for n in names
    )


def _make_mapping_codec(matches: Callable[[Any], bool], build: Callable[[Any], Any]) -> Codec:
    return Codec(matches, lambda value: [[*item] for item in value.items()], lambda *i: build(i))


def _make_collection_codec(cls: type) -> Codec:
    return Codec(_match_types(cls), list, lambda *items: cls(items))


def _unpack_object_array(shape: list[int], items: list[Any]) -> np.ndarray:
    return np.fromiter(items, dtype=object, count=len(items)).reshape(shape)


def _unpack_scalar(dtype: str, value: Any) -> Any:
    if np.dtype(dtype).kind not in "buif":
        raise ValueError(f"{dtype} is not a type of number")
    return np.dtype(dtype).type(value)


def _unpack_bit_generator(state: dict[str, Any]) -> np.random.BitGenerator:
    generator_types = {"MT19937": np.random.MT19937, "PCG64": np.random.PCG64}
    if (
        state["bit_generator"] not in generator_types
        or not 0 <= state["state"].get("pos", 0) <= 624
    ):
        raise ValueError("a random generator is neither a valid MT19937 nor a PCG64")
    generator = generator_types[state["bit_generator"]]()
    generator.state = state
    return generator


def _unpack_random_state(state: dict[str, Any]) -> np.random.RandomState:
    random = np.random.RandomState(_unpack_bit_generator(state))
    random.set_state(state)
    return random


_SPARSE = ("csr_array", "csr_matrix", "csc_array", "csc_matrix")


def _unpack_sparse(name: str, shape: tuple[int, ...], *arrays: np.ndarray) -> Any:
    matrix = getattr(import_module("scipy.sparse"), _SPARSE[_SPARSE.index(name)])(arrays, shape)
    matrix.check_format(full_check=True)
    return matrix


def _unpack_distribution(name: str, args: tuple[float, ...], keywords: dict[str, float]) -> Any:
    stats = import_module("scipy.stats")
    if not isinstance(family := vars(stats).get(name), stats.rv_continuous | stats.rv_discrete):
        raise ValueError(f"{name} is not a distribution of scipy.stats")
    return family(*args, **keywords)


def _pack_loss(loss: Any) -> list[Any]:
    constructor, arguments = loss.__reduce__()[:2]
    return [_trusted.get_public_name(type(loss)), *(arguments if constructor is type(loss) else ())]


def _unpack_loss(name: str, *arguments: float) -> Any:
    return _trusted.find_library_class(name, _trusted.COMPILED_LOSSES)(*map(float, arguments))


_FACTORIES = {cls.__name__: cls for cls in (dict, list, set, int, float, collections.OrderedDict)}


def _pack_default_dict(value: collections.defaultdict) -> list[Any]:
    names = [name for name, cls in _FACTORIES.items() if cls is value.default_factory]
    if not names:
        raise ValueError(f"a defaultdict's factory is not one of {', '.join(_FACTORIES)}")
    return [names[0], dict(value)]


def _pack_function(value: Any) -> list[Any]:
    name = _trusted.get_public_name(value)
    if _trusted.find_function(name) is not value:
        raise ValueError(f"the function {name} is not on the allow-list")
    return [name]


def _pack_image(image: Image) -> list[Any]:
    # The name and the header identify the patient.
    return [image.array, image.affine, image.array.ndim > image.ndim, image.label_names]


def _unpack_image(array: np.ndarray, affine: np.ndarray, has_channels: bool, names: Any) -> Image:
    return Image(array, affine=affine, channel_axis=-1 if has_channels else None, label_names=names)


#: The codecs, by their tag in the file. Tags never change their meaning.
CODECS = {
    "float": Codec(_match_types(float), lambda value: [repr(value)], float),
    "tuple": _make_collection_codec(tuple),
    "set": _make_collection_codec(set),
    "frozenset": _make_collection_codec(frozenset),
    "dict": _make_mapping_codec(_match_types(dict), dict),
    "ordered_dict": _make_mapping_codec(
        _match_types(collections.OrderedDict), collections.OrderedDict
    ),
    "default_dict": Codec(
        _match_types(collections.defaultdict),
        _pack_default_dict,
        lambda factory, items: collections.defaultdict(_FACTORIES[factory], items),
    ),
    "bunch": _make_mapping_codec(
        _match_type_names("sklearn.utils", "Bunch"),
        lambda items: import_module("sklearn.utils").Bunch(**dict(items)),
    ),
    "slice": Codec(_match_types(slice), lambda value: [value.start, value.stop, value.step], slice),
    "range": Codec(_match_types(range), lambda value: [value.start, value.stop, value.step], range),
    "scalar": Codec(
        lambda value: isinstance(value, np.generic) and value.dtype.char in "?bBhHiIlLqQefd",
        lambda value: [value.dtype.name, value.item()],
        _unpack_scalar,
    ),
    "dtype": Codec(
        lambda value: isinstance(value, np.dtype) and value.names is None,
        lambda value: [value.str],
        np.dtype,
    ),
    "object_array": Codec(
        lambda value: type(value) is np.ndarray and value.dtype == object,
        lambda value: [list(value.shape), list(value.flat)],
        _unpack_object_array,
    ),
    "masked_array": Codec(
        _match_type_names("numpy.ma", "MaskedArray"),
        lambda value: [value.data, np.ma.getmaskarray(value)],
        lambda data, mask: np.ma.MaskedArray(data, mask),
    ),
    "sparse": Codec(
        _match_type_names("scipy.sparse", *_SPARSE),
        lambda value: [type(value).__name__, value.shape, value.data, value.indices, value.indptr],
        _unpack_sparse,
    ),
    "random_state": Codec(
        _match_type_names("numpy.random", "RandomState"),
        lambda value: [value.get_state(legacy=False)],
        _unpack_random_state,
    ),
    "generator": Codec(
        _match_type_names("numpy.random", "Generator"),
        lambda value: [value.bit_generator.state],
        lambda state: np.random.Generator(_unpack_bit_generator(state)),
    ),
    "distribution": Codec(
        lambda value: type(value).__name__ in ("rv_continuous_frozen", "rv_discrete_frozen"),
        lambda value: [value.dist.name, value.args, value.kwds],
        _unpack_distribution,
    ),
    "spline": Codec(
        _match_type_names("scipy.interpolate", "BSpline"),
        lambda value: [value.t, value.c, value.k, value.extrapolate],
        lambda t, c, k, extrapolate: import_module("scipy.interpolate").BSpline(
            t, c, k, extrapolate
        ),
    ),
    "tree": Codec(_match_type_names("sklearn.tree._tree", "Tree"), pack_tree, unpack_tree),
    "loss": Codec(
        lambda value: bool(_trusted.get_ancestor_names(type(value)) & _trusted.COMPILED_LOSSES),
        _pack_loss,
        _unpack_loss,
    ),
    "image": Codec(_match_types(Image), _pack_image, _unpack_image),
    "partial": Codec(
        _match_types(functools.partial),
        lambda value: [*_pack_function(value.func), value.args, value.keywords],
        lambda name, args, keywords: functools.partial(
            _trusted.find_function(name), *args, **keywords
        ),
    ),
    "function": Codec(
        lambda value: callable(value) and hasattr(value, "__name__"),
        _pack_function,
        _trusted.find_function,
    ),
}
