"""The addresses, AE titles and TLS settings that the receiver and the forwarder share."""

import ipaddress
import os
import re
import socket
import ssl
from typing import Any, NamedTuple

from ..core import require

#: The seconds after which a silent peer is disconnected.
NETWORK_TIMEOUT = 60
_AE_TITLE = re.compile(r"(?=.*\S)[ -\[\]-~]{1,16}")
_DESTINATION = re.compile(r"(.+)@(?:\[([^]]+)\]|([^:@\s]+)):([0-9]{1,5})")
_Path = str | os.PathLike[str]


class Destination(NamedTuple):
    """A storage SCP to which results are forwarded."""

    ae_title: str
    host: str
    port: int

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.ae_title}@{host}:{self.port}"


def load_pynetdicom() -> Any:
    """Import pynetdicom."""
    return require("pynetdicom", "The DICOM node")


def check_ae_title(title: str, name: str) -> str:
    """Return an AE title without its padding, or raise ValueError for the parameter `name`."""
    if not _AE_TITLE.fullmatch(title):
        raise ValueError(
            f"{name} needs an AE title of 1 to 16 ASCII characters without a backslash; "
            f"got {title!r}."
        )
    return title.strip()


def parse_destination(text: str) -> Destination:
    """Parse ``AE@HOST:PORT``, in which an IPv6 address is in brackets."""
    match = _DESTINATION.fullmatch(text)
    if not match or not 0 < int(match[4]) < 2**16:
        raise ValueError(
            f"forward (--forward) must be AE@HOST:PORT, with a port from 1 to 65535; got {text!r}."
        )
    title = check_ae_title(match[1], "forward (--forward)")
    return Destination(title, match[2] or match[3], int(match[4]))


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback address. No name is trusted, except "localhost"."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def configure_socket(connection: socket.socket) -> None:
    """Set a timeout, as pynetdicom would wait forever inside a PDU, and send without delay."""
    connection.settimeout(NETWORK_TIMEOUT)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


class _DeferredHandshakeContext(ssl.SSLContext):
    """Shakes hands on the first read, so that a silent client cannot block the accepting thread."""

    def wrap_socket(self, sock: socket.socket, *args: Any, **options: Any) -> ssl.SSLSocket:
        options["do_handshake_on_connect"] = False
        return super().wrap_socket(sock, *args, **options)


def create_tls_context(
    certificate: _Path | None, key: _Path | None, ca: _Path | None, *, is_server: bool
) -> ssl.SSLContext:
    """Create a context for TLS 1.2 or later. With `ca`, a server requires client certificates."""
    try:
        if is_server:
            context: ssl.SSLContext = _DeferredHandshakeContext(ssl.PROTOCOL_TLS_SERVER)
            if ca is not None:
                context.load_verify_locations(ca)
                context.verify_mode = ssl.CERT_REQUIRED
        else:
            context = ssl.create_default_context(cafile=ca)
        if certificate is not None:
            context.load_cert_chain(certificate, key)
    except OSError as error:
        files = ", ".join(str(path) for path in (certificate, key, ca) if path is not None)
        raise ValueError(
            f"The TLS files {files} cannot be loaded ({error.strerror}); pass a certificate, its "
            "key and a CA certificate in PEM format."
        ) from error
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    return context
