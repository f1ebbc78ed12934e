"""What the node makes of complete, repeated, late and incomplete series."""

import copy
import json
import shutil
import subprocess
import threading
from contextlib import ExitStack

import numpy as np
import pydicom
import pytest
from sklearn.base import clone

from sksegment import load_model, read_image, read_labels
from sksegment.node import DicomNode, _processor


@pytest.mark.parametrize("format", ["rtstruct", "seg"])
def test_dicom_node_writes_and_forwards_annotated_result(
    format, start_node, make_series, make_destination, send, wait_until, is_queue_empty, output,
    assert_result, model_path,
):  # fmt: skip
    def remove_dark_ball(array):
        return np.where(array < 75, array + 50, array)

    destination, series = make_destination().start(), make_series()
    node = start_node(forward=destination.address, format=format)
    flagged = make_series(remove_dark_ball)
    assert send(node.port, series.datasets + flagged.datasets) == {0}
    wait_until(is_queue_empty)
    assert_result(output / f"{series.uid}.dcm", series)
    results = [pydicom.dcmread(output / f"{item.uid}.dcm") for item in (series, flagged)]
    assert [d.SOPInstanceUID for d in destination.received] == [d.SOPInstanceUID for d in results]
    assert len([path for path in output.rglob("*.dcm") if path.is_file()]) == 2
    for item, result in zip((series, flagged), destination.received, strict=True):
        rows = load_model(model_path).segment(item.directory).quality
        if format == "seg":
            assert {s.SegmentAlgorithmType for s in result.SegmentSequence} == {"AUTOMATIC"}
            texts = [segment.SegmentDescription for segment in result.SegmentSequence]
        else:
            rois = result.StructureSetROISequence
            assert {roi.ROIGenerationAlgorithm for roi in rois} == {"AUTOMATIC"}
            assert result.ApprovalStatus == "UNAPPROVED"
            texts = [roi.ROIDescription for roi in rois]
        for text, row in zip(texts, rows, strict=True):
            assert f"expected Dice {row.quality:.2f}" in text and row.flag in text
            assert ("REVIEW" in text) == bool(row.flag)
        count = sum(bool(row.flag) for row in rows)
        assert result.SeriesDescription == f"AUTO, unapproved: {count} of 2 structures flagged"
    assert count > 0
    if shutil.which("dciodvfy"):
        report = subprocess.run(["dciodvfy", output / f"{flagged.uid}.dcm"], capture_output=True)
        assert b"Error" not in report.stderr


def test_dicom_node_merges_accepting_models(
    start_node, make_series, send, wait_until, is_queue_empty, output, model_path, train_model,
    caplog, blobs,
):  # fmt: skip
    liver = train_model({1: "Liver"})
    unsuitable = clone(load_model(liver)).fit(*blobs(2, (20, 22)))
    series = make_series()
    send(start_node([model_path, unsuitable, liver]).port, series.datasets)
    wait_until(is_queue_empty)
    scan = read_image(series.directory)
    labels = read_labels(output / f"{series.uid}.dcm", scan)
    assert labels.label_names == {1: "Liver", 2: "Spleen", 3: "Liver_auto"}
    first, second = (load_model(path).segment(scan).mask for path in (model_path, liver))
    for value, expected in enumerate([first.mask(1), first.mask(2), second.mask(1)], start=1):
        np.testing.assert_array_equal(labels.mask(value), expected)
    assert "was not segmented by model 2: " in caplog.text


def test_dicom_node_logs_cause_of_each_rejection(
    start_node, make_series, send, wait_until, output, caplog
):
    port = start_node().port
    blank, gap, short = (
        make_series(np.zeros_like),
        make_series(),
        make_series(ImagesInAcquisition=14),
    )
    mixed, aborted, labels = make_series(), make_series(), make_series()
    other_modality = make_series(Modality="MR")
    send(port, other_modality.datasets)
    mixed.datasets[3].PatientID = "SECRET-OTHER"
    labels.datasets[0].SOPClassUID = pydicom.uid.RTStructureSetStorage
    send(port, blank.datasets + gap.datasets[:5] + gap.datasets[6:] + short.datasets[:-1])
    assert send(port, mixed.datasets + labels.datasets[:1]) == {0}
    send(port, aborted.datasets[:-1], abort=True)
    wait_until(lambda: caplog.text.count("gets no contours") == 7)
    for series, cause in [
        (blank, "the scan is blank"),
        (gap, "add the missing slices"),
        (short, "13 of the 14 images"),
        (other_modality, "is MR, but the training scans are CT"),
        (mixed, "PatientID"),
        (labels, "no DICOM image slices"),
        (aborted, "interrupted after 13 instances"),
    ]:
        assert any(series.uid in line and cause in line for line in caplog.messages)
    assert "--no-input-check" not in caplog.text
    assert not list(output.glob("*.dcm"))


@pytest.mark.parametrize("is_interleaved", [False, True])
def test_dicom_node_abort_interrupts_only_unfinished_series(
    is_interleaved, start_node, make_series, send, wait_until, output, caplog, is_queue_empty,
    assert_result,
):  # fmt: skip
    port, first, second = start_node(series_timeout=1).port, make_series(), make_series()
    pairs = zip(first.datasets[:-1], second.datasets, strict=False)
    interleaved = [dataset for pair in pairs for dataset in pair]
    send(port, interleaved if is_interleaved else first.datasets + second.datasets[:-1], abort=True)
    wait_until(lambda: f"{second.uid} gets no contours" in caplog.text)
    assert (output / f"{first.uid}.dcm").exists() != is_interleaved
    send(port, [first.datasets[-1]] * is_interleaved + second.datasets[-1:])
    wait_until(is_queue_empty)
    for series in (first, second):
        assert_result(output / f"{series.uid}.dcm", series)


def test_dicom_node_waits_for_open_association(
    start_node, make_series, associate, send, wait_until, output, is_queue_empty, assert_result
):
    port, slow, other = start_node().port, make_series(), make_series()
    association = associate(port)
    for dataset in slow.datasets[:-2]:
        association.send_c_store(dataset)
    send(port, other.datasets)
    wait_until((output / f"{other.uid}.dcm").exists)
    assert not (output / f"{slow.uid}.dcm").exists()
    for dataset in slow.datasets[-2:]:
        association.send_c_store(dataset)
    association.release()
    wait_until(is_queue_empty)
    assert_result(output / f"{slow.uid}.dcm", slow)


def test_dicom_node_resent_series_gives_one_result_per_content(
    start_node, make_series, make_destination, send, wait_until, is_queue_empty, output
):
    destination, series = make_destination().start(), make_series()
    port, implicit = start_node(forward=[destination.address]).port, "1.2.840.10008.1.2"
    for options in ({}, {"syntax": implicit}, {"abort": True}):
        send(port, series.datasets, **options)
        wait_until(is_queue_empty)
        assert len(destination.received) == 1
    corrected = copy.deepcopy(series.datasets)
    corrected[4].PixelData = corrected[3].PixelData
    send(port, corrected)
    wait_until(is_queue_empty)
    first, second = destination.received
    assert second.SeriesInstanceUID == first.SeriesInstanceUID
    predecessor = second.PredecessorStructureSetSequence[0].ReferencedSOPInstanceUID
    assert predecessor == first.SOPInstanceUID != second.SOPInstanceUID
    (path,) = output.glob("*.dcm")
    assert pydicom.dcmread(path).SOPInstanceUID == second.SOPInstanceUID


def test_dicom_node_discards_result_outdated_during_segmentation(
    start_node, make_series, make_destination, send, wait_until, is_queue_empty, output,
    assert_result, monkeypatch,
):  # fmt: skip
    started, resumed = threading.Event(), threading.Event()
    segment = _processor.segment_with_models

    def segment_after_pause(*arguments):
        started.set()
        resumed.wait(60)
        return segment(*arguments)

    monkeypatch.setattr(_processor, "segment_with_models", segment_after_pause)
    destination, series = make_destination().start(), make_series()
    port = start_node(forward=[destination.address]).port
    send(port, series.datasets[:-1])
    wait_until(started.is_set)
    send(port, series.datasets[-1:])
    resumed.set()
    wait_until(is_queue_empty)
    assert len(destination.received) == 1
    assert_result(output / f"{series.uid}.dcm", series)


@pytest.mark.parametrize("keep_scans", [False, True])
def test_dicom_node_instances_after_delivery(
    keep_scans, start_node, make_series, send, wait_until, is_queue_empty, output, assert_result,
    caplog,
):  # fmt: skip
    port, series = start_node(keep_scans=keep_scans).port, make_series()
    send(port, series.datasets[:-2])
    wait_until(is_queue_empty)
    send(port, series.datasets[-2:])
    if not keep_scans:
        wait_until((output / f"{series.uid}.outdated").exists)
        assert "12 of its instances were deleted after an earlier delivery" in caplog.text
        assert not list(output.glob("*.dcm"))
        send(port, series.datasets)
    wait_until(is_queue_empty)
    (path,) = output.glob(f"{series.uid}.*")
    assert_result(path, series)
    assert len(list(output.glob("scans/*/*.dcm"))) == 14 * keep_scans


def test_dicom_node_retries_each_destination_across_restart(
    start_node, make_series, make_destination, send, wait_until, is_queue_empty, output, caplog
):
    working, failing, series = make_destination().start(), make_destination(), make_series()
    forward = [failing.address, working.address]
    with ExitStack() as first_run:
        send(start_node(stack=first_run, forward=forward).port, series.datasets)
        wait_until(lambda: working.received and "no connection" in caplog.text)
    (output / f"{series.uid}.dcm").unlink()  # As a planning system's importer may.
    failing.start().status = 0xA700
    start_node(forward=forward)
    wait_until(lambda: "status 0xA700" in caplog.text)
    assert not is_queue_empty()
    failing.status = 0
    wait_until(is_queue_empty)
    assert len(working.received) == 1 and failing.received == working.received


def test_dicom_node_restart_keeps_interruption_and_expires_rejected_series(
    start_node, make_series, send, wait_until, is_queue_empty, output, caplog, monkeypatch
):
    interrupted, fatal = make_series(), make_series()
    with ExitStack() as first_run:
        port = start_node(stack=first_run, series_timeout=1000).port
        send(port, fatal.datasets + interrupted.datasets[:-1], abort=True)
    (records := output / ".sksegment-node" / "records").mkdir()
    (records / f"{fatal.uid}.json").write_text(json.dumps({"crash_count": 5}))
    monkeypatch.setattr(_processor, "RETENTION_SECONDS", 0.1)
    start_node()
    wait_until(is_queue_empty)
    assert "was interrupted" in caplog.text and "died 5 times" in caplog.text
    wait_until(lambda: not list(output.rglob("*.dcm")))


def test_dicom_node_watches_directory(
    start_node, make_series, wait_until, is_queue_empty, output, assert_result, caplog, tmp_path
):
    first, second = make_series(), make_series()
    late_file, sources = second.directory / "IM13", tmp_path / "sources"
    data = late_file.read_bytes()
    late_file.unlink()
    (sources / "SECRET.txt").write_text("Not DICOM.")
    (sources / "SECRET.dcm").write_text("Damaged.")
    with ExitStack() as first_run:
        assert start_node(stack=first_run, watch=sources, port=None).port is None
        wait_until(lambda: caplog.text.count("Wrote") == 2 and is_queue_empty())
    late_file.write_bytes(data[:-100])
    start_node(watch=sources, port=None)
    wait_until(lambda: f"{second.uid} gets no contours" in caplog.text)
    late_file.write_bytes(data)
    wait_until(lambda: caplog.text.count("Wrote") == 3 and is_queue_empty())
    assert caplog.text.count("Skipped a watched file of 8 bytes") == 1
    assert "unchanged" not in caplog.text
    for series in (first, second):
        assert len(list(series.directory.iterdir())) == 14
        assert_result(output / f"{series.uid}.dcm", series)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"host": "0.0.0.0"}, "--allow"),
        ({"host": ""}, "--allow"),
        ({"allow": [" "]}, "AE title"),
        ({"ae_title": "A" * 17}, "AE title"),
        ({"forward": ["127.0.0.1:104"]}, "AE@HOST:PORT"),
        ({"forward": ["TPS@127.0.0.1:70000"]}, "65535"),
        ({"port": -1}, "65535"),
        ({"format": "nifti"}, "rtstruct"),
        ({"series_timeout": 0}, "series_timeout"),
        ({"tls_ca": "ca.pem"}, "tls_certificate"),
        ({"tls_certificate": "missing.pem"}, "missing.pem cannot be loaded"),
    ],
)
def test_dicom_node_rejects_invalid_options(options, message, model_path, output):
    with pytest.raises(ValueError, match=message):
        DicomNode(model_path, output, **options)  # Never entered, so it opens no socket.
    assert not output.exists()


def test_dicom_node_rejects_shared_directory_and_port(start_node, model_path, output, tmp_path):
    port = start_node().port
    with pytest.raises(FileExistsError, match="Another node"):
        start_node()
    with (
        pytest.raises(OSError, match="cannot listen"),
        DicomNode(model_path, tmp_path / "other", port=port),
    ):
        pass
    with pytest.raises(ValueError, match="both watched and"):
        DicomNode(model_path, output, watch=output)
