"""Save and load models."""

import os
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ._archive import FORMAT_VERSION, open_archive, write_archive
from ._requirements import check_plugins

_DISTRIBUTIONS = {"sklearn": "scikit-learn", "imblearn": "imbalanced-learn"}


def _encode_model(model: Any) -> Any:
    from ._graph import Decoder, Encoder  # Reading a header needs no scikit-learn.

    if isinstance(model, type) or not hasattr(model, "get_params"):
        raise TypeError(
            "model must be an estimator, as in save_model(model, path); "
            f"got {type(model).__name__}."
        )
    encoder = Encoder(model)
    try:
        decoder = Decoder(encoder.arrays.__getitem__, FORMAT_VERSION, version("scikit-learn"))
        decoder.decode_objects(encoder.objects)
    except ValueError as error:
        raise TypeError(
            f"{type(model).__name__} cannot be saved, as it would not load: {error}. "
            "Replace that component of the model, or retrain it."
        ) from error
    return encoder


def check_storable(model: Any) -> None:
    """Check that `save_model` would accept a model, without writing. Use it before a long fit.

    Parameters
    ----------
    model : estimator
        A fitted or unfitted estimator.

    Raises
    ------
    TypeError
        If the model holds a class or value that a model file cannot store.
    """
    _encode_model(model)


def save_model(model: Any, path: str | os.PathLike[str], *, description: str = "") -> None:
    """Write an estimator to one file, atomically.

    The file holds no code, and no image's name, path or header. A pipeline's ``memory`` and
    training callbacks are omitted.

    Parameters
    ----------
    model : estimator
        A segmenter or any other estimator, made of registered classes and those of scikit-learn
        and imbalanced-learn.
    path : path-like
        The output file. An existing file is replaced only once the new one is complete.
    description : str, default=""
        A note for the model's users, which `read_model_header` returns.

    Raises
    ------
    TypeError
        If the model holds anything else. Nothing is written in that case.
    ValueError
        If the model's JSON state exceeds 256 MiB.

    Examples
    --------
    >>> import tempfile
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> tree = DecisionTreeClassifier().fit([[0], [1]], [5, 7])
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     save_model(tree, f"{directory}/tree.model")
    ...     load_model(f"{directory}/tree.model").predict([[1]])
    array([7])
    """
    from ..io import atomic_write

    encoder = _encode_model(model)
    libraries = [_DISTRIBUTIONS[name] for name in sorted(encoder.libraries & _DISTRIBUTIONS.keys())]
    header = {
        "class": type(model).__name__,
        "description": str(description),
        "versions": {name: version(name) for name in ("sksegment", "numpy", *libraries)},
        "plugins": [
            {"group": group, "name": name, "package": package}
            for (group, name), package in encoder.plugins.items()
        ],
    }
    with atomic_write(path) as temporary_path:
        write_archive(temporary_path, header, encoder.objects, encoder.arrays)


def read_model_header(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a model file's versions and requirements, without loading the model.

    Parameters
    ----------
    path : path-like
        The file.

    Returns
    -------
    dict
        ``format_version``, ``class``, ``description``, ``versions`` by package, and ``plugins``,
        each with its ``group``, ``name`` and ``package``.

    Raises
    ------
    ModelFileError
        If the file is not a model file, is truncated or altered, or has a newer format.
    """
    with open_archive(Path(path)) as archive:
        header = archive.header
        return {
            "format_version": header["format_version"],
            "class": header["class"],
            "description": str(header.get("description", "")),
            "versions": dict(header["versions"]),
            "plugins": [{k: p[k] for k in ("group", "name", "package")} for p in header["plugins"]],
        }


def load_model(path: str | os.PathLike[str]) -> Any:
    """Read an estimator that `save_model` wrote. No code from the file is run.

    Parameters
    ----------
    path : path-like
        The file.

    Returns
    -------
    estimator
        The model. There is a warning if it holds estimators from another minor version of
        scikit-learn or imbalanced-learn. A ``device`` that this machine lacks becomes "cpu".

    Raises
    ------
    ModelFileError
        If the file is not a model file, is truncated or altered, has a newer format or non-finite
        weights, or names a class or function that is not trusted.
    ImportError
        If the model needs a package that is not installed.
    """
    with open_archive(Path(path)) as archive:
        from ._graph import Decoder

        check_plugins(Path(path), archive.header["plugins"])
        saved_versions = archive.header["versions"]
        sklearn_version = saved_versions.get("scikit-learn", version("scikit-learn"))
        decoder = Decoder(archive.read_array, archive.header["format_version"], sklearn_version)
        model = decoder.decode_objects(archive.read_objects())
        changed_versions = [
            f"{name} {saved_versions[name]} (now {version(name)})"
            for name in _DISTRIBUTIONS.values()
            if name in saved_versions
            and saved_versions[name].split(".")[:2] != version(name).split(".")[:2]
        ]
    if changed_versions:
        warnings.warn(
            f"{path} was saved with {' and '.join(changed_versions)}, whose estimators can differ "
            "between versions: check its masks, or retrain it.",
            stacklevel=2,
        )
    return model
