"""Encodes fitted scikit-learn models as arrays.

Types are matched exactly, because a subclass may override the prediction.
"""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from sklearn import ensemble, linear_model, svm, tree
from sklearn.base import is_classifier
from sklearn.utils import get_tags

from fairopt.families.learners.array_models import LinearModel, TreeEnsemble
from fairopt.families.learners.array_steps import NoArrayFormError, encode_array, encode_steps
from fairopt.families.learners.model_schema import (
    NODE_DTYPE,
    LinearRecord,
    Link,
    PredictorRecord,
    TreeEnsembleRecord,
)

_LINEAR_MODELS = (
    linear_model.BayesianRidge,
    linear_model.ElasticNet,
    linear_model.ElasticNetCV,
    linear_model.GammaRegressor,
    linear_model.HuberRegressor,
    linear_model.Lasso,
    linear_model.LassoCV,
    linear_model.LinearRegression,
    linear_model.LogisticRegression,
    linear_model.LogisticRegressionCV,
    linear_model.Perceptron,
    linear_model.PoissonRegressor,
    linear_model.QuantileRegressor,
    linear_model.Ridge,
    linear_model.RidgeCV,
    linear_model.RidgeClassifier,
    linear_model.RidgeClassifierCV,
    linear_model.SGDClassifier,
    linear_model.SGDRegressor,
    svm.LinearSVC,
    svm.LinearSVR,
)
_SINGLE_TREES = (
    tree.DecisionTreeClassifier,
    tree.DecisionTreeRegressor,
    tree.ExtraTreeClassifier,
    tree.ExtraTreeRegressor,
)
_FORESTS = (
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
)
_GRADIENT_BOOSTING = (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor)
_HISTOGRAM_BOOSTING = (
    ensemble.HistGradientBoostingClassifier,
    ensemble.HistGradientBoostingRegressor,
)
_LOSS_LINKS: Mapping[str, Link] = {
    "squared_error": "identity",
    "absolute_error": "identity",
    "huber": "identity",
    "quantile": "identity",
    "log_loss": "logistic",
    "exponential": "half_logistic",
    "poisson": "exponential",
    "gamma": "exponential",
}


def encode_predictor(model: Any) -> PredictorRecord:
    """Return the record of a regressor or binary classifier, or raise `NoArrayFormError`."""
    if isinstance(model, LinearModel | TreeEnsemble):
        return model.record
    if type(model) in _LINEAR_MODELS:
        return _encode_linear_model(model)
    if type(model) in _SINGLE_TREES + _FORESTS:
        members = getattr(model, "estimators_", [model])
        column = 1 if is_classifier(model) else 0
        trees = [_extract_nodes(member, member.tree_.value[:, 0, column]) for member in members]
        return _encode_trees(model, trees, "identity", divisor=float(len(trees)))
    if type(model) in _GRADIENT_BOOSTING and model.init in (None, "zero"):
        trees = [
            _extract_nodes(member, model.learning_rate * member.tree_.value[:, 0, 0])
            for member in model.estimators_[:, 0]
        ]
        baseline = model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32)).item()
        return _encode_trees(model, trees, _get_link(model.loss), baseline=baseline)
    if type(model) is ensemble.AdaBoostClassifier and type(model.estimator_) in _SINGLE_TREES:
        trees = [
            _extract_nodes(
                member, np.where(member.tree_.value[:, 0].argmax(axis=1), weight, -weight)
            )
            for member, weight in zip(model.estimators_, model.estimator_weights_, strict=False)
        ]
        divisor = float(model.estimator_weights_.sum())
        return _encode_trees(model, trees, "half_logistic", divisor=divisor)
    if type(model) in _HISTOGRAM_BOOSTING:
        return _encode_histogram_boosting(model)
    raise NoArrayFormError


def _get_link(loss: object) -> Link:
    if not isinstance(loss, str) or loss not in _LOSS_LINKS:
        raise NoArrayFormError
    return _LOSS_LINKS[loss]


def _encode_linear_model(model: Any) -> LinearRecord:
    link: Link = "identity"
    if hasattr(model, "predict_proba"):
        link = _get_link(getattr(model, "loss", "log_loss"))
    elif isinstance(model, linear_model.PoissonRegressor | linear_model.GammaRegressor):
        link = "exponential"
    intercept = np.asarray(model.intercept_, np.result_type(model.coef_, model.intercept_))
    return LinearRecord(
        type(model).__name__, link, encode_array(model.coef_), encode_array(intercept)
    )


def _extract_nodes(model: Any, values: Any) -> Any:
    if model.is_categorical_ is not None:
        raise NoArrayFormError
    source = model.tree_
    nodes = np.zeros(source.node_count, NODE_DTYPE)
    nodes["left"], nodes["right"] = source.children_left, source.children_right
    nodes["feature"], nodes["threshold"] = source.feature, source.threshold
    nodes["is_missing_left"], nodes["category_set"] = source.missing_go_to_left, -1
    nodes["value"] = np.where(source.children_left == -1, values, 0)
    return nodes


def _encode_histogram_boosting(model: Any) -> TreeEnsembleRecord:
    trees, category_sets = [], list[list[int]]()
    for (predictor,) in model._predictors:
        source = predictor.nodes
        nodes = np.zeros(len(source), NODE_DTYPE)
        nodes["left"] = np.where(source["is_leaf"], -1, source["left"].astype(np.int32))
        nodes["right"], nodes["feature"] = source["right"], source["feature_idx"]
        nodes["threshold"], nodes["value"] = source["num_threshold"], source["value"]
        nodes["is_missing_left"] = source["missing_go_to_left"]
        set_indices = source["bitset_idx"].astype(np.int32) + len(category_sets)
        nodes["category_set"] = np.where(source["is_categorical"], set_indices, -1)
        category_sets += predictor.raw_left_cat_bitsets.tolist()
        trees.append(nodes)
    return _encode_trees(
        model,
        trees,
        _get_link(model.loss),
        precision="float64",
        baseline=model._baseline_prediction.item(),
        category_sets=category_sets,
        steps=encode_steps([model._preprocessor]),
    )


def _encode_trees(
    model: Any,
    trees: Sequence[Any],
    link: Link,
    precision: Literal["float32", "float64"] = "float32",
    **fields: Any,
) -> TreeEnsembleRecord:
    return TreeEnsembleRecord(
        name=type(model).__name__,
        link=link,
        feature_count=int(model.n_features_in_),
        allows_missing=bool(get_tags(model).input_tags.allow_nan),
        node_counts=[len(nodes) for nodes in trees],
        nodes=zlib.compress(np.concatenate(trees).tobytes()),
        precision=precision,
        **fields,
    )
