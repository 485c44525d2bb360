"""Expands divergences between the groups' action distributions into per-action terms."""

from dataclasses import replace
from typing import Protocol

import numpy as np

from fairopt._util.arrays import Bools, Floats, Ints, sum_by
from fairopt._util.size_limits import MAX_DIVERGENCE_TERMS
from fairopt.compiler.grouped_expression import GroupedExpression
from fairopt.compiler.linear_form import Scope
from fairopt.compiler.problem import Problem
from fairopt.data.dataset import Dataset
from fairopt.errors import DataError, SpecError
from fairopt.solvers.affine import Affine
from fairopt.spec import standard_measures
from fairopt.spec.atoms import Divergence
from fairopt.spec.measures import Measure


class DivergenceVisitor(Protocol):
    """The part of `ExpressionVisitor` that expands a divergence."""

    problem: Problem
    dataset: Dataset

    def visit_measure(self, measure: Measure, scope: Scope) -> GroupedExpression: ...

    def visit_divergence_term(self, name: str, p: Affine, q: Affine) -> Affine: ...

    def cache_expression(self, value: Affine) -> Affine: ...

    def compute_within_group_divergence(self, scope: Scope) -> Affine: ...

    def compute_margins(self, measure: Measure, scope: Scope) -> GroupedExpression: ...

    def compute_maximum(self, name: str, value: Affine, codes: Ints, scale: Floats) -> Affine: ...


def visit_divergence(
    measure: Divergence, visitor: DivergenceVisitor, scope: Scope
) -> tuple[Affine, Bools]:
    """Return `measure` in each group of `scope`, and a mask of where it is defined."""
    dataset, actions = visitor.dataset, visitor.problem.action_space.actions
    if not visitor.problem.action_space.is_exclusive:
        raise SpecError(f"{measure} needs one action per person, which a division does not have.")
    inner = scope.add_columns([*measure.given, *measure.by_columns])
    outer, strata, groups = (
        dataset.get_grouping(s.columns) for s in (scope, scope.add_columns(measure.given), inner)
    )
    weight = sum_by(
        groups.pattern_groups,
        dataset.get_totals() * inner.match_patterns(dataset),
        groups.size,
    )
    indices = np.flatnonzero(weight)
    weight = weight[indices]
    stratum = groups.map_to_coarser(strata)[indices]
    outer_codes = groups.map_to_coarser(outer)[indices]
    groups_per_stratum = np.bincount(stratum, minlength=strata.size)
    defined = sum_by(outer_codes, groups_per_stratum[stratum] > 1, outer.size) > 0
    is_pairwise = measure.kind not in ("mutual_information", "distance_from_group_rule")
    if (
        len(actions) * (groups_per_stratum**2 if is_pairwise else groups_per_stratum).sum()
        > MAX_DIVERGENCE_TERMS
    ):
        raise DataError(
            f"{measure} has more than {MAX_DIVERGENCE_TERMS:,} terms, one per action and "
            f"{'pair of groups' if is_pairwise else 'group'}. Use coarser groups."
        )
    share = weight / sum_by(outer_codes, weight, outer.size)[outer_codes]
    if measure.kind == "distance_from_group_rule":
        divergence = visitor.compute_within_group_divergence(inner)[indices]
        is_populated = sum_by(outer_codes, share, outer.size) > 0
        return (divergence * share).sum_by(outer_codes, outer.size), is_populated
    rates = [
        visitor.visit_measure(
            standard_measures.selection_rate, replace(inner, selected=(action,))
        ).value[indices]
        for action in actions
    ]
    if not is_pairwise and not measure.is_worst_case:
        stratum_share = weight / sum_by(stratum, weight, strata.size)[stratum]
        means = [
            visitor.cache_expression((rate * stratum_share).sum_by(stratum, strata.size))[stratum]
            for rate in rates
        ]
        terms = (
            visitor.visit_divergence_term("kl_divergence", *pair)
            for pair in zip(rates, means, strict=True)
        )
        return (sum(terms, Affine.from_constants(0.0)) * share).sum_by(
            outer_codes, outer.size
        ), defined

    first, second = np.nonzero(stratum[:, None] == stratum)
    # The maximum pairwise KL divergence bounds mutual information for any group sizes.
    kind = measure.kind if is_pairwise else "kl_divergence"
    is_needed = first != second if kind == "kl_divergence" else first < second
    first = first[is_needed]
    second = second[is_needed]
    total = Affine.from_constants(np.zeros(is_needed.sum()))
    pair_codes, signs = np.tile(np.arange(len(first)), 2), np.repeat([1.0, -1.0], len(first))
    for action, rate in zip(actions, rates, strict=True):
        p, q = rate[first], rate[second]
        if kind != "total_variation" and not measure.is_worst_case:
            total += visitor.visit_divergence_term(kind, p, q)
            continue
        # A convex term is maximal at a corner of the confidence box where p and q move apart.
        margin = np.zeros(len(indices))
        if measure.is_worst_case:
            margin = visitor.compute_margins(
                standard_measures.selection_rate, replace(inner, selected=(action,))
            ).scale[indices]
        p, q = (
            p[pair_codes] + signs * margin[first][pair_codes],
            q[pair_codes] - signs * margin[second][pair_codes],
        )
        corners = (
            (p - q) * (signs / 2)
            if kind == "total_variation"
            else visitor.visit_divergence_term(kind, p, q)
        )
        total += visitor.compute_maximum("term", corners, pair_codes, np.ones(len(first)))
    maximum = visitor.compute_maximum(str(measure), total, outer_codes[first], np.ones(outer.size))
    return maximum, defined
