"""Individual fairness (Dwork et al.), as a linear program with rows for every pair of people.

Data
    d[i, j] is the distance between people i and j. The rest is as in single_slot.py.

Variables
    p[i, a]     the probability that person i gets action a, as in single_slot.py

Requirements
    for one action a        -d[i, j] <= p[i, a] - p[j, a] <= d[i, j]        for all i < j

    total variation         u[i, j, a] >= p[i, a] - p[j, a]  and  u[i, j, a] >= 0
                            sum_a u[i, j, a] <= d[i, j]                     for all i < j

    Each person's chances sum to 1, so the positive differences add up to the total variation,
    sum_a |p[i, a] - p[j, a]| / 2. With two actions, the two requirements are the same.

Decisions
    Binary classification is `SeveralClasses` with two classes: the metric, and not the order of a
    score, limits the rule. Choosing k people is a `SingleSlot` with one task and sum_i p[i] = k,
    since any such chances are those of some lottery over panels of k.
"""

from collections.abc import Hashable
from itertools import combinations

import numpy as np
import pyomo.environ as pyo

from models.single_slot import OneActionEach


def require_similar_chances(problem: OneActionEach, action: Hashable, d: np.ndarray) -> None:
    p = problem.model.p
    for i, j in combinations(range(len(d)), 2):
        problem.require(pyo.inequality(-d[i, j], p[i, action] - p[j, action], d[i, j]))


def require_similar_distributions(problem: OneActionEach, d: np.ndarray) -> None:
    model, pairs = problem.model, list(combinations(range(len(d)), 2))
    model.u = pyo.Var(pairs, problem.actions, domain=pyo.NonNegativeReals)
    for i, j in pairs:
        problem.require(
            *(model.u[i, j, a] >= model.p[i, a] - model.p[j, a] for a in problem.actions)
        )
        problem.require(sum(model.u[i, j, a] for a in problem.actions) <= d[i, j])
