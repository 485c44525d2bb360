"""Compares a rule with the decisions that a column of the data holds."""

import numpy as np
import pandas as pd

from fairopt._util.arrays import sum_by
from fairopt._util.formatting import format_list, quote_value
from fairopt._util.messages import Parameter
from fairopt.api.evaluation import evaluate_leniently
from fairopt.compiler.evaluation import RuleEvaluator
from fairopt.compiler.problem import Problem
from fairopt.compiler.proposal import ProposalParsing
from fairopt.data.column_validation import encode_categories, get_column
from fairopt.data.label_encoding import find_label
from fairopt.errors import DataError
from fairopt.reporting import descriptions, html
from fairopt.reporting.group_summary import list_groupings
from fairopt.reporting.solution_summary import format_rounded
from fairopt.rules.probabilities import ActionProbabilities
from fairopt.spec.decision import Decision
from fairopt.spec.spec import Spec

_MAX_GROUPS = 100


def encode_current_decisions(
    decision: Decision, problem: Problem, name: str, selected: object
) -> ActionProbabilities:
    """Read the column `name` as actions. With two actions, `selected` may name the second."""
    if isinstance(decision, ProposalParsing):
        if selected is not None:
            raise DataError(t"a {type(decision).__name__} takes no {Parameter('selected')}.")
        return decision.parse_proposal(problem, name).probabilities
    dataset, actions = problem.dataset, problem.action_space.actions
    codes, values = encode_categories(get_column(dataset.frame, name))
    if selected is None:
        indices = [find_label(value, actions) for value in values]
    elif len(actions) == 2 and (position := find_label(selected, values)) is not None:
        indices = [int(index == position) for index in range(len(values))]
    else:
        raise DataError(
            t"{Parameter('selected', selected)} must be one of {format_list(values)} in the column "
            t"{name!r}, and the rule must have two actions."
        )
    if unknown := [value for value, index in zip(values, indices, strict=True) if index is None]:
        raise DataError(
            t"column {name!r} has {format_list(unknown)}, but the rule's actions are "
            t"{format_list(actions)}. Rename the values or, for two actions, give the one that "
            t"means {actions[-1]!r} as {Parameter('selected')}."
        )
    return ActionProbabilities(np.array(indices, dtype=np.intp)[codes], np.eye(len(actions)))


def build_current_blocks(
    spec: Spec, evaluator: RuleEvaluator, name: str, selected: object
) -> list[html.Block]:
    """Return tables of the rule of `evaluator` beside the decisions in the column `name`."""
    dataset, actions = evaluator.dataset, evaluator.problem.action_space.actions
    current = encode_current_decisions(spec.decision, evaluator.problem, name, selected)
    evaluators = {"current": RuleEvaluator(evaluator.problem, current), "the rule": evaluator}
    objective = descriptions.describe_measure(spec.objective)
    labels = [
        f"Aim: {objective}",
        *(descriptions.label_requirement(*each) for each in spec.require.items()),
    ]
    values = {
        heading: [
            each.visit_defined(spec.objective)[0].value.constant[0],
            *(evaluate_leniently(each, requirement).value for requirement in spec.require.values()),
        ]
        for heading, each in evaluators.items()
    }
    figures = pd.DataFrame(values, labels).map(
        lambda v: "-" if np.isnan(v) else format_rounded(v, 4)
    )
    blocks: list[html.Block] = [
        html.TableBlock(f"The decisions in {name!r}, and the rule's", figures)
    ]
    if spec.decision.ranks_lists:
        return blocks
    # The share of people whose action moves to a later one, or to an earlier one.
    distributions, codes = evaluator.probabilities.distributions, evaluator.probabilities.codes
    up_to = distributions.cumsum(axis=1)[codes, current.codes]
    moves = {"up": 1 - up_to, "down": up_to - distributions[codes, current.codes]}
    if len(actions) == 2:
        moves = {
            f"to {quote_value(actions[1])}": moves["up"],
            f"to {quote_value(actions[0])}": moves["down"],
        }
    weights = dataset.get_weighted_values()
    for columns in list_groupings(spec) or [()]:
        groups = dataset.get_grouping(columns)
        sizes = sum_by(groups.row_groups, weights, groups.size)
        shares = {
            f"{quote_value(actions[-1])}: {heading}": sum_by(
                groups.pattern_groups, each.get_action_totals()[:, -1], groups.size
            )
            for heading, each in evaluators.items()
        } | {
            f"moved {direction}": sum_by(
                groups.row_groups, share * (1 if weights is None else weights), groups.size
            )
            for direction, share in moves.items()
        }
        table = pd.DataFrame(shares, list(map(groups.describe_group, range(groups.size))))
        cells = table.div(sizes, axis=0).head(_MAX_GROUPS).map("{:z.1%}".format)
        caption = "Shares of people" + (f", by {format_list(columns)}" if columns else "")
        blocks.append(html.TableBlock(caption, cells))
    return blocks
