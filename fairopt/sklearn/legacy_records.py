"""Converts the objects in a pickle of fairopt 0.1.0 to version 1 records.

Every class and attribute name that is read here is the name in that release. Do not rename them.
"""

from typing import Any, ClassVar

import numpy as np

from fairopt.errors import DataError
from fairopt.rules.serialization.values import encode_value, encode_values
from fairopt.sklearn.embedded_rule import build_embedded_record
from fairopt.sklearn.solution_record import encode_index, encode_table
from fairopt.spec.serialization import Record, encode_containers


class LegacyObject:
    """Receives the attributes of an instance of the class `class_name`, and has no behaviour."""

    class_name: ClassVar[str]

    def __init__(self, enum_value: int) -> None:
        self.enum_value = enum_value  # pickle calls the constructor only for an enum member


SPEC_TAGS = {
    "Spec": "spec",
    "Classification": "classification",
    "Regression": "regression",
    "Sum": "sum",
    "Named": "named",
    "Usual": "decision_default",
    "MarginOf": "error_margin",
    "Of": "positive_actions",
    "Where": "filter",
    "By": "group_by",
    "Reduced": "aggregation",
    "Welfare": "welfare",
    "OfOutput": "output_transform",
    "Term": "term",
    "Statistic": "linear_statistic",
    "PerMember": "per_entity",
    "Quotient": "ratio",
    "Divergence": "divergence",
    "Distance": "distance",
    "AllOf": "conjunction",
    "Always": "ex_post",
    "Limit": "bound",
    "Parity": "parity",
    "Calibration": "calibration",
    "Subgroups": "subgroup_parity",
    "Individual": "lipschitz",
}
_ENUM_MEMBERS = {
    "Role": ("any", "positive", "negative", "same", "different", "valued"),
    "Shape": ("linear", "convex", "concave", "ratio", "other"),
}
_PRIVATE_KEYS = {
    "_is_reversed": "is_positive_first",
    "_score_names": "score_columns",
    "_lone": "sensitive_column",
    "_hidden": "hidden_columns",
    "_shares": "fold_weights",
    "_rule_reads": "rule_columns",
}


def create_unsupported_error(class_name: str) -> DataError:
    return DataError(
        f"the pickle holds a {class_name} outside an estimator, and only FairClassifier and "
        "FairRegressor are converted. Open it with fairopt 0.1.0, and write the rule with .save()."
    )


def convert_spec_value(value: Any) -> Any:
    name = value.class_name if isinstance(value, LegacyObject) else None
    if name in SPEC_TAGS:
        fields = vars(value).items()
        return {"type": SPEC_TAGS[name]} | {key: convert_spec_value(v) for key, v in fields}
    if name in _ENUM_MEMBERS:
        return {"type": "constant", "name": _ENUM_MEMBERS[name][value.enum_value - 1]}
    if name == "FrozenDict":
        value = frozendict(value._items)
    return encode_containers(value, convert_spec_value)


def convert_estimator(estimator: LegacyObject) -> Record:
    public = dict(vars(estimator))
    private = {key: public.pop(name) for name, key in _PRIVATE_KEYS.items() if name in public}
    record: Record = {"record_version": 1, "private": private}
    solution, rule = public.pop("solution_", None), public.pop("rule_", None)
    if solution is not None:
        record["solution"] = _convert_solution(solution)
    if rule is not None and (solution is None or rule is not solution._plan):
        record["rule"] = _convert_embedded_rule(rule)
    return record | {"public": convert_spec_value(public)}


def _convert_solution(solution: Any) -> Record:
    return {
        "status": solution.status,
        "objective": solution.objective,
        "bound": solution.bound,
        "assured_objective": solution.assured_objective,
        "randomized_share": solution.coin_share,
        "not_covered": solution.not_covered,
        "notes": solution.notes,
        "shadow_prices": solution._prices,
        "sampling_errors": solution._drifts,
        "count_column": solution._count,
        "weight_column": solution._weight,
        "expectation_requirements": list(solution._readings) if solution.coin_share else [],
        "spec": convert_spec_value(solution.spec),
        "rule": _convert_embedded_rule(solution._plan),
        "evaluations": {name: vars(evaluation) for name, evaluation in solution._readings.items()},
        "row_index": encode_index(solution._index),
        "distribution_codes": solution._chances.code,
        "distributions": solution._chances.lotteries,
        "group_summaries": [
            vars(each) | {"rates": encode_table(each.rates), "shares": encode_table(each.shares)}
            for each in solution.portraits
        ],
    }


def _convert_embedded_rule(rule: Any) -> Record:
    return build_embedded_record(lambda: _convert_rule(rule), vars(rule).get("about", {}), 1)


def _convert_rule(rule: Any) -> Record:
    """Return the rule in version 1 of the saved format."""
    record: Record
    match rule.class_name:
        case "ThresholdRule":
            record = {"type": "thresholds", **_convert_thresholds(rule)}
        case "OutputRule":
            record = {"type": "outputs", **_convert_thresholds(rule)}
        case "PriceRule":
            record = {"type": "prices", **_convert_prices(rule)}
        case "ConstantRule":
            record = {"type": "constant", "action": int(rule.action), "uses": list(rule.uses)}
        case "MixedRule":
            record = {
                "type": "mixture",
                "uses": list(rule.uses),
                "weights": rule.weights.tolist(),
                "rules": [_convert_rule(component) for component in rule.rules],
            }
        case "LipschitzRule":
            record = {
                "type": "lipschitz",
                "features": list(rule.distance.features),
                "metric": encode_value(rule.distance.metric),
                "scale": rule.distance.scale,
                "points": rule.points.tolist(),
                "selected": rule.selected.tolist(),
            }
        case "ListedRule":
            index = rule.people.index
            record = {
                "type": "listed",
                "features": list(rule.features),
                "labels": {"names": encode_values(index.names), "values": encode_values(index)},
                "points": rule.people.to_numpy().tolist(),
                "chances": rule.given.lotteries[rule.given.code].tolist(),
            }
        case _:
            raise create_unsupported_error(rule.class_name)
    return record | {"actions": encode_values(rule.actions)}


def _convert_thresholds(rule: Any) -> Record:
    cells: list[Record] = [{"values": encode_values(key), "bands": []} for key in rule.cells]
    for index, floor, row in zip(rule.cell, rule.floor.tolist(), rule.lotteries, strict=True):
        band = {"floor": None if floor == -np.inf else floor, "chances": row.tolist()}
        cells[index]["bands"].append(band)
    return {
        "score": rule.score,
        "uses": list(rule.uses),
        "cells": cells,
        "whole_scores": bool(rule.whole_scores),
    }


def _convert_prices(rule: Any) -> Record:
    terms, start, tie_break = [], 0, rule.tie_break
    for term in rule.tariff.terms:
        grouping = term.grouping
        span = slice(start, start := start + len(grouping.keys) + 1)
        terms.append(
            {
                "action": int(term.action),
                "factors": [{"column": factor} for factor in term.feature],
                "by": list(grouping.columns),
                "where": [(name, encode_values(values)) for name, values in grouping.conditions],
                "groups": [encode_values(key) for key in grouping.keys],
                "prices": rule.prices[:, span].tolist(),
                "tie_prices": None if tie_break is None else tie_break.prices[span].tolist(),
            }
        )
    return {
        "known": {name: encode_values(values) for name, values in rule.values.items()},
        "eligible": list(rule.tariff.eligible.items()),
        "default": int(rule.tariff.default),
        "weights": rule.weights.tolist(),
        "terms": terms,
        "unit": float(rule.unit),
        "tie_width": None if tie_break is None else float(tie_break.width),
    }
