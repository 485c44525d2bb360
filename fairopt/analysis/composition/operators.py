"""Outcome probabilities of independent offers under competition, OR and AND."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fairopt._util.arrays import Floats, FloatSeries
from fairopt._util.messages import Parameter
from fairopt._util.size_limits import MAX_WEIGHTED_TASKS
from fairopt.analysis.composition.offer_probabilities import (
    OfferProbabilities,
    PerTask,
    find_pandas_index,
    normalize_task_mapping,
)
from fairopt.data.column_validation import create_flat_index
from fairopt.data.dataframe_adapters import Frame, coerce_to_pandas
from fairopt.errors import SpecError
from fairopt.spec.decision import NO_TASK
from fairopt.spec.validation import coerce_tuple, validate_integer

_BATCH_ELEMENT_COUNT = 1 << 16  # keeps the working arrays in the CPU cache
_MIN_WEIGHT = 1e-300

type Priority = Sequence[Any] | PerTask


def compete(
    offers: PerTask | Frame,
    data: Frame | None = None,
    *,
    priority: Priority | Frame | None = None,
    weights: PerTask | Frame | None = None,
) -> pd.DataFrame:
    """Compute each row's probability of each task when independent offers compete for one slot.

    Task t makes an offer with probability p[t], independently of the others, and one task of the
    offering set S wins: P(t) = sum over S of P(S) * P(t wins | S), and P(none) = prod(1 - p).
    Without `priority` or `weights`, the winner is uniform on S.

    Parameters
    ----------
    offers : dict or DataFrame
        Each task's offer probability: a rule, a solution, a column of `data`, a Series or a number.
    data : DataFrame, optional
        The rows. Required if an offer is a rule or a column name, or if all offers are numbers.
    priority : list or dict, optional
        The tasks in descending priority, or a number or column per task (such as a bid), of which
        the highest wins. Ties are broken uniformly at random.
    weights : dict, optional
        A nonnegative number or column w per task: P(t wins | S) = w[t] / sum(w[S]).

    Returns
    -------
    DataFrame
        One column per task and a final column "none". Each row sums to 1.

    Raises
    ------
    SpecError
        If both `priority` and `weights` are given, either omits a task, or `weights` has more than
        12 tasks.
    DataError
        If a probability is missing or outside [0, 1], or the indexes do not match.

    Examples
    --------
    >>> fo.compete({"job": pd.Series([0.5]), "shop": 0.8}, priority=["job", "shop"])
       job  shop  none
    0  0.5   0.4   0.1
    """
    offers = coerce_to_pandas(offers, find_pandas_index(data))
    if not isinstance(offers, Mapping | pd.DataFrame):
        raise SpecError('compete takes a dict from tasks to offers, as in {"job": "job_chance"}.')
    if NO_TASK in offers:
        raise SpecError(f"{NO_TASK!r} is the name of the empty slot. Drop or rename that task.")
    if priority is not None and weights is not None:
        raise SpecError(t"pass {Parameter('priority')} or weights=, not both.")
    if weights is not None and len(offers.keys()) > MAX_WEIGHTED_TASKS:
        raise SpecError(
            t"weights= enumerates every subset of tasks, so it takes at most {MAX_WEIGHTED_TASKS}, "
            t"not {len(offers.keys())}. Use {Parameter('priority')}, or neither for a uniformly "
            t"random winner."
        )
    aligned = OfferProbabilities(normalize_task_mapping(offers), data)
    task_count, row_count = aligned.probabilities.shape
    compute_wins: Callable[[Floats, Floats], Floats]
    if weights is None:
        task_values = _compute_ranks(aligned, priority)
        compute_wins, elements_per_row = _compute_wins_by_priority, 4
    else:
        task_values = aligned.collect_task_values(weights, "weights=", allow_negative=False)
        compute_wins, elements_per_row = _compute_wins_by_weight, 1 << task_count
    result = np.empty((task_count + 1, row_count))
    batch_size = _BATCH_ELEMENT_COUNT // elements_per_row
    for start in range(0, row_count, batch_size):
        batch = slice(start, start + batch_size)
        result[:-1, batch] = compute_wins(aligned.probabilities[:, batch], task_values[:, batch])
    result[-1] = (1 - aligned.probabilities).prod(axis=0)
    columns = create_flat_index([*aligned.tasks, NO_TASK])
    return pd.DataFrame(result.T, aligned.index, columns, copy=False)


def any_of(offers: object, data: Frame | None = None, *, tries: int = 1) -> FloatSeries:
    """Compute each row's probability of at least one offer: 1 - prod(1 - p) ** tries.

    Parameters
    ----------
    offers : offer, or list, dict or DataFrame of offers
        Independent offers, each in any form that `compete` accepts.
    data : DataFrame, optional
        The rows, as in `compete`.
    tries : int, default 1
        The number of independent repetitions of every offer.

    Returns
    -------
    Series
        One probability per row.

    Raises
    ------
    SpecError
        If `offers` is empty or `tries` is not a positive integer.
    DataError
        If a probability is missing or outside [0, 1], or the indexes do not match.

    Examples
    --------
    >>> fo.any_of(pd.Series([0.5, 0.0]), tries=2).tolist()
    [0.75, 0.0]
    """
    tries, aligned = validate_integer(tries, "tries=", low=1), OfferProbabilities(offers, data)
    no_offer = (1 - aligned.probabilities).prod(axis=0) ** tries
    return pd.Series(1 - no_offer, aligned.index, name="any_of")


def all_of(stages: object, data: Frame | None = None) -> FloatSeries:
    """Compute each row's probability of passing every independent stage: prod(p).

    Parameters
    ----------
    stages : offer, or list, dict or DataFrame of offers
        Each stage's pass probability, in any form that `any_of` accepts.
    data : DataFrame, optional
        The rows, as in `compete`.

    Returns
    -------
    Series
        One probability per row.

    Raises
    ------
    SpecError
        If `stages` is empty.
    DataError
        If a probability is missing or outside [0, 1], or the indexes do not match.

    Examples
    --------
    >>> fo.all_of([pd.Series([0.5, 1.0]), 0.5]).tolist()
    [0.25, 0.5]
    """
    aligned = OfferProbabilities(stages, data)
    return pd.Series(aligned.probabilities.prod(axis=0), aligned.index, name="all_of")


def _compute_ranks(offers: OfferProbabilities, priority: Priority | Frame | None) -> Floats:
    """Return a rank per task and row. The highest rank wins."""
    priority = coerce_to_pandas(priority, offers.index)
    if isinstance(priority, Mapping | pd.DataFrame):
        return offers.collect_task_values(priority, "priority=", allow_negative=True)
    if isinstance(priority, set | frozenset):
        raise SpecError(
            t"{Parameter('priority')} needs an order, and a set is unordered. Pass a list."
        )
    ranks = np.zeros((len(offers.tasks), 1))
    if priority is not None:
        order = list(coerce_tuple(priority))
        offers.require_each_task(order, "priority=")
        ranks[:, 0] = [-order.index(task) for task in offers.tasks]
    return np.broadcast_to(ranks, offers.probabilities.shape)


def _compute_wins_by_priority(probabilities: Floats, ranks: Floats) -> Floats:
    """Return P(t wins) = p[t] * prod(1 - p[higher]) * integral of prod(1 - x * p[tied]) dx.

    Ties are broken by independent uniform variables x on [0, 1], of which the smallest wins. The
    integrand is a polynomial in x, so Gauss-Legendre quadrature is exact.
    """
    nodes, node_weights = np.polynomial.legendre.leggauss((len(probabilities) + 1) // 2)
    wins = probabilities.copy()
    for task, rank in enumerate(ranks):
        wins[task] *= (1 - probabilities * (ranks > rank)).prod(axis=0)
        tied = probabilities * (ranks == rank)
        tied[task] = 0
        if tied.any():
            integrand = [(1 - (node + 1) / 2 * tied).prod(axis=0) for node in nodes]
            wins[task] *= node_weights @ integrand / node_weights.sum()
    return wins


def _compute_wins_by_weight(probabilities: Floats, weights: Floats) -> Floats:
    """Return P(t wins) = w[t] * sum over subsets S containing t of P(exactly S offers) / w(S).

    Subsets are indexed by bit mask.
    """
    task_count, row_count = probabilities.shape
    # A task of weight zero still wins if no task of positive weight makes an offer.
    weights = (weights / weights.max(axis=0).clip(_MIN_WEIGHT)).clip(_MIN_WEIGHT)
    shape = (1 << task_count, row_count)
    subset_terms, subset_weights = np.ones(shape), np.zeros(shape)
    for task in range(task_count):
        without_task, with_task = slice(1 << task), slice(1 << task, 2 << task)
        np.multiply(subset_terms[without_task], probabilities[task], out=subset_terms[with_task])
        subset_terms[without_task] *= 1 - probabilities[task]
        np.add(subset_weights[without_task], weights[task], out=subset_weights[with_task])
    subset_terms[1:] /= subset_weights[1:]
    wins = np.empty(probabilities.shape)
    for task in reversed(range(task_count)):
        with_task = slice(1 << task, 2 << task)
        wins[task] = weights[task] * subset_terms[with_task].sum(axis=0)
        subset_terms[: 1 << task] += subset_terms[with_task]
    return wins
