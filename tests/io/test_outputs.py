"""Output paths, atomic writes and the protection of existing files."""

import errno
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from sksegment import Image, read_image, write_image
from sksegment.io import (
    atomic_write,
    check_outputs,
    check_writable,
    guard_outputs,
    mask_path,
    probabilities_path,
)


@pytest.mark.parametrize(
    ("source", "format", "mask", "probabilities"),
    [
        ("a.b.nii", None, "a.b.nii", "a.b_probabilities.nii"),
        ("a.NII.GZ", None, "a.nii.gz", "a_probabilities.nii.gz"),
        ("a.jpg", None, "a.png", "a_probabilities.npy"),
        ("a.ome.tif", None, "a.ome.tif", "a_probabilities.ome.tif"),
        ("a.mhd", "nrrd", "a.seg.nrrd", "a_probabilities.nrrd"),
        ("a.nrrd", None, "a.seg.nrrd", "a_probabilities.nrrd"),
        ("a.dcm", None, "a.nii.gz", "a_probabilities.nii.gz"),
        ("a.dcm", "rtstruct", "a.dcm", "a_probabilities.nii.gz"),
    ],
)
def test_mask_path_and_probabilities_path_suffixes(tmp_path, source, format, mask, probabilities):
    (path := tmp_path / source).touch()
    assert mask_path(path, tmp_path / "out", format) == tmp_path / "out" / mask
    target = probabilities_path(path, tmp_path / "out", format)
    assert target.name == probabilities
    image = Image(np.full((4, 5, 2), 0.5, "f4"), channel_axis=-1)
    write_image(image, target)
    assert np.array_equal(read_image(target, channel_axis=-1).array, image.array)


def test_mask_path_rejects_unwritable_format(tmp_path):
    (path := tmp_path / "a_0000.nii").touch()
    assert mask_path([path], "out").name == "a.nii"
    for format, cause in [("seg", "not DICOM"), ("jpeg", "cannot be written"), ("x", "nifti")]:
        with pytest.raises(ValueError, match=cause):
            mask_path(path, "out", format)
    with pytest.raises(ValueError, match="must end in"):
        write_image(Image(np.eye(2)), tmp_path / "a.png", format="nifti")


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_atomic_write_failure_keeps_previous_file(tmp_path, failure):
    (path := tmp_path / "a.mhd").write_text("earlier")
    with pytest.raises(type(failure)), atomic_write(path) as temporary_path:
        temporary_path.write_text("partial")
        temporary_path.with_suffix(".zraw").write_text("partial")
        raise failure
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "earlier"


@pytest.mark.parametrize(("name", "open_name"), [("a.nii", "a.nii"), ("a.mhd", "a.zraw")])
def test_write_image_keeps_output_if_previous_file_is_open(tmp_path, monkeypatch, name, open_name):
    def replace_as_on_windows(source, target):
        if Path(target).name == open_name:
            raise PermissionError(errno.EACCES, "Access is denied")
        Path(source).rename(target)

    write_image(Image(np.eye(2)), tmp_path / name)
    monkeypatch.setattr(os, "replace", replace_as_on_windows)
    with pytest.raises(PermissionError, match="another program has it open") as caught:
        write_image(Image(np.eye(3)), tmp_path / name)
    with guard_outputs([tmp_path / "next.nii"]):  # The next run must not remove it.
        recovery_path = re.search(r"kept as (.*)\. Close", str(caught.value))[1]
    assert read_image(recovery_path).shape == (3, 3)
    assert read_image(tmp_path / name).shape == (2, 2)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mhd", ".tif", ".png", ".npy"])
def test_write_image_reports_full_disk(tmp_path, suffix):
    resource = pytest.importorskip("resource")
    path, noise = tmp_path / f"a{suffix}", np.random.default_rng(0).integers(0, 255, (300, 300))
    write_image(Image(np.eye(3, dtype="u1")), path)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(OSError, match=rf"a\{suffix} cannot be written"):
            write_image(Image(noise), path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_check_writable_rejects_invalid_paths(tmp_path):
    check_writable(tmp_path / "new" / "folder" / "model")
    assert not list(tmp_path.iterdir())
    (tmp_path / "file").touch()
    for path in (tmp_path, tmp_path / "file" / "model", tmp_path / ("long" * 99)):
        with pytest.raises(OSError, match=str(tmp_path)):
            check_writable(path)


def test_check_outputs_protects_inputs_and_requires_force(tmp_path):
    scan, other = tmp_path / "scan.nii", tmp_path / "other.nii"
    scan.touch()
    other.touch()
    (tmp_path / "link").symlink_to(tmp_path)
    for output, inputs in [(scan, [{"a": [scan]}]), (tmp_path / "link" / "scan.nii", [scan])]:
        with pytest.raises(FileExistsError, match="is an input"):
            check_outputs([output], inputs, force=True)
    with pytest.raises(FileExistsError, match="--force"):
        check_outputs([other], [scan])
    with pytest.raises(FileExistsError, match="twice"):
        check_outputs([tmp_path / "new.nii"] * 2)
    check_outputs([other, tmp_path / "new.nii"], [scan], force=True)


def test_check_outputs_protects_companion_files(tmp_path):
    write_image(Image(np.eye(3)), tmp_path / "a.mhd")
    (tmp_path / "a.mhd").rename(tmp_path / "renamed.mhd")
    with pytest.raises(FileExistsError, match=r"a\.zraw is an input"):
        check_outputs([tmp_path / "a.mhd"], [tmp_path / "renamed.mhd"], force=True)


def write_text(path, text):
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(text)


@pytest.mark.parametrize("existed", [False, True])
def test_guard_outputs_race_has_one_winner_and_keeps_all_results(tmp_path, existed):
    path = tmp_path / "the.model"
    names = list("abcdef")
    barrier = threading.Barrier(len(names))
    if existed:
        path.write_text("0")

    def write_output(name):
        with guard_outputs([path], force=existed):
            barrier.wait()
            write_text(path, name)

    with ThreadPoolExecutor(len(names)) as pool:
        runs = {name: pool.submit(write_output, name) for name in names}
    errors = {name: write_output.exception() for name, write_output in runs.items()}
    assert [name for name, error in errors.items() if error is None] == [path.read_text()]
    for name, error in errors.items():
        if error is not None:
            recovery_path = re.search(r"kept as (.*)\. Give", str(error))[1]
            assert Path(recovery_path).read_text() == name


def test_guard_outputs_allows_rewrite_in_same_run(tmp_path):
    path = tmp_path / "table.csv"
    with guard_outputs([path]):
        with guard_outputs([path]):
            write_text(path, "first")
        write_text(path, "second")
    assert {file: file.read_text() for file in tmp_path.iterdir()} == {path: "second"}


def test_guard_outputs_expires_stale_lock(tmp_path, monkeypatch):
    path = tmp_path / "table.csv"
    with monkeypatch.context() as patch, guard_outputs([path]):
        patch.setattr(Path, "rmdir", lambda directory: os.utime(directory, (0, 0)))
        write_text(path, "first")
    assert len(list(tmp_path.iterdir())) == 2
    with guard_outputs([path], force=True):
        write_text(path, "second")
    assert {file: file.read_text() for file in tmp_path.iterdir()} == {path: "second"}


def test_atomic_write_uses_default_permissions(tmp_path):
    (tmp_path / "plain").mkdir()
    with atomic_write(tmp_path / "table.csv") as temporary_path:
        temporary_path.touch()
        assert temporary_path.parent.stat().st_mode == (tmp_path / "plain").stat().st_mode


def write_store(path, chunk):
    with atomic_write(path) as temporary_path:
        (temporary_path / "0").mkdir(parents=True)
        (temporary_path / "0" / chunk).touch()


def test_atomic_write_replaces_only_zarr_directories(tmp_path):
    store = tmp_path / "mask.zarr"
    write_store(store, "old")
    with pytest.raises(FileExistsError, match="is an input"):
        check_outputs([store], [store / "0"], force=True)
    with guard_outputs([store], force=True):
        write_store(store, "new")
    assert sorted(tmp_path.rglob("*")) == [store, store / "0", store / "0" / "new"]
    directory = store.rename(tmp_path / "scans")
    with pytest.raises(OSError, match="cannot be written"):
        write_store(directory, "other")
    assert sorted(tmp_path.rglob("*")) == [directory, directory / "0", directory / "0" / "new"]
