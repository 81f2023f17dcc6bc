"""Muon (Jordan and others, 2024) for convolution kernels. `torch.optim.Muon` accepts only 2-D parameters."""

from collections import defaultdict

import torch

_MOMENTUM = 0.95
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_ITERATIONS = 5
_UPDATE_RMS = 0.2  # That of AdamW, so that the two can share a learning rate.


def _orthogonalize_matrices(matrices: torch.Tensor) -> torch.Tensor:
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    if matrices.is_cuda:
        matrices = matrices.bfloat16()
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices.float()


class Muon:
    """`learning_rate` is a tensor, so that a captured CUDA graph sees its changes."""

    def __init__(self, kernels: list[torch.Tensor], learning_rate: torch.Tensor, weight_decay: float) -> None:
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.groups = defaultdict(list)
        for kernel in kernels:
            self.groups[kernel.shape].append(kernel)
        self.momenta = {shape: torch.zeros_like(torch.stack(group)) for shape, group in self.groups.items()}

    @torch.no_grad()
    def step(self) -> None:
        decay = 1 - self.learning_rate * self.weight_decay
        for shape, kernels in self.groups.items():
            gradients = torch.stack([kernel.grad for kernel in kernels])
            momenta = self.momenta[shape].lerp_(gradients, 1 - _MOMENTUM)
            updates = _orthogonalize_matrices(gradients.lerp(momenta, _MOMENTUM).flatten(2))
            updates *= self.learning_rate * (_UPDATE_RMS * max(updates.shape[1:]) ** 0.5)
            for kernel, update in zip(kernels, updates, strict=True):
                kernel.mul_(decay).sub_(update.view(shape))
