import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import softmax
from torch.nn import functional

from sksegment import Image, PatchCNN, PatchExtractor, TriplanarCNN, Voxels
from sksegment.neural import _inference
from sksegment.neural._batches import VoxelSource
from sksegment.neural._layout import PatchNetworkLayout
from sksegment.neural._network import PatchNetwork


def make_random_network(network_class, image, **params):
    """Fit for one step, then draw weights large enough for every layer to matter."""
    X = Voxels([image], [[0, 0]])
    network = network_class(max_epochs=1, steps_per_epoch=1, width=2, random_state=0, **params)
    network.fit(X, [0, 1])
    rng = np.random.default_rng(0)
    for name, w in network.weights_.items():
        network.weights_[name] = rng.normal(0, np.sqrt(1.5 / w[0].size), w.shape).astype("f4")
    network.scaling_ |= {"deviation": np.full(image.n_channels, 0.8, dtype="f4")}
    return network


def predict_reference(network, X, plane):
    """Compute equations 5.1 to 5.6 of Prasoon (2014) in float64, layer by layer."""
    patches = PatchExtractor(network.patch_size, plane=plane).fit_transform(X).astype(float)
    ndim = patches.ndim - 3
    convolve = getattr(functional, f"conv{ndim}d")
    pool = getattr(functional, f"avg_pool{ndim}d")
    activate = getattr(torch, network.activation)
    w = {k: torch.tensor(v).double() for k, v in (network.weights_ | network.scaling_).items()}
    channel_shape = (-1, *[1] * ndim)
    total = 0
    for p in range(patches.shape[1]):
        x = (torch.tensor(patches[:, p]) - w["mean"].view(channel_shape)) / w["deviation"].view(
            channel_shape
        )
        if network.whitening == "filter":
            x = convolve(x, w["zca"][p])
        depth = 0
        while (name := f"plane{p}_conv{depth}") in w:
            if (bias := w.get(f"plane{p}_pool{depth}_bias")) is not None:
                x = pool(x, 2) + bias.view(channel_shape)
            x = activate(convolve(x, w[name], w[f"{name}_bias"]))
            depth += 1
        total = total + x.flatten(1) @ w.get(f"head{p}", w.get(f"softmax{p}")).flatten(1).T
    if network.hidden_layer_sizes:
        total = activate(total + w["hidden0_bias"]) @ w["softmax"].T + w["softmax_bias"]
    return softmax(total.numpy(), axis=1)


@given(st.data())
@pytest.mark.parametrize(("ndim", "plane"), [(2, "auto"), (3, "all"), (3, 1), (3, "volume")])
def test_predict_proba_dense_matches_patchwise_including_borders(ndim, plane, data):
    shape = data.draw(st.tuples(*[st.integers(1, 20 if ndim == 2 else 6)] * ndim))
    values = np.random.default_rng(0).normal(size=(*shape, data.draw(st.integers(1, 2))))
    image = Image(values, channel_axis=-1)
    kernel = data.draw(st.sampled_from([2, 3] if plane == "volume" else [2, 3, 5]))
    size = data.draw(st.integers(kernel, 14 if plane == "volume" else 41))
    is_filtered = plane != "volume" and size > 14 and data.draw(st.booleans())
    network = make_random_network(
        TriplanarCNN if plane == "all" else PatchCNN,
        image,
        patch_size=size,
        kernel_size=kernel,
        whitening="filter" if is_filtered else None,
        activation=data.draw(st.sampled_from(["relu", "sigmoid", "tanh"])),
        hidden_layer_sizes=data.draw(st.sampled_from([(), (5,)])),
        **({} if plane == "all" else {"plane": plane}),
    )
    starts = [data.draw(st.integers(0, n - 1)) for n in shape]
    stops = [n - data.draw(st.integers(0, n - s - 1)) for s, n in zip(starts, shape, strict=True)]
    X = Voxels.from_image(image, [*map(slice, starts, stops)])
    assert_allclose(
        network.predict_proba(X), predict_reference(network, X, plane), atol=1e-5, rtol=0
    )


@pytest.fixture(scope="module")
def scan():
    return Image(np.random.default_rng(1).normal(size=(40, 13, 11)))


def test_predict_proba_independent_of_tile_and_chunk_size(scan, monkeypatch):
    network = make_random_network(TriplanarCNN, scan, patch_size=30, hidden_layer_sizes=(5,))
    X = Voxels.from_image(scan)
    expected = predict_reference(network, X[::7], "all")
    assert expected.std(axis=0).min() > 0.001
    monkeypatch.setattr(_inference, "_TILE_VALUES", 5000)
    monkeypatch.setattr(_inference, "_CALL_VALUES", {"cpu": 4000})
    monkeypatch.setattr(_inference, "_JOIN_ROWS", 300)
    assert_allclose(network.predict_proba(X)[::7], expected, atol=1e-5)


def test_predict_proba_scattered_rows_mix_paths_and_keep_order(scan, monkeypatch):
    network = make_random_network(TriplanarCNN, scan, patch_size=16, hidden_layer_sizes=(5,))
    rng = np.random.default_rng(0)
    other = Image(rng.normal(size=(9, 9, 9)))
    X = Voxels([scan, other], [[*rng.integers(1400, size=900), 5719], [3, 700]])
    X = X[rng.permutation(len(X))]
    predict_patchwise, counts = _inference._predict_patchwise, []
    monkeypatch.setattr(
        _inference,
        "_predict_patchwise",
        lambda *args: counts.append(len(args[2])) or predict_patchwise(*args),
    )
    assert_allclose(network.predict_proba(X), predict_reference(network, X, "all"), atol=1e-5)
    assert counts == [1, 2]
    assert network.predict_proba(X[:0]).shape == (0, 2)


@pytest.mark.parametrize("size", [5, 17, 30])
def test_voxel_source_lattices_match_patchwise_outputs(scan, size):
    network = make_random_network(TriplanarCNN, scan, patch_size=size, hidden_layer_sizes=(5,))
    layout, rng = PatchNetworkLayout(**network.layout_), np.random.default_rng(0)
    X = Voxels([scan, Image(scan.array[::-1, :7])], [rng.integers(3000, size=2000)] * 2)
    source = VoxelSource(X, np.arange(1000, 4000), layout)
    source.set_block_size(8)
    inputs, rows = source.draw_batch(rng, 5, None)
    logits = PatchNetwork(layout, network.weights_, network.scaling_)(inputs)
    assert len(rows) > 5 and rows.min() >= 1000
    assert_allclose(
        logits.softmax(1).detach(), predict_reference(network, X[rows], "all"), atol=1e-5
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_predict_proba_cuda_matches_cpu(blobs):
    images, labels = blobs(1)
    X, y = Voxels.from_image(images[0]), labels[0].array.ravel()
    network = TriplanarCNN(max_epochs=5, device="cuda", random_state=0).fit(X, y)
    on_gpu = network.predict_proba(X)
    assert_allclose(network.set_params(device="cpu").predict_proba(X), on_gpu, atol=1e-4)
