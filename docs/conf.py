"""Build the manual: ``sphinx-build -W docs docs/_build``."""

import sys
from importlib import metadata
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "_ext"))

project = html_title = "sksegment"
release = metadata.version(project)

extensions = ["myst_parser", "numpydoc", "sphinx_gallery.gen_gallery", "api_pages"]
exclude_patterns = ["_build"]
myst_heading_anchors = 4
smartquotes = False  # Docstrings quote values such as "auto".

html_theme = "furo"
html_show_copyright = False

default_role = "py:obj"
autodoc_typehints = "none"
autodoc_member_order = "groupwise"
autosummary_generate = False
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "ignore_pattern": r"predict_onnx\.py",  # It is shown in how-to/share.md.
    "within_subsection_order": "NumberOfCodeLinesSortKey",
    "download_all_examples": False,
    "write_computation_times": False,
    "min_reported_time": 3600,  # Timings belong on the benchmarks page.
    "capture_repr": (),
}
