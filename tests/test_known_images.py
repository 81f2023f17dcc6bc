"""Images with a known segmentation, under default settings."""

import numpy as np
import pytest
from helpers import (
    COLORS,
    SAMPLES,
    VARIANTS,
    add_noise,
    compute_best_iou,
    get_internal_result,
    is_same_partition,
    load_sample,
    make_rectangle_labels,
    render_output,
)
from PIL import Image
from scipy import ndimage

import segtool
from segtool.measurement.metrics import score_regions

both_methods = pytest.mark.parametrize("method", ["meanshift", "ncut"])
every_variant = pytest.mark.parametrize(("method", "options"), VARIANTS, ids=str)


def make_disk_labels(shape, radii, pitch):
    y, x = np.indices(shape)
    grid_index = y // pitch * (shape[1] // pitch) + x // pitch
    inside = np.hypot(y % pitch - pitch / 2, x % pitch - pitch / 2) < np.resize(radii, grid_index.max() + 1)[grid_index]
    return (grid_index + 1) * inside


@every_variant
def test_segment_preserves_uniform_colors(method, options):
    image = COLORS[make_rectangle_labels(20, 30)]
    result = segtool.segment(image, method, **options)
    assert is_same_partition(result.labels, make_rectangle_labels(20, 30))
    assert np.array_equal(render_output("color", result), image)


@both_methods
def test_segment_separates_low_contrast_and_diagonal_regions(method):
    low_contrast = np.int16([1, -1000, 3000, 100])[make_rectangle_labels()]
    assert is_same_partition(segtool.segment(low_contrast, method).labels, make_rectangle_labels())
    assert segtool.segment(0 * low_contrast, method, mask=make_rectangle_labels() % 3 == 0).segment_count == 2


@every_variant
def test_segment_uses_last_of_five_bands(method, options):
    image = np.full((16, 20, 5), 900, np.uint16)
    image[:, 8:, 4] = 2500
    assert is_same_partition(segtool.segment(image, method, **options).labels, image[..., 4])


@every_variant
def test_segment_ignores_masked_values(method, options):
    image, valid = add_noise(COLORS[make_rectangle_labels(20, 30)], 6) / 300, np.ones((20, 30), bool)
    valid[:5, :7] = False
    results = []
    for fill_value in (np.nan, 0, 1e9):
        image[~valid] = fill_value
        results.append(segtool.segment(image, method, mask=valid, **options))
    for result in results:
        assert np.array_equal(result.labels, results[0].labels)
        assert result.segments == results[0].segments
        assert get_internal_result(result).scaling == get_internal_result(results[0]).scaling
    assert not np.asarray(render_output("color", results[0]))[~valid, 3].any()


@every_variant
@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (1, 3), (8, 8)])
def test_segment_keeps_constant_image_whole(method, options, shape):
    if options.get("graph") == "full":  # its spatial term would split even a uniform image
        options = options | {"sigma_space": 1000}
    assert segtool.segment(np.full(shape, 77, np.uint8), method, **options).segment_count == 1


@pytest.mark.parametrize("method", ["meanshift", "ncut", "felzenszwalb"])
def test_min_size_keeps_isolated_component(method):
    valid = np.zeros((20, 20), bool)
    valid[1, 1:3] = valid[8:, 8:] = True
    result = segtool.segment(np.full((20, 20), 90, np.uint8), method, mask=valid, min_size=10)
    assert [segment.pixels for segment in result.segments] == [144, 2]


@pytest.mark.parametrize("options", [{}, {"no_merge": True}, {"exact": True}, {"features": "color"}], ids=str)
def test_min_size_is_inclusive(options):
    image = np.full((30, 30), 40, np.uint8)
    image[10:13, 10:13] = 220
    assert [segtool.mean_shift(image, min_size=size, **options).segment_count for size in (9, 10)] == [2, 1]


@pytest.mark.parametrize(
    ("colors", "sigma"),
    [([170], 12), ([110], 5), ([20, 150, 250], 3), (COLORS, 15), ([(185, 185, 185)], 14)],
    ids=str,
)
@pytest.mark.parametrize("scene", ["auto", "photo"])
def test_mean_shift_preserves_many_small_objects(colors, sigma, scene):
    truth = make_disk_labels((320, 480), [4, 6, 9, 13, 5], 40)
    palette = np.resize(np.asarray(colors).reshape(len(colors), -1), (truth.max() + 1, np.size(colors[0])))
    palette[0] = 120 if palette.shape[1] == 3 else 70
    result = segtool.mean_shift(add_noise(palette[truth], sigma), scene=scene)
    assert result.segment_count + bool(result.ground) == 97
    min_iou = 0.8 if result.ground else 0.85
    assert min(compute_best_iou(result.labels, truth == label) for label in range(97)) > min_iou


@pytest.mark.parametrize("shape", [(321, 481), (768, 1024), (1080, 1920)])
@pytest.mark.parametrize("angle", [0, 0.5])
def test_mean_shift_preserves_thin_line(shape, angle):
    y, x = np.indices(shape)
    line = abs((y - shape[0] // 2) * np.cos(angle) + (x - shape[1] // 2) * np.sin(angle)) < 1.5
    assert compute_best_iou(segtool.mean_shift(add_noise(np.where(line, 50, 170), 8)).labels, line) > 0.95


def test_min_size_applies_to_downsampled_image():
    truth = make_disk_labels((1800, 2400), [5], 600)
    image = add_noise(np.where(truth > 0, 200, 60), 5)
    assert segtool.mean_shift(image, scene="photo").segment_count == 1
    assert segtool.mean_shift(image, scene="photo", min_size=50).segment_count == 13


@both_methods
@pytest.mark.parametrize("shape", [(40, 60, 3), (200, 300, 1), (321, 481, 3)], ids=str)
@pytest.mark.parametrize("sigma", [2, 10, 25])
def test_segment_does_not_split_noise(method, shape, sigma):
    field = np.full(shape, 90.0)
    assert segtool.segment(add_noise(field, sigma), method).segment_count == 1
    assert segtool.segment(add_noise(field, sigma).astype(np.float32) - 500, method).segment_count == 1
    field[:, shape[1] // 2 :] += 20 + 2.5 * sigma
    result = segtool.segment(add_noise(field, sigma), method)
    assert result.segment_count == 2
    assert compute_best_iou(result.labels, field[..., 0] > 90) > 0.97


@both_methods
@pytest.mark.parametrize("sigma", [0, 4])
def test_segment_does_not_split_smooth_shading(method, sigma):
    y, x = np.indices((240, 360))
    sky = np.dstack([60 + y / 2, 110 + y / 3, 230 - y / 12])
    for shading in (x * 0.7, 220 - np.hypot(y - 120, x - 180) ** 2 / 300, sky):
        assert segtool.segment(add_noise(shading, sigma), method).segment_count == 1


@both_methods
def test_segment_is_stable_under_upsampling(method):
    coverings = []
    for name in ("coffee.png", "coins.png", "rocket.jpg"):
        image = Image.open(SAMPLES / name)
        large = image.resize((5 * image.width, 5 * image.height), Image.Resampling.BICUBIC)
        small, large = (segtool.segment(np.asarray(each), method, scene="photo").labels for each in (image, large))
        coverings.append(score_regions(large[2::5, 2::5], small).covering)
    assert np.mean(coverings) > 0.75


@both_methods
def test_segment_boundaries_are_exact_at_twelve_megapixels(method):
    y, x = np.ogrid[:3000, :4000]
    truth = np.where(np.hypot(y - 1400, x - 1500) < 801, 2, 0.37 * y + x > 3303).astype(np.uint8)
    noise = np.random.default_rng(0).integers(0, 17, (3000, 4000, 3), np.uint8)
    result = segtool.segment(COLORS[truth] + noise, method)
    assert result.segment_count == 3
    is_mislabeled = np.array([0, 0, 1, 2])[result.labels] != truth
    assert is_mislabeled.sum() < 20  # of about 8,000 boundary pixels


@pytest.mark.parametrize("scene", ["auto", "photo"])
def test_mean_shift_finds_each_coin(scene):
    result = segtool.mean_shift(load_sample("coins.png"), scene=scene)
    coins = [segment for segment in result.segments if 900 < segment.pixels < 3500]
    assert len(coins) == 24
    for coin in coins:
        inside = result.labels == coin.label
        assert ndimage.binary_fill_holes(inside, np.ones((3, 3))).sum() == coin.pixels


@both_methods
def test_segment_is_invariant_to_bit_depth(method):
    image = load_sample("chelsea.png")[::2, ::2]
    expected, as_uint16 = segtool.segment(image, method).labels, image.astype(np.uint16)
    twelve_bits = np.round(image * (4095 / 255)).astype(np.uint16)
    for converted in (as_uint16, as_uint16 * 257, as_uint16 << 4, twelve_bits, image / 255, image.astype(np.float32)):
        result = segtool.segment(converted, method)
        assert np.array_equal(result.labels, expected)
        assert np.allclose(result.segments[0].mean, converted[expected == 1].mean(0, dtype=float))


def test_scaling_ignores_hot_pixel():
    image = np.random.default_rng(0).normal(1300 + 90 * make_rectangle_labels(), 4).astype(np.uint16)
    scaling = get_internal_result(segtool.mean_shift(image)).scaling
    image[30, 15] = 65535
    assert get_internal_result(segtool.mean_shift(image)).scaling == scaling
    assert scaling.black == image.min()
    assert scaling.white == np.sort(image.ravel())[-2]
