"""Georeferenced rasters and their sidecars. GDAL writes each raster, and is the reference for its content."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import rasterio
import tifffile
from helpers import COLORS, add_noise, is_same_partition, load_array, make_rectangle_labels, save_image
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from rasterio.transform import Affine
from scipy import ndimage

import segtool
from segtool.image.window import split_into_windows
from segtool.io.readers import gdal_sandbox
from segtool.io.readers.dispatch import read_windows
from segtool.io.readers.frame import ReadOptions

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

LABELS = make_rectangle_labels(80, 96)
RGB = COLORS[LABELS]
ELEVATION = np.float32([1000, 1010, 1020, 1030])[LABELS]
VALID = LABELS != 2
UTM = {"crs": "EPSG:32618", "transform": Affine(30, 0, 500_000, 0, -30, 4_100_000)}
FLOAT32_MIN = float(np.finfo(np.float32).min)
WORLD_FILE_TEXT = "30\n0\n0\n-30\n500015\n4099985\n"
ORIENTATION_TAG = 274
GDAL_METADATA_TAG = 42112
GDAL_NODATA_TAG = 42113


def write_raster(path, pixels, driver="GTiff", georeference=UTM, edit_dataset=lambda dataset: None, **options):
    bands = np.moveaxis(np.atleast_3d(pixels), 2, 0)
    count, height, width = bands.shape
    with rasterio.open(
        path, "w", driver, width, height, count, dtype=bands.dtype, **georeference, **options
    ) as dataset:
        dataset.write(bands)
        edit_dataset(dataset)
    return path


def read_summary(image_name):
    return json.loads(Path(f"segmented/{image_name}.meanshift.json").read_text())


def read_georeference(path):
    with rasterio.open(path) as dataset:
        points, points_crs = dataset.gcps
        control_points = [(point.row, point.col, point.x, point.y) for point in points]
        return (
            dataset.crs,
            dataset.transform,
            control_points,
            control_points and points_crs,
            dataset.rpcs and dataset.rpcs.to_dict(),
        )


def fill_masked_pixels(value):
    return np.where(VALID, ELEVATION, np.float32(value))


def make_nodata_writer(text, value):
    return lambda path: tifffile.imwrite(path, fill_masked_pixels(value), extratags=[(GDAL_NODATA_TAG, "s", 0, text)])


def write_raster_with_mask_sidecar(path):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        write_raster(path, RGB, edit_dataset=lambda dataset: dataset.write_mask(VALID))
    assert Path(f"{path}.msk").exists()


MASKED_FILE_WRITERS = {
    "rounded nodata": make_nodata_writer("-3.40282e+38", FLOAT32_MIN),
    "nodata as Windows spells NaN": make_nodata_writer("-1.#QNAN", np.nan),
    "lerc": lambda path: write_raster(path, fill_masked_pixels(np.nan), compress="lerc", nodata=np.nan),
    "lerc with alpha": lambda path: write_raster(path, np.dstack([RGB, VALID * np.uint8(255)]), compress="lerc"),
    "sparse": lambda path: write_raster(
        path,
        fill_masked_pixels(FLOAT32_MIN),
        nodata=FLOAT32_MIN,
        sparse_ok=True,
        tiled=True,
        blockxsize=16,
        blockysize=16,
    ),
    "internal mask": lambda path: write_raster(path, RGB, edit_dataset=lambda dataset: dataset.write_mask(VALID)),
    "mask sidecar": write_raster_with_mask_sidecar,
    "nodata in one band": lambda path: write_raster(path, np.dstack([ELEVATION, fill_masked_pixels(-9)]), nodata=-9),
}


@pytest.mark.parametrize("name", MASKED_FILE_WRITERS)
def test_gdal_masked_pixels_get_label_zero(name, tmp_path):
    MASKED_FILE_WRITERS[name](tmp_path / "a.tif")
    result = segtool.mean_shift(tmp_path / "a.tif")
    assert np.array_equal(result.labels > 0, VALID)
    assert is_same_partition(result.labels, LABELS)
    assert not result.notices


@pytest.mark.parametrize("georeference", [UTM, {}])
@pytest.mark.parametrize("options", [{"photometric": "minisblack"}, {"interleave": "band"}, {"photometric": "ycbcr"}])
def test_jpeg_compressed_tiff_preserves_colors(options, georeference, tmp_path):
    path = write_raster(tmp_path / "a.tif", RGB, georeference=georeference, compress="jpeg", **options)
    assert abs(segtool.read_image(path).pixels[8, 8] - COLORS[0].astype(int)).max() < 5


RPC_DENOMINATOR = [1.0] + [0.0] * 19
RPC_NUMERATOR = [0.0, 1.0] + [0.0] * 18
GEOREFERENCES = {
    "utm": UTM,
    "rotated": {"crs": "EPSG:32618", "transform": Affine(24, 18, 500_000, 18, -24, 4_100_000)},
    "degrees": {"crs": "EPSG:4326", "transform": Affine(0.001, 0, 10, 0, -0.001, 50)},
    "no crs": {"transform": UTM["transform"]},
    "accents": UTM
    | {"crs": rasterio.CRS.from_proj4("+proj=tmerc +lon_0=3.1").to_wkt().replace("unknown", "Réseau", 1)},
    "control points": {
        "crs": "EPSG:4326",
        "gcps": [GroundControlPoint(row, column, column / 90, -row / 90) for row in (0, 80) for column in (0, 96)],
    },
    "rpcs": {
        "rpcs": RPC(
            0,
            100,
            40,
            0.1,
            RPC_DENOMINATOR,
            RPC_NUMERATOR,
            40,
            40,
            -75,
            0.1,
            RPC_DENOMINATOR,
            RPC_NUMERATOR,
            48,
            48,
            0.5,
            0.5,
        )
    },
}


@pytest.mark.parametrize("name", GEOREFERENCES)
def test_output_tiffs_preserve_georeference(name, cli):
    write_raster("a.tif", ELEVATION, georeference=GEOREFERENCES[name])
    for _ in range(2):  # The second run must recognize the outputs of the first, and overwrite them.
        cli("meanshift", "a.tif", "-o", "out.tif", "--write", "color,labels")
    assert read_georeference("out.tif") == read_georeference("out.labels.tif") == read_georeference("a.tif")
    assert is_same_partition(tifffile.imread("out.labels.tif"), LABELS)
    assert sorted(os.listdir()) == [".segtool", "a.tif", "out.labels.tif", "out.tif"]


@pytest.mark.parametrize(
    ("image_name", "world_name"), [("a.tif", "a.tfw"), ("a.png", "a.pgw"), ("a.jpg", "a.wld"), ("A é.PNG", "A é.PGW")]
)
def test_world_file_georeferences_labels_and_invalidates_resume(image_name, world_name, cli):
    save_image(image_name, RGB)
    labels = f"segmented/{Path(image_name).stem}.meanshift.labels.tif"
    for text, west in ((WORLD_FILE_TEXT, 500_000), (WORLD_FILE_TEXT.replace("500015", "600015"), 600_000)):
        Path(world_name).write_text(text)
        assert "already done" not in cli("meanshift", image_name, "--resume").errors
        assert read_georeference(labels)[1] == Affine(30, 0, west, 0, -30, 4_100_000)
    assert "already done" in cli("meanshift", image_name, "--resume").errors


def test_statistics_sidecar_does_not_change_pixels(tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, RGB, extratags=[(ORIENTATION_TAG, "H", 1, 6)])
    expected = segtool.read_image(path)
    Path(f"{path}.aux.xml").write_text('<PAMDataset><Metadata><MDI key="A">1</MDI></Metadata></PAMDataset>')
    assert np.array_equal(segtool.read_image(path), expected)
    assert expected.pixels.shape == (96, 80, 3)


def test_jpeg_2000_preserves_bit_depth_and_georeference(cli):
    pixels_16_bit = RGB.astype(np.uint16) * 9 + 1
    os.mkdir("in")
    write_raster("in/a.jp2", pixels_16_bit, "JP2OpenJPEG", reversible=True, quality=100)
    assert np.array_equal(segtool.read_image("in/a.jp2"), pixels_16_bit)
    cli("meanshift", "in")
    assert read_georeference("segmented/a.meanshift.labels.tif") == read_georeference("in/a.jp2")


def test_standard_input_preserves_georeference(cli):
    cli("meanshift", "-", input=Path(write_raster("a.tif", ELEVATION)).read_bytes())
    assert read_georeference("segmented/stdin.meanshift.labels.tif") == read_georeference("a.tif")


def test_tiff_page_uses_own_georeference_and_nodata(tmp_path):
    path = write_raster(tmp_path / "a.tif", ELEVATION)
    second_georeference = UTM | {"transform": Affine(10, 0, 600_000, 0, -10, 4_000_000)}
    write_raster(path, ELEVATION, georeference=second_georeference, nodata=1020, append_subdataset=True)
    first, second = (segtool.read_image(path, frame) for frame in (0, 1))
    assert first.valid is None
    assert first.georeference.transform == UTM["transform"][:6]
    assert np.array_equal(second.valid, VALID)
    assert second.georeference.transform == second_georeference["transform"][:6]


def test_band_metadata_provides_physical_units_and_names(cli):
    def set_band_metadata(dataset):
        dataset.scales, dataset.offsets, dataset.descriptions = (0.5, 2), (-100, 0), ("height", "flat")

    write_raster("a.tif", np.dstack([ELEVATION, 0 * ELEVATION + 7]).astype(np.uint16), edit_dataset=set_band_metadata)
    cli("meanshift", "a.tif", "--bands", "Height")
    assert sorted(segment["mean"] for segment in read_summary("a")["segments"]) == [[400 + 5 * n, 14] for n in range(4)]
    assert "1 (height), 2 (flat)" in cli("meanshift", "a.tif", "--bands", "nir", status=1).errors


@pytest.mark.parametrize(
    ("georeference", "expected"),
    [
        (GEOREFERENCES["rotated"], (30, 30, "m")),
        (UTM | {"crs": "EPSG:2263"}, (30, 30, "ftUS")),
        (GEOREFERENCES["degrees"], None),
        (GEOREFERENCES["no crs"], None),
    ],
)
def test_pixel_size_requires_projected_crs(georeference, expected, tmp_path):
    assert (
        segtool.read_image(write_raster(tmp_path / "a.tif", ELEVATION, georeference=georeference)).pixel_size
        == expected
    )


def test_infrared_marked_as_alpha_is_used_as_band(tmp_path):
    infrared = add_noise(np.array([40, 90, 150, 200])[LABELS], 2)
    path = write_raster(tmp_path / "a.tif", np.dstack([0 * RGB + 90, infrared]), photometric="rgb", alpha="yes")
    result = segtool.mean_shift(path)
    assert is_same_partition(result.labels, LABELS)
    assert "alpha='opacity'" in result.notices[0]
    assert np.array_equal(segtool.read_image(path, alpha="opacity").opacity, infrared)


def test_feathered_alpha_is_used_as_opacity(cli):
    alpha = np.broadcast_to((20 * np.arange(96)).clip(0, 255).astype(np.uint8), LABELS.shape)
    write_raster("a.tif", np.dstack([RGB, alpha]), photometric="rgb", alpha="yes")
    cli("meanshift", "a.tif", "-o", "out.tif")
    assert np.array_equal(load_array("out.tif")[..., 3], alpha)


def make_vrt_xml(source):
    return (
        '<VRTDataset rasterXSize="96" rasterYSize="80"><Metadata><MDI key="INTERNAL_MASK_FLAGS_1">2</MDI></Metadata>'
        f'<VRTRasterBand dataType="Byte" band="1"><SimpleSource><SourceFilename>{source}</SourceFilename>'
        "</SimpleSource></VRTRasterBand></VRTDataset>"
    )


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize(
    ("name", "cause"),
    [("a.tif", "virtual raster"), ("a.tif.msk", "not a TIFF"), ("a.tif.aux.xml", "OVERVIEW_FILE"), ("a.tif.ovr", "")],
)
def test_sandbox_does_not_follow_file_references(name, cause, cli):
    os.mkfifo("other")  # Opening it would block until the test times out.
    other = os.path.abspath("other")
    overview_xml = (
        f'<PAMDataset><Metadata domain="OVERVIEWS"><MDI key="OVERVIEW_FILE">{other}</MDI></Metadata></PAMDataset>'
    )
    write_raster("a.tif", RGB)
    Path(name).write_text(overview_xml if name.endswith(".xml") else make_vrt_xml(other))
    assert cause in cli("meanshift", "a.tif", status=1 if cause else 0).errors


@pytest.mark.parametrize(("name", "driver"), [("a.tif", "GTiff"), ("a.jp2", "JP2OpenJPEG"), ("a.jpg", "JPEG")])
def test_cli_reports_truncated_raster_in_one_line(name, driver, cli):
    path = Path(write_raster(name, add_noise(RGB, 20), driver))
    path.write_bytes(path.read_bytes()[: int(0.8 * path.stat().st_size)])
    (line,) = cli("meanshift", name, status=1).errors.splitlines()
    assert "truncated" in line
    assert "vsi" not in line


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_image_without_georeference_does_not_import_rasterio(name, tmp_path):
    path = save_image(tmp_path / name)
    program = f"import segtool, sys; segtool.mean_shift({str(path)!r}); print('rasterio' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"


def test_corrupt_sidecar_is_reported_by_name(tmp_path):
    path = save_image(tmp_path / "a.png", RGB)
    (tmp_path / "a.pgw").write_text(WORLD_FILE_TEXT, encoding="utf-8-sig")
    assert segtool.read_image(path).georeference.transform == UTM["transform"][:6]
    (tmp_path / "a.pgw").write_text(WORLD_FILE_TEXT[:8])
    assert "a.pgw" in segtool.read_image(path).notices[0]
    (tmp_path / "a.png.msk").write_bytes(b"II*\0 and no more")
    with pytest.raises(segtool.ImageError, match="msk"):
        segtool.read_image(path)


@pytest.mark.parametrize(
    ("image_name", "world_name"), [("UPPER.TIF", "upper.tfw"), ("a.png", "A.PGW"), ("Map.jpg", "mAP.Wld")]
)
def test_sidecar_names_ignore_letter_case(image_name, world_name, tmp_path):
    (tmp_path / world_name).write_text(WORLD_FILE_TEXT)
    assert segtool.read_image(save_image(tmp_path / image_name, RGB)).georeference.transform == UTM["transform"][:6]


def test_sidecar_is_found_in_directory_too_large_to_list(tmp_path, monkeypatch):
    monkeypatch.setattr("segtool.io.readers.sidecars._MAX_DIRECTORY_ENTRIES", 1)
    (tmp_path / "upper.tfw").write_text(WORLD_FILE_TEXT)
    assert segtool.read_image(save_image(tmp_path / "UPPER.TIF", RGB)).georeference.transform == UTM["transform"][:6]


def test_sidecar_of_image_with_other_letter_case_is_ignored(tmp_path):
    path = save_image(tmp_path / "a.png", RGB)
    if (tmp_path / "A.png").exists():
        pytest.skip("needs a case-sensitive file system")
    save_image(tmp_path / "A.png", RGB)
    (tmp_path / "A.pgw").write_text(WORLD_FILE_TEXT)
    assert segtool.read_image(path).georeference is None


def test_world_file_applies_to_every_page_of_equal_size(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for pixels in (ELEVATION, ELEVATION + 1, ELEVATION[::2]):
            file.write(pixels, metadata=None)
    (tmp_path / "a.tfw").write_text(WORLD_FILE_TEXT)
    assert segtool.read_image(tmp_path / "a.tif", 1).georeference.transform == UTM["transform"][:6]
    assert segtool.read_image(tmp_path / "a.tif", 2).georeference is None


JPEG_DEFECTS = {
    "padding before the scan": lambda content: content.replace(b"\xff\xda", b"\0\0\0\xff\xda", 1),
    "padding before the end": lambda content: content[:-2] + bytes(range(1, 40)) + content[-2:],
    "unknown JFIF version": lambda content: content.replace(b"JFIF\0\x01", b"JFIF\0\x03", 1),
}


@pytest.mark.parametrize("defect", JPEG_DEFECTS)
def test_jpeg_with_world_file_tolerates_warnings_but_not_truncation(defect, tmp_path):
    path = save_image(tmp_path / "a.jpg", add_noise(RGB, 20))
    (tmp_path / "a.jgw").write_text(WORLD_FILE_TEXT)
    expected = segtool.read_image(path)
    path.write_bytes(JPEG_DEFECTS[defect](path.read_bytes()))
    image = segtool.read_image(path)
    assert np.array_equal(image, expected)
    assert image.georeference.transform == UTM["transform"][:6]
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(segtool.ImageError, match="truncated"):
        segtool.read_image(path)


def write_band_sidecar(path, band_xml, encoding="utf-8"):
    text = f'<PAMDataset><PAMRasterBand band="1">{band_xml}</PAMRasterBand></PAMDataset>'
    Path(f"{path}.aux.xml").write_text(text, encoding=encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1"])
def test_sidecar_band_name_is_decoded(encoding, tmp_path):
    path = write_raster(tmp_path / "a.tif", ELEVATION)
    write_band_sidecar(path, "<Description>Höhe</Description>", encoding)
    assert segtool.read_image(path).band_names == ("Höhe",)


COLOR_TABLE = '<ColorTable><Entry c1="255" c2="0" c3="0" c4="255"/></ColorTable>'


@pytest.mark.parametrize(
    ("dtype", "table"), [("float32", COLOR_TABLE), ("float64", COLOR_TABLE), ("int32", COLOR_TABLE), ("uint16", "")]
)
def test_unusable_color_table_keeps_values(dtype, table, tmp_path):
    path = write_raster(tmp_path / "a.tif", ELEVATION.astype(dtype))
    write_band_sidecar(path, f"<ColorInterp>Palette</ColorInterp>{table}")
    assert np.array_equal(segtool.read_image(path), ELEVATION)


def forbid_symlinks(monkeypatch):
    def raise_permission_error(*_):
        raise PermissionError("a required privilege is not held")

    monkeypatch.setattr(os, "symlink", raise_permission_error)


@pytest.mark.parametrize("source", ["path", "stream"])
def test_raster_is_not_copied_without_symlink_permission(source, tmp_path, monkeypatch):
    path = write_raster(tmp_path / "a&é.tif", ELEVATION)
    temporary_directory = tmp_path / "temporary"
    temporary_directory.mkdir()
    temporary_sizes = []
    open_dataset = rasterio.open

    def measure_and_open(*arguments, **options):
        temporary_sizes.append(sum(file.stat().st_size for file in temporary_directory.rglob("*") if file.is_file()))
        return open_dataset(*arguments, **options)

    forbid_symlinks(monkeypatch)
    monkeypatch.setattr("tempfile.tempdir", str(temporary_directory))
    monkeypatch.setattr(rasterio, "open", measure_and_open)
    assert np.array_equal(segtool.read_image(path if source == "path" else io.BytesIO(path.read_bytes())), ELEVATION)
    assert max(temporary_sizes) < path.stat().st_size / 10


@pytest.mark.parametrize(("name", "driver"), [("a.tif", "GTiff"), ("a.png", "PNG"), ("a.jp2", "JP2OpenJPEG")])
def test_sidecars_are_read_without_symlink_permission(name, driver, tmp_path, monkeypatch):
    path = write_raster(tmp_path / name, RGB, driver, georeference={})
    (tmp_path / "a.wld").write_text(WORLD_FILE_TEXT)
    write_raster_with_mask_sidecar(tmp_path / "masked.tif")
    os.rename(tmp_path / "masked.tif.msk", f"{path}.msk")
    write_band_sidecar(path, "<Description>first</Description>")
    forbid_symlinks(monkeypatch)
    image = segtool.read_image(path)
    assert image.georeference.transform == UTM["transform"][:6]
    assert np.array_equal(image.valid, VALID)
    assert image.band_names[0] == "first"


def test_unlisted_sidecar_is_not_read_without_symlink_permission(tmp_path, monkeypatch):
    path = write_raster(tmp_path / "a.tif", RGB)
    write_raster(f"{path}.ovr", RGB[::2, ::2])
    forbid_symlinks(monkeypatch)
    with open(path, "rb") as file, gdal_sandbox.open_dataset(gdal_sandbox.RasterSource(file, "GTiff")) as dataset:
        assert dataset.overviews(1) == []


def make_collared_image(nodata, colors=COLORS):
    """Return a rotated rectangle of four noisy colors in a collar of `nodata`, and its mask."""
    y, x = np.indices((200, 240))
    inside = (abs(0.96 * (x - 120) + 0.28 * (y - 100)) < 90) & (abs(0.96 * (y - 100) - 0.28 * (x - 120)) < 65)
    return np.where(inside[..., None], add_noise(colors[make_rectangle_labels(200, 240)], 3), np.uint8(nodata)), inside


COLLAR_CODECS = {
    "ycbcr": {"compress": "jpeg", "photometric": "ycbcr"},
    "low quality": {"compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 40},
    "rgb": {"compress": "jpeg", "jpeg_quality": 90},
    "webp": {"compress": "webp"},
    "jpeg with sidecar": {"driver": "JPEG"},
}


@pytest.mark.parametrize("nodata", [0, 255])
@pytest.mark.parametrize("codec", COLLAR_CODECS)
def test_ringing_in_nodata_collar_is_masked(codec, nodata, tmp_path):
    pixels, inside = make_collared_image(nodata)
    valid = segtool.read_image(write_raster(tmp_path / "a.img", pixels, nodata=nodata, **COLLAR_CODECS[codec])).valid
    assert valid[inside].mean() > 0.99
    assert not valid[~ndimage.binary_dilation(inside, iterations=3)].any()


def test_dark_water_beside_jpeg_collar_stays_valid(tmp_path):
    pixels, inside = make_collared_image(0, np.uint8([(14, 20, 26)] * 2 + [(90, 120, 70)] * 2))
    valid = segtool.read_image(write_raster(tmp_path / "a.tif", pixels, nodata=0, **COLLAR_CODECS["ycbcr"])).valid
    assert valid[inside].mean() > 0.99


def test_lossless_collar_is_exact(tmp_path):
    pixels, inside = make_collared_image(0)
    pixels[inside & ~ndimage.binary_erosion(inside)] = 1
    assert np.array_equal(segtool.read_image(write_raster(tmp_path / "a.tif", pixels, nodata=0)).valid, inside)


def test_jpeg_collar_is_equal_when_read_by_windows(tmp_path, monkeypatch):
    path = write_raster(tmp_path / "a.tif", make_collared_image(0)[0], nodata=0, **COLLAR_CODECS["ycbcr"])
    monkeypatch.setattr(
        "segtool.io.readers.gdal.list_read_windows", lambda header, _: split_into_windows(header[:2], (48, 48))
    )
    valid = np.zeros((200, 240), bool)
    for window, (image, _) in read_windows(path, ReadOptions(), str(tmp_path)):
        valid[window.slices] = True if image.valid is None else image.valid
    assert np.array_equal(valid, segtool.read_image(path).valid)


def test_nodata_option_masks_ringing_in_jpeg(tmp_path):
    pixels, inside = make_collared_image(0)
    labels = segtool.mean_shift(save_image(tmp_path / "a.jpg", pixels), nodata=0).labels
    assert (labels[inside] > 0).mean() > 0.99
    assert not labels[~ndimage.binary_dilation(inside, iterations=3)].any()


@pytest.mark.parametrize("name", ["a.gif", "a.png"])
def test_world_file_applies_to_every_frame_of_animation(name, tmp_path):
    save_image(tmp_path / name, RGB, save_all=True, append_images=[Image.fromarray(RGB[::-1])])
    (tmp_path / "a.wld").write_text(WORLD_FILE_TEXT)
    image = segtool.read_image(tmp_path / name, 1)
    assert np.array_equal(image, RGB[::-1])
    assert image.georeference.transform == UTM["transform"][:6]


def test_latin_1_band_name_in_tiff_is_not_corruption(tmp_path):
    xml = '<GDALMetadata><Item name="DESCRIPTION" sample="0" role="description">Höhe</Item></GDALMetadata>'
    tifffile.imwrite(tmp_path / "a.tif", ELEVATION, extratags=[(GDAL_METADATA_TAG, "s", 0, xml.encode("latin-1"))])
    assert np.array_equal(segtool.read_image(tmp_path / "a.tif"), ELEVATION)


def test_mask_sidecar_does_not_change_colors_of_photograph(tmp_path):
    path = save_image(tmp_path / "a.png", RGB, icc_profile=imagecodecs.cms_profile("adobergb"))
    expected = segtool.read_image(path).pixels
    assert not np.array_equal(expected, RGB)
    write_raster_with_mask_sidecar(tmp_path / "masked.tif")
    os.rename(tmp_path / "masked.tif.msk", f"{path}.msk")
    assert np.array_equal(segtool.read_image(path).pixels, expected)
