"""Choose a remedy from the figures of a diagnosis, and state the findings and assumptions."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from fairopt._util.formatting import format_number
from fairopt._util.messages import Note, Parameter
from fairopt.analysis.diagnosis.bayes_error import NEIGHBOR_COUNT
from fairopt.analysis.diagnosis.samples import Samples

_CHANGE_MODEL = "change the model"
_COLLECT_ROWS = "collect more rows"
_COLLECT_FEATURES = "collect more features"


@dataclass(frozen=True, eq=False)
class RecommendationInputs:
    """`parts` and `bounds` have two rows: that of `worst_group`, then that of `best_group`."""

    loss: str
    worst_group: str
    best_group: str
    parts: pd.DataFrame
    bounds: pd.DataFrame
    gap: pd.Series[Any]
    margin: float
    forecast: pd.DataFrame
    clusters: pd.DataFrame


def build_recommendation(inputs: RecommendationInputs) -> tuple[str | None, list[str]]:
    """Return the remedy, or None if the evidence supports none, and the findings as sentences."""
    worst_loss, best_loss = map(_format_value, inputs.parts["loss"])
    headline = (
        f"The {inputs.loss} loss is {worst_loss} for {inputs.worst_group} and {best_loss} for "
        f"{inputs.best_group}: a gap of {_format_value(inputs.gap['loss'])} +/- "
        f"{format_number(inputs.margin, 2)}."
    )
    if not inputs.gap["loss"] > inputs.margin:
        return None, [
            headline,
            "Chance alone could give a gap of that size.",
            *_describe_clusters(inputs.clusters),
        ]
    remedy, reason = _choose_remedy(inputs)
    return remedy, [
        headline,
        _describe_decomposition(inputs.gap),
        f"{remedy.capitalize()}: {reason}" if remedy else reason,
        _describe_forecast(inputs.forecast),
        *_describe_clusters(inputs.clusters),
    ]


def list_assumptions(samples: Samples, has_true_means: bool) -> list[Note]:
    """Return notes on the assumptions and the identifiability of the figures."""
    notes, repeat_count = [], samples.labels.shape[1]
    if not has_true_means and repeat_count == 1:
        notes.append(
            Note(
                "noise_not_identified",
                t"One label per person cannot tell bias from noise, so their sum is given, with "
                t"bounds on noise. {Parameter('truth')} or repeated labels would separate them.",
            )
        )
    elif not has_true_means:
        bias = "" if samples.loss.is_squared else " A majority of few labels understates noise."
        notes.append(
            Note(
                "noise_from_repeated_labels",
                f"Noise is the disagreement among each person's {repeat_count} labels, assumed "
                f"independent. Signal that the labels share but the features omit is bias.{bias}",
            )
        )
    return [
        *notes,
        Note(
            "noise_bound_assumptions",
            "The nearest-neighbour lower bound is asymptotic, and is too high with few rows or "
            "many features. The Mahalanobis bound holds for any distribution. The Bhattacharyya "
            "bounds assume Gaussian classes, and are not used for the range of noise.",
        ),
        Note(
            "forecast_assumptions",
            "Forecasts extrapolate to rows with the same group proportions. Their 95% ranges "
            "cover sampling error, not a curve of another shape.",
        ),
    ]


def _describe_decomposition(gap: pd.Series[Any]) -> str:
    bias, variance, noise, bias_and_noise = map(
        _format_value, gap[["bias", "variance", "noise", "bias_and_noise"]]
    )
    if pd.isna(gap["noise"]):
        return (
            f"Of the gap, {variance} is variance, and {bias_and_noise} is bias and noise together."
        )
    return f"Of the gap, {bias} is bias, {variance} is variance and {noise} is noise."


def _choose_remedy(inputs: RecommendationInputs) -> tuple[str | None, str]:
    gap, group = inputs.gap, inputs.worst_group
    is_identified = pd.notna(gap["noise"])
    parts = ["variance", "bias", "noise"] if is_identified else ["variance", "bias_and_noise"]
    largest_part = gap[parts].idxmax()
    if largest_part == "variance":
        return _COLLECT_ROWS, (
            f"variance is the largest part. Rows of {group} should help most; so may averaging "
            "or regularising the model."
        )
    if largest_part == "noise":
        return _COLLECT_FEATURES, (
            f"noise is the largest part. These features predict the label less well for {group}, "
            "and neither more rows nor another model changes that."
        )
    # The bootstrap underestimates variance, so the learning curves take precedence over bias.
    tenfold = inputs.forecast.iloc[2]
    if tenfold["gap"] < gap["loss"] / 2 and tenfold["high"] < gap["loss"]:
        return _COLLECT_ROWS, (
            "by the learning curves, ten times the rows would close most of the gap."
        )
    if largest_part == "bias":
        return _CHANGE_MODEL, (
            f"bias is the largest part. The model misses a pattern that holds for {group}."
        )
    return _choose_remedy_from_bounds(inputs)


def _choose_remedy_from_bounds(inputs: RecommendationInputs) -> tuple[str | None, str]:
    worst, best = inputs.bounds.iloc[0], inputs.bounds.iloc[1]
    half_gap, main_loss = inputs.gap["bias_and_noise"] / 2, inputs.parts["bias_and_noise"].iloc[0]
    if worst["low"] - best["high"] >= half_gap:
        return _COLLECT_FEATURES, (
            f"noise is at least {_format_value(worst['low'])} for {inputs.worst_group} and at "
            f"most {_format_value(best['high'])} for {inputs.best_group}, if nearest neighbours "
            "have about the same label distribution."
        )
    if (min_bias := main_loss - worst["high"]) >= half_gap:
        return _CHANGE_MODEL, (
            f"noise is at most {_format_value(worst['high'])} for {inputs.worst_group}, which "
            f"leaves a bias of at least {_format_value(min_bias)}."
        )
    inconclusive = "The bounds on noise are too wide to say which remedy would help."
    if worst["neighbours_loss"] > main_loss + inputs.margin:
        return None, inconclusive  # a k-NN loss above the model's is no evidence about noise
    neighbor_gap = worst["neighbours_loss"] - best["neighbours_loss"]
    hint = (
        "too, which hints at noise: try more features first"
        if neighbor_gap >= half_gap
        else "instead, which hints at bias: try another model first"
    )
    return None, (
        f"{inconclusive} A vote of {NEIGHBOR_COUNT} neighbours within each group has a gap of "
        f"{_format_value(neighbor_gap)} {hint}."
    )


def _describe_forecast(forecast: pd.DataFrame) -> str:
    tenfold, limit = (
        f"{_format_value(row['gap'])} ({_format_value(row['low'])} to {_format_value(row['high'])})"
        for _, row in forecast.iloc[2:].iterrows()
    )
    return (
        f"If the curves measured up to {forecast['rows'].iloc[0]:,.0f} rows keep their shape, the "
        f"gap is {tenfold} with ten times the data, and {limit} in the limit."
    )


def _describe_clusters(clusters: pd.DataFrame) -> list[str]:
    if len(clusters) < 2 or clusters["gap"].iloc[0] <= clusters["margin"].iloc[0]:
        return []
    first = clusters.iloc[0]
    return [
        f"The groups differ most clearly in the cluster [{first['description']}], by "
        f"{_format_value(first['gap'])} +/- {format_number(first['margin'], 2)}. Look there first."
    ]


def _format_value(value: float) -> str:
    return format_number(value, 3)
