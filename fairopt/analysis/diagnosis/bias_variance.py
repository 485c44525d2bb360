"""Domingos's decomposition of each group's loss, from out-of-bag predictions.

Three predictors are scored on the same labels: the refitted models, their main prediction (the
majority or the mean), and the Bayes prediction. Noise is the Bayes loss, bias is the main
prediction's loss minus noise, and variance is the remainder, so the parts sum to the loss.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairopt._util.arrays import Floats
from fairopt.analysis.diagnosis.losses import compute_group_means
from fairopt.analysis.diagnosis.resampling import Refitter, TrainTestSplit
from fairopt.analysis.diagnosis.samples import Samples


@dataclass(frozen=True, eq=False)
class BiasVarianceDecomposition:
    """`standard_errors` is per group; `losses` and `loss_weights` are per sample."""

    parts: pd.DataFrame
    domingos: pd.DataFrame | None
    standard_errors: Floats
    losses: Floats
    loss_weights: Floats


@dataclass(frozen=True, eq=False)
class OutOfBagPredictions:
    """Per sample, the count, mean and variance of the predictions of models not trained on it."""

    model_counts: Floats
    mean: Floats
    variance: Floats


def predict_out_of_bag(
    samples: Samples,
    refitter: Refitter,
    resample_count: int,
    training_size: int,
    rng: np.random.Generator,
) -> OutOfBagPredictions:
    """Refit on `resample_count` bootstrap samples, each of `training_size` rows."""

    def iterate_splits() -> Iterator[TrainTestSplit]:
        for _ in range(resample_count):
            train = rng.integers(len(samples), size=training_size)
            yield train, np.flatnonzero(np.bincount(train, minlength=len(samples)) == 0)

    # Centering avoids catastrophic cancellation in the variance when labels are large.
    center = samples.labels.mean() if samples.loss.is_squared else 0.0
    model_counts, sums, squares = np.zeros((3, len(samples)))
    results = refitter.predict_splits(samples, iterate_splits(), resample_count, "refitting")
    for test, predictions in results:
        model_counts[test] += 1
        sums[test] += predictions - center
        squares[test] += (predictions - center) ** 2
    mean = sums / np.maximum(model_counts, 1)
    variance = np.maximum(squares / np.maximum(model_counts, 1) - mean**2, 0)
    return OutOfBagPredictions(model_counts, mean + center, variance)


def decompose_loss(
    samples: Samples, predictions: OutOfBagPredictions, true_means: Floats | None
) -> BiasVarianceDecomposition:
    """Decompose each group's loss. `true_means` is E[label | features], if it is known."""
    loss, labels, groups = samples.loss, samples.labels, samples.groups
    mean, model_counts = predictions.mean, predictions.model_counts
    weights = samples.loss_weights * (model_counts >= 2)

    def summarize_by_group(**terms: Floats) -> pd.DataFrame:
        means = {
            name: compute_group_means(samples.group_codes, values, weights, groups.size)[0]
            for name, values in terms.items()
        }
        return pd.DataFrame(means, groups.build_index())

    losses = loss.compute_losses(mean, labels)
    main_prediction = (mean > 0.5).astype(float)
    if loss.is_squared:
        losses = losses + predictions.variance
        # Bessel's correction keeps the sampling variance of the mean out of the bias.
        variance = predictions.variance * model_counts / np.maximum(model_counts - 1, 1)
    else:
        variance = losses - loss.compute_losses(main_prediction, labels)
    noise, main_losses = _compute_bayes_loss(samples, true_means), losses - variance
    parts = summarize_by_group(
        loss=losses,
        bias=main_losses - noise,
        variance=variance,
        noise=noise,
        bias_and_noise=main_losses,
    )
    parts.insert(0, "people", samples.exposed_counts)

    domingos = None
    if true_means is not None and loss.is_squared:
        domingos = parts[["loss", "bias", "variance", "noise"]]
    elif true_means is not None:
        bayes_prediction = (true_means > 0.5).astype(float)
        is_biased = np.abs(main_prediction - bayes_prediction)
        domingos = summarize_by_group(
            loss=losses,
            bias=is_biased,
            variance=(1 - 2 * is_biased) * np.abs(mean - main_prediction),
            noise=(1 - 2 * np.abs(mean - bayes_prediction)) * noise,
        )
    _, standard_errors = compute_group_means(samples.group_codes, losses, weights, groups.size)
    return BiasVarianceDecomposition(parts, domingos, standard_errors, losses, weights)


def _compute_bayes_loss(samples: Samples, true_means: Floats | None) -> Floats:
    """Return the Bayes prediction's loss per sample; NaN if it is not identified."""
    loss, labels = samples.loss, samples.labels
    if true_means is not None:
        predictions = true_means if loss.is_squared else (true_means > 0.5).astype(float)
        return loss.compute_losses(predictions, labels)
    if labels.shape[1] == 1:
        return np.full(len(samples), np.nan)
    if loss.is_squared:
        return np.asarray(labels.var(axis=1, ddof=1))
    return loss.compute_losses((1 + np.sign(labels.mean(axis=1) - 0.5)) / 2, labels)
