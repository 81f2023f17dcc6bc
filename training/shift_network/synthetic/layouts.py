"""Arrangements of objects: scattered, clustered, piled, or packed into a sheet."""

from functools import cached_property

import cv2
import numpy as np
from numpy.random import Generator

from .fields import COLUMNS, ROWS, SIZE, blur_image, generate_noise, sample_log_uniform, warp_image
from .shapes import sample_contour

_MAX_ATTEMPTS = 600
_CONTOUR_VARIANTS = 24
_SUBPIXEL_BITS = 4


class Layout:
    """A label image, and the geometric maps from which the renderers compute intensities."""

    def __init__(self, labels: np.ndarray, diameter: float, unoccluded_depth: np.ndarray | None = None) -> None:
        self.labels = labels
        self.diameter = diameter
        self.mask = (labels > 0).astype(np.float32)
        self.label_count = int(labels.max()) + 1
        self._unoccluded_depth = unoccluded_depth

    @cached_property
    def distance(self) -> np.ndarray:
        """The distance to the nearest boundary, on both of its sides."""
        labels = self.labels.astype(np.float32)
        label_range = cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
        distance = cv2.distanceTransform((label_range == 0).astype(np.uint8), cv2.DIST_L2, 5)
        return np.minimum(distance, SIZE) + 0.5

    @cached_property
    def radii(self) -> np.ndarray:
        """The radius of each label's largest inscribed circle."""
        radii = np.full(self.label_count, 0.5, np.float32)
        np.maximum.at(radii, self.labels.ravel(), self.distance.ravel())
        return radii

    @cached_property
    def depth(self) -> np.ndarray:
        """The distance to the object's contour, scaled from 0 there to 1 at its center."""
        if self._unoccluded_depth is not None:
            return self._unoccluded_depth * self.mask
        return self.mask * self.distance / self.radii[self.labels]

    @cached_property
    def dome(self) -> np.ndarray:
        """The height of a unit hemisphere over each object."""
        return np.sqrt(np.maximum(self.depth * (2 - self.depth), 0))

    def sample_values(self, rng: Generator, sigma: float) -> np.ndarray:
        """Return an image with one log-normal value for each object, and 0 in the background."""
        return rng.lognormal(0, sigma, self.label_count).astype(np.float32)[self.labels] * self.mask

    def sample_nuclei(self, rng: Generator) -> np.ndarray:
        """Return the opacity of one elliptical nucleus near the center of each object."""
        nuclei = np.zeros((SIZE, SIZE), np.uint8)
        centers = np.zeros(self.label_count, int)
        indices = np.flatnonzero(self.distance == self.radii[self.labels])
        centers[self.labels.flat[indices]] = indices
        fraction = rng.uniform(0.4, 0.8)
        is_present = self.radii[1:] > 1
        for center, radius in zip(centers[1:][is_present], self.radii[1:][is_present], strict=True):
            position = np.array([center % SIZE, center // SIZE]) + rng.normal(0, 0.15 * radius, 2)
            axes = 2 * fraction * min(radius, 0.5 * self.diameter) * rng.uniform((0.9, 0.75), (1.35, 1))
            cv2.ellipse(nuclei, (tuple(position), tuple(axes), rng.uniform(0, 180)), 1, -1)
        return blur_image(nuclei * self.mask, 0.7)


def expand_labels(labels: np.ndarray, radius: float) -> np.ndarray:
    """Give each background pixel within `radius` of an object the label of the nearest object."""
    if not labels.any():
        return labels
    distance, nearest = cv2.distanceTransformWithLabels(
        (labels == 0).astype(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    return labels[labels > 0][nearest - 1] * (distance <= radius)


def _rasterize_contour(contour: np.ndarray) -> tuple[np.ndarray, int, int]:
    """Return the mask of `contour` with a margin, and the row and column of its top left pixel."""
    points = contour.view(float).reshape(-1, 2)
    origin = np.floor(points.min(0)) - 1
    points = points - origin
    width, height = points.max(0).astype(int) + 3
    mask = np.zeros((height, width), np.uint8)
    cv2.fillPoly(mask, [(points * 2**_SUBPIXEL_BITS).astype(np.int32)], 1, shift=_SUBPIXEL_BITS)
    return mask, int(origin[1]), int(origin[0])


def _remove_fragments(labels: np.ndarray, areas: list[int]) -> np.ndarray:
    """Remove the objects that occlusion reduced to a small fraction of their `areas`."""
    visible_areas = np.bincount(labels.ravel(), minlength=len(areas))
    return labels * (visible_areas > 0.12 * np.array(areas))[labels]


def place_objects(
    rng: Generator, shapes: list[str], diameter: float, coverage: float, max_overlap: float, is_pile: bool = False
) -> Layout:
    """Place objects at random, rejecting those that overlap earlier ones by more than the fraction `max_overlap`."""
    labels = np.zeros((SIZE, SIZE), np.int32)
    depth = np.zeros((SIZE, SIZE), np.float32)
    irregularity = rng.random()
    contours = [sample_contour(rng, shapes[rng.integers(len(shapes))], irregularity) for _ in range(_CONTOUR_VARIANTS)]
    count = int(min(_MAX_ATTEMPTS, 1 + 1.3 * coverage * (SIZE / diameter) ** 2))
    sizes = diameter * rng.lognormal(0, sample_log_uniform(rng, 0.06, 0.45), count)
    if rng.random() < 0.15 and diameter < 25:
        sizes[: rng.integers(1, 4)] *= rng.uniform(3, 10)
    cluster_probability = rng.choice([0, 0.4, 0.85])
    orientations = generate_noise(rng, 120) + rng.uniform(0, np.pi)
    orientation_sigma = rng.choice([0.2, 3, 3])
    centers: list[complex] = []
    areas = [0]
    for size in np.clip(sizes, 2.5, 260):
        center = complex(*rng.uniform(-0.02, 1.02, 2)) * SIZE
        if centers and rng.random() < cluster_probability:
            offset = (size + diameter) * rng.uniform(0.35, 0.6) * np.exp(2j * np.pi * rng.random())
            center = centers[rng.integers(len(centers))] + offset
        angle = orientations[int(center.imag) % SIZE, int(center.real) % SIZE] + rng.normal(0, orientation_sigma)
        mask, top, left = _rasterize_contour(center + size * np.exp(1j * angle) * contours[rng.integers(len(contours))])
        inside = np.s_[max(-top, 0) : max(SIZE - top, 0), max(-left, 0) : max(SIZE - left, 0)]
        is_object = mask[inside] > 0
        area = np.count_nonzero(is_object)
        window = np.s_[max(top, 0) : top + mask.shape[0], max(left, 0) : left + mask.shape[1]]
        if area < 4 or np.count_nonzero(labels[window][is_object]) > max_overlap * area:
            continue
        if is_pile:
            distance = cv2.distanceTransform(mask, cv2.DIST_L2, 5)
            depth[window][is_object] = distance[inside][is_object] / distance.max()
        labels[window][is_object] = len(areas)
        areas.append(area)
        centers.append(center)
    return Layout(_remove_fragments(labels, areas), diameter, depth if is_pile else None)


def generate_scatter(rng: Generator, shapes: list[str], diameter: float) -> Layout:
    """Generate separate or touching objects."""
    coverage = sample_log_uniform(rng, 0.004 if rng.random() < 0.15 else 0.06, 1.2)
    return place_objects(rng, shapes, diameter, coverage, rng.choice([0, 0.05, 0.2]))


def generate_pile(rng: Generator, shapes: list[str], diameter: float) -> Layout:
    """Generate objects that occlude each other."""
    return place_objects(rng, shapes, diameter, sample_log_uniform(rng, 0.3, 4), rng.uniform(0.2, 0.8), is_pile=True)


def generate_crowd(rng: Generator, shapes: list[str], diameter: float) -> Layout:
    """Generate objects that have grown until they share flat boundaries."""
    seeds = place_objects(rng, shapes, 0.8 * diameter, sample_log_uniform(rng, 0.3, 3), 0.1)
    labels = expand_labels(seeds.labels, diameter * rng.uniform(0.05, 0.3))
    return Layout(warp_image(rng, labels, diameter / 2, diameter * rng.uniform(0, 0.05)), diameter)


def _select_patches(rng: Generator, labels: np.ndarray, diameter: float) -> np.ndarray:
    """Keep the objects that lie in random contiguous regions."""
    field = generate_noise(rng, max(3 * diameter, rng.uniform(50, 150))) + rng.uniform(-0.4, 1.2)
    return labels * (np.bincount(labels.ravel(), field.ravel()) > 0)[labels]


def generate_sheet(rng: Generator, diameter: float, max_warp: float = 0.12) -> Layout:
    """Generate a warped Voronoi tessellation, sometimes with holes and with rounded corners."""
    aspect = 1 if rng.random() < 0.6 else rng.uniform(1, 3)
    side = int(1.5 * SIZE * aspect**0.5)
    spacing = 0.9 * diameter
    rows, columns = np.mgrid[0:side:spacing, 0:side:spacing]
    columns[::2] += spacing / 2
    points = np.stack([rows.ravel(), columns.ravel()]) + rng.normal(0, spacing * rng.uniform(0.1, 0.5), (2, rows.size))
    points = points[:, rng.random(rows.size) > rng.uniform(0, 0.3)].astype(int) % side
    seeds = np.zeros((side, side), np.int32)
    seeds[points[0], points[1]] = np.arange(1, points.shape[1] + 1)
    rotated = (COLUMNS - SIZE / 2 + 1j * (ROWS - SIZE / 2)) * complex(np.exp(2j * np.pi * rng.random()))
    rows = (side / 2 + rotated.imag * aspect**0.5).astype(int)
    columns = (side / 2 + rotated.real / aspect**0.5).astype(int)
    labels = expand_labels(seeds, side)[rows, columns]
    if rng.random() < 0.75:
        labels = warp_image(rng, labels, diameter * rng.uniform(0.7, 1.5), diameter * rng.uniform(0, max_warp))
        labels = warp_image(rng, labels, diameter / 4, diameter * rng.uniform(0, max_warp / 5))
    if rng.random() < 0.35:
        labels = _select_patches(rng, labels, diameter)
    if rng.random() < 0.35 and diameter > 14:
        radius = diameter * rng.uniform(0.1, 0.25)
        cores = labels * (Layout(labels, diameter).distance > radius)
        labels = expand_labels(cores, radius * rng.uniform(0.6, 1.3))
    return Layout(labels, diameter)


def generate_rod_colony(rng: Generator, diameter: float) -> Layout:
    """Generate densely packed rods, which are aligned within domains."""
    aspect = rng.uniform(2, 6)
    width = max(3.5, diameter / aspect**0.5)
    length = aspect * width
    domain_count = rng.integers(3, 25)
    domain_centers = rng.uniform(0, SIZE, 2 * domain_count).view(complex)
    cores = np.zeros((SIZE, SIZE), np.int32)
    label = 0
    for domain, domain_center in enumerate(domain_centers):
        direction = np.exp(2j * np.pi * rng.random())
        across = np.arange(-SIZE / 2, SIZE / 2, width)[:, None]
        lengths = length * rng.uniform(0.6, 1.4, (len(across), int(SIZE / length) + 2))
        along = lengths.cumsum(1) - lengths / 2 - SIZE / 2 - rng.uniform(0, length, across.shape)
        centers = domain_center + direction * (along + 1j * across)
        is_in_domain = np.abs(centers[..., None] - domain_centers).argmin(-1) == domain
        is_in_domain &= np.abs(centers - SIZE * (0.5 + 0.5j)) < 0.75 * SIZE
        for center, rod_length in zip(centers[is_in_domain], lengths[is_in_domain], strict=True):
            half_axis = direction * np.exp(1j * rng.normal(0, 0.06)) * max(rod_length - width, 1) / 2
            points = center + half_axis * np.linspace(-1, 1, 12)
            if cores[points.imag.astype(int).clip(0, SIZE - 1), points.real.astype(int).clip(0, SIZE - 1)].any():
                continue
            label += 1
            start, end = ((round(point.real), round(point.imag)) for point in points[[0, -1]].tolist())
            cv2.line(cores, start, end, label, max(2, int(0.5 * width)))
    labels = warp_image(rng, expand_labels(cores, width * rng.uniform(0.15, 0.35)), 2 * length, 0.1 * length)
    return Layout(_select_patches(rng, labels, diameter), diameter)
