"""OME-XML: the pages of a TIFF that form each frame. Other files of the same data set are never opened."""

from collections import defaultdict
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from segtool.errors import ImageError
from segtool.image.picture import PixelSize
from segtool.io.readers.microscopy import is_converted_print_resolution, parse_pixel_size

_DEFAULT_UNIT = "µm"


class OmeFrame(NamedTuple):
    page_indices: list[int]  # one per channel
    channel_names: tuple[str, ...]
    pixel_size: PixelSize | None
    has_external_channels: bool  # True if further channels are in other files


def parse_ome_frames(xml: str, file_name: str, page_count: int) -> list[OmeFrame]:
    """Return the frames that are stored in this file, or an empty list if `xml` is invalid."""
    try:
        root = ElementTree.fromstring(xml)
        own_uuids = _find_own_uuids(root, file_name)
        images = root.iterfind("{*}Image/{*}Pixels")
        return [frame for image in images for frame in _list_frames(image, own_uuids, page_count)]
    except ImageError:  # This is a subclass of ValueError.
        raise
    except (ElementTree.ParseError, KeyError, ValueError):
        return []


def _find_own_uuids(root: Element, file_name: str) -> set[str | None]:
    """Return the UUIDs that refer to this file, which may have been renamed. None stands for an omitted UUID."""
    uuid_to_name = {uuid.text: uuid.get("FileName") for uuid in root.iterfind(".//{*}TiffData/{*}UUID")}
    if root.get("UUID") in uuid_to_name:
        return {None, root.get("UUID")}
    return {None, *(uuid for uuid, name in uuid_to_name.items() if name == file_name or len(uuid_to_name) == 1)}


def _list_frames(image: Element, own_uuids: set[str | None], page_count: int) -> list[OmeFrame]:
    """List the frames of `image`, which is a Pixels element."""
    channels = image.findall("{*}Channel")
    samples_per_pixel = int(channels[0].get("SamplesPerPixel", 1)) if channels else 1
    sizes = {axis: int(image.attrib[f"Size{axis}"]) for axis in "ZCT"}
    sizes["C"] = max(sizes["C"] // max(samples_per_pixel, 1), 1)
    channel_to_name = {index: channel.get("Name", "") for index, channel in enumerate(channels)}
    pixel_size = _read_pixel_size(image)
    frames = []
    for channel_to_page in _map_channels_to_pages(image, sizes, own_uuids, page_count):
        stored_channels = sorted(channel_to_page)
        page_indices = [channel_to_page[channel] for channel in stored_channels]
        names = tuple(channel_to_name.get(channel, "") for channel in stored_channels)
        frames.append(OmeFrame(page_indices, names, pixel_size, len(stored_channels) < sizes["C"]))
    return frames


def _map_channels_to_pages(
    image: Element, sizes: dict[str, int], own_uuids: set[str | None], page_count: int
) -> list[dict[int, int]]:
    """Return the page index of each channel, for every frame in order. An OME plane is one channel of one frame."""
    axes = image.attrib["DimensionOrder"][:1:-1]  # without X and Y, and with the slowest-varying axis first
    shape = [sizes[axis] for axis in axes]
    frame_to_pages: dict[tuple[int, ...], dict[int, int]] = defaultdict(dict)
    for tiff_data in image.iterfind("{*}TiffData"):
        if tiff_data.findtext("{*}UUID") not in own_uuids:
            continue
        first_page = int(tiff_data.get("IFD", 0))
        first_coordinates = [int(tiff_data.get(f"First{axis}", 0)) for axis in axes]
        first_plane = int(np.ravel_multi_index(first_coordinates, shape))
        remaining_count = int(np.prod(shape)) - first_plane
        default_count = 1 if "IFD" in tiff_data.attrib else remaining_count
        plane_count = min(int(tiff_data.get("PlaneCount", default_count)), remaining_count)
        if first_page + plane_count > page_count:
            raise ImageError("the file is truncated")
        for offset in range(plane_count):
            coordinates = list(map(int, np.unravel_index(first_plane + offset, shape)))
            channel = coordinates.pop(axes.index("C"))
            frame_to_pages[tuple(coordinates)][channel] = first_page + offset
    return [frame_to_pages[frame] for frame in sorted(frame_to_pages)]


def _read_pixel_size(image: Element) -> PixelSize | None:
    size = parse_pixel_size(
        image.get("PhysicalSizeX"),
        image.get("PhysicalSizeXUnit", _DEFAULT_UNIT),
        image.get("PhysicalSizeY"),
        image.get("PhysicalSizeYUnit", _DEFAULT_UNIT),
    )
    return None if size and is_converted_print_resolution(size) else size
