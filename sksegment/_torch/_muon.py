"""The Muon optimiser (Jordan et al., 2024), for convolution kernels."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

#: The decay rates of the gradient's first and second moments.
_BETA1, _BETA2 = 0.9, 0.99
#: On the CPU, a task orthogonalises at most this many matrices, so that threads can share a step.
_MAX_CPU_TASK_SIZE = 2


class Muon(torch.optim.Optimizer):
    """Step along the orthogonalised momentum of each hidden layer, and as Adam does elsewhere.

    torch's own Muon takes only matrices, and computes in bfloat16, which most CPUs emulate.
    With a tensor as the learning rate, a step can be captured in a CUDA graph.
    """

    #: Applies a function to each task; a trainer may replace it with a thread pool's.
    map: Callable = map

    def __init__(
        self, params: Any, lr: float, orthogonal: bool = True, weight_decay: float = 0
    ) -> None:
        super().__init__(params, {"lr": lr, "orthogonal": orthogonal, "weight_decay": weight_decay})

    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        """Compute the gradient with `closure`, and take one step."""
        with torch.enable_grad():
            loss = closure()
        tasks = []
        for group in self.param_groups:
            # Matrices whose Gram matrices have one size are orthogonalised as a batch; 0 is Adam.
            batches = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    is_matrix = group["orthogonal"] and weight.ndim > 1
                    rank = min(len(weight), weight.numel() // len(weight)) if is_matrix else 0
                    batches[rank].append(weight)
            for rank, weights in batches.items():
                size = _MAX_CPU_TASK_SIZE if rank and weights[0].is_cpu else len(weights)
                tasks += [
                    (rank, weights[i : i + size], group) for i in range(0, len(weights), size)
                ]
        tasks.sort(key=lambda task: -task[0])
        list(self.map(self._update_weights, *zip(*tasks, strict=True)))
        return loss

    @torch.no_grad()
    def _update_weights(self, rank: int, weights: list[Tensor], group: dict[str, Any]) -> None:
        states = [self.state[weight] for weight in weights]
        for weight, state in zip(weights, states, strict=True):
            if not state:
                state["mean"] = torch.zeros_like(weight)
                if not rank:
                    state.update(square=torch.zeros_like(weight), step=weight.new_zeros(()))
        gradients: Any = [weight.grad for weight in weights]
        means = [state["mean"] for state in states]
        torch._foreach_lerp_(means, gradients, 1 - _BETA1)
        if not rank:
            updates = _compute_adam_updates(gradients, means, states, group["lr"])
        else:
            nesterov_momenta = torch._foreach_lerp(gradients, means, _BETA1)
            updates = _orthogonalize_kernels(nesterov_momenta, group["lr"])
            if group["weight_decay"]:
                torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_sub_(weights, updates)


def _compute_adam_updates(
    gradients: list[Tensor], means: list[Tensor], states: Sequence[dict], lr: Any
) -> list[Tensor]:
    squares, steps = ([state[key] for state in states] for key in ("square", "step"))
    torch._foreach_add_(steps, 1)
    torch._foreach_lerp_(squares, torch._foreach_mul(gradients, gradients), 1 - _BETA2)
    denominators = torch._foreach_sqrt(squares)
    torch._foreach_add_(denominators, 1e-8)
    updates = torch._foreach_div(means, denominators)
    torch._foreach_mul_(updates, lr * (1 - _BETA2 ** steps[0]).sqrt() / (1 - _BETA1 ** steps[0]))
    return list(updates)


def _orthogonalize_kernels(kernels: Sequence[Tensor], lr: Any) -> list[Tensor]:
    """Push all singular values towards 1, and scale to the size of a typical step of Adam's.

    The Newton-Schulz iterations run on the Gram matrices, so only two products touch a wide one.
    """
    # Channels-last kernels flatten this way without a copy.
    matrices = [kernel.movedim(1, -1).flatten(1) for kernel in kernels]
    wide_matrices = [m.T if len(m) > m.shape[1] else m for m in matrices]
    grams = torch.stack([matrix @ matrix.T for matrix in wide_matrices])
    traces = grams.diagonal(0, 1, 2).sum(1)[:, None, None] + 1e-24
    grams /= traces
    products = None
    for remaining_count in reversed(range(5)):
        factors = torch.baddbmm(grams, grams, grams, beta=-4.775, alpha=2.0315)
        factors.diagonal(0, 1, 2).add_(3.4445)
        products = factors * (lr * traces.rsqrt()) if products is None else factors @ products
        if remaining_count:
            grams = factors @ grams @ factors
    assert products is not None
    updates = []
    for kernel, matrix, wide, product in zip(
        kernels, matrices, wide_matrices, products, strict=True
    ):
        product = product * (0.2 * wide.shape[1] ** 0.5)
        update = product @ matrix if wide is matrix else matrix @ product.T
        updates.append(update.view(kernel.movedim(1, -1).shape).movedim(-1, 1))
    return updates
