"""Reader for HEIC and HEIF, through the optional pillow-heif. Its decoder applies the orientation."""

from typing import BinaryIO

import numpy as np

from segtool.errors import ImageError
from segtool.io.readers.color_profiles import convert_to_srgb
from segtool.io.readers.frame import (
    DecodedImage,
    Frame,
    Header,
    ReadOptions,
    assemble_image,
    check_frame,
    get_rgb_bands,
    split_alpha,
    unpremultiply,
)
from segtool.parallel import get_thread_count


def open_frame(file: BinaryIO, options: ReadOptions) -> Frame:
    try:
        import pillow_heif
    except ImportError:
        raise ImageError("reading HEIC needs segtool's extra 'heic': pip install pillow-heif") from None
    pillow_heif.options.DECODE_THREADS = get_thread_count()
    container = pillow_heif.open_heif(file, convert_hdr_to_8bit=False, hdr_to_16bit=True)
    index = container.primary_index if options.frame is None else check_frame(options.frame, len(container))
    image = container[index]
    width, height = image.size

    def decode_frame() -> DecodedImage:
        padded_rows = np.atleast_3d(np.asarray(image))
        pixels = padded_rows[:, :width].copy()  # Before version 1.6, pillow-heif frees the rows along with `image`.
        alpha = None
        if image.has_alpha:
            pixels, alpha = split_alpha(pixels)
            if image.premultiplied_alpha:
                pixels = unpremultiply(pixels, alpha)
        mode = "L" if pixels.shape[2] == 1 else "RGB"
        profile = image.info.get("icc_profile") if options.convert_colors else None
        pixels = convert_to_srgb(pixels, mode, profile)
        return assemble_image(pixels, alpha, rgb_bands=get_rgb_bands(pixels))

    return Frame(Header(height, width, band_count=3), decode_frame)
