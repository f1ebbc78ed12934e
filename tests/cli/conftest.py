import warnings
from typing import NamedTuple

import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import Pipeline

from sksegment import Segmenter, VoxelFeatureExtractor, plugins, save_model, write_image
from sksegment.cli import main


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str

    def has_error(self, *words, status=1):
        """Return whether the command failed with one error line that contains `words`."""
        assert self.status == status
        assert self.err.startswith("error: ") and self.err.count("\n") == 1
        return all(word in self.err for word in words)


def make_quick_segmenter():
    """A linear classifier on smoothed values."""
    features = VoxelFeatureExtractor(scales=(0.8,), features=["smoothed"])
    rows = Pipeline([("features", features), ("classifier", LinearDiscriminantAnalysis())])
    return Segmenter(rows)


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch):
    """Run a command line in an empty directory, with the method "quick" installed."""

    def run_command(line, *arguments):
        # The commands print their warnings, so tests check them in `err`.
        with warnings.catch_warnings(action="default", category=UserWarning):
            return CommandResult(main([*line.split(), *arguments]), *capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    plugins.register("methods", "quick", make_quick_segmenter)
    yield run_command
    plugins.unregister("methods", "quick")


@pytest.fixture
def cases(blobs, tmp_path):
    """Write `images/` and `labels/` with the cases a, b and c, and return them."""
    images, labels = blobs(n=3, values=(200, 500))
    for name, image, mask in zip("abc", images, labels, strict=True):
        write_image(image, tmp_path / "images" / f"{name}.nii.gz")
        write_image(mask, tmp_path / "labels" / f"{name}.nii.gz")
    return images, labels


@pytest.fixture
def model(cases, tmp_path):
    """Write the model `m` beside the cases, and return it."""
    model = make_quick_segmenter().fit(*cases)
    save_model(model, tmp_path / "m")
    return model


@pytest.fixture
def snapshot(tmp_path):
    """Read everything in the working directory, hidden files and empty directories included."""
    return lambda: {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
