"""Classification of the strokes in a marker image.

In a hard-edged drawing, each unique value is a class. The anti-aliased or soft edge of a stroke is not a class.
Marked pixels are sparse, so they are processed as flat indices.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from segtool.errors import ImageError
from segtool.image.labels import LabelMap, find_largest_members
from segtool.methods.markers.seeds import MAX_CLASS_COUNT

_SAMPLE_SIZE = 20_000
_DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))
_NEIGHBOR_OFFSETS = [
    (sign * row_offset, sign * column_offset) for row_offset, column_offset in _DIRECTIONS for sign in (-1, 1)
]

MIN_SOFT_INTENSITY = 16  # lower integers are class IDs, with too few values for anti-aliasing
_MIN_MIXED_COLOR_COUNT = 2  # in a drawing with soft edges
_MIN_PHOTO_COLOR_COUNT = 12
_VALLEY_SCALE_DIVISOR = 300  # valleys are detected at a distance of 1 pixel, and of the image size divided by this
_MAX_VALLEY_RATIO = 0.9  # of the brightness on both sides; rounding and resampling darken less
_MIN_PHOTO_VALLEY_FRACTION = 0.03  # of the pixels
_MIN_PHOTO_COVERAGE = 0.04  # the fraction of pixels that are not black
_MAX_SOFT_COVERAGE = 0.9

_MIN_RELATIVE_BRIGHTNESS = 1 / 12  # of the maximum; below it, rounding corrupts the hue
_HUE_TOLERANCE = 0.12  # the distance between colors normalized to unit length
_SEAM_HUE_DISTANCE = 0.06  # the hue distance between neighbors that marks a seam between two strokes
_MIN_HUE_FRACTION = 0.08  # of its stroke, that a hue must cover
_MIN_STROKE_AREA = 12  # pixels; smaller components beside a seam are mixed pixels
_MIN_PLATEAU_FRACTION = 0.02  # of its stroke
_MAX_OVERSHOOT = 1.2  # the factor by which resampling can raise a stroke's edge above its plateau
_PLATEAU_BRIGHTNESS_RATIO = 0.96  # the ratio of brightness between two plateaus of one class
_THIN_STROKE_BRIGHTNESS_RATIO = 0.7  # the same ratio for a stroke too thin or soft to reach its full color

_MIN_RINGING_FRACTION = 0.1  # of the faint pixels, that are ridges in a lossily compressed image
_MIN_NOISY_SEAM_FRACTION = 0.3  # of the stroke pixels
_MIN_NOISY_BRIGHTNESS = 0.2  # of the maximum; ringing stays below it
_NOISY_CORE_RADIUS = 3  # pixels
_NOISY_CORE_BRIGHTNESS = 0.6  # of the maximum within that radius
_NOISY_HUE_TOLERANCE = 0.4  # replaces _HUE_TOLERANCE; chroma subsampling desaturates thin strokes
_NOISY_BRIGHTNESS_RATIO = 0.65  # between two strokes of one class
_MIN_NOISY_COMPONENT_FRACTION = 0.15  # of its connected component, that a hue must cover


class StrokeClasses(NamedTuple):
    pixel_indices: np.ndarray
    classes: np.ndarray  # per marked pixel: an index into `palette`
    palette: np.ndarray  # (classes, C): the color of each class


def classify_strokes(drawing: np.ndarray, is_lossy: bool = False) -> StrokeClasses:
    """Find the classes of an (H, W, C) drawing whose unmarked pixels are 0. `is_lossy` means lossily compressed."""
    brightness = compute_channel_max(drawing)
    indices = np.flatnonzero(brightness != 0)
    sample = indices[:: len(indices) // _SAMPLE_SIZE + 1]
    is_soft = len(indices) > 0 and _has_soft_edges(drawing, sample)
    is_noisy = is_soft and (is_lossy or _has_ringing(brightness, sample) or _has_chroma_noise(drawing, sample))
    coverage = len(indices) / brightness.size
    stroke_coverage = np.mean(brightness > _MIN_RELATIVE_BRIGHTNESS * brightness.max()) if is_noisy else coverage
    if (is_soft and coverage > _MAX_SOFT_COVERAGE) or (
        stroke_coverage > _MIN_PHOTO_COVERAGE and _is_photograph(drawing, sample)
    ):
        raise ImageError(
            "the marker image looks like a photograph; expected only strokes on a plain or transparent canvas"
        )
    if is_noisy:
        is_bright = brightness.take(indices) > _MIN_NOISY_BRIGHTNESS * brightness.max()
        return _find_noisy_classes(drawing, indices[is_bright])
    if is_soft:
        is_bright = brightness.take(indices) > _MIN_RELATIVE_BRIGHTNESS * brightness.max()
        return _find_soft_classes(drawing, indices[is_bright])
    palette, classes = find_unique_rows(_sample_colors(drawing, indices))
    _check_class_count(len(palette))
    return StrokeClasses(indices, classes, palette)


def add_dark_class(stroke_classes: StrokeClasses, drawing: np.ndarray, is_painted: np.ndarray) -> StrokeClasses:
    """Add a class for the nearly black painted pixels, which `classify_strokes` treats as canvas."""
    brightness = compute_channel_max(drawing)
    is_dark = is_painted & (brightness <= _MIN_RELATIVE_BRIGHTNESS * brightness.max())
    is_dark.put(stroke_classes.pixel_indices, False)
    indices = np.flatnonzero(is_dark)
    if len(indices) == 0:
        return stroke_classes
    colors, inverse = find_unique_rows(_sample_colors(drawing, indices))
    return StrokeClasses(
        np.append(stroke_classes.pixel_indices, indices),
        np.append(stroke_classes.classes, np.full(len(indices), len(stroke_classes.palette))),
        np.vstack([stroke_classes.palette, colors[np.bincount(inverse).argmax()]]),
    )


def compute_channel_max(colors: np.ndarray) -> np.ndarray:
    """Return `colors.max(-1)`, many times faster."""
    return reduce(np.maximum, np.moveaxis(colors, -1, 0))


def _check_class_count(class_count: int) -> None:
    if class_count > MAX_CLASS_COUNT:
        raise ImageError(f"the marker image has more than {MAX_CLASS_COUNT} classes; it may be a photograph")


def _sample_colors(drawing: np.ndarray, indices: np.ndarray, row_offset: int = 0, column_offset: int = 0) -> np.ndarray:
    """Return the (N, C) colors at an offset from the flat `indices`, replicating the image border."""
    height, width = drawing.shape[:2]
    rows, columns = np.divmod(indices, width)
    shifted = (rows + row_offset).clip(0, height - 1) * width + (columns + column_offset).clip(0, width - 1)
    return drawing.reshape(height * width, -1).take(shifted, axis=0)


def sample_neighborhood_max(channel: np.ndarray, indices: np.ndarray, radius: int) -> np.ndarray:
    """Return the maximum of `channel` in the square of `radius` around each flat index."""
    for _ in range(radius):
        padded = np.pad(channel, 1, "edge")
        row_maxima = reduce(np.maximum, (padded[:, :-2], padded[:, 1:-1], padded[:, 2:]))
        channel = reduce(np.maximum, (row_maxima[:-2], row_maxima[1:-1], row_maxima[2:]))
    return channel.take(indices)


def find_unique_rows(colors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `np.unique(colors, axis=0, return_inverse=True)`, many times faster."""
    keys = np.zeros(len(colors), np.int64)
    for column in colors.T:
        values, ranks = np.unique(column, return_inverse=True)
        keys = keys * len(values) + ranks
    _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return colors[first_indices], inverse


def _has_soft_edges(drawing: np.ndarray, sample: np.ndarray) -> bool:
    """Return whether some colors mostly lie between those of their neighbors, which hard-edged strokes never do."""
    colors = _sample_colors(drawing, sample)
    if colors.dtype.kind != "f" and colors.max() < MIN_SOFT_INTENSITY:
        return False
    is_between = np.zeros(len(sample), bool)
    for row_offset, column_offset in _DIRECTIONS:
        before, after = (
            _sample_colors(drawing, sample, sign * row_offset, sign * column_offset) - colors.astype(float)
            for sign in (-1, 1)
        )
        is_between |= ((before * after) <= 0).all(1) & ((before * after) < 0).any(1)
    inverse = find_unique_rows(colors)[1]
    is_mixed = 2 * np.bincount(inverse, is_between) > np.bincount(inverse)
    return bool(is_mixed.sum() >= _MIN_MIXED_COLOR_COUNT)


def _is_photograph(drawing: np.ndarray, sample: np.ndarray) -> bool:
    """Return whether brightness valleys are common. The profile of a stroke has a single ridge."""
    if len(find_unique_rows(_sample_colors(drawing, sample))[0]) < _MIN_PHOTO_COLOR_COUNT:
        return False
    brightness = _sample_colors(drawing, sample).max(1)
    is_valley = np.zeros(len(sample), bool)
    for distance in (1, 1 + max(drawing.shape) // _VALLEY_SCALE_DIVISOR):
        left, right = (
            _sample_colors(drawing, sample, 0, column_offset).max(1) for column_offset in (-distance, distance)
        )
        is_valley |= brightness < _MAX_VALLEY_RATIO * np.minimum(left, right)
    return bool(is_valley[brightness > _MIN_RELATIVE_BRIGHTNESS * brightness.max()].mean() > _MIN_PHOTO_VALLEY_FRACTION)


def _has_ringing(brightness: np.ndarray, sample: np.ndarray) -> bool:
    """Return whether the faint pixels oscillate, as after lossy compression. A soft edge falls monotonically."""
    faint = sample[brightness.take(sample) <= _MIN_RELATIVE_BRIGHTNESS * brightness.max()]
    is_ridge = np.zeros(len(faint), bool)
    for row_offset, column_offset in _DIRECTIONS:
        before, after = (
            _sample_colors(brightness, faint, sign * row_offset, sign * column_offset)[:, 0] for sign in (-1, 1)
        )
        is_ridge |= brightness.take(faint) > np.maximum(before, after)
    return bool(is_ridge.sum() > _MIN_RINGING_FRACTION * len(faint))


def _has_chroma_noise(drawing: np.ndarray, sample: np.ndarray) -> bool:
    """Return whether the hue changes all along the strokes, and not only where two of them meet."""
    min_brightness = _MIN_NOISY_BRIGHTNESS * drawing.max()
    sample = sample[compute_channel_max(_sample_colors(drawing, sample)) > min_brightness]
    return len(sample) > 0 and bool(_find_seams(drawing, sample).mean() > _MIN_NOISY_SEAM_FRACTION)


def _find_noisy_classes(drawing: np.ndarray, indices: np.ndarray) -> StrokeClasses:
    """Classify whole strokes by their median color, since the color of a single pixel is unreliable."""
    brightness = compute_channel_max(drawing)
    local_maxima = sample_neighborhood_max(brightness, indices, _NOISY_CORE_RADIUS)
    indices = indices[brightness.take(indices) >= _NOISY_CORE_BRIGHTNESS * local_maxima]
    colors = _sample_colors(drawing, indices)
    components = label_components(indices, drawing.shape)
    strokes = label_components(indices, drawing.shape, _cluster_hues(_compute_hues(colors)))
    min_areas = np.maximum(_MIN_NOISY_COMPONENT_FRACTION * np.bincount(components)[components], _MIN_STROKE_AREA)
    is_retained = np.bincount(strokes)[strokes] >= min_areas
    if not is_retained.any():
        raise ImageError("the marker image has no stroke of uniform color; it may be a photograph")
    indices = indices[is_retained]
    colors = colors[is_retained]
    _, strokes, areas = np.unique(strokes[is_retained], return_inverse=True, return_counts=True)
    by_brightness = np.lexsort((compute_channel_max(colors), strokes))
    median_colors = colors[by_brightness[areas.cumsum() - (areas + 1) // 2]]
    min_ratios = np.full(len(areas), _NOISY_BRIGHTNESS_RATIO if _has_one_hue(median_colors) else 0)
    palette, classes = _merge_colors(median_colors, np.argsort(-areas), min_ratios, _NOISY_HUE_TOLERANCE)
    return StrokeClasses(indices, classes[strokes], palette)


def _cluster_hues(hues: np.ndarray) -> np.ndarray:
    """Cluster greedily: the commonest unassigned hue takes all within `_NOISY_HUE_TOLERANCE` of it."""
    bins, inverse = find_unique_rows((hues / _SEAM_HUE_DISTANCE).round() * _SEAM_HUE_DISTANCE)
    counts = np.bincount(inverse)
    clusters = np.full(len(bins), -1)
    while (clusters < 0).any():
        center = bins[(counts * (clusters < 0)).argmax()]
        clusters[(clusters < 0) & (np.linalg.norm(bins - center, axis=1) <= _NOISY_HUE_TOLERANCE)] = clusters.max() + 1
    return clusters[inverse]


def _find_soft_classes(drawing: np.ndarray, indices: np.ndarray) -> StrokeClasses:
    indices, strokes = _label_single_hue_strokes(drawing, indices)
    colors = _sample_colors(drawing, indices)
    references, is_plateau = _find_reference_pixels(drawing, indices, strokes)
    is_marked = references >= 0
    unique_references, inverse = np.unique(references[is_marked], return_inverse=True)
    palette, classes = _merge_reference_colors(
        colors[unique_references], is_plateau[unique_references], np.bincount(inverse)
    )
    return StrokeClasses(indices[is_marked], classes[inverse], palette)


def _compute_hues(colors: np.ndarray) -> np.ndarray:
    return colors / np.linalg.norm(colors.astype(float), axis=1, keepdims=True)


def _find_seams(drawing: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return whether each pixel has a marked neighbor of another hue."""
    colors = _sample_colors(drawing, indices)
    hues = _compute_hues(colors)
    min_brightness = compute_channel_max(colors).min()
    is_seam = np.zeros(len(indices), bool)
    for offset in _NEIGHBOR_OFFSETS:
        neighbors = _sample_colors(drawing, indices, *offset)
        changed = np.flatnonzero(
            compute_channel_max(neighbors != colors) & (compute_channel_max(neighbors) >= min_brightness)
        )
        is_seam[changed] |= (
            np.linalg.norm(_compute_hues(neighbors[changed]) - hues[changed], axis=1) > _SEAM_HUE_DISTANCE
        )
    return is_seam


def _label_single_hue_strokes(drawing: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Drop the seams where two colors mix. Return the remaining indices, and the connected stroke of each."""
    hues = _compute_hues(_sample_colors(drawing, indices))
    is_seam = _find_seams(drawing, indices)
    # Where wide soft strokes overlap, the hue changes gradually, but each mixed hue covers few pixels.
    strokes = label_components(indices[~is_seam], drawing.shape)
    hue_groups = find_unique_rows(np.column_stack([strokes, (hues[~is_seam] / _SEAM_HUE_DISTANCE).round()]))[1]
    is_seam[~is_seam] = np.bincount(hue_groups)[hue_groups] < _MIN_HUE_FRACTION * np.bincount(strokes)[strokes]
    indices = indices[~is_seam]
    strokes = label_components(indices, drawing.shape)
    is_retained = np.bincount(strokes)[strokes] >= (_MIN_STROKE_AREA if is_seam.any() else 1)
    if not is_retained.any():
        raise ImageError("the marker image has no stroke of uniform color; it may be a photograph")
    return indices[is_retained], np.unique(strokes[is_retained], return_inverse=True)[1]


def label_components(indices: np.ndarray, shape: tuple[int, ...], groups: np.ndarray | int = 0) -> np.ndarray:
    """Return the 8-connected component of each flat index. Pixels of different `groups` are not connected."""
    labels = np.full(shape[:2], -1, np.int32)
    labels.put(indices, groups)
    label_map = LabelMap(labels, int(np.max(groups)) + 1)
    return label_map.label_components_inplace(is_8_connected=True)[0].labels.take(indices)


def _find_reference_pixels(
    drawing: np.ndarray, indices: np.ndarray, strokes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's reference pixel, or -1 if the pixel is too faint, and whether the pixel is on a plateau.

    The reference is a position in `indices` that has the stroke's full color. It is the brightest pixel of the
    stroke, unless a darker plateau shows that strokes of two intensities touch.
    """
    colors = _sample_colors(drawing, indices)
    brightness = compute_channel_max(colors).astype(float)
    is_plateau = np.ones(len(indices), bool)
    for offset in _NEIGHBOR_OFFSETS:
        is_plateau &= ~compute_channel_max(_sample_colors(drawing, indices, *offset) != colors)
    intensity_groups = find_unique_rows(np.column_stack([strokes, brightness]))[1]
    is_plateau &= (
        np.bincount(intensity_groups, is_plateau)[intensity_groups]
        > _MIN_PLATEAU_FRACTION * np.bincount(strokes)[strokes]
    )

    plateau_references = find_largest_members(intensity_groups, is_plateau)[intensity_groups]
    brightest = find_largest_members(strokes, brightness * np.where(is_plateau, _MAX_OVERSHOOT, 1))[strokes]
    is_darker = is_plateau & (_MAX_OVERSHOOT * brightness < brightness[brightest])
    has_several_plateaus = np.bincount(strokes, is_darker)[strokes] > 0
    brightest_references = np.where(2 * brightness >= brightness[brightest], brightest, -1)
    return np.where(
        has_several_plateaus, np.where(is_plateau, plateau_references, -1), brightest_references
    ), is_plateau


def _merge_reference_colors(
    colors: np.ndarray, is_plateau: np.ndarray, areas: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the palette and each color's class. Plateaus start classes first, then other colors by brightness."""
    min_ratios = np.where(
        is_plateau, _PLATEAU_BRIGHTNESS_RATIO, _THIN_STROKE_BRIGHTNESS_RATIO if _has_one_hue(colors) else 0
    )
    order = np.lexsort((-np.where(is_plateau, areas, colors.max(1).astype(float)), ~is_plateau))
    return _merge_colors(colors, order, min_ratios, _HUE_TOLERANCE)


def _has_one_hue(colors: np.ndarray) -> bool:
    """Return whether only brightness can tell the classes apart."""
    hues = _compute_hues(colors)
    return bool(np.linalg.norm(hues - hues[0], axis=1).max() < _HUE_TOLERANCE)


def _merge_colors(
    colors: np.ndarray, order: np.ndarray, min_ratios: np.ndarray, hue_tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """In `order`, each color joins the class of its hue with the nearest brightness, or starts a new class."""
    hues = _compute_hues(colors)
    brightness = colors.max(1).astype(float)
    representatives: list[int] = []
    classes = np.empty(len(colors), int)
    for index in order.tolist():
        ratios = np.exp(-abs(np.log(brightness[representatives] / brightness[index])))
        ratios[np.linalg.norm(hues[representatives] - hues[index], axis=1) > hue_tolerance] = -1
        if ratios.max(initial=-1) >= min_ratios[index]:
            classes[index] = ratios.argmax()
        else:
            classes[index] = len(representatives)
            representatives.append(index)
            _check_class_count(len(representatives))
    return colors[representatives], classes
