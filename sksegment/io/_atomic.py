"""Write files atomically, and never over an input or another run's output."""

import os
import secrets
import shutil
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from typing import Any

from sksegment._utils.temporary import make_temporary_name, remove_abandoned_directories
from sksegment._utils.text import format_truncated_list

from ._format import known_suffixes, list_with_companions
from ._images import FilePath, Slices

#: A file's inode, size and modification time; None if it does not exist.
_Fingerprint = tuple[int, int, int] | None
#: For each active `guard_outputs`, its files' fingerprints as this run last saw them.
_expected_fingerprints: ContextVar[tuple[dict[Path, _Fingerprint], ...]] = ContextVar(
    "expected", default=()
)
#: A lock is held for a few renames, so one this old was left by a killed run.
_STALE_LOCK_SECONDS = 60


@contextmanager
def _wrap_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise type(error)(
            f"{path} cannot be written ({error.strerror or error}); "
            "choose a writable directory with enough free space."
        ) from error


@lru_cache
def _clean_directory_once(directory: Path) -> None:
    """Remove what killed runs left. Listing `directory` for each file would take quadratic time."""
    remove_abandoned_directories(directory)


def _create_temporary_directory(parent: Path) -> Path:
    # Not mkdtemp: on Windows, files would keep its owner-only permissions once moved out.
    directory = parent / make_temporary_name(".sksegment-tmp")
    directory.mkdir()
    return directory


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Write a file under a temporary name, and rename it only if the block succeeds.

    Parameters
    ----------
    path : path-like
        The destination. Missing directories are created.

    Yields
    ------
    Path
        The temporary path: the same name in a hidden directory. Files written beside it move with
        it. For a name that ends in ``.zarr``, it may be created as a directory.

    Raises
    ------
    FileExistsError
        Inside `guard_outputs`, if another run has written the file meanwhile.
    PermissionError
        If the existing file cannot be replaced, as on Windows while another program has it open.
        Both messages say where the new file is kept.
    """
    target = Path(path)
    with _wrap_write_errors(target), ExitStack() as cleanup:
        target.parent.mkdir(parents=True, exist_ok=True)
        _clean_directory_once(target.parent.absolute())
        directory = _create_temporary_directory(target.parent)
        cleanup.callback(shutil.rmtree, directory, ignore_errors=True)
        temporary_path = directory / target.name
        yield temporary_path
        files = [*(file for file in directory.iterdir() if file != temporary_path), temporary_path]
        for file in filter(Path.is_file, directory.rglob("*")):
            with file.open("rb+") as stream:
                os.fsync(stream.fileno())
        with _acquire_output_lock(target) as may_replace, suppress(PermissionError):
            if may_replace:
                for file in files:
                    _replace_target(file, target.with_name(file.name))
                return
        cleanup.pop_all()
        # Under its temporary name, the next run would remove it.
        directory = directory.rename(target.with_name(f".sksegment-kept-{secrets.token_hex(6)}"))
    if may_replace:
        raise PermissionError(
            f"{target} cannot be replaced, probably because another program has it open; this "
            f"run's is kept as {directory / target.name}. Close that program, and move all files "
            f"of that directory to {target.parent}."
        )
    raise FileExistsError(
        f"{target} was written by another run meanwhile, and is left as it is; "
        f"this run's is kept as {directory / target.name}. Give each run its own output."
    )


def _is_zarr_store(path: Path) -> bool:
    """Return whether `path` is a Zarr store, the only kind of directory that may be replaced."""
    return path.suffix.lower() == ".zarr" and path.is_dir()


def _replace_target(temporary_path: Path, target: Path) -> None:
    if not (temporary_path.is_dir() and _is_zarr_store(target)):
        temporary_path.replace(target)
        return
    backup = temporary_path.with_name("backup")  # No rename replaces a non-empty directory.
    try:
        target.rename(backup)
        temporary_path.rename(target)
    finally:
        if not target.exists():
            backup.rename(target)


@contextmanager
def guard_outputs(
    outputs: Iterable[str | os.PathLike[str]], inputs: Iterable[Any] = (), *, force: bool = False
) -> Iterator[None]:
    """Run `check_outputs`, then prevent this run from replacing another run's output.

    If something else writes one of the outputs during the ``with`` block, writing it here raises
    a FileExistsError, even with `force`. The error says where this run's file is kept.

    Parameters
    ----------
    outputs : iterable of path-like
        The files to be written in the block.
    inputs : iterable
        The sources being read, as in `check_outputs`.
    force : bool, default=False
        Whether files that exist at the start, and are not inputs, may be replaced.

    Raises
    ------
    FileExistsError
        As in `check_outputs`.
    OSError
        If an output is not writable.
    """
    targets = [Path(output) for output in outputs]
    fingerprints = {_resolve_parent(target): _get_file_fingerprint(target) for target in targets}
    for directory in {path.parent for path in fingerprints}:
        remove_abandoned_directories(directory)
    check_outputs(targets, inputs, force=force)
    token = _expected_fingerprints.set((*_expected_fingerprints.get(), fingerprints))
    try:
        yield
    finally:
        _expected_fingerprints.reset(token)


def _resolve_parent(path: Path) -> Path:
    return path.parent.resolve() / path.name


def _get_file_fingerprint(path: Path) -> _Fingerprint:
    try:
        status = path.lstat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def _acquire_output_lock(target: Path) -> Iterator[bool]:
    """Lock `target` until exit, and yield whether its fingerprint is the expected one."""
    resolved_path = _resolve_parent(target)
    guards = [
        fingerprints
        for fingerprints in _expected_fingerprints.get()
        if resolved_path in fingerprints
    ]
    if not guards:
        yield True
        return
    # mkdir is atomic on every file system, whereas file locks and hard links may be missing.
    lock = target.with_name(f".sksegment-{zlib.crc32(os.fsencode(target.name)):08x}.lock")
    with suppress(FileNotFoundError):
        if time.time() - lock.stat().st_mtime > _STALE_LOCK_SECONDS:
            lock.rmdir()
    try:
        lock.mkdir()
    except FileExistsError:
        yield False
        return
    try:
        is_unchanged = _get_file_fingerprint(target) == guards[0][resolved_path]
        yield is_unchanged
        if is_unchanged:
            for fingerprints in guards:
                fingerprints[resolved_path] = _get_file_fingerprint(target)
    finally:
        lock.rmdir()


def check_writable(path: str | os.PathLike[str]) -> None:
    """Check that a file can be written later, without leaving anything behind.

    Parameters
    ----------
    path : path-like
        The file to be written. Its directories need not exist yet.

    Raises
    ------
    OSError
        If `path` is a directory other than a Zarr store, or is not writable.
    """
    target = Path(path)
    if target.is_dir() and not _is_zarr_store(target):
        raise IsADirectoryError(f"{target} is a directory; pass a file name.")
    with _wrap_write_errors(target):
        parent = next(directory for directory in target.absolute().parents if directory.exists())
        directory = _create_temporary_directory(parent)
        try:
            (directory / target.name).write_bytes(b"\0")
        finally:
            shutil.rmtree(directory)


def check_outputs(
    outputs: Iterable[str | os.PathLike[str]], inputs: Iterable[Any] = (), *, force: bool = False
) -> None:
    """Reject outputs that would replace an input, each other or, without `force`, any file.

    Parameters
    ----------
    outputs : iterable of path-like
        The files to be written.
    inputs : iterable
        The sources being read: paths, or lists or dicts of them. A directory protects every
        file inside it.
    force : bool, default=False
        Whether existing files that are not inputs may be replaced.

    Raises
    ------
    FileExistsError
        If an output is an input, is listed twice, or exists and `force` is False.
    OSError
        If an output is not writable.
    """
    suffixes = known_suffixes()
    targets = [file for output in outputs for file in list_with_companions(Path(output), suffixes)]
    sources = [
        file for path in _iter_paths(inputs) for file in list_with_companions(Path(path), suffixes)
    ]
    existing = [target for target in targets if target.exists()]
    # Compare inodes, which is robust to links and to case-insensitive file systems.
    protected = {
        _get_file_id(file)
        for source in sources
        if existing
        for file in _list_existing_paths(source)
    }
    seen: set[str] = set()
    for target in targets:
        replaced = (
            _list_existing_paths(target)
            if _is_zarr_store(target)
            else filter(Path.exists, [target])
        )
        if not protected.isdisjoint(map(_get_file_id, replaced)):
            raise FileExistsError(
                f"{target} is an input, and is never overwritten; choose another output."
            )
        if (key := str(target.resolve())) in seen:
            raise FileExistsError(f"{target} would be written twice; rename one of the inputs.")
        seen.add(key)
    if existing and not force:
        raise FileExistsError(
            f"{format_truncated_list(existing, max_items=1)} already exists; choose another output "
            "or pass --force."
        )
    for target in [*existing, *{target.parent: target for target in targets}.values()]:
        check_writable(target)


def _iter_paths(sources: Iterable[Any]) -> Iterator[FilePath]:
    for source in sources:
        if isinstance(source, Slices):
            yield from source.files
        elif isinstance(source, str | os.PathLike):
            yield source
        else:
            yield from _iter_paths(source.values() if isinstance(source, Mapping) else source)


def _list_existing_paths(source: Path) -> list[Path]:
    return [path for path in [source, *source.rglob("*")] if path.exists()]


def _get_file_id(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
