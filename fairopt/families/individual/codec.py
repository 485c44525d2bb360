"""The saved records of the rules for individual fairness."""

from typing import Annotated

import msgspec

from fairopt.errors import SpecError
from fairopt.rules.serialization.schema import Probability, Record
from fairopt.rules.serialization.values import EMBEDDED_OBJECTS, LabelsRecord, Value, encode_value


class LipschitzRecord(Record, tag="lipschitz"):
    """`selected` holds the selection probability at each of `points`."""

    actions: list[Value]
    features: list[str]
    metric: Value
    scale: Annotated[float, msgspec.Meta(ge=0)]
    points: list[list[float]]
    selected: list[Probability]


class LookupRecord(Record, tag="listed"):
    """`points` and `chances` hold the features and the action distribution of each label."""

    actions: list[Value]
    features: list[str]
    labels: LabelsRecord
    points: list[list[float]]
    chances: list[list[Probability]]


def encode_metric(metric: object) -> Value:
    """Encode a metric's name or, only inside a pickle, a function."""
    if not isinstance(metric, str) and EMBEDDED_OBJECTS.get() is None:
        raise SpecError(
            "this rule's metric is a Python function, and a saved rule holds no code. Transform "
            'the features so that a named metric, such as "euclidean", applies.'
        )
    return encode_value(metric)
