"""Reading each image format. Every file is generated here, from four known rectangles."""

import io
import struct
import sys
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from helpers import COLORS, is_same_partition, load_array, make_rectangle_labels, save_image
from PIL import ExifTags, Image, ImageCms, ImageOps

import segtool

LABELS = make_rectangle_labels()
RGB = COLORS[LABELS]
GRAY = np.uint8([20, 90, 160, 230])[LABELS]
GRAY_SCANLINES = np.pad(GRAY, ((0, 0), (1, 0))).tobytes()  # Each scanline starts with filter type 0.
GRAY_12_BIT = np.uint16([301, 1502, 2703, 3999])[LABELS]
RGB_12_BIT = RGB.astype(np.uint16) * 15 + 7
BANDS = np.dstack([np.full((40, 60, 4), 500, np.uint16), GRAY_12_BIT])
VALID = LABELS != 2
ALPHA = np.uint8(255) * VALID
ORIENTATION_TAG = 274
GDAL_NODATA_TAG = 42113


def make_tiff_writer(array, **options):
    return lambda path: tifffile.imwrite(path, array, **options)


def make_pillow_writer(array, image_format, mode=None, **options):
    image = Image.fromarray(array)
    return lambda path: (image.quantize() if mode == "P" else image).save(path, image_format, **options)


def make_bytes_writer(content):
    return lambda path: path.write_bytes(content)


def make_npy_writer(array):
    def write_file(path):
        with path.open("wb") as file:
            np.save(file, array)

    return write_file


def encode_gray_png(width, height, bit_depth, scanlines=b"", *chunks):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, bit_depth, 0, 0, 0, 0)
    all_chunks = (header, *chunks, b"IDAT" + zlib.compress(scanlines), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in all_chunks
    )


def write_masked_tiff(path):
    with tifffile.TiffWriter(path) as file:
        file.write(RGB, metadata=None)
        file.write(VALID, photometric="mask", subfiletype=4, metadata=None)
        file.write(RGB[::2, ::2], subfiletype=1, metadata=None)


OPAQUE_CASES = {
    "png": (make_pillow_writer(RGB, "PNG"), RGB),
    "palette png": (make_pillow_writer(RGB, "PNG", "P"), RGB),
    "gif": (make_pillow_writer(RGB, "GIF"), RGB),
    "bmp": (make_pillow_writer(RGB, "BMP"), RGB),
    "webp": (make_pillow_writer(RGB, "WEBP", lossless=True), RGB),
    "ppm": (make_pillow_writer(RGB, "PPM"), RGB),
    "12-bit ppm": (make_bytes_writer(b"P6 60 40 4095\n" + RGB_12_BIT.astype(">u2").tobytes()), RGB_12_BIT),
    "16-bit pgm": (make_pillow_writer(GRAY_12_BIT, "PPM"), GRAY_12_BIT),
    "pfm": (make_pillow_writer(GRAY_12_BIT / np.float32(7), "PPM"), GRAY_12_BIT / np.float32(7)),
    "16-bit gray png": (make_pillow_writer(GRAY_12_BIT, "PNG"), GRAY_12_BIT),
    "16-bit color png": (make_bytes_writer(imagecodecs.png_encode(RGB_12_BIT)), RGB_12_BIT),
    "12-bit avif": (
        make_bytes_writer(imagecodecs.avif_encode(RGB_12_BIT, 100, bitspersample=12, speed=10)),
        RGB_12_BIT,
    ),
    "planar tiff": (
        make_tiff_writer(RGB_12_BIT.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"),
        RGB_12_BIT,
    ),
    "big-endian signed tiff": (
        make_tiff_writer(GRAY_12_BIT.astype(np.int16) - 2000, byteorder=">", compression="zlib"),
        GRAY_12_BIT - 2000.0,
    ),
    "double tiff": (make_tiff_writer(GRAY_12_BIT * 1e-9, compression="zstd", bigtiff=True), GRAY_12_BIT * 1e-9),
    "32-bit tiff": (make_tiff_writer(GRAY_12_BIT * np.uint32(99_999), tile=(16, 16)), GRAY_12_BIT * 99_999.0),
    "palette tiff": (make_pillow_writer(RGB, "TIFF", "P", compression="tiff_lzw"), RGB),
    "five bands": (make_tiff_writer(BANDS, photometric="minisblack", planarconfig="contig"), BANDS),
    "five planes": (
        make_tiff_writer(BANDS.transpose(2, 0, 1), photometric="minisblack", planarconfig="separate"),
        BANDS,
    ),
    "five bands without axes": (make_tiff_writer(BANDS), BANDS),
    "ome channels": (make_tiff_writer(BANDS.transpose(2, 0, 1), ome=True, metadata={"axes": "CYX"}), BANDS),
    "near infrared": (
        make_tiff_writer(np.dstack([0 * RGB, GRAY]), photometric="rgb", extrasamples=[0]),
        np.dstack([0 * RGB, GRAY]),
    ),
    "premultiplied": (
        make_tiff_writer(np.dstack([GRAY // 5, 0 * GRAY + 51]), extrasamples=[1], planarconfig="contig"),
        GRAY,
    ),
    "npy": (make_npy_writer(np.asfortranarray(RGB_12_BIT.astype(">f4"))), RGB_12_BIT),
    "color pfm": (make_bytes_writer(b"PF\n60 40\n-1.0\n" + (RGB[::-1] / 256).astype("<f4").tobytes()), RGB / 256),
    "big-endian pfm": (make_bytes_writer(b"PF\n60 40\n1\n" + (RGB[::-1] / 256).astype(">f4").tobytes()), RGB / 256),
    "jpeg 2000": (make_pillow_writer(RGB, "JPEG2000"), RGB),
    "large xmp": (
        make_bytes_writer(
            encode_gray_png(60, 40, 8, GRAY_SCANLINES, b"iTXtXML\0\1\0\0\0" + zlib.compress(bytes(1 << 22)))
        ),
        GRAY,
    ),
    "large comment": (
        make_bytes_writer(encode_gray_png(60, 40, 8, GRAY_SCANLINES, b"zTXtNote\0\0" + zlib.compress(bytes(1 << 22)))),
        GRAY,
    ),
    "corrupt exif": (make_bytes_writer(encode_gray_png(60, 40, 8, GRAY_SCANLINES, b"eXIfgarbage, all of it")), GRAY),
}
MASKED_FILE_WRITERS = {
    "alpha png": make_pillow_writer(np.dstack([RGB, ALPHA]), "PNG"),
    "alpha webp": make_pillow_writer(np.dstack([RGB, ALPHA]), "WEBP", lossless=True),
    "alpha tiff": make_pillow_writer(np.dstack([RGB, ALPHA]), "TIFF"),
    "color key": make_pillow_writer(RGB, "PNG", transparency=tuple(COLORS[2].tolist())),
    "16-bit key": make_pillow_writer(GRAY_12_BIT, "PNG", transparency=2703),
    "4-bit key": make_bytes_writer(
        encode_gray_png(60, 40, 4, np.pad(np.uint8(LABELS[:, ::2] * 85), ((0, 0), (1, 0))).tobytes(), b"tRNS\0\x0a")
    ),
    "gif": make_pillow_writer(GRAY, "GIF", transparency=160, optimize=False),
    "nan": make_tiff_writer(np.where(VALID, GRAY_12_BIT, np.nan).astype(np.float32)),
    "infinity": make_npy_writer(np.where(VALID, GRAY_12_BIT, -np.inf)),
    "nodata": make_tiff_writer(
        np.where(VALID, GRAY_12_BIT, -3.4e38).astype(np.float32), extratags=[(GDAL_NODATA_TAG, "s", 0, "-3.4e+38")]
    ),
    "zero nodata": make_tiff_writer(
        (RGB - np.uint8(40)) * VALID[..., None], extratags=[(GDAL_NODATA_TAG, "s", 0, "0")]
    ),
    "mask page": write_masked_tiff,
}


@pytest.fixture
def path(tmp_path):
    """A path whose extension does not match the content that the tests write to it."""
    return tmp_path / "misleading.jpg"


@pytest.mark.parametrize("name", OPAQUE_CASES)
def test_read_image_preserves_stored_values(name, path):
    write_file, expected = OPAQUE_CASES[name]
    write_file(path)
    image = segtool.read_image(path)
    assert np.array_equal(image, expected)
    assert image.valid is None
    assert not image.notices
    assert is_same_partition(segtool.mean_shift(image).labels, LABELS)


@pytest.mark.parametrize("name", MASKED_FILE_WRITERS)
def test_masked_pixels_get_label_zero(name, path):
    MASKED_FILE_WRITERS[name](path)
    result = segtool.mean_shift(path)
    assert np.array_equal(result.labels > 0, VALID)
    assert is_same_partition(result.labels, LABELS)
    assert not result.notices


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["PNG", "JPEG", "WEBP", "AVIF", "TIFF"])
def test_read_image_applies_orientation(name, orientation, path):
    image = Image.fromarray(RGB)
    image.getexif()[ORIENTATION_TAG] = orientation
    expected = np.asarray(ImageOps.exif_transpose(image))
    if name == "TIFF":
        tifffile.imwrite(path, RGB, extratags=[(ORIENTATION_TAG, "H", 1, orientation)])
    else:
        image.save(path, name, exif=image.getexif())
    assert abs(segtool.read_image(path).pixels - expected.astype(int)).mean() < 6


def test_miniswhite_tiff_displays_lowest_value_as_lightest(path):
    make_tiff_writer(GRAY_12_BIT, photometric="miniswhite")(path)
    lightest = max(segtool.mean_shift(path).segments, key=lambda segment: segment.color)
    assert lightest.mean == [301]


@pytest.mark.parametrize("is_16_bit", [False, True])
def test_read_image_applies_color_profile(is_16_bit, path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped_profile = profile.replace(b"rXYZ", b"????").replace(b"gXYZ", b"rXYZ").replace(b"????", b"gXYZ")
    if is_16_bit:
        tifffile.imwrite(path, RGB * np.uint16(257), iccprofile=swapped_profile)
    else:
        Image.fromarray(RGB).save(path, "PNG", icc_profile=swapped_profile)
    assert abs(segtool.read_image(path).pixels / (257 if is_16_bit else 1) - RGB[..., [1, 0, 2]]).max() <= 1


@pytest.mark.parametrize("name", ["tiff", "avif"])
def test_color_profile_is_applied_at_file_bit_depth(name, path, monkeypatch):
    def open_with_profile(file):
        image = Image.open(file)
        image.info["icc_profile"] = profile
        return image

    profile = imagecodecs.cms_profile("adobergb")
    make_pillow_writer(RGB, "PNG", icc_profile=profile)(path)
    expected = segtool.read_image(path).pixels
    pixels_12_bit = np.rint(RGB * (4095 / 255)).astype(np.uint16)
    if name == "tiff":
        make_tiff_writer(pixels_12_bit, bitspersample=12, iccprofile=profile)(path)
    else:
        make_bytes_writer(imagecodecs.avif_encode(pixels_12_bit, 100, bitspersample=12, speed=10))(path)
        # No available encoder writes a 12-bit AVIF with a profile.
        monkeypatch.setattr("segtool.io.readers.pillow._open_without_size_limit", open_with_profile)
    assert abs(segtool.read_image(path).pixels * (255 / 4095) - expected).mean() < 1.5


@pytest.mark.parametrize(("mode", "name"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("LAB", "TIFF"), ("YCbCr", "TIFF")])
def test_read_image_converts_color_model_to_rgb(mode, name, path):
    Image.fromarray(RGB).convert(mode).save(path, name)
    assert abs(segtool.read_image(path).pixels - RGB.astype(int)).mean() < 3


def test_heic_reader_requires_optional_dependency(path, monkeypatch):
    pillow_heif.from_pillow(Image.fromarray(RGB)).save(path, quality=-1, chroma=444)
    assert abs(segtool.read_image(path).pixels - RGB.astype(int)).max() < 3
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(segtool.ImageError, match="pip install"):
        segtool.read_image(path)


@pytest.mark.parametrize("name", ["GIF", "PNG", "TIFF", "MPO", "hyperstack"])
def test_read_image_selects_frame(name, path):
    frames = [np.dstack([GRAY + np.uint8(9 * index)] * 3) for index in range(3)]
    if name == "hyperstack":
        make_tiff_writer(np.array(frames).transpose(0, 3, 1, 2), imagej=True, metadata={"axes": "ZCYX"})(path)
    else:
        make_pillow_writer(frames[0], name, save_all=True, append_images=list(map(Image.fromarray, frames[1:])))(path)
    assert any("choose another" in notice for notice in segtool.read_image(path).notices) == (name != "MPO")
    for index in (None, 2):
        assert abs(segtool.read_image(path, index).pixels - frames[index or 0].astype(int)).mean() < 2
    with pytest.raises(segtool.ImageError, match="frame=3"):
        segtool.read_image(path, 3)


@pytest.mark.parametrize("name", [*OPAQUE_CASES, "jpeg"])
def test_read_image_rejects_truncated_file(name, path):
    write_file = make_pillow_writer(RGB, "JPEG") if name == "jpeg" else OPAQUE_CASES[name][0]
    write_file(path)
    path.write_bytes(path.read_bytes()[: int(0.7 * path.stat().st_size)])
    with pytest.raises(segtool.ImageError):
        segtool.read_image(path)


@pytest.mark.parametrize(
    ("write_file", "cause"),
    [
        (make_bytes_writer(b""), "empty"),
        (make_bytes_writer(b"not an image"), "not an image"),
        (
            make_bytes_writer(b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n"),
            "PostScript, which segtool does not read",
        ),
        (make_pillow_writer(RGB, "PDF"), "a PDF, which"),
        (make_bytes_writer(imagecodecs.jpegxl_encode(RGB)), "JPEG XL, which"),
        (make_bytes_writer(imagecodecs.jpeg8_encode(GRAY_12_BIT, bitspersample=12)), "12-bit JPEG, which"),
        (make_tiff_writer(GRAY_12_BIT * 1j), "complex values, which"),
        (make_bytes_writer(encode_gray_png(50_000, 50_000, 8)), "400 megapixels"),
        (make_npy_writer(np.zeros((20, 20, 1025), bool)), "1025 bands"),
        (make_npy_writer(np.array([[{}]])), "object"),
        (make_npy_writer(np.zeros((0, 4))), "empty"),
        (make_npy_writer(np.full((4, 4), np.nan)), "no valid pixel"),
    ],
)
def test_cli_reports_invalid_file_in_one_line(write_file, cause, path, cli):
    write_file(path)
    (line,) = cli("meanshift", path, status=1).errors.splitlines()
    assert path.name in line
    assert cause in line
    assert not Path("segmented").exists()


def test_mask_option_masks_pixels_and_checks_size(cli):
    save_image("a.png")
    save_image("mask.png", VALID)
    save_image("mask.jpg", ALPHA)
    save_image("small.png", ALPHA[1:])
    for mask in ("mask.png", "mask.jpg"):
        cli("ncut", "a.png", "--mask", mask, "-o", "out.png")
        assert np.array_equal(load_array("out.labels.png") > 0, VALID)
        assert np.array_equal(load_array("out.png")[..., 3], ALPHA)
    (line,) = cli("ncut", "a.png", "--mask", "small.png", status=1).errors.splitlines()
    assert "small.png" in line
    assert "60x39" in line
    assert "60x40" in line


def test_outputs_omit_exif_location(cli):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] = (51.0, 30.0, 0.0)
    save_image("a.jpg", exif=exif)
    assert Image.open("a.jpg").getexif().get_ifd(ExifTags.IFD.GPSInfo)
    cli("meanshift", "a.jpg", "-o", "out.jpg", "--write", "color,overlay")
    assert not Image.open("out.jpg").getexif()
    assert not Image.open("out.overlay.png").getexif()


def test_reader_bug_is_not_reported_as_corrupt_file(path, monkeypatch):
    monkeypatch.setattr("segtool.io.readers.pillow.assemble_image", lambda pixels, *_, **__: np.moveaxis(pixels, 7, 0))
    make_pillow_writer(RGB, "PNG")(path)
    with pytest.raises(np.exceptions.AxisError):
        segtool.read_image(path)


@pytest.mark.parametrize("name", ["planar tiff", "palette tiff", "premultiplied", "16-bit color png", "12-bit ppm"])
@pytest.mark.filterwarnings("ignore")
def test_corrupt_header_raises_only_image_error(name, path):
    OPAQUE_CASES[name][0](path)
    content = path.read_bytes()
    rejected_count = 0
    for offset in range(200):
        for value in (0, 1, 2):
            try:
                segtool.read_image(io.BytesIO(content[:offset] + bytes([value]) + content[offset + 1 :]))
            except segtool.ImageError:
                rejected_count += 1
    assert rejected_count


def test_heic_pixels_own_their_memory(path):
    pillow_heif.from_pillow(Image.fromarray(RGB)).save(path, quality=-1, chroma=444)
    owner = segtool.read_image(path).pixels
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    assert owner.flags.owndata
