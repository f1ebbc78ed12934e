"""Pretrain the default network on generated shapes, and write the weights that the package ships.

Usage: python pretraining/pretrain.py NDIM STEM_STRIDE [--steps N] [--device cuda] [-o DIRECTORY]

The loss is supervised contrastive (Khosla et al., 2020) on voxel embeddings. Each step's data
depends on the seed and the step alone, and a checkpoint beside the output lets an interrupted run
continue to the same weights. A network with a stem of stride 1 starts from the lower levels of the
one with stride 2, whose file must be in the output directory.
"""

import argparse
import re
from pathlib import Path

import numpy as np
import torch
from shapes import ShapeGenerator
from torch.nn import functional

from sksegment._torch._muon import Muon
from sksegment.io._atomic import atomic_write
from sksegment.unet import _pretrained
from sksegment.unet._adapter import NetworkAdapter, build_network
from sksegment.unet._layout import DEFAULT_WIDTHS, Layout, get_level_widths
from sksegment.unet._network import ResidualUNet

EMBEDDING_SIZE, TEMPERATURE = 16, 0.15
POINT_COUNT, NEIGHBOR_RADIUS = 384, 6
LEARNING_RATE, WEIGHT_DECAY = 0.008, 0.1
#: A ReLU with a lower bias, in standard deviations of its input, is almost never active.
DEAD_BIAS = -2
#: By number of axes and stem stride: the crops' size, the levels, and the label maps in a step.
ARCHITECTURES = {
    (2, 2): (128, 5, 48),
    (2, 1): (96, 5, 32),
    (3, 2): (48, 4, 8),
    (3, 1): (40, 4, 6),
}


def build_embedding_network(ndim, stem_stride, seed, device):
    level_count = ARCHITECTURES[ndim, stem_stride][1]
    strides = [(stem_stride,) * ndim] + [(2,) * ndim] * (level_count - 1)
    widths = get_level_widths(DEFAULT_WIDTHS, stem_stride)[:level_count]
    layout = Layout(1, 0, EMBEDDING_SIZE, strides, [(3,) * ndim] * level_count, widths, True)

    def build_with_random_head(layout):
        network = ResidualUNet(layout)
        torch.nn.init.normal_(network.head.weight, std=0.05)
        return network

    network = build_network(build_with_random_head, layout, seed)
    return NetworkAdapter(
        network, strides[0], 0, "bfloat16" if device.type == "cuda" else "float32", device
    )


def load_lower_levels(adapter, path):
    """Load each level of the network in `path` one level lower, where its widths match."""
    weights = adapter.get_weights()
    with np.load(path) as archive:
        for name, values in archive.items():
            shifted_name = re.sub(r"\d+", lambda level: str(int(level[0]) + 1), name)
            if shifted_name != name and shifted_name in weights:
                weights[shifted_name] = values.astype(np.float32)
    adapter.load_weights(weights)


def select_live_layers(weights):
    """Omit the head, and each layer whose units are mostly dead, as fine-tuning cannot revive them.

    The loss needs little context, so the deepest level's biases fall until its ReLUs are always 0.
    """
    omitted_prefixes = ["head."]
    for layer in [name.removesuffix("gain") for name in weights if name.endswith("gain")]:
        if np.median(weights[f"{layer}bias"] / np.abs(weights[f"{layer}gain"])) < DEAD_BIAS:
            omitted_prefixes.append(layer)
            if layer.startswith("down."):
                omitted_prefixes.append(f"{layer.replace('down', 'up')}weight")
    return {name: x for name, x in weights.items() if not name.startswith(tuple(omitted_prefixes))}


def compute_contrastive_loss(embeddings, labels):
    """Pull together each label's points; `embeddings` has shape (n_maps, size, n_points)."""
    embeddings = functional.normalize(embeddings, dim=1)
    is_self = torch.eye(labels.shape[1], dtype=torch.bool, device=labels.device)
    logits = (embeddings.mT @ embeddings / TEMPERATURE).masked_fill(is_self, -1e4)
    is_positive = (labels[:, :, None] == labels[:, None]) & ~is_self
    return -((logits.log_softmax(2) * is_positive).sum(2) / is_positive.sum(2)).mean()


def compute_step_loss(adapter, generator):
    with torch.no_grad():
        labels = generator.draw_labels()
        images = torch.cat([generator.render_images(labels) for _ in range(2)])
        # Embedding one voxel in each block of the stem's stride saves most of the head's cost.
        stride = adapter.first_stride[0]
        offset = generator.rng.integers(stride, size=generator.ndim).tolist()
        labels = labels[..., *(slice(start, None, stride) for start in offset)].contiguous()
        points = generator.draw_points(labels, POINT_COUNT, NEIGHBOR_RADIUS // stride)
    outputs = adapter(images.view(len(images), *(*generator.shape, 1)[:3], 1), None, offset)
    rows = outputs.movedim(1, -1).flatten(1, 3)
    indices = points.repeat(2, 1)[..., None].expand(-1, -1, EMBEDDING_SIZE)
    embeddings = torch.cat(rows.gather(1, indices).chunk(2), 1).mT
    return compute_contrastive_loss(embeddings, labels.flatten(1).gather(1, points).repeat(1, 2))


def pretrain_network(arguments):
    ndim, stem_stride, step_count = arguments.ndim, arguments.stem_stride, arguments.steps
    size, _, map_count = ARCHITECTURES[ndim, stem_stride]
    device = torch.device(arguments.device)
    adapter = build_embedding_network(ndim, stem_stride, arguments.seed, device)
    head = adapter.network.head.weight
    hidden = [weight for weight in adapter.parameters() if weight is not head]
    groups = [{"params": hidden}, {"params": [head], "orthogonal": False}]
    optimizer = Muon(groups, LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    output_path = arguments.output_directory / _pretrained.get_weights_name(ndim, stem_stride)
    checkpoint_path, first_step = output_path.with_suffix(".checkpoint"), 0
    if checkpoint_path.exists():
        checkpoint = torch.load(checkpoint_path, weights_only=True)
        adapter.load_state_dict(checkpoint["network"])
        optimizer.load_state_dict(checkpoint["optimizer"])
        first_step = checkpoint["step"]
    elif stem_stride == 1:
        load_lower_levels(adapter, output_path.with_name(_pretrained.get_weights_name(ndim, 2)))

    for step in range(first_step, step_count):
        progress = (step + 0.5) / step_count
        for group in optimizer.param_groups:
            group["lr"] = LEARNING_RATE * min(progress / 0.02, 1, (1 - progress) / 0.6)
        seed = [arguments.seed, step]
        generator = ShapeGenerator(arguments.maps or map_count, [size] * ndim, seed, device)
        optimizer.zero_grad()
        loss = compute_step_loss(adapter, generator)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(adapter.parameters(), 0.1)
        optimizer.step(lambda: None)
        if (step + 1) % arguments.checkpoint_interval == 0:
            print(f"{output_path.stem}: step {step + 1}, loss {loss.item():.4f}", flush=True)
            states = {"network": adapter.state_dict(), "optimizer": optimizer.state_dict()}
            with atomic_write(checkpoint_path) as temporary_path:
                torch.save({**states, "step": step + 1}, temporary_path)

    weights = {
        k: v.astype(np.float16) for k, v in select_live_layers(adapter.get_weights()).items()
    }
    with atomic_write(output_path) as temporary_path:
        np.savez_compressed(temporary_path, **weights)
    checkpoint_path.unlink(missing_ok=True)


def make_parser():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("ndim", type=int, choices=(2, 3))
    parser.add_argument("stem_stride", type=int, choices=(1, 2))
    parser.add_argument("--steps", type=int, default=8000)
    parser.add_argument("--maps", type=int, help="The label maps in a step.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--checkpoint-interval", type=int, default=500)
    default_directory = Path(_pretrained.__file__).with_name("pretrained")
    parser.add_argument("-o", "--output-directory", type=Path, default=default_directory)
    return parser


if __name__ == "__main__":
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    pretrain_network(make_parser().parse_args())
