"""Time the SVM and the kNN against their peers, on features of hippocampus voxels.

Usage: OMP_NUM_THREADS=1 python benchmarks/bench_cascade.py [svm] [libsvm] [knn]

`libsvm` is `svm` with scikit-learn's own SVC too, which takes minutes.
"""

import sys
from functools import partial

import numpy as np
from common import list_cases, measure_cpu_time, write_header, write_line, write_row
from scipy.ndimage import distance_transform_edt as edt
from scipy.stats import zscore
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from sksegment import (
    ApproximateKNeighborsClassifier,
    FloatingFeatureSelector,
    GaussianSVC,
    VoxelFeatureExtractor,
    Voxels,
)
from sksegment.core import n_threads
from sksegment.io import load_cases


def sample_weighted_voxels(split, n_rows, get_weights):
    """Sample about `n_rows` voxels of standardised scans, weighted by `get_weights(mask)`."""
    rng = np.random.default_rng(0)
    images, labels = load_cases(*list_cases("hippocampus", split))
    weights = [get_weights(mask.array).ravel() for mask in labels]
    rate = n_rows / sum(c.sum() for c in weights)
    indices = [np.flatnonzero(rng.random(len(c)) < rate * c) for c in weights]
    y = np.concatenate(
        [
            mask.array.ravel()[voxel_indices]
            for mask, voxel_indices in zip(labels, indices, strict=True)
        ]
    )
    scans = [image.with_array(zscore(image.array.astype(np.float32), None)) for image in images]
    return Voxels(scans, indices), y


def compute_voxel_features(extractor, n_rows):
    """Return training rows, mostly near the structures, their labels, and uniform test rows."""
    X, y = sample_weighted_voxels("train", n_rows, lambda m: np.maximum(1 - edt(m == 0) / 6, 0.06))
    queries, _ = sample_weighted_voxels("test", 10_000, np.ones_like)
    features = make_pipeline(extractor, StandardScaler())
    X = np.ascontiguousarray(features.fit_transform(X, y))
    return X, y, np.ascontiguousarray(features.transform(queries))


def measure_svm(with_libsvm=False):
    from sklearnex.svm import SVC as IntelSVC

    X, y, _ = compute_voxel_features(VoxelFeatureExtractor(), 65_000)
    y = y > 0
    order = np.random.default_rng(0).permutation(len(y))
    train = np.sort(order[10_000:60_000])
    write_header(
        "Rows x features", "SVM", "Fit, CPU s", "Predict, CPU s", "Vectors", "Same as ours"
    )
    for n_rows, n_features, C in ((50_000, 64, 1), (50_000, 139, 4), (5000, 139, 4)):
        rows = train[:: len(train) // n_rows]
        X_train = X[rows, :n_features].copy()
        X_test = X[order[:10_000], :n_features].copy()
        ours = GaussianSVC(C)
        models = {
            "GaussianSVC": ours,
            "scikit-learn-intelex": IntelSVC(C=C, cache_size=2000, n_jobs=n_threads()),
        }
        if with_libsvm:
            models["SVC"] = SVC(C=C, cache_size=2000)
        for name, model in models.items():
            clone(model).fit(X_train[::4][:1500], y[rows][::4][:1500])  # Loads compiled code.
            _, fit = measure_cpu_time(partial(model.fit, X_train, y[rows]))
            predicted, predict = measure_cpu_time(partial(model.predict, X_test), 3)
            same = f"{(predicted == ours.predict(X_test)).mean():.2%}"
            write_row(f"{len(rows)} x {n_features}", name, fit, predict, len(model.support_), same)


def measure_knn():
    import faiss

    selector = FloatingFeatureSelector(
        n_features_to_select=36, extractor=VoxelFeatureExtractor(), max_rows=2000, random_state=0
    )
    X, y, queries = compute_voxel_features(selector, 500_000)
    write_line(f"{X.shape[0]} rows x {X.shape[1]} features, {len(queries)} queries, k = 100")

    def predict_proba_with_faiss(index):
        neighbors = index.search(queries, 100)[1]
        counts = np.column_stack(
            [((y[neighbors] == c) & (neighbors >= 0)).sum(1) for c in np.unique(y)]
        )
        return counts / counts.sum(axis=1, keepdims=True)

    flat = faiss.IndexFlatL2(X.shape[1])
    flat.add(X)
    exact, exact_seconds = measure_cpu_time(lambda: predict_proba_with_faiss(flat))

    def report_search(name, probes, build, search, repeats=5):
        probabilities, seconds = measure_cpu_time(search, repeats)
        write_row(
            name,
            probes,
            build,
            seconds,
            float(np.abs(probabilities - exact).sum(axis=1).mean() / 2),
        )

    write_header("Index", "Probes", "Build, CPU s", "Search, CPU s", "Mean probability error")
    ApproximateKNeighborsClassifier().fit(X[::50], y[::50]).predict(queries[:9])
    for n_probes in (2, 3, 4, 8, 16, None):
        ours = ApproximateKNeighborsClassifier(100, n_probes=n_probes, random_state=0)
        _, build = measure_cpu_time(lambda m=ours: m.fit(X, y))
        repeats = 5 if n_probes else 1
        report_search(
            "ours", n_probes or "all", build, lambda m=ours: m.predict_proba(queries), repeats
        )
    index = faiss.index_factory(X.shape[1], "IVF1024,Flat")
    _, build = measure_cpu_time(lambda: (index.train(X), index.add(X)))
    for index.nprobe in (2, 3, 4, 8, 16):
        report_search(
            "faiss IVF1024,Flat", index.nprobe, build, lambda: predict_proba_with_faiss(index)
        )
    write_row("faiss Flat", "all", 0, exact_seconds, 0)


if __name__ == "__main__":
    for section in sys.argv[1:] or ("svm", "knn"):
        {"svm": measure_svm, "libsvm": partial(measure_svm, True), "knn": measure_knn}[section]()
