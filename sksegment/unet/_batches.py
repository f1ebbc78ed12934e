"""Supply each step's crops, as a function of the seed and the step alone."""

import itertools
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np
import torch

from ._crop_extractor import CropBatch, CropExtractor
from ._crop_sampler import CropLocation, CropSampler
from ._examples import Example
from ._windows import DeviceInterpolator, HostInterpolator

#: The crops that are normalised and differentiated together, by the network's number of axes.
_SHARD_SIZES = {2: 4, 3: 2}
#: The scans are copied to a GPU if they take at most this fraction of its free memory.
_MAX_DEVICE_MEMORY_FRACTION = 0.5
_CPU = torch.device("cpu")


def split_batch_size(batch_size: int, ndim: int) -> list[int]:
    """Split a batch evenly into shards of at least the default size."""
    shard_count = max(1, batch_size // _SHARD_SIZES[ndim])
    return [len(shard) for shard in np.array_split(range(batch_size), shard_count)]


class BatchSource:
    """Samples and extracts batches. Its examples and `extractor` may change between epochs.

    With `subsample_outputs`, the targets cover one random voxel in each block of the stem's stride.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        extractor: CropExtractor,
        shard_sizes: Sequence[int],
        foreground_fraction: float,
        subsample_outputs: bool,
        device: torch.device,
        seed: int,
    ) -> None:
        self.extractor = extractor
        self.shard_sizes = shard_sizes
        self._foreground_fraction = foreground_fraction
        self._subsample_outputs = subsample_outputs
        self._device = device
        self._seed = seed
        self.set_examples(examples)

    def set_examples(
        self, examples: Sequence[Example], pseudo_labelled: Sequence[Example] = ()
    ) -> None:
        """Sample from `examples`, and every second crop from `pseudo_labelled` if there are any."""
        pools = [examples, pseudo_labelled] if pseudo_labelled else [examples]
        self._samplers = [CropSampler(pool, self._foreground_fraction) for pool in pools]
        self.extractor = replace(self.extractor, interpolator=HostInterpolator(), device=_CPU)
        if self._device.type != "cuda":
            return
        arrays = [
            array
            for example in itertools.chain(*pools)
            for array in (example.volume.values, *example.layers, *(example.context or ())[:1])
        ]
        byte_count = sum(array.size * max(array.itemsize, 2) for array in arrays)
        if byte_count <= _MAX_DEVICE_MEMORY_FRACTION * torch.cuda.mem_get_info(self._device)[0]:
            interpolator = DeviceInterpolator(arrays, self._device)
            self.extractor = replace(self.extractor, interpolator=interpolator, device=self._device)

    def sample_locations(self, rng: np.random.Generator, count: int) -> list[CropLocation]:
        """Draw crop locations from the samplers in turn."""
        draws = [
            s.sample_locations(rng, math.ceil(count / len(self._samplers))) for s in self._samplers
        ]
        return list(itertools.chain(*zip(*draws, strict=True)))[:count]

    def iterate_batches(self, steps: range, pool: Executor | None) -> Iterator[list[CropBatch]]:
        """Yield each step's shards. A `pool` extracts the next step's while one is in use."""
        if self._device.type != "cpu":
            # One extraction for all the steps spreads the cost of launching its kernels.
            batches = self._extract_shards(steps[0], 0, [sum(self.shard_sizes)] * len(steps))
            yield from ([batch.to_device(self._device)] for batch in batches)
            return

        def start_extraction(step: int) -> Iterator[CropBatch]:
            def extract_shard(index: int) -> CropBatch:
                (shard,) = self._extract_shards(step, index, [self.shard_sizes[index]])
                return shard

            return (pool.map if pool else map)(extract_shard, range(len(self.shard_sizes)))

        pending = start_extraction(steps[0])
        for step in steps:
            shards = list(pending)
            if step + 1 in steps:
                pending = start_extraction(step + 1)
            yield shards

    def _extract_shards(self, step: int, task_index: int, sizes: Sequence[int]) -> list[CropBatch]:
        rng, stride = np.random.default_rng([self._seed, step, task_index]), self.extractor.stride
        offset = tuple(rng.integers(stride).tolist()) if self._subsample_outputs else None
        batch = self.extractor.extract_crops(self.sample_locations(rng, sum(sizes)), rng, offset)
        return batch.split_batch(sizes, rng)
