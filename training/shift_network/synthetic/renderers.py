"""One function for each imaging modality. Each returns an RGB image in about [0, 1] and its labels."""

import cv2
import numpy as np
from numpy.random import Generator
from scipy import ndimage

from .fields import (
    COLUMNS,
    ROWS,
    SIZE,
    apply_sigmoid,
    blend_images,
    blur_image,
    compute_gradient,
    generate_fibers,
    generate_fractal,
    generate_noise,
    generate_spots,
    generate_texture,
    sample_color,
    sample_log_uniform,
    sample_sign,
    warp_image,
)
from .layouts import (
    Layout,
    expand_labels,
    generate_crowd,
    generate_pile,
    generate_rod_colony,
    generate_scatter,
    generate_sheet,
    place_objects,
)

Sample = tuple[np.ndarray, np.ndarray]

_ROUND = [["disc"], ["ellipse"], ["ellipse"], ["ellipse", "blob"]]
_CELLS = [["blob"], ["star"], ["star", "spindle"], ["spindle", "blob"], ["star", "blob", "ellipse"], ["ellipse"]]
_SOLIDS = [*_ROUND, ["disc"], ["blob"], ["polygon"], ["polygon", "blob"], ["rectangle"], ["rod"], ["rod", "disc"]]


def _sample_diameter(rng: Generator, low: float, high: float) -> float:
    """Sample between `low` and `high`, or sometimes above, so that the network learns to report large objects."""
    return sample_log_uniform(rng, high, 2.5 * high) if rng.random() < 0.07 else sample_log_uniform(rng, low, high)


def _sample_layout(rng: Generator, families: list[list[str]], diameter: float, weights: tuple[int, ...]) -> Layout:
    """Choose a scatter, crowd, pile, sheet or rod colony, in proportion to `weights`."""
    choice = rng.choice(5, p=np.array(weights) / sum(weights))
    if choice == 4:
        return generate_rod_colony(rng, float(np.clip(diameter, 10, 50)))
    if choice == 3:
        return generate_sheet(rng, max(diameter, 11))
    generate = (generate_scatter, generate_crowd, generate_pile)[choice]
    return generate(rng, families[rng.integers(len(families))], max(diameter, 9) if choice else diameter)


def _sample_cell_layout(rng: Generator, weights: tuple[int, ...]) -> Layout:
    """Choose a layout of cells, and give them irregular contours."""
    diameter = _sample_diameter(rng, 14, 65)
    labels = _sample_layout(rng, _CELLS, diameter, weights).labels
    labels = warp_image(rng, labels, diameter * 0.7, diameter * rng.uniform(0, 0.11))
    return Layout(warp_image(rng, labels, diameter / 5, diameter * rng.uniform(0, 0.03)), diameter)


def _convert_to_rgb(gray: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(gray.astype(np.float32), cv2.COLOR_GRAY2RGB)


def _render_boundaries(rng: Generator, layout: Layout, max_width: float = 0.05) -> np.ndarray:
    """Return lines along the boundaries, with an intensity that varies along them."""
    width = rng.uniform(0.7, 1.2 + max_width * layout.diameter)
    variation = np.exp(rng.uniform(0, 0.7) * generate_noise(rng, layout.diameter * rng.uniform(0.3, 1)))
    return np.exp(-(np.minimum(layout.distance / width, 6) ** 2)) * variation


def _render_glow(rng: Generator) -> np.ndarray:
    """Return a defocused background: clouds, or a wide arc."""
    field = generate_noise(rng, rng.uniform(50, 220))
    if rng.random() < 0.5:
        return apply_sigmoid(rng.uniform(1, 3) * field)
    return blur_image(np.exp(-((field / rng.uniform(0.2, 0.6)) ** 2)), rng.uniform(7, 16))


def _colorize_objects(rng: Generator, layout: Layout, color: np.ndarray) -> np.ndarray:
    brightness = rng.lognormal(0, rng.uniform(0, 0.3), (layout.label_count, 1))
    chroma = rng.normal(0, sample_log_uniform(rng, 0.005, 0.2), (layout.label_count, 3))
    return np.clip(color * brightness + chroma, 0.02, 1.1).astype(np.float32).take(layout.labels, axis=0)


def render_fluorescence(rng: Generator) -> Sample:
    """Render nuclei, bacteria or spots with one fluorescent stain."""
    layout = _sample_layout(rng, [*_ROUND, ["rod"]], _sample_diameter(rng, 4, 65), (10, 5, 2, 0, 2))
    texture = generate_texture(rng, layout.diameter * rng.uniform(0.1, 0.4))
    signal = layout.sample_values(rng, rng.uniform(0.05, 0.6)) * layout.dome ** rng.uniform(0.1, 1.3)
    signal *= np.exp(rng.uniform(0, 0.3) * texture)
    signal = blur_image(signal, rng.uniform(0.3, 0.7 + 0.04 * layout.diameter))
    signal += rng.uniform(0, 0.7) * blur_image(signal, layout.diameter * rng.uniform(0.3, 1))
    if rng.random() < 0.45:
        signal += sample_log_uniform(rng, 0.1, 3) * _render_glow(rng) * (1 + rng.uniform(0, 0.08) * texture)
    image = _convert_to_rgb(0.03 + signal * rng.uniform(0.4, 1.1) / (signal.max() + 0.1))
    return image * (sample_color(rng, chroma=0.5) if rng.random() < 0.25 else 1), layout.labels


def render_stained_cells(rng: Generator) -> Sample:
    """Render whole cells with fluorescent cytoplasm or membranes, usually with nuclei in another band."""
    layout = _sample_cell_layout(rng, (5, 5, 1, 4, 0))
    nuclei = layout.sample_nuclei(rng)
    texture = generate_texture(rng, layout.diameter * rng.uniform(0.08, 0.5))
    edge_level = rng.uniform(0.15, 1)
    cytoplasm = layout.sample_values(rng, rng.uniform(0.1, 0.5))
    cytoplasm *= edge_level + (1 - edge_level) * layout.depth ** rng.uniform(0.5, 2)
    cytoplasm *= np.exp(rng.uniform(0.05, 0.4) * texture) * (1 + rng.uniform(-0.9, 0.4) * nuclei)
    if rng.random() < 0.55:
        cytoplasm = rng.uniform(0.1, 1) * cytoplasm + rng.uniform(0.3, 1.3) * _render_boundaries(rng, layout)
    if rng.random() < 0.3:
        cytoplasm += rng.uniform(0.3, 1.5) * generate_spots(rng, sample_log_uniform(rng, 2e-4, 6e-3), 1) * layout.mask
    cytoplasm += rng.uniform(0, 0.6) * blur_image(cytoplasm, layout.diameter / 3)
    if rng.random() < 0.4:
        cytoplasm += sample_log_uniform(rng, 0.1, 1.5) * _render_glow(rng) * (1 + 0.15 * texture)
    cytoplasm *= np.exp(rng.uniform(0, 0.5) * generate_noise(rng, 120))
    cytoplasm *= rng.uniform(0.4, 1) / (float(np.percentile(cytoplasm[::3, ::3], 99.7)) + 0.1)
    image = _convert_to_rgb(cytoplasm)
    if rng.random() < 0.65:
        stain = nuclei * layout.sample_values(rng, 0.25) * np.exp(0.15 * generate_noise(rng, layout.diameter / 8))
        image[..., 0] = (
            rng.uniform(0.3, 0.9) * blur_image(stain, rng.uniform(0.5, 2)) + rng.uniform(0, 0.15) * cytoplasm
        )
        image[..., 2] *= layout.sample_values(rng, 0.5) * np.exp(0.3 * texture) / 2 if rng.random() < 0.3 else 0
    return blur_image(image, rng.uniform(0.4, 0.8 + 0.02 * layout.diameter)) + 0.02, layout.labels


def _apply_contrast_optics(rng: Generator, phase: np.ndarray, diameter: float) -> np.ndarray:
    """Convert the optical thickness `phase` to phase contrast, DIC or defocused bright field."""
    choice = rng.random()
    phase = blur_image(phase, rng.uniform(0.4, 1))
    if choice < 0.35:
        signal = blur_image(phase, rng.uniform(2, 3 + diameter / 5)) * rng.uniform(0.8, 1.1) - phase
        return signal + rng.uniform(0, 2) * np.maximum(signal, 0)
    if choice < 0.75:
        sign = 1 if rng.random() < 0.7 else -1
        return 2 * sign * (blur_image(phase, rng.uniform(1, 2.5)) - phase) - rng.uniform(0, 0.15) * phase
    row_gradient, column_gradient = compute_gradient(phase)
    angle = rng.uniform(0, 2 * np.pi)
    return 2.5 * (float(np.cos(angle)) * row_gradient + float(np.sin(angle)) * column_gradient) - 0.05 * phase


def render_unstained_cells(rng: Generator) -> Sample:
    """Render adherent cells in transmitted light."""
    layout = _sample_cell_layout(rng, (5, 5, 1, 2, 0))
    nuclei = layout.sample_nuclei(rng)
    thickness = layout.sample_values(rng, 0.35) * np.clip(layout.diameter / 3 / layout.radii[layout.labels], 0.5, 2)
    edge = rng.uniform(0.15, 0.7) * np.exp(0.5 * generate_noise(rng, layout.diameter / 2))
    phase = edge * np.minimum(layout.distance / rng.uniform(0.7, 2.5), 1) + rng.uniform(0.2, 1.5) * layout.depth
    organelles = generate_noise(rng, rng.uniform(1.2, 3.5)) * np.exp(0.4 * generate_noise(rng, layout.diameter / 3))
    phase += rng.uniform(0.04, 0.3) * organelles * (0.2 + layout.depth) * (1 - 0.7 * nuclei)
    nucleoli = generate_spots(rng, 25 / layout.diameter**2, 0.6 + layout.diameter / 40)
    phase += nuclei * (rng.uniform(-0.35, 0.2) + rng.uniform(0, 0.8) * nucleoli)
    is_rounded = (rng.random(layout.label_count) < rng.uniform(0, 0.3)) & (layout.radii < 0.4 * layout.diameter)
    phase = phase * thickness + 1.5 * is_rounded[layout.labels] * layout.dome
    phase += rng.uniform(0, 1.2) * generate_spots(rng, sample_log_uniform(rng, 2e-5, 8e-4), rng.uniform(0.6, 1.4))
    signal = _apply_contrast_optics(rng, phase, layout.diameter) + rng.uniform(0, 0.015) * generate_noise(rng, 2)
    return _convert_to_rgb(rng.uniform(0.35, 0.6) + 0.45 * np.tanh(rng.uniform(0.5, 2) * signal)), layout.labels


def render_microbes(rng: Generator) -> Sample:
    """Render bacteria, yeast or blood cells in transmitted light."""
    families = [["rod"], ["rod"], ["rod", "worm"], ["disc"], ["ellipse"], ["ellipse"]]
    layout = _sample_layout(rng, families, _sample_diameter(rng, 8, 50), (4, 3, 1, 0, 5))
    phase = layout.sample_values(rng, 0.12) * layout.dome ** rng.uniform(0.4, 1.5)
    phase *= 1 + sample_log_uniform(rng, 0.02, 0.2) * generate_texture(rng, layout.diameter / 4)
    if rng.random() < 0.25:
        phase *= 1 - rng.uniform(0.2, 0.7) * apply_sigmoid(10 * (layout.depth - rng.uniform(0.5, 0.8)))
    phase = blur_image(phase, rng.uniform(0.4, 0.8 + layout.diameter / 20))
    if rng.random() < 0.5:
        signal = rng.uniform(0.5, 1.3) * blur_image(phase, layout.diameter * rng.uniform(0.2, 0.8)) - phase
    else:
        signal = _apply_contrast_optics(rng, phase, layout.diameter)
    signal += rng.uniform(0, 0.03) * generate_fractal(rng, 12)
    return _convert_to_rgb(0.5 + rng.uniform(0.25, 0.5) * np.tanh(1.5 * signal)), layout.labels


def render_histology(rng: Generator) -> Sample:
    """Render nuclei in stained tissue, by the Beer-Lambert law."""
    diameter = sample_log_uniform(rng, 9, 36)
    shapes = ["ellipse"] * 4 + ["blob"] * rng.integers(0, 4) + ["rod"] * rng.integers(0, 2)
    layout = place_objects(rng, shapes, diameter, sample_log_uniform(rng, 0.08, 1.2), rng.uniform(0.03, 0.3))
    layout = Layout(warp_image(rng, layout.labels, diameter / 2, diameter * rng.uniform(0, 0.06)), diameter)
    stroma = generate_fibers(rng, rng.uniform(1.5, 6)) * rng.uniform(0, 0.3)
    stroma += generate_fractal(rng, diameter * rng.uniform(0.4, 2)) * rng.uniform(0.1, 0.4)
    gaps = generate_fractal(rng, diameter * rng.uniform(0.6, 4)) - 3 * blur_image(layout.mask, diameter / 4)
    tissue = np.maximum(apply_sigmoid(rng.uniform(3, 9) * (rng.uniform(-0.3, 2) - gaps)), layout.mask)
    if rng.random() < 0.3:
        tissue *= 1 - 0.7 * (1 - layout.mask) * np.exp(-((layout.distance / (0.2 * diameter)) ** 2))
    if rng.random() < 0.3:
        cells = Layout(expand_labels(layout.labels, diameter * rng.uniform(0.3, 1)), 2 * diameter)
        stroma += rng.uniform(-0.9, 0.6) * _render_boundaries(rng, cells) + 0.3 * cells.sample_values(rng, 0.4)
    cytoplasm = np.exp(stroma) * tissue
    chromatin = np.exp(rng.uniform(0.05, 0.35) * generate_fractal(rng, rng.uniform(2, 3 + diameter / 5)))
    is_vesicular = (rng.random(layout.label_count) < rng.random() ** 2)[layout.labels]
    interior = is_vesicular * np.clip(layout.distance / rng.uniform(1, 2.5) - 0.6, 0, 1)
    nuclei = layout.sample_values(rng, rng.uniform(0.1, 0.35)) * chromatin * layout.dome ** rng.uniform(0.05, 0.6)
    nuclei *= 1 - interior * (rng.uniform(0.3, 0.7) - generate_spots(rng, 2.5 / diameter**2, 0.5 + diameter / 20))
    basophilia = rng.uniform(0.03, 0.4) * np.exp(0.45 * generate_noise(rng, 3 * diameter)) * cytoplasm
    hematoxylin = sample_log_uniform(rng, 0.7, 2.6) * (nuclei + basophilia * (1 - 0.6 * layout.mask))
    eosin = sample_log_uniform(rng, 0.2, 1.4) * cytoplasm * (1 - rng.uniform(0, 0.7) * layout.mask)
    if rng.random() < 0.25:
        erythrocytes = place_objects(rng, ["blob"], 0.6 * diameter, 0.04, 0.3)
        eosin += rng.uniform(0.5, 1.5) * erythrocytes.dome * (1 - layout.mask)
    stains = np.array([[0.65, 0.78, 0.35], [0.15, 0.9, 0.35], [0.3, 0.57, 0.8]]) + rng.normal(0, 0.06, (3, 3))
    is_positive = (rng.random(layout.label_count) < rng.choice([0, 0, 0, 0.5]))[layout.labels] * layout.mask
    density = np.dstack([hematoxylin * (1 - is_positive), eosin, 1.3 * hematoxylin * is_positive]).astype(np.float32)
    image = np.exp(-cv2.transform(density, np.abs(stains).T)) * rng.uniform(0.85, 1)
    return blur_image(image, rng.uniform(0.5, 0.8 + diameter / 25)), layout.labels


def render_grains(rng: Generator) -> Sample:
    """Render a tessellation: etched metal, foam, plant tissue, endothelium or muscle."""
    layout = generate_sheet(rng, _sample_diameter(rng, 11, 85), rng.choice([0.05, 0.18]))
    has_lines = rng.random() < 0.85
    color = sample_color(rng, 0.3, 0.9)
    image = blend_images(_colorize_objects(rng, layout, color), color, layout.mask * rng.choice([0, 0.85]))
    if not has_lines:
        image = rng.random((layout.label_count, 3), np.float32).take(layout.labels, axis=0)
    shading = 1 + sample_log_uniform(rng, 0.01, 0.2) * generate_texture(rng, sample_log_uniform(rng, 2, 15))
    if rng.random() < 0.3:
        shading += 0.12 * generate_fibers(rng, rng.uniform(1, 4), 0) * (layout.sample_values(rng, 1) > 1.3)
    if rng.random() < 0.3:
        shading += rng.uniform(-0.6, 0.4) * layout.sample_nuclei(rng)
    shading += rng.uniform(-0.15, 0.3) * layout.dome - 0.6 * generate_spots(rng, rng.uniform(0, 6e-4), 1)
    line_color = color * rng.uniform(0, 0.6) if rng.random() < 0.65 else color + rng.uniform(0.3, 0.7)
    image = blend_images(image * shading[..., None], line_color, 1 - layout.mask)
    if has_lines:
        image = blend_images(image, line_color, np.minimum(rng.uniform(0.5, 1.6) * _render_boundaries(rng, layout), 1))
    if rng.random() < 0.3:
        image *= np.exp(rng.uniform(0.05, 0.25) * generate_fractal(rng, layout.diameter * 2))[..., None]
    return blur_image(image, rng.uniform(0.4, 0.8 + layout.diameter / 20)), layout.labels


def _render_surface(rng: Generator, color: np.ndarray) -> np.ndarray:
    texture = generate_texture(rng, sample_log_uniform(rng, 2, 40))
    return np.exp(sample_log_uniform(rng, 0.01, 0.3) * texture)[..., None] * color


def render_solids(rng: Generator) -> Sample:
    """Render opaque objects, either lit from one side or with the bright edges of a scanning electron microscope."""
    layout = _sample_layout(rng, _SOLIDS, _sample_diameter(rng, 9, 100), (4, 1, 7, 0, 0))
    height = blur_image(layout.dome, 0.6 + layout.diameter / 60) ** rng.uniform(0.5, 1.2) * layout.diameter / 2
    height += sample_log_uniform(rng, 0.002, 0.04) * layout.diameter * generate_texture(rng, layout.diameter / 4)
    row_slope, column_slope = compute_gradient(height.astype(np.float32) * rng.uniform(0.3, 1.2))
    normal_z = 1 / np.sqrt(1 + row_slope**2 + column_slope**2)
    light_y, light_x = rng.normal(0, 0.5, 2).tolist()
    incidence = np.maximum(normal_z * (1 + light_y * row_slope + light_x * column_slope), 0)
    incidence /= (1 + light_y**2 + light_x**2) ** 0.5
    if rng.random() < 0.4:
        shading = 0.6 + rng.uniform(0.1, 1) * (1 - normal_z) + rng.uniform(0, 0.6) * incidence
        color, background = sample_color(rng, 0.3, 0.6, 0), sample_color(rng, 0.03, 0.45, 0)
    else:
        shading = 1 + rng.uniform(0.3, 0.9) * (incidence - 1) + rng.uniform(0, 1) ** 2 * incidence**40
        color, background = sample_color(rng, 0.2, 0.9, 0.2), sample_color(rng)
    order = layout.labels.astype(np.float32) / layout.label_count + layout.mask
    radius = 1 + layout.diameter * rng.uniform(0.03, 0.15)
    offset = (round(2 * radius * light_y), round(2 * radius * light_x))
    occluders = ndimage.shift(blur_image(order, radius), offset, order=0, mode="nearest")
    shadow = np.exp(-rng.uniform(0, 2) * np.clip(occluders - order, 0, 0.5))
    shading *= 1 - rng.uniform(0, 0.6) * (2 - order)
    foreground = _render_surface(rng, _colorize_objects(rng, layout, color)) * shading[..., None]
    if layout.mask.mean() > 0.75:
        background *= 0.3
    image = blend_images(_render_surface(rng, background), foreground, layout.mask) * shadow[..., None]
    return blur_image(image, rng.uniform(0.4, 1.1)), layout.labels


def render_profiles(rng: Generator) -> Sample:
    """Render objects with a random radial profile: flat fills, rings, bubbles and transmission micrographs."""
    layout = _sample_layout(rng, [*_SOLIDS, *_CELLS[:2], ["worm"]], _sample_diameter(rng, 5, 90), (14, 2, 2, 0, 0))
    choice = rng.random()
    if choice < 0.5 or layout.diameter < 10:
        profile = layout.dome ** (rng.uniform(0, 1) if rng.random() < 0.6 else 0.02)
    elif choice < 0.8:
        interior = apply_sigmoid(rng.uniform(10, 40) * (layout.depth - rng.uniform(0.1, 0.65)))
        profile = 1 - rng.uniform(0.5, 1.15) * interior
    else:
        knots = np.concatenate([[1], rng.uniform(-0.2, 1.2, 3)])
        profile = np.interp(layout.depth, [0.1, 0.3, 0.6, 1], knots).astype(np.float32)
    profile = profile * layout.sample_values(rng, rng.uniform(0, 0.3))
    profile *= 1 + sample_log_uniform(rng, 0.01, 0.3) * generate_texture(rng, layout.diameter * rng.uniform(0.05, 0.4))
    if rng.random() < 0.2 and layout.diameter > 16:
        profile += rng.uniform(0.2, 0.7) * layout.sample_nuclei(rng)
    if rng.random() < 0.3:
        profile -= rng.uniform(0, 0.6) * blur_image(profile, rng.uniform(1.5, 4))
    profile += sample_log_uniform(rng, 0.005, 0.16) * generate_texture(rng, sample_log_uniform(rng, 2, 60))
    background = sample_color(rng)
    direction = -1 if background.mean() > rng.uniform(0.3, 0.6) else 1
    contrast = direction * rng.uniform(0.15, 0.6) + rng.normal(0, 0.12, 3).astype(np.float32)
    return background + blur_image(profile, rng.uniform(0.3, 1.2))[..., None] * contrast, layout.labels


def render_dish(rng: Generator) -> Sample:
    """Render colonies on part or all of a dish, whose rim is background."""
    radius = sample_log_uniform(rng, 110, 600)
    center = SIZE / 2 + rng.uniform(0.3, 1) * (radius - 105) * np.exp(2j * np.pi * rng.random())
    rim_distance = np.hypot(ROWS - float(center.imag), COLUMNS - float(center.real)) - radius
    diameter = sample_log_uniform(rng, 3, 22)
    labels = place_objects(rng, ["disc"], diameter, sample_log_uniform(rng, 0.006, 0.2), 0.15).labels
    labels *= (np.bincount(labels.ravel(), rim_distance.ravel() > -3) == 0)[labels]
    layout = Layout(labels, diameter)
    agar = sample_color(rng, 0.15, 0.8)
    contrast = sample_log_uniform(rng, 0.05, 0.5) * (1 if rng.random() < 0.8 else -1)
    tints = (contrast * (1 + rng.normal(0, 0.35, (2, 3)))).astype(np.float32)
    if rng.random() < 0.3:
        tints[1] = contrast * rng.normal(0, 1, 3)
    colonies = tints[(rng.random(layout.label_count) < 0.25).astype(int)].take(labels, axis=0)
    opacity = layout.dome ** rng.uniform(0.05, 0.8) * layout.sample_values(rng, 0.15)
    image = blend_images(
        agar + colonies * opacity[..., None], _render_surface(rng, sample_color(rng)), rim_distance > 0
    )
    reflection = np.exp(rng.uniform(0, 0.8) * generate_noise(rng, rng.uniform(15, 90)))
    for ring in range(rng.integers(1, 6)):
        offset = rim_distance - 2 - ring * rng.uniform(3, 9)
        image += (rng.normal(0.08, 0.15) * reflection * np.exp(-((offset / rng.uniform(1, 4)) ** 2)))[..., None]
    return blur_image(image.astype(np.float32), rng.uniform(0.5, 1.1)), labels


def render_blank(rng: Generator) -> Sample:
    """Render a background with no objects."""
    image = np.full((SIZE, SIZE, 3), sample_color(rng))
    if rng.random() < 0.5:
        image += sample_sign(rng) * sample_log_uniform(rng, 0.02, 0.5) * _render_glow(rng)[..., None]
    if rng.random() < 0.3:
        image = _render_surface(rng, image)
    return image, np.zeros((SIZE, SIZE), np.int32)


_WEIGHTS = {
    render_fluorescence: 9,
    render_stained_cells: 14,
    render_unstained_cells: 16,
    render_microbes: 9,
    render_histology: 14,
    render_grains: 9,
    render_solids: 14,
    render_profiles: 10,
    render_dish: 6,
    render_blank: 5,
}


def render_random_image(rng: Generator) -> Sample:
    """Render an image of a random modality, without camera noise or annotations."""
    weights = np.array(list(_WEIGHTS.values()))
    image, labels = list(_WEIGHTS)[rng.choice(len(weights), p=weights / weights.sum())](rng)
    return image.astype(np.float32), labels.astype(np.int32)
