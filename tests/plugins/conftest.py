import sys
from contextlib import contextmanager

import pytest

from sksegment.plugins import _registry


@pytest.fixture
def installed(monkeypatch):
    """A context manager that puts a directory of installed packages on ``sys.path``."""

    @contextmanager
    def add_site_directory(directory):
        try:
            with monkeypatch.context() as patch:
                patch.syspath_prepend(directory)
                _registry._get_installed_entries.cache_clear()
                yield
        finally:
            _registry._get_installed_entries.cache_clear()
            for name, module in list(sys.modules.items()):
                if str(vars(module).get("__file__")).startswith(str(directory)):
                    del sys.modules[name]

    return add_site_directory
