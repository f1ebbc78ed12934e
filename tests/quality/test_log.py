from sksegment.quality import QualityLog, StructureQuality


def test_quality_log_read_returns_latest_complete_record(tmp_path):
    log = QualityLog(tmp_path)
    assert log.read() == {}
    old, new = (StructureQuality(1, "Leber\n", 2.5, "ml", (3.0,), q, "why") for q in (0.1, 0.9))
    log.add("é", [old])
    log.add("truncated", [old])
    log.path.write_bytes(log.path.read_bytes()[:-9])
    log.add("é", [new], tmp_path / "a.model")
    assert log.read() == {"é": ([new], tmp_path / "a.model")}
