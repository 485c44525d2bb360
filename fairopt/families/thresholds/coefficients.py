"""The coefficients that link linear forms to candidate thresholds."""

from functools import cached_property

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Floats, Ints, sum_by
from fairopt.compiler.compiled_model import CompiledModel
from fairopt.data.dataset import Dataset, Feature
from fairopt.families.thresholds.candidates import ThresholdCandidates
from fairopt.families.thresholds.rule import ThresholdRule
from fairopt.rules.probabilities import ActionProbabilities
from fairopt.solvers.affine import build_csr_matrix, extract_triplets
from fairopt.spec.validation import set_fields


def build_threshold_coefficients(
    model: CompiledModel, dataset: Dataset, action_count: int
) -> tuple[tuple[Feature, ...], Floats, sparse.csr_array]:
    """Return the features to sum, and the offset and coefficient matrix of the linking variables.

    The offset is their value when every row gets the first action. A moment is one feature's sum
    over one pattern, and row `level * moment_count + moment` of the matrix is the effect of moving
    one unit of it from action `level` to the next.
    """
    varying_features = (
        feature
        for form in model.linear_forms
        for feature, coefficients in form.terms.items()
        if np.ptp(coefficients, axis=1).any()
    )
    features = tuple(dict.fromkeys([(), *varying_features]))
    pattern_count = dataset.pattern_count
    moment_count, offsets, variable_count = len(features) * pattern_count, [], 0
    no_indices = dataset.pattern_codes[:0]
    triplets: list[tuple[Ints, Ints, Floats]] = [(no_indices, no_indices, np.empty(0))]
    for form in model.linear_forms:
        groups, offset = form.groups, np.zeros(pattern_count)
        for feature, coefficients in form.terms.items():
            first_action = form.expand_to_patterns(coefficients[:, 0])
            offset += first_action * form.factor * dataset.get_totals(feature)
            increments = np.diff(coefficients, axis=1)
            levels = np.flatnonzero(increments.any(axis=0))
            if len(levels):
                effects = form.expand_to_patterns(increments[:, levels]) * form.factor[:, None]
                patterns, indices = np.nonzero(effects)
                moments = features.index(feature) * pattern_count + patterns
                variables = variable_count + groups.pattern_groups[patterns]
                rows = levels[indices] * moment_count + moments
                triplets.append((rows, variables, effects[patterns, indices]))
        offsets.append(sum_by(groups.pattern_groups, offset, groups.size))
        variable_count += groups.size
    rows, variables, values = map(np.concatenate, zip(*triplets, strict=True))
    shape = ((action_count - 1) * moment_count, variable_count)
    return features, np.concatenate(offsets), sparse.csr_array((values, (rows, variables)), shape)


class AggregatedProbabilities(ActionProbabilities):
    """The probabilities of a rule whose thresholds are among `candidates`.

    The weights come from the candidates' sums. The rows are read only if `code` is needed.
    """

    def __init__(self, rule: ThresholdRule, candidates: ThresholdCandidates) -> None:
        dataset = candidates.cells.dataset
        indices, moments, values = extract_triplets(candidates.increments)
        is_weight = moments < dataset.pattern_count  # the first feature is the weight
        patterns = moments[is_weight]
        intervals = rule.find_intervals(dataset, patterns, candidates.scores[indices[is_weight]])
        shape = (dataset.pattern_count, len(rule.distributions))
        weights = build_csr_matrix(patterns, intervals, values[is_weight], shape)
        weights.sum_duplicates()
        set_fields(self, distributions=rule.distributions, weights=weights)
        self._rule, self._dataset = rule, dataset

    @cached_property
    def codes(self) -> Ints:
        return self._rule.compute_probabilities(self._dataset).codes
