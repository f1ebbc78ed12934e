"""The U-Net's optimisation step: on threads of the CPU, or as a CUDA graph."""

import copy
from collections import UserList
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sksegment._torch import Trainer
from sksegment._torch._graphs import GraphedFunction

from ._crop_extractor import CropBatch


class ShardedTrainer(Trainer):
    """A trainer whose batches are lists of shards, which threads differentiate independently.

    That stalls less than threads that split each operation, and the sums do not depend on the
    number of threads. The criterion takes a module and a shard, and returns the loss.
    """

    description = "Training the U-Net"
    fp32_precision = "tf32"
    #: Applies a function to each shard; replace it with a thread pool's.
    map_shards: Callable = map
    #: Returns the completed fraction of the schedule, which may follow the clock.
    get_progress: Callable[[], float]
    #: Whether steps may be replayed as a CUDA graph, which requires a static computation.
    use_graph = False

    def initialize(self) -> ShardedTrainer:
        super().initialize()
        self.weights_ = [weight for weight in self.module_.parameters() if weight.requires_grad]
        self.replicas_ = [self.module_]
        self.graphs_: dict[bool, GraphedFunction] = {}
        self.optimizer_.map = self.map_shards
        for group in self.optimizer_.param_groups:
            group["lr"] = self.weights_[0].new_zeros(())
        return self

    def update_learning_rate(self, fraction: float) -> None:
        factor = min(fraction / self.warm_up, 1, (1 - self.get_progress()) / self.cool_down)
        for group in self.optimizer_.param_groups:
            group["lr"].fill_(self.lr * max(factor, 0))

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        if self.get_progress() >= 1:
            raise KeyboardInterrupt  # How skorch stops early.
        super().on_epoch_begin(net, **kwargs)

    def run_single_epoch(self, iterator: Any, *args: Any, **kwargs: Any) -> None:
        # skorch needs a pair, and would look for tensors inside a plain list.
        pairs = ((UserList(shards), None) for shards in iterator or ())
        super().run_single_epoch(pairs, *args, **kwargs)

    def train_step(self, batch: tuple[Sequence[CropBatch], None], **fit_params: Any) -> dict:
        shards, _ = batch
        if self.use_graph:
            (shard,) = shards
            if (graph := self.graphs_.get(shard.annotated is None)) is None:
                graph = self.graphs_[shard.annotated is None] = GraphedFunction(
                    self._run_graph_step
                )
            return {"loss": self.check_loss(graph(shard[:4]).cpu())}
        loss = self.check_loss(self._compute_gradients(shards))
        self.notify(
            "on_grad_computed", named_parameters=self.get_all_learnable_params(), batch=batch
        )
        self.optimizer_.step(lambda: loss)
        return {"loss": loss}

    def _run_graph_step(self, tensors: Sequence[Any]) -> Tensor:
        return self.optimizer_.step(lambda: self._compute_gradients([CropBatch(*tensors)]))

    def _compute_gradients(self, shards: Sequence[CropBatch]) -> Tensor:
        """Set the weights' gradients, at unit norm so that no batch dominates the momentum."""
        weights = self.weights_
        while len(self.replicas_) < len(shards):
            # Replicas have the same weights, and their own running statistics.
            self.replicas_.append(copy.deepcopy(self.module_, {id(w): w for w in weights}))

        def compute_shard_gradients(module: nn.Module, shard: CropBatch) -> tuple[Tensor, Any]:
            loss = self.criterion_(module, shard)
            return loss.detach(), torch.autograd.grad(loss, weights, materialize_grads=True)

        results = self.map_shards(compute_shard_gradients, self.replicas_, shards)
        losses, (gradients, *other_gradients) = zip(*results, strict=True)
        for other in other_gradients:
            torch._foreach_add_(gradients, other)
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
        torch._foreach_div_(gradients, norm + 1e-12)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient
        return torch.stack(losses).mean()

    @torch.no_grad()
    def average_statistics(self) -> None:
        """Give every replica the mean of their running statistics."""
        for buffers in zip(*(replica.buffers() for replica in self.replicas_), strict=True):
            if buffers[1:] and buffers[0].is_floating_point():
                torch._foreach_copy_(buffers, [torch.stack(buffers).mean(0)] * len(buffers))

    def freeze_statistics(self) -> None:
        """Normalise with the running statistics from now on, as prediction does."""
        for replica in self.replicas_:
            replica.eval()
        self.graphs_.clear()
