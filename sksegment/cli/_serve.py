"""The command that runs a DICOM node."""

import logging
import warnings
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from ._terminal import print_line


class _TerminalHandler(logging.Handler):
    """Prints each record as one line, whatever a peer has put into it."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # A log on a full disk must not stop the node.
            print_line(self.format(record))


def serve_models(
    models: Annotated[
        list[Path], Argument(metavar="MODEL...", help="One or more files that `train` wrote.")
    ],
    output_directory: Annotated[
        Path,
        Option("--output-directory", "-o", metavar="DIR", help="For the results and the queue."),
    ],
    port: Annotated[
        int | None,
        Option(metavar="N", help="The port to listen on. Default: 11112; with --watch, none."),
    ] = None,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="The address to listen on. Others need --allow.")
    ] = "127.0.0.1",
    allow: Annotated[
        list[str] | None,
        Option(metavar="AE", help="Accept only this calling AE title; repeat for more."),
    ] = None,
    ae_title: Annotated[str, Option(metavar="AE", help="The node's own AE title.")] = "SKSEGMENT",
    watch: Annotated[
        Path | None, Option(metavar="DIR", help="Segment the DICOM series that appear here.")
    ] = None,
    forward: Annotated[
        list[str] | None,
        Option(metavar="AE@HOST:PORT", help="Send each result there; repeat for more."),
    ] = None,
    format: Annotated[
        Literal["rtstruct", "seg"], Option(metavar="F", help="rtstruct or seg.")
    ] = "rtstruct",
    series_timeout: Annotated[
        float,
        Option(metavar="SECONDS", help="A series is complete after this long without an instance."),
    ] = 30,
    keep_scans: Annotated[
        bool, Option("--keep-scans", help="Move received scans to DIR/scans, not delete them.")
    ] = False,
    tls_certificate: Annotated[
        Path | None, Option(metavar="FILE", help="Accept only TLS, with this PEM certificate.")
    ] = None,
    tls_key: Annotated[
        Path | None, Option(metavar="FILE", help="The certificate's private key.")
    ] = None,
    tls_ca: Annotated[
        Path | None, Option(metavar="FILE", help="Require peers' certificates from this CA.")
    ] = None,
    forward_tls: Annotated[bool, Option("--forward-tls", help="Forward over TLS.")] = False,
    max_instance_mb: Annotated[
        float, Option(metavar="MB", help="The maximum size of one instance.")
    ] = 1000,
    max_queue_gb: Annotated[
        float, Option(metavar="GB", help="The maximum size of all undelivered scans.")
    ] = 50,
    max_associations: Annotated[
        int, Option(metavar="N", help="The maximum number of simultaneous associations.")
    ] = 10,
) -> None:
    """Run a DICOM node that contours the series it receives."""
    from ..node import DicomNode

    # pydicom's warnings quote invalid values, such as a patient's birth date.
    warnings.filterwarnings("ignore", module="pydicom")
    logger, handler = logging.getLogger("sksegment.node"), _TerminalHandler()
    handler.setFormatter(
        logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
    )
    with ExitStack() as cleanup:
        cleanup.callback(logger.setLevel, logger.level)
        cleanup.callback(logger.removeHandler, handler)
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        node = DicomNode(
            models,
            output_directory,
            port=port,
            host=host,
            allow=allow or [],
            ae_title=ae_title,
            watch=watch,
            forward=forward or [],
            format=format,
            series_timeout=series_timeout,
            keep_scans=keep_scans,
            tls_certificate=tls_certificate,
            tls_key=tls_key,
            tls_ca=tls_ca,
            forward_tls=forward_tls,
            max_instance_mb=max_instance_mb,
            max_queue_gb=max_queue_gb,
            max_associations=max_associations,
        )
        with suppress(KeyboardInterrupt), node:
            node.serve_forever()
        logger.info("Stopped. The next start continues the queue.")
