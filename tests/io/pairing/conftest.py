from pathlib import Path

import pytest

from sksegment.io import find_layout


@pytest.fixture
def make_tree(tmp_path, monkeypatch):
    """Create empty files in the working directory. A name with # is made for cases 1 to `n`."""
    monkeypatch.chdir(tmp_path)

    def make_files(names, n=2):
        for name in names.split():
            for number in range(1, n + 1):
                file = Path(name.replace("#", str(number)))
                file.parent.mkdir(parents=True, exist_ok=True)
                file.touch()

    return make_files


@pytest.fixture
def format_source():
    """Format a source by its stems: a+b for a list, name=stem for a dict, 3*a for slices."""

    def format_source(source):
        if isinstance(source, dict):
            return ",".join(f"{name}={format_source(part)}" for name, part in source.items())
        if isinstance(source, list):
            return "+".join(map(format_source, source))
        if hasattr(source, "files"):
            return f"{len(source.files)}*{format_source(source.files[0])}"
        return source and Path(source).name.partition(".")[0]

    return format_source


@pytest.fixture
def format_pairs(format_source):
    """Pair two arguments, and format each case as "name scan labels"."""

    def format_pairs(images, labels=None, **options):
        cases = find_layout(images, labels or images, **options).cases
        return [
            f"{case.name} {format_source(case.image)} {format_source(case.labels)}"
            for case in cases
        ]

    return format_pairs
