"""Access control, limits and failure statuses."""

import errno
import os
import shutil
import socket
import ssl
import subprocess
from types import SimpleNamespace

import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sksegment.node import _receiver
from sksegment.node._queue import is_valid_uid

OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0xA700, 0xC000


def test_dicom_node_limits_titles_and_associations(start_node, associate, wait_until, caplog):
    port = start_node(allow=["SCANNER"], max_associations=1).port
    association = associate(port)
    assert association.send_c_echo().Status == 0
    assert associate(port).is_rejected
    association.release()
    wait_until(lambda: associate(port, "OTHER").is_rejected and "Calling AE" in caplog.text)
    assert "'OTHER' at 127.0.0.1" in caplog.text


@given(st.text("0123456789./\\\n\0٣a", max_size=70))
def test_is_valid_uid_accepts_only_dotted_numbers(text):
    parts = text.split(".")
    expected = len(text) <= 64 and all(part.isascii() and part.isdecimal() for part in parts)
    assert is_valid_uid(text) == expected


@pytest.mark.filterwarnings("ignore:Invalid value")
@pytest.mark.parametrize("keyword", ["SeriesInstanceUID", "SOPInstanceUID"])
def test_dicom_node_rejects_uids_that_are_paths(keyword, start_node, make_series, send, tmp_path):
    port, dataset = start_node(series_timeout=1000).port, make_series().datasets[0]
    for uid in ("../../../escaped", "..", "1.2/3"):
        setattr(dataset, keyword, uid)
        assert send(port, [dataset]) == {CANNOT_UNDERSTAND}
    assert not [*tmp_path.rglob("*.dcm"), *tmp_path.rglob("escaped*")]


def test_dicom_node_limits_instance_size(start_node, make_series, send, output, caplog):
    port, dataset = start_node(max_instance_mb=0.01).port, make_series().datasets[0]
    dataset.PixelData = bytes(20_000)
    assert send(port, [dataset]) == {CANNOT_UNDERSTAND}
    dataset.PixelData = bytes(3 * 10**6)
    assert send(port, [dataset]) == {None}
    deflated = dataset.file_meta.TransferSyntaxUID = pydicom.uid.DeflatedExplicitVRLittleEndian
    assert send(port, [dataset], syntax=deflated) == {CANNOT_UNDERSTAND}
    assert caplog.text.count("0.01 MB") == 3
    assert not list(output.rglob("*.dcm"))


def test_dicom_node_limits_queue_size(start_node, make_series, send, wait_until, is_queue_empty):
    series = [make_series() for _ in range(3)]
    size = sum(path.stat().st_size for path in series[0].directory.iterdir())
    port = start_node(max_queue_gb=1.5 * size / 1e9, series_timeout=0.5).port
    assert send(port, series[0].datasets) == {0}
    wait_until(is_queue_empty)
    interleaved = zip(series[1].datasets, series[2].datasets, strict=True)
    assert send(port, [d for pair in interleaved for d in pair]) == {0, OUT_OF_RESOURCES}


@pytest.mark.parametrize("failure", ["reserve", "write"])
def test_dicom_node_full_disk_gives_failure_status(
    failure, start_node, make_series, send, wait_until, is_queue_empty, output, assert_result,
    caplog, monkeypatch,
):  # fmt: skip
    def raise_no_space(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    port, series = start_node().port, make_series()
    with monkeypatch.context() as patch:
        if failure == "write":
            patch.setattr(os, "fsync", raise_no_space)
        else:
            patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10**6))
        assert send(port, series.datasets[:1]) == {OUT_OF_RESOURCES}
    caplog.clear()
    assert send(port, series.datasets[1:]) == {0}
    wait_until(lambda: "1 of its instances got a failure status" in caplog.text)
    assert not list(output.glob("*.dcm"))
    assert send(port, series.datasets[:1]) == {0}
    wait_until(is_queue_empty)
    assert_result(output / f"{series.uid}.dcm", series)


def test_dicom_node_releases_idle_association(
    start_node, make_series, associate, wait_until, is_queue_empty, output, monkeypatch
):
    monkeypatch.setattr(_receiver, "NETWORK_TIMEOUT", 2)
    series = make_series()
    association = associate(start_node().port)
    for dataset in series.datasets:
        association.send_c_store(dataset)
    wait_until(is_queue_empty)
    assert (output / f"{series.uid}.dcm").exists()


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_dicom_node_tls_verifies_senders_and_destinations(
    start_node, make_series, make_destination, associate, send, wait_until, tmp_path, caplog
):
    def create_certificate(name):
        files = tmp_path / f"{name}.pem", tmp_path / f"{name}.key"
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a"
        options = "-addext", "subjectAltName=IP:127.0.0.1", "-out", files[0], "-keyout", files[1]
        subprocess.run([*command.split(), *options], check=True, capture_output=True)
        return files

    def create_context(protocol, files):
        context = ssl.SSLContext(protocol)
        context.load_verify_locations(trusted[0])
        if files:
            context.load_cert_chain(*files)
        return context

    trusted, untrusted = create_certificate("trusted"), create_certificate("untrusted")
    genuine, other = (
        make_destination().start(create_context(ssl.PROTOCOL_TLS_SERVER, files))
        for files in (trusted, untrusted)
    )
    port = start_node(
        tls_certificate=trusted[0],
        tls_key=trusted[1],
        tls_ca=trusted[0],
        forward=[genuine.address, other.address],
        forward_tls=True,
    ).port
    assert not associate(port).is_established
    for files in (None, untrusted):
        tls_args = create_context(ssl.PROTOCOL_TLS_CLIENT, files), "127.0.0.1"
        assert not associate(port, tls_args=tls_args).is_established
    with socket.create_connection(("127.0.0.1", port)):  # A silent client blocks no other.
        tls_args = create_context(ssl.PROTOCOL_TLS_CLIENT, trusted), "127.0.0.1"
        assert send(port, make_series().datasets, tls_args=tls_args) == {0}
    wait_until(lambda: genuine.received and "no TLS connection" in caplog.text)
    assert not other.received
