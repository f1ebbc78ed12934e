import pytest

torch = pytest.importorskip("torch")

from sksegment._torch import Muon  # noqa: E402


@pytest.mark.parametrize("shape", [(8, 6, 3, 3), (40, 1, 2, 2), (5, 30)])
def test_muon_step_follows_the_polar_factor(shape):
    weights = [torch.zeros(shape, requires_grad=True) for _ in range(3)]
    for seed, weight in enumerate(weights):
        weight.grad = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    Muon(weights, lr=0.5).step(lambda: None)
    for weight in weights:
        left, _, right = torch.linalg.svd(weight.grad.flatten(1), full_matrices=False)
        scale = -0.5 * 0.2 * max(weight.flatten(1).shape) ** 0.5
        factors = left.T @ weight.detach().flatten(1) @ right.T / scale
        torch.testing.assert_close(factors, factors.diag().diag(), atol=1e-3, rtol=0)
        assert 0.65 < factors.diag().min() <= factors.diag().max() < 1.25


def test_muon_step_matches_adam_for_vectors():
    actual, expected = (torch.ones(7, requires_grad=True) for _ in range(2))
    optimizers = Muon([actual], lr=0.1), torch.optim.Adam([expected], 0.1, (0.9, 0.99))
    for step in range(5):
        actual.grad = expected.grad = torch.arange(1.0, 8).add(step).sin()
        for optimizer in optimizers:
            optimizer.step(lambda: None)
    torch.testing.assert_close(actual, expected)
