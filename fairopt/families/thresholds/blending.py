"""Convex combinations of threshold rules, as one threshold rule."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fairopt._util.arrays import Floats, find_run_starts
from fairopt.families.thresholds.rule import ThresholdRule
from fairopt.rules.rule import Rule


def fix_cells(rule: Rule, keys: Sequence[tuple[Any, ...]], action: int) -> ThresholdRule:
    """Return `rule` with the constant `action` in the cells that have `keys`."""
    assert isinstance(rule, ThresholdRule)
    fixed_keys = set(keys)
    is_fixed = np.array([key in fixed_keys for key in rule.cells])[rule.cell_indices]
    distributions = np.where(
        is_fixed[:, None], np.eye(len(rule.actions))[action], rule.distributions
    )
    return _merge_intervals(replace(rule, distributions=distributions))


def blend_rules(rules: Sequence[Rule], weights: Floats) -> ThresholdRule:
    """Return the rule whose distributions are the weighted means of those of `rules`."""
    parts = [rule for rule in rules if isinstance(rule, ThresholdRule)]
    # Complex numbers sort by real part and then by imaginary part: by cell, then by bound.
    keys = [np.column_stack([r.cell_indices, r.lower_bounds]).view(complex).ravel() for r in parts]
    union = np.unique(np.concatenate(keys))
    total = np.add.reduce(
        [
            weight * rule.distributions[np.searchsorted(key, union, side="right") - 1]
            for rule, weight, key in zip(parts, weights, keys, strict=True)
        ]
    )
    blended = replace(
        parts[0],
        cell_indices=union.real.astype(np.intp),
        lower_bounds=union.imag.copy(),
        distributions=total / total.sum(axis=1, keepdims=True),
    )
    return _merge_intervals(blended)


def _merge_intervals(rule: ThresholdRule) -> ThresholdRule:
    is_kept = find_run_starts(rule.cell_indices, *rule.distributions.T)
    return replace(
        rule,
        cell_indices=rule.cell_indices[is_kept],
        lower_bounds=rule.lower_bounds[is_kept],
        distributions=rule.distributions[is_kept],
    )
