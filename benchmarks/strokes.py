"""Draw strokes on the objects of the BSDS ground truth, to tune and evaluate `ncut --markers`.

    python strokes.py BSDS_DIRECTORY SPLIT OUTPUT

OUTPUT gets images, truth, sparse and dense, each with a subdirectory `val`, as `bench.py --scribbles` expects.
Strokes are 1 on the object and 2 on the background. The ground truth is 255 on the object.
"""

import itertools
import shutil
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage
from skimage import graph, measure

from segtool.io.readers.labels import read_label_maps

OBJECT, BACKGROUND = 1, 2
STROKE_WIDTH = 4  # pixels
MIN_BACKGROUND_BORDER_FRACTION = 0.07  # a segment with this fraction of the image border is background
OBJECT_AREA_RANGE = 0.03, 0.6  # as fractions of the image
MIN_AGREEMENT_IOU = 0.85  # the IoU at which two annotations are considered to mark the same object


def find_main_object(labels: np.ndarray) -> np.ndarray:
    """Return the mask of the largest connected set of segments that cover little of the image border."""
    border_labels = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    is_inner = np.bincount(border_labels, minlength=labels.max() + 1) < MIN_BACKGROUND_BORDER_FRACTION * len(
        border_labels
    )
    components, count = ndimage.label(is_inner[labels])
    return components == (np.bincount(components.ravel())[1:].argmax() + 1 if count else -1)


def find_consensus_object(annotations: list[np.ndarray]) -> np.ndarray | None:
    masks = [
        mask for mask in map(find_main_object, annotations) if OBJECT_AREA_RANGE[0] < mask.mean() < OBJECT_AREA_RANGE[1]
    ]
    overlaps = [
        ((first & second).sum() / (first | second).sum(), first) for first, second in itertools.combinations(masks, 2)
    ]
    overlap, best = max(overlaps, key=lambda pair: pair[0], default=(0, None))
    return best if overlap > MIN_AGREEMENT_IOU else None


def trace_medial_paths(mask: np.ndarray, count: int) -> list[np.ndarray]:
    """Return `count` paths (N, 2) along the medial axis, from the innermost pixel to the farthest unvisited ones."""
    border_distances = ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]
    fits_stroke = border_distances > STROKE_WIDTH
    innermost = np.unravel_index(border_distances.argmax(), border_distances.shape)
    medial_search = graph.MCP_Geometric(np.where(fits_stroke, 1 / (border_distances + 1), -1))
    medial_search.find_costs([innermost])
    paths, visited = [], [innermost]
    for _ in range(count):
        distances = graph.MCP_Geometric(np.where(fits_stroke, 1.0, -1)).find_costs(visited)[0]
        farthest = np.unravel_index(np.nan_to_num(distances, posinf=-1).argmax(), border_distances.shape)
        paths.append(np.array(medial_search.traceback(farthest)))
        visited += map(tuple, paths[-1])
    return paths


def trace_surrounding_paths(
    mask: np.ndarray, distance_range: tuple, length_range: tuple, rng: np.random.Generator
) -> list[np.ndarray]:
    """Return three paths (N, 2) that follow the contour of `mask` at a distance, on different sides."""
    distances = ndimage.distance_transform_edt(~mask)
    phase = rng.random()
    paths = []
    center = np.array(ndimage.center_of_mass(mask))
    for side in range(3):
        contours = measure.find_contours(distances, min(rng.uniform(*distance_range), distances.max() / 2))
        angle = 2 * np.pi * (phase + side / 3)
        alignments = [np.cos(np.arctan2(*(contour - center).T) - angle) for contour in contours]
        best = max(range(len(contours)), key=lambda index: alignments[index].max())
        middle, half_length = alignments[best].argmax(), rng.integers(*length_range) // 2
        paths.append(contours[best][max(middle - half_length, 0) : middle + half_length])
    return paths


def draw_strokes(mask: np.ndarray, is_dense: bool, rng: np.random.Generator) -> Image.Image:
    if is_dense:
        object_paths = [path[: int(0.92 * len(path)) + 1] for path in trace_medial_paths(mask, 3)]
        background_paths = trace_surrounding_paths(mask, (6, 25), (120, 320), rng)
    else:
        object_paths = [path[: int(rng.uniform(0.3, 0.7) * len(path)) + 1] for path in trace_medial_paths(mask, 2)]
        background_paths = trace_surrounding_paths(mask, (15, 70), (80, 180), rng)
    canvas = Image.new("L", mask.shape[::-1])
    for value, paths in ((OBJECT, object_paths), (BACKGROUND, background_paths)):
        for path in paths:
            ImageDraw.Draw(canvas).line([(x, y) for y, x in path[::4].tolist()], value, STROKE_WIDTH, "curve")
    return canvas


if __name__ == "__main__":
    bsds, split, output = Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3])
    directories = {name: output / name / "val" for name in ("images", "truth", "sparse", "dense")}
    for directory in directories.values():
        directory.mkdir(parents=True)
    for source in sorted((bsds / "images" / split).glob("*.jpg")):
        mask = find_consensus_object(read_label_maps(bsds / "truth" / split / f"{source.stem}.mat"))
        if mask is not None:
            name, rng = f"{source.stem}.png", np.random.default_rng(int(source.stem))
            shutil.copy(source, directories["images"])
            Image.fromarray(mask * np.uint8(255)).save(directories["truth"] / name)
            draw_strokes(mask, False, rng).save(directories["sparse"] / name)
            draw_strokes(mask, True, rng).save(directories["dense"] / name)
