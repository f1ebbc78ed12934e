"""The command against dcmtk and Orthanc.

Neither storescp nor Orthanc can bind to one interface, so each test runs in a new network
namespace that has only loopback. Its fixed ports therefore belong to the test.
"""

import json
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pydicom
import pytest

NODE_PORT, PEER_PORT, HTTP_PORT = 11112, 11113, 11114
SEARCH_PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
#: For each compression: the program and options that apply it, and storescu's option to propose it.
COMPRESSIONS = {
    "1.2.840.10008.1.2.4.70": ("dcmcjpeg +e1", "-xs"),
    "1.2.840.10008.1.2.4.80": ("dcmcjpls +el", "-xt"),
    "1.2.840.10008.1.2.5": ("dcmcrle", "-xr"),
    "1.2.840.10008.1.2.1.99": ("dcmconv +td", "-xd"),
    "1.2.840.10008.1.2.2": ("dcmconv +tb", "-xb"),
    "1.2.840.10008.1.2": ("dcmconv +ti", "-xi"),
}


def find_program(name):
    """Find a system program, and not pynetdicom's script of the same name."""
    for directory in SEARCH_PATH.split(os.pathsep):
        path = shutil.which(name, path=directory)
        if path and not Path(path).read_bytes().startswith(b"#!"):
            return path
    pytest.skip(f"{name} is not installed")


@pytest.fixture(autouse=True)
def isolated_network(monkeypatch):
    """Move this thread, and the threads and processes that it starts, to a new namespace."""
    ip = find_program("ip")
    monkeypatch.setenv("TCP_NODELAY", "1")  # dcmtk otherwise waits 40 ms for each instance.
    with Path("/proc/thread-self/ns/net").open() as original:
        try:
            os.unshare(os.CLONE_NEWNET)
        except PermissionError:
            pytest.skip("a network namespace needs root; run `unshare -rn pytest tests/node`")
        try:
            subprocess.run([ip, "link", "set", "lo", "up"], check=True)
            yield
        finally:
            os.setns(original, os.CLONE_NEWNET)


def run_client(program, *arguments, port=NODE_PORT):
    command = [find_program(program), "127.0.0.1", str(port), *map(str, arguments)]
    return subprocess.run(command, capture_output=True).returncode == 0


@pytest.fixture
def start_storescp(start_process, tmp_path):
    """Receive into `received`, with a new file also for a repeated instance."""
    (directory := tmp_path / "received").mkdir()
    program = find_program("storescp")
    return lambda: start_process("storescp", program, "+uf", "-od", directory, PEER_PORT)


def list_results_by_series(directory):
    results = {}
    for path in directory.iterdir():
        dataset = pydicom.dcmread(path)
        study = dataset.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence[0]
        uid = study.RTReferencedSeriesSequence[0].SeriesInstanceUID
        results.setdefault(uid, {})[dataset.SOPInstanceUID] = path
    return results


def test_serve_dcmtk_transfer_syntaxes(
    start_command, start_storescp, make_series, wait_until, is_queue_empty, assert_result, output,
    tmp_path,
):  # fmt: skip
    forward = f"STORESCP@127.0.0.1:{PEER_PORT}"
    node = start_command("--forward", forward, "--series-timeout", 0.2, "--keep-scans")
    assert run_client("echoscu")
    all_series = {syntax: make_series() for syntax in COMPRESSIONS}
    for syntax, series in all_series.items():
        (program, *options), proposal = COMPRESSIONS[syntax][0].split(), COMPRESSIONS[syntax][1]
        (directory := tmp_path / syntax).mkdir()
        for file in series.directory.iterdir():
            subprocess.run(
                [find_program(program), *options, file, directory / file.name], check=True
            )
        assert run_client("storescu", "-R", proposal, "+sd", directory)
    wait_until(lambda: "is retried" in (tmp_path / "node.log").read_text())
    start_storescp()
    wait_until(is_queue_empty)
    results = list_results_by_series(tmp_path / "received")
    for syntax, series in all_series.items():
        (path,) = results[series.uid].values()
        assert_result(path, series)
        stored = pydicom.dcmread(next((output / "scans" / series.uid).iterdir()))
        assert stored.file_meta.TransferSyntaxUID == syntax
    node.send_signal(signal.SIGTERM)
    assert node.wait(60) == 0
    assert "SECRET" not in (tmp_path / "node.log").read_text()


def test_serve_orthanc_round_trip(
    start_node, start_process, make_series, wait_until, is_queue_empty, assert_result, tmp_path
):
    def request_orthanc(path, data=None):
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{HTTP_PORT}/{path}", data) as r:
            return r.read()

    configuration = {
        "StorageDirectory": str(tmp_path / "orthanc"),
        "DicomPort": PEER_PORT,
        "HttpPort": HTTP_PORT,
        "RemoteAccessAllowed": False,
        "DicomModalities": {"node": ["SKSEGMENT", "127.0.0.1", NODE_PORT]},
    }
    (path := tmp_path / "orthanc.json").write_text(json.dumps(configuration))
    start_process("orthanc", find_program("Orthanc"), path)
    wait_until(lambda: "Orthanc has started" in (tmp_path / "orthanc.log").read_text())
    forward = f"ORTHANC@127.0.0.1:{PEER_PORT}"
    start_node(port=NODE_PORT, forward=[forward], allow=["ORTHANC"], format="seg")
    request_orthanc("modalities/node/echo", b"{}")
    for syntax in (pydicom.uid.ExplicitVRLittleEndian, pydicom.uid.RLELossless):
        series = make_series()
        for dataset in series.datasets:
            if syntax.is_compressed:
                dataset.compress(syntax, generate_instance_uid=False)
            dataset.save_as(tmp_path / "upload.dcm")
            upload = json.loads(
                request_orthanc("instances", (tmp_path / "upload.dcm").read_bytes())
            )
        request_orthanc("modalities/node/store", upload["ParentSeries"].encode())
        wait_until(is_queue_empty)
        instances = json.loads(request_orthanc(f"studies/{upload['ParentStudy']}/instances"))
        (result,) = [item for item in instances if item["ParentSeries"] != upload["ParentSeries"]]
        (tmp_path / "result.dcm").write_bytes(request_orthanc(f"instances/{result['ID']}/file"))
        assert_result(tmp_path / "result.dcm", series)


def test_serve_load_with_two_kills(
    start_command, start_storescp, make_series, wait_until, is_queue_empty, assert_result, output,
    tmp_path,
):  # fmt: skip
    """20 series from 4 senders, which repeat a failed transfer, give 20 right results."""
    all_series, sent_uids, deadline = [make_series() for _ in range(20)], [], time.monotonic() + 400

    def send_series(series):
        while not run_client("storescu", "-R", "+sd", series.directory):
            assert time.monotonic() < deadline
            time.sleep(0.5)
        sent_uids.append(series.uid)

    start_storescp()
    options = "--forward", f"STORESCP@127.0.0.1:{PEER_PORT}", "--series-timeout", 0.2
    node = start_command(*options)
    with ThreadPoolExecutor(4) as senders:
        transfers = senders.map(send_series, all_series)
        # Once during the transfers, and once between segmentations and deliveries.
        for condition in (lambda: len(sent_uids) >= 5, lambda: len([*output.glob("*.dcm")]) >= 10):
            wait_until(condition)
            node.kill()
            node.wait()
            assert not is_queue_empty()
            node = start_command(*options)
        list(transfers)
    wait_until(is_queue_empty)
    results = list_results_by_series(tmp_path / "received")
    assert len(results) == len(list(output.glob("*.dcm"))) == 20
    for series in all_series:
        (path,) = results[series.uid].values()
        assert_result(path, series)
        assert_result(output / f"{series.uid}.dcm", series)
