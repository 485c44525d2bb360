"""Notes on properties of an optimal policy that a user might not expect."""

from collections.abc import Mapping, Sequence

import numpy as np

from fairopt._util.formatting import format_list, format_number, join_phrases, quote_value
from fairopt._util.messages import Note, Parameter
from fairopt.compiler.evaluation import RuleEvaluator
from fairopt.compiler.missing_values import match_covered_patterns
from fairopt.rules.policy import Policy
from fairopt.rules.rule import Rule
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.welfare.nash import POSITIVITY_TOLERANCE
from fairopt.spec.atoms import PERSON
from fairopt.spec.constraints import Requirement
from fairopt.spec.measures import Welfare
from fairopt.spec.requirements import Parity
from fairopt.spec.spec import Spec

_CONSTANT_TOLERANCE = 1e-12


def describe_constant_rule(
    spec: Spec, policy: Policy, evaluator: RuleEvaluator, is_stopped: bool = False
) -> list[Note]:
    """Return a note if `policy` is a rule that gives every row the same action distribution."""
    if not isinstance(policy, Rule):
        return []
    distributions = evaluator.probabilities.distributions[
        evaluator.compute_distribution_shares() > 0
    ]
    if np.ptp(distributions, axis=0).max() > _CONSTANT_TOLERANCE:
        return []
    if policy.is_binary_selection:
        text = _describe_constant_selection(spec, policy, distributions[0, 1])
    else:
        actions = join_phrases(
            quote_value(action) + (f" ({format_number(probability, 3)})" if probability < 1 else "")
            for action, probability in zip(policy.actions, distributions[0], strict=True)
            if probability
        )
        text = f"everyone gets the same chances, of {actions}"
    text = f"The best rule{' found' * is_stopped} is a constant: {text}."
    return [Note("constant_rule", text), *_describe_exact_parities(spec)]


def _is_exact(clause: Requirement) -> bool:
    return isinstance(clause, Parity) and clause.ratio in (None, 1) and not clause.within


def _describe_exact_parities(spec: Spec) -> list[Note]:
    """Return a note on the parities with no tolerance, if `spec` is deterministic."""
    names = [name for name, each in spec.require.items() if any(map(_is_exact, each.clauses))]
    if spec.randomize or not names:
        return []
    text = (
        t"A deterministic rule can seldom make rates exactly equal unless it is constant. Give "
        t"{format_list(names)} a tolerance, such as {Parameter('within', 0.02)}."
    )
    return [Note("exact_parity", text)]


def describe_unlabelled_actions(spec: Spec, evaluator: RuleEvaluator) -> list[Note]:
    """Return a note on the actions of the rows that the objective omits for a missing label."""
    dataset, label = evaluator.dataset, spec.decision.get_label()
    if label is None or label not in dataset.missing:
        return []
    is_omitted = dataset.missing[label] & ~match_covered_patterns(dataset, spec.objective, label)
    weights = is_omitted.astype(float) @ evaluator.sums.distribution_weights
    if not weights.any():
        return []
    shares = weights @ evaluator.probabilities.distributions / weights.sum()
    pairs = zip(evaluator.problem.action_space.actions, shares, strict=True)
    actions = join_phrases(f"{quote_value(a)} to {share:.1%}" for a, share in pairs if share)
    text = (
        f"The objective assigns no gain or loss to the people without {label!r}, so only the "
        f"requirements limit their actions. The rule gives {actions} of them."
    )
    return [Note("unlabelled_actions", text)]


def describe_zero_utilities(spec: Spec, evaluator: RuleEvaluator) -> list[Note]:
    """Return a note if a Nash objective leaves any utility at zero."""
    if not (isinstance(spec.objective, Welfare) and spec.objective.kind == "nash"):
        return []
    vector, members = evaluator.visit_defined(spec.objective.inner)
    zero_members = members[(vector.value.constant <= POSITIVITY_TOLERANCE * vector.scale)[members]]
    if not len(zero_members):
        return []
    subject = (
        "Some people"
        if PERSON in vector.groups.columns
        else join_phrases(map(vector.groups.describe_group, zero_members))
    )
    text = f"{subject} must stay at zero; the Nash product is over the most who can be above it."
    return [Note("zero_utility", text)]


def describe_stop(deadline: Deadline) -> Note:
    if deadline.is_interrupted:
        text = "The search was interrupted. This is the best solution found, not proved optimal."
        return Note("interrupted", text)
    time_limit = deadline.limit
    return Note(
        "time_limit",
        t"The search was stopped by the time limit of {format_number(time_limit)} s. This is the "
        t"best solution found, and is not proved optimal. Raise {Parameter('time_limit')} to "
        t"search longer.",
    )


def describe_leximin_levels(spec: Spec, evaluator: RuleEvaluator, proved_count: int) -> list[Note]:
    """Return a note on how many sorted entries of an unproved leximin objective are optimal."""
    if not (isinstance(spec.objective, Welfare) and spec.objective.kind == "leximin"):
        return []
    level_count = len(evaluator.visit_defined(spec.objective.inner)[1])
    text = (
        f"Leximin levels proved optimal: {proved_count:,} of {level_count:,}. "
        "Level k is the k-th lowest value."
    )
    return [Note("leximin_levels", text)]


def describe_coverage(not_covered: Mapping[str, Sequence[str]]) -> list[Note]:
    """Return a note per requirement whose measure is undefined in some groups."""
    return [
        Note(
            "not_covered",
            f"Not covered by {name!r}, whose measure is undefined there: "
            f"{join_phrases(f'[{group}]' for group in groups)}.",
        )
        for name, groups in not_covered.items()
    ]


def _describe_constant_selection(spec: Spec, rule: Rule, probability: float) -> str:
    if probability in (0, 1):
        action = quote_value(rule.actions[int(probability)])
        selected = "everyone" if probability else "no one"
        text = f"it selects {selected}, whatever the score (the decision is always {action})"
    else:
        rate = format_number(probability, 3)
        text = f"it selects anyone with the same probability, {rate}, whatever the score"
    columns = dict.fromkeys(c for r in spec.require.values() for c in r.get_group_columns())
    if unused := [name for name in columns if name not in rule.uses]:
        names = format_list(unused)
        text += f". A rule that also uses {names}, where that is lawful, may do better"
    return text
