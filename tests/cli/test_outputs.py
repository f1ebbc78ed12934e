"""Nothing is lost: not an input, not an existing output, not on a full disk or an interrupt."""

import errno
import os
import signal
from pathlib import Path

import pytest

from sksegment import Segmenter, load_model

TRAIN = "train images labels --method quick -o"
COMMANDS = [
    f"{TRAIN} out/model",
    "predict m images -o out --probabilities",
    "evaluate labels labels --csv out/scores.csv",
]


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(Segmenter, "fit", lambda *_: pytest.fail("Training started."))


@pytest.mark.parametrize("command", COMMANDS)
def test_commands_require_force_to_overwrite(run_cli, model, snapshot, command):
    assert run_cli(command).status == 0
    for path in Path("out").iterdir():
        path.write_text("existing")
    before = snapshot()
    assert run_cli(command).has_error("already exists", "--force")
    assert snapshot() == before
    assert run_cli(f"{command} --force").status == 0
    assert b"existing" not in snapshot().values()


@pytest.mark.parametrize(
    "command",
    [
        f"{TRAIN} images/a.nii.gz",
        f"{TRAIN} labels/../labels/a.nii.gz",
        "predict m images -o images",
        "predict m images/a.nii.gz -o link",
        "evaluate images labels --csv labels/b.nii.gz",
    ],
)
def test_commands_never_overwrite_inputs(run_cli, model, snapshot, command):
    Path("link").symlink_to("images")
    before = snapshot()
    assert run_cli(f"{command} --force").has_error("is an input")
    assert snapshot() == before


@pytest.mark.parametrize("output", ["images", "images/a.nii.gz/model", "x" * 300])
def test_train_rejects_invalid_output_before_fitting(run_cli, cases, no_training, output):
    assert run_cli(f"{TRAIN} {output} --force").has_error(output)


def test_train_rejects_read_only_directory_before_fitting(run_cli, cases, no_training, monkeypatch):
    def raise_permission_error(
        path, *args, **kwargs
    ):  # File modes would not stop root, who runs many CI jobs.
        raise PermissionError(errno.EACCES, "Permission denied", path)

    monkeypatch.setattr(os, "mkdir", raise_permission_error)
    assert run_cli(f"{TRAIN} model").has_error("model cannot be written", "Permission denied")


def fill_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("raise_failure", "status", "word"),
    [
        (fill_disk, 1, "No space left"),
        (lambda: signal.raise_signal(signal.SIGINT), 130, "Interrupted"),
        (lambda: signal.raise_signal(signal.SIGTERM), 130, "Interrupted"),
    ],
    ids=["full disk", "Ctrl-C", "SIGTERM"],
)
def test_commands_keep_existing_files_if_writing_fails(
    run_cli, model, snapshot, monkeypatch, request, command, raise_failure, status, word
):
    # A shell starts background jobs with Ctrl-C ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    run_cli(command)
    for path in Path("out").iterdir():
        path.write_text("existing")
    before = snapshot()
    monkeypatch.setattr(os, "fsync", lambda _: raise_failure())
    assert run_cli(f"{command} --force").has_error(word, status=status)
    assert snapshot() == before


@pytest.mark.parametrize(
    "command", [TRAIN, "tune images labels --method quick --grid scales=1,2 --folds 2 -o"]
)
def test_commands_save_model_elsewhere_if_output_fails(run_cli, cases, monkeypatch, command):
    fit = Segmenter.fit

    def fit_and_block_output(*arguments, **options):
        Path("out").touch()
        return fit(*arguments, **options)

    monkeypatch.setattr(Segmenter, "fit", fit_and_block_output)
    result = run_cli(f"{command} out/model")
    (recovered,) = Path.cwd().glob("*.model")
    assert result.has_error("model cannot be written", f"saved as {recovered}")
    assert load_model(recovered).score(*cases) > 0.5


def test_predict_files_is_exported_at_top_level():
    from sksegment import batch, predict_files

    assert predict_files is batch.predict_files
