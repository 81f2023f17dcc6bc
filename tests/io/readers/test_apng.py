"""16-bit APNG frames, which Pillow alone would reduce to 8 bits."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL.PngImagePlugin import Blend, Disposal, putchunk

import segtool
from segtool.io.readers.stack_cache import use_stack_cache

BAND_COUNT_TO_COLOR_TYPE = {3: 2, 4: 6}
FRAMES = np.random.default_rng(0).integers(0, 65536, (3, 8, 9, 3), np.uint16)


def encode_apng(frames, blend=Blend.OP_SOURCE):
    """Encode (H, W, C) uint16 frames, each anchored at the top left corner of the first."""
    height, width, band_count = frames[0].shape
    file = io.BytesIO()
    file.write(b"\x89PNG\r\n\x1a\n")
    putchunk(file, b"IHDR", struct.pack(">IIBB3x", width, height, 16, BAND_COUNT_TO_COLOR_TYPE[band_count]))
    putchunk(file, b"acTL", struct.pack(">I4x", len(frames)))
    for index, frame in enumerate(frames):
        sequence_number = max(2 * index - 1, 0)
        control = struct.pack(">III12xBB", sequence_number, frame.shape[1], frame.shape[0], Disposal.OP_NONE, blend)
        putchunk(file, b"fcTL", control)
        data = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in frame))
        if index == 0:
            putchunk(file, b"IDAT", data)
        else:
            putchunk(file, b"fdAT", struct.pack(">I", sequence_number + 1), data)
    putchunk(file, b"IEND")
    return file.getvalue()


def read_frames(content, indices, digest):
    """Read each frame as a batch job does. A `digest` of None disables the stack cache."""
    images = []
    for index in indices:
        with io.BytesIO(content) as file, use_stack_cache(file, digest):
            images.append(segtool.read_image(file, index))
    return images


@pytest.fixture(params=["cached", "uncached"])
def digest(request, tmp_path):
    return str(tmp_path) if request.param == "cached" else None


def test_apng_partial_frame_is_composited_at_8_bits_with_notice(digest):
    content = encode_apng([FRAMES[0], FRAMES[1, :4, :5], FRAMES[2]])
    partial_image, full_image = read_frames(content, [1, 2], digest)
    expected = FRAMES[0].copy()
    expected[:4, :5] = FRAMES[1, :4, :5]
    assert np.array_equal(partial_image.pixels, expected >> 8)
    assert "read at 8 bits" in partial_image.notices[0]
    assert np.array_equal(full_image.pixels, FRAMES[2])
    assert not full_image.notices


def test_apng_blended_frame_is_composited_at_8_bits_with_notice(digest):
    frames = np.pad(FRAMES[:2], [(0, 0)] * 3 + [(0, 1)], constant_values=65535)
    frames[1, 4:, :, 3] = 0
    (image,) = read_frames(encode_apng(frames, Blend.OP_OVER), [1], digest)
    assert np.array_equal(image.pixels, np.vstack([FRAMES[1, :4], FRAMES[0, 4:]]) >> 8)
    assert "read at 8 bits" in image.notices[0]


def test_apng_frame_keeps_16_bits_when_read_twice(digest):
    for image in read_frames(encode_apng(FRAMES), [1, 1], digest):
        assert np.array_equal(image.pixels, FRAMES[1])
