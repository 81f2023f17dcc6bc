"""The scene file serializer: the only code that knows the stored keys and feature names."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from segtool import _kernels
from segtool._kernels.constants import MAX_CHANNEL_COUNT
from segtool.errors import UsageError, format_message
from segtool.io.digest import compute_digest
from segtool.models.tree_ensemble import TreeEnsemble
from segtool.options import SCENE_TYPE_NAMES, InputOptions
from segtool.scenes.calibration import MAX_OBJECT_SIZE, MIN_ZOOM, Tuning
from segtool.scenes.registry import SCENE_TYPES

SCENE_INPUT_OPTIONS = ("bands", "nodata", "axes", "alpha")  # the input options that a fitted scene stores

_FORMAT = "segtool scene"
_BASE_VERSION = 1
_INPUT_OPTIONS_VERSION = 2  # a version 1 reader would ignore 'input_options' and 'multichannel'
_MAX_FILE_BYTES = 50_000_000  # a fitted scene takes under 1% of this
_MAX_LEAF_LOG_ODDS = 100
_MAX_AXIS_WEIGHT = 100
_JSON_TYPE_NAMES = {dict: "an object", list: "an array", str: "a string", int: "an integer", int | float: "a number"}

_SCALAR_FEATURES = (
    *("noise", "scale", "object size", "things are dark", "coverage by things", "colourfulness"),
    *("first area", "second area", "area ratio", "border length", "border length over first size"),
    *("border share of first", "border share of second", "first rim share", "second rim share"),
    *("first width", "second width", "first raggedness", "second raggedness", "union raggedness"),
    *("first ellipse fill", "second ellipse fill", "union ellipse fill", "ellipse fill gain"),
    *("first elongation", "second elongation", "union elongation"),
    *("border straightness", "border winding", "border span over union width"),
    *("lightness histogram distance", "chroma histogram distance", "texture histogram distance"),
    *("histogram distance", "histogram distance by size"),
)
_MAP_NAMES = (
    *("lightness", "colour 2", "colour 3", "colour 4", "colour 5", "fine lightness", "broad lightness", "ridge"),
    *("relief", "lightness slope", "chroma slope", "broad slope", "salience", "calm", "texture", "depth"),
)
_MAP_FEATURE_TEMPLATES = (
    *("first {}", "second {}", "first spread of {}", "second spread of {}"),
    *("border {}", "border {} over first", "border {} over second", "border {} as share of lower"),
    *("first {} over second", "net rise in {}", "contrast in {}", "separation in {}", "step in {} over outlines"),
)
_COLOR_FEATURES = (
    *("colour contrast", "colour contrast by size"),
    *("colour contrast over first spread", "colour contrast over second spread", "colour separation"),
    *("colour step", "colour step over contrast", "colour step over second spread", "net colour rise"),
    *("first colour spread", "second colour spread"),
)
# The stored name of each index of the feature vector. Users' files contain these names, so they never change.
STORED_FEATURE_NAMES = (
    *_SCALAR_FEATURES,
    *(template.format(map_name) for template in _MAP_FEATURE_TEMPLATES for map_name in _MAP_NAMES),
    *_COLOR_FEATURES,
)


@dataclass(frozen=True, eq=False)
class StoredScene:
    """The fields of a scene that its file holds."""

    like: str  # the name of the scene type
    level: float  # at which the hierarchy is cut
    merge_cost: TreeEnsemble = field(repr=False)  # the log-odds that two adjacent regions are different segments
    foreground_classifier: TreeEnsemble | None = field(default=None, repr=False)  # the log-odds of foreground
    tuning: Tuning | None = field(default=None, repr=False)
    input_options: Mapping[str, Any] = field(default_factory=dict)  # the SCENE_INPUT_OPTIONS that were set for the fit
    assumes_rgb: bool = False  # it was fitted with any three bands compared as sRGB, as segtool 0.2 did


def write_scene_file(scene: StoredScene, path: str, force: bool) -> None:
    from segtool.io.manifest import check_standalone_output, write_standalone_file

    check_standalone_output(path, [], force)
    write_standalone_file(path, "scene", [encode_scene(scene)])


def read_scene_file(path: str) -> tuple[StoredScene, str]:
    """Return the scene in `path` and the SHA-256 digest of the file.

    Raises OSError if `path` cannot be read, and UsageError if its content is invalid.
    """
    with open(path, "rb") as file:
        content = file.read(_MAX_FILE_BYTES + 1)
    with _prefix_errors(f"invalid scene file {path}"):
        if len(content) > _MAX_FILE_BYTES:
            raise UsageError(f"the size exceeds {_MAX_FILE_BYTES:,} bytes")
        scene = _decode_scene(_parse_json(content))
    return scene, compute_digest(content)


def encode_scene(scene: StoredScene) -> bytes:
    """Encode `scene` as JSON with one line per tree, in the lowest format version that represents it."""
    is_multichannel = scene.tuning and scene.tuning.is_multichannel
    version = _INPUT_OPTIONS_VERSION if scene.input_options or is_multichannel else _BASE_VERSION
    header: dict[str, Any] = {"format": _FORMAT, "version": version, "like": scene.like, "level": scene.level}
    header["assumes_rgb"] = scene.assumes_rgb
    if scene.input_options:
        header["input_options"] = dict(scene.input_options)
    if tuning := scene.tuning:
        axes = None if tuning.axes is None else tuning.axes.tolist()
        header["tuning"] = {"object_size": tuning.object_size, "zoom": tuning.zoom, "axes": axes}
        header["tuning"]["multichannel"] = tuning.is_multichannel
    sections = [json.dumps(header).removesuffix("}")]
    for key, ensemble in (("cost", scene.merge_cost), ("thing", scene.foreground_classifier)):
        if ensemble:
            sections.append(f'"{key}": {encode_ensemble(ensemble, STORED_FEATURE_NAMES)}')
    return ",\n".join(sections).encode() + b"}\n"


def encode_ensemble(ensemble: TreeEnsemble, feature_names: tuple[str, ...]) -> str:
    used_features, feature_indices = np.unique(ensemble.split_features, return_inverse=True)
    columns = {
        "parted": ensemble.split_leaves.tolist(),
        "cues": feature_indices.reshape(ensemble.split_features.shape).tolist(),
        "thresholds": _to_shortest_decimals(ensemble.thresholds),
        "values": _to_shortest_decimals(ensemble.leaf_values),
    }
    trees = [dict(zip(columns, tree, strict=True)) for tree in zip(*columns.values(), strict=True)]
    lines = ",\n".join(json.dumps(tree, separators=(",", ":")) for tree in trees)
    used_names = json.dumps([feature_names[index] for index in used_features])
    return f'{{"cues": {used_names},\n"trees": [\n{lines}\n]}}'


def _to_shortest_decimals(values: np.ndarray) -> list[list[float]]:
    """Return the shortest decimals that round-trip to the float32 `values`."""
    return values.astype(str).astype(float).tolist()


def _parse_json(content: bytes) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"not valid JSON ({error})") from None


def _decode_scene(document: Any) -> StoredScene:
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise UsageError(f"expected a JSON object whose 'format' is {_FORMAT!r}")
    version = _get_field(document, "version", int)
    if version > _INPUT_OPTIONS_VERSION:
        raise UsageError(f"'version' is {version}, which needs a newer segtool")
    like = _get_field(document, "like", str)
    if like not in SCENE_TYPE_NAMES:
        raise UsageError(f"'like' must be one of {', '.join(SCENE_TYPE_NAMES)}, got {like!r}")
    level = _get_field(document, "level", int | float)
    if not 0 < level < 1:
        raise UsageError(f"'level' must be in (0, 1), got {level}")

    def decode_section(key: str, decode: Any, *arguments: Any) -> Any:
        section = _get_field(document, key, dict)
        with _prefix_errors(f"in {key!r}"):
            return decode(section, *arguments)

    scene_type = SCENE_TYPES[like]
    merge_cost = decode_section("cost", decode_ensemble, STORED_FEATURE_NAMES)
    foreground_classifier = None
    if scene_type.has_background:
        foreground_classifier = decode_section("thing", decode_ensemble, STORED_FEATURE_NAMES)
    has_tuning = "tuning" in document and not scene_type.is_frame_relative
    return StoredScene(
        like=like,
        level=level,
        merge_cost=merge_cost,
        foreground_classifier=foreground_classifier,
        tuning=decode_section("tuning", _decode_tuning) if has_tuning else None,
        input_options=decode_section("input_options", _decode_input_options) if "input_options" in document else {},
        assumes_rgb=_get_flag(document, "assumes_rgb", default=True),
    )


def _decode_input_options(section: dict[str, Any]) -> Mapping[str, Any]:
    if unknown := section.keys() - set(SCENE_INPUT_OPTIONS):
        raise UsageError(f"unknown option {min(unknown)!r}; expected {', '.join(SCENE_INPUT_OPTIONS)}")
    options = InputOptions(**section)
    return {name: getattr(options, name) for name, value in section.items() if value is not None}


def _decode_tuning(section: dict[str, Any]) -> Tuning:
    object_size = _get_number_in_range(section, "object_size", 1, MAX_OBJECT_SIZE)
    zoom = _get_number_in_range(section, "zoom", MIN_ZOOM, 1)
    if section.get("axes") is None:
        return Tuning(object_size, zoom)
    axes = _to_matrix(section["axes"], "axes", np.float64)
    if not axes.size or len(axes) > MAX_CHANNEL_COUNT:
        raise UsageError(f"'axes' must have 1 to {MAX_CHANNEL_COUNT} non-empty rows, got shape {axes.shape}")
    _check_range(axes, "axes", -_MAX_AXIS_WEIGHT, _MAX_AXIS_WEIGHT)
    return Tuning(object_size, zoom, axes, _get_flag(section, "multichannel", default=False))


def decode_ensemble(section: dict[str, Any], feature_names: tuple[str, ...]) -> TreeEnsemble:
    """Decode a tree ensemble and validate its indices, because the compiled kernel has no bounds checks."""
    index_by_name = {name: index for index, name in enumerate(feature_names)}
    used_names = _get_field(section, "cues", list)
    for name in used_names:
        if not isinstance(name, str) or name not in index_by_name:
            raise UsageError(f"'cues' has the unknown feature {name!r}, which may need a newer segtool")
    trees = _get_field(section, "trees", list)
    if not trees or not all(isinstance(tree, dict) for tree in trees):
        raise UsageError("'trees' must be a non-empty array of objects")

    def stack_field(key: str, dtype: type) -> np.ndarray:
        return _to_matrix([_get_field(tree, key, list) for tree in trees], key, dtype)

    split_leaves = stack_field("parted", np.int32)
    feature_indices = stack_field("cues", np.int32)
    thresholds = stack_field("thresholds", np.float32)
    leaf_values = stack_field("values", np.float32)
    split_count = split_leaves.shape[1]
    if split_count >= _kernels.MAX_LEAF_COUNT:
        raise UsageError(f"a tree may have at most {_kernels.MAX_LEAF_COUNT - 1} splits, got {split_count}")
    _check_row_length(feature_indices, "cues", split_count)
    _check_row_length(thresholds, "thresholds", split_count)
    _check_row_length(leaf_values, "values", split_count + 1)
    _check_range(split_leaves, "parted", -1, split_count - 1)
    _check_range(feature_indices, "cues", 0, len(used_names) - 1)
    _check_range(thresholds, "thresholds", -np.inf, np.inf)
    _check_range(leaf_values, "values", -_MAX_LEAF_LOG_ODDS, _MAX_LEAF_LOG_ODDS)
    used_features = np.array([index_by_name[name] for name in used_names], np.int32)
    return TreeEnsemble(split_leaves, used_features[feature_indices], thresholds, leaf_values)


def _get_field(section: dict[str, Any], key: str, expected_type: Any) -> Any:
    if key not in section:
        raise UsageError(f"missing key {key!r}")
    value = section[key]
    if isinstance(value, bool) or not isinstance(value, expected_type):
        raise UsageError(f"{key!r} must be {_JSON_TYPE_NAMES[expected_type]}, got {json.dumps(value):.40}")
    return value


def _get_flag(section: dict[str, Any], key: str, default: bool) -> bool:
    value = section.get(key, default)
    if not isinstance(value, bool):
        raise UsageError(f"{key!r} must be true or false, got {json.dumps(value):.40}")
    return value


def _get_number_in_range(section: dict[str, Any], key: str, minimum: float, maximum: float) -> float:
    value = _get_field(section, key, int | float)
    if not minimum <= value <= maximum:
        raise UsageError(f"{key!r} must be in [{minimum}, {maximum}], got {value}")
    return float(value)


def _to_matrix(rows: Any, key: str, dtype: type) -> np.ndarray:
    error = UsageError(f"{key!r} must be rows of equal length that hold {np.dtype(dtype)} values")
    try:
        with np.errstate(over="raise"):
            matrix: np.ndarray = np.array(rows, dtype)
    except (ValueError, TypeError, ArithmeticError):
        raise error from None
    if matrix.ndim != 2:
        raise error
    return matrix


def _check_row_length(matrix: np.ndarray, key: str, expected_length: int) -> None:
    if matrix.shape[1] != expected_length:
        raise UsageError(f"{key!r} must have {expected_length} entries per tree, got {matrix.shape[1]}")


def _check_range(values: np.ndarray, key: str, minimum: float, maximum: float) -> None:
    is_in_range = (values >= minimum) & (values <= maximum)
    if not is_in_range.all():
        raise UsageError(f"{key!r} must be in [{minimum}, {maximum}], got {values[~is_in_range][0]}")


@contextmanager
def _prefix_errors(prefix: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(format_message("{}: {}", prefix, error)) from None
