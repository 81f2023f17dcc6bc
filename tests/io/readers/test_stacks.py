"""Multi-page TIFFs, animations and microscopy metadata."""

import cProfile
import io
import json
import math
import os
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import COLORS, is_same_partition, load_array, make_rectangle_labels, save_image
from PIL import Image

import segtool
from segtool.batch.job import JobConfig, run_job
from segtool.batch.planning import plan_jobs
from segtool.io.readers.stack_cache import use_stack_cache
from segtool.io.readers.tiff_frames import build_frame_index
from segtool.options import MeanShiftOptions

LABELS = make_rectangle_labels()
RGB = COLORS[LABELS]
GRAY = np.uint8([20, 70, 120, 170])[LABELS]
ORIENTATION_TAG = 274


def write_pages(path, *pages):
    with tifffile.TiffWriter(path) as file:
        for pixels, options in pages:
            file.write(pixels, metadata=None, **options)
    return path


def make_colormap(colors):
    table = np.zeros((3, 256), np.uint16)
    table[:, : len(colors)] = colors.T.astype(np.uint16) * 257
    return table


def test_tiff_page_uses_own_palette_and_orientation(tmp_path):
    indices = np.uint8(LABELS)
    rotated_options = {"colormap": make_colormap(COLORS[::-1]), "extratags": [(ORIENTATION_TAG, "H", 1, 3)]}
    path = write_pages(tmp_path / "a.tif", (indices, {"colormap": make_colormap(COLORS)}), (indices, rotated_options))
    assert np.array_equal(segtool.read_image(path, 0), RGB)
    assert np.array_equal(segtool.read_image(path, 1), COLORS[::-1][LABELS][::-1, ::-1])


def test_tiff_frames_follow_page_order(tmp_path):
    frames = [GRAY, GRAY.T, GRAY + 1]
    path = write_pages(tmp_path / "a.tif", *((frame, {}) for frame in frames))
    assert all(np.array_equal(segtool.read_image(path, index), frame) for index, frame in enumerate(frames))


def test_tiff_mask_applies_to_preceding_page(tmp_path):
    path = write_pages(
        tmp_path / "a.tif", (RGB, {}), (RGB, {}), (LABELS != 2, {"photometric": "mask", "subfiletype": 4})
    )
    assert segtool.read_image(path, 0).valid is None
    assert np.array_equal(segtool.read_image(path, 1).valid, LABELS != 2)


@pytest.mark.parametrize("axis", ["T", "C"])
def test_multi_file_ome_reads_only_own_planes(axis, tmp_path, monkeypatch):
    sizes = " ".join(f'Size{name}="{1 + (name == axis)}"' for name in "ZCT")
    tiff_data = "".join(
        f'<TiffData First{axis}="{index}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{index}.ome.tif">urn:uuid:{index}</UUID></TiffData>'
        for index in range(2)
    )
    for index in range(2):
        xml = (
            f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{index}"><Image><Pixels '
            f'DimensionOrder="XYCZT" Type="uint8" SizeX="60" SizeY="40" {sizes}>{tiff_data}</Pixels></Image></OME>'
        )
        write_pages(tmp_path / f"{index}.ome.tif", (GRAY + index, {"description": xml}))
    for directory in (tmp_path, tmp_path.parent):
        monkeypatch.chdir(directory)
        image = segtool.read_image(os.path.relpath(tmp_path / "1.ome.tif"))
        assert np.array_equal(image, GRAY + 1)
        assert bool(image.notices) == (axis == "C")


@pytest.mark.parametrize("axes", ["TCZYX", "ZTCYX", "CZTYX"])
def test_ome_frame_includes_all_channels(axes, tmp_path):
    stack = np.random.default_rng(0).integers(0, 255, (2, 2, 2, 20, 30), np.uint8)
    metadata = {"axes": axes, "Channel": {"Name": ["DAPI", "GFP"]}}
    tifffile.imwrite(tmp_path / "a.tif", stack, ome=True, metadata=metadata)
    image = segtool.read_image(tmp_path / "a.tif", 2)
    assert np.array_equal(image, np.moveaxis(stack, axes.index("C"), -1)[1, 0])
    assert image.band_names == ("DAPI", "GFP")


def test_display_lut_does_not_replace_measurements(tmp_path):
    ramp = np.uint8(np.arange(256)[:, None] * [0, 1, 0.5])
    tifffile.imwrite(tmp_path / "a.tif", GRAY, imagej=True, colormap=make_colormap(ramp))
    assert np.array_equal(segtool.read_image(tmp_path / "a.tif"), GRAY)
    tifffile.imwrite(tmp_path / "a.tif", np.uint8(LABELS), imagej=True, colormap=make_colormap(COLORS))
    assert np.array_equal(segtool.read_image(tmp_path / "a.tif"), RGB)


PIXEL_SIZE_OPTIONS = {
    "imagej": {"imagej": True, "resolution": (4, 2), "metadata": {"unit": "micron"}},
    "ome": {"ome": True, "metadata": {"PhysicalSizeX": 0.25, "PhysicalSizeY": 500, "PhysicalSizeYUnit": "nm"}},
}


@pytest.mark.parametrize("name", PIXEL_SIZE_OPTIONS)
def test_pixel_size_is_written_to_summary_and_label_tiff(name, cli):
    tifffile.imwrite("a.tif", GRAY, **PIXEL_SIZE_OPTIONS[name])
    cli("meanshift", "a.tif", "-o", "x.png", "--label-format", "tiff")
    assert json.loads(Path("x.json").read_text())["pixel_size"] == {"x": 0.25, "y": 0.5, "unit": "µm"}
    with tifffile.TiffFile("x.labels.tif") as labels:
        assert labels.pages[0].resolution == (4, 2)
        assert labels.imagej_metadata["unit"] == "um"


@pytest.mark.parametrize("options", [{"resolutionunit": "inch"}, {"imagej": True, "metadata": {"unit": "inch"}}])
@pytest.mark.parametrize("dpi", [72, 300])
def test_print_resolution_is_not_pixel_size(dpi, options, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GRAY, resolution=(dpi, dpi), **options)
    assert segtool.read_image(tmp_path / "a.tif").pixel_size is None


def test_aperio_slide_is_scanned_and_read_as_one_frame(cli):
    os.mkdir("in")
    description = "Aperio Image Library v1\n60x40 |MPP = 0.499"
    write_pages(
        "in/a.svs", (RGB, {"description": description, "tile": (16, 16)}), (RGB[::4, ::4], {"description": description})
    )
    assert "note" not in cli("meanshift", "in").errors
    assert json.loads(Path("segmented/a.meanshift.json").read_text())["pixel_size"]["x"] == 0.499


def test_frame_all_segments_every_frame(cli):
    frames = [GRAY, GRAY[::-1], GRAY[:, ::-1]]
    write_pages("stack.tif", *((frame, {}) for frame in frames))
    cli("meanshift", "stack.tif", "--frame", "all")
    for index, frame in enumerate(frames):
        assert is_same_partition(load_array(f"segmented/stack.f00{index}.meanshift.labels.png"), frame)
    os.remove("segmented/stack.f001.meanshift.png")
    assert cli("meanshift", "stack.tif", "--frame", "all", "--resume").errors.count("already done") == 2
    assert "needs a directory" in cli("meanshift", "stack.tif", "--frame", "all", "-o", "x.png", status=2).errors
    save_image("truth/stack.png", GRAY)
    assert "no ground truth" in cli("evaluate", "segmented", "--truth", "truth", status=2).errors


def test_frame_all_error_names_frame(cli):
    write_pages("stack.tif", (np.float32(GRAY), {}), (np.full(GRAY.shape, np.nan, np.float32), {}))
    assert "frame 1: no valid pixel" in cli("meanshift", "stack.tif", "--frame", "all", status=1).errors


def test_camera_raw_is_rejected_despite_preview(tmp_path):
    path = write_pages(tmp_path / "a.nef", (RGB, {"subfiletype": 1, "subifds": 1}), (GRAY, {"photometric": "cfa"}))
    with pytest.raises(segtool.ImageError, match="raw file"):
        segtool.read_image(path)


def test_axes_option_applies_to_tiff_without_axes(cli):
    tifffile.imwrite("a.tif", np.uint8([GRAY * 0] * 4 + [GRAY]))
    assert "--axes cyx" in cli("meanshift", "a.tif", "-o", "x.png").errors
    assert "note" not in cli("meanshift", "a.tif", "--axes", "cyx", "-o", "x.png").errors
    assert is_same_partition(load_array("x.labels.png"), LABELS)


def test_imagej_slice_labels_are_not_band_names(tmp_path):
    metadata = {"axes": "ZYXS", "Labels": ["day1", "day2", "day3"]}
    tifffile.imwrite(tmp_path / "a.tif", np.stack([RGB] * 3), imagej=True, metadata=metadata)
    assert segtool.read_image(tmp_path / "a.tif").band_names == ()
    assert is_same_partition(segtool.mean_shift(tmp_path / "a.tif", bands="green").labels, LABELS)


def write_calibrated_tiff(path, pixels, function, coefficients, **metadata):
    metadata |= {"cf": function} | {f"c{index}": value for index, value in enumerate(coefficients)}
    tifffile.imwrite(path, pixels, imagej=True, metadata=metadata)
    return path


@pytest.mark.parametrize(
    ("function", "coefficients", "expected"),  # for the stored value 100
    [
        (0, (-32768, 1), -32668),
        (1, (1, 2, 3), 30201),
        (2, (1, 0, 0, 1e-4), 101),
        (3, (1, 0, 0, 0, 1e-6), 101),
        (4, (2, 0.01), 2 * math.e),
        (5, (3, 0.5), 30),
        (6, (2, 0.1), 2 * math.log(10)),
        (7, (10, 2, 50, 0), 2),
        (8, (90, 3, 2, 10), 300 / math.e),
        (9, (1, 2, 90), 1 + 2 * math.log(10)),
        (10, (20, 2, 7, 120), 14),
        (11, (2, 0.01, 5), 2 / math.e + 5),
        (12, (1, 3, 80, 20), 1 + 2 * math.exp(-0.5)),
        (13, (2, 0.01, 5), 7 - 2 / math.e),
        (20, (), 100),
        (21, (), math.log10(2.55)),
    ],
)
def test_imagej_calibration_gives_physical_values(function, coefficients, expected, tmp_path):
    image = segtool.read_image(write_calibrated_tiff(tmp_path / "a.tif", 0 * GRAY + 100, function, coefficients))
    assert image.to_physical_units(image.pixels[0, 0]) == pytest.approx([expected])


@pytest.mark.parametrize("zeroclip", [False, True])
def test_imagej_calibration_reaches_segment_means(zeroclip, cli):
    write_calibrated_tiff("a.tif", np.uint16(GRAY) + 32700, 0, (-32768, 1), zeroclip=zeroclip)
    cli("meanshift", "a.tif", "-o", "x.png")
    means = sorted(segment["mean"][0] for segment in json.loads(Path("x.json").read_text())["segments"])
    assert means[0] == (pytest.approx(0, abs=2) if zeroclip else -48)
    assert means[-2:] == [52, 102]


@pytest.mark.parametrize(("function", "coefficients"), [(22, ()), (7, (1, 2)), (0, ("a", "b"))])
def test_unusable_imagej_calibration_is_reported(function, coefficients, tmp_path):
    image = segtool.read_image(write_calibrated_tiff(tmp_path / "a.tif", GRAY, function, coefficients))
    assert np.array_equal(image, GRAY)
    assert f"cf={function}" in image.notices[0]


@pytest.mark.parametrize("microns", [42.3, 42.33, 84.7, 169.3, 264.6, 352.8])
@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_pixel_size_near_print_resolution_is_kept(kind, microns, tmp_path):
    metadata = {"unit": "um"} if kind == "imagej" else {"PhysicalSizeX": microns}
    tifffile.imwrite(tmp_path / "a.tif", GRAY, resolution=(1 / microns,) * 2, metadata=metadata, **{kind: True})
    assert segtool.read_image(tmp_path / "a.tif").pixel_size.x == pytest.approx(microns)


def test_print_resolution_converted_to_ome_is_discarded(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GRAY, ome=True, metadata={"PhysicalSizeX": 25400 / 72})
    assert segtool.read_image(tmp_path / "a.tif").pixel_size is None


@pytest.mark.parametrize(("meters", "expected"), [(1e-10, (1e-4, "µm")), (1e-6, (1e-6, "m")), (1e-40, None)])
def test_extreme_pixel_size_is_written_to_label_tiff(meters, expected, cli):
    metadata = {"PhysicalSizeX": meters, "PhysicalSizeXUnit": "m"}
    tifffile.imwrite("a.tif", GRAY, ome=True, metadata=metadata)
    cli("meanshift", "a.tif", "-o", "x.png", "--label-format", "tiff")
    assert json.loads(Path("x.json").read_text())["pixel_size"]["x"] == meters
    size = segtool.read_image("x.labels.tif").pixel_size
    assert (size and size[1:]) == (expected and pytest.approx(expected))


@pytest.fixture
def spectral_image(tmp_path):
    """Twelve bands, of which only the second and the last are not constant."""
    stack = np.zeros((12, *GRAY.shape), np.uint8)
    stack[1], stack[11] = GRAY, GRAY[::-1]
    names = ["0-5", "450-490", *(f"b{number}" for number in range(3, 13))]
    tifffile.imwrite(tmp_path / "a.tif", stack, ome=True, metadata={"axes": "CYX", "Channel": {"Name": names}})
    return tmp_path / "a.tif"


@pytest.mark.parametrize(
    ("bands", "expected"), [("450-490", LABELS), ("0-5,450-490", LABELS), ("1-3", LABELS), ("12-10", LABELS[::-1])]
)
def test_band_range_is_numbers_or_name(bands, expected, spectral_image):
    assert is_same_partition(segtool.mean_shift(spectral_image, bands=bands, show_bands="450-490").labels, expected)


def test_band_range_errors_name_the_cause(spectral_image):
    with pytest.raises(segtool.ImageError, match="no band 450-500"):
        segtool.mean_shift(spectral_image, bands="450-500")
    with pytest.raises(segtool.ImageError, match="one band or three, not 2"):
        segtool.mean_shift(spectral_image, show_bands="10-11")


def test_plain_text_ppm_keeps_16_bits(tmp_path):
    (tmp_path / "a.ppm").write_text("P3 2 1 65535\n1 2 3 # comment\n1000 40000 65535\n")
    assert segtool.read_image(tmp_path / "a.ppm").pixels.tolist() == [[[1, 2, 3], [1000, 40000, 65535]]]


def make_animation_writer(image_format, **options):
    def write(path, stack):
        first, *others = map(Image.fromarray, stack)
        first.save(path, image_format, save_all=True, append_images=others, **options)

    return write


def write_separate_series(path, stack):
    for frame in stack:
        tifffile.imwrite(path, frame, append=True)


STACK_WRITERS = {
    "plain": lambda path, stack: write_pages(path, *((frame, {}) for frame in stack)),
    "compressed": lambda path, stack: write_pages(path, *((frame, {"compression": "zlib"}) for frame in stack)),
    "shaped": tifffile.imwrite,
    "separate series": write_separate_series,
    "ome": partial(tifffile.imwrite, ome=True, metadata={"axes": "TYX"}),
    "imagej": partial(tifffile.imwrite, imagej=True, metadata={"axes": "TYX"}),
    "imagej with one page": partial(tifffile.imwrite, imagej=True, truncate=True, metadata={"axes": "TYX"}),
    "gif": make_animation_writer("GIF"),
    "apng": make_animation_writer("PNG"),
    "webp": make_animation_writer("WEBP", lossless=True),
    "npy": np.save,
}


class CountingFile(io.BytesIO):
    byte_count = 0

    def read(self, size=-1):
        content = super().read(size)
        self.byte_count += len(content)
        return content

    def readinto(self, buffer):
        size = super().readinto(buffer)
        self.byte_count += size
        return size


def count_read_operations(write_stack, path, frame_count):
    """Read each frame as a job of --frame all does. Return the numbers of function calls and of bytes read."""
    stack = np.random.default_rng(0).integers(0, 256, (frame_count, 24, 24), np.uint8)
    write_stack(path, stack)
    profiler = cProfile.Profile()
    byte_count = 0
    for index, expected in enumerate(stack):
        with CountingFile(path.read_bytes()) as file, use_stack_cache(file, str(path)):
            image = profiler.runcall(segtool.read_image, file, index, axes="zyx" if write_stack is np.save else None)
            assert np.array_equal(image.pixels[..., 0], expected)
            byte_count += file.byte_count
    return np.array([sum(entry.callcount for entry in profiler.getstats()), byte_count])


@pytest.mark.parametrize("kind", STACK_WRITERS)
def test_reading_all_frames_is_linear(kind, tmp_path, monkeypatch):
    monkeypatch.setattr("PIL.ImageFile.MAXBLOCK", 256)  # The default read-ahead would cover these whole files.
    write_stack = STACK_WRITERS[kind]
    count_read_operations(write_stack, tmp_path / "warm_up.npy", 5)  # Imports must not be counted.
    short_counts = count_read_operations(write_stack, tmp_path / "short.npy", 30)
    long_counts = count_read_operations(write_stack, tmp_path / "long.npy", 120)
    assert (long_counts / short_counts).max() < 4.5


def test_frame_all_indexes_tiff_once(tmp_path, monkeypatch):
    path = write_pages(tmp_path / "a.tif", *((GRAY + index, {}) for index in range(5)))
    config = JobConfig(MeanShiftOptions(), ("labels",), frame="all")
    jobs = plan_jobs([(str(path), "")], str(tmp_path / "out"), None, config)
    build_index = Mock(wraps=build_frame_index)
    monkeypatch.setattr("segtool.io.readers.tiff.build_frame_index", build_index)
    assert [run_job(job, config).status for job in jobs] == ["done"] * 5
    assert build_index.call_count == 1


@pytest.mark.parametrize("band_count", [1, 3])
def test_apng_frames_keep_16_bits(band_count, tmp_path):
    stack = np.random.default_rng(0).integers(0, 65536, (4, 8, 9, band_count), np.uint16)
    (tmp_path / "a.png").write_bytes(imagecodecs.apng_encode(stack.squeeze()))
    for index, expected in enumerate(stack):
        with open(tmp_path / "a.png", "rb") as file, use_stack_cache(file, str(tmp_path)):
            assert np.array_equal(segtool.read_image(file, index).pixels, expected)
