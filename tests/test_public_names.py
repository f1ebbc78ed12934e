"""Every exported name is documented, and every exported estimator can be stored."""

import ast
import inspect
import pkgutil
import re
import textwrap
import tomllib
from importlib import import_module, metadata
from pathlib import Path

import pytest
from numpydoc.docscrape import NumpyDocString
from sklearn.base import BaseEstimator

import sksegment
from sksegment import plugins

ROOT = Path(__file__).parents[1]
PACKAGES = {
    module.name: import_module(f"sksegment.{module.name}")
    for module in pkgutil.iter_modules(sksegment.__path__)
    if not module.name.startswith("_")
}


def load_export(package, name):
    """Return the exported object, or None if it needs torch and torch is not installed."""
    try:
        return getattr(package, name)
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        return None


EXPORTS = {
    f"{package_name}.{name}": load_export(package, name)
    for package_name, package in PACKAGES.items()
    for name in package.__all__
}
CLASSES = {name: member for name, member in EXPORTS.items() if inspect.isclass(member)}
FUNCTIONS = {name: member for name, member in EXPORTS.items() if inspect.isfunction(member)}
TOP_LEVEL_EXPORTS = {name: load_export(sksegment, name) for name in sksegment.__all__}


def list_reference_names(section):
    """Return the names that one section of the API reference lists, as ``package.name``."""
    reference = tomllib.loads((ROOT / "docs/api.toml").read_text("utf-8"))
    return [
        f"{package}.{name}" for package in reference for name in reference[package].get(section, [])
    ]


def test_api_reference_assigns_each_export_to_one_section():
    listed = list_reference_names("user") + list_reference_names("developer")
    assert sorted(listed) == sorted(EXPORTS), "Make the name private, or update docs/api.toml."


def test_api_reference_lists_top_level_exports_as_user_api():
    user_names = {name.partition(".")[2] for name in list_reference_names("user")}
    assert TOP_LEVEL_EXPORTS.keys() - PACKAGES.keys() <= user_names


@pytest.mark.parametrize("name", CLASSES | FUNCTIONS)
def test_docstring_matches_signature(name):
    member = EXPORTS[name]
    docstring = NumpyDocString(inspect.getdoc(member))
    assert docstring["Summary"]
    entries = docstring["Parameters"]
    if inspect.isclass(member) and not (entries or issubclass(member, BaseEstimator)):
        if not (issubclass(member, tuple) and docstring["Attributes"]):
            return  # Users receive instances of this class, and do not construct them.
        entries = docstring["Attributes"]
    documented = [word.strip(" *\\") for entry in entries for word in entry.name.split(",")]
    assert sorted(documented) == sorted(inspect.signature(member).parameters)


def test_public_method_annotations_evaluate():
    for cls in CLASSES.values():
        for name, method in inspect.getmembers(cls, inspect.isfunction):
            if not name.startswith("_") and method.__module__.startswith("sksegment"):
                assert "return" in inspect.get_annotations(method), method


@pytest.mark.filterwarnings("ignore:.*No module named .torch.")
def test_load_all_includes_top_level_estimators():
    registered = [p for group in plugins.GROUPS for p in plugins.load_all(group).values()]
    classes = filter(inspect.isclass, TOP_LEVEL_EXPORTS.values())
    estimators = [cls for cls in classes if issubclass(cls, BaseEstimator)]
    assert [estimator for estimator in estimators if estimator not in registered] == []


def test_make_segmenter_unknown_method_lists_choices():
    with pytest.raises(ValueError, match=r"'magic'.*auto"):
        sksegment.make_segmenter("magic")


def test_version_matches_metadata_and_citation():
    citation = (ROOT / "CITATION.cff").read_text("utf-8")
    assert sksegment.__version__ == metadata.version("sksegment")
    assert sksegment.__version__ == re.search(r"^version: (.*)", citation, re.MULTILINE)[1]


def contains_raise(function):
    tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    return any(isinstance(node, ast.Raise) for node in ast.walk(tree))


def find_public_functions():
    """Return the exported functions and the exported classes' public methods, by name."""
    functions = dict(FUNCTIONS)
    for cls in CLASSES.values():
        for name, member in inspect.getmembers(cls):
            member = getattr(member, "__func__", member)  # Unwrap class methods.
            is_first_party = (getattr(member, "__module__", None) or "").startswith("sksegment")
            if inspect.isfunction(member) and is_first_party and not name.startswith("_"):
                functions[member.__qualname__] = member
    return functions


def test_docstring_has_raises_section_if_function_raises():
    raising = {name: f for name, f in find_public_functions().items() if contains_raise(f)}
    assert raising
    docstrings = {name: NumpyDocString(inspect.getdoc(f)) for name, f in raising.items()}
    assert [name for name, docstring in docstrings.items() if not docstring["Raises"]] == []
