import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import sksegment
from sksegment.core import mirror

PROGRAM = """
import importlib, sys
for module in sys.argv[1:]:
    importlib.import_module(module)
from sksegment.core import mirror
print(mirror(-2, 5), mirror.stats.cache_path)
"""


def test_compiled_caches_in_writable_directory():
    assert Path(mirror.stats.cache_path).is_dir()


def test_compiled_with_read_only_install_and_home(tmp_path):
    copy = tmp_path / "sksegment"
    shutil.copytree(Path(sksegment.__file__).parent, copy, ignore=lambda *_: ["__pycache__"])
    modules = []
    for file in list(copy.rglob("*.py")):
        # Permissions do not stop root, but a file with the directory's name does.
        (file.parent / "__pycache__").touch()
        if any(word in file.read_text("utf-8") for word in ("@compiled", "numba")):
            modules.append(".".join(file.relative_to(tmp_path).with_suffix("").parts))
    cache_variables = ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR")
    environment = os.environ | dict.fromkeys(cache_variables, str(copy / "__pycache__"))
    command = [sys.executable, "-c", PROGRAM, *modules]
    output = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert output.split() == ["1", "None"]


@given(st.integers(-12, 12), st.integers(1, 12))
def test_mirror_matches_numpy_symmetric_padding(start, length):
    array = np.arange(12).reshape(3, 4)
    expected = np.pad(array, 30, "symmetric")[30 + start : 30 + start + length, 29:33]
    rows, columns = (
        [mirror(start + i, 3) for i in range(length)],
        [mirror(j, 4) for j in range(-1, 3)],
    )
    np.testing.assert_array_equal(array[np.ix_(rows, columns)], expected)
