"""The storage SCU, which sends results to one destination until it acknowledges them."""

import logging
import ssl
from typing import Any

from ..io._formats._dicom._files import read_dataset
from ._network import NETWORK_TIMEOUT, Destination, configure_socket, load_pynetdicom
from ._processor import RESULT_NAME
from ._queue import SeriesQueue, SeriesSnapshot, State
from ._records import RecordStore
from ._results import read_result_header

_LOGGER = logging.getLogger(__package__)
_IMPLICIT_LITTLE_ENDIAN = "1.2.840.10008.1.2"
_CONNECTION_TIMEOUT = 10
_POLL_SECONDS = 0.2
_MIN_RETRY_SECONDS, _MAX_RETRY_SECONDS = 1, 60


def is_delivered(series: SeriesSnapshot, destination: Destination, records: RecordStore) -> bool:
    """Return whether `destination` has acknowledged the series' current result."""
    uid = read_result_header(series.directory / RESULT_NAME).get("SOPInstanceUID", "")
    return records.read_record(series.uid).deliveries.get(str(destination)) == uid


class Forwarder:
    """Delivers to one destination, so that another that is down does not delay it."""

    def __init__(
        self,
        destination: Destination,
        queue: SeriesQueue,
        records: RecordStore,
        *,
        ae_title: str,
        tls_context: ssl.SSLContext | None,
    ) -> None:
        self._destination = destination
        self._queue = queue
        self._records = records
        self._tls_args = tls_context and (tls_context, destination.host)
        self._entity = load_pynetdicom().AE(ae_title)
        self._entity.connection_timeout = _CONNECTION_TIMEOUT
        self._entity.dimse_timeout = NETWORK_TIMEOUT
        self._retry_seconds = _MIN_RETRY_SECONDS

    def forward_results(self) -> float:
        """Send the undelivered results; return the seconds until the next attempt."""
        has_failed = False
        for series in self._queue.list_due_series(State.SEGMENTED):
            try:
                self._forward_result(series)
            except OSError as error:
                has_failed = True
                _LOGGER.error(
                    "The result of series %s cannot be forwarded to %s, and is retried: %s.",
                    series.uid,
                    self._destination,
                    error,
                )
                if isinstance(error, ConnectionError):  # The other results would fail too.
                    break
        if not has_failed:
            self._retry_seconds = _MIN_RETRY_SECONDS
            return _POLL_SECONDS
        delay = self._retry_seconds
        self._retry_seconds = min(2 * delay, _MAX_RETRY_SECONDS)
        return delay

    def _forward_result(self, series: SeriesSnapshot) -> None:
        if is_delivered(series, self._destination, self._records):
            return
        if not self._queue.is_current(series):
            return
        dataset = read_dataset(series.directory / RESULT_NAME)
        self._store_dataset(dataset)
        with self._records.update_record(series.uid) as record:
            record.deliveries[str(self._destination)] = str(dataset.SOPInstanceUID)
        _LOGGER.info("Forwarded the result of series %s to %s.", series.uid, self._destination)

    def _store_dataset(self, dataset: Any) -> None:
        pynetdicom = load_pynetdicom()
        syntaxes = dict.fromkeys([dataset.file_meta.TransferSyntaxUID, _IMPLICIT_LITTLE_ENDIAN])
        association = self._entity.associate(
            self._destination.host,
            self._destination.port,
            [pynetdicom.build_context(dataset.SOPClassUID, syntax) for syntax in syntaxes],
            self._destination.ae_title,
            tls_args=self._tls_args,
            evt_handlers=[(pynetdicom.evt.EVT_CONN_OPEN, _handle_connection)],
        )
        if association.is_rejected:
            reason = association.acceptor.primitive.reason_str
            raise ConnectionError(f"it rejects the association ({reason})")
        if not association.is_established:
            if association.rejected_contexts:
                raise OSError(f"it does not accept {dataset.SOPClassUID.name}")
            raise ConnectionError(f"no {'TLS ' if self._tls_args else ''}connection was made")
        try:
            status = association.send_c_store(dataset).get("Status")
        finally:
            association.release()
        if status is None:
            raise OSError("it did not answer")
        if pynetdicom.status.code_to_category(status) not in ("Success", "Warning"):
            raise OSError(f"it answered with status 0x{status:04X}")


def _handle_connection(event: Any) -> None:
    configure_socket(event.assoc.dul.socket.socket)
