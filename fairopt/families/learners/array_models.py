"""Linear models and tree ensembles that were loaded from plain arrays."""

import zlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.ensemble._hist_gradient_boosting.common import PREDICTOR_RECORD_DTYPE
from sklearn.ensemble._hist_gradient_boosting.predictor import TreePredictor
from sklearn.utils import check_array
from sklearn.utils._openmp_helpers import _openmp_effective_n_threads

from fairopt.families.learners.array_steps import ArrayStep, apply_steps, decode_array
from fairopt.families.learners.model_schema import (
    NODE_DTYPE,
    LinearRecord,
    PredictorRecord,
    TreeEnsembleRecord,
)
from fairopt.families.learners.sklearn_upgrade import build_tree, check_tree_links

_INVERSE_LINKS: Mapping[str, Callable[[Any], Any]] = {
    "identity": np.asarray,
    "logistic": expit,
    "half_logistic": lambda scores: expit(2 * scores),
    "exponential": np.exp,
}
_BITSET_WORD_COUNT = 8


class LinearModel:
    """Predicts inverse_link(X @ coefficients + intercept)."""

    def __init__(self, record: LinearRecord) -> None:
        self.record, self.estimator_name = record, record.name
        self._coefficients = decode_array(record.coefficients)
        self._intercept = decode_array(record.intercept).reshape(1)

    def predict(self, inputs: Any) -> Any:
        matrix = check_array(inputs, accept_sparse="csr", input_name="X")
        return _INVERSE_LINKS[self.record.link](matrix @ self._coefficients + self._intercept)


class TreeEnsemble:
    """Traverses the saved nodes with the compiled kernels of the installed scikit-learn."""

    def __init__(self, record: TreeEnsembleRecord) -> None:
        self.record, self.estimator_name = record, record.name
        self._steps = [ArrayStep(step) for step in record.steps]
        self._category_sets = np.array(record.category_sets, np.uint32).reshape(
            -1, _BITSET_WORD_COUNT
        )
        trees = np.split(_decompress_nodes(record), np.cumsum(record.node_counts)[:-1])
        self._kernels = [self._build_kernel(nodes) for nodes in trees]

    def _build_kernel(self, nodes: Any) -> Any:
        is_leaf, feature_count = nodes["left"] == -1, self.record.feature_count
        check_tree_links(~is_leaf, (nodes["left"], nodes["right"]), nodes["feature"], feature_count)
        if nodes["category_set"].max() >= len(self._category_sets):
            raise ValueError("a tree's category_set index is out of range")
        if self.record.precision == "float32":
            fields = {
                "left_child": nodes["left"],
                "right_child": nodes["right"],
                "feature": nodes["feature"],
                "threshold": nodes["threshold"],
                "missing_go_to_left": nodes["is_missing_left"],
            }
            return build_tree(fields, nodes["value"].reshape(-1, 1, 1), feature_count)
        converted = np.zeros(len(nodes), PREDICTOR_RECORD_DTYPE)
        converted["is_leaf"], converted["value"] = is_leaf, nodes["value"]
        converted["left"], converted["right"] = nodes["left"], nodes["right"]
        converted["feature_idx"], converted["num_threshold"] = nodes["feature"], nodes["threshold"]
        converted["missing_go_to_left"] = nodes["is_missing_left"]
        converted["is_categorical"] = nodes["category_set"] >= 0
        converted["bitset_idx"] = nodes["category_set"].clip(0)
        return TreePredictor(converted, self._category_sets, self._category_sets)

    def predict(self, inputs: Any) -> Any:
        record, is_single_precision = self.record, self.record.precision == "float32"
        finiteness = "allow-nan" if is_single_precision else False
        matrix = check_array(
            apply_steps(self._steps, inputs),
            accept_sparse="csr" if is_single_precision else False,
            dtype=record.precision,
            ensure_all_finite=finiteness if record.allows_missing else True,
            input_name="X",
        )
        if matrix.shape[1] != record.feature_count:
            raise ValueError(f"expected {record.feature_count} features, got {matrix.shape[1]}")
        arguments: tuple[Any, ...] = ()
        if not is_single_precision:
            # The steps turn unknown categories into NaN, so every remaining code is known.
            known_codes = np.full((1, _BITSET_WORD_COUNT), 2**32 - 1, np.uint32)
            set_indices = np.zeros(record.feature_count, np.uint32)
            arguments = known_codes, set_indices, _openmp_effective_n_threads()
        total = np.full(matrix.shape[0], record.baseline)
        for kernel in self._kernels:
            total += kernel.predict(matrix, *arguments).ravel()
        return _INVERSE_LINKS[record.link](total / record.divisor)


def count_node_bytes(record: PredictorRecord) -> int:
    """Return the size of the decompressed tree nodes."""
    return 0 if isinstance(record, LinearRecord) else sum(record.node_counts) * NODE_DTYPE.itemsize


def _decompress_nodes(record: TreeEnsembleRecord) -> Any:
    byte_count = count_node_bytes(record)
    content = zlib.decompressobj().decompress(record.nodes, byte_count + 1)
    if len(content) != byte_count:
        raise ValueError("the length of the nodes differs from node_counts")
    return np.frombuffer(content, NODE_DTYPE)


def decode_predictor(record: PredictorRecord) -> LinearModel | TreeEnsemble:
    return LinearModel(record) if isinstance(record, LinearRecord) else TreeEnsemble(record)
