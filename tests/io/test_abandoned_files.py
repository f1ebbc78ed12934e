"""The next run removes the temporary files of a killed run, and no others."""

import os
import subprocess
import sys
import tempfile

import pytest

from sksegment._utils.temporary import remove_abandoned_directories
from sksegment.io import atomic_write, guard_outputs
from sksegment.model_selection._cache import create_temporary_cache

WRITER = """
import sys
from sksegment.io import atomic_write
from sksegment.model_selection._cache import create_temporary_cache

with create_temporary_cache(1), atomic_write(sys.argv[1]) as path:
    path.write_text("partial")
    print(flush=True)
    input()
"""


def test_next_run_removes_only_killed_runs_files(tmp_path, monkeypatch):
    def count_leftovers():
        with guard_outputs([tmp_path / "out" / "b"]), create_temporary_cache(1):
            return len([*tmp_path.glob("out/*")]), len([*tmp_path.glob("*features*")]) - 1

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    command = [sys.executable, "-c", WRITER, tmp_path / "out" / "a"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert count_leftovers() == (1, 1)
        process.kill()
    assert count_leftovers() == (0, 0)


def test_atomic_write_removes_other_hosts_directory_after_a_day(tmp_path):
    recent, old = (tmp_path / f".sksegment-tmp-00000000-999999999-{digit * 12}" for digit in "01")
    for directory in (recent, old):
        directory.mkdir()
    os.utime(old, (0, 0))
    with atomic_write(tmp_path / "a") as path:
        path.touch()
    assert set(tmp_path.iterdir()) == {recent, tmp_path / "a"}


def test_remove_abandoned_directories_keeps_conflicting_output(tmp_path):
    with pytest.raises(FileExistsError), guard_outputs([tmp_path / "a"]):
        (tmp_path / "a").write_text("other run")
        with atomic_write(tmp_path / "a") as path:
            path.write_text("this run")
    (active_file,) = tmp_path.glob(".*/a")
    os.utime(active_file.parent, (0, 0))
    remove_abandoned_directories(tmp_path)
    assert active_file.read_text() == "this run"
