"""The storage SCP, which answers C-ECHO and writes each C-STORE request to the queue."""

import logging
import ssl
import threading
import zlib
from collections.abc import Callable, Sequence
from functools import cache
from io import BytesIO
from typing import Any

from ..io._formats._dicom._files import load_pydicom
from ._network import NETWORK_TIMEOUT, configure_socket, load_pynetdicom
from ._queue import SeriesQueue, is_valid_uid
from ._transfer import TAGS_AFTER_UIDS, Transfer, get_uids

_LOGGER = logging.getLogger(__package__)
_SUCCESS, _OUT_OF_RESOURCES, _CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
_VERIFICATION = "1.2.840.10008.1.1"
_DEFLATED = "1.2.840.10008.1.2.1.99"
#: The syntaxes that the reader decodes, in order of preference: uncompressed, lossless, lossy.
_TRANSFER_SYNTAXES = [
    *(f"1.2.840.10008.1.2{suffix}" for suffix in (".1", "", ".2", ".1.99", ".5")),
    *(f"1.2.840.10008.1.2.4.{n}" for n in (70, 57, 80, 90, 201, 202, 81, 91, 203, 51, 50)),
]
_MAX_PDU_BYTES = 2**20
#: The allowance for a request's command set and PDU headers.
_OVERHEAD_BYTES = 2**20


def start_receiver(
    queue: SeriesQueue,
    address: tuple[str, int],
    *,
    ae_title: str,
    allowed_titles: Sequence[str],
    tls_context: ssl.SSLContext | None,
    max_instance_bytes: int,
    max_associations: int,
) -> Any:
    """Listen in background threads, and return pynetdicom's server."""
    pynetdicom = load_pynetdicom()
    entity = pynetdicom.AE(ae_title)
    entity.require_calling_aet = list(allowed_titles)
    entity.maximum_associations = max_associations
    entity.maximum_pdu_size = _MAX_PDU_BYTES
    entity.network_timeout = NETWORK_TIMEOUT
    entity.add_supported_context(_VERIFICATION)

    def handle_connection(event: Any) -> None:
        _Connection(event.assoc, queue, max_instance_bytes)

    handlers = [(pynetdicom.evt.EVT_CONN_OPEN, handle_connection)]
    try:
        return entity.start_server(address, False, tls_context, handlers)
    except OSError as error:
        raise OSError(
            f"The node cannot listen on {address[0]}:{address[1]} ({error.strerror}); choose "
            "another host or port."
        ) from error


@cache
def _get_contexts() -> dict[str, Any]:
    """Return the supported contexts. Non-image classes are included, so that a study transfers."""
    pynetdicom = load_pynetdicom()
    classes = [context.abstract_syntax for context in pynetdicom.AllStoragePresentationContexts]
    return {
        uid: pynetdicom.build_context(uid, _TRANSFER_SYNTAXES) for uid in (_VERIFICATION, *classes)
    }


class _Connection:
    """The event handlers of one association."""

    def __init__(self, association: Any, queue: SeriesQueue, max_instance_bytes: int) -> None:
        self._association = association
        self._queue = queue
        self._transfer = Transfer(queue, max_instance_bytes)
        self._max_instance_bytes = max_instance_bytes
        self._pending_byte_count = 0
        #: Whether an instance was rejected whose series is unknown, and so may be an open one.
        self._has_unassigned_failure = False
        stream = association.dul.socket
        configure_socket(stream.socket)
        self._receive: Callable[[int], bytearray] = stream.recv
        stream.recv = self._receive_within_limit
        # An idle sender that confirms the release has finished its series.
        association.network_timeout_response = "A-RELEASE"
        events = load_pynetdicom().evt
        association.bind(events.EVT_REQUESTED, self._handle_request)
        association.bind(events.EVT_REJECTED, self._handle_rejection)
        association.bind(events.EVT_C_STORE, self._handle_store)
        association.bind(events.EVT_C_ECHO, self._handle_echo)
        association.bind(events.EVT_ACSE_RECV, self._handle_primitive)

    def _format_peer(self) -> str:
        requestor = self._association.requestor
        return f"{requestor.ae_title!r} at {requestor.address}"

    def _receive_within_limit(self, byte_count: int) -> bytearray:
        """Close the connection before an oversized request is read into memory."""
        self._pending_byte_count += byte_count
        if self._pending_byte_count > self._max_instance_bytes + _OVERHEAD_BYTES:
            _LOGGER.error(
                "Disconnected %s: its request is over the limit of %g MB.",
                self._format_peer(),
                self._max_instance_bytes / 1e6,
            )
            raise ConnectionAbortedError
        return self._receive(byte_count)

    def _handle_request(self, event: Any) -> None:
        # Set here, because pynetdicom would copy every context of the server for each connection.
        contexts = _get_contexts()
        requested = {c.abstract_syntax for c in event.assoc.requestor.requested_contexts}
        event.assoc.acceptor.supported_contexts = [contexts[u] for u in requested & contexts.keys()]
        threading.Thread(target=self._close_on_exit, daemon=True).start()

    def _close_on_exit(self) -> None:
        self._association.join()
        self._transfer.close(is_complete=False)

    def _handle_rejection(self, event: Any) -> None:
        reason = event.assoc.acceptor.primitive.reason_str
        _LOGGER.warning("Rejected an association from %s: %s.", self._format_peer(), reason)

    def _handle_primitive(self, event: Any) -> None:
        # This precedes the release response, so a sender that got one has a completed transfer.
        if isinstance(event.primitive, load_pynetdicom().pdu_primitives.A_RELEASE):
            self._transfer.close(is_complete=not self._has_unassigned_failure)

    def _handle_echo(self, event: Any) -> int:
        self._pending_byte_count = 0
        return _SUCCESS

    def _handle_store(self, event: Any) -> int:
        self._pending_byte_count = 0
        uids = "", ""
        try:
            data, size = event.encoded_dataset(), self._measure_instance(event)
            uids = _parse_uids(data)
            self._transfer.begin_instance(*uids, size)
            self._queue.add_instance(*uids, data)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            self._has_unassigned_failure |= not is_valid_uid(uids[0])
            _LOGGER.error("Rejected an instance from %s: %s.", self._format_peer(), reason)
            return _OUT_OF_RESOURCES if isinstance(error, OSError) else _CANNOT_UNDERSTAND
        return _SUCCESS

    def _measure_instance(self, event: Any) -> int:
        """Return the instance's size. A deflated one is measured before pydicom inflates it."""
        payload = event.request.DataSet.getvalue()
        if event.context.transfer_syntax != _DEFLATED:
            return len(payload)
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        try:
            size = len(inflater.decompress(payload, self._max_instance_bytes + 1))
        except zlib.error as error:
            raise ValueError("its deflated data is damaged") from error
        if size > self._max_instance_bytes:
            raise ValueError(f"it inflates to over {self._max_instance_bytes / 1e6:g} MB")
        return size


def _parse_uids(data: bytes) -> tuple[str, str]:
    read_partial = load_pydicom().filereader.read_partial
    try:
        return get_uids(read_partial(BytesIO(data), lambda tag, *_: int(tag) in TAGS_AFTER_UIDS))
    except Exception as error:
        raise ValueError("its header is damaged") from error
