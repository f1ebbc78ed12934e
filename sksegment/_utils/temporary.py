"""Temporary directories that name their process, so that a later run can remove a killed one's."""

import os
import platform
import re
import secrets
import shutil
import time
import zlib
from contextlib import suppress
from pathlib import Path

#: The last alternative is the name without a process that version 0.2 gave its feature cache.
_NAME_PATTERN = re.compile(
    r"\.?sksegment-(?:tmp|features)-"
    r"(?:(?P<host>[0-9a-f]{8})-(?P<pid>\d{1,9})-[0-9a-f]{12}|[0-9a-f]{32})"
)
#: A directory that was not modified for this long is abandoned, whichever host created it.
_MAX_IDLE_SECONDS = 24 * 3600


def make_temporary_name(prefix: str) -> str:
    """Return a unique name that starts with `prefix`: ".sksegment-tmp" or "sksegment-features"."""
    return f"{prefix}-{_get_host_id()}-{os.getpid()}-{secrets.token_hex(6)}"


def remove_abandoned_directories(parent: Path) -> None:
    """Remove those temporary directories in `parent` whose process has ended."""
    for path in parent.glob("*sksegment-*"):
        with suppress(OSError):
            if (match := _NAME_PATTERN.fullmatch(path.name)) and _is_abandoned(path, match):
                shutil.rmtree(path)


def _is_abandoned(path: Path, match: re.Match[str]) -> bool:
    if time.time() - path.stat().st_mtime > _MAX_IDLE_SECONDS:
        return True
    if match["host"] != _get_host_id():
        return False
    import psutil

    try:
        return psutil.Process(int(match["pid"])).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def _get_host_id() -> str:
    """Identify the scope of process IDs: the host and, in a container, its PID namespace."""
    namespace = Path("/proc/self/ns/pid")
    scope = f"{platform.node()} {namespace.stat().st_ino if namespace.exists() else ''}"
    return f"{zlib.crc32(os.fsencode(scope)):08x}"
