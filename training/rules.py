"""Fixed rules, each of which is appended to a built-in merge cost as one more tree.

They cover simple cases that are too rare in the training images to be learned reliably.
"""

from dataclasses import replace
from typing import NamedTuple

from segtool.hierarchy.features import list_feature_names
from segtool.models.tree_ensemble import TreeEnsemble
from segtool.scenes.scene import Scene


class Rule(NamedTuple):
    thresholds: dict[str, float]  # the rule applies where every one of these features exceeds its threshold
    log_odds: float


# Two uniform regions whose color difference far exceeds their variation.
UNIFORM_REGIONS = Rule({"color separation": 12, "color contrast": 6, "first width": 1.2}, 2.5)
# Two large regions of different color, such as a town and woodland, however irregular their boundary is.
LARGE_LAND_COVERS = Rule({"first area": 12_000, "color separation": 0.35}, 1.0)
# A region as bright as a typical object, adjacent to a large and much darker background.
BRIGHT_OBJECT = Rule({"second area": 3000, "first lightness over second": 22, "first area": 25}, 0.7)


def add_rules(scene: Scene, rules: list[Rule]) -> Scene:
    cost = scene.merge_cost
    for rule in rules:
        cost = cost.concatenate(_convert_to_tree(rule))
    return replace(scene, merge_cost=cost)


def _convert_to_tree(rule: Rule) -> TreeEnsemble:
    """Return a chain of splits, in which an edge advances to the next leaf for each threshold that it exceeds."""
    tree = TreeEnsemble.create_empty(1, len(rule.thresholds) + 1)
    tree.split_leaves[0] = range(len(rule.thresholds))
    tree.split_features[0] = [list_feature_names().index(feature) for feature in rule.thresholds]
    tree.thresholds[0] = list(rule.thresholds.values())
    tree.leaf_values[0, -1] = rule.log_odds
    return tree
