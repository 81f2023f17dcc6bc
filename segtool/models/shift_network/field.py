"""The shift field of an image of any size, predicted in blocks that do not depend on the thread count."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image

from segtool.image.window import Window, split_into_windows
from segtool.models.shift_network.inputs import INPUT_CHANNEL_COUNT
from segtool.models.shift_network.runtime import NETWORK_STRIDE, Network
from segtool.parallel import map_threads

# In pixels of the network's input.
_MAX_BLOCK_SIZE = 1024
_BLOCK_MARGIN = 64

_BLANK_OUTPUTS = np.array([0, 0, -np.inf, 0], np.float32)  # no shift, and certainly background


class ShiftField(NamedTuple):
    """The network's float32 outputs at the resolution of the image."""

    shifts: np.ndarray  # (2, H, W): along rows and columns; the length is near 1 where the direction is certain
    logits: np.ndarray  # (H, W): the log-odds of foreground
    log_diameters: np.ndarray  # (H, W): log2 of the equivalent diameter of the pixel's object, in the image's pixels


def predict_field(network: Network, channels: np.ndarray, scale: float = 1.0) -> ShiftField:
    """Run `network` on the result of `normalize_bands`, resampled by the factor `scale`."""
    bounds = Window.from_shape(channels.shape[1:])
    outputs = np.empty((len(_BLANK_OUTPUTS), *bounds.shape), np.float32)

    def predict_block(core: Window) -> None:
        window = core.expand(math.ceil(_BLOCK_MARGIN / scale)).intersect(bounds)
        block = channels[:, *window.slices]
        if block.any():
            outputs[:, *core.slices] = _run_resampled(network, block, scale)[:, *core.get_relative_slices(window)]
        else:
            outputs[:, *core.slices] = _BLANK_OUTPUTS[:, None, None]

    block_shape = [_choose_block_length(length, scale) for length in bounds.shape]
    map_threads(predict_block, split_into_windows(bounds.shape, block_shape))
    if scale != 1:
        outputs[3] -= np.float32(math.log2(scale))
    return ShiftField(outputs[:2], outputs[2], outputs[3])


def _choose_block_length(length: int, scale: float) -> int:
    """Divide `length` evenly, at multiples of the stride so that adjacent blocks share the network's pooling grid."""
    scaled_length = length * scale
    block_count = max(math.ceil((scaled_length - 2 * _BLOCK_MARGIN) / _MAX_BLOCK_SIZE), 1)
    return math.ceil(math.ceil(scaled_length / block_count / NETWORK_STRIDE) * NETWORK_STRIDE / scale)


def _run_resampled(network: Network, channels: np.ndarray, scale: float) -> np.ndarray:
    height, width = (max(1, round(length * scale)) for length in channels.shape[1:])
    padded_shape = height + -height % NETWORK_STRIDE, width + -width % NETWORK_STRIDE
    inputs = np.zeros((1, INPUT_CHANNEL_COUNT, *padded_shape), np.float32)
    inputs[0, :, :height, :width] = _resize_channels(channels, (height, width), Image.Resampling.BICUBIC)
    outputs = network(inputs)[0, :, :height, :width]
    return _resize_channels(outputs, channels.shape[1:], Image.Resampling.BILINEAR)


def _resize_channels(channels: np.ndarray, shape: tuple[int, ...], resampling: Image.Resampling) -> np.ndarray:
    if channels.shape[1:] == shape:
        return channels
    size = shape[1], shape[0]
    return np.stack([np.asarray(Image.fromarray(channel).resize(size, resampling)) for channel in channels])
