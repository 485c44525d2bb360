"""`diagnose`, after Chen, Johansson and Sontag, "Why Is My Classifier Discriminatory?"."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from fairopt._util.arrays import Floats
from fairopt._util.formatting import format_list
from fairopt._util.messages import Parameter
from fairopt._util.size_limits import MAX_RESAMPLES
from fairopt.analysis.diagnosis.bayes_error import estimate_noise_bounds
from fairopt.analysis.diagnosis.bias_variance import decompose_loss, predict_out_of_bag
from fairopt.analysis.diagnosis.clustering import assign_clusters, rank_clusters
from fairopt.analysis.diagnosis.feature_encoding import FeatureEncoder
from fairopt.analysis.diagnosis.learning_curves import (
    choose_training_sizes,
    compute_learning_curves,
)
from fairopt.analysis.diagnosis.losses import Loss, compute_critical_value
from fairopt.analysis.diagnosis.recommendations import (
    RecommendationInputs,
    build_recommendation,
    list_assumptions,
)
from fairopt.analysis.diagnosis.resampling import Refitter
from fairopt.analysis.diagnosis.result import Diagnosis
from fairopt.analysis.diagnosis.samples import (
    Samples,
    encode_binary_labels,
    shuffle_dataset,
    validate_group_sizes,
)
from fairopt.data.dataframe_adapters import Frame
from fairopt.data.dataset import Dataset
from fairopt.errors import SpecError, require_at_most
from fairopt.solvers.deadline import Deadline
from fairopt.spec.validation import (
    Columns,
    validate_column_name,
    validate_column_names,
    validate_integer,
)


def diagnose(
    learner: Any,
    data: Frame,
    *,
    features: Columns,
    label: Columns,
    by: Columns,
    loss: str = "zero-one",
    positive: Hashable | None = None,
    truth: str | None = None,
    clusters: int | Columns = 8,
    resamples: int = 50,
    rows: int | None = None,
    count: str | None = None,
    weight: str | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
) -> Diagnosis:
    """Decompose the gap in a learner's loss between groups, and recommend a remedy.

    In each group, loss = bias + variance + noise. The learner is refitted on bootstrap samples
    and evaluated out of bag. Noise is the Bayes error; bias is the loss of the models' majority
    or mean prediction, minus noise; variance is the remainder.

    Parameters
    ----------
    learner : estimator
        A scikit-learn estimator or Pipeline. It is cloned for each fit.
    data : DataFrame
        The rows, with the columns named below.
    features : str or list of str
        The learner's input columns.
    label : str or list of str
        The label column. Several columns are repeated labels, which separate bias from noise.
    by : str or list of str
        The group columns. Several columns mean their intersections.
    loss : {"zero-one", "false-positive", "false-negative", "squared"}, default "zero-one"
        The loss to decompose. A classifier's squared loss is that of its probabilities.
    positive : hashable, optional
        The positive label of a classifier, if it cannot be inferred.
    truth : str, optional
        A column of E[label | features], which separates bias from noise.
    clusters : int, str or list of str, default 8
        The number of k-means clusters, a column of cluster names, or columns of membership
        shares.
    resamples : int, default 50
        The number of bootstrap samples, at least 10.
    rows : int, optional
        The size of each bootstrap sample. The default is the size of the data.
    count, weight : str, optional
        The columns of frequency counts and of sampling weights.
    seed : int, default 0
        The seed of all resampling.
    n_jobs : int, optional
        The number of parallel fits; -1 uses every core.

    Returns
    -------
    Diagnosis
        The decomposition, bounds on noise, learning curves, clusters and the remedy.

    Raises
    ------
    SpecError
        If an argument is invalid, or `learner` does not support `loss` or `weight`.
    DataError
        If there are fewer than 50 samples or two groups, a group has fewer than 10 samples that
        can incur the loss, or a fit fails.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> rng = np.random.default_rng(0)
    >>> data = pd.DataFrame(rng.integers(2, size=(300, 2)), columns=["x", "group"])
    >>> data["y"] = data["x"] ^ (rng.random(300) < 0.4 * data["group"])
    >>> diagnosis = fo.diagnose(
    ...     DecisionTreeClassifier(), data, features="x", label="y", by="group",
    ...     clusters="x", resamples=10,
    ... )
    >>> diagnosis.remedy
    'collect more features'
    """
    loss_function, rng = Loss(loss), np.random.default_rng(validate_integer(seed, "seed="))
    features, label_columns, by = _validate_columns(features, label, by)
    resamples = validate_integer(resamples, "resamples=", 10)
    require_at_most(MAX_RESAMPLES, resamples, "resamples", "Lower resamples=.", SpecError)
    if n_jobs is not None and n_jobs != -1:
        validate_integer(n_jobs, "n_jobs=, unless it is -1 for every core,", 1)
    with Deadline() as deadline:
        refitter = Refitter(learner, n_jobs, deadline)
        is_classifier = refitter.is_classifier
        refitter.validate_estimator(loss_function.is_squared, weight is not None)
        if positive is not None and not is_classifier:
            raise SpecError(
                t"{Parameter('positive')} is for classifiers, and {refitter.name} is not one."
            )
        dataset = shuffle_dataset(
            Dataset(data, by, count, weight), [*features, *label_columns, *by], rng
        )
        samples = Samples(
            dataset,
            dataset.frame[list(features)].reset_index(drop=True),
            encode_binary_labels(dataset, label_columns, positive)
            if is_classifier
            else np.column_stack([dataset.get_numeric_column(name) for name in label_columns]),
            dataset.get_grouping(by),
            np.ones(dataset.row_count) if weight is None else dataset.get_numeric_column(weight),
            loss_function,
        )
        validate_group_sizes(samples)
        training_sizes = choose_training_sizes(len(samples))
        bootstrap_size = _validate_bootstrap_size(rows, len(samples))
        true_means = None if truth is None else _read_true_means(dataset, truth, is_classifier)
        encoder = FeatureEncoder(samples.features)
        # With independent streams, changing one setting leaves the other figures unchanged.
        cluster_rng, bootstrap_rng, curve_rng, bound_rng = rng.spawn(4)
        membership = assign_clusters(samples, encoder, clusters, cluster_rng)

        predictions = predict_out_of_bag(
            samples, refitter, resamples, bootstrap_size, bootstrap_rng
        )
        decomposition = decompose_loss(samples, predictions, true_means)
        order = np.argsort(decomposition.parts["loss"].to_numpy(), kind="stable")
        worst, best = int(order[-1]), int(order[0])
        curves = compute_learning_curves(
            samples, refitter, training_sizes, (worst, best), curve_rng
        )
        bounds = estimate_noise_bounds(samples, encoder, decomposition, bound_rng, deadline)

    parts, groups, pair = decomposition.parts, samples.groups, [worst, best]
    gap = (parts.iloc[worst] - parts.iloc[best]).drop("people").rename("gap")
    standard_error = float(np.hypot(*decomposition.standard_errors[pair]))
    margin = compute_critical_value(groups.size) * standard_error
    ranked_clusters = rank_clusters(samples, membership, decomposition)
    remedy, findings = build_recommendation(
        RecommendationInputs(
            loss=loss,
            worst_group=groups.describe_group(worst),
            best_group=groups.describe_group(best),
            parts=parts.iloc[pair],
            bounds=bounds.iloc[pair],
            gap=gap,
            margin=margin,
            forecast=curves.forecast,
            clusters=ranked_clusters,
        )
    )
    return Diagnosis(
        loss=loss,
        parts=parts,
        domingos=decomposition.domingos,
        between=(parts.index[worst], parts.index[best]),
        gap=gap,
        margin=margin,
        noise_bounds=bounds,
        curves=curves.measured,
        fits=curves.fits,
        forecast=curves.forecast,
        clusters=ranked_clusters,
        remedy=remedy,
        reading=findings,
        notes=list_assumptions(samples, truth is not None),
    )


def _validate_columns(features: Columns, label: Columns, by: Columns) -> list[tuple[str, ...]]:
    arguments = {"features": features, "label": label, "by": by}
    columns = {name: validate_column_names(value, f"{name}=") for name, value in arguments.items()}
    for name, value in columns.items():
        if not value:
            raise SpecError(t"{Parameter(name)} names no column. Name at least one.")
    if leaked := [name for name in columns["label"] if name in columns["features"]]:
        raise SpecError(
            t"the label {format_list(leaked)} is among {Parameter('features')}. Remove it."
        )
    return list(columns.values())


def _validate_bootstrap_size(rows: int | None, sample_count: int) -> int:
    if rows is not None and validate_integer(rows, "rows=", 2) > sample_count:
        raise SpecError(
            f"rows={rows:,} is more than the {sample_count:,} people in the data. For larger "
            "sizes, see the diagnosis's forecast."
        )
    return rows or sample_count


def _read_true_means(dataset: Dataset, column: str, is_probability: bool) -> Floats:
    values = dataset.get_numeric_column(validate_column_name(column, "truth="))
    if is_probability:
        hint = "truth= is each person's true probability of the positive label."
        is_invalid = (values < 0) | (values > 1)
        dataset.raise_if_invalid(column, is_invalid, "is not between 0 and 1", hint)
    return values
