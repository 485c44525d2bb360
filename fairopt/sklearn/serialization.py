"""The versioned record that an estimator pickles as. Record keys never change; attributes may."""

from collections.abc import Mapping
from typing import Any

from fairopt.api.spec_records import decode_spec_value
from fairopt.errors import DataError
from fairopt.sklearn.embedded_rule import decode_embedded_rule, encode_embedded_rule
from fairopt.sklearn.solution_record import decode_solution, encode_solution, get_attributes
from fairopt.spec.serialization import (
    Record,
    check_record_version,
    encode_spec_value,
)

ESTIMATOR_RECORD_VERSION = 1

_PRIVATE_ATTRIBUTES = {
    "is_positive_first": "_is_positive_first",
    "score_columns": "_score_columns",
    "group_columns": "_group_columns",
    "sensitive_column": "_sensitive_column",
    "hidden_columns": "_hidden_columns",
    "fold_weights": "_fold_weights",
    "rule_columns": "_rule_columns",
    "kernel_columns": "_kernel_columns",
    "kernel_width": "_kernel_width",
    "has_repeated_rows": "_has_repeated_rows",
}


def encode_estimator(attributes: Mapping[str, Any]) -> Record:
    """Encode `vars(estimator)`. Parameters and public attributes keep their documented names."""
    public = dict(attributes)
    private = {key: public.pop(name) for key, name in _PRIVATE_ATTRIBUTES.items() if name in public}
    record: Record = {"record_version": ESTIMATOR_RECORD_VERSION, "private": private}
    solution, rule = public.pop("solution_", None), public.pop("rule_", None)
    if solution is not None:
        record["solution"] = encode_solution(solution)
    if rule is not None and (solution is None or rule is not solution.rule):
        record["rule"] = encode_embedded_rule(rule)
    return record | {"public": encode_spec_value(public)}


def decode_estimator(record: Record) -> dict[str, Any]:
    """Invert `encode_estimator`."""
    if "record_version" not in record:
        raise DataError(
            "this estimator was pickled by fairopt 0.1.0. Convert the file with "
            "`fairopt migrate OLD -o NEW`."
        )
    check_record_version(record["record_version"], ESTIMATOR_RECORD_VERSION)
    attributes: dict[str, Any] = decode_spec_value(record["public"])
    if attributes.get("confidence") is not None:
        # A record without the parameter was written when this was the only guarantee.
        attributes.setdefault("guarantee", "finite-sample")
    attributes |= get_attributes(record["private"], _PRIVATE_ATTRIBUTES)
    if "solution" in record:
        solution = decode_solution(record["solution"])
        attributes |= {"solution_": solution, "rule_": solution.rule}
    if "rule" in record:
        attributes["rule_"] = decode_embedded_rule(record["rule"])
    return attributes
