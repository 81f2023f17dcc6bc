"""Augmentation of a batch on the training device. It varies the samples that the replay buffer repeats."""

import torch


def _sample_events(inputs: torch.Tensor, probability: float) -> torch.Tensor:
    return torch.rand(len(inputs), 1, 1, 1, device=inputs.device) < probability


def _sample_normal(inputs: torch.Tensor, channel_count: int = 1) -> torch.Tensor:
    return torch.randn(len(inputs), channel_count, 1, 1, device=inputs.device)


def augment_geometry(inputs: torch.Tensor, targets: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Apply a random symmetry of the square to each sample, and to the directions of its shifts."""
    for axis in (0, 1):
        is_flipped = _sample_events(inputs, 0.5)
        flipped_targets = targets.flip(2 + axis)
        flipped_targets[:, axis].neg_()
        inputs = torch.where(is_flipped, inputs.flip(2 + axis), inputs)
        targets = torch.where(is_flipped, flipped_targets, targets)
    is_transposed = _sample_events(inputs, 0.5)
    transposed_targets = torch.stack([targets[:, 1], targets[:, 0], targets[:, 2]], 1).mT
    return torch.where(is_transposed, inputs.mT, inputs), torch.where(is_transposed, transposed_targets, targets)


def augment_intensity(inputs: torch.Tensor) -> torch.Tensor:
    """Randomly empty two channels, permute the channels, and change their gain, offset and sign."""
    is_first = torch.arange(3, device=inputs.device).view(1, 3, 1, 1) == 0
    inputs = torch.where(_sample_events(inputs, 0.05), inputs.mean(1, keepdim=True) * is_first, inputs)
    inputs = inputs.gather(1, _sample_normal(inputs, 3).argsort(1).expand_as(inputs))
    log_gain = 0.3 * _sample_normal(inputs) + 0.2 * _sample_normal(inputs, 3) * _sample_events(inputs, 0.25)
    log_gain = log_gain - 1.2 * _sample_events(inputs, 0.05)
    offset = 0.4 * _sample_normal(inputs) * _sample_events(inputs, 0.3) * (inputs != 0)
    sign = 1 - 2 * _sample_events(inputs, 0.06).float()
    return sign * torch.asinh(torch.sinh(inputs) * log_gain.exp() + offset)
