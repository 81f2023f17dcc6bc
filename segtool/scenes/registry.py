"""The scene types, by the names that options and scene files use."""

from typing import Any

from segtool.scenes.aerial import AerialScene
from segtool.scenes.base import SceneType
from segtool.scenes.objects import ObjectsScene
from segtool.scenes.photo import PhotoScene

_TYPES: tuple[SceneType[Any], ...] = (PhotoScene(), AerialScene(), ObjectsScene())
SCENE_TYPES = {scene_type.name: scene_type for scene_type in _TYPES}
