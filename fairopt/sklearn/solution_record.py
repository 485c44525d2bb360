"""The solution of an estimator as plain data. Record keys never change; attributes may."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

import pandas as pd

from fairopt._util.messages import Note
from fairopt.api.solution import Solution
from fairopt.api.spec_records import decode_spec_value
from fairopt.compiler.evaluation import ConstraintEvaluation
from fairopt.reporting.group_summary import GroupSummary
from fairopt.rules.probabilities import ActionProbabilities
from fairopt.sklearn.embedded_rule import decode_embedded_rule, encode_embedded_rule
from fairopt.spec.serialization import Record, encode_spec_value

_SOLUTION_ATTRIBUTES = {
    "status": "status",
    "objective": "objective",
    "later_objectives": "_later_objectives",
    "bound": "bound",
    "assured_objective": "assured_objective",
    "randomized_share": "coin_share",
    "not_covered": "not_covered",
    "missing_counts": "missing_counts",
    "allow_missing": "_allow_missing",
    "shadow_prices": "_shadow_prices",
    "sampling_errors": "_sampling_errors",
    "count_column": "_count_column",
    "weight_column": "_weight_column",
    "expectation_requirements": "_expectation_requirements",
}
_EVALUATION_ATTRIBUTES = {
    "value": "value",
    "sense": "sense",
    "limit": "limit",
    "excess": "excess",
    "scale": "scale",
    "worst": "worst",
    "missing_count": "missing_count",
    "not_covered": "not_covered",
}


def get_fields(instance: object, attributes: Mapping[str, str]) -> Record:
    """Return the value of each attribute, under its record key."""
    return {key: getattr(instance, attribute) for key, attribute in attributes.items()}


def get_attributes(record: Record, attributes: Mapping[str, str]) -> dict[str, Any]:
    """Return the value of each key in `record`, under its attribute name."""
    return {attribute: record[key] for key, attribute in attributes.items() if key in record}


def encode_index(index: pd.Index) -> Any:
    if isinstance(index, pd.RangeIndex):
        return range(index.start, index.stop, index.step)
    return index.to_numpy()


def encode_table(table: pd.DataFrame) -> Record:
    return {
        "index": table.index.tolist(),
        "index_name": table.index.name,
        "columns": table.columns.tolist(),
        "values": table.to_numpy(),
    }


def _decode_table(record: Record) -> pd.DataFrame:
    index = pd.Index(record["index"], name=record["index_name"])
    return pd.DataFrame(record["values"], index, record["columns"])


def encode_solution(solution: Solution) -> Record:
    """Encode a solution that has a rule on scores. The record holds no input rows."""
    return get_fields(solution, _SOLUTION_ATTRIBUTES) | {
        "notes": list(map(str, solution.notes)),
        "note_codes": [getattr(note, "code", None) for note in solution.notes],
        "spec": encode_spec_value(solution.spec),
        "rule": encode_embedded_rule(solution.rule),
        "evaluations": {
            name: get_fields(evaluation, _EVALUATION_ATTRIBUTES)
            for name, evaluation in solution._evaluations.items()
        },
        "row_index": encode_index(solution._row_index),
        "distribution_codes": solution._probabilities.codes,
        "distributions": solution._probabilities.distributions,
        "group_summaries": [
            {
                "by": summary.by,
                "rates": encode_table(summary.rates),
                "shares": encode_table(summary.shares),
                "regions": summary.regions,
            }
            for summary in solution.group_summaries
        ],
    }


def decode_solution(record: Record) -> Solution:
    solution = Solution.__new__(Solution)
    vars(solution).update(
        get_attributes(record, _SOLUTION_ATTRIBUTES),
        notes=[
            text if code is None else Note(code, text)
            for text, code in zip_longest(record["notes"], record.get("note_codes", ()))
        ],
        spec=decode_spec_value(record["spec"]),
        policy=decode_embedded_rule(record["rule"]),
        _evaluations={
            name: ConstraintEvaluation(**get_attributes(evaluation, _EVALUATION_ATTRIBUTES))
            for name, evaluation in record["evaluations"].items()
        },
        _row_index=pd.Index(record["row_index"]),
        _probabilities=ActionProbabilities(record["distribution_codes"], record["distributions"]),
        group_summaries=[
            GroupSummary(
                s["by"], _decode_table(s["rates"]), _decode_table(s["shares"]), s["regions"]
            )
            for s in record["group_summaries"]
        ],
        valuations=pd.DataFrame(),
        holdout=None,
        _tolerances={},
        _evaluator=None,
        _explainers={},
        _has_rows=True,
    )
    solution.depends_on = solution._list_dependencies()
    return solution
