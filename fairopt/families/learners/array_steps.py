"""Encodes fitted preprocessing steps as arrays, and rebuilds them through the public API."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, check_array

from fairopt.families.learners.model_schema import (
    ArrayRecord,
    BlockRecord,
    ColumnBlocksRecord,
    StepRecord,
    TransformerRecord,
)


class NoArrayFormError(Exception):
    """The estimator, or one of its settings, has no representation as plain arrays."""


def _is_nan(value: object) -> bool:
    return isinstance(value, float) and value != value


def encode_array(values: Any) -> ArrayRecord:
    array = np.ravel(values)
    items = [item.item() if isinstance(item, np.generic) else item for item in array.tolist()]
    fields = {
        "dtype": "object" if array.dtype.kind == "U" else array.dtype.name,
        "values": [None if _is_nan(item) else item for item in items],
        "nan_indices": [index for index, item in enumerate(items) if _is_nan(item)],
    }
    try:
        record = msgspec.convert(fields, ArrayRecord)
    except msgspec.ValidationError as error:
        raise NoArrayFormError from error
    if np.inf in record.values or -np.inf in record.values:
        raise NoArrayFormError
    return record


def decode_array(record: ArrayRecord) -> Any:
    array = np.array(record.values, dtype=object)
    array[record.nan_indices] = np.nan
    return array.astype(record.dtype)


@dataclass(frozen=True)
class TransformerSchema:
    """A class, the parameters that affect `transform`, and the fitted attributes that it reads."""

    cls: type
    parameters: tuple[str, ...]
    attributes: tuple[str, ...] = ()


TRANSFORMER_SCHEMAS = {
    "standard_scaler": TransformerSchema(
        preprocessing.StandardScaler, ("with_mean", "with_std"), ("mean_", "scale_")
    ),
    "min_max_scaler": TransformerSchema(
        preprocessing.MinMaxScaler, ("feature_range", "clip"), ("min_", "scale_")
    ),
    "max_abs_scaler": TransformerSchema(preprocessing.MaxAbsScaler, ("clip",), ("scale_",)),
    "robust_scaler": TransformerSchema(
        preprocessing.RobustScaler, ("with_centering", "with_scaling"), ("center_", "scale_")
    ),
    "polynomial": TransformerSchema(
        preprocessing.PolynomialFeatures, ("degree", "interaction_only", "include_bias")
    ),
    "imputer": TransformerSchema(SimpleImputer, ("strategy", "add_indicator")),
    "one_hot_encoder": TransformerSchema(
        preprocessing.OneHotEncoder, ("drop", "handle_unknown", "sparse_output", "dtype")
    ),
    "ordinal_encoder": TransformerSchema(
        preprocessing.OrdinalEncoder,
        ("handle_unknown", "unknown_value", "encoded_missing_value", "dtype"),
    ),
}
_SCHEMA_NAMES = {schema.cls: name for name, schema in TRANSFORMER_SCHEMAS.items()}
_ENCODERS = ("one_hot_encoder", "ordinal_encoder")


def encode_steps(steps: Iterable[Any]) -> list[StepRecord]:
    """Return the records of fitted `steps`. Raise `NoArrayFormError` if any has none."""
    return [record for step in steps for record in _encode_step(step)]


def _encode_step(step: Any) -> list[StepRecord]:
    if isinstance(step, ArrayStep):
        return [step.record]
    if step is None or step == "passthrough":
        return []
    if type(step) is Pipeline:
        return encode_steps(inner for _, inner in step.steps)
    if type(step) is preprocessing.FunctionTransformer:
        is_validation = isinstance(step.func, partial) and step.func.func is check_array
        if (step.func is None and not step.validate) or is_validation:
            return []
    if type(step) is ColumnTransformer and not step.transformer_weights:
        blocks = [
            BlockRecord([int(column) for column in columns], _encode_step(transformer))
            for name, transformer, _ in step.transformers_
            if transformer != "drop" and len(columns := step._transformer_to_input_indices[name])
        ]
        return [ColumnBlocksRecord(blocks, bool(step.sparse_output_))]
    if type(step) not in _SCHEMA_NAMES:
        raise NoArrayFormError
    return [_encode_transformer(step, _SCHEMA_NAMES[type(step)])]


def _encode_transformer(step: Any, schema_name: str) -> TransformerRecord:
    schema = TRANSFORMER_SCHEMAS[schema_name]
    parameters = {name: getattr(step, name) for name in schema.parameters}
    arrays = [getattr(step, name) for name in schema.attributes]
    if schema_name in _ENCODERS:
        has_drop_list = not isinstance(parameters.get("drop"), str | None)
        if step.min_frequency or step.max_categories or has_drop_list:
            raise NoArrayFormError
        parameters["dtype"], arrays = np.dtype(step.dtype).name, step.categories_
    elif schema_name == "imputer":
        if not _is_nan(step.missing_values):
            raise NoArrayFormError
        statistics = step.statistics_
        if step.strategy not in ("mean", "median"):
            parameters["strategy"] = "most_frequent"
            statistics = statistics.astype(step._fit_dtype)
        arrays = [statistics, step.indicator_.features_ if step.add_indicator else None]
    return TransformerRecord(
        schema_name,
        int(step.n_features_in_),
        {name: encode_array(np.array(value, dtype=object)) for name, value in parameters.items()},
        [None if array is None else encode_array(array) for array in arrays],
    )


def _build_transformer(record: TransformerRecord) -> Any:
    """Fit on a few synthetic rows, so that scikit-learn sets up its own private state."""
    schema = TRANSFORMER_SCHEMAS[record.kind]
    parameters = {}
    for name in schema.parameters:
        values = decode_array(record.parameters[name]).tolist()
        parameters[name] = values[0] if len(values) == 1 else tuple(values)
    arrays: list[Any] = [None if array is None else decode_array(array) for array in record.arrays]
    if record.kind in _ENCODERS:
        columns = {index: pd.Series(a[:1], dtype=a.dtype) for index, a in enumerate(arrays)}
        return schema.cls(categories=arrays, **parameters).fit(pd.DataFrame(columns))
    if record.kind == "imputer":
        statistics, indicator_columns = arrays
        rows = np.tile(statistics, (2, 1))
        if indicator_columns is not None and len(indicator_columns):
            rows[1, indicator_columns] = np.nan
        return schema.cls(**parameters).fit(rows)
    transformer = schema.cls(**parameters).fit(np.zeros((1, record.feature_count)))
    vars(transformer).update(zip(schema.attributes, arrays, strict=True))
    return transformer


class ArrayStep:
    """A preprocessing step that was loaded from its `record`. It reads columns by position."""

    def __init__(self, record: StepRecord) -> None:
        self.record = record
        if isinstance(record, TransformerRecord):
            self._transformer = _build_transformer(record)
        else:
            self._blocks = [(b.columns, list(map(ArrayStep, b.steps))) for b in record.blocks]

    def transform(self, inputs: Any) -> Any:
        if isinstance(self.record, TransformerRecord):
            if isinstance(inputs, pd.DataFrame):
                inputs = inputs.set_axis(range(inputs.shape[1]), axis=1)
            return self._transformer.transform(inputs)
        outputs = [
            apply_steps(steps, _safe_indexing(inputs, columns, axis=1))
            for columns, steps in self._blocks
        ]
        if self.record.is_sparse:
            matrices = [
                check_array(o, accept_sparse=True, ensure_all_finite=False) for o in outputs
            ]
            return sparse.hstack([sparse.csr_array(matrix) for matrix in matrices], format="csr")
        return np.hstack([o.toarray() if hasattr(o, "toarray") else o for o in outputs])


def apply_steps(steps: Sequence[ArrayStep], inputs: Any) -> Any:
    for step in steps:
        inputs = step.transform(inputs)
    return inputs
