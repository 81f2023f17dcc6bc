"""Removal of large text chunks from a PNG. Pillow rejects the whole file if one exceeds its limit."""

import io
import struct
import zlib
from typing import BinaryIO

from PIL import PngImagePlugin

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_CHUNK_HEADER = struct.Struct(">I4s")  # data length and chunk type
_CRC_SIZE = 4
_TEXT_CHUNK_TYPES = (b"tEXt", b"zTXt", b"iTXt")


def strip_large_text_chunks(file: BinaryIO) -> BinaryIO:
    """Return an in-memory copy of a PNG without its large text chunks, or `file` itself if it has none."""
    is_png = file.read(len(_PNG_SIGNATURE)) == _PNG_SIGNATURE
    large_chunks = _find_large_text_chunks(file) if is_png else []
    file.seek(0)
    if not large_chunks:
        return file
    content = bytearray(file.read())
    for chunk in reversed(large_chunks):
        del content[chunk]
    return io.BytesIO(content)


def _find_large_text_chunks(file: BinaryIO) -> list[slice]:
    """Return their byte ranges. `file` must be positioned after the signature."""
    large_chunks = []
    while len(header := file.read(_CHUNK_HEADER.size)) == _CHUNK_HEADER.size:
        length, chunk_type = _CHUNK_HEADER.unpack(header)
        chunk = slice(file.tell() - _CHUNK_HEADER.size, file.tell() + length + _CRC_SIZE)
        if chunk_type == b"IEND":
            break
        if chunk_type in _TEXT_CHUNK_TYPES and (
            length > PngImagePlugin.MAX_TEXT_CHUNK or _is_large_when_decompressed(chunk_type, file.read(length))
        ):
            large_chunks.append(chunk)
        file.seek(chunk.stop)
    return large_chunks


def _is_large_when_decompressed(chunk_type: bytes, data: bytes) -> bool:
    _keyword, _, fields = data.partition(b"\0")
    if chunk_type == b"zTXt":
        compressed = fields[1:]  # Skip the compression method.
    elif chunk_type == b"iTXt" and fields.startswith(b"\1"):
        # Skip the compression flag and method, the language tag and the translated keyword.
        compressed = fields[2:].split(b"\0", 2)[-1]
    else:
        return False
    try:
        text = zlib.decompressobj().decompress(compressed, PngImagePlugin.MAX_TEXT_CHUNK)
    except zlib.error:
        return False
    return len(text) >= PngImagePlugin.MAX_TEXT_CHUNK
