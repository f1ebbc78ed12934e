"""The node, which connects the receiver, the watcher, the queue and the forwarders."""

import logging
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from sklearn.base import BaseEstimator

from .. import io
from ..batch import fitted_segmenter
from ..batch._journal import compute_config_hash
from ..core import check_count, check_positive, require
from ..segmenter import BaseSegmenter
from ._forwarder import Forwarder, is_delivered
from ._network import (
    check_ae_title,
    create_tls_context,
    is_loopback,
    load_pynetdicom,
    parse_destination,
)
from ._processor import RETENTION_SECONDS, SeriesProcessor
from ._queue import SeriesQueue, State
from ._receiver import start_receiver
from ._records import RecordStore
from ._watcher import DirectoryWatcher

_Path = str | os.PathLike[str]
_LOGGER = logging.getLogger(__package__)
_STATE_DIRECTORY, _ARCHIVE_DIRECTORY = ".sksegment-node", "scans"
_DEFAULT_PORT = 11112
_POLL_SECONDS, _RETRY_SECONDS = 0.1, 10


class DicomNode:
    """A DICOM node that segments the series that it receives.

    Entering it as a context manager starts receiving and forwarding, in background threads.
    `serve_forever` then segments in the calling thread. The log goes to the logger
    ``sksegment.node``.

    Parameters
    ----------
    models : segmenter or path-like, or a sequence of them
        Fitted segmenters, searches over them, or model files. Each series gets one result, with
        the structures of every model whose input check accepts it.
    output_directory : path-like
        The directory for the results, each named by its scan's Series Instance UID, and for the
        queue.
    port : int, optional
        The port for C-ECHO and C-STORE; 0 selects a free one. The default is 11112, or with
        `watch` no port.
    host : str, default="127.0.0.1"
        The address to listen on. Any other than a loopback address requires `allow`.
    allow : sequence of str, default=()
        The calling AE titles that may connect. By default any may.
    ae_title : str, default="SKSEGMENT"
        The node's own AE title.
    watch : path-like, optional
        A directory whose DICOM files are segmented too, at any depth. They are not changed.
    forward : sequence of str, default=()
        The destinations of each result, as ``AE@HOST:PORT``.
    format : {"rtstruct", "seg"}, default="rtstruct"
        The results' format.
    series_timeout : float, default=30
        The seconds without a new instance after which a series counts as complete.
    keep_scans : bool, default=False
        Whether to move received scans to ``scans`` in `output_directory`, not delete them.
    tls_certificate : path-like, optional
        The node's certificate in PEM format. With it, the port accepts only TLS.
    tls_key : path-like, optional
        Its private key, if that is in a separate file.
    tls_ca : path-like, optional
        The CA certificates that verify senders and destinations. With them, each sender must
        present a certificate.
    forward_tls : bool, default=False
        Whether to forward over TLS, verifying each destination's certificate and host name.
    max_instance_mb : float, default=1000
        The maximum size of one instance, in megabytes.
    max_queue_gb : float, default=50
        The maximum size of all undelivered scans, in gigabytes.
    max_associations : int, default=10
        The maximum number of simultaneous associations.

    Attributes
    ----------
    port : int or None
        The port that the node listens on, once it is entered.

    Raises
    ------
    ValueError
        If a model is not a fitted segmenter of one channel, or a parameter is invalid.
    NotADirectoryError
        If `watch` is not a directory.
    """

    def __init__(
        self,
        models: BaseEstimator | _Path | Sequence[BaseEstimator | _Path],
        output_directory: _Path,
        *,
        port: int | None = None,
        host: str = "127.0.0.1",
        allow: Sequence[str] = (),
        ae_title: str = "SKSEGMENT",
        watch: _Path | None = None,
        forward: Sequence[str] = (),
        format: str = "rtstruct",
        series_timeout: float = 30,
        keep_scans: bool = False,
        tls_certificate: _Path | None = None,
        tls_key: _Path | None = None,
        tls_ca: _Path | None = None,
        forward_tls: bool = False,
        max_instance_mb: float = 1000,
        max_queue_gb: float = 50,
        max_associations: int = 10,
    ) -> None:
        load_pynetdicom()
        if format not in ("rtstruct", "seg"):
            raise ValueError(f"format must be 'rtstruct' or 'seg'; got {format!r}.")
        check_positive(series_timeout, "series_timeout")
        check_positive(max_instance_mb, "max_instance_mb")
        check_positive(max_queue_gb, "max_queue_gb")
        check_count(max_associations, "max_associations")
        self.port = _DEFAULT_PORT if port is None and watch is None else port
        self._host = host
        self._allowed_titles = [check_ae_title(t, "allow (--allow)") for t in _as_list(allow)]
        _check_address(host, self.port, self._allowed_titles)
        self._ae_title = check_ae_title(ae_title, "ae_title (--ae-title)")
        self._output_directory = Path(output_directory).absolute()
        self._watch_directory = None if watch is None else Path(watch)
        _check_watch_directory(self._watch_directory, self._output_directory)
        self._destinations = list(dict.fromkeys(map(parse_destination, _as_list(forward))))
        tls_files = tls_certificate, tls_key, tls_ca
        if tls_certificate is None and (tls_key or (tls_ca and not forward_tls)):
            raise ValueError(
                "tls_key and tls_ca have no effect without tls_certificate (--tls-certificate); "
                "pass that too."
            )
        self._server_tls = (
            create_tls_context(*tls_files, is_server=True) if tls_certificate else None
        )
        self._client_tls = create_tls_context(*tls_files, is_server=False) if forward_tls else None
        self._format = format
        self._series_timeout = series_timeout
        self._keep_scans = keep_scans
        self._max_instance_bytes = int(max_instance_mb * 1e6)
        self._max_queue_bytes = max_queue_gb * 1e9
        self._max_associations = max_associations
        self._segmenters, self._config_hash = _load_models(_as_list(models), format)
        self._stop_event = threading.Event()
        self._resources: ExitStack | None = None

    def __enter__(self) -> Self:
        self._stop_event.clear()
        with ExitStack() as resources:
            state_directory = self._output_directory / _STATE_DIRECTORY
            _lock_directory(state_directory, resources)
            self._records = RecordStore(state_directory / "records")
            self._queue = SeriesQueue(
                state_directory,
                self._output_directory / _ARCHIVE_DIRECTORY if self._keep_scans else None,
                series_timeout=self._series_timeout,
                max_bytes=self._max_queue_bytes,
            )
            self._start_inputs(state_directory, resources)
            for destination in self._destinations:
                forwarder = Forwarder(
                    destination,
                    self._queue,
                    self._records,
                    ae_title=self._ae_title,
                    tls_context=self._client_tls,
                )
                self._start_thread(forwarder.forward_results, resources)
            self._start_thread(self._remove_finished_series, resources)
            self._resources = resources.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        if self._resources is not None:
            self._resources.close()
            self._resources = None

    def _start_inputs(self, state_directory: Path, resources: ExitStack) -> None:
        if self.port is not None:
            server = start_receiver(
                self._queue,
                (self._host, self.port),
                ae_title=self._ae_title,
                allowed_titles=self._allowed_titles,
                tls_context=self._server_tls,
                max_instance_bytes=self._max_instance_bytes,
                max_associations=self._max_associations,
            )
            resources.callback(server.ae.shutdown)
            self.port = server.server_address[1]
            suffix = " with TLS" if self._server_tls else ""
            _LOGGER.info("Listening as %s@%s:%d%s.", self._ae_title, self._host, self.port, suffix)
        if self._watch_directory is not None:
            watcher = DirectoryWatcher(
                self._watch_directory,
                self._queue,
                state_directory / "watched.json",
                exclude_directory=self._output_directory,
                interval=min(1, self._series_timeout / 4),
                max_instance_bytes=self._max_instance_bytes,
            )
            self._start_thread(watcher.poll_directory, resources)
            _LOGGER.info("Watching %s.", self._watch_directory)

    def _start_thread(self, step: Callable[[], float], resources: ExitStack) -> None:
        thread = threading.Thread(target=self._repeat_step, args=[step], daemon=True)
        thread.start()
        resources.callback(thread.join)
        resources.callback(self.stop)

    def _repeat_step(self, step: Callable[[], float]) -> None:
        """Call `step`, which returns the seconds until its next call, until the node stops."""
        delay = 0.0
        while not self._stop_event.wait(delay):
            try:
                delay = step()
            except Exception as error:
                delay = _RETRY_SECONDS
                _LOGGER.error("%s failed, and is retried: %r", step.__name__, error)

    def _remove_finished_series(self) -> float:
        queue = self._queue
        for series in queue.list_due_series(State.SEGMENTED):
            if all(is_delivered(series, target, self._records) for target in self._destinations):
                queue.remove_series(series)
        for series in queue.list_due_series(State.REJECTED):
            if queue.remove_series(series):
                hours = RETENTION_SECONDS / 3600
                _LOGGER.info("Series %s left the queue after %g hours.", series.uid, hours)
        return _POLL_SECONDS

    def serve_forever(self) -> None:
        """Segment each complete series in turn, until `stop` is called.

        Raises
        ------
        RuntimeError
            If the node has not been entered as a context manager.
        """
        if self._resources is None:
            raise RuntimeError("Call serve_forever inside `with DicomNode(...) as node:`.")
        processor = SeriesProcessor(
            self._segmenters,
            self._queue,
            self._records,
            self._output_directory,
            format=self._format,
            config_hash=self._config_hash,
        )

        def process_next_series() -> float:
            if due_series := self._queue.list_due_series(State.WAITING):
                processor.process_series(due_series[0])
            return 0 if due_series else _POLL_SECONDS

        self._repeat_step(process_next_series)

    def stop(self) -> None:
        """Make `serve_forever` return after the current series. Any thread may call it."""
        self._stop_event.set()


def _as_list(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple | set) else [items]


def _check_address(host: str, port: int | None, allowed_titles: list[str]) -> None:
    if port is not None and not 0 <= port < 2**16:
        raise ValueError(f"port must be from 0 to 65535; got {port}.")
    if not (is_loopback(host) or allowed_titles):
        raise ValueError(
            f"host={host!r} is not a loopback address, so name the calling AE titles that may "
            "connect with --allow (allow in Python)."
        )


def _check_watch_directory(directory: Path | None, output_directory: Path) -> None:
    if directory is None:
        return
    if not directory.is_dir():
        raise NotADirectoryError(f"{directory} is not a directory; pass one to watch (--watch).")
    if directory.resolve() == output_directory.resolve():
        raise ValueError(f"{directory} is both watched and the output directory; pass two.")


def _load_models(models: list[Any], format: str) -> tuple[dict[str, BaseSegmenter], str]:
    """Return the segmenters by name, and a hash of everything but the scan that affects results."""
    if not models:
        raise ValueError("models is empty; pass at least one model.")
    segmenters: dict[str, BaseSegmenter] = {}
    hashes = []
    for number, model in enumerate(models, start=1):
        path = Path(model) if isinstance(model, str | os.PathLike) else None
        name = path.name if path else f"model {number}"
        name = f"{name} {number}" if name in segmenters else name
        segmenter = segmenters[name] = fitted_segmenter(model)
        if (channel_count := segmenter.preprocessor_.n_channels_) > 1:
            raise ValueError(
                f"{name} needs {channel_count} channels, but the node segments one series at a "
                "time; use `sksegment predict` for it."
            )
        if not segmenter.input_check_:
            _LOGGER.warning("%s has no input check, so it segments every series.", name)
        hashes.append(compute_config_hash(path or segmenter, format))
    return segmenters, "".join(hashes)


def _lock_directory(directory: Path, resources: ExitStack) -> None:
    """Create the private state directory, and keep other nodes out until `resources` closes."""
    filelock = require("filelock", "The DICOM node")
    io.check_writable(directory / "lock")
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        resources.enter_context(filelock.FileLock(directory / "lock", 0, thread_local=False))
    except filelock.Timeout as error:
        raise FileExistsError(
            f"Another node uses {directory.parent}; stop it, or choose another output directory."
        ) from error
