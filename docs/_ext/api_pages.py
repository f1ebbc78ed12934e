"""Generate the API reference from ``docs/api.toml``, and check that it covers every export."""

import inspect
import pkgutil
import re
import shutil
import sys
import tomllib
from functools import cache
from importlib import import_module
from pathlib import Path

from sphinx.pycode import ModuleAnalyzer
from sphinx.util import logging

import sksegment

#: Each section's subdirectory of ``api/``, and the suffix of its page titles.
SECTIONS = {"user": ("", ""), "developer": ("developer/", " (developer)")}


@cache
def import_public_packages():
    modules = pkgutil.iter_modules(sksegment.__path__, "sksegment.")
    return [import_module(module.name) for module in modules if "._" not in module.name]


@cache
def get_qualified_names():
    """Map each public name to its qualified name in the reference."""
    return {
        name: f"{find_defining_package(package, name)}.{name}"
        for package in import_public_packages()
        for name in package.__all__
    }


def find_defining_package(package, name):
    """Return the name of the package that defines an object which `package` exports."""
    module = getattr(getattr(package, name), "__module__", "")
    for candidate in import_public_packages():
        if module.startswith(f"{candidate.__name__}.") and name in candidate.__all__:
            return candidate.__name__
    return package.__name__


def format_summary(names):
    rows = "".join(f"   ~{name}\n" for name in names)
    return f".. autosummary::\n   :signatures: none\n\n{rows}" if rows else ""


def format_constant(package, name):
    """Document a constant, whose ``#:`` comment autodoc would not find in a private module."""
    modules = [module for module in sys.modules if module.startswith(f"{package.__name__}._")]
    comments = (ModuleAnalyzer.for_module(m).find_attr_docs().get(("", name), []) for m in modules)
    text = " ".join(line for comment in comments for line in comment)
    return f".. py:data:: {name}\n\n   {text}\n\n   ``{getattr(package, name)!r}``\n"


def format_entry(package, name):
    member = getattr(package, name)
    if find_defining_package(package, name) != package.__name__:
        role = "class" if inspect.isclass(member) else "function"
        return f".. py:{role}:: {name}\n\n   Alias of `{get_qualified_names()[name]}`.\n"
    if inspect.isclass(member):
        return f".. autoclass:: {name}\n   :members:\n   :inherited-members:\n"
    return f".. autofunction:: {name}\n" if callable(member) else format_constant(package, name)


def format_page(package, names, title, is_first_page):
    # A module can be documented only once, so its second page only sets the namespace.
    directive = "automodule" if is_first_page else "currentmodule"
    heading = f"{title}\n{'=' * len(title)}\n\n.. {directive}:: {package.__name__}\n"
    summary = format_summary(name for name in names if callable(getattr(package, name)))
    return "\n".join([heading, summary, *(format_entry(package, name) for name in names)])


def write_pages(app):
    top_level = [n for n in sksegment.__all__ if not inspect.ismodule(getattr(sksegment, n))]
    pages = {"top_level.inc": format_summary(get_qualified_names()[name] for name in top_level)}
    for key, sections in tomllib.loads(Path(app.srcdir, "api.toml").read_text("utf-8")).items():
        package = import_module(f"sksegment.{key}")
        for index, (section, names) in enumerate(sections.items()):
            prefix, suffix = SECTIONS[section]
            page = format_page(package, sorted(names), package.__name__ + suffix, index == 0)
            pages[f"{prefix}{package.__name__}.rst"] = page
    output_directory = Path(app.srcdir, "api")
    shutil.rmtree(output_directory, ignore_errors=True)
    for file_name, text in pages.items():
        (output_directory / file_name).parent.mkdir(parents=True, exist_ok=True)
        (output_directory / file_name).write_text(text, "utf-8")


def skip_third_party_member(app, what, name, member, skip, options):
    """Skip members that are inherited from other libraries, such as ``set_fit_request``."""
    function = getattr(member, "fget", member)
    return skip or not (getattr(function, "__module__", None) or "").startswith("sksegment")


def add_cross_references(app, what, name, member, options, lines):
    """Let a docstring refer to a class or function of another sub-package by its bare name."""
    qualified_names = get_qualified_names()

    def format_link(match):
        return f"`~{qualified_names[match[1]]}`" if match[1] in qualified_names else match[0]

    lines[:] = [re.sub(r"(?<![`:])`(\w+)`(?!`)", format_link, line) for line in lines]


def escape_shapes(app, what, name, member, options, lines):
    """Escape the asterisk in "of shape (*shape, n)", which would start an emphasis."""
    lines[:] = [re.sub(r"(shape \((?:\w+, )*)\*", r"\1\\*", line) for line in lines]


def check_coverage(app, env):
    documented = env.domains["py"].objects
    for name in (f"{p.__name__}.{name}" for p in import_public_packages() for name in p.__all__):
        if name not in documented:
            message = "%s is missing from the API reference; list it in docs/api.toml"
            logging.getLogger(__name__).warning(message, name)


def setup(app):
    app.connect("builder-inited", write_pages)
    app.connect("autodoc-skip-member", skip_third_party_member)
    app.connect("autodoc-process-docstring", add_cross_references)
    app.connect("autodoc-process-docstring", escape_shapes)
    app.connect("env-check-consistency", check_coverage)
    return {"parallel_read_safe": True}
