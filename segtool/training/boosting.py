"""Gradient boosting with LightGBM, and the conversion of its model to a `TreeEnsemble`."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from segtool.errors import UsageError
from segtool.models.tree_ensemble import TreeEnsemble
from segtool.parallel import get_thread_count
from segtool.training.examples import Examples

_EXAMPLES_PER_THREAD = 50_000  # with fewer, LightGBM's threads mostly wait for each other
_L2_PER_LEAF_EXAMPLE = 0.25  # the L2 penalty on leaf values, relative to `min_leaf_examples`


class BoostingConfig(NamedTuple):
    tree_count: int
    leaf_count: int
    learning_rate: float
    min_leaf_examples: int = 40
    binning_sample_size: int = 50_000  # for the candidate thresholds; sorting can take longer than boosting
    initial_model: TreeEnsemble | None = None  # the new trees are fitted to its residuals


def require_lightgbm() -> None:
    try:
        import lightgbm  # noqa: F401
    except ImportError:
        raise UsageError("fitting needs segtool's extra 'fit': pip install lightgbm") from None
    except OSError as error:  # its wheels do not include OpenMP
        hint = "apt install libgomp1, dnf install libgomp, or brew install libomp"
        raise UsageError(f"fitting needs OpenMP for LightGBM ({hint}): {str(error).splitlines()[0]}") from None


def train_ensemble(examples: Examples, usable_features: np.ndarray, config: BoostingConfig) -> TreeEnsemble:
    """Train trees that predict the log-odds of the targets from the feature indices `usable_features`."""
    import lightgbm

    if not len(examples.targets):  # for example, if every image is a single superpixel
        return config.initial_model or TreeEnsemble.create_empty(1, config.leaf_count)

    parameters = {
        "objective": "cross_entropy",
        "num_leaves": config.leaf_count,
        "learning_rate": config.learning_rate,
        "min_data_in_leaf": config.min_leaf_examples,
        "lambda_l2": _L2_PER_LEAF_EXAMPLE * config.min_leaf_examples,
        "feature_fraction": 0.25,
        "max_bin": 63,
        "bin_construct_sample_cnt": config.binning_sample_size,
        "use_missing": False,
        "boost_from_average": False,
        "deterministic": True,
        "force_col_wise": True,  # also makes the result independent of the thread count
        "num_threads": min(get_thread_count(), len(examples.targets) // _EXAMPLES_PER_THREAD + 1),
        "verbosity": -1,
    }
    weights = examples.weights / np.median(examples.weights)
    initial_log_odds = config.initial_model.predict(examples.features) if config.initial_model else None
    features = examples.features[:, usable_features]
    dataset = lightgbm.Dataset(
        features, examples.targets, weight=weights, init_score=initial_log_odds, params=parameters
    )
    trees = lightgbm.train(parameters, dataset, config.tree_count).dump_model()["tree_info"]

    ensemble = TreeEnsemble.create_empty(len(trees), config.leaf_count)
    for tree_index, tree in enumerate(trees):
        _copy_subtree_inplace(ensemble, tree_index, 0, tree["tree_structure"])
    ensemble = replace(ensemble, split_features=usable_features[ensemble.split_features].astype(np.int32))
    return config.initial_model.concatenate(ensemble) if config.initial_model else ensemble


def _copy_subtree_inplace(ensemble: TreeEnsemble, tree_index: int, leaf_index: int, node: dict[str, Any]) -> None:
    """Replace a leaf of `ensemble` with the subtree under `node`, which is from LightGBM's `dump_model`."""
    if "split_index" not in node:
        ensemble.leaf_values[tree_index, leaf_index] = node["leaf_value"]
        return
    split_index = node["split_index"]
    ensemble.split_leaves[tree_index, split_index] = leaf_index
    ensemble.split_features[tree_index, split_index] = node["split_feature"]
    ensemble.thresholds[tree_index, split_index] = _round_down_to_float32(node["threshold"])
    _copy_subtree_inplace(ensemble, tree_index, leaf_index, node["left_child"])
    _copy_subtree_inplace(ensemble, tree_index, split_index + 1, node["right_child"])


def _round_down_to_float32(threshold: float) -> np.float32:
    """Features are float32, so `feature > result` equals `feature > threshold`. Rounding to nearest would not."""
    with np.errstate(over="ignore"):
        nearest = np.float32(threshold)
    return np.nextafter(nearest, np.float32(-np.inf)) if float(nearest) > threshold else nearest
