"""Routes the arguments of `fit` to the splitter and to the wrapped estimator."""

import warnings
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

from sklearn import get_config
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import (
    MetadataRequest,
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)
from sklearn.utils.validation import has_fit_parameter
lazy from sklearn.compose import TransformedTargetRegressor
lazy from sklearn.ensemble import (
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
lazy from sklearn.feature_selection import RFE

type Parameters = dict[str, Any]


def create_splitter(cv: Any, y: Any, *, is_stratified: bool, has_groups: bool, seed: int) -> Any:
    """Return the splitter for `cv`. A number of folds is shuffled, and keeps groups together."""
    splitter = check_cv(cv, y, classifier=is_stratified)
    if not isinstance(cv, Integral | None):
        return splitter
    group_splitter = StratifiedGroupKFold if is_stratified else GroupKFold
    cls = group_splitter if has_groups else type(splitter)
    return cls(splitter.n_splits, shuffle=True, random_state=seed)


def _get_routing_splitter(cv: Any) -> Any:
    return GroupKFold() if isinstance(cv, Integral | None) else cv


def create_router(meta_estimator: Any) -> Any:
    """Route `fit` metadata to the `fit` of `estimator` and the `split` of `cv`."""
    request = get_routing_for_object(meta_estimator.estimator)
    # sample_weight applies to the rule and the estimator alike, unless the latter opts out.
    if (
        isinstance(request, MetadataRequest)
        and request.fit.requests.get("sample_weight", 0) is None
    ):
        request.fit.add_request(param="sample_weight", alias=True)
    return (
        MetadataRouter(owner=meta_estimator)
        .add_self_request(meta_estimator)
        .add(estimator=request, method_mapping=MethodMapping().add(caller="fit", callee="fit"))
        .add(
            splitter=_get_routing_splitter(meta_estimator.cv),
            method_mapping=MethodMapping().add(caller="fit", callee="split"),
        )
    )


def route_fit_parameters(
    meta_estimator: Any, sample_weight: Any, fit_params: Mapping[str, Any]
) -> tuple[Parameters, Parameters]:
    """Return the keyword arguments for the splitter's `split` and for the estimator's `fit`."""
    estimator = meta_estimator.estimator
    weights = {} if sample_weight is None else {"sample_weight": sample_weight}
    if get_config()["enable_metadata_routing"]:
        routed = process_routing(meta_estimator, "fit", **weights, **fit_params)
        if weights and not routed["estimator"]["fit"] and not find_weight_keyword(estimator):
            _warn_unweighted(estimator)
        return dict(routed["splitter"]["split"]), dict(routed["estimator"]["fit"])
    estimator_params, split_params = dict(fit_params), {}
    if (groups := estimator_params.pop("groups", None)) is not None:
        if keyword := _find_keyword(estimator, _find_groups_keyword):
            estimator_params[keyword] = groups
        if not keyword or _accepts_groups(_get_routing_splitter(meta_estimator.cv)):
            split_params["groups"] = groups
    if weights:
        if keyword := find_weight_keyword(estimator):
            estimator_params.setdefault(keyword, sample_weight)
        else:
            _warn_unweighted(estimator)
    return split_params, estimator_params


def _find_keyword(estimator: Any, find_own_keyword: Callable[[Any], str | None]) -> str | None:
    """Apply `find_own_keyword` to the last step of a Pipeline, and prefix the step's name."""
    if not isinstance(estimator, Pipeline):
        return find_own_keyword(estimator)
    name, last_step = estimator.steps[-1]
    keyword = _find_keyword(last_step, find_own_keyword)
    return keyword and f"{name}__{keyword}"


def _accepts_groups(splitter: Any) -> bool:
    return bool(get_routing_for_object(splitter).consumes("split", ["groups"]))


def _find_groups_keyword(estimator: Any) -> str | None:
    is_search = isinstance(estimator, BaseSearchCV)
    return "groups" if is_search and _accepts_groups(estimator.cv) else None


def find_weight_keyword(estimator: Any) -> str | None:
    """Return the keyword by which weights reach the final model without metadata routing."""
    match estimator:
        case Pipeline():
            return _find_keyword(estimator, find_weight_keyword)
        case BaseSearchCV() | RFE():
            return find_weight_keyword(estimator.estimator)
        case TransformedTargetRegressor(regressor=regressor):
            return "sample_weight" if regressor is None else find_weight_keyword(regressor)
        case VotingClassifier() | VotingRegressor() | StackingClassifier() | StackingRegressor():
            keywords = {find_weight_keyword(e) for _, e in estimator.estimators if e != "drop"}
            return "sample_weight" if keywords == {"sample_weight"} else None
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None


def _warn_unweighted(estimator: Any) -> None:
    warnings.warn(
        f"{type(estimator).__name__} takes no sample_weight, so only the rule is weighted.",
        stacklevel=5,
    )
