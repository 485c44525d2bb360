"""Bounds on each group's noise: the Bayes error given the features and the group."""

import math

import numpy as np
import pandas as pd
lazy from sklearn.neighbors import NearestNeighbors

from fairopt._util.arrays import Floats
from fairopt.analysis.diagnosis.bias_variance import BiasVarianceDecomposition
from fairopt.analysis.diagnosis.feature_encoding import FeatureEncoder
from fairopt.analysis.diagnosis.losses import Loss, compute_group_means
from fairopt.analysis.diagnosis.samples import Samples
from fairopt.solvers.deadline import Deadline

NEIGHBOR_COUNT = 15
_MAX_SAMPLES_PER_GROUP = 10_000
_CRITICAL_VALUE = 2.0  # standard errors by which each bound is widened
_JITTER_SCALE = 1e-4
_EIGENVALUE_TOLERANCE = 1e-9


def estimate_noise_bounds(
    samples: Samples,
    encoder: FeatureEncoder,
    decomposition: BiasVarianceDecomposition,
    rng: np.random.Generator,
    deadline: Deadline,
) -> pd.DataFrame:
    """Return a row per group with each method's bounds, combined as `low` and `high`."""
    main_losses = decomposition.parts["bias_and_noise"].to_numpy()
    attained_losses = main_losses + _CRITICAL_VALUE * decomposition.standard_errors
    loss, records = samples.loss, []
    deadline.stage = "bounding noise"
    for group in range(samples.groups.size):
        deadline.report_progress(samples.groups.describe_group(group))
        rows = np.flatnonzero(samples.group_codes == group)[:_MAX_SAMPLES_PER_GROUP]
        points, labels = encoder.encode_rows(rows), samples.labels[rows, :1]
        weights = samples.weights[rows] / samples.weights[rows].sum()
        bounds, vote_loss = _estimate_neighbor_bounds(points, labels, weights, loss, rng)
        whitened = _normalize_covariance(points, weights)
        bounds["mahalanobis_high"] = _compute_mahalanobis_bound(
            whitened, labels[:, 0], weights, loss
        )
        bounds["bhattacharyya_low"], bounds["bhattacharyya_high"] = (
            (math.nan, math.nan)
            if loss.is_squared
            else _compute_bhattacharyya_bounds(whitened, labels, weights)
        )
        if loss.is_one_sided:
            class_share = float(weights @ loss.compute_exposure(labels))
            bounds = _convert_to_one_sided(bounds, class_share)
        # False positives trade against false negatives, so an attained rate of one is no bound.
        attained = math.nan if loss.is_one_sided else attained_losses[group]
        high = np.nanmin([bounds["neighbours_high"], bounds["mahalanobis_high"], attained])
        # A lower bound above an upper bound shows that the asymptotic assumption fails.
        low = bounds["neighbours_low"] if bounds["neighbours_low"] <= high else 0.0
        records.append({"low": low, "high": high, **bounds, "neighbours_loss": vote_loss})
    return pd.DataFrame(records, samples.groups.build_index())


def _estimate_neighbor_bounds(
    points: Floats, labels: Floats, weights: Floats, loss: Loss, rng: np.random.Generator
) -> tuple[dict[str, float], float]:
    """Return Cover and Hart's bounds, and the leave-one-out loss of the k-NN prediction."""
    # Jitter breaks ties, without which duplicate points would all share the same neighbors.
    jittered = points + rng.normal(scale=_JITTER_SCALE, size=points.shape)
    search = NearestNeighbors(n_neighbors=min(NEIGHBOR_COUNT, len(points) - 1)).fit(jittered)
    neighbor_labels = labels[search.kneighbors(return_distance=False), 0]
    vote = neighbor_labels.mean(axis=1)
    if not loss.is_squared:
        vote = (vote > 0.5).astype(float)

    def compute_interval(predictions: Floats) -> tuple[float, float]:
        mean, margin = _compute_mean_and_margin((predictions - labels[:, 0]) ** 2, weights)
        margin *= math.sqrt(2)  # the errors of mutual neighbors are perfectly correlated
        return max(mean - margin, 0.0), mean + margin

    nearest_low, nearest_high = compute_interval(neighbor_labels[:, 0])
    _, vote_high = compute_interval(vote)
    if loss.is_squared:
        low, high = nearest_low / 2, min(nearest_high / 2, vote_high)
    else:
        low = (1 - math.sqrt(max(1 - 2 * nearest_low, 0))) / 2
        high = min(nearest_high, vote_high, 0.5)
    vote_loss, _ = _compute_mean_and_margin(
        loss.compute_losses(vote, labels), weights * loss.compute_exposure(labels)
    )
    return {"neighbours_low": low, "neighbours_high": high}, vote_loss


def _compute_mean_and_margin(values: Floats, weights: Floats) -> tuple[float, float]:
    codes = np.zeros(len(values), dtype=np.intp)
    (mean,), (standard_error,) = compute_group_means(codes, values, weights, 1)
    return float(mean), _CRITICAL_VALUE * float(standard_error)


def _normalize_covariance(points: Floats, weights: Floats) -> Floats:
    """Whiten `points` to zero mean and identity covariance, dropping zero-variance directions."""
    centered = points - weights @ points
    variances, axes = np.linalg.eigh(centered.T @ (centered * weights[:, None]))
    is_nonzero = variances > _EIGENVALUE_TOLERANCE
    return np.asarray(centered @ (axes[:, is_nonzero] / np.sqrt(variances[is_nonzero])))


def _compute_mahalanobis_bound(
    whitened: Floats, labels: Floats, weights: Floats, loss: Loss
) -> float:
    """Return 2pq / (1 + pq D^2), which is twice the residual variance of least squares.

    p and q are the class shares, and D is the Mahalanobis distance between the class means.
    """
    effective_size, parameter_count = 1 / (weights @ weights), whitened.shape[1] + 1
    if effective_size < 2 * parameter_count:
        return math.nan
    centered = labels - weights @ labels
    residuals = centered - whitened @ (whitened.T @ (weights * centered))
    correction = float(effective_size / (effective_size - parameter_count))
    variance = sum(_compute_mean_and_margin(residuals**2, weights)) * correction
    return variance if loss.is_squared else min(2 * variance, 0.5)


def _compute_bhattacharyya_bounds(
    whitened: Floats, labels: Floats, weights: Floats
) -> tuple[float, float]:
    """Return the bounds for Gaussian classes; NaN if a class is small or has no full rank."""
    shares, means, covariances = [], [], []
    for is_member in (labels[:, 0] == 0, labels[:, 0] == 1):
        if is_member.sum() < 2 * (whitened.shape[1] + 1):
            return math.nan, math.nan
        shares.append(weights[is_member].sum())
        points, class_weights = whitened[is_member], weights[is_member] / shares[-1]
        means.append(class_weights @ points)
        centered = points - means[-1]
        covariances.append(centered.T @ (centered * class_weights[:, None]))
        if (np.linalg.eigvalsh(covariances[-1]) < _EIGENVALUE_TOLERANCE).any():
            return math.nan, math.nan
    difference, pooled = means[1] - means[0], (covariances[0] + covariances[1]) / 2
    pooled_logdet, *class_logdets = (np.linalg.slogdet(each)[1] for each in (pooled, *covariances))
    distance = difference @ np.linalg.solve(pooled, difference) / 8
    distance += (pooled_logdet - sum(class_logdets) / 2) / 2
    high = math.sqrt(shares[0] * shares[1]) * math.exp(-distance)
    return (1 - math.sqrt(max(1 - 4 * high**2, 0))) / 2, high


def _convert_to_one_sided(bounds: dict[str, float], class_share: float) -> dict[str, float]:
    """Bound one class's error rate, given that it may hold all of the Bayes errors or none."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            name: 0 * value
            if name.endswith("low")
            else float(np.minimum(np.divide(value, class_share), 1))
            for name, value in bounds.items()
        }
