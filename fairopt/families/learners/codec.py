"""The saved record of a learned rule. Fitted objects are plain arrays or a skops archive."""

import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import msgspec
lazy import sklearn

from fairopt._util.arrays import Floats
from fairopt._util.size_limits import MAX_MODEL_BYTES
from fairopt.errors import SpecError
from fairopt.families.learners.model_schema import PredictorRecord, StepRecord
from fairopt.rules.serialization.schema import Index, Probability, Record
from fairopt.rules.serialization.validation import (
    decode_floats,
    decode_probabilities,
    require_valid,
)
from fairopt.rules.serialization.values import Value, decode_values
lazy from fairopt.families.learners.array_models import count_node_bytes, decode_predictor
lazy from fairopt.families.learners.array_steps import ArrayStep, NoArrayFormError, encode_steps
lazy from fairopt.families.learners.model_export import encode_predictor
lazy from fairopt.families.learners.sklearn_upgrade import is_installed_version
lazy from fairopt.families.learners.skops_archive import decode_archive, encode_archive


class ComponentRecord(Record):
    """A mixture component: the thresholds `cutoffs` on the model at index `model`."""

    model: Index
    weight: Probability
    cutoffs: list[Value]


class LearnedRecord(Record, tag="models"):
    """`steps` are the preprocessing steps, and `predictors` the models.

    Where either is null, it is in `skops`: a base64 archive of a list of steps and a list of
    models, fitted under `sklearn_version`.
    """

    actions: list[Value]
    features: list[str]
    cuts: list[ComponentRecord]
    levels: list[list[float] | None]
    fits: int
    known: dict[str, list[Value]] = msgspec.field(default_factory=dict)
    steps: list[StepRecord] | None = None
    predictors: list[PredictorRecord] | None = None
    skops: str | None = None
    sklearn_version: str | None = None


def decode_components(record: LearnedRecord) -> tuple[tuple[int, ...], Floats, Floats]:
    """Return each component's model index, thresholds and weight."""
    model_indices = tuple(component.model for component in record.cuts)
    require_valid(
        all(index < len(record.levels) for index in model_indices), "a model index is out of range"
    )
    thresholds = [decode_values(component.cutoffs) for component in record.cuts]
    return (
        model_indices,
        decode_floats(thresholds, len(thresholds), len(record.actions) - 1),
        decode_probabilities([component.weight for component in record.cuts], len(thresholds)),
    )


class FittedModels(NamedTuple):
    """`sklearn_version` is set if `steps` depend on a version other than the installed one."""

    steps: Sequence[Any]
    estimators: Sequence[Any]
    sklearn_version: str | None = None


@contextmanager
def _require_sklearn() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise SpecError(
            "saving or loading a rule with fitted models requires scikit-learn and skops. In a "
            'clone, run: pip install ".[sklearn]"'
        ) from error


def _extract_arrays(
    models: FittedModels,
) -> tuple[list[StepRecord] | None, list[PredictorRecord] | None]:
    """Encode the steps only if the estimators have records: others may need column names."""
    steps = predictors = None
    with suppress(NoArrayFormError):
        predictors = [encode_predictor(estimator) for estimator in models.estimators]
        steps = encode_steps(models.steps)
    return steps, predictors


def encode_models(models: FittedModels) -> dict[str, Any]:
    """Return the fields of `LearnedRecord` that hold the fitted objects."""
    with _require_sklearn():
        steps, predictors = _extract_arrays(models)
        if steps is not None:
            return {"steps": steps, "predictors": predictors}
        estimators = list(models.estimators) if predictors is None else []
        return {
            "predictors": predictors,
            "skops": encode_archive([list(models.steps), estimators]),
            "sklearn_version": models.sklearn_version or sklearn.__version__,
        }


def decode_models(record: LearnedRecord, trusted: Sequence[str]) -> FittedModels:
    """Invert `encode_models`. Raise `ValueError` for an inconsistent record."""
    try:
        with _require_sklearn():
            models = _decode_models(record, trusted)
    except (LookupError, AttributeError, zlib.error) as error:
        raise ValueError(f"its models cannot be read ({error!r})") from error
    if version := models.sklearn_version:
        warnings.warn(
            f"part of this rule's model was fitted under scikit-learn {version}, and may "
            f"differ under {sklearn.__version__}. Install scikit-learn=={version}, or solve "
            "and save again.",
            stacklevel=5,
        )
    return models


def _decode_models(record: LearnedRecord, trusted: Sequence[str]) -> FittedModels:
    step_records, predictor_records = record.steps, record.predictors
    steps, estimators, version = list[Any](), list[Any](), None
    if record.skops is not None:
        (steps, estimators), version = decode_archive(record.skops, trusted, record.sklearn_version)
        if is_installed_version(version):
            version = None
        elif predictor_records is None:
            step_records, predictor_records = _extract_arrays(FittedModels(steps, estimators))
    if predictor_records is not None:
        if sum(map(count_node_bytes, predictor_records)) > MAX_MODEL_BYTES:
            raise ValueError(f"its models unpack to over {MAX_MODEL_BYTES // 10**9} GB")
        estimators = [decode_predictor(predictor) for predictor in predictor_records]
    if step_records is not None:
        steps = [ArrayStep(step) for step in step_records]
        version = None if predictor_records is not None else version
    return FittedModels(steps, estimators, version)
