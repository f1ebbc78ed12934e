"""One training run: its batches, its weight average, and the events scheduled in between."""

import copy
import itertools
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch

from sksegment._torch import Muon, set_torch_threads
from sksegment.core import n_threads, single_threaded_blas

from ._adapter import NetworkAdapter
from ._batches import BatchSource
from ._checkpoint import Checkpoint, TrainingState
from ._cpu_kernels.threads import kernel_thread_count
from ._crop_extractor import CropBatch
from ._loss import SegmentationCriterion
from ._trainer import ShardedTrainer

#: Events, the weight average and the history are updated between epochs of at most this many steps.
_MAX_EPOCH_STEPS = 10
_WARM_UP_STEPS, _COOL_DOWN_FRACTION = 30, 0.8
#: The exponential moving average of the weights spans this fraction of the steps so far.
_EMA_WINDOW_FRACTION = 0.1
#: Before an event, the average's normalisation statistics are estimated on this many batches.
_CALIBRATION_STEPS = 6


class Schedule(NamedTuple):
    """How long to train, and how fast.

    `max_seconds` compresses the schedule to end by the clock. From `freeze_fraction` of it, batch
    normalisation uses its running statistics.
    """

    step_count: int
    learning_rate: float
    weight_decay: float
    freeze_fraction: float
    max_seconds: float = math.inf


class TrainingRun:
    """Trains a network in place; it is the trainer's data set, and yields one epoch's batches.

    An event is a function of the averaged network, and may change `batches`. A checkpoint keeps
    the weights that each event saw, so a resumed run repeats the events instead of storing their
    results.
    """

    def __init__(
        self,
        adapter: NetworkAdapter,
        batches: BatchSource,
        criterion: SegmentationCriterion,
        schedule: Schedule,
        callbacks: Any = None,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self.batches = batches
        self.schedule = schedule
        self.step = 0
        self._adapter = adapter
        self._ema_adapter = copy.deepcopy(adapter).eval().requires_grad_(False)
        self._checkpoint = checkpoint
        self._events: list[tuple[float, Callable[[NetworkAdapter], None]]] = []
        self._event_weights: list[dict[str, np.ndarray]] = []
        self._epoch_steps = int(np.clip(schedule.step_count // 50, 1, _MAX_EPOCH_STEPS))
        self._start_time, self._start_progress = time.monotonic(), 0.0
        output_kernel = [name for name, w in adapter.named_parameters() if w.ndim > 1][-1]
        self._trainer = ShardedTrainer(
            adapter.train(),
            criterion=criterion,
            optimizer=Muon,
            optimizer__weight_decay=schedule.weight_decay,
            optimizer__param_groups=[(output_kernel, {"orthogonal": False})],
            lr=schedule.learning_rate,
            max_epochs=math.ceil(schedule.step_count / self._epoch_steps),
            n_steps=schedule.step_count,
            warm_up=min(_WARM_UP_STEPS / schedule.step_count, 0.2),
            cool_down=_COOL_DOWN_FRACTION,
            batch_size=1,
            train_split=None,
            callbacks=callbacks,
            verbose=0,
            device=None,
            warm_start=True,
        )
        self._trainer.get_progress = self._get_progress
        self._trainer.use_graph = adapter.device.type == "cuda" and criterion.is_static(adapter)

    def schedule_event(self, fraction: float, event: Callable[[NetworkAdapter], None]) -> None:
        """Call `event` with the averaged network once `fraction` of the schedule is done."""
        self._events.append((fraction, event))
        self._events.sort(key=lambda pair: pair[0])

    def run(self) -> list[dict[str, float]]:
        """Take all the steps, and return each epoch's last step and metrics."""
        trainer, is_cpu = self._trainer, self._adapter.device.type == "cpu"
        thread_count = n_threads() if is_cpu else 1
        # Threads beyond one for each shard run parts of the shards' convolutions.
        threads_per_shard = max(1, thread_count // len(self.batches.shard_sizes))
        pool = ThreadPoolExecutor(
            thread_count, initializer=kernel_thread_count.set, initargs=(threads_per_shard,)
        )
        with set_torch_threads(1), single_threaded_blas(), pool:
            self._pool = pool if thread_count > 1 else None
            trainer.map_shards = pool.map if thread_count > 1 else map
            trainer.initialize()
            if self._checkpoint and (state := self._checkpoint.load_state()):
                self._restore_state(state)
            metrics = trainer.run(self)
            # Events that an early stop skipped still run, so that validation always does.
            self._run_events(1)
        steps = (min(self.step, epoch * self._epoch_steps) for epoch in itertools.count(1))
        return [{"step": step, **row} for step, row in zip(steps, metrics, strict=False)]

    def __len__(self) -> int:
        return self._epoch_steps

    def __iter__(self) -> Iterator[list[CropBatch]]:
        progress = self._get_progress()
        if progress >= self.schedule.freeze_fraction and self._adapter.training:
            self._trainer.freeze_statistics()
        self._run_events(progress)
        if self._checkpoint and self._checkpoint.is_due:
            self._checkpoint.save_state(self._collect_state())
        stop = min(self.step + self._epoch_steps, self.schedule.step_count)
        for shards in self.batches.iterate_batches(range(self.step, stop), self._pool):
            yield shards
            self.step += 1
            if self._get_progress() >= 1:
                break
        if self._adapter.training:
            self._trainer.average_statistics()
        self._update_ema()

    def _get_progress(self) -> float:
        """Return the completed fraction of the steps or of `max_seconds`, whichever is larger."""
        elapsed_fraction = (time.monotonic() - self._start_time) / self.schedule.max_seconds
        clock_progress = self._start_progress + elapsed_fraction if self.step else 0
        return max(self.step / self.schedule.step_count, clock_progress)

    def _run_events(self, progress: float) -> None:
        for fraction, event in self._events[len(self._event_weights) :]:
            if fraction <= progress:
                self._calibrate_ema()
                self._event_weights.append(self._ema_adapter.get_weights())
                event(self._ema_adapter)

    @torch.no_grad()
    def _calibrate_ema(self) -> None:
        """Update the running statistics, as their average does not fit the averaged weights."""
        if not self._adapter.training:  # The weights have adapted to the frozen statistics.
            return
        steps = range(self.step, self.step + min(_CALIBRATION_STEPS, self._epoch_steps))
        self._ema_adapter.train()
        for shard in itertools.chain.from_iterable(self.batches.iterate_batches(steps, self._pool)):
            self._ema_adapter(shard.values, shard.context, shard.output_offset)
        self._ema_adapter.eval()

    @torch.no_grad()
    def _update_ema(self) -> None:
        rate = min(1, self._epoch_steps / (1 + _EMA_WINDOW_FRACTION * self.step))
        averages, latest = (
            [x for x in adapter.state_dict().values() if x.is_floating_point()]
            for adapter in (self._ema_adapter, self._adapter)
        )
        torch._foreach_lerp_(averages, latest, rate)

    def _collect_state(self) -> TrainingState:
        trainer = self._trainer
        losses = [epoch["train_loss"] for epoch in trainer.history[:-1]]
        clock_progress = self._get_progress() * math.isfinite(self.schedule.max_seconds)
        state = {
            "run": {"progress": np.array([self.step, clock_progress]), "losses": np.array(losses)},
            "network": self._adapter.get_weights(),
            "ema": self._ema_adapter.get_weights(),
        }
        state |= {f"event {index}": weights for index, weights in enumerate(self._event_weights)}
        for index, weight in enumerate(trainer.weights_):
            moments = trainer.optimizer_.state[weight]
            state[f"optimizer {index}"] = {name: x.cpu().numpy() for name, x in moments.items()}
        return state

    def _restore_state(self, state: TrainingState) -> None:
        trainer = self._trainer
        for index, (_, event) in enumerate(self._events):
            if weights := state.get(f"event {index}"):
                self._event_weights.append(weights)
                self._ema_adapter.load_weights(weights)
                event(self._ema_adapter)
        self._adapter.load_weights(state["network"])
        self._ema_adapter.load_weights(state["ema"])
        for index, weight in enumerate(trainer.weights_):
            for name, values in state.get(f"optimizer {index}", {}).items():
                moment = torch.empty_like(weight) if values.ndim else weight.new_empty(())
                trainer.optimizer_.state[weight][name] = moment.copy_(torch.from_numpy(values))
        for loss in state["run"]["losses"].tolist():
            trainer.history.new_epoch()
            trainer.history.record("train_loss", loss)
        step, self._start_progress = state["run"]["progress"].tolist()
        self.step = trainer.steps_ = int(step)
