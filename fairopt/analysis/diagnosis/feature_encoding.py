"""A numeric encoding of the features for distances, independent of the diagnosed learner."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy from sklearn.feature_extraction.text import TfidfVectorizer
lazy from sklearn.impute import SimpleImputer
lazy from sklearn.pipeline import make_pipeline
lazy from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fairopt._util.arrays import Floats, Ints

_MAX_CATEGORIES = 50
_MAX_WORDS = 200
_MAX_TRAINING_ROWS = 20_000
_OFFSET_THRESHOLD = 0.1  # in standard deviations


class _AxisLabels(NamedTuple):
    """The descriptions of a coordinate above and below its mean. An empty one is not shown."""

    above: str
    below: str = ""


class FeatureEncoder:
    """Standardizes numbers, one-hot encodes categories, and encodes free text as TF-IDF."""

    def __init__(self, features: pd.DataFrame) -> None:
        self._columns = [_prepare_column(series) for _, series in features.items()]
        self._encoders = [
            _fit_encoder(column.iloc[:_MAX_TRAINING_ROWS]) for column in self._columns
        ]

    def encode_rows(self, rows: Ints) -> Floats:
        blocks = []
        for column, (encoder, _) in zip(self._columns, self._encoders, strict=True):
            block = encoder.transform(column.iloc[rows])
            blocks.append(block.toarray() if hasattr(block, "toarray") else block)
        return np.hstack(blocks)

    def describe_point(self, offsets: Floats) -> str:
        """Describe the largest `offsets` from the mean, which are in standard deviations."""
        axes = [axis for _, labels in self._encoders for axis in labels]
        candidates = [
            (abs(offset), axis.above if offset > 0 else axis.below)
            for offset, axis in zip(offsets, axes, strict=True)
            if abs(offset) > _OFFSET_THRESHOLD and (offset > 0 or axis.below)
        ]
        largest = sorted(candidates, reverse=True)[:3]
        return ", ".join(label for size, label in largest if size >= largest[0][0] / 3)


def _prepare_column(series: pd.Series[Any]) -> Any:
    """Return a DataFrame of floats, a DataFrame of categories, or a Series of free text."""
    series = series.infer_objects()
    if series.dtype.kind in "mM":
        series = (series - series.min()).dt.total_seconds()
    if series.dtype.kind in "fiub":
        return series.astype(float).replace([np.inf, -np.inf], np.nan).to_frame()
    text = series.astype(object).fillna("missing").astype(str)
    sample = text.iloc[:_MAX_TRAINING_ROWS]
    is_free_text = (
        sample.nunique() > _MAX_CATEGORIES and sample.str.contains(r"\w\w\s").mean() > 0.5
    )
    return text if is_free_text else text.to_frame()


def _fit_encoder(column: Any) -> tuple[Any, list[_AxisLabels]]:
    """Return a fitted transformer for `column`, and the labels of its output coordinates."""
    if isinstance(column, pd.Series):
        vectorizer = TfidfVectorizer(max_features=_MAX_WORDS).fit(column)
        words = vectorizer.get_feature_names_out()
        return vectorizer, [_AxisLabels(f"{column.name} has {word!r}") for word in words]
    name = column.columns[0]
    if column[name].dtype.kind == "f":
        imputer = SimpleImputer(add_indicator=True, keep_empty_features=True)
        scaler = make_pipeline(imputer, StandardScaler()).fit(column)
        axes = [_AxisLabels(f"high {name}", f"low {name}"), _AxisLabels(f"{name} missing")]
        return scaler, axes[: len(scaler.get_feature_names_out())]
    encoder = OneHotEncoder(
        max_categories=_MAX_CATEGORIES,
        handle_unknown="infrequent_if_exist",
        feature_name_combiner=lambda _, value: "rare" if value == "infrequent_sklearn" else value,
    ).fit(column)
    return encoder, [_AxisLabels(f"{name} = {value}") for value in encoder.get_feature_names_out()]
