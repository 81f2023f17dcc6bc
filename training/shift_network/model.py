"""The network: a U-Net with five levels, from 1/2 to 1/32 of the input resolution."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

from segtool.models.shift_network.inputs import INPUT_CHANNEL_COUNT

OUTPUT_CHANNEL_COUNT = 4  # Row shift, column shift, foreground logit, log2 diameter.
_WIDTHS = (16, 32, 64, 96, 160)
_ENCODER_DEPTHS = (1, 1, 2, 2, 3)
_DECODER_DEPTHS = (1, 1, 1, 1)
_INITIAL_LOG_DIAMETER = 4.5


def _build_convolution(input_width: int, output_width: int, kernel_size: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(input_width, output_width, kernel_size, stride, (kernel_size - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(output_width))


class ResidualBlock(nn.Module):
    """One convolution, addition and ReLU, which ONNX Runtime fuses into a single operator."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.convolution = _build_convolution(width, width, 3)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return functional.relu(features + self.convolution(features))


def _build_blocks(width: int, depth: int) -> nn.Sequential:
    return nn.Sequential(*(ResidualBlock(width) for _ in range(depth)))


class ShiftNetwork(nn.Module):
    """Maps inputs whose height and width are multiples of 32 to outputs of the same size."""

    def __init__(self) -> None:
        super().__init__()
        downsamplers = [_build_convolution(INPUT_CHANNEL_COUNT, _WIDTHS[0], 4, 2)]
        downsamplers += [_build_convolution(fine, coarse, 3, 2) for fine, coarse in pairwise(_WIDTHS)]
        self.encoders = nn.ModuleList(
            nn.Sequential(downsampler, nn.ReLU(), _build_blocks(width, depth))
            for downsampler, width, depth in zip(downsamplers, _WIDTHS, _ENCODER_DEPTHS, strict=True)
        )
        self.projections = nn.ModuleList(_build_convolution(coarse, fine, 1) for fine, coarse in pairwise(_WIDTHS))
        self.decoders = nn.ModuleList(map(_build_blocks, _WIDTHS, _DECODER_DEPTHS))
        self.head = nn.Conv2d(_WIDTHS[0], 4 * OUTPUT_CHANNEL_COUNT, 1)
        nn.init.constant_(self.head.bias[-4:], _INITIAL_LOG_DIAMETER)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        features = inputs
        skips = []
        for encoder in self.encoders:
            features = encoder(features)
            skips.append(features)
        for level in reversed(range(len(self.decoders))):
            projected = self.projections[level](features)
            with torch.autocast(inputs.device.type, enabled=False):  # Autocast would promote this to float32.
                upsampled = functional.interpolate(projected, scale_factor=2.0)
            features = self.decoders[level](skips[level] + upsampled)
        return functional.pixel_shuffle(self.head(features), 2)
