"""Run the manual's snippets, and check its commands, options, names and links.

Building the manual runs `examples/`.
"""

import ast
import inspect
import os
import pkgutil
import re
import runpy
import subprocess
import sys
import tomllib
from collections import defaultdict
from functools import cache
from importlib import import_module
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import typer
from numpydoc.docscrape import NumpyDocString

import sksegment
from sksegment import plugins, read_image, write_image
from sksegment.cli._main import app
from sksegment.datasets import make_knee_phantoms
from sksegment.plugins import _registry

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
}

PROGRAM = typer.main.get_command(app)
COMMANDS = PROGRAM.commands
PACKAGES = {
    module.name: import_module(f"sksegment.{module.name}")
    for module in pkgutil.iter_modules(sksegment.__path__)
    if not module.name.startswith("_")
}
CLASS_PACKAGES = {
    name: package_name
    for package_name, package in PACKAGES.items()
    for name in package.__all__
    if name[0].isupper()
}

CODE_BLOCK = re.compile(r"^```([^\n]*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
#: Matches a call of the program. The groups are the command and all arguments.
COMMAND_LINE = re.compile(r"(?:^|&& |bin/)sksegment +(?=(?:-\S+ +)*([a-z]\S*)|)([^#&|]*)")
OPTION = re.compile(r"(?<![^\s\[])--?[A-Za-z][\w-]*")
#: Options and identifiers in the manual that belong to other programs, or are generated.
OTHER_OPTIONS = {"-D", "--with-torch"}
OTHER_IDENTIFIERS = {
    *("Birch", "BisectingKMeans", "KernelDensity", "Nystroem", "LocalCluster"),
    *("feature_extraction", "parametrize_with_checks", "valid_loss"),
    *("RandomOverSampler", "RandomUnderSampler", "ScoringMonitor", "check_estimator"),
    *("CASE_probabilities", "mean_intensity_1", "t2_seg"),
    *("acdc3_unlabelled", "acdc7_unlabelled", "atrium8_unlabelled"),
}

#: The pages whose snippets are executed, with the fixture that writes their input files.
RUNNABLE_PAGES = {
    "README.md": "knee_files",
    "docs/tutorial.md": None,
    "docs/features.md": None,
    "docs/how-to/channels.md": None,
    "docs/how-to/check.md": "knee_files",
    "docs/how-to/cluster.md": "knee_files",
    "docs/how-to/dicom.md": "dicom_patients",
    "docs/how-to/measure.md": "knee_files",
    "docs/how-to/overlapping-structures.md": None,
    "docs/how-to/partial-labels.md": "knee_files",
    "docs/how-to/pipeline.md": None,
    "docs/how-to/property-tests.md": None,
    "docs/how-to/quality.md": "knee_files",
    "docs/how-to/report.md": "knee_files",
    "docs/how-to/time-series.md": None,
    "docs/how-to/tune.md": "knee_files",
    "docs/methods/auto.md": "knee_files",
    "docs/methods/context.md": None,
    "docs/methods/ensemble.md": None,
    "docs/methods/perceptron.md": None,
    "docs/plugins.md": None,
}

save_series = runpy.run_path(str(ROOT / "tests/io/conftest.py"))["save_series"]  # A fixture.


@pytest.fixture
def knee_files(tmp_path):
    for index, case in enumerate(
        zip(*make_knee_phantoms(8, (32, 32, 16), random_state=0), strict=True)
    ):
        for kind, image in zip(("images", "labels"), case, strict=True):
            split = "train" if index < 6 else "test"
            write_image(image, tmp_path / split / kind / f"knee_{index + 1:02}.nii.gz")


@pytest.fixture
def dicom_patients(blobs, save_series, tmp_path):
    directories = ["patients/p1", "patients/p2", "new_patients/p7"]
    for name, image, mask in zip(directories, *blobs(n=3, values=(1, 2)), strict=True):
        directory = tmp_path / name
        save_series(directory / "CT", np.ascontiguousarray(image.array.T, dtype=np.int16))
        labels = read_image(directory).with_array(mask.array, {1: "Brainstem", 2: "SpinalCord"})
        write_image(labels, directory / "RS.dcm", format="rtstruct")


@pytest.mark.parametrize("page", RUNNABLE_PAGES)
def test_snippets_run(page, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    plt.switch_backend("agg")
    if RUNNABLE_PAGES[page]:
        request.getfixturevalue(RUNNABLE_PAGES[page])
    snippets = [
        (language, code)
        for language, code in CODE_BLOCK.findall(PAGES[page])
        if language in ("python", "sh") and "pip install" not in code  # .ci/run installs.
    ]
    assert snippets
    variables = {"__name__": "__main__"}
    monkeypatch.setattr(_registry, "_registered", defaultdict(dict))  # For snippets' plugins.
    for language, code in snippets:
        if language == "python":
            exec(compile(code, page, "exec"), variables)
        else:
            subprocess.run(["bash", "-ec", code], check=True)


def find_inline_code(text):
    return [" ".join(code.split()) for code in re.findall(r"`([^`]+)`", CODE_BLOCK.sub("", text))]


def find_command_lines(text):
    """Return each use of a command or option as (command or None, options).

    An option that is quoted alone belongs to the command in its section's heading, if there is one.
    """
    command_lines = []
    for section in re.split(r"^## ", text, flags=re.MULTILINE):
        heading = section.partition("\n")[0]
        inline_code = find_inline_code(section)
        lines = [
            line
            for language, code in CODE_BLOCK.findall(section)
            if language != "python"
            for line in code.replace("\\\n", "").splitlines()
        ]
        for line in lines + inline_code:
            for command, arguments in COMMAND_LINE.findall(line):
                command_lines.append((command or None, OPTION.findall(arguments)))
        for code in inline_code:
            first_word = code.partition(" ")[0]
            options = [option for option in OPTION.findall(code) if option not in OTHER_OPTIONS]
            if options and (first_word in COMMANDS or first_word.startswith("-")):
                command = heading if first_word.startswith("-") else first_word
                command_lines.append((command if command in COMMANDS else None, options))
    return command_lines


def is_valid_command_line(command, options):
    if command and command not in COMMANDS:
        return False
    commands = [PROGRAM, COMMANDS[command]] if command else [PROGRAM, *COMMANDS.values()]
    parameters = [parameter for candidate in commands for parameter in candidate.params]
    return set(options) <= {"--help"}.union(*(p.opts + p.secondary_opts for p in parameters))


def find_qualified_names(text):
    """Return the dotted sksegment names that code blocks and inline code import or mention."""
    blocks = CODE_BLOCK.findall(text)
    inline_code = find_inline_code(text)
    all_code = "\n".join([code for _, code in blocks] + inline_code)
    names = re.findall(r"(?<![\w./])sksegment(?:\.\w+)+", all_code)
    for code in inline_code:
        # Names relative to a sub-package (core.require) or to a class (Image.spacing).
        if match := re.match(r"(\w+)((?:\.\w+)+)", code):
            if match[1] in PACKAGES.keys() - {"segmenter"}:  # That one is also a variable.
                names.append(f"sksegment.{match[0]}")
            elif match[1] in CLASS_PACKAGES:
                names.append(f"sksegment.{CLASS_PACKAGES[match[1]]}.{match[0]}")
    trees = [ast.parse(code) for language, code in blocks if language == "python"]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    imports = {
        alias.asname or alias.name: f"{node.module}.{alias.name}"
        for node in nodes
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "sksegment"
        for alias in node.names
    }
    names += imports.values()
    for node in nodes:
        if isinstance(node, ast.Attribute) and (parent := imports.get(ast.unparse(node.value))):
            names.append(f"{parent}.{node.attr}")
    return sorted({name for name in names if not name.endswith((".html", ".json"))})


def is_valid_qualified_name(name):
    parent_name, _, attribute = name.rpartition(".")
    if parent_name == "sksegment" and attribute in plugins.GROUPS:
        return True  # An entry-point group.
    try:
        parent = pkgutil.resolve_name(parent_name)
    except ImportError, AttributeError:
        return False
    if inspect.isclass(parent):  # Instance attributes exist only in the docstring.
        docstring = NumpyDocString(inspect.getdoc(parent))
        documented = docstring["Parameters"] + docstring["Attributes"]
        fields = [field.strip() for entry in documented for field in entry.name.split(",")]
        return hasattr(parent, attribute) or attribute in fields
    submodules = {module.name for module in pkgutil.iter_modules(getattr(parent, "__path__", []))}
    return attribute in parent.__all__ or (attribute in submodules and attribute[0] != "_")


def find_identifiers(text):
    """Return the unqualified CamelCase and snake_case identifiers that start inline code."""
    matches = (re.match(r"([A-Za-z_]\w*)($|[(=])", code) for code in find_inline_code(text))
    names = {match[1] for match in matches if match}
    return sorted(name for name in names if re.search(r"[a-z]_|_[a-z]|^[A-Z][a-z]|[A-Z]_", name))


def is_valid_identifier(name):
    return name in OTHER_IDENTIFIERS or set(name.split("__")) - {""} <= read_source_words()


@cache
def read_source_words():
    paths = [
        ROOT / "pyproject.toml",
        *ROOT.glob("sksegment/**/*.py"),
        *ROOT.glob("benchmarks/*.py"),
    ]
    return {word for path in paths for word in re.findall(r"\w+", path.read_text("utf-8"))}


def find_local_links(text):
    return re.findall(r"\]\((?!https?:)([^)#]+)", text)


def parametrize_pages(find_items):
    """Parametrize over the pages in which `find_items` finds something, so no case is vacuous."""
    cases = {page: items for page, text in PAGES.items() if (items := find_items(text))}
    assert cases
    return pytest.mark.parametrize(("page", "items"), cases.items(), ids=list(cases))


@parametrize_pages(find_command_lines)
def test_commands_and_options_exist(page, items):
    assert [item for item in items if not is_valid_command_line(*item)] == []


@parametrize_pages(find_qualified_names)
def test_qualified_names_exist(page, items):
    assert [name for name in items if not is_valid_qualified_name(name)] == []


@parametrize_pages(find_identifiers)
def test_identifiers_exist(page, items):
    assert [name for name in items if not is_valid_identifier(name)] == []


@parametrize_pages(find_local_links)
def test_link_targets_exist(page, items):
    assert [link for link in items if not ((ROOT / page).parent / link).exists()] == []


@pytest.mark.parametrize(
    "text",
    [
        "```text\nsksegment fit IMAGES\n```",
        "```text\nsksegment demo [--no-such-option]\n```",
        "```bash\nsksegment train a b \\\n    --no-such-option\n```",
        "```sh\npip install . && .venv/bin/sksegment demo --no-such-option\n```",
        "Run `sksegment --debug train\n--no-such-option`.",
        "Run `train --no-such-option`.",
        "Pass `--unknown-option X`.",
        "## train\n\nPass `--no-such-option`.",
    ],
)
def test_find_command_lines_detects_invalid_usage(text):
    assert [is_valid_command_line(*item) for item in find_command_lines(text)] == [False]


@pytest.mark.parametrize(
    "text",
    [
        "```python\nfrom sksegment.io import unknown\n```",
        "```python\nfrom sksegment import metrics\nmetrics.unknown()\n```",
        "```text\nsksegment.unknown.dice\n```",
        "Call `sksegment.io.unknown(path)`.",
        "Call `core.unknown`.",
        "Read `Image.unknown`.",
    ],
)
def test_find_qualified_names_detects_unknown_name(text):
    assert sum(not is_valid_qualified_name(name) for name in find_qualified_names(text)) == 1


def test_find_identifiers_detects_unknown_name():
    names = find_identifiers("Use `read_image`, `read_hologram(path)` and `HologramReader`.")
    assert [name for name in names if not is_valid_identifier(name)] == [
        "HologramReader",
        "read_hologram",
    ]


def test_install_commands_use_clone_and_declared_extras():
    targets = re.findall(r'pip install (?:-e )?"(\S*)\[(\S+)\]"', "\n".join(PAGES.values()))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert {package for package, _ in targets} == {"."}  # sksegment is not on PyPI.
    extras = {extra for _, extra_list in targets for extra in extra_list.split(",")}
    assert extras <= project["optional-dependencies"].keys()


@pytest.mark.parametrize(
    ("term", "page"),
    [
        ("active learning", "docs/how-to/label.md"),
        ("connected component", "docs/segmenter.md"),
        ("fine-tuning", "docs/how-to/fewer-labels.md"),
        ("out-of-distribution", "docs/how-to/quality.md"),
        ("pseudo-label", "docs/how-to/fewer-labels.md"),
        ("semi-supervised", "docs/how-to/fewer-labels.md"),
        ("test-time augmentation", "docs/methods/auto.md"),
    ],
)
def test_standard_term_is_searchable(term, page):
    assert term in PAGES["README.md"].lower()
    assert term in PAGES[page].lower()


def test_readme_links_each_method_to_its_page():
    link_texts = "".join(re.findall(r"\[([^]]+)\]\(docs/methods/", PAGES["README.md"]))
    built_in_methods = [
        name for name, package in plugins.providers("methods").items() if package == "sksegment"
    ]
    assert [name for name in built_in_methods if f"`{name}`" not in link_texts] == []
