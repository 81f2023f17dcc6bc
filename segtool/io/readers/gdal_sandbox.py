"""Opening a raster so that GDAL can access only that file and its sidecars.

GDAL follows references in files: a mask or an overview may be a virtual raster that names any path or URL. It is
therefore restricted to one driver, and to a temporary directory whose files cannot refer to other files.
"""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, NamedTuple
from xml.sax.saxutils import escape

import rasterio
from rasterio.enums import MaskFlags
from rasterio.errors import NodataShadowWarning, NotGeoreferencedWarning
from rasterio.io import MemoryFile

from segtool.errors import ImageError
from segtool.io.readers.formats import TIFF_SIGNATURES
from segtool.io.readers.sidecars import MASK_SUFFIX, find_sidecars, get_file_path
from segtool.parallel import get_thread_count

_BASE_NAME = "x"
_EXTENSION = ".img"
_SPARSE_FILE_TEMPLATE = (
    "<VSISparseFile><Length>{size}</Length><SubfileRegion><Filename>{path}</Filename>"
    "<RegionLength>{size}</RegionLength></SubfileRegion></VSISparseFile>"
)
_GDAL_CONFIG = {
    "GDAL_CACHEMAX": 64 << 20,  # bytes. Each block is read once, or twice if it has a mask.
    "GDAL_DISABLE_READDIR_ON_OPEN": "FALSE",  # Many users enable this, which would hide the sidecars.
    "GDAL_PAM_ENABLED": "YES",
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "FALSE",  # Most warnings are harmless. The callers detect truncation.
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
}
_warnings_lock = threading.Lock()


class RasterSource(NamedTuple):
    file: BinaryIO
    driver: str
    page_offset: int | None = None  # of a TIFF page after the first, in bytes


@contextmanager
def open_dataset(source: RasterSource, temporary_directory: str | None = None) -> Iterator[Any]:
    """Yield a rasterio dataset. `temporary_directory` overrides the system's temporary directory."""
    sidecars = find_sidecars(get_file_path(source.file)) if source.page_offset is None else {}
    with (
        _isolate_raster(source.file, sidecars, temporary_directory) as path,
        rasterio.Env(GDAL_NUM_THREADS=str(get_thread_count()), **_GDAL_CONFIG),
    ):
        page_prefix = "" if source.page_offset is None else f"GTIFF_DIR:off:{source.page_offset}:"
        with suppress_warnings():
            dataset = rasterio.open(page_prefix + path, driver=source.driver)
        with dataset:
            if dataset.get_tag_item("OVERVIEW_FILE", "OVERVIEWS"):  # GDAL would open it along with the masks.
                raise ImageError("its metadata names another file as OVERVIEW_FILE, and segtool follows no such link")
            if MASK_SUFFIX in sidecars and MaskFlags.all_valid in dataset.mask_flag_enums[0]:
                raise ImageError("its mask sidecar (.msk) is corrupt")  # GDAL would ignore it silently.
            yield dataset


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Suppress rasterio's warnings about expected conditions. Warning filters are process-wide, hence the lock."""
    with _warnings_lock, warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        warnings.simplefilter("ignore", NodataShadowWarning)
        yield


@contextmanager
def _isolate_raster(file: BinaryIO, sidecars: dict[str, str], temporary_directory: str | None) -> Iterator[str]:
    """Yield a GDAL path for `file` in a directory that holds only it and `sidecars`. The raster is not copied."""
    path = get_file_path(file)
    if path is None:
        file.seek(0)
        with MemoryFile(file.read(), filename=_BASE_NAME + _EXTENSION) as memory_file:
            yield memory_file.name
        return
    with TemporaryDirectory(prefix="segtool-", dir=temporary_directory) as directory:
        base_path = os.path.join(os.path.abspath(directory), _BASE_NAME)
        for suffix, sidecar in sidecars.items():  # They are copied because GDAL may rewrite them.
            _copy_sidecar(sidecar, base_path + suffix, must_be_tiff=suffix == MASK_SUFFIX)
        yield _link_raster(os.path.realpath(path), base_path, list(sidecars))


def _link_raster(path: str, base_path: str, sidecar_suffixes: list[str]) -> str:
    """Make the raster at `path` readable under `base_path`, and return its GDAL path."""
    try:
        os.symlink(path, base_path + _EXTENSION)
    except OSError:  # Windows requires a privilege. GDAL's /vsisparse/ descriptors are links that require none.
        descriptor_directory = Path(base_path).with_name("sparse")
        descriptor_directory.mkdir()
        targets = {_EXTENSION: path} | {suffix: base_path + suffix for suffix in sidecar_suffixes}
        for suffix, target in targets.items():
            descriptor = _SPARSE_FILE_TEMPLATE.format(size=os.path.getsize(target), path=escape(target))
            (descriptor_directory / (_BASE_NAME + suffix)).write_bytes(os.fsencode(descriptor))
        return f"/vsisparse/{descriptor_directory / _BASE_NAME}{_EXTENSION}"
    return base_path + _EXTENSION


def _copy_sidecar(path: str, destination: str, must_be_tiff: bool) -> None:
    name = os.path.basename(path)
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise ImageError(f"{name}: {error.strerror}") from error
    if must_be_tiff and not content.startswith(TIFF_SIGNATURES):  # GDAL would accept any format.
        raise ImageError(f"its mask {name} is not a TIFF")
    Path(destination).write_bytes(content if must_be_tiff else _convert_to_utf8(content))


def _convert_to_utf8(content: bytes) -> bytes:
    """Convert to UTF-8 without a byte order mark, as rasterio requires. GDAL stores text in any encoding."""
    try:
        return content.decode("utf-8-sig").encode()
    except UnicodeDecodeError:
        return content.decode("cp1252", errors="replace").encode()
