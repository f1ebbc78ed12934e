"""Two Dask worker processes on loopback, and joblib's own workers."""

import os
import socket
import sys
import threading
from pathlib import Path
from unittest import mock

import joblib
import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV

from sksegment import (
    Segmenter,
    VoxelFeatureExtractor,
    predict_files,
    sample_voxels,
    save_model,
    write_image,
)
from sksegment.core import n_threads, n_workers
from sksegment.model_selection import _cluster, compare_segmenters, tune_segmenter, use_cluster
from sksegment.model_selection._jobs import map_jobs

distributed = pytest.importorskip("distributed")

GRID = {"estimator__classifier__shrinkage": [0, 1], "estimator__features__scales": [(1, 3)]}
#: What a cluster's job script may set, and every worker then inherits.
EVERY_CORE = {f"{name}_NUM_THREADS": str(joblib.cpu_count()) for name in ("OMP", "OPENBLAS", "MKL")}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    temporary_directory = tmp_path_factory.mktemp("workers")
    with (
        mock.patch.dict(os.environ, EVERY_CORE | {"TMPDIR": str(temporary_directory)}),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False, "allowed_failures": 1},
            silence_logs="CRITICAL",
        ) as cluster,
    ):
        cluster.temporary_directory = temporary_directory
        yield cluster


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as client:
        client.wait_for_workers(2, timeout=120)
        yield client


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).glob("[!.]*")}


def make_crashing_segmenter(segmenter, scan, crash_file=None):
    """Make a segmenter crash its worker on one scan: always, or once if `crash_file` exists."""
    parent = os.getpid()

    class CrashingSegmenter(Segmenter):  # Local, so that it reaches the workers by value.
        def segment(self, image, **options):
            if os.getpid() != parent and scan in image.name:
                try:
                    if crash_file:
                        crash_file.unlink()
                    os._exit(1)
                except FileNotFoundError:
                    pass
            return super().segment(image, **options)

    return CrashingSegmenter(**segmenter.get_params(deep=False))


def test_commands_on_cluster_match_local_results(run_cli, segmenter, directories, cluster):
    remote = f"--scheduler {cluster.scheduler_address}"
    save_model(segmenter.fit(*directories), "m")
    tune = "tune images labels --method quick --folds 2 --grid scales=-1,1,5"
    outcomes = [run_cli(f"{tune} -o here"), run_cli(f"{tune} -o there {remote}")]
    here, there = ([line.split()[:4] for line in o.out.splitlines()[:5]] for o in outcomes)
    assert here == there and outcomes[0].err == outcomes[1].err != ""
    compare = "compare images labels --method quick --folds 2 --json"
    assert run_cli(f"{compare} {remote}") == run_cli(compare)

    Path("images/s1.nii.gz").write_bytes(b"broken")
    write_image(Segmenter.predict_image(segmenter, "images/s0.nii.gz")[0], "images/s6.mhd")
    write_image(np.where(np.eye(9), np.nan, 1), "images/s7.npy")
    predict = "predict m images --probabilities --no-input-check"
    assert run_cli(f"{predict} -o local").status == 1
    status, _, err = run_cli(f"{predict} -o remote {remote}")
    assert status == 1 and "s1.nii.gz" in err and "warning: " in err and "s7.npy" in err
    assert read_files("remote") == read_files("local") and len(read_files("local")) >= 15
    assert "kept 7" in run_cli(f"{predict} -o remote --resume").out
    assert list(cluster.temporary_directory.glob("sksegment*")) == []


def test_voxel_feature_extractor_runs_on_workers(cohort, client, monkeypatch):
    X = sample_voxels(*cohort)[0]
    X = X[np.random.default_rng(0).integers(len(X), size=500)]
    extractor = VoxelFeatureExtractor(features=["smoothed", "position"]).fit(X)
    expected = extractor.transform(X)
    monkeypatch.setattr("sksegment.features._extractor.Slab", None)  # This process now cannot.
    with joblib.parallel_config(backend="dask"):
        np.testing.assert_array_equal(extractor.transform(X), expected)


def test_segmenter_in_grid_search_runs_on_cluster(segmenter, cohort, client):
    expected = GridSearchCV(segmenter, GRID, cv=2).fit(*cohort).best_score_
    with joblib.parallel_config(backend="dask"):
        assert GridSearchCV(segmenter, GRID, cv=2).fit(*cohort).best_score_ == expected


def test_map_jobs_survives_worker_crash(segmenter, directories, client, tmp_path):
    crash_file = tmp_path / "crash"
    segmenter = make_crashing_segmenter(segmenter, "s3", crash_file).fit(*directories)
    predict_files(segmenter, directories[0], tmp_path / "local")
    expected = tune_segmenter(segmenter, GRID, *directories, cv=2).ranking
    with joblib.parallel_config(backend="dask"):
        crash_file.touch()
        assert not predict_files(segmenter, directories[0], tmp_path / "remote").failed
        assert not crash_file.exists()
        crash_file.touch()
        actual = tune_segmenter(segmenter, GRID, *directories, cv=2).ranking
        assert not crash_file.exists()
    assert read_files(tmp_path / "remote") == read_files(tmp_path / "local")
    assert [c.fold_scores for c in actual] == [c.fold_scores for c in expected]


def test_predict_files_isolates_scan_that_crashes_workers(segmenter, directories, client, tmp_path):
    segmenter = make_crashing_segmenter(segmenter, "s5").fit(*directories)
    with joblib.parallel_config(backend="dask"):
        written, failed = predict_files(segmenter, directories[0], tmp_path / "out")
    assert len(written) == 5 and "2 Dask workers died" in str(failed["s5"])


def check_thread_limits(n_jobs):
    def get_thread_counts():
        import torch
        from threadpoolctl import threadpool_info

        pools = [pool["num_threads"] for pool in threadpool_info()]
        return max(n_threads(), torch.get_num_threads(), *pools), n_workers()

    pytest.importorskip("torch")
    threads, nested = zip(*map_jobs(get_thread_counts, [()] * 2, n_jobs), strict=True)
    assert max(threads) <= max(1, joblib.cpu_count() // 2)
    assert nested == (1, 1)


def test_map_jobs_limits_threads_of_dask_workers(client):
    with joblib.parallel_config(backend="dask"):
        check_thread_limits(None)


def test_map_jobs_local_workers_limit_threads_and_match_serial(segmenter, directories, monkeypatch):
    for name, value in EVERY_CORE.items():
        monkeypatch.setenv(name, value)
    check_thread_limits(2)
    serial, parallel = (
        [c.score for c in tune_segmenter(segmenter, GRID, *directories, cv=2, n_jobs=n).ranking]
        for n in (1, 2)
    )
    assert serial == parallel
    serial, parallel = (
        compare_segmenters({"a": segmenter}, *directories, n_jobs=n) for n in (1, 2)
    )
    assert serial.records() == parallel.records()
    for name in EVERY_CORE:
        monkeypatch.delenv(name)
    threads_per_worker = max(1, joblib.cpu_count() // 2)  # As in a plain search with n_jobs=2.
    assert joblib.Parallel(2)([joblib.delayed(n_threads)()] * 2) == [threads_per_worker] * 2


def test_n_threads_is_one_in_joblib_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    calls = [joblib.delayed(n_threads)()] * 2
    assert joblib.Parallel(2, backend="threading")(calls) == [1, 1]
    assert n_threads() == joblib.cpu_count()


def test_use_cluster_rejects_unreachable_scheduler(run_cli, directories, monkeypatch):
    monkeypatch.setattr(_cluster, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))  # Bound, and not listening.
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        outcome = run_cli(f"compare images labels --method quick --scheduler {address}")
    assert outcome.has_error(f"No Dask scheduler answers at {address}")
    assert run_cli("predict m images -o out --scheduler 127.0.0.1").has_error("HOST:PORT")


def test_use_cluster_reports_empty_or_lost_scheduler(monkeypatch):
    monkeypatch.setattr(_cluster, "_WAIT_FOR_WORKER_SECONDS", 0.3)
    options = {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", **options) as empty:
        with pytest.raises(ConnectionError, match="no workers"):
            use_cluster(empty.scheduler_address).__enter__()

        stop = threading.Timer(0.3, empty.close)

        def generate_jobs():
            yield ()
            stop.start()

        client = distributed.Client(empty.scheduler_address, timeout=1)
        lost = pytest.raises(ConnectionError, match="scheduler was lost")
        with client, joblib.parallel_config(backend="dask"), lost:
            list(map_jobs(int, generate_jobs(), None))
        stop.join()


def test_use_cluster_names_missing_extra(run_cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert run_cli("predict m images -o out --scheduler 127.0.0.1:0").has_error(
        "`pip install distributed`"
    )
