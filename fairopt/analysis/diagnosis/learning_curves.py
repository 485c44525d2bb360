"""Each group's loss by training size, fitted to a * rows^-b + c and extrapolated."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from fairopt._util.arrays import Floats, Ints, sum_by
from fairopt.analysis.diagnosis.resampling import Refitter, TrainTestSplit
from fairopt.analysis.diagnosis.samples import Samples
from fairopt.errors import DataError

_FOLD_COUNT = 5
_SIZE_COUNT = 6
_MAX_SIZE_RATIO = 32
_MIN_TRAINING_SIZE = 20
_MAX_REPEATS = 3
_EXPONENTS = np.linspace(0.1, 2, 191)


@dataclass(frozen=True, eq=False)
class LearningCurves:
    measured: pd.DataFrame
    fits: pd.DataFrame
    forecast: pd.DataFrame


def choose_training_sizes(sample_count: int) -> Ints:
    """Return geometrically spaced sizes, up to that of a cross-validation training set."""
    largest = sample_count - math.ceil(sample_count / _FOLD_COUNT)
    if largest < 2 * _MIN_TRAINING_SIZE:
        raise DataError(f"{sample_count} people are too few for a learning curve. Use at least 50.")
    smallest = max(largest / _MAX_SIZE_RATIO, _MIN_TRAINING_SIZE)
    return np.geomspace(smallest, largest, _SIZE_COUNT).round().astype(np.intp)


def compute_learning_curves(
    samples: Samples,
    refitter: Refitter,
    sizes: Ints,
    pair: tuple[int, int],
    rng: np.random.Generator,
) -> LearningCurves:
    """Fit each group's curve, and forecast the loss of group `pair[0]` minus that of `pair[1]`."""
    loss_sums, weight_sums = _run_cross_validation(samples, refitter, sizes, rng)
    losses = loss_sums.sum(axis=0) / weight_sums.sum(axis=0)
    max_loss = math.inf if samples.loss.is_squared else 1.0
    forecast_sizes = np.array([sizes[-1], 2 * len(samples), 10 * len(samples), math.inf])

    def compute_gaps(curves: Floats) -> Floats:
        laws = (fit_power_law(sizes, curves[:, group], max_loss) for group in pair)
        first, second = (np.clip(a * forecast_sizes**-b + c, 0, max_loss) for a, b, c in laws)
        return np.asarray(first - second)

    # The standard error is a delete-one-fold jackknife estimate.
    replicates = (loss_sums.sum(axis=0) - loss_sums) / (weight_sums.sum(axis=0) - weight_sums)
    replicate_gaps = [compute_gaps(curves) for curves in replicates]
    standard_error = math.sqrt(_FOLD_COUNT - 1) * np.std(replicate_gaps, axis=0)
    gap, margin = compute_gaps(losses), stats.t.ppf(0.975, _FOLD_COUNT - 1) * standard_error
    low, high = gap - margin, gap + margin
    fits = [fit_power_law(sizes, curve, max_loss) for curve in losses.T]
    for sign, group in zip((1, -1), pair, strict=True):
        a, b, c = fits[group]
        if b == _EXPONENTS[0] or c in (0, max_loss):
            # A parameter is at its bound, so the asymptote may lie anywhere from the last
            # measured loss to c.
            remaining = sign * a * sizes[-1] ** -b
            low[-1], high[-1] = low[-1] + min(remaining, 0), high[-1] + max(remaining, 0)
    low, high = np.clip([low, high], -max_loss, max_loss)
    index = samples.groups.build_index()
    measured = {
        "group": index.to_flat_index().repeat(len(sizes)),
        "rows": np.tile(sizes, len(index)),
        "loss": losses.T.ravel(),
    }
    return LearningCurves(
        pd.DataFrame(measured),
        pd.DataFrame(fits, index, ["a", "b", "c"]),
        pd.DataFrame({"rows": forecast_sizes, "gap": gap, "low": low, "high": high}),
    )


def fit_power_law(sizes: Ints, losses: Floats, max_loss: float) -> tuple[float, float, float]:
    """Return (a, b, c) of a * size^-b + c, with c in [0, `max_loss`].

    The fit is a grid search over b, with least squares in a and c. The weights are proportional
    to `sizes`, because the loss of a small training set has a larger variance.
    """
    weights = sizes / sizes.sum()
    terms = sizes ** -_EXPONENTS[:, None]
    centered = terms - (terms @ weights)[:, None]
    slopes = (centered * losses) @ weights / (centered**2 @ weights)
    c = np.clip(losses @ weights - slopes * (terms @ weights), 0, max_loss)
    excess = losses - c[:, None]
    a = (terms * excess) @ weights / (terms**2 @ weights)
    index = np.argmin((excess - a[:, None] * terms) ** 2 @ weights)
    return float(a[index]), float(_EXPONENTS[index]), float(c[index])


def _run_cross_validation(
    samples: Samples, refitter: Refitter, sizes: Ints, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return the sums of weighted test losses and of their weights, by fold, size and group."""
    weights, codes, group_count = samples.loss_weights, samples.group_codes, samples.groups.size
    folds = np.empty(len(samples), dtype=np.intp)
    folds[np.lexsort((weights > 0, codes))] = np.arange(len(samples)) % _FOLD_COUNT
    schedule = [
        (fold, size_index)
        for fold in range(_FOLD_COUNT)
        for size_index, size in enumerate(sizes)
        for _ in range(min(_MAX_REPEATS, sizes[-1] // size))
    ]

    def iterate_splits() -> Iterator[TrainTestSplit]:
        for fold, size_index in schedule:
            train = rng.choice(np.flatnonzero(folds != fold), sizes[size_index], replace=False)
            yield train, np.flatnonzero(folds == fold)

    loss_sums, weight_sums = np.zeros((2, _FOLD_COUNT, len(sizes), group_count))
    results = refitter.predict_splits(samples, iterate_splits(), len(schedule), "learning curves")
    for index, (test, predictions) in zip(schedule, results, strict=True):
        losses = samples.loss.compute_losses(predictions, samples.labels[test])
        loss_sums[index] += sum_by(codes[test], weights[test] * losses, group_count)
        weight_sums[index] += sum_by(codes[test], weights[test], group_count)
    return loss_sums, weight_sums
