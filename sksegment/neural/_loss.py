"""The spatially contextualised loss of Prasoon (2014), chapter 7."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from sksegment.core import check_choice, check_positive

from ._neighborhoods import compute_class_fractions


def _compute_kl_divergence(log_p: Tensor, fractions: Tensor) -> Tensor:
    return (torch.xlogy(fractions, fractions) - fractions * log_p).sum(1)


def _compute_hellinger_distance(log_p: Tensor, fractions: Tensor) -> Tensor:
    # The norm has a subgradient of 0 where the distributions agree; a square root gives NaN.
    return torch.linalg.vector_norm((log_p / 2).exp() - fractions.sqrt(), dim=1) / 2**0.5


def _compute_bhattacharyya_distance(log_p: Tensor, fractions: Tensor) -> Tensor:
    return -torch.logsumexp((log_p + fractions.log()) / 2, dim=1)


DIVERGENCES = {
    "kl": _compute_kl_divergence,
    "hellinger": _compute_hellinger_distance,
    "bhattacharyya": _compute_bhattacharyya_distance,
}


def mix_losses(loss: Tensor, context: Tensor, beta: float) -> Tensor:
    """Return the weighted mean of a loss and its context term."""
    return (loss + beta * context) / (1 + beta)


class ContextLoss(torch.nn.CrossEntropyLoss):
    """The loss of `SCCNN`, as a torch criterion that takes logits.

    It is (cross-entropy + beta x divergence) / (1 + beta), with the divergence between the
    prediction and the class fractions in each row's neighbourhood.

    Parameters
    ----------
    beta : float, default=1/16
        The weight of the context term; with 0, the loss is the cross-entropy.
    divergence : {"kl", "hellinger", "bhattacharyya"}, default="kl"
        The divergence in the context term.
    weight : array-like of shape (n_classes,), optional
        The factor on both terms for the rows of each class.
    label_smoothing : float, default=0.0
        The label smoothing of the cross-entropy.
    reduction : {"mean", "sum", "none"}, default="mean"
        How to combine the rows' losses.

    Raises
    ------
    ValueError
        If `beta` is negative, or `divergence` is unknown.

    References
    ----------
    A. Prasoon, *Deep Feature Learning and Cascaded Classifier for Large Scale Data*, PhD thesis,
    University of Copenhagen, 2014, equation 7.4.

    Examples
    --------
    >>> import torch
    >>> neighbor_labels = torch.tensor([[0, 0, 0, 0, 1, 1, 1, 1, -1]])
    >>> round(ContextLoss(beta=1)(torch.zeros(1, 2), neighbor_labels).item(), 3)
    0.347
    """

    def __init__(
        self,
        beta: float = 1 / 16,
        divergence: str = "kl",
        *,
        weight: ArrayLike | None = None,
        label_smoothing: float = 0.0,
        reduction: str = "mean",
    ) -> None:
        check_positive(beta, "beta", or_zero=True)
        check_choice(divergence, "divergence", tuple(DIVERGENCES))
        class_weights = None if weight is None else torch.as_tensor(weight, dtype=torch.float32)
        super().__init__(class_weights, reduction=reduction, label_smoothing=label_smoothing)
        self.beta = beta
        self.divergence = divergence

    def forward(self, logits: Tensor, y: Tensor, fractions: Tensor | None = None) -> Tensor:
        """Compute the loss.

        Parameters
        ----------
        logits : Tensor of shape (n_rows, n_classes)
            The network's output.
        y : Tensor of shape (n_rows,) or (n_rows, n_neighbors)
            Each row's class index, or those of its whole neighbourhood, with the row's own in the
            middle column and -1 where unknown.
        fractions : Tensor of shape (n_rows, n_classes), optional
            The class fractions in each row's neighbourhood, if `y` has one axis.

        Returns
        -------
        Tensor
            The loss.

        Raises
        ------
        ValueError
            If `beta` is not 0, and neither `y` nor `fractions` describes the neighbourhoods.
        """
        y = y.long()
        if y.ndim == 2:
            neighbors, y = y.cpu().numpy(), y[:, y.shape[1] // 2]
            classes = np.arange(logits.shape[1])
            fractions = logits.new_tensor(
                compute_class_fractions(neighbors, classes, y.cpu().numpy())
            )
        loss = super().forward(logits, y)
        if not self.beta:
            return loss
        if fractions is None:
            raise ValueError(
                f"ContextLoss with beta={self.beta} needs each row's neighbours: use it in SCCNN, "
                "or pass neighbor_labels as the target."
            )
        weights = logits.new_ones(len(y)) if self.weight is None else self.weight[y]
        context = weights * DIVERGENCES[self.divergence](logits.log_softmax(1), fractions)
        if self.reduction != "none":
            context = context.sum() / (weights.sum() if self.reduction == "mean" else 1)
        return mix_losses(loss, context, self.beta)
