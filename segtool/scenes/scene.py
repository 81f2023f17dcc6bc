"""The public `Scene` type, and the resolution of the `scene` option to one."""

import os
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from segtool.errors import UsageError, format_message
from segtool.option_spec import LoadedScene
from segtool.options import SCENE_TYPE_NAMES, CommonOptions, Options, SceneOptions
from segtool.scenes.base import SceneType
from segtool.scenes.registry import SCENE_TYPES
from segtool.scenes.scene_file import StoredScene, read_scene_file, write_scene_file

AnyOptions = TypeVar("AnyOptions", bound=Options)


class HeldOut(NamedTuple):
    """The mean cross-validation scores of a fitted scene and of the built-in scene."""

    measure: str
    fitted: float
    built_in: float


@dataclass(frozen=True, eq=False)
class Scene(StoredScene, LoadedScene):
    """A model for segmenting one type of image. `fit` returns one; `scene=` takes it or its file.

    Attributes
    ----------
    like : {"photo", "aerial", "objects"}
        The built-in scene whose calibration it uses.
    level : float
        The level at which the hierarchy is cut, from 0 to 1.
    held_out : HeldOut or None
        After `fit`, the name of the `measure`, and the cross-validated scores `fitted` and `built_in`.

    Examples
    --------
    See `fit`.
    """

    held_out: HeldOut | None = None  # set by `fit`, and not stored in the file
    name: str = "fitted"  # the value of the `scene` option
    file_sha256: str | None = field(default=None, repr=False)  # only for a scene from a user's file

    @property
    def type(self) -> SceneType[Any]:
        return SCENE_TYPES[self.like]

    @property
    def is_frame_relative(self) -> bool:
        return self.type.is_frame_relative

    @property
    def has_network(self) -> bool:
        """Whether the shift network may detect the objects. Scene files hold models for the contrast detector."""
        return self.name == "objects" and self.tuning is None

    def save(self, path: str | os.PathLike[str], force: bool = False) -> None:
        """Write the scene to a file, for `scene=` or --scene.

        Parameters
        ----------
        path : path
            The file to write.
        force : bool
            Also replace a file that segtool did not write, or that was edited since.
        """
        write_scene_file(self, os.fspath(path), force)


def load_scene_option(options: AnyOptions) -> AnyOptions:
    """Return `options` with a scene file's path replaced by the scene, so that a batch reads the file once.

    Input options that are not set take the values stored in the scene.
    """
    requested = getattr(options, "scene", "auto")
    if requested in ("auto", *SCENE_TYPE_NAMES):
        return options
    scene = requested if isinstance(requested, Scene) else load_scene(requested)
    if scene.is_frame_relative and getattr(options, "object_size", None):
        raise UsageError(
            format_message("`object_size` has no effect with `scene={!r}`, which is like {}", scene.name, scene.like)
        )
    if isinstance(options, SceneOptions):
        _check_objects_options(scene, options)
    if options.color_space != "lab" and scene.tuning and scene.tuning.axes is not None:
        template = "`color_space` has no effect with `scene={!r}`, which has its own color axes"
        raise UsageError(format_message(template, scene.name))
    return replace(options, scene=scene, **_get_inherited_options(scene, options))  # type: ignore[call-arg]


def _check_objects_options(scene: Scene, options: SceneOptions) -> None:
    if options.objects_option and not scene.type.has_background:
        template = "{} has no effect with `scene={!r}`, which is like {}"
        raise UsageError(format_message(template, options.objects_option, scene.name, scene.like))
    if options.detector == "network" and not scene.has_network:
        template = "`detector='network'` has no effect with `scene={!r}`, which was fitted for the contrast detector"
        raise UsageError(format_message(template, scene.name))
    if options.polarity != "auto" and scene.tuning and scene.tuning.axes is not None:
        template = "`polarity` has no effect with `scene={!r}`, which has its own color axes"
        raise UsageError(format_message(template, scene.name))


def _get_inherited_options(scene: Scene, options: Options) -> dict[str, Any]:
    """Return the stored input options of `scene` that `options` does not set.

    An explicit option overrides the stored one, because another file may order its bands differently.
    """
    fitted_bands = scene.input_options.get("bands")
    if fitted_bands and options.bands and len(options.bands) != len(fitted_bands):
        template = "`scene={!r}` was fitted with `bands={!r}`, so the band count of `bands` must be {}, got {}"
        band_list = ",".join(map(str, fitted_bands))
        raise UsageError(format_message(template, scene.name, band_list, len(fitted_bands), len(options.bands)))
    return {name: value for name, value in scene.input_options.items() if getattr(options, name) is None}


def get_file_scene(options: CommonOptions) -> Scene | None:
    """Return the scene in `options` if it was loaded from a user's file, and otherwise None."""
    scene = getattr(options, "scene", None)
    return scene if isinstance(scene, Scene) and scene.file_sha256 else None


def load_scene(name: str) -> Scene:
    """Load the built-in scene `name`, or else the scene file at that path."""
    if name in SCENE_TYPE_NAMES:
        return _load_built_in_scene(name)
    try:
        stored, digest = read_scene_file(name)
    except OSError as error:
        template = "`scene` takes auto, {} or a file; {}: {}"
        raise UsageError(format_message(template, ", ".join(SCENE_TYPE_NAMES), name, error.strerror)) from None
    return Scene(**vars(stored), name=name, file_sha256=digest)


def get_built_in_path(name: str) -> Path:
    return Path(__file__).with_name(f"{name}.scene")


@cache
def _load_built_in_scene(name: str) -> Scene:
    scene = load_scene(str(get_built_in_path(name)))
    return replace(scene, name=name, file_sha256=None, assumes_rgb=False)
