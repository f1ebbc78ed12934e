"""A quick model, DICOM series for it, and nodes and peers that listen on 127.0.0.1."""

import logging
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import pydicom
import pynetdicom
import pytest
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import Pipeline

from sksegment import (
    Segmenter,
    VoxelFeatureExtractor,
    load_model,
    read_image,
    read_labels,
    save_model,
)
from sksegment.node import DicomNode

SHAPE = (20, 22, 14)


class Series(NamedTuple):
    directory: object
    datasets: list
    reference: np.ndarray

    @property
    def uid(self):
        return self.datasets[0].SeriesInstanceUID


def save_series(directory, array, reference=None, **attributes):
    shared = {
        "SOPClassUID": CTImageStorage,
        "Modality": "CT",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "PatientName": "SECRET^NAME",
        "PatientID": "SECRET-ID",
        "StudyInstanceUID": generate_uid(),
        "SeriesInstanceUID": generate_uid(),
        "FrameOfReferenceUID": generate_uid(),
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "PixelSpacing": [1, 1],
        "SliceThickness": 1.5,
    }
    directory.mkdir(parents=True)
    datasets = []
    for index, plane in enumerate(array.T.astype(np.int16)):
        dataset = pydicom.Dataset()
        dataset.update(shared | {"ImagePositionPatient": [-10, 5, 1.5 * index]} | attributes)
        dataset.set_pixel_data(np.ascontiguousarray(plane), "MONOCHROME2", 16)
        dataset.save_as(directory / f"IM{index:02}", enforce_file_format=True)
        datasets.append(pydicom.dcmread(directory / f"IM{index:02}"))
    return Series(directory, datasets, reference)


@pytest.fixture(scope="session")
def train_model(blobs, tmp_path_factory):
    """Train on a bright and a dark ball, whose classes get `names`."""

    def save_trained_model(names):
        directory = tmp_path_factory.mktemp("model")
        scans, masks = [], []
        for index, (image, mask) in enumerate(zip(*blobs(4, SHAPE, (1, 2)), strict=True)):
            series = save_series(directory / str(index), image.array)
            scans.append(read_image(series.directory))
            masks.append(scans[-1].with_array(mask.array * np.isin(mask.array, [*names]), names))
        features = VoxelFeatureExtractor(scales=(0.8,), features=["smoothed"])
        rows = Pipeline([("features", features), ("classifier", LinearDiscriminantAnalysis())])
        save_model(Segmenter(rows, random_state=0).fit(scans, masks), directory / "balls.model")
        return directory / "balls.model"

    return save_trained_model


@pytest.fixture(scope="session")
def model_path(train_model):
    return train_model({1: "Liver", 2: "Spleen"})


@pytest.fixture
def make_series(blobs, tmp_path):
    seeds = iter(range(100, 1000))

    def save_next_series(edit=lambda array: array, **attributes):
        (image,), (mask,) = blobs(1, SHAPE, (1, 2), seed=(seed := next(seeds)))
        directory = tmp_path / "sources" / f"SECRET{seed}"
        return save_series(directory, edit(image.array), mask.array, **attributes)

    return save_next_series


@pytest.fixture(scope="session")
def assert_result(model_path):
    """Check that a file holds exactly the mask that the model predicts for the original series."""
    model = load_model(model_path)

    def assert_matches_prediction(path, series):
        scan = read_image(series.directory)
        mask = read_labels(path, scan).array
        np.testing.assert_array_equal(mask, model.segment(scan).mask.array)
        assert (mask == series.reference)[series.reference > 0].mean() > 0.7

    return assert_matches_prediction


@pytest.fixture(scope="session")
def wait_until():
    def poll_condition(condition, timeout=180):
        deadline = time.monotonic() + timeout
        while not (value := condition()):
            assert time.monotonic() < deadline, "timed out"
            time.sleep(0.05)
        return value

    return poll_condition


@pytest.fixture
def output(tmp_path):
    return tmp_path / "output"


@pytest.fixture
def is_queue_empty(output):
    return lambda: not any((output / ".sksegment-node" / "queue").iterdir())


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_node(model_path, output, cleanup, caplog):
    """Run a node in this process, and check at the end that its log names no patient."""
    caplog.set_level(logging.INFO, "sksegment.node")

    def start_thread(models=model_path, stack=cleanup, **options):
        node = DicomNode(models, output, **{"port": 0, "series_timeout": 0.1} | options)
        stack.enter_context(node)
        (thread := threading.Thread(target=node.serve_forever)).start()
        stack.callback(thread.join)
        stack.callback(node.stop)
        return node

    yield start_thread
    assert not [r for r in caplog.get_records("call") if "SECRET" in r.getMessage()]


@pytest.fixture
def start_process(cleanup, tmp_path):
    """Start a program whose output goes to ``NAME.log``, and kill it after the test."""

    def run_program(name, *arguments):
        with (tmp_path / f"{name}.log").open("ab") as log:
            process = subprocess.Popen(list(map(str, arguments)), stdout=log, stderr=log)
        cleanup.callback(process.wait)
        cleanup.callback(process.kill)
        return process

    return run_program


@pytest.fixture
def start_command(start_process, model_path, output, tmp_path, wait_until):
    """Run ``sksegment serve``, and return its process once it listens."""

    def run_command(*options):
        log = tmp_path / "node.log"
        count = log.read_text().count("Listening") if log.exists() else 0
        command = sys.executable, "-m", "sksegment.cli", "serve", model_path
        process = start_process("node", *command, "--output-directory", output, *options)
        wait_until(lambda: log.read_text().count("Listening") > count or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        return process

    return run_command


@pytest.fixture(scope="session")
def associate():
    def open_association(port, title="SCANNER", syntax=ExplicitVRLittleEndian, **options):
        entity = pynetdicom.AE(title)
        for sop_class in (CTImageStorage, pydicom.uid.RTStructureSetStorage):
            entity.add_requested_context(sop_class, syntax)
        entity.add_requested_context(pynetdicom.sop_class.Verification)
        association = entity.associate("127.0.0.1", port, **options)
        if association.is_established:
            association.dul.socket.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return association

    return open_association


@pytest.fixture(scope="session")
def send(associate):
    """Send data sets in one association, and return the distinct statuses."""

    def store_datasets(port, datasets, *, abort=False, **options):
        association = associate(port, **options)
        statuses = {association.send_c_store(dataset).get("Status") for dataset in datasets}
        association.abort() if abort else association.release()
        return statuses

    return store_datasets


class Destination:
    """A storage SCP whose port refuses connections until `start`."""

    def __init__(self):
        self.received, self.status = [], 0
        self.entity = pynetdicom.AE("TPS")
        self.entity.supported_contexts = pynetdicom.StoragePresentationContexts
        self.reservation = socket.socket()
        self.reservation.bind(("127.0.0.1", 0))
        self.port = self.reservation.getsockname()[1]
        self.address = f"TPS@127.0.0.1:{self.port}"

    def start(self, ssl_context=None):
        self.reservation.close()
        handlers = [(pynetdicom.evt.EVT_C_STORE, self.handle_store)]
        self.entity.start_server(("127.0.0.1", self.port), False, ssl_context, handlers)
        return self

    def handle_store(self, event):
        if not (status := self.status):
            self.received.append(event.dataset)
        return status


@pytest.fixture
def make_destination(cleanup):
    def create_destination():
        destination = Destination()
        cleanup.callback(destination.reservation.close)
        cleanup.callback(destination.entity.shutdown)
        return destination

    return create_destination
