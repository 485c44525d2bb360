"""Fitted objects in the skops format, which names types but holds no code."""

import base64
import importlib
import io
import json
import warnings
import zipfile
from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import sklearn
from sklearn.ensemble._hist_gradient_boosting.predictor import TreePredictor
from sklearn.exceptions import InconsistentVersionWarning
from sklearn.neighbors import BallTree, KDTree
from sklearn.tree._tree import Tree
lazy import skops.io

from fairopt._util.formatting import format_list
from fairopt._util.messages import Parameter
from fairopt._util.size_limits import MAX_MODEL_BYTES
from fairopt.errors import DataError, SpecError
from fairopt.families.learners.cost_sensitive_oracle import create_version_error
from fairopt.families.learners.sklearn_upgrade import (
    NUMERIC_TREE_ARGUMENT_COUNT,
    add_missing_attributes,
    check_tree_links,
    has_changed_calibration,
    is_installed_version,
    resolve_module_name,
    upgrade_tree_state,
)

_TRUSTED_NAMES = {
    "builtins.object",
    "functools.partial",
    "numpy.dtype",
    "numpy.floating",
    "numpy.integer",
    "numpy.mean",
    "numpy.number",
    "scipy.interpolate._bsplines.BSpline",
    "scipy.interpolate._bsplines._BSpline",
    "scipy.sparse._csr.csr_array",
    "scipy.sparse._csr.csr_matrix",
    "sklearn.cluster._kmeans._kmeans_single_elkan",
    "sklearn.cluster._kmeans._kmeans_single_lloyd",
    "sklearn.utils._bunch.Bunch",
    "sklearn.utils._metadata_requests.MetadataRequest",
    "sklearn.utils._metadata_requests.MethodMetadataRequest",
    "sklearn.utils.validation.check_array",
    "types.SimpleNamespace",
}
# Other packages, and the functions of these, can read or write files or the network.
_PURE_FUNCTION_PACKAGES = {"feature_selection", "metrics", "preprocessing"}
_CLASS_PACKAGES = _PURE_FUNCTION_PACKAGES | {
    "_loss",
    "calibration",
    "cluster",
    "compose",
    "ensemble",
    "frozen",
    "gaussian_process",
    "impute",
    "model_selection",
    "neighbors",
    "neural_network",
    "tree",
}


def _is_trusted_by_default(qualified_name: str) -> bool:
    """Return whether a name outside skops's own allowlist is safe to load."""
    if qualified_name in _TRUSTED_NAMES:
        return True
    module_name, _, name = qualified_name.rpartition(".")
    root, package, *submodules = [*module_name.split("."), ""]
    if root != "sklearn" or package not in _CLASS_PACKAGES or "tests" in submodules:
        return False
    value = getattr(importlib.import_module(module_name), name, None)
    is_defined_there = getattr(value, "__module__", None) == module_name  # not merely imported
    return is_defined_there and (isinstance(value, type) or package in _PURE_FUNCTION_PACKAGES)


def encode_archive(objects: list[list[Any]]) -> str:
    """Return a base64 skops archive of `objects`, after checking that it loads."""
    try:
        content = skops.io.dumps(objects, compression=zipfile.ZIP_DEFLATED)
        skops.io.loads(content, trusted=skops.io.get_untrusted_types(data=content))
    except ImportError:
        raise
    except Exception as error:  # the exception type depends on the object
        raise SpecError(
            f"skops cannot save this learner ({error}). Build it from classes and functions that "
            "can be imported, with no lambda."
        ) from error
    return base64.b64encode(content).decode()


def decode_archive(
    text: str, trusted: Sequence[str], sklearn_version: str | None
) -> tuple[list[list[Any]], str]:
    """Return the objects, and `sklearn_version` or else the version stored in the archive."""
    loads = skops.io.loads  # a missing skops is not a damaged file
    try:
        content, stored_version = _migrate_archive(base64.b64decode(text, validate=True))
    except Exception as error:
        raise ValueError(f"its models cannot be read ({error})") from error
    sklearn_version = sklearn_version or stored_version
    try:
        names = skops.io.get_untrusted_types(data=content)
        untrusted = sorted(n for n in names if n not in trusted and not _is_trusted_by_default(n))
        with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
            objects = [] if untrusted else loads(content, trusted=names)
        _migrate_and_validate_objects(objects, is_installed_version(sklearn_version))
    except Exception as error:
        if not is_installed_version(sklearn_version):
            raise create_version_error(sklearn_version, error) from error
        raise ValueError(f"its models cannot be read ({error})") from error
    if untrusted:
        raise DataError(
            t"the rule's models use {format_list(untrusted)}, which loading would import and run. "
            t"If you trust the file and those names, pass {Parameter('trusted', untrusted)}."
        )
    return objects, sklearn_version


def _migrate_archive(content: bytes) -> tuple[bytes, str]:
    """Rewrite what the installed scikit-learn cannot construct; also return the stored version."""
    versions = [sklearn.__version__]

    def migrate_node(node: dict[str, Any]) -> dict[str, Any]:
        if "_sklearn_version" in node:
            versions.append(json.loads(node["_sklearn_version"]["content"]))
        if "__loader__" in node:
            node["__module__"] = resolve_module_name(node["__module__"])
        is_tree = node.get("__loader__") == "TreeNode"
        if is_tree and len(node["__reduce__"]["args"]["content"]) == NUMERIC_TREE_ARGUMENT_COUNT:
            node |= {
                "__module__": "types",
                "__class__": "SimpleNamespace",
                "__loader__": "ObjectNode",
            }
        return node

    output = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(output, "w") as target:
        if sum(member.file_size for member in source.infolist()) > MAX_MODEL_BYTES:
            raise ValueError(f"they unpack to over {MAX_MODEL_BYTES // 10**9} GB")
        for name in source.namelist():
            data = source.read(name)
            if name == "schema.json":
                data = json.dumps(json.loads(data, object_hook=migrate_node)).encode()
            target.writestr(name, data)
    return output.getvalue(), str(versions[-1])


def _migrate_and_validate_objects(root: object, is_current: bool) -> None:
    """Upgrade each object in place, and validate the indices that compiled code follows."""
    pending: list[tuple[Any, int]] = [(root, 0)]
    seen: set[tuple[int, int]] = set()
    while pending:
        instance, feature_count = pending.pop()
        if (id(instance), feature_count) in seen:
            continue
        seen.add((id(instance), feature_count))
        if isinstance(instance, Tree):
            links = instance.children_left, instance.children_right
            check_tree_links(links[0] != -1, links, instance.feature, feature_count)
        elif isinstance(instance, TreePredictor):
            nodes = instance.nodes
            links = nodes["left"], nodes["right"]
            check_tree_links(nodes["is_leaf"] == 0, links, nodes["feature_idx"], feature_count)
            set_indices = nodes["bitset_idx"][nodes["is_categorical"] != 0]
            if (set_indices >= len(instance.raw_left_cat_bitsets)).any():
                raise ValueError("a tree's category set index is out of range")
        elif isinstance(instance, list | tuple | dict):
            members = instance.values() if isinstance(instance, dict) else instance
            pending += [(member, feature_count) for member in members]
        elif isinstance(instance, np.ndarray) and instance.dtype == object:
            pending += [(member, feature_count) for member in instance.flat]
        elif isinstance(instance, partial):
            pending += [(instance.args, feature_count), (instance.keywords, feature_count)]
        elif type(attributes := getattr(instance, "__dict__", None)) is dict:
            feature_count = attributes.get("n_features_in_", feature_count)
            if isinstance(attributes.get("tree_"), SimpleNamespace):
                instance.tree_ = upgrade_tree_state(vars(instance.tree_), feature_count)
            if isinstance(attributes.get("_tree"), KDTree | BallTree):  # rebuilt, not validated
                options = {
                    "metric": instance.effective_metric_,
                    **instance.effective_metric_params_,
                }
                instance._tree = type(instance._tree)(
                    instance._fit_X, instance.leaf_size, **options
                )
            if not is_current and has_changed_calibration(instance):
                raise ValueError(
                    "CalibratedClassifierCV calibrates this model's scores differently"
                )
            add_missing_attributes(instance)
            pending.append((attributes, feature_count))
