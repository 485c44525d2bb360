"""Migrates objects that were stored under an earlier version of scikit-learn."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sklearn
from sklearn.calibration import CalibratedClassifierCV
from sklearn.tree import BaseDecisionTree
from sklearn.tree._tree import NODE_DTYPE, Tree

NUMERIC_TREE_ARGUMENT_COUNT = 3
"""The number of constructor arguments of a `Tree` in versions without categorical splits."""

_CATEGORICAL_TREE_ATTRIBUTES = (
    "is_categorical_",
    "_categorical_counts",
    "_categorical_encoder",
    "_preprocessor",
)


def is_installed_version(sklearn_version: str) -> bool:
    """Compare with the installed scikit-learn, ignoring the patch number."""
    return sklearn_version.split(".")[:2] == str(sklearn.__version__).split(".")[:2]


def resolve_module_name(name: str) -> str:
    """Return the importable name of a module. Some builds store their losses under "_loss"."""
    return "sklearn._loss._loss" if name == "_loss" else name


def build_tree(fields: Mapping[str, Any], values: Any, feature_count: int, depth: int = 0) -> Any:
    """Return a tree of the installed version from its node arrays, by field name.

    `values` has the shape (nodes, outputs, classes). Splits are numeric by default.
    """
    nodes = np.zeros(len(values), NODE_DTYPE)
    nodes["split_kind"] = np.where(fields["left_child"] == -1, -1, 0)
    for name, field in fields.items():
        nodes[name] = field
    _, output_count, class_count = values.shape
    class_counts = np.full(output_count, class_count, np.intp)
    tree = Tree(feature_count, class_counts, output_count, np.full(feature_count, -1, np.intp))
    state = {"max_depth": depth, "node_count": len(nodes), "nodes": nodes}
    tree.__setstate__(state | {"values": np.ascontiguousarray(values)})
    return tree


def upgrade_tree_state(state: Mapping[str, Any], feature_count: int) -> Any:
    """Return a tree of the installed version from the pickled state of an earlier one."""
    fields = {name: state["nodes"][name] for name in state["nodes"].dtype.names}
    return build_tree(fields, state["values"], feature_count, state["max_depth"])


def add_missing_attributes(instance: Any) -> None:
    """Give a scikit-learn estimator the defaults of the attributes that were added since."""
    if not (type(instance).__module__.startswith("sklearn.") and hasattr(instance, "get_params")):
        return
    for name, parameter in inspect.signature(type(instance)).parameters.items():
        if parameter.default is not parameter.empty:
            vars(instance).setdefault(name, parameter.default)
    if isinstance(instance, BaseDecisionTree) and hasattr(instance, "tree_"):
        for name in _CATEGORICAL_TREE_ATTRIBUTES:
            vars(instance).setdefault(name, None)


def has_changed_calibration(instance: Any) -> bool:
    """Whether `instance` calibrates `predict_proba`: as logits in 1.10, directly in 1.8."""
    return isinstance(instance, CalibratedClassifierCV) and not all(
        hasattr(each.estimator, "decision_function") for each in instance.calibrated_classifiers_
    )


def check_tree_links(is_split: Any, links: Sequence[Any], feature: Any, feature_count: int) -> None:
    """Validate child and feature indices, which scikit-learn reads without bounds checks."""
    splits = np.flatnonzero(is_split)
    are_children_valid = all(
        ((splits < children[splits]) & (children[splits] < len(is_split))).all()
        for children in links
    )
    are_features_valid = ((feature[splits] >= 0) & (feature[splits] < feature_count)).all()
    if not (len(is_split) and are_children_valid and are_features_valid):
        raise ValueError("a tree has a node or feature index out of range")
