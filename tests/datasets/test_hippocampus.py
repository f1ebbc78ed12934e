import hashlib
import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from sksegment.datasets import fetch_hippocampus

SCANS = [
    f"{subset}/hippocampus_00{n}.nii.gz" for subset in ("imagesTr", "labelsTr") for n in (1, 3)
]
OTHER_MEMBERS = [
    "imagesTr/._hippocampus_001.nii.gz",
    "imagesTs/hippocampus_002.nii.gz",
    "../../out.gz",
]


@pytest.fixture
def mirror(monkeypatch):
    """A server on loopback with a small archive in the Decathlon's layout."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name in SCANS + OTHER_MEMBERS:
            member = tarfile.TarInfo(f"Task04_Hippocampus/{name}")
            member.size = len(name)
            archive.addfile(member, io.BytesIO(name.encode()))
    state = SimpleNamespace(body=buffer.getvalue(), status=200, requests=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests += 1
            self.send_response(state.status)
            self.end_headers()
            self.wfile.write(state.body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        state.options = {
            "url": f"http://127.0.0.1:{server.server_port}/task.tar",
            "checksum": f"md5:{hashlib.md5(state.body).hexdigest()}",
        }
        yield state
        server.shutdown()


def test_fetch_hippocampus_downloads_once_and_extracts_only_labeled_scans(mirror, tmp_path):
    images, labels = fetch_hippocampus(tmp_path, **mirror.options)
    assert [path.read_text() for path in images + labels] == SCANS
    assert sorted(path for path in tmp_path.rglob("*") if path.is_file()) == images + labels
    assert fetch_hippocampus(tmp_path, **mirror.options) == (images, labels)
    assert mirror.requests == 1


@pytest.mark.parametrize(
    ("response", "message"), [({"body": b"cut short"}, "does not match"), ({"status": 404}, "404")]
)
def test_fetch_hippocampus_failed_download_leaves_no_files(mirror, tmp_path, response, message):
    vars(mirror).update(response)
    with pytest.raises(OSError, match=message):
        fetch_hippocampus(tmp_path, **mirror.options)
    assert not list(tmp_path.iterdir())


def test_fetch_hippocampus_detects_missing_mask(mirror, tmp_path):
    fetch_hippocampus(tmp_path, **mirror.options)[1][0].unlink()
    with pytest.raises(OSError, match="delete it"):
        fetch_hippocampus(tmp_path, **mirror.options)
